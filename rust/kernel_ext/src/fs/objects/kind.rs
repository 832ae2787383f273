// SPDX-License-Identifier: GPL-2.0

//! The file system's type, and what its mounts share.

use super::file_system::{FileSystem, Slot};
use crate::{bindings, prelude::*};
use core::{cell::UnsafeCell, marker::PhantomData, ptr::NonNull, sync::atomic::AtomicBool};
use kernel::types::Opaque;

/// The slab of a file system's inodes.
///
/// # Invariants
///
/// The pointer is a cache of `Slot<T>`, which this value owns.
pub(crate) struct InodeCache<T>(pub(crate) NonNull<bindings::kmem_cache>, PhantomData<T>);

impl<T: FileSystem> InodeCache<T> {
    pub(crate) fn new() -> Result<Self> {
        /// # Safety
        ///
        /// `slot` has room for an inode.
        unsafe extern "C" fn construct(slot: *mut c_void) {
            // SAFETY: By the contract.
            unsafe { bindings::inode_init_once(slot.cast()) }
        }
        let (size, align) = (size_of::<Slot<T>>() as u32, align_of::<Slot<T>>() as u32);
        let name = T::NAME.as_char_ptr();
        // SAFETY: The name is static, and a slot starts with its inode.
        let cache =
            unsafe { bindings::kext_inode_cache_create(name, size, align, Some(construct)) };
        Ok(Self(NonNull::new(cache).ok_or(ENOMEM)?, PhantomData))
    }
}

impl<T> Drop for InodeCache<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::kmem_cache_destroy(self.0.as_ptr()) };
    }
}

/// What exists from registration until the module is unloaded.
pub(crate) struct Resources<T: FileSystem> {
    pub(crate) inodes: InodeCache<T>,
    pub(crate) shared: T::Shared,
}

/// A `struct file_system_type`. Declare it as a `static`.
///
/// # Invariants
///
/// Only the caller that sets `claimed` writes to the other fields. `resources` is `Some`, and
/// unchanged, for as long as the VFS can reach `raw`.
#[repr(C)]
pub struct Type<T: FileSystem> {
    pub(crate) raw: Opaque<bindings::file_system_type>,
    /// Under [`FileSystem::OTHER_NAME`]. No context keeps it, and no superblock has it.
    pub(crate) other: Opaque<bindings::file_system_type>,
    pub(crate) claimed: AtomicBool,
    pub(crate) resources: UnsafeCell<Option<Resources<T>>>,
}

// SAFETY: By the invariants there is no write that another task could see happen.
unsafe impl<T: FileSystem> Sync for Type<T> {}

impl<T: FileSystem> Type<T> {
    /// Makes a type that is not registered.
    #[expect(clippy::new_without_default, reason = "it is of use only in a static")]
    pub const fn new() -> Self {
        Self {
            raw: Opaque::zeroed(),
            other: Opaque::zeroed(),
            claimed: AtomicBool::new(false),
            resources: UnsafeCell::new(None),
        }
    }

    /// # Safety
    ///
    /// `raw` is the type of a context or a superblock of `T` that lives for `'a`.
    #[inline]
    pub(crate) unsafe fn resources<'a>(raw: *mut bindings::file_system_type) -> &'a Resources<T> {
        // SAFETY: `raw` is the first field, and by the invariants the resources are there.
        unsafe {
            let resources = &*(*raw.cast::<Self>()).resources.get();
            resources.as_ref().unwrap_unchecked()
        }
    }
}
