// SPDX-License-Identifier: GPL-2.0

//! The latest view of the allocator: cells, pages and 2 MiB chunks.
//!
//! Each CPU allocates from a cache of its own, which it refills from the [`Stocks`] a few pages
//! of cells or a chunk of pages at a time. Nothing here writes to the device: the persister marks
//! what was taken, and gives back what it has unmarked.

mod bits;
mod reserve;
mod stock;
mod stocks;
mod stream;

use core::mem::take;
use core::num::NonZeroUsize;

pub(crate) use bits::Run;
pub(crate) use reserve::Need;
use reserve::Reserve;
use stock::{Cells, Hand, Share};
use stocks::Stocks;
use stream::Streams;
pub(crate) use stream::{Placement, Stream};

use crate::collections::Padded;
use crate::device::Device;
use crate::format::layout::{self, state, CHUNK_PAGES, PAGE};
use crate::format::marks::Class;
use crate::platform::{LockClass, Mutex};
use crate::regions::Regions;
use crate::{Damage, Error, Media, Platform, Result};

/// How often an allocation gathers the other caches before it gives up.
const GATHERINGS: usize = 3;

struct Cache<P: Platform> {
    share: Share,
    /// One for each class. Together they are too large for a kernel's stack.
    cells: P::Slice<Padded<Hand>>,
    /// The inodes made on this CPU.
    births: u64,
}

pub(crate) struct Space<P: Platform> {
    /// One for each CPU.
    caches: P::Slice<Padded<P::Mutex<Cache<P>>>>,
    cpus: NonZeroUsize,
    regions: Regions,
    streams: Streams<P>,
    stocks: Stocks<P>,
    pub(crate) reserve: Reserve,
    /// What generations are hashed with.
    key: [u64; 2],
}

/// What an allocation needs besides the allocator.
pub(crate) struct Allocator<'a, M: Media, P: Platform> {
    pub(crate) space: &'a Space<P>,
    pub(crate) device: &'a Device<M, P>,
    pub(crate) platform: &'a P,
    pub(crate) need: Need,
}

impl<P: Platform> Space<P> {
    pub(crate) fn new<M: Media>(
        device: &Device<M, P>,
        cpus: usize,
        regions: Regions,
        secret: u64,
    ) -> Result<Self> {
        let used = device.sealed(state::USED_PAGES, Damage::State)?;
        let pool = layout::pool_pages(device.pages());
        let free = pool.checked_sub(used);
        let free = free.ok_or(Damage::State.at(state::USED_PAGES))?;
        let cpus = NonZeroUsize::new(cpus).unwrap_or(NonZeroUsize::MIN);
        let superblock = device.superblock();
        let reserve = Reserve::new(pool, superblock.reserved_pages.get());
        let cache = || {
            let cache = Cache {
                share: Share::default(),
                cells: P::slice(Class::COUNT, || Ok(Padded(Hand::default())))?,
                births: 0,
            };
            P::mutex(LockClass::Cache, cache).map(Padded)
        };
        Ok(Self {
            caches: P::slice(cpus.get(), cache)?,
            cpus,
            regions,
            streams: Streams::new(regions)?,
            stocks: Stocks::new(regions, free, reserve.total())?,
            reserve,
            key: superblock.hash_key.map(|half| half.get() ^ secret),
        })
    }

    #[inline]
    fn cache(&self, index: usize) -> Result<&P::Mutex<Cache<P>>> {
        self.caches
            .get(index)
            .map(|cache| &cache.0)
            .ok_or(Error::Invalid)
    }

    /// Returns the caches' cells to the stocks, and if asked their pages and the streams' too.
    fn gather(&self, pages_too: bool) -> Result {
        for Padded(cache) in self.caches.iter() {
            let mut cache = cache.lock();
            let hands = Class::all().zip(cache.cells.iter_mut());
            let cells =
                hands.flat_map(|(class, hand)| hand.0.take_all().map(move |it| (class, it)));
            self.stocks.give_cells(cells)?;
            if pages_too {
                self.stocks.give_share(take(&mut cache.share))?;
            }
        }
        if pages_too {
            for kept in self.streams.in_use() {
                self.stocks.give_share(take(&mut kept.lock().share))?;
            }
        }
        Ok(())
    }

    /// The free pages, with those that only the caches' spare cells keep in use.
    pub(crate) fn count_exactly(&self) -> u64 {
        // A failure leaves the count low by a few pages.
        let _ = self.gather(false);
        self.count()
    }

    fn count(&self) -> u64 {
        let caches = self.caches.iter();
        let cached = caches.map(|cache| cache.0.lock().share.pages.count());
        let streams = self.streams.in_use();
        let kept = streams.map(|kept| kept.lock().share.pages.count());
        let held: u64 = cached.chain(kept).sum();
        self.stocks.free().saturating_add(held)
    }

    /// See [`Stocks::expect_back`].
    pub(crate) fn expect_back<M: Media>(
        &self,
        device: &Device<M, P>,
        runs: impl Iterator<Item = Run>,
    ) -> Result {
        self.stocks.expect_back(device, runs)
    }

    /// Frees runs of pages, and sets of cells as (class, page, bits), that neither view reaches.
    pub(crate) fn give(
        &self,
        runs: impl IntoIterator<Item = Run>,
        cells: impl IntoIterator<Item = (Class, u64, u64)>,
    ) -> Result {
        self.stocks.give_pages(runs.into_iter())?;
        let cells = cells.into_iter();
        let cells = cells.map(|(class, page, free)| (class, Cells { page, free }));
        self.stocks.give_cells(cells)
    }
}

impl<M: Media, P: Platform> Allocator<'_, M, P> {
    #[inline]
    fn cpu(&self) -> usize {
        self.platform.cpu() % self.space.cpus
    }

    /// The region that this CPU takes from first.
    fn home(&self) -> usize {
        self.cpu() % self.space.regions.count
    }

    #[inline]
    fn own_cache(&self) -> Result<&P::Mutex<Cache<P>>> {
        self.space.cache(self.cpu())
    }

    /// Takes from 1 to `want` pages in a row.
    #[inline]
    pub(crate) fn pages(&self, want: u64) -> Result<Run> {
        let mut gatherings = 0;
        loop {
            match self.cached_pages(want)? {
                Some(run) => {
                    if let Some(run) = self.heal(self.within_allowance(run)?)? {
                        return Ok(run);
                    }
                }
                None if gatherings == GATHERINGS => return Err(Error::NoSpace),
                None => {
                    gatherings += 1;
                    self.space.gather(true)?;
                }
            }
        }
    }

    fn cached_pages(&self, want: u64) -> Result<Option<Run>> {
        let share = &mut self.own_cache()?.lock().share;
        if share.pages.first().is_none() {
            let more = self.space.stocks.take_pages(self.device, self.home())?;
            *share = more.unwrap_or_default();
        }
        Ok(share.pages.first().map(|first| Run {
            page: share.chunk * CHUNK_PAGES + first,
            count: share.pages.take(first, want),
        }))
    }

    /// The start of `run`, up to a page whose poison cannot be cleared. That page stays out of use
    /// until unmount, and those after it go back.
    #[inline]
    fn heal(&self, run: Run) -> Result<Option<Run>> {
        match self.device.media().heal(run.page * PAGE, run.count * PAGE) {
            Ok(()) => Ok(Some(run)),
            Err(Error::Io { at }) => {
                let bad = (at / PAGE).max(run.page).min(run.end() - 1);
                self.space.give(
                    [Run {
                        page: bad + 1,
                        count: run.end() - bad - 1,
                    }],
                    [],
                )?;
                Ok((bad > run.page).then_some(Run {
                    count: bad - run.page,
                    ..run
                }))
            }
            Err(error) => self.space.give([run], []).and(Err(error)),
        }
    }

    /// Takes a cell, and returns its offset.
    #[inline]
    pub(crate) fn cell(&self, class: Class) -> Result<u64> {
        if self.shortfall() != 0 {
            return Err(Error::NoSpace);
        }
        match self.cached_cell(class)? {
            Some(at) => Ok(at),
            None => self.refill_cells(class),
        }
    }

    #[inline]
    fn cached_cell(&self, class: Class) -> Result<Option<u64>> {
        let mut cache = self.own_cache()?.lock();
        let hand = cache.cells.get_mut(class.index());
        Ok(hand.and_then(|hand| hand.0.take(class)))
    }

    #[cold]
    fn refill_cells(&self, class: Class) -> Result<u64> {
        let mut hand = Hand::default();
        self.space.stocks.deal(self.home(), class, &mut hand)?;
        if hand.is_empty() {
            match self.page_of_cells(class) {
                Err(Error::NoSpace) => self.last_cells(class, &mut hand)?,
                cells => hand.add(cells?),
            }
        }
        let at = hand.take(class).ok_or(Error::NoSpace)?;
        if let Some(cached) = self.own_cache()?.lock().cells.get_mut(class.index()) {
            core::mem::swap(&mut cached.0, &mut hand);
        }
        // Another thread on this CPU may have refilled the cache meanwhile.
        let left = hand.take_all().map(|cells| (class, cells));
        self.space.stocks.give_cells(left)?;
        Ok(at)
    }

    fn page_of_cells(&self, class: Class) -> Result<Cells> {
        Ok(Cells {
            page: self.pages(1)?.page,
            free: class.full(),
        })
    }

    /// With no page to be had, looks for a free cell in every cache and chunk.
    fn last_cells(&self, class: Class, hand: &mut Hand) -> Result {
        self.space.gather(false)?;
        self.space.stocks.deal_last(self.device, class, hand)
    }

    /// A generation that no earlier one predicts, so that file handles cannot be guessed.
    pub(crate) fn generation(&self) -> Result<u32> {
        let cpu = self.cpu();
        let mut cache = self.space.cache(cpu)?.lock();
        cache.births = cache.births.wrapping_add(1);
        // The epoch's high bytes are zero, so no name has this hash, which a listing would show.
        let words = [cache.births, (self.device.epoch() << 16) | cpu as u64];
        drop(cache);
        let bytes = words.map(u64::to_le_bytes);
        Ok(P::siphash(self.space.key, bytes.as_flattened()) as u32)
    }
}
