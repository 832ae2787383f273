// SPDX-License-Identifier: GPL-2.0

//! The persistent memory of a block or character device, addressed by offset.
//!
//! No reference to the memory is ever formed: users may have it mapped. Three things can go
//! wrong with an access, and each is a [`Fault`].
//!
//! **Removal.** The device's pages are pinned, so its driver cannot unmap them before
//! [`Dax::revoke`] has closed the door and waited for an RCU grace period. Stores and copies run
//! in RCU read sections. Loads of words need none: one that loses the race traps and fails.
//!
//! **Poison.** [`addresses`] knows where the sound parts of the device are, and answers in a few
//! instructions. About any other page the driver is asked.
//!
//! What is known can go stale, when a bad block is reported or a stacked device moves. [`upkeep`]
//! deals with that.

mod access;
mod addresses;
mod arch;
mod block;
mod character;
mod iter;
mod layout;
#[cfg(recording)]
mod recording;
mod upkeep;

use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use kernel::fs::File;
use kernel::page::PAGE_SIZE;
use kernel::sync::aref::ARef;
use kernel::sync::{new_mutex, rcu, Arc, Mutex};

use self::addresses::Addresses;
use self::block::Block;
pub(crate) use self::character::name_of_character;
pub use self::character::Character;
pub use self::iter::{Destination, Source};
pub(crate) use self::layout::Notify;
use self::layout::{Driver, Layout, Run};
use self::upkeep::{Upkeep, NEVER};
use crate::bindings;
use crate::prelude::*;
use crate::published::Published;
use crate::thread::Doorbell;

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

/// The persistent memory of an open device.
///
/// # Invariants
///
/// The memory that `addresses` or `layout` names, and `clock`, are valid throughout an RCU read
/// section in which `addresses` gave an answer, `loads_until` was not [`NEVER`], or `gone` was
/// false. They are also valid while `upkeep` is held and `gone` is false.
pub struct Dax {
    addresses: Addresses,
    /// Changes whenever what is known of the device may have gone stale: with the list of bad
    /// blocks or, as a stacked device reports nothing, with each tick.
    clock: *const AtomicU32,
    /// The values of `clock` that loads and stores may go ahead at.
    loads_until: AtomicU64,
    stores_until: AtomicU64,
    /// How often the device has moved to other memory.
    moves: AtomicU32,
    gone: AtomicBool,
    flush_failed: AtomicBool,
    stacked: bool,
    synchronous: bool,
    has_flush_hints: bool,
    allows_huge_pages: bool,
    size: u64,
    layout: Published<Arc<Layout>>,
    driver: Driver,
    /// `None` for a character device, which has no requests and no cache.
    block: Option<Block>,
    node: Option<u16>,
    upkeep: Pin<KBox<Mutex<Upkeep>>>,
    /// A host reports a failure to one flush alone, so the next must not overtake it.
    flushing: Pin<KBox<Mutex<()>>>,
    /// Wakes the thread that looks after a stacked device.
    pub(crate) watcher: Arc<Doorbell>,
    #[cfg(recording)]
    recording: recording::Recording,
    /// Keeps a block device open. A character device must not stay so: binding its driver again
    /// resets the count that the file has on it.
    _file: Option<ARef<File>>,
}

// SAFETY: The pointers are to memory and kernel objects that belong to no task.
unsafe impl Send for Dax {}
// SAFETY: The memory is touched only by atomic and volatile accesses, and by C.
unsafe impl Sync for Dax {}

/// Runs `work` with preemption off, the cheapest of RCU read sections.
#[inline(always)]
fn briefly<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: It is turned on again below.
    unsafe { bindings::kext_preempt_disable() };
    let result = work();
    // SAFETY: It was turned off above.
    unsafe { bindings::kext_preempt_enable() };
    result
}

impl Dax {
    /// `driver`, `size` and `block` are those of `file`.
    fn new(file: &File, driver: Driver, size: u64, block: Option<Block>) -> Result<Self> {
        /// The clock of a device that keeps no list of bad blocks, and never moves.
        static STILL: AtomicU32 = AtomicU32::new(0);
        let (layout, pins) = driver.survey(size)?;
        let stacked = block.is_some_and(Block::is_stacked);
        let dax = Self {
            addresses: Addresses::new(&layout).ok_or(EOPNOTSUPP)?,
            clock: block.map_or(&raw const STILL, Block::clock),
            loads_until: AtomicU64::new(NEVER),
            stores_until: AtomicU64::new(NEVER),
            moves: AtomicU32::new(0),
            gone: AtomicBool::new(false),
            flush_failed: AtomicBool::new(false),
            stacked,
            // SAFETY: The driver's device is valid.
            synchronous: unsafe { bindings::dax_synchronous(driver.raw()) },
            has_flush_hints: block.is_some_and(Block::has_flush_hints),
            allows_huge_pages: layout.runs().iter().any(Run::allows_huge_pages),
            size,
            layout: Published::new(KBox::new(layout.clone(), GFP_KERNEL)?),
            driver,
            block,
            node: block.and_then(Block::node),
            upkeep: KBox::pin_init(
                new_mutex!(Upkeep::new(layout, pins), "dax_upkeep"),
                GFP_KERNEL,
            )?,
            flushing: KBox::pin_init(new_mutex!((), "dax_flushing"), GFP_KERNEL)?,
            watcher: Doorbell::new()?,
            #[cfg(recording)]
            recording: recording::Recording::new()?,
            _file: block.map(|_| file.into()),
        };
        if stacked {
            dax.chart(&mut dax.upkeep.lock());
        }
        dax.refresh();
        Ok(dax)
    }

    /// The size in bytes, which is a number of whole pages.
    #[inline]
    pub fn size(&self) -> u64 {
        self.size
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
        let whole = |(frame, len)| frame as u64 * PAGE % HUGE_PAGE == 0 && len == HUGE_PAGE;
        self.frames(at, HUGE_PAGE).is_some_and(whole)
            && self.first_bad_page(at, HUGE_PAGE).is_none()
    }

    /// The NUMA node of the memory, if it has one.
    pub fn node(&self) -> Option<u16> {
        self.node
    }

    /// Asks the device to make all fenced stores durable. Once that has failed it always does,
    /// since the device may have dropped them.
    pub fn flush_device(&self) -> Result {
        self.issue_flush();
        let failed = self.flush_failed.load(Ordering::Acquire) || self.is_gone();
        (!failed).then_some(()).ok_or(EIO)
    }

    /// A request waits for as long as a stacked device is suspended, so it may then have moved.
    fn issue_flush(&self) {
        if let Some(block) = self.block {
            let _alone = (!self.synchronous).then(|| self.flushing.lock());
            if block.flush().is_err() && !self.needs_no_flush_to_leave() {
                self.flush_failed.store(true, Ordering::Release);
            }
        }
        if self.stacked {
            self.refresh();
        }
    }

    /// Whether memory that a fence makes durable is being removed from under a stacked device. It
    /// takes no more requests, but is ours until it is unpinned.
    fn needs_no_flush_to_leave(&self) -> bool {
        self.stacked && !self.holds_stores_back() && self.is_being_removed()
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
    fn locate_slowly(
        &self,
        (at, len): (u64, u64),
        on_poison: OnPoison,
        section: &rcu::Guard,
    ) -> Result<(*mut u8, u64), Fault> {
        if at >= self.size || len > self.size - at {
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
        let is_bad = self.driver.has_poison(at - in_page, PAGE);
        if is_bad && (on_poison == OnPoison::Fail || mapped().is_none()) {
            return Err(Fault::Poison(at));
        }
        Ok((address, PAGE - in_page))
    }

    /// The offset of the first page in the range that is known to be bad.
    #[inline]
    pub fn first_bad_page(&self, at: u64, len: u64) -> Option<u64> {
        if len == 0 || !self.stacked && self.addresses.of(at, len).is_some() {
            return None;
        }
        let end = at.saturating_add(len).min(self.size);
        self.driver.first_bad_page(at - at % PAGE, end)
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
        (len <= self.size - at).then_some((run.pfn, run.len.min(len)))
    }
}
