// SPDX-License-Identifier: GPL-2.0

//! Changes that may take space.
//!
//! The calls that found none get what comes free, one at a time. Other calls that may take space
//! wait meanwhile, so nobody is overtaken, and what there is to free runs out.

use core::sync::atomic::{AtomicBool, Ordering};

use super::context::Calls;
use super::reap::reap;
use super::retry::Waits;
use crate::base::platform::Guard;
use crate::base::{Error, Media, Mutex, Platform, Result};
use crate::latest::{Attempt, Stall};

/// One call's turn at the free space.
struct Turn<'a, P: Platform> {
    is_rationing: &'a AtomicBool,
    /// How often anything had been freed when the call last set out to free more.
    frees_seen: Option<u64>,
    _locked: Guard<'a, P, ()>,
}

impl<P: Platform> Drop for Turn<'_, P> {
    fn drop(&mut self) {
        self.is_rationing.store(false, Ordering::Relaxed);
    }
}

/// Runs a change until it gets through, or the device is truly full.
#[inline]
pub(super) fn allocating<M: Media, P: Platform, T>(
    calls: &Calls<M, P>,
    attempt: impl FnMut() -> Attempt<T>,
) -> Result<T> {
    allocating_if(calls, true, attempt)
}

/// Like [`allocating`]. Unless it `may_wait`, it gives [`Error::WouldBlock`] where it would.
#[inline]
pub(super) fn allocating_if<M: Media, P: Platform, T>(
    calls: &Calls<M, P>,
    may_wait: bool,
    mut attempt: impl FnMut() -> Attempt<T>,
) -> Result<T> {
    if calls.is_rationing.0.load(Ordering::Relaxed) {
        wait_for_others(calls, may_wait)?;
    }
    let (mut waits, mut turn) = (Waits::default(), None);
    loop {
        calls.latest.state.check_committable()?;
        match attempt() {
            Ok(done) => return Ok(done),
            Err(stall) => clear(calls, stall, may_wait, &mut waits, &mut turn)?,
        }
    }
}

#[cold]
fn wait_for_others<M: Media, P: Platform>(calls: &Calls<M, P>, may_wait: bool) -> Result {
    may_wait
        .then(|| drop(calls.rationing.lock()))
        .ok_or(Error::WouldBlock)
}

#[cold]
fn clear<'a, M: Media, P: Platform>(
    calls: &'a Calls<M, P>,
    stall: Stall,
    may_wait: bool,
    waits: &mut Waits,
    turn: &mut Option<Turn<'a, P>>,
) -> Result {
    let space = &calls.latest.space;
    match stall {
        Stall::Failed(Error::OverQuota) | Stall::NoAccount(_) if may_wait => {
            // A new record may need a turn of its own.
            *turn = None;
            waits.clear(calls, stall)
        }
        Stall::Failed(error)
            if !matches!(
                error,
                Error::NoSpace | Error::OverQuota | Error::Unbacked { .. }
            ) =>
        {
            Err(error)
        }
        _ if !may_wait => Err(Error::WouldBlock),
        Stall::Failed(Error::Unbacked { at }) if !waits.has_starved => {
            // The outer volume has turns of its own.
            *turn = None;
            match calls.latest.reader().back(at) {
                Err(error @ (Error::NoSpace | Error::OverQuota)) => {
                    (waits.has_starved, waits.is_over_quota) = (true, error == Error::OverQuota);
                    space.set_starved(true);
                    space.gather(true)
                }
                outcome => outcome,
            }
        }
        // Each call asks the outer volume once.
        Stall::Failed(_) if space.set_starved(waits.has_starved) && !waits.has_starved => Ok(()),
        Stall::Failed(_) => {
            let turn = turn.get_or_insert_with(|| {
                let (_locked, is_rationing) = (calls.rationing.lock(), &calls.is_rationing.0);
                is_rationing.store(true, Ordering::Relaxed);
                Turn {
                    is_rationing,
                    frees_seen: None,
                    _locked,
                }
            });
            let frees = Some(calls.committer.chores.frees());
            if core::mem::replace(&mut turn.frees_seen, frees) == frees {
                return Err(if waits.is_over_quota {
                    Error::OverQuota
                } else {
                    Error::NoSpace
                });
            }
            calls.committer.commit_all(&calls.latest)?;
            reap(calls)?;
            // The reaper's thread may have queued the last of an orphan just now.
            calls.committer.commit_all(&calls.latest)?;
            calls.committer.chores.tidy(&calls.latest)
        }
        stall => waits.clear(calls, stall),
    }
}
