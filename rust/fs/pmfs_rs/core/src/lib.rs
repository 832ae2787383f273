// SPDX-License-Identifier: GPL-2.0

//! The pmfs_rs file system, with no knowledge of the kernel.
//!
//! A [`Volume`] keeps two views of one device. Each module below is a layer, and uses only those
//! that follow it in this table. `tests/layers.rs` holds them to that.
//!
//! | layer | owns |
//! |---|---|
//! | [`scrub`] | the check of a mounted volume |
//! | [`coffer`] | volumes within a volume: their space, the rules of trust, and loans |
//! | `volume` | formatting, mounting, freezing, the superblock, and the answer to errors |
//! | `calls` | create, rename, write, fsync and the rest, with their policy |
//! | `commit` | batches, the five steps and recovery: all writes to the consistent view |
//! | `latest` | inodes in memory, the queue and transactions: all writes to the latest view |
//! | `structures` | reading directories, file maps and blobs |
//! | `space` | the allocator |
//! | [`device`] | checked access |
//! | [`format`] | the bytes and their checks, with no I/O |
//! | `base` | numbers, errors, containers, and the traits [`Media`] and [`Platform`] |
//!
//! The same files are built by Kbuild into the module and by Cargo into the tools and tests.
//! [`platform::LockClass`] has the lock order.

#![cfg_attr(not(any(kernel, test)), no_std)]
#![forbid(unsafe_code)]
// Kbuild's clippy reads the kernel's settings, which do not know that our numbers saturate.
#![cfg_attr(not(any(kernel, test)), deny(clippy::arithmetic_side_effects))]

#[cfg(not(any(kernel, test)))]
#[cfg(feature = "host")]
extern crate std;

mod base;
mod calls;
pub mod coffer;
mod commit;
pub mod device;
pub mod format;
#[cfg(not(kernel))]
#[cfg(feature = "host")]
pub mod host;
mod latest;
#[cfg(test)]
mod races;
pub mod scrub;
mod space;
mod structures;
mod volume;

pub use base::barriers::{Drain, Fence, Flush};
pub use base::error::{Damage, Error, Refusal, Result};
pub use base::media::{CallLog, Media, Sink, Source, Window};
pub use base::numbers::{Features, Ino, Offset, Page, PageIndex, Run};
pub use base::platform::{self, Platform};
pub use base::quota::*;
pub use base::types::*;
pub use calls::{AtomicWrite, ATOMIC_LENGTHS};
pub use calls::{Calls, Mapping, Opening, Peek, Rename, RenameMode, Shift, XattrMode};
pub use calls::{CloneRange, Cloning, SNAPSHOT, SNAPSHOT_NAME};
pub use commit::recovery;
pub use latest::{sentinels_for, Condition, Handle, Number};
pub use structures::quota::QuotaTable;
pub use volume::{add_quota_pages, mkfs, replace_quotas, MkfsOptions, QuotaPage, GROW};
pub use volume::{Config, Counters, OnError, Options, Response, Volume};
