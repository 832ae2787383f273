// SPDX-License-Identifier: GPL-2.0

//! What the block layer does for a device with DAX.

use super::layout::PAGE;
use crate::{bindings, prelude::*, task};
use core::sync::atomic::AtomicU32;
use kernel::{error::to_result, page::PAGE_SIZE};

/// # Invariants
///
/// The device is open. Only a [`Dax`], which holds its file, keeps one of these.
#[derive(Clone, Copy)]
pub(super) struct Block(pub(super) *mut bindings::block_device);

impl Block {
    /// The driver frees its list of bad blocks only after its pages are unpinned.
    fn bad_block_sequence(self) -> *const u32 {
        // SAFETY: By the invariant.
        unsafe { bindings::kext_bad_block_sequence(self.0) }
    }

    pub(super) fn is_stacked(self) -> bool {
        self.bad_block_sequence().is_null()
    }

    /// See [`Dax::clock`].
    pub(super) fn clock(self) -> *const AtomicU32 {
        match self.is_stacked() {
            // SAFETY: No preconditions.
            true => unsafe { bindings::kext_ticks() }.cast(),
            false => self.bad_block_sequence().cast(),
        }
    }

    /// The driver offers FUA for just those NVDIMMs.
    pub(super) fn has_flush_hints(self) -> bool {
        // SAFETY: By the invariant.
        unsafe { bindings::kext_bdev_fua(self.0) }
    }

    /// The bytes of the whole pages that it has now.
    pub(super) fn size(self) -> u64 {
        // SAFETY: By the invariant.
        unsafe { bindings::kext_bdev_nr_bytes(self.0) & !(PAGE - 1) }
    }

    pub(super) fn node(self) -> Option<u16> {
        // SAFETY: By the invariant. A disk's node never changes.
        u16::try_from(unsafe { (*(*self.0).bd_disk).node_id }).ok()
    }

    pub(super) fn flush(self) -> Result {
        // SAFETY: By the invariant.
        task::with_enough_memory(|| to_result(unsafe { bindings::blkdev_issue_flush(self.0) }))
    }

    /// Reads a block in the page of `at`, only to wait as a request does.
    pub(super) fn read_to_wait(self, at: u64) {
        let Ok(mut page) =
            task::without_fs_reclaim(|| KVec::<u8>::with_capacity(PAGE_SIZE, GFP_KERNEL))
        else {
            return;
        };
        let sector = (at & !(PAGE - 1)) >> bindings::SECTOR_SHIFT;
        // SAFETY: By the invariant the queue is valid. The buffer comes from `kmalloc` and has room
        // for a page.
        unsafe {
            let (into, read) = (page.as_mut_ptr().cast(), bindings::req_op_REQ_OP_READ);
            let block_size = (&raw const (*(*self.0).bd_queue).limits.logical_block_size)
                .read_volatile() as usize;
            bindings::bdev_rw_virt(self.0, sector, into, block_size.min(PAGE_SIZE), read);
        }
    }

    pub(super) fn drop_cache(self) {
        // SAFETY: By the invariant.
        unsafe { bindings::kext_drop_block_cache(self.0) };
    }
}
