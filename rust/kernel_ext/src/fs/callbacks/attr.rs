// SPDX-License-Identifier: GPL-2.0

//! What every type of inode has: attributes, times and flags; and a symlink's target.

use super::{acl, xattr};
use crate::fs::objects::file_system::Inode;
use crate::fs::operations::{AttrOps, Change, Operations, TimeUpdate};
use crate::fs::values::abi::{pointer, status};
use crate::fs::values::attributes::{flags, PERMISSIONS};
use crate::{bindings, prelude::*};
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};
use kernel::error::to_result;

/// The operations of every inode.
pub(crate) const fn common<T: Operations>() -> bindings::inode_operations {
    bindings::inode_operations {
        getattr: Some(getattr::<T>),
        setattr: Some(setattr::<T>),
        // SAFETY: The types differ in a structure of one integer, which is passed as the integer is.
        update_time: Some(unsafe {
            core::mem::transmute::<
                unsafe extern "C" fn(_, fs_update_time, _) -> _,
                unsafe extern "C" fn(_, bindings::fs_update_time, _) -> _,
            >(update_time::<T>)
        }),
        listxattr: Some(xattr::list::<T>),
        get_inode_acl: Some(acl::get::<T>),
        set_acl: Some(acl::set::<T>),
        ..pin_init::zeroed()
    }
}

/// The operations that files and directories have in common.
pub(crate) const fn with_flags<T: Operations>() -> bindings::inode_operations {
    bindings::inode_operations {
        fileattr_get: Some(get_flags::<T>),
        fileattr_set: Some(set_flags::<T>),
        ..common::<T>()
    }
}

pub(crate) const fn special_operations<T: Operations>() -> &'static bindings::inode_operations {
    &const { common::<T>() }
}

pub(crate) const fn symlink_operations<T: Operations>() -> &'static bindings::inode_operations {
    &const {
        bindings::inode_operations {
            get_link: Some(get_link::<T>),
            get_inode_acl: None,
            set_acl: None,
            ..common::<T>()
        }
    }
}

/// # Safety
///
/// Called as `getattr`.
#[inline(never)]
pub(super) unsafe extern "C" fn getattr<T: AttrOps>(
    idmap: *mut bindings::mnt_idmap,
    path: *const bindings::path,
    stat: *mut bindings::kstat,
    mask: u32,
    _flags: c_uint,
) -> c_int {
    // SAFETY: By the contract.
    unsafe {
        let (inode, stat) = (Inode::<T>::of_dentry((*path).dentry), &mut *stat);
        inode.show(T::status(inode), mask, stat);
        if idmap != &raw mut bindings::nop_mnt_idmap {
            let users = &raw mut bindings::init_user_ns;
            stat.uid.val = bindings::make_vfsuid(idmap, users, stat.uid).val;
            stat.gid.val = bindings::make_vfsgid(idmap, users, stat.gid).val;
        }
    }
    0
}

/// Reads a request that `setattr_prepare` has accepted.
///
/// # Safety
///
/// `idmap` is that of the request's mount.
unsafe fn decode<T: Operations>(
    idmap: *mut bindings::mnt_idmap,
    inode: &Inode<T>,
    request: &bindings::iattr,
) -> Result<Change> {
    let has = |flag| request.ia_valid & flag != 0;
    let users = &raw mut bindings::init_user_ns;
    // SAFETY: By the contract. The members of each union are the same integer.
    let (uid, gid) = unsafe {
        let uid = || bindings::from_vfsuid(idmap, users, request.__bindgen_anon_1.ia_vfsuid).val;
        let gid = || bindings::from_vfsgid(idmap, users, request.__bindgen_anon_2.ia_vfsgid).val;
        (
            has(bindings::ATTR_UID).then(uid),
            has(bindings::ATTR_GID).then(gid),
        )
    };
    let size = has(bindings::ATTR_SIZE).then_some(request.ia_size as u64);
    let now = inode.stamp();
    // `truncate(2)` leaves it to us to move the times. ext4 does so even if the size stays.
    let resized = size.map(|_| now);
    let time = |flag, is_given, given: bindings::timespec64| {
        has(flag).then(|| if has(is_given) { given.into() } else { now })
    };
    let permissions = has(bindings::ATTR_MODE).then_some(request.ia_mode & PERMISSIONS);
    Ok(Change {
        size,
        permissions,
        acl: permissions.map_or(Ok(None), |mode| acl::after_chmod(inode, mode))?,
        uid,
        gid,
        atime: time(
            bindings::ATTR_ATIME,
            bindings::ATTR_ATIME_SET,
            request.ia_atime,
        ),
        mtime: time(
            bindings::ATTR_MTIME,
            bindings::ATTR_MTIME_SET,
            request.ia_mtime,
        )
        .or(resized),
        ctime: time(
            bindings::ATTR_CTIME,
            bindings::ATTR_CTIME_SET,
            request.ia_ctime,
        )
        .or(resized),
    })
}

/// # Safety
///
/// Called as `setattr`.
#[inline(never)]
pub(super) unsafe extern "C" fn setattr<T: Operations>(
    idmap: *mut bindings::mnt_idmap,
    dentry: *mut bindings::dentry,
    request: *mut bindings::iattr,
) -> c_int {
    // SAFETY: By the contract.
    let inode = unsafe { Inode::<T>::of_dentry(dentry) };
    status(|| {
        // The VFS does not check this for a file that was opened before the flag was set.
        // Nor does it when a write would drop the set-id bits of an append-only file.
        // SAFETY: By the contract.
        let sets_mode = unsafe { (*request).ia_valid } & bindings::ATTR_MODE != 0;
        if inode.is_immutable() || sets_mode && inode.has_flag(bindings::S_APPEND) {
            return Err(EPERM);
        }
        // SAFETY: By the contract.
        let change = unsafe {
            to_result(bindings::setattr_prepare(idmap, dentry, request))?;
            decode(idmap, inode, &*request)?
        };
        if change.size.is_some() && inode.kind() != bindings::S_IFREG {
            return Err(EINVAL);
        }
        let result = T::change(inode, &change);
        // Even a failure may have changed something.
        inode.set_attributes(&T::status(inode).attributes);
        if change.acl.is_some() {
            acl::forget(inode, bindings::KEXT_ACL_TYPE_ACCESS);
        }
        result
    })
}

/// `enum fs_update_time`. kCFI knows an enumeration by its name, and the bindings make it an integer.
#[allow(non_camel_case_types)]
#[repr(C)]
struct fs_update_time(bindings::fs_update_time);

/// # Safety
///
/// Called as `update_time`.
unsafe extern "C" fn update_time<T: AttrOps>(
    inode: *mut bindings::inode,
    which: fs_update_time,
    _flags: c_uint,
) -> c_int {
    // SAFETY: By the contract.
    let inode = unsafe { Inode::<T>::from_raw(inode) };
    status(|| {
        if which.0 == bindings::fs_update_time_FS_UPD_ATIME {
            let now = inode.now();
            T::update_time(inode, TimeUpdate::Accessed, now).map(|()| inode.set_atime(now))
        } else {
            let now = inode.stamp();
            T::update_time(inode, TimeUpdate::Modified, now).map(|()| inode.set_modified(now))
        }
    })
}

/// The bit of `fsx_xflags` which says that `inode` has an extent size hint.
fn hint_xflag<T: AttrOps>(inode: &Inode<T>) -> u32 {
    match inode.is_directory() {
        true => bindings::KEXT_FS_XFLAG_EXTSZINHERIT,
        false => bindings::KEXT_FS_XFLAG_EXTSIZE,
    }
}

/// # Safety
///
/// Called as `fileattr_get`.
pub(super) unsafe extern "C" fn get_flags<T: AttrOps>(
    dentry: *mut bindings::dentry,
    answer: *mut kernel::bindings::file_kattr,
) -> c_int {
    let answer = answer.cast::<bindings::file_kattr>();
    // SAFETY: By the contract.
    unsafe {
        let inode = Inode::<T>::of_dentry(dentry);
        bindings::fileattr_fill_flags(answer, inode.flags() & flags::ALL);
        if let Some(bytes) = flags::extent_hint(inode.flags()) {
            (*answer).fsx_xflags |= hint_xflag(inode);
            (*answer).fsx_extsize = bytes;
        }
        (*answer).fsx_projid = T::project(inode);
    }
    0
}

/// # Safety
///
/// Called as `fileattr_set`.
pub(super) unsafe extern "C" fn set_flags<T: AttrOps>(
    _idmap: *mut bindings::mnt_idmap,
    dentry: *mut bindings::dentry,
    request: *mut kernel::bindings::file_kattr,
) -> c_int {
    // SAFETY: By the contract. The VFS has filled in both forms of the request.
    let (inode, request) = unsafe {
        let request = &*request.cast::<bindings::file_kattr>();
        (Inode::<T>::of_dentry(dentry), request)
    };
    status(|| {
        let known = match inode.is_directory() {
            true => flags::ALL,
            false => flags::ALL & !flags::OF_DIRECTORIES,
        };
        let other_xflags = request.fsx_xflags & !bindings::KEXT_FS_XFLAG_COMMON;
        if request.flags & !known != 0 || other_xflags & !hint_xflag(inode) != 0 {
            return Err(EOPNOTSUPP);
        }
        let wanted = match other_xflags {
            0 => request.flags,
            _ => request.flags | flags::for_extent_hint(request.fsx_extsize).ok_or(EINVAL)?,
        };
        let stays_immutable = inode.is_immutable() && request.flags & flags::IMMUTABLE != 0;
        let old = (inode.flags(), T::project(inode));
        if stays_immutable && old != (wanted, request.fsx_projid) {
            return Err(EPERM);
        }
        // Stores through a mapping must fault again, and then find the flag.
        let _unmapped = match request.flags & flags::IMMUTABLE {
            0 => None,
            _ => Some(inode.unmap(0..u64::MAX)?),
        };
        let now = inode.stamp();
        T::set_flags(inode, wanted, request.fsx_projid, now)?;
        inode.set_ctime(now);
        inode.set_flags(wanted);
        Ok(())
    })
}

/// Reads the target into `i_link`, where the VFS finds it from then on.
///
/// # Safety
///
/// Called as `get_link`.
unsafe extern "C" fn get_link<T: AttrOps>(
    dentry: *mut bindings::dentry,
    raw: *mut bindings::inode,
    _done: *mut bindings::delayed_call,
) -> *const c_char {
    pointer(|| {
        if dentry.is_null() {
            // This is an RCU walk.
            return Err(ECHILD);
        }
        // SAFETY: By the contract.
        let inode = unsafe { Inode::<T>::from_raw(raw) };
        let room = inode.size().min(bindings::PATH_MAX.into()) as usize;
        let mut target = KVec::from_elem(0u8, room.wrapping_add(1), GFP_KERNEL_ACCOUNT)?;
        T::read_link(inode, target.get_mut(..room).ok_or(EINVAL)?)?;
        // SAFETY: The inode is a symlink, so this member of the union is in use. The VFS reads
        // it with `READ_ONCE`.
        let link = unsafe { AtomicPtr::from_ptr(&raw mut (*raw).__bindgen_anon_5.i_link) };
        // The last byte is still a NUL, and `life::free` gives the memory to `kfree`.
        let (none, ours) = (ptr::null_mut(), target.as_mut_ptr());
        match link.compare_exchange(none, ours, Ordering::AcqRel, Ordering::Acquire) {
            Ok(_) => Ok(target.into_raw_parts().0),
            Err(theirs) => Ok(theirs),
        }
    })
}
