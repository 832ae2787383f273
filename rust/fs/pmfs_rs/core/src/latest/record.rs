// SPDX-License-Identifier: GPL-2.0

//! What calls tell a batch, beyond the state of the inodes that they touch.

use crate::base::{Offset, Page, PageIndex, Run, MAX_TARGET, MAX_XATTR_TOTAL, PAGE};
use crate::format::blob::Piece;
use crate::format::inode::Root;
use crate::format::marks::Cell;
use crate::format::slot::{Form, FANOUT};
use crate::format::xattrs::BUCKETS;
use crate::structures::blob::Blob;
use crate::structures::directory::Splice;
use crate::structures::file_map::SlotRun;

/// Pending slots that a batch must make final. The contents of their pages need no flush.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gain {
    pub(crate) slots: SlotRun,
    /// Their form from then on.
    pub(crate) form: Form,
    /// Their pages have yet to be marked.
    pub(crate) is_new: bool,
}

impl Gain {
    /// New pages that the root names.
    pub(super) fn at_root(run: Run) -> Self {
        Self {
            slots: SlotRun {
                slot: Offset::NONE,
                run,
            },
            form: Form::PLAIN,
            is_new: true,
        }
    }

    /// Whether `next` can become part of it.
    #[inline]
    pub(super) fn can_take(&self, next: &Self) -> bool {
        self.slots.leads_to(&next.slots) && (self.form, self.is_new) == (next.form, next.is_new)
    }

    #[inline(always)]
    pub(super) fn weight(&self) -> usize {
        match self.slots.slot {
            Offset::NONE => weight::RUN,
            _ => weight::RUN.saturating_add(self.slots.run.count as usize / weight::SLOTS),
        }
    }

    /// Whether it takes in the last slot of a node that may then be folded.
    #[inline]
    pub(super) fn ends_a_node(&self) -> bool {
        let SlotRun { slot, run } = self.slots;
        !slot.is_none() && slot.plus_words(run.count).in_page() == 0 && !self.form.is(Form::FOLDED)
    }
}

/// Slots in a row that have all got new pages. Those that had one [are replacing](crate::format::slot::Turn::Replacing)
/// it, and so tell both.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Replacement {
    pub(crate) slot: Offset,
    pub(crate) count: u16,
    /// How many had a page.
    pub(super) freed: u16,
    /// The runs of the new pages.
    pub(super) runs: u16,
    /// Those have owners already.
    pub(crate) gains_shared: bool,
    /// The old ones may have others.
    pub(crate) loses_shared: bool,
}

impl Replacement {
    /// The most runs that so many new `pages` can lie in. Only a whole node's worth must be in fewer than
    /// one for each page, and the allocator gives that in one piece while it has a free chunk.
    pub(super) const fn most_runs(pages: u16) -> u16 {
        if pages <= FANOUT as u16 / 2 {
            pages
        } else {
            232
        }
    }

    /// The most pages that it can gain if they have owners already.
    pub(crate) const MOST_SHARED: u64 = FANOUT / 2;

    const fn weight(&self) -> usize {
        (self.runs as usize)
            .saturating_mul(weight::RUN)
            .saturating_add(self.freed as usize)
            .saturating_add(if self.gains_shared {
                self.count as usize
            } else {
                0
            })
            .saturating_add(self.count as usize / weight::SLOTS)
    }
}

const _: () = {
    let mut count = 1;
    while count <= FANOUT as u16 {
        let largest = Replacement {
            slot: Offset::NONE,
            count,
            freed: count,
            runs: Replacement::most_runs(count),
            gains_shared: false,
            loses_shared: true,
        };
        let shared = Replacement {
            runs: 1,
            gains_shared: count as u64 <= Replacement::MOST_SHARED,
            ..largest
        };
        assert!(shared.weight() + weight::RUN + weight::INODE <= weight::OPERATION);
        assert!(largest.weight() + weight::RUN + weight::INODE <= weight::OPERATION);
        count *= 2;
    }
};

/// What an inode has of the pages that its map names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owns {
    /// Only the nodes.
    Nodes,
    All,
    /// All, some perhaps with others.
    Shares,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Record {
    #[default]
    Nothing,
    Splice(Splice),
    Gain(Gain),
    /// A node was added behind a tentative pointer of this form.
    AddNode(SlotRun, Form),
    /// A node was unfolded.
    Unfold(SlotRun),
    /// The node of this page may be fit to be folded once the batch has run.
    Filled(PageIndex),
    /// The pointers to these pages were doomed.
    RemovePages(SlotRun),
    /// Tentative pointers of this form name pages that have owners already.
    Share(SlotRun, Form),
    /// Like [`RemovePages`](Self::RemovePages), for pages that may have other owners.
    LetGo(SlotRun),
    /// This folded node has lost an owner, whose slot was doomed if it is given, and has a copy otherwise. With its last
    /// owner it lets go of these pages.
    LetGoFolded(SlotRun, Page),
    Replace(Replacement),
    /// A whole map of this many pages was dropped.
    RemoveMap(Root, u32, Owns),
    AddBlob(Blob),
    RemoveBlob(Blob),
    /// A small file has its data here. That needs no flush.
    AddCell(Cell),
    RemoveCell(Cell),
}

/// A record, and the position of the inode that it is about among those of its transaction or its lane.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Owned {
    pub(crate) owner: u16,
    /// That of its stamp.
    pub(crate) serial: u16,
    pub(crate) record: Record,
}

/// The most intents that each thing can need, but for the sums of its marks. A batch is sealed by the sum, so that its intents
/// always fit the log and the batch's memory.
pub(crate) mod weight {
    use crate::base::platform::MAX_LOCK_DEPTH;

    /// A cell: its page's first word and mark, when claimed and when released.
    pub(crate) const CELL: usize = 4;
    /// An inode: its cell, twin, link count and four words of the orphan list.
    pub(crate) const INODE: usize = 16;
    /// A splice: two cells and their links.
    pub(crate) const SPLICE: usize = 12;
    /// A run of pages: its marks and its slots.
    pub(crate) const RUN: usize = 2;
    /// A whole node. It needs no more intents than a run, but takes long to flush.
    pub(crate) const NODE: usize = 16;
    /// A run weighs one more for each so many of its slots, to bound the work of recovery.
    pub(crate) const SLOTS: usize = 32;
    /// The most pages of a map that one record may free.
    pub(crate) const LARGEST_MAP: usize = 512;
    /// Any one transaction. The heaviest copies a shared node, whose pages can gain an owner and lose one.
    pub(crate) const OPERATION: usize = 1056;
    /// The totals in the superblock, and a transaction whose inodes lie in several lanes. The
    /// heaviest of those is a rename.
    pub(crate) const OVERSHOOT: usize = 8 + MAX_LOCK_DEPTH * INODE + 2 * SPLICE;
}

/// The most cells of an index of attributes with its buckets.
const INDEXED_CELLS: usize = MAX_XATTR_TOTAL.div_ceil(Piece::MOST) + BUCKETS + 1;

const _: () = {
    let blob_cells = INDEXED_CELLS + MAX_TARGET.div_ceil(Piece::MOST);
    assert!(2 * FANOUT as usize + 3 * weight::RUN + weight::INODE + 8 <= weight::OPERATION);
    assert!(2 * blob_cells * weight::CELL + weight::INODE + 8 <= weight::OPERATION);
    assert!(
        blob_cells * weight::CELL + weight::LARGEST_MAP + weight::INODE + 8 <= weight::OPERATION
    );
};

impl Record {
    /// The pages that it is sure to free.
    #[inline(always)]
    pub(super) fn pages_freed(&self) -> u64 {
        match self {
            Self::RemovePages(slots) => slots.run.count,
            Self::RemoveMap(_, pages, Owns::Nodes | Owns::All) => (*pages).into(),
            Self::Replace(replacement) if !replacement.loses_shared => replacement.freed.into(),
            Self::RemoveBlob(blob) => u64::from(blob.len) / PAGE,
            _ => 0,
        }
    }

    /// The places that it takes in the queue: one for each run or cell that it can free.
    #[inline(always)]
    pub(super) fn places(&self) -> usize {
        match self {
            Self::RemoveMap(root, pages, owns) if root.height != 0 || *owns == Owns::Shares => {
                (*pages as usize).max(1)
            }
            Self::LetGo(slots) => slots.run.count as usize,
            Self::LetGoFolded(..) => const { FANOUT as usize + 1 },
            Self::RemoveBlob(_) => self.weight() / weight::CELL,
            Self::Replace(replacement) => usize::from(replacement.freed).max(1),
            _ => 1,
        }
    }

    #[inline(always)]
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Nothing => 0,
            Self::Splice(..) => weight::SPLICE,
            Self::Gain(gain) => gain.weight(),
            Self::RemovePages(slots) if !slots.slot.is_none() => {
                weight::RUN.saturating_add(slots.run.count as usize / weight::SLOTS)
            }
            // Its chunks have 64 words of marks each, and each of its ends may need an intent.
            Self::RemovePages(slots) => {
                weight::RUN.saturating_add(slots.run.count as usize / (8 * weight::SLOTS))
            }
            // Each page may have another count of owners than the last.
            Self::Share(slots, _) | Self::LetGo(slots) => {
                let pages = slots.run.count as usize;
                match slots.slot {
                    Offset::NONE => pages.max(weight::RUN),
                    _ => pages
                        .saturating_add(weight::RUN)
                        .saturating_add(pages / weight::SLOTS),
                }
            }
            Self::LetGoFolded(..) => const { FANOUT as usize + 2 * weight::RUN },
            Self::AddNode(_, form) if form.is(Form::FOLDED) => weight::RUN,
            Self::AddNode(..) | Self::Unfold(_) => weight::NODE,
            Self::Filled(_) => weight::RUN,
            Self::Replace(replacement) => replacement.weight(),
            Self::AddCell(_) | Self::RemoveCell(_) => weight::CELL,
            Self::AddBlob(blob) | Self::RemoveBlob(blob) if blob.with_buckets => {
                const { INDEXED_CELLS * weight::CELL }
            }
            Self::RemoveMap(_, pages, _) => (*pages as usize).max(weight::RUN),
            Self::AddBlob(blob) | Self::RemoveBlob(blob) => Piece::count(blob.len as usize)
                .max(1)
                .saturating_mul(weight::CELL),
        }
    }
}
