// SPDX-License-Identifier: GPL-2.0

//! How often each path has been sampled in the current period.

use crate::Anchor;
use core::ops::DerefMut;

/// Numbers the periods. Heat from any other period counts as none, so ageing needs no sweep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version(pub u32);

/// A hash of an anchor and the directories below it. A collision only misplaces some heat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Key(u64);

impl Key {
    /// Hashes `text` as it is spelled below `anchor`.
    pub fn new(anchor: Anchor, text: &[u8]) -> Self {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let mix = |hash: u64, word: u64| (hash ^ word).wrapping_mul(GOLDEN_RATIO).rotate_left(32);

        let mut hash = mix(0, anchor.0 as u64);
        let mut rest = text;
        while let Some((word, tail)) = rest.split_first_chunk() {
            hash = mix(hash, u64::from_le_bytes(*word));
            rest = tail;
        }
        let last = rest
            .iter()
            .fold(1, |word, &byte| (word << 8) | u64::from(byte));
        Self(mix(mix(hash, last), 0))
    }

    /// Returns the key's place in a table of `len` places, if there are any.
    pub fn index(self, len: usize) -> Option<usize> {
        (self.0 as usize).checked_rem(len)
    }
}

/// A count of samples, and the period in which they were taken.
#[derive(Clone, Copy, Debug, Default)]
pub struct Heat {
    count: u32,
    version: Version,
}

impl Heat {
    pub(crate) fn new(count: u32, version: Version) -> Self {
        Self { count, version }
    }

    /// Returns the count as of the period `now`.
    pub fn at(self, now: Version) -> u32 {
        if self.version == now {
            self.count
        } else {
            0
        }
    }

    pub(crate) fn raise(&mut self, now: Version) -> u32 {
        *self = Self::new(self.at(now).saturating_add(1), now);
        self.count
    }
}

/// One place in a [`HeatTable`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    key: Key,
    heat: Heat,
    /// The period in which no pivot could be built for this path.
    barren: Option<Version>,
}

/// How many slots a path may choose from, so that a few hot paths with one index can all stay.
const WAYS: usize = 4;

/// A set-associative table of the paths that are sampled most.
pub struct HeatTable<S>(S);

impl<S: DerefMut<Target = [Slot]>> HeatTable<S> {
    /// Makes a table of default `slots`.
    pub fn new(slots: S) -> Self {
        Self(slots)
    }

    /// Returns the path's own slot, or else the coldest that it may have.
    fn slot(&mut self, key: Key, now: Version) -> Option<&mut Slot> {
        let index = key.index(self.0.len().div_ceil(WAYS))?;
        let ways = self.0.chunks_mut(WAYS).nth(index)?;
        ways.iter_mut()
            .min_by_key(|slot| (slot.key != key, slot.heat.at(now)))
    }

    /// Counts a sample, and returns the path's heat: 0 if it has no slot or is barren.
    ///
    /// A stranger takes one unit of heat from the coldest owner and gets its slot when none is
    /// left, so a stream of cold paths cannot dislodge a hot one.
    pub fn visit(&mut self, key: Key, now: Version) -> u32 {
        let Some(slot) = self.slot(key, now) else {
            return 0;
        };
        if slot.key != key {
            if let owners @ 2.. = slot.heat.at(now) {
                slot.heat = Heat::new(owners.wrapping_sub(1), now);
                return 0;
            }
            *slot = Slot {
                key,
                ..Slot::default()
            };
        }
        if slot.barren == Some(now) {
            return 0;
        }
        slot.heat.raise(now)
    }

    /// Ignores the path for the rest of the period, because it yields no pivot.
    pub fn mark_barren(&mut self, key: Key, now: Version) {
        if let Some(slot) = self.slot(key, now).filter(|slot| slot.key == key) {
            slot.barren = Some(now);
        }
    }
}
