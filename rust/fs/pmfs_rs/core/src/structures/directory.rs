// SPDX-License-Identifier: GPL-2.0

//! Searches a directory's latest list, which [`crate::format::entry`] describes.

use super::file_map;
use super::name::{is_name, Name};
use crate::base::{Damage, Error, Ino, Kind, Offset, Result};
use crate::device::Decode;
use crate::format::entry::{self, sentinel_key, Entry, KEYS_PER_HASH};
use crate::format::inode::Root;
use crate::format::marks::Class;

/// Stands for the key of what follows the last member.
const NO_KEY: u64 = u64::MAX;

/// Each sentinel's key is a multiple of this.
const LEAST_SENTINEL_KEY: u64 = sentinel_key(1 << 31);

/// The place between two members of a list.
#[derive(Clone, Copy)]
pub(crate) struct Gap {
    pub(crate) prev: Offset,
    pub(crate) next: Offset,
    pub(crate) next_key: u64,
}

impl Gap {
    #[inline]
    pub(crate) fn is_end(&self) -> bool {
        self.next_key == NO_KEY
    }
}

/// An entry that a search found.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    /// The gap before it.
    pub(crate) gap: Gap,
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

/// A member of a directory's list.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Member {
    pub(crate) at: Offset,
    /// The class of its cell. A sentinel has none.
    pub(crate) class: Option<Class>,
}

/// In a directory's latest list, what lay between `prev` and `next` was `old` and is now `new`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Splice {
    pub(crate) prev: Offset,
    pub(crate) old: Option<Member>,
    pub(crate) new: Option<Member>,
    pub(crate) next: Offset,
}

impl Splice {
    /// The one that puts `new` into `gap`.
    #[inline]
    pub(crate) fn insertion(gap: Gap, new: Option<Member>) -> Self {
        Self {
            prev: gap.prev,
            old: None,
            new,
            next: gap.next,
        }
    }

    /// What now follows `prev`.
    #[inline]
    pub(crate) fn successor(&self) -> Offset {
        self.new.map_or(self.next, |new| new.at)
    }

    /// Corrects a splice of an entry for the `earlier` one, which was planned on the same list
    /// and is made first. That one must add an entry.
    #[inline]
    pub(crate) fn follow(&mut self, earlier: &Self) {
        if let Some(own) = self.old {
            if earlier.next == own.at {
                self.prev = earlier.successor();
            }
            if earlier.prev == own.at {
                self.next = earlier.successor();
            }
        }
    }
}

/// One directory's list.
pub(crate) struct List<'a, D: Decode> {
    pub(crate) device: &'a D,
    pub(crate) dir: Ino,
    pub(crate) table: Root,
    pub(crate) sentinels: u32,
}

impl<D: Decode> List<'_, D> {
    /// The same list, read in another way.
    #[inline(always)]
    pub(crate) fn through<'a, E: Decode>(&self, device: &'a E) -> List<'a, E> {
        List {
            device,
            dir: self.dir,
            table: self.table,
            sentinels: self.sentinels,
        }
    }

    /// Where sentinel `number` lies. The head counts as number 0.
    #[inline(always)]
    pub(crate) fn sentinel(&self, number: u32) -> Result<Offset> {
        if number == 0 {
            return Ok(self.dir.offset());
        }
        let (index, skip) = entry::sentinel_place(number);
        let page = file_map::page(self.device, self.table, index)?;
        Ok(page.ok_or(Damage::Table.at(self.dir.offset()))?.start() + skip)
    }

    /// The gap after the member at `at`, whose key is `key`. Keys must rise, so every walk ends.
    #[inline(always)]
    fn gap_after(&self, at: Offset, key: u64) -> Result<Gap> {
        let next = self.device.latest_next(at)?;
        if next.is_none() {
            return Ok(Gap {
                prev: at,
                next,
                next_key: NO_KEY,
            });
        }
        let next_key = self.device.key(next)?;
        // One comparison does for two: plus one, a key of `i64::MAX` or more is not positive.
        if next_key.wrapping_add(1) as i64 <= key.wrapping_add(1) as i64 {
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
    pub(crate) fn seek(&self, key: u64) -> Result<Gap> {
        self.seek_past(key).map(|(_, gap)| gap)
    }

    /// Like [`seek`](Self::seek), for a listing. One that goes on where it stopped has checked the
    /// member before the gap, whose key may otherwise be too low by damage.
    pub(crate) fn resume(&self, key: u64) -> Result<Gap> {
        let (passed, gap) = self.seek_past(key)?;
        if passed.wrapping_add(1) != key {
            self.check_member(gap.prev)?;
        }
        // No member has so low a key, and those that follow have higher ones.
        match gap.next_key > KEYS_PER_HASH {
            true => Ok(gap),
            false => Err(Damage::Entry.at(gap.next)),
        }
    }

    #[inline(always)]
    fn check_member(&self, at: Offset) -> Result {
        match at == self.dir.offset() {
            true => Ok(()),
            false => self
                .device
                .rarely(|reader| reader.check_entry(at, self.dir)),
        }
    }

    /// Makes sure that no damaged key hides a name with `hash` at `gap`, which follows the key
    /// `passed`. A checksum would be dear, and is needed only for a key that is one bit off: any
    /// other damage breaks the seal of the next link, or the order of the keys.
    #[inline(always)]
    fn check_absent(&self, hash: u64, passed: u64, gap: &Gap) -> Result {
        let is_near = |key: u64| {
            let differs = (key ^ hash) / KEYS_PER_HASH;
            differs & differs.wrapping_sub(1) == 0
        };
        if is_near(passed) {
            self.check_member(gap.prev)?;
        }
        match !gap.is_end() && is_near(gap.next_key) {
            true => self.check_member(gap.next),
            false => self.look_ahead(gap),
        }
    }

    /// Checks the link and the order of the keys one member past `gap`.
    #[inline(always)]
    fn look_ahead(&self, gap: &Gap) -> Result {
        match gap.is_end() {
            true => Ok(()),
            false => self.gap_after(gap.next, gap.next_key).map(drop),
        }
    }

    /// Makes sure that a new member with `key` would hide no name at `gap`, which follows the key
    /// `before`. It would if a flipped bit had taken the key of that name past its own, which few
    /// bits can do.
    #[inline(always)]
    fn check_insertion(&self, before: u64, gap: &Gap, key: u64) -> Result {
        let bits_up_to = |most: u64| u64::MAX >> (most | 1).leading_zeros();
        // The bits of the name's key `from` whose weight reaches past `key`, but not past `far`.
        let suspects = |from: u64, far: u64| match from % 2 {
            1 => bits_up_to(from.abs_diff(far)) & !bits_up_to(from.abs_diff(key)),
            _ => 0,
        };
        if !before & suspects(before, gap.next_key) != 0 {
            self.check_member(gap.prev)?;
        }
        match !gap.is_end() && gap.next_key & suspects(gap.next_key, before) != 0 {
            true => self.check_member(gap.next),
            false => Ok(()),
        }
    }

    /// The gap for a new sentinel with `key`.
    #[inline]
    pub(crate) fn seek_to_insert(&self, key: u64) -> Result<Gap> {
        let (passed, gap) = self.seek_past(key)?;
        self.look_ahead(&gap)?;
        self.check_insertion(passed, &gap, key).map(|()| gap)
    }

    /// Like [`search`](Self::search), for a caller that adds the name if it is absent.
    #[inline(always)]
    pub(crate) fn search_to_insert(&self, name: Name<'_>) -> Result<Search> {
        let (passed, search) = self.search_past(name)?;
        if let Search::Absent { gap, .. } = &search {
            self.check_insertion(passed, gap, name.hash | 1)?;
        }
        Ok(search)
    }

    /// That gap, and the key before it.
    #[inline(always)]
    fn seek_past(&self, key: u64) -> Result<(u64, Gap)> {
        let (number, start_key) = entry::sentinel_before(key.saturating_sub(1), self.sentinels);
        let at = self.sentinel(number)?;
        if number != 0 && self.device.key(at)? != start_key {
            return Err(Damage::Table.at(at));
        }
        let (mut passed, mut gap) = (start_key, self.gap_after(at, start_key)?);
        while gap.next_key < key {
            passed = gap.next_key;
            gap = self.gap_after(gap.next, passed)?;
        }
        Ok((passed, gap))
    }

    #[inline(always)]
    pub(crate) fn search(&self, name: Name<'_>) -> Result<Search> {
        self.search_past(name).map(|(_, search)| search)
    }

    /// Where `name` is or would go, and if it is absent the key before that gap.
    #[inline(always)]
    fn search_past(&self, name: Name<'_>) -> Result<(u64, Search)> {
        // A hash has 63 bits.
        let (first, end) = (name.hash | 1, name.hash.wrapping_add(KEYS_PER_HASH));
        let (passed, gap) = self.seek_past(first)?;
        if gap.next_key >= end {
            self.check_absent(name.hash, passed, &gap)?;
            return Ok((passed, Search::Absent { gap, key: first }));
        }
        match self.device.entry_named(gap.next, self.dir, name.text)? {
            Some((ino, kind)) => Ok((passed, Search::Found(Found { gap, ino, kind }))),
            // Taken apart, or the call's result would keep the others in memory too.
            None => match self
                .device
                .rarely(|reader| self.through(reader).search_collisions(name, passed, gap))?
            {
                (passed, Search::Found(found)) => Ok((passed, Search::Found(found))),
                (passed, Search::Absent { gap, key }) => Ok((passed, Search::Absent { gap, key })),
            },
        }
    }

    /// Goes on past the member after `gap`, which is another name with the hash of `name`.
    #[cold]
    #[inline(never)]
    fn search_collisions(
        &self,
        name: Name<'_>,
        mut passed: u64,
        mut gap: Gap,
    ) -> Result<(u64, Search)> {
        let end = name.hash.wrapping_add(KEYS_PER_HASH);
        let (mut free_gap, mut free_key) = (gap, name.hash | 1);
        loop {
            let taken = gap.next_key;
            gap = self.gap_after(gap.next, taken)?;
            if taken == free_key {
                (passed, free_gap, free_key) = (taken, gap, free_key.wrapping_add(2));
            }
            if gap.next_key >= end {
                let key = if free_key < end { free_key } else { 0 };
                return Ok((passed, Search::Absent { gap: free_gap, key }));
            }
            if let Some((ino, kind)) = self.device.entry_named(gap.next, self.dir, name.text)? {
                return Ok((passed, Search::Found(Found { gap, ino, kind })));
            }
        }
    }

    /// Finds `name`, which the caller knows as a name of `ino`.
    #[inline]
    pub(crate) fn expect(&self, name: Name<'_>, ino: Ino) -> Result<Found> {
        match self.search(name)? {
            Search::Found(found) if found.ino == ino => Ok(found),
            _ => Err(Error::NotFound),
        }
    }

    /// The splice that removes the member after `gap`, whose cell has `class`.
    #[inline]
    pub(crate) fn removal(&self, gap: Gap, class: Option<Class>) -> Result<Splice> {
        Ok(Splice {
            prev: gap.prev,
            old: Some(Member {
                at: gap.next,
                class,
            }),
            new: None,
            next: self.gap_after(gap.next, gap.next_key)?.next,
        })
    }

    /// Reads the member after `gap`. Returns what it names, unless it is a sentinel, and the gap
    /// after it.
    #[inline(always)]
    pub(crate) fn step(&self, gap: &Gap, entry: &mut Entry) -> Result<(Option<(Ino, Kind)>, Gap)> {
        let mut target = None;
        if gap.next_key % 2 == 1 {
            self.device.entry(gap.next, self.dir, entry)?;
            if !is_name(entry.name()) {
                return Err(Damage::Entry.at(gap.next));
            }
            target = Some(entry.target().ok_or(Damage::Entry.at(gap.next))?);
        } else if gap.next_key % LEAST_SENTINEL_KEY != 0 {
            return Err(Damage::Entry.at(gap.next));
        }
        Ok((target, self.gap_after(gap.next, gap.next_key)?))
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros as _;

    use super::*;
    use crate::base::{LINE, PAGE};
    use crate::device::{Device, Reader};
    use crate::format::layout::{FIRST_POOL_PAGE, MIN_PAGES};
    use crate::format::superblock::Superblock;
    use crate::host::{Host, Memory};

    const DIR: Ino = Ino::from_offset(FIRST_POOL_PAGE.start());
    const HASH: u64 = 0x1234_5678;

    /// Where the member with this `index` lies. The head is number 0.
    fn place(index: usize) -> Offset {
        DIR.offset() + index as u64 * LINE
    }

    /// A list with a name for each of `keys`, which is that key in decimal.
    fn with_list(keys: &[u64], look: impl FnOnce(List<'_, Reader<Memory, Host>>)) {
        let mut superblock = Superblock::new_zeroed();
        superblock.pages = MIN_PAGES.into();
        // No latest link belongs to the epoch 0.
        let device = Device::as_is(Memory::new(MIN_PAGES * PAGE, 0xff), superblock);
        for (index, &key) in keys.iter().enumerate() {
            let (at, name) = (place(index + 1), key.to_string());
            let target = Some((DIR, Kind::File));
            device
                .write_entry(at, DIR, key, name.as_bytes(), target)
                .unwrap();
            device.store_sealed(place(index), at.line()).unwrap();
        }
        device.store_sealed(place(keys.len()), 0).unwrap();
        look(List {
            device: &*device,
            dir: DIR,
            table: Root::default(),
            sentinels: 0,
        });
    }

    #[test]
    fn names_of_one_hash_are_told_apart_and_a_new_one_gets_the_lowest_free_key() {
        let all = [1, 3, 5, 7].map(|low| HASH + low);
        for set in 0..16 {
            let taken = Vec::from_iter((0..4).filter(|n| (set >> n) & 1 != 0).map(|n| all[n]));
            let keys = [&[HASH - 1], &taken[..], &[HASH + 9]].concat();
            with_list(&keys, |list| {
                let search = |text: &[u8]| list.search_past(Name { text, hash: HASH }).unwrap();
                for (index, key) in (2..).zip(&taken) {
                    let (_, found) = search(key.to_string().as_bytes());
                    assert!(matches!(found, Search::Found(it) if it.gap.next == place(index)));
                }
                let (passed, Search::Absent { gap, key }) = search(b"new") else {
                    panic!("{keys:?} has no such name");
                };
                let free = all.into_iter().find(|key| !taken.contains(key));
                assert_eq!(key, free.unwrap_or(0));
                let before = keys.partition_point(|&it| it < free.unwrap_or(HASH + 8));
                assert_eq!((passed, gap.prev), (keys[before - 1], place(before)));
            });
        }
    }

    #[test]
    fn a_key_must_rise_and_stay_below_the_highest_position() {
        const LIMIT: u64 = i64::MAX as u64;
        for next in [
            0,
            8,
            9,
            10,
            LIMIT - 1,
            LIMIT,
            LIMIT + 1,
            u64::MAX - 1,
            u64::MAX,
        ] {
            with_list(&[9, next], |list| {
                let is_sound = list.gap_after(place(1), 9).is_ok();
                assert_eq!(is_sound, (10..LIMIT).contains(&next), "{next:#x}");
            });
        }
    }
}
