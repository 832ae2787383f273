// SPDX-License-Identifier: GPL-2.0

//! The file system's type, and what its mounts share.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, Ordering};

use kernel::error::to_result;
use kernel::prelude::*;
use kernel::types::Opaque;

use super::life::InodeCache;
use super::{context, super_block, FileSystem, Operations};
use crate::bindings;

/// What exists from registration until the module is unloaded.
pub(super) struct Resources<T: FileSystem> {
    pub(super) inodes: InodeCache<T>,
    pub(super) shared: T::Shared,
}

/// A `struct file_system_type`. Declare it as a `static`.
///
/// # Invariants
///
/// Only the caller that sets `claimed` writes to the other fields. `resources` is `Some`, and
/// unchanged, for as long as the VFS can reach `raw`.
#[repr(C)]
pub struct Type<T: FileSystem> {
    raw: Opaque<bindings::file_system_type>,
    claimed: AtomicBool,
    resources: UnsafeCell<Option<Resources<T>>>,
}

// SAFETY: By the invariants there is no write that another task could see happen.
unsafe impl<T: FileSystem> Sync for Type<T> {}

impl<T: FileSystem> Type<T> {
    /// Makes a type that is not registered.
    #[expect(clippy::new_without_default, reason = "it is of use only in a static")]
    pub const fn new() -> Self {
        Self {
            raw: Opaque::zeroed(),
            claimed: AtomicBool::new(false),
            resources: UnsafeCell::new(None),
        }
    }

    /// # Safety
    ///
    /// `raw` is the type of a context or a superblock of `T` that lives for `'a`.
    #[inline]
    pub(super) unsafe fn resources<'a>(raw: *mut bindings::file_system_type) -> &'a Resources<T> {
        // SAFETY: `raw` is the first field, and by the invariants the resources are there.
        unsafe {
            let resources = &*(*raw.cast::<Self>()).resources.get();
            resources.as_ref().unwrap_unchecked()
        }
    }
}

impl<T: Operations> Type<T> {
    /// Makes the file system known to `mount`. This works once.
    pub fn register(&'static self, shared: T::Shared) -> Result<Registration<T>> {
        let inodes = InodeCache::new()?;
        if self.claimed.swap(true, Ordering::Relaxed) {
            return Err(EBUSY);
        }
        let raw = self.raw.get();
        // SAFETY: We have claimed the fields, and the VFS cannot reach them before the last call.
        // They are static, as it requires.
        unsafe {
            *self.resources.get() = Some(Resources { inodes, shared });
            (*raw).name = T::NAME.as_char_ptr();
            (*raw).fs_flags = (bindings::FS_REQUIRES_DEV
                | bindings::FS_ALLOW_IDMAP
                | bindings::FS_MGTIME) as c_int;
            (*raw).init_fs_context = Some(context::init::<T>);
            (*raw).kill_sb = Some(super_block::kill);
            (*raw).owner = bindings::kext_this_module();
            to_result(bindings::register_filesystem(raw))
                .inspect_err(|_| *self.resources.get() = None)?;
        }
        Ok(Registration(self))
    }
}

/// Keeps a [`Type`] registered. It belongs in the module's own value.
pub struct Registration<T: FileSystem>(&'static Type<T>);

impl<T: FileSystem> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: The type is registered. Every context and superblock holds the module, so if
        // that is going, none is left to use the resources. Otherwise they are leaked.
        unsafe {
            bindings::unregister_filesystem(self.0.raw.get());
            if bindings::kext_module_is_going() {
                // Inodes are freed after a grace period.
                crate::versions::rcu_barrier();
                *self.0.resources.get() = None;
            }
        }
    }
}
