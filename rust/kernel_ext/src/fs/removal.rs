// SPDX-License-Identifier: GPL-2.0

//! Letting go of a device that is removed while it is mounted.
//!
//! The driver waits for our pins. We drop them once no access is in progress, and no file has an
//! entry for one of the device's pages, whose `struct page` vanishes with the device.

use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering};

use kernel::container_of;
use kernel::cpu::CpuId;
use kernel::prelude::*;

use super::{FileSystem, Inode, SuperBlock};
use crate::thread::{Doorbell, Thread, Work};
use crate::{bindings, lock};

/// How often a stacked device is asked about its health.
const WATCH_MILLIS: u32 = 1000;

/// Which of a mount's counts an inode is in, for all its life. It is that of the CPU that brought
/// the inode into memory, so that threads which open and map their own files share none.
#[derive(Clone, Copy)]
pub(super) struct Stripe(u8);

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
struct Count(AtomicUsize);

/// A mount's part in the removal of its device.
pub(super) struct Removal {
    mapped_inodes: KBox<[Count; Stripe::COUNT]>,
    watcher: lock::Mutex<Option<Thread<Watcher>>>,
}

impl Removal {
    pub(super) fn new() -> Result<Self> {
        static WATCHER: lock::Class = lock::Class::new(c"dax_watcher");
        let counts = pin_init::init_array_from_fn(|_| Count(AtomicUsize::new(0)));
        Ok(Self {
            mapped_inodes: KBox::init(counts, GFP_KERNEL)?,
            watcher: lock::Mutex::new(&WATCHER, None),
        })
    }

    /// The inodes of `stripe` that may have entries for the device's pages.
    #[inline]
    pub(super) fn mapped_inodes(&self, stripe: Stripe) -> &AtomicUsize {
        &self.mapped_inodes[usize::from(stripe.0) % Stripe::COUNT].0
    }

    pub(super) fn stop_watching(&self) {
        *self.watcher.lock() = None;
    }
}

/// # Invariants
///
/// `sb` is a superblock that `round` accepts, and `put_super` stops this thread first.
struct Watcher {
    sb: *mut bindings::super_block,
    round: unsafe fn(*mut bindings::super_block),
}

// SAFETY: A superblock belongs to no task.
unsafe impl Send for Watcher {}

impl Work for Watcher {
    fn run(&mut self) -> u32 {
        // SAFETY: By the invariants.
        unsafe { (self.round)(self.sb) };
        WATCH_MILLIS
    }
}

/// Starts a thread to look after a device that would not tell us of its removal.
pub(super) fn watch<T: FileSystem>(sb: &SuperBlock<T>) -> Result {
    if sb.info().dax.is_stacked() {
        let watcher = Watcher {
            sb: sb.raw(),
            round: look::<T>,
        };
        let thread = Thread::spawn(fmt!("dax_watch"), None, Doorbell::new()?, watcher)?;
        *sb.info().removal.watcher.lock() = Some(thread);
    }
    Ok(())
}

/// # Safety
///
/// `raw` is a [`SuperBlock<T>`].
unsafe fn look<T: FileSystem>(raw: *mut bindings::super_block) {
    // SAFETY: By the contract.
    let sb = unsafe { SuperBlock::<T>::from_raw(raw) };
    let dax = &sb.info().dax;
    let Some(loss) = (!dax.is_gone()).then(|| dax.rescan()).and_then(Result::err) else {
        return;
    };
    // SAFETY: The superblock is valid, and `shutdown` runs under `s_umount`. An unmount holds
    // that while it waits for this thread, so it is only tried.
    unsafe {
        if bindings::down_read_trylock(&raw mut (*raw).s_umount) != 0 {
            if sb.has_flag(bindings::KEXT_SB_BORN) && sb.has_flag(bindings::KEXT_SB_ACTIVE) {
                // Memory that is being removed is still ours. Memory that was moved from is not.
                if loss == ENXIO {
                    bindings::sync_filesystem(raw);
                }
                shutdown::<T>(raw);
            }
            bindings::up_read(&raw mut (*raw).s_umount);
        }
    }
}

/// Shuts down if the device has moved to other memory, which device-mapper does during a freeze.
///
/// # Safety
///
/// The caller holds `s_umount`.
pub(super) unsafe fn check_after_freeze<T: FileSystem>(sb: &SuperBlock<T>) {
    let dax = &sb.info().dax;
    if dax.is_stacked() && !dax.is_gone() && dax.rescan().is_err() {
        // SAFETY: By the contract.
        unsafe { shutdown::<T>(sb.raw()) };
    }
}

/// # Safety
///
/// `raw` is a [`SuperBlock<T>`], and the caller holds its `s_umount`.
pub(super) unsafe extern "C" fn shutdown<T: FileSystem>(raw: *mut bindings::super_block) {
    // SAFETY: By the contract.
    let sb = unsafe { SuperBlock::<T>::from_raw(raw) };
    let info = sb.info();
    info.dax.revoke();
    info.fs.shut_down();
    // An inode that is being evicted is off the list, but still counted.
    for count in info.removal.mapped_inodes.iter() {
        while count.0.load(Ordering::SeqCst) != 0 {
            // SAFETY: By the contract. `msleep` has no preconditions.
            unsafe {
                unmap_files(sb);
                bindings::msleep(1);
            }
        }
    }
    // SAFETY: No inode has an entry, and faults make none now that the device is gone.
    unsafe { info.dax.unpin() };
}

/// # Safety
///
/// The caller holds `s_umount`.
unsafe fn unmap_files<T: FileSystem>(sb: &SuperBlock<T>) {
    let mut held = ptr::null_mut();
    // SAFETY: The list is walked under its lock. While that is dropped, our count keeps the
    // current inode on the list. An inode that has been mapped is an `Inode<T>`, and the caller
    // keeps an unmount from finding it busy.
    unsafe {
        let head = &raw mut (*sb.raw()).s_inodes;
        let lock = &raw mut (*sb.raw()).s_inode_list_lock;
        bindings::spin_lock(lock);
        let mut link = (*head).next;
        while link != head {
            let raw = container_of!(link, bindings::inode, i_sb_list);
            if Inode::<T>::mapping_state(raw).is_mapped() && !bindings::igrab(raw).is_null() {
                bindings::spin_unlock(lock);
                bindings::iput(core::mem::replace(&mut held, raw));
                Inode::<T>::from_raw(raw).unmap_for_good();
                bindings::spin_lock(lock);
            }
            link = (*link).next;
        }
        bindings::spin_unlock(lock);
        bindings::iput(held);
    }
}
