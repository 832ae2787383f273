// SPDX-License-Identifier: GPL-2.0

//! Gives each 2 MiB of a large file one chunk, so that it can be mapped whole.
//!
//! A file that grows a little at a time keeps the rest of its chunk in a *stream*. Each region
//! hands out its streams in turn, so files that grow side by side share neither a chunk nor a lock.

use core::mem::take;
use core::num::NonZeroUsize;
use core::sync::atomic::{AtomicU16, AtomicUsize, Ordering::Relaxed};

use super::stock::Share;
use super::{Allocator, Run};
use crate::collections::Padded;
use crate::format::layout::CHUNK_PAGES;
use crate::platform::{LockClass, Mutex};
use crate::regions::Regions;
use crate::{Error, Ino, Media, Platform, Result};

/// How many large files can grow at once, each into a chunk of its own: at least on the device,
/// and at most in a region.
const AT_ONCE: usize = 16;
/// Beyond that least, streams may hold one chunk in this many.
const CHUNKS_PER_STREAM: u64 = 8;

/// What a stream holds.
#[derive(Default)]
pub(super) struct Kept {
    pub(super) share: Share,
    /// The file, and the 2 MiB of it, that `share` is for.
    owner: (Ino, u64),
}

type Guard<'a, P> = <<P as Platform>::Mutex<Kept> as Mutex<Kept>>::Guard<'a>;

pub(super) struct Streams<P: Platform> {
    /// Those of each region in a row.
    all: P::Slice<Padded<P::Mutex<Kept>>>,
    per_region: NonZeroUsize,
    /// How often each region has handed one out.
    turns: P::Slice<Padded<AtomicUsize>>,
}

impl<P: Platform> Streams<P> {
    pub(super) fn new(regions: Regions) -> Result<Self> {
        let affordable = (regions.chunks(0).end / CHUNKS_PER_STREAM) as usize;
        let per_region = affordable
            .max(AT_ONCE.div_ceil(regions.count.get()))
            .min(AT_ONCE);
        let stream = || P::mutex(LockClass::Cache, Kept::default()).map(Padded);
        Ok(Self {
            all: P::slice(regions.count.get() * per_region, stream)?,
            per_region: NonZeroUsize::new(per_region).ok_or(Error::Invalid)?,
            turns: P::slice(regions.count.get(), || Ok(Padded(AtomicUsize::new(0))))?,
        })
    }

    /// Those that have ever been handed out.
    pub(super) fn in_use(&self) -> impl Iterator<Item = &P::Mutex<Kept>> {
        let rows = self
            .all
            .chunks(self.per_region.get())
            .zip(self.turns.iter());
        let streams = rows.flat_map(|(row, turns)| row.iter().take(turns.0.load(Relaxed)));
        streams.map(|stream| &stream.0)
    }

    /// Hands out the next stream of `region`. They are numbered from 1.
    fn next(&self, region: usize) -> Result<u16> {
        let turns = self.turns.get(region).ok_or(Error::Invalid)?;
        let turn = turns.0.fetch_add(1, Relaxed) % self.per_region;
        let number = region * self.per_region.get() + turn + 1;
        u16::try_from(number).map_err(|_| Error::Invalid)
    }

    fn lock(&self, number: u16) -> Result<Guard<'_, P>> {
        let stream = self.all.get(usize::from(number).wrapping_sub(1));
        stream.map(|stream| stream.0.lock()).ok_or(Error::Invalid)
    }
}

/// The number of the stream that a file last used, or 0. It changes under the file's lock.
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
        let run = match want {
            CHUNK_PAGES => self.whole_chunk()?,
            want => self.streamed_pages(place, want)?,
        };
        run.map_or(Ok(None), |run| self.heal(self.within_allowance(run)?))
    }

    fn take_chunk(&self, guess: bool) -> Result<Option<Share>> {
        let stocks = &self.space.stocks;
        stocks.take_chunk(self.device, self.home(), guess)
    }

    fn whole_chunk(&self) -> Result<Option<Run>> {
        let share = self.take_chunk(false);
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
            stream.owner = (place.ino, part);
            self.space.stocks.give_share(take(&mut stream.share))?;
            // A file that has yet to fill one chunk may well stop short of that.
            stream.share = self.take_chunk(part == 0)?.unwrap_or_default();
        }
        if stream.owner.1 != part {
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
            let stream = self.space.streams.lock(number)?;
            if stream.owner.0 == place.ino {
                return Ok(Some(stream));
            }
            // Its turn has come round again, for another file.
            place.stream.0.store(0, Relaxed);
        }
        if place.index % CHUNK_PAGES != 0 {
            return Ok(None);
        }
        let number = self.space.streams.next(self.home())?;
        place.stream.0.store(number, Relaxed);
        self.space.streams.lock(number).map(Some)
    }
}
