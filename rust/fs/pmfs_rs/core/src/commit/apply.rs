// SPDX-License-Identifier: GPL-2.0

//! Carries out one intent, for a batch and for recovery alike.

use crate::base::{Media, Offset, Page, Platform, Result, Run, CHUNK_PAGES};
use crate::device::Reader;
use crate::format::intent::Change;
use crate::format::layout::mark_offset;
use crate::format::marks::{checked_cells_word, Mark};
use crate::format::slot::Pointer;
use crate::structures::file_map::SlotRun;

const FREE: u8 = Mark::Free.encode();
const WHOLE: u8 = Mark::Whole.encode();

/// The bytes that a change covers.
pub(super) struct Touched {
    pub(super) at: Offset,
    pub(super) len: u64,
    /// A mark did not have its old value, and was left alone. Only recovery expects that.
    pub(super) surprised: bool,
}

/// Stores `change`, with no flush.
#[inline(always)]
pub(super) fn apply<M: Media, P: Platform>(
    media: &impl Media,
    device: &Reader<M, P>,
    change: Change,
) -> Result<Touched> {
    let salt = device.salt();
    match change {
        Change::Cells { page, new, .. } => {
            let at = page.start();
            let words = checked_cells_word(salt, page, new).map(u64::to_le_bytes);
            media.write(at, words.as_flattened())?;
            Ok(Touched {
                at,
                len: 16,
                surprised: false,
            })
        }
        Change::Word { at, new, .. } => {
            media.store(at, new)?;
            Ok(Touched {
                at,
                len: 8,
                surprised: false,
            })
        }
        Change::Marks {
            page,
            count,
            old,
            new,
        } => {
            let (at, len) = (mark_offset(page), count.into());
            Ok(Touched {
                at,
                len,
                surprised: !swap_bytes(media, at, len, old, new)?,
            })
        }
        Change::FreeSums { at, count } => {
            for at in at.words(count.into()) {
                media.store(at, salt.seal(at, 0))?;
            }
            Ok(Touched {
                at,
                len: u64::from(count) << 3,
                surprised: false,
            })
        }
        Change::Slots {
            at,
            count,
            page,
            form,
            ..
        } => {
            let run = Run::new(page, count.into());
            for (slot, each) in (SlotRun { slot: at, run }).each() {
                let word = match page {
                    Page::NONE => device.age().encode(Pointer::Hole, salt, slot),
                    _ => Pointer::Final(each, form).encode(salt, slot),
                };
                media.store(slot, word)?;
            }
            Ok(Touched {
                at,
                len: u64::from(count) << 3,
                surprised: false,
            })
        }
    }
}

/// Turns each `old` byte of a range into `new`, and tells whether all were `old`.
fn swap_bytes(media: &impl Media, start: Offset, len: u64, old: u8, new: u8) -> Result<bool> {
    // The batch has checked the sums of whole chunks, which costs less than reading their marks.
    let is_checked = matches!((old, new), (WHOLE, FREE) | (FREE, WHOLE));
    let is_old = |at| media.load(at) == Ok(u64::from_le_bytes([old; 8]));
    if (start.0 | len) % CHUNK_PAGES == 0 && (is_checked || start.words(len / 8).all(is_old)) {
        return media
            .fill(start, len, u64::from_le_bytes([new; 8]))
            .map(|()| true);
    }
    let (mut at, end, mut all) = (start, start + len, true);
    while at < end {
        let base = at.word();
        let mut word = media.load(base)?;
        if at == base && end.since(at) >= 8 && word == u64::from_le_bytes([old; 8]) {
            word = u64::from_le_bytes([new; 8]);
        } else {
            for shift in (at.in_word()..end.since(base).min(8)).map(|byte| byte << 3) {
                if (word >> shift) as u8 == old {
                    word ^= u64::from(old ^ new) << shift;
                } else {
                    all = false;
                }
            }
        }
        media.store(base, word)?;
        at = base + 8;
    }
    Ok(all)
}
