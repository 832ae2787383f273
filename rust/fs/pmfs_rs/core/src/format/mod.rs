// SPDX-License-Identifier: GPL-2.0

//! The format of the device. Everything is little-endian, and every address is an offset.
//!
//! These modules encode and decode; [`crate::device`] does the reading.

pub mod blob;
pub mod call_log;
pub mod entry;
pub mod inode;
pub mod intent;
pub mod layout;
pub mod marks;
pub mod note;
pub mod quota;
pub mod slot;
pub mod sums;
pub mod superblock;
mod u40;
pub mod word;
pub mod xattrs;

pub use u40::U40;
