// SPDX-License-Identifier: GPL-2.0

//! An inode, and the fields of it that the VFS reads.

use core::marker::PhantomData;
use core::sync::atomic::{AtomicU32, Ordering};

use kernel::prelude::*;
use kernel::types::Opaque;

use super::mapping::MappingState;
use super::{flags, FileSystem, SuperBlock, Timestamp};
use crate::bindings;

/// The bits of a mode that are not its type.
pub(super) const PERMISSIONS: u16 = bindings::S_IALLUGO as u16;

/// What users can set on an inode. Ids are those of the initial user namespace.
#[derive(Clone, Copy)]
pub struct Attributes {
    /// The low twelve bits of the mode.
    pub permissions: u16,
    /// The [`flags`] of `chattr`.
    pub flags: u32,
    /// The owner.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// The last access.
    pub atime: Timestamp,
    /// The last change of the contents.
    pub mtime: Timestamp,
    /// The last change of the inode.
    pub ctime: Timestamp,
}

/// The memory of an inode.
#[repr(C)]
pub(super) struct Slot<T: FileSystem> {
    raw: bindings::inode,
    /// Set once, before another task can use the inode, and dropped with the memory.
    pub(super) node: Option<T::Node>,
    pub(super) mapping: MappingState,
    /// The flags of `chattr`, of which `i_flags` has only some.
    pub(super) flags: AtomicU32,
}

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

pub(super) use {get, set};

/// A `struct inode` that is ready for use.
///
/// # Invariants
///
/// It lies in a `Slot<T>` whose node is set, on a [`SuperBlock<T>`]. Its type never changes.
#[repr(transparent)]
pub struct Inode<T>(Opaque<bindings::inode>, PhantomData<T>);

impl<T: FileSystem> Inode<T> {
    /// # Safety
    ///
    /// The invariants hold of `raw` for `'a`.
    #[inline]
    pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::inode) -> &'a Self {
        // SAFETY: By the contract; the type is transparent.
        unsafe { &*raw.cast() }
    }

    /// # Safety
    ///
    /// `dentry` is one of `T`, and keeps its inode for `'a`.
    #[inline]
    pub(super) unsafe fn of_dentry<'a>(dentry: *mut bindings::dentry) -> &'a Self {
        // SAFETY: By the contract. Only inodes that are ready get a dentry.
        unsafe { Self::from_raw((*dentry).d_inode) }
    }

    /// # Safety
    ///
    /// `file` is open on `T` for `'a`.
    #[inline]
    pub(super) unsafe fn of_file<'a>(file: *mut bindings::file) -> &'a Self {
        // SAFETY: By the contract.
        unsafe { Self::from_raw((*file).f_inode) }
    }

    /// # Safety
    ///
    /// `raw` comes from [`allocate`](super::life::allocate), and is not freed during `'a`. It need not be ready.
    #[inline]
    pub(super) unsafe fn mapping_state<'a>(raw: *mut bindings::inode) -> &'a MappingState {
        // SAFETY: By the contract.
        unsafe { &(*raw.cast::<Slot<T>>()).mapping }
    }

    #[inline]
    pub(super) fn raw(&self) -> *mut bindings::inode {
        self.0.get()
    }

    /// What the file system keeps with this inode.
    #[inline]
    pub fn node(&self) -> &T::Node {
        // SAFETY: By the invariants.
        unsafe {
            (*self.raw().cast::<Slot<T>>())
                .node
                .as_ref()
                .unwrap_unchecked()
        }
    }

    /// Its superblock.
    #[inline]
    pub fn sb(&self) -> &SuperBlock<T> {
        // SAFETY: By the invariants.
        unsafe { SuperBlock::from_raw((*self.raw()).i_sb) }
    }

    /// Its file system.
    #[inline]
    pub fn fs(&self) -> &T {
        self.sb().fs()
    }

    /// Its number.
    #[inline]
    pub fn ino(&self) -> u64 {
        get!(self, i_ino)
    }

    pub(super) fn generation(&self) -> u32 {
        get!(self, i_generation)
    }

    #[inline]
    pub(super) fn mode(&self) -> u16 {
        get!(self, i_mode)
    }

    /// Its `S_IF*` type.
    #[inline]
    pub(super) fn kind(&self) -> u32 {
        u32::from(self.mode()) & bindings::S_IFMT
    }

    /// Whether it is a directory.
    #[inline]
    pub fn is_directory(&self) -> bool {
        self.kind() == bindings::S_IFDIR
    }

    /// Whether any of these `S_*` flags is set.
    #[inline]
    pub(super) fn has_flag(&self, flags: u32) -> bool {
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

    pub(super) fn set_flags(&self, new: u32) {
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
    pub(super) fn set_size(&self, size: u64) {
        set!(self, i_size = i64::try_from(size).unwrap_or(i64::MAX));
    }

    /// Raises its size to `size`. The caller holds `i_rwsem`.
    #[inline]
    pub fn grow_to(&self, size: u64) {
        if size > self.size() {
            self.set_size(size);
        }
    }

    /// Its link count.
    #[inline]
    pub fn links(&self) -> u32 {
        get!(self, __bindgen_anon_1.i_nlink)
    }

    /// Changes its link count. The caller holds `i_rwsem`.
    #[inline]
    pub(super) fn add_links(&self, change: i32) {
        // SAFETY: The inode is valid.
        unsafe { bindings::set_nlink(self.raw(), self.links().saturating_add_signed(change)) };
    }

    /// Brings `i_blocks`, which only `FIOQSIZE` reads, up to date. Faults race to do so.
    #[inline]
    pub(super) fn count_blocks(&self) {
        loop {
            let sectors = T::sectors(self.node());
            if sectors == get!(self, i_blocks) {
                return;
            }
            set!(self, i_blocks = sectors);
        }
    }

    #[inline]
    pub(super) fn set_permissions(&self, permissions: u16) {
        set!(
            self,
            i_mode = self.mode() & !PERMISSIONS | permissions & PERMISSIONS
        );
    }

    /// Copies all but the flags from the file system. The caller holds `i_rwsem`.
    #[inline]
    pub(super) fn set_attributes(&self, attributes: &Attributes) {
        self.set_permissions(attributes.permissions);
        set!(self, i_uid.val = attributes.uid);
        set!(self, i_gid.val = attributes.gid);
        self.set_atime(attributes.atime);
        self.set_mtime(attributes.mtime);
        self.set_ctime(attributes.ctime);
        self.count_blocks();
    }

    #[inline]
    fn semaphore(&self) -> *mut bindings::rw_semaphore {
        // SAFETY: The inode is valid.
        unsafe { &raw mut (*self.raw()).i_rwsem }
    }

    /// Takes `i_rwsem` exclusively. Unless it `may_wait`, that can fail with `EAGAIN`.
    #[inline]
    pub(super) fn lock(&self, may_wait: bool) -> Result<Locked<'_>> {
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
    pub(super) fn between_writes<R>(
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
pub(super) struct Locked<'a>(*mut bindings::rw_semaphore, PhantomData<&'a ()>);

impl Locked<'_> {
    /// # Safety
    ///
    /// The invariants hold, and the value takes over the release.
    #[inline]
    pub(super) unsafe fn new(semaphore: *mut bindings::rw_semaphore) -> Self {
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
