// SPDX-License-Identifier: GPL-2.0

//! Gives a file that has an extent hint its space in those units, so that it lies in order however it is written.

use core::ops::Range;

use super::allocate::{check_room_now, fill_in_order};
use super::context::Calls;
use crate::base::{bytes_in, Error, Media, PageIndex, Platform, Result};
use crate::base::{CHUNK_PAGES, MAX_FILE_SIZE};
use crate::latest::InodeRef;
use crate::structures::file_map;

/// The first multiple of `unit` that is not below `pos`, or `limit` if that is less.
fn round_up(pos: u64, unit: u64, limit: u64) -> u64 {
    pos.checked_next_multiple_of(unit)
        .map_or(limit, |end| end.min(limit))
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Comes before a write to `bytes`, which begin in a hole. Returns the position from which the write must ask again.
    #[cold]
    pub(super) fn hint_write(&self, file: &InodeRef<P>, bytes: Range<u64>) -> Result<u64> {
        let Some(unit) = file.read().inode.attrs.extent_hint() else {
            return Ok(u64::MAX);
        };
        // Space runs no further ahead of the data than it must, in case the write ends short.
        let piece = unit.max(bytes_in(CHUNK_PAGES));
        let end = round_up(bytes.start.saturating_add(1), piece, bytes.end);
        self.fill_units(file, bytes.start..end, unit, MAX_FILE_SIZE, bytes.end)
    }

    /// Comes before a write fault on `count` pages. No writer is kept off, so it stays within the size. It leaves a
    /// cell alone, since the fault must know if that moves.
    #[cold]
    pub(super) fn hint_fault(&self, file: &InodeRef<P>, index: PageIndex, count: u64) -> Result {
        let state = file.read();
        let (inode, bytes) = (&state.inode, index.position()..(index + count).position());
        let (size, unit) = (inode.size, inode.attrs.extent_hint());
        let Some(unit) = unit.filter(|_| bytes.start < size && inode.cell().is_none()) else {
            return Ok(());
        };
        let spot = file_map::find(self.latest.reader(), inode.root, index, 1)?;
        drop(state);
        if spot.holds.page().is_none() {
            let end = bytes.end.min(size);
            self.fill_units(file, bytes.start..end, unit, size, end)?;
        }
        Ok(())
    }

    /// Fills the holes of the units that `bytes` touch, up to `limit`, and returns their end. It does nothing if the caller
    /// is about to fill them all, or would then lack the room to go on to `goal`.
    fn fill_units(
        &self,
        file: &InodeRef<P>,
        bytes: Range<u64>,
        unit: u64,
        limit: u64,
        goal: u64,
    ) -> Result<u64> {
        let units = bytes.start & unit.wrapping_neg()..round_up(bytes.end, unit, limit);
        let (own, all) = (PageIndex::touched_by(&bytes), PageIndex::touched_by(&units));
        if own == all {
            return Ok(units.end);
        }
        let end = PageIndex::not_before(goal).max(all.end);
        let room_from = |start| check_room_now(&self.latest, file, start..end);
        // What lies ahead of an append is one hole, so a unit that does not fit is refused in a step.
        let outcome = room_from(own.start)
            .and_then(|()| match all.start < own.start {
                true => room_from(all.start),
                false => Ok(()),
            })
            .and_then(|()| fill_in_order(self, file, units.clone(), &mut Range::default()));
        match outcome {
            Ok(()) | Err(Error::NoSpace | Error::OverQuota) => Ok(units.end),
            Err(error) => Err(error),
        }
    }
}
