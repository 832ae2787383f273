// SPDX-License-Identifier: GPL-2.0

//! Gives a file pages that have owners already, and copies of its own in their place.

use super::attempt::Attempt;
use super::data::FileData;
use super::edit::Edit;
use super::lease::Lease;
use super::locked::Locked;
use super::nodes::{Path, PATH_RECORDS};
use super::record::{Record, Replacement};
use super::replace::{replace, Staged};
use super::slots::{check_settled, publish_turn};
use super::transaction::Transaction;
use super::view::Latest;
use crate::base::{bytes_in, Drain, Media, Offset, PageIndex, Platform, Result, Run};
use crate::format::slot::{Form, Turn, FANOUT};
use crate::space::Need;
use crate::structures::file_map::{find, SlotRun};

/// So many pages of a run, within one node of the file that gains them, always take one transaction.
pub(crate) const SHARED_AT_ONCE: u64 = Replacement::MOST_SHARED;

/// Comes before another place names any page of `file`.
pub(crate) fn begin_sharing<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    file: &mut Locked<'_, P>,
) -> Attempt {
    match file.inode.features.shares() {
        true => Ok(()),
        false => latest.edit(file, |edit| {
            edit.set_shares(true);
            edit.set_only_times(true);
        }),
    }
}

/// Makes the start of `run` the pages from `index` of a file that has no cell, and counts them. They lie within
/// one node, and their marks have room for another owner. Only a hole takes a `form` that is not plain. In the same
/// transaction `finish` gets the count.
#[inline(never)]
pub(crate) fn share<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    (index, run, form): (PageIndex, Run, Form),
    finish: impl FnOnce(&mut Edit<'_, P>, u64),
) -> Attempt<u64> {
    let root = locked.inode.root;
    let spot = find(latest.reader(), root, index, run.count)?;
    if spot.holds.page().is_some() || spot.count < run.count {
        return share_over(latest, locked, (index, run), finish);
    }
    check_settled(&spot)?;
    let is_root = root.page.is_none() && index.0 == 0 && form == Form::PLAIN;
    let lacks_nodes = !is_root && (spot.slot.is_none() || spot.level != 0);
    let lease = || Path::lease(latest, root, (index, &spot), Need::Growth);
    let mut path = lacks_nodes.then(lease).transpose()?;
    let nodes = path.as_ref().map_or(0, Path::nodes);
    let _grant =
        latest.grant_bytes(locked, run.count.saturating_add(nodes), u64::saturating_add)?;
    let folds = run.count == FANOUT && path.as_ref().is_some_and(Path::can_fold);
    if let Some(path) = &mut path {
        path.write(latest, folds.then_some((run.page, form)))?;
    }
    latest.change::<{ PATH_RECORDS + 1 }, _>(locked, |transaction, edit| {
        let slot = path.map_or(spot.slot, |path| path.link(latest, transaction, edit));
        if is_root {
            edit.state.inode.root.set_run(run);
        }
        let slot = if folds { Offset::NONE } else { slot };
        link(latest, transaction, edit, SlotRun { slot, run }, form);
        finish(edit, run.count);
        run.count
    })
}

/// [`share`], where the file has some of the pages.
#[inline(never)]
fn share_over<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    (index, run): (PageIndex, Run),
    finish: impl FnOnce(&mut Edit<'_, P>, u64),
) -> Attempt<u64> {
    let mut staged = Staged::of(latest, run.split_at(SHARED_AT_ONCE).0, true)?;
    let count = staged.pages();
    replace(latest, locked, index, &mut staged, |edit| {
        finish(edit, count)
    })?;
    Ok(count)
}

fn link<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    transaction: &mut Transaction<'_>,
    edit: &mut Edit<'_, P>,
    slots: SlotRun,
    form: Form,
) {
    if !slots.slot.is_none() {
        publish_turn(latest, slots, form, Turn::Tentative);
    }
    transaction.push(edit, Record::Share(slots, form));
    edit.gain_shared_pages(slots.run.count);
}

/// Gives a file that has no cell a copy of the start of the `len` bytes at `from`, or of zeros, as its pages from `index`, and
/// counts those. They lie within one node, and end in zeros. In the same transaction `finish` gets the count.
#[inline(never)]
pub(crate) fn copy_into<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    (index, from, len): (PageIndex, Option<Offset>, u64),
    finish: impl FnOnce(&mut Edit<'_, P>, u64),
) -> Attempt<u64> {
    let (place, pages) = (
        locked.cached.placement(index, false),
        PageIndex::not_before(len).0,
    );
    let allocator = latest.allocator(Need::Growth);
    let taken = match locked.inode.pages > FANOUT {
        true => allocator.pages_for_copies(place, pages),
        false => allocator.file_pages(place, pages),
    };
    let lease = Lease::new(latest, taken?);
    let mut staged = Staged::of(latest, lease.what, false)?;
    let run = lease.keep();
    let copied = copy(&FileData::of(latest), (from, len), run);
    // After an error too, since no store may be on its way to a page that another file gets.
    FileData::of(latest).drain(Drain::Copied);
    copied?;
    replace(latest, locked, index, &mut staged, |edit| {
        finish(edit, run.count)
    })?;
    Ok(run.count)
}

fn copy<M: Media>(data: &FileData<'_, M>, (from, len): (Option<Offset>, u64), to: Run) -> Result {
    let (start, room) = (to.page.start(), bytes_in(to.count));
    let len = from.map_or(0, |_| len.min(room));
    from.map_or(Ok(()), |from| data.copy_within(from, start, len))?;
    match room.wrapping_sub(len) {
        0 => Ok(()),
        rest => data.zero(start + len, rest),
    }
}
