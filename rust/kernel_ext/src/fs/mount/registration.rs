// SPDX-License-Identifier: GPL-2.0

//! Makes a file system known to the VFS, and gives its inodes their tables.

use super::{context, super_block};
use crate::fs::callbacks::{attr, dir, file, lendable, listing, mapping};
use crate::fs::objects::file_system::{FileSystem, Inode};
use crate::fs::objects::kind::{InodeCache, Resources, Type};
use crate::fs::operations::{AttrOps, BypassOps, DirOps, ExportOps, FileOps, IoctlOps};
use crate::fs::operations::{LendOps, MappingOps, Operations, QuotaOps, XattrOps};
use crate::fs::values::attributes::{decode_device, Status};
use crate::{bindings, prelude::*};
use core::sync::atomic::Ordering;
use kernel::error::to_result;

impl<T: Operations> Type<T> {
    /// Makes the file system known to `mount`. This works once.
    pub fn register(&'static self, shared: T::Shared) -> Result<Registration<T>> {
        let inodes = InodeCache::new()?;
        if self.claimed.swap(true, Ordering::Relaxed) {
            return Err(EBUSY);
        }
        let (raw, other) = (self.raw.get(), self.other.get());
        // SAFETY: We have claimed the fields, and the VFS cannot reach them before they are registered.
        // They are static, as it requires.
        unsafe {
            *self.resources.get() = Some(Resources { inodes, shared });
            (*raw).name = T::NAME.as_char_ptr();
            (*raw).fs_flags = (bindings::FS_REQUIRES_DEV
                | bindings::FS_ALLOW_IDMAP
                | bindings::FS_MGTIME) as c_int;
            (*raw).init_fs_context = Some(context::init::<T>);
            (*raw).kill_sb = Some(super_block::kill);
            (*raw).owner = bindings::kext_this_module();
            to_result(bindings::register_filesystem(raw))
                .inspect_err(|_| *self.resources.get() = None)?;
            let registration = Registration(self);
            (*other).name = T::OTHER_NAME.as_char_ptr();
            ((*other).fs_flags, (*other).owner) = ((*raw).fs_flags, (*raw).owner);
            (*other).init_fs_context = Some(init_as_first::<T>);
            to_result(bindings::register_filesystem(other)).map(|()| registration)
        }
    }
}

/// # Safety
///
/// Called as `init_fs_context` of [`Type::other`].
unsafe extern "C" fn init_as_first<T: Operations>(
    context: *mut kernel::bindings::fs_context,
) -> c_int {
    // SAFETY: By the contract the context is ours, and its type lies in a `Type`. The count that it
    // holds is on the module, which the two types share.
    unsafe {
        let kind = &mut (*context.cast::<bindings::fs_context>()).fs_type;
        let both = (*kind)
            .byte_sub(core::mem::offset_of!(Type<T>, other))
            .cast::<Type<T>>();
        *kind = (*both).raw.get().cast();
        context::init::<T>(context)
    }
}

/// Keeps a [`Type`] registered. It belongs in the module's own value.
pub struct Registration<T: FileSystem>(&'static Type<T>);

impl<T: FileSystem> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: A type that is not registered is only looked for. Every context and superblock holds the module, so if
        // that is going, none is left to use the resources. Otherwise they are leaked.
        unsafe {
            bindings::unregister_filesystem(self.0.other.get());
            bindings::unregister_filesystem(self.0.raw.get());
            if bindings::kext_module_is_going() {
                // Inodes are freed after a grace period.
                crate::versions::rcu_barrier();
                *self.0.resources.get() = None;
            }
        }
    }
}

impl<T> Operations for T
where
    T: FileSystem
        + AttrOps
        + BypassOps
        + DirOps
        + ExportOps
        + FileOps
        + IoctlOps
        + LendOps
        + MappingOps
        + QuotaOps
        + XattrOps,
{
    #[inline]
    unsafe fn install_tables(inode: &Inode<T>, status: &Status) {
        let raw = inode.raw();
        // SAFETY: By the contract. The tables are static, and each suits its type of inode.
        unsafe {
            (*raw).i_op = match inode.kind() {
                bindings::S_IFREG => {
                    (*raw).i_flags |= bindings::S_DAX;
                    (*raw).i_data.a_ops = mapping::address_space_operations::<T>();
                    (*raw).__bindgen_anon_3.i_fop = file::operations::<T>();
                    file::inode_operations::<T>()
                }
                bindings::S_IFDIR => {
                    (*raw).__bindgen_anon_3.i_fop = listing::operations::<T>();
                    dir::operations::<T>()
                }
                bindings::S_IFLNK => attr::symlink_operations::<T>(),
                _ => {
                    bindings::init_special_inode(raw, status.mode(), decode_device(status.rdev));
                    attr::special_operations::<T>()
                }
            };
            if T::is_lendable(inode.node()) {
                lendable::install_tables(inode);
            }
        }
    }
}
