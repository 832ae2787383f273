// SPDX-License-Identifier: GPL-2.0

//! Opening and closing, and the calls that change names.

use std::ffi::{c_char, c_int, c_uint};

use libc::{mode_t, AT_FDCWD};
use pmfs_borrower::System as _;

use crate::arena::{enter, tell};
use crate::mapping::Linux;
use crate::wrap::{at, bytes, cancellation_point, reply, status};

type Text = *const c_char;

extern "C" {
    fn fileno_unlocked(stream: *mut libc::FILE) -> c_int;
}

/// # Safety
///
/// That of `openat`.
#[inline(always)]
unsafe fn serve_open(from: c_int, path: Text, flags: c_int, mode: mode_t) -> Option<c_int> {
    cancellation_point();
    // SAFETY: By the contract.
    unsafe { open_uncancelled(from, path, flags, mode) }
}

/// # Safety
///
/// That of `openat`.
#[inline(never)]
pub(crate) unsafe fn open_uncancelled(
    from: c_int,
    path: Text,
    flags: c_int,
    mode: mode_t,
) -> Option<c_int> {
    // SAFETY: By the contract.
    let path = unsafe { at(from, path) }?;
    reply(
        enter(|library| library.open(path, flags as u32, mode)),
        |descriptor| descriptor,
    )
}

/// Leaves the closing of a `descriptor` to the C library.
#[inline(always)]
fn before_close(descriptor: impl FnOnce() -> c_int) -> Option<c_int> {
    if Linux::has_threads() {
        tell(|library| _ = library.distrust(descriptor()));
    }
    None
}

/// Comes after a call that may have given a number to another file, or to none.
pub(crate) fn forget(descriptor: c_int) {
    if descriptor >= 0 {
        tell(|library| library.forget(descriptor));
    }
}

/// # Safety
///
/// That of `unlinkat`.
unsafe fn serve_unlink(from: c_int, path: Text, flags: c_int) -> Option<c_int> {
    // SAFETY: By the contract.
    let path = unsafe { at(from, path) }.filter(|_| flags & !libc::AT_REMOVEDIR == 0)?;
    status(enter(|library| library.remove(path, flags != 0)))
}

/// # Safety
///
/// That of `mkdirat`.
unsafe fn serve_mkdir(from: c_int, path: Text, mode: mode_t) -> Option<c_int> {
    // SAFETY: By the contract.
    let path = unsafe { at(from, path) }?;
    status(enter(|library| library.make_directory(path, mode)))
}

/// # Safety
///
/// That of `symlinkat`.
unsafe fn serve_symlink(target: Text, from: c_int, path: Text) -> Option<c_int> {
    // SAFETY: By the contract.
    let (target, path) = unsafe { (bytes(target)?, at(from, path)?) };
    status(enter(|library| library.make_symlink(target, path)))
}

/// # Safety
///
/// That of `linkat`.
unsafe fn serve_link(old: (c_int, Text), new: (c_int, Text), flags: c_int) -> Option<c_int> {
    // SAFETY: By the contract.
    let (old, new) = unsafe { (at(old.0, old.1)?, at(new.0, new.1).filter(|_| flags == 0)?) };
    status(enter(|library| library.link(old, new)))
}

/// # Safety
///
/// That of `renameat2`.
unsafe fn serve_rename(old: (c_int, Text), new: (c_int, Text), flags: c_uint) -> Option<c_int> {
    // SAFETY: By the contract.
    let (old, new) = unsafe {
        (
            at(old.0, old.1)?,
            at(new.0, new.1).filter(|_| flags & !libc::RENAME_NOREPLACE == 0)?,
        )
    };
    status(enter(|library| library.rename(old, new, flags == 0)))
}

export! {
    fn open | open64(path: Text, flags: c_int, mode: mode_t) -> c_int { serve_open(AT_FDCWD, path, flags, mode) } then forget;
    fn openat | openat64(from: c_int, path: Text, flags: c_int, mode: mode_t) -> c_int { serve_open(from, path, flags, mode) } then forget;
    fn __open_2 | __open64_2(path: Text, flags: c_int) -> c_int {
        (flags & libc::O_CREAT == 0).then(|| serve_open(AT_FDCWD, path, flags, 0))?
    } then forget;
    fn __openat_2 | __openat64_2(from: c_int, path: Text, flags: c_int) -> c_int {
        (flags & libc::O_CREAT == 0).then(|| serve_open(from, path, flags, 0))?
    } then forget;
    fn creat | creat64(path: Text, mode: mode_t) -> c_int {
        serve_open(AT_FDCWD, path, libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC, mode)
    } then forget;

    fn close(descriptor: c_int) -> c_int { before_close(|| descriptor) } then |_| forget(descriptor);
    fn fclose(stream: *mut libc::FILE) -> c_int { before_close(|| fileno_unlocked(stream)) }
    fn dup(descriptor: c_int) -> c_int { None } then forget;
    fn dup2(old: c_int, new: c_int) -> c_int { None } then forget;
    fn dup3(old: c_int, new: c_int, flags: c_int) -> c_int { None } then forget;

    fn unlink(path: Text) -> c_int { serve_unlink(AT_FDCWD, path, 0) }
    fn rmdir(path: Text) -> c_int { serve_unlink(AT_FDCWD, path, libc::AT_REMOVEDIR) }
    fn unlinkat(from: c_int, path: Text, flags: c_int) -> c_int { serve_unlink(from, path, flags) }
    fn remove(path: Text) -> c_int { serve_unlink(AT_FDCWD, path, 0) }
    fn mkdir(path: Text, mode: mode_t) -> c_int { serve_mkdir(AT_FDCWD, path, mode) }
    fn mkdirat(from: c_int, path: Text, mode: mode_t) -> c_int { serve_mkdir(from, path, mode) }
    fn symlink(target: Text, path: Text) -> c_int { serve_symlink(target, AT_FDCWD, path) }
    fn symlinkat(target: Text, from: c_int, path: Text) -> c_int { serve_symlink(target, from, path) }
    fn link(old: Text, new: Text) -> c_int { serve_link((AT_FDCWD, old), (AT_FDCWD, new), 0) }
    fn linkat(from: c_int, old: Text, to: c_int, new: Text, flags: c_int) -> c_int { serve_link((from, old), (to, new), flags) }
    fn rename(old: Text, new: Text) -> c_int { serve_rename((AT_FDCWD, old), (AT_FDCWD, new), 0) }
    fn renameat(from: c_int, old: Text, to: c_int, new: Text) -> c_int { serve_rename((from, old), (to, new), 0) }
    fn renameat2(from: c_int, old: Text, to: c_int, new: Text, flags: c_uint) -> c_int { serve_rename((from, old), (to, new), flags) }
}
