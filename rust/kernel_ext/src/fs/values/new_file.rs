// SPDX-License-Identifier: GPL-2.0

//! An inode that is about to be made, and its security labels.

use super::abi::{status, value_bytes};
use super::attributes::Attributes;
use crate::{bindings, prelude::*};
use core::cell::Cell;
use kernel::error::to_result;

/// Names and values of extended attributes.
pub(crate) type Xattrs = KVec<(KVec<u8>, KVec<u8>)>;

/// An inode that the file system is to make.
pub struct NewFile<'a> {
    /// The type bits of its mode.
    pub kind: u16,
    /// Its attributes. All three times are now, and it has no flags yet.
    pub attributes: Attributes,
    /// A device node's number, in the form that `mknod(2)` takes.
    pub rdev: u32,
    /// A symlink's target.
    pub target: &'a [u8],
    pub(crate) acls: Xattrs,
    pub(crate) is_labelled: Cell<bool>,
    /// The blank inode, its directory, and its name or null. They are valid while the file system
    /// has this value, and no other task uses the inode.
    pub(crate) subject: (
        *mut bindings::inode,
        *mut bindings::inode,
        *const bindings::qstr,
    ),
}

/// What security modules want stored with a new inode.
pub struct Labels(Xattrs);

impl NewFile<'_> {
    /// Tells security modules of the inode. Some sign its number and generation with its labels.
    #[inline]
    pub fn label(&self, ino: u64, generation: u32) -> Result<Labels> {
        let ((inode, dir, name), mut labels) = (self.subject, Xattrs::new());
        // SAFETY: See `subject`. The callback gets `labels` to itself.
        to_result(unsafe {
            ((*inode).i_ino, (*inode).i_generation) = (ino, generation);
            let into = (&raw mut labels).cast();
            bindings::kext_security_inode_init_security(
                inode,
                dir,
                name,
                Some(collect_labels),
                into,
            )
        })?;
        self.is_labelled.set(!labels.is_empty());
        Ok(Labels(labels))
    }

    /// The names and values of the extended attributes that it starts with.
    #[inline]
    pub fn xattrs<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let pairs = Iterator::chain(self.acls.iter(), labels.0.iter());
        pairs.map(|(name, value)| (name.as_slice(), value.as_slice()))
    }
}

/// What the file system has made of a [`NewFile`].
pub struct Created<N> {
    /// What it keeps with the inode.
    pub node: N,
    /// The inode's number.
    pub ino: u64,
    /// The inode's generation.
    pub generation: u32,
    /// The [`flags`](crate::fs::flags) that it starts with.
    pub flags: u32,
}

pub(crate) fn joined(parts: &[&[u8]]) -> Result<KVec<u8>> {
    let mut bytes = KVec::new();
    for part in parts {
        bytes.extend_from_slice(part, GFP_KERNEL)?;
    }
    Ok(bytes)
}

/// # Safety
///
/// `labels` is a list that ends with a null name, and `into` is an unshared [`Xattrs`].
unsafe extern "C" fn collect_labels(
    _inode: *mut bindings::inode,
    mut labels: *const bindings::xattr,
    into: *mut c_void,
) -> c_int {
    // SAFETY: By the contract.
    status(|| unsafe {
        while !(*labels).name.is_null() {
            let name = joined(&[b"security.", CStr::from_char_ptr((*labels).name).to_bytes()])?;
            let value = joined(&[value_bytes((*labels).value, (*labels).value_len)])?;
            (*into.cast::<Xattrs>()).push((name, value), GFP_KERNEL)?;
            labels = labels.add(1);
        }
        Ok(())
    })
}
