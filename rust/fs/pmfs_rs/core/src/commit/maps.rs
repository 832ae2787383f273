// SPDX-License-Identifier: GPL-2.0

//! The effect of a batch on a file's map.

use super::apply::{apply, Direct};
use super::intents::Intents;
use crate::base::collections::Stack;
use crate::base::{Flush, Media, Page, Platform, Result, Run, CHUNK_PAGES, PAGE};
use crate::device::Device;
use crate::format::inode::Root;
use crate::format::intent::{Change, Step};
use crate::format::marks::Mark;
use crate::format::slot::Form;
use crate::latest::{Gain, Snapshot};
use crate::structures::file_map::{self, SlotRun};

pub(super) struct MapChanges<'a, M: Media, P: Platform> {
    pub(super) device: &'a Device<M, P>,
    pub(super) owner: &'a Snapshot,
    pub(super) intents: &'a mut Intents<P>,
    pub(super) freed: &'a mut Stack<P, Run>,
}

/// Points `slots` at the pages from `page`.
#[inline]
fn settling(slots: SlotRun, page: Page, form: Form) -> Change {
    Change::Slots {
        at: slots.slot,
        count: slots.run.count as u16,
        page,
        form,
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
        let (media, change) = (self.device.media(), settling(slots, slots.run.page, form));
        if slots.slot.is_none() {
            Ok(())
        } else if self.owner.pending.born {
            // Nothing reaches a new inode's map yet, and it must be whole when something does.
            let touched = apply(&mut Direct(media), self.device, change)?;
            media.flush(Flush::NewSlots, touched.at, touched.len)
        } else {
            self.intents.push(Step::Link, change)
        }
    }

    fn flush_node(&self, node: Page, form: Form) -> Result {
        let len = if form.is(Form::FOLDED) { 8 } else { PAGE };
        match self.owner.cancelled() {
            true => Ok(()),
            false => self.device.media().flush(Flush::NewNode, node.start(), len),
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
        self.intents
            .push(Step::Claim, settling(slots, slots.run.page, Form::PLAIN))
    }

    pub(super) fn remove_pages(&mut self, slots: SlotRun) -> Result {
        if !slots.slot.is_none() && !self.owner.cancelled() {
            self.intents
                .push(Step::Unlink, settling(slots, Page::NONE, Form::PLAIN))?;
        }
        self.free(slots.run)
    }

    fn free(&mut self, run: Run) -> Result {
        if !self.owner.cancelled() {
            self.intents
                .marks(self.device, Step::Release, run, Mark::Whole, Mark::Free)?;
        }
        self.freed.push(run)
    }

    pub(super) fn remove_map(&mut self, root: Root, pages: u32) -> Result {
        let (mut run, with_data) = (Run::default(), !self.owner.inode.borrows);
        file_map::each_run(
            self.device,
            root,
            with_data,
            &mut pages.into(),
            &mut |next| {
                if next.page == run.end() && run.count.saturating_add(next.count) <= CHUNK_PAGES {
                    run.extend(next.count);
                    return Ok(());
                }
                match core::mem::replace(&mut run, next) {
                    Run { count: 0, .. } => Ok(()),
                    earlier => self.free(earlier),
                }
            },
        )?;
        match run.count {
            0 => Ok(()),
            _ => self.free(run),
        }
    }
}
