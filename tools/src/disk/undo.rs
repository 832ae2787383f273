// SPDX-License-Identifier: GPL-2.0

//! Records what a repair overwrites, and puts it back.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write as _};
use std::mem::offset_of;
use std::os::unix::fs::{FileExt as _, OpenOptionsExt as _};
use std::path::Path;

use anyhow::{ensure, Context as _, Result};
use pmfs_core::format::layout::{state, PAGE};
use pmfs_core::Media as _;
use zerocopy::byteorder::little_endian::U64;
use zerocopy::{FromBytes, IntoBytes};

use super::media::Disk;
use super::page::Page;
use super::undo_file::{Header, Record, Recorder, MAGIC};
use crate::output::shown;

fn epoch(disk: &Disk) -> U64 {
    disk.load(state::MOUNTS).unwrap_or(0).into()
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
