// SPDX-License-Identifier: GPL-2.0

//! The calls. Each locks its inodes, does everything that can fail, takes a place in the queue,
//! and then changes the latest view.

pub(crate) mod create;
mod data;
mod extents;
mod inode;
mod link;
mod locked;
mod reap;
pub(crate) mod rename;
mod resize;
pub(crate) mod xattr;
