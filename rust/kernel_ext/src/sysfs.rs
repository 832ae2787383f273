// SPDX-License-Identifier: GPL-2.0

//! Directories of read-only files under `/sys/fs`.

use core::mem;
use core::ptr::NonNull;

use kernel::error::to_result;
use kernel::fmt;
use kernel::prelude::*;
use kernel::sync::Arc;
use kernel::types::Opaque;

use crate::bindings;

/// Writes a file's value, without the final newline.
pub type Show<T> = fn(&T, &mut fmt::Formatter<'_>) -> fmt::Result;

/// A directory, which is removed when this is dropped.
///
/// # Invariants
///
/// The pointer is a kobject in sysfs, and this value owns one count on it.
pub struct Directory(NonNull<bindings::kobject>);

// SAFETY: Any task may put a kobject.
unsafe impl Send for Directory {}
// SAFETY: sysfs does its own locking.
unsafe impl Sync for Directory {}

impl Directory {
    /// Makes `/sys/fs/<name>`.
    pub fn for_file_system(name: &CStr) -> Result<Self> {
        // SAFETY: `fs_kobj` is set at boot and never put.
        unsafe { Self::new(bindings::fs_kobj, name) }
    }

    /// # Safety
    ///
    /// `parent` is a live kobject.
    unsafe fn new(parent: *mut bindings::kobject, name: &CStr) -> Result<Self> {
        // SAFETY: By the contract. The name is copied.
        let kobject = unsafe {
            if bindings::kext_sysfs_has(parent, name.as_char_ptr()) {
                return Err(EEXIST);
            }
            bindings::kobject_create_and_add(name.as_char_ptr(), parent)
        };
        NonNull::new(kobject).map(Self).ok_or(ENOMEM)
    }

    /// Makes a subdirectory with a file for each of `files`, which show parts of `data`.
    pub fn publish<T: Send + Sync + 'static>(
        &self,
        name: &CStr,
        data: &Arc<T>,
        files: &[(&'static CStr, Show<T>)],
    ) -> Result<Files<T>> {
        let mut published = Files {
            // SAFETY: By the invariant.
            directory: unsafe { Self::new(self.0.as_ptr(), name) }?,
            files: KVec::with_capacity(files.len(), GFP_KERNEL)?,
        };
        for &(_, show) in files {
            let data = data.clone();
            let (attribute, shown) = (Opaque::zeroed(), Shown { data, show });
            published
                .files
                .push(File { attribute, shown }, GFP_KERNEL)?;
        }
        for (file, (name, _)) in published.files.iter().zip(files) {
            // SAFETY: The name is static, and by the invariant of `Files` the attribute stays in
            // place, inside a `File<T>`, until the directory is gone.
            to_result(unsafe {
                bindings::kext_sysfs_create_file(
                    published.directory.0.as_ptr(),
                    core::ptr::from_ref(file).cast_mut().cast(),
                    name.as_char_ptr(),
                    Some(show::<T>),
                )
            })?;
        }
        Ok(published)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // SAFETY: By the invariant. The removal waits for readers of the directory's files.
        unsafe {
            bindings::kobject_del(self.0.as_ptr());
            bindings::kobject_put(self.0.as_ptr());
        }
    }
}

#[repr(C)]
struct File<T> {
    attribute: Opaque<bindings::kobj_attribute>,
    shown: Shown<T>,
}

/// A file's value.
pub(crate) struct Shown<T> {
    pub(crate) data: Arc<T>,
    pub(crate) show: Show<T>,
}

impl<T> core::fmt::Display for Shown<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.show)(&self.data, f)
    }
}

/// A directory of files. See [`Directory::publish`].
///
/// # Invariants
///
/// Once a file is in sysfs, `files` does not change. It is dropped after `directory`.
pub struct Files<T> {
    directory: Directory,
    files: KVec<File<T>>,
}

impl<T> Files<T> {
    /// Adds `quota_file`, which is one record of zeros in the oldest format of quota files.
    pub fn add_quota_file(&self) -> Result {
        // SAFETY: By the invariant of `Directory`. The attribute is static, and goes with the directory.
        to_result(unsafe { bindings::kext_sysfs_create_quota_file(self.directory.0.as_ptr()) })
    }
}

// SAFETY: The attributes belong to sysfs, and the rest is an `Arc<T>`.
unsafe impl<T: Send + Sync> Send for Files<T> {}
// SAFETY: A shared reference gives access only to sysfs, which does its own locking.
unsafe impl<T: Send + Sync> Sync for Files<T> {}

/// # Safety
///
/// `attribute` is that of a live `File<T>`, and `page` is the buffer that sysfs passes.
unsafe extern "C" fn show<T>(
    _directory: *mut bindings::kobject,
    attribute: *mut bindings::kobj_attribute,
    page: *mut c_char,
) -> isize {
    const { assert!(mem::offset_of!(File<T>, attribute) == 0) };
    // SAFETY: By the contract.
    let file = unsafe { &*attribute.cast::<File<T>>() };
    let emit = |text: fmt::Arguments<'_>| {
        // SAFETY: By the contract, and `%pA` takes a pointer to `Arguments`.
        unsafe { bindings::sysfs_emit(page, c"%pA\n".as_char_ptr(), &raw const text) }
    };
    emit(format_args!("{}", file.shown)) as isize
}
