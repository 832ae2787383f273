// SPDX-License-Identifier: GPL-2.0

//! The steps that check the allocation marks, and by them find the inodes.

use super::abi::stage;
use super::step::{count, require, Step};
use crate::base::{Damage, Media, Page, Platform, Result, Run, CHUNK_PAGES};
use crate::device::{Age, Decode as _};
use crate::format::layout;
use crate::format::marks::{Class, Mark};
use crate::format::sums::{alike, marks_of, MarkSum};

impl<M: Media, P: Platform> Step<'_, M, P> {
    fn leave_chunk(&mut self) {
        self.cursor.stage = stage::MARKS;
        count(&mut self.cursor.chunk);
    }

    /// Checks the marks of one chunk against their sum.
    #[inline(never)]
    pub(super) fn marks(&mut self) -> Result {
        let (device, chunk) = (self.device, self.cursor.chunk);
        let pool = layout::chunk_pool(chunk, device.pages());
        if Page::of_chunk(chunk).0 >= device.pages() {
            self.cursor.stage = stage::TOTALS;
            return Ok(());
        } else if pool.count == 0 {
            self.leave_chunk();
            return Ok(());
        }
        (self.cursor.stage, self.cursor.page) = (stage::CELLS, pool.page.0);
        // First, since an upgrade writes the sums before it says so.
        let (has_sum, mut sector) = (device.age() != Age::Version1, [0; CHUNK_PAGES as usize]);
        device.marks(chunk, &mut sector)?;
        let (marks, damaged) = (
            marks_of(&sector, pool),
            Damage::Allocation.at(layout::mark_offset(pool.page)),
        );
        if has_sum {
            let sum = MarkSum::of(device.salt(), pool.page, marks).value();
            require(device.sum(chunk)? == sum, damaged)?;
        }
        let (mut page, mut has_cells) = (pool.page, false);
        for (byte, pages) in alike(marks) {
            let (mark, weight) = (
                Mark::decode(byte).ok_or(damaged)?,
                self.weight(Run::new(page, pages)),
            );
            let balance = &mut self.cursor.balance;
            match mark {
                Mark::Free => {}
                Mark::Whole => balance.space = balance.space.wrapping_sub(weight),
                Mark::Shared(owners) => {
                    balance.space = balance
                        .space
                        .wrapping_sub(weight.wrapping_mul(owners.into()))
                }
                Mark::Cells { .. } => has_cells = true,
            }
            if mark != Mark::Free {
                balance.marked_pages = balance.marked_pages.wrapping_add(pages);
            }
            page += pages;
        }
        if !has_cells {
            self.leave_chunk();
        }
        // The kernel would refuse a whole page for one bad sector, even one that has nothing yet.
        let is_first =
            pool.page == layout::group_pool(layout::group_of(pool.page), device.pages()).start;
        if is_first {
            self.read_page(layout::sum_offset(chunk).page())?;
        }
        match layout::mark_offset(pool.page) {
            at if is_first || at.in_page() == 0 => self.read_page(at.page()),
            _ => Ok(()),
        }
    }

    /// Checks the chunk's next page of cells. One whose mark is damaged has been told of.
    #[inline(never)]
    pub(super) fn cells(&mut self) -> Result {
        let device = self.device;
        let pool = layout::chunk_pool(self.cursor.chunk, device.pages());
        let mut pages = Page(self.cursor.page).max(pool.page).up_to(pool.end());
        let found = pages.find_map(|page| match device.mark(page) {
            Ok(mark @ Mark::Cells { class, .. }) => Some((page, mark, class)),
            _ => None,
        });
        let Some((page, mark, class)) = found else {
            self.leave_chunk();
            return Ok(());
        };
        self.cursor.page = (page + 1).0;
        count(&mut self.cursor.progress.pages);
        let used = device.used_cells(class, page)?;
        for index in (0..class.cells()).filter(|index| (used >> index) & 1 != 0) {
            let weight = self.weight_of(class.cell(page, index).0);
            let balance = &mut self.cursor.balance;
            match class {
                Class::INODE => count(&mut balance.marked_inodes),
                _ => balance.space = balance.space.wrapping_sub(weight),
            }
        }
        if class == Class::INODE {
            (self.cursor.stage, self.cursor.inodes) = (stage::INODES, used);
        }
        let is_right = mark == Mark::of_cells(class, used);
        require(is_right, Damage::Allocation.at(layout::mark_offset(page)))?;
        // The kernel would refuse all of it for one bad sector.
        self.read_page(page)
    }
}
