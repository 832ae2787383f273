// SPDX-License-Identifier: GPL-2.0

//! A file system mounted inside this process, by the same core as in the kernel.

mod found;
mod paths;
mod reading;

use std::ops::Deref;

use anyhow::{ensure, Result};
use pmfs_core::format::layout::PAGE;
use pmfs_core::host::Host;
use pmfs_core::{Config, Error, Handle, Kind, Stat, MAX_TARGET};
pub use pmfs_posix::now;

use crate::disk::{signature, Disk};
pub use found::Found;
pub use paths::Resolve;
pub use reading::Reading;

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

/// Counts the use and gives `disk` quotas, unless it has them, or takes them and their limits away.
pub fn set_quotas(disk: &Disk, on: bool) -> Result<()> {
    if pmfs_check::find_superblock(disk)?.0.quota_table().is_some() == on {
        return Ok(());
    } else if !on {
        pmfs_core::replace_quotas(disk, Host::default(), &[])?;
        // This frees the table.
        return change(disk, |_| Ok(()));
    }
    let survey = pmfs_check::examine(disk, &mut |_, _| {})?;
    ensure!(
        survey.report().is_clean(),
        "it is damaged; run 'fsck.pmfs_rs -fy' first"
    );
    Ok(survey.write_quotas()?)
}

/// An open inode of one volume, which is released when it is dropped.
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
}

impl Resolve for Inode<'_> {
    fn top(&self) -> Result<Self, Error> {
        Self::root(self.volume)
    }

    fn step(&self, name: &[u8]) -> Result<Self, Error> {
        self.child(name)
    }

    fn is(&self, kind: Kind) -> bool {
        self.kind() == kind
    }

    fn leads_to(&self) -> Result<Vec<u8>, Error> {
        let mut target = vec![0; MAX_TARGET + 1];
        let len = self.volume.read_link(self, &mut target)?;
        target.truncate(len);
        Ok(target)
    }
}
