// SPDX-License-Identifier: GPL-2.0

//! The net effect of a batch on pages of cells. A cell that is both taken and freed within it is
//! never marked.

use core::mem::take;

use super::intents::Intents;
use crate::base::collections::Map;
use crate::base::{Damage, Error, Flush, Media, Page, Platform, Result, Run};
use crate::device::{Decode as _, Device};
use crate::format::intent::{Change, Step};
use crate::format::layout::mark_offset;
use crate::format::marks::{cells_word, Cell, Class, Mark};
use crate::space::FreeCells;
use crate::structures::directory::{Member, Splice};

#[derive(Clone, Copy, Default)]
struct PageChange {
    class: Class,
    claimed: u64,
    freed: u64,
    /// The cells that this lane has freed, once those two are all that the batch does to the page.
    returned: u64,
}

/// The lane that plans each page of cells.
pub(super) type Planners<P> = Map<P, Page, Option<u8>>;

pub(super) struct CellChanges<P: Platform>(Map<P, Page, PageChange>);

impl<P: Platform> CellChanges<P> {
    pub(super) fn new(cells: usize) -> Result<Self> {
        Map::new(cells).map(Self)
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// Sets the bit of `cell` in one of its page's two sets, where it must not be yet.
    #[inline(always)]
    fn note(
        &mut self,
        cell: Cell,
        set: impl FnOnce(&mut PageChange) -> &mut u64,
    ) -> Result<(&mut PageChange, u64)> {
        let damaged = Damage::Allocation.at(cell.at);
        let bit = cell.class.bit(cell.at).ok_or(damaged)?;
        let page = self.0.entry(cell.at.page())?;
        if page.claimed | page.freed == 0 {
            page.class = cell.class;
        }
        let same_class = page.class == cell.class;
        let set = set(page);
        if !same_class || *set & bit != 0 {
            return Err(damaged);
        }
        *set |= bit;
        Ok((page, bit))
    }

    #[inline]
    pub(super) fn claim(&mut self, cell: Cell) -> Result {
        self.note(cell, |page| &mut page.claimed).map(drop)
    }

    #[inline]
    pub(super) fn free(&mut self, cell: Cell) -> Result {
        self.note(cell, |page| &mut page.freed)
            .map(|(page, bit)| page.returned |= bit)
    }

    #[inline]
    pub(super) fn splice(&mut self, splice: &Splice) -> Result {
        if let Some(Member {
            at,
            class: Some(class),
        }) = splice.new
        {
            self.claim(Cell { class, at })?;
        }
        if let Some(Member {
            at,
            class: Some(class),
        }) = splice.old
        {
            self.free(Cell { class, at })?;
        }
        Ok(())
    }

    /// Makes this `lane` the planner of its pages, but for those that have one. `hand_over` must give
    /// its argument the changes of that lane.
    pub(super) fn share_out(
        &mut self,
        (lane, planners): (u8, &mut Planners<P>),
        mut hand_over: impl FnMut(u8, &mut dyn FnMut(&mut Self) -> Result) -> Result,
    ) -> Result {
        for (page, ours) in self.0.entries_mut() {
            let planner = *planners.entry(page)?.get_or_insert(lane);
            if planner == lane {
                continue;
            }
            hand_over(planner, &mut |other| {
                let theirs = other.0.entry(page).map_err(|_| Error::Invalid)?;
                let twice = theirs.claimed & ours.claimed | theirs.freed & ours.freed;
                if theirs.class != ours.class || twice != 0 {
                    return Err(Damage::Allocation.at(page.start()));
                }
                theirs.claimed |= take(&mut ours.claimed);
                theirs.freed |= take(&mut ours.freed);
                Ok(())
            })?;
        }
        Ok(())
    }

    pub(super) fn freed(&self) -> impl Iterator<Item = (Class, FreeCells)> + '_ {
        let pages = self
            .0
            .entries()
            .iter()
            .filter(|(_, cells)| cells.returned != 0);
        pages.map(|&(page, cells)| {
            (
                cells.class,
                FreeCells {
                    page,
                    free: cells.returned,
                },
            )
        })
    }

    pub(super) fn cancelled_entries(&self) -> u64 {
        let pages = self
            .0
            .entries()
            .iter()
            .filter(|(_, cells)| cells.freed != 0 && cells.class.holds_entries());
        pages
            .map(|(_, cells)| u64::from((cells.claimed & cells.freed).count_ones()))
            .sum()
    }

    pub(super) fn plan<M: Media>(&self, device: &Device<M, P>, intents: &mut Intents<P>) -> Result {
        for &(
            page,
            PageChange {
                class,
                claimed,
                freed,
                ..
            },
        ) in self.0.entries()
        {
            let (claimed, freed) = (claimed & !freed, freed & !claimed);
            if claimed | freed == 0 {
                continue;
            }
            let at = page.start();
            let mark = device.mark(page)?;
            let before = match mark {
                Mark::Free => 0,
                Mark::Cells { class: marked, .. } if marked == class => {
                    device.used_cells(class, page)?
                }
                _ => return Err(Damage::Allocation.at(mark_offset(page))),
            };
            if before & claimed != 0 || freed & !before != 0 {
                return Err(Damage::Allocation.at(at));
            }
            let during = before | claimed;
            let after = during & !freed;

            if mark == Mark::Free {
                device.store_cells_word(page, cells_word(during))?;
                device.media().flush(Flush::NewCellPage, at, 16)?;
            } else if claimed != 0 {
                intents.push(
                    Step::Claim,
                    Change::Cells {
                        page,
                        old: cells_word(before),
                        new: cells_word(during),
                    },
                )?;
            }
            if freed != 0 && after != 0 {
                intents.push(
                    Step::Release,
                    Change::Cells {
                        page,
                        old: cells_word(during),
                        new: cells_word(after),
                    },
                )?;
            }
            let mark_during = Mark::of_cells(class, during);
            intents.marks(device, Step::Claim, Run::one(page), mark, mark_during)?;
            intents.marks(
                device,
                Step::Release,
                Run::one(page),
                mark_during,
                Mark::of_cells(class, after),
            )?;
            if class == Class::INODE {
                intents
                    .inodes
                    .add(claimed.count_ones().into(), freed.count_ones().into());
            }
        }
        Ok(())
    }
}
