// SPDX-License-Identifier: GPL-2.0

//! The request to mount or remount: its options, and the messages that go back.

use super::character;
use super::super_block::{self, options};
use crate::fs::objects::file_system::{FileSystem, Log, SuperBlock};
use crate::fs::operations::Operations;
use crate::fs::values::abi::{status, value_bytes};
use crate::{bindings, dax::Dax, prelude::*};
use kernel::error::to_result;

/// # Safety
///
/// Called as `init_fs_context`.
pub(super) unsafe extern "C" fn init<T: Operations>(
    context: *mut kernel::bindings::fs_context,
) -> c_int {
    let operations: &'static _ = &const {
        bindings::fs_context_operations {
            free: Some(free::<T>),
            dup: None,
            parse_param: Some(parse_param::<T>),
            parse_monolithic: None,
            get_tree: Some(get_tree::<T>),
            reconfigure: Some(reconfigure::<T>),
        }
    };
    status(|| {
        let options = KBox::new(T::Options::default(), GFP_KERNEL)?;
        let context = context.cast::<bindings::fs_context>();
        // SAFETY: The context is ours to fill in.
        unsafe {
            (*context).fs_private = KBox::into_raw(options).cast();
            (*context).ops = operations;
        }
        Ok(())
    })
}

/// # Safety
///
/// Called as `free`.
unsafe extern "C" fn free<T: FileSystem>(context: *mut bindings::fs_context) {
    // SAFETY: `init` made the box, and this is the context's last use.
    drop(unsafe { KBox::<T::Options>::from_raw((*context).fs_private.cast()) });
}

/// # Safety
///
/// Called as `parse_param`.
unsafe extern "C" fn parse_param<T: FileSystem>(
    context: *mut bindings::fs_context,
    parameter: *mut bindings::fs_parameter,
) -> c_int {
    // SAFETY: The VFS passes our context and a parameter with a key, whose type tells which
    // member of the union is set.
    status(|| unsafe {
        let (parameter, log) = (&*parameter, Log::from_raw(context));
        let key = CStr::from_char_ptr(parameter.key).to_bytes();
        let value = match parameter.type_() {
            _ if key == b"source" => return Err(ENOPARAM),
            bindings::fs_value_type_fs_value_is_flag => None,
            bindings::fs_value_type_fs_value_is_string => {
                let string = parameter.__bindgen_anon_1.string;
                Some(value_bytes(string.cast(), parameter.size))
            }
            _ => return Err(ENOPARAM),
        };
        T::parse_option(options::<T>(context), key, value, log)
    })
}

/// # Safety
///
/// Called as `get_tree`.
unsafe extern "C" fn get_tree<T: Operations>(context: *mut bindings::fs_context) -> c_int {
    // SAFETY: The context is one of `T`, and is ours to work on.
    status(|| unsafe {
        match character::open_source(context)? {
            Some(file) => character::get_tree::<T>(context, &file),
            None => to_result(bindings::get_tree_bdev(context, Some(fill_block::<T>))),
        }
    })
}

/// # Safety
///
/// Called by `get_tree_bdev`, for a context of `T`.
unsafe extern "C" fn fill_block<T: Operations>(
    raw: *mut bindings::super_block,
    context: *mut bindings::fs_context,
) -> c_int {
    // SAFETY: By the contract the superblock is new, and has its device open.
    status(|| unsafe { super_block::fill::<T>(raw, context, Dax::open_block((*raw).s_bdev_file)) })
}

/// # Safety
///
/// Called as `reconfigure`.
unsafe extern "C" fn reconfigure<T: FileSystem>(context: *mut bindings::fs_context) -> c_int {
    // SAFETY: The context names a mounted superblock of `T`, whose `s_umount` we hold.
    status(|| unsafe {
        let raw = (*(*context).root).d_sb;
        let changed = (*context).sb_flags_mask as c_ulong;
        let flags = (*raw).s_flags & !changed | (*context).sb_flags as c_ulong & changed;
        let read_only = flags & bindings::KEXT_SB_RDONLY != 0;
        // The VFS does not. An error must not keep a file system from going read-only.
        let _ = to_result(bindings::sync_filesystem(raw));
        let sb = SuperBlock::<T>::from_raw(raw);
        sb.fs()
            .remount(options::<T>(context), read_only, Log::from_raw(context))?;
        if read_only {
            sb.info().dax.drop_block_cache();
        }
        Ok(())
    })
}
