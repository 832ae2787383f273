// SPDX-License-Identifier: GPL-2.0

//! Step 1: turns a batch's snapshots and records into intents, and writes and flushes whatever
//! those will make reachable.

use zerocopy::IntoBytes;

use super::apply::{apply, Direct};
use super::cells::Cells;
use super::lists::Lists;
use super::orphans::Orphans;
use crate::collections::Stack;
use crate::device::{Device, Stored};
use crate::format::inode::{header, twin_offset, Root, Twin};
use crate::format::intent::{Change, RawIntent, Step};
use crate::format::layout::{state, CHUNK_PAGES, PAGE};
use crate::format::marks::{Class, Mark};
use crate::lease::Cell;
use crate::node::{Node, Snapshot};
use crate::queue::{weight, Mapped, Owner, Queued, Record};
use crate::space::Run;
use crate::{blob, file_map, Damage, Error, Media, Platform, Result};

/// How far a batch moves one of the superblock's totals.
#[derive(Clone, Copy, Default)]
pub(super) struct Total {
    pub(super) claimed: u64,
    pub(super) released: u64,
}

/// The intents so far.
pub(super) struct Intents<P: Platform> {
    all: Stack<P, RawIntent>,
    pub(super) pages: Total,
    pub(super) inodes: Total,
}

impl<P: Platform> Intents<P> {
    #[inline]
    pub(super) fn push(&mut self, step: Step, change: Change) -> Result {
        self.all.push(RawIntent::new(step, change))
    }

    /// Takes the sealed word at `at` from `old` to `new`, if they differ.
    #[inline]
    pub(super) fn sealed<M: Media>(
        &mut self,
        device: &Device<M, P>,
        step: Step,
        at: u64,
        [old, new]: [u64; 2],
    ) -> Result {
        if old == new {
            return Ok(());
        }
        let salt = device.salt();
        self.push(
            step,
            Change::Word {
                at,
                old: salt.seal(at, old),
                new: salt.seal(at, new),
            },
        )
    }

    /// Takes the marks of `run` from `old` to `new`, if they differ, and counts the pages.
    #[inline]
    pub(super) fn marks(&mut self, step: Step, run: Run, old: Mark, new: Mark) -> Result {
        match (old, new) {
            _ if old == new => return Ok(()),
            (Mark::Free, _) => self.pages.claimed += run.count,
            (_, Mark::Free) => self.pages.released += run.count,
            _ => {}
        }
        let (old, new) = (old.encode(), new.encode());
        self.push(
            step,
            Change::Marks {
                page: run.page,
                count: run.count as u16,
                old,
                new,
            },
        )
    }

    fn total<M: Media>(&mut self, device: &Device<M, P>, at: u64, total: Total) -> Result {
        if total.claimed | total.released == 0 {
            return Ok(());
        }
        let old = device.sealed(at, Damage::State)?;
        let raised = old + total.claimed;
        let lowered = raised
            .checked_sub(total.released)
            .ok_or(Damage::State.at(at))?;
        self.sealed(device, Step::Claim, at, [old, raised])?;
        self.sealed(device, Step::Release, at, [raised, lowered])
    }
}

/// The net effect of one batch.
pub(super) struct Plan<P: Platform> {
    intents: Intents<P>,
    cells: Cells<P>,
    lists: Lists<P>,
    orphans: Orphans<P>,
    freed: Stack<P, Run>,
}

impl<P: Platform> Plan<P> {
    pub(super) fn new(most: usize) -> Result<Self> {
        Ok(Self {
            intents: Intents {
                all: Stack::new(most)?,
                pages: Total::default(),
                inodes: Total::default(),
            },
            cells: Cells::new(most / weight::CELL)?,
            lists: Lists::new(most / weight::SPLICE)?,
            orphans: Orphans::new(most / weight::INODE)?,
            freed: Stack::new(most)?,
        })
    }

    pub(super) fn clear(&mut self) {
        self.intents.all.clear();
        (self.intents.pages, self.intents.inodes) = Default::default();
        self.cells.clear();
        self.lists.clear();
        self.orphans.clear();
        self.freed.clear();
    }

    pub(super) fn intents(&self) -> &[RawIntent] {
        &self.intents.all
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

    pub(super) fn freed_cells(&self) -> impl Iterator<Item = (Class, u64, u64)> + '_ {
        self.cells.freed()
    }

    pub(super) fn pages_of_freed_cells(&self) -> impl Iterator<Item = Run> + '_ {
        self.freed_cells().map(|(_, page, _)| Run::one(page))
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
                queued.node.as_ref().ok_or(Error::Invalid)?,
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
                Record::AddPages(file, mapped) => self.add_pages(device, owner(file)?, mapped)?,
                Record::AddNode(file, mapped) => {
                    self.add_pages(device, owner(file)?, mapped)?;
                    if !owner(file)?.cancelled() {
                        device.media().flush(mapped.run.page * PAGE, PAGE)?;
                    }
                }
                Record::RemovePages(file, mapped) => self.remove_pages(owner(file)?, mapped)?,
                Record::RemoveMap(file, root, pages) => {
                    self.remove_map(device, owner(file)?, root, pages)?
                }
                Record::AddBlob(added) => blob::each_cell(device, added, |cell| {
                    device.media().flush(cell.at, cell.class.size())?;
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
        node: &Node<P>,
        snapshot: &Snapshot,
    ) -> Result {
        let pending = &snapshot.pending;
        let cell = Cell {
            class: Class::INODE,
            at: node.ino.offset(),
        };
        if pending.born {
            self.cells.claim(cell)?;
        }
        if pending.died {
            self.cells.free(cell)?;
        }
        if pending.mapped.run.count > 0 {
            self.add_pages(device, snapshot, pending.mapped)?;
        }
        match (pending.born, pending.died) {
            (true, true) => return Ok(()),
            (true, false) => {
                let stored = Stored {
                    identity: node.identity,
                    links: snapshot.links,
                    inode: snapshot.inode,
                };
                device.write_inode(node.ino, &stored)?;
            }
            // One that has bequeathed its map must let go of it before the heir is listed.
            (false, true) if !pending.bequeathed => {}
            (false, _) => self.update_inode(device, node, snapshot)?,
        }
        let is_orphan = !pending.died && (snapshot.links == 0 || snapshot.inode.trimming);
        if is_orphan || !pending.born {
            self.orphans.set_listed(device, node.ino, is_orphan)?;
        }
        Ok(())
    }

    fn update_inode<M: Media>(
        &mut self,
        device: &Device<M, P>,
        node: &Node<P>,
        snapshot: &Snapshot,
    ) -> Result {
        let at = node.ino.offset();
        let live = device.sealed(at + header::LIVE, Damage::Inode)?;
        let idle = !live & 1;
        let twin = Twin::new::<P>(device.salt(), node.ino, &node.identity, &snapshot.inode);
        device
            .media()
            .write(twin_offset(node.ino, idle), twin.as_bytes())?;
        device
            .media()
            .flush(twin_offset(node.ino, idle), size_of::<Twin>() as u64)?;
        self.intents
            .sealed(device, Step::Link, at + header::LIVE, [live, idle])?;

        // The count is never lower than the names, not even while a rename shows both.
        let old = device.sealed(at + header::LINKS, Damage::LinkCount)?;
        let raised = old + u64::from(snapshot.pending.names_added);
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
        mapped: Mapped,
    ) -> Result {
        if owner.cancelled() {
            return Ok(());
        }
        let Mapped { slot, run } = mapped;
        self.intents
            .marks(Step::Claim, run, Mark::Free, Mark::Whole)?;
        let change = Change::Slots {
            at: slot,
            count: run.count as u16,
            page: run.page,
        };
        match slot {
            0 => Ok(()),
            // Nothing reaches a new inode's map yet, and it must be whole when something does.
            _ if owner.pending.born => {
                let touched = apply(&mut Direct(device.media()), device.salt(), change)?;
                device.media().flush(touched.at, touched.len)
            }
            _ => self.intents.push(Step::Link, change),
        }
    }

    fn remove_pages(&mut self, owner: &Snapshot, Mapped { slot, run }: Mapped) -> Result {
        if slot != 0 && !owner.cancelled() {
            self.intents.push(
                Step::Unlink,
                Change::Slots {
                    at: slot,
                    count: run.count as u16,
                    page: 0,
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
            run = if run.count == 0 {
                Run::one(page)
            } else {
                Run {
                    count: run.count + 1,
                    ..run
                }
            };
            Ok(())
        })?;
        if run.count > 0 {
            self.free_pages(owner, run)?;
        }
        Ok(())
    }
}
