// SPDX-License-Identifier: GPL-2.0

//! Folded nodes that several slots name. Such a node is one owner of its pages, and never changes.
//!
//! A clone ends only once the marks count the owners that it has given to nodes. So a file that is not being cloned
//! can take the mark of a node in a settled slot at its word.

use core::sync::atomic::{fence, Ordering};

use super::attempt::{Attempt, Stall};
use super::data::FileData;
use super::edit::Edit;
use super::lease::Lease;
use super::locked::Locked;
use super::nodes::{write_folded, Path, PATH_RECORDS};
use super::record::Record;
use super::slots::{check_settled, publish_turn};
use super::view::Latest;
use crate::base::{Drain, Flush, Media, Offset, PageIndex, Platform, Result, Run};
use crate::format::inode::Root;
use crate::format::slot::{Form, Pointer, Turn, FANOUT, FANOUT_BITS};
use crate::space::Need;
use crate::structures::file_map::{descend, find, folded_run, left_in_node, SlotRun, Spot};

impl<M: Media, P: Platform> Latest<M, P> {
    /// See [`Reader::owners`](crate::device::Reader::owners).
    pub(crate) fn owners(&self, run: Run) -> Result<(u8, u64)> {
        self.space.vouch_for(self.reader(), Run::one(run.page))?;
        self.reader().owners(run)
    }

    /// Whether page `index` of a map lies below a folded node that is shared, or was until a batch that has yet to end.
    /// If not, the marks of the node's pages count all who have had it.
    pub(crate) fn shares_node(&self, root: Root, index: PageIndex) -> Result<bool> {
        if root.page.is_none() || root.height < 2 || !root.spans(index) {
            return Ok(false);
        }
        let above = descend(self.reader(), root, index, 1)?;
        let Some(node) = above.holds.page().filter(|_| above.is_folded()) else {
            return Ok(false);
        };
        let is_replacing = !above.holds.is_settled
            && matches!(
                self.reader().pointer(above.slot)?,
                Pointer::Pending {
                    turn: Turn::Replacing,
                    ..
                }
            );
        let is_shared = is_replacing || self.owners(Run::one(node))?.0 > 1;
        // A batch raises the counts of the pages before it settles the slot, or lowers the count of the node.
        fence(Ordering::Acquire);
        Ok(is_shared)
    }
}

/// Gives a file that has no cell the first of the folded nodes in `source`, as its pages from `index`, and counts those
/// pages. That is 0 unless it has no node for them. In the same transaction `finish` gets the count.
#[inline(never)]
pub(crate) fn share_nodes<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    (index, source): (PageIndex, SlotRun),
    finish: impl FnOnce(&mut Edit<'_, P>, u64),
) -> Attempt<u64> {
    let (root, most) = (locked.inode.root, source.run.count << FANOUT_BITS);
    let spot = find(
        latest.reader(),
        root,
        index,
        most.min(left_in_node(index, 2)),
    )?;
    if spot.holds.page().is_some() || spot.level == 0 && !spot.slot.is_none() {
        return Ok(0);
    }
    check_settled(&spot)?;
    let run = source.run.split_at(spot.count / FANOUT).0;
    let (pages, gained) = (
        run.count << FANOUT_BITS,
        run.count.saturating_mul(FANOUT + 1),
    );
    let mut path = Path::lease_above(latest, root, (index, &spot))?;
    let more = gained.saturating_add(path.nodes());
    let _grant = latest.grant_bytes(locked, more, u64::saturating_add)?;
    path.write(latest, None)?;
    // Folding flushes nothing, and a node that its first owner finds unfolded would be changed in place.
    let media = latest.device.media();
    media.flush(Flush::Folded, source.slot, run.count << 3)?;
    FileData::of(latest).drain(Drain::Folded);
    latest.change::<{ PATH_RECORDS + 1 }, _>(locked, |transaction, edit| {
        let slot = path.link(latest, transaction, edit);
        let slots = SlotRun { slot, run };
        publish_turn(latest, slots, Form::FOLDED, Turn::Tentative);
        transaction.push(edit, Record::Share(slots, Form::FOLDED));
        edit.gain_shared_pages(gained);
        finish(edit, pages);
        pages
    })
}

/// Gives the file a copy of the folded node at `spot` if that is shared, and tells whether it was. The slot is then
/// unsettled.
#[inline(never)]
pub(crate) fn own_node<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    spot: &Spot,
) -> Attempt<bool> {
    check_settled(spot)?;
    if !latest.shares(locked.cached) || latest.owners(Run::one(spot.node))?.0 <= 1 {
        return Ok(false);
    }
    let (device, slot, form) = (latest.reader(), spot.slot, spot.holds.form);
    let run = folded_run(device, spot.node)?;
    latest.space.vouch_for(device, run)?;
    let copy = Lease::new(latest, latest.allocator(Need::Growth).pages(1)?);
    let new = SlotRun {
        slot,
        run: copy.what,
    };
    write_folded(latest, new.run.page, run.page)?;
    if !device.note_replacements(new.each())? {
        return Err(Stall::QueueFull);
    }
    let pages = SlotRun {
        slot: Offset::NONE,
        run,
    };
    let changed = latest.change::<3, _>(locked, |transaction, edit| {
        copy.keep();
        transaction.push(edit, Record::AddNode(new, form));
        transaction.push(edit, Record::Share(pages, Form::PLAIN));
        transaction.push(edit, Record::LetGoFolded(pages, spot.node));
        publish_turn(latest, spot.slots(), form, Turn::Replacing);
        edit.gain_shared_pages(0);
        true
    });
    changed.inspect_err(|_| device.forget_replacements(new.each()))
}

/// Makes sure that the folded node at `spot` is the file's alone, and that its pages' marks count the file.
pub(crate) fn require_own_node<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    spot: &Spot,
) -> Attempt {
    match own_node(latest, locked, spot)? {
        true => Err(Stall::Unsettled(spot.slot)),
        false => Ok(()),
    }
}
