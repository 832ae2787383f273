// SPDX-License-Identifier: GPL-2.0

//! Which inodes are mapped, for the sake of a device that moves or is removed.

use crate::prelude::*;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use kernel::cpu::CpuId;

/// Which of a mount's counts an inode is in, for all its life. It is that of the CPU that brought
/// the inode into memory, so that threads which open and map their own files share none.
#[derive(Clone, Copy)]
pub(crate) struct Stripe(u8);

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
pub(crate) struct Count(pub(crate) AtomicUsize);

/// A mount's part in the removal of its device.
pub(crate) struct Removal {
    pub(crate) mapped_inodes: KBox<[Count; Stripe::COUNT]>,
    /// How often an inode has been added to those. Only a stacked device counts.
    pub(crate) first_mappings: AtomicUsize,
}

impl Removal {
    pub(crate) fn new() -> Result<Self> {
        let counts = pin_init::init_array_from_fn(|_| Count(AtomicUsize::new(0)));
        Ok(Self {
            mapped_inodes: KBox::init(counts, GFP_KERNEL)?,
            first_mappings: AtomicUsize::new(0),
        })
    }

    /// No fewer than the inodes that may have entries for the device's pages.
    pub(crate) fn all_mapped_inodes(&self) -> usize {
        let counts = self.mapped_inodes.iter();
        counts.map(|count| count.0.load(Ordering::SeqCst)).sum()
    }

    /// The inodes of `stripe` that may have entries for the device's pages.
    #[inline]
    pub(crate) fn mapped_inodes(&self, stripe: Stripe) -> &AtomicUsize {
        &self.mapped_inodes[usize::from(stripe.0) % Stripe::COUNT].0
    }
}

/// What has happened to a file's mappings.
#[derive(Default)]
pub(crate) struct MappingState {
    /// It has been mapped, so it may have entries, and is counted in `mapped_inodes`.
    pub(crate) mapped: AtomicBool,
    pub(crate) stripe: Stripe,
    /// How often the device had moved when the oldest entry was made.
    pub(crate) moves: AtomicU32,
    /// A fault may have mapped the zero page for a hole.
    pub(crate) shows_holes: AtomicBool,
    /// A fault may have mapped a copy of the last page.
    pub(crate) shows_copy: AtomicBool,
    /// A fault may have mapped a page that other files map too.
    pub(crate) shows_shared: AtomicBool,
}

impl MappingState {
    #[inline]
    pub(crate) fn is_mapped(&self) -> bool {
        self.mapped.load(Ordering::SeqCst)
    }
}
