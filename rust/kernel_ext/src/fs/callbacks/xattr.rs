// SPDX-License-Identifier: GPL-2.0

//! Extended attributes in the user, trusted and security namespaces.

use crate::fs::objects::file_system::Inode;
use crate::fs::operations::{XattrChange, XattrOps, XattrRule};
use crate::fs::values::abi::{count, status, value_bytes};
use crate::{bindings, prelude::*, task};
use core::ptr;

const TRUSTED: &CStr = c"trusted.";

impl<T: XattrOps> Inode<T> {
    pub(crate) fn change_xattr(&self, change: &XattrChange<'_>) -> Result {
        if !T::set_xattr(self, change)? {
            return Ok(());
        }
        self.set_ctime(change.now);
        self.count_blocks();
        if let Some(permissions) = change.permissions {
            self.set_permissions(permissions);
        }
        Ok(())
    }
}

/// The value of `s_xattr`.
pub(crate) fn handlers<T: XattrOps>() -> *const *const bindings::xattr_handler {
    const fn handler<T: XattrOps>(prefix: &'static CStr) -> bindings::xattr_handler {
        bindings::xattr_handler {
            prefix: prefix.to_bytes_with_nul().as_ptr(),
            get: Some(get::<T>),
            set: Some(set::<T>),
            ..pin_init::zeroed()
        }
    }
    let handlers: &'static [Option<&bindings::xattr_handler>; 4] = &const {
        [
            Some(&const { handler::<T>(c"user.") }),
            Some(&const { handler::<T>(TRUSTED) }),
            Some(&const { handler::<T>(c"security.") }),
            None,
        ]
    };
    handlers.as_ptr().cast()
}

/// The buffer of a call that reads attributes. With no room at all, it only counts.
///
/// # Invariants
///
/// `start` is valid for writes of `room` bytes.
struct Reply {
    start: *mut u8,
    room: usize,
    len: usize,
}

impl Reply {
    fn append(&mut self, bytes: &[u8]) -> Result {
        let end = self.len.checked_add(bytes.len()).ok_or(E2BIG)?;
        if self.room != 0 {
            (end <= self.room).then_some(()).ok_or(ERANGE)?;
            // SAFETY: By the invariant, as the bytes end inside the room.
            unsafe {
                ptr::copy_nonoverlapping(bytes.as_ptr(), self.start.add(self.len), bytes.len())
            };
        }
        self.len = end;
        Ok(())
    }
}

/// # Safety
///
/// `suffix` is the name that the VFS passed along with `handler`.
unsafe fn full_name<'a>(
    handler: *const bindings::xattr_handler,
    suffix: *const c_char,
) -> &'a [u8] {
    // SAFETY: By the contract.
    unsafe { CStr::from_char_ptr(bindings::xattr_full_name(handler, suffix)) }.to_bytes()
}

/// # Safety
///
/// Called as a handler's `get`.
unsafe extern "C" fn get<T: XattrOps>(
    handler: *const bindings::xattr_handler,
    _dentry: *mut bindings::dentry,
    inode: *mut bindings::inode,
    suffix: *const c_char,
    buffer: *mut c_void,
    room: usize,
) -> c_int {
    // SAFETY: By the contract.
    let (inode, name) = unsafe { (Inode::<T>::from_raw(inode), full_name(handler, suffix)) };
    let room = if buffer.is_null() { 0 } else { room };
    // INVARIANT: By the contract.
    let mut reply = Reply {
        start: buffer.cast(),
        room,
        len: 0,
    };
    count(|| {
        T::get_xattr(inode, name, |value| reply.append(value))?;
        c_int::try_from(reply.len)
            .map(|_| reply.len)
            .map_err(|_| E2BIG)
    }) as c_int
}

/// # Safety
///
/// Called as `listxattr`.
pub(crate) unsafe extern "C" fn list<T: XattrOps>(
    dentry: *mut bindings::dentry,
    start: *mut c_char,
    room: usize,
) -> isize {
    // SAFETY: By the contract.
    let inode = unsafe { Inode::<T>::of_dentry(dentry) };
    let room = if start.is_null() { 0 } else { room };
    // INVARIANT: By the contract.
    let mut reply = Reply {
        start,
        room,
        len: 0,
    };
    count(|| {
        T::list_xattrs(inode, |name| {
            if name.starts_with(TRUSTED.to_bytes()) && !task::is_admin() {
                return Ok(());
            }
            reply.append(name).and_then(|()| reply.append(&[0]))
        })?;
        Ok(reply.len)
    })
}

/// # Safety
///
/// Called as a handler's `set`.
unsafe extern "C" fn set<T: XattrOps>(
    handler: *const bindings::xattr_handler,
    _idmap: *mut bindings::mnt_idmap,
    _dentry: *mut bindings::dentry,
    inode: *mut bindings::inode,
    suffix: *const c_char,
    value: *const c_void,
    len: usize,
    flags: c_int,
) -> c_int {
    // SAFETY: By the contract. A null value asks for removal.
    let (inode, name, value) = unsafe {
        let value = (!value.is_null()).then(|| value_bytes(value, len));
        let name = full_name(handler, suffix);
        (Inode::<T>::from_raw(inode), name, value)
    };
    status(|| {
        let has = |flag| flags & flag != 0;
        let rule = match (
            has(bindings::KEXT_XATTR_CREATE),
            has(bindings::KEXT_XATTR_REPLACE),
        ) {
            (false, false) => XattrRule::Any,
            (true, false) => XattrRule::Absent,
            (false, true) => XattrRule::Present,
            (true, true) => return T::get_xattr(inode, name, |_| Err(EEXIST)),
        };
        inode.change_xattr(&XattrChange {
            name,
            value,
            rule,
            permissions: None,
            now: inode.stamp(),
        })
    })
}
