// SPDX-License-Identifier: GPL-2.0

//! The call log: what a coffer's borrower has changed and not yet committed.
//!
//! It is a ring of [notes](super::note) in the kernel's memory, so it outlives the borrower but not a
//! power cut, and needs no flush. Each transaction adds a note for each of its inodes and records, and
//! then moves the ring's end past them with one store. The start and the end count bytes from the
//! beginning of the loan. The start always lies at a note of the kind [`BATCH`](super::note::kind::BATCH),
//! or at the end.

/// The bytes of the ring.
pub const ROOM: usize = 256 << 10;

/// From so many bytes on, a call commits a batch first. The rest is for the calls that are under way.
pub const FULL: u64 = 96 << 10;

/// The most batches that it can hold. From half as many on, a call commits a batch first too.
pub const MOST_BATCHES: usize = 64;

/// What a borrower has left in it. None of that is trusted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Left<'a> {
    /// The bytes from the ring's start to its end.
    pub notes: &'a [u8],
    /// The commit mark of the last batch that has run to its end.
    pub finished: u64,
}

/// Where the bytes from the position `start` up to `end` lie in the ring: in one piece, or in two. Nothing
/// if no ring can hold them.
#[inline(always)]
pub fn pieces(start: u64, end: u64) -> Option<[core::ops::Range<usize>; 2]> {
    let len = end
        .checked_sub(start)
        .filter(|&len| len <= ROOM as u64 && (start | end) % 8 == 0)? as usize;
    let at = start as usize % ROOM;
    let first = len.min(ROOM.wrapping_sub(at));
    Some([at..at.wrapping_add(first), 0..len.wrapping_sub(first)])
}
