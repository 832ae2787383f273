// SPDX-License-Identifier: GPL-2.0

//! Keeps two faults from mapping one page of the device into two places, as damage can ask them to.
//!
//! `fs/dax.c` notes a page's owner only after the file system has named the page. A *claim* is a
//! lock that covers the time from our look at the owner until then.

use crate::dax::{HUGE_PAGE, PAGE};
use crate::{bindings, prelude::*};
use kernel::sync::{new_mutex, Mutex};

pub(crate) const PAGES: usize = (HUGE_PAGE / PAGE) as usize;

/// Each has a cache line to itself.
#[pin_data]
#[repr(align(64))]
pub(crate) struct Claim {
    #[pin]
    pub(crate) lock: Mutex<()>,
}

/// A mount's claims. The huge pages of memory share them in turn.
pub(crate) struct Claims(pub(crate) Pin<KVBox<[Claim]>>);

impl Claims {
    /// A prime, so that CPUs whose pages lie at equal distances do not meet.
    pub(crate) const COUNT: usize = 251;

    pub(crate) fn new() -> Result<Self> {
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
pub(crate) unsafe fn is_unmapped_huge_page(frame: usize, pages: u64) -> bool {
    if pages != PAGES as u64 || frame % PAGES != 0 {
        return false;
    }
    // SAFETY: By the contract. The `struct page`s of a huge page lie in a row, and the head of
    // every folio that overlaps it is among them. The loads are those of `READ_ONCE`.
    unsafe {
        let first = bindings::kext_pfn_mapping_field(frame);
        let owner = |index| first.byte_add(size_of::<bindings::page>().wrapping_mul(index));
        (0..PAGES).fold(0, |seen, index| seen | owner(index).read_volatile().addr()) == 0
    }
}
