// SPDX-License-Identifier: GPL-2.0

//! Advances the consistent view, a batch at a time.
//!
//! A batch is reduced to its net effect by [`plan`], which also writes what nothing reaches yet.
//! [`steps`] then makes the changes in an order that keeps three rules:
//!
//! 1. Nothing becomes reachable from the root before it is initialised.
//! 2. Nothing is reused before every pointer to it is gone.
//! 3. The old pointer to a live thing goes only after the new one is set.
//!
//! Whoever holds the persister's lock runs the batch: the background thread, a caller of fsync,
//! or a caller that found the queue or the device full.

pub(crate) mod apply;
mod cells;
mod lists;
mod orphans;
mod plan;
pub(crate) mod steps;

use core::sync::atomic::Ordering;

use self::plan::Plan;
use self::steps::Prepared;
use crate::collections::Stack;
use crate::platform::{Mutex, RwLock};
use crate::queue::{weight, Queued, Record};
use crate::{Error, Handle, Media, Platform, Result, Volume};

/// The memory for one batch. It is allocated at mount, so that a batch never lacks any.
pub(crate) struct Persister<P: Platform> {
    inodes: Stack<P, Queued<P>>,
    records: Stack<P, Record>,
    plan: Plan<P>,
}

impl<P: Platform> Persister<P> {
    /// Room for a batch that weighs at most `most`.
    pub(crate) fn new(most: usize) -> Result<Self> {
        Ok(Self {
            inodes: Stack::new(most / weight::INODE)?,
            records: Stack::new(most / weight::RUN)?,
            plan: Plan::new(most)?,
        })
    }
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// Commits everything that is queued.
    pub fn sync(&self) -> Result {
        self.commit_through(self.queue.last_batch()).map(drop)
    }

    /// Commits the batches that have been sealed, and leaves the open one to grow.
    pub fn persist_sealed(&self) -> Result {
        self.commit_through(self.queue.open_batch() - 1).map(drop)
    }

    /// Ends the open batch here, without committing it.
    pub fn seal(&self) {
        self.queue.seal();
    }

    /// Makes an inode and the path to it durable; with `data_only`, perhaps not its times. Tells
    /// whether that took a batch, and so a [`fence`](Media::fence), on this thread.
    pub fn fsync(&self, inode: &Handle<P>, data_only: bool) -> Result<bool> {
        self.commit_through(self.batch_for(inode, data_only))
    }

    /// Whether a power cut now could lose the file, its size or any of its pages.
    pub fn needs_sync(&self, inode: &Handle<P>) -> bool {
        self.batch_for(inode, true) > self.committed()
    }

    fn batch_for(&self, inode: &Handle<P>, data_only: bool) -> u64 {
        let state = inode.node.state.read();
        let own = if data_only {
            state.data_batch
        } else {
            state.batch
        };
        own.max(self.queue.last_directory_rename())
    }

    #[inline]
    fn committed(&self) -> u64 {
        self.tally.0.committed.load(Ordering::Acquire)
    }

    /// Makes room in a full queue.
    pub(crate) fn commit_oldest(&self) -> Result {
        self.commit_through((self.committed() + 1).min(self.queue.last_batch()))
            .map(drop)
    }

    /// Commits every batch up to `last`, and tells whether this thread ran one.
    fn commit_through(&self, last: u64) -> Result<bool> {
        let mut ran = false;
        loop {
            if self.is_shut_down() {
                return Err(Error::ShutDown);
            }
            if self.committed() >= last {
                return Ok(ran);
            }
            let mut persister = self.persister.0.lock();
            if self.committed() < last {
                self.check_writable()?;
                self.commit(&mut persister)
                    .map_err(|error| self.fail(error))?;
                ran = true;
            }
        }
    }

    fn commit(&self, persister: &mut Persister<P>) -> Result {
        let Persister {
            inodes,
            records,
            plan,
        } = persister;
        self.queue.take(inodes, records)?;
        // A call that failed to publish its change did so before its inodes could be taken.
        self.check_writable()?;

        plan.prepare(&self.device, inodes, records)?;
        if plan.frees_anything() {
            self.space.expect_back(
                &self.device,
                plan.freed_pages().chain(plan.pages_of_freed_cells()),
            )?;
        }
        if !plan.intents().is_empty() {
            Prepared::log(&self.device, plan.intents())?
                .claim()?
                .finish()?;
        }

        let tally = &self.tally.0;
        tally
            .records
            .fetch_add((inodes.len() + records.len()) as u64, Ordering::Relaxed);
        tally
            .cancelled
            .fetch_add(plan.cancelled(), Ordering::Relaxed);
        // Dead inodes leave the table before their cells can be taken again.
        for node in inodes.iter_mut().filter_map(|queued| queued.node.take()) {
            self.table.unpin(&node);
        }
        inodes.clear();
        if plan.frees_anything() {
            let pages = records.iter().map(Record::pages_freed).sum();
            let _handover = self.handover.lock();
            self.space.give(plan.freed_pages(), plan.freed_cells())?;
            if pages != 0 {
                self.queue.ledger(|ledger| ledger.note_freed(pages));
            }
            tally.frees.fetch_add(1, Ordering::Release);
        }
        records.clear();
        plan.clear();
        tally
            .committed
            .store(self.committed() + 1, Ordering::Release);
        Ok(())
    }
}
