// SPDX-License-Identifier: GPL-2.0

//! Turns timestamps into numbers of steps, which are the same on both sides.
//!
//! The kernel stamps files from a coarse clock, but never below the last fine stamp that it gave to
//! any file. Forcing such a stamp before each step gives the step a span of time of its own.

use std::os::fd::OwnedFd;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use rustix::fs::{fstat, futimens, memfd_create, MemfdFlags, Timespec, Timestamps, UTIME_NOW};
use rustix::time::{clock_gettime, ClockId};

use crate::report::{Report, Value};

type Time = (i64, u32);

const NOW: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: UTIME_NOW,
};
pub const TOUCH: Timestamps = Timestamps {
    last_access: NOW,
    last_modification: NOW,
};

fn now() -> Result<Time> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
    Ok((now.as_secs() as i64, now.subsec_nanos()))
}

pub struct Clock(OwnedFd);

impl Clock {
    pub fn new() -> Result<Clock> {
        Ok(Clock(memfd_create("clock", MemfdFlags::CLOEXEC)?))
    }

    /// Gives a time that is after each stamp so far, and not after any stamp to come.
    pub fn tick(&self) -> Result<Time> {
        let now = now()?;
        loop {
            futimens(&self.0, &TOUCH)?;
            let stat = fstat(&self.0)?;
            let stamp = (stat.st_ctime, stat.st_ctime_nsec as u32);
            if stamp > now {
                return Ok(stamp);
            }
        }
    }
}

pub struct Timeline {
    clock: Clock,
    starts: Vec<Time>,
}

impl Timeline {
    pub fn new() -> Result<Timeline> {
        let (clock, starts) = (Clock::new()?, Vec::new());
        Ok(Timeline { clock, starts })
    }

    /// Starts a step, and gives its number.
    pub fn advance(&mut self) -> Result<usize> {
        self.starts.push(self.clock.tick()?);
        Ok(self.starts.len() - 1)
    }

    /// Waits until the coarse clock is within this step. The library of `pmfs run` has only that.
    pub fn await_tick(&self) {
        let coarse = || {
            let now = clock_gettime(ClockId::RealtimeCoarse);
            (now.tv_sec, now.tv_nsec as u32)
        };
        while self.starts.last().is_some_and(|&start| coarse() < start) {
            std::thread::sleep(std::time::Duration::from_micros(500));
        }
    }

    /// Replaces each time since the script began. Those from before, or from the future, stay.
    pub fn translate(&self, report: &mut Report) -> Result<()> {
        let now = now()?;
        for (_, value) in report.0.iter_mut().flat_map(|view| &mut view.facts) {
            if let Value::Time(secs, nanos) = *value {
                let begun = self.starts.partition_point(|&start| start <= (secs, nanos));
                if begun > 0 && (secs, nanos) <= now {
                    *value = Value::Step(begun - 1);
                }
            }
        }
        Ok(())
    }
}
