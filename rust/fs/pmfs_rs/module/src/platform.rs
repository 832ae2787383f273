// SPDX-License-Identifier: GPL-2.0

//! The kernel's locks, memory and hashes, as the core asks for them.

use kernel::cpu::CpuId;
use kernel::prelude::*;
use kernel::sync::{Arc, UniqueArc};
use kernel_ext::lock::{self, Class};
use kernel_ext::thread::Doorbell;
use kernel_ext::{hash, task};
use pmfs_core::platform::{self, LockClass};
use pmfs_core::{Error, Platform, Result};

/// The core's [`Platform`].
pub(crate) struct Kernel {
    pub(crate) persister: Arc<Doorbell>,
}

pub(crate) struct Mutex<T>(lock::Mutex<T>);

impl<T: Send> platform::Mutex<T> for Mutex<T> {
    type Guard<'a>
        = lock::MutexGuard<'a, T>
    where
        T: 'a;

    #[inline]
    fn lock(&self) -> Self::Guard<'_> {
        self.0.lock()
    }

    #[inline]
    fn try_lock(&self) -> Option<Self::Guard<'_>> {
        self.0.try_lock()
    }
}

pub(crate) struct RwLock<T>(lock::RwLock<T>);

impl<T: Send + Sync> platform::RwLock<T> for RwLock<T> {
    type Read<'a>
        = lock::ReadGuard<'a, T>
    where
        T: 'a;
    type Write<'a>
        = lock::WriteGuard<'a, T>
    where
        T: 'a;

    #[inline]
    fn read(&self) -> Self::Read<'_> {
        self.0.read()
    }

    #[inline]
    fn try_read(&self) -> Option<Self::Read<'_>> {
        self.0.try_read()
    }

    #[inline]
    fn write(&self, depth: usize) -> Self::Write<'_> {
        self.0.write(depth)
    }
}

/// A class of locks of its own for each place that names one.
macro_rules! class {
    ($name:literal) => {{
        static CLASS: Class = Class::new($name);
        &CLASS
    }};
}

impl Platform for Kernel {
    type Arc<T: Send + Sync + 'static> = Arc<T>;
    type Slice<T: Send + Sync + 'static> = KVVec<T>;
    type Mutex<T: Send + 'static> = Mutex<T>;
    type RwLock<T: Send + Sync + 'static> = RwLock<T>;

    #[inline]
    fn arc<T: Send + Sync + 'static>(value: T) -> Result<Arc<T>> {
        Self::arc_with(|| value)
    }

    #[inline(always)]
    fn arc_with<T: Send + Sync + 'static>(make: impl FnOnce() -> T) -> Result<Arc<T>> {
        // These are inodes, which a user can pin, so they are charged to the cgroup. Under our locks
        // its dentries cannot be reclaimed, and a charge that waits would end in an OOM kill. One
        // that cannot wait may pass the limit, which the VFS's next allocation makes good.
        let at_once = GFP_ATOMIC | __GFP_NOWARN | GFP_KERNEL_ACCOUNT & !GFP_KERNEL;
        let room = UniqueArc::new_uninit(at_once)
            .or_else(|_| task::without_fs_reclaim(|| UniqueArc::new_uninit(GFP_KERNEL_ACCOUNT)));
        Ok(room.map_err(|_| Error::NoMemory)?.write(make()).into())
    }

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

    #[inline]
    fn mutex<T: Send + 'static>(class: LockClass, value: T) -> Result<Mutex<T>> {
        let class = match class {
            LockClass::Rationing => class!(c"pmfs_rs_rationing"),
            LockClass::Handover => class!(c"pmfs_rs_handover"),
            LockClass::Reaper => class!(c"pmfs_rs_reaper"),
            LockClass::Commit => class!(c"pmfs_rs_commit"),
            LockClass::Queue => class!(c"pmfs_rs_queue"),
            LockClass::Table => class!(c"pmfs_rs_table"),
            LockClass::Cache => class!(c"pmfs_rs_cache"),
            LockClass::Stock => class!(c"pmfs_rs_stock"),
            LockClass::Errors => class!(c"pmfs_rs_errors"),
        };
        Ok(Mutex(lock::Mutex::new(class, value)))
    }

    #[inline(always)]
    fn rw_lock<T: Send + Sync + 'static>(value: T) -> RwLock<T> {
        RwLock(lock::RwLock::new(class!(c"pmfs_rs_inode"), value))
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
        task::possible_cpus()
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
