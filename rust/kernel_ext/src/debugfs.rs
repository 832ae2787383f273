// SPDX-License-Identifier: GPL-2.0

//! Read-only files in debugfs.
//!
//! An open file of `kernel::debugfs` does not hold the module that its operations lie in, so
//! closing it after an unload would crash. These files do hold it.

use kernel::prelude::*;
use kernel::seq_file::SeqFile;
use kernel::sync::Arc;

use crate::bindings;
use crate::sysfs::{Show, Shown};

/// A directory, which is removed when this is dropped. If debugfs is off or fails, the directory
/// and its files silently do not exist.
///
/// # Invariants
///
/// The pointer is an error, or a directory that has not been removed.
pub struct Directory {
    raw: *mut bindings::dentry,
    /// A directory's removal would remove this one too.
    _parent: Option<Arc<Directory>>,
}

// SAFETY: Any task may remove a directory.
unsafe impl Send for Directory {}
// SAFETY: debugfs does its own locking.
unsafe impl Sync for Directory {}

impl Directory {
    /// Makes a directory, at the top if it has no parent.
    pub fn new(name: &CStr, parent: Option<Arc<Self>>) -> Self {
        let raw_parent = parent.as_ref().map_or(core::ptr::null_mut(), |dir| dir.raw);
        Self {
            // SAFETY: The parent is null, an error or a directory. The name is copied.
            raw: unsafe { bindings::kext_debugfs_create_dir(name.as_char_ptr(), raw_parent) },
            _parent: parent,
        }
    }

    /// Gives the directory one file, which shows `data`.
    pub fn with_file<T: Send + Sync + 'static>(
        self,
        name: &CStr,
        data: Arc<T>,
        show: Show<T>,
    ) -> Result<File<T>> {
        let header = bindings::kext_shown {
            show: Some(print::<T>),
        };
        let shown = Shown { data, show };
        let contents = Arc::new(Contents { header, shown }, GFP_KERNEL)?;
        let header = Arc::as_ptr(&contents).cast_mut().cast();
        // SAFETY: By the invariant of `File` the contents outlive the file. They are only read.
        unsafe { bindings::kext_debugfs_create_file(name.as_char_ptr(), self.raw, header) };
        Ok(File {
            _directory: self,
            _contents: contents,
        })
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // SAFETY: By the invariant. The removal waits for readers of the directory's files.
        unsafe { bindings::kext_debugfs_remove(self.raw) };
    }
}

#[repr(C)]
struct Contents<T> {
    header: bindings::kext_shown,
    shown: Shown<T>,
}

/// A directory with its file. See [`Directory::with_file`].
///
/// # Invariants
///
/// The contents are dropped after the directory.
pub struct File<T> {
    _directory: Directory,
    _contents: Arc<Contents<T>>,
}

/// # Safety
///
/// `header` is that of live `Contents<T>`, and `to` is being read by the current task.
unsafe extern "C" fn print<T>(header: *const bindings::kext_shown, to: *mut bindings::seq_file) {
    // SAFETY: By the contract.
    let (contents, to) = unsafe { (&*header.cast::<Contents<T>>(), SeqFile::from_raw(to)) };
    to.call_printf(format_args!("{}\n", contents.shown));
}
