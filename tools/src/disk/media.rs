// SPDX-License-Identifier: GPL-2.0

//! The core's [`Media`] for a command that works alone.

use std::io;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{anyhow, Context as _};
use pmfs_core::format::layout::PAGE;
use pmfs_core::{Damage, Drain, Error, Fence, Flush, Media, Offset, Result};

use super::access::Access;
use super::cache::Cache;
use super::mounts::Mount;
use super::page::{pieces, sectors, PAGE_BYTES};
use super::raw::{self, Kind, Raw};
use crate::output::shown;

pub struct Disk {
    pub(super) path: PathBuf,
    pub(super) raw: Raw,
    /// It stands for no device, and drops the data of files.
    is_scratch: bool,
    cache: Mutex<Cache>,
    /// The first error that was not a bad sector. After it nothing is written.
    failure: OnceLock<io::Error>,
}

impl Disk {
    /// Opens `path`, runs `work` on it, and names the device and the cause in any error.
    pub fn with<T>(
        path: &Path,
        access: Access,
        work: impl FnOnce(&mut Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut disk = Self {
            path: path.into(),
            raw: Raw::open(path, access).with_context(|| shown(path))?,
            is_scratch: false,
            cache: Mutex::new(Cache::new(access.writes())),
            failure: OnceLock::new(),
        };
        let result = work(&mut disk);
        match disk.failure.take() {
            Some(cause) => Err(anyhow!("{cause}")),
            None => result,
        }
        .with_context(|| shown(path))
    }

    /// A disk of `size` bytes in memory, on which to learn what a file system would take.
    pub fn scratch(size: u64) -> anyhow::Result<Self> {
        Ok(Self {
            path: raw::ZEROS.into(),
            raw: Raw::zeros(size).context(raw::ZEROS)?,
            is_scratch: true,
            cache: Mutex::new(Cache::new(false)),
            failure: OnceLock::new(),
        })
    }

    /// Another descriptor of the device, which holds the same claim on it.
    pub(super) fn share(&self) -> io::Result<Raw> {
        Ok(Raw {
            file: self.raw.file.try_clone()?,
            ..self.raw
        })
    }

    pub fn is_scratch(&self) -> bool {
        self.is_scratch
    }

    /// Makes the kernel refuse every write to the device, and a writable mount, until the next boot.
    pub fn make_read_only(&self) -> io::Result<()> {
        crate::sys::make_read_only(&self.raw.file)
    }

    pub fn is_device(&self) -> bool {
        self.raw.kind != Kind::Image
    }

    pub(super) fn metadata(&self) -> io::Result<std::fs::Metadata> {
        self.raw.file.metadata()
    }

    /// Where it is mounted, if it is.
    pub fn mount_point(&self) -> Option<String> {
        Mount::of(&self.path).map(|mount| shown(&mount.point))
    }

    /// Whether sysfs says that this is a block device that cannot do DAX.
    pub fn lacks_dax(&self) -> bool {
        let Some(rdev) = self.metadata().ok().map(|about| about.rdev()) else {
            return false;
        };
        let (major, minor) = (rustix::fs::major(rdev), rustix::fs::minor(rdev));
        // A partition has no queue of its own.
        let read = |queue| std::fs::read(format!("/sys/dev/block/{major}:{minor}/{queue}/dax"));
        let flag = read("queue").or_else(|_| read("../queue"));
        self.raw.kind == Kind::Block && flag.is_ok_and(|flag| flag.starts_with(b"0"))
    }

    /// Fails if this is a device, which cannot be lengthened, of less than `size` bytes.
    pub fn ensure_room(&self, size: u64) -> anyhow::Result<()> {
        let have = self.raw.size;
        anyhow::ensure!(
            size <= have || !self.is_device(),
            "{size} bytes were asked for, and it has {have}"
        );
        Ok(())
    }

    /// Makes sure that there are `size` bytes, by lengthening an image.
    pub fn extend_to(&mut self, size: u64) -> anyhow::Result<()> {
        self.ensure_room(size)?;
        if size > self.raw.size {
            let extended = self
                .raw
                .file
                .set_len(size)
                .and_then(|()| self.raw.file.sync_all());
            extended.with_context(|| format!("cannot lengthen it to {size} bytes"))?;
            self.raw.size = size;
        }
        Ok(())
    }

    /// Lets a write to a sector that could not be read fail unnoticed. It stays unreadable.
    pub fn step_over_dead_sectors(&self) {
        self.cache().steps_over_dead_sectors = true;
    }

    /// Keeps only a few of the pages that it has read.
    pub fn be_frugal(&self) {
        self.cache().is_frugal = true;
    }

    pub(super) fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` on `len` bytes at `at`, unless they are out of bounds or the disk has failed.
    fn access<T>(
        &self,
        at: u64,
        len: u64,
        work: impl FnOnce(&mut Cache) -> io::Result<T>,
    ) -> Result<T> {
        if at.checked_add(len).is_none_or(|end| end > self.raw.size) {
            return Err(Damage::Address.at(Offset(at)));
        }
        if self.failure.get().is_some() {
            return Err(Error::Io { at: Offset(at) });
        }
        work(&mut self.cache()).map_err(|cause| {
            _ = self.failure.set(cause);
            Error::Io { at: Offset(at) }
        })
    }

    /// Reads a run of file data past the cache, if that can be done.
    fn read_around(&self, cache: &Cache, at: u64, into: &mut [u8]) -> bool {
        let whole_pages = at % PAGE == 0 && into.len() % PAGE_BYTES == 0;
        whole_pages
            && !into.is_empty()
            && pieces(at, into.len()).all(|(number, ..)| !cache.holds(number))
            && self.raw.read(at, into).is_ok()
    }
}

impl Media for Disk {
    fn size(&self) -> u64 {
        self.raw.size
    }

    fn load(&self, at: Offset) -> Result<u64> {
        let mut bytes = [0; 8];
        self.read(at, &mut bytes)?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn store(&self, at: Offset, value: u64) -> Result {
        self.write(at, &value.to_le_bytes())
    }

    fn read(&self, Offset(at): Offset, into: &mut [u8]) -> Result {
        self.access(at, into.len() as u64, |cache| {
            if self.read_around(cache, at, into) {
                return Ok(Ok(()));
            }
            for (number, start, part) in pieces(at, into.len()) {
                let page = cache.page(&self.raw, number)?;
                if page.bad & sectors(start, part.len()) != 0 {
                    return Ok(Err(Error::Io {
                        at: Offset(at + part.start as u64),
                    }));
                }
                into[part.clone()].copy_from_slice(&page.bytes[start..][..part.len()]);
            }
            Ok(Ok(()))
        })?
    }

    fn write(&self, Offset(at): Offset, from: &[u8]) -> Result {
        self.access(at, from.len() as u64, |cache| {
            pieces(at, from.len()).try_for_each(|(number, start, part)| {
                cache.change(&self.raw, number, start, &from[part])
            })
        })
    }

    fn clear(&self, Offset(at): Offset, len: u64) -> Result {
        self.access(at, len, |cache| {
            pieces(at, len as usize).try_for_each(|(number, start, part)| {
                match self.is_scratch && !cache.holds(number) {
                    true => Ok(()),
                    false => cache.change(&self.raw, number, start, &[0; PAGE_BYTES][..part.len()]),
                }
            })
        })
    }

    fn stream(&self, Offset(at): Offset, from: &[u8]) -> Result {
        self.access(at, from.len() as u64, |cache| {
            pieces(at, from.len()).try_for_each(|(number, start, part)| match part.len() {
                _ if self.is_scratch => Ok(()),
                PAGE_BYTES => cache.replace(&self.raw, number, &from[part]),
                _ => cache.change(&self.raw, number, start, &from[part]),
            })
        })
    }

    fn stream_zeros(&self, at: Offset, len: u64) -> Result {
        self.clear(at, len)
    }

    /// The next fence writes back everything, so there is nothing to start.
    fn flush(&self, _name: Flush, Offset(at): Offset, len: u64) -> Result {
        self.access(at, len, |_| Ok(()))
    }

    fn drain(&self, _name: Drain) {}

    fn fence(&self, _name: Fence) -> Result {
        self.access(0, 0, |cache| cache.sync(&self.raw))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 3 * PAGE_BYTES + 100;

    /// Writes across two pages and into the short last one, and returns the file before and after
    /// the fence.
    fn write_and_fence(access: Access) -> [Vec<u8>; 2] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [7; SIZE]).unwrap();
        Disk::with(file.path(), access, |disk| {
            disk.stream(Offset(PAGE - 2), &[1; 5])?;
            disk.stream(Offset(SIZE as u64 - 1), &[2])?;
            assert_eq!(disk.load(Offset(PAGE))?, 0x0707_0707_0701_0101);
            assert!(disk.stream(Offset(SIZE as u64 - 1), &[2, 2]).is_err());
            let before = std::fs::read(&file)?;
            disk.fence(Fence::Outside)?;
            Ok([before, std::fs::read(&file)?])
        })
        .unwrap()
    }

    #[test]
    fn a_fence_writes_what_changed_and_no_more() {
        let mut changed = vec![7; SIZE];
        changed[PAGE_BYTES - 2..][..5].fill(1);
        changed[SIZE - 1] = 2;
        assert_eq!(write_and_fence(Access::Write), [vec![7; SIZE], changed]);
    }

    #[test]
    fn a_reader_sees_its_own_writes_and_the_file_does_not() {
        assert_eq!(write_and_fence(Access::Read), [[7; SIZE]; 2]);
    }
}
