// SPDX-License-Identifier: GPL-2.0

//! The fields of an inode that the VFS reads, and its lock.

use super::file_system::{FileSystem, Inode, Slot};
use crate::fs::values::attributes::{flags, PERMISSIONS};
use crate::{bindings, prelude::*};
use core::marker::PhantomData;
use core::sync::atomic::{AtomicU32, Ordering};

/// Reads a field that the VFS lets change without a lock.
macro_rules! get {
    ($inode:expr, $($field:ident).+) => {{
        let raw = $inode.raw();
        // SAFETY: The inode is valid, and C reads and writes this integer in the same way.
        unsafe { (&raw const (*raw).$($field).+).read_volatile() }
    }};
}

/// Writes such a field. The VFS copes with any value in it.
macro_rules! set {
    ($inode:expr, $($field:ident).+ = $value:expr) => {{
        let (raw, value) = ($inode.raw(), $value);
        // SAFETY: The inode is valid, and C reads and writes this integer in the same way.
        unsafe { (&raw mut (*raw).$($field).+).write_volatile(value) }
    }};
}

pub(crate) use {get, set};

impl<T: FileSystem> Inode<T> {
    /// Its number.
    #[inline]
    pub fn ino(&self) -> u64 {
        get!(self, i_ino)
    }

    /// Tells it from earlier inodes with its number.
    pub fn generation(&self) -> u32 {
        get!(self, i_generation)
    }

    #[inline]
    pub(crate) fn mode(&self) -> u16 {
        get!(self, i_mode)
    }

    /// Its `S_IF*` type.
    #[inline]
    pub(crate) fn kind(&self) -> u32 {
        u32::from(self.mode()) & bindings::S_IFMT
    }

    /// Its user and its group.
    #[inline]
    pub fn owner(&self) -> [u32; 2] {
        [get!(self, i_uid.val), get!(self, i_gid.val)]
    }

    /// Changes those, where they are not its own but follow another inode's.
    pub fn set_owner(&self, [uid, gid]: [u32; 2]) {
        set!(self, i_uid.val = uid);
        set!(self, i_gid.val = gid);
    }

    /// Whether it is a directory.
    #[inline]
    pub fn is_directory(&self) -> bool {
        self.kind() == bindings::S_IFDIR
    }

    /// Whether any of these `S_*` flags is set.
    #[inline]
    pub(crate) fn has_flag(&self, flags: u32) -> bool {
        get!(self, i_flags) & flags != 0
    }

    #[inline]
    fn chattr_flags(&self) -> &AtomicU32 {
        // SAFETY: By the invariants.
        unsafe { &(*self.raw().cast::<Slot<T>>()).flags }
    }

    /// Its [`flags`].
    #[inline]
    pub fn flags(&self) -> u32 {
        self.chattr_flags().load(Ordering::Relaxed)
    }

    pub(crate) fn set_flags(&self, new: u32) {
        self.chattr_flags().store(new, Ordering::Relaxed);
        let (new, all) = (flags::for_vfs(new), flags::for_vfs(flags::ALL));
        // SAFETY: The inode is valid, and the change is atomic.
        unsafe { bindings::inode_set_flags(self.raw(), new, all) };
    }

    /// Whether `chattr` has forbidden every change.
    #[inline]
    pub fn is_immutable(&self) -> bool {
        self.has_flag(bindings::S_IMMUTABLE)
    }

    /// Whether a change to it must be durable on return.
    #[inline]
    pub fn is_sync(&self) -> bool {
        self.has_flag(bindings::S_SYNC) || self.sb().has_flag(bindings::KEXT_SB_SYNCHRONOUS)
    }

    /// Whether a change to this directory's names must be durable on return.
    #[inline]
    pub fn is_dirsync(&self) -> bool {
        let mount = bindings::KEXT_SB_SYNCHRONOUS | bindings::KEXT_SB_DIRSYNC;
        self.has_flag(bindings::S_SYNC | bindings::S_DIRSYNC) || self.sb().has_flag(mount)
    }

    /// Its size, which bounds reads and faults.
    #[inline]
    pub fn size(&self) -> u64 {
        get!(self, i_size) as u64
    }

    #[inline]
    pub(crate) fn set_size(&self, size: u64) {
        set!(self, i_size = i64::try_from(size).unwrap_or(i64::MAX));
    }

    /// Raises its size to `size`. The caller holds `i_rwsem`.
    #[inline]
    pub fn grow_to(&self, size: u64) {
        if size > self.size() {
            self.set_size(size);
        }
    }

    /// Whether anybody has it open for writing.
    pub(crate) fn has_writers(&self) -> bool {
        get!(self, i_writecount.counter) > 0
    }

    /// Its link count.
    #[inline]
    pub fn links(&self) -> u32 {
        get!(self, __bindgen_anon_1.i_nlink)
    }

    /// Changes its link count. The caller holds `i_rwsem`.
    #[inline]
    pub(crate) fn add_links(&self, change: i32) {
        // SAFETY: The inode is valid.
        unsafe { bindings::set_nlink(self.raw(), self.links().saturating_add_signed(change)) };
    }

    /// Brings `i_blocks`, which only `FIOQSIZE` reads, up to date. Faults race to do so.
    #[inline]
    pub(crate) fn count_blocks(&self) {
        loop {
            let sectors = T::sectors(self.node());
            if sectors == get!(self, i_blocks) {
                return;
            }
            set!(self, i_blocks = sectors);
        }
    }

    #[inline]
    pub(crate) fn set_permissions(&self, permissions: u16) {
        set!(
            self,
            i_mode = self.mode() & !PERMISSIONS | permissions & PERMISSIONS
        );
    }

    #[inline]
    fn semaphore(&self) -> *mut bindings::rw_semaphore {
        // SAFETY: The inode is valid.
        unsafe { &raw mut (*self.raw()).i_rwsem }
    }

    /// Takes `i_rwsem` exclusively. Unless it `may_wait`, that can fail with `EAGAIN`.
    #[inline]
    pub(crate) fn lock(&self, may_wait: bool) -> Result<Locked<'_>> {
        // SAFETY: The semaphore lives as long as the inode, and is held if we get to the end.
        unsafe {
            if may_wait {
                bindings::down_write(self.semaphore());
            } else if bindings::down_write_trylock(self.semaphore()) == 0 {
                return Err(EAGAIN);
            }
            Ok(Locked::new(self.semaphore()))
        }
    }

    /// Runs `read` with `i_rwsem` held shared. Unless it `may_wait`, that can fail with `EAGAIN`.
    #[inline(always)]
    pub(crate) fn between_writes<R>(
        &self,
        may_wait: bool,
        read: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        // SAFETY: The semaphore lives as long as the inode.
        unsafe {
            if may_wait {
                bindings::down_read(self.semaphore());
            } else if bindings::down_read_trylock(self.semaphore()) == 0 {
                return Err(EAGAIN);
            }
        }
        let result = read();
        // SAFETY: It was taken above.
        unsafe { bindings::up_read(self.semaphore()) };
        result
    }
}

/// Holds one of an inode's semaphores exclusively.
///
/// # Invariants
///
/// The current task holds the semaphore, which lives for `'a`.
pub(crate) struct Locked<'a>(*mut bindings::rw_semaphore, PhantomData<&'a ()>);

impl Locked<'_> {
    /// # Safety
    ///
    /// The invariants hold, and the value takes over the release.
    #[inline]
    pub(crate) unsafe fn new(semaphore: *mut bindings::rw_semaphore) -> Self {
        Self(semaphore, PhantomData)
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the invariants.
        unsafe { bindings::up_write(self.0) };
    }
}
