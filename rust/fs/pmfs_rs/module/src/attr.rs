// SPDX-License-Identifier: GPL-2.0

//! Attributes, times, flags and symlink targets, and their two forms: the VFS's and the core's.

use kernel::prelude::*;
use kernel_ext::fs::{flags, AttrOps, Attributes, Change, FileOps, Status, TimeUpdate, Timestamp};
use pmfs_core::{Attrs, Stat, Time, XattrMode};

use crate::health::Checked;
use crate::mount::Pmfs;
use crate::node::{member, no_coffer, reach, Access, Node};
use crate::{coffer, Handle, Inode, Volume};

#[inline]
pub(crate) fn time(Timestamp { secs, nanos }: Timestamp) -> Time {
    Time { secs, nanos }
}

#[inline]
fn timestamp(Time { secs, nanos }: Time) -> Timestamp {
    Timestamp { secs, nanos }
}

/// The flags that have the same bits on the device as in the VFS's inode.
const PLAIN_FLAGS: u32 = flags::ALL & !flags::OF_DIRECTORIES | flags::EXTENT_HINT;
const _: () = assert!(flags::EXTENT_HINT == Attrs::EXTENT_HINT as u32);

#[inline]
pub(crate) fn pack_flags(flags: u32) -> u16 {
    (flags & PLAIN_FLAGS) as u16
        | u16::from(flags & flags::DIRSYNC != 0).wrapping_mul(Attrs::DIRSYNC)
        | u16::from(flags & flags::PROJINHERIT != 0).wrapping_mul(Attrs::PROJINHERIT)
}

#[inline]
pub(crate) fn unpack_flags(packed: u16) -> u32 {
    u32::from(packed) & PLAIN_FLAGS
        | u32::from(packed & Attrs::DIRSYNC != 0).wrapping_mul(flags::DIRSYNC)
        | u32::from(packed & Attrs::PROJINHERIT != 0).wrapping_mul(flags::PROJINHERIT)
}

#[inline]
pub(crate) fn attrs(attributes: &Attributes) -> Attrs {
    Attrs {
        permissions: attributes.permissions,
        flags: pack_flags(attributes.flags),
        uid: attributes.uid,
        gid: attributes.gid,
        project: 0,
        atime: time(attributes.atime),
        mtime: time(attributes.mtime),
        ctime: time(attributes.ctime),
    }
}

/// What `stat` says, whether it comes by way of a dentry or not.
#[inline(always)]
pub(crate) fn status(stat: &Stat) -> Status {
    let attrs = &stat.attrs;
    Status {
        ino: stat.ino.0,
        generation: stat.generation,
        kind: stat.kind.mode_bits(),
        attributes: Attributes {
            permissions: attrs.permissions,
            flags: unpack_flags(attrs.flags),
            uid: attrs.uid,
            gid: attrs.gid,
            atime: timestamp(attrs.atime),
            mtime: timestamp(attrs.mtime),
            ctime: timestamp(attrs.ctime),
        },
        btime: timestamp(stat.btime),
        links: stat.nlink,
        size: stat.shown_size(),
        sectors: stat.sectors(),
        rdev: stat.rdev,
        has_xattrs: stat.has_xattrs,
    }
}

fn apply(change: &Change, attrs: &mut Attrs) {
    attrs.permissions = change.permissions.unwrap_or(attrs.permissions);
    attrs.uid = change.uid.unwrap_or(attrs.uid);
    attrs.gid = change.gid.unwrap_or(attrs.gid);
    attrs.atime = change.atime.map_or(attrs.atime, time);
    attrs.mtime = change.mtime.map_or(attrs.mtime, time);
    attrs.ctime = change.ctime.map_or(attrs.ctime, time);
}

/// Makes a change to an inode, durably if its flags or the mount's ask for that.
#[inline]
pub(crate) fn changing<T>(inode: &Inode, change: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = change()?;
    if inode.is_sync() {
        Pmfs::commit(inode, false)?;
    }
    Ok(outcome)
}

fn resize(inode: &Inode, (volume, node): (&Volume, &Handle), size: u64, change: &Change) -> Result {
    // A refusal must come before any mapping is torn down.
    volume.check_changeable().checked(inode)?;
    inode.prepare_growth(size)?;
    // Even at the same size, pages that were allocated past the end go.
    let cut = if size < inode.size() {
        size..u64::MAX
    } else {
        0..0
    };
    let unmapped = inode.unmap(cut)?;
    let outcome = volume.set_size(node, size, |attrs| apply(change, attrs));
    unmapped.set_size(match outcome {
        Ok(()) => size,
        Err(_) => volume.stat(node).size,
    });
    outcome.checked(inode)
}

/// Makes a change to the attributes of a coffer's directory, which has all but two of the times.
#[cold]
fn change_coffer(
    inode: &Inode,
    change: impl FnOnce(&Volume, &Handle) -> pmfs_core::Result,
) -> Result {
    let (fs, coffer) = (inode.fs(), &member(inode).ok_or(EINVAL)?.coffer);
    let outcome = change(&fs.volume, &coffer.dir).checked_for(fs);
    coffer.follow_owner(fs);
    outcome
}

/// Tells whether `inode` is a coffer, and refuses an `update` that nothing within one can have.
#[inline(always)]
fn vet(inode: &Inode, update: impl FnOnce(&mut Attrs)) -> Result<bool> {
    match member(inode) {
        Some(member) if !member.is_root() => member
            .coffer
            .boundary()
            .check_change(update)
            .checked(inode)
            .map(|()| false),
        member => Ok(member.is_some()),
    }
}

impl AttrOps for Pmfs {
    #[inline(always)]
    fn status(inode: &Inode) -> Status {
        match inode.node() {
            Node::Outer(handle) => status(&inode.fs().volume.stat(handle)),
            Node::Inner(member) => coffer::status(inode.fs(), member),
        }
    }

    fn change(inode: &Inode, change: &Change) -> Result {
        let (update, mut visit) = (|attrs: &mut Attrs| apply(change, attrs), None);
        let set = |volume: &Volume, node: &Handle| match &change.acl {
            Some(acl) => {
                volume.set_xattr(node, acl.name(), Some(acl.value()), XattrMode::Any, update)
            }
            None if change.size.is_none() => volume.set_attrs(node, update),
            None => Ok(()),
        };
        changing(inode, || {
            let is_coffer = vet(inode, update)?;
            if is_coffer && change.atime.or(change.mtime).is_none() {
                return change_coffer(inode, set);
            }
            let (volume, node) = reach(inode, Access::Change, &mut visit)?;
            if is_coffer {
                return volume
                    .set_attrs(node, update)
                    .checked(inode)
                    .and_then(|()| change_coffer(inode, set));
            }
            if let Some(size) = change.size {
                resize(inode, (volume, node), size, change)?;
            }
            set(volume, node).checked(inode)
        })
    }

    fn update_time(inode: &Inode, update: TimeUpdate, now: Timestamp) -> Result {
        let mut visit = None;
        let (volume, node) = reach(inode, Access::Change, &mut visit)?;
        let outcome = volume.set_attrs(node, |attrs| match update {
            TimeUpdate::Accessed => attrs.atime = time(now),
            TimeUpdate::Modified => attrs.modified(time(now)),
        });
        match outcome {
            // A freeze does not hold off a write through a device node, nor may it fail one.
            Err(pmfs_core::Error::WouldBlock) => Ok(()),
            outcome => outcome.checked(inode),
        }
    }

    fn project(inode: &Inode) -> u32 {
        match inode.node() {
            Node::Outer(handle) => inode.fs().volume.stat(handle).attrs.project,
            Node::Inner(member) => member.coffer.boundary().owner.project,
        }
    }

    fn set_flags(inode: &Inode, flags: u32, project: u32, now: Timestamp) -> Result {
        let update = |attrs: &mut Attrs| {
            (attrs.flags, attrs.project, attrs.ctime) = (pack_flags(flags), project, time(now));
        };
        if (flags ^ inode.flags()) & flags::EXTENT_HINT != 0 {
            let volume = &inode.fs().volume;
            volume
                .admit_hint(no_coffer(inode)?, pack_flags(flags))
                .checked(inode)?;
        }
        changing(inode, || {
            if vet(inode, update)? {
                return change_coffer(inode, |volume, dir| volume.set_attrs(dir, update));
            }
            let mut visit = None;
            let (volume, node) = reach(inode, Access::Change, &mut visit)?;
            volume.set_attrs(node, update).checked(inode)
        })
    }

    fn read_link(inode: &Inode, into: &mut [u8]) -> Result<usize> {
        let mut visit = None;
        let (volume, node) = reach(inode, Access::Read, &mut visit)?;
        volume.read_link(node, into).checked(inode)
    }
}
