// SPDX-License-Identifier: GPL-2.0

//! An inode's times. They are *multigrain*: a change takes the coarse clock, unless a `stat` has
//! shown a ctime that the coarse clock has not passed yet.
//!
//! The VFS notes such a query in a spare bit of its copy of the ctime. Only a stamp clears that bit.

use super::file_system::{FileSystem, Inode};
use super::inode::{get, set};
use crate::bindings::{self, KEXT_I_CTIME_QUERIED as QUERIED};
use crate::fs::values::attributes::{Attributes, Status, Timestamp};
use core::sync::atomic::{AtomicU32, Ordering};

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
    pub(crate) fn note_query(&self) {
        if !self.was_queried() {
            self.ctime_nanos().fetch_or(QUERIED, Ordering::SeqCst);
        }
    }

    /// Fills in `stat` from a `status` that has just been read, and notes that its times were shown.
    #[inline(always)]
    pub(crate) fn show(&self, mut status: Status, mask: u32, stat: &mut bindings::kstat) {
        // Afterwards, or a change in between could take the note and still be shown.
        const CHANGE_TIMES: u32 = bindings::STATX_CTIME | bindings::STATX_MTIME;
        match mask & CHANGE_TIMES {
            0 => stat.result_mask &= !CHANGE_TIMES,
            _ => self.note_query(),
        }
        if self.kind() == bindings::S_IFREG {
            // A write raises this last. Nobody may see a size that a fault would not accept.
            status.size = self.size();
        }
        // SAFETY: The superblock outlives its inodes, and `s_dev` never changes.
        status.report(unsafe { (*self.sb().raw()).s_dev }, mask, stat);
    }

    /// The time for an access that is made now.
    #[inline]
    pub fn now(&self) -> Timestamp {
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
    pub(crate) fn stamp(&self) -> Timestamp {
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
    pub(crate) fn stamp_with<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Timestamp {
        for other in others.into_iter().filter(|other| other.was_queried()) {
            other.stamp();
        }
        self.stamp()
    }

    /// [`Self::stamp`], unless the mtime and the ctime have that value already.
    #[inline]
    pub(crate) fn stamp_if_later(&self) -> Option<Timestamp> {
        let mtime = Timestamp {
            secs: get!(self, i_mtime_sec),
            nanos: get!(self, i_mtime_nsec),
        };
        Some(self.stamp()).filter(|&now| [self.ctime(), mtime] != [now; 2])
    }

    #[inline]
    pub(crate) fn set_atime(&self, time: Timestamp) {
        set!(self, i_atime_sec = time.secs);
        set!(self, i_atime_nsec = time.nanos);
    }

    #[inline]
    pub(crate) fn set_mtime(&self, time: Timestamp) {
        set!(self, i_mtime_sec = time.secs);
        set!(self, i_mtime_nsec = time.nanos);
    }

    #[inline]
    pub(crate) fn set_ctime(&self, time: Timestamp) {
        set!(self, i_ctime_sec = time.secs);
        let changed = |old| Some(old & QUERIED | time.nanos & !QUERIED).filter(|&new| new != old);
        let _ = self
            .ctime_nanos()
            .fetch_update(Ordering::Release, Ordering::Relaxed, changed);
    }

    /// Notes that the contents have changed.
    #[inline]
    pub(crate) fn set_modified(&self, time: Timestamp) {
        self.set_mtime(time);
        self.set_ctime(time);
        self.count_blocks();
    }

    /// Copies all from the file system, after a loan. No other task has begun to use the inode since.
    pub fn reload(&self, status: &Status) {
        self.set_attributes(&status.attributes);
        self.set_flags(status.attributes.flags);
        self.set_size(status.size);
        self.note_query();
        // SAFETY: The inode is valid.
        unsafe { bindings::set_nlink(self.raw(), status.links) };
        self.prune_if_deleted();
    }

    /// Drops the unused dentries of a lendable inode that has no name, which a borrower can leave behind. Reclaim
    /// must never be the one to delete it, since that would wait for a thaw and keep the thaw from coming.
    pub(crate) fn prune_if_deleted(&self) {
        if self.links() == 0 {
            // SAFETY: The caller holds the inode.
            unsafe { bindings::d_prune_aliases(self.raw()) };
        }
    }

    /// Copies all but the flags from the file system. The caller holds `i_rwsem`.
    #[inline]
    pub(crate) fn set_attributes(&self, attributes: &Attributes) {
        self.set_permissions(attributes.permissions);
        set!(self, i_uid.val = attributes.uid);
        set!(self, i_gid.val = attributes.gid);
        self.set_atime(attributes.atime);
        self.set_mtime(attributes.mtime);
        self.set_ctime(attributes.ctime);
        self.count_blocks();
    }
}
