// SPDX-License-Identifier: GPL-2.0

//! Extended attributes.

use super::context::Calls;
use super::ration::allocating;
use crate::base::{Attrs, Error, Media, Offset, Platform, Result};
use crate::base::{MAX_NAME, MAX_XATTR_LIST, MAX_XATTR_TOTAL, MAX_XATTR_VALUE};
use crate::format::xattrs::Xattrs;
use crate::latest::{replace_xattrs, Edit, Handle, Locked, Totals};
use crate::structures::xattrs::{self, Part};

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

/// Checks that an inode can hold so much and, if there is a new name, that one listing can.
#[inline]
fn check_limits(totals: Totals, has_new_name: bool) -> Result {
    let fits =
        totals.stored <= MAX_XATTR_TOTAL && !(has_new_name && totals.listed > MAX_XATTR_LIST);
    fits.then_some(()).ok_or(Error::NoSpace)
}

/// Whether `change` leaves all of `attrs` but the ctime as it is.
fn only_stamps(change: &dyn Fn(&mut Attrs), attrs: Attrs) -> bool {
    let mut changed = attrs;
    change(&mut changed);
    changed.ctime = attrs.ctime;
    changed == attrs
}

#[inline]
pub(super) fn check_all(xattrs: &[(&[u8], &[u8])]) -> Result {
    for (name, value) in xattrs {
        check(name, value)?;
    }
    check_limits(Totals::of(xattrs.iter().copied()), true)
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Shows `look` a copy of all the inode's attributes, with no lock held.
    pub fn with_xattrs<T>(
        &self,
        handle: &Handle<P>,
        look: impl FnOnce(Xattrs<'_>) -> T,
    ) -> Result<T> {
        self.begin_read()?;
        let state = handle.inode.read();
        let bytes = xattrs::all(self.latest.reader(), state.inode.xattrs)?;
        drop(state);
        Ok(look(Xattrs(&bytes)))
    }

    /// Where the inode's attributes start, and how many bytes they take.
    pub fn xattr_extent(&self, handle: &Handle<P>) -> (Offset, u32) {
        let state = handle.inode.read();
        (state.inode.xattrs, handle.inode.stat(&state).xattr_bytes)
    }

    /// Shows `look` a copy of the value of the attribute `name`, if there is one, with no lock held.
    pub fn with_xattr<T>(
        &self,
        handle: &Handle<P>,
        name: &[u8],
        look: impl FnOnce(Option<&[u8]>) -> T,
    ) -> Result<T> {
        self.begin_read()?;
        let state = handle.inode.read();
        let part = Part::read(self.latest.reader(), state.inode.xattrs, name)?;
        drop(state);
        Ok(look(part.xattrs().value_of(name)))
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
        self.put_xattr(handle, (name, value), mode, &change, false)
            .map(drop)
    }

    /// The same, but as on ext4 it does nothing if the attribute is like that already and `change` moves only the
    /// ctime. Tells whether it has done anything.
    pub fn update_xattr(
        &self,
        handle: &Handle<P>,
        name: &[u8],
        value: Option<&[u8]>,
        mode: XattrMode,
        change: impl Fn(&mut Attrs),
    ) -> Result<bool> {
        self.put_xattr(handle, (name, value), mode, &change, true)
    }

    fn put_xattr(
        &self,
        handle: &Handle<P>,
        (name, value): (&[u8], Option<&[u8]>),
        mode: XattrMode,
        change: &dyn Fn(&mut Attrs),
        may_skip: bool,
    ) -> Result<bool> {
        self.begin_change()?;
        check(name, value.unwrap_or_default())?;
        let latest = &self.latest;
        self.give_coffer(handle, &change)?;
        allocating(self, || {
            let mut locked = Locked::new(&handle.inode);
            let part = Part::read(latest.reader(), locked.inode.xattrs, name)?;
            let old = part.xattrs().value_of(name);
            let exists = old.is_some();
            let _grant = latest.grant_transfer(&locked, None, change)?;
            let finish = |edit: &mut Edit<'_, P>| change(edit.attrs());
            match mode {
                XattrMode::Create if exists => return Err(Error::Exists.into()),
                XattrMode::Replace if !exists => return Err(Error::NoAttribute.into()),
                _ if may_skip && old == value && only_stamps(change, locked.inode.attrs) => {
                    return Ok(Ok(false))
                }
                _ if !exists && value.is_none() => latest.edit(&mut locked, finish)?,
                _ => {
                    let others = part.xattrs().filter(|(other, _)| *other != name);
                    let all = others.chain(value.map(|value| (name, value)));
                    let totals = Totals::after(&part, all.clone());
                    // No batch would help, so this is no reason to wait for space.
                    if let Err(error) = check_limits(totals, !exists) {
                        return Ok(Err(error));
                    }
                    replace_xattrs(latest, &mut locked, &part, all, totals, finish)?
                }
            }
            Ok(Ok(true))
        })?
    }
}
