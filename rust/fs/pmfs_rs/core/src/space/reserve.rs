// SPDX-License-Identifier: GPL-2.0

//! The last free pages, and who may have them.
//!
//! A change writes its new cell before a batch frees the old one, so even one that leaves no more
//! behind than it found needs room. A few *hidden* pages are kept for those. While any of them is
//! in use, growth gets no cell either, so the spare cells of that page stay for further renames.

/// Enough to copy the longest attributes above [`FOR_SWAPS`].
const MOST_HIDDEN: u64 = 96;
/// A small device hides one page in this many.
const HIDDEN_SHARE: u64 = 64;
/// Enough for a page of each size of entry, several times over.
pub(super) const FOR_SWAPS: u64 = 16;
pub(super) const FOR_SPLITS: u64 = 1;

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
    /// It is a node without which pages cannot be freed, so one page serves for ever.
    Split,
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
        let hidden = (pool_pages / HIDDEN_SHARE)
            .saturating_add(FOR_SPLITS)
            .min(MOST_HIDDEN);
        Self { for_root, hidden }
    }

    pub(super) fn total(&self) -> u64 {
        self.for_root.saturating_add(self.hidden)
    }
}
