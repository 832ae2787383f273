// SPDX-License-Identifier: GPL-2.0

//! A file system on a DAX device that keeps its own metadata.
//!
//! The file system implements one trait for each concern of the VFS, and registers a [`Type`].
//! It holds the truth about every inode. The VFS inode is a copy of what the VFS itself reads,
//! and is never marked dirty except for stores through a mapping.
//!
//! Lock order: `sb_start_write`, `i_rwsem`, `mmap_lock`, `sb_start_pagefault`, `invalidate_lock`,
//! a DAX entry, and last the file system's own locks or a claim. It may not touch user memory under those.
//!
//! The `extern "C"` functions in these modules are called by the VFS alone, through the tables
//! that name them. Their safety contract is that of their slot, in
//! `Documentation/filesystems/vfs.rst` and `locking.rst`, for objects of the file system `T`.

mod acl;
pub(crate) mod attr;
mod character;
mod claims;
mod context;
pub(crate) mod creation;
mod dir;
mod export;
mod fault;
mod file;
mod inode;
mod ioctl;
mod life;
mod listing;
mod mapping;
mod registration;
mod removal;
mod super_block;
mod times;
mod watcher;
mod xattr;

use kernel::prelude::*;

pub use self::acl::AccessAcl;
pub use self::attr::{flags, AttrOps, Change, Status, TimeUpdate};
pub use self::context::Log;
pub use self::creation::{Created, Labels, NewFile};
pub use self::dir::{DirOps, Peeked, Rename, RenameKind};
pub use self::export::ExportOps;
pub use self::file::{Allocation, FileOps, Write};
pub use self::inode::{Attributes, Inode};
pub use self::ioctl::IoctlOps;
pub use self::life::InodeRef;
pub use self::listing::Listing;
pub use self::mapping::{Extent, MappingOps, Purpose, Unmapped};
pub use self::registration::{Registration, Type};
pub use self::super_block::{Description, FileSystem, Mounting, Space, SuperBlock};
pub use self::times::Timestamp;
pub use self::xattr::{XattrChange, XattrOps, XattrRule};

/// Everything that the VFS asks of a file system.
pub trait Operations:
    FileSystem + AttrOps + DirOps + ExportOps + FileOps + IoctlOps + MappingOps + XattrOps
{
}

impl<T> Operations for T where
    T: FileSystem + AttrOps + DirOps + ExportOps + FileOps + IoctlOps + MappingOps + XattrOps
{
}

/// Zero, or a negative errno.
#[inline(always)]
fn status(run: impl FnOnce() -> Result) -> c_int {
    run().map_or_else(Error::to_errno, |()| 0)
}

/// A count, or a negative errno.
#[inline(always)]
fn count(run: impl FnOnce() -> Result<usize>) -> isize {
    run().map_or_else(|error| error.to_errno() as isize, |count| count as isize)
}

/// A pointer, or an error pointer.
#[inline(always)]
fn pointer<P>(run: impl FnOnce() -> Result<*mut P>) -> *mut P {
    run().unwrap_or_else(Error::to_ptr)
}

/// The bytes of a name.
///
/// # Safety
///
/// The name stays unchanged for `'a`.
#[inline]
unsafe fn name_bytes<'a>(name: *const crate::bindings::qstr) -> &'a [u8] {
    // SAFETY: By the contract. Both members of the union are integers.
    unsafe {
        let len = (*name).__bindgen_anon_1.__bindgen_anon_1.len;
        core::slice::from_raw_parts((*name).name, len as usize)
    }
}

/// The bytes of a value, whose pointer may be null if there are none.
///
/// # Safety
///
/// `len` bytes at `value` stay unchanged for `'a`.
unsafe fn value_bytes<'a>(value: *const c_void, len: usize) -> &'a [u8] {
    match len {
        0 => &[],
        // SAFETY: By the contract.
        _ => unsafe { core::slice::from_raw_parts(value.cast(), len) },
    }
}
