// SPDX-License-Identifier: GPL-2.0

//! Divides the device among the CPUs, so that each has free space and shards of the inode cache of its own.
//! The division exists only in memory, and may differ from one mount to the next.

use core::num::{NonZeroU64, NonZeroUsize};
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::{Page, CHUNK_PAGES};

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
    /// The chunks that the device was mounted with.
    chunks: u64,
}

impl Regions {
    pub(crate) fn new(pages: u64, cpus: usize) -> Self {
        let chunks = pages.div_ceil(CHUNK_PAGES);
        let count = (cpus as u64).min(chunks / FEWEST_CHUNKS).clamp(1, MOST);
        let each = chunks.checked_div(count).unwrap_or(chunks);
        Self {
            count: NonZeroUsize::new(count as usize).unwrap_or(NonZeroUsize::MIN),
            pages: NonZeroU64::new(each.saturating_mul(CHUNK_PAGES)).unwrap_or(NonZeroU64::MIN),
            chunks,
        }
    }

    /// The region of `page`, or the last if it lies past the end.
    #[inline]
    pub(crate) fn of(&self, page: Page) -> usize {
        ((page.0 / self.pages) as usize).min(self.last())
    }

    /// The last region, which also has whatever the mount adds to the file system.
    #[inline]
    pub(crate) fn last(&self) -> usize {
        self.count.get().wrapping_sub(1)
    }

    pub(crate) fn chunks(&self, region: usize) -> Range<u64> {
        let each = self.pages.get() / CHUNK_PAGES;
        let first = each.saturating_mul(region as u64);
        if region.wrapping_add(1) == self.count.get() {
            first..self.chunks
        } else {
            first..first.saturating_add(each)
        }
    }

    /// Every region, starting with `home`. The highest bit of the number changes first, so CPUs
    /// with neighbouring homes stay apart for as long as they can.
    #[inline]
    pub(crate) fn from(&self, home: usize) -> impl Iterator<Item = usize> {
        let count = self.count.get();
        let bits = count.next_power_of_two().trailing_zeros();
        let steps = (0..1usize << bits).map(move |step| step.reverse_bits().rotate_left(bits));
        let regions = steps.map(move |step| home ^ step);
        regions.filter(move |&region| region < count)
    }
}

/// Some regions, at first all. It is written only when it changes, so every CPU can keep a copy of
/// its cache line.
pub(crate) struct RegionSet(AtomicU64);

impl Default for RegionSet {
    fn default() -> Self {
        Self(AtomicU64::new(u64::MAX))
    }
}

impl RegionSet {
    pub(crate) fn empty() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline]
    pub(crate) fn contains(&self, region: usize) -> bool {
        self.0.load(Relaxed).wrapping_shr(region as u32) & 1 != 0
    }

    /// One thread at a time may call this for a region.
    #[inline]
    pub(crate) fn set(&self, region: usize, belongs: bool) {
        if self.contains(region) != belongs {
            self.0.fetch_xor(1u64.wrapping_shl(region as u32), Relaxed);
        }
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
            for region in 0..regions.count.get() {
                let Range { start, end } = regions.chunks(region);
                assert!(start == next && start < end);
                assert_eq!(regions.of(Page::of_chunk(start)), region);
                assert_eq!(regions.of(Page::of_chunk(end).minus(1)), region);
                next = end;
            }
            assert_eq!(next, pages.div_ceil(CHUNK_PAGES));
        }
    }

    #[test]
    fn every_region_is_reached_once_from_any_home() {
        for count in 1..=64 {
            for home in 0..count {
                let mut order: std::vec::Vec<_> = Regions::new(1 << 22, count).from(home).collect();
                assert_eq!(order[0], home);
                order.sort();
                assert!(order.into_iter().eq(0..count));
            }
        }
    }

    #[test]
    fn four_busy_cpus_of_many_stay_apart_until_the_device_is_full() {
        let regions = Regions::new(1 << 22, 64);
        for home in 0..4 {
            assert!(regions.from(home).take(16).all(|region| region % 4 == home));
        }
    }
}
