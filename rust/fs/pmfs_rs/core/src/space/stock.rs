// SPDX-License-Identifier: GPL-2.0

//! The free space of one region that no cache holds. It learns of a chunk from the device when it
//! first needs it, so that mounting scans nothing.
//!
//! Freed things merge upwards: cells into a page, pages into a whole chunk.

use core::ops::Range;

use super::bits::{ChunkSet, PageSet};
use crate::base::collections::{Item, Key, Map};
use crate::base::{Damage, Error, Media, Offset, Page, Platform, Result, Run, CHUNK_PAGES};
use crate::device::Reader;
use crate::format::layout;
use crate::format::marks::{Class, Mark};
use crate::format::sums::{alike, marks_of, MarkSum};

/// The partly used pages whose cells a CPU takes at once.
const CACHED_PAGES: usize = 16;
/// A region keeps its holes to itself until they would fill one of its chunks in this many.
const HOLES_KEPT: u64 = 32;

/// Free pages of one chunk.
#[derive(Clone, Copy, Default)]
pub(super) struct Share {
    pub(super) chunk: u64,
    pub(super) pages: PageSet,
}

impl Share {
    /// Takes up to `want` pages in a row, from the one that is `first` in the chunk.
    #[inline]
    pub(super) fn take(&mut self, first: u64, want: u64) -> Run {
        Run::new(
            Page::of_chunk(self.chunk) + first,
            self.pages.take(first, want),
        )
    }
}

/// Free cells of one page.
#[derive(Clone, Copy, Default)]
pub(crate) struct FreeCells {
    pub(crate) page: Page,
    /// A bit for each.
    pub(crate) free: u64,
}

/// The free cells of one class that a CPU holds. The pages past `len` mean nothing.
#[derive(Default)]
pub(super) struct CachedCells {
    pages: [FreeCells; CACHED_PAGES],
    len: usize,
}

impl CachedCells {
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// There must be room, and `cells` must not be empty.
    pub(super) fn add(&mut self, cells: FreeCells) {
        if let Some(place) = self.pages.get_mut(self.len) {
            *place = cells;
            self.len = self.len.wrapping_add(1);
        }
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = FreeCells> + '_ {
        let len = core::mem::take(&mut self.len);
        self.pages.iter().take(len).copied()
    }

    /// Takes one cell, and returns its offset.
    #[inline]
    pub(super) fn take(&mut self, class: Class) -> Option<Offset> {
        let cells = self.pages.get_mut(self.len.wrapping_sub(1))?;
        let index = cells.free.trailing_zeros();
        cells.free &= cells.free.wrapping_sub(1);
        self.len = self.len.wrapping_sub((cells.free == 0).into());
        Some(class.cell(cells.page, index.into()))
    }
}

pub(super) struct Stock<P: Platform> {
    /// The pages that it has been given since the mount, less those taken.
    pub(super) gained: i64,
    /// A [bit](Self::spare_bit) for each class that may have cells in `cells`.
    pub(super) spares: u32,
    /// The marks of some chunk could not be read, so those of none are vouched for.
    pub(super) has_damage: bool,
    chunks: u64,
    read: ChunkSet<P>,
    /// Every other chunk of the region has been read.
    unread: Range<u64>,
    /// Chunks are broken from the lowest up, so few holes lie past one that was found whole.
    found_whole: bool,
    whole: ChunkSet<P>,
    /// The free pages of chunks that are partly used.
    partial: Map<P, u64, PageSet>,
    /// How many pages `partial` holds.
    holes: u64,
    /// For each class, the free cells of pages that are partly used.
    cells: P::Slice<Map<P, Page, u64>>,
}

/// The value for `key`. Freeing must not fail, so this waits for memory.
fn entry<P: Platform, K: Key, V: Item>(map: &mut Map<P, K, V>, key: K) -> Result<&mut V> {
    while map.reserve().is_err() {
        P::wait_for_memory();
    }
    map.entry(key)
}

impl<P: Platform> Stock<P> {
    pub(super) fn new(chunks: Range<u64>) -> Result<Self> {
        Ok(Self {
            gained: 0,
            spares: 0,
            has_damage: false,
            chunks: chunks.end.saturating_sub(chunks.start),
            read: ChunkSet::new(&chunks)?,
            whole: ChunkSet::new(&chunks)?,
            unread: chunks,
            found_whole: false,
            partial: Map::new(0)?,
            holes: 0,
            cells: P::slice(Class::COUNT, || Map::new(0))?,
        })
    }

    /// Makes room for the chunks below `end`, for [`extend`](Self::extend).
    pub(super) fn widen(&mut self, end: u64) -> Result {
        self.read.widen(end)?;
        self.whole.widen(end)
    }

    /// Takes in the chunks below `end`, with so many `pages` that are all free.
    pub(super) fn extend(&mut self, end: u64, pages: u64) {
        let added = end.saturating_sub(self.unread.end);
        self.chunks = self.chunks.saturating_add(added);
        self.unread.end = self.unread.end.saturating_add(added);
        self.gained = self.gained.saturating_add_unsigned(pages);
    }

    /// Learns what is free in `chunk`, unless that is known. Until then the two views agree on it.
    pub(super) fn read_chunk<M: Media>(&mut self, device: &Reader<M, P>, chunk: u64) -> Result {
        if self.read.contains(chunk) {
            return Ok(());
        }
        // A chunk whose marks are damaged stays out of use.
        self.read.insert(chunk);
        self.read_marks(device, chunk)
            .inspect_err(|_| self.has_damage = true)
    }

    fn read_marks<M: Media>(&mut self, device: &Reader<M, P>, chunk: u64) -> Result {
        let pool = layout::chunk_pool(chunk, device.pages());
        // A group's header may be cut off by the end of the device.
        if pool.count == 0 {
            return Ok(());
        }
        let at = layout::mark_offset(pool.page);
        let sum = device.sum(chunk)?;
        if sum == 0 && pool.count == CHUNK_PAGES && device.has_no_marks(chunk) {
            self.found_whole = true;
            self.whole.insert(chunk);
            return Ok(());
        }
        let mut sector = [0; CHUNK_PAGES as usize];
        device.marks(chunk, &mut sector)?;
        let marks = marks_of(&sector, pool);
        let (mut free, mut page) = (PageSet::default(), pool.page);
        if sum != MarkSum::of(device.salt(), page, marks).value() {
            return Err(Damage::Allocation.at(at));
        }
        for (byte, count) in alike(marks) {
            match Mark::decode(byte).ok_or(Damage::Allocation.at(at))? {
                Mark::Free => free.put(page.in_chunk(), count),
                Mark::Cells { class, full: false } => page
                    .up_to(page + count)
                    .try_for_each(|page| self.read_cells(device, class, page))?,
                Mark::Cells { full: true, .. } | Mark::Whole | Mark::Shared(_) => {}
            }
            page += count;
        }
        self.found_whole |= free.is_all();
        self.shelve(Share { chunk, pages: free }, free.count())
    }

    fn read_cells<M: Media>(&mut self, device: &Reader<M, P>, class: Class, page: Page) -> Result {
        let free = match device.used_cells(class, page) {
            Ok(used) => class.full() ^ used,
            // The rest of the chunk is still good.
            Err(Error::Io { .. }) => 0,
            Err(error) => return Err(error),
        };
        if free != 0 {
            self.spares |= Self::spare_bit(class);
            *entry(self.cells_of(class)?, page)? = free;
        }
        Ok(())
    }

    /// Reads one more chunk, and tells whether there was one.
    pub(super) fn read_more<M: Media>(&mut self, device: &Reader<M, P>) -> Result<bool> {
        let Some(chunk) = self.unread.next() else {
            return Ok(false);
        };
        P::may_continue();
        self.read_chunk(device, chunk).map(|()| true)
    }

    fn cells_of(&mut self, class: Class) -> Result<&mut Map<P, Page, u64>> {
        self.cells.get_mut(class.index()).ok_or(Error::Invalid)
    }

    pub(super) fn take_whole<M: Media>(&mut self, device: &Reader<M, P>) -> Result<Option<Share>> {
        while self.whole.count() == 0 && self.read_more(device)? {}
        Ok(self.whole.take_lowest().map(|chunk| {
            self.gained = self.gained.saturating_sub_unsigned(CHUNK_PAGES);
            let pages = PageSet::ALL;
            Share { chunk, pages }
        }))
    }

    /// Takes the free pages of a partly used chunk. It reads no further than the first whole one.
    pub(super) fn take_partial<M: Media>(
        &mut self,
        device: &Reader<M, P>,
    ) -> Result<Option<Share>> {
        while self.partial_chunks() == 0 && self.whole.count() == 0 && self.read_more(device)? {}
        Ok(self.partial.pop().map(|(chunk, pages)| {
            let count = pages.count();
            self.holes = self.holes.saturating_sub(count);
            self.gained = self.gained.saturating_sub_unsigned(count);
            Share { chunk, pages }
        }))
    }

    /// Takes the free pages of `chunk`, if it has any.
    pub(super) fn take_from<M: Media>(
        &mut self,
        device: &Reader<M, P>,
        chunk: u64,
    ) -> Result<Share> {
        self.read_chunk(device, chunk)?;
        let mut pages = self.partial.remove(chunk).unwrap_or_default();
        self.holes = self.holes.saturating_sub(pages.count());
        if self.whole.remove(chunk) {
            pages = PageSet::ALL;
        }
        self.gained = self.gained.saturating_sub_unsigned(pages.count());
        Ok(Share { chunk, pages })
    }

    pub(super) fn partial_chunks(&self) -> usize {
        self.partial.entries().len()
    }

    /// Whether it has more free pages in partly used chunks than it keeps to itself.
    pub(super) fn has_holes_to_spare(&self) -> bool {
        self.holes >= self.holes_kept()
    }

    fn holes_kept(&self) -> u64 {
        self.chunks.div_ceil(HOLES_KEPT).saturating_mul(CHUNK_PAGES)
    }

    /// Whether it has many holes, or may have once more is read. A partly used page of cells
    /// counts as half a hole.
    pub(super) fn may_have_holes(&self) -> bool {
        let of_cells: usize = self.cells.iter().map(|cells| cells.entries().len()).sum();
        self.holes.saturating_add(of_cells as u64 / 2) >= self.holes_kept()
            || !(self.found_whole || self.unread.is_empty())
    }

    pub(super) fn may_have_whole(&self) -> bool {
        self.whole.count() != 0 || !self.unread.is_empty()
    }

    /// Whether half of its chunks are known not to be whole.
    pub(super) fn is_crowded(&self) -> bool {
        self.read.count().saturating_sub(self.whole.count()) >= self.chunks.div_ceil(2)
    }

    pub(super) fn spare_bit(class: Class) -> u32 {
        1 << class.index()
    }

    /// Fills `cached` with the cells of partly used pages, and tells whether it then has any.
    pub(super) fn take_cells(&mut self, class: Class, cached: &mut CachedCells) -> bool {
        while cached.len < CACHED_PAGES {
            let Some((page, free)) = self.cells_of(class).ok().and_then(Map::pop) else {
                self.spares &= !Self::spare_bit(class);
                break;
            };
            cached.add(FreeCells { page, free });
        }
        !cached.is_empty()
    }

    /// `share` has `count` pages.
    fn shelve(&mut self, share: Share, count: u64) -> Result {
        if count == 0 {
            return Ok(());
        }
        let pages = entry(&mut self.partial, share.chunk)?;
        pages.merge(&share.pages);
        self.holes = self.holes.saturating_add(count);
        if pages.is_all() {
            self.holes = self.holes.saturating_sub(CHUNK_PAGES);
            self.partial.remove(share.chunk);
            self.whole.insert(share.chunk);
        }
        Ok(())
    }

    pub(super) fn give_share(&mut self, share: Share) -> Result {
        let count = share.pages.count();
        self.gained = self.gained.saturating_add_unsigned(count);
        self.shelve(share, count)
    }

    /// `run` lies within one chunk.
    pub(super) fn give_pages(&mut self, run: Run) -> Result {
        self.gained = self.gained.saturating_add_unsigned(run.count);
        let (chunk, mut pages) = (run.page.chunk(), PageSet::default());
        if run.count == CHUNK_PAGES {
            self.whole.insert(chunk);
            return Ok(());
        }
        pages.put(run.page.in_chunk(), run.count);
        self.shelve(Share { chunk, pages }, run.count)
    }

    pub(super) fn give_cells(&mut self, class: Class, cells: FreeCells) -> Result {
        if cells.free == 0 {
            return Ok(());
        }
        self.spares |= Self::spare_bit(class);
        let map = self.cells_of(class)?;
        let free = entry(map, cells.page)?;
        *free |= cells.free;
        if *free == class.full() {
            map.remove(cells.page);
            self.give_pages(Run::one(cells.page))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;
    use crate::format::layout::{GROUP_PAGES, PAGE};
    use crate::format::superblock::Superblock;
    use crate::host::{Host, Memory};

    #[test]
    fn a_page_map_that_is_cut_off_by_the_end_is_not_read() {
        let pages = GROUP_PAGES + 1;
        let superblock = Superblock {
            pages: pages.into(),
            ..Superblock::new_zeroed()
        };
        let device = crate::device::Device::<_, Host>::as_is(Memory::new(PAGE, 0), superblock);
        let mut stock = Stock::<Host>::new(0..pages.div_ceil(CHUNK_PAGES)).unwrap();
        assert_eq!(stock.read_chunk(&device, GROUP_PAGES / CHUNK_PAGES), Ok(()));
    }
}
