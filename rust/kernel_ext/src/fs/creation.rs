// SPDX-License-Identifier: GPL-2.0

//! New inodes: their owner, mode, ACLs and security label, and their way into the caches.
//!
//! All that can fail happens before the file system makes the inode.

use core::cell::Cell;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ptr::{self, NonNull};

use kernel::error::to_result;

use super::acl::{self, Acl};
use super::inode::PERMISSIONS;
use super::life::make_ready;
use super::{attr, name_bytes, pointer, status, value_bytes};
use super::{Attributes, Inode, Operations, Status};
use crate::bindings;
use crate::prelude::*;

/// Names and values of extended attributes.
type Xattrs = KVec<(KVec<u8>, KVec<u8>)>;

/// An inode that the file system is to make.
pub struct NewFile<'a> {
    /// The type bits of its mode.
    pub kind: u16,
    /// Its attributes. All three times are now, and it has no flags yet.
    pub attributes: Attributes,
    /// A device node's number, in the form that `mknod(2)` takes.
    pub rdev: u32,
    /// A symlink's target.
    pub target: &'a [u8],
    acls: Xattrs,
    is_labelled: Cell<bool>,
    /// The blank inode, its directory, and its name or null. They are valid while the file system
    /// has this value, and no other task uses the inode.
    subject: (
        *mut bindings::inode,
        *mut bindings::inode,
        *const bindings::qstr,
    ),
}

/// What security modules want stored with a new inode.
pub struct Labels(Xattrs);

impl NewFile<'_> {
    /// Tells security modules of the inode. Some sign its number and generation with its labels.
    #[inline]
    pub fn label(&self, ino: u64, generation: u32) -> Result<Labels> {
        let ((inode, dir, name), mut labels) = (self.subject, Xattrs::new());
        // SAFETY: See `subject`. The callback gets `labels` to itself.
        to_result(unsafe {
            ((*inode).i_ino, (*inode).i_generation) = (ino, generation);
            let into = (&raw mut labels).cast();
            bindings::kext_security_inode_init_security(
                inode,
                dir,
                name,
                Some(collect_labels),
                into,
            )
        })?;
        self.is_labelled.set(!labels.is_empty());
        Ok(Labels(labels))
    }

    /// The names and values of the extended attributes that it starts with.
    #[inline]
    pub fn xattrs<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let pairs = Iterator::chain(self.acls.iter(), labels.0.iter());
        pairs.map(|(name, value)| (name.as_slice(), value.as_slice()))
    }
}

/// What the file system has made of a [`NewFile`].
pub struct Created<N> {
    /// What it keeps with the inode.
    pub node: N,
    /// The inode's number.
    pub ino: u64,
    /// The inode's generation.
    pub generation: u32,
    /// The [`flags`](super::flags) that it starts with.
    pub flags: u32,
}

fn joined(parts: &[&[u8]]) -> Result<KVec<u8>> {
    let mut bytes = KVec::new();
    for part in parts {
        bytes.extend_from_slice(part, GFP_KERNEL)?;
    }
    Ok(bytes)
}

/// # Safety
///
/// `labels` is a list that ends with a null name, and `into` is an unshared [`Xattrs`].
unsafe extern "C" fn collect_labels(
    _inode: *mut bindings::inode,
    mut labels: *const bindings::xattr,
    into: *mut c_void,
) -> c_int {
    // SAFETY: By the contract.
    status(|| unsafe {
        while !(*labels).name.is_null() {
            let name = joined(&[b"security.", CStr::from_char_ptr((*labels).name).to_bytes()])?;
            let value = joined(&[value_bytes((*labels).value, (*labels).value_len)])?;
            (*into.cast::<Xattrs>()).push((name, value), GFP_KERNEL)?;
            labels = labels.add(1);
        }
        Ok(())
    })
}

/// A VFS inode that is not ready yet.
///
/// # Invariants
///
/// This value owns the only count on a new inode of `T`, which is not hashed and has no node.
pub(super) struct Blank<T>(NonNull<bindings::inode>, PhantomData<T>);

impl<T: Operations> Blank<T> {
    #[inline]
    pub(super) fn new(dir: &Inode<T>) -> Result<Self> {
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
    #[inline]
    pub(super) unsafe fn plan(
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
    #[inline]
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
            if bindings::insert_inode_locked(raw) != 0 {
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

#[cold]
fn add_acls(xattrs: &mut Xattrs, default: Option<Acl>, access: Option<Acl>) -> Result {
    let acls = [
        (bindings::KEXT_ACL_TYPE_DEFAULT, default),
        (bindings::KEXT_ACL_TYPE_ACCESS, access),
    ];
    for (kind, acl) in acls {
        if let Some(acl) = acl {
            let name = joined(&[acl::attribute_name(kind)])?;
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
    let inode = blank.finish(&new, created, 1 + u32::from(is_directory));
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
) -> c_int {
    // SAFETY: By the contract.
    status(|| unsafe {
        make::<T>(
            idmap,
            dir,
            dentry,
            (mode | bindings::S_IFREG as u16, 0),
            &[],
        )
    })
}

/// # Safety
///
/// Called as `mkdir`.
pub(super) unsafe extern "C" fn mkdir<T: Operations>(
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
pub(super) unsafe extern "C" fn mknod<T: Operations>(
    idmap: *mut bindings::mnt_idmap,
    dir: *mut bindings::inode,
    dentry: *mut bindings::dentry,
    mode: u16,
    device: bindings::dev_t,
) -> c_int {
    let rdev = match u32::from(mode) & bindings::S_IFMT {
        bindings::S_IFCHR | bindings::S_IFBLK => attr::encode_device(device),
        _ => 0,
    };
    // SAFETY: By the contract.
    status(|| unsafe { make::<T>(idmap, dir, dentry, (mode, rdev), &[]) })
}

/// # Safety
///
/// Called as `symlink`.
pub(super) unsafe extern "C" fn symlink<T: Operations>(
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
pub(super) unsafe extern "C" fn tmpfile<T: Operations>(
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
