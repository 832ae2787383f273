// SPDX-License-Identifier: GPL-2.0

//! The pmfs_rs file system, with no knowledge of the kernel.
//!
//! A [`Volume`] keeps two views of one device. Calls (`ops`, `dir`, `file_map`, `space`) change
//! the *latest* view with ordinary stores and leave records in the `queue`. Batches (`persist`)
//! bring the *consistent* view up to date with flushes and fences, and [`recovery`] settles the
//! one that a power cut interrupted. [`format`] says how it all lies on the [`device`].
//!
//! The same files are built by Kbuild into the module and by Cargo into the tools and tests; a
//! [`Media`] and a [`Platform`] make the difference. [`platform::LockClass`] has the lock order.

#![cfg_attr(not(any(kernel, test)), no_std)]
#![forbid(unsafe_code)]

#[cfg(not(any(kernel, test)))]
#[cfg(feature = "host")]
extern crate std;

mod blob;
mod change;
mod collections;
pub mod device;
mod dir;
mod error;
mod file_map;
pub mod format;
mod health;
#[cfg(not(kernel))]
#[cfg(feature = "host")]
pub mod host;
mod lease;
mod media;
pub mod mkfs;
mod node;
mod ops;
mod persist;
pub mod platform;
mod queue;
#[cfg(test)]
mod races;
pub mod recovery;
mod regions;
mod space;
mod table;
mod types;
mod volume;

pub use dir::read::Peek;
pub use dir::table::sentinels_for;
pub use error::{Damage, Error, Refusal, Result};
pub use media::{Media, Sink, Source};
pub use mkfs::{mkfs, MkfsOptions};
pub use node::Handle;
pub use ops::create::Number;
pub use ops::rename::{Rename, RenameMode};
pub use ops::xattr::XattrMode;
pub use platform::Platform;
pub use types::*;
pub use volume::{Config, Counters, Volume};
