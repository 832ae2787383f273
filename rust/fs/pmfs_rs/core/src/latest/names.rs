// SPDX-License-Identifier: GPL-2.0

//! Changes to a directory's latest list: each is planned, and then made in a transaction.

use super::edit::Edit;
use super::inode::Changing;
use super::lease::{lease_cell, Lease};
use super::record::Record;
use super::transaction::Transaction;
use super::view::Latest;
use crate::base::{Error, Ino, Kind, Media, Offset, Platform, Result};
use crate::device::Reader;
use crate::format::marks::Cell;
use crate::format::{entry, word};
use crate::space::Need;
use crate::structures::directory::{Found, List, Member, Search, Splice};
use crate::structures::name::Name;

/// The word for a latest link to `next`.
#[inline]
pub(super) fn latest_link<M: Media, P: Platform>(latest: &Latest<M, P>, next: Offset) -> u64 {
    word::in_epoch(latest.device.epoch(), next.line())
}

/// A splice, with the entry that it would link. Dropping it changes nothing.
pub(crate) struct PlannedSplice<'a, M: Media, P: Platform> {
    splice: Splice,
    cell: Option<Lease<'a, M, P, Cell>>,
}

impl<'a, M: Media, P: Platform> PlannedSplice<'a, M, P> {
    /// One that needs no new cell.
    #[inline(always)]
    pub(super) fn plain(splice: Splice) -> Self {
        Self { splice, cell: None }
    }

    /// Removes the entry for `name`.
    #[inline(always)]
    pub(crate) fn removal(
        list: &List<'_, Reader<M, P>>,
        name: Name<'_>,
        found: Found,
    ) -> Result<Self> {
        list.removal(found.gap, Some(name.class())).map(Self::plain)
    }

    /// Writes an entry for `name`, to go where `search` says: in a gap, or in place of the entry
    /// that has the name now.
    #[inline]
    pub(crate) fn entry(
        latest: &'a Latest<M, P>,
        list: &List<'_, Reader<M, P>>,
        (name, search): (Name<'_>, Search),
        target: (Ino, Kind),
        need: Need,
    ) -> Result<Self> {
        let class = Some(name.class());
        let (mut splice, key) = match search {
            Search::Found(found) => (list.removal(found.gap, class)?, found.gap.next_key),
            Search::Absent { key: 0, .. } => return Err(Error::NoSpace),
            Search::Absent { gap, key } => (Splice::insertion(gap, None), key),
        };
        let cell = lease_cell(latest, name.class(), need)?;
        let at = cell.what.at;
        latest
            .device
            .write_entry(at, list.dir, key, name.text, Some(target))?;
        splice.new = Some(Member { at, class });
        Ok(Self {
            splice,
            cell: Some(cell),
        })
    }

    /// See [`Splice::follow`].
    #[inline(always)]
    pub(crate) fn follow(&mut self, earlier: &Self) {
        self.splice.follow(&earlier.splice);
    }

    /// Makes it in the latest list of `dir`. Readers that take no lock must not trust the list before
    /// the transaction has joined its batch, so the change to the directory begins outside that.
    #[inline(always)]
    pub(crate) fn make(
        self,
        latest: &Latest<M, P>,
        transaction: &mut Transaction<'_>,
        dir: &Edit<'_, P>,
        _: &Changing<'_>,
    ) {
        let Self { splice, cell } = self;
        if let Some(cell) = cell {
            cell.keep();
        }
        transaction.push(dir, Record::Splice(splice));
        if let Some(new) = splice.new {
            latest.publish(new.at + entry::LATEST, latest_link(latest, splice.next));
        }
        latest.publish(
            splice.prev + entry::LATEST,
            latest_link(latest, splice.successor()),
        );
    }
}
