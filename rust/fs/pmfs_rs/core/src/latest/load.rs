// SPDX-License-Identifier: GPL-2.0

//! What a transaction adds to the queue besides its inodes, summed as it goes.

use super::ledger::{Holdings, Turnover};
use super::record::Record;
use crate::structures::directory::Splice;

/// What few transactions do.
#[derive(Clone, Copy, Default)]
pub(super) struct Rarities {
    /// It changes the path to all below a directory.
    pub(super) renames_directory: bool,
    /// It gives a directory another parent.
    pub(super) moves_directory: bool,
    pub(super) reaped: Holdings,
}

#[derive(Default)]
pub(super) struct Load {
    /// That of its records.
    pub(super) weight: usize,
    /// The places that they take beyond one each.
    pub(super) overdraft: usize,
    pub(super) turnover: Turnover,
    /// Whether it gives up any space.
    pub(super) frees: bool,
    pub(super) rarities: Option<Rarities>,
}

impl Load {
    /// Where it is inlined the kind of record is known, so this costs next to nothing.
    #[inline(always)]
    pub(super) fn add(&mut self, record: &Record) {
        self.weight = self.weight.wrapping_add(record.weight());
        self.overdraft = self.overdraft.wrapping_add(record.places().wrapping_sub(1));
        self.turnover.note_queued(record.pages_freed());
        self.frees |= match record {
            Record::Splice(Splice { old, .. }) => old.is_some(),
            Record::Replace(replacement) => replacement.freed != 0,
            Record::RemovePages(_)
            | Record::LetGo(_)
            | Record::LetGoFolded(..)
            | Record::RemoveMap(..)
            | Record::RemoveBlob(_)
            | Record::RemoveCell(_) => true,
            Record::Nothing
            | Record::Gain(_)
            | Record::Share(..)
            | Record::AddNode(..)
            | Record::Unfold(_)
            | Record::Filled(_)
            | Record::AddBlob(_)
            | Record::AddCell(_) => false,
        };
    }
}
