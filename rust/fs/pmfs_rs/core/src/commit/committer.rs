// SPDX-License-Identifier: GPL-2.0

//! Who runs a batch.
//!
//! A caller can be descheduled at any point, for seconds if its priority is low, and all syncs would
//! wait for the batch that it had begun. So it runs only light ones, under a brief lock, and leaves the
//! rest to the persister. [`Duty`] tells them apart.

use core::mem::swap;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use super::chores::{Chore, Chores};
use super::crew::Crew;
use super::noting::Notebooks;
use super::settling::Settling;
use super::share::{Job, Share, Shares};
use super::steps::{carry_out, Changes as _};
use super::workspace::Workspace;
use crate::base::collections::{lanes::members, Padded};
use crate::base::{
    BriefLock, Drain, Duty, Error, Lock, LockClass, Media, Mutex, PageIndex, Platform, Result, Run,
};
use crate::latest::limits::Limits;
use crate::latest::{fold, CachedInode, Key, Latest, Locked, Owned, Record};

/// The heaviest backlog whose batches are light: that of some 16 calls.
const LIGHT: usize = 512;

#[derive(Default)]
pub(crate) struct Tally {
    /// The number of the last batch that is durable.
    pub(crate) committed: AtomicU64,
    pub(crate) records: AtomicU64,
    pub(crate) cancelled: AtomicU64,
    pub(crate) stalls: AtomicU64,
    /// The threads, but for the persister, that run a batch or wait for their turn, and can sleep.
    visitors: AtomicUsize,
    pub(super) settling: Settling,
}

pub(crate) struct Committer<P: Platform> {
    pub(super) key: Key,
    has_quotas: bool,
    turn: BriefLock<P, ()>,
    workspace: Lock<P, Workspace<P>>,
    shares: Shares<P>,
    crew: Padded<Crew>,
    pub(super) notebooks: Notebooks<P>,
    pub(crate) chores: Chores<P>,
    tally: Padded<Tally>,
}

impl<P: Platform> Committer<P> {
    /// One that has no memory for a batch until it is [allocated](Self::allocate).
    #[inline(never)]
    pub(crate) fn new(key: Key, limits: &Limits, has_quotas: bool) -> Result<P::Pinned<Self>> {
        let lanes = limits.lanes.get();
        P::pinned(Self {
            key,
            has_quotas,
            turn: P::brief(LockClass::Turn, ())?,
            workspace: P::mutex(LockClass::Commit, Workspace::new(0, 0, 0, false)?)?,
            shares: Shares::new(lanes)?,
            crew: Padded(Crew::default()),
            notebooks: Notebooks::new(lanes)?,
            chores: Chores::new(lanes)?,
            tally: Padded(Tally::default()),
        })
    }

    /// Makes room for the batches of a queue, on a device of so many `chunks`.
    #[inline(never)]
    pub(crate) fn allocate(&self, limits: &Limits, chunks: u64) -> Result {
        self.make_room_for(limits, chunks)?;
        self.chores.allocate(limits)
    }

    /// The part of that which depends on `chunks`. Batches may run meanwhile, and wait for no allocation.
    #[inline(never)]
    pub(crate) fn make_room_for(&self, limits: &Limits, chunks: u64) -> Result {
        let (lanes, most) = (limits.lanes.get(), limits.heaviest_part());
        for lane in 0..lanes as u8 {
            let mut other = Share::new(most, chunks)?;
            let _still = self.hold_still();
            self.shares.with(lane, |share| {
                // A batch that has failed leaves its pins here.
                let is_empty = share.inodes.is_empty();
                is_empty
                    .then(|| swap(share, &mut other))
                    .ok_or(Error::ShutDown)
            })?;
        }
        let mut other = Workspace::new(lanes, most.saturating_mul(lanes), chunks, self.has_quotas)?;
        swap(&mut *self.workspace.lock(), &mut other);
        Ok(())
    }

    pub(crate) fn tally(&self) -> &Tally {
        &self.tally.0
    }

    /// Keeps the consistent view still until the result is dropped.
    pub(crate) fn hold_still(&self) -> impl Sized + '_ {
        self.workspace.lock()
    }

    #[inline]
    pub(crate) fn committed(&self) -> u64 {
        self.tally().committed.load(Ordering::Acquire)
    }

    /// Whether the reaper may be asleep only because of a batch.
    pub(crate) fn has_visitors(&self) -> bool {
        self.tally().visitors.load(Ordering::Relaxed) != 0
    }

    /// Commits everything that is queued.
    pub(crate) fn commit_all<M: Media>(&self, latest: &Latest<M, P>) -> Result {
        self.commit_through(latest, latest.queue.last_batch())
    }

    /// Commits the batches that have been closed, and leaves the open one to grow.
    pub(crate) fn commit_closed<M: Media>(&self, latest: &Latest<M, P>) -> Result {
        self.commit_through(latest, latest.queue.open_batch().saturating_sub(1))
    }

    /// Commits an inode and the path to it; with `data_only`, perhaps not its times.
    pub(crate) fn commit_inode<M: Media>(
        &self,
        latest: &Latest<M, P>,
        inode: &CachedInode,
        data_only: bool,
    ) -> Result {
        self.commit_through(latest, latest.queue.stamp_of(inode, data_only).batch())
    }

    /// Makes some room in a full queue.
    pub(crate) fn make_room<M: Media>(&self, latest: &Latest<M, P>) -> Result {
        self.tally().stalls.fetch_add(1, Ordering::Relaxed);
        let oldest = self.committed().saturating_add(1);
        if latest.queue.is_clogged() && self.chores.is_untidy() {
            self.chores.tidy(latest)
        } else if oldest > latest.queue.last_batch() {
            // Calls that are under way have reserved it all, or it has just been emptied.
            P::wait_for_memory();
            Ok(())
        } else if latest.platform.duty() == Duty::LightBatches {
            self.await_persister(latest, oldest);
            Ok(())
        } else {
            self.commit_through(latest, oldest)
        }
    }

    /// The persister's part: the batches that are closed or have been asked for.
    pub(super) fn serve_batches<M: Media>(&self, latest: &Latest<M, P>, last: u64) -> Result {
        while self.needs_batch(latest, last)? {
            self.commit_next(latest, last)?;
        }
        Ok(())
    }

    #[inline]
    fn needs_batch<M: Media>(&self, latest: &Latest<M, P>, last: u64) -> Result<bool> {
        match self.committed() < last {
            _ if latest.state.has_ended() => Err(Error::ShutDown),
            true => latest.state.check_committable().map(|()| true),
            false => Ok(false),
        }
    }

    pub(crate) fn commit_through<M: Media>(&self, latest: &Latest<M, P>, last: u64) -> Result {
        while self.needs_batch(latest, last)? {
            if latest.platform.duty() != Duty::LightBatches {
                let visitors = &self.tally().visitors;
                visitors.fetch_add(1, Ordering::Relaxed);
                let outcome = self.commit_next(latest, last);
                visitors.fetch_sub(1, Ordering::Relaxed);
                outcome?;
            } else if !self.commit_if_light(latest, last)? {
                self.await_persister(latest, last);
            }
        }
        Ok(())
    }

    /// Runs the oldest batch unless it is past `last`, on a thread that may sleep meanwhile.
    fn commit_next<M: Media>(&self, latest: &Latest<M, P>, last: u64) -> Result {
        self.commit(latest, &mut self.workspace.lock(), last)?;
        match latest.platform.duty() {
            Duty::All => self.do_chores(latest)?,
            Duty::Batches | Duty::LightBatches => latest.platform.wake_waiters(),
        }
        Ok(())
    }

    /// Like [`commit_next`](Self::commit_next), without sleeping. Tells whether it could.
    #[inline]
    fn commit_if_light<M: Media>(&self, latest: &Latest<M, P>, last: u64) -> Result<bool> {
        if !latest.device(self.key).media().is_quick() {
            return Ok(false);
        }
        // Later calls go to the next batch, so this one is no heavier than it looks.
        latest.queue.close(last);
        let _turn = self.turn.lock();
        if self.committed() >= last {
            return Ok(true);
        }
        let Some(mut workspace) = self.workspace.try_lock() else {
            return Ok(false);
        };
        if latest.queue.backlog() > LIGHT || latest.queue.is_clogged() {
            return Ok(false);
        }
        self.commit(latest, &mut workspace, last).map(|()| true)
    }

    /// Ends when `last` is durable or never will be, or the persister is no longer there to ask.
    #[cold]
    fn await_persister<M: Media>(&self, latest: &Latest<M, P>, last: u64) {
        latest.queue.ask_for(last);
        latest.platform.wake_persister();
        let platform = &latest.platform;
        platform.wait_until(|| {
            self.needs_batch(latest, last) != Ok(true) || platform.duty() != Duty::LightBatches
        });
    }

    #[inline(never)]
    fn commit<M: Media>(
        &self,
        latest: &Latest<M, P>,
        workspace: &mut Workspace<P>,
        last: u64,
    ) -> Result {
        if !self.needs_batch(latest, last)? {
            return Ok(());
        }
        let batch = self.committed().saturating_add(1);
        let outcome = self.run(latest, workspace, batch);
        self.crew.0.dismiss();
        outcome.map_err(|error| latest.state.fail(error))?;
        self.tally().committed.store(batch, Ordering::Release);
        Ok(())
    }

    /// Takes `batch` from the queue and makes it durable.
    #[inline]
    fn run<M: Media>(
        &self,
        latest: &Latest<M, P>,
        workspace: &mut Workspace<P>,
        batch: u64,
    ) -> Result {
        let (device, platform, tally) = (latest.device(self.key), &latest.platform, self.tally());
        let parts = latest.queue.parts_of(batch);
        // This thread has the first of the heavy parts. Under a brief lock it could not wait for others.
        let mut helped = parts.heavy & parts.heavy.wrapping_sub(1);
        if helped != 0 && (!platform.has_assistants() || platform.duty() == Duty::LightBatches) {
            helped = 0;
        }
        let hands = |job, lanes| {
            let work = |lane| self.work(latest, job, lane);
            self.crew.0.run(platform, (job, lanes, helped), work)
        };
        let planned = workspace.plan(device, (&self.shares, parts.lanes), &hands)?;
        // Only the commit mark ends the receipts, and tells how much of a call log has run.
        if planned.count() != 0 || self.notebooks.may_have_notes_of(batch) || latest.logs_calls() {
            tally
                .settling
                .count(device.media(), || carry_out(device, &planned))?;
        }
        latest.retire_calls(self.key, batch);
        tally.records.fetch_add(planned.size, Ordering::Relaxed);
        tally
            .cancelled
            .fetch_add(planned.cancelled, Ordering::Relaxed);
        if let Some(freed) = planned.freed_in_common() {
            self.leave_pages(latest, parts.lanes, freed)?;
        }
        hands(Job::Clear, parts.lanes)
    }

    /// Adds the freeing of `runs` to the chores of `lanes`, in turns, since each has room for its own part only.
    #[inline(never)]
    fn leave_pages<M: Media>(
        &self,
        latest: &Latest<M, P>,
        lanes: u32,
        runs: impl Iterator<Item = Run>,
    ) -> Result {
        const AT_ONCE: usize = 32;
        let (mut runs, mut has_many) = (runs.peekable(), false);
        while lanes != 0 && runs.peek().is_some() {
            for lane in members(lanes) {
                let mut adding = self.chores.adding(latest, lane)?;
                runs.by_ref()
                    .take(AT_ONCE)
                    .try_for_each(|run| adding.push(Chore::Pages(run)))?;
                has_many |= adding.hand_over(0);
            }
        }
        if has_many && latest.platform.duty() != Duty::All {
            latest.platform.wake_reaper();
        }
        Ok(())
    }

    /// Does `job` for the share of `lane`, in the batch that is running.
    #[inline(never)]
    fn work<M: Media>(&self, latest: &Latest<M, P>, job: Job, lane: u8) -> Result {
        self.shares.with(lane, |share| {
            if job == Job::Plan {
                let part = (self.committed().saturating_add(1), lane);
                share.pages =
                    latest.take_part(self.key, part, &mut share.inodes, &mut share.records)?;
                // A call that failed to make its change said so before it joined.
                latest.state.check_committable()?;
            } else if job == Job::Clear {
                self.leave_chores(latest, lane, share)?;
            }
            share.work(latest.device(self.key), job)
        })
    }

    /// Hands on what is left to do for a share that has run.
    #[inline]
    fn leave_chores<M: Media>(
        &self,
        latest: &Latest<M, P>,
        lane: u8,
        share: &mut Share<P>,
    ) -> Result {
        let mut has_folds = false;
        for Owned { owner, record, .. } in share.records.iter() {
            if let Record::Filled(index) = *record {
                let file = share.inodes.get(usize::from(*owner));
                file.and_then(|it| it.inode.as_ref())
                    .inspect(|file| self.chores.add_fold(file, index));
                has_folds = true;
            }
        }
        let mut adding = self.chores.adding(latest, lane)?;
        for queued in share.inodes.iter_mut() {
            if let Some(inode) = queued.inode.take().filter(|inode| !inode.unpin_if_spare()) {
                adding.push(Chore::Unpin(inode))?;
            }
        }
        for run in share.plan.freed_pages() {
            adding.push(Chore::Pages(run))?;
        }
        for (class, cells) in share.plan.freed_cells() {
            adding.push(Chore::Cells(class, cells))?;
        }
        let (has_many, platform) = (adding.hand_over(share.pages), &latest.platform);
        if (has_many || has_folds) && platform.duty() != Duty::All {
            match lane != 0 && platform.has_assistants() && !has_folds {
                true => platform.wake_assistant(lane),
                false => platform.wake_reaper(),
            }
        }
        Ok(())
    }

    /// The part of the assistant of `lane`: its share of the batch that is running, and its chores.
    pub(crate) fn assist<M: Media>(&self, latest: &Latest<M, P>, lane: u8) -> Result {
        self.crew.0.assist(&latest.platform, lane, |job| {
            self.work(latest, job, lane)
                .map_err(|error| latest.state.fail(error))?;
            if job != Job::Clear {
                latest.device(self.key).media().drain(Drain::Share);
            }
            Ok(())
        })?;
        self.chores.tidy_lane(latest, lane)
    }

    /// Like [`Chores::tidy`], and folds the nodes that batches have completed.
    pub(crate) fn do_chores<M: Media>(&self, latest: &Latest<M, P>) -> Result {
        self.chores.tidy(latest)?;
        self.chores.each_fold(latest, |(file, index)| {
            // It only saves time. Whoever reads those slots meets any damage again.
            let _ = self.fold(latest, &Locked::new(file), *index);
        });
        Ok(())
    }

    /// Comes between the steps of long work. If the reaper does that, the chores must not wait for its end.
    pub(crate) fn keep_up<M: Media>(&self, latest: &Latest<M, P>) -> Result {
        if latest.platform.duty() == Duty::Batches {
            self.do_chores(latest)?;
            latest.platform.wake_waiters();
        }
        Ok(())
    }

    /// See [`fold`].
    pub(crate) fn fold<M: Media>(
        &self,
        latest: &Latest<M, P>,
        file: &Locked<'_, P>,
        index: PageIndex,
    ) -> Result {
        let _still = self.hold_still();
        latest.state.check_committable()?;
        fold(latest, file, index)
    }
}
