// SPDX-License-Identifier: GPL-2.0

//! Reads and writes the data of files.
//!
//! Bytes past the end of a file are never trusted: they are zeroed when the size grows over them
//! and before their page is mapped. So a new page needs zeros only where it lies within the file
//! and the write does not cover it.

use super::context::Calls;
use super::ration::allocating_if;
use super::trim::prepare_growth;
use crate::base::{Drain, Error, Media, PageIndex, Platform, Result, Sink, Source, Time};
use crate::base::{CHUNK_PAGES, MAX_FILE_SIZE, PAGE};
use crate::device::Reader;
use crate::latest::{fill, Attempt, FileData, Handle, Hole, InodeRef, Latest, Locked};
use crate::space::Need;
use crate::structures::file_map::{self, Located};

/// The most pages that are copied for each hold of a file's lock.
pub(super) const PAGES_AT_ONCE: u64 = CHUNK_PAGES;

/// How many pages the `len` bytes from `pos` touch, up to [`PAGES_AT_ONCE`].
#[inline]
pub(super) fn pages_of(pos: u64, len: u64) -> u64 {
    (pos % PAGE)
        .saturating_add(len)
        .div_ceil(PAGE)
        .clamp(1, PAGES_AT_ONCE)
}

/// The part of a call's result that survives an error after `done` bytes.
fn partly(done: usize, error: Error) -> Result<usize> {
    if done == 0 {
        Err(error)
    } else {
        Ok(done)
    }
}

/// How a step of a write ended.
enum Wrote {
    All(usize),
    /// The source ran short.
    Short(usize),
    /// What lies between the end of the file and the write must first be made zeros.
    NotYet,
}

/// How many of `len` bytes from `pos` lie in the `pages` that start with its page.
#[inline(always)]
fn fitting(pos: u64, len: u64, pages: u64) -> usize {
    // There are from 1 to `PAGES_AT_ONCE`.
    len.min(pages.wrapping_mul(PAGE).wrapping_sub(pos % PAGE)) as usize
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Reads up to `len` bytes from `pos`. It stops at the end of the file, or when `sink` does.
    pub fn read(
        &self,
        file: &Handle<P>,
        pos: u64,
        len: usize,
        sink: &mut impl Sink<M>,
    ) -> Result<usize> {
        self.begin_read()?;
        let (file, mut done) = (file.file()?, 0usize);
        loop {
            let (pos, left) = (pos.saturating_add(done as u64), len.wrapping_sub(done));
            match read_some(self.latest.reader(), file, pos, left, sink) {
                Ok((count, more)) => {
                    done = done.wrapping_add(count);
                    if !more || done >= len || !P::may_continue() {
                        return Ok(done);
                    }
                }
                Err(error) => return partly(done, error),
            }
        }
    }

    /// Writes up to `len` bytes at `pos`, and with them sets the times to `now` if that is given.
    /// It stops when `source` does, and at the largest size.
    pub fn write(
        &self,
        file: &Handle<P>,
        pos: u64,
        len: usize,
        source: &mut impl Source<M>,
        now: Option<Time>,
    ) -> Result<usize> {
        let (file, may_wait) = (file.file()?, source.may_wait());
        let _one_writer = self.begin_writing(file, may_wait)?;
        if len > 0 && pos >= MAX_FILE_SIZE {
            return Err(Error::FileTooLarge);
        }
        // So no position below can wrap.
        let len = (len as u64).min(MAX_FILE_SIZE.saturating_sub(pos)) as usize;
        let (mut done, mut gap_is_clear) = (0, false);
        while done < len {
            let (at, left) = (pos.wrapping_add(done as u64), len.wrapping_sub(done));
            // Only once, or it could undo the later time of a store through a mapping.
            let now = now.filter(|_| done == 0);
            let step = allocating_if(self, may_wait, || {
                let mut locked = Locked::new(file);
                if locked.inode.trimming && !may_wait {
                    return Err(Error::WouldBlock.into());
                }
                if locked.inode.trimming || (at > locked.inode.size && !gap_is_clear) {
                    return Ok(Wrote::NotYet);
                }
                write_some(&self.latest, &mut locked, at, left as u64, source, now)
            });
            match step {
                Ok(Wrote::NotYet) => {
                    prepare_growth(self, file, at)?;
                    gap_is_clear = true;
                }
                Ok(Wrote::All(count)) if count == left || P::may_continue() => {
                    done = done.wrapping_add(count)
                }
                Ok(Wrote::All(count) | Wrote::Short(count)) => return Ok(done.wrapping_add(count)),
                Err(error) => return partly(done, error),
            }
        }
        Ok(done)
    }
}

/// Returns the bytes read from one extent, and whether more can follow.
#[inline]
fn read_some<M: Media, P: Platform>(
    device: &Reader<M, P>,
    file: &InodeRef<P>,
    pos: u64,
    len: usize,
    sink: &mut impl Sink<M>,
) -> Result<(usize, bool)> {
    let state = file.read();
    let left = state.inode.size.saturating_sub(pos).min(len as u64);
    if left == 0 {
        return Ok((0, false));
    }
    let (page, pages) = file_map::locate(
        device,
        state.map(),
        PageIndex::holding(pos),
        pages_of(pos, left),
    )?
    .pages();
    let want = fitting(pos, left, pages);
    let count = match page {
        Some(page) => device.copy_out(page.start() + pos % PAGE, want, sink)?,
        None => sink.zeros(want)?,
    };
    Ok((count.min(want), count == want && (want as u64) < left))
}

#[inline]
fn write_some<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    file: &mut Locked<'_, P>,
    pos: u64,
    len: u64,
    source: &mut impl Source<M>,
    now: Option<Time>,
) -> Attempt<Wrote> {
    let (data, size) = (FileData::of(latest), file.inode.size);
    let (index, skip) = (PageIndex::holding(pos), pos % PAGE);
    let end_after = |count: usize| pos.wrapping_add(count as u64);
    let (mut want, mut count) = (0, 0);

    let edit = match file_map::locate(latest.reader(), file.map(), index, pages_of(pos, len))? {
        Located::Pages(run) => {
            want = fitting(pos, len, run.count);
            let edit = match now {
                _ if end_after(want) > size => Some(latest.edit(file)?),
                Some(_) => Some(latest.edit_times(file)?),
                None => None,
            };
            count = data.copy_in(run.page.start() + skip, want, source)?;
            data.drain(Drain::Overwrite);
            edit
        }
        Located::Hole(spot) => {
            let (hole, place) = (
                Hole::new(index, spot)?,
                file.cached().placement(index, pos == size),
            );
            let take = || latest.allocator(Need::Growth).file_pages(place, hole.count);
            let (_, edit) = fill(latest, file, hole, take, |run| {
                let (start, first) = (run.page.start(), run.page.start() + skip);
                want = fitting(pos, len, run.count);
                count = data.copy_in(first, want, source)?;
                if count == 0 {
                    return Ok(0);
                }
                let end = first + count as u64;
                if skip > 0 {
                    data.zero(start, skip)?;
                }
                if end_after(count) < size && end.in_page() != 0 {
                    data.zero(end, end.left_in_page())?;
                }
                data.drain(Drain::NewData);
                Ok(end.since(start).div_ceil(PAGE))
            })?;
            Some(edit)
        }
    };

    if let Some(mut edit) = edit.filter(|_| count > 0) {
        edit.set_size(size.max(end_after(count)));
        edit.attrs().modified_if(now);
    }
    Ok(if count == want {
        Wrote::All(count)
    } else {
        Wrote::Short(count)
    })
}
