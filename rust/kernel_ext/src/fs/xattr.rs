// SPDX-License-Identifier: GPL-2.0

//! Extended attributes in the user, trusted and security namespaces.

use core::ptr;

use super::{count, status, value_bytes, FileSystem, Inode, Timestamp};
use crate::prelude::*;
use crate::{bindings, task};

const TRUSTED: &CStr = c"trusted.";

/// What must be true of an attribute for a change to go ahead.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum XattrRule {
    /// Nothing.
    Any,
    /// It does not exist, or the change fails with `EEXIST`.
    Absent,
    /// It exists, or the change fails with `ENODATA`.
    Present,
}

/// A permitted request to set or remove an attribute. It takes effect as a whole.
pub struct XattrChange<'a> {
    /// The name, with its prefix.
    pub name: &'a [u8],
    /// The value, or `None` to remove it.
    pub value: Option<&'a [u8]>,
    /// What must be true beforehand.
    pub rule: XattrRule,
    /// New low twelve bits for the mode.
    pub permissions: Option<u16>,
    /// The new ctime.
    pub now: Timestamp,
}

/// The extended attributes of inodes. Names include their prefix.
pub trait XattrOps: FileSystem {
    /// Passes an attribute's value to `take`, or fails with `ENODATA`.
    fn get_xattr<R>(
        inode: &Inode<Self>,
        name: &[u8],
        take: impl FnOnce(&[u8]) -> Result<R>,
    ) -> Result<R>;

    /// Passes each attribute's name to `take`.
    fn list_xattrs(inode: &Inode<Self>, take: impl FnMut(&[u8]) -> Result) -> Result;

    /// Makes a change.
    fn set_xattr(inode: &Inode<Self>, change: &XattrChange<'_>) -> Result;
}

impl<T: XattrOps> Inode<T> {
    pub(super) fn change_xattr(&self, change: &XattrChange<'_>) -> Result {
        T::set_xattr(self, change)?;
        self.set_ctime(change.now);
        self.count_blocks();
        if let Some(permissions) = change.permissions {
            self.set_permissions(permissions);
        }
        Ok(())
    }
}

/// The value of `s_xattr`.
pub(super) fn handlers<T: XattrOps>() -> *const *const bindings::xattr_handler {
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
pub(super) unsafe extern "C" fn list<T: XattrOps>(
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
        (
            Inode::<T>::from_raw(inode),
            full_name(handler, suffix),
            value,
        )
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
