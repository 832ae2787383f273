// SPDX-License-Identifier: GPL-2.0

//! Takes pages out of a map.

use core::ops::Range;

use super::attempt::Attempt;
use super::edit::Edit;
use super::fold::unfold;
use super::ledger::Holdings;
use super::locked::Locked;
use super::nodes::split_root;
use super::record::{Owns, Record};
use super::slots::{check_settled, publish_turn};
use super::small::queue_cell;
use super::transaction::Transaction;
use super::view::Latest;
use crate::base::{Damage, Media, Offset, Page, PageIndex, Platform, Result, Run};
use crate::device::Reader;
use crate::format::inode::Root;
use crate::format::intent::MAX_CHUNKS;
use crate::format::slot::{Form, Turn, FANOUT, FANOUT_BITS};
use crate::space::Need;
use crate::structures::file_map::{
    find, folded_after, left_in_node, slot_in, Holds, SlotRun, Spot,
};

/// The most records that [`queue_map`] adds.
pub(super) const MAP_RECORDS: usize = 2;
/// How many runs and holes are dealt with for each hold of the inode's lock.
const RUNS_AT_ONCE: usize = 32;

/// Frees some pages at the start of `range`, with the nodes that this empties, and moves the start
/// past them. What it has done stays done if it stalls. In each transaction that loses any, `finish`
/// gets where they end.
pub(crate) fn unmap_some<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    range: &mut Range<PageIndex>,
    finish: &dyn Fn(&mut Edit<'_, P>, PageIndex),
) -> Attempt {
    if range.contains(&PageIndex(0)) && locked.inode.cell().is_some() {
        drop_map(latest, locked, |edit| finish(edit, PageIndex(1)))?;
    }
    for _ in 0..RUNS_AT_ONCE {
        if range.is_empty() {
            break;
        }
        let start = range.start;
        let mut spot = find(
            latest.reader(),
            locked.inode.root,
            start,
            range.end.since(start),
        )?;
        if spot.holds.page().is_some() {
            if spot.is_folded() && spot.count < FANOUT {
                unfold(latest, locked, &spot)?;
                continue;
            }
            if spot.slot.is_none() && spot.run().end() != locked.inode.root.run().end() {
                split_root(latest, locked, &spot, Need::Split)?;
                continue;
            }
            if spot.is_folded() && !latest.shares(locked.cached) {
                let most = (range.end.since(start) / FANOUT).min(MAX_CHUNKS);
                let more = folded_after(latest.reader(), &spot, most.saturating_sub(1))?;
                spot.count = more.saturating_add(1) << FANOUT_BITS;
            }
            doom(latest, locked, &spot, &|edit| {
                finish(edit, start + spot.count)
            })?;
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
        let mut spot = Spot::at_root(Holds::settled(root.page, Form::PLAIN), 1);
        for level in (1..root.height).rev() {
            let slot = slot_in(spot.run().page, index, level);
            match Holds::read(latest.reader(), slot)? {
                holds if holds.form != Form::PLAIN => return Ok(()),
                holds if holds.page().is_none() => break,
                holds => {
                    spot = Spot {
                        holds,
                        slot,
                        ..spot
                    }
                }
            }
        }
        if first_child(latest.reader(), spot.run().page)?.is_some() {
            return Ok(());
        }
        doom(latest, locked, &spot, &|_| ())?;
    }
}

/// Frees one node of a scaffold. The pages below the lowest are not its own.
pub(crate) fn shed_node<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
) -> Attempt {
    let root = locked.inode.root;
    let mut spot = Spot::at_root(Holds::settled(root.page, Form::PLAIN), 1);
    for _ in 1..root.height {
        match first_child(latest.reader(), spot.run().page)? {
            Some((slot, holds)) => {
                spot = Spot {
                    holds,
                    slot,
                    ..spot
                }
            }
            None => break,
        }
    }
    check_settled(&spot)?;
    let slots = SlotRun {
        slot: spot.slot,
        run: spot.run(),
    };
    remove(
        latest,
        locked,
        slots,
        spot.holds.form,
        Run::default(),
        &|_| (),
    )
}

/// The first slot of `node` that is no hole.
fn first_child<M: Media, P: Platform>(
    device: &Reader<M, P>,
    node: Page,
) -> Result<Option<(Offset, Holds)>> {
    for slot in node.start().words(FANOUT) {
        let holds = Holds::read(device, slot)?;
        if holds.page().is_some() {
            return Ok(Some((slot, holds)));
        }
    }
    Ok(None)
}

/// Frees the pages at `spot`: all of some folded nodes, or if the root names them, its last.
#[inline]
fn doom<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    spot: &Spot,
    finish: &dyn Fn(&mut Edit<'_, P>),
) -> Attempt {
    check_settled(spot)?;
    let (mut slots, mut folded) = (spot.slots(), Run::default());
    if spot.is_folded() {
        (slots.run.count, folded) = (spot.count / FANOUT, spot.run());
    }
    remove(latest, locked, slots, spot.holds.form, folded, finish)
}

/// Frees what `slots` point to, and the pages that are `folded` below that.
fn remove<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    slots: SlotRun,
    form: Form,
    folded: Run,
    finish: &dyn Fn(&mut Edit<'_, P>),
) -> Attempt {
    let pages = slots.run.count.saturating_add(folded.count);
    let left = locked.inode.pages.checked_sub(pages);
    let left = left.ok_or(Damage::FileMap.at(locked.cached.ino.offset()))?;
    let is_shared = latest.shares(locked.cached);
    let loss = if is_shared {
        Record::LetGo
    } else {
        Record::RemovePages
    };
    latest.change::<2, _>(locked, |transaction, edit| {
        let below = |slot| SlotRun { slot, run: folded };
        if folded.count == 0 {
            transaction.push(edit, loss(slots));
        } else if is_shared {
            transaction.push(edit, Record::LetGoFolded(below(slots.slot), slots.run.page));
        } else {
            transaction.push(edit, loss(slots));
            transaction.push(edit, loss(below(Offset::NONE)));
        }
        if edit.cached.is_being_reaped() && !is_shared {
            transaction.note_reaped(Holdings { inodes: 0, pages });
        }
        edit.state.inode.pages = left;
        edit.state.recent.forget();
        let root = &mut edit.state.inode.root;
        match slots.slot {
            Offset::NONE => root.set_run(Run::new(root.page, slots.run.page.since(root.page))),
            _ => publish_turn(latest, slots, form, Turn::Doomed),
        }
        edit.mirror();
        finish(edit);
    })
}

/// Frees a [small](Latest::has_small_map) map whole, by forgetting its root, or a small file's cell.
/// In the same transaction `finish` changes the inode.
#[inline]
pub(crate) fn drop_map<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    finish: impl FnOnce(&mut Edit<'_, P>),
) -> Attempt {
    latest.change::<MAP_RECORDS, _>(locked, |transaction, edit| {
        queue_map(latest, transaction, edit);
        finish(edit);
    })
}

/// [`drop_map`], within a transaction that does more.
#[inline]
pub(super) fn queue_map<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    transaction: &mut Transaction<'_>,
    edit: &mut Edit<'_, P>,
) {
    queue_cell(transaction, edit);
    let (root, pages) = edit.take_map();
    if !root.page.is_none() {
        let mut owns = if edit.inode.borrows {
            Owns::Nodes
        } else {
            Owns::All
        };
        if owns == Owns::All && latest.shares(edit.cached) {
            owns = Owns::Shares;
            edit.set_shares(false);
        }
        transaction.push(edit, Record::RemoveMap(root, pages as u32, owns));
    }
}
