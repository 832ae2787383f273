// SPDX-License-Identifier: GPL-2.0

//! Notes and receipts: how a sync makes the open batch durable as far as it has come, without running it.
//!
//! Each lane of the queue has a *notebook*, which holds copies of the lane's inodes and records. A
//! *receipt* says how much of each notebook counts. A mount makes a batch of those notes, and runs it.
//! A receipt is tied to the commit mark, so the next batch ends it, and to the *era* of one mount.

use core::mem::offset_of;
use core::ops::Range;

use zerocopy::byteorder::little_endian::{U16, U32, U64};
use zerocopy::IntoBytes as _;
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::inode::{Identity, Inode, Twin};
use super::intent::ERA;
use super::layout::{LINE, NOTES};
use super::word::Salt;
use crate::base::{Ino, Offset, Platform};

/// The most lanes of a mount.
pub const MOST_LANES: usize = 16;
/// Each lane has two places for a receipt, and uses them in turn.
pub const RECEIPTS: usize = 2 * MOST_LANES;
const RECEIPT_ROOM: u64 = 3 * LINE;
const NOTEBOOKS: Offset = receipt_offset(RECEIPTS);

/// What such a place starts with before its first receipt. No receipt starts with a word of zeros.
pub const BLANK: u64 = 1;

/// The word for `era`. In era 0 no receipt counts.
#[inline]
pub const fn era_word(era: u64) -> u64 {
    Salt(0).seal(ERA, era)
}

/// The era that `word` holds, unless it is damaged.
#[inline]
pub const fn era_of(word: u64) -> Option<u64> {
    Salt(0).unseal(ERA, word)
}

/// The most bytes of file data that one receipt vouches for.
pub const MOST_VOUCHED: u32 = 64 << 10;

/// The offset of the place for a receipt with this number.
#[inline]
pub const fn receipt_offset(number: usize) -> Offset {
    NOTES.start.plus((number as u64).wrapping_mul(RECEIPT_ROOM))
}

/// The notebook of `lane`, which is one of so many `lanes`.
#[inline]
pub const fn notebook(lane: u8, lanes: u8) -> Range<Offset> {
    let all = const { NOTES.end.since(NOTEBOOKS) };
    let size = (all >> (lanes as u32).next_power_of_two().trailing_zeros()) & !(LINE - 1);
    let start = NOTEBOOKS.plus((lane as u64).wrapping_mul(size));
    start..start.plus(size)
}

/// The start of a notebook.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Excerpt {
    /// Its bytes.
    pub len: U32,
    /// Their CRC32C, from [`SEED`](Self::SEED).
    pub checksum: U32,
}

impl Excerpt {
    /// The checksum of no notes.
    pub const SEED: u32 = u32::MAX;
}

/// Makes notes count. Only the excerpts of its `lanes` are stored.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Receipt {
    /// See [`sum`](Self::sum).
    pub checksum: U32,
    /// Notes with a higher one do not count.
    pub serial: U16,
    /// How many notebooks there are.
    pub lanes: U16,
    /// It counts while the commit mark is this.
    pub mark: U64,
    /// What it covers of each notebook.
    pub excerpts: [Excerpt; MOST_LANES],
}

const _: () = assert!(size_of::<Receipt>() as u64 <= RECEIPT_ROOM);

impl Receipt {
    /// What checksums start from in `era`.
    #[inline]
    pub const fn seed(salt: Salt, era: u64) -> u32 {
        salt.seed(ERA, era)
    }

    /// The bytes that are stored, unless it has an impossible number of lanes.
    #[inline]
    pub fn stored(&self) -> Option<&[u8]> {
        let excerpts = usize::from(self.lanes.get()).wrapping_mul(size_of::<Excerpt>());
        let len = offset_of!(Self, excerpts).wrapping_add(excerpts);
        self.as_bytes().get(..len).filter(|_| excerpts != 0)
    }

    /// The CRC32C of those that follow the checksum.
    #[inline]
    pub fn sum<P: Platform>(&self, seed: u32) -> Option<u32> {
        let covered = self.stored()?.get(offset_of!(Self, serial)..)?;
        Some(P::crc32c(seed, covered))
    }
}

/// The kinds of note, and what the words of each hold.
///
/// A *cell* is its offset plus its class. A *member* of a directory is 0 for none, the offset of a
/// sentinel, or the cell of an entry.
pub mod kind {
    /// An [`InodeNote`](super::InodeNote).
    pub const INODE: u8 = 1;
    /// Between the offsets in words 0 and 3, the member in word 1 gives way to that in word 2.
    pub const SPLICE: u8 = 2;
    /// The slots from word 0, unless that is 0, get the pages from word 1, as many as word 2, in the
    /// form of word 3. With flag 1 the pages are new.
    pub const GAIN: u8 = 3;
    /// The slot in word 0 has the node in word 1, which is no longer folded. Word 2 is 1.
    pub const UNFOLD: u8 = 4;
    /// The slots from word 0, unless that is 0, lose the pages from word 1, as many as word 2.
    pub const REMOVE_PAGES: u8 = 5;
    /// The cell in word 0 is used.
    pub const ADD_CELL: u8 = 6;
    /// The cell in word 0 is free.
    pub const REMOVE_CELL: u8 = 7;
    /// A receipt of the same serial counts only if the data at word 0, of the length in word 1, has the
    /// CRC32C in word 2, from [`Excerpt::SEED`](super::Excerpt::SEED).
    pub const VOUCH: u8 = 8;
    /// Only in a [call log](crate::format::call_log): the bytes at word 0, as many as word 1, are new and
    /// have not been flushed.
    pub const FLUSH: u8 = 9;
    /// Only in a call log: what follows is the batch that runs while the commit mark is word 0.
    pub const BATCH: u8 = 10;
    /// As [`GAIN`], for pages that have owners already.
    pub const SHARE: u8 = 11;
    /// As [`REMOVE_PAGES`], for pages that may have other owners.
    pub const LET_GO: u8 = 12;
    /// The slot in word 0, or if that is 0 one that gains another node, loses the folded node in word 3. If that was its
    /// last owner, the 512 pages from word 1 lose one. Word 2 is 512.
    pub const LET_GO_FOLDED: u8 = 13;
}

/// What each note starts with.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Head {
    /// See [`kind`].
    pub kind: u8,
    /// They depend on the kind.
    pub flags: u8,
    /// The inode that it is about. A notebook numbers its inodes from 0, as they first come.
    pub owner: U16,
    /// How many syncs had cut into the batch before its call.
    pub serial: U16,
    /// For an inode, the names that it has gained in the batch.
    pub names_added: U16,
}

/// Any note but that of an inode.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RecordNote {
    /// See [`Head`].
    pub head: Head,
    /// See [`kind`].
    pub words: [U64; 4],
}

/// The state of an inode, which replaces that of any earlier note.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct InodeNote {
    /// See [`Head`].
    pub head: Head,
    /// Its number.
    pub ino: U64,
    /// What never changes.
    pub identity: Identity,
    /// With the count of its names in the place of the checksum.
    twin: Twin,
}

impl InodeNote {
    /// The flag of one that was made in the batch.
    pub const BORN: u8 = 1;
    /// That of one that was freed in it.
    pub const DIED: u8 = 2;
    /// That of one that gave its map to a new orphan.
    pub const GAVE_MAP_AWAY: u8 = 4;

    /// The note of an `inode` that has so many `links`.
    #[inline(always)]
    pub fn new(head: Head, ino: Ino, identity: Identity, inode: &Inode, links: u32) -> Self {
        let mut note = Self {
            head,
            ino: ino.0.into(),
            identity,
            twin: Twin::unsigned(inode),
        };
        note.twin.last_field().set(links);
        note
    }

    /// Those two, unless no inode in a file system of `pages` pages can be so.
    pub fn decode<P: Platform>(mut self, pages: u64) -> Option<(Inode, u32)> {
        let (links, salt, ino) = (self.twin.last_field().get(), Salt(0), Ino(self.ino.get()));
        self.twin.sign::<P>(salt, ino, &self.identity);
        let inode = self.twin.decode::<P>(salt, pages, ino, &self.identity)?;
        Some((inode, links))
    }
}
