// SPDX-License-Identifier: GPL-2.0

//! Puts pages into a hole of a map.

use super::attempt::{Attempt, Stall};
use super::edit::Edit;
use super::lease::{Lease, Leased};
use super::locked::Locked;
use super::record::Record;
use super::transaction::Transaction;
use super::view::Latest;
use crate::base::{Error, Media, Offset, Page, PageIndex, Platform, Result, Run, PAGE};
use crate::format::inode::{Root, MAX_HEIGHT};
use crate::format::word::Pointer;
use crate::space::Need;
use crate::structures::file_map::{height_for, left_in_node, slot_in, Holds, SlotRun, Spot};

/// Pages that are about to become nodes: enough to grow a map to its full height and then to
/// descend it again.
#[derive(Clone, Copy, Default)]
struct NewNodes([Page; 2 * MAX_HEIGHT as usize]);

impl NewNodes {
    fn pages(self) -> impl Iterator<Item = Page> {
        self.0.into_iter().take_while(|page| !page.is_none())
    }
}

impl Leased for NewNodes {
    fn give_back<M: Media, P: Platform>(self, latest: &Latest<M, P>) -> Result {
        latest.space.give_pages(self.pages().map(Run::one))
    }
}

/// A hole of a locked inode, within one node's share of the file.
#[derive(Clone, Copy)]
pub(crate) struct Hole {
    index: PageIndex,
    pub(crate) count: u64,
    spot: Spot,
}

impl Hole {
    /// The start of what a search saw at page `index`.
    #[inline]
    pub(crate) fn new(index: PageIndex, spot: Spot) -> Attempt<Self> {
        if spot.holds == Holds::Doomed {
            return Err(Stall::Unsettled(spot.slot));
        }
        Ok(Self {
            index,
            count: spot.count.min(left_in_node(index, 1)),
            spot,
        })
    }

    /// The height that the map needs, and how many nodes it lacks.
    #[inline]
    fn lacks(&self, root: Root) -> (u8, u8) {
        if !self.spot.slot.is_none() {
            return (root.height, self.spot.level);
        }
        let height = height_for((self.index + self.count).minus(1));
        if root.page.is_none() {
            return (height, height);
        }
        // New levels above the old root, then a new branch beside it.
        let above = height.saturating_sub(root.height);
        (height, above.saturating_add(height.saturating_sub(1)))
    }
}

/// Fills the start of `hole` with the pages that `take` allocates, and returns those that stay.
/// `write` gets them before they are linked, and returns how many of them to keep.
///
/// Whatever can stall does so before `write` runs.
#[inline]
pub(crate) fn fill<'l, M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &'l mut Locked<'_, P>,
    hole: Hole,
    take: impl FnOnce() -> Result<Run>,
    write: impl FnOnce(Run) -> Result<u64>,
) -> Attempt<(Run, Edit<'l, P>)> {
    let (height, lacking) = hole.lacks(locked.inode.root);
    let nodes = (lacking > 0)
        .then(|| lease_nodes(latest, lacking))
        .transpose()?;
    let mut pages = Lease::new(latest, take()?);

    let mut slots = SlotRun {
        slot: hole.spot.slot,
        run: pages.what,
    };
    let earlier = locked.pending.new_pages;
    let fits_in_place = earlier.run.count == 0 || earlier.leads_to(&slots);
    let mut edit = if nodes.is_none() && fits_in_place && latest.queue.holds(locked) {
        Edit::of(locked)
    } else {
        let mut transaction = latest.begin()?;
        let mut edit = transaction.join(locked);
        if let Some(nodes) = nodes {
            slots.slot = link_nodes(
                latest,
                &mut transaction,
                &mut edit,
                (&hole, height),
                nodes.keep(),
            );
            edit.mirror();
        }
        let earlier = &mut edit.state.pending.new_pages;
        if earlier.run.count > 0 && !earlier.leads_to(&slots) {
            let earlier = core::mem::take(earlier);
            transaction.push(&edit, |owner| Record::AddPages(owner, earlier));
        }
        edit
    };
    edit.note_more_than_times();

    (slots.run, pages.what) = slots.run.split_at(write(slots.run)?);
    if pages.what.count == 0 {
        pages.keep();
    }
    if slots.run.count > 0 {
        link_pages(latest, &mut edit, slots, 0);
        edit.state.recent.add(hole.index, slots.run);
        match &mut edit.state.pending.new_pages {
            earlier if earlier.run.count > 0 => earlier.run.extend(slots.run.count),
            none => *none = slots,
        }
        edit.mirror();
    }
    Ok((slots.run, edit))
}

#[inline(never)]
fn lease_nodes<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    count: u8,
) -> Result<Lease<'_, M, P, NewNodes>> {
    let mut nodes = Lease::new(latest, NewNodes::default());
    for place in nodes
        .what
        .0
        .get_mut(..count.into())
        .ok_or(Error::FileTooLarge)?
    {
        *place = latest.allocator(Need::Growth).pages(1)?.page;
        latest.device.media().clear(place.start(), PAGE)?;
    }
    Ok(nodes)
}

/// Points each of `slots` at its page, by the `pointer` for that page and this epoch.
#[inline]
pub(super) fn publish_slots<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    slots: SlotRun,
    pointer: impl Fn(Page, u64) -> Pointer,
) {
    let (salt, epoch) = (latest.device.salt(), latest.device.epoch());
    for (at, page) in slots.each() {
        latest.publish(at, pointer(page, epoch).encode(salt, at));
    }
}

/// Stores tentative pointers to pages that have `height` levels below them.
#[inline]
fn link_pages<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    edit: &mut Edit<'_, P>,
    slots: SlotRun,
    height: u8,
) {
    let (inode, page) = (&mut edit.state.inode, slots.run.page);
    inode.pages = inode.pages.saturating_add(slots.run.count);
    match slots.slot {
        Offset::NONE => inode.root = Root { page, height },
        _ => publish_slots(latest, slots, |page, epoch| Pointer::Tentative {
            page,
            epoch,
        }),
    }
}

/// Builds the path to `hole` in a map of `height`, and returns the hole's first slot.
#[inline(never)]
fn link_nodes<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    transaction: &mut Transaction<'_, P>,
    edit: &mut Edit<'_, P>,
    (hole, height): (&Hole, u8),
    nodes: NewNodes,
) -> Offset {
    let mut pages = nodes.pages();
    let mut add = |edit: &mut Edit<'_, P>, slot, height| {
        let slots = SlotRun {
            slot,
            run: Run::one(pages.next()?),
        };
        transaction.push(edit, |owner| Record::AddNode(owner, slots));
        link_pages(latest, edit, slots, height);
        Some(slots.run.page)
    };

    let (mut slot, mut level) = (hole.spot.slot, hole.spot.level);
    if slot.is_none() {
        level = height;
        while !edit.inode.root.page.is_none() && edit.inode.root.height < height {
            let below = edit.inode.root;
            let Some(top) = add(edit, Offset::NONE, below.height.saturating_add(1)) else {
                break;
            };
            // Final at once, since no other epoch can reach the new root before its batch.
            let old_root = Pointer::Final(below.page).encode(latest.device.salt(), top.start());
            latest.publish(top.start(), old_root);
            (slot, level) = (slot_in(top, hole.index, below.height), below.height);
        }
    }
    while let Some(below) = level.checked_sub(1) {
        let Some(node) = add(edit, slot, level) else {
            break;
        };
        (slot, level) = (slot_in(node, hole.index, below), below);
    }
    slot
}
