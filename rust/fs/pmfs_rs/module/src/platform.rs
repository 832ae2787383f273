// SPDX-License-Identifier: GPL-2.0

//! The kernel's locks, memory and hashes, as the core asks for them.

use core::ops::{Deref, DerefMut};

use kernel::cpu::{self, CpuId};
use kernel::prelude::*;
use kernel::processor::cpu_relax;
use kernel::static_lock_class;
use kernel::sync::lock::{mutex::MutexBackend, spinlock::SpinLockBackend, Backend};
use kernel::sync::{self, Arc, LockClassKey, UniqueArc};
use kernel::time::{Delta, Instant, Monotonic};
use kernel_ext::lock::{self, RwLock};
use kernel_ext::{hash, task};
use pmfs_core::platform::{self, BriefLock, Duty, Lock, LockClass, Locks};
use pmfs_core::{Error, Platform, Result};

use crate::threads::{Bells, Waiters};

/// See [`Platform::spin_until`].
const LONGEST_SPIN: Delta = Delta::from_micros(50);

/// The core's [`Platform`].
pub(crate) struct Kernel {
    pub(crate) bells: Arc<Bells>,
    pub(crate) waiters: Pin<KBox<Waiters>>,
    /// That of a coffer, whose threads serve others too. It has one lane, and its callers run their own batches.
    pub(crate) is_nested: bool,
}

/// The kernel's locks pin what they protect, unless that says that it may move.
struct Movable<T>(T);

impl<T> Unpin for Movable<T> {}

#[pin_data]
#[repr(align(64))]
pub(crate) struct Exclusive<T, B: Backend> {
    #[pin]
    inner: sync::lock::Lock<Movable<T>, B>,
}

type Mutex<T> = Exclusive<T, MutexBackend>;

impl<T, B: Backend> Exclusive<T, B> {
    fn new(class: LockClass, value: T) -> impl PinInit<Self, kernel::error::Error> {
        let (name, key) = lockdep_class(class);
        try_pin_init!(Self { inner <- sync::lock::Lock::new(Movable(value), name, key) })
    }

    fn boxed(class: LockClass, value: T) -> Result<Pin<KVBox<Self>>> {
        task::without_fs_reclaim(|| KVBox::try_pin_init(Self::new(class, value), GFP_KERNEL))
            .map_err(|_| Error::NoMemory)
    }
}

fn lockdep_class(class: LockClass) -> (&'static CStr, Pin<&'static LockClassKey>) {
    match class {
        LockClass::Background => (c"pmfs_rs_background", static_lock_class!()),
        LockClass::Writer => (c"pmfs_rs_writer", static_lock_class!()),
        LockClass::Rename => (c"pmfs_rs_rename", static_lock_class!()),
        LockClass::Sharing => (c"pmfs_rs_sharing", static_lock_class!()),
        LockClass::Enrolment => (c"pmfs_rs_enrolment", static_lock_class!()),
        LockClass::Accounts => (c"pmfs_rs_accounts", static_lock_class!()),
        LockClass::Rationing => (c"pmfs_rs_rationing", static_lock_class!()),
        LockClass::Reaper => (c"pmfs_rs_reaper", static_lock_class!()),
        LockClass::Commit => (c"pmfs_rs_commit", static_lock_class!()),
        LockClass::Share => (c"pmfs_rs_share", static_lock_class!()),
        LockClass::Counting => (c"pmfs_rs_counting", static_lock_class!()),
        LockClass::Handover => (c"pmfs_rs_handover", static_lock_class!()),
        LockClass::Inodes => (c"pmfs_rs_inodes", static_lock_class!()),
        LockClass::Cache => (c"pmfs_rs_cache", static_lock_class!()),
        LockClass::Stock => (c"pmfs_rs_stock", static_lock_class!()),
        LockClass::Superblock => (c"pmfs_rs_superblock", static_lock_class!()),
        LockClass::Rehearsal => (c"pmfs_rs_rehearsal", static_lock_class!()),
        LockClass::Turn => (c"pmfs_rs_turn", static_lock_class!()),
        LockClass::Notebook => (c"pmfs_rs_notebook", static_lock_class!()),
        LockClass::CallLog => (c"pmfs_rs_call_log", static_lock_class!()),
        LockClass::Gate => (c"pmfs_rs_gate", static_lock_class!()),
        LockClass::Lane => (c"pmfs_rs_lane", static_lock_class!()),
        LockClass::Replacements => (c"pmfs_rs_replacements", static_lock_class!()),
        LockClass::Chores => (c"pmfs_rs_chores", static_lock_class!()),
        LockClass::Failure => (c"pmfs_rs_failure", static_lock_class!()),
    }
}

pub(crate) struct Guard<'a, T, B: Backend>(sync::lock::Guard<'a, Movable<T>, B>);

impl<T, B: Backend> Deref for Guard<'_, T, B> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0 .0
    }
}

impl<T, B: Backend> DerefMut for Guard<'_, T, B> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0 .0
    }
}

impl<T: Send, B: Backend> platform::Mutex<T> for Exclusive<T, B> {
    type Guard<'a>
        = Guard<'a, T, B>
    where
        Self: 'a;

    #[inline]
    fn lock(&self) -> Guard<'_, T, B> {
        Guard(self.inner.lock())
    }

    #[inline(always)]
    fn try_lock(&self) -> Option<Guard<'_, T, B>> {
        self.inner.try_lock().map(Guard)
    }
}

#[pin_data]
struct Parts<H, T> {
    header: H,
    #[pin]
    lock: RwLock<T>,
}

pub(crate) struct Shared<H, T>(Arc<Parts<H, T>>);

impl<H, T> Clone for Shared<H, T> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H, T> Deref for Shared<H, T> {
    type Target = H;

    #[inline(always)]
    fn deref(&self) -> &H {
        &self.0.header
    }
}

impl<H: Send + Sync, T: Send + Sync> platform::RwLock<T> for Shared<H, T> {
    type Read<'a>
        = lock::Guard<'a, T, false>
    where
        Self: 'a;
    type Write<'a>
        = lock::Guard<'a, T, true>
    where
        Self: 'a;

    #[inline]
    fn read(&self) -> Self::Read<'_> {
        self.0.lock.read()
    }

    #[inline]
    fn try_read(&self) -> Option<Self::Read<'_>> {
        self.0.lock.try_read()
    }

    #[inline]
    fn write(&self, depth: usize) -> Self::Write<'_> {
        self.0.lock.write(depth)
    }
}

impl Platform for Kernel {
    const CALLER_LOCKS: bool = true;

    type Slice<T: Send + Sync + 'static> = KVVec<T>;
    type Pinned<T: ?Sized + Send + Sync + 'static> = Pin<KVBox<T>>;
    type Mutex<T: Send + 'static> = Mutex<T>;
    type Brief<T: Send + 'static> = Exclusive<T, SpinLockBackend>;
    type Shared<H: Send + Sync + 'static, T: Send + Sync + 'static> = Shared<H, T>;

    fn slice<T: Send + Sync + 'static>(
        len: usize,
        mut make: impl FnMut() -> Result<T>,
    ) -> Result<KVVec<T>> {
        let room = task::without_fs_reclaim(|| KVVec::with_capacity(len, GFP_KERNEL));
        let mut slice = room.map_err(|_| Error::NoMemory)?;
        for _ in 0..len {
            let pushed = slice.push_within_capacity(make()?);
            pushed.map_err(|_| Error::NoMemory)?;
        }
        Ok(slice)
    }

    fn pinned<T: Send + Sync + 'static>(value: T) -> Result<Pin<KVBox<T>>> {
        task::without_fs_reclaim(|| KVBox::pin(value, GFP_KERNEL)).map_err(|_| Error::NoMemory)
    }

    fn mutex<T: Send + 'static>(class: LockClass, value: T) -> Result<Lock<Self, T>> {
        Exclusive::boxed(class, value)
    }

    fn brief<T: Send + 'static>(class: LockClass, value: T) -> Result<BriefLock<Self, T>> {
        Exclusive::boxed(class, value)
    }

    fn mutexes<T: Send + 'static>(
        class: LockClass,
        len: usize,
        mut make: impl FnMut() -> Result<T>,
    ) -> Result<Locks<Self, T>> {
        let mut failure = Error::NoMemory;
        let each = |_| {
            let value = make().inspect_err(|&error| failure = error);
            pin_init::pin_init_scope(move || Ok(Mutex::new(class, value.map_err(|_| ENOMEM)?)))
        };
        task::without_fs_reclaim(|| KVBox::pin_slice(each, len, GFP_KERNEL)).map_err(|_| failure)
    }

    #[inline(always)]
    fn shared<H: Send + Sync + 'static, T: Send + Sync + 'static>(
        header: impl FnOnce() -> H,
        value: impl FnOnce() -> T,
    ) -> Result<Shared<H, T>> {
        // These are inodes, which a user can pin, so they are charged to the cgroup. Under our locks
        // its dentries cannot be reclaimed, and a charge that waits would end in an OOM kill. One
        // that cannot wait may pass the limit, which the VFS's next allocation makes good.
        let at_once = GFP_ATOMIC | __GFP_NOWARN | GFP_KERNEL_ACCOUNT & !GFP_KERNEL;
        let room = UniqueArc::new_uninit(at_once)
            .or_else(|_| task::without_fs_reclaim(|| UniqueArc::new_uninit(GFP_KERNEL_ACCOUNT)));
        let parts = pin_init!(Parts { header: header(), lock <- RwLock::new(value, c"pmfs_rs_inode", static_lock_class!()) });
        let Ok(parts) = room.map_err(|_| Error::NoMemory)?.pin_init_with(parts);
        Ok(Shared(parts.into()))
    }

    fn wait_for_memory() {
        task::wait_for_memory();
    }

    #[inline]
    fn may_continue() -> bool {
        task::may_continue()
    }

    #[inline]
    fn crc32c(seed: u32, bytes: &[u8]) -> u32 {
        hash::crc32c(seed, bytes)
    }

    #[inline]
    fn siphash(key: [u64; 2], bytes: &[u8]) -> u64 {
        hash::siphash(key, bytes)
    }

    fn cpus(&self) -> usize {
        if self.is_nested {
            1
        } else {
            cpu::nr_cpu_ids() as usize
        }
    }

    #[inline]
    fn cpu(&self) -> usize {
        CpuId::current().as_u32() as usize
    }

    fn privileged(&self) -> bool {
        task::may_use_reserve()
    }

    fn may_pass_quotas(&self) -> bool {
        task::may_pass_limits()
    }

    fn clock(&self) -> u64 {
        u64::try_from(task::wall_clock()).unwrap_or(0)
    }

    #[inline]
    fn duty(&self) -> Duty {
        if self.bells.is_listener() {
            Duty::Batches
        } else if !self.is_nested && self.bells.persister.is_answered() {
            Duty::LightBatches
        } else {
            // It is being mounted or unmounted, or the system is going to sleep.
            Duty::All
        }
    }

    fn wake_persister(&self) {
        self.bells.persister.ring();
    }

    fn wake_reaper(&self) {
        self.bells.reaper.ring();
    }

    fn has_assistants(&self) -> bool {
        true
    }

    fn wake_assistant(&self, lane: u8) {
        self.bells.of_assistant(lane).inspect(|bell| bell.ring());
    }

    fn spin_until(is_done: impl Fn() -> bool) -> bool {
        if is_done() {
            return true;
        }
        let start = Instant::<Monotonic>::now();
        while !is_done() {
            if start.elapsed() > LONGEST_SPIN {
                return false;
            }
            cpu_relax();
        }
        true
    }

    fn wait_until(&self, is_done: impl Fn() -> bool) {
        self.waiters.wait_until(is_done);
    }

    fn wake_waiters(&self) {
        self.waiters.wake();
    }
}
