// SPDX-License-Identifier: GPL-2.0

//! Directories: looking up, listing, adding, removing and moving names.
//!
//! After each change this module brings the VFS's link counts and times up to date.

use super::creation::{self, Blank};
use super::{attr, extents};
use crate::fs::objects::file_system::{Inode, InodeRef};
use crate::fs::operations::{DirOps, Operations, Rename, RenameKind};
use crate::fs::values::abi::{name_bytes, pointer, status};

use crate::{bindings, prelude::*};
use core::ptr;

impl<T: Operations> Inode<T> {
    /// Notes that this inode has lost a name in `dir` for good.
    #[inline]
    fn note_removal_from(&self, dir: &Self) {
        if self.is_directory() {
            self.add_links(i32::MIN);
            dir.add_links(-1);
        } else {
            self.add_links(-1);
        }
    }

    /// Notes that this inode's name has gone from one directory to another.
    #[inline]
    fn note_move(&self, from: &Self, to: &Self) {
        if self.is_directory() && !ptr::eq(from, to) {
            to.add_links(1);
            from.add_links(-1);
        }
    }
}

pub(crate) const fn operations<T: Operations>() -> &'static bindings::inode_operations {
    &const {
        bindings::inode_operations {
            lookup: Some(lookup::<T>),
            create: Some(creation::create::<T>),
            mkdir: Some(creation::mkdir::<T>),
            mknod: Some(creation::mknod::<T>),
            symlink: Some(creation::symlink::<T>),
            tmpfile: Some(creation::tmpfile::<T>),
            link: Some(link::<T>),
            unlink: Some(unlink::<T>),
            rmdir: Some(unlink::<T>),
            rename: Some(rename::<T>),
            fiemap: Some(extents::fiemap::<T>),
            ..attr::with_flags::<T>()
        }
    }
}

/// Discards a dentry at its last use, unless it is a directory's.
pub(crate) const TRANSIENT_DENTRIES: &bindings::dentry_operations = &bindings::dentry_operations {
    d_delete: Some(is_transient),
    ..pin_init::zeroed()
};

/// # Safety
///
/// Called as `d_delete`.
pub(super) unsafe extern "C" fn is_transient(dentry: *const bindings::dentry) -> c_int {
    // SAFETY: The dentry is locked, so it keeps its inode.
    unsafe {
        let inode = (*dentry).d_inode;
        (inode.is_null() || u32::from((*inode).i_mode) & bindings::S_IFMT != bindings::S_IFDIR)
            .into()
    }
}

/// # Safety
///
/// The dentry's name is kept still for `'a`, as by the lock of its directory.
#[inline]
unsafe fn name_of<'a>(dentry: *mut bindings::dentry) -> &'a [u8] {
    // SAFETY: By the contract.
    unsafe { name_bytes(&raw const (*dentry).__bindgen_anon_1.d_name) }
}

/// # Safety
///
/// Called as `lookup`.
#[inline(never)]
pub(super) unsafe extern "C" fn lookup<T: DirOps>(
    dir: *mut bindings::inode,
    dentry: *mut bindings::dentry,
    _flags: c_uint,
) -> *mut bindings::dentry {
    // SAFETY: By the contract. `d_splice_alias` takes over the count, or hashes a negative dentry.
    pointer(|| unsafe {
        let dir = Inode::<T>::from_raw(dir);
        let inode = T::lookup(dir, name_of(dentry))?;
        let inode = inode.map_or(ptr::null_mut(), InodeRef::into_raw);
        Ok(bindings::d_splice_alias(inode, dentry))
    })
}

/// # Safety
///
/// Called as `link`.
#[inline(never)]
pub(super) unsafe extern "C" fn link<T: Operations>(
    old: *mut bindings::dentry,
    dir: *mut bindings::inode,
    new: *mut bindings::dentry,
) -> c_int {
    // SAFETY: By the contract. The new dentry is negative, and gets a count of its own.
    status(|| unsafe {
        let (dir, inode) = (Inode::<T>::from_raw(dir), Inode::<T>::of_dentry(old));
        let now = dir.stamp_with([inode]);
        T::link(dir, name_of(new), inode, now)?;
        dir.set_modified(now);
        inode.set_ctime(now);
        inode.add_links(1);
        bindings::ihold(inode.raw());
        bindings::d_instantiate(new, inode.raw());
        dir.commit_if_dirsync()
    })
}

/// # Safety
///
/// Called as `unlink` or `rmdir`.
#[inline(never)]
pub(super) unsafe extern "C" fn unlink<T: Operations>(
    dir: *mut bindings::inode,
    dentry: *mut bindings::dentry,
) -> c_int {
    // SAFETY: By the contract.
    let (dir, inode, name) = unsafe {
        let dir = Inode::<T>::from_raw(dir);
        (dir, Inode::of_dentry(dentry), name_of(dentry))
    };
    status(|| {
        let now = dir.stamp_with([inode]);
        T::unlink(dir, name, inode, now)?;
        dir.set_modified(now);
        inode.set_ctime(now);
        inode.note_removal_from(dir);
        dir.commit_if_dirsync()
    })
}

impl<T: Operations> Rename<'_, T> {
    #[inline]
    fn run(&self) -> Result {
        let Self {
            from_dir,
            to_dir,
            inode,
            now,
            ..
        } = *self;
        let exchange = matches!(self.kind, RenameKind::Exchange);
        T::rename(self)?;
        from_dir.set_modified(now);
        to_dir.set_modified(now);
        inode.set_ctime(now);
        inode.note_move(from_dir, to_dir);
        if let Some(replaced) = self.replaced {
            replaced.set_ctime(now);
            match exchange {
                true => replaced.note_move(to_dir, from_dir),
                false => replaced.note_removal_from(to_dir),
            }
        }
        from_dir.commit_if_dirsync()?;
        to_dir.commit_if_dirsync()
    }
}

/// # Safety
///
/// Called as `rename`.
#[inline(never)]
pub(super) unsafe extern "C" fn rename<T: Operations>(
    idmap: *mut bindings::mnt_idmap,
    from_dir: *mut bindings::inode,
    from: *mut bindings::dentry,
    to_dir: *mut bindings::inode,
    to: *mut bindings::dentry,
    flags: c_uint,
) -> c_int {
    // SAFETY: By the contract.
    let mut rename = unsafe {
        let (from_dir, to_dir) = (Inode::<T>::from_raw(from_dir), Inode::from_raw(to_dir));
        let inode = Inode::of_dentry(from);
        let replaced = (!(*to).d_inode.is_null()).then(|| Inode::of_dentry(to));
        Rename {
            from_dir,
            from_name: name_of(from),
            inode,
            to_dir,
            to_name: name_of(to),
            replaced,
            kind: RenameKind::Plain,
            now: from_dir.stamp_with([to_dir, inode, replaced.unwrap_or(inode)]),
        }
    };
    // The VFS has dealt with `RENAME_NOREPLACE`.
    status(|| match flags & !bindings::RENAME_NOREPLACE {
        0 => rename.run(),
        bindings::RENAME_EXCHANGE => {
            rename.kind = RenameKind::Exchange;
            rename.run()
        }
        bindings::RENAME_WHITEOUT => {
            let blank = Blank::new(rename.from_dir)?;
            // SAFETY: By the contract.
            let whiteout = unsafe {
                let name = &raw const (*from).__bindgen_anon_1.d_name;
                blank.plan(idmap, rename.from_dir, name, bindings::S_IFCHR as u16)?
            };
            let kind = RenameKind::Whiteout(&whiteout);
            Rename { kind, ..rename }.run()
        }
        _ => Err(EINVAL),
    })
}
