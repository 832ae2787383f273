// SPDX-License-Identifier: GPL-2.0

//! Divides the device among the CPUs, so that each has free space and inode-table shards of its own.
//! The division exists only in memory, and may differ from one mount to the next.

use core::num::{NonZeroU64, NonZeroUsize};
use core::ops::Range;

use crate::format::layout::CHUNK_PAGES;

/// A set of regions is one word. Further CPUs share them.
const MOST: u64 = u64::BITS as u64;
/// A smaller region would be used up at once.
const FEWEST_CHUNKS: u64 = 8;

/// Rows of chunks of one length. The last also has those that are left over.
#[derive(Clone, Copy)]
pub(crate) struct Regions {
    pub(crate) count: NonZeroUsize,
    /// The pages of each.
    pages: NonZeroU64,
    /// The chunks of the device.
    chunks: u64,
}

impl Regions {
    pub(crate) fn new(pages: u64, cpus: usize) -> Self {
        let chunks = pages.div_ceil(CHUNK_PAGES);
        let count = (cpus as u64).min(chunks / FEWEST_CHUNKS).clamp(1, MOST);
        Self {
            count: NonZeroUsize::new(count as usize).unwrap_or(NonZeroUsize::MIN),
            pages: NonZeroU64::new(chunks / count * CHUNK_PAGES).unwrap_or(NonZeroU64::MIN),
            chunks,
        }
    }

    /// The region of `page`, or the last if it lies past the end.
    #[inline]
    pub(crate) fn of(&self, page: u64) -> usize {
        ((page / self.pages) as usize).min(self.count.get() - 1)
    }

    pub(crate) fn chunks(&self, region: usize) -> Range<u64> {
        let each = self.pages.get() / CHUNK_PAGES;
        let first = region as u64 * each;
        if region + 1 == self.count.get() {
            first..self.chunks
        } else {
            first..first + each
        }
    }

    /// Every region, starting with `home`.
    #[inline]
    pub(crate) fn from(&self, home: usize) -> impl Iterator<Item = usize> {
        (home..self.count.get()).chain(0..home)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn each_page_lies_in_the_one_region_that_claims_it(pages in 1..1u64 << 22, cpus in 0..200usize) {
            let regions = Regions::new(pages, cpus);
            let mut next = 0;
            for region in regions.from(0) {
                let Range { start, end } = regions.chunks(region);
                assert!(start == next && start < end);
                assert_eq!(regions.of(start * CHUNK_PAGES), region);
                assert_eq!(regions.of(end * CHUNK_PAGES - 1), region);
                next = end;
            }
            assert_eq!(next, pages.div_ceil(CHUNK_PAGES));
        }
    }
}
