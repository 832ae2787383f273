// SPDX-License-Identifier: GPL-2.0

//! The open files whose offsets a borrower keeps.
//!
//! A `read` copies a file's position before the file system can end the loan, and `copy_file_range` its size.
//! So while a file has a slot, its size is the largest and its position is [`PARKED`]. From the end of the
//! loan on, a position at or a little above that one counts from the offset that the borrower had reached.
//!
//! The file's `private_data` changes under `f_lock`. It is a count on the [`Descriptors`] while the file has a
//! slot, then twice that offset plus one, and null if it never had one.

use super::borrower::Borrower;
use crate::fs::objects::file_system::{FileSystem, Inode};
use crate::fs::objects::place::Place;
use crate::{bindings, prelude::*};
use core::{marker::PhantomData, ptr};
use kernel::error::from_err_ptr;
use kernel::fs::{file::FileDescriptorReservation, File, LocalFile};
use kernel::sync::{aref::ARef, new_mutex, Arc, ArcBorrow, Mutex};
use kernel::types::ScopeGuard;

/// No program would choose it.
const PARKED: i64 = 0x5a3c_6000_0000_0000;
const PARKING: core::ops::Range<i64> = PARKED..PARKED + (1 << 44);

/// The flags that a file with a slot can be opened with.
const OPEN_FLAGS: u32 = bindings::O_ACCMODE
    | bindings::O_APPEND
    | bindings::O_NONBLOCK
    | bindings::O_SYNC
    | bindings::O_DIRECT
    | bindings::O_LARGEFILE
    | bindings::O_DIRECTORY
    | bindings::O_NOFOLLOW
    | bindings::O_NOATIME;

/// # Invariants
///
/// Each pointer is null, or to a regular file of `T` that has this slot and has not passed its `release`.
struct Slots {
    files: KVec<*mut bindings::file>,
    /// By a hash of its address, the slot that a file was given last.
    hints: KVVec<u16>,
    has_ended: bool,
}

impl Slots {
    const HINTS: usize = 4096;

    #[inline]
    fn hint(&mut self, file: *mut bindings::file) -> Option<&mut u16> {
        self.hints.get_mut(file.addr() / 64 % Self::HINTS)
    }

    #[inline]
    fn find(&mut self, file: *mut bindings::file) -> Option<usize> {
        let likely = usize::from(*self.hint(file)?);
        match self.files.get(likely) == Some(&file) {
            true => Some(likely),
            false => self.files.iter().position(|&other| other == file),
        }
    }
}

// SAFETY: A file belongs to no task.
unsafe impl Send for Slots {}

/// The slots of one loan.
#[pin_data]
pub struct Descriptors<T> {
    #[pin]
    slots: Mutex<Slots>,
    /// Learns that a descriptor of the file in a slot has been closed, and whether the file has gone.
    on_close: KBox<dyn Fn(usize, bool) + Send + Sync>,
    most: usize,
    _fs: PhantomData<fn() -> T>,
}

/// Runs `work` on the `private_data` of `file`, under its lock.
///
/// # Safety
///
/// `file` is valid. Its `release` cannot pass that lock before `work` is done.
#[inline(always)]
unsafe fn with_state<R>(file: *mut bindings::file, work: impl FnOnce(&mut *mut c_void) -> R) -> R {
    // SAFETY: By the contract.
    unsafe {
        bindings::spin_lock(&raw mut (*file).f_lock);
        let outcome = work(&mut (*file).private_data);
        bindings::spin_unlock(&raw mut (*file).f_lock);
        outcome
    }
}

/// What `position` means for a file with this `state`.
#[inline]
fn unpark(state: *mut c_void, position: i64) -> i64 {
    match state.addr() % 2 == 1 && PARKING.contains(&position) {
        true => ((state.addr() >> 1) as i64).saturating_add(position.wrapping_sub(PARKED)),
        false => position,
    }
}

/// What `position` means for `file`, within a visit.
///
/// # Safety
///
/// `file` is an open regular file that is lendable.
#[inline]
pub(crate) unsafe fn real_position(file: *mut bindings::file, position: i64) -> i64 {
    match PARKING.contains(&position) {
        // SAFETY: By the contract.
        true => unsafe { with_state(file, |state| unpark(*state, position)) },
        false => position,
    }
}

impl<T: FileSystem> Descriptors<T> {
    /// Makes `most` slots.
    pub fn new(
        most: usize,
        on_close: impl Fn(usize, bool) + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let on_close: KBox<dyn Fn(usize, bool) + Send + Sync> = KBox::new(on_close, GFP_KERNEL)?;
        let slots = Slots {
            files: KVec::new(),
            hints: KVVec::from_elem(0, Slots::HINTS, GFP_KERNEL_ACCOUNT)?,
            has_ended: false,
        };
        Arc::pin_init(
            pin_init!(Self { slots <- new_mutex!(slots, "loan_slots"), on_close, most, _fs: PhantomData }),
            GFP_KERNEL,
        )
    }

    /// Gives `file` the free `slot` and tells `begin` its offset, unless it has one. Returns its slot.
    ///
    /// # Safety
    ///
    /// `file` is open on `T`, and nobody is between reading and storing its position.
    unsafe fn add(
        self: &Arc<Self>,
        file: *mut bindings::file,
        slot: usize,
        begin: impl FnOnce(u64),
    ) -> Result<usize> {
        // SAFETY: By the contract.
        let inode = unsafe { Inode::<T>::of_file(file) };
        // Only such a file has the `release` that takes it out again.
        if inode.kind() != bindings::S_IFREG || !T::is_lendable(inode.node()) || slot >= self.most {
            return Err(EINVAL);
        }
        let mut slots = self.slots.lock();
        if slots.has_ended {
            return Err(ESTALE);
        }
        while slots.files.len() <= slot {
            slots.files.push(ptr::null_mut(), GFP_KERNEL_ACCOUNT)?;
        }
        let is_free = slots.files.get(slot).is_some_and(|file| file.is_null());
        // SAFETY: By the contract.
        let offset = unsafe {
            with_state(file, |state| {
                let offset = u64::try_from(unpark(*state, (*file).f_pos)).ok();
                let has_none = state.is_null() || state.addr() % 2 == 1;
                offset
                    .filter(|&offset| has_none && is_free && offset < PARKED as u64)
                    .inspect(|_| {
                        *state = Arc::into_raw(self.clone()).cast_mut().cast();
                        (*file).f_pos = PARKED;
                    })
            })
        };
        let (Some(offset), Some(place)) = (offset, slots.files.get_mut(slot)) else {
            return slots.find(file).ok_or(EBUSY);
        };
        *place = file;
        if let Some(hint) = slots.hint(file) {
            *hint = slot as u16;
        }
        inode.set_size(u64::MAX);
        begin(offset);
        Ok(slot)
    }

    /// Opens what lies at `place` with no check of its permissions, and returns the descriptor. A regular file
    /// gets `slot`.
    #[inline]
    pub fn open(
        self: &Arc<Self>,
        place: &Place<T>,
        flags: u32,
        slot: usize,
        begin: impl FnOnce(u64),
    ) -> Result<u32> {
        let (inode, access) = (place.inode(), flags & bindings::O_ACCMODE);
        let is_possible = match inode.kind() {
            bindings::S_IFREG => {
                access != bindings::O_ACCMODE && flags & bindings::O_DIRECTORY == 0
            }
            kind => kind == bindings::S_IFDIR && access == bindings::O_RDONLY,
        };
        if !is_possible || flags & !(OPEN_FLAGS | bindings::O_CLOEXEC) != 0 {
            return Err(EINVAL);
        }
        let descriptor =
            FileDescriptorReservation::get_unused_fd_flags(flags & bindings::O_CLOEXEC)?;
        // SAFETY: The place is held. We get the only count on a file of `T`.
        let file = unsafe {
            let flags = (flags & OPEN_FLAGS | bindings::O_LARGEFILE) as c_int;
            let raw = from_err_ptr(bindings::dentry_open(
                &place.0,
                flags,
                bindings::kext_current_cred(),
            ))?;
            let file = ARef::<File>::from_raw(ptr::NonNull::new_unchecked(raw.cast()));
            if !inode.is_directory() {
                self.add(raw, slot, begin)?;
            }
            file
        };
        let number = descriptor.reserved_fd();
        descriptor.fd_install(file);
        Ok(number)
    }

    /// Gives a slot to the file that `descriptor` stands for, if that is on the mount of the loan and passes
    /// `check`. Returns the slot, the file's flags, and what `check` has returned.
    pub fn adopt<R>(
        self: &Arc<Self>,
        borrower: &Borrower<T>,
        (descriptor, slot): (u32, usize),
        check: impl FnOnce(&Place<T>) -> Result<R>,
        begin: impl FnOnce(u64),
    ) -> Result<(usize, u32, R)> {
        let file = LocalFile::fget(descriptor)?;
        let raw = file.as_ptr();
        // SAFETY: We hold the file, which is one of `T` if its path is and it has no other file system's
        // operations. A regular file has the lock, which keeps others from its position.
        unsafe {
            if !borrower.is_at_home(&(*raw).__bindgen_anon_1.f_path) {
                return Err(EXDEV);
            }
            let place = Place::<T>::of_file(raw);
            let checked = check(&place)?;
            if place.inode().kind() != bindings::S_IFREG {
                return Err(EISDIR);
            }
            let lock = ptr::from_mut::<bindings::mutex>(&mut (*raw).__bindgen_anon_2.f_pos_lock);
            if bindings::mutex_trylock(lock) == 0 {
                return Err(EAGAIN);
            }
            let _unlocked = ScopeGuard::new(|| bindings::mutex_unlock(lock));
            Ok((self.add(raw, slot, begin)?, file.flags(), checked))
        }
    }

    /// Takes each file's slot away, and gives it the offset that `offset_of` has for that. No file gets one again.
    pub fn end(&self, mut offset_of: impl FnMut(usize, &Inode<T>) -> u64) {
        let mut slots = self.slots.lock();
        slots.has_ended = true;
        for (slot, file) in core::mem::take(&mut slots.files)
            .into_iter()
            .enumerate()
            .filter(|(_, file)| !file.is_null())
        {
            // SAFETY: By the invariants the file's `release` waits for one of the two locks, and its state is a
            // count on `self`. That is not the last, since `self` is borrowed.
            unsafe {
                let offset = offset_of(slot, Inode::of_file(file)).min(i64::MAX as u64);
                let count = with_state(file, |state| {
                    (*file).f_pos = offset as i64;
                    core::mem::replace(
                        state,
                        ptr::without_provenance_mut((offset as usize) << 1 | 1),
                    )
                });
                drop(Arc::<Self>::from_raw(count.cast()));
            }
        }
    }

    /// Tells of a close of `file`, and takes its slot away if that `is_last`.
    ///
    /// # Safety
    ///
    /// `file` is a regular file of `T` that is lendable. The caller holds it, or if it `is_last` is its `release`.
    #[inline]
    pub(crate) unsafe fn closed(file: *mut bindings::file, is_last: bool) {
        // SAFETY: By the contract. A state that is even and not null is a count.
        let descriptors = unsafe {
            with_state(file, |state| {
                let has_slot = !state.is_null() && state.addr() % 2 == 0;
                has_slot.then(|| Arc::from(ArcBorrow::<Self>::from_raw(state.cast())))
            })
        };
        let Some(descriptors): Option<Arc<Self>> = descriptors else {
            return;
        };
        let mut slots = descriptors.slots.lock();
        if let Some(slot) = slots.find(file) {
            if let Some(place) = slots.files.get_mut(slot).filter(|_| is_last) {
                *place = ptr::null_mut();
                // SAFETY: The file still had its slot, so its state is a count, which nothing else can reach now.
                drop(unsafe { Arc::<Self>::from_raw((*file).private_data.cast()) });
            }
            (descriptors.on_close)(slot, is_last);
        }
    }
}
