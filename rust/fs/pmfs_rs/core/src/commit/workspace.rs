// SPDX-License-Identifier: GPL-2.0

//! What the shares of a batch have in common: pages of cells that several change, the marks and their
//! sums, the list of orphans, and the totals. One thread does that, between the jobs.

use core::ops::Range;

use super::cells::Planners;
use super::intents::Intents;
use super::orphans::OrphanChanges;
use super::owners::{freed_by, OwnerChanges};
use super::quota::UseChanges;
use super::share::{Job, Shares};
use super::steps::{write_step, Changes};
use crate::base::collections::lanes::{bit, members};
use crate::base::{Media, Platform, Result, Run};
use crate::device::Device;
use crate::format::intent::{RawIntent, Step};
use crate::format::layout::state;
use crate::latest::weight;

/// Does a job for each of a set of lanes.
pub(super) type Hands<'a> = &'a dyn Fn(Job, u32) -> Result;

/// It is allocated when writing starts, so that a batch never lacks any memory.
pub(super) struct Workspace<P: Platform> {
    intents: Intents<P>,
    planners: Planners<P>,
    orphans: OrphanChanges<P>,
    owners: OwnerChanges<P>,
    /// None unless the volume has quotas.
    uses: Option<UseChanges<P>>,
}

/// A batch whose step 1 lacks only its log.
pub(super) struct Planned<'a, M: Media, P: Platform> {
    device: &'a Device<M, P>,
    common: &'a Intents<P>,
    shares: &'a Shares<P>,
    hands: Hands<'a>,
    lanes: u32,
    /// The lanes that have anything to write in each of [`Step::ALL`].
    writers: [u32; Step::ALL.len()],
    count: usize,
    /// Which of the common intents change the owners of pages that may be shared.
    recounts: Range<usize>,
    /// Its inodes and records, and the names that came and went in it.
    pub(super) size: u64,
    pub(super) cancelled: u64,
}

impl<P: Platform> Workspace<P> {
    /// One for so many `lanes` of the weight `most` in all, on a device of so many `chunks`.
    #[inline(never)]
    pub(super) fn new(lanes: usize, most: usize, chunks: u64, has_quotas: bool) -> Result<Self> {
        Ok(Self {
            intents: Intents::in_common(most, chunks)?,
            planners: Planners::new(if lanes > 1 { most / weight::CELL } else { 0 })?,
            orphans: OrphanChanges::new(most / weight::INODE)?,
            owners: OwnerChanges::new(most, chunks)?,
            uses: has_quotas
                .then(|| UseChanges::new(most / weight::INODE))
                .transpose()?,
        })
    }

    /// Plans the batch that lies in the shares of `lanes`.
    #[inline]
    pub(super) fn plan<'a, M: Media>(
        &'a mut self,
        device: &'a Device<M, P>,
        (shares, lanes): (&'a Shares<P>, u32),
        hands: Hands<'a>,
    ) -> Result<Planned<'a, M, P>> {
        self.intents.clear();
        self.orphans.clear();
        hands(Job::Plan, lanes)?;
        if !lanes.is_power_of_two() {
            self.share_out_cells(shares, lanes)?;
        }
        hands(Job::Cells, lanes)?;

        let (mut writers, mut count) = ([0; Step::ALL.len()], 0usize);
        let (mut size, mut cancelled, mut sharers) = (0usize, 0u64, 0);
        for lane in members(lanes) {
            shares.with(lane, |share| {
                let (plan, own) = (&share.plan, &share.plan.intents.own);
                for (writers, step) in writers.iter_mut().zip(Step::ALL) {
                    *writers |= if own.has(step) { bit(lane) } else { 0 };
                }
                count = count.saturating_add(own.all().len());
                size = size.saturating_add(share.inodes.len().saturating_add(share.records.len()));
                cancelled = cancelled.saturating_add(plan.cancelled());
                sharers |= if plan.has_shares { bit(lane) } else { 0 };
                self.intents.gather(&plan.intents)?;
                plan.orphans
                    .iter()
                    .try_for_each(|&ino| self.orphans.toggle(device, ino))
            })?;
        }
        let recounts = match sharers {
            0 => 0..0,
            _ => self.recount(device, shares, sharers)?,
        };
        let common = &mut self.intents;
        self.orphans.plan(device, common)?;
        if let Some(uses) = &mut self.uses {
            uses.clear();
            for lane in members(lanes) {
                shares.with(lane, |share| {
                    share
                        .inodes
                        .iter()
                        .try_for_each(|it| uses.add(device, &it.snapshot))
                })?;
            }
            uses.plan(device, common)?;
        }
        common.sums(device)?;
        common.total(device, state::USED_PAGES, common.pages)?;
        common.total(device, state::INODES, common.inodes)?;
        Ok(Planned {
            device,
            count: count.saturating_add(common.own.all().len()),
            common,
            shares,
            hands,
            lanes,
            writers,
            recounts,
            size: size as u64,
            cancelled,
        })
    }

    #[inline(never)]
    fn recount<M: Media>(
        &mut self,
        device: &Device<M, P>,
        shares: &Shares<P>,
        lanes: u32,
    ) -> Result<Range<usize>> {
        self.owners.clear();
        members(lanes).try_for_each(|lane| {
            shares.with(lane, |share| self.owners.add(device, &share.records))
        })?;
        let first = self.intents.own.all().len();
        self.owners.plan(device, &mut self.intents)?;
        Ok(first..self.intents.own.all().len())
    }

    #[inline(never)]
    fn share_out_cells(&mut self, shares: &Shares<P>, lanes: u32) -> Result {
        self.planners.clear();
        members(lanes).try_for_each(|lane| {
            shares.with(lane, |share| {
                share
                    .plan
                    .cells
                    .share_out((lane, &mut self.planners), |planner, give| {
                        shares.with(planner, |other| give(&mut other.plan.cells))
                    })
            })
        })
    }
}

impl<M: Media, P: Platform> Planned<'_, M, P> {
    /// The pages that it frees and that are in no lane's plan, if there can be any.
    #[inline(always)]
    pub(super) fn freed_in_common(&self) -> Option<impl Iterator<Item = Run> + '_> {
        let intents = self.common.own.all().get(self.recounts.clone());
        intents.filter(|it| !it.is_empty()).map(freed_by)
    }
}

impl<M: Media, P: Platform> Changes for Planned<'_, M, P> {
    fn count(&self) -> usize {
        self.count
    }

    fn each_part(&self, mut visit: impl FnMut(&[RawIntent]) -> Result) -> Result {
        for lane in members(self.lanes) {
            self.shares
                .with(lane, |share| visit(share.plan.intents.own.all()))?;
        }
        visit(self.common.own.all())
    }

    fn write(&self, step: Step) -> Result<bool> {
        let found = Step::ALL
            .into_iter()
            .zip(self.writers)
            .find(|&(each, _)| each == step);
        let (writers, common) = (found.map_or(0, |(_, lanes)| lanes), &self.common.own);
        if writers != 0 {
            (self.hands)(Job::Write(step), writers)?;
        }
        if common.has(step) {
            write_step(self.device, common.all(), step, false)?;
        }
        Ok(writers != 0 || common.has(step))
    }
}
