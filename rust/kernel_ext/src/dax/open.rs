// SPDX-License-Identifier: GPL-2.0

//! Opening a block or a character device.

use super::device::{Dax, Upkeep, NEVER};
use super::layout::{Driver, Notify, Run};
use super::{addresses::Addresses, block::Block};
use crate::{bindings, prelude::*, published::Published, thread::Doorbell};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use kernel::{error::to_result, fs::File, sync::new_mutex};

impl Dax {
    /// `driver`, `size` and `block` are those of `file`.
    fn new(file: &File, driver: Driver, size: u64, block: Option<Block>) -> Result<Self> {
        /// The clock of a device that keeps no list of bad blocks, and never moves.
        static STILL: AtomicU32 = AtomicU32::new(0);
        let (layout, pins) = driver.survey(size)?;
        let stacked = block.is_some_and(Block::is_stacked);
        let dax = Self {
            addresses: Addresses::new(&layout).ok_or(EOPNOTSUPP)?,
            clock: block.map_or(&raw const STILL, Block::clock),
            loads_until: AtomicU64::new(NEVER),
            stores_until: AtomicU64::new(NEVER),
            moves: AtomicU32::new(0),
            gone: AtomicBool::new(false),
            flush_failed: AtomicBool::new(false),
            stacked,
            // SAFETY: The driver's device is valid.
            synchronous: unsafe { bindings::dax_synchronous(driver.raw()) },
            has_flush_hints: block.is_some_and(Block::has_flush_hints),
            allows_huge_pages: layout.runs().iter().any(Run::allows_huge_pages),
            size: size.into(),
            layout: Published::new(KBox::new(layout.clone(), GFP_KERNEL)?),
            driver,
            block,
            node: block.and_then(Block::node),
            upkeep: KBox::pin_init(
                new_mutex!(Upkeep::new(layout, pins), "dax_upkeep"),
                GFP_KERNEL,
            )?,
            flushing: KBox::pin_init(new_mutex!((), "dax_flushing"), GFP_KERNEL)?,
            watcher: Doorbell::new()?,
            #[cfg(recording)]
            recording: kernel::sync::Arc::new(super::recording::Recording::new()?, GFP_KERNEL)?,
            view: None,
            _file: block.map(|_| file.into()),
        };
        if stacked {
            dax.chart(&mut dax.upkeep.lock());
        }
        dax.refresh();
        Ok(dax)
    }

    /// Fails with `EOPNOTSUPP` if the device has no DAX.
    ///
    /// # Safety
    ///
    /// `file` is an open block device.
    pub(crate) unsafe fn open_block(file: *mut bindings::file) -> Result<Self> {
        // SAFETY: By the contract. Nobody uses the position of a file that a mount has opened.
        let (block, file) = unsafe { (bindings::file_bdev(file), File::from_raw_file(file)) };
        // SAFETY: `block` is open.
        let driver = unsafe { Driver::get(block) }.ok_or(EOPNOTSUPP)?;
        // Dirty pages of the block device must not land on top of our stores later.
        // SAFETY: `block` is open.
        to_result(unsafe { bindings::sync_blockdev(block) })?;
        Self::new(file, driver, Block(block).size(), Some(Block(block)))
    }

    /// Keeps other holders off the device, and has its failures reported to `notify`.
    pub(crate) fn hold_character(file: &File, notify: &'static Notify) -> Result<Self> {
        let mut driver = Driver::of_character(file).ok_or(ENODEV)?;
        driver.claim(Some(notify))?;
        let size = driver.measure();
        let mut dax = Self::new(file, driver, size, None)?;
        // SAFETY: The file is of `fsdev_dax`, and holds its device.
        let node =
            unsafe { bindings::kext_dev_to_node(bindings::kext_fsdev_device(file.as_ptr())) };
        dax.node = u16::try_from(node).ok();
        Ok(dax)
    }
}
