// SPDX-License-Identifier: GPL-2.0

//! A file system as a whole: making it, mounting it, and what becomes of it after an error.

mod background;
mod errors;
mod mkfs;
mod mount;
mod options;
mod superblock;
mod upgrade;

pub use errors::Response;
pub(crate) use mkfs::format;
pub use mkfs::{clear_maps, mkfs, MkfsOptions};
pub use mount::{Config, Counters, Volume};
pub use options::{OnError, Options};
