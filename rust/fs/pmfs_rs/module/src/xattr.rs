// SPDX-License-Identifier: GPL-2.0

//! Extended attributes, ACLs among them.

use kernel_ext::fs::{DirOps as _, XattrChange, XattrOps, XattrRule};
use kernel_ext::prelude::*;
use pmfs_core::coffer::{is_kept_xattr, is_label};
use pmfs_core::{Attrs, XattrMode};

use crate::attr::{changing, time};
use crate::coffer::Visit;
use crate::health::Checked;
use crate::mount::Pmfs;
use crate::node::{member, outer, reach, Access};
use crate::{Handle, Inode, Volume};

pub(crate) const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";

/// Whether `inode` can have an attribute of this name.
#[inline]
fn can_have(inode: &Inode, name: &[u8]) -> bool {
    member(inode).is_none_or(|member| match member.is_root() {
        true => name != DEFAULT_ACL,
        false => is_kept_xattr(name),
    })
}

/// Runs `work` where the inode's attributes are. A coffer's own are those of its directory.
#[inline(always)]
fn with_holder<R>(
    inode: &Inode,
    access: Access,
    work: impl FnOnce(&Volume, &Handle) -> pmfs_core::Result<R>,
) -> Result<R> {
    let (fs, mut visit) = (inode.fs(), None);
    let (volume, handle) = match (outer(inode), member(inode)) {
        (None, _) => reach(inode, access, &mut visit)?,
        (Some(handle), root) => {
            // A borrower knows the mode and the change time.
            visit = root
                .filter(|_| access == Access::Change)
                .map(|root| Visit::begin(inode, root))
                .transpose()?;
            (&fs.volume, handle)
        }
    };
    let outcome = work(volume, handle).map_err(|error| match outer(inode) {
        Some(handle) => fs.fail(error, Some(handle.ino().0)),
        None => crate::health::fail(inode, error),
    });
    drop(visit);
    outcome
}

impl XattrOps for Pmfs {
    fn get_xattr<R>(
        inode: &Inode,
        name: &[u8],
        take: impl FnOnce(&[u8]) -> Result<R>,
    ) -> Result<R> {
        let look = |value: Option<&[u8]>| take(value.ok_or(ENODATA)?);
        match member(inode) {
            _ if can_have(inode, name) => with_holder(inode, Access::Read, |volume, handle| {
                volume.with_xattr(handle, name, look)
            })?,
            Some(member) if is_label(name) => inode
                .fs()
                .volume
                .with_xattr(&member.coffer.dir, name, look)
                .checked_for(inode.fs())?,
            _ => Err(ENODATA),
        }
    }

    fn list_xattrs(inode: &Inode, mut take: impl FnMut(&[u8]) -> Result) -> Result {
        with_holder(inode, Access::Read, |volume, handle| {
            volume.with_xattrs(handle, |all| {
                all.filter(|(name, _)| can_have(inode, name))
                    .try_for_each(|(name, _)| take(name))
            })
        })?
    }

    fn xattr_extent(inode: &Inode) -> Result<(u64, u64)> {
        let (at, len) = with_holder(inode, Access::Read, |volume, handle| {
            Ok(volume.xattr_extent(handle))
        })?;
        // An offset in a coffer means nothing outside.
        let at = outer(inode).map_or_else(|| Self::place(inode), |_| at.0);
        Ok((at, len.into()))
    }

    fn set_xattr(inode: &Inode, change: &XattrChange<'_>) -> Result<bool> {
        if !can_have(inode, change.name) {
            return Err(EOPNOTSUPP);
        }
        let mode = match change.rule {
            XattrRule::Any => XattrMode::Any,
            XattrRule::Absent => XattrMode::Create,
            XattrRule::Present => XattrMode::Replace,
        };
        let update = |attrs: &mut Attrs| {
            attrs.permissions = change.permissions.unwrap_or(attrs.permissions);
            attrs.ctime = time(change.now);
        };
        changing(inode, || {
            with_holder(inode, Access::Change, |volume, handle| {
                volume.update_xattr(handle, change.name, change.value, mode, update)
            })
        })
    }
}
