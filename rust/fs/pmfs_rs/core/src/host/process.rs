// SPDX-License-Identifier: GPL-2.0

//! The standard library as a [`Platform`], with hooks for tests that steer or watch it.

use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::boxed::Box;
use std::sync::Arc;
use std::vec::Vec;

#[cfg(not(feature = "loom"))]
use rustix_futex_sync as sync;

#[cfg(feature = "loom")]
use super::model as sync;
use crate::base::{
    BriefLock, Duty, Error, Lock, LockClass, Locks, Mutex, Platform, Result, RwLock,
};

/// Goes with each lock, and sees it taken. `()` does nothing.
pub trait Watch: Send + Sync + 'static {
    /// Lasts as long as the lock is held.
    type Held: Default;

    /// One for a lock of `class`, or with none for an inode's.
    fn new(class: Option<LockClass>) -> Self;

    /// Takes the lock, by `wait` or by repeating `attempt`.
    #[inline(always)]
    fn take<G>(
        &self,
        _attempt: impl Fn() -> Option<G>,
        wait: impl FnOnce() -> G,
    ) -> (G, Self::Held) {
        (wait(), Self::Held::default())
    }

    /// Comes before a single attempt.
    fn before_attempt(&self) {}

    /// Follows one that has succeeded.
    fn after_attempt(&self) -> Self::Held {
        Self::Held::default()
    }
}

impl Watch for () {
    type Held = ();

    fn new(_class: Option<LockClass>) {}
}

/// An ordinary process. Whatever is one is a [`Platform`].
pub trait Process: Send + Sync + 'static {
    /// See [`Platform::CALLER_LOCKS`].
    const KEEPS_WRITERS_APART: bool = false;

    /// See [`Watch`].
    type Watch: Watch;

    /// Comes before each allocation, and may refuse it.
    fn before_allocation() -> Result {
        Ok(())
    }

    /// Comes wherever the core lets other threads run.
    fn pause() {}

    /// See [`Platform::crc32c`].
    fn checksum(seed: u32, bytes: &[u8]) -> u32 {
        !crc32c::crc32c_append(!seed, bytes)
    }

    /// How many CPUs the threads are spread over.
    fn cpu_count(&self) -> usize;

    /// This thread's CPU.
    fn current_cpu(&self) -> usize {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        std::thread_local!(static THREAD: usize = THREADS.fetch_add(1, Ordering::Relaxed));
        THREAD.with(|thread| *thread)
    }

    /// See [`Platform::privileged`].
    fn is_root(&self) -> bool {
        true
    }

    /// See [`Platform::clock`].
    fn seconds(&self) -> u64 {
        std::time::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs())
    }

    /// See [`Platform::duty`]. Only a test has threads with other duties, and those wait by polling.
    fn duty_of_thread(&self) -> Duty {
        Duty::All
    }

    /// Asks for [`Volume::work`](crate::Volume::work) soon.
    fn wake(&self) {}

    /// See [`Platform::has_assistants`]. Only tests and benchmarks have any.
    fn is_assisted(&self) -> bool {
        false
    }

    /// See [`Platform::wake_assistant`].
    fn call_assistant(&self, _lane: u8) {}
}

/// A process with no persister: batches run when a call asks for them.
#[derive(Debug)]
pub struct Host {
    /// How many CPUs the threads are spread over.
    pub cpus: usize,
    /// Whether calls may use the space that is kept for root.
    pub privileged: AtomicBool,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            cpus: 4,
            privileged: AtomicBool::new(true),
        }
    }
}

impl Process for Host {
    type Watch = ();

    fn cpu_count(&self) -> usize {
        self.cpus
    }

    fn is_root(&self) -> bool {
        self.privileged.load(Ordering::Relaxed)
    }
}

/// A guard of the standard library, and what its [`Watch`] keeps.
pub struct Guard<G, W: Watch> {
    guard: G,
    _held: W::Held,
}

impl<G, W: Watch> Guard<G, W> {
    #[inline(always)]
    fn take(watch: &W, attempt: impl Fn() -> Option<G>, wait: impl FnOnce() -> G) -> Self {
        let (guard, _held) = watch.take(attempt, wait);
        Self { guard, _held }
    }

    #[inline(always)]
    fn attempt(watch: &W, attempt: impl FnOnce() -> Option<G>) -> Option<Self> {
        watch.before_attempt();
        attempt().map(|guard| Self {
            guard,
            _held: watch.after_attempt(),
        })
    }
}

impl<G: Deref, W: Watch> Deref for Guard<G, W> {
    type Target = G::Target;

    fn deref(&self) -> &G::Target {
        &self.guard
    }
}

impl<G: DerefMut, W: Watch> DerefMut for Guard<G, W> {
    fn deref_mut(&mut self) -> &mut G::Target {
        &mut self.guard
    }
}

#[repr(align(64))]
pub struct WatchedMutex<T, W>(sync::Mutex<T>, W);

impl<T: Send, W: Watch> Mutex<T> for WatchedMutex<T, W> {
    type Guard<'a>
        = Guard<sync::MutexGuard<'a, T>, W>
    where
        T: 'a;

    #[inline(always)]
    fn lock(&self) -> Self::Guard<'_> {
        Guard::take(&self.1, || self.0.try_lock(), || self.0.lock())
    }

    #[inline(always)]
    fn try_lock(&self) -> Option<Self::Guard<'_>> {
        Guard::attempt(&self.1, || self.0.try_lock())
    }
}

pub struct Shared<H, T, W>(Arc<(H, sync::RwLock<T>, W)>);

impl<H, T, W> Clone for Shared<H, T, W> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H, T, W> Deref for Shared<H, T, W> {
    type Target = H;

    fn deref(&self) -> &H {
        &self.0 .0
    }
}

impl<H: Send + Sync, T: Send + Sync, W: Watch> RwLock<T> for Shared<H, T, W> {
    type Read<'a>
        = Guard<sync::RwLockReadGuard<'a, T>, W>
    where
        Self: 'a;
    type Write<'a>
        = Guard<sync::RwLockWriteGuard<'a, T>, W>
    where
        Self: 'a;

    #[inline(always)]
    fn read(&self) -> Self::Read<'_> {
        let (_, lock, watch) = &*self.0;
        Guard::take(watch, || lock.try_read(), || lock.read())
    }

    #[inline(always)]
    fn try_read(&self) -> Option<Self::Read<'_>> {
        let (_, lock, watch) = &*self.0;
        Guard::attempt(watch, || lock.try_read())
    }

    #[inline(always)]
    fn write(&self, _depth: usize) -> Self::Write<'_> {
        let (_, lock, watch) = &*self.0;
        Guard::take(watch, || lock.try_write(), || lock.write())
    }
}

fn array<P: Process, T>(len: usize, mut make: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    P::before_allocation()?;
    let mut items = Vec::new();
    items.try_reserve_exact(len).map_err(|_| Error::NoMemory)?;
    for _ in 0..len {
        items.push(make()?);
    }
    Ok(items)
}

fn watched<T, W: Watch>(class: LockClass, value: T) -> WatchedMutex<T, W> {
    WatchedMutex(sync::Mutex::new(value), W::new(Some(class)))
}

impl<P: Process> Platform for P {
    const CALLER_LOCKS: bool = P::KEEPS_WRITERS_APART;

    type Slice<T: Send + Sync + 'static> = Vec<T>;
    type Pinned<T: ?Sized + Send + Sync + 'static> = Box<T>;
    type Mutex<T: Send + 'static> = WatchedMutex<T, P::Watch>;
    type Brief<T: Send + 'static> = WatchedMutex<T, P::Watch>;
    type Shared<H: Send + Sync + 'static, T: Send + Sync + 'static> = Shared<H, T, P::Watch>;

    fn slice<T: Send + Sync + 'static>(
        len: usize,
        make: impl FnMut() -> Result<T>,
    ) -> Result<Vec<T>> {
        array::<P, T>(len, make)
    }

    fn pinned<T: Send + Sync + 'static>(value: T) -> Result<Box<T>> {
        P::before_allocation().map(|()| Box::new(value))
    }

    fn mutex<T: Send + 'static>(class: LockClass, value: T) -> Result<Lock<Self, T>> {
        P::before_allocation().map(|()| Box::new(watched(class, value)))
    }

    fn brief<T: Send + 'static>(class: LockClass, value: T) -> Result<BriefLock<Self, T>> {
        Self::mutex(class, value)
    }

    fn mutexes<T: Send + 'static>(
        class: LockClass,
        len: usize,
        mut make: impl FnMut() -> Result<T>,
    ) -> Result<Locks<Self, T>> {
        array::<P, _>(len, || Ok(watched(class, make()?))).map(Vec::into_boxed_slice)
    }

    #[inline(always)]
    fn shared<H: Send + Sync + 'static, T: Send + Sync + 'static>(
        header: impl FnOnce() -> H,
        value: impl FnOnce() -> T,
    ) -> Result<Self::Shared<H, T>> {
        P::before_allocation()?;
        Ok(Shared(Arc::new((
            header(),
            sync::RwLock::new(value()),
            Watch::new(None),
        ))))
    }

    fn wait_for_memory() {
        P::pause();
        std::thread::yield_now();
    }

    fn may_continue() -> bool {
        P::pause();
        true
    }

    #[inline(always)]
    fn crc32c(seed: u32, bytes: &[u8]) -> u32 {
        P::checksum(seed, bytes)
    }

    fn siphash([k0, k1]: [u64; 2], bytes: &[u8]) -> u64 {
        siphasher::sip::SipHasher24::new_with_keys(k0, k1).hash(bytes)
    }

    fn cpus(&self) -> usize {
        self.cpu_count()
    }

    fn cpu(&self) -> usize {
        self.current_cpu()
    }

    fn privileged(&self) -> bool {
        self.is_root()
    }

    fn may_pass_quotas(&self) -> bool {
        self.is_root()
    }

    fn clock(&self) -> u64 {
        self.seconds()
    }

    fn duty(&self) -> Duty {
        self.duty_of_thread()
    }

    fn wake_persister(&self) {
        self.wake();
    }

    fn wake_reaper(&self) {
        self.wake();
    }

    fn has_assistants(&self) -> bool {
        self.is_assisted()
    }

    fn wake_assistant(&self, lane: u8) {
        self.call_assistant(lane);
    }

    fn spin_until(is_done: impl Fn() -> bool) -> bool {
        is_done() || {
            P::pause();
            is_done()
        }
    }

    fn wait_until(&self, is_done: impl Fn() -> bool) {
        while !is_done() {
            P::pause();
            std::thread::yield_now();
        }
    }

    fn wake_waiters(&self) {}
}
