// SPDX-License-Identifier: GPL-2.0

//! One operation's room in the open batch.

use core::sync::atomic::Ordering;

use super::attempt::{Attempt, Stall};
use super::condition::MountState;
use super::edit::{Edit, EditSet};
use super::inode::Place;
use super::ledger::Ledger;
use super::locked::{LockSet, Locked};
use super::queue::{Queue, Rings};
use super::record::{weight, Owner, Record};
use crate::base::platform::{Guard, MAX_LOCK_DEPTH};
use crate::base::{Error, Mutex, Platform};

/// The records that one transaction has room for.
const MOST_RECORDS: usize = 16;
/// How many light batches may wait before the persister is woken for them.
const PATIENCE: usize = 64;

/// It holds the queue's lock, and room for [`MAX_LOCK_DEPTH`] inodes and [`MOST_RECORDS`] records.
/// So nothing done through it can fail. One that went past its room would stop the volume before
/// its batch could be committed.
pub(crate) struct Transaction<'a, P: Platform> {
    queue: &'a Queue<P>,
    rings: Guard<'a, P, Rings<P>>,
    state: &'a MountState<P>,
    batch: u64,
}

impl<'a, P: Platform> Transaction<'a, P> {
    /// The caller has locked its inodes.
    #[inline]
    pub(super) fn begin(
        queue: &'a Queue<P>,
        state: &'a MountState<P>,
        platform: &P,
        moves_directory: bool,
    ) -> Attempt<Self> {
        let mut rings = queue.rings.lock();
        if rings.inodes.room() < MAX_LOCK_DEPTH || rings.records.room() < MOST_RECORDS {
            return Err(Stall::QueueFull);
        }
        let heavy = rings.open_weight >= queue.batch_weight;
        if heavy || (moves_directory && rings.open_moves_directory) {
            queue.close_locked(&mut rings);
            if heavy || rings.closed.len() % PATIENCE == 0 {
                platform.wake_persister();
            }
        }
        rings.open_moves_directory |= moves_directory;
        Ok(Self {
            queue,
            batch: queue.open_batch(),
            rings,
            state,
        })
    }

    /// Brings a locked inode into the batch. The result outlives the transaction, so that the
    /// queue's lock is not held while the inode changes.
    #[inline]
    pub(crate) fn join<'l>(&mut self, locked: &'l mut Locked<'_, P>) -> Edit<'l, P> {
        let (rings, edit) = (&mut *self.rings, Edit::of(locked));
        let state = &mut *edit.state;
        (state.batch, state.data_batch) = (self.batch, self.batch);
        match state.place {
            Some(place) if place.batch == self.batch => return edit,
            Some(place) => {
                if let Some(queued) = rings.inodes.at(place.position) {
                    state.take_snapshot(&mut queued.snapshot);
                }
            }
            None => {}
        }
        let (owner, position) = (Owner(rings.open.inodes), rings.inodes.tail());
        let Some(queued) = rings.inodes.push() else {
            self.state.fail(Error::Overrun);
            return edit;
        };
        edit.cached.pins.fetch_add(1, Ordering::Relaxed);
        queued.inode = Some(edit.cached.clone());
        state.place = Some(Place {
            batch: self.batch,
            position,
            owner,
        });
        rings.open.inodes = rings.open.inodes.wrapping_add(1);
        rings.open_weight = rings.open_weight.wrapping_add(weight::INODE);
        edit
    }

    #[inline]
    pub(crate) fn join_all<'s, 'l, const N: usize>(
        &mut self,
        set: &'s mut LockSet<'l, P, N>,
    ) -> EditSet<'s, 'l, P, N> {
        for locked in set.each() {
            self.join(locked);
        }
        EditSet(set)
    }

    /// Queues a record about an inode that has joined.
    #[inline]
    pub(super) fn push(&mut self, about: &Edit<'_, P>, record: impl FnOnce(Owner) -> Record) {
        let rings = &mut *self.rings;
        let owner = about.place.filter(|place| place.batch == self.batch);
        let Some((place, room)) = owner.and_then(|place| Some((place, rings.records.push()?)))
        else {
            self.state.fail(Error::Overrun);
            return;
        };
        let record = record(place.owner);
        *room = record;
        rings.open.records = rings.open.records.wrapping_add(1);
        rings.open_weight = rings.open_weight.wrapping_add(record.weight());
        rings.ledger.note_queued(record.pages_freed());
    }

    #[inline]
    pub(super) fn ledger(&mut self) -> &mut Ledger {
        &mut self.rings.ledger
    }

    /// Has every later fsync wait for this batch, which changes the path to all below a directory.
    pub(crate) fn note_directory_rename(&self) {
        self.queue
            .renamed_directory
            .store(self.batch, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::super::inode::InodeRef;
    use super::*;
    use crate::base::Ino;
    use crate::device::Stored;
    use crate::host::Host;

    #[test]
    fn a_record_for_which_there_is_no_room_stops_the_volume() {
        let (queue, state) = (Queue::new(1 << 20, 0).unwrap(), MountState::new().unwrap());
        queue.allocate(32).unwrap();
        let stored = Stored {
            identity: Default::default(),
            links: 1,
            inode: Default::default(),
        };
        let inode = InodeRef::new(Ino(9), &stored, 0).unwrap();
        let mut locked = Locked::new(&inode);
        let begun = Transaction::begin(&queue, &state, &Host::default(), false);
        let mut transaction = begun.ok().unwrap();
        let edit = transaction.join(&mut locked);
        for _ in 0..32 {
            transaction.push(&edit, |_| Record::Nothing);
        }
        assert_eq!(state.failure(), None);
        transaction.push(&edit, |_| Record::Nothing);
        assert_eq!(state.failure(), Some(Error::Overrun));
    }
}
