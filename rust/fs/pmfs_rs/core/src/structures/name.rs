// SPDX-License-Identifier: GPL-2.0

//! The names of directory entries.

use crate::base::{Error, Platform, Result, MAX_NAME};
use crate::format::entry;
use crate::format::marks::Class;
use crate::format::superblock::Superblock;

/// A name that an entry may have, with its hash.
#[derive(Clone, Copy)]
pub(crate) struct Name<'a> {
    pub(crate) text: &'a [u8],
    pub(crate) hash: u64,
}

impl<'a> Name<'a> {
    /// A name to look for.
    #[inline]
    pub(crate) fn sought<P: Platform>(superblock: &Superblock, text: &'a [u8]) -> Result<Self> {
        if text.len() > MAX_NAME {
            return Err(Error::NameTooLong);
        }
        let hash = entry::hash::<P>(superblock.hash_key.map(|half| half.get()), text);
        Ok(Self { text, hash })
    }

    /// A name to store.
    #[inline]
    pub(crate) fn new<P: Platform>(superblock: &Superblock, text: &'a [u8]) -> Result<Self> {
        let name = Self::sought::<P>(superblock, text)?;
        is_name(text).then_some(name).ok_or(Error::Invalid)
    }

    /// The class of its entry's cell.
    #[inline]
    pub(crate) fn class(&self) -> Class {
        entry::class_for(self.text.len())
    }
}

/// Whether `text` can be shown as a name.
#[inline(always)]
pub(super) fn is_name(text: &[u8]) -> bool {
    const ONES: u64 = u64::MAX / 0xff;
    // Only a byte of zero gains its top bit by losing one, and a slash has no top bit to change.
    let faults = |at: usize| {
        let word = entry::word_in(text, at);
        let unslashed = word ^ u64::from_le_bytes([b'/'; 8]);
        (word.wrapping_sub(ONES) | unslashed.wrapping_sub(ONES)) & !word
    };
    let Some(last) = text.len().checked_sub(8) else {
        return !matches!(text, b"" | b"." | b"..")
            && !text.iter().any(|&byte| byte == b'/' || byte == 0);
    };
    let (mut all, mut at) = (faults(0) | faults(last), 8);
    while at < last {
        (all, at) = (all | faults(at), at.wrapping_add(8));
    }
    all & (ONES << 7) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_hold_any_byte_but_two_at_any_place() {
        for (len, byte) in (3..26).flat_map(|len| (0..=255).map(move |byte| (len, byte))) {
            for at in 0..len {
                let mut text = vec![b'0'; len];
                text[at] = byte;
                assert_eq!(is_name(&text), byte != 0 && byte != b'/', "{text:?}");
            }
        }
    }
}
