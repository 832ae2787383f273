// SPDX-License-Identifier: GPL-2.0

//! FIEMAP. A directory, and the extended attributes of any inode, show as one inline extent.

use super::mapping::iomap_operations;
use crate::fs::objects::file_system::Inode;
use crate::fs::operations::Operations;
use crate::fs::values::abi::status;
use crate::{bindings, prelude::*};
use kernel::error::to_result;

/// # Safety
///
/// Called as `fiemap`.
pub(super) unsafe extern "C" fn fiemap<T: Operations>(
    raw: *mut bindings::inode,
    answer: *mut bindings::fiemap_extent_info,
    start: u64,
    mut len: u64,
) -> c_int {
    const FLAGS: u32 = bindings::FIEMAP_EXTENT_DATA_INLINE | bindings::FIEMAP_EXTENT_LAST;
    const XATTR: u32 = bindings::FIEMAP_FLAG_XATTR;
    // SAFETY: By the contract.
    unsafe {
        let (inode, of_xattrs) = (
            Inode::<T>::from_raw(raw),
            bindings::kext_fiemap_wants_xattrs(answer),
        );
        if !of_xattrs && !inode.is_directory() {
            return bindings::iomap_fiemap(raw, answer, start, len, iomap_operations::<T, false>());
        }
        status(|| {
            to_result(bindings::fiemap_prep(raw, answer, start, &mut len, XATTR))?;
            let (at, size) = match of_xattrs {
                true => T::xattr_extent(inode)?,
                false => (T::place(inode), T::status(inode).size),
            };
            match start < size {
                true => to_result(bindings::fiemap_fill_next_extent(
                    answer, 0, at, size, FLAGS,
                )),
                false => Ok(()),
            }
        })
    }
}
