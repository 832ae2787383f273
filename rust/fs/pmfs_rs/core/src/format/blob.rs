// SPDX-License-Identifier: GPL-2.0

//! A blob: bytes that never change, in a chain of cells. It holds a symlink's target, or all of an
//! inode's extended attributes.
//!
//! Attributes lie end to end: the name's length in one byte, the value's in three, the name with
//! its prefix, the value.

use zerocopy::byteorder::little_endian::{U32, U64};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::marks::Class;
use super::word::Salt;
use crate::base::{Offset, Platform, LINE, MAX_XATTR_TOTAL, PAGE};

/// The longest blob.
pub const MAX_BLOB: usize = MAX_XATTR_TOTAL;

/// What starts each cell of a blob. The cell's share of the bytes follows.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Piece {
    /// The offset of the next cell, or 0.
    pub next: U64,
    /// The bytes in this cell and those after it. This decides the cell's class.
    pub remaining: U32,
    /// Covers the place, the two fields above and this cell's bytes.
    pub checksum: U32,
}

impl Piece {
    /// The size of this header.
    pub const SIZE: usize = size_of::<Self>();

    /// The bytes that the largest cell holds.
    pub const MOST: usize = (PAGE - LINE) as usize - Self::SIZE;

    /// The class of a cell with `remaining` bytes to go, and how many of them it holds.
    pub fn shape(remaining: usize) -> (Class, usize) {
        let class = Class::for_blob(remaining.saturating_add(Self::SIZE));
        (
            class,
            remaining.min((class.size() as usize).saturating_sub(Self::SIZE)),
        )
    }

    /// How many cells a blob of `len` bytes has.
    pub fn count(len: usize) -> usize {
        len.div_ceil(Self::MOST)
    }

    /// The next cell, if there is one.
    pub fn next(&self) -> Offset {
        Offset(self.next.get())
    }

    /// The checksum that it should hold at `at`, in front of `bytes`.
    pub fn sum<P: Platform>(&self, salt: Salt, at: Offset, bytes: &[u8]) -> u32 {
        let fields = self.next.get() ^ (u64::from(self.remaining.get()) << 46);
        P::crc32c(salt.seed(at, fields), bytes)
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

impl Xattrs<'_> {
    /// Whether the bytes are whole attributes, each with a name that a listing can show.
    pub fn is_well_formed(mut self) -> bool {
        self.all(|(name, _)| !name.is_empty() && !name.contains(&0)) && self.0.is_empty()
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
