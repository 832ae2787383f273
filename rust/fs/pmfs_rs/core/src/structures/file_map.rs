// SPDX-License-Identifier: GPL-2.0

//! The radix tree that maps a file's data, or a directory's table.
//!
//! Both views share the nodes, and each has its own root. The CPU may write a line back at any
//! time, so a call never stores a pointer that another epoch would follow or miss: it stores
//! pending pointers, and a batch settles them.

use super::recent::Recent;
use crate::base::{
    Damage, Extent, ExtentKind, Media, Offset, Page, PageIndex, Platform, Result, Run,
};
use crate::device::{Decode, Reader};
use crate::format::inode::{Root, MAX_HEIGHT};
use crate::format::layout;
use crate::format::slot::{Form, Pointer, Turn, FANOUT, FANOUT_BITS};
use crate::format::word::VALUE_MASK;

/// One more than the highest page index of any map.
pub(crate) const END: PageIndex = PageIndex(Root::span(MAX_HEIGHT));

/// Pages of a map, and the slots in a row that point to them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SlotRun {
    /// The first slot, or none if the twin or a folded node names them.
    pub(crate) slot: Offset,
    pub(crate) run: Run,
}

impl SlotRun {
    /// Each slot, and its page. They lie within one node and within the pool, so nothing wraps.
    #[inline(always)]
    pub(crate) fn each(self) -> impl Iterator<Item = (Offset, Page)> + Clone {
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
        let slots_follow = match self.slot {
            Offset::NONE => {
                next.slot.is_none() && self.run.count.wrapping_add(next.run.count) <= FANOUT
            }
            slot => next.slot == slot.plus_words(self.run.count) && next.slot.in_page() != 0,
        };
        slots_follow && next.run.page == self.run.end()
    }
}

/// What a slot holds in the latest view.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Holds {
    /// None for a hole.
    page: Page,
    pub(crate) form: Form,
    /// If not, a call has changed it, and none can again until a batch has run.
    pub(crate) is_settled: bool,
}

impl Holds {
    const NOTHING: Self = Self::settled(Page::NONE, Form::PLAIN);

    #[inline(always)]
    pub(crate) const fn settled(page: Page, form: Form) -> Self {
        Self {
            page,
            form,
            is_settled: true,
        }
    }

    #[inline(always)]
    pub(crate) fn read(device: &impl Decode, slot: Offset) -> Result<Self> {
        // Nearly every word is one of three kinds, which are cheaper to foresee than to decode.
        let reader = device.reader();
        let (salt, word) = (reader.salt(), device.recovered_word(slot)?);
        let (page, form) = Pointer::fields(word);
        if layout::in_pool(page, device.known_pages()) {
            let (turn, epoch) = (Turn::Tentative, reader.epoch());
            let is_settled = word == Pointer::Final(page, form).encode(salt, slot);
            if is_settled
                || word
                    == (Pointer::Pending {
                        page,
                        form,
                        turn,
                        epoch,
                    })
                    .encode(salt, slot)
            {
                return Ok(Self {
                    page,
                    form,
                    is_settled,
                });
            }
        } else if word == Pointer::Hole.encode(salt, slot) {
            return Ok(Self::NOTHING);
        }
        device.rarely(|reader| Self::decode(reader, slot))
    }

    #[inline(never)]
    fn decode<M: Media, P: Platform>(device: &Reader<M, P>, slot: Offset) -> Result<Self> {
        let (mut pointer, now) = (device.pointer(slot)?, device.epoch());
        match pointer {
            Pointer::Pending {
                turn: Turn::Replacing,
                epoch,
                form,
                ..
            } if epoch == now => {
                match device.replacement(slot)? {
                    Some(page) => {
                        // A new page is written, and a copy of a node is as that was.
                        let form = if form.is(Form::FOLDED) {
                            form
                        } else {
                            Form::PLAIN
                        };
                        return Ok(Self {
                            page,
                            form,
                            is_settled: false,
                        });
                    }
                    None => pointer = device.pointer(slot)?,
                }
            }
            _ => {}
        }
        let (page, form) = pointer.target(now).unwrap_or_default();
        let is_settled = !matches!(pointer, Pointer::Pending { epoch, .. } if epoch == now);
        Ok(Self {
            page,
            form,
            is_settled,
        })
    }

    #[inline(always)]
    pub(crate) fn page(self) -> Option<Page> {
        (!self.page.is_none()).then_some(self.page)
    }

    /// The page, unless it reads as zeros.
    #[inline(always)]
    pub(crate) fn written(self) -> Option<Page> {
        self.page().filter(|_| !self.form.is(Form::UNWRITTEN))
    }

    /// What the slot `count` further on holds if it is part of the same run.
    #[inline]
    fn after(self, count: u64) -> Self {
        Self {
            page: self.page().map_or(Page::NONE, |page| page + count),
            ..self
        }
    }
}

/// Where a search of the map ended.
#[derive(Clone, Copy)]
pub(crate) struct Spot {
    /// What the slot says, with the page that was sought in the place of a folded node.
    pub(crate) holds: Holds,
    /// The pages of the file, from the one sought, for which that is so.
    pub(crate) count: u64,
    /// The slot, or none if the root alone settled it.
    pub(crate) slot: Offset,
    /// The levels of nodes that are missing or folded below the slot.
    pub(crate) level: u8,
    /// The folded node, if there is one.
    pub(crate) node: Page,
}

impl Spot {
    /// One that the root alone settled.
    #[inline(always)]
    pub(crate) const fn at_root(holds: Holds, count: u64) -> Self {
        Self {
            holds,
            count,
            slot: Offset::NONE,
            level: 0,
            node: Page::NONE,
        }
    }

    #[inline(always)]
    pub(crate) fn is_folded(&self) -> bool {
        self.holds.form.is(Form::FOLDED)
    }

    /// Its pages. It must not be a hole.
    #[inline(always)]
    pub(crate) fn run(&self) -> Run {
        Run::new(self.holds.page, self.count)
    }

    /// Its slots, with what they point to.
    #[inline]
    pub(crate) fn slots(&self) -> SlotRun {
        let run = if self.is_folded() {
            Run::one(self.node)
        } else {
            self.run()
        };
        SlotRun {
            slot: self.slot,
            run,
        }
    }
}

/// What [`locate`] found.
pub(crate) enum Located {
    Written(Run),
    /// A hole, or unwritten pages.
    Zeros(Spot),
}

impl Located {
    /// The first page, unless it reads as zeros, and how many follow in a row.
    #[inline]
    pub(crate) fn pages(&self) -> (Option<Page>, u64) {
        match self {
            Self::Written(run) => (Some(run.page), run.count),
            Self::Zeros(spot) => (None, spot.count),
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

/// The pages that a folded `node` stands for.
#[inline]
pub(crate) fn folded_run<M: Media, P: Platform>(device: &Reader<M, P>, node: Page) -> Result<Run> {
    let run = Run::new(Holds::read(device, node.start())?.page, FANOUT);
    match layout::run_in_pool(run, device.pages()) {
        true => Ok(run),
        false => Err(Damage::FileMap.at(node.start())),
    }
}

/// Follows the slots towards page `index`, which lies within a map that has nodes, but not past a
/// slot with `lowest` levels below it.
#[inline(always)]
pub(crate) fn descend<M: Media, P: Platform>(
    device: &Reader<M, P>,
    root: Root,
    index: PageIndex,
    lowest: u8,
) -> Result<Spot> {
    let (mut node, mut level) = (root.page, root.height);
    loop {
        level = level.saturating_sub(1);
        let slot = slot_in(node, index, level);
        let holds = Holds::read(device, slot)?;
        if level <= lowest || holds.page.is_none() || holds.form != Form::PLAIN {
            return match holds.form.suits(level) {
                true => Ok(Spot {
                    holds,
                    count: 1,
                    slot,
                    level,
                    node: Page::NONE,
                }),
                false => Err(Damage::FileMap.at(slot)),
            };
        }
        node = holds.page;
    }
}

/// Page `index` of a directory's table, unless it is a hole.
#[inline(always)]
pub(crate) fn page(device: &impl Decode, root: Root, index: PageIndex) -> Result<Option<Page>> {
    if index.0 >= Root::span(root.height) {
        return Ok(None);
    }
    // No stored page has more bits. Saying so spares each offset its check for overflow.
    let narrow = |page: Page| Page(page.0 & VALUE_MASK);
    let (mut page, mut level) = (root.page, root.height);
    while level != 0 && !page.is_none() {
        level = level.wrapping_sub(1);
        let holds = Holds::read(device, slot_in(narrow(page), index, level))?;
        page = if holds.form == Form::PLAIN {
            holds.page
        } else {
            Page::NONE
        };
    }
    Ok((!page.is_none()).then_some(narrow(page)))
}

/// Looks up page `index` of the file, and at most `most - 1` that follow in the same node.
#[inline]
pub(crate) fn find<M: Media, P: Platform>(
    device: &Reader<M, P>,
    root: Root,
    index: PageIndex,
    most: u64,
) -> Result<Spot> {
    find_inline(device, root, index, most)
}

#[inline(always)]
fn find_inline<M: Media, P: Platform>(
    device: &Reader<M, P>,
    root: Root,
    index: PageIndex,
    most: u64,
) -> Result<Spot> {
    if root.page.is_none() || !root.spans(index) {
        return Ok(Spot::at_root(Holds::NOTHING, most));
    }
    if root.height == 0 {
        let rest = root.run().split_at(index.0).1;
        return Ok(Spot::at_root(
            Holds::settled(rest.page, root.form),
            rest.count.min(most),
        ));
    }
    let mut spot = descend(device, root, index, 0)?;
    spot.count = left_in_node(index, spot.level);
    if spot.is_folded() {
        spot.node = spot.holds.page;
        spot.holds.page = folded_run(device, spot.node)?.page + index.0 % FANOUT;
    } else if spot.count < most {
        let span = Root::span(spot.level);
        let wanted = most.wrapping_sub(spot.count).div_ceil(span);
        let further = run_after(device, spot.slot, spot.holds, wanted)?;
        spot.count = spot.count.saturating_add(span.saturating_mul(further));
    }
    spot.count = spot.count.min(most);
    Ok(spot)
}

/// Like [`find`], for a caller that only looks: it goes on through the folded nodes that continue a
/// run, settled or not.
pub(crate) fn find_far<M: Media, P: Platform>(
    device: &Reader<M, P>,
    root: Root,
    index: PageIndex,
    most: u64,
) -> Result<Spot> {
    let mut spot = find(device, root, index, most)?;
    if !spot.is_folded() || spot.count == most {
        return Ok(spot);
    }
    let (mut slot, mut node) = (spot.slot + 8, spot.node);
    let (form, limit) = (spot.holds.form, pool_end(device, spot.holds.page));
    while spot.count < most && slot.in_page() != 0 {
        node += 1;
        if device.load(slot)? != Pointer::Final(node, form).encode(device.salt(), slot) {
            match Holds::read(device, slot)? {
                next if next.form == form => node = next.page,
                _ => break,
            }
        }
        let end = spot.run().end();
        if !starts_at(device, node, end, limit)? && folded_run(device, node)?.page != end {
            break;
        }
        spot.count = spot.count.saturating_add(FANOUT).min(most);
        slot += 8;
    }
    Ok(spot)
}

/// Whether the folded `node` surely stands for the pages from `first`, and those end by `pool_end`.
/// Foreseeing its word costs much less than decoding it.
#[inline(always)]
pub(crate) fn starts_at<M: Media, P: Platform>(
    device: &Reader<M, P>,
    node: Page,
    first: Page,
    pool_end: Page,
) -> Result<bool> {
    let word = device.load(node.start())?;
    let has = |form| word == Pointer::Final(first, form).encode(device.salt(), node.start());
    Ok((has(Form::PLAIN) || has(Form::UNWRITTEN)) && pool_end.since(first) >= FANOUT)
}

/// The end of the part of the pool that `page` lies in.
#[inline]
fn pool_end<M: Media, P: Platform>(device: &Reader<M, P>, page: Page) -> Page {
    layout::group_pool(layout::group_of(page), device.pages()).end
}

/// How many settled, folded nodes, up to `most`, follow that at `spot` in a row: in their slots, in their
/// own pages and in those that they stand for. `spot` reaches the end of its node.
pub(crate) fn folded_after<M: Media, P: Platform>(
    device: &Reader<M, P>,
    spot: &Spot,
    most: u64,
) -> Result<u64> {
    let nodes = run_after(
        device,
        spot.slot,
        Holds::settled(spot.node, spot.holds.form),
        most,
    )?;
    let limit = pool_end(device, spot.holds.page);
    for done in 0..nodes {
        let first = spot.run().end() + (done << FANOUT_BITS);
        if !starts_at(device, spot.node + done + 1, first, limit)? {
            return Ok(done);
        }
    }
    Ok(nodes)
}

/// Like [`find`], for a caller that goes on to use the pages, or to write where there are none.
#[inline(always)]
pub(crate) fn locate<M: Media, P: Platform>(
    device: &Reader<M, P>,
    (root, recent): (Root, &Recent),
    index: PageIndex,
    most: u64,
) -> Result<Located> {
    if let Some(run) = recent.find(index, most) {
        return Ok(Located::Written(run));
    }
    let spot = find_inline(device, root, index, most)?;
    Ok(match spot.holds.written() {
        Some(_) => Located::Written(spot.run()),
        None => Located::Zeros(spot),
    })
}

/// How many of the slots after `first`, up to `most` and within its node, go on with what it `holds`.
#[inline(never)]
pub(crate) fn run_after<M: Media, P: Platform>(
    device: &Reader<M, P>,
    first: Offset,
    holds: Holds,
    most: u64,
) -> Result<u64> {
    let (salt, epoch) = (device.salt(), device.epoch());
    let later_in_pool = |page| pool_end(device, page).since(page + 1);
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
        let form = holds.form;
        count = count.wrapping_add(match (holds.after(next).page(), holds.is_settled) {
            (Some(page), true) => device.count_words(from, left, |at, skip| {
                Pointer::Final(after(page, skip), form).encode(salt, at)
            }),
            (Some(page), false) => device.count_words(from, left, |at, skip| {
                let (page, turn) = (after(page, skip), Turn::Tentative);
                Pointer::Pending {
                    page,
                    form,
                    turn,
                    epoch,
                }
                .encode(salt, at)
            }),
            (None, true) => device.count_words(from, left, |at, _| Pointer::Hole.encode(salt, at)),
            (None, false) => 0,
        });
        let next = count.wrapping_add(1);
        if count == most || Holds::read(device, first.plus_words(next))? != holds.after(next) {
            return Ok(count);
        }
        count = next;
    }
}

/// Like [`find`], for a reader, to whom it does not matter what a batch has settled.
#[inline(always)]
pub(crate) fn extent<M: Media, P: Platform>(
    device: &Reader<M, P>,
    map: (Root, &Recent),
    index: PageIndex,
    most: u64,
) -> Result<Extent> {
    match map.1.find(index, most) {
        Some(run) if run.count == most => Ok(Extent {
            at: Some(run.page.start()),
            pages: most,
            kind: ExtentKind::Written,
        }),
        known => {
            // Taken apart, or the call's result would keep the other arm's in memory too.
            let Extent { at, pages, kind } = search_extent(device, (map.0, known), index, most)?;
            Ok(Extent { at, pages, kind })
        }
    }
}

#[inline(never)]
fn search_extent<M: Media, P: Platform>(
    device: &Reader<M, P>,
    (root, known): (Root, Option<Run>),
    index: PageIndex,
    most: u64,
) -> Result<Extent> {
    let (page, mut pages, is_written) = match known {
        Some(run) => (Some(run.page), run.count, true),
        None => {
            let spot = find_far(device, root, index, most)?;
            (
                spot.holds.page(),
                spot.count,
                spot.holds.written().is_some(),
            )
        }
    };
    // A 2 MiB mapping needs its whole node in one piece.
    while page.is_some() && pages < most && (index + pages).0 % FANOUT != 0 {
        let next = find(device, root, index + pages, most.wrapping_sub(pages))?;
        let is_alike = next.holds.written().is_some() == is_written;
        if !is_alike || next.holds.page() != page.map(|page| page + pages) {
            break;
        }
        pages = pages.saturating_add(next.count);
    }
    let kind = if is_written {
        ExtentKind::Written
    } else {
        ExtentKind::Zeros
    };
    Ok(Extent {
        at: page.map(Page::start),
        pages,
        kind,
    })
}

/// Calls `visit` with the nodes of a map, and `with_data` its other pages, until `left` of them have
/// been seen.
pub(crate) fn each_run<M: Media, P: Platform>(
    device: &Reader<M, P>,
    root: Root,
    with_data: bool,
    left: &mut u64,
    visit: &mut impl FnMut(Run) -> Result,
) -> Result {
    let mut take = |run: Run| {
        let run = run.split_at(*left).0;
        *left = left.wrapping_sub(run.count);
        if run.count == 0 {
            Ok(())
        } else {
            visit(run)
        }
    };
    take(root.run())?;
    let height = match root.height {
        0 => return Ok(()),
        1 if !with_data => return Ok(()),
        1 if root.form.is(Form::FOLDED) => return take(folded_run(device, root.page)?),
        height => height.wrapping_sub(1),
    };
    let mut index = 0u64;
    while index < FANOUT && *left != 0 {
        let slot = root.page.start().plus_words(index);
        let holds = Holds::read(device, slot)?;
        let mut below = Root {
            form: holds.form,
            ..Root::new(holds.page, height)
        };
        if !holds.page.is_none() {
            // A glance at the next slot spares scattered pages the search for a run.
            let may_go_on = |word| Pointer::fields(word).0 == holds.page + 1;
            if height == 0 && index < FANOUT - 1 && device.load(slot + 8).is_ok_and(may_go_on) {
                below.more = run_after(device, slot, holds, left.wrapping_sub(1))? as u16;
            }
            each_run(device, below, with_data, left, visit)?;
        }
        index = index.wrapping_add(below.more.into()).wrapping_add(1);
    }
    Ok(())
}
