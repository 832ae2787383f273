// SPDX-License-Identifier: GPL-2.0

//! The frame that every change runs in: it is attempted, waits with no lock held for whatever
//! stalled it, and is attempted again.

use core::sync::atomic::{AtomicBool, Ordering};

use crate::collections::Padded;
use crate::platform::{LockClass, Mutex};
use crate::{Damage, Error, Media, Platform, Result, Volume};

/// How often a call waits for batches to settle one slot. Once is enough, unless other threads
/// keep changing it or damage has made a pointer that no record accounts for.
const SLOT_RETRIES: u32 = 16;

/// Why one attempt at a change stopped. It has changed nothing and holds no lock.
pub(crate) enum Stall {
    Failed(Error),
    QueueFull,
    /// The slot at this offset holds a pointer that only a batch can settle.
    Unsettled(u64),
}

impl From<Error> for Stall {
    #[inline]
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) type Attempt<T = ()> = Result<T, Stall>;

/// What a change may take, and wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Demand {
    /// It takes no space.
    Nothing,
    Space,
    /// It may take space, and gives [`Error::WouldBlock`] where it would wait.
    SpaceAtOnce,
}

/// Lets the calls that found no space have what comes free, one at a time. Other calls that may
/// take space wait meanwhile, so nobody is overtaken, and what there is to free runs out.
pub(crate) struct Rationing<P: Platform> {
    lock: P::Mutex<()>,
    is_on: Padded<AtomicBool>,
}

impl<P: Platform> Rationing<P> {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            lock: P::mutex(LockClass::Rationing, ())?,
            is_on: Padded(AtomicBool::new(false)),
        })
    }

    fn take_turn(&self) -> Turn<'_, P> {
        let _locked = self.lock.lock();
        self.is_on.0.store(true, Ordering::Relaxed);
        Turn {
            is_on: &self.is_on.0,
            frees_seen: None,
            _locked,
        }
    }
}

/// One call's turn at the free space.
struct Turn<'a, P: Platform> {
    is_on: &'a AtomicBool,
    /// The batches that had freed anything when the call last set out to free more.
    frees_seen: Option<u64>,
    _locked: <P::Mutex<()> as Mutex<()>>::Guard<'a>,
}

impl<P: Platform> Drop for Turn<'_, P> {
    fn drop(&mut self) {
        self.is_on.store(false, Ordering::Relaxed);
    }
}

/// What one change has waited for so far.
struct Waits<'a, P: Platform> {
    turn: Option<Turn<'a, P>>,
    slot: u64,
    for_slot: u32,
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// Runs a change that takes no space until it gets through.
    #[inline]
    pub(crate) fn change<T>(&self, attempt: impl FnMut() -> Attempt<T>) -> Result<T> {
        self.change_with(Demand::Nothing, attempt)
    }

    /// Runs a change that may take space until it gets through, or the device is truly full.
    #[inline]
    pub(crate) fn allocating<T>(&self, attempt: impl FnMut() -> Attempt<T>) -> Result<T> {
        self.change_with(Demand::Space, attempt)
    }

    #[inline]
    pub(crate) fn change_with<T>(
        &self,
        demand: Demand,
        mut attempt: impl FnMut() -> Attempt<T>,
    ) -> Result<T> {
        if demand != Demand::Nothing && self.rationing.is_on.0.load(Ordering::Relaxed) {
            self.wait_for_rationing(demand)?;
        }
        let mut waits = Waits {
            turn: None,
            slot: 0,
            for_slot: 0,
        };
        loop {
            self.check_writable()?;
            match attempt() {
                Ok(done) => return Ok(done),
                Err(stall) => self.clear(stall, demand, &mut waits)?,
            }
        }
    }

    #[cold]
    fn wait_for_rationing(&self, demand: Demand) -> Result {
        if demand == Demand::SpaceAtOnce {
            return Err(Error::WouldBlock);
        }
        drop(self.rationing.lock.lock());
        Ok(())
    }

    #[cold]
    fn clear<'a>(&'a self, stall: Stall, demand: Demand, waits: &mut Waits<'a, P>) -> Result {
        match stall {
            Stall::Failed(error) if error != Error::NoSpace => Err(error),
            _ if demand == Demand::SpaceAtOnce => Err(Error::WouldBlock),
            Stall::QueueFull => {
                self.tally.0.stalls.fetch_add(1, Ordering::Relaxed);
                self.commit_oldest()
            }
            Stall::Unsettled(slot) => {
                waits.for_slot = if waits.slot == slot {
                    waits.for_slot + 1
                } else {
                    0
                };
                waits.slot = slot;
                if waits.for_slot == SLOT_RETRIES {
                    return Err(Damage::FileMap.at(slot));
                }
                self.sync()
            }
            Stall::Failed(no_space) => {
                let turn = waits.turn.get_or_insert_with(|| self.rationing.take_turn());
                let frees = Some(self.tally.0.frees.load(Ordering::Acquire));
                if core::mem::replace(&mut turn.frees_seen, frees) == frees {
                    return Err(no_space);
                }
                self.sync()?;
                self.reap()
            }
        }
    }
}
