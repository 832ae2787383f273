// SPDX-License-Identifier: GPL-2.0

//! Stops asking whether names exist when nearly all of them do.
//!
//! A name that is present and about to be opened or entered needs its dentry anyway, so the peek
//! was wasted. One that is absent saves several times what a wasted peek costs.

use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// How many wasted peeks one useful peek pays for.
pub const PAYOFF: u8 = 8;
/// The debt, in wasted peeks, at which peeking stops.
pub const DEBT_LIMIT: u8 = 32;
/// While it is stopped, one miss in this many is still tried, to notice a change of workload.
pub const TRIAL_INTERVAL: u8 = 16;

/// The recent record of one CPU. Updates may race; a lost one only delays a decision.
#[derive(Default)]
pub struct Backoff {
    debt: AtomicU8,
    passed_over: AtomicU8,
}

impl Backoff {
    /// Returns whether to peek at this miss.
    #[inline]
    pub fn worth_trying(&self) -> bool {
        if self.debt.load(Relaxed) < DEBT_LIMIT {
            return true;
        }
        let passed_over = self.passed_over.load(Relaxed).wrapping_add(1) % TRIAL_INTERVAL;
        self.passed_over.store(passed_over, Relaxed);
        passed_over == 0
    }

    /// Records what a peek found.
    #[inline]
    pub fn record(&self, present: bool) {
        let debt = self.debt.load(Relaxed);
        let debt = if present {
            debt.saturating_add(1).min(DEBT_LIMIT)
        } else {
            debt.saturating_sub(PAYOFF)
        };
        self.debt.store(debt, Relaxed);
    }
}
