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
//!
//! Each layer below uses only those that are declared before it.

/// Plain data, which knows no file system.
pub(crate) mod values {
    pub(super) mod abi;
    pub(crate) mod attributes;
    pub(super) mod claims;
    pub(super) mod listing;
    pub(super) mod mapped;
    pub(super) mod new_file;
    pub(super) mod quota;
}

/// The VFS's objects.
mod objects {
    pub(super) mod entries;
    pub(super) mod file_system;
    pub(super) mod inode;
    pub(super) mod kind;
    pub(super) mod place;
    pub(super) mod times;
}

/// What a process is lent.
mod loan {
    pub(super) mod borrower;
    pub(super) mod descriptors;
    pub(super) mod window;
}

mod operations;

/// What the VFS calls, by concern, and the tables that name it.
mod callbacks {
    pub(super) mod acl;
    pub(super) mod attr;
    pub(super) mod bypass;
    pub(super) mod creation;
    pub(super) mod dentries;
    pub(super) mod dir;
    pub(super) mod export;
    pub(super) mod extents;
    pub(super) mod fault;
    pub(super) mod file;
    pub(super) mod ioctl;
    pub(super) mod lendable;
    pub(super) mod life;
    pub(super) mod listing;
    pub(super) mod mapping;
    pub(super) mod quota;
    pub(super) mod removal;
    pub(super) mod sharing;
    pub(super) mod xattr;
}

/// Registering, mounting and unmounting.
mod mount {
    pub(super) mod character;
    pub(super) mod context;
    pub(super) mod registration;
    pub(super) mod super_block;
    pub(super) mod watcher;
}

pub use self::loan::borrower::{read_request, Borrower};
pub use self::loan::descriptors::Descriptors;
pub use self::loan::window::{Loan, Window};
pub use self::mount::registration::Registration;
pub use self::objects::entries::Unmapped;
pub use self::objects::file_system::{
    Description, FileSystem, Inode, InodeRef, Log, Mounting, Space, SuperBlock,
};
pub use self::objects::kind::Type;
pub use self::objects::place::{mount_flags, Place};
pub use self::operations::{
    Allocation, AttrOps, BypassOps, Change, Cloning, Contents, DirOps, ExportOps, Extent, FileOps,
    IoctlOps, LendOps, MappingOps, Operations, Peeked, Purpose, QuotaOps, Rename, RenameKind,
    ShareOps, TimeUpdate, Write, XattrChange, XattrOps, XattrRule,
};
pub use self::values::attributes::{
    flags, AccessAcl, Attributes, Status, Timestamp, ATOMIC_LENGTHS,
};
pub use self::values::listing::Listing;
pub use self::values::new_file::{Created, Labels, NewFile};
pub use self::values::quota::{Allowance, NewLimits, QuotaKind};
