// SPDX-License-Identifier: GPL-2.0

//! Gives a file space before it is written, and makes parts of it read as zeros.

use core::ops::Range;

use super::context::Calls;
use super::ration::allocating;
use super::resize::{byte_range, set_size_alone};
use super::retry::retry;
use super::trim::{finish_trim, pause, zero_edges, zero_mapped};
use crate::base::{Error, Media, Offset, PageIndex, Platform, Result, Source, Time};
use crate::base::{CHUNK_PAGES, PAGE};
use crate::format::inode::{Root, MAX_HEIGHT};
use crate::format::slot::Form;
use crate::latest::{
    fill, move_to_page, unmap_some, unwrite_some, Handle, Hole, InodeRef, Latest, Locked,
};
use crate::space::Need;
use crate::structures::file_map::{self, node_number};

/// A write takes any number of zeros from it.
struct Zeros;

impl<M: Media> Source<M> for Zeros {
    fn copy_to(&mut self, media: &M, at: Offset, len: usize) -> Result<usize> {
        media.stream_zeros(at, len as u64).map(|()| len)
    }
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Gives unwritten pages to the holes of a range, and unless `keep_size` extends the file over it. If there
    /// is plainly too little space, it fails before it changes anything. With no `now`, this call
    /// and its relatives leave the times alone.
    pub fn allocate(
        &self,
        file: &Handle<P>,
        pos: u64,
        len: u64,
        keep_size: bool,
        now: impl Into<Option<Time>>,
    ) -> Result {
        let (file, bytes) = (file.file()?, byte_range(pos, len)?);
        let _one_writer = self.begin_writing(file, true)?;
        unshare_growth(self, file, bytes.end, keep_size)?;
        fill_holes(self, file, bytes.clone())?;
        finish_fallocate(self, file, bytes.end, keep_size, now.into())
    }

    /// Like [`allocate`](Self::allocate), and makes all of the range read as zeros.
    pub fn zero_range(
        &self,
        file: &Handle<P>,
        pos: u64,
        len: u64,
        keep_size: bool,
        now: impl Into<Option<Time>>,
    ) -> Result {
        let (file, bytes) = (file.file()?, byte_range(pos, len)?);
        let _one_writer = self.begin_writing(file, true)?;
        self.unshare_alone(file, &bytes)?;
        unshare_growth(self, file, bytes.end, keep_size)?;
        fill_holes(self, file, bytes.clone())?;
        let mut whole = PageIndex::not_before(bytes.start)..PageIndex::holding(bytes.end);
        self.expose(file, true)?;
        zero_edges(self, file, &bytes)?;
        while !whole.is_empty() {
            retry(self, || {
                unwrite_some(&self.latest, &mut Locked::new(file), &mut whole)
            })?;
            pause::<P>()?;
        }
        finish_fallocate(self, file, bytes.end, keep_size, now.into())
    }

    /// Like a write of zeros, so that a later one changes nothing but the data and the times. It
    /// fails as [`allocate`](Self::allocate) does.
    pub fn write_zeros(
        &self,
        file: &Handle<P>,
        pos: u64,
        len: u64,
        now: impl Into<Option<Time>>,
    ) -> Result {
        let (file, mut bytes, now) = (file.file()?, byte_range(pos, len)?, now.into());
        let _one_writer = self.begin_writing(file, true)?;
        self.unshare_alone(file, &bytes)?;
        unshare_growth(self, file, bytes.end, false)?;
        if bytes.end < PAGE {
            // In a cell, a store through a mapping would still need space.
            fill_holes(self, file, bytes.clone())?;
        } else {
            check_room(self, file, &bytes)?;
        }
        while !bytes.is_empty() {
            let left = bytes.end.saturating_sub(bytes.start) as usize;
            let done = self.write_alone(file, (bytes.start, left), &mut Zeros, now)?;
            bytes.start = bytes.start.saturating_add(done as u64);
            if !bytes.is_empty() {
                pause::<P>()?;
            }
        }
        Ok(())
    }
}

/// Comes first, so that [`finish_fallocate`] needs no space.
fn unshare_growth<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    file: &InodeRef<P>,
    end: u64,
    keep_size: bool,
) -> Result {
    if keep_size || !calls.latest.shares(file) {
        return Ok(());
    }
    let size = file.read().inode.size;
    calls.unshare_alone(file, &(size..end))
}

fn finish_fallocate<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    file: &InodeRef<P>,
    end: u64,
    keep_size: bool,
    now: Option<Time>,
) -> Result {
    let old = file.read().inode.size;
    let size = if keep_size { old } else { old.max(end) };
    zero_mapped(calls, file, old..size)?;
    set_size_alone(calls, file, size, |attrs| attrs.modified_if(now))
}

/// Fails unless the quotas of `file` have room for the holes among `pages`, with the nodes that they need.
fn check_quotas<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    file: &InodeRef<P>,
    pages: Range<PageIndex>,
) -> Result {
    match latest.pages_allowed(|| file.read().inode) {
        Some(allowed) if !fits_in(latest, file, pages, allowed)? => Err(Error::OverQuota),
        _ => Ok(()),
    }
}

fn check_room<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    file: &InodeRef<P>,
    bytes: &Range<u64>,
) -> Result {
    finish_trim(calls, file)?;
    let pages = PageIndex::touched_by(bytes);
    allocating(calls, || {
        Ok(check_room_now(&calls.latest, file, pages.clone())?)
    })
}

/// Fails unless the device and the quotas, as they are, have room for the holes among `pages`.
pub(super) fn check_room_now<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    file: &InodeRef<P>,
    pages: Range<PageIndex>,
) -> Result {
    check_quotas(latest, file, pages.clone())?;
    has_room_for(latest, file, pages)?
        .then_some(())
        .ok_or(Error::NoSpace)
}

fn fill_holes<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    file: &InodeRef<P>,
    bytes: Range<u64>,
) -> Result {
    check_room(calls, file, &bytes)?;
    let mut added = PageIndex(0)..PageIndex(0);
    let outcome = fill_in_order(calls, file, bytes, &mut added);
    // A coffer learns only as it goes how much it can have. Within the size, a mapping may have used the pages.
    if let Err(Error::NoSpace | Error::OverQuota) = outcome {
        added.start = added
            .start
            .max(PageIndex::not_before(file.read().inode.size));
        while added.start < added.end {
            allocating(calls, || {
                unmap_some(
                    &calls.latest,
                    &mut Locked::new(file),
                    &mut added,
                    &|_, _| (),
                )
            })?;
        }
    }
    outcome
}

/// Keeps in `added` the last stretch of holes that it has filled.
pub(super) fn fill_in_order<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    file: &InodeRef<P>,
    mut bytes: Range<u64>,
    added: &mut Range<PageIndex>,
) -> Result {
    let latest = &calls.latest;
    while !bytes.is_empty() {
        let index = PageIndex::holding(bytes.start);
        let most = PageIndex::not_before(bytes.end).since(index);
        let count = allocating(calls, || {
            let mut locked = Locked::new(file);
            move_to_page(latest, &mut locked, 0)?;
            let root = locked.inode.root;
            let spot = file_map::find(latest.reader(), root, index, most.min(CHUNK_PAGES))?;
            if spot.holds.page().is_some() {
                return Ok(file_map::find_far(latest.reader(), root, index, most)?.count);
            }
            let hole = Hole::new(index, spot, Form::UNWRITTEN)?;
            let within = PageIndex::not_before(locked.inode.size).since(index);
            let place = file.placement(index, within <= 1);
            let take = || latest.allocator(Need::Growth).file_pages(place, hole.count);
            let count = fill(latest, &mut locked, hole, take, |run, _| Ok(run.count))?.count;
            *added = if added.end == index {
                added.start
            } else {
                index
            }..index + count;
            Ok(count)
        })?;
        bytes.start = (index + count).position();
        if !bytes.is_empty() {
            pause::<P>()?;
        }
    }
    Ok(())
}

/// Whether the holes among `pages` can be filled, with the nodes that they need.
fn has_room_for<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    file: &InodeRef<P>,
    pages: Range<PageIndex>,
) -> Result<bool> {
    let allocator = latest.allocator(Need::Growth);
    // No range needs more nodes than a node for each page and two paths from the root.
    if allocator.surely_available() / 2
        >= pages
            .end
            .since(pages.start)
            .saturating_add(MAX_HEIGHT.into())
    {
        return Ok(true);
    }
    fits_in(latest, file, pages, allocator.available())
}

/// Whether that takes no more pages than are `left`.
fn fits_in<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    file: &InodeRef<P>,
    mut pages: Range<PageIndex>,
    mut left: u64,
) -> Result<bool> {
    // For each level, the last node that has been counted.
    let mut counted = [u64::MAX; MAX_HEIGHT as usize];
    let mut grown = false;
    while !pages.is_empty() {
        let (state, first) = (file.read(), pages.start);
        let root = state.inode.root;
        let has_cell = state.inode.cell().is_some();
        let spot = file_map::find_far(latest.reader(), root, first, pages.end.since(first))?;
        drop(state);
        pages.start += spot.count;
        if spot.holds.page().is_none() {
            let (last, mut needed, mut levels) = (pages.start.minus(1), spot.count, spot.level);
            if spot.slot.is_none() {
                levels = file_map::height_for(last);
                // The page that takes the place of a cell.
                needed = needed.saturating_add((has_cell && first.0 != 0).into());
                if (has_cell || !root.page.is_none()) && !grown {
                    // The new levels above the old root, where they are not over the hole too.
                    let above = (root.height.saturating_add(1)..=levels)
                        .filter(|&height| first.0 >= Root::span(height));
                    needed = needed.saturating_add(above.count() as u64);
                }
                grown = true;
            }
            for (height, counted) in (1..=levels).zip(&mut counted) {
                let (from, to) = (node_number(first, height), node_number(last, height));
                let others = to
                    .saturating_sub(from)
                    .saturating_add((*counted != from).into());
                (needed, *counted) = (needed.saturating_add(others), to);
            }
            match left.checked_sub(needed) {
                Some(rest) => left = rest,
                None => return Ok(false),
            }
        }
        pause::<P>()?;
    }
    Ok(true)
}
