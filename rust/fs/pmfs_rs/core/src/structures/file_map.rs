// SPDX-License-Identifier: GPL-2.0

//! The radix tree that maps a file's data, or a directory's table.
//!
//! Both views share the nodes, and each has its own root. The CPU may write a line back at any
//! time, so a call never stores a pointer that another epoch would follow or miss: it adds
//! tentative pointers and dooms final ones, and a batch settles both.

use super::recent::Recent;
use crate::base::{Extent, Media, Offset, Page, PageIndex, Platform, Result, Run};
use crate::device::Reader;
use crate::format::inode::{Root, MAX_HEIGHT};
use crate::format::layout;
use crate::format::word::{Pointer, FANOUT, FANOUT_BITS};

/// One more than the highest page index of any map.
pub(crate) const END: PageIndex = PageIndex(Root::span(MAX_HEIGHT));

/// Pages of a map, and the slots in a row that point to them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SlotRun {
    /// The first slot, or none for the root, which the twin points to.
    pub(crate) slot: Offset,
    pub(crate) run: Run,
}

impl SlotRun {
    /// Each slot, and its page. They lie within one node and within the pool, so nothing wraps.
    #[inline(always)]
    pub(crate) fn each(self) -> impl Iterator<Item = (Offset, Page)> {
        let (Offset(slot), Page(page)) = (self.slot, self.run.page);
        (0..self.run.count).map(move |i| {
            (
                Offset(slot.wrapping_add(i << 3)),
                Page(page.wrapping_add(i)),
            )
        })
    }

    /// Whether `next` can become part of this.
    #[inline]
    pub(crate) fn leads_to(&self, next: &Self) -> bool {
        !self.slot.is_none()
            && next.slot == self.slot.plus_words(self.run.count)
            && next.slot.in_page() != 0
            && next.run.page == self.run.end()
    }
}

/// What some slots in a row hold in the latest view.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holds {
    Nothing,
    /// Nothing, and they cannot be filled until a batch has cleared them.
    Doomed,
    /// Pages in a row from this one.
    Final(Page),
    /// The same, but they cannot be doomed until a batch has made them final.
    Tentative(Page),
}

impl Holds {
    #[inline(always)]
    pub(crate) fn read<M: Media, P: Platform>(device: &Reader<M, P>, slot: Offset) -> Result<Self> {
        let pointer = device.pointer(slot)?;
        Ok(match (pointer, pointer.page(device.epoch())) {
            (Pointer::Tentative { .. }, Some(page)) => Self::Tentative(page),
            (_, Some(page)) => Self::Final(page),
            (Pointer::Doomed { .. }, None) => Self::Doomed,
            (_, None) => Self::Nothing,
        })
    }

    #[inline]
    pub(crate) fn page(self) -> Option<Page> {
        match self {
            Self::Final(page) | Self::Tentative(page) => Some(page),
            Self::Nothing | Self::Doomed => None,
        }
    }

    /// What the slot `count` further on holds if it is part of the same run.
    #[inline]
    fn after(self, count: u64) -> Self {
        match self {
            Self::Final(page) => Self::Final(page + count),
            Self::Tentative(page) => Self::Tentative(page + count),
            other => other,
        }
    }
}

/// Where a search of the map ended.
#[derive(Clone, Copy)]
pub(crate) struct Spot {
    pub(crate) holds: Holds,
    /// The pages of the file, from the one sought, for which that is so.
    pub(crate) count: u64,
    /// The slot, or none if the root alone settled it.
    pub(crate) slot: Offset,
    /// The levels of nodes that are missing below the slot.
    pub(crate) level: u8,
}

/// What [`locate`] found.
pub(crate) enum Located {
    Pages(Run),
    Hole(Spot),
}

impl Located {
    /// The first page, unless it is a hole, and how many follow in a row.
    #[inline]
    pub(crate) fn pages(&self) -> (Option<Page>, u64) {
        match self {
            Self::Pages(run) => (Some(run.page), run.count),
            Self::Hole(spot) => (None, spot.count),
        }
    }
}

/// The slot for page `index` of the file in the `node` that has `level` levels below it.
#[inline]
pub(crate) fn slot_in(node: Page, index: PageIndex, level: u8) -> Offset {
    node.start().plus_words(node_number(index, level) % FANOUT)
}

/// Which of a map's nodes of `height`, from the left, has page `index` below it.
#[inline]
pub(crate) fn node_number(index: PageIndex, height: u8) -> u64 {
    index
        .0
        .wrapping_shr(FANOUT_BITS.wrapping_mul(height.into()))
}

/// The pages from `index` to the end of what its node of `height` spans.
#[inline]
pub(crate) fn left_in_node(index: PageIndex, height: u8) -> u64 {
    let span = Root::span(height);
    span.wrapping_sub(index.0 & span.wrapping_sub(1))
}

/// The least height of a map that has a page `index`.
pub(crate) fn height_for(index: PageIndex) -> u8 {
    let is_enough = |&height: &u8| index.0 < Root::span(height);
    (0..MAX_HEIGHT).find(is_enough).unwrap_or(MAX_HEIGHT)
}

/// Follows the slots towards page `index`, unless that lies outside the map.
#[inline(always)]
fn descend<M: Media, P: Platform>(
    device: &Reader<M, P>,
    root: Root,
    index: PageIndex,
) -> Result<Option<Spot>> {
    if root.page.is_none() || !root.spans(index) {
        return Ok(None);
    }
    let mut spot = Spot {
        holds: Holds::Final(root.page),
        count: 1,
        slot: Offset::NONE,
        level: root.height,
    };
    while let (Some(node), Some(level)) = (spot.holds.page(), spot.level.checked_sub(1)) {
        let slot = slot_in(node, index, level);
        spot = Spot {
            holds: Holds::read(device, slot)?,
            count: 1,
            slot,
            level,
        };
    }
    Ok(Some(spot))
}

/// Page `index` of the file, unless it is a hole.
#[inline(always)]
pub(crate) fn page<M: Media, P: Platform>(
    device: &Reader<M, P>,
    root: Root,
    index: PageIndex,
) -> Result<Option<Page>> {
    Ok(descend(device, root, index)?.and_then(|spot| spot.holds.page()))
}

/// Looks up page `index` of the file, and at most `most - 1` that follow in the same node.
#[inline]
pub(crate) fn find<M: Media, P: Platform>(
    device: &Reader<M, P>,
    root: Root,
    index: PageIndex,
    most: u64,
) -> Result<Spot> {
    let Some(mut spot) = descend(device, root, index)? else {
        return Ok(Spot {
            holds: Holds::Nothing,
            count: most,
            slot: Offset::NONE,
            level: 0,
        });
    };
    spot.count = left_in_node(index, spot.level);
    if spot.count < most && !spot.slot.is_none() {
        let span = Root::span(spot.level);
        let wanted = most.wrapping_sub(spot.count).div_ceil(span);
        let further = run_after(device, spot.slot, spot.holds, wanted)?;
        spot.count = spot.count.saturating_add(span.saturating_mul(further));
    }
    spot.count = spot.count.min(most);
    Ok(spot)
}

/// Like [`find`], for a caller that goes on to use the pages, or to fill the hole.
#[inline]
pub(crate) fn locate<M: Media, P: Platform>(
    device: &Reader<M, P>,
    (root, recent): (Root, &Recent),
    index: PageIndex,
    most: u64,
) -> Result<Located> {
    if let Some(run) = recent.find(index, most) {
        return Ok(Located::Pages(run));
    }
    let spot = find(device, root, index, most)?;
    Ok(match spot.holds.page() {
        Some(page) => Located::Pages(Run {
            page,
            count: spot.count,
        }),
        None => Located::Hole(spot),
    })
}

/// How many of the slots after `first`, up to `most` and within its node, go on with what it `holds`.
#[inline(never)]
fn run_after<M: Media, P: Platform>(
    device: &Reader<M, P>,
    first: Offset,
    holds: Holds,
    most: u64,
) -> Result<u64> {
    let (salt, epoch) = (device.salt(), device.epoch());
    let later_in_pool = |page| {
        layout::group_pool(layout::group_of(page), device.pages())
            .end
            .since(page + 1)
    };
    let most = most
        .min(first.left_in_page().wrapping_sub(8) / 8)
        .min(holds.page().map_or(FANOUT, later_in_pool));
    // It stays within the node.
    let mut count = 0u64;
    loop {
        // Foreseeing the next word costs much less than decoding it.
        let (next, left) = (count.wrapping_add(1), most.wrapping_sub(count));
        let (from, after) = (first.plus_words(next), |Page(page), skip| {
            Page(u64::wrapping_add(page, skip))
        });
        count = count.wrapping_add(match holds.after(next) {
            Holds::Final(page) => device.count_words(from, left, |at, skip| {
                Pointer::Final(after(page, skip)).encode(salt, at)
            }),
            Holds::Tentative(page) => device.count_words(from, left, |at, skip| {
                let page = after(page, skip);
                Pointer::Tentative { page, epoch }.encode(salt, at)
            }),
            Holds::Nothing => device.count_words(from, left, |_, _| 0),
            Holds::Doomed => 0,
        });
        let next = count.wrapping_add(1);
        if count == most || Holds::read(device, first.plus_words(next))? != holds.after(next) {
            return Ok(count);
        }
        count = next;
    }
}

/// Like [`find`], for a reader, to whom it does not matter what a batch has settled.
#[inline]
pub(crate) fn extent<M: Media, P: Platform>(
    device: &Reader<M, P>,
    (root, recent): (Root, &Recent),
    index: PageIndex,
    most: u64,
) -> Result<Extent> {
    let (page, mut pages) = locate(device, (root, recent), index, most)?.pages();
    // A 2 MiB mapping needs its whole node in one piece.
    while page.is_some() && pages < most && (index + pages).0 % FANOUT != 0 {
        let next = find(device, root, index + pages, most.wrapping_sub(pages))?;
        if next.holds.page() != page.map(|page| page + pages) {
            break;
        }
        pages = pages.saturating_add(next.count);
    }
    Ok(Extent {
        at: page.map(Page::start),
        pages,
    })
}

/// Calls `visit` with the pages of a map, nodes included, until `left` of them have been seen.
pub(crate) fn each_page<M: Media, P: Platform>(
    device: &Reader<M, P>,
    root: Root,
    left: &mut u64,
    visit: &mut impl FnMut(Page) -> Result,
) -> Result {
    if root.page.is_none() || *left == 0 {
        return Ok(());
    }
    *left = left.wrapping_sub(1);
    visit(root.page)?;
    let Some(height) = root.height.checked_sub(1) else {
        return Ok(());
    };
    for slot in root.page.start().words(FANOUT) {
        if *left == 0 {
            break;
        }
        if let Some(page) = Holds::read(device, slot)?.page() {
            each_page(device, Root { page, height }, left, visit)?;
        }
    }
    Ok(())
}
