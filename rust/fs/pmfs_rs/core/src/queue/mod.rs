// SPDX-License-Identifier: GPL-2.0

//! The queue between the calls and the persister.
//!
//! A call locks its inodes, joins the *open* batch with them, and only then changes the latest
//! view. Sealing a batch opens the next. The persister locks each inode of a sealed batch to take
//! its snapshot, which waits for calls still under way; a call that finds its inode in a sealed
//! batch leaves the snapshot in the queue first. So every batch is an exact cut of all calls, and
//! no call ever waits for one unless the queue is full.

mod ledger;
mod record;

use core::sync::atomic::{AtomicU64, Ordering};

pub(crate) use ledger::Ledger;
pub(crate) use record::{weight, Mapped, Member, Owner, Record, Splice};

use crate::collections::{Padded, Ring, Stack};
use crate::node::{NodeRef, Snapshot, State};
use crate::platform::{LockClass, Mutex, RwLock, MAX_LOCK_DEPTH};
use crate::{Platform, Result};

/// The most records that one [`Entry`] may push.
const RECORDS_PER_ENTRY: usize = 16;
/// How many light batches may wait before the persister is woken for them.
const PATIENCE: usize = 64;

/// Where an inode waits in the queue.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    batch: u64,
    position: u64,
    owner: Owner,
}

/// An inode of a batch.
pub(crate) struct Queued<P: Platform> {
    pub(crate) node: Option<NodeRef<P>>,
    pub(crate) snapshot: Snapshot,
    /// Whether the snapshot has been taken. Snapshots are large, so they are written in place.
    taken: bool,
}

impl<P: Platform> Default for Queued<P> {
    fn default() -> Self {
        Self {
            node: None,
            snapshot: Snapshot::default(),
            taken: false,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Size {
    inodes: u32,
    records: u32,
}

struct Rings<P: Platform> {
    inodes: Ring<P, Queued<P>>,
    records: Ring<P, Record>,
    sealed: Ring<P, Size>,
    open: Size,
    open_weight: usize,
    /// The open batch moves a directory to another parent. A second such move could show a cycle
    /// between steps 3 and 4.
    open_moves_directory: bool,
    ledger: Ledger,
}

pub(crate) struct Queue<P: Platform> {
    rings: P::Mutex<Rings<P>>,
    /// The weight at which a batch is sealed.
    batch_weight: usize,
    /// The number of the open batch. It rises under the lock.
    open: Padded<AtomicU64>,
    /// The last batch that renamed a directory, and so changed the path to everything below it.
    renamed_directory: AtomicU64,
}

/// The queue has no room.
pub(crate) struct Full;

impl<P: Platform> Queue<P> {
    pub(crate) fn new(len: usize, batch_weight: usize, inodes: u64) -> Result<Self> {
        let rings = Rings {
            inodes: Ring::new(len / 2)?,
            records: Ring::new(len)?,
            // Every batch has an inode.
            sealed: Ring::new(len / 2)?,
            open: Size::default(),
            open_weight: 0,
            open_moves_directory: false,
            ledger: Ledger::new(inodes),
        };
        Ok(Self {
            rings: P::mutex(LockClass::Queue, rings)?,
            batch_weight,
            open: Padded(AtomicU64::new(1)),
            renamed_directory: AtomicU64::new(0),
        })
    }

    #[inline]
    pub(crate) fn open_batch(&self) -> u64 {
        self.open.0.load(Ordering::Acquire)
    }

    pub(crate) fn last_directory_rename(&self) -> u64 {
        self.renamed_directory.load(Ordering::Acquire)
    }

    /// The last batch that holds anything.
    pub(crate) fn last_batch(&self) -> u64 {
        let rings = self.rings.lock();
        self.open_batch() - u64::from(rings.open.inodes == 0)
    }

    /// The inodes and records that wait.
    pub(crate) fn depth(&self) -> u64 {
        let rings = self.rings.lock();
        (rings.inodes.len() + rings.records.len()) as u64
    }

    pub(crate) fn ledger<T>(&self, work: impl FnOnce(&mut Ledger) -> T) -> T {
        work(&mut self.rings.lock().ledger)
    }

    pub(crate) fn seal(&self) {
        self.seal_locked(&mut self.rings.lock());
    }

    fn seal_locked(&self, rings: &mut Rings<P>) {
        if rings.open.inodes == 0 {
            return;
        }
        if let Some(size) = rings.sealed.push() {
            *size = core::mem::take(&mut rings.open);
            rings.open_weight = 0;
            rings.open_moves_directory = false;
            self.open.0.store(self.open_batch() + 1, Ordering::Release);
        }
    }

    /// Whether the locked inode is in the open batch, so that it may change at once.
    #[inline]
    pub(crate) fn holds(&self, state: &State) -> bool {
        state
            .place
            .is_some_and(|place| place.batch == self.open_batch())
    }

    /// Takes a place for one operation, whose inodes the caller has locked.
    #[inline]
    pub(crate) fn enter(&self, platform: &P, moves_directory: bool) -> Result<Entry<'_, P>, Full> {
        let mut rings = self.rings.lock();
        if rings.inodes.room() < MAX_LOCK_DEPTH || rings.records.room() < RECORDS_PER_ENTRY {
            return Err(Full);
        }
        let heavy = rings.open_weight >= self.batch_weight;
        if heavy || (moves_directory && rings.open_moves_directory) {
            self.seal_locked(&mut rings);
            if heavy || rings.sealed.len() % PATIENCE == 0 {
                platform.wake_persister();
            }
        }
        rings.open_moves_directory |= moves_directory;
        Ok(Entry {
            queue: self,
            batch: self.open_batch(),
            rings,
        })
    }

    /// Moves the oldest batch out, sealing the open one if there is no other. Each inode comes
    /// with its pin and its snapshot. One thread at a time may call this.
    pub(crate) fn take(
        &self,
        inodes: &mut Stack<P, Queued<P>>,
        records: &mut Stack<P, Record>,
    ) -> Result {
        let mut rings = self.rings.lock();
        if rings.sealed.len() == 0 {
            self.seal_locked(&mut rings);
        }
        let size = rings.sealed.pop().copied().unwrap_or_default();
        for _ in 0..size.records {
            records.push(rings.records.pop().copied().unwrap_or_default())?;
        }
        let first = rings.inodes.head();
        for position in (first..).take(size.inodes as usize) {
            let node = rings
                .inodes
                .at(position)
                .and_then(|queued| queued.node.take());
            let queued = inodes.grow()?;
            (queued.node, queued.taken) = (node, false);
        }
        drop(rings);

        for (position, queued) in (first..).zip(inodes.iter_mut()) {
            let Some(node) = &queued.node else { continue };
            let mut state = node.state.write(0);
            if state.place.is_some_and(|place| place.position == position) {
                state.take_snapshot(&mut queued.snapshot);
                queued.taken = true;
            }
        }

        // The others were changed again, by calls that left their snapshots behind.
        let mut rings = self.rings.lock();
        for queued in inodes.iter_mut() {
            if let Some(left) = rings.inodes.pop().filter(|_| !queued.taken) {
                queued.snapshot = left.snapshot;
            }
        }
        Ok(())
    }
}

/// One operation's place in the open batch. Nothing done through it can fail.
pub(crate) struct Entry<'a, P: Platform> {
    queue: &'a Queue<P>,
    rings: <P::Mutex<Rings<P>> as Mutex<Rings<P>>>::Guard<'a>,
    batch: u64,
}

impl<P: Platform> Entry<'_, P> {
    /// Brings a locked inode into the batch. Its state may change from now until it is unlocked
    /// or joins again.
    #[inline]
    pub(crate) fn join(&mut self, node: &NodeRef<P>, state: &mut State) -> Owner {
        let rings = &mut *self.rings;
        (state.batch, state.data_batch) = (self.batch, self.batch);
        match state.place {
            Some(place) if place.batch == self.batch => return place.owner,
            Some(place) => {
                if let Some(queued) = rings.inodes.at(place.position) {
                    state.take_snapshot(&mut queued.snapshot);
                }
            }
            None => {}
        }
        let owner = Owner(rings.open.inodes);
        let position = rings.inodes.tail();
        if let Some(queued) = rings.inodes.push() {
            node.pins.fetch_add(1, Ordering::Relaxed);
            queued.node = Some(node.clone());
            state.place = Some(Place {
                batch: self.batch,
                position,
                owner,
            });
            rings.open.inodes += 1;
            rings.open_weight += weight::INODE;
        }
        owner
    }

    #[inline]
    pub(crate) fn push(&mut self, record: Record) {
        let rings = &mut *self.rings;
        if let Some(place) = rings.records.push() {
            *place = record;
            rings.open.records += 1;
            rings.open_weight += record.weight();
            rings.ledger.note_queued(record.pages_freed());
        }
    }

    #[inline]
    pub(crate) fn ledger(&mut self) -> &mut Ledger {
        &mut self.rings.ledger
    }

    pub(crate) fn note_directory_rename(&self) {
        self.queue
            .renamed_directory
            .store(self.batch, Ordering::Release);
    }
}
