// SPDX-License-Identifier: GPL-2.0

//! What the lookup hook asks: answers and changes that need no dentry.

use crate::fs::objects::file_system::Inode;
use crate::fs::operations::{BypassOps, Peeked};
use crate::fs::values::abi::{name_bytes, status};
use crate::fs::values::attributes::{flags, Attributes, Status, Timestamp, PERMISSIONS};
use crate::{bindings, prelude::*};

/// The id that no user and no group has.
const INVALID_ID: u32 = u32::MAX;

#[inline(always)]
fn errno<R>(peeked: &Peeked<R>) -> c_int {
    match peeked {
        Peeked::Present(_) => 0,
        Peeked::Absent => ENOENT.to_errno(),
        Peeked::Unknown => ECHILD.to_errno(),
    }
}

#[inline(never)]
fn peek_name<T: BypassOps>(dir: &Inode<T>, name: &[u8]) -> c_int {
    errno(&dir.fs().peek_name(dir.node(), name))
}

/// # Safety
///
/// Called by the lookup hook, in an RCU read section in which `dir` had a dentry.
pub(crate) unsafe extern "C" fn peek<T: BypassOps>(
    dir: *mut bindings::inode,
    name: *const bindings::qstr,
    question: *mut bindings::vfs_peek,
) -> c_int {
    /// Success promises the hook that its `kstat` is initialized, and only `report` makes one of these.
    struct Reported;

    // SAFETY: The inode was ready. It and its node are freed after a grace period, and `kill_sb`
    // waits for one before anything happens to the file system.
    let (dir, name, question) =
        unsafe { (Inode::<T>::from_raw(dir), name_bytes(name), &mut *question) };
    if question.stat.is_null() {
        return peek_name(dir, name);
    }
    errno(&dir.fs().peek(
        dir.node(),
        name,
        #[inline(always)]
        move |status| {
            let mut stat = bindings::kstat::default();
            // SAFETY: The superblock outlives its inodes, and `s_dev` never changes. The hook has
            // passed room for a `kstat` that nothing else uses.
            unsafe {
                status.report((*dir.sb().raw()).s_dev, question.request_mask, &mut stat);
                question.stat.write(stat);
            }
            question.no_xattrs = !status.has_xattrs;
            Reported
        },
    ))
}

/// # Safety
///
/// Called by the lookup hook, in an RCU read section in which `inode` had a dentry.
pub(crate) unsafe extern "C" fn peek_inode<T: BypassOps>(
    inode: *mut bindings::inode,
    question: *mut bindings::vfs_peek,
) -> c_int {
    // SAFETY: As in `peek`. The hook passes room for a `kstat` that nothing else uses.
    status(|| unsafe {
        let (inode, mask) = (Inode::<T>::from_raw(inode), (*question).request_mask);
        let status = inode.fs().peek_inode(inode.node()).ok_or(ECHILD)?;
        let mut stat = bindings::kstat::default();
        inode.show(status, mask, &mut stat);
        (*question).stat.write(stat);
        Ok(())
    })
}

/// Whether the VFS would let the inode lose a name, if it must be a directory or not, and perhaps have an `owner`.
#[inline(always)]
fn may_lose_name(status: &Status, is_directory: bool, owner: u32) -> bool {
    let Attributes {
        uid, gid, flags, ..
    } = status.attributes;
    (u32::from(status.kind) == bindings::S_IFDIR) == is_directory
        && flags & (flags::IMMUTABLE | flags::APPEND) == 0
        && uid != INVALID_ID
        && gid != INVALID_ID
        && (owner == INVALID_ID || owner == uid)
}

/// Whether `now` would show as a change to whoever has seen the inode's times.
#[inline(always)]
fn is_later(now: Timestamp, status: &Status) -> bool {
    let old = status.attributes.ctime;
    (now.secs, now.nanos) > (old.secs, old.nanos)
}

#[inline(never)]
fn make_directory<T: BypassOps>(
    dir: &Inode<T>,
    name: &[u8],
    change: &bindings::vfs_name_change,
) -> Result {
    let now = dir.stamp();
    let attributes = Attributes {
        permissions: change.mode & PERMISSIONS,
        flags: 0,
        uid: change.uid,
        gid: change.gid,
        atime: now,
        mtime: now,
        ctime: now,
    };
    T::make_directory(dir, name, &attributes)?;
    dir.set_modified(now);
    dir.add_links(1);
    Ok(())
}

#[inline(never)]
fn remove<T: BypassOps>(
    dir: &Inode<T>,
    name: &[u8],
    change: &mut bindings::vfs_name_change,
) -> Result {
    let (now, is_directory) = (dir.stamp(), change.mode != 0);
    T::unlink_unused(
        dir,
        name,
        now,
        #[inline(always)]
        |status| {
            (change.ino, change.generation) = (status.ino, status.generation);
            change.links = if is_directory {
                0
            } else {
                status.links.saturating_sub(1)
            };
            may_lose_name(status, is_directory, change.uid)
                && (change.links == 0 || is_later(now, status))
        },
    )?;
    dir.set_modified(now);
    if is_directory {
        dir.add_links(-1);
    }
    Ok(())
}

#[inline(never)]
fn rename<T: BypassOps>(from: (&Inode<T>, &[u8]), to: (&Inode<T>, &[u8]), owner: u32) -> Result {
    let now = from.0.stamp_with([to.0]);
    T::rename_unused(from, to, now, |status| {
        may_lose_name(status, false, owner) && is_later(now, status)
    })?;
    from.0.set_modified(now);
    to.0.set_modified(now);
    Ok(())
}

/// # Safety
///
/// Called by the lookup hook, which holds the lock of each directory in `change`.
pub(crate) unsafe extern "C" fn change_name<T: BypassOps>(
    change: *mut bindings::vfs_name_change,
) -> c_int {
    // SAFETY: By the contract. The structure is ours for the call, and the names are the caller's own.
    status(|| unsafe {
        let change = &mut *change;
        let (dir, name) = (Inode::<T>::from_raw(change.dir), name_bytes(change.name));
        match (change.is_mkdir, change.new_dir.is_null()) {
            (true, _) => make_directory(dir, name, change),
            (false, true) => remove(dir, name, change),
            (false, false) => rename(
                (dir, name),
                (Inode::from_raw(change.new_dir), name_bytes(change.new_name)),
                change.uid,
            ),
        }
    })
}
