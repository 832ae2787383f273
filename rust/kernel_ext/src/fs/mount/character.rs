// SPDX-License-Identifier: GPL-2.0

//! A mount of a character device: what `get_tree_bdev` and the block layer do for a block device.
//!
//! Its superblock has an anonymous device number, since the device's own may be that of a block
//! device too. It is found by `s_sysfs_name`, which never changes.

use super::super_block;
use crate::dax::{self, Dax, Notify};
use crate::fs::callbacks::removal;
use crate::fs::objects::file_system::{FileSystem, Log, SuperBlock};
use crate::fs::operations::Operations;
use crate::{bindings, prelude::*};
use core::ptr::{self, NonNull};
use kernel::error::{from_err_ptr, to_result};
use kernel::fs::file::flags::{O_LARGEFILE, O_NOCTTY, O_NONBLOCK, O_RDONLY, O_RDWR};
use kernel::{fs::File, sync::aref::ARef};

/// Opens the source of a mount, if that is a character device.
///
/// # Safety
///
/// The current task works on `context`.
pub(super) unsafe fn open_source(context: *mut bindings::fs_context) -> Result<Option<ARef<File>>> {
    let mut path = bindings::path::default();
    // SAFETY: By the contract the source is null or a string. A path that was found is positive,
    // and is put. The new file is in no table, and its count is ours.
    unsafe {
        let (source, follow) = ((*context).source, bindings::KEXT_LOOKUP_FOLLOW);
        if source.is_null() || bindings::kern_path(source, follow, &mut path) != 0 {
            return Ok(None);
        }
        let mode = u32::from((*(*path.dentry).d_inode).i_mode);
        bindings::path_put(&path);
        if mode & bindings::S_IFMT != bindings::S_IFCHR {
            return Ok(None);
        }
        let read_only = (*context).sb_flags as c_ulong & bindings::KEXT_SB_RDONLY != 0;
        let flags = if read_only { O_RDONLY } else { O_RDWR } | O_LARGEFILE | O_NOCTTY | O_NONBLOCK;
        let file = from_err_ptr(bindings::filp_open(source, flags as c_int, 0))?;
        Ok(NonNull::new(file.cast()).map(|file| ARef::from_raw(file)))
    }
}

/// Finds or makes the superblock of `file`, and gives its root to the context.
///
/// # Safety
///
/// The current task works on `context`, which is one of `T`.
pub(super) unsafe fn get_tree<T: Operations>(
    context: *mut bindings::fs_context,
    file: &File,
) -> Result {
    // SAFETY: By the contract.
    let log = unsafe { Log::from_raw(context) };
    let Some(name) = dax::name_of_character(file) else {
        log.error(fmt!("a character device must be bound to fsdev_dax"));
        return Err(ENOTBLK);
    };
    // SAFETY: The key is read only during the search, which returns the superblock with `s_umount`
    // and a count. One with a root is a `SuperBlock<T>`, and one without is new.
    unsafe {
        (*context).sget_key = name.as_char_ptr().cast_mut().cast();
        let raw = bindings::sget_fc(context.cast(), Some(has_name), Some(take_name));
        let raw = from_err_ptr(raw)?;
        let outcome = match (*raw).s_root.is_null() {
            true => fill::<T>(raw, context, file),
            false => share(
                SuperBlock::<T>::from_raw(raw),
                (*context).sb_flags as c_ulong,
            )
            .map_err(|cause| log.error(fmt!("{name}: {cause}")))
            .or(Err(EBUSY)),
        };
        outcome.inspect_err(|_| bindings::deactivate_locked_super(raw))?;
        (*context).root = bindings::kext_dget((*raw).s_root);
    }
    Ok(())
}

/// Whether a mount with `flags` can share `sb`, and if not why.
fn share<T: FileSystem>(sb: &SuperBlock<T>, flags: c_ulong) -> Result<(), &'static str> {
    if sb.info().dax.is_gone() {
        return Err("first unmount the removed device of this name");
    }
    match sb.has_flag(bindings::KEXT_SB_RDONLY) == (flags & bindings::KEXT_SB_RDONLY != 0) {
        true => Ok(()),
        false => Err("it is mounted already, and ro or rw would change"),
    }
}

/// # Safety
///
/// Called by `sget_fc` as `test`, with a name as the key.
unsafe extern "C" fn has_name(
    raw: *mut bindings::super_block,
    context: *mut kernel::bindings::fs_context,
) -> c_int {
    // SAFETY: By the contract. Both strings end in a NUL.
    unsafe {
        let name = (*context.cast::<bindings::fs_context>()).sget_key;
        (bindings::strcmp((&raw const (*raw).s_sysfs_name).cast(), name.cast()) == 0).into()
    }
}

/// # Safety
///
/// Called by `sget_fc` as `set`, with a name as the key.
unsafe extern "C" fn take_name(
    raw: *mut bindings::super_block,
    context: *mut kernel::bindings::fs_context,
) -> c_int {
    // SAFETY: By the contract the superblock is ours alone.
    unsafe {
        let name = (*context.cast::<bindings::fs_context>()).sget_key;
        let to = &mut (*raw).s_sysfs_name;
        bindings::sized_strscpy(to.as_mut_ptr(), name.cast(), to.len());
        bindings::set_anon_super_fc(raw, context)
    }
}

/// # Safety
///
/// `raw` is a new superblock that has its name, for a context of `T` that is ours to work on.
unsafe fn fill<T: Operations>(
    raw: *mut bindings::super_block,
    context: *mut bindings::fs_context,
    file: &File,
) -> Result {
    let notify: &'static _ = &const {
        Notify {
            notify_failure: Some(notify_failure::<T>),
        }
    };
    let dax = Dax::hold_character(file, notify)?;
    // SAFETY: By the contract.
    unsafe {
        let (id, name) = (&mut (*raw).s_id, (&raw const (*raw).s_sysfs_name).cast());
        bindings::sized_strscpy(id.as_mut_ptr(), name, id.len());
        // As for a block device: an inode may remember that a write has no privilege to drop.
        (*raw).s_flags |= bindings::KEXT_SB_NOSEC;
        // Without one, nothing would write back the stores through a mapping.
        to_result(bindings::super_setup_bdi(raw))?;
        super_block::fill::<T>(raw, context, Ok(dax))?;
        (*raw).s_flags |= bindings::KEXT_SB_ACTIVE;
    }
    Ok(())
}

/// The device that is being removed, until its mount has let go.
type Leaving = Option<*mut bindings::dax_device>;

/// Shuts the mount down before the driver is unbound, which then resets every `struct page`.
///
/// # Safety
///
/// Called as `notify_failure`.
unsafe extern "C" fn notify_failure<T: FileSystem>(
    device: *mut bindings::dax_device,
    _offset: u64,
    _len: u64,
    flags: c_int,
) -> c_int {
    if flags & bindings::KEXT_MF_MEM_PRE_REMOVE == 0 {
        // The kernel then deals with poison as it does on a block device.
        return EOPNOTSUPP.to_errno();
    }
    let mut leaving: Leaving = Some(device);
    // SAFETY: The device is valid during the call. The type is ours, and is held until it is put.
    unsafe {
        let Some(kind) = NonNull::new(bindings::get_fs_type(T::NAME.as_char_ptr())) else {
            return 0;
        };
        // A superblock that is being unmounted is passed over, and gives up its claim at the end.
        while leaving.is_some() && !bindings::dax_holder(device).is_null() {
            let leaving = ptr::from_mut(&mut leaving).cast();
            bindings::iterate_supers_type(kind.as_ptr(), Some(let_go::<T>), leaving);
            bindings::msleep(1);
        }
        bindings::kext_module_put((*kind.as_ptr()).owner);
    }
    0
}

/// # Safety
///
/// Called by `iterate_supers_type` for the type of `T`, with a [`Leaving`].
unsafe extern "C" fn let_go<T: FileSystem>(raw: *mut bindings::super_block, leaving: *mut c_void) {
    // SAFETY: By the contract the superblock has been born, and we hold `s_umount`.
    unsafe {
        let (dax, leaving) = (
            &SuperBlock::<T>::from_raw(raw).info().dax,
            leaving.cast::<Leaving>(),
        );
        if (*leaving)
            .take_if(|device| *device == dax.raw().0)
            .is_some()
        {
            bindings::sync_filesystem(raw);
            removal::shutdown::<T>(raw);
        }
    }
}
