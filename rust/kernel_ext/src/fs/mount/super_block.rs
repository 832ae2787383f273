// SPDX-License-Identifier: GPL-2.0

//! A mounted file system, from `fill_super` to `put_super`.

use super::watcher::{self, Watcher};
use crate::fs::callbacks::{bypass, dir, export, life, quota, removal, xattr};
use crate::fs::objects::file_system::{
    Description, FileSystem, Info, Inode, Log, Mounting, SuperBlock,
};
use crate::fs::objects::kind::Type;
use crate::fs::operations::Operations;
use crate::fs::values::{abi::status, claims::Claims, mapped::Removal};
use crate::{bindings, dax::Dax, prelude::*, thread::Thread};
use core::ptr;
use kernel::page::{PAGE_SHIFT, PAGE_SIZE};
use kernel::sync::{new_mutex, Arc, Mutex};
use kernel::{seq_file::SeqFile, types::ScopeGuard};

type Watching<T> = Option<Thread<Watcher<T>>>;

/// The box behind `s_fs_info`.
#[repr(C)]
struct Mounted<T: FileSystem> {
    info: Info<T>,
    watcher: Pin<KBox<Mutex<Watching<T>>>>,
}

fn operations<T: Operations>() -> &'static bindings::kext_super_operations {
    &const {
        bindings::kext_super_operations {
            base: bindings::super_operations {
                alloc_inode: Some(life::allocate::<T>),
                free_inode: Some(life::free::<T>),
                drop_inode: Some(life::should_drop::<T>),
                evict_inode: Some(life::evict::<T>),
                put_super: Some(put::<T>),
                sync_fs: Some(sync::<T>),
                freeze_fs: Some(set_frozen::<T, true>),
                unfreeze_fs: Some(set_frozen::<T, false>),
                statfs: Some(statfs::<T>),
                show_options: Some(show_options::<T>),
                shutdown: Some(removal::shutdown::<T>),
                ..pin_init::zeroed()
            },
            peek: Some(bypass::peek::<T>),
            peek_inode: Some(bypass::peek_inode::<T>),
            change_name: Some(bypass::change_name::<T>),
        }
    }
}

/// # Safety
///
/// `raw` is a new superblock that has its `s_id`, for a context of `T` that is ours to work on.
pub(super) unsafe fn fill<T: Operations>(
    raw: *mut bindings::super_block,
    context: *mut bindings::fs_context,
    dax: Result<Dax>,
) -> Result {
    let room = KBox::<Mounted<T>>::new_uninit(GFP_KERNEL)?;
    let dax = dax.and_then(|dax| Ok(Arc::new(dax, GFP_KERNEL)?));
    // SAFETY: By the contract. The superblock is ours alone, and `s_id` ends in a NUL.
    let request = unsafe {
        Mounting {
            shared: &Type::<T>::resources((*raw).s_type).shared,
            options: options::<T>(context),
            read_only: (*raw).s_flags & bindings::KEXT_SB_RDONLY != 0,
            name: CStr::from_char_ptr((&raw const (*raw).s_id).cast()),
            dax: dax.clone(),
            log: Log::from_raw(context),
        }
    };
    let (removal, claims) = (Removal::new()?, Claims::new()?);
    let watcher = KBox::pin_init(new_mutex!(None, "dax_watcher"), GFP_KERNEL)?;
    let (fs, description) = T::mount(request)?;
    let info = Info {
        fs,
        dax: dax?,
        removal,
        claims,
        transient: description.transient,
    };
    // SAFETY: The superblock is ours alone. This establishes the invariants of `SuperBlock`.
    let sb = unsafe {
        (*raw).s_fs_info = KBox::into_raw(KBox::write(room, Mounted { info, watcher })).cast();
        describe::<T>(raw, &description);
        SuperBlock::<T>::from_raw(raw)
    };
    // The VFS calls `put_super` only once there is a root.
    // SAFETY: It runs only on failure, when the superblock is ours alone and nothing borrows it.
    let undo = ScopeGuard::new(move || unsafe {
        unhash_inodes(raw);
        put::<T>(raw);
    });
    // SAFETY: The box was put there above, and `put` drops the thread first.
    unsafe { *(*(*raw).s_fs_info.cast::<Mounted<T>>()).watcher.lock() = Watcher::start(sb)? };
    let root = T::root(sb)?;
    if !root.is_directory() {
        return Err(EUCLEAN);
    }
    // SAFETY: `d_make_root` takes over the count, and the superblock is ours alone.
    unsafe {
        let root = ptr::NonNull::new(bindings::d_make_root(root.into_raw())).ok_or(ENOMEM)?;
        (*raw).s_root = root.as_ptr();
    }
    undo.dismiss();
    Ok(())
}

/// Keeps inodes whose counts were leaked from being found once their superblock is gone.
///
/// # Safety
///
/// No other task can reach `sb` or its inodes.
unsafe fn unhash_inodes(sb: *mut bindings::super_block) {
    // SAFETY: By the contract the list cannot change. Unhashing twice is harmless.
    unsafe {
        let head = &raw mut (*sb).s_inodes;
        let mut link = (*head).next;
        while link != head {
            bindings::__remove_inode_hash(kernel::container_of!(link, bindings::inode, i_sb_list));
            link = (*link).next;
        }
    }
}

/// # Safety
///
/// `sb` is a new superblock that no other task can reach.
unsafe fn describe<T: Operations>(sb: *mut bindings::super_block, description: &Description) {
    // SAFETY: By the contract. The tables are static.
    unsafe {
        (*sb).s_blocksize = PAGE_SIZE;
        (*sb).s_blocksize_bits = PAGE_SHIFT as u8;
        (*sb).s_magic = description.magic as c_ulong;
        (*sb).s_maxbytes = i64::try_from(description.max_size).unwrap_or(i64::MAX);
        (*sb).s_max_links = description.max_links;
        (*sb).s_time_gran = 1;
        (*sb).s_flags |= bindings::KEXT_SB_POSIXACL;
        (*sb).s_iflags |= bindings::KEXT_SB_I_PEEK | bindings::KEXT_SB_I_STABLE_MODES;
        (*sb).s_op = ptr::from_ref(operations::<T>()).cast();
        (*sb).s_xattr = xattr::handlers::<T>();
        (*sb).s_export_op = ptr::from_ref(export::operations::<T>()).cast();
        bindings::kext_super_set_ids(sb, description.uuid.as_ptr());
        if description.has_quotas {
            bindings::kext_super_set_quota_ops(sb, quota::operations::<T>());
        }
        if description.transient {
            bindings::set_default_d_op(sb, dir::TRANSIENT_DENTRIES);
        }
    }
}

/// # Safety
///
/// Called as `kill_sb`.
pub(super) unsafe extern "C" fn kill(raw: *mut bindings::super_block) {
    // SAFETY: By the contract.
    unsafe {
        // After a lazy unmount a walk may still be peeking.
        bindings::synchronize_rcu_expedited();
        // Only a superblock with no block device has major number 0.
        match (*raw).s_dev >> bindings::MINORBITS {
            0 => bindings::kill_anon_super(raw),
            _ => bindings::kill_block_super(raw),
        }
    }
}

/// # Safety
///
/// `raw` is a [`SuperBlock<T>`] that has no inodes, and is not used as one again.
unsafe extern "C" fn put<T: FileSystem>(raw: *mut bindings::super_block) {
    // SAFETY: By the contract. Once the watcher has stopped, nothing else uses the box.
    let info = unsafe {
        *(*(*raw).s_fs_info.cast::<Mounted<T>>()).watcher.lock() = None;
        let info = ptr::replace(&raw mut (*raw).s_fs_info, ptr::null_mut());
        KBox::into_inner(KBox::<Mounted<T>>::from_raw(info.cast())).info
    };
    info.fs.unmount();
    info.dax.drop_block_cache();
}

/// # Safety
///
/// Called as `sync_fs`.
unsafe extern "C" fn sync<T: FileSystem>(raw: *mut bindings::super_block, wait: c_int) -> c_int {
    // SAFETY: By the contract.
    let fs = unsafe { SuperBlock::<T>::from_raw(raw) }.fs();
    // A call that does not wait is always followed by one that does.
    status(|| if wait != 0 { fs.sync() } else { Ok(()) })
}

/// # Safety
///
/// Called as `freeze_fs` or `unfreeze_fs`.
unsafe extern "C" fn set_frozen<T: FileSystem, const FROZEN: bool>(
    raw: *mut bindings::super_block,
) -> c_int {
    // SAFETY: By the contract.
    let sb = unsafe { SuperBlock::<T>::from_raw(raw) };
    let dax = &sb.info().dax;
    if FROZEN {
        return status(|| {
            sb.fs().set_frozen(true)?;
            dax.confirm_stores();
            dax.look_for_a_move(true);
            dax.drop_block_cache();
            Ok(())
        });
    }
    // Device-mapper freezes a mount to move it. The watcher does what cannot be done at once.
    let moves = dax.moves();
    dax.look_for_a_move(true);
    if dax.moves() != moves {
        // SAFETY: A thaw holds `s_umount`.
        unsafe { watcher::follow_move(sb) };
    }
    status(|| sb.fs().set_frozen(false))
}

/// # Safety
///
/// Called as `statfs`.
unsafe extern "C" fn statfs<T: FileSystem>(
    dentry: *mut bindings::dentry,
    answer: *mut kernel::bindings::kstatfs,
) -> c_int {
    // SAFETY: By the contract. The answer is zeroed, and the magic and the UUID never change.
    let (inode, answer, magic, uuid) = unsafe {
        let raw = (*dentry).d_sb;
        let answer = &mut *answer.cast::<bindings::kstatfs>();
        let inode = Inode::<T>::of_dentry(dentry);
        (inode, answer, (*raw).s_magic, (*raw).s_uuid.b)
    };
    let space = T::space(inode);
    let uuid = u128::from_le_bytes(uuid);
    let id = uuid as u64 ^ (uuid >> u64::BITS) as u64;
    answer.f_type = magic as c_long;
    answer.f_bsize = PAGE_SIZE as c_long;
    answer.f_blocks = space.pages;
    answer.f_bfree = space.free_pages;
    answer.f_bavail = space.available_pages;
    answer.f_files = space.used_inodes.saturating_add(space.free_inodes);
    answer.f_ffree = space.free_inodes;
    answer.f_fsid.val = [id as c_int, (id >> u32::BITS) as c_int];
    answer.f_namelen = space.max_name as c_long;
    0
}

/// # Safety
///
/// Called as `show_options`.
unsafe extern "C" fn show_options<T: FileSystem>(
    to: *mut bindings::seq_file,
    root: *mut bindings::dentry,
) -> c_int {
    // SAFETY: By the contract.
    let (sb, to) = unsafe {
        (
            SuperBlock::<T>::from_raw((*root).d_sb),
            SeqFile::from_raw(to),
        )
    };
    sb.fs().show_options(to);
    0
}

/// # Safety
///
/// The current task works on `context`, which `init_fs_context` has set up for `T`, for `'a`.
pub(super) unsafe fn options<'a, T: FileSystem>(
    context: *mut bindings::fs_context,
) -> &'a mut T::Options {
    // SAFETY: By the contract.
    unsafe { &mut *(*context).fs_private.cast() }
}
