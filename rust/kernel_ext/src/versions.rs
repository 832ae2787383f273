// SPDX-License-Identifier: GPL-2.0

//! All that differs between the versions in `packaging/linux-versions`, but for a parameter of
//! the `create` callback. Kbuild sets a `cfg` such as `linux_7_2`.

#[cfg(feature = "fs")]
pub(crate) use this::fs::{dax_of_character, rcu_barrier};
pub use this::prelude;
pub(crate) use this::synchronize_rcu;

#[cfg(not(linux_7_2))]
mod this {
    pub use kernel::prelude;
    pub(crate) use kernel::sync::rcu::synchronize_rcu;

    #[cfg(feature = "fs")]
    pub(super) mod fs {
        pub(crate) use crate::bindings::kext_fsdev_dax_from_file as dax_of_character;
        pub(crate) use kernel::sync::rcu::rcu_barrier;
    }
}

#[cfg(linux_7_2)]
mod this {
    use crate::bindings;

    /// The kernel's prelude, and the error numbers that it lacks.
    pub mod prelude {
        pub use kernel::prelude::*;

        macro_rules! errors {
            ($($name:ident)*) => {$(
                #[doc = stringify!($name)]
                // SAFETY: An `Error` has one field, of this size, which is minus an error number.
                pub const $name: Error = unsafe { core::mem::transmute(-(crate::bindings::$name as i32)) };
            )*};
        }
        errors!(EHWPOISON ENAMETOOLONG ENODATA ENOTEMPTY EOPNOTSUPP ESTALE EUCLEAN);
    }

    pub(crate) fn synchronize_rcu() {
        // SAFETY: No preconditions.
        unsafe { bindings::synchronize_rcu() }
    }

    #[cfg(feature = "fs")]
    pub(super) mod fs {
        use kernel::prelude::*;

        use crate::bindings;

        pub(crate) fn rcu_barrier() {
            // SAFETY: No preconditions.
            unsafe { bindings::rcu_barrier() }
        }

        /// Takes a count on the device behind a file of `fsdev_dax`, or returns null. There is no call
        /// for this, so it knows the driver by its module, and not one that is built in.
        ///
        /// # Safety
        ///
        /// `file` is open.
        pub(crate) unsafe fn dax_of_character(
            file: *mut bindings::file,
        ) -> *mut bindings::dax_device {
            // SAFETY: An open file holds the owner of its operations, whose name ends in a NUL. One of
            // this driver also holds its device, so no other device can have that number.
            unsafe {
                let owner = (*(*file).f_op).owner;
                let name = || CStr::from_char_ptr((&raw const (*owner).name).cast());
                if owner.is_null() || name() != c"fsdev_dax" {
                    return core::ptr::null_mut();
                }
                bindings::dax_dev_get((*(*file).f_inode).i_rdev)
            }
        }
    }
}
