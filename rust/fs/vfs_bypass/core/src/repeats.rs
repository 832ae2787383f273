// SPDX-License-Identifier: GPL-2.0

//! Notices names that the bypass is asked about again and again.
//!
//! An answer from the device costs less than making a dentry, but more than finding one. So a scan
//! should leave no dentries, and a name in steady use should get one.

use core::num::NonZeroU8;
use core::sync::atomic::{AtomicU32, AtomicU8, Ordering::Relaxed};

/// How many other names in a row take a slot from the name that holds it. Were it one, a few
/// thousand names that are asked about in turn would keep displacing one another.
pub const PATIENCE: u32 = 8;

/// The size of the table.
pub const SLOTS: usize = 4096;

/// A slot holds the bits of a name's hash that did not choose the slot, the other names that have
/// come since that one last did, and how often it has come.
const ASKS: u32 = 0xff;
const STRANGER: u32 = ASKS + 1;
const STRANGERS: u32 = !(TAG | ASKS);
const TAG: u32 = !(SLOTS as u32 - 1);

/// The recent names of one CPU. Updates may race; a lost one only delays a decision.
pub struct Repeats<S>(S);

impl<S: core::ops::Deref<Target = [AtomicU32]>> Repeats<S> {
    /// Takes [`SLOTS`] zeroed slots.
    pub fn new(slots: S) -> Self {
        Self(slots)
    }

    /// Counts a question about the name with `hash`, and returns whether `answers` have gone before
    /// it. The count then starts again, for a name that loses its dentry.
    #[inline(always)]
    pub fn is_due(&self, hash: u32, answers: NonZeroU8) -> bool {
        let Some(slot) = self.0.get(hash as usize % SLOTS) else {
            return false;
        };
        let (word, tag) = (slot.load(Relaxed), hash & TAG);
        if word & TAG == tag {
            let due = word & ASKS >= answers.get().into();
            let asks = (word & ASKS).wrapping_add(1);
            slot.store(if due { tag } else { tag | asks }, Relaxed);
            return due;
        }
        let vacant = word & ASKS == 0 || word & STRANGERS == (PATIENCE - 1) * STRANGER;
        let next = word.wrapping_add(STRANGER);
        slot.store(if vacant { tag | 1 } else { next }, Relaxed);
        false
    }
}

/// One name in so many is a witness for the others.
pub const NAMES_PER_WITNESS: u8 = 64;

/// Notices a scan that is repeated, and has too many names for [`Repeats`].
pub struct Rescans<S> {
    witnesses: Repeats<S>,
    /// How many of the next names are due because a witness was.
    credit: AtomicU8,
}

impl<S: core::ops::Deref<Target = [AtomicU32]>> Rescans<S> {
    /// Takes an empty table.
    pub fn new(witnesses: Repeats<S>) -> Self {
        Self {
            witnesses,
            credit: AtomicU8::new(0),
        }
    }

    /// As [`Repeats::is_due`], for a witness and for the names that come after it.
    #[inline(always)]
    pub fn is_due(&self, hash: u32, answers: NonZeroU8) -> bool {
        let credit = self.credit.load(Relaxed);
        if hash <= const { u32::MAX / NAMES_PER_WITNESS as u32 }
            && self.witnesses.is_due(hash, answers)
        {
            self.credit
                .store(credit.saturating_add(NAMES_PER_WITNESS), Relaxed);
            return true;
        }
        credit
            .checked_sub(1)
            .map(|left| self.credit.store(left, Relaxed))
            .is_some()
    }
}
