// SPDX-License-Identifier: GPL-2.0

//! The queue between the calls and the batches.
//!
//! A transaction reserves room, makes its change, and only then joins the *open* batch, in one step
//! under a brief lock and before it unlocks its inodes. Closing that batch opens the next. So every
//! batch is an exact cut of all calls, and none waits for a call that is under way. A sync cuts into
//! the open batch in the same way, by ending a [`Stamp`].

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use super::edit::Edits;
use super::inode::{CachedInode, InodeRef, Place};
use super::lane::{Lane, Overrun, Queued, Rings, Unnoted, INODE_PLACES};
use super::ledger::{Abandoned, Holdings, Ledger, Turnover};
use super::limits::Limits;
use super::load::Load;
use super::record::{weight, Owned};
use super::stamp::{SharedStamp, Stamp};
use crate::base::collections::lanes::{bit, members};
use crate::base::collections::{Padded, Stack};
use crate::base::{BriefLock, Error, Ino, LockClass, Mutex, Platform, Result};

/// Room for one transaction.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    /// A bit for each lane that it has room in.
    lanes: u32,
    /// One of those.
    home: u8,
    inodes: u8,
    places: usize,
}

impl Ticket {
    /// The most weight that the transaction can add.
    #[inline(always)]
    fn weight_with(self, load: &Load) -> usize {
        usize::from(self.inodes)
            .wrapping_mul(weight::INODE)
            .wrapping_add(load.weight)
    }
}

/// What the lanes have in common.
struct Gate<P: Platform> {
    /// The last batch that gave a directory another parent. A second such move in it could show a
    /// cycle between steps 3 and 4.
    moved_directory: u64,
    abandoned: Abandoned<P>,
}

/// What few write.
#[derive(Default)]
struct Marks {
    /// The last batch that holds anything.
    used: AtomicU64,
    /// The last batch that the persister has been asked for.
    asked: AtomicU64,
    /// That of the last rename of a directory.
    renamed_directory: SharedStamp,
    /// How many inodes have been left to the reaper.
    abandoned: AtomicU64,
    /// A bit for each lane that may hold anything.
    listed: AtomicU32,
    /// A bit for each lane whose batches have left so much to do that no more records are taken.
    clogged: AtomicU32,
}

pub(crate) struct Queue<P: Platform> {
    lanes: P::Slice<Padded<Lane<P>>>,
    gate: BriefLock<P, Gate<P>>,
    /// The open stamp. It rises under the gate.
    open: Padded<AtomicU64>,
    marks: Padded<Marks>,
    pub(crate) limits: Limits,
    inodes_at_mount: u64,
}

/// The lanes that have a part of a batch.
#[derive(Clone, Copy, Default)]
pub(crate) struct Parts {
    pub(crate) lanes: u32,
    /// Those whose part is worth an assistant.
    pub(crate) heavy: u32,
}

impl<P: Platform> Queue<P> {
    /// A queue that has no room until it is [allocated](Self::allocate).
    #[inline(never)]
    pub(super) fn new(limits: Limits, inodes_at_mount: u64) -> Result<P::Pinned<Self>> {
        let gate = Gate {
            moved_directory: 0,
            abandoned: Abandoned::default(),
        };
        P::pinned(Self {
            lanes: P::slice(limits.lanes.get(), || Lane::new().map(Padded))?,
            gate: P::brief(LockClass::Gate, gate)?,
            open: Padded(AtomicU64::new(Stamp::first_of(1).0)),
            marks: Padded(Marks::default()),
            limits,
            inodes_at_mount,
        })
    }

    /// Makes room in a queue that has never held anything.
    pub(super) fn allocate(&self) -> Result {
        let mut lanes = self.lanes.iter();
        lanes.try_for_each(|lane| lane.0.allocate(self.limits.places))
    }

    #[inline(always)]
    fn lane(&self, number: u8) -> Result<&Lane<P>, Overrun> {
        let lane = self.lanes.get(usize::from(number));
        lane.map(|lane| &lane.0).ok_or(Overrun)
    }

    fn lanes_in(&self, set: u32) -> impl Iterator<Item = (u8, &Lane<P>)> {
        members(set).filter_map(|number| Some((number, self.lane(number).ok()?)))
    }

    #[inline(always)]
    pub(crate) fn open_stamp(&self) -> Stamp {
        Stamp(self.open.0.load(SeqCst))
    }

    #[inline(always)]
    pub(crate) fn open_batch(&self) -> u64 {
        self.open_stamp().batch()
    }

    /// The last batch that holds anything.
    #[inline]
    pub(crate) fn last_batch(&self) -> u64 {
        self.marks.0.used.load(SeqCst)
    }

    /// The stamp that must be durable for a power cut to keep `inode` and the path to it; with
    /// `data_only`, perhaps not its times.
    #[inline]
    pub(crate) fn stamp_of(&self, inode: &CachedInode, data_only: bool) -> Stamp {
        let renamed = self.marks.0.renamed_directory.get();
        inode.last_change(data_only).max(renamed)
    }

    /// Has the persister's next round go as far as `batch`, which holds something.
    pub(crate) fn ask_for(&self, batch: u64) {
        self.marks.0.asked.fetch_max(batch, AcqRel);
    }

    /// The last batch that has been asked for or closed.
    pub(crate) fn wanted(&self) -> u64 {
        let closed = self.open_batch().saturating_sub(1);
        self.marks.0.asked.load(Acquire).max(closed)
    }

    /// The lanes that may hold anything of a stamp that has ended.
    #[inline]
    pub(crate) fn listed(&self) -> u32 {
        self.marks.0.listed.load(SeqCst)
    }

    /// The weight of all that waits, less what is joining just now.
    #[inline]
    pub(crate) fn backlog(&self) -> usize {
        let lanes = self.lanes_in(self.listed());
        lanes.fold(0, |sum, (_, lane)| sum.saturating_add(lane.backlog()))
    }

    /// The inodes and records that wait.
    pub(crate) fn depth(&self) -> u64 {
        let depths = self.lanes.iter().map(|lane| lane.0.depth() as u64);
        depths.fold(0, u64::saturating_add)
    }

    #[inline(always)]
    pub(crate) fn is_clogged(&self) -> bool {
        self.marks.0.clogged.load(Relaxed) != 0
    }

    /// One thread at a time may call this for each lane.
    pub(crate) fn set_clogged(&self, lane: u8, is_clogged: bool) {
        let clogged = &self.marks.0.clogged;
        if (clogged.load(Relaxed) & bit(lane) != 0) != is_clogged {
            clogged.fetch_xor(bit(lane), Relaxed);
        }
    }

    pub(crate) fn ledger(&self) -> Ledger {
        let gate = self.gate.lock();
        let each = self.lanes.iter().map(|lane| lane.0.rings.lock().turnover);
        Ledger {
            inodes_at_mount: self.inodes_at_mount,
            turnover: each.fold(Turnover::default(), Turnover::plus),
            abandoned: gate.abandoned.holdings,
        }
    }

    /// Counts a locked inode of so many `pages` as the reaper's, so that nobody opens it again.
    /// Unless the reaper has `found` it by itself, it joins those that wait.
    pub(super) fn abandon(&self, inode: &InodeRef<P>, pages: u64, found: bool) {
        inode.reaping.store(true, Release);
        let abandoned = &mut self.gate.lock().abandoned;
        abandoned.count(pages);
        if !found {
            abandoned.push(inode);
            self.marks.0.abandoned.fetch_add(1, Release);
        }
    }

    /// How many inodes have joined those that wait for the reaper, since the mount.
    pub(crate) fn ever_abandoned(&self) -> u64 {
        self.marks.0.abandoned.load(Acquire)
    }

    /// The one that has waited longest. It is in memory.
    pub(crate) fn first_abandoned(&self) -> Option<Ino> {
        self.gate.lock().abandoned.first()
    }

    /// See [`Abandoned::pop`].
    pub(crate) fn pop_abandoned(&self, first: &CachedInode) {
        self.gate.lock().abandoned.pop(first);
    }

    /// Stops counting on the space of abandoned inodes.
    pub(crate) fn write_off_abandoned(&self) {
        self.gate.lock().abandoned.holdings = Holdings::default();
    }

    /// Closes `batch`, if it is open and holds anything.
    #[inline]
    pub(crate) fn close(&self, batch: u64) {
        if self.open_batch() == batch {
            self.close_under(&self.gate.lock(), batch);
        }
    }

    #[inline]
    fn close_under(&self, _: &Gate<P>, batch: u64) {
        if self.open_batch() == batch && self.last_batch() == batch {
            let next = Stamp::first_of(batch.wrapping_add(1));
            self.open.0.store(next.0, SeqCst);
        }
    }

    /// Ends `stamp`, unless it has ended. Tells whether its batch is still open then.
    #[inline]
    pub(crate) fn cut(&self, stamp: Stamp) -> bool {
        if let Some(next) = stamp.next().filter(|_| self.open_stamp() == stamp) {
            let _gate = self.gate.lock();
            if self.open_stamp() == stamp {
                self.open.0.store(next.0, SeqCst);
            }
        }
        let open = self.open_stamp();
        open > stamp && open.batch() == stamp.batch()
    }

    /// How many transactions have come to `lane`. That counts each one of a stamp that has ended.
    #[inline(always)]
    pub(crate) fn arrivals(&self, lane: u8) -> u64 {
        self.lane(lane).map_or(0, Lane::arrivals)
    }

    /// See [`Lane::next_unnoted`]. All earlier batches have run, and one thread at a time may call this
    /// for each lane.
    #[inline(always)]
    pub(crate) fn next_unnoted(
        &self,
        (last, lane): (Stamp, u8),
        on_inode: impl FnOnce(&Queued<P>),
        on_record: impl FnOnce(&Owned),
    ) -> Unnoted {
        let next = |lane: &Lane<P>| lane.next_unnoted(last, on_inode, on_record);
        self.lane(lane).map_or(Unnoted::Later, next)
    }

    /// Shows `look` the last copy of the inode that has `place`, whose batch has not begun to run.
    #[inline(always)]
    pub(super) fn with_copy<T>(
        &self,
        place: &Place,
        look: impl FnOnce(&Queued<P>) -> T,
    ) -> Option<T> {
        let mut rings = self.lane(place.lane).ok()?.rings.lock();
        Some(look(rings.copy_at(place.position)?))
    }

    /// Gives each of `edits` a lane, and sets room aside for them and for so many `records`.
    #[inline(always)]
    pub(super) fn reserve<'a>(
        &self,
        platform: &P,
        edits: &mut impl Edits<'a, P>,
        records: usize,
    ) -> Option<Ticket> {
        if records != 0 && self.is_clogged() {
            return None;
        }
        let open = self.open_batch();
        let joined = edits
            .each()
            .find(|edit| edit.state.place.stamp.batch() == open);
        let home = match joined {
            Some(edit) => edit.state.place.lane,
            None => (platform.cpu() % self.limits.lanes) as u8,
        };
        let (mut lanes, mut inodes) = (0, 0usize);
        for edit in edits.each() {
            if edit.state.place.stamp.batch() != open {
                edit.state.place.lane = home;
            }
            (lanes, inodes) = (lanes | bit(edit.state.place.lane), inodes.wrapping_add(1));
        }
        let places = inodes.wrapping_mul(INODE_PLACES).wrapping_add(records);
        let has_room = match lanes == bit(home) {
            true => self.lane(home).ok()?.reserve(places),
            false => self.reserve_in_each(lanes, places),
        };
        has_room.then_some(Ticket {
            lanes,
            home,
            inodes: inodes as u8,
            places,
        })
    }

    #[cold]
    fn reserve_in_each(&self, lanes: u32, places: usize) -> bool {
        let Some((full, _)) = self.lanes_in(lanes).find(|(_, lane)| !lane.reserve(places)) else {
            return true;
        };
        for (_, lane) in self.lanes_in(lanes & bit(full).wrapping_sub(1)) {
            lane.give_back(places);
        }
        false
    }

    /// The open stamp, for a transaction that has locked lane `number`. Whoever ends that stamp will
    /// look into the lane, and so wait for the lock.
    #[inline(always)]
    fn enter(&self, (number, lane): (u8, &Lane<P>), rings: &mut Rings<P>) -> Stamp {
        lane.count_arrival(rings);
        if !rings.is_listed {
            rings.is_listed = true;
            self.marks.0.listed.fetch_or(bit(number), SeqCst);
        }
        self.open_stamp()
    }

    /// Whether a lane that holds the weight `held` of a batch can add `more`.
    #[inline(always)]
    fn fits(&self, held: usize, more: usize) -> bool {
        held == 0 || held.wrapping_add(more) <= self.limits.weight()
    }

    /// Adds a transaction to the open batch, and tells whether the persister should be woken.
    #[inline(always)]
    pub(super) fn publish<'a>(
        &self,
        ticket: Ticket,
        edits: &mut impl Edits<'a, P>,
        records: &[Owned],
        load: &Load,
    ) -> Result<bool, Overrun> {
        if ticket.lanes == bit(ticket.home) && load.rarities.is_none() {
            let lane = self.lane(ticket.home)?;
            let mut rings = lane.rings.lock();
            let stamp = self.enter((ticket.home, lane), &mut rings);
            let batch = stamp.batch();
            let held = rings.weight_in(batch);
            if self.fits(held, ticket.weight_with(load)) {
                self.note_use(batch, held);
                lane.add(
                    &mut rings,
                    (stamp, ticket.places),
                    (edits, |_| true),
                    (records, load),
                )?;
                return Ok(self.ask_early(batch, [held, rings.weight_in(batch)]));
            }
        }
        self.publish_under_gate(ticket, edits, records, load)
    }

    /// Comes before a lane that has the weight `held` of `batch` adds to it.
    #[inline(always)]
    fn note_use(&self, batch: u64, held: usize) {
        if held == 0 {
            self.marks.0.used.fetch_max(batch, SeqCst);
        }
    }

    /// Asks for `batch` if a lane's part of it has just become heavy enough, and tells whether it has.
    #[inline(always)]
    fn ask_early(&self, batch: u64, [before, after]: [usize; 2]) -> bool {
        let early = self.limits.early();
        let is_time = after >= early && before < early;
        if is_time {
            self.ask_for(batch);
        }
        is_time
    }

    /// No stamp is ended meanwhile but by this one, before it adds anything.
    #[cold]
    #[inline(never)]
    fn publish_under_gate<'a>(
        &self,
        ticket: Ticket,
        edits: &mut impl Edits<'a, P>,
        records: &[Owned],
        load: &Load,
    ) -> Result<bool, Overrun> {
        let (rarities, weight) = (load.rarities.unwrap_or_default(), ticket.weight_with(load));
        let mut gate = self.gate.lock();
        let open = self.open_batch();
        let mut wakes = false;
        if rarities.moves_directory && gate.moved_directory == open {
            self.close_under(&gate, open);
            wakes = open as usize % self.limits.patience == 0;
        }
        // These may fill up before their turn, and then overshoot.
        let mut later = self.lanes_in(ticket.lanes).skip(1);
        let mut is_full =
            later.any(|(_, lane)| !self.fits(lane.rings.lock().weight_in(open), weight));
        // The first lane takes all of the load.
        let (mut first, no_load) = (Some(load), Load::default());
        for (number, lane) in self.lanes_in(ticket.lanes) {
            let mut rings = lane.rings.lock();
            if first.is_some() {
                is_full |= !self.fits(rings.weight_in(open), weight);
                if is_full {
                    self.close_under(&gate, open);
                }
            }
            let stamp = self.enter((number, lane), &mut rings);
            let batch = stamp.batch();
            let (held, load) = (rings.weight_in(batch), first.take().unwrap_or(&no_load));
            self.note_use(batch, held);
            let own = (&mut *edits, |place: &Place| place.lane == number);
            lane.add(&mut rings, (stamp, ticket.places), own, (records, load))?;
            wakes |= self.ask_early(batch, [held, rings.weight_in(batch)]);
        }
        let stamp = self.open_stamp();
        if rarities.moves_directory {
            gate.moved_directory = stamp.batch();
        }
        if rarities.renames_directory {
            self.marks.0.renamed_directory.raise_to(stamp);
        }
        gate.abandoned.discount(rarities.reaped);
        Ok(wakes || is_full)
    }

    /// Closes the oldest batch, which is `batch` and holds something, and tells where it lies. One thread
    /// at a time may call this.
    pub(crate) fn parts_of(&self, batch: u64) -> Parts {
        self.close(batch);
        let mut parts = Parts::default();
        for (number, lane) in self.lanes_in(self.listed()) {
            let mut rings = lane.rings.lock();
            if let Some(work) = rings.oldest_work(batch) {
                parts.lanes |= bit(number);
                parts.heavy |= if work < self.limits.heavy {
                    0
                } else {
                    bit(number)
                };
            } else if rings.is_empty() {
                rings.is_listed = false;
                self.marks.0.listed.fetch_and(!bit(number), SeqCst);
            }
        }
        parts
    }

    /// Moves one of those parts out, and returns the pages that it is sure to free.
    pub(super) fn take(
        &self,
        (batch, lane): (u64, u8),
        inodes: &mut Stack<P, Queued<P>>,
        records: &mut Stack<P, Owned>,
    ) -> Result<u64> {
        let lane = self.lane(lane).map_err(|Overrun| Error::Invalid)?;
        lane.take(batch, inodes, records)
    }
}
