// SPDX-License-Identifier: GPL-2.0

//! Takes [notes](crate::format::note) back to copies of inodes and records.

use crate::base::{Ino, Media, Offset, Page, Platform, Result, Run, LINE, MAX_LINKS};
use crate::device::Reader;
use crate::format::intent::MAX_COUNT;
use crate::format::layout::run_in_pool;
use crate::format::marks::{Cell, Class};
use crate::format::note::{kind, Excerpt, InodeNote, RecordNote};
use crate::format::slot::{Form, FANOUT};
use crate::latest::{Gain, Pending, Record, Snapshot};
use crate::structures::directory::{Member, Splice};
use crate::structures::file_map::SlotRun;

/// Nothing if no inode of `device` can be so.
pub(super) fn to_inode<M: Media, P: Platform>(
    device: &Reader<M, P>,
    note: &InodeNote,
) -> Option<Snapshot> {
    let (ino, flags) = (Ino(note.ino.get()), note.head.flags);
    to_cell(device, ino.offset().0)?;
    let (inode, links) = note.decode::<P>(device.pages())?;
    (links <= MAX_LINKS).then_some(Snapshot {
        ino,
        identity: note.identity,
        inode,
        links,
        pending: Pending {
            born: flags & InodeNote::BORN != 0,
            died: flags & InodeNote::DIED != 0,
            gave_map_away: flags & InodeNote::GAVE_MAP_AWAY != 0,
            names_added: note.head.names_added.get().into(),
            ..Pending::default()
        },
    })
}

fn to_line<M: Media, P: Platform>(device: &Reader<M, P>, word: u64) -> Option<Offset> {
    Some(Offset(word)).filter(|&at| at.0 % LINE == 0 && device.in_pool(at))
}

fn to_cell<M: Media, P: Platform>(device: &Reader<M, P>, word: u64) -> Option<Cell> {
    let (class, at) = (
        Class::of(word % LINE)?,
        to_line(device, word & !(LINE - 1))?,
    );
    class.bit(at).map(|_| Cell { class, at })
}

fn to_member<M: Media, P: Platform>(device: &Reader<M, P>, word: u64) -> Option<Option<Member>> {
    let (at, class) = match word % LINE {
        _ if word == 0 => return Some(None),
        0 => (to_line(device, word)?, None),
        _ => {
            let cell = to_cell(device, word).filter(|cell| cell.class.holds_entries())?;
            (cell.at, Some(cell.class))
        }
    };
    Some(Some(Member { at, class }))
}

fn to_slots<M: Media, P: Platform>(
    device: &Reader<M, P>,
    [slot, page, count, _]: [u64; 4],
) -> Option<SlotRun> {
    let (slot, run) = (Offset(slot), Run::new(Page(page), count));
    let in_node = slot.in_word() == 0 && device.in_pool(slot) && count <= slot.left_in_page() / 8;
    let in_pool = (1..=MAX_COUNT).contains(&count) && run_in_pool(run, device.pages());
    (in_pool && (slot.is_none() || in_node)).then_some(SlotRun { slot, run })
}

/// Nothing if it is no record, or reaches past what a batch may change.
pub(super) fn to_record<M: Media, P: Platform>(
    device: &Reader<M, P>,
    note: &RecordNote,
) -> Option<Record> {
    let words @ [first, second, third, fourth] = note.words.map(|word| word.get());
    Some(match note.head.kind {
        kind::SPLICE => Record::Splice(Splice {
            prev: to_line(device, first)?,
            old: to_member(device, second)?,
            new: to_member(device, third)?,
            next: if fourth == 0 {
                Offset::NONE
            } else {
                to_line(device, fourth)?
            },
        }),
        kind::GAIN => Record::Gain(Gain {
            slots: to_slots(device, words).filter(|it| it.run.count <= FANOUT)?,
            form: Form::from_bits(fourth),
            is_new: note.head.flags & 1 != 0,
        }),
        kind::UNFOLD => Record::Unfold(to_slots(device, words).filter(|it| !it.slot.is_none())?),
        kind::REMOVE_PAGES => Record::RemovePages(to_slots(device, words)?),
        kind::SHARE => Record::Share(
            to_slots(device, words).filter(|it| it.run.count <= FANOUT)?,
            Form::from_bits(fourth),
        ),
        kind::LET_GO => Record::LetGo(to_slots(device, words).filter(|it| it.run.count <= FANOUT)?),
        kind::LET_GO_FOLDED => {
            // Each must be in the pool, and the slot is the node's.
            let pages =
                to_slots(device, [0, second, third, 0]).filter(|it| it.run.count == FANOUT)?;
            let SlotRun { slot, run } = to_slots(device, [first, fourth, 1, 0])?;
            Record::LetGoFolded(SlotRun { slot, ..pages }, run.page)
        }
        kind::ADD_CELL => Record::AddCell(to_cell(device, first)?),
        kind::REMOVE_CELL => Record::RemoveCell(to_cell(device, first)?),
        _ => return None,
    })
}

/// The checksum of a [`kind::VOUCH`] for `len` bytes of file data at `at`.
#[inline(never)]
pub(super) fn sum_of_data<M: Media, P: Platform>(
    device: &Reader<M, P>,
    at: Offset,
    len: u32,
) -> Result<u32> {
    const AT_ONCE: usize = 256;
    let (mut buffer, mut sum, end) = ([0; AT_ONCE], Excerpt::SEED, at + len.into());
    for start in (at.word().0..end.0).step_by(AT_ONCE).map(Offset) {
        let part = at.since(start) as usize..(end.since(start) as usize).min(AT_ONCE);
        let words = buffer
            .get_mut(..part.end.next_multiple_of(8))
            .unwrap_or_default();
        device.read(start, words)?;
        sum = P::crc32c(sum, words.get(part).unwrap_or_default());
    }
    Ok(sum)
}
