// SPDX-License-Identifier: GPL-2.0

//! The effect of a batch on a file's map.

use super::intents::Intents;
use crate::base::collections::Stack;
use crate::base::{Flush, Media, Page, Platform, Result, Run};
use crate::device::Device;
use crate::format::inode::Root;
use crate::format::intent::{Change, RawIntent, Step};
use crate::format::marks::Mark;
use crate::format::slot::Form;
use crate::latest::notes::{each_freed_run, node_len};
use crate::latest::{Gain, Owns, Replacement, Snapshot};
use crate::structures::file_map::SlotRun;

pub(super) struct MapChanges<'a, M: Media, P: Platform> {
    pub(super) device: &'a Device<M, P>,
    pub(super) owner: &'a Snapshot,
    pub(super) intents: &'a mut Intents<P>,
    pub(super) freed: &'a mut Stack<P, Run>,
}

/// Points `slots` at the pages from `page`.
#[inline]
fn settling(slots: SlotRun, page: Page, form: Form, were_holes: bool) -> Change {
    Change::Slots {
        at: slots.slot,
        count: slots.run.count as u16,
        page,
        form,
        were_holes,
    }
}

impl<M: Media, P: Platform> MapChanges<'_, M, P> {
    pub(super) fn gain(
        &mut self,
        Gain {
            slots,
            form,
            is_new,
        }: Gain,
    ) -> Result {
        if self.owner.cancelled() {
            return Ok(());
        }
        if is_new {
            self.intents
                .marks(self.device, Step::Claim, slots.run, Mark::Free, Mark::Whole)?;
        }
        self.settle(slots, form, is_new)
    }

    /// Makes `slots` final, which `were_holes` unless the inode had their pages before.
    #[inline(always)]
    pub(super) fn settle(&mut self, slots: SlotRun, form: Form, were_holes: bool) -> Result {
        if slots.slot.is_none() {
            return Ok(());
        }
        // A new inode's map must have all its pages when anything reaches it. Notes may know of only some,
        // so the slots must be holes again if the batch is undone.
        let is_claim = self.owner.pending.born && were_holes;
        let step = if is_claim { Step::Claim } else { Step::Link };
        self.intents
            .push(step, settling(slots, slots.run.page, form, is_claim))
    }

    fn flush_node(&self, node: Page, form: Form) -> Result {
        match self.owner.cancelled() {
            true => Ok(()),
            false => self
                .device
                .media()
                .flush(Flush::NewNode, node.start(), node_len(form)),
        }
    }

    pub(super) fn add_node(&mut self, slots: SlotRun, form: Form) -> Result {
        self.gain(Gain {
            slots,
            form,
            is_new: true,
        })?;
        self.flush_node(slots.run.page, form)
    }

    /// The node is unfolded before its first slot changes, which a folded one would misread.
    pub(super) fn unfold(&mut self, slots: SlotRun) -> Result {
        self.flush_node(slots.run.page, Form::PLAIN)?;
        self.intents.push(
            Step::Claim,
            settling(slots, slots.run.page, Form::PLAIN, false),
        )
    }

    pub(super) fn remove_pages(&mut self, slots: SlotRun) -> Result {
        self.clear(slots)?;
        self.free(slots.run)
    }

    /// Makes holes of `slots`.
    #[inline(always)]
    pub(super) fn clear(&mut self, slots: SlotRun) -> Result {
        if !slots.slot.is_none() && !self.owner.cancelled() {
            self.intents.push(
                Step::Unlink,
                settling(slots, Page::NONE, Form::PLAIN, false),
            )?;
        }
        Ok(())
    }

    pub(super) fn replace(&mut self, replacement: Replacement) -> Result {
        let device = self.device;
        replacement.each_gain(device, |gain| {
            self.gain(Gain {
                is_new: !replacement.gains_shared,
                ..gain
            })
        })?;
        match replacement.loses_shared {
            true => Ok(()),
            false => replacement.each_old(device, |run| self.free(run)),
        }
    }

    fn free(&mut self, run: Run) -> Result {
        if !self.owner.cancelled() {
            self.intents
                .marks(self.device, Step::Release, run, Mark::Whole, Mark::Free)?;
        }
        self.freed.push(run)
    }

    pub(super) fn remove_map(&mut self, map: (Root, u32, Owns)) -> Result {
        each_freed_run(self.device, map, |run| self.free(run))
    }
}

/// Lets go of what the mount knows of the slots that `intents` have settled.
#[cold]
pub(super) fn forget_replacements<M: Media, P: Platform>(
    device: &Device<M, P>,
    intents: &[RawIntent],
) {
    for change in intents
        .iter()
        .filter(|raw| raw.is_in(Step::Link))
        .map(RawIntent::change)
    {
        if let Change::Slots {
            at, count, page, ..
        } = change
        {
            device.forget_replacements(
                SlotRun {
                    slot: at,
                    run: Run::new(page, count.into()),
                }
                .each(),
            );
        }
    }
}
