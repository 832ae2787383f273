// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for the parts of the kernel that the `kernel` crate does not cover.
//!
//! All kernel-side `unsafe` code is here. Kbuild compiles this crate once for each module: with
//! the feature `fs` for `pmfs_rs.ko`, and with `lookup_hook` for `vfs_bypass.ko`.

#![warn(clippy::arithmetic_side_effects)]

mod bindings;
#[cfg(feature = "fs")]
pub mod dax;
#[cfg(feature = "fs")]
pub mod debugfs;
#[cfg(feature = "fs")]
pub mod fs;
#[cfg(feature = "fs")]
pub mod hash;
#[cfg(feature = "fs")]
pub mod lock;
#[cfg(feature = "lookup_hook")]
pub mod lookup_hook;
#[cfg(feature = "fs")]
pub mod percpu;
pub mod published;
#[cfg(feature = "fs")]
pub mod ratelimit;
#[cfg(feature = "fs")]
pub mod sysfs;
#[cfg(feature = "fs")]
pub mod task;
#[cfg(feature = "fs")]
mod tests;
#[cfg(feature = "fs")]
pub mod thread;
mod versions;

pub use versions::prelude;
