// SPDX-License-Identifier: GPL-2.0

//! Open directories, and the positions in their listings.
//!
//! A 32-bit reader sees only the upper half of a position, which two names can share. So the
//! file's `private_data` holds the whole position of the name that did not fit, or 0.

use super::{file, ioctl};
use crate::fs::objects::file_system::Inode;
use crate::fs::operations::Operations;
use crate::fs::values::abi::status;
use crate::fs::values::listing::{DroppedBits, Listing, DOTS};
use crate::{bindings, prelude::*};
use core::{marker::PhantomData, ptr};

pub(crate) fn operations<T: Operations>() -> &'static bindings::file_operations {
    &const {
        bindings::file_operations {
            llseek: Some(seek),
            read: Some(bindings::generic_read_dir),
            iterate_shared: Some(iterate::<T>),
            fsync: Some(file::fsync::<T>),
            setlease: Some(bindings::generic_setlease),
            ..ioctl::operations::<T>()
        }
    }
}

/// # Safety
///
/// Called as `iterate_shared`.
unsafe extern "C" fn iterate<T: Operations>(
    file: *mut bindings::file,
    context: *mut bindings::dir_context,
) -> c_int {
    // SAFETY: By the contract. Whatever keeps others from the file's position, such as
    // `f_pos_lock`, keeps them from `private_data` too.
    status(|| unsafe {
        // Even if it lists nothing, the VFS then looks at the times.
        let dir = Inode::<T>::of_file(file);
        let _visit = T::is_lendable(dir.node())
            .then(|| T::visit(dir))
            .transpose()?;
        let dropped = DroppedBits::of(file);
        if (*context).pos >= dropped.end() || !bindings::kext_dir_emit_dots(file, context) {
            return Ok(());
        }
        let start = match ((*context).pos, (*file).private_data.addr() as u64) {
            (offset, stop @ 1..) if dropped.offset(stop) == offset => stop,
            (..=DOTS, _) => 0,
            (offset, _) => (offset as u64) << dropped.0,
        };
        let mut listing = Listing {
            context,
            actor: (*context).actor.ok_or(EINVAL)?,
            dropped,
            unchanged: dropped.unchanged(),
            start,
            stopped_at: None,
            _call: PhantomData,
        };
        T::list(Inode::of_file(file), &mut listing)?;
        let stop = listing.stopped_at.unwrap_or(0) as usize;
        (*file).private_data = ptr::without_provenance_mut(stop);
        if listing.stopped_at.is_none() {
            (*context).pos = dropped.end();
        }
        Ok(())
    })
}

/// # Safety
///
/// Called as `llseek`.
unsafe extern "C" fn seek(file: *mut bindings::file, offset: i64, whence: c_int) -> i64 {
    // SAFETY: By the contract, and as in `iterate`.
    unsafe {
        if (offset, whence as u32) != (0, bindings::SEEK_CUR) {
            (*file).private_data = ptr::null_mut();
        }
        let end = DroppedBits::of(file).end();
        bindings::generic_file_llseek_size(file, offset, whence, end, end)
    }
}
