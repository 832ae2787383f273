// SPDX-License-Identifier: GPL-2.0

//! Times single operations, with one reading of the clock for each.

use anyhow::Result;
use std::time::Instant;

/// The elapsed nanoseconds of each operation.
#[derive(Default)]
pub struct Laps(Vec<u64>);

impl Laps {
    /// Room for `count` laps, touched already so that no page fault is measured.
    pub fn with_room(count: usize) -> Self {
        let mut times = vec![1; count];
        times.clear();
        Self(times)
    }

    /// Returns what timing adds to an operation.
    pub fn overhead() -> Result<u64> {
        const LAPS: usize = 1000;
        let mut laps = Self::with_room(LAPS);
        laps.each(0..LAPS, |_| Ok(()))?;
        Ok(laps.quantile(0.5).unwrap_or(0))
    }

    /// Times `operation` on each item.
    pub fn each<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut operation: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let mut last = Instant::now();
        for item in items {
            operation(item)?;
            let now = Instant::now();
            self.0.push((now - last).as_nanos() as u64);
            last = now;
        }
        Ok(())
    }

    pub fn absorb(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Returns the least time that `share` of the laps do not exceed.
    pub fn quantile(&mut self, share: f64) -> Option<u64> {
        self.0.sort_unstable();
        let rank = (self.0.len() as f64 * share).ceil() as usize;
        self.0.get(rank.checked_sub(1)?).copied()
    }
}

#[test]
fn a_quantile_is_the_nearest_rank() {
    let mut laps = Laps((1..=10_000).rev().collect());
    assert_eq!(laps.quantile(0.999), Some(9990));
    assert_eq!(laps.quantile(1.0), Some(10_000));
    assert_eq!(Laps::default().quantile(0.5), None);
}
