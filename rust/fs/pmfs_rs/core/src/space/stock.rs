// SPDX-License-Identifier: GPL-2.0

//! The free space that no cache holds. It learns of a chunk from the device when it first needs
//! it, so that mounting scans nothing.
//!
//! Freed things merge upwards: cells into a page, pages into a whole chunk.

use super::bits::{Chunks, Pages, Run};
use crate::collections::{Item, Map};
use crate::device::Device;
use crate::format::layout::{self, CHUNK_PAGES, FIRST_POOL_PAGE, PAGE};
use crate::format::marks::{Class, Mark};
use crate::{Damage, Error, Media, Platform, Result};

/// The partly used pages whose cells a CPU takes at once.
const HAND_PAGES: usize = 16;
/// With this many partly used chunks, no whole one is broken on a guess.
const MANY_PARTIAL: usize = 32;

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
    /// The free pages here and in the chunks that have not been read.
    pub(super) free: u64,
    /// A [bit](Self::spare_bit) for each class that may have cells in `cells`.
    pub(super) spares: u16,
    read: Chunks<P>,
    /// Every earlier chunk has been read.
    next_unread: u64,
    whole: Chunks<P>,
    /// The free pages of chunks that are partly used.
    partial: Map<P, Pages>,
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
    pub(super) fn new(pages: u64, free: u64) -> Result<Self> {
        let chunks = pages.div_ceil(CHUNK_PAGES);
        Ok(Self {
            free,
            spares: 0,
            read: Chunks::new(chunks)?,
            next_unread: FIRST_POOL_PAGE / CHUNK_PAGES,
            whole: Chunks::new(chunks)?,
            partial: Map::new(0)?,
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
        self.shelve(Share { chunk, pages: free })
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
        let chunk = self.next_unread;
        if chunk * CHUNK_PAGES >= device.pages() {
            return Ok(false);
        }
        P::may_continue();
        self.next_unread += 1;
        self.read_chunk(device, chunk).map(|()| true)
    }

    fn cells_of(&mut self, class: Class) -> Result<&mut Map<P, u64>> {
        self.cells.get_mut(class.index()).ok_or(Error::Invalid)
    }

    /// Takes a whole chunk.
    pub(super) fn take_chunk<M: Media>(&mut self, device: &Device<M, P>) -> Result<Option<Share>> {
        self.take(device, false)
    }

    /// Takes the free pages of one chunk, and breaks into a whole one only if it must.
    pub(super) fn take_pages<M: Media>(&mut self, device: &Device<M, P>) -> Result<Option<Share>> {
        self.take(device, true)
    }

    fn take<M: Media>(&mut self, device: &Device<M, P>, any: bool) -> Result<Option<Share>> {
        loop {
            let partial = if any { self.partial.pop() } else { None };
            let found = partial.or_else(|| Some((self.whole.take_lowest()?, Pages::ALL)));
            if let Some((chunk, pages)) = found {
                self.free = self.free.saturating_sub(pages.count());
                return Ok(Some(Share { chunk, pages }));
            }
            if self.free == 0 || !self.read_more(device)? {
                return Ok(None);
            }
        }
    }

    pub(super) fn is_fragmented(&self) -> bool {
        self.partial.entries().len() >= MANY_PARTIAL
    }

    pub(super) fn spare_bit(class: Class) -> u16 {
        1 << class.index()
    }

    /// Fills `hand` with the cells of partly used pages, as far as there are any.
    pub(super) fn deal(&mut self, class: Class, hand: &mut Hand) {
        while hand.len < HAND_PAGES {
            let Some((page, free)) = self.cells_of(class).ok().and_then(Map::pop) else {
                self.spares &= !Self::spare_bit(class);
                return;
            };
            hand.add(Cells { page, free });
        }
    }

    /// Empties `hand`.
    pub(super) fn give_hand(&mut self, class: Class, hand: &mut Hand) -> Result {
        let mut pages = hand.pages.iter().take(core::mem::take(&mut hand.len));
        pages.try_for_each(|&cells| self.give_cells(class, cells))
    }

    fn shelve(&mut self, share: Share) -> Result {
        if share.pages.first().is_none() {
            return Ok(());
        }
        let pages = entry(&mut self.partial, share.chunk)?;
        pages.merge(&share.pages);
        if pages.is_all() {
            self.partial.remove(share.chunk);
            self.whole.insert(share.chunk);
        }
        Ok(())
    }

    pub(super) fn give_share(&mut self, share: Share) -> Result {
        self.free = self.free.saturating_add(share.pages.count());
        self.shelve(share)
    }

    pub(super) fn give_pages(&mut self, run: Run) -> Result {
        self.free = self.free.saturating_add(run.count);
        let mut page = run.page;
        while page < run.end() {
            let count = (CHUNK_PAGES - page % CHUNK_PAGES).min(run.end() - page);
            let mut share = Share {
                chunk: page / CHUNK_PAGES,
                pages: Pages::default(),
            };
            share.pages.put(page % CHUNK_PAGES, count);
            self.shelve(share)?;
            page += count;
        }
        Ok(())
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
        let mut stock = Stock::<Host>::new(pages, 0).unwrap();
        assert_eq!(stock.read_chunk(&device, GROUP_PAGES / CHUNK_PAGES), Ok(()));
    }
}
