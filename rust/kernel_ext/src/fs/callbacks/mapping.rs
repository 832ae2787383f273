// SPDX-License-Identifier: GPL-2.0

//! Where a file's pages are: for mappings straight onto the device, `FIEMAP`, `FIBMAP` and `SEEK_HOLE`.

use crate::fs::objects::file_system::{FileSystem, Inode};
use crate::fs::operations::{Contents, Extent, MappingOps, Operations, Purpose};
use crate::fs::values::abi::status;
use crate::fs::values::claims::{is_unmapped_huge_page, Claim, Claims, PAGES};
use crate::{bindings, dax::PAGE, prelude::*};
use core::{ptr, sync::atomic::Ordering};
use kernel::{page::PAGE_SHIFT, sync::MutexGuard};

/// Carries the wish for a copy through `fs/dax.c`, which passes on only errors.
pub(crate) const NEEDS_COPY: Error = ENOTBLK;

impl<T: MappingOps> Inode<T> {
    /// Claims the `pages` from `frame`, which lie at `at` on the device, for this file's pages from
    /// `page`. Fails if another place has one of them mapped. The caller must unlock any result.
    ///
    /// # Safety
    ///
    /// They are pages of the device, and the caller is a fault, which a removal waits for.
    #[inline(always)]
    unsafe fn claim(
        &self,
        page: u64,
        (at, frame): (u64, usize),
        pages: u64,
    ) -> Result<Option<&Claim>> {
        let owner = |step: u64| {
            let mut index = 0;
            // SAFETY: By the contract.
            let mapping = unsafe {
                bindings::kext_pfn_mapping(frame.wrapping_add(step as usize), &mut index)
            };
            (mapping, index as u64)
        };
        // A page that has its entry keeps it while a fault holds `invalidate_lock`.
        if pages == 1 && owner(0) == (self.mapping(), page) {
            return Ok(None);
        }
        let claims = &self.sb().info().claims.0;
        let claim = claims.get(frame / PAGES % Claims::COUNT).ok_or(EIO)?;
        let locked = claim.lock.lock();
        let is_shared = |&step: &u64| {
            let owner = owner(step);
            !owner.0.is_null() && owner != (self.mapping(), page.wrapping_add(step))
        };
        // SAFETY: By the contract.
        if !unsafe { is_unmapped_huge_page(frame, pages) } {
            if let Some(step) = (0..pages).find(is_shared) {
                drop(locked);
                return Err(T::page_is_shared(self, at.wrapping_add(step << PAGE_SHIFT)));
            }
        }
        core::mem::forget(locked);
        Ok(Some(claim))
    }

    /// Claims the page at `frame`, which is shared, for this file's `page`. The caller must unlock the result. Also tells
    /// whether `fs/dax.c` must be told that it is shared: it would take that as a reason to renew an entry.
    ///
    /// # Safety
    ///
    /// As for [`claim`](Self::claim).
    #[cold]
    unsafe fn claim_shared(&self, page: u64, (at, frame): (u64, usize)) -> Result<(&Claim, bool)> {
        let claim = self
            .sb()
            .info()
            .claims
            .0
            .get(frame / PAGES % Claims::COUNT)
            .ok_or(EIO)?;
        self.state().shows_shared.store(true, Ordering::SeqCst);
        let (locked, mut index) = (claim.lock.lock(), 0);
        // SAFETY: By the contract.
        let (is_ours, is_large) = unsafe {
            let is_owner = bindings::kext_pfn_mapping(frame, &mut index) == self.mapping()
                && index as u64 == page;
            (
                is_owner || bindings::kext_dax_has_entry(self.mapping(), page as usize, frame),
                bindings::kext_pfn_is_in_large_folio(frame),
            )
        };
        if is_large && !is_ours {
            drop(locked);
            return Err(T::page_is_shared(self, at));
        }
        core::mem::forget(locked);
        Ok((claim, !is_ours))
    }

    /// The extent for a fault. Its pages are inside the device. If they can be mapped, no other
    /// fault has mapped them anywhere else, and they come with any claim that the caller must unlock.
    #[inline(always)]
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
        // `fs/dax.c` cannot put a page in the place of a copy.
        if purpose == Purpose::Write && self.state().shows_copy.load(Ordering::SeqCst) {
            return Err(NEEDS_COPY);
        }
        let Some(at) = extent.at else {
            return (purpose == Purpose::Read)
                .then_some((extent, None))
                .ok_or(EIO);
        };
        let dax = &self.sb().info().dax;
        let frames = dax.frames(at, extent.pages.min(pages) << PAGE_SHIFT);
        let (frame, len) = frames.filter(|_| at % PAGE == 0).ok_or(EIO)?;
        // `fs/dax.c` asks the driver itself, and must not get a page that an entry contradicts.
        if dax.is_stacked() && (dax.has_left(at, frame) || self.lags_behind_a_move()) {
            return Err(EAGAIN);
        }
        extent.pages = len / PAGE;
        if extent.pages != pages {
            return Ok((extent, None));
        }
        if extent.contents == Contents::Shared {
            if (purpose, pages) != (Purpose::Read, 1) {
                return Err(EIO);
            }
            // SAFETY: It is a page of the device, and this is a fault.
            let (claim, is_news) = unsafe { self.claim_shared(page, (at, frame)) }?;
            extent.contents = if is_news {
                Contents::Shared
            } else {
                Contents::Data
            };
            return Ok((extent, Some(claim)));
        }
        // SAFETY: These are pages of the device, and this is a fault.
        let claim = unsafe { self.claim(page, (at, frame), pages) }?;
        Ok((extent, claim))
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
    let (position, len) = (position as u64, len as u64);
    let writes = flags & bindings::KEXT_IOMAP_WRITE != 0;
    // The commonest fault gets code of its own.
    match FAULT && !writes && len == PAGE && position % PAGE == 0 {
        true => describe(inode, (position / PAGE, 1), Purpose::Read, answer),
        false => describe_bytes::<T, FAULT>(inode, position, len, writes, answer),
    }
}

#[inline(never)]
fn describe_bytes<T: MappingOps, const FAULT: bool>(
    inode: &Inode<T>,
    position: u64,
    len: u64,
    writes: bool,
    answer: &mut bindings::iomap,
) -> c_int {
    let (page, end) = (position / PAGE, position.saturating_add(len));
    let pages = (page, end.div_ceil(PAGE).wrapping_sub(page));
    match (FAULT, writes) {
        (false, _) => describe(inode, pages, Purpose::Report, answer),
        (true, true) => describe(inode, pages, Purpose::Write, answer),
        (true, false) => describe(inode, pages, Purpose::Read, answer),
    }
}

/// Fills in `answer` for up to `pages` of the file from `page`.
#[inline(always)]
fn describe<T: MappingOps>(
    inode: &Inode<T>,
    (page, mut pages): (u64, u64),
    purpose: Purpose,
    answer: &mut bindings::iomap,
) -> c_int {
    let is_fault = purpose != Purpose::Report;
    // What is preallocated past the end holds anything, so a report keeps it apart from the data.
    let past_the_end = !is_fault && {
        let within = inode.size().div_ceil(PAGE).saturating_sub(page);
        if within != 0 {
            pages = pages.min(within);
        }
        within == 0
    };
    status(
        #[inline(always)]
        || {
            let (extent, claim) = match is_fault {
                true => inode.extent_to_map(page, pages, purpose)?,
                false => (T::extent(inode, page, pages, purpose)?.ok_or(EIO)?, None),
            };
            let (device, start) = inode.sb().info().dax.raw();
            // With a claim the length is not zero, so `end` is called.
            answer.private = claim.map_or(ptr::null(), ptr::from_ref).cast_mut().cast();
            answer.dax_dev = device;
            answer.offset = (page << PAGE_SHIFT) as i64;
            answer.length = extent.pages.min(pages) << PAGE_SHIFT;
            (answer.type_, answer.addr) = match extent.at {
                Some(at) if is_fault => (bindings::KEXT_IOMAP_MAPPED, at.wrapping_add(start)),
                Some(at) if past_the_end || extent.contents == Contents::Unwritten => {
                    (bindings::KEXT_IOMAP_UNWRITTEN, at)
                }
                Some(at) if extent.contents == Contents::Inline => {
                    (bindings::KEXT_IOMAP_INLINE, at)
                }
                Some(at) => (bindings::KEXT_IOMAP_MAPPED, at),
                None => (bindings::KEXT_IOMAP_HOLE, bindings::KEXT_IOMAP_NULL_ADDR),
            };
            answer.flags = u16::from(extent.is_new).wrapping_mul(bindings::KEXT_IOMAP_F_NEW)
                | u16::from(extent.contents == Contents::Shared)
                    .wrapping_mul(bindings::KEXT_IOMAP_F_SHARED)
                | u16::from(extent.needs_commit).wrapping_mul(bindings::KEXT_IOMAP_F_DIRTY);
            (answer.length != 0).then_some(()).ok_or(EIO)
        },
    )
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

pub(crate) fn iomap_operations<T: MappingOps, const FAULT: bool>() -> &'static bindings::iomap_ops {
    &const {
        bindings::iomap_ops {
            iomap_begin: Some(begin::<T, FAULT>),
            iomap_end: if FAULT { Some(end) } else { None },
            iomap_next: None,
        }
    }
}

pub(crate) fn address_space_operations<T: Operations>(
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
    /// Its callers may write to the block device at the answer, so that is 0 unless the page is the file's own data. It is
    /// 0 too while the file is open for writing: md then asks, and would go on writing there after a clone or a move.
    ///
    /// # Safety
    ///
    /// Called as `bmap`.
    unsafe extern "C" fn block_of<T: Operations>(
        mapping: *mut bindings::address_space,
        page: bindings::sector_t,
    ) -> bindings::sector_t {
        // SAFETY: By the contract. The superblock's device never changes.
        let (inode, has_blocks) = unsafe {
            let inode = Inode::<T>::from_raw((*mapping).host);
            (inode, !(*inode.sb().raw()).s_bdev.is_null())
        };
        if !has_blocks
            || inode.has_writers()
            || T::is_lendable(inode.node())
            || page >= inode.size().div_ceil(PAGE)
        {
            return 0;
        }
        match T::extent(inode, page, 1, Purpose::Report) {
            Ok(Some(extent)) if extent.contents == Contents::Data => extent.at.unwrap_or(0) / PAGE,
            _ => 0,
        }
    }
    &const {
        bindings::address_space_operations {
            bmap: Some(block_of::<T>),
            writepages: Some(write_pages::<T>),
            dirty_folio: Some(bindings::noop_dirty_folio),
            ..pin_init::zeroed()
        }
    }
}

/// # Safety
///
/// Called as `llseek`.
pub(crate) unsafe extern "C" fn seek<T: MappingOps>(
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
