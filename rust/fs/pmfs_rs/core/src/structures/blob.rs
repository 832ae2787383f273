// SPDX-License-Identifier: GPL-2.0

//! Reads blobs: symlinks' targets and sets of extended attributes.

use zerocopy::{FromZeros as _, IntoBytes as _};

use crate::base::{Damage, Media, Offset, Platform, Result};
use crate::device::Reader;
use crate::format::blob::{Piece, MAX_BLOB};
use crate::format::marks::Cell;
use crate::format::xattrs::{Index, BUCKETS};

/// A blob's first cell and its length. The default is no blob.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Blob {
    pub(crate) at: Offset,
    pub(crate) len: u32,
    /// It is an index of attributes, and stands for its buckets too.
    pub(crate) with_buckets: bool,
}

impl Blob {
    #[inline]
    pub(crate) fn new(at: Offset, len: u32) -> Self {
        Self {
            at,
            len,
            with_buckets: false,
        }
    }

    pub(crate) fn of_bucket(index: &Index, number: usize) -> Self {
        let (at, len) = index.bucket(number);
        Self::new(at, len)
    }
}

fn piece<M: Media, P: Platform>(device: &Reader<M, P>, at: Offset) -> Result<Piece> {
    let mut piece = Piece::new_zeroed();
    device.read(at, piece.as_mut_bytes()).map(|()| piece)
}

/// The blob that starts at `at`, if that is anywhere.
pub(crate) fn at<M: Media, P: Platform>(device: &Reader<M, P>, at: Offset) -> Result<Blob> {
    if at.is_none() {
        return Ok(Blob::default());
    }
    if !device.in_pool(at) || at.in_word() != 0 {
        return Err(Damage::Blob.at(at));
    }
    let len = piece(device, at)?.remaining.get();
    if !(1..=MAX_BLOB).contains(&(len as usize)) {
        return Err(Damage::Blob.at(at));
    }
    Ok(Blob::new(at, len))
}

/// Calls `visit` with each cell of `blob`, its header and the count of its bytes.
fn walk<M: Media, P: Platform>(
    device: &Reader<M, P>,
    blob: Blob,
    mut visit: impl FnMut(Cell, &Piece, usize) -> Result,
) -> Result {
    let (mut at, mut remaining) = (blob.at, blob.len as usize);
    while remaining > 0 {
        let (class, len) = Piece::shape(remaining);
        if !device.in_pool(at) || class.bit(at).is_none() {
            return Err(Damage::Blob.at(blob.at));
        }
        let piece = piece(device, at)?;
        if piece.remaining.get() as usize != remaining {
            return Err(Damage::Blob.at(at));
        }
        visit(Cell { class, at }, &piece, len)?;
        (at, remaining) = (piece.next(), remaining.saturating_sub(len));
    }
    Ok(())
}

pub(crate) fn each_cell<M: Media, P: Platform>(
    device: &Reader<M, P>,
    blob: Blob,
    mut visit: impl FnMut(Cell) -> Result,
) -> Result {
    if blob.with_buckets {
        each_cell_of_buckets(device, blob, &mut visit)?;
    }
    walk(device, blob, |cell, _, _| visit(cell))
}

#[cold]
#[inline(never)]
fn each_cell_of_buckets<M: Media, P: Platform>(
    device: &Reader<M, P>,
    blob: Blob,
    visit: &mut impl FnMut(Cell) -> Result,
) -> Result {
    let mut index = Index::new_zeroed();
    load(device, blob, index.as_mut_bytes())?;
    let mut buckets = (0..BUCKETS).map(|number| Blob::of_bucket(&index, number));
    buckets.try_for_each(|bucket| walk(device, bucket, |cell, _, _| visit(cell)))
}

/// Copies `blob` to the start of `into`.
pub(crate) fn load<M: Media, P: Platform>(
    device: &Reader<M, P>,
    blob: Blob,
    mut into: &mut [u8],
) -> Result {
    walk(device, blob, |cell, piece, len| {
        let damaged = Damage::Blob.at(cell.at);
        let part;
        (part, into) = core::mem::take(&mut into)
            .split_at_mut_checked(len)
            .ok_or(damaged)?;
        let (words, tail) = part.split_at_mut(len & !7);
        let start = cell.at + Piece::SIZE as u64;
        device.read(start, words)?;
        if !tail.is_empty() {
            let mut last = [0; 8];
            device.read(start + words.len() as u64, &mut last)?;
            tail.iter_mut()
                .zip(last)
                .for_each(|(byte, stored)| *byte = stored);
        }
        if piece.checksum.get() != piece.sum::<P>(device.salt(), cell.at, part) {
            return Err(damaged);
        }
        Ok(())
    })
}
