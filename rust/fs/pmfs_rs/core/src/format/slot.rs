// SPDX-License-Identifier: GPL-2.0

//! The slots of a file map's nodes: a page number in 34 bits, a form in 2, a state in 4, and the tag.

use super::word::{in_epoch, Salt, VALUE_BITS, VALUE_MASK};
use crate::base::{Offset, Page};

/// The slots in a node.
pub const FANOUT: u64 = 512;
/// The bits of a page index that one level resolves.
pub const FANOUT_BITS: u32 = FANOUT.trailing_zeros();
/// The bytes of slots whose holes have the same word.
pub const HOLE_SPAN: u64 = 512;

/// How to read what a slot points to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Form(u8);

impl Form {
    /// A page of data, or a node.
    pub const PLAIN: Self = Self(0);
    /// A page that reads as zeros, whatever it holds.
    pub const UNWRITTEN: Self = Self(1);
    /// A lowest node that stands for the 512 pages in a row from the one in its first slot. Nothing
    /// else in it means anything.
    pub const FOLDED: Self = Self(2);

    /// The form in the low two of `bits`.
    #[inline(always)]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits as u8 & 3)
    }

    /// Its two bits.
    #[inline(always)]
    pub const fn bits(self) -> u64 {
        self.0 as u64
    }

    /// Whether it has the bit of `other`.
    #[inline(always)]
    pub const fn is(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// It, with that bit.
    #[inline(always)]
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// It, without that bit.
    #[inline(always)]
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Whether a slot with `level` levels of nodes below it may have this form.
    #[inline(always)]
    pub const fn suits(self, level: u8) -> bool {
        self.0 == 0 || level == self.0 >> 1
    }
}

/// What a call has done to a slot. Only the call's own epoch sees it, until a batch settles it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// It has filled a hole.
    Tentative,
    /// It has made a hole.
    Doomed,
    /// It has written what was unwritten.
    Ripening,
    /// It has given each page of a folded node its own slot.
    Unfolding,
    /// It has put another page or folded node in the place of this one. The slot has no room for both, so that is known only
    /// to the mount.
    Replacing,
}

/// What a slot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointer {
    /// No page. Its word is sealed too, so that zeros are never valid.
    Hole,
    /// Sealed, and part of both views.
    Final(Page, Form),
    /// Stored by a call.
    Pending {
        /// The page.
        page: Page,
        /// Its form before the call, or that of a tentative one after it.
        form: Form,
        /// What the call did.
        turn: Turn,
        /// The call's epoch.
        epoch: u64,
    },
}

const FORM_SHIFT: u32 = 34;
const STATE_SHIFT: u32 = FORM_SHIFT + 2;
// Any two states differ in two bits.
const FINAL: u64 = 0b0011;
const TENTATIVE: u64 = 0b0101;
const DOOMED: u64 = 0b0110;
const DOOMED_FOLDED: u64 = 0b1001;
const RIPENING: u64 = 0b1010;
const UNFOLDING: u64 = 0b1100;
const REPLACING: u64 = 0b1111;
const REPLACING_FOLDED: u64 = 0b0000;
const HOLE: u64 = FINAL << STATE_SHIFT;
/// The last six states are followed for good if a power cut leaves them, and have no room for a
/// seal. They need one bit of the form, and the other makes the word's set bits even. For the last two it makes
/// them odd, so that neither a word of ones nor one of zeros is a pointer.
const PARITY: u64 = 1 << (STATE_SHIFT - 1);

#[inline(always)]
const fn value(state: u64, form: u64, page: Page) -> u64 {
    (state << STATE_SHIFT) | (form << FORM_SHIFT) | page.0
}

impl Pointer {
    /// The word for this pointer in the slot at `at`.
    #[inline(always)]
    pub const fn encode(self, salt: Salt, at: Offset) -> u64 {
        let (page, form, turn, epoch) = match self {
            Self::Hole => return salt.seal(Offset(at.0 & !(HOLE_SPAN - 1)), HOLE),
            Self::Final(page, form) => return salt.seal(at, value(FINAL, form.bits(), page)),
            Self::Pending {
                page,
                form,
                turn,
                epoch,
            } => (page, form, turn, epoch),
        };
        let (state, bit) = match turn {
            Turn::Tentative => return in_epoch(epoch, value(TENTATIVE, form.bits(), page)),
            Turn::Doomed if form.is(Form::FOLDED) => (DOOMED_FOLDED, Form::UNWRITTEN),
            Turn::Doomed => (DOOMED, Form::UNWRITTEN),
            Turn::Ripening => (RIPENING, Form::FOLDED),
            Turn::Unfolding => (UNFOLDING, Form::UNWRITTEN),
            Turn::Replacing if form.is(Form::FOLDED) => (REPLACING_FOLDED, Form::UNWRITTEN),
            Turn::Replacing => (REPLACING, Form::UNWRITTEN),
        };
        let word = in_epoch(epoch, value(state, form.is(bit) as u64, page));
        let is_odd = matches!(turn, Turn::Replacing);
        word ^ ((word.count_ones() as u64 % 2) ^ is_odd as u64).wrapping_mul(PARITY)
    }

    /// The page and the form in `word`, if it is a final or a tentative pointer. Nothing is checked.
    #[inline(always)]
    pub const fn fields(word: u64) -> (Page, Form) {
        (
            Page(word & !(u64::MAX << FORM_SHIFT)),
            Form::from_bits(word >> FORM_SHIFT),
        )
    }

    /// The pointer that `word` holds in the slot at `at`, unless it is damaged.
    #[inline(always)]
    pub const fn decode(salt: Salt, at: Offset, word: u64) -> Option<Self> {
        let ((page, form), epoch) = (Self::fields(word), word >> VALUE_BITS);
        let bit = form.bits() & 1;
        let (turn, form) = match (word & VALUE_MASK) >> STATE_SHIFT {
            FINAL if page.is_none() && word == Self::Hole.encode(salt, at) => {
                return Some(Self::Hole)
            }
            FINAL if salt.seal(at, word) == word => return Some(Self::Final(page, form)),
            TENTATIVE => (Turn::Tentative, form),
            REPLACING if word.count_ones() % 2 != 0 => (Turn::Replacing, Form::from_bits(bit)),
            // With an epoch and a page it differs from zeros in more than one bit.
            REPLACING_FOLDED if word.count_ones() % 2 != 0 && epoch != 0 && !page.is_none() => {
                (Turn::Replacing, Form::from_bits(bit).with(Form::FOLDED))
            }
            _ if word.count_ones() % 2 != 0 => return None,
            DOOMED => (Turn::Doomed, Form::from_bits(bit)),
            DOOMED_FOLDED => (Turn::Doomed, Form::from_bits(bit).with(Form::FOLDED)),
            RIPENING => (
                Turn::Ripening,
                Form::from_bits(bit << 1).with(Form::UNWRITTEN),
            ),
            UNFOLDING => (Turn::Unfolding, Form::from_bits(bit).with(Form::FOLDED)),
            _ => return None,
        };
        Some(Self::Pending {
            page,
            form,
            turn,
            epoch,
        })
    }

    /// What the pointer names during the epoch `now`. Epoch 0 gives the consistent view. For one that is
    /// [`Turn::Replacing`] that is the old page in any epoch.
    #[inline(always)]
    pub const fn target(self, now: u64) -> Option<(Page, Form)> {
        match self {
            Self::Hole => None,
            Self::Final(page, form) => Some((page, form)),
            Self::Pending {
                page,
                form,
                turn,
                epoch,
            } => match (turn, epoch == now) {
                (Turn::Tentative, false) | (Turn::Doomed, true) => None,
                (Turn::Ripening, true) => Some((page, form.without(Form::UNWRITTEN))),
                (Turn::Unfolding, true) => Some((page, Form::PLAIN)),
                _ => Some((page, form)),
            },
        }
    }

    /// The sealed pointer that says what this one does during `now`.
    #[inline]
    pub const fn settled(self, now: u64) -> Self {
        match self.target(now) {
            Some((page, form)) => Self::Final(page, form),
            None => Self::Hole,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::word::{epoch_of, MAX_EPOCH};
    use super::*;

    const SALT: Salt = Salt(0x1234_5678_9abc_def0);
    const AT: Offset = Offset(8192);
    const BOTH: Form = Form::FOLDED.with(Form::UNWRITTEN);

    /// Each turn and form, with the form in the call's epoch and in any other.
    const TURNS: [(Turn, Form, Option<Form>, Option<Form>); 13] = [
        (
            Turn::Replacing,
            Form::FOLDED,
            Some(Form::FOLDED),
            Some(Form::FOLDED),
        ),
        (
            Turn::Replacing,
            Form::PLAIN,
            Some(Form::PLAIN),
            Some(Form::PLAIN),
        ),
        (
            Turn::Replacing,
            Form::UNWRITTEN,
            Some(Form::UNWRITTEN),
            Some(Form::UNWRITTEN),
        ),
        (Turn::Tentative, Form::PLAIN, Some(Form::PLAIN), None),
        (Turn::Tentative, BOTH, Some(BOTH), None),
        (Turn::Doomed, Form::PLAIN, None, Some(Form::PLAIN)),
        (Turn::Doomed, Form::UNWRITTEN, None, Some(Form::UNWRITTEN)),
        (Turn::Doomed, Form::FOLDED, None, Some(Form::FOLDED)),
        (Turn::Doomed, BOTH, None, Some(BOTH)),
        (
            Turn::Ripening,
            Form::UNWRITTEN,
            Some(Form::PLAIN),
            Some(Form::UNWRITTEN),
        ),
        (Turn::Ripening, BOTH, Some(Form::FOLDED), Some(BOTH)),
        (
            Turn::Unfolding,
            Form::FOLDED,
            Some(Form::PLAIN),
            Some(Form::FOLDED),
        ),
        (Turn::Unfolding, BOTH, Some(Form::PLAIN), Some(BOTH)),
    ];

    #[test]
    fn a_sealed_pointer_notices_zeros_any_flipped_bit_and_a_move() {
        let pages = (0..4).map(|bits| Pointer::Final(Page(777), Form::from_bits(bits)));
        for pointer in pages.chain([Pointer::Hole]) {
            let word = pointer.encode(SALT, AT);
            assert_eq!(Pointer::decode(SALT, AT, word), Some(pointer));
            assert!((0..64).all(|bit| Pointer::decode(SALT, AT, word ^ (1 << bit)).is_none()));
            assert_eq!(Pointer::decode(SALT, AT + HOLE_SPAN, word), None);
            assert_eq!(Pointer::decode(Salt(1), AT, word), None);
        }
        assert_eq!(
            [0, u64::MAX].map(|word| Pointer::decode(SALT, AT, word)),
            [None; 2]
        );
        assert!((0..64).all(|bit| Pointer::decode(SALT, AT, 1 << bit).is_none()));
    }

    #[test]
    fn a_call_changes_a_slot_for_its_own_epoch_only() {
        for (turn, form, own, other) in TURNS {
            let (page, epoch) = (Page((1 << 34) - 1), MAX_EPOCH);
            let word = Pointer::Pending {
                page,
                form,
                turn,
                epoch,
            }
            .encode(SALT, AT);
            let seen = |now| Pointer::decode(SALT, AT, word).unwrap().target(now);
            assert_eq!(
                [seen(epoch), seen(3)],
                [own, other].map(|form| Some((page, form?)))
            );
        }
    }

    #[test]
    fn no_flipped_bit_changes_what_a_later_mount_makes_of_a_leftover() {
        for (turn, form, ..) in TURNS {
            let (page, epoch) = (Page(776), epoch_of(2));
            let left = Pointer::Pending {
                page,
                form,
                turn,
                epoch,
            };
            for (bit, now) in (0..64).flat_map(|bit| (3..40).map(move |it| (bit, epoch_of(it)))) {
                let read = Pointer::decode(SALT, AT, left.encode(SALT, AT) ^ (1 << bit));
                assert!(read.is_none_or(|read| read.target(now) == left.target(now)));
            }
        }
    }
}
