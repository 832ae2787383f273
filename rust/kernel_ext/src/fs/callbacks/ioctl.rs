// SPDX-License-Identifier: GPL-2.0

//! The standard ioctls that the VFS leaves to file systems: the label, the generation, and
//! shutting down. The rest are the file system's own.

use crate::bindings::{self, KEXT_FSLABEL_MAX};
use crate::fs::objects::file_system::{FileSystem, Inode, SuperBlock};
use crate::fs::objects::place::Place;
use crate::fs::operations::IoctlOps;
use crate::fs::values::abi::count;
use crate::{prelude::*, task};
use kernel::{error::to_result, uaccess::UserSlice};

/// A table with nothing but the ioctls.
pub(crate) const fn operations<T: IoctlOps>() -> bindings::file_operations {
    bindings::file_operations {
        unlocked_ioctl: Some(ioctl::<T>),
        compat_ioctl: bindings::compat_ptr_ioctl,
        ..pin_init::zeroed()
    }
}

fn shut_down<T: FileSystem>(sb: &SuperBlock<T>, argument: UserPtr) -> Result {
    task::require_admin()?;
    // A failure to flush, as after an earlier shutdown, does not stop this one.
    let _ = match UserSlice::new(argument, size_of::<u32>())
        .reader()
        .read::<u32>()?
    {
        bindings::FS_SHUTDOWN_FLAGS_DEFAULT => sb.sync_everything(),
        bindings::FS_SHUTDOWN_FLAGS_LOGFLUSH => sb.fs().sync(),
        bindings::FS_SHUTDOWN_FLAGS_NOLOGFLUSH => Ok(()),
        _ => return Err(EINVAL),
    };
    sb.fs().shut_down();
    Ok(())
}

/// # Safety
///
/// Called as `unlocked_ioctl`.
unsafe extern "C" fn ioctl<T: IoctlOps>(
    file: *mut bindings::file,
    command: c_uint,
    argument: c_ulong,
) -> c_long {
    // SAFETY: By the contract.
    let inode = unsafe { Inode::<T>::of_file(file) };
    let (sb, argument) = (inode.sb(), UserPtr::from_addr(argument));
    let users_label = || UserSlice::new(argument, KEXT_FSLABEL_MAX);
    let outcome = || match command {
        bindings::KEXT_FS_IOC_SHUTDOWN => shut_down(sb, argument),
        // Whatever the command's number says, every file system gives an `int`.
        bindings::KEXT_FS_IOC_GETVERSION | bindings::KEXT_FS_IOC32_GETVERSION => {
            let mut answer = UserSlice::new(argument, size_of::<u32>()).writer();
            answer.write(&inode.generation())
        }
        bindings::KEXT_FS_IOC_GETFSLABEL => {
            let mut label = [0; KEXT_FSLABEL_MAX];
            sb.fs().label(&mut label);
            users_label().writer().write_slice(&label)
        }
        bindings::KEXT_FS_IOC_SETFSLABEL => {
            task::require_admin()?;
            let mut label = [0; KEXT_FSLABEL_MAX];
            let label = users_label().reader().strcpy_into_buf(&mut label)?;
            // SAFETY: The file is open, and the two calls match.
            unsafe {
                to_result(bindings::mnt_want_write_file(file))?;
                let result = sb.fs().set_label(label.to_bytes());
                bindings::mnt_drop_write_file(file);
                sb.info().dax.drop_block_cache();
                result
            }
        }
        _ => Err(ENOTTY),
    };
    count(|| match outcome() {
        // SAFETY: By the contract.
        Err(ENOTTY) => T::ioctl(unsafe { Place::of_file(file) }, command, argument),
        outcome => outcome.map(|()| 0),
    })
}
