// SPDX-License-Identifier: GPL-2.0

//! A mounted volume, and its open inodes.

use std::ops::Deref;
use std::time::SystemTime;

use pmfs_core::{Attrs, Handle, Ino, Media, Platform, Stat, Time, Volume};

use crate::error::{Error, Result};

/// The flags under which an inode keeps its names and its attributes.
pub(crate) const PROTECTED: u16 = Attrs::IMMUTABLE | Attrs::APPEND;

/// The time of day.
pub fn now() -> Time {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Time {
        secs: since_1970.as_secs() as i64,
        nanos: since_1970.subsec_nanos(),
    }
}

/// Who makes a call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caller {
    /// The user.
    pub uid: u32,
    /// The primary group.
    pub gid: u32,
}

/// When a read moves the access time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Atime {
    /// Never.
    Never,
    /// After a change, and once a day.
    #[default]
    Relative,
}

/// The mount options that the VFS would act on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// `sync`.
    pub sync: bool,
    /// `dirsync`.
    pub dirsync: bool,
    /// `relatime` or `noatime`.
    pub atime: Atime,
}

/// A mounted volume.
pub struct Files<M: Media, P: Platform> {
    /// The core.
    pub volume: Volume<M, P>,
    /// See [`Policy`].
    pub policy: Policy,
}

impl<M: Media, P: Platform> Files<M, P> {
    /// Opens an inode by its number.
    pub fn open(&self, ino: Ino) -> Result<Open<'_, M, P>> {
        Ok(self.adopt(self.volume.open(ino, None)?))
    }

    pub(crate) fn adopt(&self, handle: Handle<P>) -> Open<'_, M, P> {
        Open {
            files: self,
            handle,
        }
    }
}

/// An open inode, which is released when it is dropped.
pub struct Open<'a, M: Media, P: Platform> {
    pub(crate) files: &'a Files<M, P>,
    handle: Handle<P>,
}

impl<M: Media, P: Platform> Drop for Open<'_, M, P> {
    fn drop(&mut self) {
        self.files.volume.release(&self.handle);
    }
}

impl<M: Media, P: Platform> Deref for Open<'_, M, P> {
    type Target = Handle<P>;

    fn deref(&self) -> &Handle<P> {
        &self.handle
    }
}

impl<'a, M: Media, P: Platform> Open<'a, M, P> {
    pub(crate) fn volume(&self) -> &'a Volume<M, P> {
        &self.files.volume
    }

    /// The inode as it is now.
    pub fn stat(&self) -> Stat {
        self.volume().stat(self)
    }

    /// Its stat, unless it has one of `flags`.
    pub(crate) fn unless(&self, flags: u16) -> Result<Stat> {
        Some(self.stat())
            .filter(|stat| stat.attrs.flags & flags == 0)
            .ok_or(Error::Forbidden)
    }

    /// Ends a change to an inode that has `flags`.
    pub(crate) fn changed(&self, flags: u16) -> Result {
        if self.files.policy.sync || flags & Attrs::SYNC != 0 {
            self.volume().fsync(self, false)?;
        }
        Ok(())
    }

    /// Ends a change to the names of a directory that has `flags`.
    pub(crate) fn changed_names(&self, flags: u16) -> Result {
        let is_dirsync = self.files.policy.dirsync || flags & Attrs::DIRSYNC != 0;
        self.changed(if is_dirsync { Attrs::SYNC } else { flags })
    }

    /// Notes a read. That never fails for the sake of the access time.
    pub(crate) fn accessed(&self) {
        const DAY: i64 = 24 * 60 * 60;
        let (attrs, now) = (self.stat().attrs, now());
        let is_old = attrs.atime <= attrs.mtime.max(attrs.ctime)
            || now.secs.saturating_sub(attrs.atime.secs) >= DAY;
        if is_old && self.files.policy.atime == Atime::Relative && attrs.flags & Attrs::NOATIME == 0
        {
            _ = self.volume().set_attrs(self, |attrs| attrs.atime = now);
        }
    }
}
