// SPDX-License-Identifier: GPL-2.0

//! Write access to an inode, within a transaction.

use core::mem::take;
use core::ops::Deref;
use core::sync::atomic::Ordering;

use super::inode::{InodeRef, InodeState, Pending};
use super::locked::{LockSet, Locked};
use crate::base::platform::MAX_LOCK_DEPTH;
use crate::base::{Attrs, Error, Ino, Kind, PageIndex, Platform, Result, Time};
use crate::base::{MAX_ENTRIES, MAX_SUBDIRS};
use crate::format::inode::{InodeFeatures, Root};

/// Whatever is changed through it commits with the rest of its transaction.
pub(crate) struct Edit<'a, P: Platform> {
    pub(super) cached: &'a InodeRef<P>,
    pub(super) state: &'a mut InodeState,
    pub(super) pending: Pending,
    /// Its position among the inodes of the transaction.
    pub(super) number: u8,
    /// `fdatasync` need not wait for it.
    pub(super) only_times: bool,
}

impl<P: Platform> Deref for Edit<'_, P> {
    type Target = InodeState;

    #[inline(always)]
    fn deref(&self) -> &InodeState {
        self.state
    }
}

impl<'a, P: Platform> Edit<'a, P> {
    #[inline(always)]
    pub(super) fn of(locked: &'a mut Locked<'_, P>, number: u8) -> Self {
        Self {
            cached: locked.cached,
            state: &mut locked.state,
            pending: Pending::default(),
            number,
            only_times: false,
        }
    }

    #[inline(always)]
    pub(crate) fn attrs(&mut self) -> &mut Attrs {
        &mut self.state.inode.attrs
    }

    /// Tells whether `fdatasync` can do without this change.
    #[inline(always)]
    pub(crate) fn set_only_times(&mut self, only_times: bool) {
        self.only_times = only_times;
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

    /// See [`Stat::is_coffer`](crate::Stat::is_coffer).
    pub(crate) fn set_coffer(&mut self, is_coffer: bool) {
        let features = &mut self.state.inode.features.0;
        *features =
            *features & !InodeFeatures::COFFER | if is_coffer { InodeFeatures::COFFER } else { 0 };
        self.cached.is_coffer.store(is_coffer, Ordering::Relaxed);
    }

    /// See [`InodeFeatures::UNCHARGED`].
    pub(super) fn set_uncharged(&mut self) {
        self.state.inode.features.0 |= InodeFeatures::UNCHARGED;
    }

    /// See [`InodeFeatures::SHARES`].
    #[inline]
    pub(super) fn set_shares(&mut self, shares: bool) {
        let features = &mut self.state.inode.features.0;
        *features =
            *features & !InodeFeatures::SHARES | if shares { InodeFeatures::SHARES } else { 0 };
        self.cached.shares.store(shares, Ordering::SeqCst);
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
        self.pending.names_added = self.pending.names_added.saturating_add(1);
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

    /// Counts pages that have other owners. No stock need have read their marks.
    pub(super) fn gain_shared_pages(&mut self, count: u64) {
        self.set_shares(true);
        (self.pending.gave_map_away, self.state.is_all_new) = (true, false);
        self.gain_pages(count);
        self.mirror();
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

/// The inodes of one transaction.
pub(super) trait Edits<'a, P: Platform> {
    fn each<'s>(&'s mut self) -> impl Iterator<Item = &'s mut Edit<'a, P>>
    where
        'a: 's;

    fn numbered(&mut self, number: u16) -> Option<&mut Edit<'a, P>>;
}

impl<'a, P: Platform, const N: usize> Edits<'a, P> for [Edit<'a, P>; N] {
    #[inline(always)]
    fn each<'s>(&'s mut self) -> impl Iterator<Item = &'s mut Edit<'a, P>>
    where
        'a: 's,
    {
        self.iter_mut()
    }

    #[inline(always)]
    fn numbered(&mut self, number: u16) -> Option<&mut Edit<'a, P>> {
        self.get_mut(usize::from(number))
    }
}

/// The inodes of a [`LockSet`], in one transaction.
pub(crate) struct EditSet<'a, P: Platform>([Option<Edit<'a, P>>; MAX_LOCK_DEPTH]);

impl<'a, P: Platform> EditSet<'a, P> {
    #[inline]
    pub(super) fn of(set: &'a mut LockSet<'_, P, MAX_LOCK_DEPTH>) -> Self {
        let mut numbers = 0..u8::MAX;
        Self(set.0.each_mut().map(|locked| {
            let number = numbers.next()?;
            Some(Edit::of(locked.as_mut()?, number))
        }))
    }

    /// See [`LockSet::get`].
    #[inline]
    pub(crate) fn get(&mut self, inode: &InodeRef<P>) -> Result<&mut Edit<'a, P>> {
        let found = self.each().find(|edit| edit.cached.ino == inode.ino);
        found.ok_or(Error::Invalid)
    }
}

impl<'a, P: Platform> Edits<'a, P> for EditSet<'a, P> {
    #[inline(always)]
    fn each<'s>(&'s mut self) -> impl Iterator<Item = &'s mut Edit<'a, P>>
    where
        'a: 's,
    {
        self.0.iter_mut().flatten()
    }

    #[inline(always)]
    fn numbered(&mut self, number: u16) -> Option<&mut Edit<'a, P>> {
        self.0.get_mut(usize::from(number))?.as_mut()
    }
}
