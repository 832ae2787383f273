// SPDX-License-Identifier: GPL-2.0

//! The core's pivots and pool, made of the kernel's chains and memory.

use kernel::{prelude::*, sync::Arc};
use kernel_ext::lookup_hook::{Chain, Probe, Sample};
use vfs_bypass_core::pool::{self, Entry, Group};
use vfs_bypass_core::{Anchor, Pivot};

/// A chain that the candidate set and up to two pools share.
#[derive(Clone)]
pub(crate) struct SharedChain(pub(crate) Arc<Chain>);

impl SharedChain {
    /// Builds the chain for a sampled walk. Does not sleep.
    pub(crate) fn build(sample: &Sample<'_>) -> Option<Self> {
        Arc::new(sample.build()?, GFP_NOWAIT).ok().map(Self)
    }
}

impl Pivot for SharedChain {
    fn anchor(&self) -> Anchor {
        Anchor(self.0.anchor())
    }

    fn text(&self) -> &[u8] {
        self.0.text()
    }

    fn usable(&self) -> bool {
        self.0.usable()
    }
}

struct Walk<'p, 'a>(&'p mut Probe<'a>);

impl pool::Probe<SharedChain> for Walk<'_, '_> {
    fn anchor(&self) -> Anchor {
        Anchor(self.0.anchor())
    }

    fn next_byte(&self) -> u8 {
        self.0.next_byte()
    }

    fn offer(&mut self, pivot: &SharedChain, from: u32) -> u32 {
        self.0.offer(&pivot.0, from)
    }
}

/// The pivots that walks search. Once it is published it never changes.
pub(crate) struct Pool {
    groups: KVec<Group>,
    entries: KVec<Entry<SharedChain>>,
}

impl Pool {
    /// Makes an empty pool with room for `size` pivots.
    pub(crate) fn with_capacity(size: usize) -> Result<KBox<Self>> {
        let pool = Self {
            groups: KVec::with_capacity(size, GFP_KERNEL)?,
            entries: KVec::with_capacity(size, GFP_KERNEL)?,
        };
        Ok(KBox::new(pool, GFP_KERNEL)?)
    }

    /// Adds a pivot, if there is room. Does not sleep.
    pub(crate) fn add(&mut self, pivot: SharedChain) {
        let _ = self.entries.push_within_capacity(Entry::new(pivot));
    }

    /// Makes the pivots searchable.
    pub(crate) fn arrange(&mut self) {
        for group in pool::arrange(&mut self.entries) {
            // There are no more groups than entries.
            let _ = self.groups.push_within_capacity(group);
        }
    }

    /// Offers the walk the pivot that has most in common with its path.
    #[inline]
    pub(crate) fn search(&self, probe: &mut Probe<'_>) {
        #[cfg(random_offers)]
        if self.offer_at_random(probe) {
            return;
        }
        pool::search(&self.groups, &self.entries, &mut Walk(probe));
    }

    /// Makes offers that are wrong in every way, to test that the VFS does not rely on them.
    /// Returns whether to leave it at that.
    #[cfg(random_offers)]
    fn offer_at_random(&self, probe: &mut Probe<'_>) -> bool {
        use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
        use vfs_bypass_core::heat::Key;

        static DRAWS: AtomicUsize = AtomicUsize::new(0);
        let below = |limit| Key::new(Anchor(DRAWS.fetch_add(1, Relaxed)), &[]).index(limit);
        for _ in 0..below(8).unwrap_or(0) {
            if let Some(entry) = below(self.entries.len()).and_then(|at| self.entries.get(at)) {
                probe.offer(&entry.pivot().0, below(100).unwrap_or(0) as u32);
            }
        }
        below(2) == Some(0)
    }
}
