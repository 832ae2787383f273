// SPDX-License-Identifier: GPL-2.0

//! A type for each kind of number. Lengths, counts and a file's byte positions are plain `u64`.
//!
//! Their arithmetic saturates, so a number that damage has made huge stays out of range.

use core::fmt;
use core::ops::{Add, AddAssign, Range};

use zerocopy::byteorder::little_endian::U64;
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

/// The bytes of a cache line, the unit of cells.
pub const LINE: u64 = 64;
/// The bytes of a page.
pub const PAGE: u64 = 4096;
/// The bytes of an inode.
pub const INODE_SIZE: u64 = 256;
/// The pages of a chunk: what one 2 MiB mapping covers.
pub const CHUNK_PAGES: u64 = 512;

/// The bytes in so many pages.
#[inline(always)]
pub(crate) const fn bytes_in(pages: u64) -> u64 {
    pages.saturating_mul(PAGE)
}

macro_rules! position {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl $name {
            /// The one that comes `count` later.
            #[inline(always)]
            pub const fn plus(self, count: u64) -> Self {
                Self(self.0.saturating_add(count))
            }

            /// The one that comes `count` earlier.
            #[inline(always)]
            pub const fn minus(self, count: u64) -> Self {
                Self(self.0.saturating_sub(count))
            }

            /// How far it lies past `earlier`.
            #[inline(always)]
            pub const fn since(self, earlier: Self) -> u64 {
                self.0.saturating_sub(earlier.0)
            }

            /// Each one from this up to `end`.
            #[inline(always)]
            pub fn up_to(self, end: Self) -> core::iter::Map<core::ops::Range<u64>, fn(u64) -> Self> {
                (self.0..end.0).map(Self)
            }
        }

        impl Add<u64> for $name {
            type Output = Self;

            #[inline(always)]
            fn add(self, count: u64) -> Self {
                self.plus(count)
            }
        }

        impl AddAssign<u64> for $name {
            #[inline(always)]
            fn add_assign(&mut self, count: u64) {
                *self = self.plus(count);
            }
        }

        impl fmt::LowerHex for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::LowerHex::fmt(&self.0, f)
            }
        }
    };
}

position! {
    /// A byte of the device.
    Offset
}

position! {
    /// A page of the device.
    Page
}

position! {
    /// A page of a file.
    PageIndex
}

impl Offset {
    /// Stands for no place. Nothing points to the superblock, which lies there.
    pub const NONE: Self = Self(0);

    /// Whether it is [`NONE`](Self::NONE).
    #[inline(always)]
    pub const fn is_none(self) -> bool {
        self.0 == 0
    }

    /// The start of the cache line with this number.
    #[inline(always)]
    pub const fn of_line(line: u64) -> Self {
        Self(line.saturating_mul(LINE))
    }

    /// The number of its cache line.
    #[inline(always)]
    pub const fn line(self) -> u64 {
        self.0 / LINE
    }

    /// The byte that lies `skip` into its cache line.
    #[inline(always)]
    pub const fn within_line(self, skip: u64) -> Self {
        Self(self.0 & !(LINE - 1) | skip)
    }

    /// The page that it lies in.
    #[inline(always)]
    pub const fn page(self) -> Page {
        Page(self.0 / PAGE)
    }

    /// The bytes of its page that come before it.
    #[inline(always)]
    pub const fn in_page(self) -> u64 {
        self.0 % PAGE
    }

    /// The bytes from it to the end of its page.
    #[inline(always)]
    pub const fn left_in_page(self) -> u64 {
        PAGE.wrapping_sub(self.in_page())
    }

    /// The start of the word that it lies in.
    #[inline(always)]
    pub const fn word(self) -> Self {
        Self(self.0 & !7)
    }

    /// The bytes of its word that come before it.
    #[inline(always)]
    pub const fn in_word(self) -> u64 {
        self.0 % 8
    }

    /// The offset `count` words later.
    #[inline(always)]
    pub const fn plus_words(self, count: u64) -> Self {
        self.plus(count.saturating_mul(8))
    }

    /// The offsets of `count` words from here.
    #[inline(always)]
    pub fn words(self, count: u64) -> impl Iterator<Item = Self> {
        (self.0..self.plus_words(count).0).step_by(8).map(Self)
    }
}

impl Page {
    /// Stands for no page. Nothing points to the superblock's.
    pub const NONE: Self = Self(0);

    /// Whether it is [`NONE`](Self::NONE).
    #[inline(always)]
    pub const fn is_none(self) -> bool {
        self.0 == 0
    }

    /// Its first byte.
    #[inline(always)]
    pub const fn start(self) -> Offset {
        Offset(bytes_in(self.0))
    }

    /// The first page of the chunk with this number.
    #[inline(always)]
    pub const fn of_chunk(chunk: u64) -> Self {
        Self(chunk.saturating_mul(CHUNK_PAGES))
    }

    /// The number of its chunk.
    #[inline(always)]
    pub const fn chunk(self) -> u64 {
        self.0 / CHUNK_PAGES
    }

    /// The pages of its chunk that come before it.
    #[inline(always)]
    pub const fn in_chunk(self) -> u64 {
        self.0 % CHUNK_PAGES
    }
}

impl PageIndex {
    /// The page that holds the byte at `position`.
    #[inline(always)]
    pub const fn holding(position: u64) -> Self {
        Self(position / PAGE)
    }

    /// The first page that holds no byte before `position`.
    #[inline(always)]
    pub const fn not_before(position: u64) -> Self {
        Self(position.div_ceil(PAGE))
    }

    /// The pages that `bytes` touch.
    #[inline(always)]
    pub const fn touched_by(bytes: &Range<u64>) -> Range<Self> {
        Self::holding(bytes.start)..Self::not_before(bytes.end)
    }

    /// The position of its first byte.
    #[inline(always)]
    pub const fn position(self) -> u64 {
        bytes_in(self.0)
    }
}

/// An inode's number: its offset on the device, in units of its size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ino(pub u64);

impl Ino {
    /// The number of the inode at `at`.
    pub const fn from_offset(at: Offset) -> Self {
        Self(at.0 / INODE_SIZE)
    }

    /// Where the inode lies.
    #[inline]
    pub const fn offset(self) -> Offset {
        Offset(self.0.saturating_mul(INODE_SIZE))
    }
}

/// Pages that follow one another on the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Run {
    /// The first.
    pub page: Page,
    /// How many.
    pub count: u64,
}

impl Run {
    #[inline(always)]
    pub(crate) const fn new(page: Page, count: u64) -> Self {
        Self { page, count }
    }

    #[inline(always)]
    pub(crate) const fn one(page: Page) -> Self {
        Self::new(page, 1)
    }

    #[inline(always)]
    pub(crate) const fn end(self) -> Page {
        self.page.plus(self.count)
    }

    /// Its first `count` pages, or all if it has fewer, and the rest.
    #[inline(always)]
    pub(crate) fn split_at(self, count: u64) -> (Self, Self) {
        let first = Self::new(self.page, count.min(self.count));
        let rest = self.count.wrapping_sub(first.count);
        (first, Self::new(first.end(), rest))
    }

    /// Takes in `count` pages that follow it.
    #[inline(always)]
    pub(crate) fn extend(&mut self, count: u64) {
        self.count = self.count.saturating_add(count);
    }

    /// Its parts, each within one chunk.
    #[inline]
    pub(crate) fn by_chunk(mut self) -> impl Iterator<Item = Self> {
        core::iter::from_fn(move || {
            let part;
            (part, self) = self.split_at(CHUNK_PAGES.wrapping_sub(self.page.in_chunk()));
            (part.count != 0).then_some(part)
        })
    }
}

/// A set of the format's features, as it lies on the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Features(U64);

impl Features {
    /// A compatible feature: inodes may have [extent hints](crate::Attrs::extent_hint).
    pub const EXTENT_HINTS: u64 = 1;

    /// The set that has these bits.
    pub const fn from_bits(bits: u64) -> Self {
        Self(U64::new(bits))
    }

    /// Its bits.
    pub const fn bits(self) -> u64 {
        self.0.get()
    }

    /// Those of it that are not among the `known` bits, if there are any.
    pub fn beyond(self, known: u64) -> Option<Self> {
        Some(Self::from_bits(self.bits() & !known)).filter(|it| it.bits() != 0)
    }
}
