// SPDX-License-Identifier: GPL-2.0

//! Serves a process's file calls from the coffers that it borrows, with the same core as the kernel's.
//!
//! Each call gives an [`Answer`], or none if it is for the kernel. That is always right, since the kernel
//! recalls a coffer before it uses it. So only successes and the plainest errors are served, and a call
//! that a recall cuts short is finished in the kernel.
//!
//! It has no thread. A caller runs the batches that are due, and the kernel recalls an idle loan.

#![forbid(unsafe_code)]

mod attributes;
mod data;
mod descriptors;
mod directories;
mod entrance;
mod library;
mod listing;
mod loan;
mod names;
mod open;
mod paths;
mod system;
mod vault;

pub use attributes::{Change, Moment, Status, Subject};
pub use data::Whence;
pub use library::{Library, Pace};
pub use paths::Path;
pub use system::{Answer, Lent, Progress, System};
