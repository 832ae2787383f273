// SPDX-License-Identifier: GPL-2.0

//! Stops a kind of shortcut for a while when most of its tries are wasted.
//!
//! A try is wasted if the name needs a dentry all the same, at once or soon after. Nothing shows
//! how a try would have gone, so each rest is followed by new ones.

use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU8, Ordering::Relaxed};

/// The tries whose waste is counted together.
pub const WINDOW: u8 = 32;
/// The calls that the first rest passes over. Each that follows soon is twice as long.
pub const SHORTEST_REST: u16 = 64;
/// See [`SHORTEST_REST`].
pub const LONGEST_REST: u16 = 4096;

/// The recent record of one CPU. Updates may race; a lost one only delays a decision.
#[derive(Default)]
pub struct Backoff {
    tries: AtomicU8,
    wasted: AtomicU8,
    /// The calls that are left of this rest, and those of the whole.
    resting: AtomicU16,
    rest: AtomicU16,
}

impl Backoff {
    /// Returns whether to take the shortcut for this call.
    #[inline(always)]
    pub fn worth_trying(&self) -> bool {
        if let Some(left) = self.resting.load(Relaxed).checked_sub(1) {
            self.resting.store(left, Relaxed);
            return false;
        }
        let tries = self.tries.load(Relaxed).wrapping_add(1);
        self.tries.store(tries, Relaxed);
        if tries % WINDOW == 0 {
            self.wasted.store(0, Relaxed);
            self.rest
                .store(self.rest.load(Relaxed) >> u8::from(tries == 0), Relaxed);
        }
        true
    }

    /// Counts a wasted try. With `most` of them in a window, the shortcut no longer pays.
    pub fn note_waste(&self, most: u8) {
        if self.resting.load(Relaxed) != 0 {
            return;
        }
        let mut wasted = self.wasted.load(Relaxed).saturating_add(1);
        if wasted >= most {
            let rest = self
                .rest
                .load(Relaxed)
                .saturating_mul(2)
                .clamp(SHORTEST_REST, LONGEST_REST);
            self.rest.store(rest, Relaxed);
            self.resting.store(rest, Relaxed);
            self.tries.store(0, Relaxed);
            wasted = 0;
        }
        self.wasted.store(wasted, Relaxed);
    }

    /// Ends any rest, as the program that caused it may have ended.
    pub fn resume(&self) {
        self.resting.store(0, Relaxed);
    }
}

/// The size of a table of [`Spared`] names.
pub const SPARED_SLOTS: usize = 1024;

/// Names that were lately spared a dentry on one CPU, each with a bit for the kind of shortcut.
pub struct Spared<S>(S);

impl<S: core::ops::Deref<Target = [AtomicU32]>> Spared<S> {
    /// Takes [`SPARED_SLOTS`] zeroed slots.
    pub fn new(slots: S) -> Self {
        Self(slots)
    }

    #[inline]
    fn slot(&self, hash: u32) -> Option<(&AtomicU32, u32)> {
        // The low bits have chosen the slot. One is for the kind, and one tells it from an empty slot.
        Some((self.0.get(hash as usize % SPARED_SLOTS)?, hash | 3))
    }

    /// Remembers the name with `hash`.
    #[inline]
    pub fn add(&self, hash: u32, kind: bool) {
        if let Some((slot, word)) = self.slot(hash) {
            slot.store(word ^ u32::from(kind), Relaxed);
        }
    }

    /// Forgets that name, and returns its kind if it was known.
    #[inline]
    pub fn take(&self, hash: u32) -> Option<bool> {
        let (slot, word) = self.slot(hash)?;
        let kind = slot.load(Relaxed) ^ word;
        (kind <= 1).then(|| {
            slot.store(0, Relaxed);
            kind == 1
        })
    }
}
