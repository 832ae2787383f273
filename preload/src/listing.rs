// SPDX-License-Identifier: GPL-2.0

//! `opendir` and its family. The C library's own would make system calls that recall the coffer.
//!
//! A stream of ours is plain data in the program's memory, so it outlives a loan and a fork. Its first word
//! tells it from one of the C library's, which starts with a descriptor.

use std::ffi::{c_char, c_int, c_long, c_void};
use std::mem::offset_of;
use std::ptr::null_mut;

use libc::dirent64;

use crate::arena::enter;
use crate::names::{forget, open_uncancelled};
use crate::wrap::open_file;

const MAGIC: u64 = 0x706d_6673_ffff_d1d1;
const ROOM: usize = 32 << 10;

#[repr(C)]
struct Stream {
    magic: u64,
    lock: libc::pthread_mutex_t,
    descriptor: c_int,
    /// That after the last record that was given out.
    position: c_long,
    /// The part of `records` that is still to come.
    next: usize,
    end: usize,
    /// Programs copy a whole `dirent` from the last record too.
    records: [u8; ROOM + size_of::<dirent64>()],
}

/// Makes one, or gives null and sets `errno`.
fn new_stream(descriptor: c_int, position: c_long) -> *mut c_void {
    // SAFETY: Zeros are a valid stream, with its lock open.
    unsafe {
        let stream = libc::calloc(1, size_of::<Stream>()).cast::<Stream>();
        if !stream.is_null() {
            ((*stream).magic, (*stream).descriptor, (*stream).position) =
                (MAGIC, descriptor, position);
        }
        stream.cast()
    }
}

/// Runs `work` on `stream` under its lock, if it is one of ours.
///
/// # Safety
///
/// It is null, or an open stream of either kind.
unsafe fn with<R>(stream: *mut c_void, work: impl FnOnce(*mut Stream) -> R) -> Option<R> {
    let stream = stream.cast::<Stream>();
    // SAFETY: By the contract.
    unsafe {
        (!stream.is_null() && (*stream).magic == MAGIC).then(|| {
            libc::pthread_mutex_lock(&raw mut (*stream).lock);
            let result = work(stream);
            libc::pthread_mutex_unlock(&raw mut (*stream).lock);
            result
        })
    }
}

/// The next record, or null at the end, or an error number.
///
/// # Safety
///
/// The stream is one of ours, and is locked.
unsafe fn advance(stream: *mut Stream) -> Result<*mut dirent64, c_int> {
    // SAFETY: By the contract. The buffer holds whole records, as the kernel writes them.
    unsafe {
        let (descriptor, position, records) = (
            (*stream).descriptor,
            (*stream).position,
            (&raw mut (*stream).records).cast::<u8>(),
        );
        if (*stream).next >= (*stream).end {
            let served = enter(|library| {
                library
                    .list(
                        open_file(descriptor)?,
                        position as u64,
                        std::slice::from_raw_parts_mut(records, ROOM),
                    )?
                    .ok()
            });
            (*stream).next = 0;
            (*stream).end =
                served.map_or_else(|| list_in_kernel(descriptor, position, records), Ok)?;
        }
        if (*stream).end == 0 {
            return Ok(null_mut());
        }
        let record = records.add((*stream).next).cast::<dirent64>();
        (*stream).next += usize::from((*record).d_reclen);
        (*stream).position = (*record).d_off;
        Ok(record)
    }
}

/// # Safety
///
/// `records` has [`ROOM`].
unsafe fn list_in_kernel(
    descriptor: c_int,
    position: c_long,
    records: *mut u8,
) -> Result<usize, c_int> {
    // SAFETY: By the contract. `errno` is this thread's.
    unsafe {
        let (errno, before) = (libc::__errno_location(), *libc::__errno_location());
        let len = match libc::syscall(libc::SYS_lseek, descriptor, position, libc::SEEK_SET) {
            ..0 => -1,
            _ => libc::syscall(libc::SYS_getdents64, descriptor, records, ROOM),
        };
        match errno.replace(before) {
            // A directory that has been removed is at its end.
            error if len < 0 && error != libc::ENOENT => Err(error),
            _ => Ok(len.max(0) as usize),
        }
    }
}

/// # Safety
///
/// As for [`advance`].
unsafe fn move_to(stream: *mut Stream, position: c_long) {
    // SAFETY: By the contract.
    unsafe { ((*stream).position, (*stream).next, (*stream).end) = (position, 0, 0) };
}

export! {
    fn opendir(path: *const c_char) -> *mut c_void {
        const FLAGS: c_int = libc::O_RDONLY | libc::O_NONBLOCK | libc::O_DIRECTORY | libc::O_CLOEXEC;
        Some(match open_uncancelled(libc::AT_FDCWD, path, FLAGS, 0)? {
            -1 => null_mut(),
            descriptor => {
                let stream = new_stream(descriptor, 0);
                if stream.is_null() {
                    libc::close(descriptor);
                }
                stream
            }
        })
    }
    fn fdopendir(descriptor: c_int) -> *mut c_void {
        enter(|library| library.is_directory(open_file(descriptor)?).then_some(()))?;
        let position = libc::syscall(libc::SYS_lseek, descriptor, 0usize, libc::SEEK_CUR);
        let stream = (position >= 0).then(|| new_stream(descriptor, position))?;
        // The table may be out of date, and then the C library knows what to say.
        if !stream.is_null() && with(stream, |stream| advance(stream).map(|_| ((*stream).position, (*stream).next) = (position, 0)))?.is_err() {
            libc::free(stream);
            return None;
        }
        libc::syscall(libc::SYS_fcntl, descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
        Some(stream)
    }
    fn closedir(stream: *mut c_void) -> c_int {
        let descriptor = with(stream, |stream| (*stream).descriptor)?;
        libc::free(stream);
        let result = libc::syscall(libc::SYS_close, descriptor) as c_int;
        forget(descriptor);
        Some(result)
    }
    fn readdir | readdir64(stream: *mut c_void) -> *mut dirent64 {
        Some(with(stream, |stream| advance(stream))?.unwrap_or_else(|error| {
            *libc::__errno_location() = error;
            null_mut()
        }))
    }
    fn readdir_r | readdir64_r(stream: *mut c_void, entry: *mut dirent64, result: *mut *mut dirent64) -> c_int {
        with(stream, |stream| {
            let next = advance(stream);
            *result = null_mut();
            if let Some(record) = next.ok().filter(|record| !record.is_null()) {
                let len = offset_of!(dirent64, d_name) + libc::strlen((&raw const (*record).d_name).cast()) + 1;
                entry.cast::<u8>().copy_from_nonoverlapping(record.cast(), len);
                *result = entry;
            }
            next.err().unwrap_or(0)
        })
    }
    fn dirfd(stream: *mut c_void) -> c_int { with(stream, |stream| (*stream).descriptor) }
    fn telldir(stream: *mut c_void) -> c_long { with(stream, |stream| (*stream).position) }
    fn seekdir(stream: *mut c_void, position: c_long) -> () { with(stream, |stream| move_to(stream, position)) }
    fn rewinddir(stream: *mut c_void) -> () {
        with(stream, |stream| {
            libc::syscall(libc::SYS_lseek, (*stream).descriptor, 0usize, libc::SEEK_SET);
            move_to(stream, 0);
        })
    }
}
