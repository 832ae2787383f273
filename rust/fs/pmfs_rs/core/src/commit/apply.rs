// SPDX-License-Identifier: GPL-2.0

//! Carries out one intent, for a batch and for recovery alike.

use crate::base::{Media, Offset, Page, Result, Run};
use crate::format::intent::Change;
use crate::format::layout::mark_offset;
use crate::format::word::{Pointer, Salt};
use crate::structures::file_map::SlotRun;

/// Where changes go.
pub(super) trait Words {
    fn load(&self, at: Offset) -> Result<u64>;
    fn store(&mut self, at: Offset, word: u64) -> Result;
}

/// The device itself.
pub(super) struct Direct<'a, M>(pub(super) &'a M);

impl<M: Media> Words for Direct<'_, M> {
    #[inline]
    fn load(&self, at: Offset) -> Result<u64> {
        self.0.load(at)
    }

    #[inline]
    fn store(&mut self, at: Offset, word: u64) -> Result {
        self.0.store(at, word)
    }
}

/// The bytes that a change covers.
pub(super) struct Touched {
    pub(super) at: Offset,
    pub(super) len: u64,
    /// A mark did not have its old value, and was left alone. Only recovery expects that.
    pub(super) surprised: bool,
}

/// Stores `change`, with no flush.
#[inline]
pub(super) fn apply(words: &mut impl Words, salt: Salt, change: Change) -> Result<Touched> {
    match change {
        Change::Word { at, new, .. } => {
            words.store(at, new)?;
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
                surprised: !swap_bytes(words, at, len, old, new)?,
            })
        }
        Change::Slots { at, count, page } => {
            let run = Run::new(page, count.into());
            for (slot, each) in (SlotRun { slot: at, run }).each() {
                let pointer = match page {
                    Page::NONE => Pointer::Hole,
                    _ => Pointer::Final(each),
                };
                words.store(slot, pointer.encode(salt, slot))?;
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
fn swap_bytes(words: &mut impl Words, start: Offset, len: u64, old: u8, new: u8) -> Result<bool> {
    let (mut at, end, mut all) = (start, start + len, true);
    while at < end {
        let base = at.word();
        let mut word = words.load(base)?;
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
        words.store(base, word)?;
        at = base + 8;
    }
    Ok(all)
}
