// SPDX-License-Identifier: GPL-2.0

//! The pages of a device that are in memory. They stand where the CPU's cache does in the kernel:
//! a changed page may be written back at any time, and a fence writes back them all.

use std::collections::BTreeSet;
use std::io;

use pmfs_check::SECTOR;
use pmfs_core::format::layout::PAGE;
use rustc_hash::FxHashMap;
use rustix::io::Errno;

use super::raw::Raw;
use super::undo::Recorder;

pub const PAGE_BYTES: usize = PAGE as usize;
const SECTOR_BYTES: usize = SECTOR as usize;
/// Past this many unchanged pages, half are dropped: 1 GiB.
const MOST_CLEAN: usize = 1 << 18;
/// Past this many changed pages, they are written back: 32 MiB.
const MOST_DIRTY: usize = 1 << 13;
/// The most pages in one write.
const LONGEST_RUN: usize = 256;

pub struct Page {
    pub bytes: [u8; PAGE_BYTES],
    /// A bit for each sector that cannot be read. Its bytes here are zeros.
    pub bad: u8,
    /// The sectors that were bad, and that a write is about to cure or to prove dead.
    pub doubtful: u8,
}

/// The bits of the sectors that `len` bytes from `start` in a page touch.
pub fn sectors(start: usize, len: usize) -> u8 {
    let below = |sector: usize| ((1u16 << sector) - 1) as u8;
    below((start + len).div_ceil(SECTOR_BYTES)) & !below(start / SECTOR_BYTES)
}

/// Whether `error` speaks of the medium, and not of the request or the machine.
pub fn is_bad_sector(error: &io::Error) -> bool {
    let media = [Errno::IO, Errno::NODATA, Errno::ILSEQ, Errno::HWPOISON];
    Errno::from_io_error(error).is_some_and(|errno| media.contains(&errno))
}

impl Page {
    fn blank() -> Box<Self> {
        Box::new(Self {
            bytes: [0; PAGE_BYTES],
            bad: 0,
            doubtful: 0,
        })
    }

    /// Reads page `number`, a sector at a time if it fails as a whole.
    pub fn read(raw: &Raw, number: u64) -> io::Result<Box<Self>> {
        let mut page = Self::blank();
        match raw.read(number * PAGE, &mut page.bytes) {
            Err(error) if is_bad_sector(&error) => {}
            result => return result.map(|()| page),
        }
        for (index, sector) in (0..).zip(page.bytes.chunks_mut(SECTOR_BYTES)) {
            // A device with larger sectors refuses this read, and has lost the whole page.
            if raw.read(number * PAGE + index * SECTOR, sector).is_err() {
                sector.fill(0);
                page.bad |= 1 << index;
            }
        }
        Ok(page)
    }

    fn is_sound(&self) -> bool {
        self.bad | self.doubtful == 0
    }

    /// Writes the sectors that are not bad. The others must go on failing, or lost data would
    /// pass for zeros. A doubtful sector that refuses the write is bad again.
    pub fn write(&mut self, raw: &Raw, number: u64) -> io::Result<()> {
        if self.is_sound() {
            return raw.write(number * PAGE, &self.bytes);
        }
        let doubtful = std::mem::take(&mut self.doubtful);
        for index in 0..PAGE_BYTES / SECTOR_BYTES {
            let (bit, start) = (1 << index, index * SECTOR_BYTES);
            let sector = &mut self.bytes[start..][..SECTOR_BYTES];
            match (self.bad & bit == 0).then(|| raw.write(number * PAGE + start as u64, sector)) {
                Some(Err(error)) if error.kind() == io::ErrorKind::InvalidInput => {
                    // The device's sectors are as large as the page.
                    return raw.write(number * PAGE, &self.bytes);
                }
                Some(Err(error)) if doubtful & bit != 0 && is_bad_sector(&error) => {
                    sector.fill(0);
                    self.bad |= bit;
                }
                result => result.unwrap_or(Ok(()))?,
            }
        }
        Ok(())
    }
}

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
        if self.pages.len() - self.dirty.len() > MOST_CLEAN {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_touches_the_sectors_that_hold_its_bytes() {
        assert_eq!(sectors(0, PAGE_BYTES), 0xff);
        assert_eq!(sectors(504, 8), 0b1);
        assert_eq!(sectors(511, 2), 0b11);
        assert_eq!(sectors(PAGE_BYTES - 1, 1), 0x80);
    }
}
