// SPDX-License-Identifier: GPL-2.0

//! Results and bytes, as C passes them.

use crate::{bindings, prelude::*};

/// Zero, or a negative errno.
#[inline(always)]
pub(crate) fn status(run: impl FnOnce() -> Result) -> c_int {
    run().map_or_else(Error::to_errno, |()| 0)
}

/// A count, or a negative errno.
#[inline(always)]
pub(crate) fn count(run: impl FnOnce() -> Result<usize>) -> isize {
    run().map_or_else(|error| error.to_errno() as isize, |count| count as isize)
}

/// A pointer, or an error pointer.
#[inline(always)]
pub(crate) fn pointer<P>(run: impl FnOnce() -> Result<*mut P>) -> *mut P {
    run().unwrap_or_else(Error::to_ptr)
}

/// The bytes of a name.
///
/// # Safety
///
/// The name stays unchanged for `'a`.
#[inline]
pub(crate) unsafe fn name_bytes<'a>(name: *const bindings::qstr) -> &'a [u8] {
    // SAFETY: By the contract. Both members of the union are integers.
    unsafe {
        let len = (*name).__bindgen_anon_1.__bindgen_anon_1.len;
        core::slice::from_raw_parts((*name).name, len as usize)
    }
}

/// The bytes of a value, whose pointer may be null if there are none.
///
/// # Safety
///
/// `len` bytes at `value` stay unchanged for `'a`.
pub(crate) unsafe fn value_bytes<'a>(value: *const c_void, len: usize) -> &'a [u8] {
    match len {
        0 => &[],
        // SAFETY: By the contract.
        _ => unsafe { core::slice::from_raw_parts(value.cast(), len) },
    }
}
