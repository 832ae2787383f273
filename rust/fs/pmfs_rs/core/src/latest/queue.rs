// SPDX-License-Identifier: GPL-2.0

//! The queue between the calls and the batches.
//!
//! Calls join the *open* batch, and closing it opens the next. Whoever commits a closed batch locks
//! each of its inodes to take a snapshot, which waits for calls still under way; a call that finds
//! its inode in a closed batch leaves the snapshot in the queue first. So every batch is an exact
//! cut of all calls, and no call ever waits for one unless the queue is full.

use core::sync::atomic::{AtomicU64, Ordering};

use super::inode::{InodeRef, InodeState, Snapshot};
use super::ledger::Ledger;
use super::record::Record;
use crate::base::collections::{Padded, Ring, Stack};
use crate::base::{Lock, LockClass, Mutex, Platform, Result, RwLock};

/// An inode of a batch.
pub(crate) struct Queued<P: Platform> {
    pub(crate) inode: Option<InodeRef<P>>,
    pub(crate) snapshot: Snapshot,
    /// Whether the snapshot has been taken. Snapshots are large, so they are written in place.
    taken: bool,
}

impl<P: Platform> Default for Queued<P> {
    fn default() -> Self {
        Self {
            inode: None,
            snapshot: Snapshot::default(),
            taken: false,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub(super) inodes: u32,
    pub(super) records: u32,
}

pub(super) struct Rings<P: Platform> {
    pub(super) inodes: Ring<P, Queued<P>>,
    pub(super) records: Ring<P, Record>,
    pub(super) closed: Ring<P, Size>,
    pub(super) open: Size,
    pub(super) open_weight: usize,
    /// The open batch moves a directory to another parent. A second such move could show a cycle
    /// between steps 3 and 4.
    pub(super) open_moves_directory: bool,
    pub(super) ledger: Ledger,
}

pub(crate) struct Queue<P: Platform> {
    pub(super) rings: Lock<P, Rings<P>>,
    /// The weight at which a batch is closed.
    pub(super) batch_weight: usize,
    /// The number of the open batch. It rises under the lock.
    open: Padded<AtomicU64>,
    /// The last batch that renamed a directory, and so changed the path to everything below it.
    pub(super) renamed_directory: AtomicU64,
}

impl<P: Platform> Queue<P> {
    /// A queue that has no room until it is [allocated](Self::allocate).
    pub(super) fn new(batch_weight: usize, inodes: u64) -> Result<Self> {
        let rings = Rings {
            inodes: Ring::new(0)?,
            records: Ring::new(0)?,
            closed: Ring::new(0)?,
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

    /// Makes room for `len` records, in a queue that has never held any.
    pub(super) fn allocate(&self, len: usize) -> Result {
        // Every batch has an inode.
        let new = (Ring::new(len / 2)?, Ring::new(len)?, Ring::new(len / 2)?);
        let rings = &mut *self.rings.lock();
        (rings.inodes, rings.records, rings.closed) = new;
        Ok(())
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
        self.open_batch()
            .saturating_sub((rings.open.inodes == 0).into())
    }

    /// The inodes and records that wait.
    pub(crate) fn depth(&self) -> u64 {
        let rings = self.rings.lock();
        rings.inodes.len().saturating_add(rings.records.len()) as u64
    }

    pub(crate) fn ledger<T>(&self, work: impl FnOnce(&mut Ledger) -> T) -> T {
        work(&mut self.rings.lock().ledger)
    }

    pub(crate) fn close(&self) {
        self.close_locked(&mut self.rings.lock());
    }

    pub(super) fn close_locked(&self, rings: &mut Rings<P>) {
        if rings.open.inodes == 0 {
            return;
        }
        if let Some(size) = rings.closed.push() {
            *size = core::mem::take(&mut rings.open);
            rings.open_weight = 0;
            rings.open_moves_directory = false;
            self.open
                .0
                .store(self.open_batch().saturating_add(1), Ordering::Release);
        }
    }

    /// Whether the locked inode is in the open batch, so that it may change at once.
    #[inline]
    pub(super) fn holds(&self, state: &InodeState) -> bool {
        state
            .place
            .is_some_and(|place| place.batch == self.open_batch())
    }

    /// Moves the oldest batch out, closing the open one if there is no other. Each inode comes
    /// with its pin and its snapshot. One thread at a time may call this.
    pub(super) fn take(
        &self,
        inodes: &mut Stack<P, Queued<P>>,
        records: &mut Stack<P, Record>,
    ) -> Result {
        let mut rings = self.rings.lock();
        if rings.closed.len() == 0 {
            self.close_locked(&mut rings);
        }
        let size = rings.closed.pop().copied().unwrap_or_default();
        for _ in 0..size.records {
            records.push(rings.records.pop().copied().unwrap_or_default())?;
        }
        let first = rings.inodes.head();
        for position in (first..).take(size.inodes as usize) {
            let inode = rings
                .inodes
                .at(position)
                .and_then(|queued| queued.inode.take());
            let queued = inodes.grow()?;
            (queued.inode, queued.taken) = (inode, false);
        }
        drop(rings);

        for (position, queued) in (first..).zip(inodes.iter_mut()) {
            let Some(inode) = &queued.inode else { continue };
            let mut state = inode.0.write(0);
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
