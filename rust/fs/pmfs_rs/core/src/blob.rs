// SPDX-License-Identifier: GPL-2.0

//! Writes and reads blobs: symlinks' targets and sets of extended attributes.

use zerocopy::IntoBytes;

use crate::device::{read, write_padded, Device};
use crate::format::blob::{Piece, MAX_BLOB};
use crate::lease::{Blob, Cell, Lease};
use crate::space::Need;
use crate::{Damage, Media, Platform, Result, Volume};

/// The blob that starts at `at`, where 0 means none.
pub(crate) fn at<M: Media, P: Platform>(device: &Device<M, P>, at: u64) -> Result<Blob> {
    if at == 0 {
        return Ok(Blob::default());
    }
    if !device.in_pool(at) || at % 8 != 0 {
        return Err(Damage::Blob.at(at));
    }
    let len = read::<Piece>(device.media(), at)?.remaining.get();
    if !(1..=MAX_BLOB).contains(&(len as usize)) {
        return Err(Damage::Blob.at(at));
    }
    Ok(Blob { at, len })
}

/// The length of that blob. Damage gives 0 here, and an error to whoever reads the contents.
#[inline]
pub(crate) fn len<M: Media, P: Platform>(device: &Device<M, P>, start: u64) -> u32 {
    match start {
        0 => 0,
        _ => at(device, start).map_or(0, |blob| blob.len),
    }
}

/// Calls `visit` with each cell of `blob`, its header and the count of its bytes.
fn walk<M: Media, P: Platform>(
    device: &Device<M, P>,
    blob: Blob,
    mut visit: impl FnMut(Cell, &Piece, usize) -> Result,
) -> Result {
    let (mut at, mut remaining) = (blob.at, blob.len as usize);
    while remaining > 0 {
        let (class, len) = Piece::shape(remaining);
        if !device.in_pool(at) || class.bit(at).is_none() {
            return Err(Damage::Blob.at(blob.at));
        }
        let piece: Piece = read(device.media(), at)?;
        if piece.remaining.get() as usize != remaining {
            return Err(Damage::Blob.at(at));
        }
        visit(Cell { class, at }, &piece, len)?;
        (at, remaining) = (piece.next.get(), remaining - len);
    }
    Ok(())
}

pub(crate) fn each_cell<M: Media, P: Platform>(
    device: &Device<M, P>,
    blob: Blob,
    mut visit: impl FnMut(Cell) -> Result,
) -> Result {
    walk(device, blob, |cell, _, _| visit(cell))
}

/// Copies `blob` to the start of `into`.
pub(crate) fn load<M: Media, P: Platform>(
    device: &Device<M, P>,
    blob: Blob,
    into: &mut [u8],
) -> Result {
    let mut done = 0;
    walk(device, blob, |cell, piece, len| {
        let damaged = Damage::Blob.at(cell.at);
        let part = into.get_mut(done..done + len).ok_or(damaged)?;
        let (words, tail) = part.split_at_mut(len & !7);
        let start = cell.at + Piece::SIZE as u64;
        device.media().read(start, words)?;
        if !tail.is_empty() {
            let last = device
                .media()
                .load(start + words.len() as u64)?
                .to_le_bytes();
            tail.iter_mut()
                .zip(last)
                .for_each(|(byte, stored)| *byte = stored);
        }
        if piece.checksum.get() != piece.sum::<P>(device.salt(), cell.at, part) {
            return Err(damaged);
        }
        done += len;
        Ok(())
    })
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// Stores `bytes` through the cache. The persister flushes them.
    pub(crate) fn lease_blob(&self, bytes: &[u8], need: Need) -> Result<Lease<'_, M, P, Blob>> {
        let media = self.device.media();
        // Built from the end, so that what is leased is always a whole chain.
        let mut blob = self.lease(Blob::default());
        for part in bytes.chunks(Piece::MOST).rev() {
            let len = blob.what.len + part.len() as u32;
            let cell = self.lease_cell(Piece::shape(len as usize).0, need)?;
            let at = cell.what.at;
            let mut piece = Piece {
                next: blob.what.at.into(),
                remaining: len.into(),
                checksum: 0.into(),
            };
            piece.checksum = piece.sum::<P>(self.device.salt(), at, part).into();
            media.write(at, piece.as_bytes())?;
            write_padded(media, at + Piece::SIZE as u64, part)?;
            blob.what = Blob {
                at: cell.keep().at,
                len,
            };
        }
        Ok(blob)
    }
}
