// SPDX-License-Identifier: GPL-2.0

//! The parts of the superblock that a mount changes outside any batch.

use zerocopy::IntoBytes;

use crate::base::collections::Stack;
use crate::base::{Error, Fence, Flush, Media, Platform, Result, Time};
use crate::commit::recovery;
use crate::device::{read, Device};
use crate::format::intent::{Change, RawIntent, Step};
use crate::format::layout::{state, REPLICA, SUPERBLOCK};
use crate::format::superblock::{ErrorEvent, ErrorLog, Superblock};

const WORDS: usize = size_of::<Superblock>() / 8;

/// What changes rarely. Its lock also guards the record of errors on the device.
pub(super) struct Header {
    pub(super) superblock: Superblock,
    /// This mount has marked the device as in use, and so may record errors on it.
    pub(super) is_in_use: bool,
}

impl Header {
    pub(super) fn new(superblock: Superblock) -> Self {
        Self {
            superblock,
            is_in_use: false,
        }
    }

    pub(super) fn error_log(&self, media: &impl Media) -> Result<ErrorLog> {
        read(media, state::ERRORS)
    }

    /// Remembers damage or a failure of the device, so that fsck looks at the device.
    pub(super) fn record(&mut self, media: &impl Media, error: Error, now: Time) -> Result {
        let Some((code, at)) = error.as_recorded().filter(|_| self.is_in_use) else {
            return Ok(());
        };
        let mut log = self.error_log(media)?;
        log.last = ErrorEvent {
            time: now.secs.into(),
            code: code.into(),
            at: at.0.into(),
        };
        if log.count.get() == 0 {
            log.first = log.last;
        }
        log.count = log.count.get().saturating_add(1).into();
        media.write(state::ERRORS, log.as_bytes())?;
        media.flush(Flush::ErrorLog, state::ERRORS, size_of::<ErrorLog>() as u64)?;
        media.fence(Fence::ErrorLog)
    }
}

/// Finishes recovery, and takes the next epoch, and an era that `random` helps to choose.
pub(super) fn mark_in_use<M: Media, P: Platform>(device: &Device<M, P>, random: u64) -> Result {
    recovery::allow_writes(device)?;
    recovery::begin_era(device.media(), random.wrapping_add(device.mount() << 1))?;
    device.store_sealed(state::MOUNTS, device.mount())?;
    device.store_sealed(state::IN_USE, 1)?;
    device.media().flush(Flush::InUse, state::MOUNTS, 16)?;
    device.media().fence(Fence::InUse)
}

pub(super) fn mark_clean<M: Media, P: Platform>(device: &Device<M, P>) -> Result {
    // First, or a mount would replay the last batch on a device that is marked clean.
    recovery::retire_log(device.media())?;
    device.store_sealed(state::IN_USE, 0)?;
    device.media().flush(Flush::Clean, state::IN_USE, 8)?;
    device.media().fence(Fence::Clean)
}

/// Gives `superblock` its checksum, and returns the batch that writes both copies.
pub(super) fn intents_for<M: Media, P: Platform>(
    media: &M,
    superblock: &mut Superblock,
) -> Result<Stack<P, RawIntent>> {
    superblock.checksum = superblock.sum::<P>().into();
    superblock
        .check::<P>(SUPERBLOCK, media.size())
        .map_err(|_| Error::Invalid)?;
    // One copy at a time, so that mount can always find the intents through the other.
    let mut intents = Stack::new(const { 2 * WORDS })?;
    for (step, start) in [(Step::Link, REPLICA), (Step::Unlink, SUPERBLOCK)] {
        for (at, bytes) in start
            .words(WORDS as u64)
            .zip(superblock.as_bytes().chunks_exact(8))
        {
            let (old, new) = (
                media.load(at)?,
                u64::from_le_bytes(bytes.try_into().unwrap_or_default()),
            );
            intents.push(RawIntent::new(step, Change::Word { at, old, new }))?;
        }
    }
    Ok(intents)
}
