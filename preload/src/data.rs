// SPDX-License-Identifier: GPL-2.0

//! Reads, writes, and the other calls on an open file.

use std::ffi::{c_int, c_uint, c_ulong, c_void};
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::BorrowedFd;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use libc::{iovec, off_t, ssize_t};
use pmfs_borrower::{Answer, System as _, Whence};

use crate::arena::{enter, is_outside, tell, Library};
use crate::mapping::Linux;
use crate::names::forget;
use crate::wrap::{cancellation_point, open_file, reply, status};

/// Nothing if it is negative.
#[inline(always)]
fn position(offset: Option<off_t>) -> Option<Option<u64>> {
    offset.map(u64::try_from).transpose().ok()
}

#[inline(always)]
fn are_outside(vectors: &[iovec]) -> bool {
    vectors
        .iter()
        .all(|it| is_outside(it.iov_base.addr(), it.iov_len))
}

/// # Safety
///
/// There are so many vectors, unless that is no possible count.
unsafe fn several<'a>(vectors: *const iovec, count: c_int) -> Option<&'a [iovec]> {
    let is_possible = (1..=libc::UIO_MAXIOV).contains(&count) && !vectors.is_null();
    // SAFETY: By the contract.
    is_possible.then(|| unsafe { from_raw_parts(vectors, count as usize) })
}

/// Has `serve` move data of an open file, at an offset or at its own.
#[inline(always)]
fn transfer(
    descriptor: c_int,
    offset: Option<off_t>,
    serve: impl FnOnce(&Library, BorrowedFd<'_>, Option<u64>) -> Answer<usize>,
) -> Option<ssize_t> {
    cancellation_point();
    let (file, position) = (open_file(descriptor)?, position(offset)?);
    let answer = enter(
        #[inline(always)]
        |library| serve(library, file, position),
    );
    reply(answer, |count| count as ssize_t)
}

/// # Safety
///
/// That of `pread`.
#[inline(never)]
unsafe fn serve_read(
    from: c_int,
    to: *mut c_void,
    len: usize,
    offset: Option<off_t>,
) -> Option<ssize_t> {
    transfer(
        from,
        offset,
        #[inline(always)]
        |library, from, position| {
            is_outside(to.addr(), len).then_some(())?;
            // SAFETY: By the contract.
            let to = unsafe { from_raw_parts_mut(to.cast(), len) };
            library.read(from, &mut [IoSliceMut::new(to)], position)
        },
    )
}

/// # Safety
///
/// That of `preadv`.
unsafe fn serve_readv(from: c_int, vectors: &[iovec], offset: Option<off_t>) -> Option<ssize_t> {
    if let [only] = vectors {
        // SAFETY: By the contract.
        return unsafe { serve_read(from, only.iov_base, only.iov_len, offset) };
    }
    let buffer = |it: &iovec| {
        // SAFETY: By the contract.
        IoSliceMut::new(unsafe { from_raw_parts_mut(it.iov_base.cast(), it.iov_len) })
    };
    transfer(from, offset, |library, from, position| {
        let mut buffers: Vec<_> =
            are_outside(vectors).then(|| vectors.iter().map(buffer).collect())?;
        library.read(from, &mut buffers, position)
    })
}

/// # Safety
///
/// That of `pwrite`.
#[inline(never)]
unsafe fn serve_write(
    to: c_int,
    from: *const c_void,
    len: usize,
    offset: Option<off_t>,
) -> Option<ssize_t> {
    transfer(
        to,
        offset,
        #[inline(always)]
        |library, to, position| {
            is_outside(from.addr(), len).then_some(())?;
            // SAFETY: By the contract.
            let from = unsafe { from_raw_parts(from.cast(), len) };
            library.write(to, &[IoSlice::new(from)], position)
        },
    )
}

/// # Safety
///
/// That of `pwritev`.
unsafe fn serve_writev(to: c_int, vectors: &[iovec], offset: Option<off_t>) -> Option<ssize_t> {
    let buffers = || {
        // SAFETY: By the contract. The two types have one layout.
        unsafe { from_raw_parts(vectors.as_ptr().cast::<IoSlice<'_>>(), vectors.len()) }
    };
    transfer(to, offset, |library, to, position| {
        library.write(to, are_outside(vectors).then(buffers)?, position)
    })
}

/// Leaves a sync of a whole file system to the kernel, which then has no loan to recall for it.
fn commit_all<T>() -> Option<T> {
    tell(Library::commit_all);
    None
}

fn serve_sync(descriptor: c_int, data_only: bool) -> Option<c_int> {
    cancellation_point();
    status(enter(|library| {
        library.sync(open_file(descriptor)?, data_only)
    }))
}

fn serve_allocate(descriptor: c_int, mode: c_int, start: off_t, len: off_t) -> Option<c_int> {
    let (file, range) = (
        open_file(descriptor)?,
        (start.try_into().ok()?, len.try_into().ok()?),
    );
    let is_plain = mode & !libc::FALLOC_FL_KEEP_SIZE == 0;
    status(enter(|library| {
        is_plain.then(|| library.allocate(file, range, mode != 0))?
    }))
}

/// Leaves a call to the kernel. If that would read the file's offset or size as they stand, it first has any loan
/// of the file recalled, whoever has that.
fn settle<T>(descriptor: c_int, is_needed: bool) -> Option<T> {
    _ = open_file(descriptor)
        .filter(|_| is_needed)
        .map(rustix::fs::tell);
    None
}

/// # Safety
///
/// `argument` is what `command` takes.
unsafe fn is_relative_lock(command: c_int, argument: usize) -> bool {
    const LOCKS: [c_int; 6] = [
        libc::F_GETLK,
        libc::F_SETLK,
        libc::F_SETLKW,
        libc::F_OFD_GETLK,
        libc::F_OFD_SETLK,
        libc::F_OFD_SETLKW,
    ];
    // SAFETY: By the contract.
    let whence = || unsafe { (*(argument as *const libc::flock)).l_whence };
    LOCKS.contains(&command) && argument >= 4096 && c_int::from(whence()) != libc::SEEK_SET
}

fn after_fcntl(descriptor: c_int, command: c_int, result: c_int) {
    match (command, open_file(descriptor)) {
        (libc::F_DUPFD | libc::F_DUPFD_CLOEXEC, _) => forget(result),
        (libc::F_SETFL, Some(file)) if Linux::has_threads() => tell(|library| library.renew(file)),
        // These must see each call, and the kernel recalls nothing for them.
        (libc::F_NOTIFY | libc::F_SETLEASE, _) if result == 0 => tell(Library::give_all_back),
        _ => {}
    }
}

export! {
    fn read(from: c_int, buffer: *mut c_void, len: usize) -> ssize_t { serve_read(from, buffer, len, None) }
    fn pread | pread64(from: c_int, buffer: *mut c_void, len: usize, at: off_t) -> ssize_t { serve_read(from, buffer, len, Some(at)) }
    fn __read_chk(from: c_int, buffer: *mut c_void, len: usize, room: usize) -> ssize_t {
        (len <= room).then(|| serve_read(from, buffer, len, None))?
    }
    fn __pread_chk | __pread64_chk(from: c_int, buffer: *mut c_void, len: usize, at: off_t, room: usize) -> ssize_t {
        (len <= room).then(|| serve_read(from, buffer, len, Some(at)))?
    }
    fn readv(from: c_int, vectors: *const iovec, count: c_int) -> ssize_t { serve_readv(from, several(vectors, count)?, None) }
    fn preadv | preadv64(from: c_int, vectors: *const iovec, count: c_int, at: off_t) -> ssize_t { serve_readv(from, several(vectors, count)?, Some(at)) }

    fn write(to: c_int, buffer: *const c_void, len: usize) -> ssize_t { serve_write(to, buffer, len, None) }
    fn pwrite | pwrite64(to: c_int, buffer: *const c_void, len: usize, at: off_t) -> ssize_t { serve_write(to, buffer, len, Some(at)) }
    fn writev(to: c_int, vectors: *const iovec, count: c_int) -> ssize_t { serve_writev(to, several(vectors, count)?, None) }
    fn pwritev | pwritev64(to: c_int, vectors: *const iovec, count: c_int, at: off_t) -> ssize_t { serve_writev(to, several(vectors, count)?, Some(at)) }

    fn lseek | lseek64(descriptor: c_int, offset: off_t, whence: c_int) -> off_t {
        let (file, whence) = (open_file(descriptor)?, *[Whence::Start, Whence::Here, Whence::End].get(whence as usize)?);
        reply(enter(|library| library.seek(file, offset, whence)), |position| position as off_t)
    }
    fn fsync(descriptor: c_int) -> c_int { serve_sync(descriptor, false) }
    fn fdatasync(descriptor: c_int) -> c_int { serve_sync(descriptor, true) }
    fn sync() -> () { commit_all() }
    fn syncfs(descriptor: c_int) -> c_int { commit_all() }
    fn ftruncate | ftruncate64(descriptor: c_int, size: off_t) -> c_int {
        status(enter(|library| library.truncate(open_file(descriptor)?, size.try_into().ok()?)))
    }
    fn fallocate | fallocate64(descriptor: c_int, mode: c_int, start: off_t, len: off_t) -> c_int { serve_allocate(descriptor, mode, start, len) }
    fn posix_fallocate | posix_fallocate64(descriptor: c_int, start: off_t, len: off_t) -> c_int {
        serve_allocate(descriptor, 0, start, len).filter(|&result| result == 0)
    }

    fn fcntl | fcntl64(descriptor: c_int, command: c_int, argument: usize) -> c_int {
        settle(descriptor, is_relative_lock(command, argument))
    } then |result| after_fcntl(descriptor, command, result);
    fn lockf | lockf64(descriptor: c_int, command: c_int, len: off_t) -> c_int { settle(descriptor, true) }
    fn ioctl(descriptor: c_int, command: c_ulong, argument: usize) -> c_int { settle(descriptor, command == libc::FIONREAD) }
    fn copy_file_range(from: c_int, start: *mut off_t, to: c_int, at: *mut off_t, len: usize, flags: c_uint) -> ssize_t {
        settle::<()>(to, true);
        settle(from, true)
    }
    fn sendfile | sendfile64(to: c_int, from: c_int, at: *mut off_t, len: usize) -> ssize_t { settle(from, at.is_null()) }
}
