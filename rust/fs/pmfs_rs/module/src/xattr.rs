// SPDX-License-Identifier: GPL-2.0

//! Extended attributes, ACLs among them.

use kernel_ext::fs::{XattrChange, XattrOps, XattrRule};
use kernel_ext::prelude::*;
use pmfs_core::{Attrs, XattrMode};

use crate::attr::{changing, time};
use crate::health::Checked;
use crate::mount::Pmfs;
use crate::Inode;

impl XattrOps for Pmfs {
    fn get_xattr<R>(
        inode: &Inode,
        name: &[u8],
        take: impl FnOnce(&[u8]) -> Result<R>,
    ) -> Result<R> {
        let look = |value: Option<&[u8]>| take(value.ok_or(ENODATA)?);
        inode
            .fs()
            .volume
            .with_xattr(inode.node(), name, look)
            .checked(inode)?
    }

    fn list_xattrs(inode: &Inode, mut take: impl FnMut(&[u8]) -> Result) -> Result {
        let volume = &inode.fs().volume;
        volume
            .with_xattrs(inode.node(), |mut all| {
                all.try_for_each(|(name, _)| take(name))
            })
            .checked(inode)?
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
