// SPDX-License-Identifier: GPL-2.0

//! Words that change in place. Each has 40 bits of value under a tag of 24 bits.
//!
//! In a *sealed* word the tag checks the value and its place. In a word that belongs to the
//! latest view the tag is the epoch, and the word means nothing in any other.

use crate::base::{Offset, Page};

/// The bits of a word's value.
pub const VALUE_BITS: u32 = 40;
/// The highest epoch. A writable mount takes the next; 0 is never used.
pub const MAX_EPOCH: u64 = (1 << (u64::BITS - VALUE_BITS)) - 1;

const VALUE_MASK: u64 = (1 << VALUE_BITS) - 1;

/// A random number that mkfs draws, so that what an earlier file system left fails every check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Salt(pub u64);

impl Salt {
    #[inline]
    const fn mix(self, at: Offset, value: u64) -> u64 {
        let place = (at.0 ^ self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (place.rotate_left(32) ^ value).wrapping_mul(0xd6e8_feb8_6659_fd93)
    }

    /// The sealed word that holds `value` at the offset `at`.
    #[inline]
    pub const fn seal(self, at: Offset, value: u64) -> u64 {
        let value = value & VALUE_MASK;
        self.mix(at, value) & !VALUE_MASK | value
    }

    /// The value of the sealed `word` from the offset `at`, unless it is damaged.
    #[inline]
    pub const fn unseal(self, at: Offset, word: u64) -> Option<u64> {
        if self.seal(at, word) == word {
            Some(word & VALUE_MASK)
        } else {
            None
        }
    }

    /// Starts the checksum of a structure at `at`, which then also covers `extra`.
    #[inline]
    pub const fn seed(self, at: Offset, extra: u64) -> u32 {
        (self.mix(at, extra) >> 32) as u32
    }
}

/// The word that holds `value` during `epoch`.
#[inline]
pub const fn in_epoch(epoch: u64, value: u64) -> u64 {
    (epoch << VALUE_BITS) | value & VALUE_MASK
}

/// The value of `word`, if it belongs to `epoch`.
#[inline]
pub const fn of_epoch(epoch: u64, word: u64) -> Option<u64> {
    if word >> VALUE_BITS == epoch {
        Some(word & VALUE_MASK)
    } else {
        None
    }
}

/// The slots in a node of a file map.
pub const FANOUT: u64 = 512;
/// The bits of a page index that one level of a file map resolves.
pub const FANOUT_BITS: u32 = FANOUT.trailing_zeros();

/// A slot in a node of a file map: a page number in 36 bits, its state in 4, and the tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointer {
    /// Zero.
    Hole,
    /// Sealed, and part of both views.
    Final(Page),
    /// Stored by a call: the page during `epoch`, a hole in any other.
    Tentative {
        /// The page.
        page: Page,
        /// The epoch of the call.
        epoch: u64,
    },
    /// Removed by a call: a hole during `epoch`, the page in any other.
    Doomed {
        /// The page.
        page: Page,
        /// The epoch of the call.
        epoch: u64,
    },
}

impl Pointer {
    const PAGE_BITS: u32 = 36;
    // Any two states differ in two bits.
    const FINAL: u64 = 0b0011;
    const TENTATIVE: u64 = 0b0101;
    const DOOMED: u64 = 0b0110;
    /// A doomed pointer that a power cut leaves is followed for good, and has no room for a seal.
    /// This bit, which no page number needs, makes its set bits even.
    const PARITY: u64 = 1 << (Self::PAGE_BITS - 1);

    /// The word for this pointer in the slot at `at`.
    #[inline]
    pub const fn encode(self, salt: Salt, at: Offset) -> u64 {
        match self {
            Self::Hole => 0,
            Self::Final(page) => salt.seal(at, (Self::FINAL << Self::PAGE_BITS) | page.0),
            Self::Tentative { page, epoch } => {
                in_epoch(epoch, (Self::TENTATIVE << Self::PAGE_BITS) | page.0)
            }
            Self::Doomed { page, epoch } => {
                let word = in_epoch(epoch, (Self::DOOMED << Self::PAGE_BITS) | page.0);
                word ^ (word.count_ones() as u64 % 2).wrapping_mul(Self::PARITY)
            }
        }
    }

    /// The pointer that `word` holds in the slot at `at`, unless it is damaged.
    #[inline]
    pub const fn decode(salt: Salt, at: Offset, word: u64) -> Option<Self> {
        let page = Page(word & !(u64::MAX << Self::PAGE_BITS));
        let epoch = word >> VALUE_BITS;
        match (word & VALUE_MASK) >> Self::PAGE_BITS {
            _ if word == 0 => Some(Self::Hole),
            Self::FINAL if salt.seal(at, word) == word => Some(Self::Final(page)),
            Self::TENTATIVE => Some(Self::Tentative { page, epoch }),
            Self::DOOMED if word.count_ones() % 2 == 0 => Some(Self::Doomed {
                page: Page(page.0 & !Self::PARITY),
                epoch,
            }),
            _ => None,
        }
    }

    /// The page that the pointer names during the epoch `now`. Epoch 0 gives the consistent view.
    #[inline]
    pub const fn page(self, now: u64) -> Option<Page> {
        match self {
            Self::Final(page) => Some(page),
            Self::Tentative { page, epoch } if epoch == now => Some(page),
            Self::Doomed { page, epoch } if epoch != now => Some(page),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SALT: Salt = Salt(0x1234_5678_9abc_def0);

    #[test]
    fn a_final_pointer_notices_any_flipped_bit_and_a_move() {
        let word = Pointer::Final(Page(777)).encode(SALT, Offset(8192));
        assert_eq!(
            Pointer::decode(SALT, Offset(8192), word),
            Some(Pointer::Final(Page(777)))
        );
        for bit in 0..64 {
            assert_eq!(
                Pointer::decode(SALT, Offset(8192), word ^ (1 << bit)),
                None,
                "bit {bit}"
            );
        }
        assert_eq!(Pointer::decode(SALT, Offset(8200), word), None);
        assert_eq!(Pointer::decode(Salt(1), Offset(8192), word), None);
    }

    #[test]
    fn a_doomed_pointer_notices_any_flipped_bit() {
        for page in [776, 777, (1 << 34) - 1].map(Page) {
            let pointer = Pointer::Doomed { page, epoch: 5 };
            let word = pointer.encode(SALT, Offset(8192));
            assert_eq!(Pointer::decode(SALT, Offset(8192), word), Some(pointer));
            assert!(
                (0..64).all(|bit| Pointer::decode(SALT, Offset(8192), word ^ (1 << bit)).is_none())
            );
        }
    }

    #[test]
    fn a_call_changes_a_slot_for_its_own_epoch_only() {
        let seen = |pointer: Pointer, now| {
            Pointer::decode(SALT, Offset(0), pointer.encode(SALT, Offset(0)))
                .unwrap()
                .page(now)
        };
        let added = Pointer::Tentative {
            page: Page(9),
            epoch: MAX_EPOCH,
        };
        let removed = Pointer::Doomed {
            page: Page(9),
            epoch: MAX_EPOCH,
        };
        assert_eq!(
            (seen(added, MAX_EPOCH), seen(added, 1)),
            (Some(Page(9)), None)
        );
        assert_eq!(
            (seen(removed, MAX_EPOCH), seen(removed, 1)),
            (None, Some(Page(9)))
        );
    }
}
