// SPDX-License-Identifier: GPL-2.0

//! Reports and switches in debugfs.
//!
//! These files hold the module while they are open. Those of `kernel::debugfs` do not, and closing
//! one after an unload would read the module's freed memory.

use crate::bindings;
use core::fmt::{self, Display, Formatter};
use kernel::{prelude::*, seq_file::SeqFile, sync::Arc};

/// Writes a file's contents.
pub type Show<T> = fn(&T, &mut Formatter<'_>) -> fmt::Result;

#[repr(C)]
struct Control<T> {
    methods: bindings::kext_control,
    data: Arc<T>,
    show: Show<T>,
    set: Option<fn(&T, bool)>,
}

impl<T> Display for Control<T> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        (self.show)(&self.data, out)
    }
}

impl<T> Control<T> {
    /// # Safety
    ///
    /// `this` must point to a live `Control<T>`, and the current task must be reading `to`.
    unsafe extern "C" fn show(this: *const bindings::kext_control, to: *mut bindings::seq_file) {
        // SAFETY: The caller promises both.
        let (this, to) = unsafe { (&*this.cast::<Self>(), SeqFile::from_raw(to)) };
        to.call_printf(format_args!("{this}"));
    }

    /// # Safety
    ///
    /// `this` must point to a live `Control<T>`.
    unsafe extern "C" fn set(this: *const bindings::kext_control, on: bool) {
        // SAFETY: The caller promises it.
        let this = unsafe { &*this.cast::<Self>() };
        if let Some(set) = this.set {
            set(&this.data, on);
        }
    }
}

/// A directory of files about one value. Without debugfs it silently does not exist.
///
/// # Invariants
///
/// `directory` is an error or has not been removed, and all that its files use is in `files`.
pub struct Controls<T: Send + Sync + 'static> {
    directory: *mut bindings::dentry,
    data: Arc<T>,
    files: KVec<Arc<Control<T>>>,
}

// SAFETY: Any thread may remove the directory, and `Arc<T>` is `Send`.
unsafe impl<T: Send + Sync> Send for Controls<T> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<T: Send + Sync> Sync for Controls<T> {}

impl<T: Send + Sync> Controls<T> {
    /// Makes an empty directory at the top of debugfs.
    pub fn new(name: &CStr, data: Arc<T>) -> Self {
        // INVARIANT: The directory is new.
        Self {
            // SAFETY: The name is a C string, and is copied.
            directory: unsafe { bindings::kext_controls_create(name.as_char_ptr()) },
            data,
            files: KVec::new(),
        }
    }

    /// Adds a file. Given `set`, it takes a boolean.
    pub fn add(&mut self, name: &CStr, show: Show<T>, set: Option<fn(&T, bool)>) -> Result {
        let control = Control {
            methods: bindings::kext_control {
                show: Some(Control::<T>::show),
                set: set.is_some().then_some(Control::<T>::set),
            },
            data: self.data.clone(),
            show,
            set,
        };
        let control = Arc::new(control, GFP_KERNEL)?;
        let methods = Arc::as_ptr(&control).cast();
        // INVARIANT: The control is kept before the file exists.
        self.files.push(control, GFP_KERNEL)?;
        // SAFETY: By the invariant the directory is usable and the control outlives the file. Its
        // methods are its first field.
        unsafe { bindings::kext_controls_add(self.directory, name.as_char_ptr(), methods) };
        Ok(())
    }
}

impl<T: Send + Sync> Drop for Controls<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant it has not been removed. This waits for running methods.
        unsafe { bindings::kext_controls_remove(self.directory) };
    }
}
