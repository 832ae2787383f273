// SPDX-License-Identifier: GPL-2.0

//! What the VFS and the module do between a system call and the core, for a front end that has
//! neither: calls by name, inheritance, ACLs, the flags of `chattr`, and access times.
//!
//! [`Files`] is one volume, and [`Tree`] adds the contents of its coffers.
//!
//! Whether the caller's ids permit a call is still for the front end to decide.

#![forbid(unsafe_code)]

mod acl;
mod attrs;
mod coffers;
mod data;
mod error;
mod files;
mod names;

pub use acl::{ACCESS as ACCESS_ACL, DEFAULT as DEFAULT_ACL};
pub use attrs::Change;
pub use coffers::{Kept, Node, Tree};
pub use data::{Allocation, Sought};
pub use error::{Error, Result};
pub use files::{now, Atime, Caller, Files, Open, Policy};
pub use names::{Move, NewFile};
