// SPDX-License-Identifier: GPL-2.0

//! Decides, on one CPU, which calls on names with no dentry are to do without one.

use crate::backoff::{Backoff, Spared, WINDOW};
use crate::repeats::{Repeats, Rescans};
use core::num::NonZeroU8;
use core::{ops::Deref, sync::atomic::AtomicU32};

/// A way of doing without a dentry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortcut {
    /// Finding that a name is missing. One that exists needs its dentry anyway.
    Absence,
    /// Answering for the attributes of a file.
    Attributes,
    /// Removing or moving a name.
    Removal,
    /// Making a directory.
    Mkdir,
}

impl Shortcut {
    /// The wasted tries in a window from which it costs more than it saves. A search for a missing
    /// name saves about what a search costs, and the others three times as much.
    pub const fn most_waste(self) -> u8 {
        match self {
            Self::Absence => WINDOW / 2,
            _ => WINDOW / 4 * 3,
        }
    }
}

/// What one CPU has seen lately.
pub struct Peeks<S> {
    backoffs: [Backoff; 4],
    repeats: Repeats<S>,
    rescans: Rescans<S>,
    /// The kind is whether it was by [`Shortcut::Mkdir`].
    spared: Spared<S>,
    /// The answers after which a name gets a dentry. With none, only calls that need one make one.
    cache_after: Option<NonZeroU8>,
}

impl<S: Deref<Target = [AtomicU32]>> Peeks<S> {
    /// Takes empty tables.
    pub fn new(
        [repeats, witnesses]: [Repeats<S>; 2],
        spared: Spared<S>,
        cache_after: Option<NonZeroU8>,
    ) -> Self {
        Self {
            backoffs: Default::default(),
            repeats,
            rescans: Rescans::new(witnesses),
            spared,
            cache_after,
        }
    }

    #[inline(always)]
    fn backoff(&self, shortcut: Shortcut) -> &Backoff {
        &self.backoffs[shortcut as usize]
    }

    fn note_waste(&self, shortcut: Shortcut) {
        if self.cache_after.is_some() || shortcut == Shortcut::Absence {
            self.backoff(shortcut).note_waste(shortcut.most_waste());
        }
    }

    /// The name is to get a dentry. Returns whether a shortcut has lately spared it one in vain.
    #[inline]
    fn regret(&self, hash: u32) -> bool {
        let kinds = |is_mkdir| {
            if is_mkdir {
                Shortcut::Mkdir
            } else {
                Shortcut::Attributes
            }
        };
        self.spared
            .take(hash)
            .map(|kind| self.note_waste(kinds(kind)))
            .is_some()
    }

    /// Counts a question about the name with `hash`, and returns whether that is to get a dentry.
    #[inline(always)]
    fn is_due(&self, hash: u32) -> bool {
        self.cache_after.is_some_and(
            #[inline(always)]
            |answers| self.rescans.is_due(hash, answers) || self.repeats.is_due(hash, answers),
        )
    }

    /// Returns whether to try `shortcut` for the name with `hash`.
    #[inline(always)]
    pub fn wants(&self, hash: u32, shortcut: Shortcut) -> bool {
        let spare = |kind| {
            if self.cache_after.is_some() {
                self.spared.add(hash, kind);
            }
            true
        };
        match shortcut {
            Shortcut::Absence => {
                !self.regret(hash) && self.backoff(shortcut).worth_trying() && !self.is_due(hash)
            }
            Shortcut::Attributes => {
                self.backoff(shortcut).worth_trying() && !self.is_due(hash) && spare(false)
            }
            Shortcut::Mkdir => self.backoff(shortcut).worth_trying() && spare(true),
            Shortcut::Removal if self.backoff(shortcut).worth_trying() => true,
            Shortcut::Removal => {
                self.regret(hash);
                false
            }
        }
    }

    /// Learns that the name needs a dentry although `shortcut` was tried.
    pub fn wasted(&self, hash: u32, shortcut: Shortcut) {
        if !self.regret(hash) || matches!(shortcut, Shortcut::Absence | Shortcut::Removal) {
            self.note_waste(shortcut);
        }
    }

    /// Ends each rest.
    pub fn resume(&self) {
        self.backoffs.iter().for_each(Backoff::resume);
    }
}
