// SPDX-License-Identifier: GPL-2.0

//! The latest view: the inodes in memory, and the only ways to change them or what they reach.
//!
//! A call locks its inodes, does everything that can fail, and then makes its change in a
//! [`Transaction`](transaction::Transaction), which has room in the queue. That gives it an [`Edit`]
//! for each inode, the one kind of write access that the layers above can get. Each change to a list,
//! a map or a blob is made by the same function that adds its record.

mod accounts;
mod attempt;
mod birth;
mod cache;
mod charging;
mod common_nodes;
mod condition;
mod data;
mod death;
mod edit;
mod fill;
mod fold;
mod handle;
mod inode;
mod lane;
mod lease;
mod ledger;
pub(crate) mod limits;
mod load;
mod locked;
mod logging;
mod names;
mod nodes;
pub(crate) mod notes;
mod queue;
mod record;
mod renew;
mod replace;
mod scaffold;
mod share;
mod slots;
mod small;
mod stamp;
pub(crate) mod table;
mod transaction;
mod unmap;
mod unwritten;
mod view;
mod xattrs;

pub(crate) use accounts::{Account, Accounts};
pub(crate) use attempt::{Attempt, Stall};
pub use birth::Number;
pub(crate) use birth::{move_map_to_orphan, Draft};
pub(crate) use charging::PAGE_UNITS;
pub(crate) use common_nodes::{own_node, require_own_node, share_nodes};
pub use condition::Condition;
pub(crate) use condition::Flag;
pub(crate) use data::FileData;
pub(crate) use death::{abandon, delete, take_over_orphan, PlannedDeath, DEATH_RECORDS};
pub(crate) use edit::{Edit, EditSet};
pub(crate) use fill::{fill, Hole};
pub(crate) use fold::fold;
pub use handle::Handle;
pub(crate) use inode::{stat, Appended, CachedInode, InodeRef, InodeState, Pending, Snapshot};
pub(crate) use lane::{Queued, Unnoted};
pub(crate) use locked::{LockSet, Locked};
pub(crate) use names::PlannedSplice;
pub(crate) use record::{weight, Gain, Owned, Owns, Record, Replacement};
pub(crate) use renew::{end_renewal, renew_at};
pub(crate) use replace::replace;
pub(crate) use replace::Staged;
pub(crate) use scaffold::{make_scaffold, swap_maps, trade_maps};
pub(crate) use share::{begin_sharing, copy_into, share, SHARED_AT_ONCE};
pub(crate) use small::{move_to_cell, move_to_page};
pub(crate) use stamp::{SharedStamp, Stamp};
pub use table::sentinels_for;
pub(crate) use unmap::{drop_map, shed_node, unmap_some};
pub(crate) use unwritten::{ripen, unwrite_some};
pub(crate) use view::{Key, Latest};
pub(crate) use xattrs::{replace_xattrs, Totals};
