// SPDX-License-Identifier: GPL-2.0

//! What the calls share.

use core::sync::atomic::{AtomicBool, AtomicU64};

use super::orphans::Reaper;
use crate::base::collections::Padded;
use crate::base::{Error, Lock, LockClass, Locks, Media, Mutex, Platform, Result};
use crate::commit::Committer;
use crate::latest::{InodeRef, Latest};

/// Files share so many locks for their writers.
const WRITER_LOCKS: usize = 1021;

/// The calls of a mounted file system. A [`Volume`](crate::Volume) dereferences to them.
pub struct Calls<M: Media, P: Platform> {
    pub(crate) latest: Latest<M, P>,
    pub(crate) committer: P::Pinned<Committer<P>>,
    writers: Locks<P, ()>,
    pub(super) renames: Lock<P, ()>,
    /// Lets the calls that found no space have what comes free, one at a time.
    pub(super) rationing: Lock<P, ()>,
    pub(super) is_rationing: Padded<AtomicBool>,
    /// How many runs have gained an owner since the marks were last known to count them all.
    pub(super) sharing: Lock<P, u8>,
    /// The last batch in which any page gains an owner.
    pub(super) last_sharing: AtomicU64,
    pub(super) reaper: P::Pinned<Reaper<P>>,
}

impl<M: Media, P: Platform> Calls<M, P> {
    #[inline(always)]
    pub(crate) fn new(latest: Latest<M, P>, committer: P::Pinned<Committer<P>>) -> Result<Self> {
        let writers = if P::CALLER_LOCKS { 0 } else { WRITER_LOCKS };
        Ok(Self {
            writers: P::mutexes(LockClass::Writer, writers, || Ok(()))?,
            renames: P::mutex(LockClass::Rename, ())?,
            rationing: P::mutex(LockClass::Rationing, ())?,
            is_rationing: Padded(AtomicBool::new(false)),
            sharing: P::mutex(LockClass::Sharing, 0)?,
            last_sharing: AtomicU64::new(0),
            reaper: P::pinned(Reaper::new()?)?,
            latest,
            committer,
        })
    }

    /// Starts a call that reads.
    #[inline(always)]
    pub(crate) fn begin_read(&self) -> Result {
        self.latest.reader().refresh();
        self.latest.state.check_readable()
    }

    /// Starts a call that changes anything.
    #[inline(always)]
    pub(crate) fn begin_change(&self) -> Result {
        self.latest.reader().refresh();
        self.latest.state.check_changeable()
    }

    /// Starts a call that writes or resizes `file`. Those take several steps, with its lock dropped
    /// in between, so the result keeps others of them off.
    #[inline(always)]
    pub(super) fn begin_writing(
        &self,
        file: &InodeRef<P>,
        may_wait: bool,
    ) -> Result<impl Sized + '_> {
        self.begin_change()?;
        self.exclude_writers(file, may_wait)
    }

    /// The same for two files, which may be one.
    pub(super) fn begin_writing_both(
        &self,
        one: &InodeRef<P>,
        other: &InodeRef<P>,
    ) -> Result<impl Sized + '_> {
        self.begin_change()?;
        let [one, other] = [one, other].map(|file| file.ino.0 as usize % WRITER_LOCKS);
        let lock = |number: usize| self.writers.get(number).map(Mutex::lock);
        Ok((
            lock(one.min(other)),
            (one != other).then(|| lock(one.max(other))),
        ))
    }

    #[inline(always)]
    pub(super) fn exclude_writers(
        &self,
        file: &InodeRef<P>,
        may_wait: bool,
    ) -> Result<impl Sized + '_> {
        if P::CALLER_LOCKS {
            return Ok(None);
        }
        let lock = self
            .writers
            .get(file.ino.0 as usize % WRITER_LOCKS)
            .ok_or(Error::Invalid)?;
        match may_wait {
            true => Ok(Some(lock.lock())),
            false => lock.try_lock().ok_or(Error::WouldBlock).map(Some),
        }
    }
}

/// Keeps the way that is seldom taken out of the caller's code.
#[inline(never)]
pub(super) fn apart<T>(work: impl FnOnce() -> T) -> T {
    work()
}
