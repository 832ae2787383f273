// SPDX-License-Identifier: GPL-2.0

//! Letting go of a device that is removed while it is mounted.
//!
//! The driver waits for our pins. We drop them once no access is in progress, and no file has an
//! entry for one of the device's pages, whose `struct page` vanishes with the device.

use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering};

use kernel::container_of;
use kernel::cpu::CpuId;
use kernel::prelude::*;

use super::{FileSystem, Inode, SuperBlock};
use crate::bindings;

/// Which of a mount's counts an inode is in, for all its life. It is that of the CPU that brought
/// the inode into memory, so that threads which open and map their own files share none.
#[derive(Clone, Copy)]
pub(super) struct Stripe(u8);

impl Stripe {
    const COUNT: usize = 64;
}

impl Default for Stripe {
    #[inline]
    fn default() -> Self {
        Self((CpuId::current().as_u32() as usize % Self::COUNT) as u8)
    }
}

#[repr(align(64))]
struct Count(AtomicUsize);

/// A mount's part in the removal of its device.
pub(super) struct Removal {
    mapped_inodes: KBox<[Count; Stripe::COUNT]>,
    /// How often an inode has been added to those. Only a stacked device counts.
    pub(super) first_mappings: AtomicUsize,
}

impl Removal {
    pub(super) fn new() -> Result<Self> {
        let counts = pin_init::init_array_from_fn(|_| Count(AtomicUsize::new(0)));
        Ok(Self {
            mapped_inodes: KBox::init(counts, GFP_KERNEL)?,
            first_mappings: AtomicUsize::new(0),
        })
    }

    /// No fewer than the inodes that may have entries for the device's pages.
    pub(super) fn all_mapped_inodes(&self) -> usize {
        let counts = self.mapped_inodes.iter();
        counts.map(|count| count.0.load(Ordering::SeqCst)).sum()
    }

    /// The inodes of `stripe` that may have entries for the device's pages.
    #[inline]
    pub(super) fn mapped_inodes(&self, stripe: Stripe) -> &AtomicUsize {
        &self.mapped_inodes[usize::from(stripe.0) % Stripe::COUNT].0
    }
}

/// # Safety
///
/// `raw` is a [`SuperBlock<T>`], and the caller holds its `s_umount`.
pub(super) unsafe extern "C" fn shutdown<T: FileSystem>(raw: *mut bindings::super_block) {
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
pub(super) unsafe fn each_mapped_file<T: FileSystem>(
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
