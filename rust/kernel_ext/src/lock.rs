// SPDX-License-Identifier: GPL-2.0

//! A sleeping lock for one writer or many readers, which the `kernel` crate lacks.

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};

use kernel::prelude::*;
use kernel::sync::LockClassKey;
use kernel::types::{NotThreadSafe, Opaque};

use crate::bindings;

/// A `struct rw_semaphore` and what it protects.
#[pin_data]
pub struct RwLock<T> {
    value: UnsafeCell<T>,
    #[pin]
    raw: Opaque<bindings::rw_semaphore>,
}

// SAFETY: An idle semaphore belongs to no task.
unsafe impl<T: Send> Send for RwLock<T> {}
// SAFETY: The semaphore gives the value to one writer, or shares it among readers.
unsafe impl<T: Send + Sync> Sync for RwLock<T> {}

impl<T> RwLock<T> {
    /// Puts what `make` returns under a lock, once there is room for it.
    #[inline(always)]
    pub fn new(
        make: impl FnOnce() -> T,
        name: &'static CStr,
        key: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self> {
        pin_init!(Self {
            value: UnsafeCell::new(make()),
            raw <- Opaque::ffi_init(|raw| {
                // SAFETY: `raw` is writable and pinned, and the name and the key are static.
                unsafe { bindings::__init_rwsem(raw, name.as_char_ptr(), key.as_ptr()) }
            }),
        })
    }

    /// Waits for shared access.
    #[inline]
    pub fn read(&self) -> Guard<'_, T, false> {
        // SAFETY: `new` initialised the semaphore.
        unsafe { bindings::down_read(self.raw.get()) };
        Guard(self, NotThreadSafe)
    }

    /// Takes shared access if that needs no wait.
    #[inline]
    pub fn try_read(&self) -> Option<Guard<'_, T, false>> {
        // SAFETY: `new` initialised the semaphore.
        let taken = unsafe { bindings::down_read_trylock(self.raw.get()) };
        (taken != 0).then(|| Guard(self, NotThreadSafe))
    }

    /// Waits for exclusive access. `depth` tells lockdep how many locks of the same class the
    /// caller holds; it knows eight depths.
    #[inline]
    pub fn write(&self, depth: usize) -> Guard<'_, T, true> {
        let subclass = depth.min(const { bindings::MAX_LOCKDEP_SUBCLASSES as usize - 1 }) as c_int;
        // SAFETY: `new` initialised the semaphore, and the subclass is in range.
        unsafe { bindings::kext_down_write_nested(self.raw.get(), subclass) };
        Guard(self, NotThreadSafe)
    }
}

/// Holds a [`RwLock`].
///
/// # Invariants
///
/// The current task holds the lock: exclusively if `WRITES`, and otherwise shared.
pub struct Guard<'a, T, const WRITES: bool>(&'a RwLock<T>, NotThreadSafe);

impl<T, const WRITES: bool> Deref for Guard<'_, T, WRITES> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: By the invariant no other task can change the value.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T, true> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: By the invariant no other task can reach the value, which is not pinned.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T, const WRITES: bool> Drop for Guard<'_, T, WRITES> {
    #[inline]
    fn drop(&mut self) {
        let release = if WRITES {
            bindings::up_write
        } else {
            bindings::up_read
        };
        // SAFETY: By the invariant this task holds the lock in the matching way.
        unsafe { release(self.0.raw.get()) };
    }
}
