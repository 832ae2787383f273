// SPDX-License-Identifier: GPL-2.0

//! The pmfs_rs file system, with no knowledge of the kernel.

#![cfg_attr(not(any(kernel, test)), no_std)]
#![forbid(unsafe_code)]

#[cfg(all(not(kernel), not(test), feature = "host"))]
extern crate std;

mod error;
pub mod format;
#[cfg(not(kernel))]
#[cfg(feature = "host")]
pub mod host;
mod media;
pub mod platform;
mod types;

pub use error::{Damage, Error, Refusal, Result};
pub use media::{Media, Sink, Source};
pub use platform::Platform;
pub use types::*;
