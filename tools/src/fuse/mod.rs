// SPDX-License-Identifier: GPL-2.0

//! The server of `pmfs mount`. It only translates: the rules are in `pmfs_posix` and the core.

mod convert;
mod known;
mod moves;
mod options;
mod requests;
mod server;
mod session;

pub use options::Options;
pub use session::{remount, serve};
