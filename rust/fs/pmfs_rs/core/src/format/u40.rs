// SPDX-License-Identifier: GPL-2.0

//! Five-byte numbers.

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

/// A number of 40 bits, which holds any page, line or inode number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct U40([u8; 5]);

impl U40 {
    /// Keeps the low 40 bits of `value`.
    #[inline]
    pub const fn new(value: u64) -> Self {
        let [a, b, c, d, e, ..] = value.to_le_bytes();
        Self([a, b, c, d, e])
    }

    /// The number.
    #[inline]
    pub const fn get(&self) -> u64 {
        let [a, b, c, d, e] = &self.0;
        u32::from_le_bytes([*a, *b, *c, *d]) as u64 | ((*e as u64) << 32)
    }
}
