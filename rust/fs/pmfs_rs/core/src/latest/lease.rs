// SPDX-License-Identifier: GPL-2.0

//! Space that an operation has taken and may yet have to give back. Neither view reaches it, so it
//! is written with no transaction.

use zerocopy::IntoBytes as _;

use super::view::Latest;
use crate::base::{Media, Platform, Result, Run};
use crate::format::blob::Piece;
use crate::format::marks::{Cell, Class};
use crate::space::{FreeCells, Need};
use crate::structures::blob::{self, Blob};

/// What can be leased.
pub(super) trait Leased: Copy {
    fn give_back<M: Media, P: Platform>(self, latest: &Latest<M, P>) -> Result;
}

impl Leased for Run {
    fn give_back<M: Media, P: Platform>(self, latest: &Latest<M, P>) -> Result {
        latest.space.give_pages([self])
    }
}

impl Leased for Cell {
    fn give_back<M: Media, P: Platform>(self, latest: &Latest<M, P>) -> Result {
        let (page, free) = (self.at.page(), self.class.bit(self.at).unwrap_or(0));
        latest
            .space
            .give_cells([(self.class, FreeCells { page, free })])
    }
}

impl Leased for Blob {
    fn give_back<M: Media, P: Platform>(self, latest: &Latest<M, P>) -> Result {
        blob::each_cell(latest.reader(), self, |cell| cell.give_back(latest))
    }
}

/// Goes back to the allocator when dropped, unless it has been [kept](Self::keep).
pub(super) struct Lease<'a, M: Media, P: Platform, T: Leased> {
    latest: &'a Latest<M, P>,
    pub(super) what: T,
}

impl<'a, M: Media, P: Platform, T: Leased> Lease<'a, M, P, T> {
    #[inline]
    pub(super) fn new(latest: &'a Latest<M, P>, what: T) -> Self {
        Self { latest, what }
    }

    /// The caller has a transaction that accounts for the space.
    #[inline]
    pub(super) fn keep(self) -> T {
        core::mem::ManuallyDrop::new(self).what
    }
}

impl<M: Media, P: Platform, T: Leased> Drop for Lease<'_, M, P, T> {
    fn drop(&mut self) {
        // The device never had it marked, so at worst it is lost until the next mount.
        let _ = self.what.give_back(self.latest);
    }
}

#[inline]
pub(super) fn lease_cell<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    class: Class,
    need: Need,
) -> Result<Lease<'_, M, P, Cell>> {
    let at = latest.allocator(need).cell(class)?;
    Ok(Lease::new(latest, Cell { class, at }))
}

/// Stores `bytes` through the cache. A batch flushes them.
pub(super) fn lease_blob<'a, M: Media, P: Platform>(
    latest: &'a Latest<M, P>,
    bytes: &[u8],
    need: Need,
) -> Result<Lease<'a, M, P, Blob>> {
    let device = &latest.device;
    // Built from the end, so that what is leased is always a whole chain.
    let mut blob = Lease::new(latest, Blob::default());
    for part in bytes.chunks(Piece::MOST).rev() {
        let len = blob.what.len.saturating_add(part.len() as u32);
        let cell = lease_cell(latest, Piece::shape(len as usize).0, need)?;
        let at = cell.what.at;
        let mut piece = Piece {
            next: blob.what.at.0.into(),
            remaining: len.into(),
            checksum: 0.into(),
        };
        piece.checksum = piece.sum::<P>(device.salt(), at, part).into();
        device.media().write(at, piece.as_bytes())?;
        device.write_padded(at + Piece::SIZE as u64, part)?;
        blob.what = Blob::new(cell.keep().at, len);
    }
    Ok(blob)
}
