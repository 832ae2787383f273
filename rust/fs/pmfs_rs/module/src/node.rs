// SPDX-License-Identifier: GPL-2.0

//! What a VFS inode stands for, and the way from there to a volume of the core.

use kernel::sync::Arc;
use kernel_ext::prelude::*;

use crate::coffer::{Member, Visit};
use crate::{Handle, Inode, Volume};

pub(crate) enum Node {
    /// An inode of the mounted volume.
    Outer(Handle),
    /// A coffer, or an inode in one.
    Inner(Arc<Member>),
}

/// What an operation wants of a volume. That of a coffer becomes writable with its first change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Change,
}

#[inline(always)]
pub(crate) fn member(inode: &Inode) -> Option<&Arc<Member>> {
    match inode.node() {
        Node::Outer(_) => None,
        Node::Inner(member) => Some(member),
    }
}

/// The inode in the mounted volume, unless it lies within a coffer.
#[inline(always)]
pub(crate) fn outer(inode: &Inode) -> Option<&Handle> {
    match inode.node() {
        Node::Outer(handle) => Some(handle),
        Node::Inner(member) => member.is_root().then_some(&member.coffer.dir),
    }
}

/// The handle of an inode that is neither a coffer nor in one, for what coffers lack: clones and extent hints.
#[inline(always)]
pub(crate) fn no_coffer(inode: &Inode) -> Result<&Handle> {
    match inode.node() {
        Node::Outer(handle) => Ok(handle),
        Node::Inner(_) => Err(EOPNOTSUPP),
    }
}

/// The volume that has the inode's contents, and its handle there. For a coffer that takes a `visit`.
#[inline(always)]
pub(crate) fn reach<'a>(
    inode: &'a Inode,
    access: Access,
    visit: &'a mut Option<Visit>,
) -> Result<(&'a Volume, &'a Handle)> {
    match inode.node() {
        Node::Outer(handle) => Ok((&inode.fs().volume, handle)),
        Node::Inner(member) => Visit::reach(inode, member, access, visit),
    }
}

/// The handle by which the volume of `dir` knows `inode`, which is to gain or lose a name there.
#[inline(always)]
pub(crate) fn within<'a>(
    dir: &Inode,
    inode: &'a Inode,
    visit: &'a mut Option<Visit>,
) -> Result<&'a Handle> {
    match (member(dir), member(inode)) {
        (None, _) => outer(inode).ok_or(EXDEV),
        (Some(dir), Some(member)) if dir.shares_coffer_with(member) && !member.is_root() => {
            Visit::reach(inode, member, Access::Change, visit).map(|(_, handle)| handle)
        }
        (Some(_), _) => Err(EXDEV),
    }
}

/// Whether the contents of two directories lie in one volume.
#[inline(always)]
pub(crate) fn are_together(a: &Inode, b: &Inode) -> bool {
    match (member(a), member(b)) {
        (None, None) => true,
        (Some(a), Some(b)) => a.shares_coffer_with(b),
        _ => false,
    }
}
