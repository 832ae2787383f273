// SPDX-License-Identifier: GPL-2.0

//! Checks the consistent view of a mounted volume, and reads its files' data.
//!
//! A pass goes through the device in order, in short *steps*, and locks nothing. Only batches change what
//! it reads, and between two of them all of that is sound. So what a step objects to counts only if no batch
//! ran meanwhile, and otherwise the step is repeated.

mod abi;
mod header;
mod inode;
mod list;
mod map;
mod marks;
mod names;
mod pass;
mod step;

pub use abi::{Cursor, Listing, Named, Observation, Progress, Request, Sighting, LIST, SCRUB};
pub use pass::Pace;
