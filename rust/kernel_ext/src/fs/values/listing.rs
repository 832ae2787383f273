// SPDX-License-Identifier: GPL-2.0

//! The names that a directory hands to a reader.

use crate::{bindings, prelude::*};
use core::marker::PhantomData;

/// The positions of "." and "..".
pub(crate) const DOTS: i64 = 2;

/// How many low bits of a position a reader cannot hold.
#[derive(Clone, Copy)]
pub(crate) struct DroppedBits(pub(crate) u32);

impl DroppedBits {
    /// # Safety
    ///
    /// `file` is open.
    pub(crate) unsafe fn of(file: *mut bindings::file) -> Self {
        // SAFETY: By the contract.
        Self(u32::from(unsafe { bindings::kext_dir_wants_32_bits(file) }).wrapping_mul(u32::BITS))
    }

    /// The offset after the last name.
    #[inline]
    pub(crate) fn end(self) -> i64 {
        i64::MAX.wrapping_shr(self.0)
    }

    /// The reader's offset for a name's position.
    #[cold]
    pub(crate) fn offset(self, position: u64) -> i64 {
        let last = self.end().wrapping_sub(1);
        (position.wrapping_shr(self.0) as i64).min(last).max(DOTS)
    }

    /// How many positions from [`DOTS`] on are their own offsets.
    pub(crate) fn unchanged(self) -> u64 {
        match self.0 {
            0 => (i64::MAX - DOTS) as u64,
            _ => 0,
        }
    }
}

/// `filldir_t`, when it is not null.
type Actor = unsafe extern "C" fn(
    *mut bindings::dir_context,
    *const c_char,
    c_int,
    i64,
    u64,
    c_uint,
) -> bool;

/// One call's worth of a directory's names.
///
/// # Invariants
///
/// `context` is that of the `iterate_shared` in progress, and `actor` is its own.
pub struct Listing<'a> {
    pub(crate) context: *mut bindings::dir_context,
    pub(crate) actor: Actor,
    pub(crate) dropped: DroppedBits,
    /// See [`DroppedBits::unchanged`].
    pub(crate) unchanged: u64,
    pub(crate) start: u64,
    /// The position of the name for which there was no room.
    pub(crate) stopped_at: Option<u64>,
    pub(crate) _call: PhantomData<&'a mut ()>,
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
        let offset = match position.wrapping_sub(DOTS as u64) < self.unchanged {
            true => position as i64,
            false => self.dropped.offset(position),
        };
        let (len, kind) = (name.len() as c_int, c_uint::from(kind) & 0xf);
        // SAFETY: By the invariant. An actor takes names that a path could hold.
        unsafe {
            let context = self.context;
            let added = name.len() <= bindings::NAME_MAX as usize
                && (self.actor)(context, name.as_ptr(), len, offset, ino, kind);
            match added {
                true => (*context).pos = offset.wrapping_add(1),
                false => ((*context).pos, self.stopped_at) = (offset, Some(position)),
            }
            added
        }
    }
}
