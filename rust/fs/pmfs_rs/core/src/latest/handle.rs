// SPDX-License-Identifier: GPL-2.0

//! A caller's hold on an inode.

use core::sync::atomic::{AtomicBool, Ordering};

use super::inode::InodeRef;
use crate::base::types::sectors;
use crate::base::{Error, Ino, Kind, Platform, Result};

/// Keeps an inode in memory, and alive even when it has no name.
///
/// It must be given to [`release`](crate::Calls::release), which may sleep. Dropping it only frees
/// memory.
#[must_use]
pub struct Handle<P: Platform> {
    pub(crate) inode: InodeRef<P>,
    released: AtomicBool,
}

impl<P: Platform> Handle<P> {
    /// Takes over one of the inode's pins, and counts a user.
    #[inline(always)]
    pub(crate) fn new(inode: InodeRef<P>) -> Self {
        inode.users.fetch_add(1, Ordering::Relaxed);
        Self {
            inode,
            released: AtomicBool::new(false),
        }
    }

    /// Tells whether this is the first time. If so, the caller then calls [`leave`](Self::leave).
    #[inline]
    pub(crate) fn mark_released(&self) -> bool {
        !self.released.swap(true, Ordering::AcqRel)
    }

    #[inline]
    pub(crate) fn is_released(&self) -> bool {
        self.released.load(Ordering::Acquire)
    }

    /// Stops counting as a user.
    #[inline]
    pub(crate) fn leave(&self) {
        self.inode.users.fetch_sub(1, Ordering::Relaxed);
    }

    /// The inode's number.
    #[inline]
    pub fn ino(&self) -> Ino {
        self.inode.ino
    }

    /// The inode's type.
    #[inline]
    pub fn kind(&self) -> Kind {
        self.inode.kind
    }

    /// See [`Stat::generation`](crate::Stat::generation).
    #[inline]
    pub fn generation(&self) -> u32 {
        self.inode.identity.generation.get()
    }

    /// See [`Stat::is_coffer`](crate::Stat::is_coffer).
    #[inline]
    pub fn is_coffer(&self) -> bool {
        self.inode.is_coffer.load(Ordering::Relaxed)
    }

    /// Whether its inode has other handles too.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.inode.users() > 1
    }

    /// See [`Stat::pages`](crate::Stat::pages).
    #[inline]
    pub fn pages(&self) -> u64 {
        self.inode.pages.load(Ordering::Relaxed)
    }

    /// See [`Stat::sectors`](crate::Stat::sectors).
    #[inline]
    pub fn sectors(&self) -> u64 {
        sectors(
            self.kind(),
            self.pages(),
            self.inode.xattr_bytes.load(Ordering::Relaxed),
            self.inode.cell_bytes.load(Ordering::Relaxed),
        )
    }

    #[inline]
    pub(crate) fn directory(&self) -> Result<&InodeRef<P>> {
        match self.kind() {
            Kind::Directory => Ok(&self.inode),
            _ => Err(Error::NotDirectory),
        }
    }

    #[inline]
    pub(crate) fn file(&self) -> Result<&InodeRef<P>> {
        match self.kind() {
            Kind::File => Ok(&self.inode),
            Kind::Directory => Err(Error::IsDirectory),
            _ => Err(Error::Invalid),
        }
    }
}
