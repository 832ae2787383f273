// SPDX-License-Identifier: GPL-2.0

//! The explorer's share of `make test`.

use anyhow::Result;
use pmfs_explorer::campaign::{self, Depth};

#[test]
fn no_power_cut_breaks_a_promise() -> Result<()> {
    let tally = campaign::run_to(Depth::Quick, 0, 2)?;
    assert!(
        tally.images.len() >= 50_000 && !tally.recut.is_empty(),
        "{tally}"
    );
    Ok(())
}

#[test]
fn every_dropped_barrier_and_swapped_step_is_caught() -> Result<()> {
    campaign::test_the_tester()
}
