// SPDX-License-Identifier: GPL-2.0

//! One lane's part of a batch. Its inodes, lists and maps are in no other lane's, so any thread can work
//! on it beside the others.

use super::plan::Plan;
use super::steps::write_step;
use crate::base::collections::Stack;
use crate::base::{Error, LockClass, Locks, Media, Mutex, Platform, Result};
use crate::device::Device;
use crate::format::intent::Step;
use crate::latest::{weight, Owned, Queued};

/// What is done to each share. All have ended one job before any begins the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Job {
    /// Step 1, but for the pages of cells.
    Plan,
    /// Those, once each has a single planner.
    Cells,
    Write(Step),
    /// Hands on the chores.
    Clear,
}

impl Job {
    pub(super) const ALL: [Self; 7] = [
        Self::Plan,
        Self::Cells,
        Self::Write(Step::Claim),
        Self::Write(Step::Link),
        Self::Write(Step::Unlink),
        Self::Write(Step::Release),
        Self::Clear,
    ];
}

pub(super) struct Share<P: Platform> {
    pub(super) inodes: Stack<P, Queued<P>>,
    pub(super) records: Stack<P, Owned>,
    /// The pages that the ledger counts on the records to free.
    pub(super) pages: u64,
    pub(super) plan: Plan<P>,
}

impl<P: Platform> Share<P> {
    /// One for a part of the weight `most`, on a device of so many `chunks`.
    #[inline(never)]
    pub(super) fn new(most: usize, chunks: u64) -> Result<Self> {
        Ok(Self {
            inodes: Stack::new(most / weight::INODE)?,
            records: Stack::new(most / weight::RUN)?,
            pages: 0,
            plan: Plan::new(most, chunks)?,
        })
    }

    /// Stores and flushes, with no fence.
    #[inline]
    pub(super) fn work<M: Media>(&mut self, device: &Device<M, P>, job: Job) -> Result {
        let plan = &mut self.plan;
        match job {
            Job::Plan => plan.prepare(device, &self.inodes, &self.records)?,
            Job::Cells => plan.cells.plan(device, &mut plan.intents)?,
            Job::Write(step) => {
                write_step(device, plan.intents.own.all(), step, false)?;
                if step == Step::Link {
                    plan.forget_replacements(device);
                }
            }
            Job::Clear => {
                self.inodes.clear();
                self.records.clear();
                plan.clear();
            }
        }
        Ok(())
    }
}

/// A share for each lane.
pub(super) struct Shares<P: Platform>(Locks<P, Share<P>>);

impl<P: Platform> Shares<P> {
    /// So many, that have no room yet.
    #[inline(never)]
    pub(super) fn new(lanes: usize) -> Result<Self> {
        P::mutexes(LockClass::Share, lanes, || Share::new(0, 0)).map(Self)
    }

    /// Nobody waits here. A share belongs to whoever runs the batch, or for one job to its assistant.
    #[inline(always)]
    pub(super) fn with<T>(
        &self,
        lane: u8,
        work: impl FnOnce(&mut Share<P>) -> Result<T>,
    ) -> Result<T> {
        let share = self.0.get(usize::from(lane)).and_then(Mutex::try_lock);
        work(&mut *share.ok_or(Error::Invalid)?)
    }
}
