// SPDX-License-Identifier: GPL-2.0

//! Where a file's pages are, for page faults, `FIEMAP` and `SEEK_HOLE`.

use kernel::prelude::*;
use kernel_ext::dax::Fault;
use kernel_ext::fs::{Contents, Extent, MappingOps, Purpose};
use pmfs_core::format::layout::PAGE;
use pmfs_core::{Damage, ExtentKind, Mapping, Offset, PageIndex};

use crate::counters::Event;
use crate::health::Checked;
use crate::mount::Pmfs;
use crate::Inode;

/// Counts a fault that asked for `pages`, and fails it if it would map poison.
#[inline(always)]
fn vet(inode: &Inode, index: PageIndex, pages: u64, extent: pmfs_core::Extent) -> Result {
    let fs = inode.fs();
    let counters = &fs.volume.media().counters;
    match (pages, extent.at) {
        (1, at) => {
            counters.note(Event::PageFault);
            if let Some(bad) = at.and_then(|at| fs.dax().first_bad_page(at.0, PAGE)) {
                return Err(fs.fail_data(inode, index.position(), Fault::Poison(bad)));
            }
        }
        // Anything else makes the kernel try again, a page at a time.
        (_, Some(at)) if extent.pages >= pages && fs.dax().is_huge_page(at.0) => {
            counters.note(Event::HugeFault);
        }
        _ => {}
    }
    Ok(())
}

impl MappingOps for Pmfs {
    #[inline(always)]
    fn extent(inode: &Inode, page: u64, pages: u64, purpose: Purpose) -> Result<Option<Extent>> {
        let (volume, file, index) = (&inode.fs().volume, inode.node(), PageIndex(page));
        let write = purpose == Purpose::Write;
        let mapping = match purpose {
            Purpose::Report => volume
                .longest_extent(file, index, pages)
                .map(Mapping::Existing),
            Purpose::Read | Purpose::Write => volume.map(file, index, pages, write),
        }
        .checked(inode)?;
        let Some(extent) = mapping.extent() else {
            return Ok(None);
        };
        if purpose != Purpose::Report {
            vet(inode, index, pages, extent)?;
        }
        Ok(Some(Extent {
            at: extent.at.map(|at| at.0),
            pages: extent.pages,
            contents: match extent.kind {
                ExtentKind::Written => Contents::Data,
                ExtentKind::Zeros => Contents::Unwritten,
                ExtentKind::Cell(_) => Contents::Inline,
            },
            is_new: matches!(mapping, Mapping::New(_)),
            needs_commit: write && volume.needs_sync(file),
        }))
    }

    fn page_is_shared(inode: &Inode, at: u64) -> Error {
        inode
            .fs()
            .fail(Damage::FileMap.at(Offset(at)), Some(inode.ino()))
    }
}
