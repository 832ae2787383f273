// SPDX-License-Identifier: GPL-2.0

//! The end of an inode.

use core::sync::atomic::Ordering;

use super::attempt::Attempt;
use super::edit::Edit;
use super::inode::InodeState;
use super::ledger::Holdings;
use super::locked::Locked;
use super::record::Record;
use super::transaction::Transaction;
use super::unmap::{queue_map, MAP_RECORDS};
use super::view::Latest;
use crate::base::{Media, Platform, Result};
use crate::structures::blob::{self, Blob};
use crate::structures::xattrs;

/// The death of an inode, with all that can fail done.
pub(crate) struct PlannedDeath([Blob; 2]);

/// The most records that it takes.
pub(crate) const DEATH_RECORDS: usize = MAP_RECORDS + 2;

impl PlannedDeath {
    /// None for an inode that is too large for a single record.
    #[inline(always)]
    pub(crate) fn of<M: Media, P: Platform>(
        latest: &Latest<M, P>,
        state: &InodeState,
    ) -> Result<Option<Self>> {
        if !latest.has_small_map(state) {
            return Ok(None);
        }
        Ok(Some(Self([
            blob::at(latest.reader(), state.inode.target())?,
            xattrs::whole(latest.reader(), state.inode.xattrs)?,
        ])))
    }

    #[inline(always)]
    pub(crate) fn make<M: Media, P: Platform>(
        self,
        latest: &Latest<M, P>,
        transaction: &mut Transaction<'_>,
        edit: &mut Edit<'_, P>,
    ) {
        if edit.cached.is_being_reaped() {
            transaction.note_reaped(Holdings {
                inodes: 1,
                pages: latest.own_pages(edit.cached, edit.inode.pages),
            });
        }
        queue_map(latest, transaction, edit);
        for blob in self.0.into_iter().filter(|blob| !blob.at.is_none()) {
            transaction.push(edit, Record::RemoveBlob(blob));
        }
        transaction.note_death(edit);
        edit.cached.dead.store(true, Ordering::Release);
    }
}

/// Frees an inode that nothing names or uses. One that is too large for a single record is left to the
/// reaper.
#[inline]
pub(crate) fn delete<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
) -> Attempt {
    let Some(death) = PlannedDeath::of(latest, locked)? else {
        if !locked.cached.is_being_reaped() {
            abandon(latest, locked);
        }
        return Ok(());
    };
    latest.change::<DEATH_RECORDS, _>(locked, |transaction, edit| {
        death.make(latest, transaction, edit)
    })
}

/// Leaves an inode that nothing names or uses to the reaper.
#[cold]
pub(crate) fn abandon<M: Media, P: Platform>(latest: &Latest<M, P>, locked: &Locked<'_, P>) {
    latest.queue.abandon(
        locked.cached,
        latest.own_pages(locked.cached, locked.inode.pages),
        false,
    );
    latest.platform.wake_reaper();
}

/// Makes an earlier mount's orphan the reaper's, which has found it.
pub(crate) fn take_over_orphan<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &Locked<'_, P>,
) {
    latest.queue.abandon(
        locked.cached,
        latest.own_pages(locked.cached, locked.inode.pages),
        true,
    );
}
