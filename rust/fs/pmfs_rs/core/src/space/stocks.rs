// SPDX-License-Identifier: GPL-2.0

//! The [`Stock`] of each region, and the count of their free pages.
//!
//! A CPU takes from its *home* region, and what is freed returns to the region that it lies in.
//! It turns to another only when its home is used up, or to keep whole chunks for large files:
//! before it breaks one, it takes the pages that any region has to spare, such as those that a task
//! left behind when it moved to another CPU. Once half of its own chunks are broken into, it takes
//! other regions' cells too, and reads their marks in search of holes.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};

use super::regions::{RegionSet, Regions};
use super::stock::{CachedCells, FreeCells, Share, Stock};
use crate::base::collections::Padded;
use crate::base::{
    Damage, Error, Lock, LockClass, Media, Mutex, Page, Platform, Result, Run, CHUNK_PAGES,
};
use crate::device::Reader;
use crate::format::layout;
use crate::format::marks::Class;

/// With this many partly used chunks on the device, no whole one is broken on a guess.
const MANY_PARTIAL: usize = 32;
/// A region has a few of them even when it is new.
const FEW_PARTIAL: usize = 4;

#[cfg(test)]
std::thread_local! {
    /// Runs before each use of a [`Count`], so that a test can switch threads there.
    pub(crate) static ON_COUNT: core::cell::Cell<fn()> = const { core::cell::Cell::new(|| ()) };
}

/// A number of pages that other CPUs read.
#[derive(Default)]
struct Count(AtomicI64);

impl core::ops::Deref for Count {
    type Target = AtomicI64;

    #[inline(always)]
    fn deref(&self) -> &AtomicI64 {
        #[cfg(test)]
        ON_COUNT.get()();
        &self.0
    }
}

/// A stock, and copies of its fields for those that do not lock it.
struct Region<P: Platform> {
    stock: Lock<P, Stock<P>>,
    gained: Count,
    spares: AtomicU32,
    crowded: AtomicBool,
    /// Until `gained` falls to this, the region has used only its part of the pages above the reserve.
    floor: Count,
}

/// What changes rarely, and spares a CPU a look at other regions.
#[derive(Default)]
struct Hints {
    /// The stocks hold no more than the reserve.
    scarce: AtomicBool,
    with_pages: RegionSet,
    with_whole: RegionSet,
    /// See [`Stock::may_have_holes`].
    with_many_holes: RegionSet,
    /// See [`Stock::has_holes_to_spare`].
    with_holes_to_spare: RegionSet,
}

pub(super) struct Stocks<P: Platform> {
    regions: Regions,
    each: P::Slice<Padded<Region<P>>>,
    free_at_mount: u64,
    /// The pages that not every caller may take.
    reserved: AtomicU64,
    hints: Padded<Hints>,
    /// A bit for each chunk that is known to have been read, and to be sound. Those that the mount has added have none.
    expected: P::Slice<AtomicU64>,
}

impl<P: Platform> Stocks<P> {
    pub(super) fn new(regions: Regions, chunks: u64, free: u64, reserved: u64) -> Result<Self> {
        let mut numbers = 0..;
        let region = || {
            let chunks = regions.chunks(numbers.next().ok_or(Error::Invalid)?);
            Ok(Padded(Region {
                stock: P::mutex(LockClass::Stock, Stock::new(chunks)?)?,
                gained: Count::default(),
                spares: AtomicU32::new(0),
                crowded: AtomicBool::new(false),
                floor: Count::default(),
            }))
        };
        let stocks = Self {
            regions,
            each: P::slice(regions.count.get(), region)?,
            free_at_mount: free,
            reserved: reserved.into(),
            hints: Padded(Hints {
                with_holes_to_spare: RegionSet::empty(),
                ..Hints::default()
            }),
            expected: P::slice(chunks.div_ceil(64) as usize, || Ok(AtomicU64::new(0)))?,
        };
        stocks.recount()?;
        Ok(stocks)
    }

    #[inline]
    fn region(&self, number: usize) -> Result<&Region<P>> {
        let region = self.each.get(number).ok_or(Error::Invalid);
        region.map(|region| &region.0)
    }

    #[inline]
    pub(super) fn are_scarce(&self) -> bool {
        self.hints.0.scarce.load(Relaxed)
    }

    /// Some of the free pages above the reserve: those that `home` can count on without asking.
    pub(super) fn surely_free(&self, home: usize) -> u64 {
        let left = |it: &Region<P>| {
            it.gained
                .load(Relaxed)
                .saturating_sub(it.floor.load(Relaxed))
        };
        match self.region(home) {
            Ok(region) if !self.are_scarce() => left(region).try_into().unwrap_or(0),
            _ => 0,
        }
    }

    /// The free pages in the stocks and in the chunks that have not been read.
    pub(super) fn free(&self) -> u64 {
        let gains = self.each.iter().map(|region| region.0.gained.load(Relaxed));
        let gained = gains.fold(0, i64::saturating_add);
        self.free_at_mount.saturating_add_signed(gained)
    }

    /// Shares out the pages above the reserve anew.
    #[cold]
    fn recount(&self) -> Result {
        // Or a count that was overtaken could have the last word.
        let _one_at_a_time = self.region(0)?.stock.lock();
        // Each is read once, so that whatever is taken meanwhile counts against its new part.
        let mut gained = 0i64;
        for Padded(region) in self.each.iter() {
            // From here on, whoever takes from it asks for another count, and so waits for this one.
            region.floor.store(i64::MAX, SeqCst);
            let own = region.gained.load(SeqCst);
            region.floor.store(own, Relaxed);
            gained = gained.saturating_add(own);
        }
        let free = self.free_at_mount.saturating_add_signed(gained);
        let above = free.saturating_sub(self.reserved.load(Relaxed));
        let part = (above as usize / self.regions.count) as u64;
        for Padded(region) in self.each.iter() {
            let floor = region.floor.load(Relaxed).saturating_sub_unsigned(part);
            region.floor.store(floor, Relaxed);
        }
        if self.are_scarce() != (above == 0) {
            self.hints.0.scarce.store(above == 0, Relaxed);
        }
        Ok(())
    }

    fn with<T>(&self, number: usize, work: impl FnOnce(&mut Stock<P>) -> Result<T>) -> Result<T> {
        let region = self.region(number)?;
        let mut stock = region.stock.lock();
        let result = work(&mut stock);
        let gained = stock.gained;
        region.gained.store(gained, Relaxed);
        region.spares.store(stock.spares, Relaxed);
        region.crowded.store(stock.is_crowded(), Relaxed);
        let (hints, whole) = (&self.hints.0, stock.may_have_whole());
        hints.with_whole.set(number, whole);
        hints
            .with_pages
            .set(number, whole || stock.partial_chunks() != 0);
        hints.with_many_holes.set(number, stock.may_have_holes());
        let to_spare = stock.has_holes_to_spare();
        hints.with_holes_to_spare.set(number, to_spare);
        drop(stock);
        if gained <= region.floor.load(Relaxed) || self.are_scarce() {
            self.recount()?;
        }
        result
    }

    /// Asks the stocks of `numbers` in turn, until one gives something.
    fn first<T>(
        &self,
        numbers: impl Iterator<Item = usize>,
        mut take: impl FnMut(&mut Stock<P>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        // With `find_map`, the symbol's name would be too long for objtool.
        for number in numbers {
            if let Some(found) = self.with(number, &mut take)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Calls `work` with each item, and the stock of the page that the item comes with.
    fn at_home<T>(
        &self,
        items: impl Iterator<Item = (Page, T)>,
        mut work: impl FnMut(&mut Stock<P>, T) -> Result,
    ) -> Result {
        let mut items = items.map(|(page, item)| (self.regions.of(page), item));
        let mut next = items.next();
        while let Some((home, _)) = next {
            self.with(home, |stock| {
                while let Some((_, item)) = next.take_if(|next| next.0 == home) {
                    work(stock, item)?;
                    next = items.next();
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// The regions of `set`, in the order in which a CPU tries them.
    fn among<'a>(&self, set: &'a RegionSet, home: usize) -> impl Iterator<Item = usize> + 'a {
        let numbers = self.regions.from(home);
        numbers.filter(|&number| set.contains(number))
    }

    /// The regions whose holes a CPU fills before it breaks a whole chunk: those that it has used
    /// up, the one that it is using, and if that one is crowded any with many holes.
    fn within_reach(&self, home: usize) -> impl Iterator<Item = usize> + '_ {
        let hints = &self.hints.0;
        let mut current = None;
        self.regions
            .from(home)
            .filter(move |&number| match current {
                None => {
                    current = self.region(number).ok();
                    current.take_if(|_| !hints.with_pages.contains(number));
                    true
                }
                Some(current) => {
                    hints.with_many_holes.contains(number) && current.crowded.load(Relaxed)
                }
            })
    }

    /// Whether it is worth reading chunks in search of a page.
    fn have_pages(&self) -> bool {
        !self.are_scarce() || self.free() != 0
    }

    /// Takes the free pages of one chunk.
    pub(super) fn take_pages<M: Media>(
        &self,
        device: &Reader<M, P>,
        home: usize,
    ) -> Result<Option<Share>> {
        if !self.have_pages() {
            return Ok(None);
        }
        let holes = |stock: &mut Stock<P>| stock.take_partial(device);
        let with_pages = &self.hints.0.with_pages;
        let near = self
            .within_reach(home)
            .filter(|&number| with_pages.contains(number));
        let with_spare = self.among(&self.hints.0.with_holes_to_spare, home);
        if let Some(share) = self.first(near.chain(with_spare), holes)? {
            return Ok(Some(share));
        }
        self.first(self.among(with_pages, home), |stock| match holes(stock)? {
            None => stock.take_whole(device),
            share => Ok(share),
        })
    }

    /// Takes a whole chunk. If it is only a `guess` that all of it will be used, fragmented space
    /// gives none.
    pub(super) fn take_chunk<M: Media>(
        &self,
        device: &Reader<M, P>,
        home: usize,
        guess: bool,
    ) -> Result<Option<Share>> {
        if !self.have_pages() {
            return Ok(None);
        }
        let many = (MANY_PARTIAL / self.regions.count).max(FEW_PARTIAL);
        let answer = self.first(self.among(&self.hints.0.with_whole, home), |stock| {
            if guess && stock.partial_chunks() >= many {
                return Ok(Some(None));
            }
            Ok(stock.take_whole(device)?.map(Some))
        });
        answer.map(Option::flatten)
    }

    /// Takes the free pages of `chunk`, if it has any.
    pub(super) fn take_from<M: Media>(&self, device: &Reader<M, P>, chunk: u64) -> Result<Share> {
        let home = self.regions.of(Page::of_chunk(chunk));
        self.with(home, |stock| stock.take_from(device, chunk))
    }

    /// Fills an empty `cached` with cells of partly used pages, if any are known.
    pub(super) fn take_cells(&self, home: usize, class: Class, cached: &mut CachedCells) -> Result {
        let has_spares = |&number: &usize| {
            let spares = self.region(number).map_or(0, |it| it.spares.load(Relaxed));
            spares & Stock::<P>::spare_bit(class) != 0
        };
        let numbers = self.within_reach(home);
        self.first(numbers.filter(has_spares), |stock| {
            Ok(stock.take_cells(class, cached).then_some(()))
        })
        .map(drop)
    }

    /// Like [`take_cells`](Self::take_cells), but looks in every chunk before it gives up.
    pub(super) fn take_last_cells<M: Media>(
        &self,
        device: &Reader<M, P>,
        class: Class,
        cached: &mut CachedCells,
    ) -> Result {
        let taken = self.first(self.regions.from(0), |stock| loop {
            if stock.take_cells(class, cached) {
                return Ok(Some(()));
            }
            if !stock.read_more(device)? {
                return Ok(None);
            }
        });
        taken?.ok_or(Error::NoSpace)
    }

    /// Makes sure that the stock of `chunk` has read it. That must precede unmarking any of its
    /// pages or cells, or they could be handed out before the batch is durable.
    #[inline]
    pub(super) fn expect_back<M: Media>(&self, device: &Reader<M, P>, chunk: u64) -> Result {
        let (word, bit) = (self.expected.get(chunk as usize / 64), 1 << (chunk % 64));
        let Some(word) = word else {
            // Whatever is used there came from a stock, which has therefore read the chunk.
            let start = Page::of_chunk(chunk);
            let is_added = start.0 < device.pages();
            return is_added
                .then_some(())
                .ok_or(Damage::Address.at(start.start()));
        };
        if word.load(Acquire) & bit == 0 && self.read_chunk(device, chunk)? {
            word.fetch_or(bit, Release);
        }
        Ok(())
    }

    /// Like [`expect_back`](Self::expect_back), and fails unless the marks of `chunk` have passed their sum.
    pub(super) fn vouch_for<M: Media>(&self, device: &Reader<M, P>, chunk: u64) -> Result {
        self.expect_back(device, chunk)?;
        match self.expected.get(chunk as usize / 64) {
            Some(word) if word.load(Acquire) & (1 << (chunk % 64)) == 0 => {
                Err(Damage::Allocation.at(layout::mark_offset(Page::of_chunk(chunk))))
            }
            _ => Ok(()),
        }
    }

    /// Tells whether its region has shown no damage.
    #[cold]
    fn read_chunk<M: Media>(&self, device: &Reader<M, P>, chunk: u64) -> Result<bool> {
        let home = self.regions.of(Page::of_chunk(chunk));
        self.with(home, |stock| {
            stock.read_chunk(device, chunk).map(|()| !stock.has_damage)
        })
    }

    /// Does all of [`grow`](Self::grow) that can fail, while `device` has its old size.
    pub(super) fn prepare_to_grow<M: Media>(&self, device: &Reader<M, P>, pages: u64) -> Result {
        // Or it might be read with its new pages, and then be given them again.
        self.read_chunk(device, Page(device.pages()).minus(1).chunk())?;
        let (last, end) = (self.regions.last(), pages.div_ceil(CHUNK_PAGES));
        self.with(last, |stock| stock.widen(end))
    }

    /// Gives the last region what lies between the sizes `old` and `new`. From now on so many pages are
    /// `reserved`.
    pub(super) fn grow(&self, [old, new]: [u64; 2], reserved: u64) -> Result {
        let last_chunk = layout::chunk_pool(Page(old).minus(1).chunk(), new);
        let (_, tail) = last_chunk.split_at(Page(old).since(last_chunk.page));
        let added = layout::pool_pages(new).saturating_sub(layout::pool_pages(old));
        self.with(self.regions.last(), |stock| {
            stock.extend(new.div_ceil(CHUNK_PAGES), added.saturating_sub(tail.count));
            stock.give_pages(tail)
        })?;
        self.reserved.store(reserved, Relaxed);
        self.recount()
    }

    pub(super) fn give_share(&self, share: Share) -> Result {
        if share.pages.first().is_none() {
            return Ok(());
        }
        let home = self.regions.of(Page::of_chunk(share.chunk));
        self.with(home, |stock| stock.give_share(share))
    }

    pub(super) fn give_pages(&self, runs: impl Iterator<Item = Run>) -> Result {
        let pieces = runs.flat_map(Run::by_chunk);
        self.at_home(pieces.map(|piece| (piece.page, piece)), Stock::give_pages)
    }

    pub(super) fn give_cells(&self, cells: impl Iterator<Item = (Class, FreeCells)>) -> Result {
        self.at_home(
            cells.map(|(class, cells)| (cells.page, (class, cells))),
            |stock, (class, cells)| stock.give_cells(class, cells),
        )
    }
}
