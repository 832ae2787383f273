// SPDX-License-Identifier: GPL-2.0

//! What a path means can change without touching the coffer, so the kernel confirms for each call where it enters.

use std::ffi::CStr;
use std::os::fd::{AsRawFd as _, BorrowedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use pmfs_core::coffer::loan::{self as abi, Bearings, Entrance, Reason, Step, Walk};
use pmfs_core::{Ino, Kind};
use rustix::io::Errno;

use crate::directories::Directory;
use crate::loan::Loan;
use crate::paths::Route;
use crate::system::{require, Lent as _, Served, Stop, System};

/// See [`Bearings::start`].
pub(crate) type Start = (u64, u32);
pub(crate) const ROOT: Start = (0, 0);

/// Whether a call may set a time or heed its context. One that only looks learns neither.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Aim {
    Look,
    /// The same, along a path that no call has just asked for. It waits for no file system.
    Glance,
    Change,
}

/// Where the last path without a prefix has started, and the last context. The kernel checks them, so they may be torn.
#[derive(Default)]
pub(crate) struct Guesses {
    start: (AtomicU64, AtomicU32),
    context: AtomicU32,
}

/// The step to an inode, by a name that is still to be filled in.
#[inline(always)]
pub(crate) fn step_to(ino: Ino, generation: u32, kind: Kind) -> Step {
    Step {
        ino: ino.0,
        generation,
        kind: kind as u16,
        name_len: 0,
    }
}

impl<S: System> Loan<S> {
    /// Where `route` is likely to start.
    #[inline(always)]
    pub(crate) fn guess(&self, route: &Route<'_>) -> Start {
        let (ino, generation) = &self.guesses.start;
        match route.prefix {
            Some(_) => ROOT,
            None => (ino.load(Relaxed), generation.load(Relaxed)),
        }
    }

    /// What is expected of `route`, if that starts at `start`.
    #[inline(always)]
    fn entrance(&self, route: &Route<'_>, (ino, generation): Start, aim: Aim) -> Entrance {
        let bearings = Bearings {
            ino,
            generation,
            context: zerocopy::transmute!(self.guesses.context.load(Relaxed)),
            floor: match aim {
                Aim::Look | Aim::Glance => Bearings::NO_TIME,
                Aim::Change => self.floor(),
            },
        };
        Entrance {
            bearings,
            prefix: 0,
            from: route.from.as_raw_fd(),
            is_whole: route.is_whole.into(),
            is_cached: (aim == Aim::Glance).into(),
        }
    }

    /// Keeps what the kernel has `found` for `route`, which differs from what was expected.
    #[cold]
    fn correct(&self, route: &Route<'_>, found: &Bearings) {
        let Guesses { start, context } = &self.guesses;
        if route.prefix.is_none() {
            start.0.store(found.ino, Relaxed);
            start.1.store(found.generation, Relaxed);
        }
        context.store(zerocopy::transmute!(found.context), Relaxed);
        if found.floor != Bearings::NO_TIME {
            self.raise_floor(found.floor);
        }
    }

    /// Has the kernel follow `route` to its start.
    #[inline(always)]
    pub(crate) fn enter(&self, route: &Route<'_>, aim: Aim) -> Served<Bearings> {
        let mut entrance = self.entrance(route, self.guess(route), aim);
        let expected = entrance.bearings;
        let outcome = self.lent().enter(&mut entrance, route.prefix);
        outcome.map_err(Stop::of_request)?;
        if entrance.bearings != expected {
            self.correct(route, &entrance.bearings);
        }
        Ok(entrance.bearings)
    }

    /// Has the kernel go along `route` through `dir` and by the `last` step, and then do what `slot` says.
    /// Nothing is done unless `route` starts where `dir` does.
    #[inline(always)]
    pub(crate) fn walk(
        &self,
        route: &Route<'_>,
        (dir, last): (&Directory<S>, Step),
        (slot, flags): (u16, u32),
    ) -> Served<(Bearings, Option<i32>)> {
        require(dir.steps.len() <= abi::MOST_STEP_BYTES, Reason::Path)?;
        let mut walk = Walk {
            entrance: self.entrance(route, dir.start, Aim::Change),
            last,
            flags,
            slot,
            ..Walk::default()
        };
        let (expected, name) = (walk.entrance.bearings, route.name.unwrap_or_default());
        let outcome = self
            .lent()
            .walk(&mut walk, route.prefix, [&dir.steps, name]);
        let found = walk.entrance.bearings;
        if found != expected {
            self.correct(route, &found);
        }
        match outcome {
            Ok(result) => Ok((found, Some(result))),
            Err(Errno::AGAIN) if found.start() != dir.start => Ok((found, None)),
            Err(error) => Err(Stop::of_request(error)),
        }
    }

    /// Where in the coffer `prefix` leads, if anywhere. The `rest` of the path decides whether a symlink is followed.
    pub(crate) fn enters_at(
        &self,
        from: BorrowedFd<'_>,
        prefix: Option<&CStr>,
        rest: &[u8],
        aim: Aim,
    ) -> Option<Start> {
        let found = self.enter(&Route::new::<S>(from, prefix, rest), aim);
        found.ok().as_ref().map(Bearings::start)
    }
}
