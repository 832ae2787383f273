// SPDX-License-Identifier: GPL-2.0

//! What every type of inode has: attributes, times and flags; and a symlink's target.

use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};

use kernel::error::to_result;
use kernel::page::PAGE_SIZE;

use super::inode::PERMISSIONS;
use super::{acl, pointer, status, xattr};
use super::{AccessAcl, Attributes, FileSystem, Inode, Operations, Timestamp};
use crate::bindings;
use crate::prelude::*;

/// The alignment that direct I/O is said to need.
const SECTOR: u32 = 512;

/// The flags of `chattr` that the VFS knows.
pub mod flags {
    use crate::bindings;

    /// Changes are durable on return.
    pub const SYNC: u32 = bindings::FS_SYNC_FL;
    /// Nothing may change.
    pub const IMMUTABLE: u32 = bindings::FS_IMMUTABLE_FL;
    /// Writes may only append.
    pub const APPEND: u32 = bindings::FS_APPEND_FL;
    /// `dump` skips it.
    pub const NODUMP: u32 = bindings::FS_NODUMP_FL;
    /// Reads leave its atime alone.
    pub const NOATIME: u32 = bindings::FS_NOATIME_FL;
    /// Changes to this directory's names are durable on return.
    pub const DIRSYNC: u32 = bindings::FS_DIRSYNC_FL;
    /// All of them.
    pub const ALL: u32 = SYNC | IMMUTABLE | APPEND | NODUMP | NOATIME | DIRSYNC;

    /// The matching bits of `i_flags`.
    pub(in crate::fs) fn for_vfs(flags: u32) -> u32 {
        let pairs = [
            (SYNC, bindings::S_SYNC),
            (IMMUTABLE, bindings::S_IMMUTABLE),
            (APPEND, bindings::S_APPEND),
            (NOATIME, bindings::S_NOATIME),
            (DIRSYNC, bindings::S_DIRSYNC),
        ];
        let set = pairs.into_iter().filter(|(flag, _)| flags & flag != 0);
        set.fold(0, |bits, (_, bit)| bits | bit)
    }
}

/// All that `stat` says of an inode.
#[derive(Clone, Copy)]
pub struct Status {
    /// Its number.
    pub ino: u64,
    /// Tells it from earlier inodes with that number.
    pub generation: u32,
    /// The type bits of its mode.
    pub kind: u16,
    /// What users can set.
    pub attributes: Attributes,
    /// When it was made.
    pub btime: Timestamp,
    /// Its link count.
    pub links: u32,
    /// Its size in bytes.
    pub size: u64,
    /// The space that it takes, in units of 512 bytes.
    pub sectors: u64,
    /// A device node's number, in the form that `mknod(2)` takes.
    pub rdev: u32,
    /// Whether it has any extended attribute.
    pub has_xattrs: bool,
}

impl Status {
    #[inline]
    pub(super) fn mode(&self) -> u16 {
        self.kind & !PERMISSIONS | self.attributes.permissions & PERMISSIONS
    }

    /// Fills in a `kstat` that starts with no more than the VFS's defaults. Ids are not mapped.
    #[inline(always)]
    pub(super) fn report(&self, device: bindings::dev_t, mask: u32, stat: &mut bindings::kstat) {
        // These flags have the same bits in `statx`.
        const ATTRIBUTES: u32 = flags::IMMUTABLE | flags::APPEND | flags::NODUMP;
        let attributes = &self.attributes;
        stat.dev = device;
        stat.ino = self.ino;
        stat.mode = self.mode();
        stat.nlink = self.links;
        stat.uid.val = attributes.uid;
        stat.gid.val = attributes.gid;
        stat.rdev = decode_device(self.rdev);
        stat.size = i64::try_from(self.size).unwrap_or(i64::MAX);
        stat.atime = attributes.atime.into();
        stat.mtime = attributes.mtime.into();
        stat.ctime = attributes.ctime.into();
        stat.btime = self.btime.into();
        stat.blksize = PAGE_SIZE as u32;
        stat.blocks = self.sectors;
        stat.result_mask |= bindings::STATX_BTIME;
        stat.attributes |= u64::from(attributes.flags & ATTRIBUTES);
        stat.attributes_mask |= u64::from(ATTRIBUTES);
        if u32::from(self.kind) == bindings::S_IFREG {
            stat.attributes |= u64::from(bindings::STATX_ATTR_DAX);
            if mask & bindings::STATX_DIOALIGN != 0 {
                stat.result_mask |= bindings::STATX_DIOALIGN;
                (stat.dio_mem_align, stat.dio_offset_align) = (SECTOR, SECTOR);
            }
        }
    }
}

/// `new_encode_dev`.
pub(crate) fn encode_device(device: bindings::dev_t) -> u32 {
    let (major, minor) = (device >> bindings::MINORBITS, device & bindings::MINORMASK);
    minor & 0xff | major << 8 | (minor & !0xff) << 12
}

/// `new_decode_dev`.
#[inline]
pub(crate) fn decode_device(device: u32) -> bindings::dev_t {
    let (major, minor) = (device >> 8 & 0xfff, device & 0xff | device >> 12 & 0xfff00);
    major << bindings::MINORBITS | minor
}

/// A permitted request to change an inode. What is `None` stays.
pub struct Change {
    /// A regular file's size.
    pub size: Option<u64>,
    /// The low twelve bits of the mode.
    pub permissions: Option<u16>,
    /// The access ACL that goes with the new permissions.
    pub acl: Option<AccessAcl>,
    /// The owner.
    pub uid: Option<u32>,
    /// The group.
    pub gid: Option<u32>,
    /// The last access.
    pub atime: Option<Timestamp>,
    /// The last change of the contents.
    pub mtime: Option<Timestamp>,
    /// The last change of the inode.
    pub ctime: Option<Timestamp>,
}

/// Which times the VFS wants brought up to date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeUpdate {
    /// The atime.
    Accessed,
    /// The mtime and the ctime.
    Modified,
}

/// The attributes of inodes.
pub trait AttrOps: FileSystem {
    /// Describes an inode.
    fn status(inode: &Inode<Self>) -> Status;

    /// Makes a change, under `i_rwsem`. A new size is set through [`Inode::unmap`].
    fn change(inode: &Inode<Self>, change: &Change) -> Result;

    /// Stores a time. A page fault can call this.
    fn update_time(inode: &Inode<Self>, update: TimeUpdate, now: Timestamp) -> Result;

    /// The inode's project.
    fn project(inode: &Inode<Self>) -> u32;

    /// Replaces the [`flags`] and the project, and sets the ctime, under `i_rwsem`.
    fn set_flags(inode: &Inode<Self>, flags: u32, project: u32, now: Timestamp) -> Result;

    /// Copies a symlink's target, and returns its length.
    fn read_link(inode: &Inode<Self>, into: &mut [u8]) -> Result<usize>;
}

/// The operations of every inode.
pub(super) const fn common<T: Operations>() -> bindings::inode_operations {
    bindings::inode_operations {
        getattr: Some(getattr::<T>),
        setattr: Some(setattr::<T>),
        // SAFETY: The types differ in a structure of one integer, which is passed as the integer is.
        update_time: Some(unsafe {
            core::mem::transmute::<
                unsafe extern "C" fn(_, fs_update_time, _) -> _,
                unsafe extern "C" fn(_, bindings::fs_update_time, _) -> _,
            >(update_time::<T>)
        }),
        listxattr: Some(xattr::list::<T>),
        get_inode_acl: Some(acl::get::<T>),
        set_acl: Some(acl::set::<T>),
        ..pin_init::zeroed()
    }
}

/// The operations that files and directories have in common.
pub(super) const fn with_flags<T: Operations>() -> bindings::inode_operations {
    bindings::inode_operations {
        fileattr_get: Some(get_flags::<T>),
        fileattr_set: Some(set_flags::<T>),
        ..common::<T>()
    }
}

pub(super) fn special_operations<T: Operations>() -> &'static bindings::inode_operations {
    &const { common::<T>() }
}

pub(super) fn symlink_operations<T: Operations>() -> &'static bindings::inode_operations {
    &const {
        bindings::inode_operations {
            get_link: Some(get_link::<T>),
            get_inode_acl: None,
            set_acl: None,
            ..common::<T>()
        }
    }
}

/// # Safety
///
/// Called as `getattr`.
unsafe extern "C" fn getattr<T: AttrOps>(
    idmap: *mut bindings::mnt_idmap,
    path: *const bindings::path,
    stat: *mut bindings::kstat,
    mask: u32,
    _flags: c_uint,
) -> c_int {
    // SAFETY: By the contract.
    unsafe {
        let (inode, stat) = (Inode::<T>::of_dentry((*path).dentry), &mut *stat);
        let mut status = T::status(inode);
        // Afterwards, or a change in between could take the note and still be shown.
        const CHANGE_TIMES: u32 = bindings::STATX_CTIME | bindings::STATX_MTIME;
        match mask & CHANGE_TIMES {
            0 => stat.result_mask &= !CHANGE_TIMES,
            _ => inode.note_query(),
        }
        if inode.kind() == bindings::S_IFREG {
            // A write raises this last. Nobody may see a size that a fault would not accept.
            status.size = inode.size();
        }
        status.report((*inode.sb().raw()).s_dev, mask, stat);
        if idmap != &raw mut bindings::nop_mnt_idmap {
            let users = &raw mut bindings::init_user_ns;
            stat.uid.val = bindings::make_vfsuid(idmap, users, stat.uid).val;
            stat.gid.val = bindings::make_vfsgid(idmap, users, stat.gid).val;
        }
    }
    0
}

/// Reads a request that `setattr_prepare` has accepted.
///
/// # Safety
///
/// `idmap` is that of the request's mount.
unsafe fn decode<T: Operations>(
    idmap: *mut bindings::mnt_idmap,
    inode: &Inode<T>,
    request: &bindings::iattr,
) -> Result<Change> {
    let has = |flag| request.ia_valid & flag != 0;
    let users = &raw mut bindings::init_user_ns;
    // SAFETY: By the contract. The members of each union are the same integer.
    let (uid, gid) = unsafe {
        let uid = || bindings::from_vfsuid(idmap, users, request.__bindgen_anon_1.ia_vfsuid).val;
        let gid = || bindings::from_vfsgid(idmap, users, request.__bindgen_anon_2.ia_vfsgid).val;
        (
            has(bindings::ATTR_UID).then(uid),
            has(bindings::ATTR_GID).then(gid),
        )
    };
    let size = has(bindings::ATTR_SIZE).then_some(request.ia_size as u64);
    let now = inode.stamp();
    // `truncate(2)` leaves it to us to move the times. ext4 does so even if the size stays.
    let resized = size.map(|_| now);
    let time = |flag, is_given, given: bindings::timespec64| {
        has(flag).then(|| if has(is_given) { given.into() } else { now })
    };
    let permissions = has(bindings::ATTR_MODE).then_some(request.ia_mode & PERMISSIONS);
    Ok(Change {
        size,
        permissions,
        acl: permissions.map_or(Ok(None), |mode| acl::after_chmod(inode, mode))?,
        uid,
        gid,
        atime: time(
            bindings::ATTR_ATIME,
            bindings::ATTR_ATIME_SET,
            request.ia_atime,
        ),
        mtime: time(
            bindings::ATTR_MTIME,
            bindings::ATTR_MTIME_SET,
            request.ia_mtime,
        )
        .or(resized),
        ctime: time(
            bindings::ATTR_CTIME,
            bindings::ATTR_CTIME_SET,
            request.ia_ctime,
        )
        .or(resized),
    })
}

/// # Safety
///
/// Called as `setattr`.
unsafe extern "C" fn setattr<T: Operations>(
    idmap: *mut bindings::mnt_idmap,
    dentry: *mut bindings::dentry,
    request: *mut bindings::iattr,
) -> c_int {
    // SAFETY: By the contract.
    let inode = unsafe { Inode::<T>::of_dentry(dentry) };
    status(|| {
        // The VFS does not check this for a file that was opened before the flag was set.
        // Nor does it when a write would drop the set-id bits of an append-only file.
        // SAFETY: By the contract.
        let sets_mode = unsafe { (*request).ia_valid } & bindings::ATTR_MODE != 0;
        if inode.is_immutable() || sets_mode && inode.has_flag(bindings::S_APPEND) {
            return Err(EPERM);
        }
        // SAFETY: By the contract.
        let change = unsafe {
            to_result(bindings::setattr_prepare(idmap, dentry, request))?;
            decode(idmap, inode, &*request)?
        };
        if change.size.is_some() && inode.kind() != bindings::S_IFREG {
            return Err(EINVAL);
        }
        let result = T::change(inode, &change);
        // Even a failure may have changed something.
        inode.set_attributes(&T::status(inode).attributes);
        if change.acl.is_some() {
            acl::forget(inode, bindings::KEXT_ACL_TYPE_ACCESS);
        }
        result
    })
}

/// `enum fs_update_time`. kCFI knows an enumeration by its name, and the bindings make it an integer.
#[allow(non_camel_case_types)]
#[repr(C)]
struct fs_update_time(bindings::fs_update_time);

/// # Safety
///
/// Called as `update_time`.
unsafe extern "C" fn update_time<T: AttrOps>(
    inode: *mut bindings::inode,
    which: fs_update_time,
    _flags: c_uint,
) -> c_int {
    // SAFETY: By the contract.
    let inode = unsafe { Inode::<T>::from_raw(inode) };
    status(|| {
        if which.0 == bindings::fs_update_time_FS_UPD_ATIME {
            let now = inode.now();
            T::update_time(inode, TimeUpdate::Accessed, now).map(|()| inode.set_atime(now))
        } else {
            let now = inode.stamp();
            T::update_time(inode, TimeUpdate::Modified, now).map(|()| inode.set_modified(now))
        }
    })
}

/// # Safety
///
/// Called as `fileattr_get`.
unsafe extern "C" fn get_flags<T: AttrOps>(
    dentry: *mut bindings::dentry,
    answer: *mut kernel::bindings::file_kattr,
) -> c_int {
    let answer = answer.cast::<bindings::file_kattr>();
    // SAFETY: By the contract.
    unsafe {
        let inode = Inode::<T>::of_dentry(dentry);
        bindings::fileattr_fill_flags(answer, inode.flags());
        (*answer).fsx_projid = T::project(inode);
    }
    0
}

/// # Safety
///
/// Called as `fileattr_set`.
unsafe extern "C" fn set_flags<T: AttrOps>(
    _idmap: *mut bindings::mnt_idmap,
    dentry: *mut bindings::dentry,
    request: *mut kernel::bindings::file_kattr,
) -> c_int {
    // SAFETY: By the contract. The VFS has filled in both forms of the request.
    let (inode, request) = unsafe {
        let request = &*request.cast::<bindings::file_kattr>();
        (Inode::<T>::of_dentry(dentry), request)
    };
    status(|| {
        let known = match inode.is_directory() {
            true => flags::ALL,
            false => flags::ALL & !flags::DIRSYNC,
        };
        if request.flags & !known != 0 || request.fsx_xflags & !bindings::KEXT_FS_XFLAG_COMMON != 0
        {
            return Err(EOPNOTSUPP);
        }
        let stays_immutable = inode.is_immutable() && request.flags & flags::IMMUTABLE != 0;
        let old = (inode.flags(), T::project(inode));
        if stays_immutable && old != (request.flags, request.fsx_projid) {
            return Err(EPERM);
        }
        // Stores through a mapping must fault again, and then find the flag.
        let _unmapped = match request.flags & flags::IMMUTABLE {
            0 => None,
            _ => Some(inode.unmap(0..u64::MAX)?),
        };
        let now = inode.stamp();
        T::set_flags(inode, request.flags, request.fsx_projid, now)?;
        inode.set_ctime(now);
        inode.set_flags(request.flags);
        Ok(())
    })
}

/// Reads the target into `i_link`, where the VFS finds it from then on.
///
/// # Safety
///
/// Called as `get_link`.
unsafe extern "C" fn get_link<T: AttrOps>(
    dentry: *mut bindings::dentry,
    raw: *mut bindings::inode,
    _done: *mut bindings::delayed_call,
) -> *const c_char {
    pointer(|| {
        if dentry.is_null() {
            // This is an RCU walk.
            return Err(ECHILD);
        }
        // SAFETY: By the contract.
        let inode = unsafe { Inode::<T>::from_raw(raw) };
        let room = inode.size().min(bindings::PATH_MAX.into()) as usize;
        let mut target = KVec::from_elem(0u8, room + 1, GFP_KERNEL_ACCOUNT)?;
        T::read_link(inode, target.get_mut(..room).ok_or(EINVAL)?)?;
        // SAFETY: The inode is a symlink, so this member of the union is in use. The VFS reads
        // it with `READ_ONCE`.
        let link = unsafe { AtomicPtr::from_ptr(&raw mut (*raw).__bindgen_anon_5.i_link) };
        // The last byte is still a NUL, and `life::free` gives the memory to `kfree`.
        let (none, ours) = (ptr::null_mut(), target.as_mut_ptr());
        match link.compare_exchange(none, ours, Ordering::AcqRel, Ordering::Acquire) {
            Ok(_) => Ok(target.into_raw_parts().0),
            Err(theirs) => Ok(theirs),
        }
    })
}
