// SPDX-License-Identifier: GPL-2.0

//! The platform of the simulation: locks that the scheduler sees, and memory that can run out.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{self, Arc};

use pmfs_core::host::Host;
use pmfs_core::platform::{LockClass, Mutex, RwLock};
use pmfs_core::{Error, Platform, Result};

use super::cpu;

thread_local! {
    static ALLOCATIONS_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Makes one allocation fail, after `allowed` more. `None` cancels that.
///
/// Returns whether an earlier request was still waiting for its allocation.
pub fn fail_allocation(allowed: Option<usize>) -> bool {
    ALLOCATIONS_LEFT.replace(allowed).is_some()
}

fn allocate() -> Result {
    let left = ALLOCATIONS_LEFT.get();
    ALLOCATIONS_LEFT.set(left.and_then(|left| left.checked_sub(1)));
    match left {
        Some(0) => Err(Error::NoMemory),
        _ => Ok(()),
    }
}

/// A standard lock, for which a thread waits by giving way to the others.
pub struct Lock<L>(L);

fn attempt<G>(take: impl Fn() -> Option<G>) -> Option<G> {
    cpu::preempt();
    take()
}

fn wait_for<G>(take: impl Fn() -> Option<G>) -> G {
    loop {
        match attempt(&take) {
            Some(guard) => return guard,
            None => assert!(cpu::give_way(), "a thread waits for its own lock"),
        }
    }
}

impl<T: Send> Mutex<T> for Lock<sync::Mutex<T>> {
    type Guard<'a>
        = sync::MutexGuard<'a, T>
    where
        T: 'a;

    fn lock(&self) -> Self::Guard<'_> {
        wait_for(|| self.0.try_lock().ok())
    }

    fn try_lock(&self) -> Option<Self::Guard<'_>> {
        attempt(|| self.0.try_lock().ok())
    }
}

impl<T: Send + Sync> RwLock<T> for Lock<sync::RwLock<T>> {
    type Read<'a>
        = sync::RwLockReadGuard<'a, T>
    where
        T: 'a;
    type Write<'a>
        = sync::RwLockWriteGuard<'a, T>
    where
        T: 'a;

    fn read(&self) -> Self::Read<'_> {
        wait_for(|| self.0.try_read().ok())
    }

    fn try_read(&self) -> Option<Self::Read<'_>> {
        attempt(|| self.0.try_read().ok())
    }

    fn write(&self, _depth: usize) -> Self::Write<'_> {
        wait_for(|| self.0.try_write().ok())
    }
}

/// A machine on which everything is repeatable.
pub struct Machine {
    cpus: usize,
    woken: AtomicBool,
}

impl Machine {
    /// One whose allocator has `cpus` caches.
    pub fn new(cpus: usize) -> Self {
        Self {
            cpus,
            woken: AtomicBool::new(false),
        }
    }

    /// Whether the core has asked for the persister since the last call.
    pub fn take_wakeup(&self) -> bool {
        self.woken.swap(false, Ordering::Relaxed)
    }
}

impl Platform for Machine {
    type Arc<T: Send + Sync + 'static> = Arc<T>;
    type Slice<T: Send + Sync + 'static> = Vec<T>;
    type Mutex<T: Send + 'static> = Lock<sync::Mutex<T>>;
    type RwLock<T: Send + Sync + 'static> = Lock<sync::RwLock<T>>;

    fn arc<T: Send + Sync + 'static>(value: T) -> Result<Arc<T>> {
        allocate().map(|()| Arc::new(value))
    }

    fn slice<T: Send + Sync + 'static>(
        len: usize,
        make: impl FnMut() -> Result<T>,
    ) -> Result<Vec<T>> {
        allocate().and_then(|()| Host::slice(len, make))
    }

    fn mutex<T: Send + 'static>(_class: LockClass, value: T) -> Result<Self::Mutex<T>> {
        allocate().map(|()| Lock(sync::Mutex::new(value)))
    }

    fn rw_lock<T: Send + Sync + 'static>(value: T) -> Self::RwLock<T> {
        Lock(sync::RwLock::new(value))
    }

    fn wait_for_memory() {
        cpu::give_way();
    }

    fn may_continue() -> bool {
        cpu::give_way();
        true
    }

    fn crc32c(seed: u32, bytes: &[u8]) -> u32 {
        Host::crc32c(seed, bytes)
    }

    fn siphash(key: [u64; 2], bytes: &[u8]) -> u64 {
        Host::siphash(key, bytes)
    }

    fn cpus(&self) -> usize {
        self.cpus
    }

    fn cpu(&self) -> usize {
        cpu::current() as usize % self.cpus
    }

    fn privileged(&self) -> bool {
        true
    }

    fn wake_persister(&self) {
        self.woken.store(true, Ordering::Relaxed);
    }
}
