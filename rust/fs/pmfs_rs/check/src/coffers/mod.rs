// SPDX-License-Identifier: GPL-2.0

//! A whole device: the outer volume, and then the volume in each of its coffers.
//!
//! Each has a [`Survey`] of its own, so nothing in a coffer has a say in any other. Only one of the nested
//! ones is in memory at a time.

mod errors;
mod nested;
mod vault;

use std::collections::BTreeSet;

use pmfs_core::{Error, Ino, Media, Offset, Result};

use crate::{examine, Finding, Report, Survey};
pub use errors::{forget_errors, has_errors_in_a_coffer};
pub(crate) use nested::Coffer;
pub(crate) use vault::Extents;

/// Which coffers a repair takes in. It always takes in the outer volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// None.
    Outer,
    /// Those that lose nothing by it.
    Harmless,
    /// Every one.
    All,
}

impl Scope {
    fn takes_in(self, nested: &Report) -> bool {
        match self {
            Self::Outer => false,
            Self::Harmless => nested.losses().next().is_none(),
            Self::All => true,
        }
    }
}

/// A finished check of a device and of all its coffers.
pub struct Checkup<'a, M> {
    outer: Survey<'a, M>,
    /// What was found, with the paths and the inode numbers that users see.
    pub report: Report,
    /// Each coffer that has findings, with those.
    damaged: Vec<(Coffer, Report)>,
    /// Where the others have errors on record.
    records: Vec<Offset>,
}

impl<'a, M: Media> Checkup<'a, M> {
    /// [`examine`]s each volume, which recovers it.
    pub fn new(media: &'a M, progress: &mut dyn FnMut(u64, u64)) -> Result<Self> {
        let outer = examine(media, progress)?;
        let (mut report, mut damaged, mut records) = (outer.report(), Vec::new(), Vec::new());
        for coffer in outer.coffers() {
            let nested = coffer.examine(media, progress);
            coffer.add_to(&mut report, &nested);
            match nested.is_clean() {
                true => records.extend(coffer.error_record(media)),
                false => damaged.push((coffer, nested)),
            }
        }
        Ok(Self {
            outer,
            report,
            damaged,
            records,
        })
    }

    /// The findings that a repair of `scope` deals with.
    pub fn within(&self, scope: Scope) -> impl Iterator<Item = &Finding> {
        let taken = self.damaged.iter().filter(|(_, it)| scope.takes_in(it));
        let taken = BTreeSet::from_iter(taken.map(|(coffer, _)| &coffer.path));
        let findings = self.report.findings.iter();
        findings.filter(move |it| it.coffer.as_ref().is_none_or(|path| taken.contains(path)))
    }

    /// The places of the records of errors that no finding bears out, for [`forget_errors`].
    pub fn idle_records(&self) -> Vec<Offset> {
        let outer = errors::record(self.outer.reader.media, Offset(0));
        let outer = outer.filter(|_| self.outer.is_clean());
        outer.into_iter().chain(self.records.clone()).collect()
    }

    /// Puts right what is [`within`](Self::within) `scope`. A coffer that cannot be put right stops no
    /// other; a further check tells what is left.
    ///
    /// [`Error::NoSpace`] means that all was done but for some names in lost+found, or a vault's chunks.
    pub fn repair(self, scope: Scope) -> Result {
        let (media, was_clean) = (self.outer.reader.media, self.outer.is_clean());
        let (taken, spared): (Vec<_>, Vec<_>) =
            (self.damaged.into_iter()).partition(|(_, found)| scope.takes_in(found));
        let spared: BTreeSet<Ino> = spared.iter().map(|(it, _)| it.vault).collect();
        let mut outcome = match self.outer.repair() {
            Err(error) if error != Error::NoSpace => return Err(error),
            outcome => outcome,
        };
        let coffers = match was_clean {
            true => {
                forget_errors(media, &self.records)?;
                taken.into_iter().map(|(coffer, _)| coffer).collect()
            }
            // Vaults may have moved, and have new directories.
            false => examine(media, &mut |_, _| {})?.coffers(),
        };
        for coffer in coffers.iter().filter(|it| !spared.contains(&it.vault)) {
            if coffer.repair(media, scope) == Err(Error::NoSpace) {
                outcome = Err(Error::NoSpace);
            }
        }
        outcome
    }
}
