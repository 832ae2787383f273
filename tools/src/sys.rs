// SPDX-License-Identifier: GPL-2.0

//! The system calls that have no safe wrapper that will do. All `unsafe` in this program is here.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::time::Duration;

use pmfs_core::coffer::loan::{Description, DESCRIBE, DISCARD, MAKE};
use pmfs_core::scrub::{Listing, Request, LIST, SCRUB};
use pmfs_core::{GROW, SNAPSHOT};
use rustix::ioctl::{ioctl, opcode, Getter, NoArg, Opcode, Setter, Updater};
use rustix::thread::{capabilities, set_capabilities, CapabilitySet};

/// `struct fsxattr`.
#[derive(Clone, Copy)]
#[repr(C)]
struct FsXattr {
    before: [u32; 3],
    project: u32,
    after: [u32; 3],
}

/// `struct fiemap_extent`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Extent {
    pub position: u64,
    pub place: u64,
    pub len: u64,
    spare: [u64; 2],
    pub flags: u32,
    more_spare: [u32; 3],
}

/// `struct fiemap`, which its extents follow.
#[repr(C)]
struct ExtentQuery {
    start: u64,
    len: u64,
    flags: u32,
    found: u32,
    room: u32,
    spare: u32,
}

#[repr(C)]
struct Extents(ExtentQuery, [Extent; EXTENTS_AT_ONCE]);

const EXTENTS_AT_ONCE: usize = 256;

/// `struct file_dedupe_range`, with one target.
#[derive(Default)]
#[repr(C)]
struct Dedupe {
    position: u64,
    len: u64,
    targets: u16,
    spare: [u16; 3],
    target: i64,
    target_position: u64,
    done: u64,
    status: i32,
    more_spare: u32,
}

/// `FSLABEL_MAX` bytes, of which the last is a NUL.
type LabelBuffer = [u8; 256];

const FS_IOC_FSGETXATTR: Opcode = opcode::read::<FsXattr>(b'X', 31);
const FS_IOC_FSSETXATTR: Opcode = opcode::write::<FsXattr>(b'X', 32);
const FS_IOC_SETFSLABEL: Opcode = opcode::write::<LabelBuffer>(0x94, 50);
const FS_IOC_FIEMAP: Opcode = opcode::read_write::<ExtentQuery>(b'f', 11);
const FIDEDUPERANGE: Opcode = opcode::read_write::<[u64; 3]>(0x94, 54);
const BLKROSET: Opcode = opcode::none(0x12, 93);
/// The module's `control.rs` describes these.
const ATTACH: Opcode = opcode::read_write::<u64>(b'p', 0xa0);
const ATTACH_ALONE: Opcode = opcode::read_write::<u64>(b'p', 0xa1);

fn fs_xattr(file: &File) -> io::Result<FsXattr> {
    // SAFETY: The kernel fills a whole `struct fsxattr`, for which any bytes are valid.
    Ok(unsafe { ioctl(file, Getter::<FS_IOC_FSGETXATTR, FsXattr>::new()) }?)
}

/// The project id of a regular file or a directory.
pub fn project(file: &File) -> io::Result<u32> {
    fs_xattr(file).map(|it| it.project)
}

pub fn set_project(file: &File, project: u32) -> io::Result<()> {
    let changed = FsXattr {
        project,
        ..fs_xattr(file)?
    };
    // SAFETY: The kernel only reads a `struct fsxattr`.
    Ok(unsafe { ioctl(file, Setter::<FS_IOC_FSSETXATTR, _>::new(changed)) }?)
}

/// Sets the label of the mounted file system that holds `file`.
pub fn set_label(file: &File, label: &[u8]) -> io::Result<()> {
    let mut buffer: LabelBuffer = [0; 256];
    buffer[..label.len()].copy_from_slice(label);
    // SAFETY: The kernel only reads, and at most `FSLABEL_MAX` bytes.
    Ok(unsafe { ioctl(file, Setter::<FS_IOC_SETFSLABEL, _>::new(buffer)) }?)
}

/// The extents of `file` that overlap `range`, in order.
pub fn extents(file: &File, mut range: Range<u64>) -> io::Result<Vec<Extent>> {
    let mut all = Vec::new();
    while !range.is_empty() {
        let query = ExtentQuery {
            start: range.start,
            len: range.end - range.start,
            flags: 0,
            found: 0,
            room: EXTENTS_AT_ONCE as u32,
            spare: 0,
        };
        let mut answer = Extents(query, [Extent::default(); EXTENTS_AT_ONCE]);
        // SAFETY: The kernel writes the query and as many extents as that has room for. Any bytes are valid.
        unsafe { ioctl(file, Updater::<FS_IOC_FIEMAP, _>::new(&mut answer)) }?;
        let found = &answer.1[..answer.0.found as usize];
        all.extend(found);
        range.start = found.last().map_or(range.end, |it| it.position + it.len);
    }
    Ok(all)
}

/// Makes `target` share the pages of `source` in `range`, unless their bytes differ. Tells whether they were alike.
pub fn deduplicate(source: &File, target: &File, range: Range<u64>) -> io::Result<bool> {
    let mut request = Dedupe {
        position: range.start,
        len: range.end - range.start,
        targets: 1,
        target: target.as_raw_fd().into(),
        target_position: range.start,
        ..Dedupe::default()
    };
    // SAFETY: The kernel reads and writes the request and its one target. Any bytes are valid.
    unsafe { ioctl(source, Updater::<FIDEDUPERANGE, _>::new(&mut request)) }?;
    match request.status {
        status @ 0.. => Ok(status == 0),
        errno => Err(io::Error::from_raw_os_error(-errno)),
    }
}

/// Grows the mounted file system that holds `file` to `size` bytes, and returns how many it had.
pub fn grow(file: &File, mut size: u64) -> rustix::io::Result<u64> {
    // SAFETY: The kernel reads and writes one `u64`.
    unsafe { ioctl(file, Updater::<GROW, _>::new(&mut size)) }?;
    Ok(size)
}

/// Copies `tree` into the empty directory `home`. Returns the names that it made, and how long writers were held.
pub fn snapshot(tree: &File, home: &File) -> rustix::io::Result<(u64, Duration)> {
    let mut words = [tree.as_raw_fd() as u64, 0, 0];
    // SAFETY: The kernel reads and writes three `u64`.
    unsafe { ioctl(home, Updater::<SNAPSHOT, _>::new(&mut words)) }?;
    Ok((words[1], Duration::from_nanos(words[2])))
}

/// Goes on with a check of the mounted file system that holds `file`.
pub fn scrub(file: &File, request: &mut Request) -> rustix::io::Result<()> {
    // SAFETY: The kernel reads and writes one `Request`, for which any bytes are valid.
    unsafe { ioctl(file, Updater::<SCRUB, _>::new(request)) }
}

/// Goes on with a listing of one of its directories.
pub fn list_for_scrub(file: &File, listing: &mut Listing) -> rustix::io::Result<()> {
    // SAFETY: The kernel reads and writes one `Listing`, for which any bytes are valid.
    unsafe { ioctl(file, Updater::<LIST, _>::new(listing)) }
}

/// As `blockdev --setro`. It lasts until the next boot.
pub fn make_read_only(device: &File) -> io::Result<()> {
    // SAFETY: The kernel only reads an `int`.
    Ok(unsafe { ioctl(device, Setter::<BLKROSET, libc::c_int>::new(1)) }?)
}

/// Attaches an open `/dev/pmfs_rs` to a character device, and returns the device's size.
pub fn attach(control: &File, device: &OwnedFd, alone: bool) -> rustix::io::Result<u64> {
    let mut word = device.as_raw_fd() as u64;
    // SAFETY: The kernel reads and writes one `u64`.
    unsafe {
        match alone {
            true => ioctl(control, Updater::<ATTACH_ALONE, _>::new(&mut word)),
            false => ioctl(control, Updater::<ATTACH, _>::new(&mut word)),
        }
    }?;
    Ok(word)
}

/// Makes an empty directory a coffer of at most `limit` bytes, or with 0 of the file system's size.
pub fn make_coffer(dir: &File, limit: u64) -> rustix::io::Result<()> {
    // SAFETY: The kernel only reads a `u64`.
    unsafe { ioctl(dir, Setter::<MAKE, u64>::new(limit)) }
}

pub fn describe_coffer(dir: &File) -> rustix::io::Result<Description> {
    // SAFETY: The kernel fills a whole `Description`, for which any bytes are valid.
    unsafe { ioctl(dir, Getter::<DESCRIBE, Description>::new()) }
}

/// Makes a coffer an empty directory.
pub fn discard_coffer(dir: &File) -> rustix::io::Result<()> {
    // SAFETY: It takes no argument.
    unsafe { ioctl(dir, NoArg::<DISCARD>::new()) }
}

/// Whether the preloaded library can have a key. This takes one.
pub fn has_protection_keys() -> bool {
    // SAFETY: A key that no page has changes nothing.
    cfg!(target_arch = "x86_64")
        && unsafe { libc::syscall(libc::SYS_pkey_alloc, 0usize, 0usize) } > 0
}

/// How a call is made.
#[derive(Clone, Copy)]
pub enum Route {
    /// Directly, as rustix makes all of them.
    Kernel,
    /// Through the C library, where fakeroot can answer it.
    Library,
}

fn length(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// llistxattr(2).
pub fn xattr_names<'a>(route: Route, path: &CStr, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let len = match route {
        Route::Kernel => rustix::fs::llistxattr(path, &mut *buffer)?,
        // SAFETY: The path ends in a NUL, and the buffer has the length that is given.
        Route::Library => length(unsafe {
            libc::llistxattr(path.as_ptr(), buffer.as_mut_ptr().cast(), buffer.len())
        })?,
    };
    Ok(&buffer[..len])
}

/// lgetxattr(2).
pub fn xattr<'a>(
    route: Route,
    path: &CStr,
    name: &CStr,
    buffer: &'a mut [u8],
) -> io::Result<&'a [u8]> {
    let len = match route {
        Route::Kernel => rustix::fs::lgetxattr(path, name, &mut *buffer)?,
        // SAFETY: Both strings end in a NUL, and the buffer has the length that is given.
        Route::Library => length(unsafe {
            libc::lgetxattr(
                path.as_ptr(),
                name.as_ptr(),
                buffer.as_mut_ptr().cast(),
                buffer.len(),
            )
        })?,
    };
    Ok(&buffer[..len])
}

/// Has this thread keep to the quotas, which root otherwise passes.
pub fn heed_quotas() -> io::Result<()> {
    let mut sets = capabilities(None)?;
    sets.effective.remove(CapabilitySet::SYS_RESOURCE);
    Ok(set_capabilities(None, sets)?)
}
