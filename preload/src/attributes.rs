// SPDX-License-Identifier: GPL-2.0

//! `stat` and its kin, and the calls that set attributes.

use std::ffi::{c_char, c_int, c_uint};

use libc::{gid_t, mode_t, ssize_t, timespec, uid_t, AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use pmfs_borrower::{Change, Moment, Status, Subject};
use pmfs_core::{Attrs, Kind, Time};

use crate::arena::{enter, is_outside};
use crate::wrap::{at, open_file, reply, status};

type Text = *const c_char;

const BLOCK: u32 = 4096;
const SECTOR: u32 = 512;
/// The flags of `statx` that mean nothing here.
const HARMLESS: c_int = libc::AT_NO_AUTOMOUNT | libc::AT_STATX_DONT_SYNC;
/// `STATX__RESERVED` and `STATX_WRITE_ATOMIC`.
const FOR_THE_KERNEL: c_uint = 0x8001_0000;

/// What a call that takes a path and the usual flags is about.
///
/// # Safety
///
/// `path` is null, or a string that lasts for `'a`.
#[inline(always)]
unsafe fn subject<'a>(from: c_int, path: Text, flags: c_int) -> Option<Subject<'a>> {
    // SAFETY: By the contract.
    let path = unsafe { at(from, path) }
        .filter(|_| flags & !(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) == 0)?;
    Some(match path.bytes {
        [] if flags & AT_EMPTY_PATH != 0 => Subject::Descriptor(open_file(from)?),
        _ if flags & AT_SYMLINK_NOFOLLOW != 0 => Subject::Unfollowed(path),
        _ => Subject::Followed(path),
    })
}

fn opened<'a>(descriptor: c_int) -> Option<Subject<'a>> {
    open_file(descriptor).map(Subject::Descriptor)
}

/// Has `fill` describe `subject`, and stores that at `to`. The key is closed by then, so a pointer that has
/// strayed faults.
///
/// # Safety
///
/// `to` has room for the answer, which is valid as zeros.
#[inline(always)]
unsafe fn look<T>(
    subject: Subject<'_>,
    to: *mut T,
    fill: impl Fn(&Status, &mut T),
) -> Option<c_int> {
    if (to.addr() as isize) < 4096 {
        return None;
    }
    // SAFETY: By the contract.
    let mut answer = unsafe { std::mem::zeroed() };
    let outcome = enter(
        #[inline(always)]
        |library| {
            library.status(
                subject,
                #[inline(always)]
                |status| fill(status, &mut answer),
            )
        },
    );
    reply(outcome, |()| {
        // SAFETY: By the contract.
        unsafe { to.write_unaligned(answer) };
        0
    })
}

/// Fills in `to`, which holds zeros or an earlier answer, as the module and the VFS would.
#[inline(always)]
fn summarise(Status { stat, device, .. }: &Status, to: &mut libc::stat) {
    let attrs = &stat.attrs;
    (to.st_dev, to.st_ino) = (*device, stat.ino.0);
    to.st_mode = (stat.kind.mode_bits() | attrs.permissions).into();
    (to.st_nlink, to.st_uid, to.st_gid) = (stat.nlink.into(), attrs.uid, attrs.gid);
    (to.st_size, to.st_blocks) = (stat.shown_size() as i64, stat.sectors() as i64);
    to.st_blksize = BLOCK.into();
    (to.st_atime, to.st_atime_nsec) = (attrs.atime.secs, attrs.atime.nanos.into());
    (to.st_mtime, to.st_mtime_nsec) = (attrs.mtime.secs, attrs.mtime.nanos.into());
    (to.st_ctime, to.st_ctime_nsec) = (attrs.ctime.secs, attrs.ctime.nanos.into());
}

/// # Safety
///
/// `to` has room for the answer.
#[inline(never)]
#[expect(
    clippy::redundant_closure,
    reason = "a function would be called through a shim"
)]
unsafe fn serve_stat(subject: Subject<'_>, to: *mut libc::stat) -> Option<c_int> {
    // SAFETY: By the contract. Zeros are a valid answer.
    unsafe {
        look(
            subject,
            to,
            #[inline(always)]
            |status, to| summarise(status, to),
        )
    }
}

/// The same for `statx`.
#[inline(always)]
fn describe(
    Status {
        stat,
        device,
        mount_ids,
        is_mount_root,
        known_attributes,
    }: &Status,
    mask: c_uint,
    to: &mut libc::statx,
) {
    const CHANGE_TIMES: c_uint = libc::STATX_CTIME | libc::STATX_MTIME;
    const FLAGS: u16 = Attrs::IMMUTABLE | Attrs::APPEND | Attrs::NODUMP;
    let (attrs, is_file, is_unique) = (
        &stat.attrs,
        stat.kind == Kind::File,
        mask & libc::STATX_MNT_ID_UNIQUE != 0,
    );
    let when = |is_set: bool, bits: c_uint| if is_set { bits } else { 0 };
    let aligned = when(is_file, mask & libc::STATX_DIOALIGN);
    to.stx_mask = (libc::STATX_BASIC_STATS | libc::STATX_BTIME)
        & !when(mask & CHANGE_TIMES == 0, CHANGE_TIMES)
        | aligned;
    to.stx_mask |= if is_unique {
        libc::STATX_MNT_ID_UNIQUE
    } else {
        libc::STATX_MNT_ID
    };
    let [dax, root] = [libc::STATX_ATTR_DAX, libc::STATX_ATTR_MOUNT_ROOT].map(|bit| bit as c_uint);
    to.stx_attributes =
        (c_uint::from(attrs.flags & FLAGS) | when(is_file, dax) | when(*is_mount_root, root))
            .into();
    to.stx_attributes_mask = *known_attributes;
    (to.stx_blksize, to.stx_nlink, to.stx_uid, to.stx_gid) =
        (BLOCK, stat.nlink, attrs.uid, attrs.gid);
    (to.stx_mode, to.stx_ino) = (stat.kind.mode_bits() | attrs.permissions, stat.ino.0);
    (to.stx_size, to.stx_blocks) = (stat.shown_size(), stat.sectors());
    for (to, time) in [
        (&mut to.stx_atime, attrs.atime),
        (&mut to.stx_btime, stat.btime),
        (&mut to.stx_ctime, attrs.ctime),
        (&mut to.stx_mtime, attrs.mtime),
    ] {
        (to.tv_sec, to.tv_nsec) = (time.secs, time.nanos);
    }
    (to.stx_dev_major, to.stx_dev_minor) = (libc::major(*device), libc::minor(*device));
    to.stx_mnt_id = mount_ids[usize::from(is_unique)];
    [to.stx_dio_mem_align, to.stx_dio_offset_align] = [when(aligned != 0, SECTOR); 2];
}

fn serve_change(subject: Subject<'_>, change: Change) -> Option<c_int> {
    status(enter(|library| library.change(subject, &change)))
}

fn serve_chmod(subject: Subject<'_>, mode: mode_t) -> Option<c_int> {
    serve_change(
        subject,
        Change {
            permissions: Some(mode as u16 & 0o7777),
            ..Change::default()
        },
    )
}

fn serve_chown(subject: Subject<'_>, ids: [u32; 2]) -> Option<c_int> {
    serve_change(
        subject,
        Change {
            owner: ids.map(|id| (id != u32::MAX).then_some(id)),
            ..Change::default()
        },
    )
}

/// # Safety
///
/// `times` is null, or points to two.
unsafe fn serve_times(subject: Subject<'_>, times: *const [timespec; 2]) -> Option<c_int> {
    let moment = |time: timespec| match time.tv_nsec {
        libc::UTIME_NOW => Some(Some(Moment::Now)),
        libc::UTIME_OMIT => Some(None),
        // The kernel rounds the first and the last second.
        nanos @ 0..1_000_000_000 if !matches!(time.tv_sec, i64::MIN | i64::MAX) => {
            Some(Some(Moment::At(Time {
                secs: time.tv_sec,
                nanos: nanos as u32,
            })))
        }
        _ => None,
    };
    let times = match times.addr() as isize {
        0 => [Some(Moment::Now); 2],
        ..4096 => return None,
        _ => {
            // SAFETY: By the contract.
            let [atime, mtime] = unsafe { times.read_unaligned() };
            [moment(atime)?, moment(mtime)?]
        }
    };
    (times != [None; 2]).then(|| {
        serve_change(
            subject,
            Change {
                times,
                ..Change::default()
            },
        )
    })?
}

fn serve_access(subject: Subject<'_>, mode: c_int) -> Option<c_int> {
    status(enter(|library| library.access(subject, mode as u32)))
}

/// # Safety
///
/// That of `readlinkat`.
unsafe fn serve_readlink(from: c_int, path: Text, to: *mut c_char, room: usize) -> Option<ssize_t> {
    // SAFETY: By the contract.
    let path = unsafe { at(from, path) }.filter(|_| room as c_int > 0)?;
    let take = |target: &[u8]| {
        let len = target.len().min(room as c_int as usize);
        // SAFETY: By the contract.
        unsafe {
            to.cast::<u8>()
                .copy_from_nonoverlapping(target.as_ptr(), len)
        };
        len
    };
    reply(
        enter(|library| is_outside(to.addr(), room).then(|| library.read_link(path, take))?),
        |len| len as ssize_t,
    )
}

export! {
    fn stat | stat64(path: Text, to: *mut libc::stat) -> c_int { serve_stat(subject(AT_FDCWD, path, 0)?, to) }
    fn lstat | lstat64(path: Text, to: *mut libc::stat) -> c_int { serve_stat(subject(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW)?, to) }
    fn fstat | fstat64(descriptor: c_int, to: *mut libc::stat) -> c_int { serve_stat(opened(descriptor)?, to) }
    fn fstatat | fstatat64(from: c_int, path: Text, to: *mut libc::stat, flags: c_int) -> c_int {
        serve_stat(subject(from, path, flags & !HARMLESS)?, to)
    }
    fn statx(from: c_int, path: Text, flags: c_int, mask: c_uint, to: *mut libc::statx) -> c_int {
        let subject = subject(from, path, flags & !HARMLESS).filter(|_| mask & FOR_THE_KERNEL == 0)?;
        look(subject, to, |found, to| describe(found, mask, to))
    }

    fn access | eaccess | euidaccess(path: Text, mode: c_int) -> c_int { serve_access(subject(AT_FDCWD, path, 0)?, mode) }
    fn faccessat(from: c_int, path: Text, mode: c_int, flags: c_int) -> c_int { serve_access(subject(from, path, flags & !libc::AT_EACCESS)?, mode) }
    fn readlink(path: Text, to: *mut c_char, room: usize) -> ssize_t { serve_readlink(AT_FDCWD, path, to, room) }
    fn readlinkat(from: c_int, path: Text, to: *mut c_char, room: usize) -> ssize_t { serve_readlink(from, path, to, room) }

    fn chmod(path: Text, mode: mode_t) -> c_int { serve_chmod(subject(AT_FDCWD, path, 0)?, mode) }
    fn fchmod(descriptor: c_int, mode: mode_t) -> c_int { serve_chmod(opened(descriptor)?, mode) }
    fn fchmodat(from: c_int, path: Text, mode: mode_t, flags: c_int) -> c_int { serve_chmod(subject(from, path, flags)?, mode) }
    fn chown(path: Text, user: uid_t, group: gid_t) -> c_int { serve_chown(subject(AT_FDCWD, path, 0)?, [user, group]) }
    fn lchown(path: Text, user: uid_t, group: gid_t) -> c_int { serve_chown(subject(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW)?, [user, group]) }
    fn fchown(descriptor: c_int, user: uid_t, group: gid_t) -> c_int { serve_chown(opened(descriptor)?, [user, group]) }
    fn fchownat(from: c_int, path: Text, user: uid_t, group: gid_t, flags: c_int) -> c_int { serve_chown(subject(from, path, flags)?, [user, group]) }
    fn futimens(descriptor: c_int, times: *const [timespec; 2]) -> c_int { serve_times(opened(descriptor)?, times) }
    fn utimensat(from: c_int, path: Text, times: *const [timespec; 2], flags: c_int) -> c_int { serve_times(subject(from, path, flags)?, times) }
    fn utime(path: Text, times: *const libc::utimbuf) -> c_int {
        let times = times.as_ref().map(|it| [it.actime, it.modtime].map(|tv_sec| timespec { tv_sec, tv_nsec: 0 }));
        serve_times(subject(AT_FDCWD, path, 0)?, times.as_ref().map_or(std::ptr::null(), std::ptr::from_ref))
    }
}
