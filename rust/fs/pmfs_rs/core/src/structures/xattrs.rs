// SPDX-License-Identifier: GPL-2.0

//! Reads an inode's extended attributes.

use super::blob::{self, Blob};
use crate::base::{Damage, Media, Offset, Platform, Result, MAX_XATTR_TOTAL};
use crate::device::Reader;
use crate::format::blob::Piece;
use crate::format::xattrs::{Index, Xattrs, BUCKETS};

/// The attributes that start at `at`, as one thing to be freed, and the bytes that they take.
#[inline(never)]
fn measure<M: Media, P: Platform>(device: &Reader<M, P>, at: Offset) -> Result<(Blob, u32)> {
    let top = blob::at(device, at)?;
    if top.len as usize == Index::SIZE {
        let start = device.load(at + Piece::SIZE as u64)?;
        if start as u32 == 0 {
            return Ok((
                Blob {
                    with_buckets: true,
                    ..top
                },
                (start >> 32) as u32,
            ));
        }
    }
    Ok((top, top.len))
}

/// All the attributes that start at `at`, if that is anywhere.
#[inline]
pub(crate) fn whole<M: Media, P: Platform>(device: &Reader<M, P>, at: Offset) -> Result<Blob> {
    match at {
        Offset::NONE => Ok(Blob::default()),
        _ => measure(device, at).map(|(blob, _)| blob),
    }
}

/// The bytes that they take. Damage gives 0 here, and an error to whoever reads them.
#[inline]
pub(crate) fn len<M: Media, P: Platform>(device: &Reader<M, P>, at: Offset) -> u32 {
    match at {
        Offset::NONE => 0,
        _ => measure(device, at).map_or(0, |(_, len)| len),
    }
}

/// A blob and a copy of its bytes.
pub(crate) struct Loaded<P: Platform> {
    pub(crate) blob: Blob,
    pub(crate) bytes: P::Slice<u8>,
}

impl<P: Platform> Loaded<P> {
    fn new<M: Media>(device: &Reader<M, P>, blob: Blob) -> Result<Self> {
        if blob.len as usize > MAX_XATTR_TOTAL {
            return Err(Damage::Blob.at(blob.at));
        }
        let mut bytes = P::slice(blob.len as usize, || Ok(0))?;
        blob::load(device, blob, &mut bytes)?;
        Ok(Self { blob, bytes })
    }

    fn checked(self, is_sound: impl Fn(Xattrs<'_>) -> bool) -> Result<Self> {
        match is_sound(Xattrs(&self.bytes)) {
            true => Ok(self),
            false => Err(Damage::Blob.at(self.blob.at)),
        }
    }
}

/// The blob in which one name belongs.
pub(crate) struct Part<P: Platform> {
    pub(crate) loaded: Loaded<P>,
    /// If it is a bucket, the index and its number there.
    pub(crate) place: Option<(Loaded<P>, usize)>,
}

impl<P: Platform> Part<P> {
    /// That for `name`, among the attributes that start at `at`.
    pub(crate) fn read<M: Media>(device: &Reader<M, P>, at: Offset, name: &[u8]) -> Result<Self> {
        let top = Loaded::new(device, blob::at(device, at)?)?;
        let Some(index) = Index::within(&top.bytes) else {
            return Ok(Self {
                loaded: top.checked(|it| it.is_whole())?,
                place: None,
            });
        };
        let number = Index::bucket_of::<P>(device.superblock(), name);
        let loaded =
            Loaded::new(device, Blob::of_bucket(index, number))?.checked(|it| it.is_whole())?;
        Ok(Self {
            loaded,
            place: Some((top, number)),
        })
    }

    pub(crate) fn xattrs(&self) -> Xattrs<'_> {
        Xattrs(&self.loaded.bytes)
    }

    pub(crate) fn index(&self) -> Option<(&Index, usize)> {
        let (top, number) = self.place.as_ref()?;
        Some((Index::within(&top.bytes)?, *number))
    }
}

/// All the attributes that start at `at`, end to end.
pub(crate) fn all<M: Media, P: Platform>(
    device: &Reader<M, P>,
    at: Offset,
) -> Result<P::Slice<u8>> {
    let (top, damaged) = (
        Loaded::new(device, blob::at(device, at)?)?,
        Damage::Blob.at(at),
    );
    let Some(index) = Index::within(&top.bytes) else {
        return Ok(top.checked(|it| it.is_well_formed())?.bytes);
    };
    let len = (index.stored.get() as usize).min(MAX_XATTR_TOTAL);
    let mut bytes = P::slice(len, || Ok(0))?;
    let mut room = &mut *bytes;
    for bucket in (0..BUCKETS).map(|number| Blob::of_bucket(index, number)) {
        let part;
        (part, room) = room
            .split_at_mut_checked(bucket.len as usize)
            .ok_or(damaged)?;
        blob::load(device, bucket, part)?;
    }
    Loaded::<P> {
        blob: top.blob,
        bytes,
    }
    .checked(|it| it.is_well_formed())
    .map(|all| all.bytes)
}
