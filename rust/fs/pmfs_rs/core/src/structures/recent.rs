// SPDX-License-Identifier: GPL-2.0

//! Remembers where the pages that a file gained last are, so that most of a file that was written
//! or allocated in order is found with no walk of its map.

use crate::base::{PageIndex, Run};
use crate::format::inode::Root;

/// Pages in a row, both in the file and on the device. It must be forgotten when any page leaves.
#[derive(Clone, Copy, Default)]
pub(crate) struct Recent {
    index: PageIndex,
    run: Run,
}

impl Recent {
    /// The written pages of a file that `root` names itself, if it names several.
    #[inline(always)]
    pub(crate) fn of(root: Root) -> Self {
        Self {
            index: PageIndex(0),
            run: if root.more == 0 {
                Run::default()
            } else {
                root.run()
            },
        }
    }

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
    #[inline(always)]
    pub(crate) fn find(&self, index: PageIndex, most: u64) -> Option<Run> {
        let skip = index.0.wrapping_sub(self.index.0);
        (skip < self.run.count).then(|| self.run.split_at(skip).1.split_at(most).0)
    }
}
