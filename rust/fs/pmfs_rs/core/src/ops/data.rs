// SPDX-License-Identifier: GPL-2.0

//! Reads and writes the data of files.
//!
//! Bytes past the end of a file are never trusted: they are zeroed when the size grows over them
//! and before their page is mapped. So a new page needs zeros only where it lies within the file
//! and the write does not cover it.

use crate::change::{Attempt, Demand};
use crate::file_map::fill::Hole;
use crate::file_map::{self, Located};
use crate::format::layout::{CHUNK_PAGES, PAGE};
use crate::node::{NodeRef, State};
use crate::platform::RwLock;
use crate::space::Run;
use crate::{Error, Handle, Media, Platform, Result, Sink, Source, Time, Volume, MAX_FILE_SIZE};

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

impl<M: Media, P: Platform> Volume<M, P> {
    /// Reads up to `len` bytes from `pos`. It stops at the end of the file, or when `sink` does.
    pub fn read(
        &self,
        file: &Handle<P>,
        pos: u64,
        len: usize,
        sink: &mut impl Sink<M>,
    ) -> Result<usize> {
        let node = file.file()?;
        let mut done = 0;
        loop {
            match self.read_some(node, pos.saturating_add(done as u64), len - done, sink) {
                Ok((count, more)) => {
                    done += count;
                    if !more || done >= len || !P::may_continue() {
                        return Ok(done);
                    }
                }
                Err(error) => return partly(done, error),
            }
        }
    }

    /// Returns the bytes read from one extent, and whether more can follow.
    #[inline]
    fn read_some(
        &self,
        node: &NodeRef<P>,
        pos: u64,
        len: usize,
        sink: &mut impl Sink<M>,
    ) -> Result<(usize, bool)> {
        let state = node.state.read();
        let left = state.inode.size.saturating_sub(pos).min(len as u64);
        if left == 0 {
            return Ok((0, false));
        }
        let (page, pages) =
            file_map::locate(&self.device, &state, pos / PAGE, pages_of(pos, left))?.pages();
        let want = left.min(pages * PAGE - pos % PAGE) as usize;
        let count = match page {
            Some(page) => sink.copy_from(self.media(), page * PAGE + pos % PAGE, want)?,
            None => sink.zeros(want)?,
        };
        Ok((count.min(want), count == want && (want as u64) < left))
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
        let node = file.file()?;
        if len > 0 && pos >= MAX_FILE_SIZE {
            return Err(Error::FileTooLarge);
        }
        let len = (len as u64).min(MAX_FILE_SIZE.saturating_sub(pos)) as usize;
        let (mut done, mut gap_is_clear) = (0, false);
        let demand = match source.may_wait() {
            true => Demand::Space,
            false => Demand::SpaceAtOnce,
        };
        while done < len {
            let at = pos + done as u64;
            // Only once, or it could undo the later time of a store through a mapping.
            let now = now.filter(|_| done == 0);
            let step = self.change_with(demand, || {
                let mut state = node.state.write(0);
                if state.inode.trimming && demand == Demand::SpaceAtOnce {
                    return Err(Error::WouldBlock.into());
                }
                if state.inode.trimming || (at > state.inode.size && !gap_is_clear) {
                    return Ok(Wrote::NotYet);
                }
                self.write_some(node, &mut state, at, len - done, source, now)
            });
            match step {
                Ok(Wrote::NotYet) => {
                    self.prepare_growth(node, at)?;
                    gap_is_clear = true;
                }
                Ok(Wrote::All(count)) if count == len - done || P::may_continue() => done += count,
                Ok(Wrote::All(count) | Wrote::Short(count)) => return Ok(done + count),
                Err(error) => return partly(done, error),
            }
        }
        Ok(done)
    }

    #[inline]
    fn write_some(
        &self,
        node: &NodeRef<P>,
        state: &mut State,
        pos: u64,
        len: usize,
        source: &mut impl Source<M>,
        now: Option<Time>,
    ) -> Attempt<Wrote> {
        let (media, size) = (self.media(), state.inode.size);
        let (index, skip) = (pos / PAGE, pos % PAGE);
        let located = file_map::locate(&self.device, state, index, pages_of(pos, len as u64))?;
        let fits = |pages: u64| (len as u64).min(pages * PAGE - skip) as usize;
        let (mut want, mut count) = (0, 0);

        match located {
            Located::Pages(run) => {
                want = fits(run.count);
                if pos + want as u64 > size {
                    self.touch(node, state)?;
                } else if now.is_some() {
                    let data_batch = state.data_batch;
                    self.touch(node, state)?;
                    state.data_batch = data_batch;
                }
                count = source
                    .copy_to(media, run.page * PAGE + skip, want)?
                    .min(want);
                media.drain();
            }
            Located::Hole(spot) => {
                let hole = Hole::new(index, spot)?;
                let place = node.placement(index, pos == size);
                let take = || self.allocator().file_pages(place, hole.count);
                self.fill(node, state, hole, take, |run| {
                    let start = run.page * PAGE;
                    want = fits(run.count);
                    count = source.copy_to(media, start + skip, want)?.min(want);
                    if count == 0 {
                        return Ok(0);
                    }
                    let end = skip + count as u64;
                    if skip > 0 {
                        media.stream_zeros(start, skip)?;
                    }
                    if pos + (count as u64) < size && end % PAGE != 0 {
                        media.stream_zeros(start + end, PAGE - end % PAGE)?;
                    }
                    media.drain();
                    Ok(end.div_ceil(PAGE))
                })?;
            }
        }

        if count > 0 {
            state.inode.size = size.max(pos + count as u64);
            state.inode.attrs.modified_if(now);
        }
        Ok(if count == want {
            Wrote::All(count)
        } else {
            Wrote::Short(count)
        })
    }

    /// Zeroes new pages, and returns their count.
    pub(super) fn zero_pages(&self, run: Run) -> Result<u64> {
        self.media()
            .stream_zeros(run.page * PAGE, run.count * PAGE)?;
        self.media().drain();
        Ok(run.count)
    }
}
