// SPDX-License-Identifier: GPL-2.0

//! The names in a lendable part. A borrower changes them unknown to the dcache, so each dentry has the
//! [term](LendOps::term) in which it was last known to be right.

use super::dir::is_transient;
use super::life::make_ready;
use crate::fs::objects::file_system::{FileSystem, Inode, InodeRef, Slot, SuperBlock};
use crate::fs::objects::place::Place;
use crate::fs::operations::{LendOps, Operations};
use crate::fs::values::abi::name_bytes;
use crate::fs::values::attributes::Status;
use crate::{bindings, prelude::*};
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering};
use kernel::{error::from_err_ptr, types::ScopeGuard, uaccess::UserSliceReader};

/// # Safety
///
/// `dentry` is valid for `'a`.
#[inline]
pub(super) unsafe fn term_of<'a>(dentry: *const bindings::dentry) -> &'a AtomicUsize {
    // SAFETY: By the contract. The field is the file system's.
    unsafe { AtomicUsize::from_ptr((&raw const (*dentry).d_time).cast_mut()) }
}

/// Makes `dentry` one of a lendable part that is right in `term`.
///
/// # Safety
///
/// The caller holds `dentry`, which is one of `T`.
#[inline]
pub(super) unsafe fn mark<T: LendOps>(dentry: *mut bindings::dentry, term: usize) {
    let operations: &'static _ = &const {
        bindings::dentry_operations {
            d_revalidate: Some(revalidate::<T>),
            d_delete: Some(is_unwanted::<T>),
            ..pin_init::zeroed()
        }
    };
    // SAFETY: By the contract. The table is static.
    unsafe {
        term_of(dentry).store(term, Ordering::Relaxed);
        bindings::kext_set_d_op(dentry, operations);
    }
}

/// # Safety
///
/// Called as `d_revalidate`.
unsafe extern "C" fn revalidate<T: LendOps>(
    dir: *mut bindings::inode,
    name: *const bindings::qstr,
    dentry: *mut bindings::dentry,
    flags: c_uint,
) -> c_int {
    // SAFETY: By the contract. In an RCU walk both are freed only after a grace period.
    let (dir, term) = unsafe { (Inode::<T>::from_raw(dir), term_of(dentry)) };
    if term.load(Ordering::Relaxed) == T::term(dir) {
        return 1;
    }
    if flags & bindings::KEXT_LOOKUP_RCU != 0 {
        return ECHILD.to_errno();
    }
    let check = || {
        let _visit = T::visit(dir)?;
        // SAFETY: By the contract. A dentry that is held keeps any inode that it has.
        let (name, inode) = unsafe {
            let inode = (&raw const (*dentry).d_inode).read_volatile();
            (
                name_bytes(name),
                (!inode.is_null()).then(|| Inode::from_raw(inode)),
            )
        };
        let is_right = T::still_names(dir, name, inode)?;
        if is_right {
            // The VFS uses some of a symlink's fields with no callback first.
            inode.map(T::visit).transpose()?;
            term.store(T::term(dir), Ordering::Relaxed);
        }
        Ok(is_right)
    };
    check().map_or_else(Error::to_errno, c_int::from)
}

/// A file that a borrower has removed must not stay in the cache once it is closed, nor any name in a part that has gone.
///
/// # Safety
///
/// Called as `d_delete`.
unsafe extern "C" fn is_unwanted<T: LendOps>(dentry: *const bindings::dentry) -> c_int {
    // SAFETY: The dentry is locked, so it keeps its inode and its parent, which is positive.
    unsafe {
        if T::is_cut_off(Inode::of_dentry((*dentry).d_parent)) {
            return 1;
        }
        let (inode, sb) = ((*dentry).d_inode, SuperBlock::<T>::from_raw((*dentry).d_sb));
        let is_stale = !inode.is_null() && {
            let inode = Inode::<T>::from_raw(inode);
            term_of(dentry).load(Ordering::Relaxed) != T::term(inode) || inode.links() == 0
        };
        (is_stale || sb.info().transient && is_transient(dentry) != 0).into()
    }
}

impl<T: FileSystem> Inode<T> {
    /// Keeps an inode that a borrower has deleted from being found by its number.
    pub(super) fn disown(&self) {
        // SAFETY: The inode is valid.
        unsafe {
            bindings::__remove_inode_hash(self.raw());
            bindings::d_prune_aliases(self.raw());
        }
    }
}

impl<T: Operations> SuperBlock<T> {
    /// The inode numbered `ino`, if it is in memory.
    pub fn cached_inode(&self, ino: u64) -> Option<InodeRef<'_, T>> {
        // SAFETY: The superblock is valid. We get a count on an inode that is ready.
        unsafe {
            ptr::NonNull::new(bindings::ilookup(self.raw(), ino))
                .map(|raw| InodeRef(Inode::from_raw(raw.as_ptr())))
        }
    }

    /// Gets the inode numbered `ino`, which `make` describes if need be. One in memory gives way to it if
    /// `is_stale` says so.
    #[inline]
    pub fn lendable_inode(
        &self,
        ino: u64,
        is_stale: impl Fn(&Inode<T>) -> Result<bool>,
        make: impl FnOnce() -> Result<(T::Node, Status)>,
    ) -> Result<InodeRef<'_, T>> {
        // SAFETY: As in `inode`.
        unsafe {
            loop {
                let raw = ptr::NonNull::new(bindings::iget_locked(self.raw(), ino))
                    .ok_or(ENOMEM)?
                    .as_ptr();
                if (*raw.cast::<Slot<T>>()).node.is_none() {
                    let (node, status) = make().inspect_err(|_| bindings::iget_failed(raw))?;
                    make_ready::<T>(raw, node, &Status { ino, ..status });
                    Inode::<T>::from_raw(raw).note_query();
                    bindings::unlock_new_inode(raw);
                    return Ok(InodeRef(Inode::from_raw(raw)));
                }
                let inode = InodeRef(Inode::<T>::from_raw(raw));
                match is_stale(&inode)? {
                    true => inode.disown(),
                    false => return Ok(inode),
                }
            }
        }
    }
}

/// Room for a name and a NUL.
type NameRoom = [MaybeUninit<u8>; bindings::NAME_MAX as usize + 1];

impl<T: Operations> Place<T> {
    /// Reads a name in this directory, of `len` bytes. The result points into `room`.
    #[inline(always)]
    fn read_name(
        &self,
        (from, len): (&mut UserSliceReader, usize),
        room: &mut NameRoom,
    ) -> Result<bindings::qstr> {
        let inode = self.inode();
        let [name @ .., end] = room.get_mut(..=len).ok_or(ENAMETOOLONG)? else {
            return Err(EINVAL);
        };
        end.write(0);
        from.read_raw(name)?;
        // SAFETY: That has filled it.
        let name = unsafe { core::slice::from_raw_parts(room.as_ptr().cast::<u8>(), len) };
        let is_name = !matches!(name, b"" | b"." | b"..")
            && name.iter().all(|byte| !matches!(byte, 0 | b'/'));
        if !is_name || !inode.is_directory() || !T::is_lendable(inode.node()) {
            return Err(EINVAL);
        }
        let mut key = bindings::qstr {
            name: name.as_ptr(),
            ..Default::default()
        };
        // SAFETY: The salt is only a number, and the name has that length.
        let hash =
            unsafe { bindings::full_name_hash(self.0.dentry.cast(), name.as_ptr(), len as u32) };
        key.__bindgen_anon_1.hash_len = (len as u64) << u32::BITS | u64::from(hash);
        Ok(key)
    }

    /// Goes on to a name that a borrower vouches for in `term`, and reads nothing of the file system. The name
    /// comes from the user. If the dcache has nothing for it that `is_right`, it gets the inode that `find`
    /// gives while no other name in the directory can change.
    #[inline]
    pub fn step(
        &mut self,
        (name, term): ((&mut UserSliceReader, usize), usize),
        is_right: impl Fn(&Inode<T>) -> bool,
        find: impl FnOnce(&SuperBlock<T>) -> Result<InodeRef<'_, T>>,
    ) -> Result {
        let mut room = [MaybeUninit::uninit(); size_of::<NameRoom>()];
        let (name, parent) = (self.read_name(name, &mut room)?, self.0.dentry);
        // SAFETY: We hold the parent, and each dentry is put or passed on. With the directory locked no lookup
        // is under way, so no other dentry can get the name. `d_splice_alias` takes over the inode's count.
        unsafe {
            let locked = self.inode().lock(true)?;
            let old = ScopeGuard::new_with_data(bindings::d_lookup(parent, &name), |old| {
                bindings::dput(old)
            });
            if self.inode().has_flag(bindings::S_DEAD)
                || !old.is_null() && bindings::kext_d_mountpoint(*old)
            {
                return Err(EBUSY);
            }
            let next =
                if !old.is_null() && !(**old).d_inode.is_null() && is_right(Inode::of_dentry(*old))
                {
                    old.dismiss()
                } else {
                    let inode = find(self.inode().sb())?;
                    if !old.is_null() {
                        bindings::d_invalidate(*old);
                    }
                    let new = ptr::NonNull::new(bindings::d_alloc(parent, &name))
                        .ok_or(ENOMEM)?
                        .as_ptr();
                    let new = ScopeGuard::new_with_data(new, |new| bindings::dput(new));
                    mark::<T>(*new, term);
                    match from_err_ptr(bindings::d_splice_alias(inode.into_raw(), *new))? {
                        alias if alias.is_null() => new.dismiss(),
                        alias => {
                            mark::<T>(alias, term);
                            alias
                        }
                    }
                };
            drop(locked);
            self.move_to(next);
        }
        Ok(())
    }

    /// Fails with `EBUSY` if anything else holds this directory, which a borrower is about to remove.
    pub fn check_unused(&self) -> Result {
        self.forget_below();
        // SAFETY: By the invariants.
        (!unsafe { bindings::kext_dentry_is_shared(self.0.dentry) })
            .then_some(())
            .ok_or(EBUSY)
    }
}
