// SPDX-License-Identifier: GPL-2.0

//! A blob: bytes that never change, in a chain of cells. It holds a symlink's target, or
//! [extended attributes](super::xattrs).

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
