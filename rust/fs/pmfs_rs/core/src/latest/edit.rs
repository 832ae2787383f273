// SPDX-License-Identifier: GPL-2.0

//! Write access to an inode that has joined the open batch.

use core::mem::take;
use core::ops::Deref;
use core::sync::atomic::Ordering;

use super::inode::{InodeRef, InodeState};
use super::locked::{LockSet, Locked};
use crate::base::{Attrs, Ino, Kind, PageIndex, Platform, Result, Time, MAX_ENTRIES, MAX_SUBDIRS};
use crate::format::inode::Root;

/// Whatever is changed through it commits with the batch that the inode joined.
pub(crate) struct Edit<'a, P: Platform> {
    pub(super) cached: &'a InodeRef<P>,
    pub(super) state: &'a mut InodeState,
}

impl<P: Platform> Deref for Edit<'_, P> {
    type Target = InodeState;

    #[inline(always)]
    fn deref(&self) -> &InodeState {
        self.state
    }
}

impl<'a, P: Platform> Edit<'a, P> {
    /// The inode must be in the open batch.
    #[inline(always)]
    pub(super) fn of(locked: &'a mut Locked<'_, P>) -> Self {
        Self {
            cached: locked.cached,
            state: &mut locked.state,
        }
    }

    #[inline(always)]
    pub(crate) fn attrs(&mut self) -> &mut Attrs {
        &mut self.state.inode.attrs
    }

    /// Has `fdatasync` wait for this batch.
    #[inline(always)]
    pub(crate) fn note_more_than_times(&mut self) {
        self.state.data_batch = self.state.batch;
    }

    #[inline(always)]
    pub(crate) fn set_size(&mut self, size: u64) {
        self.state.inode.size = size;
    }

    /// Says whether the pages past the end have yet to be freed.
    pub(crate) fn set_trimming(&mut self, trimming: bool) {
        self.state.inode.trimming = trimming;
        self.state.trimmed_to = PageIndex(0);
    }

    /// Counts a new name, of something of `kind`, in this directory.
    #[inline]
    pub(crate) fn gain_entry(&mut self, kind: Kind, now: Time) {
        let inode = &mut self.state.inode;
        inode.size = inode.size.saturating_add(1).min(MAX_ENTRIES);
        inode.subdirs = inode
            .subdirs
            .saturating_add((kind == Kind::Directory).into())
            .min(MAX_SUBDIRS);
        inode.attrs.modified(now);
    }

    #[inline]
    pub(crate) fn lose_entry(&mut self, kind: Kind, now: Time) {
        let inode = &mut self.state.inode;
        inode.size = inode.size.saturating_sub(1);
        inode.subdirs = inode
            .subdirs
            .saturating_sub((kind == Kind::Directory).into());
        inode.attrs.modified(now);
    }

    /// Counts a new name of this inode, in `dir`.
    #[inline]
    pub(crate) fn gain_name(&mut self, dir: Ino, now: Time) {
        let state = &mut *self.state;
        state.links = state.links.saturating_add(1);
        state.pending.names_added = state.pending.names_added.saturating_add(1);
        state.inode.attrs.ctime = now;
        if state.inode.kind == Kind::Directory {
            state.inode.parent = dir;
            self.cached.parent.store(dir.0, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(crate) fn lose_name(&mut self, now: Time) {
        self.state.links = self.state.links.saturating_sub(1);
        self.state.inode.attrs.ctime = now;
    }

    #[inline(always)]
    pub(super) fn gain_pages(&mut self, count: u64) {
        self.state.inode.pages = self.state.inode.pages.saturating_add(count);
    }

    /// Takes the whole map away, and returns its root and its count of pages.
    #[inline]
    pub(super) fn take_map(&mut self) -> (Root, u64) {
        self.state.recent.forget();
        let map = (
            take(&mut self.state.inode.root),
            take(&mut self.state.inode.pages),
        );
        self.mirror();
        map
    }

    #[inline(always)]
    pub(super) fn mirror(&self) {
        self.cached.mirror(&self.state.inode);
    }
}

/// Several inodes that have joined the open batch together.
pub(crate) struct EditSet<'s, 'a, P: Platform, const N: usize>(
    pub(super) &'s mut LockSet<'a, P, N>,
);

impl<P: Platform, const N: usize> EditSet<'_, '_, P, N> {
    /// See [`LockSet::get`].
    #[inline]
    pub(crate) fn get(&mut self, inode: &InodeRef<P>) -> Result<Edit<'_, P>> {
        self.0.get(inode).map(Edit::of)
    }
}
