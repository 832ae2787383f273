// SPDX-License-Identifier: GPL-2.0

//! Step 1, for one lane: turns its snapshots and records into intents, and writes and flushes whatever
//! those will make reachable.

use super::cells::CellChanges;
use super::intents::Intents;
use super::lists::ListChanges;
use super::maps::{forget_replacements, MapChanges};
use super::orphans::is_listed;
use crate::base::collections::Stack;
use crate::base::{Damage, Error, Flush, Ino, Media, Platform, Result, Run};
use crate::device::{Decode as _, Device};
use crate::format::inode::{header, twin_offset, Twin};
use crate::format::intent::Step;
use crate::format::marks::{Cell, Class};
use crate::latest::{weight, Owned, Owns, Queued, Record, Snapshot};
use crate::space::FreeCells;
use crate::structures::blob;
use crate::structures::file_map::SlotRun;

/// The net effect of one lane's part of a batch.
pub(super) struct Plan<P: Platform> {
    pub(super) intents: Intents<P>,
    pub(super) cells: CellChanges<P>,
    lists: ListChanges<P>,
    /// The inodes that join or leave the list of orphans.
    pub(super) orphans: Stack<P, Ino>,
    freed: Stack<P, Run>,
    has_replacements: bool,
    /// Some record changes the owners of pages that may be shared, which is left to the workspace.
    pub(super) has_shares: bool,
}

impl<P: Platform> Plan<P> {
    pub(super) fn new(most: usize, chunks: u64) -> Result<Self> {
        Ok(Self {
            intents: Intents::of_a_lane(most, chunks)?,
            cells: CellChanges::new(most / weight::CELL)?,
            lists: ListChanges::new(most / weight::SPLICE)?,
            orphans: Stack::new(most / weight::INODE)?,
            freed: Stack::new(most)?,
            has_replacements: false,
            has_shares: false,
        })
    }

    pub(super) fn clear(&mut self) {
        self.intents.clear();
        self.cells.clear();
        self.lists.clear();
        self.orphans.clear();
        self.freed.clear();
        (self.has_replacements, self.has_shares) = (false, false);
    }

    /// Comes once the slots are settled that step 3 changes.
    #[inline(always)]
    pub(super) fn forget_replacements<M: Media>(&self, device: &Device<M, P>) {
        if self.has_replacements {
            forget_replacements(device, self.intents.own.all());
        }
    }

    pub(super) fn cancelled(&self) -> u64 {
        self.cells.cancelled_entries()
    }

    pub(super) fn freed_pages(&self) -> impl Iterator<Item = Run> + '_ {
        self.freed.iter().copied()
    }

    pub(super) fn freed_cells(&self) -> impl Iterator<Item = (Class, FreeCells)> + '_ {
        self.cells.freed()
    }

    /// Plans all but the pages of cells, which other lanes may change too.
    pub(super) fn prepare<M: Media>(
        &mut self,
        device: &Device<M, P>,
        inodes: &[Queued<P>],
        records: &[Owned],
    ) -> Result {
        for queued in inodes {
            self.inode(device, &queued.snapshot)?;
        }
        for Owned { owner, record, .. } in records {
            let owner = &inodes
                .get(usize::from(*owner))
                .ok_or(Error::Invalid)?
                .snapshot;
            match *record {
                Record::Nothing | Record::Filled(_) => {}
                Record::Splice(splice) => {
                    self.cells.splice(&splice)?;
                    if !owner.cancelled() {
                        self.lists.splice(&splice)?;
                    }
                }
                Record::Gain(gain) => self.map(device, owner).gain(gain)?,
                Record::AddNode(slots, form) => self.map(device, owner).add_node(slots, form)?,
                Record::Unfold(slots) => self.map(device, owner).unfold(slots)?,
                Record::Replace(replacement) => {
                    self.has_replacements = true;
                    self.has_shares |= replacement.gains_shared || replacement.loses_shared;
                    self.map(device, owner).replace(replacement)?
                }
                Record::RemovePages(slots) => self.map(device, owner).remove_pages(slots)?,
                Record::Share(slots, form) => {
                    self.has_shares = true;
                    self.map(device, owner).settle(slots, form, true)?
                }
                Record::LetGo(slots) => {
                    self.has_shares = true;
                    self.map(device, owner).clear(slots)?
                }
                Record::LetGoFolded(SlotRun { slot, .. }, node) => {
                    self.has_shares = true;
                    self.has_replacements |= slot.is_none();
                    let run = Run::one(node);
                    self.map(device, owner).clear(SlotRun { slot, run })?
                }
                Record::RemoveMap(_, _, Owns::Shares) => self.has_shares = true,
                Record::RemoveMap(root, pages, owns) => {
                    self.map(device, owner).remove_map((root, pages, owns))?
                }
                Record::AddCell(cell) => self.cells.claim(cell)?,
                Record::RemoveCell(cell) => self.cells.free(cell)?,
                Record::AddBlob(added) => blob::each_cell(device, added, |cell| {
                    device
                        .media()
                        .flush(Flush::NewBlob, cell.at, cell.class.size())?;
                    self.cells.claim(cell)
                })?,
                Record::RemoveBlob(removed) => {
                    blob::each_cell(device, removed, |cell| self.cells.free(cell))?
                }
            }
        }
        self.lists.plan(device, &mut self.intents)
    }

    fn inode<M: Media>(&mut self, device: &Device<M, P>, snapshot: &Snapshot) -> Result {
        let pending = &snapshot.pending;
        let cell = Cell {
            class: Class::INODE,
            at: snapshot.ino.offset(),
        };
        if pending.born {
            self.cells.claim(cell)?;
        }
        if pending.died {
            self.cells.free(cell)?;
        }
        match (pending.born, pending.died) {
            (true, true) => return Ok(()),
            (true, false) => {
                device.write_inode(
                    snapshot.ino,
                    &snapshot.identity,
                    snapshot.links,
                    &snapshot.inode,
                )?;
            }
            // One that gave its map away must let go of it before the new orphan is listed.
            (false, true) if !pending.gave_map_away => {}
            (false, _) => self.update_inode(device, snapshot)?,
        }
        let is_orphan = !pending.died && (snapshot.links == 0 || snapshot.inode.trimming);
        if is_orphan != (!pending.born && is_listed(device, snapshot.ino)?) {
            self.orphans.push(snapshot.ino)?;
        }
        Ok(())
    }

    fn update_inode<M: Media>(&mut self, device: &Device<M, P>, snapshot: &Snapshot) -> Result {
        let at = snapshot.ino.offset();
        let live = device.sealed(at + header::LIVE, Damage::Inode)?;
        let idle = !live & 1;
        device.write_twin(snapshot.ino, idle, &snapshot.identity, &snapshot.inode)?;
        device.media().flush(
            Flush::IdleTwin,
            twin_offset(snapshot.ino, idle),
            size_of::<Twin>() as u64,
        )?;
        self.intents
            .sealed(device, Step::Link, at + header::LIVE, [live, idle])?;

        // The count is never lower than the names, not even while a rename shows both.
        let old = device.sealed(at + header::LINKS, Damage::LinkCount)?;
        let raised = old.saturating_add(snapshot.pending.names_added.into());
        self.intents
            .sealed(device, Step::Claim, at + header::LINKS, [old, raised])?;
        self.intents.sealed(
            device,
            Step::Release,
            at + header::LINKS,
            [raised, snapshot.links.into()],
        )
    }

    #[inline(always)]
    fn map<'a, M: Media>(
        &'a mut self,
        device: &'a Device<M, P>,
        owner: &'a Snapshot,
    ) -> MapChanges<'a, M, P> {
        MapChanges {
            device,
            owner,
            intents: &mut self.intents,
            freed: &mut self.freed,
        }
    }
}
