// SPDX-License-Identifier: GPL-2.0

//! Takes copies of inodes and records to [notes](crate::format::note), for a sync or for a call log.

use super::lane::Queued;
use super::record::{Gain, Owned, Owns, Record};
use crate::base::{Media, Offset, Platform, Result, Run, CHUNK_PAGES, LINE, PAGE};
use crate::device::Reader;
use crate::format::inode::Root;
use crate::format::marks::{Cell, Class};
use crate::format::note::{kind, Head, InodeNote, RecordNote};
use crate::format::slot::Form;
use crate::structures::blob;
use crate::structures::directory::{Member, Splice};
use crate::structures::file_map::{self, SlotRun};

#[inline(always)]
pub(crate) fn of_inode<P: Platform>(queued: &Queued<P>) -> InodeNote {
    let (snapshot, pending) = (&queued.snapshot, &queued.snapshot.pending);
    let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
    let head = Head {
        kind: kind::INODE,
        flags: flag(pending.born, InodeNote::BORN)
            | flag(pending.died, InodeNote::DIED)
            | flag(pending.gave_map_away, InodeNote::GAVE_MAP_AWAY),
        owner: queued.owner.into(),
        serial: queued.serial.into(),
        // Each has a record, and a batch has fewer of those.
        names_added: (pending.names_added as u16).into(),
    };
    InodeNote::new(
        head,
        snapshot.ino,
        snapshot.identity,
        &snapshot.inode,
        snapshot.links,
    )
}

/// The kind, the flags and the words of a [`RecordNote`].
pub(crate) type Body = (u8, u8, [u64; 4]);

#[inline]
fn placed(at: Offset, class: Option<Class>) -> u64 {
    at.0 | class.map_or(0, Class::index) as u64
}

#[inline]
fn of_splice(splice: &Splice) -> Body {
    let member = |member: Option<Member>| member.map_or(0, |it| placed(it.at, it.class));
    let words = [
        splice.prev.0,
        member(splice.old),
        member(splice.new),
        splice.next.0,
    ];
    (kind::SPLICE, 0, words)
}

#[inline]
fn of_slots(kind: u8, SlotRun { slot, run }: SlotRun) -> Body {
    (kind, 0, [slot.0, run.page.0, run.count, 0])
}

#[inline]
fn of_gain(gain: &Gain) -> Body {
    let (kind, _, [slot, page, count, _]) = of_slots(kind::GAIN, gain.slots);
    (
        kind,
        gain.is_new.into(),
        [slot, page, count, gain.form.bits()],
    )
}

fn of_share(slots: SlotRun, form: Form) -> Body {
    let (kind, flags, [slot, page, count, _]) = of_slots(kind::SHARE, slots);
    (kind, flags, [slot, page, count, form.bits()])
}

/// That for pages which no slot of their own lets go of.
fn of_loss(run: Run, is_shared: bool) -> Body {
    let kind = if is_shared {
        kind::LET_GO
    } else {
        kind::REMOVE_PAGES
    };
    of_slots(
        kind,
        SlotRun {
            slot: Offset::NONE,
            run,
        },
    )
}

#[inline]
fn of_cell(kind: u8, cell: Cell) -> Body {
    (kind, 0, [placed(cell.at, Some(cell.class)), 0, 0, 0])
}

/// Gives `visit` the pages of a [`Record::RemoveMap`], in few runs.
pub(crate) fn each_freed_run<M: Media, P: Platform>(
    device: &Reader<M, P>,
    (root, pages, owns): (Root, u32, Owns),
    mut visit: impl FnMut(Run) -> Result,
) -> Result {
    let mut run = Run::default();
    file_map::each_run(
        device,
        root,
        owns != Owns::Nodes,
        &mut pages.into(),
        &mut |next| {
            if next.page == run.end() && run.count.saturating_add(next.count) <= CHUNK_PAGES {
                run.extend(next.count);
                return Ok(());
            }
            match core::mem::replace(&mut run, next) {
                Run { count: 0, .. } => Ok(()),
                earlier => visit(earlier),
            }
        },
    )?;
    match run.count {
        0 => Ok(()),
        _ => visit(run),
    }
}

/// The bytes of a new node of `form` that mean anything.
#[inline]
pub(crate) fn node_len(form: Form) -> u64 {
    if form.is(Form::FOLDED) {
        8
    } else {
        PAGE
    }
}

/// The note with `body`, about an owner and with a serial.
#[inline(always)]
pub(crate) fn of_record((owner, serial): (u16, u16), (kind, flags, words): Body) -> RecordNote {
    let head = Head {
        kind,
        flags,
        owner: owner.into(),
        serial: serial.into(),
        ..Head::default()
    };
    RecordNote {
        head,
        words: words.map(Into::into),
    }
}

/// What takes the notes of records.
pub(crate) trait NoteTaker {
    /// See [`of_record`].
    fn put_record(&mut self, about: (u16, u16), body: Body) -> Result;

    /// Learns of something new that a note speaks of, which must be durable before the note is run.
    fn refer_to(&mut self, at: Offset, len: u64) -> Result;

    /// The same for an entry, which a replay flushes by itself if it is still there to be flushed.
    #[inline(always)]
    fn refer_to_entry(&mut self, at: Offset, len: u64) -> Result {
        self.refer_to(at, len)
    }
}

/// A replay cannot walk a map or a blob, whose latest view is lost, so their parts are noted.
#[inline(never)]
pub(crate) fn describe<M: Media, P: Platform>(
    device: &Reader<M, P>,
    owned: &Owned,
    to: &mut impl NoteTaker,
) -> Result {
    let about = (owned.owner, owned.serial);
    let body = match owned.record {
        Record::Nothing | Record::Filled(_) => return Ok(()),
        Record::Splice(splice) => {
            if let Some(new) = splice.new {
                to.refer_to_entry(new.at, new.class.map_or(LINE, Class::size))?;
            }
            of_splice(&splice)
        }
        Record::Gain(gain) => of_gain(&gain),
        Record::AddNode(slots, form) => {
            to.refer_to(slots.run.page.start(), node_len(form))?;
            let is_new = true;
            of_gain(&Gain {
                slots,
                form,
                is_new,
            })
        }
        Record::Unfold(slots) => {
            to.refer_to(slots.run.page.start(), PAGE)?;
            of_slots(kind::UNFOLD, slots)
        }
        Record::RemovePages(slots) => of_slots(kind::REMOVE_PAGES, slots),
        Record::Share(slots, form) => of_share(slots, form),
        Record::LetGo(slots) => of_slots(kind::LET_GO, slots),
        Record::LetGoFolded(SlotRun { slot, run }, node) => (
            kind::LET_GO_FOLDED,
            0,
            [slot.0, run.page.0, run.count, node.0],
        ),
        Record::Replace(replacement) => {
            replacement.each_gain(device, |gain| match replacement.gains_shared {
                true => to.put_record(about, of_share(gain.slots, gain.form)),
                false => to.put_record(about, of_gain(&gain)),
            })?;
            return replacement.each_old(device, |run| {
                to.put_record(about, of_loss(run, replacement.loses_shared))
            });
        }
        Record::AddCell(cell) => of_cell(kind::ADD_CELL, cell),
        Record::RemoveCell(cell) => of_cell(kind::REMOVE_CELL, cell),
        Record::RemoveMap(root, pages, owns) => {
            return each_freed_run(device, (root, pages, owns), |run| {
                to.put_record(about, of_loss(run, owns == Owns::Shares))
            });
        }
        Record::AddBlob(added) => {
            return blob::each_cell(device, added, |cell| {
                to.refer_to(cell.at, cell.class.size())?;
                to.put_record(about, of_cell(kind::ADD_CELL, cell))
            });
        }
        Record::RemoveBlob(removed) => {
            return blob::each_cell(device, removed, |cell| {
                to.put_record(about, of_cell(kind::REMOVE_CELL, cell))
            });
        }
    };
    to.put_record(about, body)
}
