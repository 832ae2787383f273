// SPDX-License-Identifier: GPL-2.0

//! Opens a device or an image file, and moves whole sectors.

use std::fs::{self, File};
use std::io::{self, Seek as _, SeekFrom};
use std::os::unix::fs::{FileExt as _, FileTypeExt as _, MetadataExt as _};
use std::path::Path;

use anyhow::{anyhow, bail, Result};
use pmfs_core::format::layout::PAGE;
use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use super::access::{busy, mounted, patiently, wait_for_a_leaving_server, Access};
use super::character;
use crate::output::{shown, Escaped};

pub const ZEROS: &str = "/dev/zero";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Image,
    Block,
    Character,
}

pub struct Raw {
    pub file: File,
    pub size: u64,
    pub kind: Kind,
}

/// The loop device that shows the image `path`, if there is one.
fn loop_device(path: &Path) -> Option<String> {
    let path = shown(&path.canonicalize().ok()?);
    fs::read_dir("/sys/block")
        .ok()?
        .flatten()
        .find_map(|device| {
            let backing = fs::read(device.path().join("loop/backing_file")).ok()?;
            let name = device.file_name();
            (Escaped(backing.strip_suffix(b"\n")?).to_string() == path)
                .then(|| format!("/dev/{}", name.to_string_lossy()))
        })
}

fn open_device(path: &Path, flags: OFlags, access: Access) -> Result<File> {
    // A mount stores past the device's page cache, so what is in that cache may be stale.
    let open = |more| rustix::fs::open(path, flags | OFlags::DIRECT | more, Mode::empty());
    if access == Access::WriteMounted {
        return match open(OFlags::empty()) {
            Err(Errno::BUSY) => bail!(
                "this kernel lets nothing write to a mounted device; repair it from the initramfs"
            ),
            opened => Ok(opened.map_err(io::Error::from)?.into()),
        };
    }
    if access != Access::Peek {
        match patiently(Errno::BUSY, || open(OFlags::EXCL)) {
            Ok(claim) if access != Access::Read => return Ok(claim.into()),
            // A reader gives up its claim, so that there can be several.
            Ok(_) => {}
            Err(Errno::BUSY) => return Err(busy(path)),
            Err(error) => return Err(io::Error::from(error).into()),
        }
    }
    Ok(open(OFlags::empty()).map_err(io::Error::from)?.into())
}

fn open_image(path: &Path, flags: OFlags, access: Access) -> Result<File> {
    let file = rustix::fs::open(path, flags, Mode::empty()).map_err(io::Error::from)?;
    let lock = match access {
        Access::Peek => return Ok(file.into()),
        Access::Read | Access::Hold => FlockOperation::NonBlockingLockShared,
        Access::Write | Access::WriteMounted => FlockOperation::NonBlockingLockExclusive,
    };
    if patiently(Errno::AGAIN, || rustix::fs::flock(&file, lock)) == Err(Errno::AGAIN) {
        return Err(
            mounted(path).unwrap_or_else(|| anyhow!("it is busy: another program has locked it"))
        );
    }
    match matches!(access, Access::Write | Access::Hold)
        .then(|| loop_device(path))
        .flatten()
    {
        Some(device) => bail!("it may be mounted through {device}; 'losetup -d {device}' lets go"),
        None => Ok(file.into()),
    }
}

/// Runs `transfer` on `len` bytes of memory that are aligned as `O_DIRECT` asks.
fn aligned<T>(len: usize, transfer: impl FnOnce(&mut [u8]) -> T) -> T {
    let mut room = vec![0; len + PAGE as usize];
    let start = room.as_ptr().align_offset(PAGE as usize);
    transfer(&mut room[start..start + len])
}

impl Raw {
    pub fn open(path: &Path, access: Access) -> Result<Self> {
        let about = fs::metadata(path)?;
        let flags = OFlags::CLOEXEC
            | match access {
                Access::Write | Access::WriteMounted => OFlags::RDWR,
                Access::Peek | Access::Read | Access::Hold => OFlags::RDONLY,
            };
        if about.is_file() || about.file_type().is_block_device() {
            wait_for_a_leaving_server(path);
        }
        let (mut file, kind) = if about.file_type().is_block_device() {
            (open_device(path, flags, access)?, Kind::Block)
        } else if about.is_file() {
            (open_image(path, flags, access)?, Kind::Image)
        } else if about.file_type().is_char_device() {
            let (file, size) = character::open(path, about.rdev(), flags, access)?;
            let kind = Kind::Character;
            return Ok(Self { file, size, kind });
        } else {
            bail!("it is neither a block device nor an image file");
        };
        let size = file.seek(SeekFrom::End(0))?;
        if access.writes() {
            // A killed program may have left writes in the page cache. Recovery builds on them.
            file.sync_data()?;
            // Pages that an earlier sync failed to write are still there, and look clean.
            rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)
                .map_err(io::Error::from)?;
        }
        Ok(Self { file, size, kind })
    }

    /// Makes what has been written durable.
    pub fn sync(&self) -> io::Result<()> {
        match self.kind {
            // Each write is already.
            Kind::Character => Ok(()),
            Kind::Image | Kind::Block => self.file.sync_data(),
        }
    }

    /// `size` bytes that read as zeros.
    pub fn zeros(size: u64) -> io::Result<Self> {
        Ok(Self {
            file: File::open(ZEROS)?,
            size,
            kind: Kind::Image,
        })
    }

    /// The part of `len` bytes from `at` that lies on the device.
    fn clip(&self, at: u64, len: usize) -> usize {
        len.min(self.size.saturating_sub(at).try_into().unwrap_or(len))
    }

    /// Reads whole sectors. What lies past the end is left as it is.
    pub fn read(&self, at: u64, into: &mut [u8]) -> io::Result<()> {
        let len = self.clip(at, into.len());
        if self.kind != Kind::Block {
            return self.file.read_exact_at(&mut into[..len], at);
        }
        aligned(len, |buffer| {
            self.file.read_exact_at(buffer, at)?;
            into[..len].copy_from_slice(buffer);
            Ok(())
        })
    }

    /// Writes whole sectors, but nothing past the end.
    pub fn write(&self, at: u64, from: &[u8]) -> io::Result<()> {
        let from = &from[..self.clip(at, from.len())];
        if self.kind != Kind::Block {
            return self.file.write_all_at(from, at);
        }
        aligned(from.len(), |buffer| {
            buffer.copy_from_slice(from);
            self.file.write_all_at(buffer, at)
        })
    }
}
