// SPDX-License-Identifier: GPL-2.0

//! A file's DAX entries.
//!
//! `fs/dax.c` keeps an entry for each page that has faulted, even after `munmap`. An entry must
//! go before its page leaves the file, which is what [`Inode::unmap`] is for.

use super::file_system::{FileSystem, Inode};
use super::inode::Locked;
use crate::dax::{HUGE_PAGE, PAGE};
use crate::fs::values::mapped::MappingState;
use crate::{bindings, prelude::*};
use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering};
use kernel::error::to_result;
use kernel::time::{delay::fsleep, Delta};

/// Repeats `attempt` while I/O holds a page that it must unmap, or until a signal comes.
pub(crate) fn when_idle<R>(mut attempt: impl FnMut() -> Result<Option<R>>) -> Result<R> {
    loop {
        if let Some(done) = attempt()? {
            return Ok(done);
        }
        // SAFETY: It only looks at the current task.
        if unsafe { bindings::kext_signal_pending() } {
            return Err(ERESTARTSYS);
        }
        fsleep(Delta::from_millis(1));
    }
}

/// Keeps faults out of a file, a range of which has no entries. See [`Inode::unmap`].
pub struct Unmapped<'a, T: FileSystem> {
    inode: &'a Inode<T>,
    _locked: Locked<'a>,
}

impl<T: FileSystem> Unmapped<'_, T> {
    /// Sets the file's size. If that shrinks it, the range must have covered what is cut off.
    pub fn set_size(&self, size: u64) {
        let shrinks = size < self.inode.size();
        self.inode.set_size(size);
        if shrinks {
            self.drop_private_pages(size);
        }
    }

    /// Discards what private mappings have changed in the pages from the byte `start` on.
    pub(crate) fn drop_private_pages(&self, start: u64) {
        if self.inode.is_mapped() {
            let first = start.div_ceil(PAGE) as usize;
            // SAFETY: The mapping is valid. A length of zero means all the rest.
            unsafe { bindings::unmap_mapping_pages(self.inode.mapping(), first, 0, true) };
        }
    }
}

impl<T: FileSystem> Inode<T> {
    #[inline]
    pub(crate) fn mapping(&self) -> *mut bindings::address_space {
        // SAFETY: The inode is valid.
        unsafe { &raw mut (*self.raw()).i_data }
    }

    #[inline]
    pub(crate) fn invalidate_lock(&self) -> *mut bindings::rw_semaphore {
        // SAFETY: The inode is valid.
        unsafe { &raw mut (*self.mapping()).invalidate_lock }
    }

    #[inline]
    pub(crate) fn state(&self) -> &MappingState {
        // SAFETY: The inode is one of ours, and is borrowed.
        unsafe { Self::mapping_state(self.raw()) }
    }

    #[inline]
    pub(crate) fn is_mapped(&self) -> bool {
        self.state().is_mapped()
    }

    #[inline]
    fn mapped_inodes(&self) -> &AtomicUsize {
        self.sb().info().removal.mapped_inodes(self.state().stripe)
    }

    pub(crate) fn set_mapped(&self, mapped: bool) {
        let count = self.mapped_inodes();
        // The count rises first and falls last, so it is never too low.
        if mapped {
            count.fetch_add(1, Ordering::SeqCst);
            let info = self.sb().info();
            if info.dax.is_stacked() {
                info.removal.first_mappings.fetch_add(1, Ordering::SeqCst);
            }
        }
        if self.state().mapped.swap(mapped, Ordering::SeqCst) {
            count.fetch_sub(1, Ordering::SeqCst);
        }
    }

    pub(crate) fn exclude_faults(&self) -> Locked<'_> {
        // SAFETY: The semaphore lives as long as the inode.
        unsafe {
            bindings::down_write(self.invalidate_lock());
            Locked::new(self.invalidate_lock())
        }
    }

    /// Flushes what was stored through mappings, from the byte `first` to the byte `last`.
    #[inline]
    pub(crate) fn write_back(&self, first: i64, last: i64) -> Result {
        if !self.is_mapped() {
            return Ok(());
        }
        // SAFETY: The mapping is valid.
        to_result(unsafe { bindings::filemap_write_and_wait_range(self.mapping(), first, last) })
    }

    /// Flushes all that was stored through mappings.
    #[inline]
    pub fn write_back_all(&self) -> Result {
        self.write_back(0, i64::MAX)
    }

    /// Stops faults, flushes and unmaps `range`, and waits until no I/O holds one of its pages.
    /// They can then leave the file. The caller holds `i_rwsem`.
    pub fn unmap(&self, range: Range<u64>) -> Result<Unmapped<'_, T>> {
        /// Lets the I/O, which may need a fault, go on.
        ///
        /// # Safety
        ///
        /// The caller holds the inode's `invalidate_lock` exclusively.
        unsafe extern "C" fn wait(inode: *mut bindings::inode) {
            // SAFETY: By the contract.
            unsafe {
                let mapping = &raw mut (*inode).i_data;
                bindings::up_write(&raw mut (*mapping).invalidate_lock);
                bindings::schedule();
                bindings::down_write(&raw mut (*mapping).invalidate_lock);
                bindings::filemap_write_and_wait_range(mapping, 0, i64::MAX);
            }
        }
        let _locked = self.exclude_faults();
        if self.state().shows_shared.load(Ordering::SeqCst) {
            drop(_locked);
            return self.unmap_shared(&range);
        }
        if self.is_mapped() && !range.is_empty() {
            // `wait` drops the lock and keeps a pointer to a `struct page`, so a removal must not
            // end meanwhile. If this count is too late for one, that has deleted every entry.
            let count = self.mapped_inodes();
            count.fetch_add(1, Ordering::SeqCst);
            let _counted = kernel::types::ScopeGuard::new(|| {
                count.fetch_sub(1, Ordering::SeqCst);
            });
            // A large entry is deleted whole, and with it the note that it is dirty.
            let byte = |offset: u64| i64::try_from(offset).unwrap_or(i64::MAX);
            let first = byte(range.start & !(HUGE_PAGE - 1));
            let last = byte(range.end.wrapping_sub(1) | (HUGE_PAGE - 1));
            self.write_back(first, last)?;
            // SAFETY: We hold `invalidate_lock` exclusively.
            to_result(unsafe { bindings::dax_break_layout(self.raw(), first, last, Some(wait)) })?;
        }
        Ok(Unmapped {
            inode: self,
            _locked,
        })
    }

    /// [`unmap`](Self::unmap), where `fs/dax.c` would wait until no other file maps a page either.
    #[cold]
    fn unmap_shared(&self, range: &Range<u64>) -> Result<Unmapped<'_, T>> {
        when_idle(|| {
            let _locked = self.exclude_faults();
            Ok(self.try_unmap(&_locked, range)?.then_some(Unmapped {
                inode: self,
                _locked,
            }))
        })
    }

    /// Flushes and unmaps the pages with `range`, unless I/O holds one. The caller has stopped faults. Unlike
    /// [`unmap`](Self::unmap) it spares the pages around them, which the caller itself may hold.
    pub(crate) fn try_unmap(&self, _: &Locked<'_>, range: &Range<u64>) -> Result<bool> {
        if !self.is_mapped() || range.is_empty() {
            return Ok(true);
        }
        let end = |byte: u64| {
            let byte = byte.min(i64::MAX as u64);
            // SAFETY: The mapping is valid.
            let is_large = unsafe {
                bindings::kext_dax_entry_is_large(self.mapping(), (byte / PAGE) as usize)
            };
            (byte, if is_large { HUGE_PAGE - 1 } else { PAGE - 1 })
        };
        // A large entry is deleted whole.
        let ((first, below), (last, above)) = (end(range.start), end(range.end.wrapping_sub(1)));
        let (first, last) = ((first & !below) as i64, (last | above) as i64);
        self.write_back(first, last)?;
        // SAFETY: The caller holds `invalidate_lock` exclusively, which a removal waits for. With no callback this
        // fails only for a page that is held.
        Ok(unsafe { bindings::dax_break_layout(self.raw(), first, last, None) } == 0)
    }

    /// Deletes its entries before a loan, unless that loan would hide something from a mapping, a watch,
    /// a lease or a mount.
    pub fn quiesce(&self) -> Result {
        // SAFETY: The inode is valid.
        if unsafe { bindings::kext_inode_is_observed(self.raw()) } {
            return Err(EBUSY);
        }
        let _locked = self.lock(false)?;
        drop(self.unmap(0..u64::MAX)?);
        if self.is_mapped() {
            // Only its entries have kept it in memory, where it would outlive its last name.
            // SAFETY: The inode is valid.
            unsafe { bindings::d_mark_dontcache(self.raw()) };
        }
        Ok(())
    }

    /// Has mappings that show zeros for a range fault again, after a write to it.
    #[inline]
    pub(crate) fn unmap_holes(&self, range: Range<u64>) {
        if self.state().shows_holes.load(Ordering::SeqCst) {
            let (first, end) = (range.start / PAGE, range.end.div_ceil(PAGE));
            // This waits for a fault that was told of the hole before the write.
            let _locked = self.exclude_faults();
            let (first, pages) = (first as usize, end.wrapping_sub(first) as usize);
            // SAFETY: The mapping is valid.
            unsafe { bindings::unmap_mapping_pages(self.mapping(), first, pages, false) };
        }
    }

    /// Whether it may have entries for memory that the device has left.
    #[inline]
    pub(crate) fn lags_behind_a_move(&self) -> bool {
        self.state().moves.load(Ordering::Acquire) != self.sb().info().dax.moves()
    }

    /// Deletes such entries. While I/O holds one of their pages, it only unmaps them, and fails.
    #[cold]
    pub(crate) fn follow_move(&self) -> Result {
        let (_locked, dax) = (self.exclude_faults(), &self.sb().info().dax);
        let moves = dax.moves();
        if self.lags_behind_a_move() && !dax.is_gone() {
            // If anything is dirty this fails, and leaves the error for `fsync` to report.
            let _ = self.write_back_all();
            // SAFETY: We hold `invalidate_lock` exclusively, which a removal waits for.
            to_result(unsafe { bindings::dax_break_layout(self.raw(), 0, i64::MAX, None) })?;
        }
        self.state().moves.store(moves, Ordering::Release);
        Ok(())
    }

    /// Deletes every entry, dirty or not.
    ///
    /// # Safety
    ///
    /// No fault can make another.
    #[inline]
    pub(crate) unsafe fn drop_entries(&self) {
        if self.is_mapped() {
            // SAFETY: By the contract.
            unsafe {
                // The next call would wait for the mappings of other files too.
                while self.state().shows_shared.load(Ordering::SeqCst)
                    && bindings::dax_break_layout(self.raw(), 0, i64::MAX, None) != 0
                {
                    fsleep(Delta::from_millis(1));
                }
                bindings::dax_break_layout_final(self.raw());
                bindings::truncate_inode_pages_final(self.mapping());
            }
            self.set_mapped(false);
        }
    }

    /// Deletes every entry, once the device is gone.
    pub(crate) fn unmap_for_good(&self) {
        if self.sb().info().dax.is_gone() {
            // The lock is not kept: I/O that has pinned one page may fault on the next.
            drop(self.exclude_faults());
            // SAFETY: Earlier faults have ended, and later ones stop as they see that it is gone.
            unsafe { self.drop_entries() };
        }
    }
}
