// SPDX-License-Identifier: GPL-2.0

//! Puts pages into a hole.

use super::{slot_in, Holds, Spot};
use crate::change::{Attempt, Stall};
use crate::format::inode::{Root, MAX_HEIGHT};
use crate::format::layout::PAGE;
use crate::format::word::{Pointer, FANOUT};
use crate::lease::{Lease, Leased};
use crate::node::{NodeRef, State};
use crate::queue::{Entry, Mapped, Owner, Record};
use crate::space::Run;
use crate::{Error, Media, Platform, Result, Volume};

/// Pages that are about to become nodes: enough to grow a map to its full height and then to
/// descend it again.
#[derive(Clone, Copy, Default)]
struct Nodes {
    pages: [u64; 2 * MAX_HEIGHT as usize],
    len: usize,
}

impl Leased for Nodes {
    fn give_back<M: Media, P: Platform>(self, volume: &Volume<M, P>) -> Result {
        volume
            .space
            .give(self.pages.into_iter().take(self.len).map(Run::one), [])
    }
}

/// The least height of a map that has a page `index`.
pub(crate) fn height_for(index: u64) -> u8 {
    (0..MAX_HEIGHT)
        .find(|&height| index < Root::span(height))
        .unwrap_or(MAX_HEIGHT)
}

/// A hole of a locked inode, within one node's share of the file.
#[derive(Clone, Copy)]
pub(crate) struct Hole {
    pub(crate) index: u64,
    pub(crate) count: u64,
    spot: Spot,
}

impl Hole {
    /// The start of what [`find`](super::find) saw at page `index`.
    #[inline]
    pub(crate) fn new(index: u64, spot: Spot) -> Attempt<Self> {
        if spot.holds == Holds::Doomed {
            return Err(Stall::Unsettled(spot.slot));
        }
        Ok(Self {
            index,
            count: spot.count.min(FANOUT - index % FANOUT),
            spot,
        })
    }

    /// The height that the map needs, and how many nodes it lacks.
    #[inline]
    fn lacks(&self, root: Root) -> (u8, usize) {
        if self.spot.slot != 0 {
            return (root.height, self.spot.level.into());
        }
        let height = height_for(self.index + self.count - 1);
        match root.page {
            0 => (height, height.into()),
            // New levels above the old root, then a new branch beside it.
            _ => (
                height,
                usize::from(height.saturating_sub(root.height) + height.saturating_sub(1)),
            ),
        }
    }
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// Fills the start of `hole` with the pages that `take` allocates, and returns those that
    /// stay. `write` gets them before they are linked, and returns how many of them to keep.
    ///
    /// Whatever can stall does so before `write` runs. After it the inode is in the open batch.
    #[inline]
    pub(crate) fn fill(
        &self,
        node: &NodeRef<P>,
        state: &mut State,
        hole: Hole,
        take: impl FnOnce() -> Result<Run>,
        write: impl FnOnce(Run) -> Result<u64>,
    ) -> Attempt<Run> {
        let (height, lacking) = hole.lacks(state.inode.root);
        let nodes = if lacking > 0 {
            Some(self.lease_nodes(lacking)?)
        } else {
            None
        };
        let mut pages = self.lease(take()?);

        let mut mapped = Mapped {
            slot: hole.spot.slot,
            run: pages.what,
        };
        let earlier = state.pending.mapped;
        let fits_in_place = earlier.run.count == 0 || earlier.leads_to(&mapped);
        if nodes.is_none() && fits_in_place && self.queue.holds(state) {
            state.data_batch = state.batch;
        } else {
            let mut entry = self.enter(false)?;
            let owner = entry.join(node, state);
            if let Some(nodes) = nodes {
                mapped.slot =
                    self.link_nodes(&mut entry, owner, state, &hole, height, nodes.keep());
                node.mirror(&state.inode);
            }
            let earlier = &mut state.pending.mapped;
            if earlier.run.count > 0 && !earlier.leads_to(&mapped) {
                entry.push(Record::AddPages(owner, core::mem::take(earlier)));
            }
        }

        mapped.run.count = write(mapped.run)?.min(mapped.run.count);
        let unused = Run {
            page: mapped.run.end(),
            count: pages.what.count - mapped.run.count,
        };
        pages.what = unused;
        if unused.count == 0 {
            pages.keep();
        }
        if mapped.run.count > 0 {
            self.link_pages(state, mapped, 0);
            state.recent.add(hole.index, mapped.run);
            match &mut state.pending.mapped {
                earlier if earlier.run.count > 0 => earlier.run.count += mapped.run.count,
                none => *none = mapped,
            }
            node.mirror(&state.inode);
        }
        Ok(mapped.run)
    }

    #[inline(never)]
    fn lease_nodes(&self, count: usize) -> Result<Lease<'_, M, P, Nodes>> {
        let mut nodes = self.lease(Nodes::default());
        for index in 0..count {
            let place = nodes.what.pages.get_mut(index).ok_or(Error::FileTooLarge)?;
            let page = self.allocator().pages(1)?.page;
            *place = page;
            nodes.what.len += 1;
            self.media().clear(page * PAGE, PAGE)?;
        }
        Ok(nodes)
    }

    /// Stores tentative pointers to pages that have `height` levels below them.
    #[inline]
    fn link_pages(&self, state: &mut State, Mapped { slot, run }: Mapped, height: u8) {
        state.inode.pages += run.count;
        if slot == 0 {
            state.inode.root = Root {
                page: run.page,
                height,
            };
            return;
        }
        self.publish_slots(slot, run, |page, epoch| Pointer::Tentative { page, epoch });
    }

    /// Builds the path to `hole` in a map of `height`, and returns the hole's first slot.
    #[inline(never)]
    fn link_nodes(
        &self,
        entry: &mut Entry<'_, P>,
        owner: Owner,
        state: &mut State,
        hole: &Hole,
        height: u8,
        nodes: Nodes,
    ) -> u64 {
        let mut pages = nodes.pages.into_iter().take(nodes.len);
        let mut add = |state: &mut State, slot, height| {
            let mapped = Mapped {
                slot,
                run: Run::one(pages.next()?),
            };
            entry.push(Record::AddNode(owner, mapped));
            self.link_pages(state, mapped, height);
            Some(mapped.run.page)
        };

        let (mut slot, mut level) = (hole.spot.slot, hole.spot.level);
        if slot == 0 {
            level = height;
            while state.inode.root.page != 0 && state.inode.root.height < height {
                let below = state.inode.root;
                let Some(top) = add(state, 0, below.height + 1) else {
                    break;
                };
                // Final at once, since no other epoch can reach the new root before its batch.
                self.publish(
                    top * PAGE,
                    Pointer::Final(below.page).encode(self.device.salt(), top * PAGE),
                );
                (slot, level) = (slot_in(top, hole.index, below.height), below.height);
            }
        }
        while let Some(below) = level.checked_sub(1) {
            let Some(node) = add(state, slot, level) else {
                break;
            };
            (slot, level) = (slot_in(node, hole.index, below), below);
        }
        slot
    }
}
