// SPDX-License-Identifier: GPL-2.0

//! What a borrower maps: some memory that it shares with the kernel, and after that a view of the device.
//!
//! It is mapped as bare frames, which nothing can pin, so that it can always be taken away.

use crate::dax::{Dax, Pins, HUGE_PAGE, PAGE};
use crate::fs::values::abi::{count, status};
use crate::{bindings, prelude::*};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU64;
use kernel::error::from_err_ptr;
use kernel::fs::{file::FileDescriptorReservation, File};
use kernel::page::{PAGE_SHIFT, PAGE_SIZE};
use kernel::sync::{aref::ARef, new_mutex, Arc, Mutex};

const WORD: usize = size_of::<u64>();

/// What answers for the file of a [`Window`].
pub trait Loan: Send + Sync + 'static {
    /// Answers an ioctl.
    fn ioctl(&self, command: u32, argument: usize) -> Result<usize>;

    /// Learns that the file has been closed and unmapped everywhere.
    fn closed(&self);
}

/// # Invariants
///
/// `mapping` is null, or that of the window's file, which is open. A page of the device is mapped only
/// while `device` is set.
struct Mapped {
    mapping: *mut bindings::address_space,
    device: Option<(Arc<Dax>, Pins)>,
    has_had_file: bool,
}

// SAFETY: A mapping belongs to no task.
unsafe impl Send for Mapped {}

impl Mapped {
    fn unmap(&self, start: u64, len: u64) {
        if !self.mapping.is_null() {
            // SAFETY: By the invariants. A length of zero means all the rest.
            unsafe { bindings::unmap_mapping_range(self.mapping, start as i64, len as i64, 1) };
        }
    }
}

/// See the module. Wherever there is no device, the borrower gets one page of scratch memory.
#[pin_data]
pub struct Window {
    /// Whole pages, of which the last is the scratch.
    words: VVec<AtomicU64>,
    /// The offset of the view in the file.
    view_at: u64,
    #[pin]
    mapped: Mutex<Mapped>,
}

impl Window {
    /// One with so many `shared` bytes of zeros, and `view` from the offset `view_at` on.
    pub fn new(shared: usize, view: &Arc<Dax>, view_at: u64) -> Result<Arc<Self>> {
        if view_at % HUGE_PAGE != 0 || shared as u64 > view_at.min(HUGE_PAGE) {
            return Err(EINVAL);
        }
        let device = Some((view.clone(), view.outer().ok_or(EINVAL)?.pin()?));
        let len = shared.next_multiple_of(PAGE_SIZE).saturating_add(PAGE_SIZE) / WORD;
        let mut words = VVec::with_capacity(len, GFP_KERNEL_ACCOUNT | __GFP_ZERO)?;
        // SAFETY: There is room, and zeros are valid.
        unsafe { words.inc_len(len) };
        let mapped = Mapped {
            mapping: ptr::null_mut(),
            device,
            has_had_file: false,
        };
        Arc::pin_init(
            pin_init!(Self { words, view_at, mapped <- new_mutex!(mapped, "loan_window") }),
            GFP_KERNEL,
        )
    }

    /// The shared memory, which the borrower can change at any time.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        &self.words
    }

    /// Has the borrower fault again on the large page at `at` of the view, which has just been placed.
    pub fn refresh(&self, at: u64) {
        self.mapped.lock().unmap(
            self.view_at.saturating_add(at & !(HUGE_PAGE - 1)),
            HUGE_PAGE,
        );
    }

    /// Takes the device away for good. The borrower can touch nothing at all during `meanwhile`, which
    /// sees all that it has stored before.
    pub fn close<R>(&self, meanwhile: impl FnOnce() -> R) -> R {
        let mut mapped = self.mapped.lock();
        mapped.unmap(0, 0);
        mapped.device = None;
        meanwhile()
    }

    /// Gives the current task a descriptor for it. This works once.
    pub fn publish(self: &Arc<Self>, loan: Arc<dyn Loan>) -> Result<u32> {
        let descriptor = FileDescriptorReservation::get_unused_fd_flags(bindings::O_CLOEXEC)?;
        if core::mem::replace(&mut self.mapped.lock().has_had_file, true) {
            return Err(EBUSY);
        }
        let held = KBox::into_raw(KBox::new(
            Held {
                window: self.clone(),
                loan,
            },
            GFP_KERNEL,
        )?);
        // SAFETY: The name and the table are static. A new file takes over the box, and we get its count.
        let file = unsafe {
            let (name, flags) = (c"[pmfs_rs loan]".as_char_ptr(), bindings::O_RDWR as c_int);
            let file = bindings::anon_inode_create_getfile(
                name,
                &OPERATIONS.0,
                held.cast(),
                flags,
                ptr::null(),
            );
            let file = from_err_ptr(file).inspect_err(|_| drop(KBox::from_raw(held)))?;
            // INVARIANT: Nobody can map or close the file yet.
            self.mapped.lock().mapping = (*file).f_mapping;
            ARef::<File>::from_raw(NonNull::new_unchecked(file.cast()))
        };
        let number = descriptor.reserved_fd();
        descriptor.fd_install(file);
        Ok(number)
    }

    /// The frame of a page of its own memory, or of the scratch.
    fn own_frame(&self, page: usize) -> usize {
        let first = page
            .saturating_mul(PAGE_SIZE / WORD)
            .min(self.words.len().wrapping_sub(1));
        // SAFETY: The word is one of memory from `vmalloc`.
        unsafe { bindings::vmalloc_to_pfn(self.words.as_ptr().wrapping_add(first).cast()) }
    }
}

/// The `private_data` of a window's file.
struct Held {
    window: Arc<Window>,
    loan: Arc<dyn Loan>,
}

/// # Safety
///
/// `file` is a window's, and is open for `'a`.
#[inline]
unsafe fn held<'a>(file: *mut bindings::file) -> &'a Held {
    // SAFETY: By the contract.
    unsafe { &*(*file).private_data.cast() }
}

struct Table(bindings::file_operations);

// SAFETY: Nothing changes it.
unsafe impl Sync for Table {}

#[cfg(MODULE)]
extern "C" {
    static mut __this_module: u8;
}

/// The file can outlive every mount, so it holds the module.
static OPERATIONS: Table = Table(bindings::file_operations {
    #[cfg(MODULE)]
    owner: (&raw mut __this_module).cast(),
    unlocked_ioctl: Some(ioctl),
    mmap: Some(map),
    release: Some(release),
    ..pin_init::zeroed()
});

/// # Safety
///
/// Called as `unlocked_ioctl`.
unsafe extern "C" fn ioctl(
    file: *mut bindings::file,
    command: c_uint,
    argument: c_ulong,
) -> c_long {
    // SAFETY: By the contract.
    count(|| unsafe { held(file) }.loan.ioctl(command, argument))
}

/// # Safety
///
/// Called as `release`.
unsafe extern "C" fn release(_inode: *mut bindings::inode, file: *mut bindings::file) -> c_int {
    // SAFETY: By the contract nothing else uses the box.
    let held = unsafe { KBox::<Held>::from_raw((*file).private_data.cast()) };
    held.window.mapped.lock().mapping = ptr::null_mut();
    held.loan.closed();
    0
}

/// # Safety
///
/// Called as `mmap`.
unsafe extern "C" fn map(_file: *mut bindings::file, area: *mut bindings::vm_area_struct) -> c_int {
    let operations: &'static _ = &const {
        bindings::vm_operations_struct {
            fault: Some(fault),
            huge_fault: Some(huge_fault),
            ..pin_init::zeroed()
        }
    };
    // SAFETY: By the contract. The table is static.
    status(|| unsafe {
        bindings::kext_vma_set_pfnmap(area)
            .then_some(())
            .ok_or(EINVAL)?;
        (*area).vm_ops = operations;
        Ok(())
    })
}

/// # Safety
///
/// Called as `fault`.
unsafe extern "C" fn fault(fault: *mut bindings::vm_fault) -> bindings::vm_fault_t {
    // SAFETY: By the contract.
    unsafe { huge_fault(fault, 0) }
}

/// # Safety
///
/// Called as `huge_fault`.
unsafe extern "C" fn huge_fault(
    fault: *mut bindings::vm_fault,
    order: c_uint,
) -> bindings::vm_fault_t {
    // SAFETY: By the contract. The area holds the file, and with it the window's memory. A page of the device
    // is pinned, and is mapped under the lock that `close` takes.
    unsafe {
        let (area, address) = (
            (*fault).__bindgen_anon_1.vma,
            (*fault).__bindgen_anon_1.address,
        );
        let (window, page) = (
            &held((*area).vm_file).window,
            (*fault).__bindgen_anon_1.pgoff,
        );
        let (mapped, at) = (window.mapped.lock(), (page as u64).saturating_mul(PAGE));
        let view = mapped.device.as_ref().map(|(view, _)| view);
        let place = view
            .zip(at.checked_sub(window.view_at))
            .and_then(|(view, at)| view.outer().zip(view.place_of(at)));
        if order == 0 {
            let frame = place
                .and_then(|(device, at)| device.frames(at, PAGE))
                .map(|(frame, _)| frame);
            return bindings::vmf_insert_pfn(
                area,
                address,
                frame.unwrap_or_else(|| window.own_frame(page)),
            );
        }
        let (start, bounds) = (
            address & !((HUGE_PAGE - 1) as usize),
            (*area).__bindgen_anon_1.__bindgen_anon_1,
        );
        let fits = order == (HUGE_PAGE >> PAGE_SHIFT).ilog2()
            && (address as u64 ^ at) % HUGE_PAGE < PAGE
            && start >= bounds.vm_start
            && start.saturating_add(HUGE_PAGE as usize) <= bounds.vm_end;
        let whole = place.map(|(device, at)| (device, at & !(HUGE_PAGE - 1)));
        match whole
            .filter(|&(device, at)| fits && device.is_huge_page(at))
            .and_then(|(device, at)| device.frames(at, HUGE_PAGE))
        {
            Some((frame, _)) => bindings::kext_vmf_insert_pfn_pmd(fault, frame),
            None => bindings::vm_fault_reason_VM_FAULT_FALLBACK,
        }
    }
}
