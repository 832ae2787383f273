// SPDX-License-Identifier: GPL-2.0

//! A platform and a device for ordinary programs: the tools and the tests.

// Neither meets anything from a device or a user.
#![allow(clippy::arithmetic_side_effects)]

mod memory;
#[cfg(feature = "loom")]
mod model;
mod process;

pub use memory::Memory;
pub use process::{Host, Process, Watch};
