// SPDX-License-Identifier: GPL-2.0

//! An inode's times. They are *multigrain*: a change takes the coarse clock, unless a `stat` has
//! shown a ctime that the coarse clock has not passed yet.
//!
//! The VFS notes such a query in a spare bit of its copy of the ctime. Only a stamp clears that bit.

use core::sync::atomic::{AtomicU32, Ordering};

use kernel::prelude::*;

use super::inode::{get, set};
use super::{FileSystem, Inode};
use crate::bindings::{self, KEXT_I_CTIME_QUERIED as QUERIED};

/// A time, counted from 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timestamp {
    /// Whole seconds.
    pub secs: i64,
    /// Nanoseconds.
    pub nanos: u32,
}

impl From<bindings::timespec64> for Timestamp {
    #[inline]
    fn from(time: bindings::timespec64) -> Self {
        Self {
            secs: time.tv_sec,
            nanos: time.tv_nsec as u32,
        }
    }
}

impl From<Timestamp> for bindings::timespec64 {
    #[inline]
    fn from(time: Timestamp) -> Self {
        Self {
            tv_sec: time.secs,
            tv_nsec: time.nanos as c_long,
        }
    }
}

impl<T: FileSystem> Inode<T> {
    #[inline]
    fn ctime_nanos(&self) -> &AtomicU32 {
        // SAFETY: The inode is valid, and C changes the field atomically too.
        unsafe { AtomicU32::from_ptr(&raw mut (*self.raw()).i_ctime_nsec) }
    }

    #[inline]
    fn was_queried(&self) -> bool {
        self.ctime_nanos().load(Ordering::Acquire) & QUERIED != 0
    }

    /// Has the next change get a later time than any that has been read.
    #[inline]
    pub(super) fn note_query(&self) {
        if !self.was_queried() {
            self.ctime_nanos().fetch_or(QUERIED, Ordering::SeqCst);
        }
    }

    /// The time for an access that is made now.
    #[inline]
    pub(super) fn now(&self) -> Timestamp {
        // SAFETY: The inode is valid.
        unsafe { bindings::current_time(self.raw()) }.into()
    }

    #[inline]
    fn ctime(&self) -> Timestamp {
        Timestamp {
            secs: get!(self, i_ctime_sec),
            nanos: self.ctime_nanos().load(Ordering::Relaxed) & !QUERIED,
        }
    }

    /// The time for a change that is made now. The caller sets it once the change has succeeded.
    #[inline]
    pub(super) fn stamp(&self) -> Timestamp {
        let old = self.ctime();
        // Only this gives a fine time that no later coarse one is behind, and it sets the ctime too.
        // SAFETY: The inode is valid.
        let now = unsafe { bindings::inode_set_ctime_current(self.raw()) }.into();
        if now != old {
            self.set_ctime(old);
        }
        now
    }

    /// [`Self::stamp`], for a change that `others` share. No stamp is earlier than the one before.
    #[inline]
    pub(super) fn stamp_with<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Timestamp {
        for other in others.into_iter().filter(|other| other.was_queried()) {
            other.stamp();
        }
        self.stamp()
    }

    /// [`Self::stamp`], unless the mtime and the ctime have that value already.
    #[inline]
    pub(super) fn stamp_if_later(&self) -> Option<Timestamp> {
        let mtime = Timestamp {
            secs: get!(self, i_mtime_sec),
            nanos: get!(self, i_mtime_nsec),
        };
        Some(self.stamp()).filter(|&now| [self.ctime(), mtime] != [now; 2])
    }

    #[inline]
    pub(super) fn set_atime(&self, time: Timestamp) {
        set!(self, i_atime_sec = time.secs);
        set!(self, i_atime_nsec = time.nanos);
    }

    #[inline]
    pub(super) fn set_mtime(&self, time: Timestamp) {
        set!(self, i_mtime_sec = time.secs);
        set!(self, i_mtime_nsec = time.nanos);
    }

    #[inline]
    pub(super) fn set_ctime(&self, time: Timestamp) {
        set!(self, i_ctime_sec = time.secs);
        let changed = |old| Some(old & QUERIED | time.nanos & !QUERIED).filter(|&new| new != old);
        let _ = self
            .ctime_nanos()
            .fetch_update(Ordering::Release, Ordering::Relaxed, changed);
    }

    /// Notes that the contents have changed.
    #[inline]
    pub(super) fn set_modified(&self, time: Timestamp) {
        self.set_mtime(time);
        self.set_ctime(time);
        self.count_blocks();
    }
}
