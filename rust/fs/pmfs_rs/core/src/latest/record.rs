// SPDX-License-Identifier: GPL-2.0

//! What calls tell a batch, beyond the state of the inodes that they touch.

use crate::base::{MAX_TARGET, MAX_XATTR_TOTAL, PAGE};
use crate::format::blob::Piece;
use crate::format::inode::Root;
use crate::structures::blob::Blob;
use crate::structures::directory::Splice;
use crate::structures::file_map::SlotRun;

/// An inode's position among those of its batch.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Owner(pub(crate) u32);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Record {
    #[default]
    Nothing,
    Splice(Owner, Splice),
    /// Pages were added behind tentative pointers. Their contents need no flush.
    AddPages(Owner, SlotRun),
    /// A node was added behind a tentative pointer.
    AddNode(Owner, SlotRun),
    /// The pointers to these pages were doomed.
    RemovePages(Owner, SlotRun),
    /// A whole map of this many pages was dropped.
    RemoveMap(Owner, Root, u32),
    AddBlob(Blob),
    RemoveBlob(Blob),
}

/// The most intents that each thing can need. A batch is sealed by the sum, so that its intents
/// always fit the log and the batch's memory.
pub(crate) mod weight {
    /// A cell: its page's first word and mark, when claimed and when released.
    pub(crate) const CELL: usize = 4;
    /// An inode: its cell, twin, link count, four words of the orphan list, and pending pages.
    pub(crate) const INODE: usize = 16;
    /// A splice: two cells and their links.
    pub(crate) const SPLICE: usize = 12;
    /// A run of pages: its marks and its slots.
    pub(crate) const RUN: usize = 2;
    /// A run weighs one more for each so many of its slots, to bound the work of recovery.
    pub(crate) const SLOTS: usize = 32;
    /// The most pages of a map that one record may free.
    pub(crate) const LARGEST_MAP: usize = 512;
    /// Any one operation, with the totals in the superblock. The heaviest frees an inode with the
    /// largest map and the longest attributes.
    pub(crate) const OPERATION: usize = 1024;
}

const _: () = {
    let blob_cells = MAX_XATTR_TOTAL.div_ceil(Piece::MOST) + MAX_TARGET.div_ceil(Piece::MOST);
    assert!(2 * blob_cells * weight::CELL + weight::INODE + 8 <= weight::OPERATION);
    assert!(
        blob_cells * weight::CELL + weight::LARGEST_MAP + weight::INODE + 8 <= weight::OPERATION
    );
};

impl Record {
    /// The pages that it is sure to free.
    #[inline]
    pub(crate) fn pages_freed(&self) -> u64 {
        match self {
            Self::RemovePages(_, slots) => slots.run.count,
            Self::RemoveMap(_, _, pages) => (*pages).into(),
            Self::RemoveBlob(blob) => u64::from(blob.len) / PAGE,
            _ => 0,
        }
    }

    #[inline]
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Nothing => 0,
            Self::Splice(..) => weight::SPLICE,
            Self::AddPages(_, slots) | Self::AddNode(_, slots) | Self::RemovePages(_, slots) => {
                weight::RUN.saturating_add(slots.run.count as usize / weight::SLOTS)
            }
            Self::RemoveMap(_, _, pages) => (*pages as usize).max(weight::RUN),
            Self::AddBlob(blob) | Self::RemoveBlob(blob) => Piece::count(blob.len as usize)
                .max(1)
                .saturating_mul(weight::CELL),
        }
    }
}
