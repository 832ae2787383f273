// SPDX-License-Identifier: GPL-2.0

//! Where things are.
//!
//! The first 2 MiB hold the superblock, the first page map with its sums, the intents, the notes and the
//! superblock's replica. The rest is the pool, but for the sums and the page map at the start of each
//! further GiB. No position depends on the size of the device, so a file system can grow.

use core::ops::Range;

pub use crate::base::numbers::{CHUNK_PAGES, INODE_SIZE, LINE, PAGE};
use crate::base::{Offset, Page, Run};

/// The pages of a group: what one page map covers.
pub const GROUP_PAGES: u64 = 1 << 18;
/// The pages at the start of a group that are outside the pool: its sums, then its page map.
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
/// The offset of the [signature](super::superblock::SIGNATURE).
pub const SIGNATURE: Offset = Offset(0x3f8);
/// The sums of the first group, whose first page is taken.
const FIRST_SUMS: Offset = REPLICA.minus(PAGE);
/// The room for the intents of one batch, with their header, and for the notes of the next.
pub const LOG: Range<Offset> = Page(GROUP_HEADER_PAGES).start()..FIRST_SUMS;
/// The part of it that has the [notes](super::note). In version 1 the intents have all.
pub const NOTES: Range<Offset> = LOG.start.plus(1 << 20)..LOG.end;

/// The part of the superblock that changes in use. Each field is a sealed word.
pub mod state {
    use crate::base::Offset;

    /// The first of the fields.
    pub const START: Offset = Offset(2048);
    /// Where version 1 has [`USED_PAGES`]. Some counts there pass for the magic number of Xenix.
    pub const OLD_USED_PAGES: Offset = START;
    /// The inodes that are marked used.
    pub const INODES: Offset = START.plus(8);
    /// The number of the first orphan, or 0.
    pub const ORPHANS: Offset = START.plus(16);
    /// How many writable mounts there have been.
    pub const MOUNTS: Offset = START.plus(24);
    /// 1 from a writable mount to its clean end, otherwise 0.
    pub const IN_USE: Offset = START.plus(32);
    /// The first chunk that may still have structures of version 1, or 0 if none has.
    pub const UPGRADE: Offset = START.plus(40);
    /// The pool's pages that are marked used.
    pub const USED_PAGES: Offset = START.plus(48);
    /// The offset of the [`ErrorLog`](crate::format::superblock::ErrorLog).
    pub const ERRORS: Offset = START.plus(64);
}

/// The offset of the byte that marks `page` in its group's page map.
#[inline]
pub const fn mark_offset(page: Page) -> Offset {
    let within = page.0 % GROUP_PAGES;
    Offset(Page(page.0 ^ within | 1).start().0.saturating_add(within))
}

/// The offset of the sealed word that holds the [sum](super::sums) of `chunk`.
#[inline]
pub const fn sum_offset(chunk: u64) -> Offset {
    let within = chunk % (GROUP_PAGES / CHUNK_PAGES);
    match chunk.wrapping_sub(within) {
        0 => FIRST_SUMS,
        first => Page::of_chunk(first).start(),
    }
    .plus_words(within)
}

/// Whether `at` lies among the sums of a file system of `pages` pages.
pub fn holds_sums(at: Offset, pages: u64) -> bool {
    let page = at.page();
    page.0 < pages && page == sum_offset(page.chunk()).page()
}

/// The pool's pages in `chunk`, in a file system of `pages` pages.
pub fn chunk_pool(chunk: u64, pages: u64) -> Run {
    let start = Page::of_chunk(chunk);
    let pool = group_pool(group_of(start), pages);
    let first = pool.start.max(start);
    Run::new(first, pool.end.min(start + CHUNK_PAGES).since(first))
}

/// Each chunk that has pages of that pool, with those pages.
pub fn pooled_chunks(pages: u64) -> impl Iterator<Item = (u64, Run)> {
    let chunks =
        (0..pages.div_ceil(CHUNK_PAGES)).map(move |chunk| (chunk, chunk_pool(chunk, pages)));
    chunks.filter(|(_, pool)| pool.count != 0)
}

/// Whether all of `run`, which is not empty, belongs to that pool.
#[inline]
pub const fn run_in_pool(run: Run, pages: u64) -> bool {
    let last = run.end().minus(1);
    in_pool(run.page, pages) && last.0 < pages && group_of(run.page) == group_of(last)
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
    // One comparison does for both ends, as no file system is too small to have a pool.
    page.wrapping_sub(FIRST_POOL_PAGE.0) < pages.wrapping_sub(FIRST_POOL_PAGE.0)
        && page % GROUP_PAGES >= GROUP_HEADER_PAGES
}

/// [`in_pool`] for the page that holds the cache line with this number.
#[inline(always)]
pub const fn line_in_pool(line: u64, pages: u64) -> bool {
    const LINES: u64 = PAGE / LINE;
    let pooled = pages.wrapping_sub(FIRST_POOL_PAGE.0).wrapping_mul(LINES);
    line % (GROUP_PAGES * LINES) >= GROUP_HEADER_PAGES * LINES
        && line.wrapping_sub(FIRST_POOL_PAGE.0 * LINES) < pooled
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
    fn a_line_is_in_the_pool_just_if_its_page_is() {
        for pages in [MIN_PAGES, GROUP_PAGES + 100, MAX_PAGES] {
            for edge in [
                0,
                FIRST_POOL_PAGE.0,
                GROUP_PAGES + GROUP_HEADER_PAGES,
                pages,
                1 << 57,
            ] {
                for line in (edge * 64).saturating_sub(65)..edge * 64 + 65 {
                    let page = line / 64;
                    let is_in = (FIRST_POOL_PAGE.0..pages).contains(&page)
                        && page % GROUP_PAGES >= GROUP_HEADER_PAGES;
                    assert_eq!(
                        [line_in_pool(line, pages), in_pool(Page(page), pages)],
                        [is_in; 2]
                    );
                }
            }
        }
    }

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
