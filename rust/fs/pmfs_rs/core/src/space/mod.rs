// SPDX-License-Identifier: GPL-2.0

//! The latest view of the allocator: cells, pages and 2 MiB chunks.
//!
//! Each CPU allocates from a cache of its own, which it refills from the [`Stock`] a few pages
//! of cells or a chunk of pages at a time. Nothing here writes to the device: the persister marks
//! what was taken, and gives back what it has unmarked.

mod bits;
mod stock;
mod stream;

use core::mem::take;
use core::num::NonZeroUsize;
use core::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize, Ordering};

pub(crate) use bits::Run;
use stock::{Cells, Hand, Share, Stock};
pub(crate) use stream::{Placement, Stream};

use crate::collections::Padded;
use crate::device::Device;
use crate::format::layout::{self, state, CHUNK_PAGES, PAGE};
use crate::format::marks::Class;
use crate::platform::{LockClass, Mutex};
use crate::{Damage, Error, Ino, Media, Platform, Result};

/// How often an allocation gathers the other caches before it gives up.
const GATHERINGS: usize = 3;

struct Cache<P: Platform> {
    share: Share,
    /// One for each class, but none in a stream. Together they are too large for a kernel's stack.
    cells: P::Slice<Padded<Hand>>,
    /// In a stream: the file, and the 2 MiB of it, that `share` is kept for.
    kept_for: (Ino, u64),
    /// The inodes made on this CPU.
    births: u32,
}

pub(crate) struct Space<P: Platform> {
    /// One for each CPU, then the streams.
    caches: P::Slice<Padded<P::Mutex<Cache<P>>>>,
    cpus: NonZeroUsize,
    /// How often a stream has been handed out.
    stream_turns: Padded<AtomicUsize>,
    stock: Padded<P::Mutex<Stock<P>>>,
    /// [`Stock::spares`], so that a CPU need not lock the stock to learn that it has none.
    spares: AtomicU16,
    /// The pages that only root may take.
    reserved: u64,
    /// The stock alone no longer covers the reserve.
    scarce: AtomicBool,
}

/// What an allocation needs besides the allocator.
pub(crate) struct Allocator<'a, M: Media, P: Platform> {
    pub(crate) space: &'a Space<P>,
    pub(crate) device: &'a Device<M, P>,
    pub(crate) platform: &'a P,
}

impl<P: Platform> Space<P> {
    pub(crate) fn new<M: Media>(device: &Device<M, P>, cpus: usize) -> Result<Self> {
        let used = device.sealed(state::USED_PAGES, Damage::State)?;
        let free = layout::pool_pages(device.pages()).checked_sub(used);
        let free = free.ok_or(Damage::State.at(state::USED_PAGES))?;
        let (cpus, reserved) = (
            NonZeroUsize::new(cpus).unwrap_or(NonZeroUsize::MIN),
            device.superblock().reserved_pages.get(),
        );
        let mut made = 0;
        let cache = || {
            let hands = if made < cpus.get() { Class::COUNT } else { 0 };
            made += 1;
            let cache = Cache {
                share: Share::default(),
                cells: P::slice(hands, || Ok(Padded(Hand::default())))?,
                kept_for: Default::default(),
                births: 0,
            };
            P::mutex(LockClass::Cache, cache).map(Padded)
        };
        Ok(Self {
            caches: P::slice(cpus.get() + stream::streams_for(cpus.get()), cache)?,
            cpus,
            stream_turns: Padded(AtomicUsize::new(0)),
            stock: Padded(P::mutex(
                LockClass::Stock,
                Stock::new(device.pages(), free)?,
            )?),
            spares: AtomicU16::new(0),
            reserved,
            scarce: AtomicBool::new(free < reserved),
        })
    }

    fn with_stock<T>(&self, work: impl FnOnce(&mut Stock<P>) -> T) -> T {
        let mut stock = self.stock.0.lock();
        let result = work(&mut stock);
        let scarce = stock.free < self.reserved;
        if self.scarce.load(Ordering::Relaxed) != scarce {
            self.scarce.store(scarce, Ordering::Relaxed);
        }
        if self.spares.load(Ordering::Relaxed) != stock.spares {
            self.spares.store(stock.spares, Ordering::Relaxed);
        }
        result
    }

    #[inline]
    fn cache(&self, index: usize) -> Result<&P::Mutex<Cache<P>>> {
        self.caches
            .get(index)
            .map(|cache| &cache.0)
            .ok_or(Error::Invalid)
    }

    /// Returns the caches' cells to the stock, and if asked their pages too.
    fn gather(&self, pages_too: bool) -> Result {
        self.caches.iter().try_for_each(|cache| {
            let mut cache = cache.0.lock();
            let share = if pages_too {
                take(&mut cache.share)
            } else {
                Share::default()
            };
            self.with_stock(|stock| {
                Class::all()
                    .zip(cache.cells.iter_mut())
                    .try_for_each(|(class, hand)| stock.give_hand(class, &mut hand.0))?;
                stock.give_share(share)
            })
        })
    }

    /// The free pages, with those that only the caches' spare cells keep in use.
    pub(crate) fn count_exactly(&self) -> u64 {
        // A failure leaves the count low by a few pages.
        let _ = self.gather(false);
        self.count()
    }

    fn count(&self) -> u64 {
        let cached: u64 = self
            .caches
            .iter()
            .map(|cache| cache.0.lock().share.pages.count())
            .sum();
        self.stock.0.lock().free.saturating_add(cached)
    }

    pub(crate) fn reserved(&self) -> u64 {
        self.reserved
    }

    /// Makes the stock read the chunks of these runs. That must precede unmarking them, or it
    /// could hand them out before the batch is durable.
    pub(crate) fn expect_back<M: Media>(
        &self,
        device: &Device<M, P>,
        mut runs: impl Iterator<Item = Run>,
    ) -> Result {
        self.with_stock(|stock| {
            runs.try_for_each(|run| {
                stock.read_chunk(device, run.page / CHUNK_PAGES)?;
                stock.read_chunk(device, (run.end() - 1) / CHUNK_PAGES)
            })
        })
    }

    /// Frees runs of pages, and sets of cells as (class, page, bits), that neither view reaches.
    pub(crate) fn give(
        &self,
        runs: impl IntoIterator<Item = Run>,
        cells: impl IntoIterator<Item = (Class, u64, u64)>,
    ) -> Result {
        self.with_stock(|stock| {
            runs.into_iter().try_for_each(|run| stock.give_pages(run))?;
            let mut cells = cells.into_iter();
            cells.try_for_each(|(class, page, free)| stock.give_cells(class, Cells { page, free }))
        })
    }
}

impl<M: Media, P: Platform> Allocator<'_, M, P> {
    #[inline]
    fn cpu(&self) -> usize {
        self.platform.cpu() % self.space.cpus
    }

    #[inline]
    fn own_cache(&self) -> Result<&P::Mutex<Cache<P>>> {
        self.space.cache(self.cpu())
    }

    /// The pages that the caller may take.
    pub(crate) fn available(&self) -> u64 {
        let kept = if self.platform.privileged() {
            0
        } else {
            self.space.reserved
        };
        self.space.count_exactly().saturating_sub(kept)
    }

    /// How many of `want` pages the reserve leaves to the caller.
    #[inline]
    fn allowance(&self, want: u64) -> Result<u64> {
        if !self.space.scarce.load(Ordering::Relaxed) || self.platform.privileged() {
            return Ok(want);
        }
        match self.space.count().saturating_sub(self.space.reserved) {
            0 => Err(Error::NoSpace),
            allowed => Ok(want.min(allowed)),
        }
    }

    /// Takes from 1 to `want` pages in a row.
    #[inline]
    pub(crate) fn pages(&self, want: u64) -> Result<Run> {
        let mut gatherings = 0;
        loop {
            match self.cached_pages(want)? {
                Some(run) => {
                    if let Some(run) = self.heal(run)? {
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
        loop {
            let want = self.allowance(want)?;
            let share = &mut self.own_cache()?.lock().share;
            if let Some(first) = share.pages.first() {
                let count = share.pages.take(first, want);
                return Ok(Some(Run {
                    page: share.chunk * CHUNK_PAGES + first,
                    count,
                }));
            }
            match self
                .space
                .with_stock(|stock| stock.take_pages(self.device))?
            {
                Some(more) => *share = more,
                None => return Ok(None),
            }
        }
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
        if self.space.spares.load(Ordering::Relaxed) & Stock::<P>::spare_bit(class) != 0 {
            self.space.with_stock(|stock| stock.deal(class, &mut hand));
        }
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
        if !hand.is_empty() {
            self.space
                .with_stock(|stock| stock.give_hand(class, &mut hand))?;
        }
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
        self.space.with_stock(|stock| loop {
            stock.deal(class, hand);
            if !hand.is_empty() {
                return Ok(());
            }
            if !stock.read_more(self.device)? {
                return Err(Error::NoSpace);
            }
        })
    }

    /// A generation that the last inodes in any one cell are most unlikely to have had.
    pub(crate) fn generation(&self) -> Result<u32> {
        let cpu = self.cpu();
        let mut cache = self.space.cache(cpu)?.lock();
        cache.births = cache.births.wrapping_add(1);
        let start = self.device.salt().seed(cpu as u64, self.device.epoch());
        Ok(start.wrapping_add(cache.births))
    }
}
