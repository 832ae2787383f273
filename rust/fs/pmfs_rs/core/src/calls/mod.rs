// SPDX-License-Identifier: GPL-2.0

//! The calls, with all their policy. Each locks its inodes, does everything that can fail, and
//! then changes the latest view in a transaction. They may come from any threads, in any order.

mod allocate;
mod atomic;
mod clone;
mod clone_nodes;
mod context;
mod create;
mod data;
mod enrol;
mod extents;
mod handles;
mod hints;
mod link;
mod listing;
mod lookup;
mod orphans;
mod peek;
mod quota;
mod ration;
mod reap;
mod rename;
mod resize;
mod retry;
mod shift;
mod snapshot;
mod sync;
mod trim;
mod unshare;
mod vault;
mod xattr;

pub use atomic::{AtomicWrite, ATOMIC_LENGTHS};
pub use clone::{CloneRange, Cloning};
pub use context::Calls;
pub use create::Opening;
pub use extents::Mapping;
pub(crate) use handles::pin;
pub use peek::Peek;
pub use rename::{Rename, RenameMode};
pub use shift::Shift;
pub use snapshot::{SNAPSHOT, SNAPSHOT_NAME};
pub use vault::VAULT_NAME;
pub use xattr::XattrMode;
