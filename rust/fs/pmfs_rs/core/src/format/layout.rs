// SPDX-License-Identifier: GPL-2.0

//! Where things are.
//!
//! The first 2 MiB hold the superblock, the first page map, the intents and the superblock's
//! replica. The rest is the pool, but for the page map at the start of each further GiB. No
//! position depends on the size of the device, so a file system can grow.

use core::ops::Range;

pub use crate::base::numbers::{CHUNK_PAGES, INODE_SIZE, LINE, PAGE};
use crate::base::{Offset, Page};

/// The pages of a group: what one page map covers.
pub const GROUP_PAGES: u64 = 1 << 18;
/// The pages at the start of a group that are outside the pool: one, then the page map.
pub const GROUP_HEADER_PAGES: u64 = 1 + GROUP_PAGES / PAGE;

/// The first page of the pool.
pub const FIRST_POOL_PAGE: Page = Page(CHUNK_PAGES);
/// The fewest pages of a file system.
pub const MIN_PAGES: u64 = FIRST_POOL_PAGE.0 + 8;
/// The most pages of a file system: 64 TiB.
pub const MAX_PAGES: u64 = 1 << 34;

/// The offset of the superblock.
pub const SUPERBLOCK: Offset = Offset(0);
/// The offset of the superblock's replica.
pub const REPLICA: Offset = FIRST_POOL_PAGE.minus(1).start();
/// The room for the intents of one batch, with their header.
pub const LOG: Range<Offset> = Page(GROUP_HEADER_PAGES).start()..REPLICA;

/// The part of the superblock that changes in use. Each field is a sealed word.
pub mod state {
    use crate::base::Offset;

    /// The first of the fields that batches change.
    pub const START: Offset = Offset(2048);
    /// The pool's pages that are marked used.
    pub const USED_PAGES: Offset = START;
    /// The inodes that are marked used.
    pub const INODES: Offset = START.plus(8);
    /// The number of the first orphan, or 0.
    pub const ORPHANS: Offset = START.plus(16);
    /// The epoch of the last writable mount.
    pub const EPOCH: Offset = START.plus(24);
    /// 1 from a writable mount to its clean end, otherwise 0.
    pub const IN_USE: Offset = START.plus(32);
    /// The offset of the [`ErrorLog`](crate::format::superblock::ErrorLog).
    pub const ERRORS: Offset = START.plus(64);
}

/// The offset of the byte that marks `page` in its group's page map.
#[inline]
pub const fn mark_offset(page: Page) -> Offset {
    let within = page.0 % GROUP_PAGES;
    page.minus(within).plus(1).start().plus(within)
}

/// The group that `page` lies in.
#[inline]
pub const fn group_of(page: Page) -> u64 {
    page.0 / GROUP_PAGES
}

/// The pool's pages in `group`, in a file system of `pages` pages.
pub fn group_pool(group: u64, pages: u64) -> Range<Page> {
    let (start, end) = (Page(group.saturating_mul(GROUP_PAGES)), Page(pages));
    let first = (start + GROUP_HEADER_PAGES).max(FIRST_POOL_PAGE);
    first.min(end)..(start + GROUP_PAGES).min(end)
}

/// Whether `page` belongs to the pool of a file system of `pages` pages.
#[inline]
pub const fn in_pool(Page(page): Page, pages: u64) -> bool {
    page >= FIRST_POOL_PAGE.0 && page < pages && page % GROUP_PAGES >= GROUP_HEADER_PAGES
}

/// How many of a file system's `pages` belong to the pool.
pub fn pool_pages(pages: u64) -> u64 {
    let whole = pages / GROUP_PAGES;
    let last = group_pool(whole, pages);
    whole
        .saturating_mul(GROUP_PAGES - GROUP_HEADER_PAGES)
        .saturating_sub(FIRST_POOL_PAGE.minus(GROUP_HEADER_PAGES).0)
        .saturating_add(last.end.since(last.start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pool_is_counted_as_it_is_laid_out() {
        for pages in [
            MIN_PAGES,
            GROUP_PAGES,
            GROUP_PAGES + 3,
            2 * GROUP_PAGES + 700,
        ] {
            let counted = (0..pages)
                .filter(|&page| in_pool(Page(page), pages))
                .count();
            assert_eq!(pool_pages(pages), counted as u64);
        }
    }

    #[test]
    fn marks_lie_in_their_group_header() {
        assert_eq!(mark_offset(Page(GROUP_PAGES - 1)), LOG.start.minus(1));
        assert_eq!(
            mark_offset(Page(GROUP_PAGES)),
            Page(GROUP_PAGES + 1).start()
        );
    }
}
