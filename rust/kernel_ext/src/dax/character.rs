// SPDX-License-Identifier: GPL-2.0

//! A `/dev/daxN.M` that is bound to `fsdev_dax`, as CXL memory is used. It has no list of bad
//! blocks and no flush of its own.

use kernel::fs::{File, LocalFile};
use kernel::prelude::*;

use super::layout::Driver;
use super::{Dax, Notify};
use crate::bindings;

/// The name of the device, such as `dax0.0`. `None` if `file` is no such device.
pub(crate) fn name_of_character(file: &File) -> Option<&CStr> {
    Driver::of_character(file)?;
    // SAFETY: The file is of `fsdev_dax`, and holds its device, which is never renamed.
    Some(unsafe {
        let device = bindings::kext_fsdev_device(file.as_ptr());
        CStr::from_char_ptr(bindings::kext_dev_name(device))
    })
}

impl Dax {
    /// Opens the character device of a descriptor. Only one that is `exclusive` writes the caches
    /// back. Fails with `ENODEV` for any other file, and with `EBUSY` if it is held already.
    pub fn open_character(file: &LocalFile, exclusive: bool) -> Result<Self> {
        // SAFETY: The file is open. Its position is never used here, and it is kept only if it is
        // a character device, whose position the kernel does not lock.
        let file = unsafe { File::from_raw_file(file.as_ptr()) };
        Self::hold_character(file, exclusive.then_some(None))
    }

    /// With a `claim`, keeps other holders off, and has failures reported if it names a table.
    pub(crate) fn hold_character(
        file: &File,
        claim: Option<Option<&'static Notify>>,
    ) -> Result<Self> {
        let mut driver = Driver::of_character(file).ok_or(ENODEV)?;
        if let Some(notify) = claim {
            driver.claim(file, notify)?;
        }
        let size = driver.measure();
        let mut dax = Self::new(file, driver, size, None)?;
        // SAFETY: The file is of `fsdev_dax`, and holds its device.
        let node =
            unsafe { bindings::kext_dev_to_node(bindings::kext_fsdev_device(file.as_ptr())) };
        dax.node = u16::try_from(node).ok();
        Ok(dax)
    }
}
