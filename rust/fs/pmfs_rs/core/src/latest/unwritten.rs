// SPDX-License-Identifier: GPL-2.0

//! Takes pages from unwritten to written, and back.

use core::ops::Range;

use super::attempt::{Attempt, Stall};
use super::data::FileData;
use super::edit::Edit;
use super::fill::{note_gain, GAIN_RECORDS};
use super::fold::unfold;
use super::locked::Locked;
use super::nodes::split_root;
use super::record::Gain;
use super::slots::{check_settled, publish_final, publish_turn};
use super::view::Latest;
use crate::base::{bytes_in, Drain, Error, Flush, Media, Offset, PageIndex, Platform, Result, Run};
use crate::format::slot::{Form, Turn, FANOUT};
use crate::space::Need;
use crate::structures::file_map::{find, find_far, Holds, SlotRun, Spot};

/// Makes the start of the unwritten pages at `spot`, from page `index` of the file, written. `write`
/// gets them first, and returns how many it has filled. Whatever can stall does so before that.
#[inline]
pub(crate) fn ripen<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    (index, mut spot): (PageIndex, Spot),
    write: impl FnOnce(Run, &mut Edit<'_, P>) -> Result<u64>,
) -> Attempt<Run> {
    if spot.is_folded() && spot.count < FANOUT {
        unfold(latest, locked, &spot)?;
        spot = find(latest.reader(), locked.inode.root, index, spot.count)?;
    }
    check_settled(&spot)?;
    let (run, form) = (spot.run(), spot.holds.form);
    latest
        .device
        .media()
        .heal(run.page.start(), bytes_in(run.count))?;
    let mut gain = Gain {
        slots: spot.slots(),
        form: form.without(Form::UNWRITTEN),
        is_new: false,
    };
    let next = spot.slot.plus_words(run.count);
    let closes_a_gap = !spot.is_folded()
        && !spot.slot.is_none()
        && next.in_page() != 0
        && Holds::read(latest.reader(), next)?.written() == Some(run.end());
    Ok(
        latest.change::<GAIN_RECORDS, _>(locked, |transaction, edit| {
            let (written, rest) = run.split_at(write(run, edit)?);
            if written.count == 0 {
                return Ok(written);
            }
            if !spot.is_folded() {
                gain.slots.run = written;
            } else if rest.count != 0 {
                FileData::of(latest).zero_new(rest)?;
            }
            if spot.slot.is_none() {
                edit.state.inode.root.form = Form::PLAIN;
            } else {
                publish_turn(latest, gain.slots, form, Turn::Ripening);
                note_gain(transaction, edit, (index, gain), closes_a_gap);
            }
            edit.state.recent.add(index, written);
            Result::<_>::Ok(written)
        })??,
    )
}

/// Makes some pages at the start of `range` read as zeros, and moves the start past them.
///
/// Both views see that at once, as they would zeros that were stored into the pages, and it is as
/// durable as those: a later mount trusts the slots even if no batch follows.
pub(crate) fn unwrite_some<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    range: &mut Range<PageIndex>,
) -> Attempt {
    let (device, most) = (latest.reader(), range.end.since(range.start));
    let (root, index) = (locked.inode.root, range.start);
    let spot = find(device, root, index, most)?;
    if spot.holds.written().is_none() {
        range.start += find_far(device, root, index, most)?.count;
        return Ok(());
    }
    if spot.slot.is_none() && root.more == 0 {
        latest.edit(locked, |edit| {
            edit.state.inode.root.form = Form::UNWRITTEN;
            edit.state.recent.forget();
        })?;
        range.start += 1;
        return Ok(());
    }
    if spot.slot.is_none() {
        return match split_root(latest, locked, &spot, Need::Growth) {
            Err(Stall::Failed(Error::NoSpace | Error::OverQuota | Error::Unbacked { .. })) => {
                range.start += spot.count;
                Ok(FileData::of(latest).zero_new(spot.run())?)
            }
            split => split,
        };
    }
    if spot.is_folded() && spot.count < FANOUT {
        return unfold(latest, locked, &spot);
    }
    check_settled(&spot)?;
    let slots = match spot.is_folded() {
        true => (most / FANOUT).min(spot.slot.left_in_page() / 8),
        false => spot.count,
    };
    latest.edit(locked, |edit| edit.state.recent.forget())?;
    let form = spot.holds.form.with(Form::UNWRITTEN);
    let published = if spot.is_folded() {
        unwrite_folded(latest, spot.slot, slots, form).map(|nodes| nodes.saturating_mul(FANOUT))
    } else {
        publish_final(latest, spot.slots(), form);
        Ok(spot.count)
    };
    let media = latest.device.media();
    media.flush(Flush::Unwritten, spot.slot, slots << 3)?;
    FileData::of(latest).drain(Drain::Unwritten);
    range.start += published?;
    Ok(())
}

/// Gives `form` to at most `most` settled, folded nodes in a row from the slot `first`, and counts them.
fn unwrite_folded<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    first: Offset,
    most: u64,
    form: Form,
) -> Result<u64> {
    for (done, slot) in (0..).zip(first.words(most)) {
        let holds = Holds::read(latest.reader(), slot)?;
        let is_fit = holds.is_settled && holds.form.is(Form::FOLDED);
        let Some(run) = holds.page().filter(|_| is_fit).map(Run::one) else {
            return Ok(done);
        };
        publish_final(latest, SlotRun { slot, run }, form);
    }
    Ok(most)
}
