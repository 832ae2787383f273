// SPDX-License-Identifier: GPL-2.0

//! The inodes that are in memory, by number. For any other inode the device is up to date.

use core::sync::atomic::Ordering;

use crate::collections::{Map, Padded};
use crate::format::layout::PAGE;
use crate::node::{Node, NodeRef};
use crate::platform::{LockClass, Mutex};
use crate::regions::Regions;
use crate::{Error, Ino, Platform, Result};

type Shard<P> = Map<P, Option<NodeRef<P>>>;

/// A region has at least this fraction of the shards that a whole device would.
const FEWEST_PER_REGION: usize = 16;

/// Many shards, so that no resize takes long. Each region has its own, so that CPUs do not meet on
/// the inodes that they have made.
pub(crate) struct Table<P: Platform> {
    shards: P::Slice<Padded<P::Mutex<Shard<P>>>>,
    regions: Regions,
    /// A power of two.
    per_region: usize,
}

impl<P: Platform> Table<P> {
    pub(crate) fn new(shards: usize, regions: Regions) -> Result<Self> {
        let count = regions.count.get();
        let per_region =
            (shards / count.next_power_of_two().min(FEWEST_PER_REGION)).next_power_of_two();
        let shard = || P::mutex(LockClass::Table, Map::new(0)?).map(Padded);
        Ok(Self {
            shards: P::slice(count * per_region, shard)?,
            regions,
            per_region,
        })
    }

    #[inline]
    fn shard(&self, ino: Ino) -> Result<&P::Mutex<Shard<P>>> {
        // By page, so that a row of new inodes keeps to one shard. Not by the hash that the map
        // uses, or a shard's keys would crowd together in it.
        let page = ino.offset() / PAGE;
        let hash = (page.wrapping_mul(0xd6e8_feb8_6659_fd93) >> 40) as usize;
        let first = self.regions.of(page).wrapping_mul(self.per_region);
        let shard = self
            .shards
            .get(first | hash & self.per_region.wrapping_sub(1));
        shard.map(|shard| &shard.0).ok_or(Error::Invalid)
    }

    /// Pins inode `ino`. If it is not in memory, `load` makes it while no batch can change it.
    #[inline]
    pub(crate) fn pin(
        &self,
        ino: Ino,
        load: impl FnOnce() -> Result<NodeRef<P>>,
    ) -> Result<NodeRef<P>> {
        let mut shard = self.shard(ino)?.lock();
        if let Some(Some(node)) = shard.get(ino.0) {
            node.pins.fetch_add(1, Ordering::Relaxed);
            return Ok(node.clone());
        }
        shard.reserve()?;
        let node = load()?;
        *shard.entry(ino.0)? = Some(node.clone());
        Ok(node)
    }

    /// Adds a new inode, in the place of any dead one with its number.
    #[inline]
    pub(crate) fn insert(&self, node: &NodeRef<P>) -> Result {
        let mut shard = self.shard(node.ino)?.lock();
        shard.reserve()?;
        *shard.entry(node.ino.0)? = Some(node.clone());
        Ok(())
    }

    #[inline]
    pub(crate) fn unpin(&self, node: &Node<P>) {
        if node.pins.fetch_sub(1, Ordering::AcqRel) != 1 {
            return;
        }
        let Ok(shard) = self.shard(node.ino) else {
            return;
        };
        let mut shard = shard.lock();
        // Meanwhile it may have been pinned again, or even have left and been replaced.
        let listed =
            matches!(shard.get(node.ino.0), Some(Some(listed)) if core::ptr::eq(&**listed, node));
        if listed && node.pins.load(Ordering::Acquire) == 0 {
            shard.remove(node.ino.0);
        }
    }

    /// Calls `look` with inode `ino` if it is in memory, and keeps it from coming or going
    /// meanwhile. Gives up if that would need a wait.
    #[inline]
    pub(crate) fn try_look<T>(
        &self,
        ino: Ino,
        look: impl FnOnce(Option<&Node<P>>) -> Option<T>,
    ) -> Option<T> {
        let shard = self.shard(ino).ok()?.try_lock()?;
        look(shard.get(ino.0).and_then(Option::as_deref))
    }
}
