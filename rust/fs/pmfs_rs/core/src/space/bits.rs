// SPDX-License-Identifier: GPL-2.0

//! Sets of free pages and of chunks.

use core::ops::Range;

use crate::base::{Platform, Result, CHUNK_PAGES};

/// Some of the pages of one chunk, by their position in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PageSet([u64; CHUNK_PAGES as usize / 64]);

/// `count` bits from bit `first`, where `count` is from 1 to `64 - first`.
const fn mask(first: u64, count: u64) -> u64 {
    u64::MAX >> 64u64.wrapping_sub(count) << first
}

impl PageSet {
    pub(super) const ALL: Self = Self([u64::MAX; CHUNK_PAGES as usize / 64]);

    pub(super) fn count(&self) -> u64 {
        self.0.iter().map(|word| u64::from(word.count_ones())).sum()
    }

    pub(super) fn is_all(&self) -> bool {
        self.0.iter().all(|&word| word == u64::MAX)
    }

    pub(super) fn first(&self) -> Option<u64> {
        let (index, word) = self.0.iter().enumerate().find(|(_, &word)| word != 0)?;
        Some(((index as u64) << 6) | u64::from(word.trailing_zeros()))
    }

    /// Removes up to `want` pages in a row from `first`, and returns how many.
    pub(super) fn take(&mut self, first: u64, want: u64) -> u64 {
        if let Some(word) = self.0.get_mut(first as usize / 64).filter(|_| want == 1) {
            let count = (*word >> (first % 64)) & 1;
            *word &= !(1 << (first % 64));
            return count;
        }
        let mut next = first;
        while let Some(word) = self.0.get_mut(next as usize / 64) {
            let free = u64::from((*word >> (next % 64)).trailing_ones());
            let count = free.min(want.wrapping_sub(next.wrapping_sub(first)));
            if count == 0 {
                break;
            }
            *word &= !mask(next % 64, count);
            next = next.wrapping_add(count);
        }
        next.wrapping_sub(first)
    }

    /// Adds `count` pages from `first`.
    pub(super) fn put(&mut self, first: u64, count: u64) {
        let (mut next, end) = (first, first.saturating_add(count));
        while let Some(word) = self.0.get_mut(next as usize / 64).filter(|_| next < end) {
            let count = 64u64.wrapping_sub(next % 64).min(end.wrapping_sub(next));
            *word |= mask(next % 64, count);
            next = next.wrapping_add(count);
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.0
            .iter_mut()
            .zip(other.0)
            .for_each(|(word, other)| *word |= other);
    }
}

/// Some of the chunks of a region.
pub(super) struct ChunkSet<P: Platform> {
    words: P::Slice<u64>,
    /// The chunk of the first bit.
    first: u64,
    /// No earlier word has a bit set.
    lowest: usize,
    count: u64,
}

impl<P: Platform> ChunkSet<P> {
    pub(super) fn new(region: &Range<u64>) -> Result<Self> {
        // Whole cache lines, so that two regions' words share none.
        let len = region
            .end
            .saturating_sub(region.start)
            .div_ceil(64)
            .next_multiple_of(8) as usize;
        Ok(Self {
            words: P::slice(len, || Ok(0))?,
            first: region.start,
            lowest: len,
            count: 0,
        })
    }

    /// Makes room for the chunks below `end`.
    pub(super) fn widen(&mut self, end: u64) -> Result {
        let mut words = Self::new(&(self.first..end))?.words;
        if let Some(front) = words.get_mut(..self.words.len()) {
            front.copy_from_slice(&self.words);
            self.words = words;
        }
        Ok(())
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    /// The word that stands for `chunk`, and its bit.
    fn place(&self, chunk: u64) -> (usize, u64) {
        let position = chunk.wrapping_sub(self.first);
        (position as usize / 64, 1 << (position % 64))
    }

    pub(super) fn contains(&self, chunk: u64) -> bool {
        let (index, bit) = self.place(chunk);
        self.words.get(index).is_some_and(|word| word & bit != 0)
    }

    pub(super) fn insert(&mut self, chunk: u64) {
        let (index, bit) = self.place(chunk);
        if let Some(word) = self.words.get_mut(index).filter(|word| **word & bit == 0) {
            *word |= bit;
            self.lowest = self.lowest.min(index);
            self.count = self.count.wrapping_add(1);
        }
    }

    /// Tells whether it had `chunk`.
    pub(super) fn remove(&mut self, chunk: u64) -> bool {
        let (index, bit) = self.place(chunk);
        let Some(word) = self.words.get_mut(index).filter(|word| **word & bit != 0) else {
            return false;
        };
        *word &= !bit;
        self.count = self.count.wrapping_sub(1);
        true
    }

    pub(super) fn take_lowest(&mut self) -> Option<u64> {
        loop {
            let word = self.words.get_mut(self.lowest)?;
            if *word != 0 {
                let bit = word.trailing_zeros();
                *word &= word.wrapping_sub(1);
                self.count = self.count.wrapping_sub(1);
                let position = ((self.lowest as u64) << 6) | u64::from(bit);
                return Some(self.first.saturating_add(position));
            }
            self.lowest = self.lowest.wrapping_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_crosses_words_and_stops_at_a_used_page() {
        let mut pages = PageSet::default();
        pages.put(60, 140);
        pages.put(201, 311);
        assert_eq!((pages.first(), pages.count()), (Some(60), 451));
        assert_eq!(pages.take(60, 10), 10);
        assert_eq!(pages.take(70, 512), 130);
        assert_eq!(pages.take(200, 512), 0);
        assert_eq!(pages.take(201, 512), 311);
        assert_eq!(pages, PageSet::default());
    }
}
