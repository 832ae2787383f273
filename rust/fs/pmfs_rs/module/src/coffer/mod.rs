// SPDX-License-Identifier: GPL-2.0

//! Coffers: the kernel's own use of them, and their loans.
//!
//! A [`Coffer`] is *here*, with a volume of the core on its vault, or *away*: lent, or not yet mounted. Each
//! operation on one of its [`Member`]s is a [`Visit`], which fetches it if it is away. Nothing waits for a
//! visit to end: a coffer leaves only when it has none. So visits can nest, as when a write meets a page fault.

mod commands;
mod custody;
mod gate;
mod inodes;
mod keepers;
mod loan;
mod member;
mod requests;
mod tally;
mod vault;

pub(crate) use commands::ioctl;

pub(crate) use inodes::{find, inode_for, root_inode, status};
pub(crate) use keepers::Coffers;
pub(crate) use member::{Member, Room, Visit};
pub(crate) use tally::Lending;
pub(crate) use vault::Vault;
