// SPDX-License-Identifier: GPL-2.0

//! POSIX ACLs, which the file system sees only as the values of two extended attributes.

use crate::bindings::{self, KEXT_ACL_TYPE_ACCESS};
use crate::fs::objects::file_system::{FileSystem, Inode};
use crate::fs::operations::{XattrChange, XattrOps, XattrRule};
use crate::fs::values::abi::{pointer, status};
use crate::fs::values::attributes::{attribute_name, AccessAcl, PERMISSIONS};
use crate::prelude::*;
use core::ptr::{self, NonNull};
use kernel::error::{from_err_ptr, to_result};

/// # Invariants
///
/// This value owns one count on the ACL.
pub(crate) struct Acl(NonNull<bindings::posix_acl>);

impl Acl {
    /// # Safety
    ///
    /// `raw` is null, or the caller passes a count on it.
    #[inline]
    pub(crate) unsafe fn from_raw(raw: *mut bindings::posix_acl) -> Option<Self> {
        NonNull::new(raw).map(Self)
    }

    fn into_raw(self) -> *mut bindings::posix_acl {
        core::mem::ManuallyDrop::new(self).0.as_ptr()
    }

    fn decode(value: &[u8]) -> Result<Option<Self>> {
        let users = &raw mut bindings::init_user_ns;
        // The parser reads words, which `value` need not be aligned for.
        let mut aligned = KVVec::new();
        aligned.extend_from_slice(value, GFP_KERNEL)?;
        // SAFETY: The pointer and the length are those of a slice, and we get a count.
        let acl = unsafe {
            let raw = bindings::posix_acl_from_xattr(users, aligned.as_ptr().cast(), aligned.len());
            match from_err_ptr(raw) {
                Err(ENOMEM) => return Err(ENOMEM),
                raw => Self::from_raw(raw.map_err(|_| EUCLEAN)?),
            }
        };
        // SAFETY: We hold a count.
        let valid = |acl: &Self| unsafe { bindings::posix_acl_valid(users, acl.0.as_ptr()) } == 0;
        acl.as_ref().is_none_or(valid).then_some(acl).ok_or(EUCLEAN)
    }

    pub(crate) fn encode(&self) -> Result<KVec<u8>> {
        // SAFETY: By the invariant.
        unsafe { encode(self.0.as_ptr()) }
    }
}

impl Drop for Acl {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::kext_posix_acl_release(self.0.as_ptr()) };
    }
}

/// # Safety
///
/// `acl` is valid.
unsafe fn encode(acl: *const bindings::posix_acl) -> Result<KVec<u8>> {
    let (users, mut len) = (&raw mut bindings::init_user_ns, 0);
    // SAFETY: By the contract. The result is `len` initialised bytes from `kmalloc`.
    unsafe {
        let value = bindings::posix_acl_to_xattr(users, acl, &mut len, bindings::GFP_KERNEL);
        let value = NonNull::new(value).ok_or(ENOMEM)?;
        Ok(KVec::from_raw_parts(value.as_ptr().cast(), len, len))
    }
}

/// What an inode's access ACL becomes with new permissions, if it has one.
pub(crate) fn after_chmod<T: FileSystem>(inode: &Inode<T>, mode: u16) -> Result<Option<AccessAcl>> {
    // SAFETY: The inode is valid, and we get a count. `__posix_acl_chmod` always consumes it, and
    // on success passes back another.
    unsafe {
        let mut acl = from_err_ptr(bindings::get_inode_acl(inode.raw(), KEXT_ACL_TYPE_ACCESS))?;
        if !acl.is_null() {
            let copied = bindings::__posix_acl_chmod(&mut acl, bindings::GFP_KERNEL, mode);
            to_result(copied)?;
        }
        let value = Acl::from_raw(acl).map(|acl| acl.encode());
        Ok(value.transpose()?.map(AccessAcl))
    }
}

/// Has the VFS read an ACL again when it next needs it.
pub(crate) fn forget<T: FileSystem>(inode: &Inode<T>, kind: c_int) {
    // SAFETY: The inode is valid, and the callers name one of the two types.
    unsafe { bindings::forget_cached_acl(inode.raw(), kind) };
}

/// # Safety
///
/// Called as `get_inode_acl`.
pub(crate) unsafe extern "C" fn get<T: XattrOps>(
    inode: *mut bindings::inode,
    kind: c_int,
    in_rcu_walk: bool,
) -> *mut bindings::posix_acl {
    pointer(|| {
        if in_rcu_walk {
            return Err(ECHILD);
        }
        // SAFETY: By the contract.
        let inode = unsafe { Inode::<T>::from_raw(inode) };
        match T::get_xattr(inode, attribute_name(kind), Acl::decode) {
            Err(ENODATA) => Ok(ptr::null_mut()),
            acl => Ok(acl?.map_or(ptr::null_mut(), Acl::into_raw)),
        }
    })
}

/// # Safety
///
/// Called as `set_acl`.
pub(crate) unsafe extern "C" fn set<T: XattrOps>(
    idmap: *mut bindings::mnt_idmap,
    dentry: *mut bindings::dentry,
    mut acl: *mut bindings::posix_acl,
    kind: c_int,
) -> c_int {
    // SAFETY: By the contract.
    let inode = unsafe { Inode::<T>::of_dentry(dentry) };
    status(|| {
        let mut permissions = None;
        if kind == KEXT_ACL_TYPE_ACCESS && !acl.is_null() {
            let mode = permissions.insert(0);
            // This forgets the ACL if the mode says all that it does.
            // SAFETY: By the contract.
            to_result(unsafe {
                bindings::posix_acl_update_mode(idmap, inode.raw(), mode, &mut acl)
            })?;
        }
        // SAFETY: The ACL is the caller's.
        let value = (!acl.is_null()).then(|| unsafe { encode(acl) });
        let value = value.transpose()?;
        let result = inode.change_xattr(&XattrChange {
            name: attribute_name(kind),
            value: value.as_deref(),
            rule: XattrRule::Any,
            permissions: permissions.map(|mode| mode & PERMISSIONS),
            now: inode.stamp(),
        });
        forget(inode, kind);
        result
    })
}
