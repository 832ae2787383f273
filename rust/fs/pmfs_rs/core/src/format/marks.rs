// SPDX-License-Identifier: GPL-2.0

//! The consistent view of the allocator: a byte for each page, and a word in each page of cells.
//!
//! A page of cells holds one [`Class`], which its mark names, so nothing that a user writes can
//! pass for an inode. Its first word has bit `i` set while cell `i` is used. The cells fill the
//! end of the page.
//!
//! Marks and first words have an even number of set bits. The second word checks the first, and
//! [`sums`](super::sums) check the marks, so that damage never makes live space look free.

use super::layout::{INODE_SIZE, LINE, PAGE};
use super::word::Salt;
use crate::base::{Offset, Page};

/// The first word of a page whose `used` cells are these.
#[inline]
pub const fn cells_word(used: u64) -> u64 {
    used | ((used.count_ones() as u64 % 2) << 63)
}

/// The second word of `page`, whose first is `word`.
#[inline]
pub const fn cells_check(salt: Salt, page: Page, word: u64) -> u64 {
    salt.mix(page.start().plus(8), word)
}

/// Both words of `page`, whose first is `word`.
#[inline]
pub const fn checked_cells_word(salt: Salt, page: Page, word: u64) -> [u64; 2] {
    [word, cells_check(salt, page, word)]
}

/// A cell of the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cell {
    /// Its kind and size.
    pub class: Class,
    /// Its first byte.
    pub at: Offset,
}

/// A kind and size of cell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Class(u8);

/// How a class divides a page, worked out in advance so that nothing divides at run time.
#[derive(Clone, Copy)]
struct Shape {
    lines: u8,
    cells: u8,
    /// 2¹⁵ over `lines`, rounded up.
    reciprocal: u16,
}

impl Shape {
    const fn of<const LINES: u64>() -> Self {
        Self {
            lines: LINES as u8,
            cells: const { ((PAGE / LINE - 1) / LINES) as u8 },
            reciprocal: (1u16 << 15).div_ceil(LINES as u16),
        }
    }

    /// Data has no checksum, so it stays out of the sector of the first word.
    const fn of_data<const LINES: u64>() -> Self {
        Self {
            cells: const { ((PAGE - 512) / LINE / LINES) as u8 },
            ..Self::of::<LINES>()
        }
    }
}

impl Class {
    /// Inodes, five sizes of entry, four of blob, six of data.
    const SHAPES: &'static [Shape; Self::COUNT] = &[
        Shape::of::<{ INODE_SIZE / LINE }>(),
        Shape::of::<1>(),
        Shape::of::<2>(),
        Shape::of::<3>(),
        Shape::of::<4>(),
        Shape::of::<5>(),
        Shape::of::<2>(),
        Shape::of::<7>(),
        Shape::of::<21>(),
        Shape::of::<63>(),
        Shape::of_data::<2>(),
        Shape::of_data::<4>(),
        Shape::of_data::<7>(),
        Shape::of_data::<11>(),
        Shape::of_data::<18>(),
        Shape::of_data::<{ Self::LARGEST_DATA / LINE }>(),
    ];
    const FIRST_ENTRY: u8 = 1;
    const FIRST_BLOB: u8 = 6;
    const FIRST_DATA: u8 = 10;

    /// How many classes there are.
    pub const COUNT: usize = 16;
    /// The most bytes of a file that a cell holds.
    pub const LARGEST_DATA: u64 = 28 * LINE;
    /// The class of inodes.
    pub const INODE: Self = Self(0);
    /// The largest class of blobs.
    pub const LARGEST_BLOB: Self = Self(Self::FIRST_DATA - 1);

    /// Every class, by rising [`index`](Self::index).
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }

    /// The smallest class for an entry of `bytes`, header included.
    #[inline]
    pub fn for_entry(bytes: usize) -> Self {
        let lines = bytes.div_ceil(LINE as usize);
        Self(lines.clamp(Self::FIRST_ENTRY.into(), (Self::FIRST_BLOB - 1).into()) as u8)
    }

    /// The smallest class for a blob of `bytes`, header included, or else the largest.
    pub fn for_blob(bytes: usize) -> Self {
        let mut classes = Self::all().filter(|class| class.holds_blobs());
        classes
            .find(|class| class.size() >= bytes as u64)
            .unwrap_or(Self::LARGEST_BLOB)
    }

    /// The smallest class for the first `bytes` of a file, if one is large enough.
    pub fn for_data(bytes: u64) -> Option<Self> {
        (Self::FIRST_DATA..Self::COUNT as u8)
            .map(Self)
            .find(|class| class.size() >= bytes)
    }

    /// The class with this [`index`](Self::index), if there is one.
    #[inline]
    pub fn of(index: u64) -> Option<Self> {
        (index < Self::COUNT as u64).then_some(Self(index as u8))
    }

    /// The class of data with this [`index`](Self::index), if there is one.
    #[inline]
    pub fn of_data(index: u64) -> Option<Self> {
        (Self::FIRST_DATA.into()..Self::COUNT as u64)
            .contains(&index)
            .then_some(Self(index as u8))
    }

    /// Whether its cells are directory entries.
    pub const fn holds_entries(self) -> bool {
        self.0 >= Self::FIRST_ENTRY && self.0 < Self::FIRST_BLOB
    }

    /// Whether its cells are pieces of blobs.
    pub const fn holds_blobs(self) -> bool {
        self.0 >= Self::FIRST_BLOB && self.0 < Self::FIRST_DATA
    }

    /// Whether its cells are the data of small files.
    pub const fn holds_data(self) -> bool {
        self.0 >= Self::FIRST_DATA
    }

    /// Its number, below [`COUNT`](Self::COUNT).
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    #[inline]
    fn shape(self) -> Shape {
        let [.., largest] = Self::SHAPES;
        // The remainder changes nothing, and spares the check of the bounds.
        let shape = Self::SHAPES.get(self.index() % Self::COUNT);
        *shape.unwrap_or(largest)
    }

    /// The bytes of a cell.
    #[inline]
    pub fn size(self) -> u64 {
        u64::from(self.shape().lines).wrapping_mul(LINE)
    }

    /// The cells in a page.
    #[inline]
    pub fn cells(self) -> u64 {
        self.shape().cells.into()
    }

    /// The bits of all the cells in a page.
    #[inline]
    pub fn full(self) -> u64 {
        !(u64::MAX << (self.cells() % 64))
    }

    /// The used cells of a page whose first word is `word`, unless that is damaged.
    #[inline]
    pub fn used(self, word: u64) -> Option<u64> {
        Some(word & self.full()).filter(|&used| used != 0 && cells_word(used) == word)
    }

    /// The offset of cell `index` in `page`.
    #[inline]
    pub fn cell(self, page: Page, index: u64) -> Offset {
        let from_end = self.cells().wrapping_sub(index).wrapping_mul(self.size());
        page.start() + PAGE.wrapping_sub(from_end)
    }

    /// The bit in its page's first word for the cell at `at`, if a cell can start there.
    #[inline(always)]
    pub fn bit(self, at: Offset) -> Option<u64> {
        let from_end = at.left_in_page();
        let cells_to_end = (from_end / LINE).wrapping_mul(self.shape().reciprocal.into()) >> 15;
        let index = self.cells().checked_sub(cells_to_end)?;
        (cells_to_end.wrapping_mul(self.size()) == from_end).then(|| 1 << (index % 64))
    }
}

/// What the page map says of a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// Unused.
    Free,
    /// File data, a node of a file map, or part of a directory's table.
    Whole,
    /// File data or a folded node that so many places in maps name, from 2 to [`MOST_OWNERS`](Self::MOST_OWNERS).
    Shared(u8),
    /// At least one cell is used.
    Cells {
        /// What the cells are.
        class: Class,
        /// All are used, so the allocator need not read the page.
        full: bool,
    },
}

/// Whether an odd number of bits are set. Kernel code has no instruction that counts them.
#[inline(always)]
const fn is_odd(byte: u8) -> bool {
    (0x6996u16 >> ((byte ^ (byte >> 4)) & 15)) & 1 != 0
}

impl Mark {
    const CELLS: u8 = 0x10;
    const PARITY: u8 = 0x40;
    const FULL: u8 = 0x80;
    const SHARED: u8 = 0x20;

    /// The most places that can name one page.
    pub const MOST_OWNERS: u8 = 95;
    /// The most slots that can name one folded node.
    pub const MOST_NODE_OWNERS: u8 = 30;
    /// A clone gives no page more owners than this. That leaves room for a copy of its node for each owner of that. The
    /// last may take one too, since a count falls only when its batch ends.
    pub const CROWD: u8 = Self::MOST_OWNERS - Self::MOST_NODE_OWNERS;

    /// The mark of a page that so many places name, if there is one.
    pub const fn of_owners(owners: u64) -> Option<Self> {
        match owners {
            0 => Some(Self::Free),
            1 => Some(Self::Whole),
            _ if owners <= Self::MOST_OWNERS as u64 => Some(Self::Shared(owners as u8)),
            _ => None,
        }
    }

    /// How many places in maps name its page, unless that holds cells.
    #[inline]
    pub const fn owners(self) -> Option<u8> {
        match self {
            Self::Free => Some(0),
            Self::Whole => Some(1),
            Self::Shared(owners) => Some(owners),
            Self::Cells { .. } => None,
        }
    }

    /// Whether its page belongs to any map.
    #[inline]
    pub const fn is_mapped(self) -> bool {
        matches!(self, Self::Whole | Self::Shared(_))
    }

    /// The mark of a page of `class` whose `used` cells are these.
    #[inline]
    pub fn of_cells(class: Class, used: u64) -> Self {
        match used {
            0 => Self::Free,
            _ => Self::Cells {
                class,
                full: used == class.full(),
            },
        }
    }

    /// The mark's byte.
    #[inline]
    pub const fn encode(self) -> u8 {
        let bits = match self {
            Self::Free => 0,
            Self::Whole => 1,
            Self::Shared(owners @ 66..) => (owners & 0x0f) | ((owners & 0x10) << 3),
            Self::Shared(owners) => {
                let more = owners.wrapping_sub(2);
                Self::SHARED | (more & 0x1f) | ((more & 0x20) << 2)
            }
            Self::Cells { class, full } => {
                Self::CELLS | class.0 | if full { Self::FULL } else { 0 }
            }
        };
        bits | (is_odd(bits) as u8).wrapping_mul(Self::PARITY)
    }

    /// The mark that `byte` holds, unless it is damaged.
    #[inline]
    pub const fn decode(byte: u8) -> Option<Self> {
        let class = (byte & !(Self::FULL | Self::PARITY)).wrapping_sub(Self::CELLS);
        match byte & !Self::PARITY {
            _ if is_odd(byte) => None,
            0 => Some(Self::Free),
            1 => Some(Self::Whole),
            _ if (class as usize) < Class::COUNT => Some(Self::Cells {
                class: Class(class),
                full: byte & Self::FULL != 0,
            }),
            bits if bits & Self::SHARED != 0 => Some(Self::Shared(
                ((bits & 0x1f) | ((bits >> 2) & 0x20)).wrapping_add(2),
            )),
            bits => Some(Self::Shared(64 | (bits & 0x0f) | ((bits >> 3) & 0x10))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_start_only_where_their_bits_say() {
        for class in Class::all() {
            let starts: Vec<_> = (PAGE..2 * PAGE)
                .map(Offset)
                .filter_map(|at| Some((at, class.bit(at)?)))
                .collect();
            let cells: Vec<_> = (0..class.cells())
                .map(|i| (class.cell(Page(1), i), 1 << i))
                .collect();
            assert_eq!(starts, cells);
            assert!(cells[0].0.in_page() >= LINE);
        }
        assert_eq!(Class::INODE.cell(Page(1), 0).0 % INODE_SIZE, 0);
    }

    #[test]
    fn only_valid_bytes_are_marks() {
        let marks: Vec<_> = (0..=255)
            .filter_map(|byte| Some((byte, Mark::decode(byte)?)))
            .collect();
        assert_eq!(
            marks.len(),
            1 + usize::from(Mark::MOST_OWNERS) + 2 * Class::COUNT
        );
        for owners in 0..=Mark::MOST_OWNERS {
            let byte = Mark::of_owners(owners.into()).unwrap().encode();
            assert_eq!(Mark::decode(byte).unwrap().owners(), Some(owners));
        }
        assert!(marks.iter().all(|(byte, mark)| mark.encode() == *byte));
        for ((byte, _), bit) in marks.iter().flat_map(|it| (0..8).map(move |n| (it, n))) {
            assert_eq!(Mark::decode(byte ^ (1 << bit)), None);
        }
    }

    #[test]
    fn a_first_word_notices_any_flipped_bit() {
        for class in Class::all() {
            for used in [1, class.full(), class.full() & 0x5a5a_5a5b] {
                let word = cells_word(used);
                assert_eq!(class.used(word), Some(used));
                assert!((0..64).all(|bit| class.used(word ^ (1 << bit)).is_none()));
            }
        }
    }
}
