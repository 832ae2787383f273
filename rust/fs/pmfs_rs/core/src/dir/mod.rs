// SPDX-License-Identifier: GPL-2.0

//! Directories in the latest view: searching the list, and changing it.
//!
//! [`crate::format::entry`] describes the list. [`table`] keeps its sentinels in proportion, and
//! [`read`] serves lookups and listings.

pub(crate) mod read;
pub(crate) mod table;

use crate::device::Device;
use crate::file_map;
use crate::format::entry::{self, KEYS_PER_HASH, SENTINELS_PER_PAGE};
use crate::format::inode::{Inode, Root};
use crate::format::layout::{LINE, PAGE};
use crate::format::marks::Class;
use crate::format::word;
use crate::lease::{Cell, Lease};
use crate::queue::{Member, Splice};
use crate::space::Need;
use crate::{Damage, Error, Ino, Kind, Media, Platform, Result, Volume, MAX_NAME};

/// Stands for the key of what follows the last member.
const NO_KEY: u64 = u64::MAX;

/// A name that an entry may have, with its hash.
#[derive(Clone, Copy)]
pub(crate) struct Name<'a> {
    pub(crate) text: &'a [u8],
    hash: u64,
}

impl Name<'_> {
    /// The class of its entry's cell.
    #[inline]
    pub(crate) fn class(&self) -> Class {
        entry::class_for(self.text.len())
    }
}

/// Whether `text` can be shown as a name.
#[inline]
fn is_name(text: &[u8]) -> bool {
    const ONES: u64 = u64::MAX / 0xff;
    let has_zero = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7) != 0;
    let is_plain = |bytes: &[u8; 8]| {
        let word = u64::from_le_bytes(*bytes);
        !has_zero(word) && !has_zero(word ^ (ONES * u64::from(b'/')))
    };
    let Some(last) = text.last_chunk() else {
        return !matches!(text, b"" | b"." | b"..")
            && !text.iter().any(|&byte| byte == b'/' || byte == 0);
    };
    let mut rest = text;
    while let Some((word, later @ [_, ..])) = rest.split_first_chunk() {
        if !is_plain(word) {
            return false;
        }
        rest = later;
    }
    is_plain(last)
}

/// The place between two members of a list.
#[derive(Clone, Copy)]
pub(crate) struct Gap {
    prev: u64,
    next: u64,
    next_key: u64,
}

/// An entry that a search found.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    /// The gap before it.
    gap: Gap,
    pub(crate) ino: Ino,
    pub(crate) kind: Kind,
}

/// Where a name is, or would go.
#[derive(Clone, Copy)]
pub(crate) enum Search {
    Found(Found),
    /// The key is 0 if all the keys for the name's hash are taken.
    Absent {
        gap: Gap,
        key: u64,
    },
}

/// One directory's list.
#[derive(Clone, Copy)]
pub(crate) struct List<'a, M: Media, P: Platform> {
    device: &'a Device<M, P>,
    dir: Ino,
    table: Root,
    sentinels: u32,
}

impl<M: Media, P: Platform> List<'_, M, P> {
    /// The offset of sentinel `number`, where 0 is the head.
    #[inline(always)]
    fn sentinel(&self, number: u32) -> Result<u64> {
        let number = u64::from(number);
        if number == 0 {
            return Ok(self.dir.offset());
        }
        let page = file_map::page(self.device, self.table, number / SENTINELS_PER_PAGE)?;
        let page = page.ok_or(Damage::Index.at(self.dir.offset()))?;
        Ok(page * PAGE + number % SENTINELS_PER_PAGE * LINE)
    }

    /// The gap after the member at `at`, whose key is `key`. Keys must rise, so every walk ends.
    #[inline(always)]
    fn gap_after(&self, at: u64, key: u64) -> Result<Gap> {
        let next = self.device.latest_next(at)?;
        if next == 0 {
            return Ok(Gap {
                prev: at,
                next,
                next_key: NO_KEY,
            });
        }
        let next_key = self.device.key(next)?;
        if next_key <= key || next_key >= i64::MAX as u64 {
            return Err(Damage::Entry.at(next));
        }
        Ok(Gap {
            prev: at,
            next,
            next_key,
        })
    }

    /// The gap before the first member whose key is at least `key`.
    #[inline(always)]
    fn seek(&self, key: u64) -> Result<Gap> {
        let number = entry::sentinel_before(key.saturating_sub(1), self.sentinels);
        let (at, start_key) = (self.sentinel(number)?, entry::sentinel_key(number));
        if number != 0 && self.device.key(at)? != start_key {
            return Err(Damage::Index.at(at));
        }
        let mut gap = self.gap_after(at, start_key)?;
        while gap.next_key < key {
            gap = self.gap_after(gap.next, gap.next_key)?;
        }
        Ok(gap)
    }

    #[inline(always)]
    pub(crate) fn search(&self, name: Name<'_>) -> Result<Search> {
        let mut gap = self.seek(name.hash + 1)?;
        let (mut free_gap, mut free_key) = (gap, name.hash + 1);
        while gap.next_key < name.hash + KEYS_PER_HASH {
            if let Some((ino, kind)) = self.device.entry_named(gap.next, self.dir, name.text)? {
                return Ok(Search::Found(Found { gap, ino, kind }));
            }
            let taken = gap.next_key;
            gap = self.gap_after(gap.next, taken)?;
            if taken == free_key {
                (free_gap, free_key) = (gap, free_key + 2);
            }
        }
        let key = if free_key < name.hash + KEYS_PER_HASH {
            free_key
        } else {
            0
        };
        Ok(Search::Absent { gap: free_gap, key })
    }

    /// Finds `name`, which the caller knows as a name of `ino`.
    #[inline]
    pub(crate) fn expect(&self, name: Name<'_>, ino: Ino) -> Result<Found> {
        match self.search(name)? {
            Search::Found(found) if found.ino == ino => Ok(found),
            _ => Err(Error::NotFound),
        }
    }

    /// The splice that removes the entry for `name`.
    #[inline]
    pub(crate) fn removal(&self, name: Name<'_>, Found { gap, .. }: Found) -> Result<Splice> {
        let old = Member {
            at: gap.next,
            class: Some(name.class()),
        };
        let next = self.gap_after(gap.next, gap.next_key)?.next;
        Ok(Splice {
            prev: gap.prev,
            old: Some(old),
            new: None,
            next,
        })
    }
}

/// An entry that has been written, and the splice that would link it.
pub(crate) struct NewEntry<'a, M: Media, P: Platform> {
    cell: Lease<'a, M, P, Cell>,
    splice: Splice,
}

impl<M: Media, P: Platform> NewEntry<'_, M, P> {
    /// The caller has a place in the queue for the splice.
    #[inline]
    pub(crate) fn keep(self) -> Splice {
        self.cell.keep();
        self.splice
    }
}

impl Splice {
    /// Corrects a splice of an entry for the `earlier` one, which was planned on the same list
    /// and is made first. That one must add an entry.
    #[inline]
    pub(crate) fn after(mut self, earlier: &Self) -> Self {
        if let Some(own) = self.old {
            if earlier.next == own.at {
                self.prev = earlier.successor();
            }
            if earlier.prev == own.at {
                self.next = earlier.successor();
            }
        }
        self
    }
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// A name to look for.
    #[inline]
    pub(crate) fn name<'a>(&self, text: &'a [u8]) -> Result<Name<'a>> {
        if text.len() > MAX_NAME {
            return Err(Error::NameTooLong);
        }
        let key = self.device.superblock().hash_key.map(|half| half.get());
        Ok(Name {
            text,
            hash: entry::hash::<P>(key, text),
        })
    }

    /// A name to store.
    #[inline]
    pub(crate) fn new_name<'a>(&self, text: &'a [u8]) -> Result<Name<'a>> {
        let name = self.name(text)?;
        is_name(text).then_some(name).ok_or(Error::Invalid)
    }

    #[inline]
    pub(crate) fn list(&self, dir: Ino, inode: &Inode) -> List<'_, M, P> {
        List {
            device: &self.device,
            dir,
            table: inode.root,
            sentinels: inode.sentinels,
        }
    }

    /// Writes an entry for `name`, to go where `search` says: in a gap, or in place of the entry
    /// that has the name now.
    #[inline]
    pub(crate) fn new_entry(
        &self,
        list: &List<'_, M, P>,
        name: Name<'_>,
        search: Search,
        target: (Ino, Kind),
        need: Need,
    ) -> Result<NewEntry<'_, M, P>> {
        let (mut splice, key) = match search {
            Search::Found(found) => (list.removal(name, found)?, found.gap.next_key),
            Search::Absent { key: 0, .. } => return Err(Error::NoSpace),
            Search::Absent { gap, key } => (
                Splice {
                    prev: gap.prev,
                    old: None,
                    new: None,
                    next: gap.next,
                },
                key,
            ),
        };
        let cell = self.lease_cell(name.class(), need)?;
        let Cell { class, at } = cell.what;
        self.device
            .write_entry(at, list.dir, key, name.text, Some(target))?;
        splice.new = Some(Member {
            at,
            class: Some(class),
        });
        Ok(NewEntry { cell, splice })
    }

    /// The word for a latest link to `next`.
    #[inline]
    pub(crate) fn latest_link(&self, next: u64) -> u64 {
        word::in_epoch(self.device.epoch(), next / LINE)
    }

    /// Makes a queued splice in the latest view. The directory is locked and changing.
    #[inline]
    pub(crate) fn splice(&self, splice: &Splice) {
        if let Some(new) = splice.new {
            self.publish(new.at + entry::LATEST, self.latest_link(splice.next));
        }
        self.publish(
            splice.prev + entry::LATEST,
            self.latest_link(splice.successor()),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_hold_any_byte_but_two_at_any_place() {
        for (len, byte) in (3..26).flat_map(|len| (0..=255).map(move |byte| (len, byte))) {
            for at in 0..len {
                let mut text = vec![b'0'; len];
                text[at] = byte;
                assert_eq!(is_name(&text), byte != 0 && byte != b'/', "{text:?}");
            }
        }
    }
}
