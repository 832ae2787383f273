// SPDX-License-Identifier: GPL-2.0

//! A directory: one list of entries, sorted by key and headed in the inode.
//!
//! Every member of the list, the head included, starts with two links that hold the next member's
//! offset in lines, or 0. Past a few dozen names the list also holds *sentinels*, entries with no
//! name, at which a search can start. Sentinel `n` is line `n` of the directory's file map.

use core::mem::offset_of;

use zerocopy::byteorder::little_endian::{U32, U64};
use zerocopy::{FromZeros as _, IntoBytes as _};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::marks::Class;
use super::u40::U40;
use super::word::Salt;
use crate::base::{Ino, Kind, Offset, PageIndex, Platform, LINE, MAX_NAME, PAGE};

/// The offset of the consistent link, a sealed word.
pub const CONSISTENT: u64 = 0;
/// The offset of the latest link. One from another epoch defers to the consistent link.
pub const LATEST: u64 = 8;
/// The offset of the [`Entry`], which never changes and starts with its key.
pub const BODY: u64 = 16;
/// The sentinels in a page of a directory's table.
pub const SENTINELS_PER_PAGE: u64 = PAGE / LINE;

/// The keys that names with the same hash share. A key's low three bits are 0 for a sentinel, and
/// 1, 3, 5 or 7 for a name, so that keys are unique and can serve as positions in a listing.
pub const KEYS_PER_HASH: u64 = 8;

/// The keys of names that hash as `name` does lie in the [`KEYS_PER_HASH`] from this number.
#[inline]
pub fn hash<P: Platform>(hash_key: [u64; 2], name: &[u8]) -> u64 {
    const HIGHEST: u64 = i64::MAX as u64 - KEYS_PER_HASH;
    (P::siphash(hash_key, name) >> 1).clamp(KEYS_PER_HASH, HIGHEST) & !(KEYS_PER_HASH - 1)
}

/// The eight bytes from `at` in `name`, or zero if it ends before them.
#[inline(always)]
pub(crate) fn word_in(name: &[u8], at: usize) -> u64 {
    match name.get(at..) {
        Some(&[a, b, c, d, e, f, g, h, ..]) => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => 0,
    }
}

/// The key of sentinel `number`: its bits in reverse, so that each halves an earlier one's share.
#[inline]
pub const fn sentinel_key(number: u32) -> u64 {
    (number.reverse_bits() as u64) << 31
}

/// The page of the table that holds sentinel `number`, and how far into that page it lies.
#[inline]
pub const fn sentinel_place(number: u32) -> (PageIndex, u64) {
    let position = (number as u64).wrapping_mul(LINE);
    (PageIndex::holding(position), position % PAGE)
}

/// The last of `sentinels` whose key is at most `key`, or 0 for the head of the list.
/// With it comes its [key](sentinel_key), for which the bits need not be reversed again.
#[inline(always)]
pub const fn sentinel_before(key: u64, sentinels: u32) -> (u32, u64) {
    if sentinels == 0 {
        return (0, 0);
    }
    let (top, mut spare) = ((key >> 31) as u32, sentinels.leading_zeros());
    let mut number = top.reverse_bits() & (u32::MAX >> spare);
    if number > sentinels {
        spare = spare.wrapping_add(1);
        number &= u32::MAX.wrapping_shr(spare);
    }
    (
        number,
        (top.wrapping_shr(spare) as u64).wrapping_shl(spare) << 31,
    )
}

/// The fixed part of an entry, at [`BODY`].
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct EntryHeader {
    /// Orders the list.
    pub key: U64,
    /// Covers the key, the place, and all that follows up to the end of the name.
    pub checksum: U32,
    /// The [`Kind`] of the inode; 0 in a sentinel.
    pub kind: u8,
    /// The length of the name; 0 in a sentinel.
    pub name_len: u8,
    /// The inode that it names; 0 in a sentinel.
    pub ino: U40,
    /// Its directory.
    pub dir: U40,
}

impl EntryHeader {
    /// The header of the entry at `at` in `dir`. A sentinel has an empty name and no target.
    #[inline(always)]
    pub fn new<P: Platform>(
        salt: Salt,
        at: Offset,
        dir: Ino,
        key: u64,
        name: &[u8],
        target: Option<(Ino, Kind)>,
    ) -> Self {
        let mut header = Self {
            key: key.into(),
            checksum: 0.into(),
            kind: target.map_or(0, |(_, kind)| kind as u8),
            name_len: name.len() as u8,
            ino: U40::new(target.map_or(0, |(ino, _)| ino.0)),
            dir: U40::new(dir.0),
        };
        header.checksum = header.sum::<P>(salt, at, name).into();
        header
    }

    /// The checksum that it should hold at `at`, in front of `name`.
    #[inline(always)]
    pub fn sum<P: Platform>(&self, salt: Salt, at: Offset, name: &[u8]) -> u32 {
        let covered = self
            .as_bytes()
            .get(offset_of!(Self, kind)..)
            .unwrap_or_default();
        P::crc32c(P::crc32c(salt.seed(at, self.key.get()), covered), name)
    }

    /// The same, given the `bytes` that it starts, if those hold all of its name.
    #[inline(always)]
    pub fn sum_in<P: Platform>(&self, salt: Salt, at: Offset, bytes: &[u8]) -> Option<u32> {
        let end = HEADER.saturating_add(self.name_len.into());
        let covered = bytes.get(offset_of!(Self, kind)..end)?;
        Some(P::crc32c(salt.seed(at, self.key.get()), covered))
    }

    /// The inode that it names, with its type. A sentinel has none.
    #[inline]
    pub fn target(&self) -> Option<(Ino, Kind)> {
        let kind = Kind::from_code(self.kind)?;
        Some((self.number(offset_of!(Self, ino)), kind))
    }

    /// Its directory.
    #[inline(always)]
    pub fn dir(&self) -> Ino {
        self.number(offset_of!(Self, dir))
    }

    /// The [`U40`] at `at`, as the top of one word.
    #[inline(always)]
    fn number(&self, at: usize) -> Ino {
        let from = self
            .as_bytes()
            .get(at.wrapping_sub(3)..)
            .unwrap_or_default();
        Ino(from
            .first_chunk()
            .map_or(0, |&word| u64::from_le_bytes(word))
            >> 24)
    }
}

/// An entry without its links. Only [`stored`](Self::stored) lies on the device.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Entry {
    /// The fixed part.
    pub header: EntryHeader,
    name: [u8; MAX_NAME + 1],
}

const HEADER: usize = size_of::<EntryHeader>();
/// The offset of the name, which is padded with zeros to whole words.
pub const NAME: u64 = BODY + HEADER as u64;
const _: () = assert!(NAME == 40);

/// The class of the entry for a name of `name_len` bytes.
#[inline]
pub fn class_for(name_len: usize) -> Class {
    Class::for_entry(name_len.saturating_add(NAME as usize))
}

impl Entry {
    /// The bytes of an entry that lie in its first line.
    pub const FIRST_LINE: usize = (LINE - BODY) as usize;

    /// An empty buffer.
    #[inline]
    pub fn blank() -> Self {
        Self::new_zeroed()
    }

    /// See [`EntryHeader::new`].
    #[inline]
    pub fn new<P: Platform>(
        salt: Salt,
        at: Offset,
        dir: Ino,
        key: u64,
        name: &[u8],
        target: Option<(Ino, Kind)>,
    ) -> Self {
        let mut entry = Self::blank();
        let name = name.get(..MAX_NAME).unwrap_or(name);
        if let Some(room) = entry.name.get_mut(..name.len()) {
            room.copy_from_slice(name);
        }
        entry.header = EntryHeader::new::<P>(salt, at, dir, key, name, target);
        entry
    }

    /// The checksum that it should hold at `at`.
    #[inline]
    pub fn sum<P: Platform>(&self, salt: Salt, at: Offset) -> u32 {
        let sum = self.header.sum_in::<P>(salt, at, self.as_bytes());
        sum.unwrap_or_default()
    }

    /// The name.
    #[inline]
    pub fn name(&self) -> &[u8] {
        self.name
            .get(..self.header.name_len.into())
            .unwrap_or_default()
    }

    /// The length of [`stored`](Self::stored).
    #[inline]
    pub fn stored_len(&self) -> usize {
        HEADER.saturating_add(usize::from(self.header.name_len).next_multiple_of(8))
    }

    /// The header and the name, in whole words.
    #[inline]
    pub fn stored(&self) -> &[u8] {
        self.as_bytes().get(..self.stored_len()).unwrap_or_default()
    }

    /// The inode that it names, with its type. A sentinel has none.
    #[inline]
    pub fn target(&self) -> Option<(Ino, Kind)> {
        self.header.target()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_search_starts_at_the_nearest_sentinel(key in 0..1u64 << 63, sentinels in 0..300u32) {
            let earlier = (0..=sentinels).filter(|&number| sentinel_key(number) <= key);
            let nearest = earlier.max_by_key(|&number| sentinel_key(number));
            let wanted = nearest.map(|number| (number, sentinel_key(number)));
            assert_eq!(Some(sentinel_before(key, sentinels)), wanted);
        }
    }
}
