// SPDX-License-Identifier: GPL-2.0

//! Extended attributes, ACLs among them.

use kernel_ext::fs::{XattrChange, XattrOps, XattrRule};
use kernel_ext::prelude::*;
use pmfs_core::format::blob::Xattrs;
use pmfs_core::{Attrs, XattrMode};

use crate::attr::{changing, time};
use crate::health::Checked;
use crate::mount::Pmfs;
use crate::Inode;

fn with_xattrs<R>(inode: &Inode, read: impl FnOnce(Xattrs<'_>) -> Result<R>) -> Result<R> {
    inode
        .fs()
        .volume
        .with_xattrs(inode.node(), read)
        .checked(inode)?
}

impl XattrOps for Pmfs {
    fn get_xattr<R>(
        inode: &Inode,
        name: &[u8],
        take: impl FnOnce(&[u8]) -> Result<R>,
    ) -> Result<R> {
        with_xattrs(inode, |mut xattrs| {
            let (_, value) = xattrs.find(|&(other, _)| other == name).ok_or(ENODATA)?;
            take(value)
        })
    }

    fn list_xattrs(inode: &Inode, mut take: impl FnMut(&[u8]) -> Result) -> Result {
        with_xattrs(inode, |mut xattrs| {
            xattrs.try_for_each(|(name, _)| take(name))
        })
    }

    fn set_xattr(inode: &Inode, change: &XattrChange<'_>) -> Result {
        let mode = match change.rule {
            XattrRule::Any => XattrMode::Any,
            XattrRule::Absent => XattrMode::Create,
            XattrRule::Present => XattrMode::Replace,
        };
        let update = |attrs: &mut Attrs| {
            attrs.permissions = change.permissions.unwrap_or(attrs.permissions);
            attrs.ctime = time(change.now);
        };
        let (volume, node) = (&inode.fs().volume, inode.node());
        let set = || volume.set_xattr(node, change.name, change.value, mode, update);
        changing(inode, || set().checked(inode))
    }
}
