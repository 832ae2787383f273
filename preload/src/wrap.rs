// SPDX-License-Identifier: GPL-2.0

//! What the exported functions have in common.

use std::ffi::{c_char, c_int, c_void, CStr};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use pmfs_borrower::{Answer, Path, System as _};

use crate::mapping::Linux;

/// One of the C library's functions.
pub(crate) struct Next {
    /// It ends in a NUL.
    pub(crate) name: &'static str,
    pub(crate) address: AtomicPtr<c_void>,
}

impl Next {
    /// Each is looked for as the library starts. Later that would wait for any `dlopen`, and clear `dlerror`.
    #[cold]
    fn find(&self) -> *mut c_void {
        // SAFETY: The name is a string. An error is ours, and not the program's.
        let found = unsafe {
            let found = libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr().cast());
            libc::dlerror();
            found
        };
        self.address.store(found, Relaxed);
        found
    }

    /// Another library may start before this one, and call it.
    #[inline(always)]
    pub(crate) fn get(&self) -> *mut c_void {
        match self.address.load(Relaxed) {
            unknown if unknown.is_null() => self.find(),
            known => known,
        }
    }
}

/// Calls the C library's function of this name. A thread that is cancelled unwinds from there.
macro_rules! real {
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty) => {{
        static NEXT: $crate::wrap::Next = $crate::wrap::Next {
            name: concat!(stringify!($name), "\0"),
            address: std::sync::atomic::AtomicPtr::new(std::ptr::null_mut()),
        };
        extern "C" fn find() {
            NEXT.get();
        }
        #[used]
        #[link_section = ".init_array"]
        static AT_START: extern "C" fn() = find;
        std::mem::transmute::<*mut std::ffi::c_void, unsafe extern "C-unwind" fn($($type),*) -> $result>(NEXT.get())($($argument),*)
    }};
}

/// Exports functions under all their names. Each gives what its body does, or if that is `None` calls the C
/// library and then whatever follows `then`.
macro_rules! export {
    ($(fn $($name:ident)|+ ($($parameters:tt)*) -> $result:ty $body:block $(then $after:expr;)?)*) => {$(
        export!(@names [$($name)+] ($($parameters)*) $result, $body, [$($after)?]);
    )*};
    (@names [$($name:ident)+] $parameters:tt $result:ty, $body:block, $after:tt) => {$(
        export!(@one $name $parameters $result, $body, $after);
    )+};
    (@one $name:ident ($($argument:ident: $type:ty),*) $result:ty, $body:block, [$($after:expr)?]) => {
        #[no_mangle]
        #[allow(unused_unsafe, clippy::redundant_closure_call)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            // SAFETY: By the contract of the function, which says what its pointers lead to.
            unsafe {
                (|| $body)().unwrap_or_else(|| {
                    let result = real!($name($($argument: $type),*) -> $result);
                    $($after(result);)?
                    result
                })
            }
        }
    };
}

/// Comes first in a call at which the C library would let a thread be cancelled.
#[inline(always)]
pub(crate) fn cancellation_point() {
    extern "C-unwind" {
        fn pthread_testcancel();
    }
    if Linux::has_threads() {
        // SAFETY: No frame of the library's has anything to drop yet.
        unsafe { pthread_testcancel() };
    }
}

/// Gives the program an answer: what `result` makes of it, or -1 and `errno`.
#[inline(always)]
pub(crate) fn reply<T, R: From<i8>>(answer: Answer<T>, result: impl FnOnce(T) -> R) -> Option<R> {
    Some(answer?.map_or_else(
        |error| {
            // SAFETY: It is this thread's.
            unsafe { *libc::__errno_location() = error.raw_os_error() };
            R::from(-1)
        },
        result,
    ))
}

/// [`reply`], for a call that gives 0.
#[inline(always)]
pub(crate) fn status(answer: Answer<()>) -> Option<c_int> {
    reply(answer, |()| 0)
}

/// The descriptor with this number.
#[inline(always)]
pub(crate) fn open_file<'a>(descriptor: c_int) -> Option<BorrowedFd<'a>> {
    // SAFETY: It is only ever given to the kernel, which checks it as it would have for the program.
    (descriptor >= 0).then(|| unsafe { BorrowedFd::borrow_raw(descriptor) })
}

/// # Safety
///
/// `text` is null, or a string that lasts for `'a`.
#[inline(always)]
pub(crate) unsafe fn bytes<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: By the contract.
    (text.addr() as isize >= 4096).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// # Safety
///
/// As for [`bytes`].
#[inline(always)]
pub(crate) unsafe fn at<'a>(from: c_int, path: *const c_char) -> Option<Path<'a>> {
    let from = if from == libc::AT_FDCWD {
        rustix::fs::CWD
    } else {
        open_file(from)?
    };
    // SAFETY: By the contract.
    let bytes = unsafe { bytes(path) }?;
    Some(Path { from, bytes })
}
