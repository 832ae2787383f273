// SPDX-License-Identifier: GPL-2.0

//! Attributes, extended ones and ACLs among them.

use pmfs_core::coffer::is_kept_xattr;
use pmfs_core::{Attrs, Error::NoAttribute, Kind, Media, Platform, Stat, Time, XattrMode};

use crate::acl;
use crate::error::{Error, Result};
use crate::files::{now, Caller, Open, PROTECTED};

/// Only root sees these listed.
const TRUSTED: &[u8] = b"trusted.";
const NAMESPACES: [&[u8]; 3] = [b"user.", b"security.", TRUSTED];

/// What `chmod`, `chown`, `truncate` or `utimensat` sets.
#[derive(Clone, Copy, Debug, Default)]
pub struct Change {
    /// The low twelve bits of the mode.
    pub permissions: Option<u16>,
    /// The owner.
    pub uid: Option<u32>,
    /// The group.
    pub gid: Option<u32>,
    /// A file's size.
    pub size: Option<u64>,
    /// The last access.
    pub atime: Option<Time>,
    /// The last change of the contents. A new size sets it to now otherwise.
    pub mtime: Option<Time>,
}

impl Change {
    fn apply(&self, attrs: &mut Attrs, now: Time) {
        attrs.permissions = self.permissions.unwrap_or(attrs.permissions);
        attrs.uid = self.uid.unwrap_or(attrs.uid);
        attrs.gid = self.gid.unwrap_or(attrs.gid);
        attrs.atime = self.atime.unwrap_or(attrs.atime);
        attrs.mtime = self
            .mtime
            .or(self.size.and(Some(now)))
            .unwrap_or(attrs.mtime);
        attrs.ctime = now;
    }
}

fn check_name(name: &[u8]) -> Result {
    match NAMESPACES
        .iter()
        .find_map(|&prefix| name.strip_prefix(prefix))
    {
        Some([]) => Err(pmfs_core::Error::Invalid.into()),
        None if name != acl::ACCESS && name != acl::DEFAULT => Err(Error::Unsupported),
        _ => Ok(()),
    }
}

/// The names, each ended by a NUL.
pub(crate) fn listing<'n>(names: impl Iterator<Item = &'n [u8]>) -> Vec<u8> {
    let ended = names.flat_map(|name| [name, b"\0"]);
    ended.flatten().copied().collect()
}

impl<M: Media, P: Platform> Open<'_, M, P> {
    fn can_have(&self, name: &[u8]) -> bool {
        self.within.is_none() || is_kept_xattr(name)
    }

    /// Makes `change`. An access ACL follows the mode.
    pub fn change(&self, change: &Change) -> Result {
        let (stat, now) = (self.unless(PROTECTED)?, now());
        let apply = |attrs: &mut Attrs| change.apply(attrs, now);
        if let Some(within) = self.within {
            within.boundary.check_change(apply)?;
        }
        if let Some(size) = change.size {
            self.volume().set_size(self, size, apply)?;
        }
        let acl = change
            .permissions
            .map(|_| self.stored_xattr(&stat, acl::ACCESS))
            .transpose()?;
        if let Some((mut acl, permissions)) = acl.flatten().zip(change.permissions) {
            acl::follow_mode(&mut acl, permissions);
            self.volume()
                .set_xattr(self, acl::ACCESS, Some(&acl), XattrMode::Any, apply)?;
        } else if change.size.is_none() {
            self.volume().set_attrs(self, apply)?;
        }
        self.changed(stat.attrs.flags)
    }

    pub(crate) fn stored_xattr(&self, stat: &Stat, name: &[u8]) -> Result<Option<Vec<u8>>> {
        if !stat.has_xattrs || !self.can_have(name) {
            return Ok(None);
        }
        Ok(self
            .volume()
            .with_xattr(self, name, |value| value.map(<[u8]>::to_vec))?)
    }

    /// The value of an extended attribute.
    pub fn xattr(&self, name: &[u8]) -> Result<Vec<u8>> {
        check_name(name)?;
        Ok(self.stored_xattr(&self.stat(), name)?.ok_or(NoAttribute)?)
    }

    /// The names that `caller` may see, each ended by a NUL.
    pub fn xattr_names(&self, caller: Caller) -> Result<Vec<u8>> {
        Ok(self.volume().with_xattrs(self, |all| {
            let names = all.map(|(name, _)| name).filter(|name| self.can_have(name));
            listing(names.filter(|name| caller.uid == 0 || !name.starts_with(TRUSTED)))
        })?)
    }

    /// The name and the value of each.
    pub(crate) fn xattrs(&self) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        Ok(self.volume().with_xattrs(self, |all| {
            let kept = all.filter(|(name, _)| self.can_have(name));
            kept.map(|(name, value)| (name.into(), value.into()))
                .collect()
        })?)
    }

    /// Sets an extended attribute, or with no value removes it. The mode follows an access ACL,
    /// which the caller has found to be well formed.
    pub fn set_xattr(
        &self,
        caller: Caller,
        name: &[u8],
        value: Option<&[u8]>,
        mode: XattrMode,
    ) -> Result {
        check_name(name)?;
        let (stat, now) = (self.unless(PROTECTED)?, now());
        let is_acl = name == acl::ACCESS || name == acl::DEFAULT;
        if is_acl && stat.kind == Kind::Symlink || !self.can_have(name) {
            return Err(Error::Unsupported);
        }
        let (mut value, mut permissions) = (value, None);
        if let Some(acl) = value.filter(|_| name == acl::ACCESS) {
            let permissions = permissions.insert(stat.attrs.permissions);
            if caller.uid != 0 && caller.gid != stat.attrs.gid {
                *permissions &= !acl::SET_GID;
            }
            value = acl::to_mode(&mut acl.to_vec(), permissions).then_some(acl);
        }
        let change = Change {
            permissions,
            ..Change::default()
        };
        let mode = if is_acl { XattrMode::Any } else { mode };
        self.volume()
            .update_xattr(self, name, value, mode, |attrs| change.apply(attrs, now))?;
        self.changed(stat.attrs.flags)
    }
}
