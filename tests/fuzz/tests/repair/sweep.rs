// SPDX-License-Identifier: GPL-2.0

//! Damage is never a wrong answer. `make sweep` takes every sector, and `make test` a sample.

use std::panic::{catch_unwind, AssertUnwindSafe};

use fastrand::Rng;
use pmfs_fuzz::sweep::{Harm, Sweep};

/// Runs one case in `every`, with so many `flips` of each sector.
fn sweep(sweep: &Sweep, every: usize, flips: usize) {
    let mut rng = Rng::with_seed(8);
    let (mut cases, mut errors, mut wrong) = (0, 0, Vec::new());
    for &sector in &sweep.sectors {
        let bits = rng.choose_multiple(sweep.bits_in_use(sector), flips);
        for harm in Harm::WHOLE
            .into_iter()
            .chain(bits.into_iter().map(Harm::Flip))
        {
            if rng.usize(..every) == 0 {
                cases += 1;
                match catch_unwind(AssertUnwindSafe(|| sweep.run(sector, harm))) {
                    Ok(has_failed) => errors += usize::from(has_failed),
                    Err(_) => wrong.push(format!("{harm:?} at {sector:#x}")),
                }
            }
        }
    }
    println!(
        "{} sectors, {cases} cases, {errors} with an error",
        sweep.sectors.len()
    );
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(
        errors * 4 > cases,
        "the damage hardly ever fell on anything"
    );
}

#[test]
fn a_sample_of_damaged_sectors_gives_no_wrong_answer() {
    sweep(&Sweep::every_structure(), 16, 1);
}

#[test]
fn an_upgraded_device_gives_no_wrong_answer() {
    sweep(&Sweep::upgraded(), 1, 1);
}

#[test]
#[ignore = "make sweep runs it"]
fn no_damaged_sector_gives_a_wrong_answer() {
    sweep(&Sweep::every_structure(), 1, 4);
    sweep(&Sweep::upgraded(), 1, 64);
}
