// SPDX-License-Identifier: GPL-2.0

//! `mmap` and its page faults.

use super::mapping::{iomap_operations, NEEDS_COPY};
use crate::dax::{Destination, PAGE};
use crate::fs::objects::file_system::Inode;
use crate::fs::operations::{FileOps, MappingOps, Purpose};
use crate::fs::values::abi::status;
use crate::{bindings, prelude::*, task};
use core::sync::atomic::Ordering;
use kernel::page::{Page, PAGE_SIZE};
use kernel::{iov::IovIterDest, time::delay::fsleep, time::Delta};

const SIGBUS: bindings::vm_fault_t = bindings::vm_fault_reason_VM_FAULT_SIGBUS;

/// How long a fault waits for I/O to let go of memory that the device has left. The I/O may be the
/// faulting task's own.
const MOVE_MILLIS: u32 = 1000;

impl<T: MappingOps + FileOps> Inode<T> {
    /// Tells whether the file has no entry for memory that a stacked device has left.
    #[cold]
    fn keeps_up_with_moves(&self) -> bool {
        self.sb().info().dax.refresh();
        (0..MOVE_MILLIS).any(|_| {
            let has_followed = !self.lags_behind_a_move() || self.follow_move().is_ok();
            if !has_followed {
                fsleep(Delta::from_millis(1));
            }
            has_followed
        })
    }

    #[inline]
    fn unmap_copies(&self) {
        if self.state().shows_copy.load(Ordering::SeqCst) {
            let _locked = self.exclude_faults();
            self.state().shows_copy.store(false, Ordering::SeqCst);
            // SAFETY: The mapping is valid.
            unsafe { bindings::unmap_mapping_pages(self.mapping(), 0, 0, false) };
        }
    }

    /// Gives it its own pages for a write fault of `order` at page `index`, or says how that ends.
    #[cold]
    fn unshare_for_fault(&self, index: u64, order: c_uint) -> Option<bindings::vm_fault_t> {
        let len = PAGE.wrapping_shl(order);
        let start = index.saturating_mul(PAGE) & len.wrapping_neg();
        let (_, error) = self
            .unshare(start..start.saturating_add(len).min(self.size()), true)
            .err()?;
        Some(match error {
            _ if order != 0 => bindings::vm_fault_reason_VM_FAULT_FALLBACK,
            // The fault comes again, after the signal unless it is the kernel's own.
            ERESTARTSYS if task::may_continue() => {
                fsleep(Delta::from_millis(1));
                bindings::vm_fault_reason_VM_FAULT_NOPAGE
            }
            ENOMEM => bindings::vm_fault_reason_VM_FAULT_OOM,
            _ => SIGBUS,
        })
    }

    /// Tries to make page `index` fit to be mapped itself, without waiting for a freeze.
    #[cold]
    fn avoids_a_copy(&self, index: u64) -> bool {
        let sb = self.sb().raw();
        // SAFETY: The superblock outlives the inode, and the write ends only if it began.
        unsafe {
            bindings::kext_sb_start_pagefault_trylock(sb) && {
                let extent = T::extent(self, index, 1, Purpose::Write);
                self.count_blocks();
                bindings::kext_sb_end_pagefault(sb);
                matches!(extent, Ok(Some(_)))
            }
        }
    }

    /// Answers a fault with a page of DRAM that holds what a read gives, and then zeros.
    ///
    /// # Safety
    ///
    /// `fault` is a fault in progress on this file, which does not write to a shared mapping.
    #[cold]
    unsafe fn map_copy(&self, fault: *mut bindings::vm_fault) -> Result<bindings::vm_fault_t> {
        // SAFETY: By the contract.
        let (index, is_shared) = unsafe {
            (
                (*fault).__bindgen_anon_1.pgoff as u64,
                bindings::kext_is_shared(fault),
            )
        };
        // A copy belongs to no file, so a futex in it cannot be shared.
        if is_shared && self.avoids_a_copy(index) {
            return Ok(bindings::vm_fault_reason_VM_FAULT_NOPAGE);
        }
        self.state().shows_holes.store(true, Ordering::SeqCst);
        self.state().shows_copy.store(true, Ordering::SeqCst);
        // A store may have just missed the flag, and would not unmap the copy.
        if !matches!(T::extent(self, index, 1, Purpose::Read), Ok(None)) {
            return Ok(bindings::vm_fault_reason_VM_FAULT_NOPAGE);
        }
        let page = Page::alloc_page(GFP_KERNEL_ACCOUNT | __GFP_ZERO)?;
        let vector = bindings::bio_vec {
            bv_page: page.as_ptr(),
            bv_len: PAGE_SIZE as u32,
            bv_offset: 0,
        };
        let mut buffers = bindings::iov_iter::default();
        // SAFETY: The page and its vector outlive the iterator. By the contract the page may be
        // mapped for reading, which takes a count of its own.
        unsafe {
            bindings::iov_iter_bvec(&mut buffers, bindings::ITER_DEST, &vector, 1, PAGE_SIZE);
            let position = index.saturating_mul(PAGE);
            let mut to = Destination(IovIterDest::from_raw(&mut buffers));
            // Before the read, since the file may grow.
            let expected = self.size().saturating_sub(position).min(PAGE);
            if (T::read(self, position, &mut to)? as u64) < expected {
                return Err(EIO);
            }
            Ok(bindings::vmf_insert_page_mkwrite(
                fault,
                page.as_ptr(),
                false,
            ))
        }
    }
}

/// # Safety
///
/// Called as `huge_fault`.
#[inline(always)]
pub(super) unsafe extern "C" fn huge_fault<T: MappingOps + FileOps>(
    fault: *mut bindings::vm_fault,
    order: c_uint,
) -> bindings::vm_fault_t {
    // SAFETY: By the contract. The locks are those that `dax_iomap_fault` asks for. While the
    // device is not gone, the inode is counted as mapped, and a removal waits for its lock.
    unsafe {
        let file = (*(*fault).__bindgen_anon_1.vma).vm_file;
        let inode = Inode::<T>::of_file(file);
        let (sb, dax) = (inode.sb().raw(), &inode.sb().info().dax);
        if order != 0 && !dax.allows_huge_pages() {
            return bindings::vm_fault_reason_VM_FAULT_FALLBACK;
        }
        let writes = (*fault).flags & bindings::fault_flag_FAULT_FLAG_WRITE != 0
            && bindings::kext_is_shared_write(fault);
        if writes {
            // Before the times move. The check under the lock is for a flag that is being set.
            if inode.is_immutable() {
                return SIGBUS;
            }
            bindings::kext_sb_start_pagefault(sb);
            bindings::file_update_time(file);
            inode.unmap_copies();
            if T::shares(inode) {
                if let Some(refusal) =
                    inode.unshare_for_fault((*fault).__bindgen_anon_1.pgoff as u64, order)
                {
                    bindings::kext_sb_end_pagefault(sb);
                    return refusal;
                }
            }
        }
        let is_stuck = dax.is_stacked() && !inode.keeps_up_with_moves();
        bindings::down_read(inode.invalidate_lock());
        let (mut frame, mut error, operations) = (0, 0, iomap_operations::<T, true>());
        let mut result = match is_stuck || dax.is_gone() || writes && inode.is_immutable() {
            true => SIGBUS,
            false => bindings::dax_iomap_fault(fault, order, &mut frame, &mut error, operations),
        };
        if result == SIGBUS && dax.is_stacked() && !is_stuck {
            dax.look_for_a_move(false);
            if inode.lags_behind_a_move() && !dax.is_gone() {
                // It moved during this fault, which starts again.
                result = bindings::vm_fault_reason_VM_FAULT_NOPAGE;
            }
        }
        if error == NEEDS_COPY.to_errno() && writes {
            // A copy may be mapped here, which goes below, or the page has just been cloned. The fault starts again.
            result = bindings::vm_fault_reason_VM_FAULT_NOPAGE;
        } else if error == NEEDS_COPY.to_errno() {
            result = inode.map_copy(fault).unwrap_or_else(|error| match error {
                ENOMEM => bindings::vm_fault_reason_VM_FAULT_OOM,
                _ => SIGBUS,
            });
        }
        if result & bindings::vm_fault_reason_VM_FAULT_NEEDDSYNC != 0 {
            result = bindings::dax_finish_sync_fault(fault, order, frame);
            // That marks only the entry, and `sync` looks at dirty inodes alone.
            bindings::__mark_inode_dirty(inode.raw(), bindings::KEXT_I_DIRTY_PAGES);
        }
        bindings::up_read(inode.invalidate_lock());
        if writes {
            // Another fault may have made a copy before this one gave the data a page.
            inode.unmap_copies();
            inode.count_blocks();
            bindings::kext_sb_end_pagefault(sb);
        }
        result
    }
}

/// # Safety
///
/// Called as `fault`, `page_mkwrite` or `pfn_mkwrite`.
unsafe extern "C" fn fault<T: MappingOps + FileOps>(
    fault: *mut bindings::vm_fault,
) -> bindings::vm_fault_t {
    // SAFETY: By the contract.
    unsafe { huge_fault::<T>(fault, 0) }
}

/// # Safety
///
/// Called as `mmap_prepare`.
pub(crate) unsafe extern "C" fn prepare<T: MappingOps + FileOps>(
    area: *mut bindings::vm_area_desc,
) -> c_int {
    let operations: &'static _ = &const {
        bindings::vm_operations_struct {
            fault: Some(fault::<T>),
            huge_fault: Some(huge_fault::<T>),
            page_mkwrite: Some(fault::<T>),
            pfn_mkwrite: Some(fault::<T>),
            ..pin_init::zeroed()
        }
    };
    // SAFETY: By the contract.
    unsafe { prepare_with::<T>(area, operations) }
}

/// # Safety
///
/// Called from `mmap_prepare`, with a table whose faults come to [`huge_fault`].
#[inline]
pub(super) unsafe fn prepare_with<T: MappingOps + FileOps>(
    area: *mut bindings::vm_area_desc,
    operations: &'static bindings::vm_operations_struct,
) -> c_int {
    // SAFETY: By the contract.
    status(|| unsafe {
        let inode = Inode::<T>::of_file((*area).file);
        inode.fs().may_open()?;
        if !bindings::kext_daxdev_mapping_supported(area, inode.sb().info().dax.raw().0) {
            return Err(EOPNOTSUPP);
        }
        if !inode.is_mapped() {
            inode.set_mapped(true);
        }
        bindings::kext_file_accessed((*area).file);
        (*area).vm_ops = operations;
        bindings::kext_vma_desc_set_hugepage(area);
        Ok(())
    })
}
