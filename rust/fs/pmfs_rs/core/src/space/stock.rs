// SPDX-License-Identifier: GPL-2.0

//! The free space of one region that no cache holds. It learns of a chunk from the device when it
//! first needs it, so that mounting scans nothing.
//!
//! Freed things merge upwards: cells into a page, pages into a whole chunk.

use core::ops::Range;

use super::bits::{Chunks, Pages, Run};
use crate::collections::{Item, Map};
use crate::device::Device;
use crate::format::layout::{self, CHUNK_PAGES, PAGE};
use crate::format::marks::{Class, Mark};
use crate::{Damage, Error, Media, Platform, Result};

/// The partly used pages whose cells a CPU takes at once.
const HAND_PAGES: usize = 16;
/// A region keeps its holes to itself until they would fill one of its chunks in this many.
const HOLES_KEPT: u64 = 32;

/// Free pages of one chunk.
#[derive(Clone, Copy, Default)]
pub(super) struct Share {
    pub(super) chunk: u64,
    pub(super) pages: Pages,
}

/// Free cells of one page.
#[derive(Clone, Copy, Default)]
pub(super) struct Cells {
    pub(super) page: u64,
    pub(super) free: u64,
}

/// The free cells of one class that a CPU holds. The pages past `len` mean nothing.
#[derive(Default)]
pub(super) struct Hand {
    pages: [Cells; HAND_PAGES],
    len: usize,
}

impl Hand {
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// There must be room, and `cells` must not be empty.
    pub(super) fn add(&mut self, cells: Cells) {
        if let Some(place) = self.pages.get_mut(self.len) {
            *place = cells;
            self.len += 1;
        }
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Cells> + '_ {
        let len = core::mem::take(&mut self.len);
        self.pages.iter().take(len).copied()
    }

    /// Takes one cell, and returns its offset.
    #[inline]
    pub(super) fn take(&mut self, class: Class) -> Option<u64> {
        let cells = self.pages.get_mut(self.len.wrapping_sub(1))?;
        let index = cells.free.trailing_zeros();
        cells.free &= cells.free.wrapping_sub(1);
        self.len -= usize::from(cells.free == 0);
        Some(class.cell(cells.page, index.into()))
    }
}

pub(super) struct Stock<P: Platform> {
    /// The pages that it has been given since the mount, less those taken.
    pub(super) gained: i64,
    /// A [bit](Self::spare_bit) for each class that may have cells in `cells`.
    pub(super) spares: u16,
    chunks: u64,
    read: Chunks<P>,
    /// Every other chunk of the region has been read.
    unread: Range<u64>,
    /// Chunks are broken from the lowest up, so few holes lie past one that was found whole.
    found_whole: bool,
    whole: Chunks<P>,
    /// The free pages of chunks that are partly used.
    partial: Map<P, Pages>,
    /// How many pages `partial` holds.
    holes: u64,
    /// For each class, the free cells of pages that are partly used.
    cells: P::Slice<Map<P, u64>>,
}

/// The value for `key`. Freeing must not fail, so this waits for memory.
fn entry<P: Platform, V: Item>(map: &mut Map<P, V>, key: u64) -> Result<&mut V> {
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
            chunks: chunks.end - chunks.start,
            read: Chunks::new(&chunks)?,
            whole: Chunks::new(&chunks)?,
            unread: chunks,
            found_whole: false,
            partial: Map::new(0)?,
            holes: 0,
            cells: P::slice(Class::COUNT, || Map::new(0))?,
        })
    }

    /// Learns what is free in `chunk`, unless that is known. Until then the two views agree on it.
    pub(super) fn read_chunk<M: Media>(&mut self, device: &Device<M, P>, chunk: u64) -> Result {
        if self.read.contains(chunk) {
            return Ok(());
        }
        // A chunk whose marks are damaged stays out of use.
        self.read.insert(chunk);
        let first = chunk * CHUNK_PAGES;
        let pooled = |page| layout::in_pool(page, device.pages());
        let mut free = Pages::default();
        for eight in (first..first + CHUNK_PAGES).step_by(8) {
            // A group's header may be cut off by the end of the device.
            if !(eight..eight + 8).any(pooled) {
                continue;
            }
            let at = layout::mark_offset(eight);
            let marks = device.load(at)?;
            if marks == u64::from_le_bytes([Mark::Whole.encode(); 8]) {
                continue;
            }
            if marks == 0 && pooled(eight) && pooled(eight + 7) {
                free.put(eight - first, 8);
                continue;
            }
            for (page, byte) in (eight..)
                .zip(marks.to_le_bytes())
                .filter(|(page, _)| pooled(*page))
            {
                match Mark::decode(byte).ok_or(Damage::Allocation.at(at))? {
                    Mark::Free => free.put(page - first, 1),
                    Mark::Cells { class, full: false } => self.read_cells(device, class, page)?,
                    Mark::Cells { full: true, .. } | Mark::Whole => {}
                }
            }
        }
        self.found_whole |= free.is_all();
        self.shelve(Share { chunk, pages: free }, free.count())
    }

    fn read_cells<M: Media>(&mut self, device: &Device<M, P>, class: Class, page: u64) -> Result {
        let free = match device.load(page * PAGE) {
            Ok(word) => {
                class.full() ^ class.used(word).ok_or(Damage::Allocation.at(page * PAGE))?
            }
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
    pub(super) fn read_more<M: Media>(&mut self, device: &Device<M, P>) -> Result<bool> {
        let Some(chunk) = self.unread.next() else {
            return Ok(false);
        };
        P::may_continue();
        self.read_chunk(device, chunk).map(|()| true)
    }

    fn cells_of(&mut self, class: Class) -> Result<&mut Map<P, u64>> {
        self.cells.get_mut(class.index()).ok_or(Error::Invalid)
    }

    pub(super) fn take_whole<M: Media>(&mut self, device: &Device<M, P>) -> Result<Option<Share>> {
        while self.whole.count() == 0 && self.read_more(device)? {}
        Ok(self.whole.take_lowest().map(|chunk| {
            self.gained = self.gained.saturating_sub_unsigned(CHUNK_PAGES);
            let pages = Pages::ALL;
            Share { chunk, pages }
        }))
    }

    /// Takes the free pages of a partly used chunk. It reads no further than the first whole one.
    pub(super) fn take_partial<M: Media>(
        &mut self,
        device: &Device<M, P>,
    ) -> Result<Option<Share>> {
        while self.partial_chunks() == 0 && self.whole.count() == 0 && self.read_more(device)? {}
        Ok(self.partial.pop().map(|(chunk, pages)| {
            let count = pages.count();
            self.holes = self.holes.saturating_sub(count);
            self.gained = self.gained.saturating_sub_unsigned(count);
            Share { chunk, pages }
        }))
    }

    pub(super) fn partial_chunks(&self) -> usize {
        self.partial.entries().len()
    }

    /// Whether it has more free pages in partly used chunks than it keeps to itself.
    pub(super) fn has_holes_to_spare(&self) -> bool {
        self.holes >= self.holes_kept()
    }

    fn holes_kept(&self) -> u64 {
        self.chunks.div_ceil(HOLES_KEPT) * CHUNK_PAGES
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

    pub(super) fn spare_bit(class: Class) -> u16 {
        1 << class.index()
    }

    /// Fills `hand` with the cells of partly used pages, and tells whether it then has any.
    pub(super) fn deal(&mut self, class: Class, hand: &mut Hand) -> bool {
        while hand.len < HAND_PAGES {
            let Some((page, free)) = self.cells_of(class).ok().and_then(Map::pop) else {
                self.spares &= !Self::spare_bit(class);
                break;
            };
            hand.add(Cells { page, free });
        }
        !hand.is_empty()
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
        let (chunk, mut pages) = (run.page / CHUNK_PAGES, Pages::default());
        pages.put(run.page % CHUNK_PAGES, run.count);
        self.shelve(Share { chunk, pages }, run.count)
    }

    pub(super) fn give_cells(&mut self, class: Class, cells: Cells) -> Result {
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
    use crate::format::layout::GROUP_PAGES;
    use crate::format::superblock::Superblock;
    use crate::host::{Host, Memory};

    #[test]
    fn a_page_map_that_is_cut_off_by_the_end_is_not_read() {
        let pages = GROUP_PAGES + 1;
        let superblock = Superblock {
            pages: pages.into(),
            ..Superblock::new_zeroed()
        };
        let device = Device::<_, Host>::as_is(Memory::new(PAGE, 0), superblock);
        let mut stock = Stock::<Host>::new(0..pages.div_ceil(CHUNK_PAGES)).unwrap();
        assert_eq!(stock.read_chunk(&device, GROUP_PAGES / CHUNK_PAGES), Ok(()));
    }
}
