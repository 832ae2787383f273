// SPDX-License-Identifier: GPL-2.0

//! Runs batches.

use core::sync::atomic::{AtomicU64, Ordering};

use super::plan::Plan;
use super::steps::Prepared;
use crate::base::collections::{Padded, Stack};
use crate::base::{Error, Lock, LockClass, Media, Mutex, Platform, Result};
use crate::latest::{fold, weight, InodeRef, Key, Latest, Locked, Owner, Queued, Record};

/// The memory for one batch. It is allocated when writing starts, so that a batch never lacks any.
struct Workspace<P: Platform> {
    inodes: Stack<P, Queued<P>>,
    records: Stack<P, Record>,
    plan: Plan<P>,
}

impl<P: Platform> Workspace<P> {
    fn new(most: usize, chunks: u64) -> Result<Self> {
        Ok(Self {
            inodes: Stack::new(most / weight::INODE)?,
            records: Stack::new(most / weight::RUN)?,
            plan: Plan::new(most, chunks)?,
        })
    }
}

#[derive(Default)]
pub(crate) struct Tally {
    /// The number of the last batch that is durable.
    pub(crate) committed: AtomicU64,
    pub(crate) records: AtomicU64,
    pub(crate) cancelled: AtomicU64,
    pub(crate) stalls: AtomicU64,
    /// The batches that have freed anything.
    pub(crate) frees: AtomicU64,
}

pub(crate) struct Committer<P: Platform> {
    key: Key,
    workspace: Lock<P, Workspace<P>>,
    /// Held while freed space passes from the queue's ledger to the allocator.
    handover: Lock<P, ()>,
    tally: Padded<Tally>,
}

impl<P: Platform> Committer<P> {
    /// One that has no memory for a batch until it is [allocated](Self::allocate).
    pub(crate) fn new(key: Key) -> Result<Self> {
        Ok(Self {
            key,
            workspace: P::mutex(LockClass::Commit, Workspace::new(0, 0)?)?,
            handover: P::mutex(LockClass::Handover, ())?,
            tally: Padded(Tally::default()),
        })
    }

    /// Makes room for batches that are closed at a weight of `len`, on a device of so many `chunks`.
    pub(crate) fn allocate(&self, len: usize, chunks: u64) -> Result {
        let workspace = Workspace::new(len.saturating_add(weight::OPERATION), chunks)?;
        *self.workspace.lock() = workspace;
        Ok(())
    }

    pub(crate) fn tally(&self) -> &Tally {
        &self.tally.0
    }

    /// Keeps the consistent view still until the result is dropped.
    pub(crate) fn hold_still(&self) -> impl Sized + '_ {
        self.workspace.lock()
    }

    /// Keeps freed space from being counted twice until the result is dropped.
    pub(crate) fn hold_handover(&self) -> impl Sized + '_ {
        self.handover.lock()
    }

    #[inline]
    pub(crate) fn committed(&self) -> u64 {
        self.tally().committed.load(Ordering::Acquire)
    }

    /// Commits everything that is queued.
    pub(crate) fn commit_all<M: Media>(&self, latest: &Latest<M, P>) -> Result {
        self.commit_through(latest, latest.queue.last_batch())
            .map(drop)
    }

    /// Commits the batches that have been closed, and leaves the open one to grow.
    pub(crate) fn commit_closed<M: Media>(&self, latest: &Latest<M, P>) -> Result {
        self.commit_through(latest, latest.queue.open_batch().saturating_sub(1))
            .map(drop)
    }

    /// Makes room in a full queue.
    pub(crate) fn make_room<M: Media>(&self, latest: &Latest<M, P>) -> Result {
        self.tally().stalls.fetch_add(1, Ordering::Relaxed);
        let oldest = self.committed().saturating_add(1);
        self.commit_through(latest, oldest.min(latest.queue.last_batch()))
            .map(drop)
    }

    /// Commits an inode and the path to it; with `data_only`, perhaps not its times. Tells whether
    /// that took a fence on this thread.
    pub(crate) fn commit_inode<M: Media>(
        &self,
        latest: &Latest<M, P>,
        inode: &InodeRef<P>,
        data_only: bool,
    ) -> Result<bool> {
        self.commit_through(latest, Self::batch_of(latest, inode, data_only))
    }

    /// The batch that [`commit_inode`](Self::commit_inode) waits for.
    pub(crate) fn batch_of<M: Media>(
        latest: &Latest<M, P>,
        inode: &InodeRef<P>,
        data_only: bool,
    ) -> u64 {
        let state = inode.read();
        let own = if data_only {
            state.data_batch
        } else {
            state.batch
        };
        own.max(latest.queue.last_directory_rename())
    }

    /// Makes drained data durable, which the last fence may have done if there `was_a_fence`.
    pub(crate) fn settle<M: Media>(&self, latest: &Latest<M, P>, was_a_fence: bool) -> Result {
        let media = latest.device(self.key).media();
        match was_a_fence && media.fence_settles() {
            true => Ok(()),
            false => media.settle().map_err(|error| latest.state.fail(error)),
        }
    }

    fn commit_through<M: Media>(&self, latest: &Latest<M, P>, last: u64) -> Result<bool> {
        let mut fenced = false;
        loop {
            if latest.state.has_ended() {
                return Err(Error::ShutDown);
            }
            if self.committed() >= last {
                return Ok(fenced);
            }
            let mut workspace = self.workspace.lock();
            if self.committed() < last {
                latest.state.check_committable()?;
                fenced |= self
                    .commit(latest, &mut workspace)
                    .map_err(|error| latest.state.fail(error))?;
            }
        }
    }

    /// Runs the oldest batch, and tells whether it had any effect, and so a fence.
    fn commit<M: Media>(
        &self,
        latest: &Latest<M, P>,
        workspace: &mut Workspace<P>,
    ) -> Result<bool> {
        let (
            Workspace {
                inodes,
                records,
                plan,
            },
            device,
        ) = (workspace, latest.device(self.key));
        latest.take_batch(self.key, inodes, records)?;
        // A call that failed to publish its change did so before its inodes could be taken.
        latest.state.check_committable()?;

        plan.prepare(device, inodes, records)?;
        if plan.frees_anything() {
            let freed = plan.freed_pages().chain(plan.pages_of_freed_cells());
            latest.space.expect_back(device, freed)?;
        }
        let has_effect = !plan.intents().is_empty();
        if has_effect {
            Prepared::log(device, plan.intents())?.claim()?.finish()?;
        }

        for record in records.iter() {
            if let Record::Filled(Owner(owner), index) = *record {
                if let Some(inode) = inodes.get(owner as usize).and_then(|it| it.inode.as_ref()) {
                    // It only saves time. Whoever reads those slots meets any damage again.
                    let _ = fold(latest, &Locked::new(inode), index);
                }
            }
        }
        let (tally, size) = (self.tally(), inodes.len().saturating_add(records.len()));
        tally.records.fetch_add(size as u64, Ordering::Relaxed);
        tally
            .cancelled
            .fetch_add(plan.cancelled(), Ordering::Relaxed);
        // Dead inodes leave the cache before their cells can be taken again.
        for inode in inodes.iter_mut().filter_map(|queued| queued.inode.take()) {
            latest.inodes.unpin(&inode);
        }
        inodes.clear();
        if plan.frees_anything() {
            let pages = records.iter().map(Record::pages_freed).sum();
            let _handover = self.handover.lock();
            latest.space.give_pages(plan.freed_pages())?;
            latest.space.give_cells(plan.freed_cells())?;
            if pages != 0 {
                latest.queue.ledger(|ledger| ledger.note_freed(pages));
            }
            tally.frees.fetch_add(1, Ordering::Release);
        }
        records.clear();
        plan.clear();
        tally
            .committed
            .store(self.committed().saturating_add(1), Ordering::Release);
        Ok(has_effect)
    }
}
