// SPDX-License-Identifier: GPL-2.0

//! The check of a mounted volume, held against fsck.

use pmfs_check::Problem;
use pmfs_core::host::Host;
use pmfs_core::scrub::{Listing, Pace, Request, Sighting};
use pmfs_core::{Error, Media, Result, Volume};
use zerocopy::FromZeros as _;

use crate::image::Image;
use crate::session::Session;

/// What only fsck is asked to find.
const BEYOND_A_SCRUB: &[Problem] = &[Problem::EpochsSpent, Problem::QuotaUse];

/// What a whole pass meets, with steps of this length. It also lists the root.
pub fn pass<M: Media>(volume: &Volume<M, Host>, step: u64) -> Result<Vec<Sighting>> {
    let (mut request, mut met) = (Request::default(), Vec::new());
    while !request.cursor.has_ended() {
        volume.scrub(
            &mut request,
            Pace {
                step,
                ..Pace::default()
            },
        )?;
        met.extend(request.sightings());
    }
    let mut listing = Listing::new_zeroed();
    loop {
        volume.list_for_scrub(&mut listing)?;
        if listing.names().is_empty() {
            return Ok(met);
        }
    }
}

/// Panics unless a scrub of `image` finds damage just when fsck does.
pub fn assert_agrees_with_fsck(image: &Image, step: u64) {
    let copy = image.clone();
    let Ok(session) = Session::mount(&copy, true) else {
        return;
    };
    let met = pass(&session.fs, step).expect("a pass gets past any damage");
    assert_eq!(copy.writes(), 0, "a scrub has written");
    let Ok(report) = image.clone().examine() else {
        return;
    };
    let damage = met.iter().find(|it| matches!(it, Sighting::Damage { .. }));
    // fsck recovers first, and a write cures a sector of this image.
    let is_poisoned = |it: &Sighting| matches!(it, Sighting::Damage { error: Error::Io { at }, .. } if image.poisoned().contains(at));
    let is_due = report
        .findings
        .iter()
        .any(|it| !BEYOND_A_SCRUB.contains(&it.problem));
    assert!(
        damage.is_none_or(is_poisoned) || !report.is_clean(),
        "only a scrub finds {damage:?}"
    );
    assert!(damage.is_some() || !is_due, "a scrub misses:\n{report}");
}
