// SPDX-License-Identifier: GPL-2.0

//! Reads, writes, and the other calls on an open file.

use std::ffi::{c_int, c_uint, c_ulong, c_void};
use std::io::{IoSlice, IoSliceMut};

use libc::{iovec, off_t, ssize_t};
use pmfs_borrower::Whence;

use crate::arena::{enter, is_outside};
use crate::names::forget;
use crate::wrap::{cancellation_point, open_file, reply, status};

/// Nothing if it is negative.
#[inline(always)]
fn position(offset: Option<off_t>) -> Option<Option<u64>> {
    offset.map(u64::try_from).transpose().ok()
}

#[inline(always)]
fn one(buffer: *const c_void, len: usize) -> [iovec; 1] {
    [iovec {
        iov_base: buffer.cast_mut(),
        iov_len: len,
    }]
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
    is_possible.then(|| unsafe { std::slice::from_raw_parts(vectors, count as usize) })
}

/// # Safety
///
/// That of `preadv`.
#[inline(never)]
unsafe fn serve_read(from: c_int, vectors: &[iovec], offset: Option<off_t>) -> Option<ssize_t> {
    cancellation_point();
    let (from, position) = (open_file(from)?, position(offset)?);
    let buffer = |it: &iovec| {
        // SAFETY: By the contract.
        IoSliceMut::new(unsafe { std::slice::from_raw_parts_mut(it.iov_base.cast(), it.iov_len) })
    };
    let answer = enter(|library| {
        let (mut single, mut all);
        let buffers: &mut [_] = match are_outside(vectors).then_some(vectors)? {
            [only] => {
                single = [buffer(only)];
                &mut single
            }
            _ => {
                all = Vec::from_iter(vectors.iter().map(buffer));
                &mut all
            }
        };
        library.read(from, buffers, position)
    });
    reply(answer, |count| count as ssize_t)
}

/// # Safety
///
/// That of `pwritev`.
#[inline(never)]
unsafe fn serve_write(to: c_int, vectors: &[iovec], offset: Option<off_t>) -> Option<ssize_t> {
    cancellation_point();
    let (to, position) = (open_file(to)?, position(offset)?);
    // SAFETY: By the contract. The two types have one layout.
    let buffers = || unsafe {
        std::slice::from_raw_parts(vectors.as_ptr().cast::<IoSlice<'_>>(), vectors.len())
    };
    reply(
        enter(|library| are_outside(vectors).then(|| library.write(to, buffers(), position))?),
        |count| count as ssize_t,
    )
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

fn after_fcntl(command: c_int, result: c_int) {
    if matches!(command, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC) {
        forget(result);
    }
}

export! {
    fn read(from: c_int, buffer: *mut c_void, len: usize) -> ssize_t { serve_read(from, &one(buffer, len), None) }
    fn pread | pread64(from: c_int, buffer: *mut c_void, len: usize, at: off_t) -> ssize_t { serve_read(from, &one(buffer, len), Some(at)) }
    fn __read_chk(from: c_int, buffer: *mut c_void, len: usize, room: usize) -> ssize_t {
        (len <= room).then(|| serve_read(from, &one(buffer, len), None))?
    }
    fn __pread_chk | __pread64_chk(from: c_int, buffer: *mut c_void, len: usize, at: off_t, room: usize) -> ssize_t {
        (len <= room).then(|| serve_read(from, &one(buffer, len), Some(at)))?
    }
    fn readv(from: c_int, vectors: *const iovec, count: c_int) -> ssize_t { serve_read(from, several(vectors, count)?, None) }
    fn preadv | preadv64(from: c_int, vectors: *const iovec, count: c_int, at: off_t) -> ssize_t { serve_read(from, several(vectors, count)?, Some(at)) }

    fn write(to: c_int, buffer: *const c_void, len: usize) -> ssize_t { serve_write(to, &one(buffer, len), None) }
    fn pwrite | pwrite64(to: c_int, buffer: *const c_void, len: usize, at: off_t) -> ssize_t { serve_write(to, &one(buffer, len), Some(at)) }
    fn writev(to: c_int, vectors: *const iovec, count: c_int) -> ssize_t { serve_write(to, several(vectors, count)?, None) }
    fn pwritev | pwritev64(to: c_int, vectors: *const iovec, count: c_int, at: off_t) -> ssize_t { serve_write(to, several(vectors, count)?, Some(at)) }

    fn lseek | lseek64(descriptor: c_int, offset: off_t, whence: c_int) -> off_t {
        let (file, whence) = (open_file(descriptor)?, *[Whence::Start, Whence::Here, Whence::End].get(whence as usize)?);
        reply(enter(|library| library.seek(file, offset, whence)), |position| position as off_t)
    }
    fn fsync(descriptor: c_int) -> c_int { serve_sync(descriptor, false) }
    fn fdatasync(descriptor: c_int) -> c_int { serve_sync(descriptor, true) }
    fn ftruncate | ftruncate64(descriptor: c_int, size: off_t) -> c_int {
        status(enter(|library| library.truncate(open_file(descriptor)?, size.try_into().ok()?)))
    }
    fn fallocate | fallocate64(descriptor: c_int, mode: c_int, start: off_t, len: off_t) -> c_int { serve_allocate(descriptor, mode, start, len) }
    fn posix_fallocate | posix_fallocate64(descriptor: c_int, start: off_t, len: off_t) -> c_int {
        serve_allocate(descriptor, 0, start, len).filter(|&result| result == 0)
    }

    fn fcntl | fcntl64(descriptor: c_int, command: c_int, argument: usize) -> c_int {
        settle(descriptor, is_relative_lock(command, argument))
    } then |result| after_fcntl(command, result);
    fn lockf | lockf64(descriptor: c_int, command: c_int, len: off_t) -> c_int { settle(descriptor, true) }
    fn ioctl(descriptor: c_int, command: c_ulong, argument: usize) -> c_int { settle(descriptor, command == libc::FIONREAD) }
    fn copy_file_range(from: c_int, start: *mut off_t, to: c_int, at: *mut off_t, len: usize, flags: c_uint) -> ssize_t {
        settle::<()>(to, true);
        settle(from, true)
    }
    fn sendfile | sendfile64(to: c_int, from: c_int, at: *mut off_t, len: usize) -> ssize_t { settle(from, at.is_null()) }
}
