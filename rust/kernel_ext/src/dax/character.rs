// SPDX-License-Identifier: GPL-2.0

//! A `/dev/daxN.M` that is bound to `fsdev_dax`, as CXL memory is used. It has no list of bad
//! blocks and no flush of its own.

use super::access::{load_bytes, stream_to};
use super::arch;
use super::layout::{Driver, PAGE};
use crate::{bindings, prelude::*};
use kernel::fs::{File, LocalFile};

/// The name of the device, such as `dax0.0`. `None` if `file` is no such device.
pub(crate) fn name_of_character(file: &File) -> Option<&CStr> {
    Driver::of_character(file)?;
    // SAFETY: The file is of `fsdev_dax`, and holds its device, which is never renamed.
    Some(unsafe {
        let device = bindings::kext_fsdev_device(file.as_ptr());
        CStr::from_char_ptr(bindings::kext_dev_name(device))
    })
}

/// A device that a tool has open. It pins nothing, so it holds up no unbinding.
pub struct Character {
    driver: Driver,
    size: u64,
}

// SAFETY: The driver's device belongs to no task.
unsafe impl Send for Character {}
// SAFETY: The memory is touched only by atomic and volatile accesses, and by C.
unsafe impl Sync for Character {}

impl Character {
    /// Fails with `ENODEV` for any other file. If `exclusive`, it keeps other holders off, and
    /// fails with `EBUSY` if there is one.
    pub fn open(file: &LocalFile, exclusive: bool) -> Result<Self> {
        // SAFETY: The file is open. Its position is never used here, and it is not kept.
        let file = unsafe { File::from_raw_file(file.as_ptr()) };
        let mut driver = Driver::of_character(file).ok_or(ENODEV)?;
        if exclusive {
            driver.claim(None)?;
        }
        let size = driver.measure();
        Ok(Self { driver, size })
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Has `copy` move the `len` bytes at `at`, which must lie in one page, and count them.
    fn transfer(&self, at: u64, len: usize, copy: impl FnOnce(*mut u8) -> usize) -> Result {
        if at >= self.size || len as u64 > PAGE.wrapping_sub(at % PAGE) {
            return Err(EINVAL);
        }
        let is_whole = self.driver.with_page(at, copy)? == len;
        is_whole.then_some(()).ok_or(EIO)
    }

    /// Copies out of one page.
    pub fn read(&self, at: u64, into: &mut [u8]) -> Result {
        // SAFETY: The range is in one page of the device.
        self.transfer(at, into.len(), |from| unsafe { load_bytes(from, into) })
    }

    /// Copies into one page, durably.
    pub fn write(&self, at: u64, from: &[u8]) -> Result {
        // SAFETY: The range is in one page of the device.
        self.transfer(at, from.len(), |to| unsafe { stream_to(to, from) })?;
        arch::fence();
        Ok(())
    }
}
