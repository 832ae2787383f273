// SPDX-License-Identifier: GPL-2.0

//! Where things are.
//!
//! The first 2 MiB hold the superblock, the first page map, the intents and the superblock's
//! replica. The rest is the pool, but for the page map at the start of each further GiB. No
//! position depends on the size of the device, so a file system can grow.

use core::ops::Range;

/// The bytes of a cache line, the unit of cells.
pub const LINE: u64 = 64;
/// The bytes of a page.
pub const PAGE: u64 = 4096;
/// The bytes of an inode.
pub const INODE_SIZE: u64 = 256;
/// The pages of a chunk: what one 2 MiB mapping covers.
pub const CHUNK_PAGES: u64 = 512;
/// The pages of a group: what one page map covers.
pub const GROUP_PAGES: u64 = 1 << 18;
/// The pages at the start of a group that are outside the pool: one, then the page map.
pub const GROUP_HEADER_PAGES: u64 = 1 + GROUP_PAGES / PAGE;

/// The first page of the pool.
pub const FIRST_POOL_PAGE: u64 = CHUNK_PAGES;
/// The fewest pages of a file system.
pub const MIN_PAGES: u64 = FIRST_POOL_PAGE + 8;
/// The most pages of a file system: 64 TiB.
pub const MAX_PAGES: u64 = 1 << 34;

/// The offset of the superblock.
pub const SUPERBLOCK: u64 = 0;
/// The offset of the superblock's replica.
pub const REPLICA: u64 = (FIRST_POOL_PAGE - 1) * PAGE;
/// The room for the intents of one batch, with their header.
pub const LOG: Range<u64> = GROUP_HEADER_PAGES * PAGE..REPLICA;

/// The part of the superblock that changes in use. Each field is a sealed word.
pub mod state {
    /// The first of the fields that batches change.
    pub const START: u64 = 2048;
    /// The pool's pages that are marked used.
    pub const USED_PAGES: u64 = START;
    /// The inodes that are marked used.
    pub const INODES: u64 = START + 8;
    /// The number of the first orphan, or 0.
    pub const ORPHANS: u64 = START + 16;
    /// The epoch of the last writable mount.
    pub const EPOCH: u64 = START + 24;
    /// 1 from a writable mount to its clean end, otherwise 0.
    pub const IN_USE: u64 = START + 32;
    /// The offset of the [`ErrorLog`](crate::format::superblock::ErrorLog).
    pub const ERRORS: u64 = START + 64;
}

/// The offset of the byte that marks `page` in its group's page map.
#[inline]
pub const fn mark_offset(page: u64) -> u64 {
    let within = page % GROUP_PAGES;
    (page - within + 1).wrapping_mul(PAGE).wrapping_add(within)
}

/// The pool's pages in `group`, in a file system of `pages` pages.
pub fn group_pool(group: u64, pages: u64) -> Range<u64> {
    let start = group.saturating_mul(GROUP_PAGES);
    let first = start
        .saturating_add(GROUP_HEADER_PAGES)
        .max(FIRST_POOL_PAGE);
    first.min(pages)..start.saturating_add(GROUP_PAGES).min(pages)
}

/// Whether `page` belongs to the pool of a file system of `pages` pages.
#[inline]
pub const fn in_pool(page: u64, pages: u64) -> bool {
    page >= FIRST_POOL_PAGE && page < pages && page % GROUP_PAGES >= GROUP_HEADER_PAGES
}

/// How many of a file system's `pages` belong to the pool.
pub fn pool_pages(pages: u64) -> u64 {
    let whole = pages / GROUP_PAGES;
    let last = group_pool(whole, pages);
    let in_whole = whole * (GROUP_PAGES - GROUP_HEADER_PAGES);
    in_whole.saturating_sub(FIRST_POOL_PAGE - GROUP_HEADER_PAGES) + (last.end - last.start)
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
            let counted = (0..pages).filter(|&page| in_pool(page, pages)).count();
            assert_eq!(pool_pages(pages), counted as u64);
        }
    }

    #[test]
    fn marks_lie_in_their_group_header() {
        assert_eq!(mark_offset(GROUP_PAGES - 1), LOG.start - 1);
        assert_eq!(mark_offset(GROUP_PAGES), (GROUP_PAGES + 1) * PAGE);
    }
}
