// SPDX-License-Identifier: GPL-2.0

//! The contents of files and symlinks.

use pmfs_core::{Attrs, ExtentKind, Media, PageIndex, Platform, Sink, Source, MAX_TARGET};

use crate::error::{Error, Result};
use crate::files::{now, Open, PROTECTED};

/// The kinds of `fallocate`.
#[derive(Clone, Copy, Debug)]
pub enum Allocation {
    /// Gives pages to the holes.
    Fill {
        /// The file does not grow.
        keep_size: bool,
    },
    /// The same, and all of the range reads as zeros.
    Zero {
        /// The file does not grow.
        keep_size: bool,
    },
    /// Makes a hole.
    Punch,
}

/// What `lseek` looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sought {
    /// `SEEK_DATA`.
    Data,
    /// `SEEK_HOLE`.
    Hole,
}

impl<M: Media, P: Platform> Open<'_, M, P> {
    /// Reads up to `len` bytes from `pos`.
    pub fn read(&self, pos: u64, len: usize, sink: &mut impl Sink<M>) -> Result<usize> {
        let count = self.volume().read(self, pos, len, sink)?;
        self.accessed();
        Ok(count)
    }

    /// Decides on opening it for writing, with `O_APPEND` if `appends`. Tells whether the writer
    /// may also map it.
    pub fn admit_writer(&self, appends: bool) -> Result<bool> {
        let stat = self.unless(if appends { Attrs::IMMUTABLE } else { PROTECTED })?;
        Ok(stat.attrs.flags & Attrs::APPEND == 0)
    }

    /// Writes up to `len` bytes at `pos`.
    pub fn write(&self, pos: u64, len: usize, source: &mut impl Source<M>) -> Result<usize> {
        let stat = self.unless(Attrs::IMMUTABLE)?;
        if stat.attrs.flags & Attrs::APPEND != 0 && pos != stat.size {
            return Err(Error::Forbidden);
        }
        let count = self.volume().write(self, pos, len, source, Some(now()))?;
        self.changed(stat.attrs.flags).map(|()| count)
    }

    /// `fallocate`.
    pub fn allocate(&self, what: Allocation, pos: u64, len: u64) -> Result {
        let only_adds = matches!(what, Allocation::Fill { .. });
        let stat = self.unless(if only_adds {
            Attrs::IMMUTABLE
        } else {
            PROTECTED
        })?;
        match what {
            Allocation::Fill { keep_size } => {
                self.volume().allocate(self, pos, len, keep_size, now())
            }
            Allocation::Zero { keep_size } => {
                self.volume().zero_range(self, pos, len, keep_size, now())
            }
            Allocation::Punch => self.volume().punch(self, pos, len, now()),
        }?;
        self.changed(stat.attrs.flags)
    }

    /// The first place from `pos` on that is what is `sought`. The end of the file is a hole.
    pub fn seek(&self, mut pos: u64, sought: Sought) -> Result<u64> {
        let size = self.stat().size;
        if pos >= size {
            return Err(Error::PastEnd);
        }
        while pos < size {
            let index = PageIndex::holding(pos);
            let run = self.volume().longest_extent(
                self,
                index,
                PageIndex::not_before(size).since(index),
            )?;
            if (run.kind == ExtentKind::Zeros) == (sought == Sought::Hole) {
                return Ok(pos);
            }
            pos = (index + run.pages).position();
        }
        (sought == Sought::Hole)
            .then_some(size)
            .ok_or(Error::PastEnd)
    }

    /// A symlink's target.
    pub fn target(&self) -> Result<Vec<u8>> {
        let mut target = vec![0; MAX_TARGET];
        let len = self.volume().read_link(self, &mut target)?;
        target.truncate(len);
        self.accessed();
        Ok(target)
    }
}
