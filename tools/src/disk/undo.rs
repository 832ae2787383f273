// SPDX-License-Identifier: GPL-2.0

//! An undo file: a [`Header`], then a [`Record`] for each page that a repair overwrote.
//!
//! A record is durable before its page is written, so the file serves even if the repair is cut.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Write as _};
use std::mem::offset_of;
use std::os::unix::fs::{FileExt as _, OpenOptionsExt as _};
use std::path::Path;

use anyhow::{ensure, Context as _, Result};
use pmfs_core::format::layout::{state, PAGE};
use pmfs_core::host::Host;
use pmfs_core::{Media as _, Platform as _};
use zerocopy::byteorder::little_endian::{U32, U64};
use zerocopy::{FromBytes, IntoBytes};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::cache::{Page, PAGE_BYTES};
use super::raw::Raw;
use super::Disk;
use crate::output::shown;

const MAGIC: [u8; 8] = *b"PMFSUND1";

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    /// Tells the file system from any other, and from an earlier one on its device.
    salt: U64,
    /// The epoch's word before the repair and after it. Any writable mount changes that word.
    epochs: [U64; 2],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    page: U64,
    /// The sectors that could not be read, and so cannot be put back.
    bad: U32,
    bytes: [u8; PAGE_BYTES],
    checksum: U32,
}

impl Record {
    fn sum(&self) -> u32 {
        Host::crc32c(u32::MAX, &self.as_bytes()[..offset_of!(Self, checksum)])
    }
}

/// Saves each page before its first write.
pub struct Recorder {
    file: File,
    saved: BTreeSet<u64>,
}

impl Recorder {
    pub(super) fn save(&mut self, raw: &Raw, pages: &BTreeSet<u64>) -> io::Result<()> {
        let named = |error: io::Error| io::Error::other(format!("the undo file: {error}"));
        let mut out = BufWriter::new(&self.file);
        for &number in pages.iter().filter(|&&number| self.saved.insert(number)) {
            let page = Page::read(raw, number)?;
            let mut record = Record {
                page: number.into(),
                bad: u32::from(page.bad).into(),
                bytes: page.bytes,
                checksum: U32::ZERO,
            };
            record.checksum = record.sum().into();
            out.write_all(record.as_bytes()).map_err(named)?;
        }
        out.flush()
            .and_then(|()| self.file.sync_data())
            .map_err(named)
    }
}

fn epoch(disk: &Disk) -> U64 {
    disk.load(state::EPOCH).unwrap_or(0).into()
}

fn salt(disk: &Disk) -> Result<U64> {
    Ok(pmfs_check::find_superblock(disk)?.0.salt)
}

/// From now on, saves what is overwritten on `disk` in the new file `path`.
pub fn record(disk: &Disk, path: &Path) -> Result<()> {
    let header = Header {
        magic: MAGIC,
        salt: salt(disk)?,
        epochs: [epoch(disk); 2],
    };
    let create = || {
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?;
        file.write_all(header.as_bytes())?;
        File::open(path.canonicalize()?.parent().unwrap_or(path))?.sync_all()?;
        io::Result::Ok(file)
    };
    let file = create().with_context(|| format!("cannot make the undo file {}", shown(path)))?;
    let saved = BTreeSet::new();
    disk.cache().undo = Some(Recorder { file, saved });
    Ok(())
}

/// Notes the state in which the repair leaves `disk`.
pub fn finish(disk: &Disk) -> Result<()> {
    let after = epoch(disk);
    if let Some(Recorder { file, .. }) = disk.cache().undo.take() {
        let at = offset_of!(Header, epochs) + size_of::<U64>();
        file.write_all_at(after.as_bytes(), at as u64)?;
        file.sync_data()?;
    }
    Ok(())
}

fn read<T: FromBytes + IntoBytes>(file: &File, at: u64) -> io::Result<T> {
    let mut value = T::new_zeroed();
    file.read_exact_at(value.as_mut_bytes(), at).map(|()| value)
}

/// Puts back the pages in the undo file `path`, and returns how many there were.
pub fn apply(disk: &Disk, path: &Path, force: bool) -> Result<u64> {
    let name = shown(path);
    let file = File::open(path).context(name.clone())?;
    let header = read::<Header>(&file, 0).ok().filter(|h| h.magic == MAGIC);
    let header = header.with_context(|| format!("{name} is not an undo file"))?;
    if !force {
        super::signature::ensure_ours(disk)?;
        ensure!(
            header.salt == salt(disk)?,
            "{name} belongs to another file system"
        );
        ensure!(
            header.epochs.contains(&epoch(disk)),
            "it has been changed since the repair, and undoing that now would damage it"
        );
    }

    // A last record that is cut short was never acted on.
    let (first, step) = (size_of::<Header>() as u64, size_of::<Record>() as u64);
    let count = (file.metadata()?.len() - first) / step;
    let records = || (0..count).map(|index| read::<Record>(&file, first + index * step));
    for (index, record) in records().enumerate() {
        let record = record?;
        let fits = record.page.get() < disk.size() / PAGE;
        ensure!(
            fits && record.checksum.get() == record.sum(),
            "record {index} of {name} is damaged, so nothing was put back"
        );
    }
    for record in records() {
        let Record {
            page, bad, bytes, ..
        } = record?;
        let bad = bad.get() as u8;
        let doubtful = 0;
        Page {
            bytes,
            bad,
            doubtful,
        }
        .write(&disk.raw, page.get())?;
    }
    disk.raw.sync()?;
    Ok(count)
}
