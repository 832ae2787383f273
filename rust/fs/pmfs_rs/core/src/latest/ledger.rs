// SPDX-License-Identifier: GPL-2.0

//! What `statfs` must count although no batch has carried it out yet.

/// The latest view's totals. It is kept under the queue's lock, which each change holds anyway.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ledger {
    /// The inodes that have been born and have not died.
    inodes: u64,
    /// The pages that queued records will free.
    queued_pages: u64,
    /// What has been left to the reaper. It also frees the orphans of earlier mounts, which are not
    /// in these counts, so they are low until those are gone.
    abandoned_inodes: u64,
    abandoned_pages: u64,
}

impl Ledger {
    pub(super) fn new(inodes: u64) -> Self {
        Self {
            inodes,
            ..Self::default()
        }
    }

    pub(crate) fn live_inodes(&self) -> u64 {
        self.inodes.saturating_sub(self.abandoned_inodes)
    }

    /// The pages that nothing uses and that the allocator has yet to get back.
    pub(crate) fn pages_due(&self) -> u64 {
        self.queued_pages.saturating_add(self.abandoned_pages)
    }

    #[inline]
    pub(super) fn note_birth(&mut self) {
        self.inodes = self.inodes.saturating_add(1);
    }

    #[inline]
    pub(super) fn note_death(&mut self) {
        self.inodes = self.inodes.saturating_sub(1);
    }

    #[inline]
    pub(super) fn note_queued(&mut self, pages: u64) {
        self.queued_pages = self.queued_pages.saturating_add(pages);
    }

    pub(crate) fn note_freed(&mut self, pages: u64) {
        self.queued_pages = self.queued_pages.saturating_sub(pages);
    }

    /// An inode with so many pages is left to the reaper.
    pub(super) fn note_abandoned(&mut self, pages: u64) {
        self.abandoned_inodes = self.abandoned_inodes.saturating_add(1);
        self.abandoned_pages = self.abandoned_pages.saturating_add(pages);
    }

    /// The reaper has queued the freeing of these.
    pub(crate) fn note_reaped(&mut self, inodes: u64, pages: u64) {
        self.abandoned_inodes = self.abandoned_inodes.saturating_sub(inodes);
        self.abandoned_pages = self.abandoned_pages.saturating_sub(pages);
    }
}
