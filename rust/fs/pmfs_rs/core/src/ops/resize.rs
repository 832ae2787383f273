// SPDX-License-Identifier: GPL-2.0

//! Changes which parts of a file exist: truncation, preallocation and holes.
//!
//! The caller runs at most one of these, or one write, on a file at a time.

use core::ops::Range;

use super::data::pages_of;
use crate::change::{Attempt, Stall};
use crate::file_map::fill::Hole;
use crate::file_map::{self, unmap};
use crate::format::inode::{Root, MAX_HEIGHT};
use crate::format::layout::PAGE;
use crate::format::word::FANOUT_BITS;
use crate::node::{NodeRef, State};
use crate::platform::RwLock;
use crate::space::Run;
use crate::{Attrs, Error, Handle, Media, NewInode, Platform, Result, Time, Volume, MAX_FILE_SIZE};

/// The bytes from `pos`, which must end within the largest file.
fn byte_range(pos: u64, len: u64) -> Result<Range<u64>> {
    match pos.checked_add(len) {
        _ if len == 0 => Err(Error::Invalid),
        Some(end) if end <= MAX_FILE_SIZE => Ok(pos..end),
        _ => Err(Error::FileTooLarge),
    }
}

/// Lets others run between the steps of a long call, and stops one whose caller is being killed.
fn pause<P: Platform>() -> Result {
    P::may_continue().then_some(()).ok_or(Error::Interrupted)
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// Sets a file's size, and in the same instant lets `edit` change its attributes. Shrinking to
    /// anything but zero is durable on return. It never fails for lack of space.
    pub fn set_size(&self, file: &Handle<P>, size: u64, edit: impl Fn(&mut Attrs)) -> Result {
        let node = file.file()?;
        if size > MAX_FILE_SIZE {
            return Err(Error::FileTooLarge);
        }
        self.check_writable()?;
        let old = node.state.read().inode.size;
        if size > old {
            self.prepare_growth(node, size)?;
            return self.set_size_alone(node, size, edit);
        }
        if size == 0 && self.change(|| self.empty(node, &edit))? {
            return Ok(());
        }

        self.change(|| {
            let mut state = node.state.write(0);
            self.touch(node, &mut state)?;
            state.inode.size = size;
            state.inode.trimming = true;
            state.trimmed_to = 0;
            edit(&mut state.inode.attrs);
            // Most shrinks end here, and so never put the file on the orphan list.
            match self.trim_some(node, &mut state) {
                Err(Stall::Failed(error)) => Err(error.into()),
                _ => Ok(()),
            }
        })?;
        self.finish_trim(node)?;
        // The bytes that were cut off are the file's until this is durable. An append, or the
        // zeroing of the last page, must not reach them before.
        self.fsync(file, true).map(drop)
    }

    fn set_size_alone(&self, node: &NodeRef<P>, size: u64, edit: impl Fn(&mut Attrs)) -> Result {
        self.change(|| {
            let mut state = node.state.write(0);
            self.touch(node, &mut state)?;
            state.inode.size = size;
            edit(&mut state.inode.attrs);
            Ok(())
        })
    }

    /// Truncates to zero by swapping the root. A large map goes to a new orphan, which the reaper
    /// frees. Tells whether that could be done.
    fn empty(&self, node: &NodeRef<P>, edit: impl Fn(&mut Attrs)) -> Attempt<bool> {
        let mut state = node.state.write(0);
        if self.has_small_map(&state) {
            let mut entry = self.enter(false)?;
            let owner = entry.join(node, &mut state);
            self.drop_map(&mut entry, owner, node, &mut state);
        } else {
            let Ok(number) = self.try_number() else {
                return Ok(false);
            };
            let Ok((heir, unborn)) = self.conceive(&number, &NewInode::default()) else {
                return Ok(false);
            };
            let mut heir_state = heir.state.write(1);
            let mut entry = match self.enter_with(&heir) {
                Err(Stall::Failed(Error::NoMemory)) => return Ok(false),
                other => other?,
            };
            entry.join(node, &mut state);
            unborn.join(&mut entry, &heir, &mut heir_state);
            number.keep();
            entry.ledger().note_abandoned(state.inode.pages);
            drop(entry);
            (heir_state.inode.root, heir_state.inode.pages) = state.take_map();
            state.pending.bequeathed = true;
            node.mirror(&state.inode);
            heir.mirror(&heir_state.inode);
            self.table.unpin(&heir);
            self.want_reap();
        }
        state.inode.size = 0;
        state.inode.trimming = false;
        edit(&mut state.inode.attrs);
        Ok(true)
    }

    /// Frees some pages past the end, and clears the mark of a shrink when none is left.
    fn trim_some(&self, node: &NodeRef<P>, state: &mut State) -> Attempt {
        if !state.inode.trimming {
            return Ok(());
        }
        let mut left = state.inode.size.div_ceil(PAGE).max(state.trimmed_to)..unmap::END;
        let freed = self.unmap_some(node, state, &mut left, None);
        state.trimmed_to = left.start;
        freed?;
        if left.is_empty() {
            self.touch(node, state)?;
            state.inode.trimming = false;
        }
        Ok(())
    }

    /// Completes a shrink, perhaps one that a power cut interrupted.
    pub(super) fn finish_trim(&self, node: &NodeRef<P>) -> Result {
        while node.state.read().inode.trimming {
            self.change(|| self.trim_some(node, &mut node.state.write(0)))?;
            self.between_steps()?;
        }
        Ok(())
    }

    /// Makes all from the end of the file up to `size` read as zeros once the size covers it.
    pub(super) fn prepare_growth(&self, node: &NodeRef<P>, size: u64) -> Result {
        self.finish_trim(node)?;
        let old = node.state.read().inode.size;
        self.zero_mapped(node, old..size)
    }

    /// Zeroes the parts of `bytes` that have pages.
    fn zero_mapped(&self, node: &NodeRef<P>, mut bytes: Range<u64>) -> Result {
        while !bytes.is_empty() {
            self.check_writable()?;
            let state = node.state.read();
            let (index, skip) = (bytes.start / PAGE, bytes.start % PAGE);
            let most = bytes.end.div_ceil(PAGE) - index;
            let spot = file_map::find(&self.device, state.inode.root, index, most)?;
            let len = (spot.count * PAGE - skip).min(bytes.end - bytes.start);
            if let Some(page) = spot.holds.page() {
                self.media().stream_zeros(page * PAGE + skip, len)?;
                self.media().drain();
            }
            drop(state);
            bytes.start += len;
            if !bytes.is_empty() {
                pause::<P>()?;
            }
        }
        Ok(())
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
        let (node, bytes) = (file.file()?, byte_range(pos, len)?);
        self.reserve(node, bytes.clone())?;
        self.finish_fallocate(node, bytes.end, keep_size, now.into())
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
        let (node, bytes) = (file.file()?, byte_range(pos, len)?);
        self.reserve(node, bytes.clone())?;
        let size = node.state.read().inode.size;
        self.zero_mapped(node, bytes.start..bytes.end.min(size))?;
        self.finish_fallocate(node, bytes.end, keep_size, now.into())
    }

    fn finish_fallocate(
        &self,
        node: &NodeRef<P>,
        end: u64,
        keep_size: bool,
        now: Option<Time>,
    ) -> Result {
        let old = node.state.read().inode.size;
        let size = if keep_size { old } else { old.max(end) };
        self.zero_mapped(node, old..size)?;
        self.set_size_alone(node, size, |attrs| attrs.modified_if(now))
    }

    /// Fills the holes of `bytes`.
    fn reserve(&self, node: &NodeRef<P>, mut bytes: Range<u64>) -> Result {
        self.check_writable()?;
        self.finish_trim(node)?;
        let pages = bytes.start / PAGE..bytes.end.div_ceil(PAGE);
        self.allocating(|| match self.has_room_for(node, pages.clone())? {
            true => Ok(()),
            false => Err(Error::NoSpace.into()),
        })?;
        while !bytes.is_empty() {
            let index = bytes.start / PAGE;
            let count = self.allocating(|| {
                let mut state = node.state.write(0);
                let most = pages_of(bytes.start, bytes.end - bytes.start);
                let spot = file_map::find(&self.device, state.inode.root, index, most)?;
                if spot.holds.page().is_some() {
                    return Ok(spot.count);
                }
                let hole = Hole::new(index, spot)?;
                let within = state.inode.size.div_ceil(PAGE).saturating_sub(index);
                let place = node.placement(index, within <= 1);
                let take = || self.allocator().file_pages(place, hole.count);
                let zero = |run: Run| {
                    if within > 0 {
                        self.zero_pages(Run {
                            count: run.count.min(within),
                            ..run
                        })?;
                    }
                    Ok(run.count)
                };
                Ok(self.fill(node, &mut state, hole, take, zero)?.count)
            })?;
            bytes.start = (index + count) * PAGE;
            if !bytes.is_empty() {
                pause::<P>()?;
            }
        }
        Ok(())
    }

    /// Whether the holes among `pages` can be filled, with the nodes that they need.
    fn has_room_for(&self, node: &NodeRef<P>, mut pages: Range<u64>) -> Result<bool> {
        // No range needs more nodes than a node for each page and two paths from the root.
        let at_most = 2 * (pages.end - pages.start + u64::from(MAX_HEIGHT));
        if self.allocator().surely_available() >= at_most {
            return Ok(true);
        }
        let mut left = self.allocator().available();
        // For each level, the last node that has been counted.
        let mut counted = [u64::MAX; MAX_HEIGHT as usize];
        let mut grown = false;
        while !pages.is_empty() {
            let state = node.state.read();
            let root = state.inode.root;
            let spot = file_map::find(&self.device, root, pages.start, pages.end - pages.start)?;
            drop(state);
            if spot.holds.page().is_none() {
                let last = pages.start + spot.count - 1;
                let (mut needed, mut levels) = (spot.count, spot.level);
                if spot.slot == 0 {
                    levels = file_map::fill::height_for(last);
                    // The new levels above the old root, where they are not over the hole too.
                    let above = (root.height + 1..=levels)
                        .filter(|&height| pages.start >= Root::span(height));
                    needed += if root.page == 0 || grown {
                        0
                    } else {
                        above.count() as u64
                    };
                    grown = true;
                }
                for (height, counted) in (1..=levels).zip(&mut counted) {
                    let node_of = |index: u64| index >> (FANOUT_BITS * u32::from(height));
                    let first = node_of(pages.start) + u64::from(*counted == node_of(pages.start));
                    needed += (node_of(last) + 1).saturating_sub(first);
                    *counted = node_of(last);
                }
                match left.checked_sub(needed) {
                    Some(rest) => left = rest,
                    None => return Ok(false),
                }
            }
            pages.start += spot.count;
            pause::<P>()?;
        }
        Ok(true)
    }

    /// Makes a range read as zeros and frees its whole pages. It is durable on return.
    pub fn punch(
        &self,
        file: &Handle<P>,
        pos: u64,
        len: u64,
        now: impl Into<Option<Time>>,
    ) -> Result {
        let (node, now) = (file.file()?, now.into());
        let bytes = match byte_range(pos, len) {
            Err(Error::FileTooLarge) => pos.min(MAX_FILE_SIZE)..MAX_FILE_SIZE,
            other => other?,
        };
        let size = node.state.read().inode.size;
        let mut whole = bytes.start.div_ceil(PAGE)..bytes.end / PAGE;
        self.zero_mapped(
            node,
            bytes.start..(whole.start * PAGE).min(bytes.end).min(size),
        )?;
        self.zero_mapped(
            node,
            (whole.end * PAGE).max(whole.start * PAGE)..bytes.end.min(size),
        )?;
        loop {
            self.change(|| {
                let mut state = node.state.write(0);
                self.unmap_some(node, &mut state, &mut whole, now)?;
                if whole.is_empty() {
                    self.touch(node, &mut state)?;
                    state.inode.attrs.modified_if(now);
                }
                Ok(())
            })?;
            if whole.is_empty() {
                return self.fsync(file, true).map(drop);
            }
            pause::<P>()?;
        }
    }
}
