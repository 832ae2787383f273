// SPDX-License-Identifier: GPL-2.0

//! A mounted file system: its parts and its modes.

use core::sync::atomic::{AtomicBool, AtomicU64, AtomicU8, Ordering};

use crate::change::{Attempt, Rationing, Stall};
use crate::collections::Padded;
use crate::device::Device;
use crate::format::intent;
use crate::format::layout::{self, state};
use crate::format::superblock::Superblock;
use crate::node::{NodeRef, State};
use crate::persist::Persister;
use crate::platform::{LockClass, Mutex};
use crate::queue::{weight, Entry, Queue};
use crate::regions::Regions;
use crate::space::Space;
use crate::table::Table;
use crate::{recovery, Damage, Error, Media, Platform, Result, Usage};

/// How to mount.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Write nothing, not even to recover.
    pub read_only: bool,
    /// The records that the queue holds. Batches and tables are sized to match.
    pub queue_len: usize,
    /// Keeps the generations of new inodes from being guessed, even by those who know the device's
    /// keys, as they may for a published image.
    pub secret: u64,
}

impl Config {
    /// The shortest queue.
    pub const MIN_QUEUE_LEN: usize = 256;
    /// The longest queue, and the default.
    pub const MAX_QUEUE_LEN: usize = 32768;
}

const _: () = {
    let heaviest = Config::MAX_QUEUE_LEN + weight::OPERATION;
    assert!(heaviest <= intent::CAPACITY && heaviest * weight::SLOTS <= intent::MAX_SLOTS);
};

impl Default for Config {
    fn default() -> Self {
        Self {
            read_only: false,
            queue_len: Self::MAX_QUEUE_LEN,
            secret: 0,
        }
    }
}

/// What the queue and the persister have done since the mount.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Batches committed.
    pub batches: u64,
    /// The inodes and records in them.
    pub records: u64,
    /// Names that were made and removed within one batch, and never reached the consistent view.
    pub cancelled: u64,
    /// The inodes and records that wait now.
    pub queue_depth: u64,
    /// How often a call found the queue full and helped to drain it.
    pub stalls: u64,
}

#[derive(Default)]
pub(crate) struct Tally {
    /// The number of the last batch that is durable.
    pub(crate) committed: AtomicU64,
    pub(crate) records: AtomicU64,
    pub(crate) cancelled: AtomicU64,
    pub(crate) stalls: AtomicU64,
    /// The batches that have freed anything.
    pub(crate) frees: AtomicU64,
}

/// What changes rarely, under one lock that is taken last.
pub(crate) struct Health {
    pub(crate) superblock: Superblock,
    pub(crate) failure: Option<Error>,
}

const WRITABLE: u8 = 0;
const READ_ONLY: u8 = 1;
const SHUT_DOWN: u8 = 2;

/// A mounted file system. Calls change its latest view, and [`sync`](Self::sync) and its
/// relatives advance the consistent one.
///
/// Dropping it writes nothing, like a power cut. To unmount, release every handle and call
/// [`set_read_only`](Self::set_read_only).
pub struct Volume<M: Media, P: Platform> {
    pub(crate) device: Device<M, P>,
    pub(crate) platform: P,
    pub(crate) space: Space<P>,
    pub(crate) table: Table<P>,
    pub(crate) queue: Queue<P>,
    pub(crate) persister: Padded<P::Mutex<Persister<P>>>,
    pub(crate) rationing: Rationing<P>,
    /// Held while freed space passes from the queue's ledger to the allocator.
    pub(crate) handover: P::Mutex<()>,
    pub(crate) reaper: P::Mutex<()>,
    pub(crate) reap_wanted: Padded<AtomicBool>,
    pub(crate) health: P::Mutex<Health>,
    pub(crate) tally: Padded<Tally>,
    /// The most pages of a map that are freed by one record and not by the reaper.
    pub(crate) small_map: u64,
    mode: AtomicU8,
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// Mounts `media`, recovering it if need be.
    pub fn mount(media: M, platform: P, config: Config) -> Result<Self> {
        let len = config
            .queue_len
            .clamp(Config::MIN_QUEUE_LEN, Config::MAX_QUEUE_LEN);
        let device = Device::rehearsed(media, config.read_only)?;
        let health = Health {
            superblock: *device.superblock(),
            failure: None,
        };
        let regions = Regions::new(device.pages(), platform.cpus());
        let inodes = device.sealed(state::INODES, Damage::State).unwrap_or(0);
        let volume = Self {
            space: Space::new(&device, platform.cpus(), regions, config.secret)?,
            table: Table::new(len / 8, regions)?,
            queue: Queue::new(len, len, inodes)?,
            persister: Padded(P::mutex(
                LockClass::Commit,
                Persister::new(len + weight::OPERATION)?,
            )?),
            rationing: Rationing::new()?,
            handover: P::mutex(LockClass::Handover, ())?,
            reaper: P::mutex(LockClass::Reaper, ())?,
            reap_wanted: Padded(AtomicBool::new(false)),
            health: P::mutex(LockClass::Errors, health)?,
            tally: Padded(Tally::default()),
            small_map: (len / 32).min(weight::LARGEST_MAP) as u64,
            mode: AtomicU8::new(READ_ONLY),
            device,
            platform,
        };
        volume.release(&volume.root()?);
        volume.set_read_only(config.read_only)?;
        Ok(volume)
    }

    /// Starts or stops writing. Stopping frees the orphans, commits everything and marks the
    /// device clean; no call that changes anything may be under way.
    pub fn set_read_only(&self, read_only: bool) -> Result {
        match (self.mode.load(Ordering::Acquire), read_only) {
            (READ_ONLY, true) | (WRITABLE, false) => Ok(()),
            (READ_ONLY, false) => self.start_writing(),
            (WRITABLE, true) => self.stop_writing(),
            _ => Err(Error::ShutDown),
        }
    }

    fn start_writing(&self) -> Result {
        let orphans = self.device.sealed(state::ORPHANS, Damage::Orphans)?;
        self.device.allow_writes()?;
        self.device
            .store_sealed(state::EPOCH, self.device.epoch())?;
        self.device.store_sealed(state::IN_USE, 1)?;
        self.media().flush(state::EPOCH, 16)?;
        self.media().fence()?;
        self.switch(READ_ONLY, WRITABLE)?;
        if orphans != 0 {
            self.want_reap();
        }
        Ok(())
    }

    fn stop_writing(&self) -> Result {
        let reaped = self.reap();
        self.sync()?;
        let _persister = self.persister.0.lock();
        self.switch(WRITABLE, READ_ONLY)?;
        // First, or a mount would replay the last batch on a device that is marked clean.
        recovery::retire_log(self.media())?;
        self.device.store_sealed(state::IN_USE, 0)?;
        self.media().flush(state::IN_USE, 8)?;
        self.media().fence()?;
        // The orphans keep until the next mount, but damage among them is worth reporting.
        reaped.or_else(|error| {
            if error == Error::NoMemory {
                Ok(())
            } else {
                Err(error)
            }
        })
    }

    fn switch(&self, from: u8, to: u8) -> Result {
        let switched = self
            .mode
            .compare_exchange(from, to, Ordering::AcqRel, Ordering::Acquire);
        switched.map(drop).map_err(|_| Error::ShutDown)
    }

    /// Refuses all further changes and batches. What has not been committed is lost.
    pub fn shut_down(&self) {
        // A volume that was not writing must stay unable to record an error.
        let _ = self.mode.fetch_or(SHUT_DOWN, Ordering::AcqRel);
    }

    /// Whether it was shut down, by request or by a [`failure`](Self::failure).
    #[inline]
    pub fn is_shut_down(&self) -> bool {
        self.mode.load(Ordering::Acquire) & SHUT_DOWN != 0
    }

    /// The error that shut it down, if one did.
    pub fn failure(&self) -> Option<Error> {
        self.health.lock().failure
    }

    /// Shuts down because the views can no longer be kept in step.
    #[cold]
    pub fn fail(&self, error: Error) -> Error {
        self.health.lock().failure.get_or_insert(error);
        self.shut_down();
        error
    }

    /// Whether the mount asked to write, even if it has since been shut down.
    pub(crate) fn may_write(&self) -> bool {
        self.mode.load(Ordering::Acquire) & READ_ONLY == 0
    }

    #[inline]
    pub(crate) fn check_writable(&self) -> Result {
        match self.mode.load(Ordering::Acquire) {
            WRITABLE => Ok(()),
            READ_ONLY => Err(Error::ReadOnly),
            _ => Err(Error::ShutDown),
        }
    }

    /// The device.
    #[inline]
    pub fn media(&self) -> &M {
        self.device.media()
    }

    /// The platform.
    #[inline]
    pub fn platform(&self) -> &P {
        &self.platform
    }

    /// Sizes and use.
    pub fn usage(&self) -> Usage {
        let reserve = self.space.reserve;
        let pages = layout::pool_pages(self.device.pages()).saturating_sub(reserve.hidden);
        let _handover = self.handover.lock();
        let ledger = self.queue.ledger(|ledger| *ledger);
        let free = self
            .space
            .count_exactly()
            .saturating_add(ledger.pages_due());
        Usage {
            pages,
            free_pages: free.saturating_sub(reserve.hidden).min(pages),
            reserved_pages: reserve.for_root,
            inodes: ledger.live_inodes(),
        }
    }

    /// What the queue and the persister have done.
    pub fn counters(&self) -> Counters {
        let tally = &self.tally.0;
        Counters {
            batches: tally.committed.load(Ordering::Relaxed),
            records: tally.records.load(Ordering::Relaxed),
            cancelled: tally.cancelled.load(Ordering::Relaxed),
            queue_depth: self.queue.depth(),
            stalls: tally.stalls.load(Ordering::Relaxed),
        }
    }

    /// Takes a place in the queue.
    #[inline]
    pub(crate) fn enter(&self, moves_directory: bool) -> Attempt<Entry<'_, P>> {
        self.queue
            .enter(&self.platform, moves_directory)
            .map_err(|_| Stall::QueueFull)
    }

    /// Brings a locked inode into the open batch, for a change that needs no record.
    #[inline]
    pub(crate) fn touch(&self, node: &NodeRef<P>, state: &mut State) -> Attempt {
        if self.queue.holds(state) {
            state.data_batch = state.batch;
        } else {
            self.enter(false)?.join(node, state);
        }
        Ok(())
    }

    /// Stores a word of a change whose records are already queued, and so cannot be taken back.
    #[inline]
    pub(crate) fn publish(&self, at: u64, word: u64) {
        if let Err(error) = self.media().store(at, word) {
            self.fail(error);
        }
    }
}
