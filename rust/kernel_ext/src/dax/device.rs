// SPDX-License-Identifier: GPL-2.0

//! An open device: what is known of it, and where its pages are.

use super::layout::{Driver, Layout, Pins, HUGE_PAGE, PAGE};
use super::{
    addresses::{Addresses, Tables},
    arch,
    block::Block,
    view::View,
};
use crate::{bindings, prelude::*, published::Published, thread::Doorbell};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use kernel::sync::{rcu, Arc, Mutex};
use kernel::{fs::File, sync::aref::ARef};

/// A value that the clock never has.
pub(super) const NEVER: u64 = u64::MAX;

/// Why an access failed, and at which offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The range is not inside the device, or is not aligned as the method asks.
    Range(u64),
    /// The memory is poisoned.
    Poison(u64),
    /// The device has been removed.
    Gone(u64),
}

/// What an access does about a page that is known to be bad.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnPoison {
    Fail,
    /// Goes ahead if the page is still mapped. A store neither trips on poison nor clears it.
    Proceed,
}

/// The persistent memory of an open device.
///
/// # Invariants
///
/// The memory that `addresses` or `layout` names, and `clock`, are valid throughout an RCU read
/// section in which `addresses` gave an answer, `loads_until` was not [`NEVER`], or `gone` was
/// false. They are also valid while `upkeep` is held and `gone` is false.
pub struct Dax {
    pub(super) addresses: Addresses,
    /// Changes whenever what is known of the device may have gone stale: with the list of bad
    /// blocks or, as a stacked device reports nothing, with each tick.
    pub(super) clock: *const AtomicU32,
    /// The values of `clock` that loads and stores may go ahead at.
    pub(super) loads_until: AtomicU64,
    pub(super) stores_until: AtomicU64,
    /// How often the device has moved to other memory.
    pub(super) moves: AtomicU32,
    pub(super) gone: AtomicBool,
    pub(super) flush_failed: AtomicBool,
    pub(super) stacked: bool,
    pub(super) synchronous: bool,
    pub(super) has_flush_hints: bool,
    pub(super) allows_huge_pages: bool,
    /// It only rises, under `upkeep` and after `layout` has grown.
    pub(super) size: AtomicU64,
    pub(super) layout: Published<Arc<Layout>>,
    pub(super) driver: Driver,
    /// `None` for a character device, which has no requests and no cache.
    pub(super) block: Option<Block>,
    pub(super) node: Option<u16>,
    pub(super) upkeep: Pin<KBox<Mutex<Upkeep>>>,
    /// A host reports a failure to one flush alone, so the next must not overtake it.
    pub(super) flushing: Pin<KBox<Mutex<()>>>,
    /// Wakes the thread that looks after a stacked device.
    pub(crate) watcher: Arc<Doorbell>,
    #[cfg(recording)]
    pub(super) recording: Arc<super::recording::Recording>,
    pub(super) view: Option<View>,
    /// Keeps a block device open. A character device must not stay so: binding its driver again
    /// resets the count that the file has on it.
    pub(super) _file: Option<ARef<File>>,
}

// SAFETY: The pointers are to memory and kernel objects that belong to no task.
unsafe impl Send for Dax {}
// SAFETY: The memory is touched only by atomic and volatile accesses, and by C.
unsafe impl Sync for Dax {}

impl Dax {
    /// The size in bytes, which is a number of whole pages.
    #[inline]
    pub fn size(&self) -> u64 {
        self.size.load(Ordering::Acquire)
    }

    /// Whether stores that have been fenced are durable only after [`Self::flush_device`]: on
    /// virtio-pmem, and on an NVDIMM with flush hints.
    #[inline]
    pub fn holds_stores_back(&self) -> bool {
        !self.synchronous || self.has_flush_hints
    }

    /// Whether the memory belongs to other block devices, as with device-mapper. Such a device
    /// reports neither their bad blocks, nor their removal, nor its own moves. Only after
    /// [`Self::flush_device`] are stores sure to move with it.
    #[inline]
    pub fn is_stacked(&self) -> bool {
        self.stacked
    }

    /// Whether the device has been removed.
    #[inline]
    pub fn is_gone(&self) -> bool {
        self.gone.load(Ordering::SeqCst)
    }

    /// Whether the device starts on a boundary of [`HUGE_PAGE`] in physical memory.
    #[inline]
    pub fn allows_huge_pages(&self) -> bool {
        self.allows_huge_pages
    }

    /// Whether the [`HUGE_PAGE`] bytes from `at` can be mapped as one.
    pub fn is_huge_page(&self, at: u64) -> bool {
        let whole = |(frame, len)| frame as u64 % (HUGE_PAGE / PAGE) == 0 && len == HUGE_PAGE;
        self.frames(at, HUGE_PAGE).is_some_and(whole)
            && self.first_bad_page(at, HUGE_PAGE).is_none()
    }

    /// The NUMA node of the memory, if it has one.
    pub fn node(&self) -> Option<u16> {
        self.node
    }

    /// Drops the block device's page cache, so that programs such as `dd` see our stores.
    pub fn drop_block_cache(&self) {
        if let Some(block) = self.block {
            block.drop_cache();
        }
    }

    /// The address of `at` and how many of `len` bytes are contiguous from there, for an access
    /// that is long or is near a bad page. They are valid throughout `section`.
    #[cold]
    pub(super) fn locate_slowly(
        &self,
        (at, len): (u64, u64),
        on_poison: OnPoison,
        section: &rcu::Guard,
    ) -> Result<(*mut u8, u64), Fault> {
        let size = self.size();
        if at >= size || len > size.wrapping_sub(at) {
            return Err(Fault::Range(at));
        }
        if let Some(sound) = self.addresses.stretch(at) {
            return Ok(sound);
        }
        if self.is_gone() {
            return Err(Fault::Gone(at));
        }
        let run = self.layout.read(section.into()).run_from(at);
        let (address, in_page) = (run.ok_or(Fault::Range(at))?.address, at % PAGE);
        // A page that has raised a machine check is taken out of the kernel's mapping.
        // SAFETY: This is the address of a page of the device.
        let mapped = || unsafe { arch::load(address.wrapping_sub(in_page as usize)) };
        let is_bad = self.driver.has_poison(at & !(PAGE - 1), PAGE);
        if is_bad && (on_poison == OnPoison::Fail || mapped().is_none()) {
            return Err(Fault::Poison(at));
        }
        Ok((address, PAGE.wrapping_sub(in_page)))
    }

    /// The offset of the first page in the range that is known to be bad.
    #[inline]
    pub fn first_bad_page(&self, at: u64, len: u64) -> Option<u64> {
        if len == 0 || !self.stacked && self.addresses.of(at, len).is_some() {
            return None;
        }
        self.find_bad_page(at, len)
    }

    #[cold]
    fn find_bad_page(&self, at: u64, len: u64) -> Option<u64> {
        if let Some(view) = &self.view {
            return view.first_bad_page(at, len);
        }
        let end = at.saturating_add(len).min(self.size());
        self.driver.first_bad_page(at & !(PAGE - 1), end)
    }

    /// Clears the poison of each bad page that the range touches, and zeroes it. This may sleep.
    #[inline]
    pub fn clear_poison(&self, mut at: u64, len: u64) -> Result<(), Fault> {
        let end = at.saturating_add(len);
        while let Some(page) = self.first_bad_page(at, end.saturating_sub(at)) {
            match &self.view {
                Some(view) => view.clear_poison(page)?,
                // SAFETY: `first_bad_page` looks only inside the device.
                None => unsafe { self.driver.zero_page(page) }.map_err(|_| Fault::Poison(page))?,
            }
            at = page.saturating_add(PAGE);
        }
        Ok(())
    }

    /// What `fs/dax.c` knows the device by, and the block device's offset there.
    pub(crate) fn raw(&self) -> (*mut bindings::dax_device, u64) {
        (self.driver.raw(), self.driver.start)
    }

    /// The frame number of the page at `at`, and how many bytes are contiguous from there. `None`
    /// unless `len` bytes from there are inside the device.
    #[inline]
    pub(crate) fn frames(&self, at: u64, len: u64) -> Option<(usize, u64)> {
        if let Some(frame) = self.addresses.frame_in_window(at, len) {
            return Some((frame, len));
        }
        let section = rcu::read_lock();
        let run = self.layout.read((&section).into()).run_from(at)?;
        (len <= self.size().saturating_sub(at)).then_some((run.pfn, run.len.min(len)))
    }
}

pub(super) struct Upkeep {
    pub(super) layout: Arc<Layout>,
    pub(super) tables: Tables,
    pub(super) pins: Pins,
    /// Those of memory that the device has left, and that files may still have mapped.
    pub(super) old_pins: Pins,
    pub(super) has_poison: bool,
    /// How often stores have been let in, and how often they had been at the last confirmation.
    pub(super) admitted: u64,
    pub(super) confirmed: u64,
    /// `confirmed`, when every run was last seen in its place.
    pub(super) inspected: u64,
}

impl Upkeep {
    pub(super) fn new(layout: Arc<Layout>, pins: Pins) -> Self {
        Self {
            layout,
            tables: Tables::default(),
            pins,
            old_pins: Pins::new(),
            has_poison: false,
            admitted: 0,
            confirmed: 0,
            inspected: 0,
        }
    }
}
