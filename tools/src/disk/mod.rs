// SPDX-License-Identifier: GPL-2.0

//! A device or an image file as the core's [`Media`](pmfs_core::Media).

mod access;
mod cache;
pub mod character;
mod draft;
mod media;
pub mod mounts;
mod page;
mod raw;
mod served;
mod shared_cache;
pub mod signature;
mod transfer;
pub mod undo;
mod undo_file;

pub use access::Access;
pub use draft::Draft;
pub use media::Disk;
pub use served::Served;
pub use transfer::{Incoming, Outgoing};
