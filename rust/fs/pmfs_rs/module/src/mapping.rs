// SPDX-License-Identifier: GPL-2.0

//! Where a file's pages are, for page faults, `FIEMAP` and `SEEK_HOLE`.

use kernel::prelude::*;
use kernel_ext::dax::Fault;
use kernel_ext::fs::{Contents, Extent, MappingOps, Purpose};
use pmfs_core::format::layout::{CHUNK_PAGES, PAGE};
use pmfs_core::{Damage, ExtentKind, Mapping, Offset, PageIndex};

use crate::counters::Event;
use crate::health::{fail, Checked};
use crate::mount::Pmfs;
use crate::node::{member, reach, Access};
use crate::{Inode, Volume};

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

/// Where the start of an extent of a coffer's `volume` lies.
#[inline(never)]
fn on_the_device(
    volume: &Volume,
    extent: pmfs_core::Extent,
) -> pmfs_core::Result<pmfs_core::Extent> {
    let Some(at) = extent.at else {
        return Ok(extent);
    };
    let place = volume
        .media()
        .dax
        .place_of(at.0)
        .ok_or(Damage::Address.at(at))?;
    let pages = extent
        .pages
        .min(CHUNK_PAGES.wrapping_sub(at.page().in_chunk()));
    Ok(pmfs_core::Extent {
        at: Some(Offset(place)),
        pages,
        ..extent
    })
}

impl MappingOps for Pmfs {
    #[inline(always)]
    fn extent(inode: &Inode, page: u64, pages: u64, purpose: Purpose) -> Result<Option<Extent>> {
        let (index, write, mut visit) = (PageIndex(page), purpose == Purpose::Write, None);
        let (volume, file) = reach(
            inode,
            if write { Access::Change } else { Access::Read },
            &mut visit,
        )?;
        let mapping = match purpose {
            Purpose::Report => volume
                .reported_extent(file, index, pages)
                .map(Mapping::Existing),
            Purpose::Read | Purpose::Write => volume.map(file, index, pages, write),
        }
        .checked(inode)?;
        let Some(mut extent) = mapping.extent() else {
            return Ok(None);
        };
        let mut needs_commit = write && volume.needs_sync(file);
        if let Some(member) = member(inode) {
            extent = on_the_device(volume, extent).checked(inode)?;
            needs_commit |= write && inode.fs().volume.needs_sync(&member.coffer.dir);
        }
        if purpose != Purpose::Report {
            vet(inode, index, pages, extent)?;
        }
        Ok(Some(Extent {
            at: extent.at.map(|at| at.0),
            pages: extent.pages,
            contents: match extent.kind {
                ExtentKind::Written => Contents::Data,
                ExtentKind::Shared => Contents::Shared,
                ExtentKind::Zeros => Contents::Unwritten,
                ExtentKind::Cell(_) => Contents::Inline,
            },
            is_new: matches!(mapping, Mapping::New(_)),
            needs_commit,
        }))
    }

    fn page_is_shared(inode: &Inode, at: u64) -> Error {
        fail(inode, Damage::FileMap.at(Offset(at)))
    }
}
