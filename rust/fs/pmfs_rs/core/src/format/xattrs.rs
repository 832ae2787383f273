// SPDX-License-Identifier: GPL-2.0

//! An inode's extended attributes: one blob, or an [`Index`] of buckets that are each a blob.
//!
//! In a blob they lie end to end: the name's length in one byte, the value's in three, the name with
//! its prefix, the value.

use zerocopy::byteorder::little_endian::{U32, U64};
use zerocopy::FromBytes as _;
use zerocopy_derive::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::superblock::Superblock;
use super::word::{VALUE_BITS, VALUE_MASK};
use crate::base::{Offset, Platform};

/// The buckets of an index, which then fills a cell.
pub const BUCKETS: usize = 52;

/// What a blob holds in the place of many attributes, so that a call reads and copies only a few.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Index {
    /// No attribute starts so, as none has an empty name.
    zero: U32,
    /// The bytes of all the buckets.
    pub stored: U32,
    /// The bytes of all the names, each with a NUL.
    pub listed: U32,
    spare: U32,
    /// The length of each bucket, above the line at which it starts. An empty one is 0.
    buckets: [U64; BUCKETS],
}

impl Index {
    /// Its length.
    pub const SIZE: usize = size_of::<Self>();

    /// The index that a blob of these `bytes` is, if it is one.
    pub fn within(bytes: &[u8]) -> Option<&Self> {
        Self::ref_from_bytes(bytes)
            .ok()
            .filter(|index| index.zero == 0)
    }

    /// The bucket that `name` belongs in.
    pub fn bucket_of<P: Platform>(superblock: &Superblock, name: &[u8]) -> usize {
        P::siphash(superblock.hash_key.map(|half| half.get()), name) as usize % BUCKETS
    }

    /// Where a bucket starts, and its length.
    pub fn bucket(&self, number: usize) -> (Offset, u32) {
        let word = self.buckets.get(number).map_or(0, |word| word.get());
        (
            Offset::of_line(word & VALUE_MASK),
            (word >> VALUE_BITS) as u32,
        )
    }

    /// Replaces those two.
    pub fn set_bucket(&mut self, number: usize, at: Offset, len: u32) {
        if let Some(word) = self.buckets.get_mut(number) {
            word.set((u64::from(len) << VALUE_BITS) | at.line());
        }
    }
}

/// The bytes in front of an attribute's name.
pub const XATTR_HEADER: usize = 4;

/// The bytes that a set of attributes takes in a blob.
#[inline]
pub fn stored_len<'a>(xattrs: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> usize {
    // With `sum`, the symbol's name would be too long for objtool.
    let mut len = 0usize;
    for (name, value) in xattrs {
        len = len
            .saturating_add(XATTR_HEADER)
            .saturating_add(name.len())
            .saturating_add(value.len());
    }
    len
}

/// The bytes that their names take in a listing.
#[inline]
pub fn listed_len<'a>(xattrs: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> usize {
    let mut len = 0usize;
    for (name, _) in xattrs {
        len = len.saturating_add(name.len()).saturating_add(1);
    }
    len
}

/// Writes one attribute at the front of `into`, and returns what is left of `into`.
pub fn put_xattr<'a>(into: &'a mut [u8], name: &[u8], value: &[u8]) -> Option<&'a mut [u8]> {
    let header = (((value.len() as u32) << 8) | name.len() as u32).to_le_bytes();
    let parts = [header.as_slice(), name, value];
    parts.iter().try_fold(into, |into, part| {
        let (room, rest) = into.split_at_mut_checked(part.len())?;
        room.copy_from_slice(part);
        Some(rest)
    })
}

/// The names and values in a blob of attributes. It ends early if they are malformed.
#[derive(Clone)]
pub struct Xattrs<'a>(pub &'a [u8]);

impl<'a> Xattrs<'a> {
    /// The value of the attribute `name`.
    pub fn value_of(mut self, name: &[u8]) -> Option<&'a [u8]> {
        self.find(|&(other, _)| other == name)
            .map(|(_, value)| value)
    }

    /// Whether the bytes are whole attributes, each with a name.
    pub fn is_whole(mut self) -> bool {
        self.all(|(name, _)| !name.is_empty()) && self.0.is_empty()
    }

    /// Whether a listing can show each of those names too.
    pub fn is_well_formed(mut self) -> bool {
        self.clone().is_whole() && self.all(|(name, _)| !name.contains(&0))
    }
}

impl<'a> Iterator for Xattrs<'a> {
    type Item = (&'a [u8], &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let (header, rest) = self.0.split_first_chunk::<XATTR_HEADER>()?;
        let header = u32::from_le_bytes(*header) as usize;
        let (name, rest) = rest.split_at_checked(header & 0xff)?;
        let (value, rest) = rest.split_at_checked(header >> 8)?;
        self.0 = rest;
        Some((name, value))
    }
}
