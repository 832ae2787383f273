// SPDX-License-Identifier: GPL-2.0

//! The space that the walk has reached: what the allocation marks should say.

use std::collections::BTreeSet;
use std::rc::Rc;

use pmfs_core::format::layout::{self, CHUNK_PAGES, FIRST_POOL_PAGE};
use pmfs_core::format::marks::{Class, Mark};
use pmfs_core::{Offset, Page};
use rustc_hash::FxHashMap;

use crate::survey::Nest;

const FREE: u8 = Mark::Free.encode();
const WHOLE: u8 = Mark::Whole.encode();

/// No mark. It stands for a page that has one owner so far, and may get more.
const SHAREABLE: u8 = 0x02;
const _: () = assert!(Mark::decode(SHAREABLE).is_none());

const fn cells_of(class: Class) -> u8 {
    Mark::Cells { class, full: false }.encode()
}

/// Gives each page and cell to the first that claims it.
pub(crate) struct Space {
    /// Each page's mark, without its `full` bit.
    marks: Vec<u8>,
    /// The used cells of each page of cells.
    cells: FxHashMap<Page, u64>,
    used: u64,
    /// In a coffer, only pages of these chunks can be had.
    nest: Option<Rc<Nest>>,
}

impl Space {
    pub(crate) fn new(pages: u64, nest: Option<Rc<Nest>>) -> Self {
        Self {
            nest,
            marks: vec![FREE; pages as usize],
            cells: FxHashMap::default(),
            used: 0,
        }
    }

    fn pages(&self) -> u64 {
        self.marks.len() as u64
    }

    fn end(&self) -> Page {
        let last = self
            .nest
            .as_ref()
            .and_then(|nest| nest.chunks().next_back());
        last.map_or(Page(u64::MAX), |last| Page::of_chunk(last + 1))
            .min(Page(self.pages()))
    }

    fn byte(&self, page: Page) -> Option<u8> {
        let is_there = self.nest.as_ref().is_none_or(|nest| nest.has(page));
        (is_there && layout::in_pool(page, self.pages())).then(|| self.marks[page.0 as usize])
    }

    pub(crate) fn is_free(&self, page: Page) -> bool {
        self.byte(page) == Some(FREE)
    }

    /// The pages that can be claimed, or have been.
    fn usable_pages(&self) -> u64 {
        let in_chunk = |chunk| layout::chunk_pool(chunk, self.pages()).count;
        match &self.nest {
            Some(nest) => nest.chunks().map(in_chunk).sum(),
            None => layout::pool_pages(self.pages()),
        }
    }

    pub(crate) fn used_pages(&self) -> u64 {
        self.used
    }

    /// The mark that `page` should have, and its used cells if it holds any.
    pub(crate) fn mark(&self, page: Page) -> (Mark, u64) {
        match Mark::decode(self.marks[page.0 as usize]) {
            Some(Mark::Cells { class, .. }) => {
                let used = self.cells[&page];
                (Mark::of_cells(class, used), used)
            }
            mark => (mark.unwrap_or(Mark::Whole), 0),
        }
    }

    /// The pages that hold cells, in the order of the device.
    pub(crate) fn pages_of_cells(&self) -> impl Iterator<Item = Page> {
        let used = self.cells.iter().filter(|(_, &used)| used != 0);
        BTreeSet::from_iter(used.map(|(&page, _)| page)).into_iter()
    }

    fn take(&mut self, page: Page, byte: u8) -> bool {
        let free = self.is_free(page);
        if free {
            self.marks[page.0 as usize] = byte;
            self.used += 1;
        }
        free
    }

    pub(crate) fn claim_page(&mut self, page: Page) -> bool {
        self.take(page, WHOLE)
    }

    /// Claims a page of data for a file that shares, beside those of its like that have. `has_room` gets
    /// the owners that it would then have, unless it is the first.
    pub(crate) fn share_page(&mut self, page: Page, has_room: impl FnOnce(u8) -> bool) -> bool {
        let owners = match self.byte(page).map(|byte| (byte, Mark::decode(byte))) {
            Some((SHAREABLE, _)) => 2,
            Some((_, Some(Mark::Shared(owners)))) => owners + 1,
            _ => return self.take(page, SHAREABLE),
        };
        let mark = Mark::of_owners(owners.into()).filter(|_| has_room(owners));
        mark.inspect(|mark| self.marks[page.0 as usize] = mark.encode())
            .is_some()
    }

    pub(crate) fn release_page(&mut self, page: Page) {
        let byte = &mut self.marks[page.0 as usize];
        *byte = match Mark::decode(*byte) {
            Some(Mark::Shared(2)) => SHAREABLE,
            Some(Mark::Shared(owners)) => Mark::Shared(owners - 1).encode(),
            _ => FREE,
        };
        self.used -= u64::from(*byte == FREE);
    }

    /// Whether a cell of `class` can start at `at`, and nothing has claimed its bytes.
    pub(crate) fn is_free_cell(&self, class: Class, at: Offset) -> bool {
        match (self.byte(at.page()), class.bit(at)) {
            (Some(FREE), Some(_)) => true,
            (Some(byte), Some(bit)) => byte == cells_of(class) && self.cells[&at.page()] & bit == 0,
            _ => false,
        }
    }

    pub(crate) fn claim_cell(&mut self, class: Class, at: Offset) -> bool {
        let free = self.is_free_cell(class, at);
        if let Some(bit) = class.bit(at).filter(|_| free) {
            self.take(at.page(), cells_of(class));
            *self.cells.entry(at.page()).or_default() |= bit;
        }
        free
    }

    pub(crate) fn release_cell(&mut self, class: Class, at: Offset) {
        let used = self.cells.entry(at.page()).or_default();
        *used &= !class.bit(at).unwrap_or(0);
        if *used == 0 {
            self.release_page(at.page());
        }
    }
}

/// Hands out what a finished walk left unclaimed. Each search resumes where the last one ended.
pub(crate) struct Allocator {
    /// The pages with a sector that has failed and may again, and those that were in dispute.
    shunned: BTreeSet<Page>,
    next_free: Page,
    next_chunk: u64,
    next_with_room: [Page; Class::COUNT],
    newest: [Page; Class::COUNT],
}

impl Allocator {
    pub(crate) fn new(shunned: BTreeSet<Page>) -> Self {
        Self {
            shunned,
            next_free: FIRST_POOL_PAGE,
            next_chunk: FIRST_POOL_PAGE.chunk(),
            next_with_room: [FIRST_POOL_PAGE; Class::COUNT],
            newest: [Page::NONE; Class::COUNT],
        }
    }

    /// At least this many pages can be had.
    pub(crate) fn free_pages(&self, space: &Space) -> u64 {
        (space.usable_pages() - space.used).saturating_sub(self.shunned.len() as u64)
    }

    pub(crate) fn shuns(&self, page: Page) -> bool {
        self.shunned.contains(&page)
    }

    /// Claims a whole chunk, and returns its first page.
    pub(crate) fn chunk(&mut self, space: &mut Space) -> Option<Page> {
        let pages = |chunk| Page::of_chunk(chunk).up_to(Page::of_chunk(chunk) + CHUNK_PAGES);
        let is_free = |&chunk: &u64| pages(chunk).all(|it| space.is_free(it) && !self.shuns(it));
        let found = (self.next_chunk..space.end().chunk()).find(is_free)?;
        self.next_chunk = found + 1;
        pages(found)
            .all(|page| space.claim_page(page))
            .then(|| Page::of_chunk(found))
    }

    fn free_page(&mut self, space: &Space) -> Option<Page> {
        let is_free = |page: &Page| space.is_free(*page) && !self.shuns(*page);
        let found = self.next_free.up_to(space.end()).find(is_free);
        self.next_free = found.unwrap_or(space.end());
        found
    }

    pub(crate) fn page(&mut self, space: &mut Space) -> Option<Page> {
        self.free_page(space).filter(|&page| space.claim_page(page))
    }

    pub(crate) fn cell(&mut self, space: &mut Space, class: Class) -> Option<Offset> {
        let has_room = |&page: &Page| {
            space.byte(page) == Some(cells_of(class))
                && space.cells[&page] != class.full()
                && !self.shunned.contains(&page)
        };
        let cursor = &mut self.next_with_room[class.index()];
        let found = cursor.up_to(space.end()).find(has_room);
        *cursor = found.unwrap_or(space.end());
        let page = found
            .or(Some(self.newest[class.index()]).filter(has_room))
            .or_else(|| self.free_page(space))?;
        self.newest[class.index()] = page;
        let used = space.cells.get(&page).copied().unwrap_or(0);
        let at = class.cell(page, used.trailing_ones().into());
        space.claim_cell(class, at).then_some(at)
    }
}
