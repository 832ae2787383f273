// SPDX-License-Identifier: GPL-2.0

//! A block device's persistent memory, addressed by offset.
//!
//! No reference to the memory is ever formed: users may have it mapped. Three things can go
//! wrong with an access, and each is a [`Fault`].
//!
//! **Removal.** The device's pages are pinned, so its driver cannot unmap them before
//! [`Dax::revoke`] has closed the door and waited for an RCU grace period. Stores and copies run
//! in RCU read sections. Loads of words need none: one that loses the race traps and fails.
//!
//! **Poison.** While the device has no known bad block, an access costs one comparison with the
//! *window*. Otherwise the window is shut, and the driver is asked about each page.

mod access;
mod arch;
mod iter;
mod layout;
#[cfg(recording)]
mod recording;

use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering};

use kernel::fs::File;
use kernel::page::PAGE_SIZE;
use kernel::prelude::*;
use kernel::sync::aref::ARef;
use kernel::sync::rcu;

pub use self::iter::{Destination, Source};
use self::layout::{Driver, Run};
use crate::{bindings, lock};

const PAGE: u64 = PAGE_SIZE as u64;

/// The size of a large mapping.
pub const HUGE_PAGE: u64 = bindings::KEXT_PMD_SIZE;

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
enum OnPoison {
    Fail,
    /// Goes ahead if the page is still mapped. A store neither trips on poison nor clears it.
    Proceed,
}

/// The count of bad blocks of a device that keeps no list of its own.
static NO_BAD_BLOCKS: AtomicI32 = AtomicI32::new(0);

/// The persistent memory of a mounted block device.
///
/// # Invariants
///
/// - `runs` cover the offsets below `size` in order, and `base` is the address of the first.
/// - `window` is zero or the length of the first run.
/// - The runs' memory and `bad_blocks` are valid throughout an RCU read section in which `window`
///   was seen not to be zero, or `gone` to be false.
pub struct Dax {
    window: AtomicU64,
    base: *mut u8,
    bad_blocks: *const AtomicI32,
    /// Whether any page may be bad.
    suspect: AtomicBool,
    gone: AtomicBool,
    synchronous: bool,
    allows_huge_pages: bool,
    size: u64,
    runs: KVVec<Run>,
    driver: Driver,
    block: *mut bindings::block_device,
    pins: lock::Mutex<KVec<layout::Pin>>,
    #[cfg(recording)]
    recording: recording::Recording,
    /// Keeps `block` open.
    _file: ARef<File>,
}

// SAFETY: The pointers are to memory and kernel objects that belong to no task.
unsafe impl Send for Dax {}
// SAFETY: The memory is touched only by atomic and volatile accesses, and by C.
unsafe impl Sync for Dax {}

impl Dax {
    /// Fails with `EOPNOTSUPP` if the device has no DAX.
    ///
    /// # Safety
    ///
    /// `file` is an open block device.
    pub(crate) unsafe fn open(file: *mut bindings::file) -> Result<Self> {
        static PINS: lock::Class = lock::Class::new(c"dax_pins");
        // SAFETY: By the contract. Nobody uses the position of a file that a mount has opened.
        let (block, file) = unsafe { (bindings::file_bdev(file), File::from_raw_file(file)) };
        // SAFETY: `block` is open.
        let (driver, bytes) = unsafe { (Driver::get(block), bindings::kext_bdev_nr_bytes(block)) };
        let (driver, size) = (driver.ok_or(EOPNOTSUPP)?, bytes - bytes % PAGE);
        let (runs, pins) = driver.survey(size)?;
        // Dirty pages of the block device must not land on top of our stores later.
        // SAFETY: `block` is open.
        kernel::error::to_result(unsafe { bindings::sync_blockdev(block) })?;
        // SAFETY: `block` is open. Its driver frees the list only after its pages are unpinned.
        let bad_blocks = unsafe { bindings::kext_bad_block_count(block) };
        let aligned = |run: &Run| (run.pfn as u64 * PAGE).wrapping_sub(run.start) % HUGE_PAGE == 0;
        let dax = Self {
            window: AtomicU64::new(0),
            base: runs.first().ok_or(EOPNOTSUPP)?.address,
            bad_blocks: match bad_blocks.is_null() {
                true => &raw const NO_BAD_BLOCKS,
                false => bad_blocks.cast(),
            },
            suspect: AtomicBool::new(true),
            gone: AtomicBool::new(false),
            // SAFETY: The driver's device is valid.
            synchronous: unsafe { bindings::dax_synchronous(driver.raw()) },
            allows_huge_pages: runs.iter().any(aligned),
            size,
            runs,
            driver,
            block,
            pins: lock::Mutex::new(&PINS, pins),
            #[cfg(recording)]
            recording: recording::Recording::new()?,
            _file: file.into(),
        };
        dax.rescan()?;
        Ok(dax)
    }

    /// The size in bytes, which is a number of whole pages.
    #[inline]
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Whether a fence makes stores durable. If not, that takes [`Self::flush_device`].
    #[inline]
    pub fn is_synchronous(&self) -> bool {
        self.synchronous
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
        let whole = |(frame, len)| frame as u64 * PAGE % HUGE_PAGE == 0 && len == HUGE_PAGE;
        self.frames(at, HUGE_PAGE).is_some_and(whole)
            && self.first_bad_page(at, HUGE_PAGE).is_none()
    }

    /// The NUMA node of the memory, if it has one.
    pub fn node(&self) -> Option<u16> {
        // SAFETY: `block` is open, and its disk's node never changes.
        u16::try_from(unsafe { (*(*self.block).bd_disk).node_id }).ok()
    }

    /// Asks the host of a device that is not synchronous to make all stores durable.
    pub fn flush_device(&self) -> Result {
        // SAFETY: `block` is open.
        kernel::error::to_result(unsafe { bindings::blkdev_issue_flush(self.block) })
    }

    /// Drops the block device's page cache, so that programs such as `blkid` see our stores.
    pub fn drop_block_cache(&self) {
        // SAFETY: `block` is open.
        unsafe { bindings::invalidate_bdev(self.block) };
    }

    /// Whether the memory belongs to other block devices, as with device-mapper. Such a device
    /// hears neither of their bad blocks nor of their removal, so it needs [`Self::rescan`].
    #[inline]
    pub(crate) fn is_stacked(&self) -> bool {
        ptr::eq(self.bad_blocks, &NO_BAD_BLOCKS)
    }

    /// Asks the driver about the whole device. Fails with `ENXIO` if some of it is being
    /// removed, and with `ESTALE` if some of it has been moved to other memory.
    pub(crate) fn rescan(&self) -> Result {
        let mut suspect = false;
        for run in &self.runs {
            self.driver.confirm(run)?;
            match self.driver.check(run.start, run.len) {
                Err(EHWPOISON) => suspect = true,
                other => other?,
            }
        }
        let section = rcu::read_lock();
        if !self.is_gone() {
            self.set_suspect(suspect, &section);
        }
        Ok(())
    }

    /// The caller has seen in `_section` that the device is not gone.
    fn set_suspect(&self, suspect: bool, _section: &rcu::Guard) {
        let first_run = self.runs.first().map_or(0, |run| run.len);
        let window = if suspect { 0 } else { first_run };
        if self.window.load(Ordering::Relaxed) != window {
            self.suspect.store(suspect, Ordering::Relaxed);
            self.window.store(window, Ordering::Relaxed);
        }
    }

    /// Runs `brief` if the offsets below `end` are at `base`, and no bad block is known at this
    /// moment. It runs with preemption off, the cheapest of RCU read sections.
    #[inline(always)]
    fn if_clear<R>(&self, end: u64, brief: impl FnOnce() -> R) -> Option<R> {
        // SAFETY: It is turned on again below.
        unsafe { bindings::kext_preempt_disable() };
        // `end` may be zero, and then says nothing about the window.
        let clear = end.wrapping_sub(1) < self.window.load(Ordering::Relaxed)
            // SAFETY: The window is open, so by the invariants the count is valid.
            && unsafe { &*self.bad_blocks }.load(Ordering::Relaxed) == 0;
        let result = clear.then(brief);
        // SAFETY: It was turned off above.
        unsafe { bindings::kext_preempt_enable() };
        result
    }

    /// Has loads of words take note of bad blocks that were reported since the last other access.
    ///
    /// Real poison makes such a load fail anyway, but by way of a machine check.
    #[inline]
    pub fn notice_bad_blocks(&self) {
        if self.if_clear(1, || ()).is_none() {
            let _ = self.locate_slowly(0, 1, OnPoison::Proceed, &rcu::read_lock());
        }
    }

    /// The run from `at`, for an access of `len` bytes that is long or outside the window. It
    /// is valid throughout `section`.
    #[cold]
    fn locate_slowly(
        &self,
        at: u64,
        len: u64,
        on_poison: OnPoison,
        section: &rcu::Guard,
    ) -> Result<Run, Fault> {
        let mut run = self.run_from(at, len)?;
        if self.is_gone() {
            return Err(Fault::Gone(at));
        }
        if !self.is_stacked() {
            // SAFETY: The device is not gone, so by the invariants the count is valid.
            let count = unsafe { &*self.bad_blocks }.load(Ordering::Relaxed);
            self.set_suspect(count != 0, section);
        }
        if self.suspect.load(Ordering::Relaxed) {
            let in_page = at % PAGE;
            run.len = PAGE - in_page;
            // A page that has raised a machine check is taken out of the kernel's mapping.
            // SAFETY: This is the address of a page of the device.
            let mapped = || unsafe { arch::load(run.address.wrapping_sub(in_page as usize)) };
            if self.is_known_bad(at) && (on_poison == OnPoison::Fail || mapped().is_none()) {
                return Err(Fault::Poison(at));
            }
        }
        Ok(run)
    }

    /// The run from `at`, if `len` bytes from there are inside the device.
    #[inline]
    fn run_from(&self, at: u64, len: u64) -> Result<Run, Fault> {
        let inside = at < self.size && len <= self.size - at;
        let index = match self.runs.len() {
            1 => 0,
            _ => self.runs.partition_point(|run| run.start + run.len <= at),
        };
        let run = self.runs.get(index).filter(|_| inside);
        run.map(|run| run.from(at)).ok_or(Fault::Range(at))
    }

    fn is_known_bad(&self, at: u64) -> bool {
        self.driver.check(at - at % PAGE, PAGE) == Err(EHWPOISON)
    }

    /// The offset of the first page in the range that is known to be bad.
    #[inline]
    pub fn first_bad_page(&self, at: u64, len: u64) -> Option<u64> {
        let end = at.saturating_add(len);
        if !self.is_stacked() && self.if_clear(end, || ()).is_some() {
            return None;
        }
        self.search_bad_pages(at - at % PAGE, end.min(self.size))
    }

    #[cold]
    fn search_bad_pages(&self, at: u64, end: u64) -> Option<u64> {
        if self.driver.check(at, end.saturating_sub(at)) != Err(EHWPOISON) {
            return None;
        }
        let mut pages = (at..end).step_by(PAGE_SIZE);
        pages.find(|&page| self.is_known_bad(page))
    }

    /// Clears the poison of each bad page that the range touches, and zeroes it. This may sleep.
    #[inline]
    pub fn clear_poison(&self, mut at: u64, len: u64) -> Result<(), Fault> {
        let end = at.saturating_add(len);
        while let Some(page) = self.first_bad_page(at, end.saturating_sub(at)) {
            // SAFETY: `first_bad_page` looks only inside the device.
            unsafe { self.driver.zero_page(page) }.map_err(|_| Fault::Poison(page))?;
            at = page + PAGE;
        }
        Ok(())
    }

    /// Makes every later access fail, and waits for those in progress.
    pub(crate) fn revoke(&self) {
        self.gone.store(true, Ordering::SeqCst);
        // After this nobody will open the window again.
        rcu::synchronize_rcu();
        self.window.store(0, Ordering::Relaxed);
        rcu::synchronize_rcu();
    }

    /// Lets the driver finish removing the memory.
    ///
    /// # Safety
    ///
    /// [`Self::revoke`] has returned, and no file has a page of the device mapped.
    pub(crate) unsafe fn unpin(&self) {
        self.pins.lock().clear();
    }

    /// What `fs/dax.c` knows the device by, and the block device's offset there.
    pub(crate) fn raw(&self) -> (*mut bindings::dax_device, u64) {
        (self.driver.raw(), self.driver.start)
    }

    /// The frame number of the page at `at`, and how many bytes are contiguous from there. `None`
    /// unless `len` bytes from there are inside the device.
    #[inline]
    pub(crate) fn frames(&self, at: u64, len: u64) -> Option<(usize, u64)> {
        let run = self.run_from(at, len).ok()?;
        Some((run.pfn, run.len.min(len)))
    }
}
