// SPDX-License-Identifier: GPL-2.0

//! What the files hold. Each has a key, which is its first word, and from which the rest follows.

use std::ops::Range;

/// The name that is replaced by rename, with no `fsync`. It must always be whole.
pub const CONFIG: &str = "config";

/// The bytes at `range` of the file with `key`.
pub fn bytes(key: u64, range: Range<usize>) -> Vec<u8> {
    let word = |index: usize| key ^ (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let words = (range.start / 8..range.end.div_ceil(8)).map(word);
    let bytes = words.flat_map(u64::to_le_bytes);
    bytes.skip(range.start % 8).take(range.len()).collect()
}

/// The length of the first write to the file with `key`: from a word to a few pages.
pub fn first_len(key: u64) -> usize {
    8 + (key.wrapping_mul(0xd6e8_feb8_6659_fd93) >> 40) as usize % 14_000
}
