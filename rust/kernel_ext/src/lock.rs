// SPDX-License-Identifier: GPL-2.0

//! Sleeping locks that need no pinning, so that portable code can hold them by value.
//!
//! An idle `struct mutex` or `struct rw_semaphore` does not point into itself, apart from a
//! debugging field that the helpers renew before each use. One that is waited for is borrowed,
//! and so cannot move.

use core::cell::UnsafeCell;
use core::hint::black_box;
use core::ops::{Deref, DerefMut};

use kernel::prelude::*;
use kernel::types::{NotThreadSafe, Opaque};

use crate::bindings;

/// What lockdep knows a group of locks by. Declare it as a `static`.
pub struct Class {
    name: &'static CStr,
    key: Opaque<bindings::lock_class_key>,
}

// SAFETY: Only lockdep touches the key, under its own lock.
unsafe impl Sync for Class {}

impl Class {
    /// Makes a class that reports call `name`.
    pub const fn new(name: &'static CStr) -> Self {
        Self {
            name,
            key: Opaque::zeroed(),
        }
    }
}

/// A `struct mutex` and what it protects.
pub struct Mutex<T> {
    raw: Opaque<bindings::mutex>,
    value: UnsafeCell<T>,
}

// SAFETY: An idle mutex belongs to no task.
unsafe impl<T: Send> Send for Mutex<T> {}
// SAFETY: The mutex gives the value to one task at a time.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    /// Puts `value` under a lock.
    #[inline]
    pub fn new(class: &'static Class, value: T) -> Self {
        let raw = Opaque::uninit();
        // SAFETY: `raw` is writable, and the name and the key are static.
        unsafe { bindings::__mutex_init(raw.get(), class.name.as_char_ptr(), class.key.get()) };
        let value = UnsafeCell::new(value);
        Self { raw, value }
    }

    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        // SAFETY: `new` initialised the mutex.
        unsafe { bindings::kext_mutex_lock(self.raw.get()) };
        MutexGuard(self, NotThreadSafe)
    }

    /// Takes the lock if it is free.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        // SAFETY: `new` initialised the mutex.
        let taken = unsafe { bindings::kext_mutex_trylock(self.raw.get()) };
        taken.then(|| MutexGuard(self, NotThreadSafe))
    }

    /// Takes back a guard that was forgotten on the way through C.
    ///
    /// # Safety
    ///
    /// This task holds the lock, and has no other guard for it.
    #[inline]
    pub(crate) unsafe fn assume_locked(&self) -> MutexGuard<'_, T> {
        MutexGuard(self, NotThreadSafe)
    }
}

/// A `struct rw_semaphore` and what it protects.
pub struct RwLock<T> {
    raw: Opaque<bindings::rw_semaphore>,
    value: UnsafeCell<T>,
}

// SAFETY: An idle semaphore belongs to no task.
unsafe impl<T: Send> Send for RwLock<T> {}
// SAFETY: The semaphore gives the value to one writer, or shares it among readers.
unsafe impl<T: Send + Sync> Sync for RwLock<T> {}

impl<T> RwLock<T> {
    /// Puts `value` under a lock.
    #[inline]
    pub fn new(class: &'static Class, value: T) -> Self {
        // The call and `black_box` keep the address of the whole from C. The compiler can then
        // build what holds the lock in place, and not on the stack.
        #[inline(never)]
        fn semaphore(class: &'static Class) -> Opaque<bindings::rw_semaphore> {
            let raw = Opaque::uninit();
            // SAFETY: `raw` is writable, and the name and the key are static.
            unsafe { bindings::__init_rwsem(raw.get(), class.name.as_char_ptr(), class.key.get()) };
            raw
        }
        let (raw, value) = (black_box(semaphore(class)), UnsafeCell::new(value));
        Self { raw, value }
    }

    /// Waits for shared access.
    #[inline]
    pub fn read(&self) -> ReadGuard<'_, T> {
        // SAFETY: `new` initialised the semaphore.
        unsafe { bindings::kext_down_read(self.raw.get()) };
        ReadGuard(self, NotThreadSafe)
    }

    /// Takes shared access if that needs no wait.
    #[inline]
    pub fn try_read(&self) -> Option<ReadGuard<'_, T>> {
        // SAFETY: `new` initialised the semaphore.
        let taken = unsafe { bindings::kext_down_read_trylock(self.raw.get()) };
        taken.then(|| ReadGuard(self, NotThreadSafe))
    }

    /// Waits for exclusive access. `depth` tells lockdep how many locks of the same class the
    /// caller holds; it knows eight depths.
    #[inline]
    pub fn write(&self, depth: usize) -> WriteGuard<'_, T> {
        let subclass = depth.min(bindings::MAX_LOCKDEP_SUBCLASSES as usize - 1) as c_int;
        // SAFETY: `new` initialised the semaphore, and the subclass is in range.
        unsafe { bindings::kext_down_write(self.raw.get(), subclass) };
        WriteGuard(self, NotThreadSafe)
    }
}

macro_rules! guard {
    ($(#[$doc:meta])* $guard:ident of $lock:ident, released by $release:ident) => {
        $(#[$doc])*
        ///
        /// # Invariants
        ///
        /// The current task holds the lock in this way.
        pub struct $guard<'a, T>(&'a $lock<T>, NotThreadSafe);

        impl<T> Deref for $guard<'_, T> {
            type Target = T;

            #[inline]
            fn deref(&self) -> &T {
                // SAFETY: By the invariant no other task can change the value.
                unsafe { &*self.0.value.get() }
            }
        }

        impl<T> Drop for $guard<'_, T> {
            #[inline]
            fn drop(&mut self) {
                // SAFETY: By the invariant this task holds the lock in the matching way.
                unsafe { bindings::$release(self.0.raw.get()) };
            }
        }
    };
    ($(#[$doc:meta])* mut $guard:ident of $($rest:tt)*) => {
        guard!($(#[$doc])* $guard of $($rest)*);

        impl<T> DerefMut for $guard<'_, T> {
            #[inline]
            fn deref_mut(&mut self) -> &mut T {
                // SAFETY: By the invariant no other task can reach the value.
                unsafe { &mut *self.0.value.get() }
            }
        }
    };
}

guard! {
    /// Holds a [`Mutex`].
    mut MutexGuard of Mutex, released by mutex_unlock
}
guard! {
    /// Holds a [`RwLock`] shared.
    ReadGuard of RwLock, released by up_read
}
guard! {
    /// Holds a [`RwLock`] exclusively.
    mut WriteGuard of RwLock, released by up_write
}
