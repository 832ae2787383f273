// SPDX-License-Identifier: GPL-2.0

//! The checksum of each chunk's marks, which fill one sector. Zeros there would pass for free pages.
//!
//! Each page has a random weight, and the sum is that of each mark times its weight. A weight is the
//! difference of two hashes, so the weights of a run add up in one step.

use super::word::{Salt, VALUE_MASK};
use crate::base::{Offset, Page, Run, CHUNK_PAGES};

/// The marks of `pool`, among those of its chunk. No others count.
pub fn marks_of(sector: &[u8; CHUNK_PAGES as usize], pool: Run) -> &[u8] {
    let from = sector
        .get(pool.page.in_chunk() as usize..)
        .unwrap_or_default();
    from.get(..pool.count as usize).unwrap_or_default()
}

/// Each of `marks` that differs from the one before, and how often it comes in a row.
pub fn alike(mut marks: &[u8]) -> impl Iterator<Item = (u8, u64)> + '_ {
    core::iter::from_fn(move || {
        let (&mark, before) = (marks.first()?, marks.len());
        while let Some((_, rest)) = marks
            .split_first_chunk()
            .filter(|(it, _)| **it == [mark; 8])
        {
            marks = rest;
        }
        while let Some((_, rest)) = marks.split_first().filter(|(it, _)| **it == mark) {
            marks = rest;
        }
        Some((mark, before.wrapping_sub(marks.len()) as u64))
    })
}

/// The sum of some marks, or a change to one.
#[derive(Clone, Copy, Debug, Default)]
pub struct MarkSum(pub u64);

impl MarkSum {
    /// Takes the marks of `run` from `old` to `new`.
    #[inline]
    pub fn change(&mut self, salt: Salt, run: Run, old: u8, new: u8) {
        // One round alone is nearly linear in the page, and would give neighbours the same weight.
        let hash = |page: Page| salt.mix(Offset(salt.mix(page.start(), 0) >> 29), page.0) >> 24;
        let weight = hash(run.end()).wrapping_sub(hash(run.page));
        let step = u64::from(new).wrapping_sub(old.into());
        self.0 = self.0.wrapping_add(step.wrapping_mul(weight));
    }

    /// The sum of `marks`, which are those of the pages from `first`.
    pub fn of(salt: Salt, first: Page, marks: &[u8]) -> Self {
        let (mut sum, mut page) = (Self::default(), first);
        for (mark, count) in alike(marks) {
            sum.change(salt, Run::new(page, count), 0, mark);
            page += count;
        }
        sum
    }

    /// The value of its sealed word.
    #[inline]
    pub const fn value(self) -> u64 {
        self.0 & VALUE_MASK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_sum_follows_changes_and_tells_other_marks_apart(
            changes in proptest::collection::vec((0..512usize, 1..200usize, 1..=255u8), 1..20),
            salt: u64,
        ) {
            let (salt, first) = (Salt(salt), Page(1024));
            let (mut marks, mut sum) = ([0; 512], MarkSum::default());
            for (at, len, new) in changes {
                for (page, mark) in marks.iter_mut().enumerate().skip(at).take(len) {
                    sum.change(salt, Run::one(first + page as u64), *mark, new);
                    *mark = new;
                }
            }
            assert_eq!(sum.value(), MarkSum::of(salt, first, &marks).value());
            assert_ne!(sum.value(), MarkSum::of(salt, first, &[0; 512]).value());
            assert_ne!(sum.value(), MarkSum::of(salt, first + 512, &marks).value());
        }
    }
}
