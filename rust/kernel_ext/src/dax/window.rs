// SPDX-License-Identifier: GPL-2.0

//! Loads from a device that lies in one sound piece, with its address at hand.

use super::arch::{self, LARGEST_BLOCK, PERHAPS_A_TRAP, WORD};
use super::device::Dax;

const LINE: u64 = 64;
/// How far a load reaches past the start of its line.
const MARGIN: u64 = LINE + LARGEST_BLOCK as u64;

/// The memory of a device, as it was known at one time. After any sleep, ask whether it [is current](Self::is_current).
///
/// # Invariants
///
/// The first `limit` bytes from `base`, and [`MARGIN`] more, are or were the device's.
pub struct Window<'a> {
    base: *const u8,
    limit: u64,
    device: &'a Dax,
}

impl Dax {
    /// All of the device, if it lies in one piece and has no known bad block.
    #[inline(always)]
    pub fn window(&self) -> Option<Window<'_>> {
        let (base, len) = self.addresses.window();
        let limit = len.checked_sub(MARGIN)?;
        (len == self.size()).then_some(Window {
            base,
            limit,
            device: self,
        })
    }
}

impl Window<'_> {
    /// Whether no bad block, move or removal has since taken any of it away.
    #[inline(always)]
    pub fn is_current(&self) -> bool {
        self.device.addresses.window().1 > self.limit
    }

    #[inline(always)]
    fn admits(&self, at: u64) -> Option<usize> {
        // The compiler then checks once for all that lies in a line.
        (at & !(LINE - 1) < self.limit && at as usize % WORD == 0).then_some(at as usize)
    }

    /// As [`Dax::load`], which may succeed where this fails.
    #[inline(always)]
    pub fn load(&self, at: u64) -> Option<u64> {
        // SAFETY: The word is aligned, and by the invariants is or was the device's.
        let word = unsafe { arch::load_or(self.base, self.admits(at)?, PERHAPS_A_TRAP) };
        (word != PERHAPS_A_TRAP).then_some(word)
    }

    /// The same for [`Dax::read`] of a few whole words.
    #[inline(always)]
    pub fn read<const BYTES: usize>(&self, at: u64, into: &mut [u8; BYTES]) -> Option<()> {
        const { assert!(BYTES != 0 && BYTES % WORD == 0 && BYTES <= LARGEST_BLOCK) };
        let from = self.base.wrapping_add(self.admits(at)?);
        // SAFETY: These are whole aligned words, which by the invariants are or were the device's.
        unsafe { arch::load_block::<BYTES>(from, into.as_mut_ptr()) }.then_some(())
    }
}
