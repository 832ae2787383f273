// SPDX-License-Identifier: GPL-2.0

//! Regular files: reading, writing, syncing and allocating.

use super::{attr, extents, fault, ioctl, mapping, sharing};
use crate::dax::{Destination, Source};
use crate::fs::objects::file_system::Inode;
use crate::fs::operations::{Allocation, FileOps, Operations, Write};
use crate::fs::values::abi::{count, status};
use crate::fs::values::attributes::ATOMIC_LENGTHS;
use crate::{bindings, prelude::*};
use kernel::error::to_result;
use kernel::iov::{IovIterDest, IovIterSource};

pub(crate) const fn inode_operations<T: Operations>() -> &'static bindings::inode_operations {
    &const {
        bindings::inode_operations {
            fiemap: Some(extents::fiemap::<T>),
            ..attr::with_flags::<T>()
        }
    }
}

pub(crate) const fn operations<T: Operations>() -> &'static bindings::file_operations {
    &const {
        bindings::file_operations {
            fop_flags: bindings::KEXT_FOP_MMAP_SYNC | bindings::KEXT_FOP_BUFFER_WASYNC,
            open: Some(open::<T>),
            llseek: Some(mapping::seek::<T>),
            read_iter: Some(read::<T>),
            write_iter: Some(write::<T>),
            splice_read: Some(bindings::copy_splice_read),
            splice_write: Some(splice_write),
            mmap_prepare: Some(fault::prepare::<T>),
            #[cfg(CONFIG_TRANSPARENT_HUGEPAGE)]
            get_unmapped_area: Some(bindings::thp_get_unmapped_area),
            fsync: Some(fsync::<T>),
            fallocate: Some(fallocate::<T>),
            copy_file_range: Some(sharing::copy::<T>),
            remap_file_range: Some(sharing::remap::<T>),
            setlease: Some(bindings::generic_setlease),
            ..ioctl::operations::<T>()
        }
    }
}

/// # Safety
///
/// Called as `open`.
unsafe extern "C" fn open<T: FileOps>(
    inode: *mut bindings::inode,
    file: *mut bindings::file,
) -> c_int {
    // SAFETY: By the contract. No other task has the file yet.
    status(|| unsafe {
        Inode::<T>::from_raw(inode).fs().may_open()?;
        (*file).f_mode |= bindings::KEXT_FMODE_CAN_ODIRECT
            | bindings::KEXT_FMODE_CAN_ATOMIC_WRITE
            | bindings::KEXT_FMODE_NOWAIT;
        to_result(bindings::generic_file_open(inode, file))
    })
}

/// # Safety
///
/// Called as `read_iter`.
#[inline(never)]
pub(super) unsafe extern "C" fn read<T: FileOps>(
    request: *mut bindings::kiocb,
    buffers: *mut bindings::iov_iter,
) -> isize {
    // SAFETY: By the contract. The VFS has checked that the position is not negative.
    count(|| unsafe {
        let (file, position) = ((*request).ki_filp, (*request).ki_pos);
        let mut to = Destination(IovIterDest::from_raw(buffers));
        let wanted = to.remaining();
        if wanted == 0 {
            return Ok(0);
        }
        let inode = Inode::<T>::of_file(file);
        let may_wait = (*request).ki_flags & bindings::KEXT_IOCB_NOWAIT == 0;
        let read = inode.between_writes(may_wait, || T::read(inode, position as u64, &mut to))?;
        // The caller will trust this many bytes of its buffers.
        let read = read.min(wanted.wrapping_sub(to.remaining()));
        (*request).ki_pos = position.wrapping_add(read as i64);
        bindings::kext_file_accessed(file);
        Ok(read)
    })
}

/// Removes the set-id bits and capabilities that a change to the contents forfeits.
///
/// # Safety
///
/// `file` is open on `inode`, and the caller holds `i_rwsem`.
#[inline]
unsafe fn drop_privileges<T: FileOps>(inode: &Inode<T>, file: *mut bindings::file) -> Result {
    if inode.has_flag(bindings::S_NOSEC) {
        return Ok(());
    }
    // SAFETY: By the contract.
    to_result(unsafe { bindings::file_remove_privs(file) })
}

/// Whether changes through `file` move the times. They do not if an NFS client keeps those.
///
/// # Safety
///
/// `file` is open.
#[inline]
pub(super) unsafe fn moves_times(file: *mut bindings::file) -> bool {
    // SAFETY: By the contract.
    unsafe { (*file).f_mode & bindings::KEXT_FMODE_NOCMTIME == 0 }
}

/// Fails unless a write of `whole` bytes can be atomic, and no limit has shortened it.
///
/// # Safety
///
/// The first two are the arguments of `write_iter`.
#[cold]
unsafe fn check_atomic(
    request: *mut bindings::kiocb,
    buffers: *mut bindings::iov_iter,
    whole: usize,
) -> Result {
    // SAFETY: By the contract.
    unsafe {
        // From Linux 7.3.11 on, the VFS has refused one that a limit would shorten in the same way.
        if IovIterSource::from_raw(buffers).len() != whole || !ATOMIC_LENGTHS.contains(&whole) {
            return Err(EINVAL);
        }
        to_result(bindings::generic_atomic_write_valid(request, buffers))?;
        // It waits for I/O that holds the old pages.
        ((*request).ki_flags & bindings::KEXT_IOCB_NOWAIT == 0)
            .then_some(())
            .ok_or(EAGAIN)
    }
}

/// Readies a file that shares for a write at `position`, and shortens that to what it can take. One that is atomic
/// replaces its pages by itself.
///
/// # Safety
///
/// `buffers` are those of that write, and the caller holds `i_rwsem`.
#[cold]
unsafe fn unshare_for<T: FileOps>(
    inode: &Inode<T>,
    (position, buffers): (u64, *mut bindings::iov_iter),
    is_atomic: bool,
    may_wait: bool,
) -> Result {
    // SAFETY: By the contract.
    let len = unsafe { IovIterSource::from_raw(buffers) }.len() as u64;
    let (size, end) = (
        inode.size(),
        position.saturating_add(if is_atomic { 0 } else { len }),
    );
    match inode.unshare(size.min(position)..end, may_wait) {
        Err((reached, _)) if reached > position => {
            // SAFETY: By the contract, and this is less than it had.
            unsafe { bindings::kext_iov_iter_truncate(buffers, reached.wrapping_sub(position)) };
            Ok(())
        }
        outcome => outcome.map_err(|(_, error)| error),
    }
}

/// # Safety
///
/// Called as `write_iter`.
#[inline(never)]
pub(super) unsafe extern "C" fn write<T: FileOps>(
    request: *mut bindings::kiocb,
    buffers: *mut bindings::iov_iter,
) -> isize {
    // SAFETY: By the contract.
    unsafe {
        match (*request).ki_flags & bindings::KEXT_IOCB_ATOMIC {
            0 => write_as::<T, false>(request, buffers),
            _ => write_as::<T, true>(request, buffers),
        }
    }
}

/// # Safety
///
/// As for [`write`].
#[inline(never)]
unsafe fn write_as<T: FileOps, const IS_ATOMIC: bool>(
    request: *mut bindings::kiocb,
    buffers: *mut bindings::iov_iter,
) -> isize {
    // SAFETY: By the contract. `generic_write_checks` keeps the end below `s_maxbytes`.
    unsafe {
        let file = (*request).ki_filp;
        let inode = Inode::<T>::of_file(file);
        let has = |flag| (*request).ki_flags & flag != 0;
        let may_wait = !has(bindings::KEXT_IOCB_NOWAIT);
        let written = count(|| {
            let _locked = inode.lock(may_wait)?;
            if inode.is_immutable() {
                return Err(EPERM);
            }
            let whole = IS_ATOMIC.then(|| IovIterSource::from_raw(buffers).len());
            let wanted = bindings::generic_write_checks(request, buffers);
            if wanted <= 0 {
                return to_result(wanted as c_int).map(|()| 0);
            }
            if let Some(whole) = whole {
                check_atomic(request, buffers, whole)?;
            }
            // A commit waits, and so may the removal of privileges.
            let commits = || has(bindings::KEXT_IOCB_DSYNC) || inode.is_sync();
            if !may_wait && (commits() || !inode.has_flag(bindings::S_NOSEC)) {
                return Err(EAGAIN);
            }
            drop_privileges(inode, file)?;
            let position = (*request).ki_pos as u64;
            if T::shares(inode) {
                unshare_for(inode, (position, buffers), IS_ATOMIC, may_wait)?;
            }
            let now = moves_times(file).then(|| inode.stamp_if_later()).flatten();
            let mut from = Source::new(IovIterSource::from_raw(buffers));
            let written = match whole {
                None => T::write(inode, position, &mut from, Write { now, may_wait }),
                Some(whole) => T::write_atomically(inode, position, &mut from, now).map(|()| whole),
            };
            inode.count_blocks();
            let written = written.inspect_err(|_| from.rewind_to(0))?;
            let written = written.min(wanted as usize);
            from.rewind_to(written);
            if written != 0 {
                let end = position.wrapping_add(written as u64);
                if let Some(now) = now {
                    inode.set_modified(now);
                }
                inode.grow_to(end);
                inode.unmap_holes(position..end);
                (*request).ki_pos = end as i64;
            }
            Ok(written)
        });
        match written {
            ..=0 => written,
            _ => bindings::kext_generic_write_sync(request, written),
        }
    }
}

/// The VFS counts a splice as a write while it waits for data, which would hold up a freeze or a snapshot, and with
/// that every other writer, for as long as the pipe stays empty.
///
/// # Safety
///
/// Called as `splice_write`, and so within `file_start_write`.
unsafe extern "C" fn splice_write(
    pipe: *mut bindings::pipe_inode_info,
    file: *mut bindings::file,
    position: *mut i64,
    len: usize,
    flags: c_uint,
) -> isize {
    const NONBLOCK: c_uint = bindings::KEXT_SPLICE_F_NONBLOCK;
    // SAFETY: By the contract. The write is begun again each time that it has been ended.
    unsafe {
        loop {
            let done =
                bindings::iter_file_splice_write(pipe, file, position, len, flags | NONBLOCK);
            if done != EAGAIN.to_errno() as isize || flags & NONBLOCK != 0 {
                return done;
            }
            bindings::kext_file_end_write(file);
            let interruption = bindings::kext_pipe_wait_readable(pipe);
            bindings::kext_file_start_write(file);
            if interruption != 0 {
                return interruption as isize;
            }
        }
    }
}

/// # Safety
///
/// Called as `fsync`, of a file or a directory.
pub(crate) unsafe extern "C" fn fsync<T: FileOps>(
    file: *mut bindings::file,
    first: i64,
    last: i64,
    data_only: c_int,
) -> c_int {
    // SAFETY: By the contract.
    let inode = unsafe { Inode::<T>::of_file(file) };
    status(|| {
        if inode.is_mapped() {
            // SAFETY: By the contract. Each open file hears of a failure once.
            to_result(unsafe { bindings::file_write_and_wait_range(file, first, last) })?;
        }
        T::commit(inode, data_only != 0)
    })
}

/// # Safety
///
/// Called as `fallocate`.
pub(super) unsafe extern "C" fn fallocate<T: Operations>(
    file: *mut bindings::file,
    mode: c_int,
    start: i64,
    len: i64,
) -> c_long {
    // SAFETY: By the contract.
    let (inode, open_flags) = unsafe { (Inode::<T>::of_file(file), (*file).f_flags) };
    let keep_size = mode & bindings::KEXT_FALLOC_FL_KEEP_SIZE != 0;
    // The VFS has checked that neither is negative, and that the sum fits.
    let range = start as u64..start.saturating_add(len) as u64;
    status(|| {
        let what = match mode & !bindings::KEXT_FALLOC_FL_KEEP_SIZE {
            0 | bindings::KEXT_FALLOC_FL_UNSHARE_RANGE => Allocation::Fill { keep_size },
            bindings::KEXT_FALLOC_FL_ZERO_RANGE => Allocation::Zero { keep_size },
            bindings::KEXT_FALLOC_FL_PUNCH_HOLE => Allocation::Punch,
            bindings::KEXT_FALLOC_FL_WRITE_ZEROES if !keep_size => Allocation::WriteZeros,
            bindings::KEXT_FALLOC_FL_COLLAPSE_RANGE => Allocation::Collapse,
            bindings::KEXT_FALLOC_FL_INSERT_RANGE => Allocation::Insert,
            _ => return Err(EOPNOTSUPP),
        };
        {
            let _locked = inode.lock(true)?;
            if inode.is_immutable() {
                return Err(EPERM);
            }
            let shifts = matches!(what, Allocation::Collapse | Allocation::Insert);
            // SAFETY: By the contract; we hold `i_rwsem`.
            unsafe {
                if !keep_size && !shifts {
                    to_result(bindings::inode_newsize_ok(inode.raw(), range.end as i64))?;
                }
                drop_privileges(inode, file)?;
            }
            if mode & bindings::KEXT_FALLOC_FL_UNSHARE_RANGE != 0 {
                inode.prepare_change(range.clone())?;
            }
            if !keep_size && !shifts {
                inode.prepare_growth(range.end)?;
            }
            let removes_data = !matches!(what, Allocation::Fill { .. });
            let end = if shifts { u64::MAX } else { range.end };
            let unmapped = removes_data
                .then(|| inode.unmap(range.start..end))
                .transpose()?;
            // SAFETY: By the contract.
            let now = unsafe { moves_times(file) }.then(|| inode.stamp());
            let result = T::allocate(inode, what, range.clone(), now);
            // Even a failure may have changed something.
            let status = T::status(inode);
            inode.set_attributes(&status.attributes);
            match unmapped.filter(|_| shifts && status.size != inode.size()) {
                Some(unmapped) => {
                    unmapped.set_size(status.size);
                    unmapped.drop_private_pages(range.start);
                }
                None => inode.grow_to(status.size),
            }
            result?;
        }
        match open_flags & bindings::O_DSYNC != 0 || inode.is_sync() {
            true => T::commit(inode, false),
            false => Ok(()),
        }
    }) as c_long
}
