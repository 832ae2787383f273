// SPDX-License-Identifier: GPL-2.0

//! Inodes that are locked for a change. The lock alone gives no write access.

use core::ops::Deref;

use super::inode::{InodeRef, InodeState, Shared};
use crate::base::{Error, Media, PageIndex, Platform, Result, RwLock};
use crate::device::Reader;
use crate::structures::directory::List;

/// Holds an inode's lock exclusively.
pub(crate) struct Locked<'a, P: Platform> {
    pub(super) cached: &'a InodeRef<P>,
    pub(super) state: <Shared<P> as RwLock<InodeState>>::Write<'a>,
}

impl<P: Platform> Deref for Locked<'_, P> {
    type Target = InodeState;

    #[inline(always)]
    fn deref(&self) -> &InodeState {
        &self.state
    }
}

impl<'a, P: Platform> Locked<'a, P> {
    /// The caller holds no other inode's lock.
    #[inline(always)]
    pub(crate) fn new(inode: &'a InodeRef<P>) -> Self {
        Self::nested(inode, 0)
    }

    #[inline(always)]
    pub(super) fn nested(cached: &'a InodeRef<P>, depth: usize) -> Self {
        Self {
            cached,
            state: cached.0.write(depth),
        }
    }

    /// Locks two inodes by rising number, unless they are one.
    #[inline(always)]
    pub(crate) fn pair(a: &'a InodeRef<P>, b: &'a InodeRef<P>) -> Option<(Self, Self)> {
        match a.ino.cmp(&b.ino) {
            core::cmp::Ordering::Less => Some((Self::nested(a, 0), Self::nested(b, 1))),
            core::cmp::Ordering::Equal => None,
            core::cmp::Ordering::Greater => {
                let b = Self::nested(b, 0);
                Some((Self::nested(a, 1), b))
            }
        }
    }

    #[inline(always)]
    pub(crate) fn cached(&self) -> &'a InodeRef<P> {
        self.cached
    }

    /// This directory's list, as it is until the next change.
    #[inline]
    pub(crate) fn list<'d, M: Media>(&self, device: &'d Reader<M, P>) -> List<'d, Reader<M, P>> {
        self.state.list(device, self.cached.ino)
    }

    /// See [`InodeState::trimmed_to`]. No batch sees it.
    pub(crate) fn note_trimmed_to(&mut self, index: PageIndex) {
        self.state.trimmed_to = index;
    }
}

/// Up to `N` inodes, locked by rising number.
pub(crate) struct LockSet<'a, P: Platform, const N: usize>(pub(super) [Option<Locked<'a, P>>; N]);

impl<'a, P: Platform, const N: usize> LockSet<'a, P, N> {
    /// The same inode may be named more than once.
    #[inline]
    pub(crate) fn new(mut inodes: [&'a InodeRef<P>; N]) -> Self {
        // The library's sort would bring 10 KB of code, and a panic.
        for end in (1..N).rev() {
            for i in 0..end {
                if let Some([a, b, ..]) = inodes.get_mut(i..) {
                    if a.ino > b.ino {
                        core::mem::swap(a, b);
                    }
                }
            }
        }
        let (mut last, mut depths) = (None, 0..N);
        Self(inodes.map(|inode| {
            let is_new = last.replace(inode.ino) != Some(inode.ino);
            is_new.then(|| Locked::nested(inode, depths.next().unwrap_or(N)))
        }))
    }

    /// One of them. It is never an error for one that was given to `new`.
    #[inline]
    pub(crate) fn get(&mut self, inode: &InodeRef<P>) -> Result<&mut Locked<'a, P>> {
        self.0
            .iter_mut()
            .flatten()
            .find(|held| held.cached.ino == inode.ino)
            .ok_or(Error::Invalid)
    }
}
