// SPDX-License-Identifier: GPL-2.0

//! Reads and writes the data of files.
//!
//! Bytes past the end of a file are never trusted: they are zeroed when the size grows over them
//! and before their page is mapped. So a new page needs zeros only where it lies within the file
//! and the write does not cover it.

use super::context::Calls;
use super::ration::allocating_if;
use super::trim::prepare_growth;
use crate::base::{
    Attrs, Drain, Error, Media, Offset, PageIndex, Platform, Result, Run, Sink, Source, Time,
};
use crate::base::{CHUNK_PAGES, MAX_FILE_SIZE, PAGE};
use crate::device::Reader;
use crate::format::marks::Class;
use crate::format::slot::Form;
use crate::latest::{fill, move_to_cell, move_to_page, ripen};
use crate::latest::{Attempt, Edit, FileData, Handle, Hole, InodeRef, Latest, Locked};
use crate::space::Need;
use crate::structures::file_map::{self, Located, Spot};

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
    /// It needs new space, and the file has an extent hint.
    Hinted,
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
        let file = file.file()?;
        let _one_writer = self.begin_writing(file, source.may_wait())?;
        self.write_from(file, (pos, len), 0, source, now)
    }

    /// Writes all of `bytes`, which fit a cell, to a file that is empty. The caller keeps other writers off.
    #[inline(never)]
    pub(super) fn write_apart(
        &self,
        file: &InodeRef<P>,
        bytes: &[u8],
        now: Option<Time>,
    ) -> Result {
        self.write_alone(file, (0, bytes.len()), &mut { bytes }, now)
            .map(drop)
    }

    /// [`write`](Self::write), for a caller that keeps other writers off. It ignores any extent hint.
    #[inline(always)]
    pub(super) fn write_alone(
        &self,
        file: &InodeRef<P>,
        bytes: (u64, usize),
        source: &mut impl Source<M>,
        now: Option<Time>,
    ) -> Result<usize> {
        self.write_from(file, bytes, u64::MAX, source, now)
    }

    /// The same, but it follows the hint from the position `hinted_to` on.
    #[inline(always)]
    fn write_from(
        &self,
        file: &InodeRef<P>,
        (pos, len): (u64, usize),
        mut hinted_to: u64,
        source: &mut impl Source<M>,
        now: Option<Time>,
    ) -> Result<usize> {
        let may_wait = source.may_wait();
        if len > 0 && pos >= MAX_FILE_SIZE {
            return Err(Error::FileTooLarge);
        }
        // So no position below can wrap.
        let len = (len as u64).min(MAX_FILE_SIZE.saturating_sub(pos)) as usize;
        if !self.latest.reader().is_quick() && pos < file.read().inode.size {
            self.expose(file, may_wait)?;
        }
        let (mut done, mut gap_is_clear) = (0, false);
        while done < len {
            let (at, mut left) = (pos.wrapping_add(done as u64), len.wrapping_sub(done));
            if self.latest.shares(file) {
                match self.unshare_start(file, &(at..at.wrapping_add(left as u64)), may_wait) {
                    Ok(end) => left = end.wrapping_sub(at) as usize,
                    Err(error) => return partly(done, error),
                }
            }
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
                let bytes = (at, left as u64);
                write_some(&self.latest, &mut locked, bytes, hinted_to, source, now)
            });
            match step {
                Ok(Wrote::NotYet) => {
                    prepare_growth(self, file, at)?;
                    gap_is_clear = true;
                }
                Ok(Wrote::Hinted) if !may_wait => return partly(done, Error::WouldBlock),
                Ok(Wrote::Hinted) => {
                    match self.hint_write(file, at..pos.wrapping_add(len as u64)) {
                        // A cell may have moved to a page, which has more of the gap.
                        Ok(end) => (hinted_to, gap_is_clear) = (end, false),
                        Err(error) => return partly(done, error),
                    }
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
    let in_cell = state.inode.cell().filter(|cell| pos < cell.class.size());
    let (at, want) = if let Some(cell) = in_cell {
        (
            Some(cell.at + pos),
            left.min(cell.class.size().wrapping_sub(pos)) as usize,
        )
    } else {
        let (index, most) = (PageIndex::holding(pos), pages_of(pos, left));
        let (page, pages) = file_map::locate(device, state.map(), index, most)?.pages();
        (
            page.map(|page| page.start() + pos % PAGE),
            fitting(pos, left, pages),
        )
    };
    let count = match at {
        Some(at) => device.copy_out(at, want, sink)?,
        None => sink.zeros(want)?,
    };
    Ok((count.min(want), count == want && (want as u64) < left))
}

/// Where the start of a write goes.
enum Place {
    /// So many bytes that the file has, from here.
    Old(Offset, usize),
    NewCell(Class),
    /// A hole, or unwritten pages.
    Zeros(Spot),
}

/// That for `len` bytes at `pos`. A file that they take past any cell moves to a page first.
#[inline(always)]
fn place_for<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    file: &mut Locked<'_, P>,
    pos: u64,
    len: u64,
) -> Attempt<Place> {
    if file.inode.root.page.is_none() {
        let (cell, end) = (file.inode.cell(), pos.wrapping_add(len));
        if let Some(cell) = cell.filter(|cell| end <= cell.class.size()) {
            return Ok(Place::Old(cell.at + pos, len as usize));
        }
        let is_small = |bytes| bytes <= Class::LARGEST_DATA;
        let stays_small = is_small(end) && (cell.is_some() || is_small(file.inode.size));
        if let Some(class) = stays_small.then(|| Class::for_data(end)).flatten() {
            return Ok(Place::NewCell(class));
        }
        if cell.is_some() {
            move_to_page(latest, file, pos)?;
        }
    }
    let (index, most) = (PageIndex::holding(pos), pages_of(pos, len));
    Ok(
        match file_map::locate(latest.reader(), file.map(), index, most)? {
            Located::Written(run) => {
                Place::Old(run.page.start() + pos % PAGE, fitting(pos, len, run.count))
            }
            Located::Zeros(spot) => Place::Zeros(spot),
        },
    )
}

/// One step of a write, of at most `len` bytes at `pos`.
struct Step<'a, M: Media> {
    data: FileData<'a, M>,
    pos: u64,
    len: u64,
    now: Option<Time>,
    /// The bytes that fit in its place, and those that the source gave.
    want: usize,
    count: usize,
}

impl<M: Media> Step<'_, M> {
    /// Copies up to `want` bytes to `at`.
    #[inline(always)]
    fn copy(&mut self, at: Offset, want: usize, source: &mut impl Source<M>) -> Result {
        (self.want, self.count) = (want, self.data.copy_in(at, want, source)?);
        Ok(())
    }

    #[inline(always)]
    fn end(&self) -> u64 {
        self.pos.wrapping_add(self.count as u64)
    }

    /// Writes to pages that hold anything, and returns how many of `run` it has filled.
    #[inline(always)]
    fn fill<P: Platform>(
        &mut self,
        run: Run,
        edit: &mut Edit<'_, P>,
        source: &mut impl Source<M>,
    ) -> Result<u64> {
        let (start, skip) = (run.page.start(), self.pos % PAGE);
        self.copy(start + skip, fitting(self.pos, self.len, run.count), source)?;
        if self.count == 0 {
            return Ok(0);
        }
        let end = start + skip + self.count as u64;
        if skip > 0 {
            self.data.zero(start, skip)?;
        }
        if self.end() < edit.inode.size && end.in_page() != 0 {
            self.data.zero(end, end.left_in_page())?;
        }
        self.conclude(Drain::NewData, (skip == 0).then_some(start), edit);
        Ok(end.since(start).div_ceil(PAGE))
    }

    /// Drains, and gives the file the size and the times that go with what was copied. If that is all
    /// that was stored, it lies `alone_at`.
    #[inline(always)]
    fn conclude<P: Platform>(&self, name: Drain, alone_at: Option<Offset>, edit: &mut Edit<'_, P>) {
        match alone_at.filter(|_| self.pos == edit.inode.size) {
            Some(at) => self.data.drain_append(name, edit, (at, self.count)),
            None => self.data.drain(name),
        }
        if self.count > 0 {
            edit.set_size(edit.inode.size.max(self.end()));
            edit.attrs().modified_if(self.now);
        }
    }
}

/// Any extent hint has been followed up to the position `hinted_to`.
#[inline]
fn write_some<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    file: &mut Locked<'_, P>,
    (pos, len): (u64, u64),
    hinted_to: u64,
    source: &mut impl Source<M>,
    now: Option<Time>,
) -> Attempt<Wrote> {
    let (size, index) = (file.inode.size, PageIndex::holding(pos));
    let mut step = Step {
        data: FileData::of(latest),
        pos,
        len,
        now,
        want: 0,
        count: 0,
    };
    let is_hinted = |flags: u16| flags & Attrs::EXTENT_HINT != 0 && pos >= hinted_to;
    match place_for(latest, file, pos, len)? {
        Place::Old(at, room) => {
            let (grows, drain) = (pos.wrapping_add(room as u64) > size, Drain::Overwrite);
            match grows || now.is_some() {
                true => latest.edit(file, |edit| {
                    edit.set_only_times(!grows);
                    let copied = step.copy(at, room, source);
                    copied.map(|()| step.conclude(drain, Some(at), edit))
                })??,
                false => {
                    step.copy(at, room, source)?;
                    step.data.drain(drain);
                }
            }
        }
        Place::NewCell(_) if is_hinted(file.inode.attrs.flags) => return Ok(Wrote::Hinted),
        Place::NewCell(class) => move_to_cell(latest, file, (class, pos), |at, edit| {
            let copied = step.copy(at + pos, len as usize, source);
            step.conclude(Drain::NewCell, (pos == 0).then_some(at), edit);
            copied
        })??,
        Place::Zeros(spot) => {
            let write = |run, edit: &mut Edit<'_, P>| step.fill(run, edit, source);
            if spot.holds.page().is_some() {
                ripen(latest, file, (index, spot), write)?;
            } else if is_hinted(file.inode.attrs.flags) {
                return Ok(Wrote::Hinted);
            } else {
                let hole = Hole::new(index, spot, Form::PLAIN)?;
                let place = file.cached().placement(index, pos == size);
                let take = || latest.allocator(Need::Growth).file_pages(place, hole.count);
                fill(latest, file, hole, take, write)?;
            }
        }
    }
    Ok(if step.count == step.want {
        Wrote::All(step.count)
    } else {
        Wrote::Short(step.count)
    })
}
