// SPDX-License-Identifier: GPL-2.0

//! The superblock of a mounted file system: changing it, and remembering errors in it.

use zerocopy::IntoBytes;

use crate::collections::Stack;
use crate::device::read;
use crate::format::intent::{Change, RawIntent, Step};
use crate::format::layout::{state, REPLICA, SUPERBLOCK};
use crate::format::superblock::{ErrorEvent, ErrorLog, Superblock};
use crate::persist::steps::Prepared;
use crate::platform::Mutex;
use crate::{Error, Media, Platform, Result, Time, Volume};

const WORDS: usize = size_of::<Superblock>() / 8;

impl<M: Media, P: Platform> Volume<M, P> {
    /// The superblock.
    pub fn superblock(&self) -> Superblock {
        self.health.lock().superblock
    }

    /// Changes the superblock and its replica, atomically and durably. A new size or reserve
    /// takes effect at the next mount.
    pub fn update_superblock(&self, edit: impl FnOnce(&mut Superblock) -> Result) -> Result {
        let _persister = self.persister.0.lock();
        self.check_writable()?;
        let mut superblock = self.superblock();
        edit(&mut superblock)?;
        superblock.checksum = superblock.sum::<P>().into();
        superblock
            .check::<P>(SUPERBLOCK, self.media().size())
            .map_err(|_| Error::Invalid)?;

        // One copy at a time, so that mount can always find the intents through the other.
        let mut intents = Stack::<P, RawIntent>::new(2 * WORDS)?;
        for (step, start) in [(Step::Link, REPLICA), (Step::Unlink, SUPERBLOCK)] {
            for (at, bytes) in (start..)
                .step_by(8)
                .zip(superblock.as_bytes().chunks_exact(8))
            {
                let new = u64::from_le_bytes(bytes.try_into().unwrap_or_default());
                let old = self.media().load(at)?;
                intents.push(RawIntent::new(step, Change::Word { at, old, new }))?;
            }
        }
        let written =
            Prepared::log(&self.device, &intents).and_then(|batch| batch.claim()?.finish());
        written.map_err(|error| self.fail(error))?;
        self.health.lock().superblock = superblock;
        Ok(())
    }

    /// The errors that were met since the last repair.
    pub fn errors(&self) -> Result<ErrorLog> {
        let _health = self.health.lock();
        read(self.media(), state::ERRORS)
    }

    /// Remembers damage or a failure of the device, so that fsck looks at the device. Other errors, and
    /// any on a read-only mount, leave no record.
    pub fn record_error(&self, error: Error, now: Time) -> Result {
        let (code, at) = match error {
            Error::Corrupt { what, at } => (what as u64, at),
            Error::Io { at } => (0, at),
            Error::NotDurable => (0, 0),
            _ => return Ok(()),
        };
        if !self.may_write() {
            return Ok(());
        }
        let _health = self.health.lock();
        let mut log: ErrorLog = read(self.media(), state::ERRORS)?;
        log.last = ErrorEvent {
            time: now.secs.into(),
            code: code.into(),
            at: at.into(),
        };
        if log.count.get() == 0 {
            log.first = log.last;
        }
        log.count = log.count.get().saturating_add(1).into();
        self.media().write(state::ERRORS, log.as_bytes())?;
        self.media()
            .flush(state::ERRORS, size_of::<ErrorLog>() as u64)?;
        self.media().fence()
    }
}
