// SPDX-License-Identifier: GPL-2.0

//! The inodes that are in memory, by number. For any other inode the device is up to date.

use core::sync::atomic::Ordering;

use super::inode::{CachedInode, InodeRef};
use crate::base::collections::Map;
use crate::base::{Error, Ino, LockClass, Locks, Media, Mutex, Platform, Result};
use crate::device::{Reader, Stored};
use crate::space::Regions;
use crate::structures::xattrs;

type Shard<P> = Map<P, Ino, Option<InodeRef<P>>>;

/// A region has at least this fraction of the shards that a whole device would.
const FEWEST_PER_REGION: usize = 16;

/// Many shards, so that no resize takes long. Each region has its own, so that CPUs do not meet on
/// the inodes that they have made.
pub(crate) struct InodeCache<P: Platform> {
    shards: Locks<P, Shard<P>>,
    regions: Regions,
    /// A power of two.
    per_region: usize,
}

impl<P: Platform> InodeCache<P> {
    #[inline(never)]
    pub(super) fn new(shards: usize, regions: Regions) -> Result<Self> {
        let count = regions.count.get();
        let per_region = shards
            .div_ceil(count.next_power_of_two().min(FEWEST_PER_REGION))
            .next_power_of_two();
        Ok(Self {
            shards: P::mutexes(LockClass::Inodes, count.saturating_mul(per_region), || {
                Map::new(0)
            })?,
            regions,
            per_region,
        })
    }

    #[inline(always)]
    fn shard(&self, ino: Ino) -> Result<&P::Mutex<Shard<P>>> {
        // By page, so that a row of new inodes keeps to one shard. Not by the hash that the map
        // uses, or a shard's keys would crowd together in it.
        let page = ino.offset().page();
        let hash = (page.0.wrapping_mul(0xd6e8_feb8_6659_fd93) >> 40) as usize;
        let first = self.regions.of(page).wrapping_mul(self.per_region);
        let shard = self
            .shards
            .get(first | hash & self.per_region.wrapping_sub(1));
        shard.ok_or(Error::Invalid)
    }

    /// Pins inode `ino`. If it is not in memory, `read` gets it while no batch can change it.
    #[inline]
    pub(crate) fn pin<M: Media>(
        &self,
        device: &Reader<M, P>,
        ino: Ino,
        read: impl FnOnce() -> Result<Stored>,
    ) -> Result<InodeRef<P>> {
        let mut shard = self.shard(ino)?.lock();
        if let Some(Some(inode)) = shard.get(ino) {
            inode.pins.fetch_add(1, Ordering::Relaxed);
            return Ok(inode.clone());
        }
        shard.reserve()?;
        let stored = read()?;
        let inode = InodeRef::new(ino, &stored, xattrs::len(device, stored.inode.xattrs))?;
        *shard.entry(ino)? = Some(inode.clone());
        Ok(inode)
    }

    /// Adds a new inode, in the place of any dead one with its number.
    #[inline]
    pub(super) fn insert(&self, inode: &InodeRef<P>) -> Result {
        let mut shard = self.shard(inode.ino)?.lock();
        shard.reserve()?;
        *shard.entry(inode.ino)? = Some(inode.clone());
        Ok(())
    }

    #[inline]
    pub(crate) fn unpin(&self, inode: &CachedInode) {
        if inode.pins.fetch_sub(1, Ordering::AcqRel) != 1 {
            return;
        }
        let Ok(shard) = self.shard(inode.ino) else {
            return;
        };
        let mut shard = shard.lock();
        // Meanwhile it may have been pinned again, or even have left and been replaced.
        let listed =
            matches!(shard.get(inode.ino), Some(Some(listed)) if core::ptr::eq(&**listed, inode));
        if listed && inode.pins.load(Ordering::Acquire) == 0 {
            shard.remove(inode.ino);
        }
    }

    /// Calls `look` with inode `ino` if it is in memory, and keeps it from coming or going
    /// meanwhile. Gives up if that would need a wait.
    #[inline(always)]
    pub(crate) fn try_look<T>(
        &self,
        ino: Ino,
        look: impl FnOnce(Option<&InodeRef<P>>) -> Option<T>,
    ) -> Option<T> {
        let shard = self.shard(ino).ok()?.try_lock()?;
        look(shard.get(ino).and_then(Option::as_ref))
    }
}
