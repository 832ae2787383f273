// SPDX-License-Identifier: GPL-2.0

//! The life cycle of an inode: its memory, its way into the cache, and its eviction.

use crate::fs::objects::file_system::{FileSystem, Inode, InodeRef, Slot, SuperBlock};
use crate::fs::objects::kind::Type;
use crate::fs::operations::Operations;
use crate::fs::values::{attributes::Status, mapped::MappingState};
use crate::{bindings, prelude::*};
use core::{ptr, sync::atomic::AtomicU32};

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
                // A peek may have shown its times, or a `stat` before it was last evicted.
                Inode::<T>::from_raw(raw).note_query();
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
pub(crate) unsafe fn make_ready<T: Operations>(
    raw: *mut bindings::inode,
    node: T::Node,
    status: &Status,
) {
    // SAFETY: By the contract.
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
        T::install_tables(inode, status);
    }
}

/// # Safety
///
/// Called as `alloc_inode`.
pub(crate) unsafe extern "C" fn allocate<T: FileSystem>(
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
pub(crate) unsafe extern "C" fn free<T: FileSystem>(raw: *mut bindings::inode) {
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
pub(crate) unsafe extern "C" fn should_drop<T: FileSystem>(raw: *mut bindings::inode) -> c_int {
    // SAFETY: By the contract. An inode that is not ready is not hashed, so the first test holds.
    unsafe {
        if bindings::kext_inode_generic_drop(raw) != 0 {
            return 1;
        }
        let inode = Inode::<T>::from_raw(raw);
        // A loan begins with a list of the lendable inodes that are in use. A file that was mapped may
        // still have stores to write back.
        let is_transient = inode.sb().info().transient && !inode.is_directory();
        ((is_transient || T::is_lendable(inode.node())) && !inode.is_mapped()).into()
    }
}

/// # Safety
///
/// Called as `evict_inode`.
pub(crate) unsafe extern "C" fn evict<T: FileSystem>(raw: *mut bindings::inode) {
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
