// SPDX-License-Identifier: GPL-2.0

//! An inode's extended attributes are one blob, which each change replaces by a copy, so that they
//! change atomically with the twin.

use core::sync::atomic::Ordering;

use super::attempt::Attempt;
use super::edit::Edit;
use super::lease::{lease_blob, Lease};
use super::locked::Locked;
use super::record::Record;
use super::view::Latest;
use crate::base::{Error, Media, Platform, Result};
use crate::format::blob::{put_xattr, stored_len};
use crate::space::Need;
use crate::structures::blob::Blob;

/// Stores a set of attributes that is to take the place of one of `old_len` bytes.
pub(super) fn lease_xattrs<'a, 'x, M: Media, P: Platform>(
    latest: &'a Latest<M, P>,
    xattrs: impl Iterator<Item = (&'x [u8], &'x [u8])> + Clone,
    old_len: u32,
) -> Result<Lease<'a, M, P, Blob>> {
    let len = stored_len(xattrs.clone());
    let mut bytes = P::slice(len, || Ok(0))?;
    let mut room = &mut *bytes;
    for (name, value) in xattrs {
        room = put_xattr(room, name, value).ok_or(Error::Invalid)?;
    }
    let need = match len <= old_len as usize {
        true => Need::Smaller,
        false => Need::Growth,
    };
    lease_blob(latest, &bytes, need)
}

/// Gives an inode `xattrs` in the place of those in `old`.
pub(crate) fn replace_xattrs<'l, 'x, M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &'l mut Locked<'_, P>,
    old: Blob,
    xattrs: impl Iterator<Item = (&'x [u8], &'x [u8])> + Clone,
) -> Attempt<Edit<'l, P>> {
    let new = lease_xattrs(latest, xattrs, old.len)?;
    let mut transaction = latest.begin()?;
    let (edit, new) = (transaction.join(locked), new.keep());
    transaction.push(&edit, |_| Record::AddBlob(new));
    transaction.push(&edit, |_| Record::RemoveBlob(old));
    edit.state.inode.xattrs = new.at;
    edit.cached.xattr_bytes.store(new.len, Ordering::Relaxed);
    Ok(edit)
}
