// SPDX-License-Identifier: GPL-2.0

//! Where a file's pages are: for mappings straight onto the device, `FIEMAP` and `SEEK_HOLE`.
//!
//! `fs/dax.c` keeps an entry for each page that has faulted, even after `munmap`. An entry must
//! go before its page leaves the file, which is what [`Inode::unmap`] is for.

use core::ops::Range;
use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};

use kernel::error::to_result;
use kernel::page::{PAGE_SHIFT, PAGE_SIZE};
use kernel::prelude::*;
use kernel::sync::MutexGuard;

use super::claims::Claim;
use super::inode::Locked;
use super::removal::Stripe;
use super::{status, FileSystem, Inode};
use crate::bindings;
use crate::dax::HUGE_PAGE;

pub(super) const PAGE: u64 = PAGE_SIZE as u64;

/// Carries the wish for a copy through `fs/dax.c`, which passes on only errors.
pub(super) const NEEDS_COPY: Error = ENOTBLK;

/// Why a file's pages are asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Only to tell a user where they are.
    Report,
    /// To map them for reading. What lies past the end of the file must be zeros.
    Read,
    /// To map them for writing. A hole must be given zeroed pages.
    Write,
}

/// A run of a file's pages that is a hole, or is contiguous on the device.
pub struct Extent {
    /// The device offset of its first page, or `None` for a hole.
    pub at: Option<u64>,
    /// Its length in pages.
    pub pages: u64,
    /// Whether it has just been allocated.
    pub is_new: bool,
    /// Whether a power cut could still take it from the file.
    pub needs_commit: bool,
}

/// The map from a file's pages to the device's.
pub trait MappingOps: FileSystem {
    /// The extent that starts at the file's page `page`. Up to `pages` are of interest.
    ///
    /// `None`, for [`Purpose::Read`] alone, says that the last page cannot be shown as it is. A copy from
    /// [`read`](super::FileOps::read) is then mapped in its place, until the file changes.
    fn extent(
        inode: &Inode<Self>,
        page: u64,
        pages: u64,
        purpose: Purpose,
    ) -> Result<Option<Extent>>;

    /// Learns that it gave out the device's page at `at` while another place has it mapped.
    /// Returns the error for the fault.
    fn page_is_shared(inode: &Inode<Self>, at: u64) -> Error;
}

/// What has happened to a file's mappings.
#[derive(Default)]
pub(super) struct MappingState {
    /// It has been mapped, so it may have entries, and is counted in `mapped_inodes`.
    mapped: AtomicBool,
    stripe: Stripe,
    /// How often the device had moved when the oldest entry was made.
    moves: AtomicU32,
    /// A fault may have mapped the zero page for a hole.
    pub(super) shows_holes: AtomicBool,
    /// A fault may have mapped a copy of the last page.
    pub(super) shows_copy: AtomicBool,
}

impl MappingState {
    #[inline]
    pub(super) fn is_mapped(&self) -> bool {
        self.mapped.load(Ordering::SeqCst)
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
        if shrinks && self.inode.is_mapped() {
            let first = size.div_ceil(PAGE) as usize;
            // Private copies of the pages go too. A length of zero means all the rest.
            // SAFETY: The mapping is valid.
            unsafe { bindings::unmap_mapping_pages(self.inode.mapping(), first, 0, true) };
        }
    }
}

impl<T: FileSystem> Inode<T> {
    #[inline]
    pub(super) fn mapping(&self) -> *mut bindings::address_space {
        // SAFETY: The inode is valid.
        unsafe { &raw mut (*self.raw()).i_data }
    }

    #[inline]
    pub(super) fn invalidate_lock(&self) -> *mut bindings::rw_semaphore {
        // SAFETY: The inode is valid.
        unsafe { &raw mut (*self.mapping()).invalidate_lock }
    }

    #[inline]
    pub(super) fn state(&self) -> &MappingState {
        // SAFETY: The inode is one of ours, and is borrowed.
        unsafe { Self::mapping_state(self.raw()) }
    }

    #[inline]
    pub(super) fn is_mapped(&self) -> bool {
        self.state().is_mapped()
    }

    #[inline]
    fn mapped_inodes(&self) -> &AtomicUsize {
        self.sb().info().removal.mapped_inodes(self.state().stripe)
    }

    pub(super) fn set_mapped(&self, mapped: bool) {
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

    pub(super) fn exclude_faults(&self) -> Locked<'_> {
        // SAFETY: The semaphore lives as long as the inode.
        unsafe {
            bindings::down_write(self.invalidate_lock());
            Locked::new(self.invalidate_lock())
        }
    }

    /// Flushes what was stored through mappings, from the byte `first` to the byte `last`.
    #[inline]
    pub(super) fn write_back(&self, first: i64, last: i64) -> Result {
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
            let last = byte((range.end - 1) | (HUGE_PAGE - 1));
            self.write_back(first, last)?;
            // SAFETY: We hold `invalidate_lock` exclusively.
            to_result(unsafe { bindings::dax_break_layout(self.raw(), first, last, Some(wait)) })?;
        }
        Ok(Unmapped {
            inode: self,
            _locked,
        })
    }

    /// Has mappings that show zeros for a range fault again, after a write to it.
    #[inline]
    pub(super) fn unmap_holes(&self, range: Range<u64>) {
        if self.state().shows_holes.load(Ordering::SeqCst) {
            let (first, end) = (range.start / PAGE, range.end.div_ceil(PAGE));
            // This waits for a fault that was told of the hole before the write.
            let _locked = self.exclude_faults();
            let (first, pages) = (first as usize, (end - first) as usize);
            // SAFETY: The mapping is valid.
            unsafe { bindings::unmap_mapping_pages(self.mapping(), first, pages, false) };
        }
    }

    /// Whether it may have entries for memory that the device has left.
    #[inline]
    pub(super) fn lags_behind_a_move(&self) -> bool {
        self.state().moves.load(Ordering::Acquire) != self.sb().info().dax.moves()
    }

    /// Deletes such entries. While I/O holds one of their pages, it only unmaps them, and fails.
    #[cold]
    pub(super) fn follow_move(&self) -> Result {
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
    pub(super) unsafe fn drop_entries(&self) {
        if self.is_mapped() {
            // SAFETY: By the contract.
            unsafe {
                bindings::dax_break_layout_final(self.raw());
                bindings::truncate_inode_pages_final(self.mapping());
            }
            self.set_mapped(false);
        }
    }

    /// Deletes every entry, once the device is gone.
    pub(super) fn unmap_for_good(&self) {
        if self.sb().info().dax.is_gone() {
            // The lock is not kept: I/O that has pinned one page may fault on the next.
            drop(self.exclude_faults());
            // SAFETY: Earlier faults have ended, and later ones stop as they see that it is gone.
            unsafe { self.drop_entries() };
        }
    }
}

impl<T: MappingOps> Inode<T> {
    /// The extent for a fault. Its pages are inside the device. If they can be mapped, no other
    /// fault has mapped them anywhere else, and they come with a claim that the caller must unlock.
    fn extent_to_map(
        &self,
        page: u64,
        pages: u64,
        purpose: Purpose,
    ) -> Result<(Extent, Option<&Claim>)> {
        let shows_holes = &self.state().shows_holes;
        let mut extent = loop {
            let writers_know = shows_holes.load(Ordering::SeqCst);
            let extent = T::extent(self, page, pages, purpose)?.ok_or(NEEDS_COPY)?;
            if extent.at.is_some() || writers_know {
                break extent;
            }
            // A write that fills the hole from here on sees the flag. One may have just missed it.
            shows_holes.store(true, Ordering::SeqCst);
        };
        let Some(at) = extent.at else {
            return (purpose == Purpose::Read)
                .then_some((extent, None))
                .ok_or(EIO);
        };
        let dax = &self.sb().info().dax;
        let frames = dax.frames(at, extent.pages.min(pages) * PAGE);
        let (frame, len) = frames.filter(|_| at % PAGE == 0).ok_or(EIO)?;
        // `fs/dax.c` asks the driver itself, and must not get a page that an entry contradicts.
        if dax.is_stacked() && (dax.has_left(at, frame) || self.lags_behind_a_move()) {
            return Err(EAGAIN);
        }
        extent.pages = len / PAGE;
        if extent.pages != pages {
            return Ok((extent, None));
        }
        // SAFETY: These are pages of the device, and this is a fault.
        let claim = unsafe { self.claim(page, (at, frame), pages) }?;
        Ok((extent, Some(claim)))
    }
}

/// # Safety
///
/// Called as `iomap_begin`; if `FAULT`, from a page fault.
unsafe extern "C" fn begin<T: MappingOps, const FAULT: bool>(
    inode: *mut bindings::inode,
    position: i64,
    len: i64,
    flags: c_uint,
    answer: *mut bindings::iomap,
    _source: *mut bindings::iomap,
) -> c_int {
    // SAFETY: By the contract. The answer is zeroed.
    let (inode, answer) = unsafe { (Inode::<T>::from_raw(inode), &mut *answer) };
    let page = position as u64 / PAGE;
    let mut pages = (position as u64).saturating_add(len as u64).div_ceil(PAGE) - page;
    // What is preallocated past the end holds anything, so a report keeps it apart from the data.
    let past_the_end = !FAULT && {
        let within = inode.size().div_ceil(PAGE).saturating_sub(page);
        if within != 0 {
            pages = pages.min(within);
        }
        within == 0
    };
    status(|| {
        let (extent, claim) = match (FAULT, flags & bindings::KEXT_IOMAP_WRITE) {
            (false, _) => Ok((
                T::extent(inode, page, pages, Purpose::Report)?.ok_or(EIO)?,
                None,
            )),
            (true, 0) => inode.extent_to_map(page, pages, Purpose::Read),
            (true, _) => inode.extent_to_map(page, pages, Purpose::Write),
        }?;
        let (device, start) = inode.sb().info().dax.raw();
        // With a claim the length is not zero, so `end` is called.
        answer.private = claim.map_or(ptr::null(), ptr::from_ref).cast_mut().cast();
        answer.dax_dev = device;
        answer.offset = (page << PAGE_SHIFT) as i64;
        answer.length = extent.pages.min(pages) << PAGE_SHIFT;
        (answer.type_, answer.addr) = match extent.at {
            Some(at) if FAULT => (bindings::KEXT_IOMAP_MAPPED, at + start),
            Some(at) if past_the_end => (bindings::KEXT_IOMAP_UNWRITTEN, at),
            Some(at) => (bindings::KEXT_IOMAP_MAPPED, at),
            None => (bindings::KEXT_IOMAP_HOLE, bindings::KEXT_IOMAP_NULL_ADDR),
        };
        answer.flags = u16::from(extent.is_new) * bindings::KEXT_IOMAP_F_NEW
            + u16::from(extent.needs_commit) * bindings::KEXT_IOMAP_F_DIRTY;
        (answer.length != 0).then_some(()).ok_or(EIO)
    })
}

/// # Safety
///
/// Called as `iomap_end`, after [`begin`].
unsafe extern "C" fn end(
    _inode: *mut bindings::inode,
    _position: i64,
    _len: i64,
    _written: isize,
    _flags: c_uint,
    answer: *mut bindings::iomap,
) -> c_int {
    // SAFETY: By the contract this is null, or a claim that this task has locked.
    unsafe {
        let claim = (*answer).private.cast::<Claim>().as_ref();
        drop(claim.map(|claim| MutexGuard::new(&claim.lock, ())));
    }
    0
}

pub(super) fn iomap_operations<T: MappingOps, const FAULT: bool>() -> &'static bindings::iomap_ops {
    &const {
        bindings::iomap_ops {
            iomap_begin: Some(begin::<T, FAULT>),
            iomap_end: if FAULT { Some(end) } else { None },
            iomap_next: None,
        }
    }
}

pub(super) fn address_space_operations<T: FileSystem>(
) -> &'static bindings::address_space_operations {
    /// # Safety
    ///
    /// Called as `writepages`.
    unsafe extern "C" fn write_pages<T: FileSystem>(
        mapping: *mut bindings::address_space,
        control: *mut bindings::writeback_control,
    ) -> c_int {
        // SAFETY: By the contract. A removal waits for the entry that is being flushed.
        unsafe {
            let inode = Inode::<T>::from_raw((*mapping).host);
            let dax = &inode.sb().info().dax;
            let may_have_strayed = dax.is_stacked()
                && (*control).sync_mode == bindings::writeback_sync_modes_WB_SYNC_ALL
                && bindings::kext_mapping_is_dirty(mapping);
            let moves = inode.state().moves.load(Ordering::Acquire);
            let mut result = bindings::dax_writeback_mapping_range(mapping, dax.raw().0, control);
            dax.fence();
            // With no freeze, nothing stops stores through a mapping while the device is copied.
            if may_have_strayed && (dax.flush_device().is_err() || dax.moves() != moves) {
                result = EIO.to_errno();
                bindings::kext_mapping_set_error(mapping, result);
            }
            result
        }
    }
    &const {
        bindings::address_space_operations {
            writepages: Some(write_pages::<T>),
            dirty_folio: Some(bindings::noop_dirty_folio),
            ..pin_init::zeroed()
        }
    }
}

/// # Safety
///
/// Called as `fiemap`.
pub(super) unsafe extern "C" fn fiemap<T: MappingOps>(
    inode: *mut bindings::inode,
    answer: *mut bindings::fiemap_extent_info,
    start: u64,
    len: u64,
) -> c_int {
    // SAFETY: By the contract.
    unsafe { bindings::iomap_fiemap(inode, answer, start, len, iomap_operations::<T, false>()) }
}

/// # Safety
///
/// Called as `llseek`.
pub(super) unsafe extern "C" fn seek<T: MappingOps>(
    file: *mut bindings::file,
    offset: i64,
    whence: c_int,
) -> i64 {
    let search = match whence as u32 {
        bindings::SEEK_HOLE => bindings::iomap_seek_hole,
        bindings::SEEK_DATA => bindings::iomap_seek_data,
        // SAFETY: By the contract.
        _ => return unsafe { bindings::generic_file_llseek(file, offset, whence) },
    };
    // SAFETY: By the contract.
    unsafe {
        let inode = (*file).f_inode;
        match search(inode, offset, iomap_operations::<T, false>()) {
            error @ ..0 => error,
            found => bindings::vfs_setpos(file, found, (*(*inode).i_sb).s_maxbytes),
        }
    }
}
