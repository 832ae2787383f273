// SPDX-License-Identifier: GPL-2.0

//! Where a device's pages lie in the kernel's address space, and the pins that keep them there.

use super::arch::{self, WORD};
use crate::{bindings, prelude::*, task, versions};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering};
use kernel::page::{PAGE_SHIFT, PAGE_SIZE};
use kernel::{error::to_result, fs::File, sync::Arc};

pub(crate) const PAGE: u64 = PAGE_SIZE as u64;

/// The size of a large mapping.
pub const HUGE_PAGE: u64 = bindings::KEXT_PMD_SIZE;

/// What the holder of a character device is told of failures through.
pub(crate) type Notify = bindings::dax_holder_operations;

/// The most pages that the driver is asked about at once. Its count of sectors wraps at 2 TiB.
const PAGES_AT_ONCE: usize = 1 << (40 - PAGE_SHIFT);

/// The mode in which the driver refuses a range that has a bad page.
const IF_SOUND: bindings::dax_access_mode = bindings::dax_access_mode_DAX_ACCESS;
/// The mode in which the driver answers for bad pages too.
const EVEN_IF_POISONED: bindings::dax_access_mode = bindings::dax_access_mode_DAX_RECOVERY_WRITE;

/// A part of the device that is contiguous in memory.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// Its offset on the device.
    pub(super) start: u64,
    /// Its bytes, in whole pages.
    pub(super) len: u64,
    pub(super) address: *mut u8,
    pub(super) pfn: usize,
}

// SAFETY: The address is only a number here. Whoever uses it must know that it is pinned.
unsafe impl Send for Run {}
// SAFETY: As above.
unsafe impl Sync for Run {}

/// The most devices that a stripe is recognised over.
const MOST_LEGS: usize = 64;

/// Where a whole device lies.
pub(super) struct Layout {
    /// In order, and with no gap.
    runs: KVVec<Run>,
    landmarks: KVVec<Run>,
}

impl Layout {
    fn new(runs: KVVec<Run>) -> Result<Self> {
        let mut landmarks = KVVec::new();
        for (index, run) in runs.iter().enumerate() {
            let (before, from_here) = runs.split_at_checked(index).ok_or(EINVAL)?;
            let mut before = before.iter().rev().take(MOST_LEGS);
            let mut after = from_here.iter().take(MOST_LEGS + 1);
            if !(before.any(|it| it.is_followed_by(run)) && after.any(|it| run.is_followed_by(it)))
            {
                landmarks.push(*run, GFP_KERNEL)?;
            }
        }
        Ok(Self { runs, landmarks })
    }

    pub(super) fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The runs at which a stretch of memory begins or ends. A striped device has a run for each
    /// chunk, but only two of these for each leg, and no leg moves without them.
    pub(super) fn landmarks(&self) -> &[Run] {
        &self.landmarks
    }

    pub(super) fn size(&self) -> u64 {
        self.runs.last().map_or(0, Run::end)
    }

    /// The rest of the run that `at` lies in.
    pub(super) fn run_from(&self, at: u64) -> Option<Run> {
        let index = self.runs.partition_point(|run| run.end() <= at);
        self.runs.get(index).map(|run| run.from(at))
    }

    /// Whether each offset of `front` leads to the same memory here.
    pub(super) fn starts_with(&self, front: &Self) -> bool {
        front.runs.iter().all(|run| {
            let ours = self.run_from(run.start);
            ours.is_some_and(|it| {
                (it.address, it.pfn) == (run.address, run.pfn) && it.len >= run.len
            })
        })
    }

    /// Whether each offset has the same bytes here as in `other`. This may sleep.
    ///
    /// # Safety
    ///
    /// The memory of both is pinned.
    pub(super) unsafe fn holds_the_same_as(&self, other: &Self) -> bool {
        (0..self.size()).step_by(PAGE_SIZE).all(|at| {
            task::may_continue();
            let Some((ours, theirs)) = self.run_from(at).zip(other.run_from(at)) else {
                return false;
            };
            // SAFETY: These are aligned words of two pinned pages.
            let alike = |offset| unsafe {
                arch::load(ours.address.add(offset)) == arch::load(theirs.address.add(offset))
            };
            ours.pfn == theirs.pfn || (0..PAGE_SIZE).step_by(WORD).all(alike)
        })
    }
}

/// The pins of a device's memory.
pub(crate) type Pins = KVec<Pin>;

/// Holds up the removal of a range of device memory.
///
/// # Invariants
///
/// This value owns one count on the page map.
pub(crate) struct Pin(NonNull<bindings::dev_pagemap>);

// SAFETY: Any task may put the count.
unsafe impl Send for Pin {}

impl Drop for Pin {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::kext_put_dev_pagemap(self.0.as_ptr()) };
    }
}

/// The driver's side of a device with DAX.
///
/// It does not register as the holder of a block device. A disk has only one of those, so a second
/// partition could not, and a stacked device passes no notice on.
///
/// # Invariants
///
/// This value owns one count on `raw`, or it is borrowed from one that does and that outlives it.
pub(super) struct Driver {
    raw: NonNull<bindings::dax_device>,
    /// The block device's offset on its disk.
    pub(super) start: u64,
    /// What it has claimed a character device as, or null.
    holder: *mut c_void,
    is_borrowed: bool,
}

impl Driver {
    /// # Safety
    ///
    /// `block` is an open block device.
    pub(super) unsafe fn get(block: *mut bindings::block_device) -> Option<Self> {
        let mut start = 0;
        // SAFETY: By the contract. With no holder there are no holder operations.
        let raw = unsafe {
            bindings::fs_dax_get_by_bdev(block, &mut start, ptr::null_mut(), ptr::null())
        };
        Self::new(raw, start)
    }

    fn new(raw: *mut bindings::dax_device, start: u64) -> Option<Self> {
        let holder = ptr::null_mut();
        NonNull::new(raw).map(|raw| Self {
            raw,
            start,
            holder,
            is_borrowed: false,
        })
    }

    /// # Safety
    ///
    /// The result is not used after `self` has gone.
    pub(super) unsafe fn borrowed(&self) -> Self {
        Self {
            is_borrowed: true,
            ..*self
        }
    }

    /// `None` unless `file` is a character device of `fsdev_dax`.
    pub(super) fn of_character(file: &File) -> Option<Self> {
        // SAFETY: The file is open. The call takes a count.
        let raw = unsafe { versions::dax_of_character(file.as_ptr()) };
        Self::new(raw, 0)
    }

    /// Keeps other holders off a character device, until it is unbound.
    pub(super) fn claim(&mut self, notify: Option<&'static Notify>) -> Result {
        /// Other holders go by their addresses, which this never reaches.
        static CLAIMS: AtomicUsize = AtomicUsize::new(1);
        let holder = ptr::without_provenance_mut(CLAIMS.fetch_add(1, Ordering::Relaxed));
        let notify = notify.map(ptr::from_ref);
        // SAFETY: The device is valid, the holder is only compared, and the table is static. The
        // claim brings a second count, which is put.
        unsafe {
            let notify = notify.unwrap_or(ptr::null());
            to_result(bindings::fs_dax_get(self.raw(), holder, notify))?;
            bindings::fs_put_dax(self.raw(), ptr::null_mut());
            // The driver leaves this off, and then nothing writes the CPU's caches back.
            bindings::dax_write_cache(self.raw(), true);
        }
        self.holder = holder;
        Ok(())
    }

    /// Whether it has made a claim that an unbinding has ended. There may be another by now.
    fn has_lost_its_claim(&self) -> bool {
        // SAFETY: By the invariant.
        !self.holder.is_null() && self.holder != unsafe { bindings::dax_holder(self.raw()) }
    }

    /// Gives `work` the address of `at`, from which the rest of that page is valid meanwhile.
    /// Fails with `ENXIO` once the device has been unbound.
    pub(super) fn with_page<R>(&self, at: u64, work: impl FnOnce(*mut u8) -> R) -> Result<R> {
        Self::while_alive(|| {
            let page = self.access(at, PAGE, EVEN_IF_POISONED)?.address;
            let address = page.wrapping_add((at % PAGE) as usize);
            let is_ours = !self.has_lost_its_claim();
            is_ours.then(|| work(address)).ok_or(ENXIO)
        })
    }

    /// The bytes of a character device, for which there is no call.
    pub(super) fn measure(&self) -> u64 {
        let mut size = 0;
        while let Ok(run) = Self::while_alive(|| self.access(size, u64::MAX, EVEN_IF_POISONED)) {
            size = run.end();
        }
        size
    }

    #[inline]
    pub(super) fn raw(&self) -> *mut bindings::dax_device {
        self.raw.as_ptr()
    }

    fn page_on_disk(&self, at: u64) -> usize {
        (self.start.wrapping_add(at) >> PAGE_SHIFT) as usize
    }

    /// Runs `ask` while the driver cannot finish dying. This does not sleep.
    fn while_alive<R>(ask: impl FnOnce() -> R) -> R {
        // SAFETY: No preconditions.
        let section = unsafe { bindings::dax_read_lock() };
        let answer = ask();
        // SAFETY: It ends the section above.
        unsafe { bindings::dax_read_unlock(section) };
        answer
    }

    /// The run that starts at the page of `at` and has at most `len` bytes. The caller is inside
    /// [`Self::while_alive`].
    fn access(&self, at: u64, len: u64, mode: bindings::dax_access_mode) -> Result<Run> {
        let mut wanted = (len as usize).div_ceil(PAGE_SIZE).min(PAGES_AT_ONCE);
        let (mut address, mut pfn) = (ptr::null_mut(), 0);
        let pages = loop {
            // SAFETY: By the invariant the device is valid. The call only computes addresses.
            let pages = unsafe {
                let (page, wanted) = (self.page_on_disk(at), wanted as isize);
                bindings::dax_direct_access(self.raw(), page, wanted, mode, &mut address, &mut pfn)
            };
            // `fsdev_dax` refuses a range that is not contiguous, where other drivers shorten it.
            match wanted / 2 {
                half @ 1.. if pages == EFAULT.to_errno() as isize => wanted = half,
                _ => break pages,
            }
        };
        let pages = u64::try_from(pages).map_err(|_| Error::from_errno(pages as c_int))?;
        Ok(Run {
            start: at,
            len: pages << PAGE_SHIFT,
            address: address.cast(),
            pfn,
        })
    }

    /// Finds and pins the first `size` bytes of the device, which has that many.
    pub(super) fn survey(&self, size: u64) -> Result<(Arc<Layout>, Pins)> {
        let (mut runs, mut pins) = (KVVec::<Run>::new(), Pins::new());
        let mut at = 0;
        while at < size {
            let (run, pin) = Self::while_alive(|| {
                let run = self.access(at, size.wrapping_sub(at), EVEN_IF_POISONED)?;
                // SAFETY: No preconditions.
                let pagemap = unsafe { bindings::get_dev_pagemap(run.pfn) };
                Ok::<_, Error>((run, NonNull::new(pagemap).map(Pin).ok_or(EOPNOTSUPP)?))
            })?;
            if pins.iter().all(|held| held.0 != pin.0) {
                pins.push(pin, GFP_KERNEL)?;
            }
            at = run.end();
            match runs.last_mut() {
                Some(last) if last.is_followed_by(&run) => {
                    last.len = last.len.saturating_add(run.len)
                }
                _ => runs.push(run, GFP_KERNEL)?,
            }
        }
        Ok((Arc::new(Layout::new(runs)?, GFP_KERNEL)?, pins))
    }

    /// Tells whether a run has a page that is known to be bad. Fails with `ENXIO` if its memory is
    /// being removed, and with `ESTALE` if the device's offsets no longer lead to it.
    pub(super) fn confirm(&self, run: &Run) -> Result<bool> {
        let (mut at, end, mut mode) = (run.start, run.end(), IF_SOUND);
        while at < end {
            match Self::while_alive(|| self.access(at, end.wrapping_sub(at), mode)) {
                Ok(now) if now.pfn == run.from(at).pfn => at = now.end(),
                Err(EHWPOISON) if mode == IF_SOUND => mode = EVEN_IF_POISONED,
                Err(ENXIO) => return Err(ENXIO),
                _ => return Err(ESTALE),
            }
        }
        Ok(mode != IF_SOUND)
    }

    /// Whether a page of the range is known to be bad. `at` is the start of a page.
    pub(super) fn has_poison(&self, mut at: u64, len: u64) -> bool {
        let end = at.saturating_add(len);
        while at < end {
            match Self::while_alive(|| self.access(at, end.wrapping_sub(at), IF_SOUND)) {
                Ok(run) => at = run.end(),
                Err(error) => return error == EHWPOISON,
            }
        }
        false
    }

    /// The first page from `at`, which starts one, and below `end` that is known to be bad.
    #[cold]
    pub(super) fn first_bad_page(&self, mut at: u64, end: u64) -> Option<u64> {
        let mut pages = end.saturating_sub(at).div_ceil(PAGE);
        if !self.has_poison(at, pages.saturating_mul(PAGE)) {
            return None;
        }
        while pages > 1 {
            let half = pages / 2;
            if self.has_poison(at, half << PAGE_SHIFT) {
                pages = half;
            } else {
                (at, pages) = (at.wrapping_add(half << PAGE_SHIFT), pages.div_ceil(2));
            }
        }
        // Another task may have healed it meanwhile.
        self.has_poison(at, PAGE).then_some(at)
    }

    /// Zeroes the page at `at` through the driver, which clears its poison. This may sleep.
    ///
    /// # Safety
    ///
    /// The page lies inside the device.
    pub(super) unsafe fn zero_page(&self, at: u64) -> Result {
        to_result(Self::while_alive(|| {
            // SAFETY: By the contract and the invariant; the call checks that the driver is alive.
            unsafe { bindings::dax_zero_page_range(self.raw(), self.page_on_disk(at), 1) }
        }))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if self.is_borrowed {
            return;
        }
        let holder = Some(self.holder).filter(|_| !self.has_lost_its_claim());
        // SAFETY: By the invariant, and any holder is the device's.
        unsafe { bindings::fs_put_dax(self.raw(), holder.unwrap_or(ptr::null_mut())) };
    }
}

impl Run {
    #[inline]
    fn end(&self) -> u64 {
        self.start.saturating_add(self.len)
    }

    /// Whether its offsets and its memory have their boundaries of [`HUGE_PAGE`] in common.
    pub(super) fn allows_huge_pages(&self) -> bool {
        ((self.pfn as u64) << PAGE_SHIFT).wrapping_sub(self.start) % HUGE_PAGE == 0
    }

    fn is_followed_by(&self, next: &Self) -> bool {
        let len = self.len as usize;
        self.address.wrapping_add(len) == next.address
            && self.pfn.wrapping_add(len >> PAGE_SHIFT) == next.pfn
    }

    /// The part of the run from the device offset `at`, which lies inside it.
    #[inline]
    pub(super) fn from(&self, at: u64) -> Self {
        let skipped = at.wrapping_sub(self.start);
        Self {
            start: at,
            len: self.len.wrapping_sub(skipped),
            address: self.address.wrapping_add(skipped as usize),
            pfn: self.pfn.wrapping_add((skipped >> PAGE_SHIFT) as usize),
        }
    }
}
