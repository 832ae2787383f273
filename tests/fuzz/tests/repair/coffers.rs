// SPDX-License-Identifier: GPL-2.0

//! The coffers' share of the fuzzer.

use std::collections::BTreeMap;

use pmfs_fuzz::coffer;

#[test]
fn nothing_that_a_borrower_leaves_gets_out_of_its_coffer() {
    let mut outcomes = BTreeMap::new();
    for seed in 0..2000 {
        let outcome = std::panic::catch_unwind(|| coffer::run(seed));
        let replay = |_| panic!("replay: vm/enter cargo run -p pmfs_fuzz -- {seed} 1 --coffers");
        *outcomes.entry(outcome.unwrap_or_else(replay)).or_insert(0) += 1;
    }
    let common = outcomes.values().filter(|&&count| count > 50);
    assert_eq!(common.count(), 5, "{outcomes:?}");
}
