// SPDX-License-Identifier: GPL-2.0

//! Keeps two faults from mapping one page of the device into two places, as damage can ask them to.
//!
//! `fs/dax.c` notes a page's owner only after the file system has named the page. A *claim* is a
//! lock that covers the time from our look at the owner until then.

use kernel::prelude::*;
use kernel::sync::{new_mutex, Mutex};

use super::mapping::PAGE;
use super::{Inode, MappingOps};
use crate::bindings;
use crate::dax::HUGE_PAGE;

const PAGES: usize = (HUGE_PAGE / PAGE) as usize;

/// Each has a cache line to itself.
#[pin_data]
#[repr(align(64))]
pub(super) struct Claim {
    #[pin]
    pub(super) lock: Mutex<()>,
}

/// A mount's claims. The huge pages of memory share them in turn.
pub(super) struct Claims(Pin<KVBox<[Claim]>>);

impl Claims {
    /// A prime, so that CPUs whose pages lie at equal distances do not meet.
    const COUNT: usize = 251;

    pub(super) fn new() -> Result<Self> {
        let claim = |_| try_pin_init!(Claim { lock <- new_mutex!((), "dax_claim") });
        KVBox::pin_slice(claim, Self::COUNT, GFP_KERNEL).map(Self)
    }
}

/// Whether the `pages` from `frame` make one [`HUGE_PAGE`], of which no file has any part mapped.
///
/// # Safety
///
/// They are pages of a device that stays pinned meanwhile.
#[inline]
unsafe fn is_unmapped_huge_page(frame: usize, pages: u64) -> bool {
    if pages != PAGES as u64 || frame % PAGES != 0 {
        return false;
    }
    // SAFETY: By the contract. The `struct page`s of a huge page lie in a row, and the head of
    // every folio that overlaps it is among them. The loads are those of `READ_ONCE`.
    unsafe {
        let first = bindings::kext_pfn_mapping_field(frame);
        let owner = |index| first.byte_add(index * size_of::<bindings::page>());
        (0..PAGES).fold(0, |seen, index| seen | owner(index).read_volatile().addr()) == 0
    }
}

impl<T: MappingOps> Inode<T> {
    /// Claims the `pages` from `frame`, which lie at `at` on the device, for this file's pages from
    /// `page`. Fails if another place has one of them mapped. The caller must unlock the result.
    ///
    /// # Safety
    ///
    /// They are pages of the device, and the caller is a fault, which a removal waits for.
    #[inline]
    pub(super) unsafe fn claim(
        &self,
        page: u64,
        (at, frame): (u64, usize),
        pages: u64,
    ) -> Result<&Claim> {
        let claims = &self.sb().info().claims.0;
        let claim = claims.get(frame / PAGES % Claims::COUNT).ok_or(EIO)?;
        let locked = claim.lock.lock();
        let is_shared = |&step: &u64| {
            let mut index = 0;
            // SAFETY: By the contract.
            let owner = unsafe { bindings::kext_pfn_mapping(frame + step as usize, &mut index) };
            !owner.is_null() && (owner, index as u64) != (self.mapping(), page + step)
        };
        // SAFETY: By the contract.
        if !unsafe { is_unmapped_huge_page(frame, pages) } {
            if let Some(step) = (0..pages).find(is_shared) {
                drop(locked);
                return Err(T::page_is_shared(self, at + step * PAGE));
            }
        }
        core::mem::forget(locked);
        Ok(claim)
    }
}
