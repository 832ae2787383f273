// SPDX-License-Identifier: GPL-2.0

//! Carries out one intent, for a batch and for recovery alike.

use crate::format::intent::Change;
use crate::format::layout::mark_offset;
use crate::format::word::{Pointer, Salt};
use crate::{Media, Result};

/// Where changes go.
pub(crate) trait Words {
    fn load(&self, at: u64) -> Result<u64>;
    fn store(&mut self, at: u64, word: u64) -> Result;
}

/// The device itself.
pub(crate) struct Direct<'a, M>(pub(crate) &'a M);

impl<M: Media> Words for Direct<'_, M> {
    #[inline]
    fn load(&self, at: u64) -> Result<u64> {
        self.0.load(at)
    }

    #[inline]
    fn store(&mut self, at: u64, word: u64) -> Result {
        self.0.store(at, word)
    }
}

/// The bytes that a change covers.
pub(crate) struct Touched {
    pub(crate) at: u64,
    pub(crate) len: u64,
    /// A mark did not have its old value, and was left alone. Only recovery expects that.
    pub(crate) surprised: bool,
}

/// Stores `change`, with no flush.
#[inline]
pub(crate) fn apply(words: &mut impl Words, salt: Salt, change: Change) -> Result<Touched> {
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
            for i in 0..u64::from(count) {
                let pointer = if page == 0 {
                    Pointer::Hole
                } else {
                    Pointer::Final(page + i)
                };
                words.store(at + 8 * i, pointer.encode(salt, at + 8 * i))?;
            }
            Ok(Touched {
                at,
                len: 8 * u64::from(count),
                surprised: false,
            })
        }
    }
}

/// Turns each `old` byte of a range into `new`, and tells whether all were `old`.
fn swap_bytes(words: &mut impl Words, start: u64, len: u64, old: u8, new: u8) -> Result<bool> {
    let (mut at, end, mut all) = (start, start + len, true);
    while at < end {
        let base = at & !7;
        let mut word = words.load(base)?;
        if at == base && end - at >= 8 && word == u64::from_le_bytes([old; 8]) {
            word = u64::from_le_bytes([new; 8]);
        } else {
            for shift in (at - base..(end - base).min(8)).map(|byte| byte * 8) {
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
