// SPDX-License-Identifier: GPL-2.0

//! The sizes that the format allows.

use anyhow::{ensure, Result};
use pmfs_core::format::layout::{MAX_PAGES, MIN_PAGES, PAGE};

use crate::output;

/// The pages of a file system of `size` bytes, if the format allows that many.
pub fn pages_in(size: u64) -> Result<u64> {
    let least = MIN_PAGES * PAGE;
    ensure!(
        size >= least,
        "{size} bytes is too small: the minimum size is {} KiB ({least} bytes)",
        least >> 10
    );
    ensure!(
        size / PAGE <= MAX_PAGES,
        "{} is too large: the maximum size is {}",
        output::size(size),
        output::size(MAX_PAGES * PAGE)
    );
    Ok(size / PAGE)
}
