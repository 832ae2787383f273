// SPDX-License-Identifier: GPL-2.0

//! Extended attributes. An inode's are one blob, which each change replaces by a copy, so that
//! they change atomically with the twin.

use core::sync::atomic::Ordering;

use crate::format::blob::{put_xattr, Xattrs, XATTR_HEADER};
use crate::lease::{Blob, Lease};
use crate::node::State;
use crate::platform::RwLock;
use crate::queue::Record;
use crate::space::Need;
use crate::{
    blob, Attrs, Damage, Error, Handle, Media, Platform, Result, Volume, MAX_NAME, MAX_XATTR_LIST,
    MAX_XATTR_TOTAL, MAX_XATTR_VALUE,
};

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

/// The bytes that a set takes in a blob.
#[inline]
fn stored_len<'a>(xattrs: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> usize {
    // With `sum`, the symbol's name would be too long for objtool.
    let mut len = 0;
    for (name, value) in xattrs {
        len += XATTR_HEADER + name.len() + value.len();
    }
    len
}

/// Checks that a blob can hold a set and, if it has a new name, that one listing can.
#[inline]
fn check_limits<'a>(
    xattrs: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
    has_new_name: bool,
) -> Result {
    let listed: usize = xattrs.clone().map(|(name, _)| name.len() + 1).sum();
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

impl<M: Media, P: Platform> Volume<M, P> {
    /// Stores a set of attributes that is to take the place of one of `old_len` bytes.
    pub(super) fn lease_xattrs<'a>(
        &self,
        xattrs: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
        old_len: u32,
    ) -> Result<Lease<'_, M, P, Blob>> {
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
        self.lease_blob(&bytes, need)
    }

    fn load_xattrs(&self, state: &State) -> Result<(Blob, P::Slice<u8>)> {
        let stored = blob::at(&self.device, state.inode.xattrs)?;
        let mut bytes = P::slice(stored.len as usize, || Ok(0))?;
        blob::load(&self.device, stored, &mut bytes)?;
        match Xattrs(&bytes).is_well_formed() {
            true => Ok((stored, bytes)),
            false => Err(Damage::Blob.at(stored.at)),
        }
    }

    /// Shows `look` a copy of all the inode's attributes, with no lock held.
    pub fn with_xattrs<T>(
        &self,
        inode: &Handle<P>,
        look: impl FnOnce(Xattrs<'_>) -> T,
    ) -> Result<T> {
        let (_, bytes) = self.load_xattrs(&inode.node.state.read())?;
        Ok(look(Xattrs(&bytes)))
    }

    /// Sets the attribute `name`, or with no value removes it, and in the same instant lets `edit`
    /// change the inode's other attributes.
    pub fn set_xattr(
        &self,
        inode: &Handle<P>,
        name: &[u8],
        value: Option<&[u8]>,
        mode: XattrMode,
        edit: impl Fn(&mut Attrs),
    ) -> Result {
        check(name, value.unwrap_or_default())?;
        let node = &inode.node;
        self.allocating(|| {
            let mut state = node.state.write(0);
            let (old, bytes) = self.load_xattrs(&state)?;
            let exists = Xattrs(&bytes).any(|(other, _)| other == name);
            match mode {
                XattrMode::Create if exists => return Err(Error::Exists.into()),
                XattrMode::Replace if !exists => return Err(Error::NoAttribute.into()),
                _ => {}
            }
            if exists || value.is_some() {
                let others = Xattrs(&bytes).filter(|(other, _)| *other != name);
                let all = others.chain(value.map(|value| (name, value)));
                // No batch would help, so this is no reason to wait for space.
                if let Err(error) = check_limits(all.clone(), !exists) {
                    return Ok(Err(error));
                }
                let new = self.lease_xattrs(all, old.len)?;
                let mut entry = self.enter(false)?;
                entry.join(node, &mut state);
                let new = new.keep();
                entry.push(Record::AddBlob(new));
                entry.push(Record::RemoveBlob(old));
                state.inode.xattrs = new.at;
                node.xattr_bytes.store(new.len, Ordering::Relaxed);
            } else {
                self.touch(node, &mut state)?;
            }
            edit(&mut state.inode.attrs);
            Ok(Ok(()))
        })?
    }
}
