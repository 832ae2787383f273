// SPDX-License-Identifier: GPL-2.0

//! Gives each 2 MiB of a large file one chunk, so that it can be mapped whole.
//!
//! A file that grows a little at a time keeps the rest of its chunk as a *preallocation*. Each region
//! hands its own out in turn, so files that grow side by side share neither a chunk nor a lock. Copies of shared pages
//! have preallocations of their own, so that a clone that is overwritten in any order ends up in whole chunks.

use core::num::NonZeroUsize;
use core::sync::atomic::{AtomicU16, AtomicUsize, Ordering::Relaxed};

use super::regions::Regions;
use super::stock::Share;
use crate::base::collections::Padded;
use crate::base::platform::Guard;
use crate::base::{Error, Ino, LockClass, Locks, Mutex, PageIndex, Platform, Result, CHUNK_PAGES};

/// How many large files can grow at once, each into a chunk of its own: at least on the device,
/// and at most in a region.
const AT_ONCE: usize = 16;
/// Beyond that least, preallocations may hold one chunk in this many.
const CHUNKS_FOR_EACH: u64 = 8;

#[derive(Default)]
pub(super) struct Preallocation {
    pub(super) share: Share,
    pub(super) file: Ino,
    /// The 2 MiB of that file that `share` is for.
    pub(super) part: u64,
    /// For copies: a chunk has been asked for.
    pub(super) has_asked: bool,
}

/// The preallocation that a file last used, counted from 1, or 0. It changes under the file's lock.
#[derive(Default)]
pub(crate) struct PreallocationId(AtomicU16);

/// Where in a file some pages will go.
#[derive(Clone, Copy)]
pub(crate) struct Placement<'a> {
    pub(crate) ino: Ino,
    pub(crate) preallocation: &'a PreallocationId,
    pub(crate) index: PageIndex,
    /// The rest of this 2 MiB of the file is likely to follow.
    pub(crate) growing: bool,
}

impl Placement<'_> {
    /// Which 2 MiB of the file they start in.
    #[inline]
    pub(super) fn part(&self) -> u64 {
        self.index.0 / CHUNK_PAGES
    }

    #[inline]
    pub(super) fn within_part(&self) -> u64 {
        self.index.0 % CHUNK_PAGES
    }
}

pub(super) struct Preallocations<P: Platform> {
    /// Those of each region in a row.
    all: Locks<P, Preallocation>,
    per_region: NonZeroUsize,
    /// How often each region has handed one out.
    turns: P::Slice<Padded<AtomicUsize>>,
}

impl<P: Platform> Preallocations<P> {
    pub(super) fn new(regions: Regions) -> Result<Self> {
        let count = regions.count.get();
        let affordable = (regions.chunks(0).end / CHUNKS_FOR_EACH) as usize;
        let per_region = affordable.max(AT_ONCE.div_ceil(count)).min(AT_ONCE);
        let empty = || Ok(Preallocation::default());
        Ok(Self {
            all: P::mutexes(LockClass::Cache, count.saturating_mul(per_region), empty)?,
            per_region: NonZeroUsize::new(per_region).ok_or(Error::Invalid)?,
            turns: P::slice(count, || Ok(Padded(AtomicUsize::new(0))))?,
        })
    }

    /// Those that have ever been handed out.
    pub(super) fn in_use(&self) -> impl Iterator<Item = &P::Mutex<Preallocation>> {
        let rows = self
            .all
            .chunks(self.per_region.get())
            .zip(self.turns.iter());
        rows.flat_map(|(row, turns)| row.iter().take(turns.0.load(Relaxed)))
    }

    /// Hands out the next of `region`.
    fn next(&self, region: usize) -> Result<u16> {
        let turns = self.turns.get(region).ok_or(Error::Invalid)?;
        let turn = turns.0.fetch_add(1, Relaxed) % self.per_region;
        let index = region
            .saturating_mul(self.per_region.get())
            .saturating_add(turn);
        u16::try_from(index.saturating_add(1)).map_err(|_| Error::Invalid)
    }

    fn lock(&self, id: u16) -> Result<Guard<'_, P, Preallocation>> {
        let kept = self.all.get(usize::from(id).wrapping_sub(1));
        kept.map(Mutex::lock).ok_or(Error::Invalid)
    }

    /// Locks the one of `home` that is for the 2 MiB of `place`, or else the next, and tells which.
    pub(super) fn of_part(
        &self,
        place: Placement<'_>,
        home: usize,
    ) -> Result<(Guard<'_, P, Preallocation>, bool)> {
        let row = self.all.chunks(self.per_region.get()).nth(home);
        let mut locked = row.into_iter().flatten().map(Mutex::lock);
        match locked.find(|kept| (kept.file, kept.part) == (place.ino, place.part())) {
            Some(kept) => Ok((kept, true)),
            None => Ok((self.lock(self.next(home)?)?, false)),
        }
    }

    /// Locks the file's. One that has none gets one, from `home`, only at the start of a 2 MiB.
    pub(super) fn of(
        &self,
        place: Placement<'_>,
        home: impl FnOnce() -> usize,
    ) -> Result<Option<Guard<'_, P, Preallocation>>> {
        let own = &place.preallocation.0;
        if let id @ 1.. = own.load(Relaxed) {
            let kept = self.lock(id)?;
            if kept.file == place.ino {
                return Ok(Some(kept));
            }
            // Its turn has come round again, for another file.
            own.store(0, Relaxed);
        }
        if place.within_part() != 0 {
            return Ok(None);
        }
        let id = self.next(home())?;
        own.store(id, Relaxed);
        self.lock(id).map(Some)
    }
}
