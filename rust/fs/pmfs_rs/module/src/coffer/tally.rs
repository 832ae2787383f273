// SPDX-License-Identifier: GPL-2.0

//! What the coffers of a mount have in common, and what is counted of them.

use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use kernel::fmt;
use kernel::prelude::*;
use kernel::sync::Arc;
use pmfs_core::coffer::loan::Reason;

use crate::threads::Bells;

#[derive(Clone, Copy)]
pub(super) enum Count {
    Loans,
    Refusals,
    /// Calls that borrowers have served.
    Served,
    /// Operations of the kernel on the contents of coffers.
    KernelOperations,
    /// Recalls that found a call under way to the end of their wait.
    Forced,
}

const COUNTS: [&str; 5] = [
    "loans",
    "refused_loans",
    "served_calls",
    "kernel_operations",
    "forced_recalls",
];

pub(crate) struct Lending {
    /// Those of the threads that all coffers share.
    pub(super) bells: Arc<Bells>,
    /// How many are lent.
    pub(super) lent: AtomicUsize,
    counts: [AtomicU64; COUNTS.len()],
    recalls: [AtomicU64; Reason::ALL.len()],
}

impl Lending {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let lending = Self {
            bells: Bells::new()?,
            lent: AtomicUsize::new(0),
            counts: Default::default(),
            recalls: Default::default(),
        };
        Ok(Arc::new(lending, GFP_KERNEL)?)
    }

    /// Has the persister of the coffers look at the persist interval again.
    pub(crate) fn ring(&self) {
        self.bells.persister.ring();
    }

    #[inline]
    pub(crate) fn has_loans(&self) -> bool {
        self.lent.load(core::sync::atomic::Ordering::SeqCst) != 0
    }

    pub(super) fn add(&self, count: Count, amount: u64) {
        self.counts
            .get(count as usize)
            .map(|count| count.fetch_add(amount, Relaxed));
    }

    pub(super) fn note_recall(&self, reason: Reason) {
        self.recalls
            .get(reason as usize)
            .map(|count| count.fetch_add(1, Relaxed));
    }

    /// Prints a line with the name and the value of each count.
    pub(crate) fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, count) in COUNTS.iter().zip(&self.counts) {
            writeln!(f, "coffer_{name} {}", count.load(Relaxed))?;
        }
        for ((_, name), count) in Reason::ALL.iter().zip(&self.recalls) {
            writeln!(f, "coffer_recalls_{name} {}", count.load(Relaxed))?;
        }
        Ok(())
    }
}
