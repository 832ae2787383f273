// SPDX-License-Identifier: GPL-2.0

//! Clones, and the mappings of pages that files share.
//!
//! A shared page has no large entry, and none that is writable. Its entry goes before a file gets a copy in its place.

use crate::dax::PAGE;
use crate::fs::objects::entries::when_idle;
use crate::fs::objects::file_system::Inode;
use crate::fs::objects::inode::Locked;
use crate::fs::operations::{Cloning, Operations, ShareOps};
use crate::fs::values::abi::count;
use crate::{bindings, prelude::*, task};
use core::ops::Range;
use kernel::{error::to_result, types::ScopeGuard};

impl<T: ShareOps> Inode<T> {
    /// Unmaps all of it. It fails with `EBUSY` if I/O holds a page for about so many `millis`.
    pub fn unmap_within(&self, millis: u32) -> Result {
        let mut tries = 0..millis;
        when_idle(|| {
            tries.next().ok_or(EBUSY)?;
            Ok(self
                .try_unmap(&self.exclude_faults(), &(0..u64::MAX))?
                .then_some(()))
        })
    }

    /// Unmaps `range`, and runs `work` before any fault can map it again.
    fn while_unmapped(&self, range: Range<u64>, work: impl Fn() -> Result) -> Result {
        when_idle(|| {
            let locked = self.exclude_faults();
            self.try_unmap(&locked, &range)?.then(&work).transpose()
        })
    }

    /// Gives it copies of the shared pages with any of `bytes`. A failure comes with the position that it has reached.
    #[inline(never)]
    pub(super) fn unshare(
        &self,
        mut bytes: Range<u64>,
        may_wait: bool,
    ) -> Result<(), (u64, Error)> {
        while !bytes.is_empty() {
            let next = T::next_shared(self, bytes.clone(), may_wait);
            let Some(shared) = next.map_err(|error| (bytes.start, error))? else {
                break;
            };
            let copied = match (may_wait, task::may_continue()) {
                (false, _) => Err(EAGAIN),
                (true, false) => Err(EINTR),
                (true, true) => {
                    self.while_unmapped(shared.clone(), || T::unshare(self, shared.clone()))
                }
            };
            self.count_blocks();
            if let Err(error) = copied {
                let left = T::next_shared(self, shared.clone(), false).ok().flatten();
                return Err((left.unwrap_or(shared).start.max(bytes.start), error));
            }
            bytes.start = shared.end;
        }
        Ok(())
    }

    /// Comes before `bytes` change in place, under `i_rwsem`.
    #[inline]
    pub(super) fn prepare_change(&self, bytes: Range<u64>) -> Result {
        match T::shares(self) {
            true => self.unshare(bytes, true).map_err(|(_, error)| error),
            false => Ok(()),
        }
    }

    /// Comes before it grows to `size`, under `i_rwsem`. The rest of its last page is then zeroed.
    #[inline]
    pub fn prepare_growth(&self, size: u64) -> Result {
        self.prepare_change(self.size()..size.min(self.size().next_multiple_of(PAGE)))
    }
}

/// Lets the VFS check a deduplication without reading anything: it finds only holes, and so no difference.
fn only_holes() -> &'static bindings::iomap_ops {
    /// # Safety
    ///
    /// Called as `iomap_begin`.
    unsafe extern "C" fn begin(
        _inode: *mut bindings::inode,
        position: i64,
        len: i64,
        _flags: c_uint,
        answer: *mut bindings::iomap,
        _source: *mut bindings::iomap,
    ) -> c_int {
        // SAFETY: By the contract. The answer is zeroed.
        let answer = unsafe { &mut *answer };
        (answer.offset, answer.length) = (position, len as u64);
        (answer.type_, answer.addr) = (bindings::KEXT_IOMAP_HOLE, bindings::KEXT_IOMAP_NULL_ADDR);
        0
    }
    &const {
        bindings::iomap_ops {
            iomap_begin: Some(begin),
            iomap_end: None,
            iomap_next: None,
        }
    }
}

/// Stops faults on two files, which may be one.
fn exclude_faults<'a, T: ShareOps>(
    one: &'a Inode<T>,
    other: &'a Inode<T>,
) -> (Locked<'a>, Option<Locked<'a>>) {
    // SAFETY: The mappings are valid. That takes each lock once, and the guards take over.
    unsafe {
        bindings::filemap_invalidate_lock_two(one.mapping(), other.mapping());
        let second = (one.raw() != other.raw()).then(|| Locked::new(other.invalidate_lock()));
        (Locked::new(one.invalidate_lock()), second)
    }
}

/// # Safety
///
/// Called as `remap_file_range`.
pub(super) unsafe extern "C" fn remap<T: Operations>(
    source: *mut bindings::file,
    start: i64,
    target: *mut bindings::file,
    position: i64,
    mut len: i64,
    flags: c_uint,
) -> i64 {
    // SAFETY: By the contract, and the VFS has checked that both lie on one superblock.
    let (from, to) = unsafe { (Inode::<T>::of_file(source), Inode::<T>::of_file(target)) };
    let how = match flags {
        _ if flags & bindings::KEXT_REMAP_FILE_DEDUP != 0 => Cloning::Equal,
        _ if flags & bindings::KEXT_REMAP_FILE_CAN_SHORTEN != 0 => Cloning::InOrder,
        _ => Cloning::Whole,
    };
    count(|| {
        if T::is_lendable(from.node()) || T::is_lendable(to.node()) {
            return Err(EOPNOTSUPP);
        } else if from.kind() != bindings::S_IFREG || to.kind() != bindings::S_IFREG {
            return Err(EINVAL);
        }
        // SAFETY: Both are regular files, and the guard releases what this takes.
        let locked = unsafe {
            bindings::lock_two_nondirectories(from.raw(), to.raw());
            ScopeGuard::new(|| bindings::unlock_two_nondirectories(from.raw(), to.raw()))
        };
        // SAFETY: By the contract; we hold both `i_rwsem`. That checks the ranges, and may shorten them.
        to_result(unsafe {
            bindings::dax_remap_file_range_prep(
                source,
                start,
                target,
                position,
                &mut len,
                flags,
                only_holes(),
            )
        })?;
        if len <= 0 {
            return Ok(0);
        }
        let (start, position, len) = (start as u64, position as u64, len as u64);
        let changed = match how {
            Cloning::Whole => 0..u64::MAX,
            _ => position.min(to.size())..position.saturating_add(len),
        };
        // SAFETY: By the contract.
        let now = (how != Cloning::Equal && unsafe { super::file::moves_times(target) })
            .then(|| to.stamp());
        let outcome = when_idle(|| {
            let (first, second) = exclude_faults(from, to);
            let is_idle = from.try_unmap(&first, &(start..start.saturating_add(len)))?
                && to.try_unmap(second.as_ref().unwrap_or(&first), &changed)?;
            is_idle
                .then(|| T::clone_range((from, start), (to, position), len, how, now))
                .transpose()
        });
        // Even a failure may have changed something. A deduplication has moved no time, though a fault may be doing so.
        if how == Cloning::Equal {
            to.count_blocks();
        } else {
            let status = T::status(to);
            to.set_attributes(&status.attributes);
            to.grow_to(status.size);
        }
        drop(locked);
        let cloned = outcome?.min(len);
        // SAFETY: By the contract.
        if unsafe { (*target).f_flags } & bindings::O_DSYNC != 0 || to.is_sync() {
            T::commit(to, false)?;
        }
        Ok(cloned as usize)
    }) as i64
}

/// Shares what it can and copies the rest, so that the count is short only where that of a write would be.
///
/// # Safety
///
/// Called as `copy_file_range`.
pub(super) unsafe extern "C" fn copy<T: Operations>(
    source: *mut bindings::file,
    start: i64,
    target: *mut bindings::file,
    position: i64,
    len: usize,
    _flags: c_uint,
) -> isize {
    // SAFETY: By the contract both are files of `T`, and the VFS has checked that the ends of the ranges fit.
    unsafe {
        let flags = bindings::KEXT_REMAP_FILE_CAN_SHORTEN;
        let shared = match (*(*source).f_inode).i_sb == (*(*target).f_inode).i_sb {
            true => remap::<T>(source, start, target, position, len as i64, flags).max(0),
            false => 0,
        };
        if shared != 0 {
            bindings::kext_file_accessed(source);
        }
        let (mut start, mut position) = (start.wrapping_add(shared), position.wrapping_add(shared));
        let copied = match len.saturating_sub(shared as usize) {
            0 => 0,
            rest => bindings::splice_file_range(source, &mut start, target, &mut position, rest),
        };
        match shared {
            0 => copied,
            _ => (shared as isize).wrapping_add(copied.max(0)),
        }
    }
}
