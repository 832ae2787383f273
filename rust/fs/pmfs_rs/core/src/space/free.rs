// SPDX-License-Identifier: GPL-2.0

//! All the free space of a mount, wherever it is held.

use core::mem::take;
use core::num::NonZeroUsize;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::preallocation::{Preallocation, Preallocations};
use super::regions::Regions;
use super::reserve::Reserve;
use super::stock::{CachedCells, FreeCells, Share};
use super::stocks::Stocks;
use crate::base::collections::Padded;
use crate::base::{
    Damage, LockClass, Locks, Media, Mutex, Offset, Platform, Result, Run, CHUNK_PAGES,
};
use crate::device::{Decode as _, Reader};
use crate::format::layout;
use crate::format::marks::Class;

pub(super) struct CpuCache<P: Platform> {
    pub(super) share: Share,
    /// One for each class. Together they are too large for a kernel's stack.
    pub(super) cells: P::Slice<Padded<CachedCells>>,
    /// The inodes made on this CPU.
    pub(super) births: u64,
}

pub(crate) struct FreeSpace<P: Platform> {
    pub(super) caches: Locks<P, CpuCache<P>>,
    pub(super) cpus: NonZeroUsize,
    pub(super) regions: Regions,
    pub(super) preallocations: Preallocations<P>,
    pub(super) for_copies: Preallocations<P>,
    pub(super) stocks: Stocks<P>,
    /// The fields of the [`Reserve`].
    for_root: AtomicU64,
    hidden: AtomicU64,
    /// What generations are hashed with.
    pub(super) key: [u64; 2],
    /// A vault has just been refused a chunk, so allocations do without further ones.
    pub(super) is_starved: AtomicBool,
}

impl<P: Platform> FreeSpace<P> {
    #[inline(never)]
    pub(crate) fn new<M: Media>(
        device: &Reader<M, P>,
        cpus: usize,
        regions: Regions,
        secret: u64,
    ) -> Result<P::Pinned<Self>> {
        let used_at = device.superblock().used_pages_at();
        let used = device.sealed(used_at, Damage::State)?;
        let pool = layout::pool_pages(device.pages());
        let free = pool.checked_sub(used);
        let free = free.ok_or(Damage::State.at(used_at))?;
        let cpus = NonZeroUsize::new(cpus).unwrap_or(NonZeroUsize::MIN);
        let superblock = device.superblock();
        let reserve = Reserve::new(pool, superblock.reserved_pages.get());
        let chunks = device.pages().div_ceil(CHUNK_PAGES);
        let cache = || {
            Ok(CpuCache {
                share: Share::default(),
                cells: P::slice(Class::COUNT, || Ok(Padded(CachedCells::default())))?,
                births: 0,
            })
        };
        P::pinned(Self {
            caches: P::mutexes(LockClass::Cache, cpus.get(), cache)?,
            cpus,
            regions,
            preallocations: Preallocations::new(regions)?,
            for_copies: Preallocations::new(regions)?,
            stocks: Stocks::new(regions, chunks, free, reserve.total())?,
            for_root: reserve.for_root.into(),
            hidden: reserve.hidden.into(),
            key: superblock.hash_key.map(|half| half.get() ^ secret),
            is_starved: AtomicBool::new(false),
        })
    }

    fn kept(&self) -> impl Iterator<Item = &P::Mutex<Preallocation>> {
        self.preallocations.in_use().chain(self.for_copies.in_use())
    }

    pub(crate) fn reserve(&self) -> Reserve {
        Reserve {
            for_root: self.for_root.load(Ordering::Relaxed),
            hidden: self.hidden.load(Ordering::Relaxed),
        }
    }

    /// Does all of [`grow`](Self::grow) that can fail, while `device` has its old size.
    pub(crate) fn prepare_to_grow<M: Media>(&self, device: &Reader<M, P>, pages: u64) -> Result {
        self.stocks.prepare_to_grow(device, pages)
    }

    /// Takes in the pages between the sizes `old` and `new`, and keeps so many `for_root` from now on.
    pub(crate) fn grow(&self, [old, new]: [u64; 2], for_root: u64) -> Result {
        let reserve = Reserve::new(layout::pool_pages(new), for_root);
        // The pages come first, so that nobody is refused for a reserve that they have yet to fill.
        self.stocks.grow([old, new], reserve.total())?;
        self.for_root.store(reserve.for_root, Ordering::Relaxed);
        self.hidden.store(reserve.hidden, Ordering::Relaxed);
        Ok(())
    }

    /// Returns the caches' cells to the stocks, and if asked their pages and the preallocated ones.
    pub(crate) fn gather(&self, pages_too: bool) -> Result {
        for cache in self.caches.iter() {
            let mut cache = cache.lock();
            let by_class = Class::all().zip(cache.cells.iter_mut());
            let cells =
                by_class.flat_map(|(class, cached)| cached.0.take_all().map(move |it| (class, it)));
            self.stocks.give_cells(cells)?;
            if pages_too {
                self.stocks.give_share(take(&mut cache.share))?;
            }
        }
        if pages_too {
            for kept in self.kept() {
                self.stocks.give_share(take(&mut kept.lock().share))?;
            }
        }
        Ok(())
    }

    /// Says whether allocations are to keep to the chunks that a vault has. Tells whether they were.
    pub(crate) fn set_starved(&self, is_starved: bool) -> bool {
        self.is_starved.swap(is_starved, Ordering::Relaxed)
    }

    /// The free pages, with those that only the caches' spare cells keep in use.
    pub(crate) fn count_exactly(&self) -> u64 {
        // A failure leaves the count low by a few pages.
        let _ = self.gather(false);
        self.count()
    }

    pub(super) fn count(&self) -> u64 {
        let cached = self
            .caches
            .iter()
            .map(|cache| cache.lock().share.pages.count());
        let kept = self.kept().map(|kept| kept.lock().share.pages.count());
        let held = cached.chain(kept).fold(0, u64::saturating_add);
        // The stocks come last, or pages that left them during the wait for a cache would count twice.
        self.stocks.free().saturating_add(held)
    }

    /// Comes before a batch is told to free `run`. See [`Stocks::expect_back`].
    #[inline]
    pub(crate) fn expect_back<M: Media>(&self, device: &Reader<M, P>, run: Run) -> Result {
        let mut pieces = run.by_chunk();
        pieces.try_for_each(|piece| self.stocks.expect_back(device, piece.page.chunk()))
    }

    /// The same, for pages whose marks must be right about their owners.
    pub(crate) fn vouch_for<M: Media>(&self, device: &Reader<M, P>, run: Run) -> Result {
        run.by_chunk()
            .try_for_each(|piece| self.stocks.vouch_for(device, piece.page.chunk()))
    }

    /// The same for a cell.
    #[inline(always)]
    pub(crate) fn expect_cell_back<M: Media>(&self, device: &Reader<M, P>, at: Offset) -> Result {
        self.stocks.expect_back(device, at.page().chunk())
    }

    /// Frees pages that neither view reaches.
    pub(crate) fn give_pages(&self, runs: impl IntoIterator<Item = Run>) -> Result {
        self.stocks.give_pages(runs.into_iter())
    }

    /// Frees cells that neither view reaches.
    pub(crate) fn give_cells(&self, cells: impl IntoIterator<Item = (Class, FreeCells)>) -> Result {
        self.stocks.give_cells(cells.into_iter())
    }
}
