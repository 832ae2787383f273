// SPDX-License-Identifier: GPL-2.0

//! Inodes: their memory, their life cycle, and the fields that the VFS reads.

use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicU32, Ordering};

use kernel::prelude::*;
use kernel::types::Opaque;

use super::mapping::MappingState;
use super::{attr, dir, file, flags, mapping, FileSystem, Operations, Status, SuperBlock, Type};
use crate::bindings;

/// The bits of a mode that are not its type.
pub(super) const PERMISSIONS: u16 = bindings::S_IALLUGO as u16;

/// A time, counted from 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timestamp {
    /// Whole seconds.
    pub secs: i64,
    /// Nanoseconds.
    pub nanos: u32,
}

impl From<bindings::timespec64> for Timestamp {
    #[inline]
    fn from(time: bindings::timespec64) -> Self {
        Self {
            secs: time.tv_sec,
            nanos: time.tv_nsec as u32,
        }
    }
}

impl From<Timestamp> for bindings::timespec64 {
    #[inline]
    fn from(time: Timestamp) -> Self {
        Self {
            tv_sec: time.secs,
            tv_nsec: time.nanos as c_long,
        }
    }
}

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
struct Slot<T: FileSystem> {
    raw: bindings::inode,
    /// Set once, before another task can use the inode, and dropped with the memory.
    node: Option<T::Node>,
    mapping: MappingState,
    /// The flags of `chattr`, of which `i_flags` has only some.
    flags: AtomicU32,
}

/// The slab of a file system's inodes.
///
/// # Invariants
///
/// The pointer is a cache of `Slot<T>`, which this value owns.
pub(super) struct InodeCache<T>(NonNull<bindings::kmem_cache>, PhantomData<T>);

impl<T: FileSystem> InodeCache<T> {
    pub(super) fn new() -> Result<Self> {
        /// # Safety
        ///
        /// `slot` has room for an inode.
        unsafe extern "C" fn construct(slot: *mut c_void) {
            // SAFETY: By the contract.
            unsafe { bindings::inode_init_once(slot.cast()) }
        }
        let (size, align) = (size_of::<Slot<T>>() as u32, align_of::<Slot<T>>() as u32);
        let name = T::NAME.as_char_ptr();
        // SAFETY: The name is static, and a slot starts with its inode.
        let cache =
            unsafe { bindings::kext_inode_cache_create(name, size, align, Some(construct)) };
        Ok(Self(NonNull::new(cache).ok_or(ENOMEM)?, PhantomData))
    }
}

impl<T> Drop for InodeCache<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::kmem_cache_destroy(self.0.as_ptr()) };
    }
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
    /// `raw` comes from [`allocate`], and is not freed during `'a`. It need not be ready.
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
    pub(super) fn flags(&self) -> u32 {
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

    /// The time that a change made now would get.
    #[inline]
    pub fn now(&self) -> Timestamp {
        // SAFETY: The inode is valid.
        unsafe { bindings::current_time(self.raw()) }.into()
    }

    /// Whether its mtime and its ctime both are `time`.
    #[inline]
    pub(super) fn was_modified_at(&self, time: Timestamp) -> bool {
        (get!(self, i_mtime_nsec), get!(self, i_ctime_nsec)) == (time.nanos, time.nanos)
            && (get!(self, i_mtime_sec), get!(self, i_ctime_sec)) == (time.secs, time.secs)
    }

    #[inline]
    pub(super) fn set_atime(&self, time: Timestamp) {
        set!(self, i_atime_sec = time.secs);
        set!(self, i_atime_nsec = time.nanos);
    }

    #[inline]
    fn set_mtime(&self, time: Timestamp) {
        set!(self, i_mtime_sec = time.secs);
        set!(self, i_mtime_nsec = time.nanos);
    }

    #[inline]
    pub(super) fn set_ctime(&self, time: Timestamp) {
        set!(self, i_ctime_sec = time.secs);
        set!(self, i_ctime_nsec = time.nanos);
    }

    #[inline]
    pub(super) fn set_modified(&self, time: Timestamp) {
        self.set_mtime(time);
        self.set_ctime(time);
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
    }

    /// Takes `i_rwsem` exclusively.
    #[inline]
    pub(super) fn lock(&self) -> Locked<'_> {
        // SAFETY: The inode is valid.
        unsafe {
            bindings::kext_inode_lock(self.raw());
            Locked::new(&raw mut (*self.raw()).i_rwsem)
        }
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

/// A counted reference to an inode, which cannot outlive the operation that made it.
///
/// # Invariants
///
/// This value owns one count on the inode.
pub struct InodeRef<'a, T: FileSystem>(pub(super) &'a Inode<T>);

impl<T: FileSystem> InodeRef<'_, T> {
    /// Passes the count on.
    #[inline]
    pub(super) fn into_raw(self) -> *mut bindings::inode {
        ManuallyDrop::new(self).raw()
    }
}

impl<T: FileSystem> Deref for InodeRef<'_, T> {
    type Target = Inode<T>;

    #[inline]
    fn deref(&self) -> &Inode<T> {
        self.0
    }
}

impl<T: FileSystem> Drop for InodeRef<'_, T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::iput(self.raw()) };
    }
}

impl<T: Operations> SuperBlock<T> {
    /// Gets the inode numbered `ino`. If it is in memory already, `node` is released. If not,
    /// `status` describes it, at a time when no other task can change it.
    #[inline]
    pub fn inode(
        &self,
        ino: u64,
        node: T::Node,
        status: impl FnOnce(&T::Node) -> Status,
    ) -> Result<InodeRef<'_, T>> {
        // SAFETY: The superblock is valid. We get a count on an inode that is ready, or on a new
        // one that is ours alone until it is unlocked.
        unsafe {
            let raw = bindings::iget_locked(self.raw(), ino);
            if raw.is_null() {
                self.fs().release(&node);
                return Err(ENOMEM);
            }
            if (*raw.cast::<Slot<T>>()).node.is_some() {
                self.fs().release(&node);
            } else {
                let status = Status {
                    ino,
                    ..status(&node)
                };
                make_ready::<T>(raw, node, &status);
                bindings::unlock_new_inode(raw);
            }
            Ok(InodeRef(Inode::from_raw(raw)))
        }
    }
}

/// Establishes the invariants of [`Inode`].
///
/// # Safety
///
/// `raw` is a new inode of a [`SuperBlock<T>`], which no other task uses and which has no node.
#[inline]
pub(super) unsafe fn make_ready<T: Operations>(
    raw: *mut bindings::inode,
    node: T::Node,
    status: &Status,
) {
    // SAFETY: By the contract. The tables are static, and each suits its type of inode.
    unsafe {
        (&raw mut (*raw.cast::<Slot<T>>()).node).write(Some(node));
        (*raw).i_ino = status.ino;
        (*raw).i_generation = status.generation;
        (*raw).i_mode = status.mode();
        let inode = Inode::<T>::from_raw(raw);
        inode.set_attributes(&status.attributes);
        inode.set_size(status.size);
        if status.attributes.flags != 0 {
            inode.set_flags(status.attributes.flags);
        }
        if status.links != 1 {
            bindings::set_nlink(raw, status.links);
        }
        if !status.has_xattrs {
            bindings::kext_cache_no_acl(raw);
            bindings::kext_inode_has_no_xattr(raw);
        }
        (*raw).i_op = match inode.kind() {
            bindings::S_IFREG => {
                (*raw).i_flags |= bindings::S_DAX;
                (*raw).i_data.a_ops = mapping::address_space_operations::<T>();
                (*raw).__bindgen_anon_3.i_fop = file::operations::<T>();
                file::inode_operations::<T>()
            }
            bindings::S_IFDIR => {
                (*raw).__bindgen_anon_3.i_fop = dir::file_operations::<T>();
                dir::operations::<T>()
            }
            bindings::S_IFLNK => attr::symlink_operations::<T>(),
            _ => {
                bindings::init_special_inode(raw, status.mode(), attr::decode_device(status.rdev));
                attr::special_operations::<T>()
            }
        };
    }
}

/// # Safety
///
/// Called as `alloc_inode`.
pub(super) unsafe extern "C" fn allocate<T: FileSystem>(
    sb: *mut bindings::super_block,
) -> *mut bindings::inode {
    // SAFETY: By the contract. The cache holds slots, and its constructor has set up `raw`.
    unsafe {
        let cache = Type::<T>::resources((*sb).s_type).inodes.0.as_ptr();
        let slot = bindings::kext_alloc_inode_sb(sb, cache).cast::<Slot<T>>();
        if !slot.is_null() {
            (&raw mut (*slot).node).write(None);
            (&raw mut (*slot).mapping).write(MappingState::default());
            (&raw mut (*slot).flags).write(AtomicU32::new(0));
        }
        slot.cast()
    }
}

/// # Safety
///
/// Called as `free_inode`.
pub(super) unsafe extern "C" fn free<T: FileSystem>(raw: *mut bindings::inode) {
    // SAFETY: Nothing else can reach the slot. A symlink that was ready owns its `i_link`.
    unsafe {
        let node = ptr::read(&raw const (*raw.cast::<Slot<T>>()).node);
        if node.is_some() && u32::from((*raw).i_mode) & bindings::S_IFMT == bindings::S_IFLNK {
            bindings::kfree((*raw).__bindgen_anon_5.i_link.cast());
        }
        bindings::kfree(raw.cast());
    }
}

/// # Safety
///
/// Called as `drop_inode`.
pub(super) unsafe extern "C" fn should_drop<T: FileSystem>(raw: *mut bindings::inode) -> c_int {
    // SAFETY: By the contract. An inode that is not ready is not hashed, so the first test holds.
    unsafe {
        if bindings::kext_inode_generic_drop(raw) != 0 {
            return 1;
        }
        let inode = Inode::<T>::from_raw(raw);
        // A file that was mapped may still have stores to write back.
        (inode.sb().info().transient && !inode.is_directory() && !inode.is_mapped()).into()
    }
}

/// # Safety
///
/// Called as `evict_inode`.
pub(super) unsafe extern "C" fn evict<T: FileSystem>(raw: *mut bindings::inode) {
    // SAFETY: By the contract; an inode that has a node is ready. Its DAX entries go before
    // `clear_inode`, as that requires, and before the file system can reuse their pages.
    unsafe {
        if (*raw.cast::<Slot<T>>()).node.is_some() {
            let inode = Inode::<T>::from_raw(raw);
            inode.drop_entries();
            // The release of an inode with no name deletes it, so it waits for a thaw.
            let deletes = inode.links() == 0 && !inode.sb().info().dax.is_gone();
            if deletes {
                bindings::kext_sb_start_intwrite((*raw).i_sb);
            }
            inode.fs().release(inode.node());
            if deletes {
                bindings::kext_sb_end_intwrite((*raw).i_sb);
            }
        }
        bindings::clear_inode(raw);
    }
}
