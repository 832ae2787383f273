// SPDX-License-Identifier: GPL-2.0

//! The numbers of the file system's own ioctls.

/// That of command `number`, whose argument of `size` bytes the kernel reads, and the caller too if it `reads`.
pub(crate) const fn command(reads: bool, number: u32, size: usize) -> u32 {
    (1 << 30) | ((reads as u32) << 31) | ((size as u32) << 16) | ((b'p' as u32) << 8) | number
}
