// SPDX-License-Identifier: GPL-2.0

//! System calls that rustix lacks, or would not make with the arguments that are wanted here.

use std::ffi::CString;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::io::{Errno, ReadWriteFlags, Result};

use crate::report::Ranges;

fn checked(status: i64) -> Result<usize> {
    usize::try_from(status)
        .map_err(|_| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
}

pub const FIOQSIZE: u32 = 0x5460;
pub const FIONREAD: u32 = 0x541b;
pub const FIGETBSZ: u32 = 2;
pub const TIOCGWINSZ: u32 = 0x5413;
pub const GETVERSION: u32 = 0x8008_7601;
pub const FSGETXATTR: u32 = 0x801c_581f;
pub const FSSETXATTR: u32 = 0x401c_5820;
pub const GETFSUUID: u32 = 0x8011_1500;
pub const GETFSLABEL: u32 = 0x8100_9431;
pub const SETFSLABEL: u32 = 0x4100_9432;
const FIEMAP: u32 = 0xc020_660b;

/// Room for the argument of any of those requests but `FIEMAP`.
pub type Argument = [u32; 64];

/// Makes one of the requests above, and gives the argument as the kernel left it.
pub fn ioctl(fd: BorrowedFd<'_>, request: u32, mut argument: Argument) -> Result<Argument> {
    // SAFETY: None of the requests touches more than 256 bytes, or follows a pointer in them.
    checked(unsafe { libc::ioctl(fd.as_raw_fd(), request.into(), argument.as_mut_ptr()) }.into())?;
    Ok(argument)
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Extent {
    pub logical: u64,
    physical: u64,
    pub length: u64,
    reserved: [u64; 2],
    pub flags: u32,
    padding: [u32; 3],
}

impl Extent {
    pub const LAST: u32 = 1;
    pub const UNWRITTEN: u32 = 0x800;

    pub fn end(&self) -> u64 {
        self.logical + self.length
    }
}

/// Adds a range that is not before those in `ranges`.
pub fn extend(ranges: &mut Ranges, (start, end): (u64, u64)) {
    match ranges.last_mut() {
        Some(last) if last.1 == start => last.1 = end,
        _ => ranges.push((start, end)),
    }
}

/// The extents in a range, fetched a few at a time.
pub fn fiemap(fd: BorrowedFd<'_>, mut at: u64, len: u64, flags: u32) -> Result<Vec<Extent>> {
    const ROOM: usize = 8;
    #[derive(Default)]
    #[repr(C)]
    struct Map {
        start: u64,
        length: u64,
        flags: u32,
        mapped: u32,
        room: u32,
        reserved: u32,
        extents: [Extent; ROOM],
    }

    let (end, mut all) = (at.saturating_add(len), Vec::new());
    loop {
        let mut map = Map {
            start: at,
            length: end - at,
            flags,
            room: ROOM as u32,
            ..Map::default()
        };
        // SAFETY: This is a `struct fiemap`, followed by as many extents as it says.
        checked(unsafe { libc::ioctl(fd.as_raw_fd(), FIEMAP.into(), &mut map) }.into())?;
        all.extend(map.extents.iter().take(map.mapped as usize));
        let last = map.extents[ROOM - 1];
        if (map.mapped as usize) < ROOM || last.flags & Extent::LAST != 0 || last.end() >= end {
            return Ok(all);
        }
        at = last.end();
    }
}

/// `pwritev2` or `preadv2`.
///
/// # Safety
///
/// No reference may cover the vectors' memory. It need not be mapped.
pub unsafe fn transfer(
    fd: BorrowedFd<'_>,
    write: bool,
    vectors: &[libc::iovec],
    at: i64,
    flags: ReadWriteFlags,
) -> Result<usize> {
    let call = if write { libc::pwritev2 } else { libc::preadv2 };
    let (count, flags) = (vectors.len() as i32, flags.bits() as i32);
    // SAFETY: The kernel checks the addresses, and the caller allows their bytes to change.
    checked(unsafe { call(fd.as_raw_fd(), vectors.as_ptr(), count, at, flags) } as i64)
}

pub fn lseek(fd: BorrowedFd<'_>, offset: i64, whence: i32) -> Result<usize> {
    // SAFETY: The call takes no pointer.
    checked(unsafe { libc::lseek(fd.as_raw_fd(), offset, whence) })
}

pub fn sync_file_range(fd: BorrowedFd<'_>) -> Result<()> {
    let flags = libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    // SAFETY: The call takes no pointer.
    checked(unsafe { libc::sync_file_range(fd.as_raw_fd(), 0, 0, flags) }.into()).map(drop)
}

pub fn readahead(fd: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: The call takes no pointer.
    checked(unsafe { libc::readahead(fd.as_raw_fd(), 0, 1 << 16) } as i64).map(drop)
}

/// A `struct file_handle` of the largest size.
#[repr(C)]
pub struct Handle {
    len: u32,
    kind: i32,
    bytes: [u8; 128],
}

impl Handle {
    pub fn of(path: &str) -> Result<Handle> {
        let path = CString::new(path).map_err(|_| Errno::INVAL)?;
        let (mut handle, mut mount) = (
            Handle {
                len: 128,
                kind: 0,
                bytes: [0; 128],
            },
            0i32,
        );
        let call = libc::SYS_name_to_handle_at;
        // SAFETY: The handle has the room that it says, and the path ends with a zero.
        checked(unsafe {
            libc::syscall(
                call,
                libc::AT_FDCWD,
                path.as_ptr(),
                &mut handle,
                &mut mount,
                0,
            )
        })?;
        Ok(handle)
    }

    pub fn open(&self, mount: BorrowedFd<'_>, flags: OFlags) -> Result<OwnedFd> {
        let call = libc::SYS_open_by_handle_at;
        // SAFETY: The kernel only reads the handle.
        let fd = checked(unsafe { libc::syscall(call, mount.as_raw_fd(), self, flags.bits()) })?;
        // SAFETY: The descriptor is new.
        Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
    }
}

/// rustix never has the C library make this call.
pub fn copy_file_range(
    (from, start): (BorrowedFd<'_>, u64),
    (to, at): (BorrowedFd<'_>, u64),
    len: usize,
) -> Result<usize> {
    let [mut start, mut at] = [start as i64, at as i64];
    // SAFETY: The pointers are to locals.
    let copied = unsafe {
        libc::copy_file_range(
            from.as_raw_fd(),
            &mut start,
            to.as_raw_fd(),
            &mut at,
            len,
            0,
        )
    };
    checked(copied as i64)
}

pub fn truncate(path: &str, size: i64) -> Result<()> {
    let path = CString::new(path).map_err(|_| Errno::INVAL)?;
    // SAFETY: The path ends with a zero.
    checked(unsafe { libc::truncate(path.as_ptr(), size) }.into()).map(drop)
}
