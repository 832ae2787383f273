// SPDX-License-Identifier: GPL-2.0

//! A change to extended attributes replaces a blob by a copy, and the index too if there is one. So
//! they change atomically with the twin.

use core::sync::atomic::Ordering;

use zerocopy::{FromZeros as _, IntoBytes as _};

use super::attempt::Attempt;
use super::edit::Edit;
use super::lease::{lease_blob, Lease, Leased};
use super::locked::Locked;
use super::record::Record;
use super::view::Latest;
use crate::base::{Error, Media, Platform, Result};
use crate::format::xattrs::{listed_len, put_xattr, stored_len, Index, BUCKETS};
use crate::space::Need;
use crate::structures::blob::Blob;
use crate::structures::xattrs::Part;

/// An inode that gets more attributes than this gets an index.
const MOST_UNINDEXED: usize = 32;

/// Names and values.
pub(crate) trait Pairs<'x>: Iterator<Item = (&'x [u8], &'x [u8])> + Clone {}

impl<'x, I: Iterator<Item = (&'x [u8], &'x [u8])> + Clone> Pairs<'x> for I {}

impl Leased for Index {
    fn give_back<M: Media, P: Platform>(self, latest: &Latest<M, P>) -> Result {
        (0..BUCKETS).try_for_each(|number| Blob::of_bucket(&self, number).give_back(latest))
    }
}

fn lease_plain<'a, 'x, M: Media, P: Platform>(
    latest: &'a Latest<M, P>,
    xattrs: impl Pairs<'x>,
    need: Need,
) -> Result<Lease<'a, M, P, Blob>> {
    let mut bytes = P::slice(stored_len(xattrs.clone()), || Ok(0))?;
    let mut room = &mut *bytes;
    for (name, value) in xattrs {
        room = put_xattr(room, name, value).ok_or(Error::Invalid)?;
    }
    lease_blob(latest, &bytes, need)
}

#[cold]
#[inline(never)]
fn lease_indexed<'a, 'x, M: Media, P: Platform>(
    latest: &'a Latest<M, P>,
    xattrs: impl Pairs<'x>,
) -> Result<Lease<'a, M, P, Blob>> {
    let (mut names, superblock) = (xattrs.clone(), latest.device.superblock());
    let numbers = P::slice(xattrs.clone().count(), || {
        Ok(Index::bucket_of::<P>(superblock, names.next().ok_or(Error::Invalid)?.0) as u8)
    })?;
    let mut index = Lease::new(latest, Index::new_zeroed());
    index.what.stored.set(stored_len(xattrs.clone()) as u32);
    index.what.listed.set(listed_len(xattrs.clone()) as u32);
    for number in 0..BUCKETS {
        let own = xattrs.clone().zip(numbers.iter());
        let own = own.filter_map(|(pair, &its)| (usize::from(its) == number).then_some(pair));
        let bucket = lease_plain(latest, own, Need::Growth)?.keep();
        index.what.set_bucket(number, bucket.at, bucket.len);
    }
    let mut blob = lease_blob(latest, index.what.as_bytes(), Need::Growth)?;
    blob.what.with_buckets = true;
    index.keep();
    Ok(blob)
}

/// Stores all the attributes of an inode, which has not had so many.
#[inline(never)]
pub(super) fn lease_xattrs<'a, 'x, M: Media, P: Platform>(
    latest: &'a Latest<M, P>,
    xattrs: impl Pairs<'x>,
) -> Result<Lease<'a, M, P, Blob>> {
    match xattrs.clone().nth(MOST_UNINDEXED) {
        Some(_) => lease_indexed(latest, xattrs),
        None => lease_plain(latest, xattrs, Need::Growth),
    }
}

/// The bytes that all of an inode's attributes take, when stored and when listed.
#[derive(Clone, Copy)]
pub(crate) struct Totals {
    pub(crate) stored: usize,
    pub(crate) listed: usize,
}

impl Totals {
    pub(crate) fn of<'x>(xattrs: impl Pairs<'x>) -> Self {
        Self {
            stored: stored_len(xattrs.clone()),
            listed: listed_len(xattrs),
        }
    }

    /// What they are once `part` holds `xattrs`.
    pub(crate) fn after<'x, P: Platform>(part: &Part<P>, xattrs: impl Pairs<'x>) -> Self {
        let new = Self::of(xattrs);
        let Some((index, _)) = part.index() else {
            return new;
        };
        let old = Self::of(part.xattrs());
        let moved = |total: u32, old, new| (total as usize).saturating_sub(old).saturating_add(new);
        Self {
            stored: moved(index.stored.get(), old.stored, new.stored),
            listed: moved(index.listed.get(), old.listed, new.listed),
        }
    }
}

/// Puts `xattrs` in the place of those in `part`, which leaves the inode with `totals`. In the same
/// transaction `finish` changes the inode.
pub(crate) fn replace_xattrs<'x, M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    part: &Part<P>,
    xattrs: impl Pairs<'x>,
    totals: Totals,
    finish: impl FnOnce(&mut Edit<'_, P>),
) -> Attempt {
    let _grant = latest.grant_bytes(locked, 0, |_, cell| {
        cell.saturating_add(totals.stored as u64)
    })?;
    let grows = stored_len(xattrs.clone()) > part.loaded.bytes.len();
    let need = if grows { Need::Growth } else { Need::Smaller };
    let new = match part.index() {
        None if grows => lease_xattrs(latest, xattrs),
        _ => lease_plain(latest, xattrs, need),
    }?;
    let index = part
        .index()
        .filter(|_| totals.stored != 0)
        .map(|(&(mut index), number)| {
            index.set_bucket(number, new.what.at, new.what.len);
            index.stored.set(totals.stored as u32);
            index.listed.set(totals.listed as u32);
            lease_blob(latest, index.as_bytes(), need)
        });
    let index = index.transpose()?;
    latest.change::<4, _>(locked, |transaction, edit| {
        // The last is the one that the twin names.
        for blob in [Some(new), index].into_iter().flatten().map(Lease::keep) {
            transaction.push(edit, Record::AddBlob(blob));
            edit.state.inode.xattrs = blob.at;
        }
        transaction.push(edit, Record::RemoveBlob(part.loaded.blob));
        if let Some((old, _)) = &part.place {
            transaction.push(edit, Record::RemoveBlob(old.blob));
        }
        let bytes = &edit.cached.xattr_bytes;
        bytes.store(totals.stored as u32, Ordering::Relaxed);
        finish(edit);
    })
}
