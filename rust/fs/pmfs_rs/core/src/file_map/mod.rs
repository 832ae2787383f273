// SPDX-License-Identifier: GPL-2.0

//! The radix tree that maps a file's data, or a directory's table.
//!
//! Both views share the nodes, and each has its own root. The CPU may write a line back at any
//! time, so a call never stores a pointer that another epoch would follow or miss: it adds
//! tentative pointers ([`fill`]) and dooms final ones ([`unmap`]), and a batch settles both.

pub(crate) mod fill;
pub(crate) mod recent;
pub(crate) mod unmap;

use crate::device::Device;
use crate::format::inode::Root;
use crate::format::layout::{self, PAGE};
use crate::format::word::{Pointer, FANOUT, FANOUT_BITS};
use crate::node::State;
use crate::space::Run;
use crate::{Extent, Media, Platform, Result, Volume};

/// What some slots in a row hold in the latest view.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holds {
    Nothing,
    /// Nothing, and they cannot be filled until a batch has cleared them.
    Doomed,
    /// Pages in a row from this one.
    Final(u64),
    /// The same, but they cannot be doomed until a batch has made them final.
    Tentative(u64),
}

impl Holds {
    #[inline(always)]
    fn read<M: Media, P: Platform>(device: &Device<M, P>, slot: u64) -> Result<Self> {
        let pointer = device.pointer(slot)?;
        Ok(match (pointer, pointer.page(device.epoch())) {
            (Pointer::Tentative { .. }, Some(page)) => Self::Tentative(page),
            (_, Some(page)) => Self::Final(page),
            (Pointer::Doomed { .. }, None) => Self::Doomed,
            (_, None) => Self::Nothing,
        })
    }

    #[inline]
    pub(crate) fn page(self) -> Option<u64> {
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
    /// The slot's offset, or 0 if the root alone settled it.
    pub(crate) slot: u64,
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
    pub(crate) fn pages(&self) -> (Option<u64>, u64) {
        match self {
            Self::Pages(run) => (Some(run.page), run.count),
            Self::Hole(spot) => (None, spot.count),
        }
    }
}

/// The slot for page `index` of the file in the `node` that has `level` levels below it.
#[inline]
fn slot_in(node: u64, index: u64, level: u8) -> u64 {
    node * PAGE + (index >> (FANOUT_BITS * u32::from(level))) % FANOUT * 8
}

/// Follows the slots towards page `index`, unless that lies outside the map.
#[inline(always)]
fn descend<M: Media, P: Platform>(
    device: &Device<M, P>,
    root: Root,
    index: u64,
) -> Result<Option<Spot>> {
    if root.page == 0 || index >= Root::span(root.height) {
        return Ok(None);
    }
    let mut spot = Spot {
        holds: Holds::Final(root.page),
        count: 1,
        slot: 0,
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
    device: &Device<M, P>,
    root: Root,
    index: u64,
) -> Result<Option<u64>> {
    Ok(descend(device, root, index)?.and_then(|spot| spot.holds.page()))
}

/// Looks up page `index` of the file, and at most `most - 1` that follow in the same node.
#[inline]
pub(crate) fn find<M: Media, P: Platform>(
    device: &Device<M, P>,
    root: Root,
    index: u64,
    most: u64,
) -> Result<Spot> {
    let Some(mut spot) = descend(device, root, index)? else {
        return Ok(Spot {
            holds: Holds::Nothing,
            count: most,
            slot: 0,
            level: 0,
        });
    };
    let span = Root::span(spot.level);
    spot.count = span - (index & (span - 1));
    if spot.count < most && spot.slot != 0 {
        let wanted = (most - spot.count).div_ceil(span);
        spot.count += span * run_after(device, spot.slot, spot.holds, wanted)?;
    }
    spot.count = spot.count.min(most);
    Ok(spot)
}

/// Like [`find`], for a caller that goes on to use the pages, or to fill the hole.
#[inline]
pub(crate) fn locate<M: Media, P: Platform>(
    device: &Device<M, P>,
    state: &State,
    index: u64,
    most: u64,
) -> Result<Located> {
    if let Some(run) = state.recent.find(index, most) {
        return Ok(Located::Pages(run));
    }
    let spot = find(device, state.inode.root, index, most)?;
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
    device: &Device<M, P>,
    first: u64,
    holds: Holds,
    most: u64,
) -> Result<u64> {
    let (salt, epoch) = (device.salt(), device.epoch());
    let in_pool = |page| layout::group_pool(page / layout::GROUP_PAGES, device.pages()).end - page;
    let most = most
        .min(FANOUT - 1 - first % PAGE / 8)
        .min(holds.page().map_or(FANOUT, |page| in_pool(page) - 1));
    let mut count = 0;
    loop {
        // Foreseeing the next word costs much less than decoding it.
        let (from, left) = (first + 8 * (count + 1), most - count);
        count += match holds.after(count + 1) {
            Holds::Final(page) => device.count_words(from, left, |at, index| {
                Pointer::Final(page.wrapping_add(index)).encode(salt, at)
            }),
            Holds::Tentative(page) => device.count_words(from, left, |at, index| {
                let page = page.wrapping_add(index);
                Pointer::Tentative { page, epoch }.encode(salt, at)
            }),
            Holds::Nothing => device.count_words(from, left, |_, _| 0),
            Holds::Doomed => 0,
        };
        let next = count + 1;
        if count == most || Holds::read(device, first + 8 * next)? != holds.after(next) {
            return Ok(count);
        }
        count = next;
    }
}

/// Like [`find`], for a reader, to whom it does not matter what a batch has settled.
#[inline]
pub(crate) fn extent<M: Media, P: Platform>(
    device: &Device<M, P>,
    state: &State,
    index: u64,
    most: u64,
) -> Result<Extent> {
    let (page, mut pages) = locate(device, state, index, most)?.pages();
    // A 2 MiB mapping needs its whole node in one piece.
    while page.is_some() && pages < most && (index + pages) % FANOUT != 0 {
        let next = find(device, state.inode.root, index + pages, most - pages)?;
        if next.holds.page() != page.map(|page| page + pages) {
            break;
        }
        pages += next.count;
    }
    Ok(Extent {
        at: page.map(|page| page * PAGE),
        pages,
    })
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// Points the slots from `slot` at `run`, each by the `pointer` for its page and this epoch.
    #[inline]
    fn publish_slots(&self, slot: u64, run: Run, pointer: impl Fn(u64, u64) -> Pointer) {
        let (salt, epoch) = (self.device.salt(), self.device.epoch());
        for i in 0..run.count {
            let at = slot + 8 * i;
            self.publish(at, pointer(run.page + i, epoch).encode(salt, at));
        }
    }
}

/// Calls `visit` with the pages of a map, nodes included, until `left` of them have been seen.
pub(crate) fn each_page<M: Media, P: Platform>(
    device: &Device<M, P>,
    root: Root,
    left: &mut u64,
    visit: &mut impl FnMut(u64) -> Result,
) -> Result {
    if root.page == 0 || *left == 0 {
        return Ok(());
    }
    *left -= 1;
    visit(root.page)?;
    let Some(height) = root.height.checked_sub(1) else {
        return Ok(());
    };
    for slot in (root.page * PAGE..).step_by(8).take(FANOUT as usize) {
        if *left == 0 {
            break;
        }
        if let Some(page) = Holds::read(device, slot)?.page() {
            each_page(device, Root { page, height }, left, visit)?;
        }
    }
    Ok(())
}
