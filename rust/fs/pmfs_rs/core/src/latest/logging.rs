// SPDX-License-Identifier: GPL-2.0

//! Writes a borrower's [call log](crate::format::call_log).
//!
//! A transaction is logged under the same lock as it joins its batch, and before it unlocks its inodes.
//! A batch waits for that lock once it is closed. So the log has all that a batch or another call can see.

use core::sync::atomic::{AtomicBool, Ordering};

use zerocopy::IntoBytes as _;

use super::edit::Edits;
use super::notes::{describe, of_inode, of_record, Body, NoteTaker};
use super::queue::Queue;
use super::record::Owned;
use crate::base::platform::BriefGuard;
use crate::base::{BriefLock, CallLog, Error, LockClass, Media, Mutex, Offset, Platform, Result};
use crate::device::Reader;
use crate::format::call_log::{FULL, MOST_BATCHES, ROOM};
use crate::format::intent::{COMMIT, STRIDE};
use crate::format::note::kind;

#[derive(Default)]
pub(super) struct Cursor {
    start: u64,
    end: u64,
    /// The last batch that has notes, and where they start.
    newest: (u64, u64),
    /// How many lie between the start and the end.
    batches: usize,
}

pub(super) struct Logger<P: Platform> {
    cursor: BriefLock<P, Cursor>,
    is_full: AtomicBool,
    /// The commit mark at the mount. Each of a borrower's batches moves it.
    first_mark: u64,
}

/// Adds notes past the end. It asks `media` for the log each time, so that the calls are direct.
struct Adding<'a, M> {
    media: &'a M,
    end: u64,
    limit: u64,
}

impl<M: Media> Adding<'_, M> {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) -> Result {
        let (at, end) = (
            self.end as usize % ROOM,
            self.end.wrapping_add(bytes.len() as u64),
        );
        let log = self.media.call_log().filter(|_| end <= self.limit);
        let log = log.ok_or(Error::Overrun)?;
        match at.wrapping_add(bytes.len()) <= ROOM {
            true => log.put(at, bytes),
            false => put_around(log, at, bytes),
        }
        self.end = end;
        Ok(())
    }
}

/// Stores `bytes` from `at` to the ring's end, and the rest from its start.
#[cold]
fn put_around(log: &dyn CallLog, at: usize, bytes: &[u8]) {
    let (head, tail) = bytes.split_at(ROOM.wrapping_sub(at).min(bytes.len()));
    log.put(at, head);
    log.put(0, tail);
}

impl<M: Media> NoteTaker for Adding<'_, M> {
    #[inline(always)]
    fn put_record(&mut self, about: (u16, u16), body: Body) -> Result {
        self.put(of_record(about, body).as_bytes())
    }

    fn refer_to(&mut self, at: Offset, len: u64) -> Result {
        self.put_record((0, 0), (kind::FLUSH, 0, [at.0, len, 0, 0]))
    }

    #[inline(always)]
    fn refer_to_entry(&mut self, _: Offset, _: u64) -> Result {
        Ok(())
    }
}

impl<P: Platform> Logger<P> {
    pub(super) fn new<M: Media>(device: &Reader<M, P>) -> Result<Self> {
        Ok(Self {
            cursor: P::brief(LockClass::CallLog, Cursor::default())?,
            is_full: AtomicBool::new(false),
            // Only a borrower needs it, and no damaged coffer is lent.
            first_mark: device.load(COMMIT).unwrap_or(0),
        })
    }

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.is_full.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(super) fn lock(&self) -> BriefGuard<'_, P, Cursor> {
        self.cursor.lock()
    }

    /// The commit mark once so many batches have run.
    fn mark_after(&self, batches: u64) -> u64 {
        self.first_mark.wrapping_add(batches.wrapping_mul(STRIDE))
    }

    #[inline(always)]
    fn note_length(&self, cursor: &Cursor) {
        self.is_full.store(
            cursor.end.wrapping_sub(cursor.start) >= FULL || cursor.batches >= MOST_BATCHES / 2,
            Ordering::Relaxed,
        );
    }

    /// Logs a transaction that has joined `queue` since `cursor` was locked.
    #[inline]
    pub(super) fn add<'a, M: Media>(
        &self,
        (media, cursor): (&M, &mut Cursor),
        (device, queue): (&Reader<M, P>, &Queue<P>),
        edits: &mut impl Edits<'a, P>,
        (records, frees): (&[Owned], bool),
    ) -> Result {
        let (end, limit) = (cursor.end, cursor.start.saturating_add(ROOM as u64));
        let (mut adding, mut inodes) = (Adding { media, end, limit }, 0usize);
        for edit in edits.each() {
            let (place, batch) = (&edit.state.place, edit.state.place.stamp.batch());
            if batch != cursor.newest.0 {
                cursor.newest = (batch, adding.end);
                cursor.batches = cursor.batches.wrapping_add(1);
                if cursor.batches > MOST_BATCHES {
                    return Err(Error::Overrun);
                }
                let mark = self.mark_after(batch.wrapping_sub(1));
                adding.put_record((0, 0), (kind::BATCH, 0, [mark, 0, 0, 0]))?;
            }
            let added = queue.with_copy(
                place,
                #[inline(always)]
                |copy| adding.put(of_inode(copy).as_bytes()),
            );
            added.ok_or(Error::Overrun)??;
            inodes = inodes.wrapping_add(1);
        }
        for &(mut owned) in records {
            owned.owner = edits
                .numbered(owned.owner)
                .ok_or(Error::Overrun)?
                .state
                .place
                .owner;
            describe(device, &owned, &mut adding)?;
        }
        cursor.end = adding.end;
        let log = media.call_log().ok_or(Error::Overrun)?;
        log.publish(cursor.end, inodes, frees);
        self.note_length(cursor);
        Ok(())
    }

    /// Comes after the last step of `batch`, and before anything that it has freed can be used again.
    pub(super) fn retire(&self, log: &dyn CallLog, batch: u64) {
        let mut cursor = self.lock();
        (cursor.start, cursor.batches) = match cursor.newest.0.wrapping_sub(batch) {
            0 => (cursor.end, 0),
            1 => (cursor.newest.1, 1),
            _ => (cursor.start, cursor.batches),
        };
        log.retire(self.mark_after(batch), cursor.start);
        self.note_length(&cursor);
    }
}
