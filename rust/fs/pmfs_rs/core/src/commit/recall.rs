// SPDX-License-Identifier: GPL-2.0

//! Finishes what the borrower of a coffer has left: the batch that it was running, and those of its
//! [call log](crate::format::call_log). The CPU's cache still has all of its stores.

use zerocopy::FromBytes as _;

use super::recovery::{retire_log, whole_superblock, Log};
use super::replay::Notes;
use crate::base::{Damage, Error, Fence, Flush, Media, Platform, Result};
use crate::device::Device;
use crate::format::call_log::{Left, MOST_BATCHES};
use crate::format::intent::COMMIT;
use crate::format::layout::SUPERBLOCK;
use crate::format::note::{kind, InodeNote, RecordNote};
use crate::format::superblock::Superblock;

const DAMAGED: Error = Damage::Intents.at(COMMIT);

/// The commit mark of the first batch of `notes`, that batch, and the rest.
fn split_batch(notes: &[u8]) -> Option<(u64, &[u8], &[u8])> {
    let (head, notes) = RecordNote::read_from_prefix(notes).ok()?;
    let mut len = 0usize;
    while let Some(&next) = notes.get(len).filter(|&&next| next != kind::BATCH) {
        len = len.saturating_add(match next {
            kind::INODE => size_of::<InodeNote>(),
            _ => size_of::<RecordNote>(),
        });
    }
    let ((batch, rest), [mark, ..]) = (notes.split_at_checked(len)?, head.words);
    (head.head.kind == kind::BATCH).then_some((mark.get(), batch, rest))
}

/// That of the volume in a vault. No coffer was ever of version 1, which has weaker checks.
pub(crate) fn nested_superblock<P: Platform>(vault: &impl Media) -> Result<Superblock> {
    match whole_superblock::<P>(vault) {
        Ok(superblock) if !superblock.is_version_1() => Ok(superblock),
        Ok(_) | Err(Error::Refused(_)) => Err(Damage::Superblock.at(SUPERBLOCK)),
        Err(error) => Err(error),
    }
}

/// Commits every call that the borrower of the coffer on `media` has logged. It stops at the first batch
/// that is damaged. After any other failure it can be called again with the same log.
#[inline(never)]
pub fn take_back<P: Platform>(media: &dyn Media, left: Left<'_>) -> Result {
    let superblock = nested_superblock::<P>(&media)?;
    let device = &Device::<_, P>::as_is(media, superblock);
    // After a power cut a mark that can be seen is durable. This one may be only in the cache.
    media.flush(Flush::BorrowersMark, COMMIT, 8)?;
    media.fence(Fence::BorrowersMark)?;
    // Later calls may have reused what a finished batch has freed.
    let is_finished = left.finished == media.load(COMMIT)?;
    if let Some(log) = Log::read(device)?.filter(|log| !(log.committed && is_finished)) {
        log.settle(device)?;
    }
    let mut notes = left.notes;
    for _ in 0..MOST_BATCHES {
        if notes.is_empty() {
            break;
        }
        let (mark, batch, rest) = split_batch(notes).ok_or(DAMAGED)?;
        match media.load(COMMIT)?.wrapping_sub(mark) as i64 {
            0 => Notes::<P>::logged(&superblock, batch)?.replay(media)?,
            1.. => {}
            _ => return Err(DAMAGED),
        }
        notes = rest;
    }
    if !notes.is_empty() {
        return Err(DAMAGED);
    }
    // The log has all that a receipt could add, but for a call that its borrower will repeat.
    retire_log(&media)
}
