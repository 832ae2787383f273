// SPDX-License-Identifier: GPL-2.0

//! Extended attributes.

use super::context::Calls;
use super::ration::allocating;
use crate::base::{Attrs, Damage, Error, Media, Platform, Result};
use crate::base::{MAX_NAME, MAX_XATTR_LIST, MAX_XATTR_TOTAL, MAX_XATTR_VALUE};
use crate::device::Reader;
use crate::format::blob::{stored_len, Xattrs};
use crate::latest::{replace_xattrs, Handle, InodeState, Locked};
use crate::structures::blob::{self, Blob};

/// What must be so before an attribute is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XattrMode {
    /// Nothing.
    Any,
    /// It does not exist.
    Create,
    /// It exists.
    Replace,
}

fn check(name: &[u8], value: &[u8]) -> Result {
    if name.is_empty() || name.contains(&0) {
        Err(Error::Invalid)
    } else if name.len() > MAX_NAME || value.len() > MAX_XATTR_VALUE {
        Err(Error::Range)
    } else {
        Ok(())
    }
}

/// Checks that a blob can hold a set and, if it has a new name, that one listing can.
#[inline]
fn check_limits<'a>(
    xattrs: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
    has_new_name: bool,
) -> Result {
    let listed: usize = xattrs
        .clone()
        .map(|(name, _)| name.len().saturating_add(1))
        .sum();
    let fits = stored_len(xattrs) <= MAX_XATTR_TOTAL && !(has_new_name && listed > MAX_XATTR_LIST);
    fits.then_some(()).ok_or(Error::NoSpace)
}

#[inline]
pub(super) fn check_all(xattrs: &[(&[u8], &[u8])]) -> Result {
    for (name, value) in xattrs {
        check(name, value)?;
    }
    check_limits(xattrs.iter().copied(), true)
}

pub(super) fn load<M: Media, P: Platform>(
    device: &Reader<M, P>,
    state: &InodeState,
) -> Result<(Blob, P::Slice<u8>)> {
    let stored = blob::at(device, state.inode.xattrs)?;
    let mut bytes = P::slice(stored.len as usize, || Ok(0))?;
    blob::load(device, stored, &mut bytes)?;
    match Xattrs(&bytes).is_well_formed() {
        true => Ok((stored, bytes)),
        false => Err(Damage::Blob.at(stored.at)),
    }
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Shows `look` a copy of all the inode's attributes, with no lock held.
    pub fn with_xattrs<T>(
        &self,
        handle: &Handle<P>,
        look: impl FnOnce(Xattrs<'_>) -> T,
    ) -> Result<T> {
        self.begin_read()?;
        let (_, bytes) = load(self.latest.reader(), &handle.inode.read())?;
        Ok(look(Xattrs(&bytes)))
    }

    /// Sets the attribute `name`, or with no value removes it, and in the same instant lets `change`
    /// change the inode's other attributes.
    pub fn set_xattr(
        &self,
        handle: &Handle<P>,
        name: &[u8],
        value: Option<&[u8]>,
        mode: XattrMode,
        change: impl Fn(&mut Attrs),
    ) -> Result {
        self.begin_change()?;
        check(name, value.unwrap_or_default())?;
        let latest = &self.latest;
        allocating(self, || {
            let mut locked = Locked::new(&handle.inode);
            let (old, bytes) = load(latest.reader(), &locked)?;
            let exists = Xattrs(&bytes).any(|(other, _)| other == name);
            let mut edit = match mode {
                XattrMode::Create if exists => return Err(Error::Exists.into()),
                XattrMode::Replace if !exists => return Err(Error::NoAttribute.into()),
                _ if !exists && value.is_none() => latest.edit(&mut locked)?,
                _ => {
                    let others = Xattrs(&bytes).filter(|(other, _)| *other != name);
                    let all = others.chain(value.map(|value| (name, value)));
                    // No batch would help, so this is no reason to wait for space.
                    if let Err(error) = check_limits(all.clone(), !exists) {
                        return Ok(Err(error));
                    }
                    replace_xattrs(latest, &mut locked, old, all)?
                }
            };
            change(edit.attrs());
            Ok(Ok(()))
        })?
    }
}
