// SPDX-License-Identifier: GPL-2.0

//! The space that the walk has reached: what the allocation marks should say.

use std::collections::BTreeSet;

use pmfs_core::format::layout::{self, FIRST_POOL_PAGE, PAGE};
use pmfs_core::format::marks::{Class, Mark};
use rustc_hash::FxHashMap;

const FREE: u8 = Mark::Free.encode();
const WHOLE: u8 = Mark::Whole.encode();

const fn cells_of(class: Class) -> u8 {
    Mark::Cells { class, full: false }.encode()
}

/// Gives each page and cell to the first that claims it.
pub(crate) struct Space {
    /// Each page's mark, without its `full` bit.
    marks: Vec<u8>,
    /// The used cells of each page of cells.
    cells: FxHashMap<u64, u64>,
    used: u64,
}

impl Space {
    pub(crate) fn new(pages: u64) -> Self {
        Self {
            marks: vec![FREE; pages as usize],
            cells: FxHashMap::default(),
            used: 0,
        }
    }

    fn pages(&self) -> u64 {
        self.marks.len() as u64
    }

    fn byte(&self, page: u64) -> Option<u8> {
        layout::in_pool(page, self.pages()).then(|| self.marks[page as usize])
    }

    pub(crate) fn used_pages(&self) -> u64 {
        self.used
    }

    /// The mark that `page` should have, and its used cells if it holds any.
    pub(crate) fn mark(&self, page: u64) -> (Mark, u64) {
        match Mark::decode(self.marks[page as usize]) {
            Some(Mark::Cells { class, .. }) => {
                let used = self.cells[&page];
                (Mark::of_cells(class, used), used)
            }
            mark => (mark.unwrap_or(Mark::Free), 0),
        }
    }

    /// The pages that hold cells, in the order of the device.
    pub(crate) fn pages_of_cells(&self) -> impl Iterator<Item = u64> {
        let used = self.cells.iter().filter(|(_, &used)| used != 0);
        BTreeSet::from_iter(used.map(|(&page, _)| page)).into_iter()
    }

    fn take(&mut self, page: u64, byte: u8) -> bool {
        let free = self.byte(page) == Some(FREE);
        if free {
            self.marks[page as usize] = byte;
            self.used += 1;
        }
        free
    }

    pub(crate) fn claim_page(&mut self, page: u64) -> bool {
        self.take(page, WHOLE)
    }

    pub(crate) fn release_page(&mut self, page: u64) {
        self.marks[page as usize] = FREE;
        self.used -= 1;
    }

    /// Whether a cell of `class` can start at `at`, and nothing has claimed its bytes.
    fn is_free_cell(&self, class: Class, at: u64) -> bool {
        match (self.byte(at / PAGE), class.bit(at)) {
            (Some(FREE), Some(_)) => true,
            (Some(byte), Some(bit)) => {
                byte == cells_of(class) && self.cells[&(at / PAGE)] & bit == 0
            }
            _ => false,
        }
    }

    /// Whether the cell at `at`, of whatever class, has gone to nobody.
    pub(crate) fn is_unclaimed(&self, at: u64) -> bool {
        Class::all().any(|class| self.is_free_cell(class, at))
    }

    pub(crate) fn claim_cell(&mut self, class: Class, at: u64) -> bool {
        let free = self.is_free_cell(class, at);
        if let Some(bit) = class.bit(at).filter(|_| free) {
            self.take(at / PAGE, cells_of(class));
            *self.cells.entry(at / PAGE).or_default() |= bit;
        }
        free
    }

    pub(crate) fn release_cell(&mut self, class: Class, at: u64) {
        let used = self.cells.entry(at / PAGE).or_default();
        *used &= !class.bit(at).unwrap_or(0);
        if *used == 0 {
            self.release_page(at / PAGE);
        }
    }
}

/// Hands out what a finished walk left unclaimed. Each search resumes where the last one ended.
pub(crate) struct Allocator {
    /// The pages with a sector that has failed and may again, and those that were in dispute.
    shunned: BTreeSet<u64>,
    next_free: u64,
    next_with_room: [u64; Class::COUNT],
    newest: [u64; Class::COUNT],
}

impl Allocator {
    pub(crate) fn new(shunned: BTreeSet<u64>) -> Self {
        Self {
            shunned,
            next_free: FIRST_POOL_PAGE,
            next_with_room: [FIRST_POOL_PAGE; Class::COUNT],
            newest: [0; Class::COUNT],
        }
    }

    /// At least this many pages can be had.
    pub(crate) fn free_pages(&self, space: &Space) -> u64 {
        (layout::pool_pages(space.pages()) - space.used).saturating_sub(self.shunned.len() as u64)
    }

    fn free_page(&mut self, space: &Space) -> Option<u64> {
        let is_free = |page: &u64| space.byte(*page) == Some(FREE) && !self.shunned.contains(page);
        let found = (self.next_free..space.pages()).find(is_free);
        self.next_free = found.unwrap_or(space.pages());
        found
    }

    pub(crate) fn page(&mut self, space: &mut Space) -> Option<u64> {
        self.free_page(space).filter(|&page| space.claim_page(page))
    }

    pub(crate) fn cell(&mut self, space: &mut Space, class: Class) -> Option<u64> {
        let has_room = |&page: &u64| {
            space.byte(page) == Some(cells_of(class))
                && space.cells[&page] != class.full()
                && !self.shunned.contains(&page)
        };
        let cursor = &mut self.next_with_room[class.index()];
        let found = (*cursor..space.pages()).find(has_room);
        *cursor = found.unwrap_or(space.pages());
        let page = found
            .or(Some(self.newest[class.index()]).filter(has_room))
            .or_else(|| self.free_page(space))?;
        self.newest[class.index()] = page;
        let used = space.cells.get(&page).copied().unwrap_or(0);
        let at = class.cell(page, used.trailing_ones().into());
        space.claim_cell(class, at).then_some(at)
    }
}
