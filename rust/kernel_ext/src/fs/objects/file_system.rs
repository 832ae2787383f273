// SPDX-License-Identifier: GPL-2.0

//! A file system, its superblock and its inodes, each of which is defined by way of the others.

use crate::fs::values::claims::Claims;
use crate::fs::values::mapped::{MappingState, Removal};
use crate::{bindings, dax::Dax, prelude::*};
use core::{marker::PhantomData, mem::ManuallyDrop, ops::Deref, ptr, sync::atomic::AtomicU32};
use kernel::{error::to_result, fmt, seq_file::SeqFile, sync::Arc, types::Opaque};

/// A mounted file system's own state, and what concerns it as a whole.
pub trait FileSystem: Sized + Send + Sync + 'static {
    /// The name that `mount -t` takes.
    const NAME: &'static CStr;
    /// Another type that `mount` may ask for. The mount then has the first.
    const OTHER_NAME: &'static CStr;

    /// What all mounts share.
    type Shared: Send + Sync;
    /// The options of one request to mount or remount.
    type Options: Default + Send;
    /// What it keeps with each VFS inode. It is dropped where sleeping is not allowed, perhaps
    /// after the file system.
    type Node: Send + Sync;

    /// Takes in `key` or `key=value`.
    fn parse_option(
        into: &mut Self::Options,
        key: &[u8],
        value: Option<&[u8]>,
        log: &Log,
    ) -> Result;

    /// Opens the device.
    fn mount(request: Mounting<'_, Self>) -> Result<(Self, Description)>;

    /// Gets the root directory.
    fn root(sb: &SuperBlock<Self>) -> Result<InodeRef<'_, Self>>;

    /// Changes the options or the mode. Everything has just been synced.
    fn remount(&self, options: &Self::Options, read_only: bool, log: &Log) -> Result;

    /// Closes the device. Every node has been released.
    fn unmount(self);

    /// Prints the options, each after a comma.
    fn show_options(&self, to: &SeqFile);

    /// Answers `statfs` for a path that leads to `inode`.
    fn space(inode: &Inode<Self>) -> Space;

    /// Makes every finished operation durable.
    fn sync(&self) -> Result;

    /// Stops, or resumes, all writing but for a record of damage. Callers have been stopped already.
    fn set_frozen(&self, frozen: bool) -> Result;

    /// Stops all use of the device for good.
    fn shut_down(&self);

    /// The space that a node takes, in units of 512 bytes. This must be cheap, and take no lock.
    fn sectors(node: &Self::Node) -> u64;

    /// Whether a node lies in a part that can be lent. That never changes. This must be cheap too.
    fn is_lendable(node: &Self::Node) -> bool;

    /// Gives up a node whose VFS inode is leaving memory. This may sleep, and reclaim may call it.
    fn release(&self, node: &Self::Node);
}

/// What [`FileSystem::mount`] works from.
pub struct Mounting<'a, T: FileSystem> {
    /// What all mounts share.
    pub shared: &'a T::Shared,
    /// The options.
    pub options: &'a T::Options,
    /// Whether the mount is read-only.
    pub read_only: bool,
    /// The device's name.
    pub name: &'a CStr,
    /// The device's memory. `EOPNOTSUPP` means that it has no DAX.
    pub dax: Result<Arc<Dax>>,
    /// For the cause of a failure.
    pub log: &'a Log,
}

/// What the VFS must know of a mounted file system.
pub struct Description {
    /// `f_type`.
    pub magic: u32,
    /// The UUID.
    pub uuid: [u8; 16],
    /// The largest file, in bytes.
    pub max_size: u64,
    /// The highest link count.
    pub max_links: u32,
    /// Whether only directories stay cached once they are not in use.
    pub transient: bool,
    /// Whether it answers `quotactl`.
    pub has_quotas: bool,
}

/// Sizes and use, in pages and in inodes.
pub struct Space {
    /// All pages.
    pub pages: u64,
    /// The free ones.
    pub free_pages: u64,
    /// The free ones that anybody may take.
    pub available_pages: u64,
    /// The inodes in use.
    pub used_inodes: u64,
    /// How many more there is room for.
    pub free_inodes: u64,
    /// The longest name.
    pub max_name: usize,
}

/// Tells the user of a mount request what went wrong.
///
/// # Invariants
///
/// This is a context that the current task is working on.
#[repr(transparent)]
pub struct Log(Opaque<bindings::fs_context>);

impl Log {
    /// # Safety
    ///
    /// The current task works on `raw` for `'a`.
    pub(crate) unsafe fn from_raw<'a>(raw: *mut bindings::fs_context) -> &'a Self {
        // SAFETY: By the contract; the type is transparent.
        unsafe { &*raw.cast() }
    }

    /// Sends a line to the kernel log, and to the caller of `fsopen` if there is one.
    pub fn error(&self, message: fmt::Arguments<'_>) {
        // SAFETY: By the invariant. A null log stands for the kernel's, and `%pA` takes a pointer
        // to `Arguments`.
        unsafe {
            let context = self.0.get();
            let (name, format) = ((*(*context).fs_type).name, c"%pA".as_char_ptr());
            let callers = (*context).log.log;
            if !callers.is_null() {
                bindings::logfc(callers, name, b'e', format, &raw const message);
            }
            bindings::logfc(ptr::null_mut(), name, b'e', format, &raw const message);
        }
    }
}

/// What `s_fs_info` points to.
pub(crate) struct Info<T: FileSystem> {
    pub(crate) fs: T,
    pub(crate) dax: Arc<Dax>,
    pub(crate) removal: Removal,
    pub(crate) claims: Claims,
    pub(crate) transient: bool,
}

/// A `struct super_block`.
///
/// # Invariants
///
/// Its type is a [`Type<T>`], and its `s_fs_info` points to the `Info<T>` that `fill` has made.
#[repr(transparent)]
pub struct SuperBlock<T>(Opaque<bindings::super_block>, PhantomData<T>);

impl<T: FileSystem> SuperBlock<T> {
    /// # Safety
    ///
    /// The invariants hold of `raw` for `'a`.
    #[inline]
    pub(crate) unsafe fn from_raw<'a>(raw: *mut bindings::super_block) -> &'a Self {
        // SAFETY: By the contract; the type is transparent.
        unsafe { &*raw.cast() }
    }

    #[inline]
    pub(crate) fn raw(&self) -> *mut bindings::super_block {
        self.0.get()
    }

    #[inline]
    pub(crate) fn info(&self) -> &Info<T> {
        // SAFETY: By the invariants.
        unsafe { &*(*self.raw()).s_fs_info.cast() }
    }

    /// The file system's own state.
    #[inline]
    pub fn fs(&self) -> &T {
        &self.info().fs
    }

    /// Whether any of these `SB_*` flags is set.
    #[inline]
    pub(crate) fn has_flag(&self, flags: c_ulong) -> bool {
        // SAFETY: The superblock is valid. A remount changes the word with `WRITE_ONCE`.
        unsafe { (&raw const (*self.raw()).s_flags).read_volatile() & flags != 0 }
    }

    /// Does what `syncfs` does. The caller is not inside a write or a mount operation.
    pub(crate) fn sync_everything(&self) -> Result {
        // SAFETY: The superblock is valid, and the call runs under `s_umount` as it must.
        unsafe {
            bindings::down_read(&raw mut (*self.raw()).s_umount);
            let result = bindings::sync_filesystem(self.raw());
            bindings::up_read(&raw mut (*self.raw()).s_umount);
            to_result(result)
        }
    }
}

/// The memory of an inode.
#[repr(C)]
pub(crate) struct Slot<T: FileSystem> {
    raw: bindings::inode,
    /// Set once, before another task can use the inode, and dropped with the memory.
    pub(crate) node: Option<T::Node>,
    pub(crate) mapping: MappingState,
    /// The flags of `chattr`, of which `i_flags` has only some.
    pub(crate) flags: AtomicU32,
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
    pub(crate) unsafe fn from_raw<'a>(raw: *mut bindings::inode) -> &'a Self {
        // SAFETY: By the contract; the type is transparent.
        unsafe { &*raw.cast() }
    }

    /// # Safety
    ///
    /// `dentry` is one of `T`, and keeps its inode for `'a`.
    #[inline]
    pub(crate) unsafe fn of_dentry<'a>(dentry: *mut bindings::dentry) -> &'a Self {
        // SAFETY: By the contract. Only inodes that are ready get a dentry.
        unsafe { Self::from_raw((*dentry).d_inode) }
    }

    /// # Safety
    ///
    /// `file` is open on `T` for `'a`.
    #[inline]
    pub(crate) unsafe fn of_file<'a>(file: *mut bindings::file) -> &'a Self {
        // SAFETY: By the contract.
        unsafe { Self::from_raw((*file).f_inode) }
    }

    /// # Safety
    ///
    /// `raw` comes from `alloc_inode`, and is not freed during `'a`. It need not be ready.
    #[inline]
    pub(crate) unsafe fn mapping_state<'a>(raw: *mut bindings::inode) -> &'a MappingState {
        // SAFETY: By the contract.
        unsafe { &(*raw.cast::<Slot<T>>()).mapping }
    }

    #[inline]
    pub(crate) fn raw(&self) -> *mut bindings::inode {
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
}

/// A counted reference to an inode, which cannot outlive the operation that made it.
///
/// # Invariants
///
/// This value owns one count on the inode.
pub struct InodeRef<'a, T: FileSystem>(pub(crate) &'a Inode<T>);

impl<T: FileSystem> InodeRef<'_, T> {
    /// Passes the count on.
    #[inline]
    pub(crate) fn into_raw(self) -> *mut bindings::inode {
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
