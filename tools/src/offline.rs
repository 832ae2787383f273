// SPDX-License-Identifier: GPL-2.0

//! A file system mounted inside this process, by the same core as in the kernel.

use std::ops::Deref;

use anyhow::{bail, ensure, Context as _, Result};
use pmfs_core::format::layout::{PAGE, SUPERBLOCK};
use pmfs_core::host::Host;
use pmfs_core::{Config, Error, Handle, Kind, Stat, MAX_TARGET};
pub use pmfs_posix::now;

use crate::disk::{signature, Disk};
use crate::output::{self, Escaped};

/// As in the kernel.
const MAX_SYMLINKS: u32 = 40;
/// The bytes of file data that are moved at a time.
pub const BUFFER: usize = 256 * PAGE as usize;

pub type Volume<'a> = pmfs_core::Volume<&'a Disk, Host>;

fn mount(disk: &Disk, read_only: bool) -> Result<Volume<'_>, Error> {
    let config = Config {
        read_only,
        ..Config::default()
    };
    Volume::mount(disk, Host::default(), config)
}

/// Repairs `disk` in memory. What that costs a file must not pass for its true state.
fn salvage(disk: &Disk) -> Result<()> {
    let survey = pmfs_check::examine(disk, &mut |_, _| {})?;
    for loss in survey.report().losses() {
        let (file, remedy) = (output::file_of(loss), loss.problem.remedy());
        output::warn(format_args!(
            "{file}: {}; repair: {remedy}",
            loss.describe()
        ));
    }
    match survey.repair() {
        Err(Error::NoSpace) => output::warn("some files that have lost their names are left out"),
        result => result?,
    }
    Ok(())
}

/// How a command that only reads treats damage.
#[derive(clap::Args)]
pub struct Reading {
    /// First repair the file system in memory; the device is not changed
    #[arg(long)]
    salvage: bool,
}

impl Reading {
    /// Mounts `disk`, which keeps all changes in memory, and runs `work` on its root.
    pub fn mount<T>(&self, disk: &Disk, work: impl FnOnce(Inode) -> Result<T>) -> Result<T> {
        let run = || {
            if self.salvage {
                salvage(disk)?;
            }
            let volume = mount(disk, true).map_err(|error| match error {
                Error::Refused(_) if pmfs_check::find_superblock(disk).is_ok() => {
                    pmfs_core::Damage::Superblock.at(SUPERBLOCK)
                }
                error => error,
            })?;
            let root = Inode::root(&volume)?;
            work(root)
        };
        run().map_err(|error| match error.downcast_ref() {
            Some(Error::Corrupt { .. }) if !self.salvage => {
                anyhow::anyhow!("{error:#}, or add --salvage to read what is left")
            }
            _ => error,
        })
    }
}

/// Fails unless `disk` holds our file system, with no damage on record.
pub fn ensure_changeable(disk: &Disk) -> Result<()> {
    signature::ensure_ours(disk)?;
    let errors = mount(disk, true)?.errors()?.count.get();
    ensure!(
        errors == 0,
        "it has recorded errors; run 'fsck.pmfs_rs -y' first"
    );
    Ok(())
}

/// Mounts `disk`, runs `work`, and unmounts it, so that the changes are durable on return.
pub fn change<T>(disk: &Disk, work: impl FnOnce(&Volume) -> Result<T>) -> Result<T> {
    let volume = mount(disk, false)?;
    let result = work(&volume);
    let unmounted = volume.set_read_only(true);
    let value = result?;
    unmounted?;
    Ok(value)
}

/// An open inode, which is released when it is dropped.
pub struct Inode<'a> {
    pub volume: &'a Volume<'a>,
    handle: Handle<Host>,
}

impl Drop for Inode<'_> {
    fn drop(&mut self) {
        self.volume.release(&self.handle);
    }
}

impl Deref for Inode<'_> {
    type Target = Handle<Host>;

    fn deref(&self) -> &Handle<Host> {
        &self.handle
    }
}

impl<'a> Inode<'a> {
    pub fn root(volume: &'a Volume<'a>) -> Result<Self, Error> {
        let handle = volume.root()?;
        Ok(Self { volume, handle })
    }

    /// Takes charge of another handle of the same volume.
    pub fn adopt(&self, handle: Handle<Host>) -> Self {
        let volume = self.volume;
        Self { volume, handle }
    }

    pub fn stat(&self) -> Stat {
        self.volume.stat(self)
    }

    pub fn child(&self, name: &[u8]) -> Result<Self, Error> {
        Ok(self.adopt(self.volume.lookup(self, name)?))
    }

    /// A directory's names, sorted, and the error that cut the listing short, if one did.
    pub fn names(&self) -> (Vec<Vec<u8>>, Result<(), Error>) {
        let mut names = Vec::new();
        let result = self.volume.read_dir(self, 0, |entry| {
            names.push(entry.name.to_vec());
            true
        });
        names.sort_unstable();
        (names, result)
    }

    pub fn target(&self) -> Result<Vec<u8>, Error> {
        let mut target = vec![0; MAX_TARGET + 1];
        let len = self.volume.read_link(self, &mut target)?;
        target.truncate(len);
        Ok(target)
    }

    /// Reads from `pos` into `buffer`, and returns what was read.
    pub fn read<'b>(&self, pos: u64, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        let len = self
            .volume
            .read(self, pos, buffer.len(), &mut &mut *buffer)?;
        Ok(&buffer[..len])
    }

    /// Finds `path` from the root. Symlinks lead within the file system, never out of it; one at
    /// the end is followed only if `follow`.
    pub fn resolve(&self, path: &[u8], follow: bool) -> Result<Self> {
        self.walk(path, follow)
            .with_context(|| Escaped(path).to_string())
    }

    fn walk(&self, path: &[u8], follow: bool) -> Result<Self> {
        let parts = |path: &[u8]| -> Vec<Vec<u8>> {
            path.rsplit(|&byte| byte == b'/')
                .map(<[u8]>::to_vec)
                .collect()
        };
        let (mut here, mut above) = (Self::root(self.volume)?, Vec::new());
        let (mut ahead, mut symlinks) = (parts(path), 0);
        while let Some(name) = ahead.pop() {
            if here.kind() != Kind::Directory {
                bail!(Error::NotDirectory);
            }
            match name.as_slice() {
                b"" | b"." => continue,
                b".." => {
                    here = above.pop().unwrap_or(here);
                    continue;
                }
                _ => {}
            }
            let child = here.child(&name)?;
            if child.kind() != Kind::Symlink || ahead.is_empty() && !follow {
                above.push(std::mem::replace(&mut here, child));
                continue;
            }
            symlinks += 1;
            ensure!(
                symlinks <= MAX_SYMLINKS,
                "too many levels of symbolic links"
            );
            let target = child.target()?;
            if target.starts_with(b"/") {
                above.clear();
                here = Self::root(self.volume)?;
            }
            ahead.extend(parts(&target));
        }
        Ok(here)
    }
}
