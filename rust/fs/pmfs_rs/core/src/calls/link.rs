// SPDX-License-Identifier: GPL-2.0

//! Adds and removes names of inodes that exist.

use super::context::Calls;
use super::lookup::sight;
use super::ration::allocating;
use super::retry::retry;
use crate::base::{Error, Kind, Media, Platform, Result, Stat, Time, MAX_LINKS};
use crate::device::Reader;
use crate::latest::{
    abandon, table, Handle, InodeState, Locked, PlannedDeath, PlannedSplice, DEATH_RECORDS,
};
use crate::space::Need;
use crate::structures::directory::{List, Search};
use crate::structures::name::Name;

/// Where `name`, for something of `kind`, can go in a locked directory.
#[inline]
pub(super) fn vacancy<'n, M: Media, P: Platform>(
    dir: &InodeState,
    list: &List<'_, Reader<M, P>>,
    name: Name<'n>,
    kind: Kind,
) -> Result<(Name<'n>, Search)> {
    if dir.links == 0 {
        return Err(Error::NotFound);
    }
    match list.search_to_insert(name)? {
        Search::Found(_) => Err(Error::Exists),
        absent => dir.check_room(kind).map(|()| (name, absent)),
    }
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Names `file`, which is not a directory, `name` in `dir`.
    pub fn link(&self, dir: &Handle<P>, name: &[u8], file: &Handle<P>, now: Time) -> Result {
        self.begin_change()?;
        let (latest, parent, inode) = (&self.latest, dir.directory()?, &file.inode);
        let name = Name::new::<P>(latest.reader().superblock(), name)?;
        if inode.kind == Kind::Directory {
            return Err(Error::IsDirectory);
        }
        allocating(self, || {
            let (mut dir, mut file) = Locked::pair(parent, inode).ok_or(Error::Invalid)?;
            table::keep_up(latest, &mut dir)?;
            let list = dir.list(latest.reader());
            let place = vacancy(&dir, &list, name, inode.kind)?;
            if file.links >= MAX_LINKS {
                return Err(Error::TooManyLinks.into());
            }
            let splice =
                PlannedSplice::entry(latest, &list, place, (inode.ino, inode.kind), Need::Growth)?;

            let grant = latest.grant_name(&dir)?;
            let changing = parent.changing();
            latest.change_both::<1, _>((&mut dir, &mut file), |transaction, dir, file| {
                file.gain_name(parent.ino, now);
                splice.make(latest, transaction, dir, &changing);
                dir.gain_entry(inode.kind, now);
            })?;
            drop(grant);
            table::grow(latest, &mut dir, &changing);
            Ok(())
        })
    }

    /// Removes `name`, which names `file`, from `dir`. A directory must be empty. The inode lives
    /// on until its last handle is released. This needs no space and no memory.
    pub fn unlink(&self, dir: &Handle<P>, name: &[u8], file: &Handle<P>, now: Time) -> Result {
        self.begin_change()?;
        let (latest, parent, inode) = (&self.latest, dir.directory()?, &file.inode);
        let name = Name::sought::<P>(latest.reader().superblock(), name)?;
        retry(self, || {
            let (mut dir, mut file) = Locked::pair(parent, inode).ok_or(Error::NotFound)?;
            let list = dir.list(latest.reader());
            let splice = PlannedSplice::removal(&list, name, list.expect(name, inode.ino)?)?;
            file.check_removable(inode.ino)?;

            let changing = parent.changing();
            latest.change_both::<1, _>((&mut dir, &mut file), |transaction, dir, file| {
                file.lose_name(now);
                splice.make(latest, transaction, dir, &changing);
                dir.lose_entry(inode.kind, now);
            })?;
            table::shrink(latest, &mut dir, &changing);
            Ok(())
        })
    }

    /// Removes `name` from `dir`, and with its last name the inode, as a lookup, an [`unlink`](Self::unlink) and
    /// a release would. It gives [`Error::WouldBlock`] if the inode has a handle, or unless `allows` does.
    #[inline(always)]
    pub fn unlink_unused(
        &self,
        dir: &Handle<P>,
        name: &[u8],
        now: Time,
        mut allows: impl FnMut(&Stat) -> bool,
    ) -> Result {
        self.begin_change()?;
        let (latest, parent) = (&self.latest, dir.directory()?);
        let name = Name::sought::<P>(latest.reader().superblock(), name)?;
        let (inode, sighting) = sight(latest, parent, name)?;
        let outcome = retry(self, || {
            let (mut dir, mut file) = Locked::pair(parent, &inode).ok_or(Error::NotFound)?;
            let list = dir.list(latest.reader());
            let found = sighting.confirm(parent, &list, name, &inode)?;
            if !allows(&inode.stat(&file)) {
                return Err(Error::WouldBlock.into());
            }
            let splice = PlannedSplice::removal(&list, name, found)?;
            file.check_removable(inode.ino)?;
            let death = if file.links == 1 {
                PlannedDeath::of(latest, &file)?
            } else {
                None
            };

            let changing = parent.changing();
            latest.change_both::<{ DEATH_RECORDS + 1 }, _>(
                (&mut dir, &mut file),
                |transaction, dir, file| {
                    file.lose_name(now);
                    splice.make(latest, transaction, dir, &changing);
                    dir.lose_entry(inode.kind, now);
                    if let Some(death) = death {
                        death.make(latest, transaction, file);
                    }
                },
            )?;
            table::shrink(latest, &mut dir, &changing);
            if file.links == 0 && !inode.is_dead() {
                abandon(latest, &file);
            }
            Ok(())
        });
        latest.inodes.unpin(&inode);
        outcome
    }
}
