// SPDX-License-Identifier: GPL-2.0

//! Takes pages and cells for one caller.

use core::mem::{replace, take};
use core::sync::atomic::Ordering;

use super::free::{CpuCache, FreeSpace};
use super::preallocation::Placement;
use super::reserve::{Need, Reserve, FOR_SPLITS, FOR_SWAPS};
use super::stock::{CachedCells, FreeCells, Share};
use crate::base::{
    bytes_in, Error, Media, Mutex, Offset, Page, Platform, Result, Run, CHUNK_PAGES, PAGE,
};
use crate::device::Device;
use crate::format::layout::GROUP_PAGES;
use crate::format::marks::Class;

/// How often an allocation gathers the other caches before it gives up.
const GATHERINGS: usize = 3;
const GROUP_CHUNKS: u64 = GROUP_PAGES / CHUNK_PAGES;

/// The free space, as it is for the calling thread and for what that needs.
pub(crate) struct Allocator<'a, M: Media, P: Platform> {
    space: &'a FreeSpace<P>,
    device: &'a Device<M, P>,
    platform: &'a P,
    need: Need,
}

impl<'a, M: Media, P: Platform> Allocator<'a, M, P> {
    #[inline(always)]
    pub(crate) fn new(
        space: &'a FreeSpace<P>,
        device: &'a Device<M, P>,
        platform: &'a P,
        need: Need,
    ) -> Self {
        Self {
            space,
            device,
            platform,
            need,
        }
    }

    #[inline]
    fn cpu(&self) -> usize {
        self.platform.cpu() % self.space.cpus
    }

    /// The region that this CPU takes from first.
    fn home(&self) -> usize {
        self.cpu() % self.space.regions.count
    }

    #[inline]
    fn cache(&self, cpu: usize) -> Result<&P::Mutex<CpuCache<P>>> {
        self.space.caches.get(cpu).ok_or(Error::Invalid)
    }

    /// Takes from 1 to `want` pages in a row.
    #[inline]
    pub(crate) fn pages(&self, want: u64) -> Result<Run> {
        let mut gatherings = 0..GATHERINGS;
        loop {
            match self.cached_pages(want)? {
                Some(run) => {
                    if let Some(run) = self.heal(self.within_allowance(run)?)? {
                        return Ok(run);
                    }
                }
                None => {
                    gatherings.next().ok_or(Error::NoSpace)?;
                    self.space.gather(true)?;
                }
            }
        }
    }

    fn cached_pages(&self, want: u64) -> Result<Option<Run>> {
        let share = &mut self.cache(self.cpu())?.lock().share;
        if share.pages.first().is_none() {
            let more = self.space.stocks.take_pages(self.device, self.home())?;
            *share = more.unwrap_or_default();
        }
        Ok(share.pages.first().map(|first| share.take(first, want)))
    }

    /// The start of `run`, up to a page whose poison cannot be cleared. That page stays out of use
    /// until unmount, and those after it go back.
    #[inline(always)]
    fn heal(&self, run: Run) -> Result<Option<Run>> {
        match self
            .device
            .media()
            .heal(run.page.start(), bytes_in(run.count))
        {
            Ok(()) => Ok(Some(run)),
            Err(Error::Io { at }) => {
                let (good, rest) = run.split_at(at.page().min(run.end().minus(1)).since(run.page));
                self.space.give_pages([rest.split_at(1).1])?;
                Ok((good.count != 0).then_some(good))
            }
            Err(error) => self.give_up(run, error).map(|()| None),
        }
    }

    /// Gives back `run`, which has met `error`. In a starved vault this CPU then gets other pages to try.
    #[cold]
    fn give_up(&self, run: Run, error: Error) -> Result {
        self.space.give_pages([run])?;
        if !(matches!(error, Error::Unbacked { .. }) && self.is_starved()) {
            return Err(error);
        }
        self.space.gather(true)?;
        let (cache, share) = (self.cache(self.cpu())?, self.backed_share()?);
        let others = replace(&mut cache.lock().share, share);
        self.space.stocks.give_share(others)
    }

    /// Takes the free pages of a chunk that a vault has, in whichever region that lies.
    fn backed_share(&self) -> Result<Share> {
        let (stocks, mut chunk) = (&self.space.stocks, 0);
        while Page::of_chunk(chunk).0 < self.device.pages() {
            let (share, mut step) = (stocks.take_from(self.device, chunk)?, 1);
            if let Some(first) = share.pages.first() {
                let page = Page::of_chunk(chunk) + first;
                match self.device.media().heal(page.start(), PAGE) {
                    Err(Error::Unbacked { .. }) => stocks.give_share(share)?,
                    _ => return Ok(share),
                }
                // No chunk is backed before its group's header.
                if chunk % GROUP_CHUNKS == 0 {
                    step = GROUP_CHUNKS;
                }
            }
            chunk = chunk.saturating_add(step);
        }
        Err(Error::NoSpace)
    }

    fn is_starved(&self) -> bool {
        self.space.is_starved.load(Ordering::Relaxed)
    }

    /// Like [`pages`](Self::pages), but gives each 2 MiB of a large file one chunk if it can.
    #[inline]
    pub(crate) fn file_pages(&self, place: Placement<'_>, want: u64) -> Result<Run> {
        let is_large = place.part() != 0 || want >= CHUNK_PAGES / 2;
        if want == CHUNK_PAGES || (place.growing && is_large) {
            if let Some(run) = self.chunk_pages(place, want)? {
                return Ok(run);
            }
        }
        self.pages(want)
    }

    /// Like [`file_pages`](Self::file_pages), for copies of the shared pages of a large file. Those of one 2 MiB get
    /// one chunk, unless each is the only one for a while.
    pub(crate) fn pages_for_copies(&self, place: Placement<'_>, want: u64) -> Result<Run> {
        if want == CHUNK_PAGES {
            return self.file_pages(place, want);
        }
        let (mut kept, is_known) = self.space.for_copies.of_part(place, self.home())?;
        if !is_known {
            (kept.file, kept.part, kept.has_asked) = (place.ino, place.part(), false);
            self.space.stocks.give_share(take(&mut kept.share))?;
        }
        if (is_known || place.within_part() == 0) && !replace(&mut kept.has_asked, true) {
            kept.share = self.take_chunk(true)?.unwrap_or_default();
        }
        let mut run = kept.share.take(place.within_part(), want);
        if run.count == 0 && kept.share.pages.first().is_some() {
            // A call that had to start again has given the page to the stock.
            let chunk = kept.share.chunk;
            self.space.stocks.give_share(take(&mut kept.share))?;
            kept.share = self.space.stocks.take_from(self.device, chunk)?;
            run = kept.share.take(place.within_part(), want);
        }
        // The same part may be shared again, and overwritten again.
        kept.has_asked &= run.count != 0 || kept.share.pages.first().is_some();
        drop(kept);
        let healed = match run.count {
            0 => None,
            _ => self.heal(self.within_allowance(run)?)?,
        };
        healed.map_or_else(|| self.pages(want), Ok)
    }

    /// Takes pages that lie in their chunk as they will in the file's 2 MiB.
    pub(crate) fn chunk_pages(&self, place: Placement<'_>, want: u64) -> Result<Option<Run>> {
        let whole = |share: Share| Run::new(Page::of_chunk(share.chunk), CHUNK_PAGES);
        let run = match want {
            CHUNK_PAGES => self.take_chunk(false)?.map(whole),
            want => self.preallocated_pages(place, want)?,
        };
        run.map_or(Ok(None), |run| self.heal(self.within_allowance(run)?))
    }

    fn take_chunk(&self, guess: bool) -> Result<Option<Share>> {
        if self.is_starved() {
            return Ok(None);
        }
        self.space
            .stocks
            .take_chunk(self.device, self.home(), guess)
    }

    fn preallocated_pages(&self, place: Placement<'_>, want: u64) -> Result<Option<Run>> {
        let (part, first) = (place.part(), place.within_part());
        let Some(mut kept) = self.space.preallocations.of(place, || self.home())? else {
            return Ok(None);
        };
        if first == 0 {
            (kept.file, kept.part) = (place.ino, part);
            self.space.stocks.give_share(take(&mut kept.share))?;
            // A file that has yet to fill one chunk may well stop short of that.
            kept.share = self.take_chunk(part == 0)?.unwrap_or_default();
        }
        let run = (kept.part == part).then(|| kept.share.take(first, want));
        Ok(run.filter(|run| run.count != 0))
    }

    /// Takes a cell.
    #[inline]
    pub(crate) fn cell(&self, class: Class) -> Result<Offset> {
        // The page for splits may be in use, and a free cell does not need it.
        if self.shortfall() > u64::from(matches!(self.need, Need::Swap)) {
            return Err(Error::NoSpace);
        }
        match self.with_cells(class, |_| Ok(()))? {
            Some(at) => Ok(at),
            None => self.refill_cells(class),
        }
    }

    #[cold]
    fn refill_cells(&self, class: Class) -> Result<Offset> {
        let stocks = &self.space.stocks;
        if let Some(at) =
            self.with_cells(class, |cells| stocks.take_cells(self.home(), class, cells))?
        {
            return Ok(at);
        }
        let page = match self.pages(1) {
            // With no page to be had, look for a free cell in every cache and chunk.
            Err(Error::NoSpace) => {
                self.space.gather(false)?;
                let refill =
                    |cells: &mut CachedCells| stocks.take_last_cells(self.device, class, cells);
                return self.with_cells(class, refill)?.ok_or(Error::NoSpace);
            }
            run => run?.page,
        };
        let mut new = Some(FreeCells {
            page,
            free: class.full(),
        });
        let at = self.with_cells(class, |cells| {
            if let Some(new) = new.take() {
                cells.add(new);
            }
            Ok(())
        })?;
        // Another thread on this CPU may have refilled the cache meanwhile.
        if let Some(unused) = new {
            stocks.give_cells([(class, unused)].into_iter())?;
        }
        at.ok_or(Error::NoSpace)
    }

    /// Takes a cell from this CPU's cache, which `refill` gets first if it is empty.
    #[inline]
    fn with_cells(
        &self,
        class: Class,
        refill: impl FnOnce(&mut CachedCells) -> Result,
    ) -> Result<Option<Offset>> {
        let mut cache = self.cache(self.cpu())?.lock();
        let cells = &mut cache.cells.get_mut(class.index()).ok_or(Error::Invalid)?.0;
        if cells.is_empty() {
            refill(cells)?;
        }
        Ok(cells.take(class))
    }

    /// A generation that no earlier one predicts, so that file handles cannot be guessed.
    pub(crate) fn generation(&self) -> Result<u32> {
        let cpu = self.cpu();
        let mut cache = self.cache(cpu)?.lock();
        cache.births = cache.births.wrapping_add(1);
        // The epoch's high bytes are zero, so no name has this hash, which a listing would show.
        let words = [cache.births, (self.device.epoch() << 16) | cpu as u64];
        drop(cache);
        let bytes = words.map(u64::to_le_bytes);
        Ok(P::siphash(self.space.key, bytes.as_flattened()) as u32)
    }

    /// The pages that the caller must leave free.
    fn floor(&self) -> u64 {
        let Reserve { for_root, hidden } = self.space.reserve();
        let for_swaps = (hidden.saturating_sub(FOR_SPLITS) / 2)
            .min(FOR_SWAPS)
            .saturating_add(FOR_SPLITS);
        let above_roots = |pages: u64| match self.platform.privileged() {
            true => pages,
            false => pages.saturating_add(for_root),
        };
        match self.need {
            Need::Growth => above_roots(hidden),
            // Once root has used up its reserve, there is none to protect.
            Need::Larger if self.space.count_exactly() <= hidden => for_swaps,
            Need::Larger => above_roots(for_swaps),
            Need::Smaller => for_swaps,
            Need::Swap => FOR_SPLITS,
            Need::Split => 0,
        }
    }

    /// The pages that the caller may take.
    pub(crate) fn available(&self) -> u64 {
        self.space.count_exactly().saturating_sub(self.floor())
    }

    /// No more than [`available`](Self::available), but it disturbs no other CPU.
    pub(crate) fn surely_available(&self) -> u64 {
        self.space.stocks.surely_free(self.home())
    }

    /// How many free pages are missing from the caller's floor.
    #[inline]
    fn shortfall(&self) -> u64 {
        match self.space.stocks.are_scarce() {
            true => self.count_shortfall(),
            false => 0,
        }
    }

    #[cold]
    fn count_shortfall(&self) -> u64 {
        let (space, floor) = (self.space, self.floor());
        // Each count is dearer than the one before it, and no lower.
        if space.stocks.free() >= floor || space.count() >= floor {
            return 0;
        }
        floor.saturating_sub(space.count_exactly())
    }

    /// Gives back as much of `run`, which has just been taken, as the caller had no right to.
    /// Counting afterwards keeps two CPUs from both being allowed the same last pages.
    #[inline]
    fn within_allowance(&self, run: Run) -> Result<Run> {
        let excess = self.shortfall();
        if excess == 0 {
            return Ok(run);
        }
        let (kept, tail) = run.split_at(run.count.saturating_sub(excess));
        self.space.give_pages([tail])?;
        (kept.count != 0).then_some(kept).ok_or(Error::NoSpace)
    }
}
