// SPDX-License-Identifier: GPL-2.0

//! The thread that commits the queue and frees deleted files, and the ways to hold it still.

use core::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::time::{Instant, Monotonic};
use kernel_ext::lock;
use kernel_ext::thread::Work;

use crate::health::Checked;
use crate::mount::Mount;

/// Why the persister must leave the device alone.
pub(crate) struct Pause {
    pub(crate) frozen: bool,
    pub(crate) read_only: bool,
}

impl Pause {
    fn is_on(&self) -> bool {
        self.frozen || self.read_only
    }
}

/// What steers the persister.
pub(crate) struct Controls {
    pub(crate) interval_ms: AtomicU32,
    /// [`Pause::frozen`], for page faults, which cannot take its lock.
    pub(crate) frozen: AtomicBool,
    /// Held throughout each round, and outside all of the core's locks.
    pub(crate) pause: lock::Mutex<Pause>,
}

impl Controls {
    pub(crate) fn new(interval_ms: u32, read_only: bool) -> Self {
        static PAUSE: lock::Class = lock::Class::new(c"pmfs_rs_pause");
        let frozen = false;
        Self {
            interval_ms: AtomicU32::new(interval_ms),
            frozen: AtomicBool::new(frozen),
            pause: lock::Mutex::new(&PAUSE, Pause { frozen, read_only }),
        }
    }
}

/// The time from one commit to the next that keeps within an interval. A kernel timer can be
/// late by up to an eighth.
pub(crate) fn period(interval_ms: u32) -> u32 {
    interval_ms - interval_ms / 8
}

impl Mount {
    /// Frees deleted files, unless the device is known to be damaged.
    fn reap(&self) -> Result {
        match self.health.writable() {
            Ok(()) => self.volume.reap().checked_for(self),
            Err(_) => Ok(()),
        }
    }

    /// Makes everything durable, and gives back the space of deleted files.
    pub(crate) fn sync_all(&self) -> Result {
        self.readable()?;
        match &*self.controls.pause.lock() {
            pause if pause.is_on() && !self.volume.is_shut_down() => Ok(()),
            _ => self.sync_unpaused(),
        }
    }

    /// [`Self::sync_all`], for a caller that holds the persister still.
    pub(crate) fn sync_unpaused(&self) -> Result {
        self.volume.sync().checked_for(self)?;
        self.volume.media().settle().checked_for(self)?;
        // What is durable stays so even if this fails, and the failure has been logged.
        let _ = self.reap();
        Ok(())
    }
}

pub(crate) struct Persister {
    mount: Arc<Mount>,
    last_commit: Instant<Monotonic>,
}

impl Persister {
    pub(crate) fn new(mount: Arc<Mount>) -> Self {
        let last_commit = Instant::now();
        Self { mount, last_commit }
    }

    fn millis_to_next_commit(&self) -> u32 {
        let interval = self.mount.controls.interval_ms.load(Ordering::Relaxed);
        let elapsed = u32::try_from(self.last_commit.elapsed().as_millis());
        period(interval).saturating_sub(elapsed.unwrap_or(u32::MAX))
    }

    fn round(&self, commit_all: bool) -> Result {
        let (mount, volume) = (&*self.mount, &self.mount.volume);
        let pause = mount.controls.pause.lock();
        if pause.is_on() {
            return Ok(());
        }
        mount.dax().refresh();
        if commit_all {
            volume.sync().checked_for(mount)?;
            volume.media().settle_if_written().checked_for(mount)?;
        } else {
            volume.persist_sealed().checked_for(mount)?;
        }
        mount.reap()
    }
}

impl Work for Persister {
    fn run(&mut self) -> u32 {
        let due = self.millis_to_next_commit() == 0;
        if due {
            self.last_commit = Instant::now();
        }
        // A failure has been logged, and reaches callers through their own calls.
        let _ = self.round(due);
        self.millis_to_next_commit()
    }
}
