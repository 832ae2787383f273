// SPDX-License-Identifier: GPL-2.0

//! Where a file's pages are, for page faults, `FIEMAP` and `SEEK_HOLE`.

use core::sync::atomic::Ordering;

use kernel::prelude::*;
use kernel_ext::dax::Fault;
use kernel_ext::fs::{Extent, MappingOps, Purpose};
use pmfs_core::format::layout::PAGE;
use pmfs_core::Damage;

use crate::counters::Event;
use crate::health::Checked;
use crate::mount::Pmfs;
use crate::Inode;

#[inline(always)]
fn map(inode: &Inode, page: u64, pages: u64, write: bool) -> Result<(pmfs_core::Extent, bool)> {
    let fs = inode.fs();
    if write {
        fs.writable()?;
    }
    // A fault that only reads is not held up by a freeze or by damage, so it must store nothing.
    let may_store = || fs.health.writable().is_ok() && !fs.controls.frozen.load(Ordering::Acquire);
    let outcome = if write || may_store() {
        fs.volume.map(inode.node(), page, pages, write)
    } else {
        let extent = fs.volume.map_as_is(inode.node(), page, pages);
        extent.map(|extent| (extent, false))
    };
    let (extent, is_new) = match outcome {
        // Reads go on after a failed batch, as they do on a read-only mount.
        Err(pmfs_core::Error::ShutDown) if !write => return Err(EROFS),
        outcome => outcome.checked(inode)?,
    };
    let counters = &fs.volume.media().counters;
    match (pages, extent.at) {
        (1, at) => {
            counters.note(Event::PageFault);
            if let Some(bad) = at.and_then(|at| fs.dax().first_bad_page(at, PAGE)) {
                return Err(fs.fail_data(inode, page * PAGE, Fault::Poison(bad)));
            }
        }
        // Anything else makes the kernel try again, a page at a time.
        (_, Some(at)) if extent.pages >= pages && fs.dax().is_huge_page(at) => {
            counters.note(Event::HugeFault);
        }
        _ => {}
    }
    Ok((extent, is_new))
}

impl MappingOps for Pmfs {
    #[inline(always)]
    fn extent(inode: &Inode, page: u64, pages: u64, purpose: Purpose) -> Result<Extent> {
        let fs = inode.fs();
        fs.readable()?;
        let write = purpose == Purpose::Write;
        let (extent, is_new) = match purpose {
            Purpose::Report => {
                let extent = fs.volume.longest_extent(inode.node(), page, pages);
                (extent.checked(inode)?, false)
            }
            Purpose::Read | Purpose::Write => map(inode, page, pages, write)?,
        };
        Ok(Extent {
            at: extent.at,
            pages: extent.pages,
            is_new,
            needs_commit: write && fs.volume.needs_sync(inode.node()),
        })
    }

    fn page_is_shared(inode: &Inode, at: u64) -> Error {
        inode.fs().fail(Damage::FileMap.at(at), Some(inode.ino()))
    }
}
