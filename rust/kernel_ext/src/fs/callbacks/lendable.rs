// SPDX-License-Identifier: GPL-2.0

//! The tables of lendable inodes: the usual callbacks, each within a [visit](LendOps::visit).
//!
//! A callback that uses nothing of the VFS's copy of the inode is not wrapped, since the file system makes
//! its own visit. The usual ones are never inlined here, so that their parts keep a single caller.

use super::dentries::{mark, term_of};
use super::{attr, creation, dir, extents, fault, file, mapping};
use crate::bindings::{
    dentry, file_operations, inode, inode_operations, mnt_idmap, vm_fault, vm_fault_t,
};
use crate::fs::loan::descriptors::{real_position, Descriptors};
use crate::fs::objects::file_system::Inode;
use crate::fs::operations::{LendOps, Operations};
use crate::fs::values::abi::pointer;
use crate::{bindings, prelude::*};
use core::sync::atomic::Ordering;
use kernel::fs::LocalFile;

/// What a callback returns.
trait Outcome {
    fn of(error: Error) -> Self;
}

macro_rules! counts {
    ($($type:ty),*) => {$(
        impl Outcome for $type {
            fn of(error: Error) -> Self { error.to_errno() as isize as Self }
        }
    )*};
}
counts!(i32, i64, isize);

impl Outcome for *mut dentry {
    fn of(error: Error) -> Self {
        error.to_ptr()
    }
}

impl Outcome for vm_fault_t {
    fn of(error: Error) -> Self {
        match error {
            ENOMEM => bindings::vm_fault_reason_VM_FAULT_OOM,
            _ => bindings::vm_fault_reason_VM_FAULT_SIGBUS,
        }
    }
}

/// Visits `inode`. A loan may have come and gone since the VFS looked up `names` in that part. It then gets
/// `ESTALE`, and looks again.
///
/// # Safety
///
/// The caller holds `inode`, which is lendable, and `names`.
#[inline]
unsafe fn visit<T: LendOps>(inode: *mut inode, names: &[*mut dentry]) -> Result<T::Visit> {
    // SAFETY: By the contract.
    unsafe {
        let inode = Inode::<T>::from_raw(inode);
        let visit = T::visit(inode)?;
        let is_fresh =
            |&name: &*mut dentry| term_of(name).load(Ordering::Relaxed) == T::term(inode);
        names.iter().all(is_fresh).then_some(visit).ok_or(ESTALE)
    }
}

/// Defines callbacks that visit an inode, check some names, and then do what follows the arrow.
macro_rules! visiting {
    ($($name:ident($($argument:ident: $type:ty),*) -> $outcome:ty, $inode:expr, $names:expr => $inner:expr;)*) => {$(
        /// # Safety
        ///
        /// Called through the slot that it is named after.
        unsafe extern "C" fn $name<T: Operations>($($argument: $type),*) -> $outcome {
            // SAFETY: By the contract, which is that of the callback that is wrapped.
            unsafe {
                match visit::<T>($inode, &$names) {
                    Ok(_visit) => $inner,
                    Err(error) => Outcome::of(error),
                }
            }
        }
    )*};
}

visiting! {
    getattr(map: *mut mnt_idmap, path: *const bindings::path, to: *mut bindings::kstat, mask: u32, flags: c_uint) -> c_int,
        (*(*path).dentry).d_inode, [] => attr::getattr::<T>(map, path, to, mask, flags);
    setattr(map: *mut mnt_idmap, name: *mut dentry, request: *mut bindings::iattr) -> c_int,
        (*name).d_inode, [] => attr::setattr::<T>(map, name, request);
    fileattr_get(name: *mut dentry, to: *mut kernel::bindings::file_kattr) -> c_int,
        (*name).d_inode, [] => attr::get_flags::<T>(name, to);
    fileattr_set(map: *mut mnt_idmap, name: *mut dentry, request: *mut kernel::bindings::file_kattr) -> c_int,
        (*name).d_inode, [] => attr::set_flags::<T>(map, name, request);

    create(map: *mut mnt_idmap, dir: *mut inode, name: *mut dentry, mode: u16) -> c_int,
        dir, [name] => creation::mknod::<T>(map, dir, name, mode | bindings::S_IFREG as u16, 0);
    mkdir(map: *mut mnt_idmap, dir: *mut inode, name: *mut dentry, mode: u16) -> *mut dentry,
        dir, [name] => creation::mkdir::<T>(map, dir, name, mode);
    mknod(map: *mut mnt_idmap, dir: *mut inode, name: *mut dentry, mode: u16, device: bindings::dev_t) -> c_int,
        dir, [name] => creation::mknod::<T>(map, dir, name, mode, device);
    symlink(map: *mut mnt_idmap, dir: *mut inode, name: *mut dentry, target: *const c_char) -> c_int,
        dir, [name] => creation::symlink::<T>(map, dir, name, target);
    link(old: *mut dentry, dir: *mut inode, new: *mut dentry) -> c_int,
        dir, [new] => dir::link::<T>(old, dir, new);
    unlink(dir: *mut inode, name: *mut dentry) -> c_int,
        dir, [name] => after_removal::<T>(dir::unlink::<T>(dir, name), name);
    rename(map: *mut mnt_idmap, dir: *mut inode, from: *mut dentry, to_dir: *mut inode, to: *mut dentry, flags: c_uint) -> c_int,
        dir, [from] => after_removal::<T>(dir::rename::<T>(map, dir, from, to_dir, to, flags), to);

    fiemap(raw: *mut inode, to: *mut bindings::fiemap_extent_info, start: u64, len: u64) -> c_int,
        raw, [] => extents::fiemap::<T>(raw, to, start, len);
    read_iter(call: *mut bindings::kiocb, to: *mut bindings::iov_iter) -> isize,
        (*(*call).ki_filp).f_inode, [] => file::read::<T>(unparked(call), to);
    write_iter(call: *mut bindings::kiocb, from: *mut bindings::iov_iter) -> isize,
        (*(*call).ki_filp).f_inode, [] => file::write::<T>(unparked(call), from);
    llseek(open: *mut bindings::file, offset: i64, whence: c_int) -> i64,
        (*open).f_inode, [] => mapping::seek::<T>(with_real_position(open), offset, whence);
    fallocate(open: *mut bindings::file, mode: c_int, start: i64, len: i64) -> c_long,
        (*open).f_inode, [] => file::fallocate::<T>(open, mode, start, len);
    mmap_prepare(area: *mut bindings::vm_area_desc) -> c_int,
        (*(*area).file).f_inode, [] => fault::prepare_with::<T>(area, memory_operations::<T>());
    huge_fault(fault: *mut vm_fault, order: c_uint) -> vm_fault_t,
        (*(*(*fault).__bindgen_anon_1.vma).vm_file).f_inode, [] => fault::huge_fault::<T>(fault, order);
}

/// # Safety
///
/// Called as `create`.
#[cfg(linux_7_2)]
unsafe extern "C" fn create_in_7_2<T: Operations>(
    map: *mut mnt_idmap,
    dir: *mut inode,
    name: *mut dentry,
    mode: u16,
    _exclusive: bool,
) -> c_int {
    // SAFETY: By the contract.
    unsafe { create::<T>(map, dir, name, mode) }
}

/// Passes on the `outcome` of a call that may have taken the last name from the inode of `name`.
///
/// # Safety
///
/// The caller holds `name`, which is one of `T`, and has its directory locked.
unsafe fn after_removal<T: Operations>(outcome: c_int, name: *mut dentry) -> c_int {
    // SAFETY: By the contract it keeps any inode that it has.
    unsafe {
        if !(*name).d_inode.is_null() {
            Inode::<T>::of_dentry(name).prune_if_deleted();
        }
    }
    outcome
}

/// # Safety
///
/// `call` is a read or a write of a lendable file, within a visit.
unsafe fn unparked(call: *mut bindings::kiocb) -> *mut bindings::kiocb {
    // SAFETY: By the contract.
    unsafe { (*call).ki_pos = real_position((*call).ki_filp, (*call).ki_pos) };
    call
}

/// # Safety
///
/// The caller is the `llseek` of a lendable file, within a visit.
unsafe fn with_real_position(file: *mut bindings::file) -> *mut bindings::file {
    // SAFETY: By the contract.
    unsafe { (*file).f_pos = real_position(file, (*file).f_pos) };
    file
}

/// # Safety
///
/// Called as `fault`, `page_mkwrite` or `pfn_mkwrite`.
unsafe extern "C" fn small_fault<T: Operations>(fault: *mut vm_fault) -> vm_fault_t {
    // SAFETY: By the contract.
    unsafe { huge_fault::<T>(fault, 0) }
}

/// A walk through cached names comes here for each directory.
///
/// # Safety
///
/// Called as `permission`.
unsafe extern "C" fn permission<T: LendOps>(
    map: *mut mnt_idmap,
    raw: *mut inode,
    mask: c_int,
) -> c_int {
    // SAFETY: By the contract. In an RCU walk the inode is freed only after a grace period.
    unsafe {
        let inode = Inode::<T>::from_raw(raw);
        let visited = match T::is_current(inode) {
            true => Ok(()),
            false if mask as u32 & bindings::MAY_NOT_BLOCK != 0 => Err(ECHILD),
            false => T::visit(inode).map(drop),
        };
        visited.map_or_else(Error::to_errno, |()| {
            bindings::generic_permission(map, raw, mask)
        })
    }
}

/// # Safety
///
/// Called as `lookup`.
unsafe extern "C" fn lookup<T: Operations>(
    dir: *mut inode,
    name: *mut dentry,
    flags: c_uint,
) -> *mut dentry {
    // SAFETY: By the contract. We hold any other dentry that the lookup returns.
    pointer(|| unsafe {
        let _visit = visit::<T>(dir, &[])?;
        let term = T::term(Inode::from_raw(dir));
        mark::<T>(name, term);
        let alias = kernel::error::from_err_ptr(dir::lookup::<T>(dir, name, flags))?;
        if !alias.is_null() {
            mark::<T>(alias, term);
        }
        Ok(alias)
    })
}

/// # Safety
///
/// Called as `flush`.
unsafe extern "C" fn flush<T: LendOps>(
    file: *mut bindings::file,
    _owner: bindings::fl_owner_t,
) -> c_int {
    // SAFETY: By the contract.
    unsafe { Descriptors::<T>::closed(file, false) };
    0
}

/// # Safety
///
/// Called as `release`.
unsafe extern "C" fn release<T: LendOps>(_inode: *mut inode, file: *mut bindings::file) -> c_int {
    // SAFETY: By the contract.
    unsafe { Descriptors::<T>::closed(file, true) };
    0
}

/// A borrower must learn that a file's flags change. This callback is not told of which, but `fcntl` has it as its
/// first argument. Any other number does no harm.
extern "C" fn check_flags<T: Operations>(_flags: c_int) -> c_int {
    // SAFETY: Every task has saved registers.
    let Ok(file) = LocalFile::fget(unsafe { bindings::kext_current_argument() } as u32) else {
        return 0;
    };
    // SAFETY: We hold the file, and only a lendable regular file of `T` has this callback.
    unsafe {
        let ours: unsafe extern "C" fn(c_int) -> c_int = check_flags::<T>;
        if (*(*file.as_ptr()).f_op)
            .check_flags
            .is_some_and(|its| core::ptr::fn_addr_eq(its, ours))
        {
            Descriptors::<T>::closed(file.as_ptr(), false);
        }
    }
    0
}

fn memory_operations<T: Operations>() -> &'static bindings::vm_operations_struct {
    &const {
        bindings::vm_operations_struct {
            fault: Some(small_fault::<T>),
            huge_fault: Some(huge_fault::<T>),
            page_mkwrite: Some(small_fault::<T>),
            pfn_mkwrite: Some(small_fault::<T>),
            ..pin_init::zeroed()
        }
    }
}

const fn wrap<T: Operations>(usual: inode_operations) -> inode_operations {
    let has_flags = usual.fileattr_get.is_some();
    inode_operations {
        permission: Some(permission::<T>),
        getattr: Some(getattr::<T>),
        setattr: Some(setattr::<T>),
        fileattr_get: if has_flags {
            Some(fileattr_get::<T>)
        } else {
            None
        },
        fileattr_set: if has_flags {
            Some(fileattr_set::<T>)
        } else {
            None
        },
        ..usual
    }
}

/// Replaces the usual tables of a new inode.
///
/// # Safety
///
/// It is lendable, and no other task uses it.
#[inline(never)]
pub(crate) unsafe fn install_tables<T: Operations>(inode: &Inode<T>) {
    let file_operations: &'static _ = &const {
        file_operations {
            llseek: Some(llseek::<T>),
            read_iter: Some(read_iter::<T>),
            write_iter: Some(write_iter::<T>),
            mmap_prepare: Some(mmap_prepare::<T>),
            fallocate: Some(fallocate::<T>),
            check_flags: Some(check_flags::<T>),
            flush: Some(flush::<T>),
            release: Some(release::<T>),
            ..*file::operations::<T>()
        }
    };
    let operations: &'static inode_operations = match inode.kind() {
        bindings::S_IFREG => {
            &const {
                inode_operations {
                    fiemap: Some(fiemap::<T>),
                    ..wrap::<T>(*file::inode_operations::<T>())
                }
            }
        }
        bindings::S_IFDIR => {
            &const {
                inode_operations {
                    lookup: Some(lookup::<T>),
                    #[cfg(not(linux_7_2))]
                    create: Some(create::<T>),
                    #[cfg(linux_7_2)]
                    create: Some(create_in_7_2::<T>),
                    mkdir: Some(mkdir::<T>),
                    mknod: Some(mknod::<T>),
                    symlink: Some(symlink::<T>),
                    link: Some(link::<T>),
                    unlink: Some(unlink::<T>),
                    rmdir: Some(unlink::<T>),
                    rename: Some(rename::<T>),
                    fiemap: Some(fiemap::<T>),
                    ..wrap::<T>(*dir::operations::<T>())
                }
            }
        }
        bindings::S_IFLNK => &const { wrap::<T>(*attr::symlink_operations::<T>()) },
        _ => &const { wrap::<T>(*attr::special_operations::<T>()) },
    };
    // SAFETY: By the contract. The tables are static, and each suits its type of inode.
    unsafe {
        (*inode.raw()).i_op = operations;
        if inode.kind() == bindings::S_IFREG {
            (*inode.raw()).__bindgen_anon_3.i_fop = file_operations;
        }
    }
}
