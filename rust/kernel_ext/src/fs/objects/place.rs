// SPDX-License-Identifier: GPL-2.0

//! A file as it is reached through a mount.

use super::file_system::{FileSystem, Inode};
use super::inode::Locked;
use crate::fs::values::attributes::{flags, Status};
use crate::{bindings, prelude::*};
use core::marker::PhantomData;
use kernel::{error::to_result, fs::LocalFile, types::ScopeGuard};

/// What a mount allows.
pub mod mount_flags {
    use crate::bindings;

    /// Nothing may change through it.
    pub const READ_ONLY: u32 = bindings::KEXT_MNT_READONLY;
    /// It leaves access times alone.
    pub const NO_ATIME: u32 = bindings::KEXT_MNT_NOATIME;
    /// It leaves those of directories alone.
    pub const NO_DIR_ATIME: u32 = bindings::KEXT_MNT_NODIRATIME;
    /// It moves them only after a change, and once a day.
    pub const RELATIME: u32 = bindings::KEXT_MNT_RELATIME;
    /// Nothing on it can be executed.
    pub const NO_EXEC: u32 = bindings::KEXT_MNT_NOEXEC;
}

/// A `struct path`.
///
/// # Invariants
///
/// This value owns a count on each half, and the dentry is a positive one of `T`.
pub struct Place<T>(pub(crate) bindings::path, PhantomData<T>);

impl<T> Drop for Place<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the invariants.
        unsafe { bindings::path_put(&self.0) };
    }
}

impl<T: FileSystem> Place<T> {
    /// # Safety
    ///
    /// The invariants hold, and the value takes over the counts.
    #[inline]
    pub(crate) unsafe fn from_raw(path: bindings::path) -> Self {
        Self(path, PhantomData)
    }

    /// # Safety
    ///
    /// `file` is open on `T`.
    pub(crate) unsafe fn of_file(file: *mut bindings::file) -> Self {
        // SAFETY: By the contract.
        unsafe {
            let path = (*file).__bindgen_anon_1.f_path;
            bindings::path_get(&path);
            Self::from_raw(path)
        }
    }

    /// What lies there.
    #[inline]
    pub fn inode(&self) -> &Inode<T> {
        // SAFETY: By the invariants.
        unsafe { Inode::of_dentry(self.0.dentry) }
    }

    /// The [`mount_flags`].
    #[inline]
    pub fn mount_flags(&self) -> u32 {
        // SAFETY: By the invariants. C reads the word in the same way.
        let flags = unsafe { (&raw const (*self.0.mnt).mnt_flags).read_volatile() } as u32;
        let is_read_only = self.inode().sb().has_flag(bindings::KEXT_SB_RDONLY);
        flags
            | if is_read_only {
                mount_flags::READ_ONLY
            } else {
                0
            }
    }

    /// The major and minor numbers of its device.
    pub fn device(&self) -> [u32; 2] {
        // SAFETY: The superblock is valid, and the number never changes.
        let device = unsafe { (*self.inode().sb().raw()).s_dev };
        [device >> bindings::MINORBITS, device & bindings::MINORMASK]
    }

    /// Whether it is the root of its mount.
    pub fn is_mount_root(&self) -> bool {
        // SAFETY: By the invariants. A mount's root never changes.
        self.0.dentry == unsafe { (*self.0.mnt).mnt_root }
    }

    /// # Safety
    ///
    /// The caller passes a count on a positive dentry of the same superblock.
    #[inline]
    pub(crate) unsafe fn move_to(&mut self, dentry: *mut bindings::dentry) {
        // SAFETY: By the invariants.
        unsafe { bindings::dput(core::mem::replace(&mut self.0.dentry, dentry)) };
    }

    /// Goes up to the first directory that `is_top`. Fails with `EACCES` unless the current task could
    /// get there with `..`.
    pub fn climb(&mut self, is_top: impl Fn(&Inode<T>) -> bool) -> Result {
        // SAFETY: By the invariants. A parent is positive, and the root's path is put again.
        unsafe {
            while !is_top(self.inode()) {
                let parent = bindings::dget_parent(self.0.dentry);
                let is_stuck = parent == self.0.dentry || self.is_mount_root();
                self.move_to(parent);
                if is_stuck {
                    return Err(EACCES);
                }
            }
            let mut root = bindings::path::default();
            bindings::kext_get_fs_root(&mut root);
            let is_reached = bindings::is_subdir(self.0.dentry, (*self.0.mnt).mnt_root)
                && bindings::path_is_under(&self.0, &root);
            bindings::path_put(&root);
            is_reached.then_some(()).ok_or(EACCES)
        }
    }

    pub(crate) fn idmap(&self) -> *mut bindings::mnt_idmap {
        // SAFETY: By the invariants. That of a mount with open files does not change.
        unsafe { (*self.0.mnt).mnt_idmap }
    }

    /// Fails unless the current task owns this directory or may act as if, and may read, search and change it.
    pub fn check_mastery(&self) -> Result {
        const ALL: u32 = bindings::MAY_READ | bindings::MAY_WRITE | bindings::MAY_EXEC;
        let inode = self.inode();
        if !inode.is_directory() {
            return Err(ENOTDIR);
        }
        // SAFETY: By the invariants.
        unsafe {
            if !bindings::inode_owner_or_capable(self.idmap(), inode.raw())
                || inode.has_flag(bindings::S_APPEND)
            {
                return Err(EPERM);
            }
            to_result(bindings::inode_permission(
                self.idmap(),
                inode.raw(),
                ALL as c_int,
            ))
        }
    }

    /// Runs `work` as one write through the mount, which holds a freeze and a remount off.
    pub fn writing<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        // SAFETY: By the invariants, and the two calls match.
        unsafe {
            to_result(bindings::mnt_want_write(self.0.mnt))?;
            let _ended = ScopeGuard::new(|| bindings::mnt_drop_write(self.0.mnt));
            work()
        }
    }

    /// The same, but it fails with `EAGAIN` where that would wait for a thaw.
    pub fn writing_at_once<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let (sb, mount) = (self.inode().sb().raw(), self.0.mnt);
        // SAFETY: By the invariants, and each guard undoes the call before it.
        unsafe {
            if !bindings::kext_sb_start_write_trylock(sb) {
                return Err(EAGAIN);
            }
            let _ended = ScopeGuard::new(|| bindings::kext_sb_end_write(sb));
            to_result(bindings::mnt_get_write_access(mount))?;
            let _put = ScopeGuard::new(|| bindings::mnt_put_write_access(mount));
            work()
        }
    }

    /// Runs `work` while no remount is under way, or fails with `EAGAIN`.
    pub fn between_remounts<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        // SAFETY: By the invariants the superblock outlives `self`, and the two calls match.
        let _held = unsafe {
            let lock = &raw mut (*self.inode().sb().raw()).s_umount;
            if bindings::down_read_trylock(lock) == 0 {
                return Err(EAGAIN);
            }
            ScopeGuard::new(move || bindings::up_read(lock))
        };
        work()
    }

    /// What the current task's `descriptor` is open on, if that lies on the same mount.
    pub fn beside(&self, descriptor: u32) -> Result<Self> {
        let file = LocalFile::fget(descriptor)?;
        // SAFETY: We hold the file. One on this mount is open on `T`.
        unsafe {
            let is_beside = (*file.as_ptr()).__bindgen_anon_1.f_path.mnt == self.0.mnt;
            is_beside.then(|| Self::of_file(file.as_ptr())).ok_or(EXDEV)
        }
    }

    /// Runs `work` while nothing else can change the file system or fault to write to it, and nothing can be looked up in
    /// this directory, to which `work` may add names. It must not touch user memory.
    pub fn holding_writers<R>(
        &self,
        work: impl FnOnce() -> Result<R>,
        status: impl FnOnce() -> Status,
    ) -> Result<R> {
        let (inode, mount) = (self.inode(), self.0.mnt);
        let sb = inode.sb().raw();
        let hold = |faults| {
            // SAFETY: The superblock is valid, and the two calls match.
            unsafe {
                bindings::kext_sb_hold_writers(sb, faults);
                ScopeGuard::new(move || bindings::kext_sb_release_writers(sb, faults))
            }
        };
        let _calls = hold(false);
        // SAFETY: By the invariants, and the two calls match.
        let _access = unsafe {
            to_result(bindings::mnt_get_write_access(mount))?;
            ScopeGuard::new(move || bindings::mnt_put_write_access(mount))
        };
        let _locked = inode.lock(true)?;
        if !inode.is_directory() || inode.has_flag(bindings::S_DEAD | bindings::S_IMMUTABLE) {
            return Err(EPERM);
        }
        let outcome = {
            let _faults = hold(true);
            work()
        };
        inode.reload(&status());
        self.forget_below();
        outcome
    }

    /// Drops the unused dentries below it.
    pub fn forget_below(&self) {
        // SAFETY: By the invariants.
        unsafe { bindings::shrink_dcache_parent(self.0.dentry) };
    }

    /// Has `change` make this directory into something that needs another inode in the VFS, while no name in
    /// it or beside it can change. To those who hold the old one it is as if it had been removed.
    pub fn transform(&self, change: impl FnOnce() -> Result) -> Result {
        let (dentry, inode) = (self.0.dentry, self.inode());
        // SAFETY: By the invariants. The locks are taken in the order of `rmdir`, and released by their guards.
        self.writing(|| unsafe {
            let parent = bindings::dget_parent(dentry);
            let _put = ScopeGuard::new(move || bindings::dput(parent));
            if parent == dentry || self.is_mount_root() || !inode.is_directory() {
                return Err(EBUSY);
            }
            bindings::kext_inode_lock_parent((*parent).d_inode);
            let _parent = Locked::new(&raw mut (*(*parent).d_inode).i_rwsem);
            if (&raw const (*dentry).d_parent).read_volatile() != parent {
                return Err(EAGAIN);
            }
            let _locked = inode.lock(true)?;
            if inode.has_flag(bindings::S_DEAD) {
                return Err(ENOENT);
            }
            if bindings::kext_d_mountpoint(dentry) || bindings::path_has_submounts(&self.0) != 0 {
                return Err(EBUSY);
            }
            change()?;
            // It no longer learns of a new owner, so it must not let the old one change anything.
            inode.set_flags(inode.flags() | flags::IMMUTABLE);
            bindings::inode_set_flags(inode.raw(), bindings::S_DEAD, bindings::S_DEAD);
            bindings::__remove_inode_hash(inode.raw());
            bindings::d_invalidate(dentry);
            Ok(())
        })
    }
}
