// SPDX-License-Identifier: GPL-2.0

//! One damaged image, and all that must hold for it.

use fastrand::Rng;
use pmfs_check::{Mode, Problem};
use pmfs_core::{Error, Media as _, Offset};

use crate::census::Census;
use crate::image::Image;
use crate::mutate::{mutate, Mutation};
use crate::sample::{self, Sample};
use crate::scrub;
use crate::session::Session;
use crate::verdict::Verdict;

/// How often each sample is picked. The last four take longest.
const WEIGHTS: [usize; 14] = [32, 24, 12, 16, 12, 12, 16, 16, 12, 16, 7, 1, 2, 2];

/// How a case ended, if no promise was broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// The damage fell where it does not matter.
    Harmless,
    /// fsck repaired it.
    Repaired,
    /// fsck repaired all but names that there was no room for.
    NoRoom,
    /// There is no superblock that fsck may use.
    Refused,
}

/// A damaged image.
pub struct Case {
    /// What it was made from.
    pub sample: &'static Sample,
    /// What was done to it.
    pub mutations: Vec<Mutation>,
    /// The result.
    pub image: Image,
    rng: Rng,
}

/// For choices on which a seed's others do not depend.
pub(crate) fn aside(rng: &Rng) -> Rng {
    Rng::with_seed(!rng.get_seed())
}

/// Mounts, reads and changes whatever it can. Returns the first sign of damage.
fn use_it(image: &Image, rng: &mut Rng) -> Result<(), Error> {
    let mut fs = Session::mount(image, true)?;
    let mut names = fs.walk();
    fs.skim(&names);
    assert_eq!(image.writes(), 0, "a read-only mount has written");
    fs.fs.set_read_only(false)?;
    if let pages @ 1..600 = aside(rng).u64(..2400) {
        image.enlarge(pages);
        fs.grow(pages);
    }
    fs.exercise(&mut names, rng);
    if rng.bool() {
        fs.upgrade();
    }
    let keep = if rng.u8(..4) == 0 {
        0
    } else {
        names.len().saturating_sub(2)
    };
    fs.remove(&names[keep..]);
    fs.unmount()
}

impl Case {
    /// The case that `seed` stands for.
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        assert_eq!(
            sample::all().len(),
            WEIGHTS.len(),
            "a weight for each sample"
        );
        let choices = sample::all().iter().zip(WEIGHTS);
        let mut choices = choices.flat_map(|(sample, weight)| std::iter::repeat_n(sample, weight));
        let sample = choices.nth(rng.usize(..WEIGHTS.iter().sum::<usize>()));
        let sample = sample.expect("a weight for each sample");
        let image = sample.image.clone();
        let mutations = mutate(&image, &sample.parts, &mut rng);
        Self {
            sample,
            mutations,
            image,
            rng,
        }
    }

    /// Runs it, and panics if a promise is broken.
    pub fn run(mut self) -> Outcome {
        let rng = &mut self.rng;
        if rng.u8(..8) == 0 {
            self.image.check(Mode::BeforeRecovery);
        }
        if let step @ 1..=16 = aside(rng).u64(..64) {
            scrub::assert_agrees_with_fsck(&self.image, step);
        }
        let spoilt = self.sample.census_with_data_of(&self.image);
        let used = self.image.clone();
        // fsck does not read the data of files.
        let complaint = use_it(&used, rng)
            .err()
            .filter(|error| !matches!(error, Error::Io { .. } | Error::BadData { .. }));

        // Half the time fsck comes only after the damage has been written on.
        let is_used = rng.bool();
        let (image, complaint) = match is_used {
            true => (used, None),
            false => (self.image, complaint),
        };
        let (damaged, mut reports) = (Census::of(&image), Vec::new());
        let is_cut = rng.u8(..4) == 0;
        if is_cut {
            // The command prints its list before it repairs.
            reports.extend(image.clone().examine());
            image.cut_power_after(rng.u64(..32));
            _ = image.repair();
            image.restore_power(|| rng.bool());
        }
        let report = match image.repair() {
            Ok(report) => report,
            Err(Error::NoSpace) => return Outcome::NoRoom,
            Err(_) if pmfs_check::find_superblock(&image).is_err() => return Outcome::Refused,
            Err(Error::Refused(_)) => return Outcome::Refused,
            Err(error) => panic!("the repair failed: {error}"),
        };
        if let Some(error) = complaint.filter(|_| report.is_clean() && !is_cut) {
            panic!("fsck finds nothing where a mount finds: {error}");
        }
        let second = image.check(Mode::Recovered);
        assert!(
            second.is_clean(),
            "a second run of fsck finds:\n{second}\nthe first found:\n{report}"
        );

        let image = image.clone();
        _ = image.heal(Offset(0), image.size());
        reports.push(report.clone());
        let verdict = Verdict {
            damaged: &damaged,
            repaired: &Census::of(&image),
            reports: &reports,
        };
        verdict.assert_shared_pages_go_to_neither(&image);
        // A forgery that other damage hides from a mount cannot be told from the repair's work.
        let changes: u32 = self.mutations.iter().map(|it| it.changes).sum();
        let is_plain = changes == 1 || self.mutations.iter().all(|it| !it.is_forged);
        if is_plain && !is_used {
            verdict.assert_none_is_more_open(&self.sample.census);
            verdict.assert_every_change_is_listed(spoilt.as_ref().unwrap_or(&self.sample.census));
        }
        if let Err(error) = use_it(&image, rng) {
            panic!("after the repair: {error}\nthe repair found:\n{report}");
        }
        // That mount may have been the last one that the epoch allows.
        let mut later = image.check(Mode::Recovered);
        later
            .findings
            .retain(|it| it.problem != Problem::EpochsSpent);
        assert!(later.is_clean(), "after the repair and more use:\n{later}");
        match report.is_clean() && !is_cut {
            true => Outcome::Harmless,
            false => Outcome::Repaired,
        }
    }
}
