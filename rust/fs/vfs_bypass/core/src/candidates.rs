// SPDX-License-Identifier: GPL-2.0

//! The hottest paths, each with its pivot.

use crate::heat::{Heat, Key, Version};
use crate::Pivot;
use core::ops::DerefMut;

/// The least heat that is worth reporting to [`Candidates::sample`].
///
/// It is low, because while there is room one pivot serves many lukewarm siblings by roll-back.
pub const ADMISSION_HEAT: u32 = 2;

/// Returns the heat that an outsider must exceed to replace a member. The margin grows with the
/// member's heat, as the noise of sampling does, so that equally hot paths do not flap.
pub fn heat_to_beat(member: u32) -> u32 {
    const LEAST_MARGIN: u32 = 4;
    member.saturating_add(LEAST_MARGIN.saturating_add(member / 4))
}

/// A member of the set.
pub struct Candidate<P> {
    key: Key,
    built: Version,
    /// How often it was sampled.
    pub heat: Heat,
    /// Its directories.
    pub pivot: P,
}

/// What a sample did to the set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Nothing that cannot wait for the end of the period.
    Settled,
    /// There is a pivot that walks lack, so the pool should be rebuilt soon.
    NewPivot,
    /// The path deserves a pivot, but none could be built.
    Barren,
}

/// A set with a fixed number of places.
pub struct Candidates<S> {
    places: S,
    changed: bool,
}

impl<P: Pivot, S: DerefMut<Target = [Option<Candidate<P>>]>> Candidates<S> {
    /// Makes a set of empty `places`.
    pub fn new(places: S) -> Self {
        Self {
            places,
            changed: false,
        }
    }

    /// Takes note of a sampled path whose heat is `heat`. Calls `build` if it needs a pivot.
    ///
    /// A member's pivot is built afresh once in each period: that keeps it from expiring, and
    /// lengthens one that stopped at a directory which was not cached at the time.
    pub fn sample(
        &mut self,
        key: Key,
        heat: u32,
        now: Version,
        build: impl FnOnce() -> Option<P>,
    ) -> Outcome {
        let mut members = self.places.iter_mut().flatten();
        if let Some(member) = members.find(|member| member.key == key) {
            member.heat.raise(now);
            let usable = member.pivot.usable();
            if usable && member.built == now {
                return Outcome::Settled;
            }
            let Some(pivot) = build() else {
                return Outcome::Barren;
            };
            let urgent = !usable || pivot.text() != member.pivot.text();
            (member.pivot, member.built) = (pivot, now);
            self.changed = true;
            return if urgent {
                Outcome::NewPivot
            } else {
                Outcome::Settled
            };
        }

        let bar = |place: &Option<Candidate<P>>| match place {
            Some(member) => heat_to_beat(member.heat.at(now)),
            None => ADMISSION_HEAT - 1,
        };
        let coldest = self.places.iter_mut().min_by_key(|place| bar(place));
        let Some(place) = coldest.filter(|place| heat > bar(place)) else {
            return Outcome::Settled;
        };
        let Some(pivot) = build() else {
            return Outcome::Barren;
        };
        *place = Some(Candidate {
            key,
            built: now,
            heat: Heat::new(heat, now),
            pivot,
        });
        self.changed = true;
        Outcome::NewPivot
    }

    /// Frees the places of unusable pivots. Returns whether the pivots differ from those at the
    /// previous call.
    pub fn settle(&mut self) -> bool {
        for place in self.places.iter_mut() {
            self.changed |= place.take_if(|member| !member.pivot.usable()).is_some();
        }
        core::mem::take(&mut self.changed)
    }

    /// Returns the members, in no order.
    pub fn members<'a>(&'a self) -> impl Iterator<Item = &'a Candidate<P>>
    where
        P: 'a,
    {
        self.places.iter().flatten()
    }
}
