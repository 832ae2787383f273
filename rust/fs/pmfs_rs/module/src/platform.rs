// SPDX-License-Identifier: GPL-2.0

//! The kernel's locks, memory and hashes, as the core asks for them.

use core::ops::{Deref, DerefMut};

use kernel::cpu::{self, CpuId};
use kernel::prelude::*;
use kernel::static_lock_class;
use kernel::sync::{self, Arc, LockClassKey, UniqueArc};
use kernel_ext::lock::{self, RwLock};
use kernel_ext::thread::Doorbell;
use kernel_ext::{hash, task};
use pmfs_core::platform::{self, Lock, LockClass, Locks};
use pmfs_core::{Error, Platform, Result};

/// The core's [`Platform`].
pub(crate) struct Kernel {
    pub(crate) persister: Arc<Doorbell>,
}

/// The kernel's mutex pins what it protects, unless that says that it may move.
struct Movable<T>(T);

impl<T> Unpin for Movable<T> {}

#[pin_data]
#[repr(align(64))]
pub(crate) struct Mutex<T> {
    #[pin]
    inner: sync::Mutex<Movable<T>>,
}

impl<T> Mutex<T> {
    fn new(class: LockClass, value: T) -> impl PinInit<Self, kernel::error::Error> {
        let (name, key) = lockdep_class(class);
        try_pin_init!(Self { inner <- sync::Mutex::new(Movable(value), name, key) })
    }
}

fn lockdep_class(class: LockClass) -> (&'static CStr, Pin<&'static LockClassKey>) {
    match class {
        LockClass::Background => (c"pmfs_rs_background", static_lock_class!()),
        LockClass::Writer => (c"pmfs_rs_writer", static_lock_class!()),
        LockClass::Rename => (c"pmfs_rs_rename", static_lock_class!()),
        LockClass::Rationing => (c"pmfs_rs_rationing", static_lock_class!()),
        LockClass::Reaper => (c"pmfs_rs_reaper", static_lock_class!()),
        LockClass::Commit => (c"pmfs_rs_commit", static_lock_class!()),
        LockClass::Handover => (c"pmfs_rs_handover", static_lock_class!()),
        LockClass::Queue => (c"pmfs_rs_queue", static_lock_class!()),
        LockClass::Inodes => (c"pmfs_rs_inodes", static_lock_class!()),
        LockClass::Cache => (c"pmfs_rs_cache", static_lock_class!()),
        LockClass::Stock => (c"pmfs_rs_stock", static_lock_class!()),
        LockClass::Superblock => (c"pmfs_rs_superblock", static_lock_class!()),
        LockClass::Failure => (c"pmfs_rs_failure", static_lock_class!()),
    }
}

pub(crate) struct Guard<'a, T>(sync::MutexGuard<'a, Movable<T>>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0 .0
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0 .0
    }
}

impl<T: Send> platform::Mutex<T> for Mutex<T> {
    type Guard<'a>
        = Guard<'a, T>
    where
        T: 'a;

    #[inline]
    fn lock(&self) -> Guard<'_, T> {
        Guard(self.inner.lock())
    }

    #[inline]
    fn try_lock(&self) -> Option<Guard<'_, T>> {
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

    fn mutex<T: Send + 'static>(class: LockClass, value: T) -> Result<Lock<Self, T>> {
        task::without_fs_reclaim(|| KVBox::try_pin_init(Mutex::new(class, value), GFP_KERNEL))
            .map_err(|_| Error::NoMemory)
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
        cpu::nr_cpu_ids() as usize
    }

    #[inline]
    fn cpu(&self) -> usize {
        CpuId::current().as_u32() as usize
    }

    fn privileged(&self) -> bool {
        task::may_use_reserve()
    }

    fn wake_persister(&self) {
        self.persister.ring();
    }
}
