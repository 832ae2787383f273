// SPDX-License-Identifier: GPL-2.0

//! Words that change in place. Each has 40 bits of value under a tag of 24 bits.
//!
//! In a *sealed* word the tag checks the value and its place. In a word that belongs to the
//! latest view the tag is the epoch, and the word means nothing in any other.

use crate::base::Offset;

/// The bits of a word's value.
pub const VALUE_BITS: u32 = 40;
/// The highest epoch. No mount has the epoch 0.
pub const MAX_EPOCH: u64 = (1 << (u64::BITS - VALUE_BITS)) - 1;

/// The most writable mounts.
pub const MAX_MOUNTS: u64 = MAX_EPOCH / 2;
/// The bits of a word that hold its value.
pub const VALUE_MASK: u64 = (1 << VALUE_BITS) - 1;

/// The epoch of the writable mount with this number. Its lowest bit makes the set bits even, so that
/// no flipped bit takes a word from one epoch to another.
pub const fn epoch_of(mount: u64) -> u64 {
    (mount << 1) | (mount.count_ones() as u64 % 2)
}

/// A random number that mkfs draws, so that what an earlier file system left fails every check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Salt(pub u64);

impl Salt {
    #[inline]
    pub(super) const fn mix(self, at: Offset, value: u64) -> u64 {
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
        let value = word & VALUE_MASK;
        if (self.mix(at, value) ^ word) >> VALUE_BITS == 0 {
            Some(value)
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

/// The word that holds zero during `epoch`. A mount past the last one can only read, and gets that of no mount.
pub const fn tag_of(epoch: u64) -> u64 {
    in_epoch(
        if epoch > MAX_EPOCH {
            MAX_EPOCH - 1
        } else {
            epoch
        },
        0,
    )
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_past_the_last_has_a_tag_that_no_mount_has_written() {
        assert_eq!(
            tag_of(epoch_of(MAX_MOUNTS)),
            in_epoch(epoch_of(MAX_MOUNTS), 0)
        );
        for mount in [MAX_MOUNTS + 1, MAX_MOUNTS + 2, 3 << 23, VALUE_MASK] {
            let epoch = tag_of(epoch_of(mount)) >> VALUE_BITS;
            // Version 1 counted its epochs one by one, but never that far.
            assert!(epoch != epoch_of(epoch >> 1) && epoch > MAX_MOUNTS);
        }
    }
}
