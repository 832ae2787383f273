// SPDX-License-Identifier: GPL-2.0

//! Letting go of a device that is removed while it is mounted.
//!
//! The driver waits for our pins. We drop them once no access is in progress, and no file has an
//! entry for one of the device's pages, whose `struct page` vanishes with the device.

use crate::bindings;
use crate::fs::objects::file_system::{FileSystem, Inode, SuperBlock};
use core::{ptr, sync::atomic::Ordering};
use kernel::container_of;

/// # Safety
///
/// `raw` is a [`SuperBlock<T>`], and the caller holds its `s_umount`.
pub(crate) unsafe extern "C" fn shutdown<T: FileSystem>(raw: *mut bindings::super_block) {
    // SAFETY: By the contract.
    let sb = unsafe { SuperBlock::<T>::from_raw(raw) };
    let info = sb.info();
    info.dax.revoke();
    info.fs.shut_down();
    // An inode that is being evicted is off the list, but still counted.
    for count in info.removal.mapped_inodes.iter() {
        while count.0.load(Ordering::SeqCst) != 0 {
            // SAFETY: By the contract. `msleep` has no preconditions.
            unsafe {
                each_mapped_file(sb, Inode::unmap_for_good);
                bindings::msleep(1);
            }
        }
    }
    // SAFETY: No inode has an entry, and faults make none now that the device is gone.
    unsafe { info.dax.unpin() };
}

/// Calls `visit` with each file that has been mapped, unless it is being evicted. On a frozen
/// device it leaves out those with no name, whose last count would wait for the thaw.
///
/// # Safety
///
/// The caller holds `s_umount`.
pub(crate) unsafe fn each_mapped_file<T: FileSystem>(
    sb: &SuperBlock<T>,
    mut visit: impl FnMut(&Inode<T>),
) {
    let mut held = ptr::null_mut();
    // SAFETY: The list is walked under its lock. While that is dropped, our count keeps the
    // current inode on the list. An inode that has been mapped is an `Inode<T>`, and the caller
    // keeps an unmount from finding it busy.
    unsafe {
        let head = &raw mut (*sb.raw()).s_inodes;
        let lock = &raw mut (*sb.raw()).s_inode_list_lock;
        let is_frozen = (*sb.raw()).s_writers.frozen != 0 && !sb.info().dax.is_gone();
        bindings::spin_lock(lock);
        let mut link = (*head).next;
        while link != head {
            let raw = container_of!(link, bindings::inode, i_sb_list);
            if Inode::<T>::mapping_state(raw).is_mapped()
                && !(is_frozen && Inode::<T>::from_raw(raw).links() == 0)
                && !bindings::igrab(raw).is_null()
            {
                bindings::spin_unlock(lock);
                bindings::iput(core::mem::replace(&mut held, raw));
                visit(Inode::from_raw(raw));
                bindings::spin_lock(lock);
            }
            link = (*link).next;
        }
        bindings::spin_unlock(lock);
        bindings::iput(held);
    }
}
