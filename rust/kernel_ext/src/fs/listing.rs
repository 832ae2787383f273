// SPDX-License-Identifier: GPL-2.0

//! Open directories, and the positions in their listings.
//!
//! A 32-bit reader sees only the upper half of a position, which two names can share. So the
//! file's `private_data` holds the whole position of the name that did not fit, or 0.

use core::marker::PhantomData;
use core::ptr;

use kernel::prelude::*;

use super::{file, ioctl, status, DirOps, Inode, Operations};
use crate::bindings;

/// The positions of "." and "..".
const DOTS: i64 = 2;

/// How many low bits of a position a reader cannot hold.
#[derive(Clone, Copy)]
struct DroppedBits(u32);

impl DroppedBits {
    /// # Safety
    ///
    /// `file` is open.
    unsafe fn of(file: *mut bindings::file) -> Self {
        // SAFETY: By the contract.
        Self(u32::from(unsafe { bindings::kext_dir_wants_32_bits(file) }) * u32::BITS)
    }

    /// The offset after the last name.
    #[inline]
    fn end(self) -> i64 {
        i64::MAX >> self.0
    }

    /// The reader's offset for a name's position.
    #[inline]
    fn offset(self, position: u64) -> i64 {
        ((position >> self.0) as i64).min(self.end() - 1).max(DOTS)
    }
}

/// One call's worth of a directory's names.
///
/// # Invariants
///
/// `context` is that of the `iterate_shared` in progress.
pub struct Listing<'a> {
    context: *mut bindings::dir_context,
    dropped: DroppedBits,
    start: u64,
    /// The position of the name for which there was no room.
    stopped_at: Option<u64>,
    _call: PhantomData<&'a mut ()>,
}

impl Listing<'_> {
    /// The lowest position that is wanted.
    #[inline]
    pub fn start(&self) -> u64 {
        self.start
    }

    /// Adds a name, and returns whether there was room. `position` lies between 2 and `i64::MAX`,
    /// and `kind` is a `d_type`. This touches user memory.
    #[inline]
    pub fn add(&mut self, name: &[u8], ino: u64, kind: u8, position: u64) -> bool {
        let offset = self.dropped.offset(position);
        let (len, kind) = (name.len() as c_int, c_uint::from(kind) & 0xf);
        // SAFETY: By the invariant. An actor takes names that a path could hold.
        unsafe {
            let (context, actor) = (self.context, (*self.context).actor);
            let added = name.len() <= bindings::NAME_MAX as usize
                && actor.is_some_and(|actor| actor(context, name.as_ptr(), len, offset, ino, kind));
            (*context).pos = offset.wrapping_add(added.into());
            if !added {
                self.stopped_at = Some(position);
            }
            added
        }
    }
}

pub(super) fn operations<T: Operations>() -> &'static bindings::file_operations {
    &const {
        bindings::file_operations {
            llseek: Some(seek),
            read: Some(bindings::generic_read_dir),
            iterate_shared: Some(iterate::<T>),
            fsync: Some(file::fsync::<T>),
            setlease: Some(bindings::generic_setlease),
            ..ioctl::operations::<T>()
        }
    }
}

/// # Safety
///
/// Called as `iterate_shared`.
unsafe extern "C" fn iterate<T: DirOps>(
    file: *mut bindings::file,
    context: *mut bindings::dir_context,
) -> c_int {
    // SAFETY: By the contract. Whatever keeps others from the file's position, such as
    // `f_pos_lock`, keeps them from `private_data` too.
    status(|| unsafe {
        let dropped = DroppedBits::of(file);
        if (*context).pos >= dropped.end() || !bindings::kext_dir_emit_dots(file, context) {
            return Ok(());
        }
        let start = match ((*context).pos, (*file).private_data.addr() as u64) {
            (offset, stop @ 1..) if dropped.offset(stop) == offset => stop,
            (..=DOTS, _) => 0,
            (offset, _) => (offset as u64) << dropped.0,
        };
        let mut listing = Listing {
            context,
            dropped,
            start,
            stopped_at: None,
            _call: PhantomData,
        };
        T::list(Inode::of_file(file), &mut listing)?;
        let stop = listing.stopped_at.unwrap_or(0) as usize;
        (*file).private_data = ptr::without_provenance_mut(stop);
        if listing.stopped_at.is_none() {
            (*context).pos = dropped.end();
        }
        Ok(())
    })
}

/// # Safety
///
/// Called as `llseek`.
unsafe extern "C" fn seek(file: *mut bindings::file, offset: i64, whence: c_int) -> i64 {
    // SAFETY: By the contract, and as in `iterate`.
    unsafe {
        if (offset, whence as u32) != (0, bindings::SEEK_CUR) {
            (*file).private_data = ptr::null_mut();
        }
        let end = DroppedBits::of(file).end();
        bindings::generic_file_llseek_size(file, offset, whence, end, end)
    }
}
