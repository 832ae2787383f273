// SPDX-License-Identifier: GPL-2.0

//! The kernel's checksum and keyed hash.

use crate::bindings;

/// Continues a CRC32C from `seed`. Neither the seed nor the result is inverted.
#[inline]
pub fn crc32c(seed: u32, bytes: &[u8]) -> u32 {
    // SAFETY: The pointer and the length are those of a slice.
    unsafe { bindings::crc32c(seed, bytes.as_ptr().cast(), bytes.len()) }
}

/// SipHash-2-4.
#[inline]
pub fn siphash(key: [u64; 2], bytes: &[u8]) -> u64 {
    let key = bindings::siphash_key_t { key };
    // SAFETY: The pointer and the length are those of a slice, and the key outlives the call.
    unsafe { bindings::__siphash_unaligned(bytes.as_ptr().cast(), bytes.len(), &key) }
}
