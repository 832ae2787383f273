// SPDX-License-Identifier: GPL-2.0

//! One CPU's part of the queue.
//!
//! It holds a copy of each inode as the last transaction of each stamp left it, so neither a batch nor a
//! sync needs the lock of any inode. In one batch an inode and its records lie in a single lane, and so keep their order.

use core::sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize, Ordering};

use super::edit::{Edit, Edits};
use super::inode::{Appended, InodeRef, Place, Snapshot};
use super::ledger::Turnover;
use super::load::Load;
use super::record::{weight, Owned, Record};
use super::stamp::Stamp;
use crate::base::collections::{Ring, Stack};
use crate::base::{BriefLock, Error, LockClass, Mutex, Platform, Result};

/// The places that an inode takes.
pub(super) const INODE_PLACES: usize = 2;
/// The most inodes or records that leave a lane for each hold of its lock.
const AT_ONCE: u32 = 64;

/// A transaction went past the room that it had reserved.
pub(super) struct Overrun;

/// A copy of an inode.
pub(crate) struct Queued<P: Platform> {
    /// The inode with a pin, unless its batch has a later copy.
    pub(crate) inode: Option<InodeRef<P>>,
    /// As in [`Owned`].
    pub(crate) owner: u16,
    pub(crate) serial: u16,
    pub(crate) snapshot: Snapshot,
}

impl<P: Platform> Default for Queued<P> {
    fn default() -> Self {
        Self {
            inode: None,
            owner: 0,
            serial: 0,
            snapshot: Snapshot::default(),
        }
    }
}

/// What a lane has left for syncs to note.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unnoted {
    /// Perhaps more of the same sync's.
    More,
    /// What came after that sync.
    Later,
    /// Nothing, after so many transactions.
    Nothing(u64),
}

/// What a lane holds of one batch.
#[derive(Clone, Copy, Default)]
struct Part {
    batch: u64,
    /// The inodes, and the copies of them.
    owners: u16,
    inodes: u32,
    records: u32,
    /// How many of those copies and records syncs have noted.
    noted_inodes: u32,
    noted_records: u32,
    weight: usize,
    places: usize,
    /// The pages that its records are sure to free.
    pages: u64,
}

pub(super) struct Rings<P: Platform> {
    inodes: Ring<P, Queued<P>>,
    records: Ring<P, Owned>,
    older: Ring<P, Part>,
    newest: Part,
    /// Whether batches look into this lane.
    pub(super) is_listed: bool,
    pub(super) turnover: Turnover,
}

impl<P: Platform> Rings<P> {
    /// The weight of what it holds of `batch`, which is the open one.
    #[inline(always)]
    pub(super) fn weight_in(&self, batch: u64) -> usize {
        match self.newest.batch == batch {
            true => self.newest.weight,
            false => 0,
        }
    }

    #[inline]
    fn begin_part(&mut self, batch: u64) -> Result<(), Overrun> {
        if self.newest.inodes != 0 {
            *self.older.push().ok_or(Overrun)? = self.newest;
        }
        self.newest = Part {
            batch,
            ..Part::default()
        };
        Ok(())
    }

    #[inline(always)]
    fn add_inode(&mut self, edit: &mut Edit<'_, P>, stamp: Stamp) -> Result<(), Overrun> {
        let (state, cached) = (&mut *edit.state, edit.cached);
        if !edit.only_times {
            cached.data_stamp.store(stamp.0, Ordering::Release);
        }
        let snapshot = if state.place.stamp == stamp {
            let queued = self.inodes.at(state.place.position).ok_or(Overrun)?;
            queued.snapshot.pending.add(edit.pending);
            &mut queued.snapshot
        } else {
            let (place, part) = (&mut state.place, &mut self.newest);
            let mut pending = edit.pending;
            let inode = if place.stamp.batch() == stamp.batch() {
                let earlier = self.inodes.at(place.position).ok_or(Overrun)?;
                pending = earlier.snapshot.pending;
                pending.appended = Appended::default();
                pending.add(edit.pending);
                earlier.inode.take()
            } else {
                (place.owner, part.owners) = (part.owners, part.owners.wrapping_add(1));
                part.weight = part.weight.wrapping_add(weight::INODE);
                cached.pin_again();
                Some(cached.clone())
            };
            (place.stamp, place.position, place.last_record) = (stamp, self.inodes.tail(), None);
            let queued = self.inodes.push().ok_or(Overrun)?;
            cached.stamp.store(stamp.0, Ordering::Release);
            (queued.inode, queued.owner, queued.serial) = (inode, place.owner, stamp.serial());
            part.inodes = part.inodes.wrapping_add(1);
            part.places = part.places.wrapping_add(INODE_PLACES);
            let snapshot = &mut queued.snapshot;
            (snapshot.ino, snapshot.identity) = (cached.ino, cached.identity);
            snapshot.pending = pending;
            snapshot
        };
        snapshot.set(&state.inode, state.links);
        Ok(())
    }

    /// The next pages of a file that grows in order become part of its last record.
    #[inline(always)]
    fn add_record(&mut self, place: &mut Place, record: &Record) -> Result<(), Overrun> {
        let part = &mut self.newest;
        if let Record::Gain(gain) = record {
            let last = place.last_record.and_then(|last| self.records.at(last));
            if let Some(Record::Gain(earlier)) = last.map(|last| &mut last.record) {
                if earlier.can_take(gain) {
                    let apart = earlier.weight().wrapping_add(gain.weight());
                    earlier.slots.run.extend(gain.slots.run.count);
                    part.weight = part
                        .weight
                        .wrapping_sub(apart)
                        .wrapping_add(earlier.weight());
                    return Ok(());
                }
            }
        }
        place.last_record = Some(self.records.tail());
        let room = self.records.push().ok_or(Overrun)?;
        (room.owner, room.serial, room.record) = (place.owner, place.stamp.serial(), *record);
        part.records = part.records.wrapping_add(1);
        part.places = part.places.wrapping_add(1);
        Ok(())
    }

    /// The work that its part of `batch`, which is the oldest, will be, if it has one. Each copy of an
    /// inode adds one to the weight.
    pub(super) fn oldest_work(&mut self, batch: u64) -> Option<usize> {
        let oldest = self.older.first().map_or(&self.newest, |part| part);
        (oldest.batch == batch).then(|| oldest.weight.saturating_add(oldest.inodes as usize))
    }

    /// The copy of an inode at `position`, if it is still here.
    #[inline(always)]
    pub(super) fn copy_at(&mut self, position: u64) -> Option<&Queued<P>> {
        self.inodes.at(position).map(|queued| &*queued)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.inodes.len() == 0
    }

    /// Gives up its part of `batch`, which is the oldest and is closed.
    fn end_part(&mut self, batch: u64) -> Option<Part> {
        match self.older.first() {
            Some(part) if part.batch == batch => self.older.pop().copied(),
            None if self.newest.batch == batch => Some(core::mem::take(&mut self.newest)),
            _ => None,
        }
    }
}

pub(super) struct Lane<P: Platform> {
    pub(super) rings: BriefLock<P, Rings<P>>,
    /// The places that are neither used nor reserved. A record that takes several overdraws them.
    free: AtomicIsize,
    /// The weight of all that it holds. It changes under the lock.
    backlog: AtomicUsize,
    /// The transactions that have come to it. Each is counted under the lock, before it reads the open stamp.
    arrivals: AtomicU64,
}

impl<P: Platform> Lane<P> {
    /// One that has no room until it is [allocated](Self::allocate).
    pub(super) fn new() -> Result<Self> {
        let rings = Rings {
            inodes: Ring::new(0)?,
            records: Ring::new(0)?,
            older: Ring::new(0)?,
            newest: Part::default(),
            is_listed: false,
            turnover: Turnover::default(),
        };
        Ok(Self {
            rings: P::brief(LockClass::Lane, rings)?,
            free: AtomicIsize::new(0),
            backlog: AtomicUsize::new(0),
            arrivals: AtomicU64::new(0),
        })
    }

    /// Gives so many `places` to a lane that has never held anything.
    #[inline(never)]
    pub(super) fn allocate(&self, places: usize) -> Result {
        // Every part has an inode.
        let inodes = places / INODE_PLACES;
        let mut other = (Ring::new(inodes)?, Ring::new(places)?, Ring::new(inodes)?);
        let mut rings = self.rings.lock();
        core::mem::swap(&mut rings.inodes, &mut other.0);
        core::mem::swap(&mut rings.records, &mut other.1);
        core::mem::swap(&mut rings.older, &mut other.2);
        drop(rings);
        self.free.store(places as isize, Ordering::Release);
        Ok(())
    }

    /// Sets so many places aside, and tells whether it could.
    #[inline(always)]
    pub(super) fn reserve(&self, places: usize) -> bool {
        let has_room = self.free.fetch_sub(places as isize, Ordering::Acquire) >= places as isize;
        if !has_room {
            self.give_back(places);
        }
        has_room
    }

    #[inline(always)]
    pub(super) fn give_back(&self, places: usize) {
        self.free.fetch_add(places as isize, Ordering::Release);
    }

    #[inline]
    pub(super) fn backlog(&self) -> usize {
        self.backlog.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(super) fn arrivals(&self) -> u64 {
        self.arrivals.load(Ordering::SeqCst)
    }

    #[inline(always)]
    pub(super) fn count_arrival(&self, _: &mut Rings<P>) {
        self.arrivals
            .store(self.arrivals().wrapping_add(1), Ordering::SeqCst);
    }

    /// Shows the next copy of an inode and the next record, up to the ended stamp `last`, that no sync has
    /// noted. Once that batch is closed it may show too few.
    #[inline(always)]
    pub(super) fn next_unnoted(
        &self,
        last: Stamp,
        on_inode: impl FnOnce(&Queued<P>),
        on_record: impl FnOnce(&Owned),
    ) -> Unnoted {
        let mut rings = self.rings.lock();
        let Rings {
            inodes,
            records,
            newest: part,
            ..
        } = &mut *rings;
        if part.batch > last.batch() {
            return Unnoted::Later;
        }
        let mut has_shown = false;
        let left = u64::from(part.inodes.wrapping_sub(part.noted_inodes));
        let next = inodes.at(inodes.tail().wrapping_sub(left));
        if let Some(queued) = next.filter(|next| left != 0 && next.serial <= last.serial()) {
            (part.noted_inodes, has_shown) = (part.noted_inodes.wrapping_add(1), true);
            on_inode(queued);
        }
        let left = u64::from(part.records.wrapping_sub(part.noted_records));
        let next = records.at(records.tail().wrapping_sub(left));
        if let Some(owned) = next.filter(|next| left != 0 && next.serial <= last.serial()) {
            (part.noted_records, has_shown) = (part.noted_records.wrapping_add(1), true);
            on_record(owned);
        }
        match (part.noted_inodes, part.noted_records) == (part.inodes, part.records) {
            true => Unnoted::Nothing(self.arrivals()),
            false if has_shown => Unnoted::More,
            false => Unnoted::Later,
        }
    }

    /// The inodes and records that it holds.
    pub(super) fn depth(&self) -> usize {
        let rings = self.rings.lock();
        rings.inodes.len().saturating_add(rings.records.len())
    }

    /// Adds under the open `stamp` those of `edits` that `belong` here with their `records`, and `load`.
    /// Gives back what is left of the `reserved` places.
    #[inline(always)]
    pub(super) fn add<'a>(
        &self,
        rings: &mut Rings<P>,
        (stamp, reserved): (Stamp, usize),
        (edits, belong): (&mut impl Edits<'a, P>, impl Fn(&Place) -> bool),
        (records, load): (&[Owned], &Load),
    ) -> Result<(), Overrun> {
        if rings.newest.batch != stamp.batch() {
            rings.begin_part(stamp.batch())?;
        }
        let Part { weight, places, .. } = rings.newest;
        rings.newest.weight = weight.wrapping_add(load.weight);
        rings.newest.places = places.wrapping_add(load.overdraft);
        rings.newest.pages = rings.newest.pages.wrapping_add(load.turnover.pages);
        rings.turnover = rings.turnover.plus(load.turnover);
        for edit in edits.each().filter(|edit| belong(&edit.state.place)) {
            rings.add_inode(edit, stamp)?;
        }
        for Owned { owner, record, .. } in records {
            let place = &mut edits.numbered(*owner).ok_or(Overrun)?.state.place;
            if belong(place) {
                rings.add_record(place, record)?;
            }
        }
        let gained = rings.newest.weight.wrapping_sub(weight);
        self.backlog
            .store(self.backlog().wrapping_add(gained), Ordering::Relaxed);
        self.give_back(reserved.wrapping_sub(rings.newest.places.wrapping_sub(places)));
        Ok(())
    }

    /// Moves its part of `batch` out, with the last copy of each inode, and returns the pages that this is
    /// sure to free. That batch is the oldest, and is closed.
    pub(super) fn take(
        &self,
        batch: u64,
        inodes: &mut Stack<P, Queued<P>>,
        records: &mut Stack<P, Owned>,
    ) -> Result<u64> {
        let mut rings = self.rings.lock();
        let part = rings.end_part(batch).ok_or(Error::Invalid)?;
        self.backlog
            .store(self.backlog().wrapping_sub(part.weight), Ordering::Relaxed);
        inodes.grow_by(part.owners.into())?;
        for step in 0..part.inodes.max(part.records) {
            if step % AT_ONCE == AT_ONCE - 1 {
                drop(rings);
                rings = self.rings.lock();
            }
            if step < part.inodes {
                let from = rings.inodes.pop().ok_or(Error::Invalid)?;
                if let Some(inode) = from.inode.take() {
                    let to = inodes
                        .get_mut(usize::from(from.owner))
                        .ok_or(Error::Invalid)?;
                    to.inode = Some(inode);
                    to.snapshot.copy_from(&from.snapshot);
                }
            }
            if step < part.records {
                let (from, to) = (rings.records.pop().ok_or(Error::Invalid)?, records.grow()?);
                (to.owner, to.record) = (from.owner, from.record);
            }
        }
        drop(rings);
        self.give_back(part.places);
        Ok(part.pages)
    }
}
