// SPDX-License-Identifier: GPL-2.0

//! Step 1: turns a batch's snapshots and records into intents, and writes and flushes whatever
//! those will make reachable.

use zerocopy::IntoBytes;

use super::apply::{apply, Direct};
use super::cells::CellChanges;
use super::intents::Intents;
use super::lists::ListChanges;
use super::orphans::OrphanChanges;
use crate::base::collections::Stack;
use crate::base::{
    Damage, Error, Flush, Media, Offset, Page, Platform, Result, Run, CHUNK_PAGES, PAGE,
};
use crate::device::{Device, Stored};
use crate::format::inode::{header, twin_offset, Root, Twin};
use crate::format::intent::{Change, RawIntent, Step};
use crate::format::layout::state;
use crate::format::marks::{Class, Mark};
use crate::latest::{weight, CachedInode, Owner, Queued, Record, Snapshot};
use crate::space::FreeCells;
use crate::structures::blob::{self, Cell};
use crate::structures::file_map::{self, SlotRun};

/// The net effect of one batch.
pub(super) struct Plan<P: Platform> {
    intents: Intents<P>,
    cells: CellChanges<P>,
    lists: ListChanges<P>,
    orphans: OrphanChanges<P>,
    freed: Stack<P, Run>,
}

impl<P: Platform> Plan<P> {
    pub(super) fn new(most: usize) -> Result<Self> {
        Ok(Self {
            intents: Intents::new(most)?,
            cells: CellChanges::new(most / weight::CELL)?,
            lists: ListChanges::new(most / weight::SPLICE)?,
            orphans: OrphanChanges::new(most / weight::INODE)?,
            freed: Stack::new(most)?,
        })
    }

    pub(super) fn clear(&mut self) {
        self.intents.clear();
        self.cells.clear();
        self.lists.clear();
        self.orphans.clear();
        self.freed.clear();
    }

    pub(super) fn intents(&self) -> &[RawIntent] {
        self.intents.all()
    }

    pub(super) fn cancelled(&self) -> u64 {
        self.cells.cancelled_entries()
    }

    pub(super) fn frees_anything(&self) -> bool {
        !self.freed.is_empty() || self.cells.freed().next().is_some()
    }

    pub(super) fn freed_pages(&self) -> impl Iterator<Item = Run> + '_ {
        self.freed.iter().copied()
    }

    pub(super) fn freed_cells(&self) -> impl Iterator<Item = (Class, FreeCells)> + '_ {
        self.cells.freed()
    }

    pub(super) fn pages_of_freed_cells(&self) -> impl Iterator<Item = Run> + '_ {
        self.freed_cells().map(|(_, cells)| Run::one(cells.page))
    }

    pub(super) fn prepare<M: Media>(
        &mut self,
        device: &Device<M, P>,
        inodes: &[Queued<P>],
        records: &[Record],
    ) -> Result {
        for queued in inodes {
            self.inode(
                device,
                queued.inode.as_ref().ok_or(Error::Invalid)?,
                &queued.snapshot,
            )?;
        }
        let owner = |Owner(index)| {
            let queued = inodes.get(index as usize);
            queued.map(|queued| &queued.snapshot).ok_or(Error::Invalid)
        };
        for record in records {
            match *record {
                Record::Nothing => {}
                Record::Splice(dir, splice) => {
                    self.cells.splice(&splice)?;
                    if !owner(dir)?.cancelled() {
                        self.lists.splice(&splice)?;
                    }
                }
                Record::AddPages(file, slots) => self.add_pages(device, owner(file)?, slots)?,
                Record::AddNode(file, slots) => {
                    self.add_pages(device, owner(file)?, slots)?;
                    if !owner(file)?.cancelled() {
                        device
                            .media()
                            .flush(Flush::NewNode, slots.run.page.start(), PAGE)?;
                    }
                }
                Record::RemovePages(file, slots) => self.remove_pages(owner(file)?, slots)?,
                Record::RemoveMap(file, root, pages) => {
                    self.remove_map(device, owner(file)?, root, pages)?
                }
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
        let intents = &mut self.intents;
        self.lists.plan(device, intents)?;
        self.cells.plan(device, intents)?;
        self.orphans.plan(device, intents)?;
        intents.total(device, state::USED_PAGES, intents.pages)?;
        intents.total(device, state::INODES, intents.inodes)
    }

    fn inode<M: Media>(
        &mut self,
        device: &Device<M, P>,
        cached: &CachedInode,
        snapshot: &Snapshot,
    ) -> Result {
        let pending = &snapshot.pending;
        let cell = Cell {
            class: Class::INODE,
            at: cached.ino.offset(),
        };
        if pending.born {
            self.cells.claim(cell)?;
        }
        if pending.died {
            self.cells.free(cell)?;
        }
        if pending.new_pages.run.count > 0 {
            self.add_pages(device, snapshot, pending.new_pages)?;
        }
        match (pending.born, pending.died) {
            (true, true) => return Ok(()),
            (true, false) => {
                let stored = Stored {
                    identity: cached.identity,
                    links: snapshot.links,
                    inode: snapshot.inode,
                };
                device.write_inode(cached.ino, &stored)?;
            }
            // One that gave its map away must let go of it before the new orphan is listed.
            (false, true) if !pending.gave_map_away => {}
            (false, _) => self.update_inode(device, cached, snapshot)?,
        }
        let is_orphan = !pending.died && (snapshot.links == 0 || snapshot.inode.trimming);
        if is_orphan || !pending.born {
            self.orphans.set_listed(device, cached.ino, is_orphan)?;
        }
        Ok(())
    }

    fn update_inode<M: Media>(
        &mut self,
        device: &Device<M, P>,
        cached: &CachedInode,
        snapshot: &Snapshot,
    ) -> Result {
        let at = cached.ino.offset();
        let live = device.sealed(at + header::LIVE, Damage::Inode)?;
        let idle = !live & 1;
        let twin = Twin::new::<P>(device.salt(), cached.ino, &cached.identity, &snapshot.inode);
        device
            .media()
            .write(twin_offset(cached.ino, idle), twin.as_bytes())?;
        device.media().flush(
            Flush::IdleTwin,
            twin_offset(cached.ino, idle),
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

    fn add_pages<M: Media>(
        &mut self,
        device: &Device<M, P>,
        owner: &Snapshot,
        slots: SlotRun,
    ) -> Result {
        if owner.cancelled() {
            return Ok(());
        }
        let SlotRun { slot, run } = slots;
        self.intents
            .marks(Step::Claim, run, Mark::Free, Mark::Whole)?;
        let change = Change::Slots {
            at: slot,
            count: run.count as u16,
            page: run.page,
        };
        match slot {
            Offset::NONE => Ok(()),
            // Nothing reaches a new inode's map yet, and it must be whole when something does.
            _ if owner.pending.born => {
                let touched = apply(&mut Direct(device.media()), device.salt(), change)?;
                device
                    .media()
                    .flush(Flush::NewSlots, touched.at, touched.len)
            }
            _ => self.intents.push(Step::Link, change),
        }
    }

    fn remove_pages(&mut self, owner: &Snapshot, SlotRun { slot, run }: SlotRun) -> Result {
        if !slot.is_none() && !owner.cancelled() {
            self.intents.push(
                Step::Unlink,
                Change::Slots {
                    at: slot,
                    count: run.count as u16,
                    page: Page::NONE,
                },
            )?;
        }
        self.free_pages(owner, run)
    }

    fn free_pages(&mut self, owner: &Snapshot, run: Run) -> Result {
        if !owner.cancelled() {
            self.intents
                .marks(Step::Release, run, Mark::Whole, Mark::Free)?;
        }
        self.freed.push(run)
    }

    fn remove_map<M: Media>(
        &mut self,
        device: &Device<M, P>,
        owner: &Snapshot,
        root: Root,
        pages: u32,
    ) -> Result {
        let mut run = Run::default();
        file_map::each_page(device, root, &mut pages.into(), &mut |page| {
            if run.count > 0 && (page != run.end() || run.count == CHUNK_PAGES) {
                self.free_pages(owner, core::mem::take(&mut run))?;
            }
            match run.count {
                0 => run = Run::one(page),
                _ => run.extend(1),
            }
            Ok(())
        })?;
        if run.count > 0 {
            self.free_pages(owner, run)?;
        }
        Ok(())
    }
}
