// SPDX-License-Identifier: GPL-2.0

//! Random scripts: the core answers each call as the model does, shows the same tree all along and
//! after a remount, passes fsck, and gives all its space back.

use pmfs_explorer::model::Model;
use pmfs_explorer::random::{cloning_script, node_sharing_script, script, Scale};
use pmfs_explorer::tag::Tag;
use pmfs_explorer::workload::Workload;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` override these. A workload shrinks itself.
fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn follows_the_model(pool: u64, scale: Scale, len: usize, seed: u64) -> Result<(), TestCaseError> {
    check(
        pool,
        script(&Model::empty(Tag::default()), scale, len, seed),
        seed,
    )
}

fn clones_follow_the_model(
    pool: u64,
    scale: Scale,
    len: usize,
    seed: u64,
) -> Result<(), TestCaseError> {
    let script = cloning_script(&Model::empty(Tag::default()), scale, len, seed);
    // The model does not know how far a copy gets on a full device.
    check(
        pool,
        if pool < 1000 {
            script.replace("copy ", "clone ")
        } else {
            script
        },
        seed,
    )
}

fn check(pool: u64, script: String, seed: u64) -> Result<(), TestCaseError> {
    let workload = Workload {
        seed,
        ..Workload::new(pool, "", script)
    };
    let checked = workload.check(None);
    checked.map_err(|error| TestCaseError::fail(error.to_string()))
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn small_trees_follow_the_model(len in 1..150usize, seed: u64) {
        follows_the_model(1000, Scale::Small, len, seed)?;
    }

    #[test]
    fn small_clones_follow_the_model(len in 1..150usize, seed: u64) {
        clones_follow_the_model(2000, Scale::Small, len, seed)?;
    }

    #[test]
    fn clones_on_a_device_that_fills_follow_the_model(pool in 8..48u64, seed: u64) {
        clones_follow_the_model(pool, Scale::Small, 100, seed)?;
    }

    #[test]
    fn a_device_that_fills_follows_the_model(pool in 8..48u64, seed: u64) {
        follows_the_model(pool, Scale::Small, 100, seed)?;
    }
}

proptest! {
    #![proptest_config(config(12))]

    #[test]
    fn large_directories_and_files_follow_the_model(pool in 600..9000u64, seed: u64) {
        follows_the_model(pool, Scale::Large, 120, seed)?;
    }

    #[test]
    fn large_clones_follow_the_model(seed: u64) {
        clones_follow_the_model(30000, Scale::Large, 120, seed)?;
    }

    #[test]
    fn clones_of_whole_chunks_follow_the_model(seed: u64) {
        check(30000, node_sharing_script(&Model::empty(Tag::default()), 80, seed), seed)?;
    }

    #[test]
    fn a_device_of_several_regions_follows_the_model(pool in 8200..17000u64, seed: u64) {
        follows_the_model(pool, Scale::Large, 120, seed)?;
    }
}
