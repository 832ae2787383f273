// SPDX-License-Identifier: GPL-2.0

//! Changes which parts of a file exist: truncation, preallocation and holes.

use core::ops::Range;

use super::context::Calls;
use super::data::pages_of;
use super::ration::allocating;
use super::retry::retry;
use super::trim::{finish_trim, pause, prepare_growth, trim_some, zero_mapped};
use crate::base::{Attrs, Error, Media, PageIndex, Platform, Result, Run, Time, MAX_FILE_SIZE};
use crate::format::inode::{Root, MAX_HEIGHT};
use crate::latest::{drop_map, fill, move_map_to_orphan, unmap_some};
use crate::latest::{Attempt, FileData, Handle, Hole, InodeRef, Latest, Locked, Stall};
use crate::space::Need;
use crate::structures::file_map::{self, node_number};

/// The bytes from `pos`, which must end within the largest file.
fn byte_range(pos: u64, len: u64) -> Result<Range<u64>> {
    match pos.checked_add(len) {
        _ if len == 0 => Err(Error::Invalid),
        Some(end) if end <= MAX_FILE_SIZE => Ok(pos..end),
        _ => Err(Error::FileTooLarge),
    }
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Sets a file's size, and in the same instant lets `change` change its attributes. Shrinking to
    /// anything but zero is durable on return. It never fails for lack of space.
    pub fn set_size(&self, file: &Handle<P>, size: u64, change: impl Fn(&mut Attrs)) -> Result {
        let (latest, file) = (&self.latest, file.file()?);
        let _one_writer = self.begin_writing(file, true)?;
        if size > MAX_FILE_SIZE {
            return Err(Error::FileTooLarge);
        }
        let old = file.read().inode.size;
        if size > old {
            prepare_growth(self, file, size)?;
            return set_size_alone(self, file, size, change);
        }
        if size == 0 && retry(self, || empty(self, file, &change))? {
            return Ok(());
        }

        retry(self, || {
            let mut locked = Locked::new(file);
            let mut edit = latest.edit(&mut locked)?;
            edit.set_size(size);
            edit.set_trimming(true);
            change(edit.attrs());
            // Most shrinks end here, and so never put the file on the orphan list.
            match trim_some(latest, &mut locked) {
                Err(Stall::Failed(error)) => Err(error.into()),
                _ => Ok(()),
            }
        })?;
        finish_trim(self, file)?;
        // The bytes that were cut off are the file's until this is durable. An append, or the
        // zeroing of the last page, must not reach them before.
        self.committer.commit_inode(latest, file, true).map(drop)
    }

    /// Gives pages to all of a range, and unless `keep_size` extends the file over it. If there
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
        fill_holes(self, file, bytes.clone())?;
        let size = file.read().inode.size;
        zero_mapped(&self.latest, file, bytes.start..bytes.end.min(size))?;
        finish_fallocate(self, file, bytes.end, keep_size, now.into())
    }

    /// Makes a range read as zeros and frees its whole pages. It is durable on return.
    pub fn punch(
        &self,
        file: &Handle<P>,
        pos: u64,
        len: u64,
        now: impl Into<Option<Time>>,
    ) -> Result {
        let (latest, file, now) = (&self.latest, file.file()?, now.into());
        let _one_writer = self.begin_writing(file, true)?;
        let bytes = match byte_range(pos, len) {
            Err(Error::FileTooLarge) => pos.min(MAX_FILE_SIZE)..MAX_FILE_SIZE,
            other => other?,
        };
        let end = bytes.end.min(file.read().inode.size);
        let mut whole = PageIndex::not_before(bytes.start)..PageIndex::holding(bytes.end);
        zero_mapped(latest, file, bytes.start..whole.start.position().min(end))?;
        zero_mapped(latest, file, whole.end.max(whole.start).position()..end)?;
        loop {
            retry(self, || {
                let mut locked = Locked::new(file);
                unmap_some(latest, &mut locked, &mut whole, now)?;
                if whole.is_empty() {
                    latest.edit(&mut locked)?.attrs().modified_if(now);
                }
                Ok(())
            })?;
            if whole.is_empty() {
                return self.committer.commit_inode(latest, file, true).map(drop);
            }
            pause::<P>()?;
        }
    }
}

fn set_size_alone<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    file: &InodeRef<P>,
    size: u64,
    change: impl Fn(&mut Attrs),
) -> Result {
    retry(calls, || {
        let mut locked = Locked::new(file);
        let mut edit = calls.latest.edit(&mut locked)?;
        edit.set_size(size);
        change(edit.attrs());
        Ok(())
    })
}

/// Truncates to zero by swapping the root. A large map goes to a new orphan, which the reaper
/// frees. Tells whether that could be done.
fn empty<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    file: &InodeRef<P>,
    change: impl Fn(&mut Attrs),
) -> Attempt<bool> {
    let (latest, mut locked) = (&calls.latest, Locked::new(file));
    let edit = match latest.has_small_map(&locked) {
        true => Some(drop_map(latest, &mut locked)?),
        false => move_map_to_orphan(latest, &mut locked)?.inspect(|_| calls.want_reap()),
    };
    let Some(mut edit) = edit else {
        return Ok(false);
    };
    edit.set_size(0);
    edit.set_trimming(false);
    change(edit.attrs());
    Ok(true)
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
    zero_mapped(&calls.latest, file, old..size)?;
    set_size_alone(calls, file, size, |attrs| attrs.modified_if(now))
}

fn fill_holes<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    file: &InodeRef<P>,
    mut bytes: Range<u64>,
) -> Result {
    let latest = &calls.latest;
    finish_trim(calls, file)?;
    let pages = PageIndex::holding(bytes.start)..PageIndex::not_before(bytes.end);
    allocating(calls, || match has_room_for(latest, file, pages.clone())? {
        true => Ok(()),
        false => Err(Error::NoSpace.into()),
    })?;
    while !bytes.is_empty() {
        let index = PageIndex::holding(bytes.start);
        let most = pages_of(bytes.start, bytes.end.saturating_sub(bytes.start));
        let count = allocating(calls, || {
            let mut locked = Locked::new(file);
            let spot = file_map::find(latest.reader(), locked.inode.root, index, most)?;
            if spot.holds.page().is_some() {
                return Ok(spot.count);
            }
            let hole = Hole::new(index, spot)?;
            let within = PageIndex::not_before(locked.inode.size).since(index);
            let place = file.placement(index, within <= 1);
            let take = || latest.allocator(Need::Growth).file_pages(place, hole.count);
            let zero = |run: Run| {
                if within > 0 {
                    FileData::of(latest).zero_new(run.split_at(within).0)?;
                }
                Ok(run.count)
            };
            let (run, _) = fill(latest, &mut locked, hole, take, zero)?;
            Ok(run.count)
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
    mut pages: Range<PageIndex>,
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
    let mut left = allocator.available();
    // For each level, the last node that has been counted.
    let mut counted = [u64::MAX; MAX_HEIGHT as usize];
    let mut grown = false;
    while !pages.is_empty() {
        let (state, first) = (file.read(), pages.start);
        let root = state.inode.root;
        let spot = file_map::find(latest.reader(), root, first, pages.end.since(first))?;
        drop(state);
        pages.start += spot.count;
        if spot.holds.page().is_none() {
            let (last, mut needed, mut levels) = (pages.start.minus(1), spot.count, spot.level);
            if spot.slot.is_none() {
                levels = file_map::height_for(last);
                if !root.page.is_none() && !grown {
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
