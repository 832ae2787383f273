// SPDX-License-Identifier: GPL-2.0

//! Gives each 2 MiB of a large file one chunk, so that it can be mapped whole.
//!
//! A file that grows a little at a time keeps the rest of its chunk in a *stream*. Streams are
//! handed out in turn, so files that grow side by side share neither a chunk nor a lock.

use core::mem::take;
use core::sync::atomic::{AtomicU16, Ordering::Relaxed};

use super::{Allocator, Cache, Run};
use crate::format::layout::CHUNK_PAGES;
use crate::platform::Mutex;
use crate::{Ino, Media, Platform, Result};

type Guard<'a, P> = <<P as Platform>::Mutex<Cache<P>> as Mutex<Cache<P>>>::Guard<'a>;

/// How many large files can grow at once, each into a chunk of its own.
pub(super) fn streams_for(cpus: usize) -> usize {
    cpus.max(16)
}

/// The cache that a file last used as its stream, or 0. It changes under the file's lock.
#[derive(Default)]
pub(crate) struct Stream(AtomicU16);

/// Where in a file some pages will go.
#[derive(Clone, Copy)]
pub(crate) struct Placement<'a> {
    pub(crate) ino: Ino,
    pub(crate) stream: &'a Stream,
    pub(crate) index: u64,
    /// The rest of this 2 MiB of the file is likely to follow.
    pub(crate) growing: bool,
}

impl<M: Media, P: Platform> Allocator<'_, M, P> {
    /// Like [`pages`](Self::pages), but gives each 2 MiB of a large file one chunk if it can.
    #[inline]
    pub(crate) fn file_pages(&self, place: Placement<'_>, want: u64) -> Result<Run> {
        let is_large = place.index >= CHUNK_PAGES || want >= CHUNK_PAGES / 2;
        if want == CHUNK_PAGES || (place.growing && is_large) {
            if let Some(run) = self.chunk_pages(place, want)? {
                return Ok(run);
            }
        }
        self.pages(want)
    }

    /// Takes pages that lie in their chunk as they will in the file's 2 MiB.
    pub(crate) fn chunk_pages(&self, place: Placement<'_>, want: u64) -> Result<Option<Run>> {
        let run = match self.allowance(want)? {
            CHUNK_PAGES => self.whole_chunk()?,
            want => self.streamed_pages(place, want)?,
        };
        run.map_or(Ok(None), |run| self.heal(run))
    }

    fn whole_chunk(&self) -> Result<Option<Run>> {
        let share = self.space.with_stock(|stock| stock.take_chunk(self.device));
        Ok(share?.map(|share| Run {
            page: share.chunk * CHUNK_PAGES,
            count: CHUNK_PAGES,
        }))
    }

    fn streamed_pages(&self, place: Placement<'_>, want: u64) -> Result<Option<Run>> {
        let (part, first) = (place.index / CHUNK_PAGES, place.index % CHUNK_PAGES);
        let Some(mut stream) = self.stream_of(place)? else {
            return Ok(None);
        };
        if first == 0 {
            stream.kept_for = (place.ino, part);
            let left = take(&mut stream.share);
            let fresh = self.space.with_stock(|stock| {
                stock.give_share(left)?;
                // A file that has yet to fill one chunk may well stop short of that.
                if part == 0 && stock.is_fragmented() {
                    return Ok(None);
                }
                stock.take_chunk(self.device)
            })?;
            stream.share = fresh.unwrap_or_default();
        }
        if stream.kept_for.1 != part {
            return Ok(None);
        }
        let run = Run {
            page: stream.share.chunk * CHUNK_PAGES + first,
            count: stream.share.pages.take(first, want),
        };
        Ok((run.count != 0).then_some(run))
    }

    /// Locks the file's stream. A file without one gets one only at the start of a 2 MiB.
    fn stream_of(&self, place: Placement<'_>) -> Result<Option<Guard<'_, P>>> {
        if let number @ 1.. = place.stream.0.load(Relaxed) {
            let stream = self.space.cache(number.into())?.lock();
            if stream.kept_for.0 == place.ino {
                return Ok(Some(stream));
            }
            // Its turn has come round again, for another file.
            place.stream.0.store(0, Relaxed);
        }
        if place.index % CHUNK_PAGES != 0 {
            return Ok(None);
        }
        let number = self.next_stream();
        place.stream.0.store(number, Relaxed);
        Ok(Some(self.space.cache(number.into())?.lock()))
    }

    /// The streams follow the CPUs' caches, so none has the number 0.
    fn next_stream(&self) -> u16 {
        let cpus = self.space.cpus.get();
        let turn = self.space.stream_turns.0.fetch_add(1, Relaxed);
        u16::try_from(cpus + turn % streams_for(cpus)).unwrap_or(u16::MAX)
    }
}
