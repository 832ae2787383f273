// SPDX-License-Identifier: GPL-2.0

//! A vault as the outer walk found it, and as a device. It needs no mount, so the outer volume may be
//! damaged, and it reaches only pages that the walk has given to the vault.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use pmfs_core::format::layout::{mark_offset, CHUNK_PAGES, FIRST_POOL_PAGE, PAGE};
use pmfs_core::{Damage, Drain, Error, Fence, Flush, Media, Offset, Page, PageIndex, Result, Run};

/// Some of a file's pages, as runs by the index of their first. No run passes the end of a chunk.
#[derive(Clone, Default)]
pub(crate) struct Extents(BTreeMap<u64, Run>);

impl Extents {
    /// Adds a page that comes after all so far.
    pub(crate) fn push(&mut self, PageIndex(index): PageIndex, page: Page) {
        match self.0.iter_mut().next_back() {
            Some((first, run))
                if (first + run.count, run.page + run.count) == (index, page)
                    && index % CHUNK_PAGES != 0 =>
            {
                run.count += 1
            }
            _ => _ = self.0.insert(index, Run { page, count: 1 }),
        }
    }

    /// The page at `index`, and those that follow it in its run.
    pub(crate) fn at(&self, index: u64) -> Option<Run> {
        let (first, run) = self.0.range(..=index).next_back()?;
        let skip = index - first;
        (skip < run.count).then(|| Run {
            page: run.page + skip,
            count: run.count - skip,
        })
    }

    /// Each page, with its index.
    pub(crate) fn pages(&self) -> impl Iterator<Item = (u64, Page)> + '_ {
        let runs = self.0.iter();
        runs.flat_map(|(&first, run)| (first..).zip(run.page.up_to(run.page + run.count)))
    }

    /// The chunks that it has any of.
    pub(crate) fn chunks(&self) -> impl DoubleEndedIterator<Item = u64> + '_ {
        self.0.keys().map(|index| index / CHUNK_PAGES)
    }

    /// The first page of `chunk`, if that is one whole chunk of the device.
    pub(crate) fn whole(&self, chunk: u64) -> Option<Page> {
        let run = self.at(chunk * CHUNK_PAGES)?;
        (run.count == CHUNK_PAGES && run.page.in_chunk() == 0).then_some(run.page)
    }

    /// The chunks that a vault of `size` bytes with these pages must have: also that of the root, and
    /// those with the marks of the others.
    pub(crate) fn needed(&self, size: u64) -> BTreeSet<u64> {
        let own = self
            .chunks()
            .filter(|chunk| chunk * CHUNK_PAGES * PAGE < size);
        let with_marks = |chunk| [chunk, mark_offset(Page::of_chunk(chunk)).page().chunk()];
        let own = own.chain([FIRST_POOL_PAGE.chunk()]);
        own.flat_map(with_marks).collect()
    }
}

/// Its holes read as zeros, and take no stores.
pub(crate) struct Vault<'a> {
    pub(crate) device: &'a dyn Media,
    pub(crate) extents: &'a Extents,
    pub(crate) size: u64,
}

impl Vault<'_> {
    /// Gives `visit` each piece of a range: its place on the device unless it is a hole, and in the range.
    fn each_piece(
        &self,
        (at, len): (Offset, u64),
        mut visit: impl FnMut(Option<Offset>, Range<usize>) -> Result,
    ) -> Result {
        if at.0.checked_add(len).is_none_or(|end| end > self.size) {
            return Err(Damage::Address.at(at));
        }
        let mut done = 0;
        while done < len {
            let here = at + done;
            let run = self.extents.at(here.page().0);
            let count = (run.map_or(1, |run| run.count) * PAGE - here.in_page()).min(len - done);
            let place = run.map(|run| run.page.start() + here.in_page());
            let visited = visit(place, done as usize..(done + count) as usize);
            visited.map_err(|error| match (error, place) {
                (Error::Io { at }, Some(place)) => Error::Io {
                    at: here + at.since(place),
                },
                _ => error,
            })?;
            done += count;
        }
        Ok(())
    }

    fn change(&self, range: (Offset, u64), put: impl Fn(Offset, Range<usize>) -> Result) -> Result {
        self.each_piece(range, |place, part| {
            put(place.ok_or(Damage::Address.at(range.0))?, part)
        })
    }
}

impl Media for Vault<'_> {
    fn size(&self) -> u64 {
        self.size
    }

    fn load(&self, at: Offset) -> Result<u64> {
        let mut bytes = [0; 8];
        self.read(at, &mut bytes)?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn store(&self, at: Offset, value: u64) -> Result {
        self.change((at, 8), |at, _| self.device.store(at, value))
    }

    fn read(&self, at: Offset, into: &mut [u8]) -> Result {
        self.each_piece((at, into.len() as u64), |place, part| {
            match place {
                Some(at) => self.device.read(at, &mut into[part])?,
                None => into[part].fill(0),
            }
            Ok(())
        })
    }

    fn write(&self, at: Offset, from: &[u8]) -> Result {
        self.change((at, from.len() as u64), |at, part| {
            self.device.write(at, &from[part])
        })
    }

    fn clear(&self, at: Offset, len: u64) -> Result {
        self.change((at, len), |at, part| {
            self.device.clear(at, part.len() as u64)
        })
    }

    fn stream(&self, at: Offset, from: &[u8]) -> Result {
        self.change((at, from.len() as u64), |at, part| {
            self.device.stream(at, &from[part])
        })
    }

    fn stream_zeros(&self, at: Offset, len: u64) -> Result {
        self.change((at, len), |at, part| {
            self.device.stream_zeros(at, part.len() as u64)
        })
    }

    fn flush(&self, name: Flush, at: Offset, len: u64) -> Result {
        self.change((at, len), |at, part| {
            self.device.flush(name, at, part.len() as u64)
        })
    }

    fn drain(&self, name: Drain) {
        self.device.drain(name);
    }

    fn fence(&self, name: Fence) -> Result {
        self.device.fence(name)
    }

    fn heal(&self, at: Offset, len: u64) -> Result {
        self.change((at, len), |at, part| {
            self.device.heal(at, part.len() as u64)
        })
    }
}
