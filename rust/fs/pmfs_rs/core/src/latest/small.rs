// SPDX-License-Identifier: GPL-2.0

//! The start of a small file lies in a cell, and is changed in place there as in a page. It moves when
//! it outgrows that.

use super::attempt::Attempt;
use super::data::FileData;
use super::edit::Edit;
use super::lease::{lease_cell, Lease};
use super::locked::Locked;
use super::record::{Gain, Record};
use super::transaction::Transaction;
use super::view::Latest;
use crate::base::{Drain, Media, Offset, Platform, Result, PAGE};
use crate::format::inode::{Inode, Root};
use crate::format::marks::Class;
use crate::space::Need;

/// Copies the file's start to the `room` bytes at `to`, and makes them right up to the size, or up to
/// `zeroed` if that is more. The caller drains them.
#[inline]
fn carry_over<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    inode: &Inode,
    (to, room): (Offset, u64),
    zeroed: u64,
) -> Result {
    let (data, end) = (FileData::of(latest), inode.size.max(zeroed).min(room));
    if end == 0 {
        return Ok(());
    }
    let held = inode.size.min(inode.cell_bytes().into());
    if let Some(cell) = inode.cell() {
        data.copy_within(cell.at, to, held)?;
    }
    if end > held {
        data.zero(to + held, end.saturating_sub(held))?;
    }
    Ok(())
}

/// Frees the file's cell, if it has one.
#[inline]
pub(super) fn queue_cell<P: Platform>(transaction: &mut Transaction<'_>, edit: &mut Edit<'_, P>) {
    if let Some(cell) = edit.inode.cell() {
        transaction.push(edit, Record::RemoveCell(cell));
        edit.state.inode.set_cell(None);
        edit.mirror();
    }
}

/// Gives a file with no map a larger cell, for a `write` at `pos`, which is told where the cell lies.
/// That drains, even if it fails, and so covers the data that was moved.
#[inline]
pub(crate) fn move_to_cell<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    (class, pos): (Class, u64),
    write: impl FnOnce(Offset, &mut Edit<'_, P>) -> Result,
) -> Attempt<Result> {
    let _grant = latest.grant_bytes(locked, 0, |xattrs, _| xattrs.saturating_add(class.size()))?;
    let cell = lease_cell(latest, class, Need::Growth)?;
    latest.change::<2, _>(locked, |transaction, edit| {
        // Here, since a cell that goes back after a stall must have no stores on their way.
        carry_over(latest, &edit.inode, (cell.what.at, class.size()), pos)?;
        let cell = cell.keep();
        queue_cell(transaction, edit);
        transaction.push(edit, Record::AddCell(cell));
        edit.state.inode.set_cell(Some(cell));
        edit.mirror();
        write(cell.at, edit)
    })
}

/// Gives a file a page in the place of its cell, if it has one, and tells whether it had. The page is
/// ready for a write at `pos`.
#[inline(never)]
pub(crate) fn move_to_page<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    pos: u64,
) -> Attempt<bool> {
    if locked.inode.cell().is_none() {
        return Ok(false);
    }
    let _grant = latest.grant_bytes(locked, 1, |xattrs, _| xattrs)?;
    let page = Lease::new(latest, latest.allocator(Need::Growth).pages(1)?);
    carry_over(latest, &locked.inode, (page.what.page.start(), PAGE), pos)?;
    FileData::of(latest).drain(Drain::MovedData);
    latest.change::<2, _>(locked, |transaction, edit| {
        let run = page.keep();
        queue_cell(transaction, edit);
        transaction.push(edit, Record::Gain(Gain::at_root(run)));
        edit.state.inode.root = Root::new(run.page, 0);
        edit.gain_pages(1);
        edit.mirror();
        true
    })
}
