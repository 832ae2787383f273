// SPDX-License-Identifier: GPL-2.0

//! A file system as a whole: making it, mounting it, growing it, and what becomes of it after an error.

mod background;
mod errors;
mod growth;
mod hints;
mod mkfs;
mod mount;
mod options;
mod quota;
mod superblock;
mod upgrade;

pub use errors::Response;
pub use growth::GROW;
pub(crate) use mkfs::format;
pub use mkfs::{mkfs, MkfsOptions};
pub use mount::{Config, Counters, Volume};
pub use options::{OnError, Options};
pub use quota::{add_quota_pages, replace_quotas, QuotaPage};
