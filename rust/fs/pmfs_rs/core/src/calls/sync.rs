// SPDX-License-Identifier: GPL-2.0

//! Makes changes durable.

use super::context::Calls;
use crate::base::{Media, Platform, Result};
use crate::commit::Committer;
use crate::latest::Handle;

impl<M: Media, P: Platform> Calls<M, P> {
    /// Makes everything durable.
    pub fn sync(&self) -> Result {
        self.begin_read()?;
        self.committer.commit_all(&self.latest)?;
        self.committer.settle(&self.latest, false)
    }

    /// Makes an inode, its data and the path to it durable; with `data_only`, perhaps not its times.
    pub fn fsync(&self, inode: &Handle<P>, data_only: bool) -> Result {
        self.begin_read()?;
        let fenced = self
            .committer
            .commit_inode(&self.latest, &inode.inode, data_only)?;
        self.committer.settle(&self.latest, fenced)
    }

    /// Whether a power cut now could lose the file, its size or any of its pages.
    pub fn needs_sync(&self, inode: &Handle<P>) -> bool {
        Committer::batch_of(&self.latest, &inode.inode, true) > self.committer.committed()
    }

    /// Ends the open batch here, without committing it.
    pub fn close_batch(&self) {
        self.latest.queue.close();
    }

    /// Commits the batches that have been closed, and leaves the open one to grow.
    pub fn commit_closed(&self) -> Result {
        self.committer.commit_closed(&self.latest)
    }
}
