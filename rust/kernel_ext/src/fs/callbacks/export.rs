// SPDX-License-Identifier: GPL-2.0

//! File handles, for NFS and `open_by_handle_at`.

use crate::bindings::{self, KEXT_FILEID_INO64_GEN, KEXT_FILEID_INO64_GEN_PARENT};
use crate::fs::objects::file_system::{FileSystem, Inode, InodeRef, SuperBlock};
use crate::fs::operations::{ExportOps, Operations};
use crate::fs::values::abi::{pointer, status};
use crate::prelude::*;
use core::ptr;

/// An inode in a handle: its number, low half first, and its generation.
type Identity = [u32; WORDS];
const WORDS: usize = 3;

pub(crate) fn operations<T: Operations>() -> &'static bindings::export_operations {
    &const {
        bindings::export_operations {
            encode_fh: Some(encode),
            fh_to_dentry: Some(decode::<T, 0>),
            fh_to_parent: Some(decode::<T, 1>),
            get_parent: Some(get_parent::<T>),
            commit_metadata: Some(commit::<T>),
            // SAFETY: The rest is optional functions, flags and a pointer.
            ..unsafe { core::mem::zeroed() }
        }
    }
}

/// # Safety
///
/// Called as `encode_fh`.
unsafe extern "C" fn encode(
    inode: *mut bindings::inode,
    handle: *mut u32,
    words: *mut c_int,
    parent: *mut bindings::inode,
) -> c_int {
    let (inodes, kind) = match parent.is_null() {
        true => (&[inode][..], KEXT_FILEID_INO64_GEN),
        false => (&[inode, parent][..], KEXT_FILEID_INO64_GEN_PARENT),
    };
    let needed = inodes.len().wrapping_mul(WORDS) as c_int;
    // SAFETY: By the contract; `handle` has room for as many words as `words` said.
    unsafe {
        if ptr::replace(words, needed) < needed {
            return bindings::KEXT_FILEID_INVALID;
        }
        for (index, &inode) in inodes.iter().enumerate() {
            // For an event, the lookup hook may pass one that has nothing else.
            let (ino, generation) = ((*inode).i_ino, (*inode).i_generation);
            let identity = [ino as u32, (ino >> u32::BITS) as u32, generation];
            handle
                .cast::<Identity>()
                .add(index)
                .write_unaligned(identity);
        }
    }
    kind
}

fn dentry_for<T: FileSystem>(inode: InodeRef<'_, T>) -> *mut bindings::dentry {
    // SAFETY: The call takes over the count.
    unsafe { bindings::d_obtain_alias(inode.into_raw()) }
}

/// # Safety
///
/// Called as `fh_to_dentry` with `INDEX` 0, or as `fh_to_parent` with 1.
unsafe extern "C" fn decode<T: ExportOps, const INDEX: usize>(
    sb: *mut bindings::super_block,
    handle: *mut bindings::fid,
    words: c_int,
    kind: c_int,
) -> *mut bindings::dentry {
    let identities = match kind {
        KEXT_FILEID_INO64_GEN => 1,
        KEXT_FILEID_INO64_GEN_PARENT => 2,
        _ => 0,
    };
    let room = usize::try_from(words).unwrap_or(0) / WORDS;
    pointer(|| {
        (INDEX < identities && identities <= room)
            .then_some(())
            .ok_or(ESTALE)?;
        // SAFETY: By the contract, as the handle has that many words.
        let (sb, [low, high, generation]) = unsafe {
            let identity = handle.cast::<Identity>().add(INDEX).read_unaligned();
            (SuperBlock::<T>::from_raw(sb), identity)
        };
        let ino = u64::from(high) << u32::BITS | u64::from(low);
        T::find(sb, ino, generation).map(dentry_for)
    })
}

/// # Safety
///
/// Called as `get_parent`.
unsafe extern "C" fn get_parent<T: ExportOps>(dir: *mut bindings::dentry) -> *mut bindings::dentry {
    // SAFETY: By the contract.
    let dir = unsafe { Inode::<T>::of_dentry(dir) };
    pointer(|| T::parent(dir).map(dentry_for))
}

/// # Safety
///
/// Called as `commit_metadata`.
unsafe extern "C" fn commit<T: Operations>(inode: *mut bindings::inode) -> c_int {
    // SAFETY: By the contract.
    let inode = unsafe { Inode::<T>::from_raw(inode) };
    status(|| T::commit(inode, false))
}
