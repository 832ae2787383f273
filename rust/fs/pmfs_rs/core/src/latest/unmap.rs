// SPDX-License-Identifier: GPL-2.0

//! Takes pages out of a map.

use core::ops::Range;

use super::attempt::{Attempt, Stall};
use super::edit::Edit;
use super::fill::publish_slots;
use super::locked::Locked;
use super::record::Record;
use super::transaction::Transaction;
use super::view::Latest;
use crate::base::{Damage, Media, Offset, Page, PageIndex, Platform, Result, Run, Time};
use crate::device::Reader;
use crate::format::inode::Root;
use crate::format::word::{Pointer, FANOUT};
use crate::structures::file_map::{find, left_in_node, slot_in, Holds, SlotRun};

/// How many runs and holes are dealt with for each hold of the inode's lock.
const RUNS_AT_ONCE: usize = 32;

/// Frees some pages at the start of `range`, with the nodes that this empties, and moves the start
/// past them. What it has done stays done if it stalls. With `now`, the file's times change in the
/// batch that loses its first page.
pub(crate) fn unmap_some<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    range: &mut Range<PageIndex>,
    now: Option<Time>,
) -> Attempt {
    for _ in 0..RUNS_AT_ONCE {
        if range.is_empty() {
            break;
        }
        let start = range.start;
        let spot = find(
            latest.reader(),
            locked.inode.root,
            start,
            range.end.since(start),
        )?;
        if let Some(page) = spot.holds.page() {
            let slots = SlotRun {
                slot: spot.slot,
                run: Run::new(page, spot.count),
            };
            doom(latest, locked, spot.holds, slots)?
                .attrs()
                .modified_if(now);
        }
        let (next, height) = (start + spot.count, spot.level.saturating_add(1));
        if next == range.end || left_in_node(next, height) == Root::span(height) {
            prune(latest, locked, start)?;
        }
        range.start = next;
    }
    Ok(())
}

/// Frees the empty nodes on the way to page `index`, lowest first.
fn prune<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    index: PageIndex,
) -> Attempt {
    loop {
        let root = locked.inode.root;
        if root.page.is_none() || root.height == 0 || !root.spans(index) {
            return Ok(());
        }
        let (mut slot, mut holds, mut node) = (Offset::NONE, Holds::Final(root.page), root.page);
        for level in (1..root.height).rev() {
            let below = slot_in(node, index, level);
            let below_holds = Holds::read(latest.reader(), below)?;
            let Some(child) = below_holds.page() else {
                break;
            };
            (slot, holds, node) = (below, below_holds, child);
        }
        if !is_empty(latest.reader(), node)? {
            return Ok(());
        }
        doom(
            latest,
            locked,
            holds,
            SlotRun {
                slot,
                run: Run::one(node),
            },
        )?;
    }
}

fn is_empty<M: Media, P: Platform>(device: &Reader<M, P>, node: Page) -> Result<bool> {
    for slot in node.start().words(FANOUT) {
        if Holds::read(device, slot)?.page().is_some() {
            return Ok(false);
        }
    }
    Ok(true)
}

fn doom<'l, M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &'l mut Locked<'_, P>,
    holds: Holds,
    slots: SlotRun,
) -> Attempt<Edit<'l, P>> {
    if matches!(holds, Holds::Tentative(_)) {
        return Err(Stall::Unsettled(slots.slot));
    }
    let left = locked.inode.pages.checked_sub(slots.run.count);
    let left = left.ok_or(Damage::FileMap.at(locked.cached.ino.offset()))?;

    let mut transaction = latest.begin()?;
    let edit = transaction.join(locked);
    transaction.push(&edit, |owner| Record::RemovePages(owner, slots));
    if edit.cached.is_being_reaped() {
        transaction.ledger().note_reaped(0, slots.run.count);
    }
    drop(transaction);

    edit.state.inode.pages = left;
    edit.state.recent.forget();
    match slots.slot {
        Offset::NONE => edit.state.inode.root = Root::default(),
        _ => publish_slots(latest, slots, |page, epoch| Pointer::Doomed { page, epoch }),
    }
    edit.mirror();
    Ok(edit)
}

/// Frees a [small](Latest::has_small_map) map whole, by forgetting its root.
#[inline]
pub(crate) fn drop_map<'l, M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &'l mut Locked<'_, P>,
) -> Attempt<Edit<'l, P>> {
    let mut transaction = latest.begin()?;
    let mut edit = transaction.join(locked);
    queue_map(&mut transaction, &mut edit);
    Ok(edit)
}

/// [`drop_map`], within a transaction that does more.
#[inline]
pub(super) fn queue_map<P: Platform>(transaction: &mut Transaction<'_, P>, edit: &mut Edit<'_, P>) {
    let (root, pages) = edit.take_map();
    if !root.page.is_none() {
        transaction.push(edit, |owner| Record::RemoveMap(owner, root, pages as u32));
    }
}
