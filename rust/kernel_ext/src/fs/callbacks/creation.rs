// SPDX-License-Identifier: GPL-2.0

//! New inodes: their owner, mode, ACLs and security label, and their way into the caches.
//!
//! All that can fail happens before the file system makes the inode.

use super::{acl::Acl, life::make_ready};
use crate::fs::objects::file_system::Inode;
use crate::fs::operations::Operations;
use crate::fs::values::abi::{name_bytes, pointer, status};
use crate::fs::values::attributes::encode_device;
use crate::fs::values::attributes::{attribute_name, Attributes, Status, PERMISSIONS};
use crate::fs::values::new_file::{joined, Created, NewFile, Xattrs};
use crate::{bindings, prelude::*};
use core::ptr::{self, NonNull};
use core::{cell::Cell, marker::PhantomData, mem::ManuallyDrop};
use kernel::error::to_result;

/// A VFS inode that is not ready yet.
///
/// # Invariants
///
/// This value owns the only count on a new inode of `T`, which is not hashed and has no node.
pub(crate) struct Blank<T>(NonNull<bindings::inode>, PhantomData<T>);

impl<T: Operations> Blank<T> {
    #[inline]
    pub(crate) fn new(dir: &Inode<T>) -> Result<Self> {
        // SAFETY: The superblock is valid.
        let raw = unsafe { bindings::new_inode(dir.sb().raw()) };
        Ok(Self(NonNull::new(raw).ok_or(ENOMEM)?, PhantomData))
    }

    /// Works out what the inode will be.
    ///
    /// # Safety
    ///
    /// `idmap` is that of the request's mount, and `name` is null or valid. The result is not given
    /// to the file system after `name`, `dir` or this inode has gone, or the inode is ready.
    #[inline(always)]
    pub(crate) unsafe fn plan(
        &self,
        idmap: *mut bindings::mnt_idmap,
        dir: &Inode<T>,
        name: *const bindings::qstr,
        mode: u16,
    ) -> Result<NewFile<'static>> {
        let raw = self.0.as_ptr();
        let mut acls = Xattrs::new();
        // SAFETY: By the contract; the inode is ours alone. We get a count on each ACL.
        let (mode, uid, gid) = unsafe {
            bindings::inode_init_owner(idmap, raw, dir.raw(), mode);
            let (mut default, mut access) = (ptr::null_mut(), ptr::null_mut());
            let mode = &raw mut (*raw).i_mode;
            to_result(bindings::posix_acl_create(
                dir.raw(),
                mode,
                &mut default,
                &mut access,
            ))?;
            if !default.is_null() || !access.is_null() {
                add_acls(&mut acls, Acl::from_raw(default), Acl::from_raw(access))?;
            }
            (*mode, (*raw).i_uid.val, (*raw).i_gid.val)
        };
        let now = dir.stamp();
        Ok(NewFile {
            kind: mode & !PERMISSIONS,
            attributes: Attributes {
                permissions: mode & PERMISSIONS,
                flags: 0,
                uid,
                gid,
                atime: now,
                mtime: now,
                ctime: now,
            },
            rdev: 0,
            target: &[],
            acls,
            is_labelled: Cell::new(false),
            subject: (raw, dir.raw(), name),
        })
    }

    /// Makes the inode ready and hashes it. The caller gets the count, and must unlock it.
    #[inline(always)]
    fn finish(
        self,
        new: &NewFile<'_>,
        created: Created<T::Node>,
        links: u32,
    ) -> Result<*mut bindings::inode> {
        let status = Status {
            ino: created.ino,
            generation: created.generation,
            kind: new.kind,
            attributes: Attributes {
                flags: created.flags,
                ..new.attributes
            },
            btime: new.attributes.ctime,
            links,
            size: new.target.len() as u64,
            sectors: T::sectors(&created.node),
            rdev: new.rdev,
            has_xattrs: !new.acls.is_empty() || new.is_labelled.get(),
        };
        let raw = ManuallyDrop::new(self).0.as_ptr();
        // SAFETY: By the invariant.
        unsafe {
            make_ready::<T>(raw, created.node, &status);
            let inode = Inode::<T>::from_raw(raw);
            if T::is_lendable(inode.node()) {
                take_attributes(inode);
            }
            if bindings::insert_inode_locked(raw) != 0 && !takes_over::<T>(raw) {
                // The file system gave out the number of a live inode.
                bindings::iput(raw);
                return Err(EUCLEAN);
            }
        }
        Ok(raw)
    }
}

impl<T> Drop for Blank<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant. The callbacks allow for an inode with no node.
        unsafe { bindings::iput(self.0.as_ptr()) };
    }
}

/// The file system has the last word on the owner and the mode of a new lendable inode.
#[inline(never)]
fn take_attributes<T: Operations>(inode: &Inode<T>) {
    inode.set_attributes(&T::status(inode).attributes);
}

/// Hashes a lendable inode in the place of one that a borrower has deleted, and tells whether it could.
///
/// # Safety
///
/// `raw` is ready, and is not hashed.
#[cold]
unsafe fn takes_over<T: Operations>(raw: *mut bindings::inode) -> bool {
    // SAFETY: By the contract.
    let inode = unsafe { Inode::<T>::from_raw(raw) };
    while T::is_lendable(inode.node()) {
        inode
            .sb()
            .cached_inode(inode.ino())
            .inspect(|old| old.disown());
        // SAFETY: By the contract.
        if unsafe { bindings::insert_inode_locked(raw) } == 0 {
            return true;
        }
        crate::task::wait_for_memory();
    }
    false
}

#[cold]
fn add_acls(xattrs: &mut Xattrs, default: Option<Acl>, access: Option<Acl>) -> Result {
    let acls = [
        (bindings::KEXT_ACL_TYPE_DEFAULT, default),
        (bindings::KEXT_ACL_TYPE_ACCESS, access),
    ];
    for (kind, acl) in acls {
        if let Some(acl) = acl {
            let name = joined(&[attribute_name(kind)])?;
            xattrs.push((name, acl.encode()?), GFP_KERNEL)?;
        }
    }
    Ok(())
}

/// Makes an inode of any type, with a name.
///
/// # Safety
///
/// The first three arguments are those of `create`, `mkdir`, `mknod` or `symlink`.
unsafe fn make<T: Operations>(
    idmap: *mut bindings::mnt_idmap,
    dir: *mut bindings::inode,
    dentry: *mut bindings::dentry,
    (mode, rdev): (u16, u32),
    target: &[u8],
) -> Result {
    // SAFETY: By the contract. The directory's lock keeps the name still.
    let (dir, name) = unsafe {
        let name = &raw const (*dentry).__bindgen_anon_1.d_name;
        (Inode::<T>::from_raw(dir), name)
    };
    let blank = Blank::new(dir)?;
    // SAFETY: By the contract.
    let (mut new, name) = unsafe { (blank.plan(idmap, dir, name, mode)?, name_bytes(name)) };
    (new.rdev, new.target) = (rdev, target);
    let created = T::create(dir, Some(name), &new)?;
    dir.set_modified(new.attributes.ctime);
    let is_directory = u32::from(new.kind) == bindings::S_IFDIR;
    if is_directory {
        dir.add_links(1);
    }
    let inode = blank.finish(&new, created, if is_directory { 2 } else { 1 });
    // SAFETY: The dentry is negative. It takes over the count, and the inode is unlocked.
    unsafe {
        bindings::d_instantiate_new(dentry, inode.inspect_err(|_| bindings::d_drop(dentry))?)
    };
    dir.commit_if_dirsync()
}

/// # Safety
///
/// Called as `create`.
pub(crate) unsafe extern "C" fn create<T: Operations>(
    idmap: *mut bindings::mnt_idmap,
    dir: *mut bindings::inode,
    dentry: *mut bindings::dentry,
    mode: u16,
    #[cfg(linux_7_2)] _exclusive: bool,
) -> c_int {
    let mode = mode | bindings::S_IFREG as u16;
    // SAFETY: By the contract.
    status(|| unsafe { make::<T>(idmap, dir, dentry, (mode, 0), &[]) })
}

/// # Safety
///
/// Called as `mkdir`.
#[inline(never)]
pub(crate) unsafe extern "C" fn mkdir<T: Operations>(
    idmap: *mut bindings::mnt_idmap,
    dir: *mut bindings::inode,
    dentry: *mut bindings::dentry,
    mode: u16,
) -> *mut bindings::dentry {
    let mode = mode | bindings::S_IFDIR as u16;
    // SAFETY: By the contract.
    pointer(|| unsafe { make::<T>(idmap, dir, dentry, (mode, 0), &[]) }.map(|()| ptr::null_mut()))
}

/// # Safety
///
/// Called as `mknod`.
pub(crate) unsafe extern "C" fn mknod<T: Operations>(
    idmap: *mut bindings::mnt_idmap,
    dir: *mut bindings::inode,
    dentry: *mut bindings::dentry,
    mode: u16,
    device: bindings::dev_t,
) -> c_int {
    let rdev = match u32::from(mode) & bindings::S_IFMT {
        bindings::S_IFCHR | bindings::S_IFBLK => encode_device(device),
        _ => 0,
    };
    // SAFETY: By the contract.
    status(|| unsafe { make::<T>(idmap, dir, dentry, (mode, rdev), &[]) })
}

/// # Safety
///
/// Called as `symlink`.
#[inline(never)]
pub(crate) unsafe extern "C" fn symlink<T: Operations>(
    idmap: *mut bindings::mnt_idmap,
    dir: *mut bindings::inode,
    dentry: *mut bindings::dentry,
    target: *const c_char,
) -> c_int {
    let mode = (bindings::S_IFLNK | bindings::S_IRWXUGO) as u16;
    // SAFETY: By the contract.
    status(|| unsafe {
        let target = CStr::from_char_ptr(target).to_bytes();
        make::<T>(idmap, dir, dentry, (mode, 0), target)
    })
}

/// # Safety
///
/// Called as `tmpfile`.
pub(crate) unsafe extern "C" fn tmpfile<T: Operations>(
    idmap: *mut bindings::mnt_idmap,
    dir: *mut bindings::inode,
    file: *mut bindings::file,
    mode: u16,
) -> c_int {
    // SAFETY: By the contract. The file's dentry is new and negative, and takes over the count.
    status(|| unsafe {
        let dir = Inode::<T>::from_raw(dir);
        let dentry = (*file).__bindgen_anon_1.f_path.dentry;
        let blank = Blank::new(dir)?;
        let new = blank.plan(idmap, dir, ptr::null(), mode)?;
        let inode = blank.finish(&new, T::create(dir, None, &new)?, 0)?;
        bindings::d_mark_tmpfile(file, inode);
        bindings::d_instantiate_new(dentry, inode);
        to_result(bindings::finish_open(file, dentry, None))
    })
}

impl<T: Operations> Inode<T> {
    #[inline]
    pub(crate) fn commit_if_dirsync(&self) -> Result {
        match self.is_dirsync() {
            true => T::commit(self, false),
            false => Ok(()),
        }
    }
}
