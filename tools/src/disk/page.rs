// SPDX-License-Identifier: GPL-2.0

//! One page of a device, with the sectors of it that cannot be read.

use std::io;
use std::ops::Range;

use pmfs_check::SECTOR;
use pmfs_core::format::layout::PAGE;
use rustix::io::Errno;

use super::raw::Raw;

pub const PAGE_BYTES: usize = PAGE as usize;
const SECTOR_BYTES: usize = SECTOR as usize;

/// Splits `len` bytes from `at` by page: its number, the start in it, and the part of the whole.
pub fn pieces(at: u64, len: usize) -> impl Iterator<Item = (u64, usize, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let here = at + done as u64;
        let start = (here % PAGE) as usize;
        let part = done..len.min(done + PAGE_BYTES - start);
        done = part.end;
        (!part.is_empty()).then_some((here / PAGE, start, part))
    })
}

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
    pub fn blank() -> Box<Self> {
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

    pub fn is_sound(&self) -> bool {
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
