// SPDX-License-Identifier: GPL-2.0

//! The end of an inode.

use core::sync::atomic::Ordering;

use super::attempt::Attempt;
use super::locked::Locked;
use super::record::Record;
use super::unmap::queue_map;
use super::view::Latest;
use crate::base::{Media, Platform};
use crate::structures::{blob, xattrs};

/// Frees an inode that nothing names or uses, and tells whether it did. One that is too large for a
/// single record is left to the reaper.
#[inline]
pub(crate) fn delete<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
) -> Attempt<bool> {
    let (inode, pages) = (locked.cached, locked.inode.pages);
    if !latest.has_small_map(locked) {
        if !inode.is_being_reaped() {
            latest.queue.ledger(|ledger| ledger.note_abandoned(pages));
        }
        return Ok(false);
    }
    let blobs = [
        blob::at(latest.reader(), locked.inode.target())?,
        xattrs::whole(latest.reader(), locked.inode.xattrs)?,
    ];

    let mut transaction = latest.begin()?;
    let mut edit = transaction.join(locked);
    transaction.ledger().note_death();
    if inode.is_being_reaped() {
        transaction.ledger().note_reaped(1, pages);
    }
    queue_map(&mut transaction, &mut edit);
    for blob in blobs.into_iter().filter(|blob| !blob.at.is_none()) {
        transaction.push(&edit, |_| Record::RemoveBlob(blob));
    }
    edit.state.pending.died = true;
    inode.dead.store(true, Ordering::Release);
    Ok(true)
}
