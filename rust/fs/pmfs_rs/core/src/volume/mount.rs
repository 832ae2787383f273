// SPDX-License-Identifier: GPL-2.0

//! A mounted file system, from mount to unmount.

use core::ops::Deref;
use core::sync::atomic::{AtomicU64, AtomicU8, Ordering};

use super::options::OnError;
use super::superblock::{intents_for, mark_clean, mark_in_use, Header};
use super::upgrade::{self, Progress};
use crate::base::{
    Damage, Error, Lock, LockClass, Media, Mutex, Platform, Result, Time, Usage, CHUNK_PAGES,
};
use crate::calls::Calls;
use crate::commit::{carry_out_listed, recovery, Committer};
use crate::device::{Age, Decode as _, Device};
use crate::format::layout;
use crate::format::superblock::{ErrorLog, Superblock};
use crate::latest::{limits, Condition, Flag, Key, Latest};

/// How to mount.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Write nothing, not even to recover.
    pub read_only: bool,
    /// The most records that the queue holds. Batches and the inode cache are sized to match.
    pub queue_len: usize,
    /// Keeps the generations of new inodes from being guessed, even by those who know the device's
    /// keys, as they may for a published image.
    pub secret: u64,
    /// Keeps the epoch of the last writable mount, so that a coffer's loans use none up. That mount must
    /// have committed all that it had stored, and nothing else may have written since.
    pub continues: bool,
}

impl Config {
    /// The shortest queue.
    pub const MIN_QUEUE_LEN: usize = limits::SHORTEST;
    /// The longest queue, and the default.
    pub const MAX_QUEUE_LEN: usize = limits::LONGEST;
}

impl Default for Config {
    fn default() -> Self {
        Self {
            read_only: false,
            queue_len: Self::MAX_QUEUE_LEN,
            secret: 0,
            continues: false,
        }
    }
}

/// What has happened since the mount.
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
    /// How often a call found the queue full and had to wait.
    pub stalls: u64,
    /// The damage and the failures of the device that have been [reported](Volume::report).
    pub errors: u64,
}

/// What a mount has once it has read the device.
type Opened<M, P> = (Latest<M, P>, Key, Lock<P, Header>);

/// What is left for later.
pub(super) struct Background {
    /// Whether the queue and the memory for a batch are allocated. A mount that stays read-only needs
    /// neither.
    is_allocated: bool,
    pub(super) upgrade: Option<Progress>,
}

/// A mounted file system. Its [`Calls`] change the latest view, and [`persist`](Self::persist) and
/// the syncs advance the consistent one.
///
/// Dropping it writes nothing, like a power cut. To unmount, release every handle and call
/// [`set_read_only`](Self::set_read_only).
pub struct Volume<M: Media, P: Platform> {
    calls: Calls<M, P>,
    key: Key,
    /// Keeps its receipts apart from those of an earlier file system that was made from the same seed.
    era: u64,
    pub(super) header: Lock<P, Header>,
    /// These two are shown to users, who must not wait for a device that `header` is held over.
    on_error: AtomicU8,
    pub(super) error_count: AtomicU64,
    /// Held for each change of condition or size that the reaper must not meet, and for its work.
    pub(super) background: Lock<P, Background>,
}

impl<M: Media, P: Platform> Deref for Volume<M, P> {
    type Target = Calls<M, P>;

    #[inline(always)]
    fn deref(&self) -> &Calls<M, P> {
        &self.calls
    }
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// Mounts `media`, recovering it if need be.
    #[inline(never)]
    pub fn mount(media: M, platform: P, config: Config) -> Result<Self> {
        Self::mount_if(media, platform, config, true)
    }

    /// Unless it `heeds_quotas`, the caller may change no inode that is charged to any.
    #[inline(always)]
    pub(super) fn mount_if(
        media: M,
        platform: P,
        config: Config,
        heeds_quotas: bool,
    ) -> Result<Self> {
        let (latest, key, header) = Self::latest_of(media, platform, config, heeds_quotas)?;
        let has_quotas = latest.accounts.is_some();
        let committer = Committer::<P>::new(key, &latest.queue.limits, has_quotas)?;
        let volume = Self {
            calls: Calls::new(latest, committer)?,
            key,
            era: P::siphash([config.secret, 0], b"era"),
            header,
            on_error: AtomicU8::new(OnError::default() as u8),
            error_count: AtomicU64::new(0),
            background: P::mutex(
                LockClass::Background,
                Background {
                    is_allocated: false,
                    upgrade: None,
                },
            )?,
        };
        volume.release(&volume.root()?);
        volume.set_read_only(config.read_only)?;
        Ok(volume)
    }

    /// Recovers the device and builds its latest view. The copies of the device that this takes leave the stack before
    /// the mount goes on.
    #[inline(never)]
    fn latest_of(
        media: M,
        platform: P,
        config: Config,
        heeds_quotas: bool,
    ) -> Result<Opened<M, P>> {
        let len = config
            .queue_len
            .clamp(Config::MIN_QUEUE_LEN, Config::MAX_QUEUE_LEN);
        let device = recovery::open_in_memory(media, config.read_only, config.continues)?;
        let header = P::mutex(LockClass::Superblock, Header::new(*device.superblock()))?;
        let has_quotas = heeds_quotas && device.superblock().quota_table().is_some();
        let (latest, key) = Latest::new(device, platform, len, config.secret, has_quotas)?;
        Ok((latest, key, header))
    }

    pub(super) fn device(&self) -> &Device<M, P> {
        self.latest.device(self.key)
    }

    /// The device.
    #[inline(always)]
    pub fn media(&self) -> &M {
        self.latest.device(self.key).media()
    }

    /// The platform.
    #[inline]
    pub fn platform(&self) -> &P {
        &self.latest.platform
    }

    /// What it can still do.
    pub fn condition(&self) -> Condition {
        self.latest.state.condition()
    }

    /// Fails as a call that reads would.
    #[inline]
    pub fn check_readable(&self) -> Result {
        self.latest.state.check_readable()
    }

    /// Fails as a call that changes anything would.
    #[inline]
    pub fn check_changeable(&self) -> Result {
        self.latest.state.check_changeable()
    }

    /// Starts or stops writing. Stopping frees the orphans, commits everything and marks the
    /// device clean; no call that changes anything may be under way. It stops even if that fails.
    pub fn set_read_only(&self, read_only: bool) -> Result {
        let (mut background, state) = (self.background.lock(), &self.latest.state);
        self.media().refresh();
        match (state.has(Flag::ReadOnly), read_only) {
            (true, false) => self.start_writing(&mut background),
            (false, true) => self
                .stop_writing()
                .inspect_err(|_| _ = state.raise(Flag::ReadOnly)),
            _ => Ok(()),
        }
    }

    fn start_writing(&self, background: &mut Background) -> Result {
        match self.condition() {
            Condition::Damaged => return Err(Error::ReadOnly),
            Condition::Failed | Condition::Stopped => return Err(Error::ShutDown),
            Condition::Writable | Condition::Frozen | Condition::ReadOnly => {}
        }
        if !background.is_allocated {
            let chunks = self.device().pages().div_ceil(CHUNK_PAGES);
            self.latest.allocate_queue(self.key)?;
            self.committer.allocate(&self.latest.queue.limits, chunks)?;
            background.is_allocated = true;
        }
        let has_orphans = self.has_orphans()?;
        mark_in_use(self.device(), self.era)?;
        self.header.lock().is_in_use = true;
        if self.device().age() == Age::Version1 {
            self.begin_upgrade()?;
            // That has ended the era.
            mark_in_use(self.device(), self.era)?;
        }
        background.upgrade = Progress::read(self.device())?;
        if self.has_quotas() {
            self.accounts()
                .inspect_err(|&error| self.record_refusal(error))?;
        }
        self.latest.state.lower(Flag::ReadOnly);
        if has_orphans {
            self.seek_orphans();
        } else if background.upgrade.is_some() {
            self.platform().wake_reaper();
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn begin_upgrade(&self) -> Result {
        let mut superblock = self.superblock();
        let begun = upgrade::begin(self.device(), &mut superblock);
        match begun {
            Ok(()) => self.header.lock().superblock = superblock,
            Err(error) => self.record_refusal(error),
        }
        begun
    }

    /// Records what keeps it from becoming writable, so that the check at boot looks.
    #[cold]
    fn record_refusal(&self, error: Error) {
        let mut header = self.header.lock();
        let _ = header.record(self.media(), error, Time::default());
        header.is_in_use = false;
    }

    /// Whether the consistent view has any orphan.
    pub fn has_orphans(&self) -> Result<bool> {
        Ok(self
            .device()
            .sealed(layout::state::ORPHANS, Damage::Orphans)?
            != 0)
    }

    /// Whether the reaper has yet to finish the upgrade from version 1.
    pub fn is_upgrading(&self) -> bool {
        self.device().age() == Age::Upgrading
    }

    #[inline(never)]
    fn stop_writing(&self) -> Result {
        if self.check_changeable().is_err() {
            self.keep_orphans();
        }
        let reaped = self.reap();
        self.committer.commit_all(&self.latest)?;
        self.committer.do_chores(&self.latest)?;
        self.committer.wait_for_syncs();
        let _still = self.committer.hold_still();
        self.latest.state.check_committable()?;
        self.latest.state.raise(Flag::ReadOnly);
        self.header.lock().is_in_use = false;
        mark_clean(self.device())?;
        // The orphans keep until the next mount, but damage among them is worth reporting.
        reaped.or_else(|error| (error == Error::NoMemory).then_some(()).ok_or(error))
    }

    /// Makes everything durable and then stores nothing. The caller holds off the calls that would
    /// change anything; one that comes gets [`Error::WouldBlock`].
    pub fn freeze(&self, reaper_failed: impl FnOnce(Error)) -> Result {
        let _background = self.background.lock();
        self.sync()?;
        self.reap().unwrap_or_else(reaper_failed);
        self.committer.wait_for_syncs();
        self.latest.state.raise(Flag::Frozen);
        Ok(())
    }

    /// Ends a [`freeze`](Self::freeze).
    pub fn thaw(&self) {
        let _background = self.background.lock();
        self.latest.state.lower(Flag::Frozen);
    }

    /// Runs `look` while nothing changes the consistent view or the superblock. Syncs wait for it.
    pub(crate) fn at_rest<T>(&self, look: impl FnOnce() -> T) -> T {
        let (_background, _still) = (self.background.lock(), self.committer.hold_still());
        look()
    }

    /// Refuses everything from now on, and drops what is not yet durable. Tells whether that is new.
    pub fn shut_down(&self) -> bool {
        self.latest.state.raise(Flag::Stopped)
    }

    /// Gives `give_up` each of `chunks` that holds nothing, once no recovery can touch it. No call that
    /// allocates may be under way.
    pub fn shed_chunks(
        &self,
        chunks: impl Iterator<Item = u64>,
        mut give_up: impl FnMut(u64) -> Result,
    ) -> Result {
        let (_background, latest, device) = (self.background.lock(), &self.latest, self.device());
        self.begin_change()?;
        self.committer.commit_all(latest)?;
        self.committer.do_chores(latest)?;
        // A CPU's spare cells may lie in a page that has no mark.
        latest.space.gather(true)?;
        let mut is_retired = false;
        for chunk in
            chunks.filter(|&chunk| layout::chunk_pool(chunk, device.pages()).count == CHUNK_PAGES)
        {
            if device.sum(chunk)? != 0 || !device.has_no_marks(chunk) {
                continue;
            }
            // The intents of the last batch may store to pages that it has freed.
            if !core::mem::replace(&mut is_retired, true) {
                let retired = self
                    .committer
                    .between_batches(latest, || carry_out_listed(device, &[]));
                retired.map_err(|error| latest.state.fail(error))?;
            }
            give_up(chunk)?;
        }
        Ok(())
    }

    /// Sizes and use.
    pub fn usage(&self) -> Usage {
        self.media().refresh();
        let (latest, reserve) = (&self.latest, self.latest.space.reserve());
        let pages = layout::pool_pages(latest.reader().pages()).saturating_sub(reserve.hidden);
        let (ledger, free) = self.committer.chores.when_tidy(latest, |returned| {
            let ledger = latest.queue.ledger();
            let free = latest.space.count_exactly();
            (ledger, free.saturating_add(ledger.pages_due(returned)))
        });
        Usage {
            pages,
            free_pages: free.saturating_sub(reserve.hidden).min(pages),
            reserved_pages: reserve.for_root,
            inodes: ledger.live_inodes(),
        }
    }

    /// What has happened since the mount.
    pub fn counters(&self) -> Counters {
        let (tally, queue_depth) = (self.committer.tally(), self.latest.queue.depth());
        Counters {
            batches: tally.committed.load(Ordering::Relaxed),
            records: tally.records.load(Ordering::Relaxed),
            cancelled: tally.cancelled.load(Ordering::Relaxed),
            queue_depth,
            stalls: tally.stalls.load(Ordering::Relaxed),
            errors: self.error_count.load(Ordering::Relaxed),
        }
    }

    /// The superblock.
    pub fn superblock(&self) -> Superblock {
        self.header.lock().superblock
    }

    /// Changes the superblock and its replica, atomically and durably. A new reserve takes
    /// effect at the next mount. Only [`grow`](Self::grow) may change the size.
    pub fn update_superblock(&self, change: impl FnOnce(&mut Superblock) -> Result) -> Result {
        self.begin_change()?;
        self.committer.between_batches(&self.latest, || {
            let mut superblock = self.superblock();
            change(&mut superblock)?;
            self.write_superblock(superblock)
        })
    }

    /// Replaces both copies, in a batch of its own. No other may run meanwhile.
    #[inline(never)]
    pub(super) fn write_superblock(&self, mut superblock: Superblock) -> Result {
        let intents = intents_for::<M, P>(self.media(), &mut superblock)?;
        let written = carry_out_listed(self.device(), &intents);
        written.map_err(|error| self.latest.state.fail(error))?;
        self.header.lock().superblock = superblock;
        Ok(())
    }

    /// The errors that were met since the last repair.
    pub fn errors(&self) -> Result<ErrorLog> {
        self.header.lock().error_log(self.media())
    }

    /// What follows the finding of damage.
    pub fn on_error(&self) -> OnError {
        OnError::from_code(self.on_error.load(Ordering::Relaxed))
    }

    /// Sets that.
    pub fn set_on_error(&self, on_error: OnError) {
        self.on_error.store(on_error as u8, Ordering::Relaxed);
    }
}
