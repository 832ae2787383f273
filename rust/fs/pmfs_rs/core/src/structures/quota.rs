// SPDX-License-Identifier: GPL-2.0

//! Reads the [table of quotas](crate::format::quota).

use super::file_map::{self, END};
use crate::base::{Damage, Error, Ino, Media, Offset, PageIndex, Platform, Quota, Result};
use crate::device::{Decode as _, Reader};
use crate::format::inode::{Inode, Root};
use crate::format::quota::{self, Key, Place, WORDS};

/// The table of quotas, as the consistent view has it.
pub struct QuotaTable<'a, M: Media, P: Platform> {
    device: &'a Reader<M, P>,
    ino: Ino,
    root: Root,
    pages: u64,
}

impl<'a, M: Media, P: Platform> QuotaTable<'a, M, P> {
    /// That of `device`. No batch may change its inode meanwhile.
    #[inline(never)]
    pub fn open(device: &'a Reader<M, P>) -> Result<Self> {
        let ino = device.superblock().quota_table().ok_or(Error::Invalid)?;
        let stored = device
            .inode(ino)?
            .filter(|it| it.links == 0 && it.inode.can_hold_quotas());
        Ok(Self::of(
            device,
            ino,
            &stored.ok_or(Damage::Quota.at(ino.offset()))?.inode,
        ))
    }

    /// That which `inode`, number `ino`, holds.
    pub fn of(device: &'a Reader<M, P>, ino: Ino, inode: &Inode) -> Self {
        Self {
            device,
            ino,
            root: inode.root,
            pages: inode.pages,
        }
    }

    pub(crate) fn damaged(&self) -> Error {
        Damage::Quota.at(self.ino.offset())
    }

    /// Where page `index` starts, if the table has it.
    pub(crate) fn page(&self, index: PageIndex) -> Result<Option<Offset>> {
        let spot = file_map::find(self.device, self.root, index, 1)?;
        Ok(spot.holds.written().map(|page| page.start()))
    }

    /// Gives `visit` each page, and where it starts.
    pub fn each_page(&self, mut visit: impl FnMut(PageIndex, Offset) -> Result) -> Result {
        let mut index = PageIndex(0);
        // Each page comes after at most one hole for each level of the map.
        for _ in 0..self.pages.saturating_add(1).saturating_mul(16) {
            if index >= END {
                return Ok(());
            }
            let spot = file_map::find_far(self.device, self.root, index, END.since(index))?;
            match spot.holds.written() {
                Some(page) => visit(index, page.start()).map(|()| index += 1)?,
                None => index += spot.count,
            }
        }
        Err(self.damaged())
    }

    pub(crate) fn value(&self, place: Place) -> Result<u64> {
        let word = self.device.load(place.at)?;
        place
            .unseal(self.device.salt(), word)
            .ok_or(Damage::Quota.at(place.at))
    }

    pub(crate) fn record(&self, place: Place) -> Result<(Key, Quota)> {
        let mut values = [0; WORDS];
        for (word, value) in (0..).zip(&mut values) {
            *value = self.value(place.word(word))?;
        }
        Ok(quota::decode(values))
    }

    /// Checks that page `index`, which starts at `start`, has its parent, and each of its words. Calls may store to
    /// them meanwhile.
    #[inline(never)]
    pub(crate) fn check_page(&self, index: PageIndex, start: Offset) -> Result {
        if let Some(parent) = quota::parent(index) {
            self.page(parent)?.ok_or(self.damaged())?;
        }
        Place::of_records(index, start).try_for_each(|place| {
            match self.record(place)?.0.is_possible() {
                true => Ok(()),
                false => Err(Damage::Quota.at(place.at)),
            }
        })
    }

    /// The first record on the path of `key` whose own key is `wanted`, or else the first page that the path lacks.
    pub(crate) fn search(
        &self,
        key: Key,
        mut wanted: impl FnMut(Key) -> bool,
    ) -> Result<Result<Place, PageIndex>> {
        for index in key.path::<P>(self.device.superblock()) {
            let Some(start) = self.page(index)? else {
                return Ok(Err(index));
            };
            for place in Place::of_records(index, start) {
                if wanted(Key(self.value(place)?)) {
                    return Ok(Ok(place));
                }
            }
        }
        Err(self.damaged())
    }

    /// The record of `key`, which must have one.
    #[inline(never)]
    pub(crate) fn find(&self, key: Key) -> Result<Place> {
        self.search(key, |found| found == key)?
            .map_err(|_| self.damaged())
    }
}
