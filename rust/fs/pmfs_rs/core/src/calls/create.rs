// SPDX-License-Identifier: GPL-2.0

//! Makes inodes.

use super::context::Calls;
use super::link::vacancy;
use super::ration::allocating;
use super::xattr;
use crate::base::{Error, Kind, Media, NewInode, Platform, Result, MAX_TARGET};
use crate::latest::{table, Draft, Handle, InodeRef, Locked, Number, PlannedSplice};
use crate::space::Need;
use crate::structures::directory::Search;
use crate::structures::name::Name;

/// Where a name would go in a directory, at one version of that.
pub struct Opening<'a, P: Platform> {
    dir: &'a InodeRef<P>,
    name: Name<'a>,
    place: Search,
    version: u64,
}

fn check(new: &NewInode<'_>) -> Result {
    match new.kind {
        Kind::Symlink if new.target.len() > MAX_TARGET => Err(Error::NameTooLong),
        Kind::Symlink if new.target.is_empty() || new.target.contains(&0) => Err(Error::Invalid),
        _ => xattr::check_all(new.xattrs),
    }
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Begins to make an inode, for a caller that must know its number beforehand. This is where
    /// the mount's condition is checked.
    #[inline]
    pub fn number(&self) -> Result<Number<'_, M, P>> {
        self.begin_change()?;
        allocating(self, || Ok(Number::take(&self.latest)?))
    }

    /// Makes an inode of any kind, and names it `name` in `dir`.
    pub fn create(&self, dir: &Handle<P>, name: &[u8], new: &NewInode<'_>) -> Result<Handle<P>> {
        self.create_as(self.number()?, dir, name, new)
    }

    /// Like [`create`](Self::create), with a number that was set aside.
    pub fn create_as(
        &self,
        number: Number<'_, M, P>,
        dir: &Handle<P>,
        name: &[u8],
        new: &NewInode<'_>,
    ) -> Result<Handle<P>> {
        let parent = dir.directory()?;
        let name = Name::new::<P>(self.latest.reader().superblock(), name)?;
        self.create_named(number, (parent, name), None, new)
    }

    /// Where `name` would go in `dir`, if a look that does not wait shows that it is absent.
    #[inline]
    pub fn opening<'a>(&self, dir: &'a Handle<P>, name: &'a [u8]) -> Option<Opening<'a, P>> {
        let (dir, device) = (dir.directory().ok()?, self.latest.reader());
        let name = Name::new::<P>(device.superblock(), name).ok()?;
        let version = dir.version();
        let place = dir.unlocked_list(device).search_to_insert(name).ok()?;
        (matches!(place, Search::Absent { .. }) && dir.unchanged(version)).then_some(Opening {
            dir,
            name,
            place,
            version,
        })
    }

    /// Like [`create_as`](Self::create_as). It searches again only if the directory has changed.
    pub fn create_in(
        &self,
        number: Number<'_, M, P>,
        opening: &Opening<'_, P>,
        new: &NewInode<'_>,
    ) -> Result<Handle<P>> {
        self.create_named(number, (opening.dir, opening.name), Some(opening), new)
    }

    #[inline(always)]
    fn create_named(
        &self,
        number: Number<'_, M, P>,
        (parent, name): (&InodeRef<P>, Name<'_>),
        opening: Option<&Opening<'_, P>>,
        new: &NewInode<'_>,
    ) -> Result<Handle<P>> {
        let (latest, now) = (&self.latest, new.attrs.ctime);
        check(new)?;
        let made = allocating(self, || {
            let mut dir = Locked::new(parent);
            table::keep_up(latest, &mut dir)?;
            let list = dir.list(latest.reader());
            let place = match opening.filter(|it| it.version == parent.version() && dir.links != 0)
            {
                Some(opening) => dir.check_room(new.kind).map(|()| (name, opening.place))?,
                None => vacancy(&dir, &list, name, new.kind)?,
            };
            let mut draft = Draft::new(latest);
            let inode = draft.prepare(&number, new)?;
            let splice =
                PlannedSplice::entry(latest, &list, place, (inode.ino, new.kind), Need::Growth)?;

            let mut file = Draft::<M, P>::lock(&inode);
            let mut grants = [None, None];
            if self.has_quotas() {
                latest.grant_birth(&file, Some(&dir), &mut grants)?;
            }
            let changing = parent.changing();
            draft.bear_with((&mut file, &mut dir), |transaction, file, dir| {
                file.gain_name(parent.ino, now);
                splice.make(latest, transaction, dir, &changing);
                dir.gain_entry(new.kind, now);
            })?;
            drop(file);
            grants.fill_with(|| None);
            table::grow(latest, &mut dir, &changing);
            Ok(Handle::new(inode))
        })?;
        number.keep();
        Ok(made)
    }

    /// Makes an inode with no name, which [`link`](Self::link) can give it. Not a directory.
    pub fn create_unnamed(&self, new: &NewInode<'_>) -> Result<Handle<P>> {
        self.create_unnamed_as(self.number()?, new)
    }

    /// Like [`create_unnamed`](Self::create_unnamed), with a number that was set aside.
    pub fn create_unnamed_as(
        &self,
        number: Number<'_, M, P>,
        new: &NewInode<'_>,
    ) -> Result<Handle<P>> {
        if new.kind == Kind::Directory {
            return Err(Error::IsDirectory);
        }
        check(new)?;
        self.bear_unnamed(number, new, true)
    }

    /// Makes an empty file for the volume's own use, which will never have a name and counts for no quota.
    pub(crate) fn create_uncharged(&self) -> Result<Handle<P>> {
        self.bear_unnamed(self.number()?, &NewInode::default(), false)
    }

    fn bear_unnamed(
        &self,
        number: Number<'_, M, P>,
        new: &NewInode<'_>,
        is_charged: bool,
    ) -> Result<Handle<P>> {
        let made = allocating(self, || {
            let mut draft = Draft::new(&self.latest);
            let inode = draft.prepare(&number, new)?;
            let mut locked = Locked::new(&inode);
            let mut grants = [None, None];
            if is_charged && self.has_quotas() {
                self.latest.grant_birth(&locked, None, &mut grants)?;
            }
            draft.bear(&mut locked, is_charged)?;
            Ok(Handle::new(inode.clone()))
        })?;
        number.keep();
        Ok(made)
    }
}
