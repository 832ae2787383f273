// SPDX-License-Identifier: GPL-2.0

//! The process that has borrowed a part of a file system, as it was then.

use crate::fs::objects::file_system::FileSystem;
use crate::fs::objects::place::Place;
use crate::{bindings, percpu::current_task, prelude::*};
use core::{marker::PhantomData, mem::ManuallyDrop, mem::MaybeUninit};
use kernel::{cred::Credential, error::to_result, sync::aref::ARef};

/// The addresses are only ever compared.
pub struct Borrower<T> {
    credentials: ARef<Credential>,
    memory: usize,
    descriptors: usize,
    mount: usize,
    /// The `file_system_type` of `T`.
    kind: usize,
    _fs: PhantomData<fn() -> T>,
}

/// The addresses of the current task's memory and of its table of descriptors.
#[inline]
fn own_addresses() -> [usize; 2] {
    // SAFETY: Only the task itself changes these fields.
    unsafe { [(*current_task()).mm.addr(), (*current_task()).files.addr()] }
}

/// Copies a borrower's request from `address`. For so few words this beats `rep movsb`, which is slow to start.
#[inline(always)]
pub fn read_request<const WORDS: usize>(address: usize) -> Result<[u64; WORDS]> {
    const { assert!(WORDS != 0) };
    let mut words = MaybeUninit::<[u64; WORDS]>::uninit();
    // SAFETY: There is room for the words, and the helper checks the address. If it succeeds it has filled all.
    unsafe {
        bindings::kext_get_user_words(words.as_mut_ptr().cast(), address as *const u64, WORDS)
            .then(|| words.assume_init())
            .ok_or(EFAULT)
    }
}

impl<T: FileSystem> Borrower<T> {
    /// What stands for the working directory among descriptors.
    pub const WORKING_DIRECTORY: i32 = bindings::AT_FDCWD;

    /// The current task, if it owns what lies at `place`, and nothing is meant to see or to limit its calls there.
    pub fn new(place: &Place<T>) -> Result<Self> {
        let ([memory, descriptors], [owner, _]) = (own_addresses(), place.inode().owner());
        // SAFETY: The helpers have no preconditions, the task holds its credentials, and the superblock is valid.
        unsafe {
            let is_mapped = place.idmap() != &raw mut bindings::nop_mnt_idmap;
            if is_mapped
                || bindings::kext_current_is_vforked()
                || bindings::kext_current_is_restricted()
                || bindings::kext_current_fsuid().val != owner
            {
                return Err(EPERM);
            }
            Ok(Self {
                credentials: Credential::from_ptr(bindings::kext_current_cred()).into(),
                memory,
                descriptors,
                mount: place.0.mnt.addr(),
                kind: (*place.inode().sb().raw()).s_type.addr(),
                _fs: PhantomData,
            })
        }
    }

    /// Whether the current task shares its memory.
    #[inline]
    pub fn is_current(&self) -> bool {
        own_addresses()[0] == self.memory
    }

    /// Fails with `EPERM` unless the current task is all that it was. The child of a `vfork` gets `EXDEV`, as for
    /// what lies elsewhere, since the loan may be of further use to its parent.
    #[inline]
    pub fn check_unchanged(&self) -> Result {
        // SAFETY: The helpers have no preconditions.
        let is_same = unsafe {
            bindings::kext_current_cred() == self.credentials.as_ptr()
                && !bindings::kext_current_is_restricted()
        };
        if is_same && own_addresses() == [self.memory, self.descriptors] {
            return Ok(());
        }
        // SAFETY: The helper has no preconditions.
        let is_vforked = unsafe { bindings::kext_current_is_vforked() };
        Err(if is_vforked { EXDEV } else { EPERM })
    }

    /// The current task's umask.
    #[inline]
    pub fn umask(&self) -> u32 {
        // SAFETY: A task that makes system calls has one.
        unsafe { bindings::kext_current_umask() as u32 }
    }

    /// Whether `path` is one of `T`, on the mount of the loan.
    ///
    /// # Safety
    ///
    /// The caller holds `path`.
    #[inline]
    pub(super) unsafe fn is_at_home(&self, path: &bindings::path) -> bool {
        // SAFETY: By the contract.
        let kind = unsafe { (*(*path.dentry).d_sb).s_type.addr() };
        path.mnt.addr() == self.mount && kind == self.kind
    }

    /// Shows `look` the working directory, with no count on it. `look` must not sleep. Fails with `EXDEV` unless
    /// that is on the mount of the loan.
    #[inline(always)]
    pub fn with_working_directory<R>(
        &self,
        look: impl FnOnce(&Place<T>) -> Result<R>,
    ) -> Result<R> {
        // SAFETY: The task has counts on the path, which is positive, and keeps them until the lock is released.
        // The place is only borrowed, and is not dropped.
        unsafe {
            let path = *bindings::kext_lock_fs_pwd();
            let outcome = match self.is_at_home(&path) {
                true => look(&ManuallyDrop::new(Place::from_raw(path))),
                false => Err(EXDEV),
            };
            bindings::kext_unlock_fs_pwd();
            outcome
        }
    }

    /// The directory that `prefix` leads to from the descriptor `from`, as for `openat`, or with no prefix
    /// what that descriptor stands for. Fails with `EXDEV` unless that is on the mount of the loan.
    /// If it `is_cached`, that is as with `RESOLVE_CACHED`.
    #[inline]
    pub fn find(
        &self,
        from: i32,
        prefix: Option<UserPtr>,
        follows: bool,
        is_cached: bool,
    ) -> Result<Place<T>> {
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let flags = bindings::KEXT_LOOKUP_DIRECTORY
            | flag(follows, bindings::KEXT_LOOKUP_FOLLOW)
            | flag(is_cached, bindings::KEXT_LOOKUP_CACHED);
        let mut path = bindings::path::default();
        // SAFETY: Each call that succeeds gives us a count on a positive path. The kernel checks the address.
        unsafe {
            match prefix {
                Some(prefix) => to_result(bindings::user_path_at(
                    from,
                    prefix.as_const_ptr().cast(),
                    flags,
                    &mut path,
                ))?,
                None if from == Self::WORKING_DIRECTORY => bindings::kext_get_fs_pwd(&mut path),
                None => bindings::kext_get_fd_path(from, &mut path)
                    .then_some(())
                    .ok_or(EBADF)?,
            }
            if self.is_at_home(&path) {
                return Ok(Place::from_raw(path));
            }
            bindings::path_put(&path);
        }
        Err(EXDEV)
    }
}
