// SPDX-License-Identifier: GPL-2.0

//! The pages of a device that are in memory. They stand where the CPU's cache does in the kernel:
//! a changed page may be written back at any time, and a fence writes back them all.

use std::collections::BTreeSet;
use std::io;

use pmfs_core::format::layout::PAGE;
use rustc_hash::FxHashMap;
use rustix::io::Errno;

use super::page::{sectors, Page};
use super::raw::Raw;
use super::undo_file::Recorder;

/// Past this many unchanged pages, half are dropped: 1 GiB.
const MOST_CLEAN: usize = 1 << 18;
/// The same for a cache that is frugal: 4 MiB.
const FRUGAL_CLEAN: usize = 1 << 10;
/// Past this many changed pages, they are written back: 32 MiB.
const MOST_DIRTY: usize = 1 << 13;
/// The most pages in one write.
const LONGEST_RUN: usize = 256;

#[derive(Default)]
pub struct Cache {
    pages: FxHashMap<u64, Box<Page>>,
    dirty: BTreeSet<u64>,
    /// Something has been written since the last sync.
    unsynced: bool,
    /// Changes reach the device. Otherwise they stay here.
    writes_back: bool,
    /// Going on past a sector that can be neither read nor written beats stopping.
    pub steps_over_dead_sectors: bool,
    /// Memory must not grow with the number of files.
    pub is_frugal: bool,
    pub undo: Option<Recorder>,
    /// These pages are not written back. While there are any, a sync has nothing to order.
    pub withheld: BTreeSet<u64>,
}

impl Cache {
    pub fn new(writes_back: bool) -> Self {
        Self {
            writes_back,
            ..Self::default()
        }
    }

    pub fn holds(&self, number: u64) -> bool {
        self.pages.contains_key(&number)
    }

    /// Drops every page, changed or not.
    pub fn forget_all(&mut self) {
        self.pages.clear();
        self.dirty.clear();
    }

    pub fn page(&mut self, raw: &Raw, number: u64) -> io::Result<&mut Page> {
        let most = if self.is_frugal {
            FRUGAL_CLEAN.max(self.dirty.len())
        } else {
            MOST_CLEAN
        };
        if self.pages.len() - self.dirty.len() > most {
            let mut keep = false;
            self.pages.retain(|number, _| {
                keep = !keep;
                keep || self.dirty.contains(number)
            });
        }
        Ok(match self.pages.entry(number) {
            std::collections::hash_map::Entry::Occupied(page) => page.into_mut(),
            std::collections::hash_map::Entry::Vacant(room) => {
                room.insert(Page::read(raw, number)?)
            }
        })
    }

    /// Puts `bytes` at `start` in page `number`. A bad sector that they touch is zeros otherwise.
    pub fn change(&mut self, raw: &Raw, number: u64, start: usize, bytes: &[u8]) -> io::Result<()> {
        let page = self.page(raw, number)?;
        let (room, touched) = (
            &mut page.bytes[start..][..bytes.len()],
            sectors(start, bytes.len()),
        );
        // Writing nothing new keeps an image sparse, and a sound device untouched.
        if room == bytes && page.bad & touched == 0 {
            return Ok(());
        }
        room.copy_from_slice(bytes);
        page.doubtful |= page.bad & touched;
        page.bad &= !touched;
        self.soil(raw, number)
    }

    /// Replaces page `number` without reading it.
    pub fn replace(&mut self, raw: &Raw, number: u64, bytes: &[u8]) -> io::Result<()> {
        let mut page = Page::blank();
        page.bytes.copy_from_slice(bytes);
        self.pages.insert(number, page);
        self.soil(raw, number)
    }

    fn soil(&mut self, raw: &Raw, number: u64) -> io::Result<()> {
        self.dirty.insert(number);
        if self.writes_back && self.dirty.len() > MOST_DIRTY {
            // So much is file data, which will not be read again.
            let written = &self.dirty - &self.withheld;
            self.write_back(raw)?;
            written
                .iter()
                .for_each(|number| _ = self.pages.remove(number));
        }
        Ok(())
    }

    fn write_back(&mut self, raw: &Raw) -> io::Result<()> {
        if let Some(undo) = &mut self.undo {
            undo.save(raw, &self.dirty)?;
        }
        let dirty: Vec<u64> = self.dirty.difference(&self.withheld).copied().collect();
        let whole = |number: &u64| self.pages[number].is_sound();
        let runs = dirty.chunk_by(|a, b| a + 1 == *b && whole(a) && whole(b));
        let runs: Vec<&[u64]> = runs.flat_map(|run| run.chunks(LONGEST_RUN)).collect();
        for run in runs {
            self.unsynced = true;
            if let [number] = *run {
                let page = self.page(raw, number)?;
                let bad = page.bad;
                page.write(raw, number)?;
                if page.bad != bad && !self.steps_over_dead_sectors {
                    return Err(Errno::IO.into());
                }
            } else {
                let pages: Vec<&[u8]> = run.iter().map(|n| &self.pages[n].bytes[..]).collect();
                raw.write(run[0] * PAGE, &pages.concat())?;
            }
        }
        self.dirty.retain(|number| self.withheld.contains(number));
        Ok(())
    }

    /// Makes every change so far durable.
    pub fn sync(&mut self, raw: &Raw) -> io::Result<()> {
        if !self.withheld.is_empty() {
            return Ok(());
        }
        if self.writes_back {
            self.write_back(raw)?;
        }
        // Even after a direct write, only this sends the device its flush.
        if std::mem::take(&mut self.unsynced) {
            raw.sync()?;
        }
        Ok(())
    }
}
