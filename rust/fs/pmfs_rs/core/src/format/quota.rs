// SPDX-License-Identifier: GPL-2.0

//! The table of quotas: a file whose pages form a tree, and hold a record for each id.
//!
//! A record lies anywhere in one of the pages on the [path](Key::path) that the hash of its key chooses. No
//! record ever moves, so the table grows by a page at a time. Each word is sealed by its position in the file.

use super::inode::Inode;
use super::slot::FANOUT;
use super::superblock::Superblock;
use super::word::{Salt, VALUE_MASK};
use crate::base::types::sectors;
use crate::base::{Allowance, Attrs, Kind, Offset, PageIndex, Platform, Quota, QuotaKind};
use crate::base::{PAGE, QUOTA_UNIT};

/// The words of a record: the key, and an [`Allowance`] for space and for inodes.
pub const WORDS: usize = 9;
/// The records in a page.
pub const RECORDS: u64 = PAGE / RECORD_SIZE;
const RECORD_SIZE: u64 = 8 * WORDS as u64;
/// The words of a record that batches change: the use of space and of inodes.
pub const USED: [u64; 2] = [1, 5];
/// The highest limit or deadline.
pub const MAX_VALUE: u64 = VALUE_MASK;
/// The grace time, in seconds, until another is set.
pub const DEFAULT_GRACE: u32 = 7 * 24 * 60 * 60;

const CHILDREN: u64 = 4;
const LEVELS: usize = 16;
/// The size of the file, which covers every page of the tree.
pub const SIZE: u64 = PAGE * CHILDREN.pow(LEVELS as u32);

/// Whose a record is. The default marks a free one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub u64);

impl Key {
    /// That of a record which is free.
    pub const FREE: Self = Self(0);
    const GRACE: u64 = 4 << 32;

    /// That of one user, group or project.
    pub const fn new(kind: QuotaKind, id: u32) -> Self {
        Self(((kind as u64).wrapping_add(1) << 32) | id as u64)
    }

    /// That of the record whose deadlines are the grace times of `kind` plus one, or 0 for the default.
    pub const fn of_grace(kind: QuotaKind) -> Self {
        Self(Self::GRACE | kind as u64)
    }

    /// Those that an inode with `attrs` is charged to.
    #[inline]
    pub const fn all_of(attrs: &Attrs) -> [Self; 3] {
        [
            Self::new(QuotaKind::User, attrs.uid),
            Self::new(QuotaKind::Group, attrs.gid),
            Self::new(QuotaKind::Project, attrs.project),
        ]
    }

    /// The user, group or project that it stands for.
    pub fn id(self) -> Option<(QuotaKind, u32)> {
        let kind = QuotaKind::ALL.get(((self.0 >> 32) as usize).wrapping_sub(1))?;
        Some((*kind, self.0 as u32))
    }

    /// Whether a record can have it.
    pub fn is_possible(self) -> bool {
        self == Self::FREE
            || self.id().is_some()
            || QuotaKind::ALL.map(Self::of_grace).contains(&self)
    }

    /// The pages that may hold its record, from the top. A page exists only if all before it do.
    pub fn path<P: Platform>(self, superblock: &Superblock) -> impl Iterator<Item = PageIndex> {
        let hash = P::siphash(
            superblock.hash_key.map(|it| it.get()),
            &self.0.to_le_bytes(),
        );
        let below = |&(page, hash): &(u64, u64)| {
            let first = page.wrapping_mul(CHILDREN).wrapping_add(1);
            Some((first.wrapping_add(hash % CHILDREN), hash / CHILDREN))
        };
        core::iter::successors(Some((0, hash)), below)
            .take(LEVELS)
            .map(|(page, _)| PageIndex(page))
    }
}

/// The page above `page` in the tree.
pub fn parent(page: PageIndex) -> Option<PageIndex> {
    page.0.checked_sub(1).map(|it| PageIndex(it / CHILDREN))
}

/// Where a word of the table lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// On the device.
    pub at: Offset,
    /// In the file.
    pub position: u64,
}

impl Place {
    /// That of each record of page `index`, which starts at `start`.
    pub fn of_records(index: PageIndex, start: Offset) -> impl Iterator<Item = Self> {
        let first = Self {
            at: start,
            position: index.position(),
        };
        (0..RECORDS).map(move |record| first.word(record.wrapping_mul(WORDS as u64)))
    }

    /// That so many `words` further.
    #[inline]
    pub fn word(self, words: u64) -> Self {
        Self {
            at: self.at.plus_words(words),
            position: self.position.wrapping_add(words << 3),
        }
    }

    /// The word that holds `value` here.
    #[inline]
    pub fn seal(self, salt: Salt, value: u64) -> u64 {
        salt.seal(Offset(self.position), value)
    }

    /// The value of `word`, unless it is damaged.
    #[inline]
    pub fn unseal(self, salt: Salt, word: u64) -> Option<u64> {
        salt.unseal(Offset(self.position), word)
    }
}

/// The values of a record's words.
pub fn encode(key: Key, [a, b]: &Quota) -> [u64; WORDS] {
    [
        key.0, a.used, a.soft, a.hard, a.deadline, b.used, b.soft, b.hard, b.deadline,
    ]
}

/// The record whose words have these values.
pub fn decode([key, a, b, c, d, e, f, g, h]: [u64; WORDS]) -> (Key, Quota) {
    let allowance = |used, soft, hard, deadline| Allowance {
        used,
        soft,
        hard,
        deadline,
    };
    (Key(key), [allowance(a, b, c, d), allowance(e, f, g, h)])
}

/// What one inode counts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    /// Its owner, group and project.
    pub keys: [Key; 3],
    /// Its space, and the one inode.
    pub amounts: [u64; 2],
}

impl Charge {
    /// The units that so many `names` of a directory count for. An entry has 64 to 320 bytes, but the inode knows only
    /// their number, so each counts as 128. The first 16 come with the inode, as about so many do on XFS.
    #[inline]
    pub const fn for_names(names: u64) -> u64 {
        names.saturating_sub(16).div_ceil(4)
    }

    /// How many of the `pages` of a map count. A node for each whole 2 MiB does not, nor one above those, so that a
    /// limit holds a file of that size. One more page never counts for less, nor for more than one.
    #[inline]
    const fn for_pages(pages: u64) -> u64 {
        const WITH_NODE: u64 = FANOUT + 1;
        pages
            .wrapping_sub(pages / WITH_NODE)
            .wrapping_sub((pages > 2 * WITH_NODE) as u64)
    }

    /// How many of `more` pages count, for a map that has `pages`.
    #[inline]
    pub const fn for_more_pages(pages: u64, more: u64) -> u64 {
        Self::for_pages(pages.saturating_add(more)).wrapping_sub(Self::for_pages(pages))
    }

    /// The most pages that a map of `pages` can gain, of which only so many are `counted`.
    pub const fn pages_for(pages: u64, counted: u64) -> u64 {
        let mut more = counted.saturating_add(counted / FANOUT).saturating_add(3);
        while Self::for_more_pages(pages, more) > counted {
            more = more.wrapping_sub(1);
        }
        more
    }

    /// The units that a symlink's target of `len` bytes counts for. As on ext4, a short one comes with the inode.
    #[inline]
    const fn for_target(len: u64) -> u64 {
        match len {
            ..60 => 0,
            _ => len.div_ceil(QUOTA_UNIT),
        }
    }

    /// That of `inode`, whose extended attributes take `xattr_bytes`, unless it is the file system's own.
    #[inline]
    pub fn of(inode: &Inode, xattr_bytes: u32) -> Option<Self> {
        let text = match inode.kind {
            Kind::Directory => Self::for_names(inode.size),
            Kind::Symlink => Self::for_target(inode.size),
            _ => 0,
        };
        (!inode.features.is_uncharged()).then(|| Self {
            keys: Key::all_of(&inode.attrs),
            amounts: [
                sectors(
                    Kind::File,
                    Self::for_pages(inode.pages),
                    xattr_bytes,
                    inode.cell_bytes(),
                )
                .saturating_add(text),
                1,
            ],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_chunks_count_as_their_size_and_a_grant_covers_each_page() {
        for chunks in 2..=FANOUT {
            assert_eq!(
                Charge::for_pages(chunks * (FANOUT + 1) + 1),
                chunks * FANOUT
            );
        }
        for pages in 0..5000 {
            assert!(Charge::for_pages(pages + 1) - Charge::for_pages(pages) <= 1);
            assert!(Charge::for_pages(pages) >= pages - pages / 300);
            for counted in [0, 1, 511, 512, 1024, 100_000] {
                let more = Charge::pages_for(pages, counted);
                assert_eq!(Charge::for_more_pages(pages, more), counted);
                assert_eq!(Charge::for_more_pages(pages, more + 1), counted + 1);
            }
        }
    }
}
