// SPDX-License-Identifier: GPL-2.0

//! Remembers where the pages that a file gained last are, so that most of a file that was written
//! or allocated in order is found with no walk of its map.

use crate::base::{PageIndex, Run};

/// Pages in a row, both in the file and on the device. It must be forgotten when any page leaves.
#[derive(Clone, Copy, Default)]
pub(crate) struct Recent {
    index: PageIndex,
    run: Run,
}

impl Recent {
    /// Notes that `run` now holds the file's pages from `index`.
    #[inline]
    pub(crate) fn add(&mut self, index: PageIndex, run: Run) {
        if (self.index + self.run.count, self.run.end()) == (index, run.page) {
            self.run.extend(run.count);
        } else {
            *self = Self { index, run };
        }
    }

    #[inline]
    pub(crate) fn forget(&mut self) {
        self.run.count = 0;
    }

    /// Page `index` of the file and at most `most - 1` after it, if it is among these.
    #[inline]
    pub(crate) fn find(&self, index: PageIndex, most: u64) -> Option<Run> {
        let skip = index.0.wrapping_sub(self.index.0);
        (skip < self.run.count).then(|| self.run.split_at(skip).1.split_at(most).0)
    }
}
