// SPDX-License-Identifier: GPL-2.0

//! The part of a clone that shares whole folded nodes, and so takes one word for each 2 MiB.
//!
//! Each owner of such a node may later need a copy, which adds an owner to its pages, and that must not fail. So a
//! node gains an owner only while its pages have none but it, and clones of pages leave that much room in the marks.

use core::sync::atomic::{fence, Ordering};

use super::clone::Transfer;
use super::context::Calls;
use super::ration::allocating;
use super::trim::pause;
use crate::base::{Damage, Media, Mutex, Page, PageIndex, Platform, Result, Run, CHUNK_PAGES};
use crate::format::layout::{mark_offset, sum_offset};
use crate::format::marks::Mark;
use crate::format::slot::{Form, FANOUT};
use crate::format::sums::MarkSum;
use crate::latest::{own_node, share_nodes, Edit, InodeRef, Locked};
use crate::structures::file_map::{find, folded_run, run_after, starts_at, Holds, SlotRun, END};

impl<M: Media, P: Platform> Calls<M, P> {
    /// Makes the start of `transfer` by sharing nodes, and counts their pages. That is 0 if
    /// they must be shared one by one. The caller must [count the owners](Self::count_owners) before it ends.
    #[inline(never)]
    pub(super) fn give_nodes(&self, transfer: &Transfer<'_, P>) -> Result<u64> {
        if (transfer.pages.start.0 | transfer.index.0) % FANOUT != 0 || transfer.left() < FANOUT {
            return Ok(0);
        }
        let Some(mut nodes) = self.folded_nodes(transfer)? else {
            return Ok(0);
        };
        let mut uncounted = self.sharing.lock();
        let (owners, count) = self.owners_for(&mut uncounted, Mark::MOST_NODE_OWNERS, || {
            self.latest.owners(nodes.run)
        })?;
        if owners == 0 {
            return Err(Damage::Allocation.at(mark_offset(nodes.run.page)));
        }
        if owners >= Mark::MOST_NODE_OWNERS {
            return Ok(0);
        }
        nodes.run = nodes.run.split_at(count).0;
        if !transfer.was_alone {
            // An owner that takes a copy is added to the pages before it is taken from the node.
            fence(Ordering::Acquire);
            nodes.run = self.sole_owners(nodes.run)?;
        }
        if nodes.run.count == 0 {
            return Ok(0);
        }
        let count = allocating(self, || {
            let mut locked = Locked::new(&transfer.to.inode);
            let arrive = |edit: &mut Edit<'_, P>, count| transfer.arrive(edit, count);
            let count = share_nodes(&self.latest, &mut locked, (transfer.index, nodes), arrive)?;
            self.note_sharing();
            Ok(count)
        })?;
        *uncounted = uncounted.saturating_add(1);
        Ok(count)
    }

    /// The written, folded nodes at the start of `transfer` that lie in a row, and their settled slots.
    fn folded_nodes(&self, transfer: &Transfer<'_, P>) -> Result<Option<SlotRun>> {
        let (device, state) = (self.latest.reader(), transfer.from.inode.read());
        let spot = find(device, state.inode.root, transfer.pages.start, 1)?;
        if spot.holds.form != Form::FOLDED || !spot.holds.is_settled {
            return Ok(None);
        }
        let (holds, mut nodes) = (Holds::settled(spot.node, Form::FOLDED), spot.slots());
        let more = (transfer.left() / FANOUT).saturating_sub(1);
        nodes.run.extend(run_after(device, spot.slot, holds, more)?);
        Ok(Some(nodes))
    }

    /// The first of the folded `nodes`, as far as their pages have no other owner.
    #[inline(never)]
    fn sole_owners(&self, nodes: Run) -> Result<Run> {
        let (device, mut rest, mut skips) = (self.latest.reader(), nodes, true);
        while rest.count != 0 {
            let run = folded_run(device, rest.page)?;
            if !self.has_one_owner(run)? {
                break;
            }
            rest = rest.split_at(1).1;
            if skips && run.page.in_chunk() == 0 {
                // Most have the chunk after that of the last, and those are checked together.
                let (mut chunks, end) = (Run::new(run.end(), 0), Page(device.pages()));
                let mut later = rest;
                while later.count != 0 && starts_at(device, later.page, chunks.end(), end)? {
                    chunks.extend(FANOUT);
                    later = later.split_at(1).1;
                }
                skips = self.are_unshared(chunks)?;
                rest = if skips { later } else { rest };
            }
        }
        Ok(nodes.split_at(rest.page.since(nodes.page)).0)
    }

    /// Whether each page of some whole `chunks` has one owner, by the total of the sums of their marks.
    fn are_unshared(&self, chunks: Run) -> Result<bool> {
        let (device, mut wanted, mut found) = (self.latest.reader(), MarkSum::default(), 0u64);
        wanted.change(device.salt(), chunks, 0, const { Mark::Whole.encode() });
        for chunk in chunks.page.chunk()..chunks.end().chunk() {
            found = found.wrapping_add(device.load(sum_offset(chunk))?);
        }
        Ok(MarkSum(found).value() == wanted.value())
    }

    #[inline(never)]
    fn has_one_owner(&self, run: Run) -> Result<bool> {
        for part in run.by_chunk() {
            let is_so = match part.count {
                CHUNK_PAGES => self.are_unshared(part)?,
                count => self.latest.owners(part)? == (1, count),
            };
            if !is_so {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Gives `file` a copy of each node that it shares. The caller keeps other writers off.
    pub(super) fn own_nodes(&self, file: &InodeRef<P>) -> Result {
        let (latest, mut index) = (&self.latest, PageIndex(0));
        while latest.shares(file) && index < END {
            index += allocating(self, || {
                let mut locked = Locked::new(file);
                let (root, left) = (locked.inode.root, END.since(index));
                let spot = find(latest.reader(), root, index, left)?;
                if spot.is_folded() {
                    own_node(latest, &mut locked, &spot)?;
                }
                Ok(spot.count)
            })?;
            pause::<P>()?;
        }
        Ok(())
    }
}
