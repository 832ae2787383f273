// SPDX-License-Identifier: GPL-2.0

//! The last free pages, and who may have them.
//!
//! A change writes its new cell before a batch frees the old one, so even one that leaves no more
//! behind than it found needs room. A few *hidden* pages are kept for those. While any of them is
//! in use, growth gets no cell either, so the spare cells of that page stay for further renames.

use super::{Allocator, Run};
use crate::{Error, Media, Platform, Result};

/// Enough to copy the longest attributes above [`FOR_SWAPS`].
const MOST_HIDDEN: u64 = 96;
/// A small device hides one page in this many.
const HIDDEN_SHARE: u64 = 64;
/// Enough for a page of each size of entry, several times over.
const FOR_SWAPS: u64 = 16;

/// What some space is for.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    Growth,
    /// It takes the place of something smaller.
    Larger,
    /// It takes the place of something that is no smaller.
    Smaller,
    /// It takes the place of a cell of its own class, so a page for each class serves for ever.
    Swap,
}

/// The pages that are kept back.
#[derive(Clone, Copy)]
pub(crate) struct Reserve {
    pub(crate) for_root: u64,
    /// `statfs` does not show these.
    pub(crate) hidden: u64,
}

impl Reserve {
    pub(super) fn new(pool_pages: u64, for_root: u64) -> Self {
        let hidden = (pool_pages / HIDDEN_SHARE).min(MOST_HIDDEN);
        Self { for_root, hidden }
    }

    pub(super) fn total(&self) -> u64 {
        self.for_root.saturating_add(self.hidden)
    }
}

impl<M: Media, P: Platform> Allocator<'_, M, P> {
    /// The pages that the caller must leave free.
    fn floor(&self) -> u64 {
        let Reserve { for_root, hidden } = self.space.reserve;
        let for_swaps = (hidden / 2).min(FOR_SWAPS);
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
            Need::Swap => 0,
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
    pub(super) fn shortfall(&self) -> u64 {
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
    pub(super) fn within_allowance(&self, run: Run) -> Result<Run> {
        let excess = self.shortfall().min(run.count);
        if excess == 0 {
            return Ok(run);
        }
        let kept = Run {
            count: run.count - excess,
            ..run
        };
        let tail = Run {
            page: kept.end(),
            count: excess,
        };
        self.space.give([tail], [])?;
        (kept.count != 0).then_some(kept).ok_or(Error::NoSpace)
    }
}
