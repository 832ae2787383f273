// SPDX-License-Identifier: GPL-2.0

//! The latest view: the inodes in memory, and the only ways to change them or what they reach.
//!
//! A call locks its inodes, does everything that can fail, and then begins a [`Transaction`],
//! which holds its room in the queue. Joining that gives an [`Edit`], the one kind of write access
//! to an inode that the layers above can get. Each change to a list, a map or a blob is made by the
//! same function that queues its record.

mod attempt;
mod birth;
mod cache;
mod condition;
mod data;
mod death;
mod edit;
mod fill;
mod fold;
mod handle;
mod inode;
mod lease;
mod ledger;
mod locked;
mod names;
mod nodes;
mod queue;
mod record;
mod renew;
mod scaffold;
mod slots;
mod small;
pub(crate) mod table;
mod transaction;
mod unmap;
mod unwritten;
mod view;
mod xattrs;

pub(crate) use attempt::{Attempt, Stall};
pub use birth::Number;
pub(crate) use birth::{move_map_to_orphan, Draft};
pub use condition::Condition;
pub(crate) use condition::Flag;
pub(crate) use data::FileData;
pub(crate) use death::delete;
pub(crate) use edit::EditSet;
pub(crate) use fill::{fill, Hole};
pub(crate) use fold::fold;
pub use handle::Handle;
pub(crate) use inode::{stat, CachedInode, InodeRef, InodeState, Snapshot};
pub(crate) use locked::{LockSet, Locked};
pub(crate) use names::PlannedSplice;
pub(crate) use queue::Queued;
pub(crate) use record::{weight, Gain, Owner, Record};
pub(crate) use renew::{end_renewal, renew_at};
pub(crate) use scaffold::{make_scaffold, trade_maps};
pub(crate) use small::{move_to_cell, move_to_page};
pub use table::sentinels_for;
pub(crate) use unmap::{drop_map, shed_node, unmap_some};
pub(crate) use unwritten::{ripen, unwrite_some};
pub(crate) use view::{Key, Latest};
pub(crate) use xattrs::{replace_xattrs, Totals};
