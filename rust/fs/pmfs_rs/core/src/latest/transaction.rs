// SPDX-License-Identifier: GPL-2.0

//! One change to the latest view, from its room in the queue to its place in a batch.

use super::attempt::{Attempt, Stall};
use super::charging::charge_of;
use super::edit::{Edit, EditSet, Edits};
use super::lane::Overrun;
use super::ledger::Holdings;
use super::load::Load;
use super::locked::{LockSet, Locked};
use super::queue::Ticket;
use super::record::{Owned, Owns, Record};
use super::view::Latest;
use crate::base::platform::MAX_LOCK_DEPTH;
use crate::base::{Error, Media, Offset, Platform, Result, Run};
use crate::format::quota::Charge;
use crate::structures::directory::Member;
use crate::structures::{blob, file_map};

/// What a change of owner adds to the weight of an inode: the use of space and of inodes, in three more records.
const TRANSFER_WEIGHT: usize = 6;

/// What each inode of a transaction was charged before it.
type Charges<const INODES: usize> = [Option<Charge>; INODES];

#[inline(never)]
fn charges<'a, const INODES: usize, P: Platform>(edits: &mut impl Edits<'a, P>) -> Charges<INODES> {
    let mut edits = edits.each();
    core::array::from_fn(|_| edits.next().and_then(|edit| charge_of(edit.cached, edit)))
}

/// It has room in the queue for its inodes and for a fixed number of records, so nothing done through
/// it can fail. One that went past its room would stop the volume before it reached a batch.
pub(crate) struct Transaction<'a> {
    records: &'a mut [Owned],
    len: usize,
    load: Load,
}

impl Transaction<'_> {
    /// Adds a record about one of its inodes.
    #[inline(always)]
    pub(super) fn push<P: Platform>(&mut self, about: &Edit<'_, P>, record: Record) {
        self.load.add(&record);
        if let Some(room) = self.records.get_mut(self.len) {
            (room.owner, room.record) = (about.number.into(), record);
        }
        self.len = self.len.wrapping_add(1);
    }

    #[inline(always)]
    pub(super) fn note_birth<P: Platform>(&mut self, of: &mut Edit<'_, P>) {
        (of.pending.born, of.state.is_all_new) = (true, true);
        self.load.turnover.note_birth();
    }

    #[inline(always)]
    pub(super) fn note_death<P: Platform>(&mut self, of: &mut Edit<'_, P>) {
        (of.pending.died, self.load.frees) = (true, true);
        self.load.turnover.note_death();
    }

    /// Has every later fsync wait for it, as it changes the path to all below a directory. A batch
    /// has at most one that `moves` a directory to another parent.
    pub(crate) fn note_directory_rename(&mut self, moves: bool) {
        let rarities = self.load.rarities.get_or_insert_default();
        (rarities.renames_directory, rarities.moves_directory) = (true, moves);
    }

    /// It frees so much of what was left to the reaper.
    pub(super) fn note_reaped(&mut self, reaped: Holdings) {
        self.load.rarities.get_or_insert_default().reaped = reaped;
    }
}

/// Each of these runs `change` in a transaction with room for so many `RECORDS`, unless the queue is
/// full. Whatever it returns, all that it did then joins the open batch.
impl<M: Media, P: Platform> Latest<M, P> {
    #[inline(always)]
    pub(super) fn change<const RECORDS: usize, T>(
        &self,
        locked: &mut Locked<'_, P>,
        change: impl FnOnce(&mut Transaction<'_>, &mut Edit<'_, P>) -> T,
    ) -> Attempt<T> {
        let mut edits = [Edit::of(locked, 0)];
        self.transact::<RECORDS, 1, _, _>(
            &mut edits,
            #[inline(always)]
            |transaction, [edit]| change(transaction, edit),
        )
    }

    /// For a change that needs no record.
    #[inline(always)]
    pub(crate) fn edit<T>(
        &self,
        locked: &mut Locked<'_, P>,
        change: impl FnOnce(&mut Edit<'_, P>) -> T,
    ) -> Attempt<T> {
        self.change::<0, _>(
            locked,
            #[inline(always)]
            |_, edit| change(edit),
        )
    }

    #[inline(always)]
    pub(crate) fn change_both<const RECORDS: usize, T>(
        &self,
        (a, b): (&mut Locked<'_, P>, &mut Locked<'_, P>),
        change: impl FnOnce(&mut Transaction<'_>, &mut Edit<'_, P>, &mut Edit<'_, P>) -> T,
    ) -> Attempt<T> {
        let mut edits = [Edit::of(a, 0), Edit::of(b, 1)];
        self.transact::<RECORDS, 2, _, _>(
            &mut edits,
            #[inline(always)]
            |transaction, [a, b]| change(transaction, a, b),
        )
    }

    #[inline(always)]
    pub(crate) fn change_all<const RECORDS: usize, T>(
        &self,
        set: &mut LockSet<'_, P, MAX_LOCK_DEPTH>,
        change: impl FnOnce(&mut Transaction<'_>, &mut EditSet<'_, P>) -> T,
    ) -> Attempt<T> {
        self.transact::<RECORDS, MAX_LOCK_DEPTH, _, _>(&mut EditSet::of(set), change)
    }

    #[inline(always)]
    fn transact<'a, const RECORDS: usize, const INODES: usize, E: Edits<'a, P>, T>(
        &self,
        edits: &mut E,
        change: impl FnOnce(&mut Transaction<'_>, &mut E) -> T,
    ) -> Attempt<T> {
        if self.logs_calls() && self.logger.is_full() {
            return Err(Stall::QueueFull);
        }
        let ticket = self.queue.reserve(&self.platform, edits, RECORDS);
        let ticket = ticket.ok_or(Stall::QueueFull)?;
        let mut records = [Owned::default(); RECORDS];
        let mut transaction = Transaction {
            records: &mut records,
            len: 0,
            load: Load::default(),
        };
        let mut before: Option<Charges<INODES>> = None;
        if self.accounts.is_some() {
            before = Some(charges(edits));
        }
        let outcome = change(&mut transaction, edits);
        match &mut before {
            Some(before) => self.conclude_and_charge(ticket, edits, &mut transaction, before),
            None => self.conclude(ticket, edits, &transaction),
        }
        Ok(outcome)
    }

    /// The use falls only once the transaction is in a batch, since an id with none can lose its record.
    #[inline(never)]
    fn conclude_and_charge<'a, const INODES: usize>(
        &self,
        ticket: Ticket,
        edits: &mut impl Edits<'a, P>,
        done: &mut Transaction<'_>,
        before: &mut Charges<INODES>,
    ) {
        let mut after = [None; INODES];
        for (edit, (old, new)) in edits.each().zip(before.iter_mut().zip(&mut after)) {
            *old = old.filter(|_| !edit.pending.born);
            *new = charge_of(edit.cached, edit).filter(|_| !edit.pending.died);
            if old.zip(*new).is_some_and(|(old, new)| old.keys != new.keys) {
                done.load.weight = done.load.weight.wrapping_add(TRANSFER_WEIGHT);
            }
        }
        self.conclude(ticket, edits, done);
        if let Some(accounts) = &self.accounts {
            for (&old, &new) in before.iter().zip(&after) {
                self.recharge(accounts, old, new);
            }
        }
    }

    /// If it fails, the volume does before it joins the batch, so that no sync of its inodes succeeds.
    #[inline(never)]
    fn conclude<'a>(&self, ticket: Ticket, edits: &mut impl Edits<'a, P>, done: &Transaction<'_>) {
        let records = done.records.get(..done.len).unwrap_or_else(|| {
            self.state.fail(Error::Overrun);
            &[]
        });
        if done.load.frees {
            for edit in edits.each().filter(|edit| !edit.is_all_new) {
                self.expect_back(edit, records);
            }
        }
        let media = self.device.media();
        let mut log = media.call_log().map(|_| self.logger.lock());
        let joined = self.queue.publish(ticket, edits, records, &done.load);
        if let Some(cursor) = log
            .as_mut()
            .filter(|_| joined.is_ok() && !self.state.has_ended())
        {
            let logged = self.logger.add(
                (media, cursor),
                (self.reader(), &self.queue),
                edits,
                (records, done.load.frees),
            );
            logged.unwrap_or_else(|error| _ = self.state.fail(error));
        }
        drop(log);
        match joined {
            Ok(false) => {}
            Ok(true) => self.platform.wake_persister(),
            Err(Overrun) => _ = self.state.fail(Error::Overrun),
        }
    }

    /// Tells the allocator of the space that an inode is giving up, which a batch could not do without
    /// waiting for its locks.
    #[inline(always)]
    fn expect_back(&self, edit: &Edit<'_, P>, records: &[Owned]) {
        let failed = |error| _ = self.state.fail(error);
        if edit.pending.died {
            self.expect_cell(edit.cached.ino.offset())
                .unwrap_or_else(failed);
        }
        for Owned { record, .. } in records
            .iter()
            .filter(|it| it.owner == u16::from(edit.number))
        {
            let expected = match *record {
                Record::Splice(splice) => match splice.old {
                    Some(Member { at, class: Some(_) }) => self.expect_cell(at),
                    _ => Ok(()),
                },
                _ => self.expect_freed_by(record),
            };
            expected.unwrap_or_else(failed);
        }
    }

    #[inline(always)]
    fn expect_cell(&self, at: Offset) -> Result {
        self.space.expect_cell_back(self.reader(), at)
    }

    #[inline(never)]
    fn expect_freed_by(&self, record: &Record) -> Result {
        let device = self.reader();
        let expect = |run, is_shared| match is_shared {
            true => self.space.vouch_for(device, run),
            false => self.space.expect_back(device, run),
        };
        match *record {
            Record::RemoveCell(cell) => self.expect_cell(cell.at),
            Record::RemoveBlob(old) => {
                blob::each_cell(device, old, |cell| self.expect_cell(cell.at))
            }
            Record::RemovePages(slots) => expect(slots.run, false),
            Record::LetGo(slots) => expect(slots.run, true),
            Record::LetGoFolded(pages, node) => {
                expect(Run::one(node), true).and(expect(pages.run, true))
            }
            Record::Replace(replacement) => {
                replacement.each_old(device, |run| expect(run, replacement.loses_shared))
            }
            Record::RemoveMap(root, pages, owns) => {
                let mut visit = |run| expect(run, owns == Owns::Shares);
                file_map::each_run(
                    device,
                    root,
                    owns != Owns::Nodes,
                    &mut pages.into(),
                    &mut visit,
                )
            }
            Record::Nothing
            | Record::Splice(_)
            | Record::Gain(_)
            | Record::Share(..)
            | Record::AddNode(..)
            | Record::Unfold(_)
            | Record::Filled(_)
            | Record::AddBlob(_)
            | Record::AddCell(_) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::{Host, Memory};
    use crate::{mkfs, Config, MkfsOptions, Volume};

    #[test]
    fn a_record_for_which_there_is_no_room_stops_the_volume() {
        let (media, pages) = (Memory::new(16 << 20, 0), 4096);
        let options = MkfsOptions {
            pages,
            ..Default::default()
        };
        mkfs::<_, Host>(&media, &options).unwrap();
        let volume = Volume::mount(media, Host::default(), Config::default()).unwrap();
        let root = volume.root().unwrap();
        let push = |count| {
            let pushed =
                volume
                    .latest
                    .change::<3, _>(&mut Locked::new(&root.inode), |transaction, edit| {
                        (0..count).for_each(|_| transaction.push(edit, Record::Nothing));
                    });
            assert!(pushed.is_ok());
            volume.failure()
        };
        assert_eq!(push(3), None);
        assert_eq!(push(4), Some(Error::Overrun));
        assert_eq!(volume.fsync(&root, false), Err(Error::ShutDown));
    }
}
