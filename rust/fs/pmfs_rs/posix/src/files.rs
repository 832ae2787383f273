// SPDX-License-Identifier: GPL-2.0

//! A mounted volume, and its open inodes.

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use pmfs_core::coffer::Boundary;
use pmfs_core::{Attrs, Handle, Ino, Media, Platform, Stat, Time, Volume};

use crate::coffers::Within;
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

    /// [`open`](Self::open), in a coffer.
    pub(crate) fn open_within<'a>(
        &'a self,
        ino: Ino,
        within: &'a Within,
    ) -> Result<Open<'a, M, P>> {
        self.open(ino)?.seen_from(Some(within))
    }

    pub(crate) fn adopt(&self, handle: Handle<P>) -> Open<'_, M, P> {
        Open {
            files: self,
            handle,
            within: None,
        }
    }
}

/// An open inode, which is released when it is dropped.
pub struct Open<'a, M: Media, P: Platform> {
    pub(crate) files: &'a Files<M, P>,
    handle: Handle<P>,
    /// If it lies in a coffer, and so is held to the rules of trust.
    pub(crate) within: Option<&'a Within>,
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

    fn seen_from(mut self, within: Option<&'a Within>) -> Result<Self> {
        if within.is_some() {
            Boundary::check_found(self.ino(), self.kind())?;
        }
        self.within = within;
        Ok(self)
    }

    /// Takes charge of another handle of its volume.
    pub(crate) fn adopt(&self, handle: Handle<P>) -> Result<Self> {
        self.files.adopt(handle).seen_from(self.within)
    }

    /// Opens another inode of its volume.
    pub(crate) fn neighbour(&self, ino: Ino) -> Result<Self> {
        self.adopt(self.volume().open(ino, None)?)
    }

    /// The inode as it is now.
    pub fn stat(&self) -> Stat {
        let stat = self.volume().stat(self);
        self.within.map_or(stat, |within| within.show(stat))
    }

    /// Makes the inode, its data and the path to it durable; with `data_only`, perhaps not its times.
    pub fn fsync(&self, data_only: bool) -> Result {
        if let Some(within) = self.within {
            within.has_synced.store(true, Relaxed);
        }
        Ok(self.volume().fsync(self, data_only)?)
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
            self.fsync(false)?;
        }
        Ok(())
    }

    /// Ends a change to the names of a directory that has `flags`.
    pub(crate) fn changed_names(&self, flags: u16) -> Result {
        let is_dirsync = self.files.policy.dirsync || flags & Attrs::DIRSYNC != 0;
        self.changed(if is_dirsync { Attrs::SYNC } else { flags })
    }

    /// Whether a read would move the access time.
    pub(crate) fn is_access_due(&self, now: Time) -> bool {
        const DAY: i64 = 24 * 60 * 60;
        let attrs = self.stat().attrs;
        let is_old = attrs.atime <= attrs.mtime.max(attrs.ctime)
            || now.secs.saturating_sub(attrs.atime.secs) >= DAY;
        is_old && self.files.policy.atime == Atime::Relative && attrs.flags & Attrs::NOATIME == 0
    }

    /// Notes a read. That never fails for the sake of the access time.
    pub(crate) fn accessed(&self) {
        let now = now();
        if self.is_access_due(now) {
            _ = self.volume().set_attrs(self, |attrs| attrs.atime = now);
        }
    }
}
