// SPDX-License-Identifier: GPL-2.0

//! Takes pages out of a map.

use core::ops::Range;

use super::{find, slot_in, Holds};
use crate::change::{Attempt, Stall};
use crate::format::inode::{Root, MAX_HEIGHT};
use crate::format::layout::PAGE;
use crate::format::word::{Pointer, FANOUT};
use crate::node::{NodeRef, State};
use crate::queue::{Entry, Mapped, Owner, Record};
use crate::space::Run;
use crate::{Damage, Media, Platform, Result, Time, Volume};

/// One more than the highest page index of any map.
pub(crate) const END: u64 = Root::span(MAX_HEIGHT);

/// How many runs and holes are dealt with for each hold of the inode's lock.
const RUNS_AT_ONCE: usize = 32;

impl<M: Media, P: Platform> Volume<M, P> {
    /// Frees some pages at the start of `range`, with the nodes that this empties, and moves the
    /// start past them. What it has done stays done if it stalls. With `now`, the file's times
    /// change in the batch that loses its first page.
    pub(crate) fn unmap_some(
        &self,
        node: &NodeRef<P>,
        state: &mut State,
        range: &mut Range<u64>,
        now: Option<Time>,
    ) -> Attempt {
        for _ in 0..RUNS_AT_ONCE {
            if range.is_empty() {
                break;
            }
            let spot = find(
                &self.device,
                state.inode.root,
                range.start,
                range.end - range.start,
            )?;
            if let Some(page) = spot.holds.page() {
                self.doom(
                    node,
                    state,
                    spot.holds,
                    Mapped {
                        slot: spot.slot,
                        run: Run {
                            page,
                            count: spot.count,
                        },
                    },
                )?;
                state.inode.attrs.modified_if(now);
            }
            let next = range.start + spot.count;
            if next == range.end || next & (Root::span(spot.level + 1) - 1) == 0 {
                self.prune(node, state, range.start)?;
            }
            range.start = next;
        }
        Ok(())
    }

    /// Frees the empty nodes on the way to page `index`, lowest first.
    fn prune(&self, node: &NodeRef<P>, state: &mut State, index: u64) -> Attempt {
        loop {
            let root = state.inode.root;
            if root.page == 0 || root.height == 0 || index >= Root::span(root.height) {
                return Ok(());
            }
            let (mut slot, mut holds, mut page) = (0, Holds::Final(root.page), root.page);
            for level in (1..root.height).rev() {
                let below = slot_in(page, index, level);
                let below_holds = Holds::read(&self.device, below)?;
                let Some(child) = below_holds.page() else {
                    break;
                };
                (slot, holds, page) = (below, below_holds, child);
            }
            if !self.is_empty_node(page)? {
                return Ok(());
            }
            self.doom(
                node,
                state,
                holds,
                Mapped {
                    slot,
                    run: Run::one(page),
                },
            )?;
        }
    }

    fn is_empty_node(&self, page: u64) -> Result<bool> {
        for slot in (page * PAGE..).step_by(8).take(FANOUT as usize) {
            if Holds::read(&self.device, slot)?.page().is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn doom(&self, node: &NodeRef<P>, state: &mut State, holds: Holds, mapped: Mapped) -> Attempt {
        if matches!(holds, Holds::Tentative(_)) {
            return Err(Stall::Unsettled(mapped.slot));
        }
        let Mapped { slot, run } = mapped;
        let left = state
            .inode
            .pages
            .checked_sub(run.count)
            .ok_or(Damage::FileMap.at(node.ino.offset()))?;
        {
            let mut entry = self.enter(false)?;
            let owner = entry.join(node, state);
            entry.push(Record::RemovePages(owner, mapped));
            if node.is_being_reaped() {
                entry.ledger().note_reaped(0, run.count);
            }
        }
        state.inode.pages = left;
        state.recent.forget();
        if slot == 0 {
            state.inode.root = Root::default();
        } else {
            self.publish_slots(slot, run, |page, epoch| Pointer::Doomed { page, epoch });
        }
        node.mirror(&state.inode);
        Ok(())
    }

    /// Whether [`drop_map`](Self::drop_map) may be used.
    #[inline]
    pub(crate) fn has_small_map(&self, state: &State) -> bool {
        state.inode.pages <= self.small_map || state.inode.root.page == 0
    }

    /// Frees a small map whole, by forgetting its root.
    #[inline]
    pub(crate) fn drop_map(
        &self,
        entry: &mut Entry<'_, P>,
        owner: Owner,
        node: &NodeRef<P>,
        state: &mut State,
    ) {
        let (root, pages) = state.take_map();
        if root.page != 0 {
            entry.push(Record::RemoveMap(owner, root, pages as u32));
        }
        node.mirror(&state.inode);
    }
}
