// SPDX-License-Identifier: GPL-2.0

//! The outer volume's part in a [coffer](crate::coffer): the one entry of its directory, and the chunks
//! of its vault.

use super::context::Calls;
use super::link::vacancy;
use super::ration::allocating;
use super::retry::retry;
use crate::base::{
    bytes_in, Attrs, Damage, Error, ExtentKind, Kind, Media, Offset, PageIndex, Platform, Result,
    Run, Time, CHUNK_PAGES,
};
use crate::format::slot::Form;
use crate::latest::{fill, Edit, FileData, Handle, Hole, Locked, PlannedSplice};
use crate::space::Need;
use crate::structures::file_map;
use crate::structures::name::Name;

/// The name of a vault in its coffer's directory.
pub const VAULT_NAME: &[u8] = b"vault";

fn first_page(chunk: u64) -> PageIndex {
    PageIndex(chunk.saturating_mul(CHUNK_PAGES))
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// The vault of the coffer `dir`.
    pub fn vault_of(&self, dir: &Handle<P>) -> Result<Handle<P>> {
        match self.lookup(dir, VAULT_NAME) {
            Ok(vault) if vault.kind() == Kind::File && vault.is_coffer() => return Ok(vault),
            Ok(other) => self.release(&other),
            // Whoever has come by its number holds no lock against its being unmade.
            Err(Error::NotFound) if !dir.is_coffer() => return Err(Error::Stale),
            Err(Error::NotFound) => {}
            Err(error) => return Err(error),
        }
        Err(Damage::Inode.at(dir.ino().offset()))
    }

    /// Makes the empty `dir` a coffer, in the same instant as it gives `vault` its name.
    pub(crate) fn install_vault(&self, dir: &Handle<P>, vault: &Handle<P>, now: Time) -> Result {
        self.begin_change()?;
        let (latest, parent, inode) = (&self.latest, dir.directory()?, vault.file()?);
        let name = Name::new::<P>(latest.reader().superblock(), VAULT_NAME)?;
        allocating(self, || {
            let (mut dir, mut file) = Locked::pair(parent, inode).ok_or(Error::Invalid)?;
            dir.check_removable(parent.ino)?;
            let list = dir.list(latest.reader());
            let place = vacancy(&dir, &list, name, Kind::File)?;
            let splice =
                PlannedSplice::entry(latest, &list, place, (inode.ino, Kind::File), Need::Growth)?;
            let changing = parent.changing();
            latest.change_both::<1, _>((&mut dir, &mut file), |transaction, dir, file| {
                file.gain_name(parent.ino, now);
                splice.make(latest, transaction, dir, &changing);
                dir.gain_entry(Kind::File, now);
                dir.set_coffer(true);
                file.set_coffer(true);
            })
        })
    }

    /// If `inode` is a coffer, gives it and its vault the owner, the group and the project that `change` would.
    #[inline(always)]
    pub(super) fn give_coffer(&self, inode: &Handle<P>, change: &impl Fn(&mut Attrs)) -> Result {
        match inode.is_coffer() {
            true => self.give_with_vault(inode, change),
            false => Ok(()),
        }
    }

    #[cold]
    fn give_with_vault(&self, dir: &Handle<P>, change: &dyn Fn(&mut Attrs)) -> Result {
        let (latest, ids) = (&self.latest, |it: &Attrs| (it.uid, it.gid, it.project));
        let old = self.stat(dir).attrs;
        let mut new = old;
        change(&mut new);
        if ids(&new) == ids(&old)
            || dir.kind() != Kind::Directory
            || latest.reader().superblock().is_nested()
        {
            return Ok(());
        }
        let give = |attrs: &mut Attrs| (attrs.uid, attrs.gid, attrs.project) = ids(&new);
        let vault = self.vault_of(dir)?;
        let given = retry(self, || {
            let (mut dir, mut file) =
                Locked::pair(&dir.inode, &vault.inode).ok_or(Error::Invalid)?;
            let _grant = latest.grant_transfer(&dir, Some(&file), give)?;
            latest.change_both::<0, _>((&mut dir, &mut file), |_, dir, file| {
                give(dir.attrs());
                give(file.attrs());
            })
        });
        self.release(&vault);
        given
    }

    /// Makes the coffer `dir` an empty directory. What it held lives on until `vault` is released.
    pub fn unmake_coffer(&self, dir: &Handle<P>, vault: &Handle<P>, now: Time) -> Result {
        self.begin_change()?;
        let (latest, parent, inode) = (&self.latest, dir.directory()?, vault.file()?);
        let name = Name::sought::<P>(latest.reader().superblock(), VAULT_NAME)?;
        retry(self, || {
            let (mut dir, mut file) = Locked::pair(parent, inode).ok_or(Error::NotFound)?;
            let list = dir.list(latest.reader());
            let splice = PlannedSplice::removal(&list, name, list.expect(name, inode.ino)?)?;
            file.check_named(inode.ino)?;
            let changing = parent.changing();
            latest.change_both::<1, _>((&mut dir, &mut file), |transaction, dir, file| {
                file.lose_name(now);
                splice.make(latest, transaction, dir, &changing);
                dir.lose_entry(Kind::File, now);
                dir.set_coffer(false);
            })
        })
    }

    /// Where `chunk` of a vault lies on the device, unless it is a hole. Anything but a whole chunk of the
    /// device is damage.
    pub fn chunk_of(&self, vault: &Handle<P>, chunk: u64) -> Result<Option<Offset>> {
        let extent = self.longest_extent(vault, first_page(chunk), CHUNK_PAGES)?;
        let is_placed =
            |at: Offset| at.page().in_chunk() == 0 && extent.kind == ExtentKind::Written;
        match extent.pages >= CHUNK_PAGES && extent.at.is_none_or(is_placed) {
            true => Ok(extent.at),
            false => Err(Damage::FileMap.at(vault.ino().offset())),
        }
    }

    /// Gives `visit` the number of each chunk that a vault has, and its place on the device.
    pub fn each_chunk(
        &self,
        vault: &Handle<P>,
        mut visit: impl FnMut(u64, Offset) -> Result,
    ) -> Result {
        let (mut chunk, end) = (0, PageIndex::holding(self.stat(vault).size));
        while first_page(chunk) < end {
            let count = match self.chunk_of(vault, chunk)? {
                Some(at) => visit(chunk, at).map(|()| 1)?,
                None => {
                    self.extent(vault, first_page(chunk), end.since(first_page(chunk)))?
                        .pages
                        / CHUNK_PAGES
                }
            };
            chunk = chunk.saturating_add(count.max(1));
        }
        Ok(())
    }

    /// Makes sure that a vault has `chunk`, also after a power cut, and tells where. A new one holds
    /// zeros.
    pub fn back_chunk(&self, vault: &Handle<P>, chunk: u64) -> Result<Offset> {
        self.begin_change()?;
        let (latest, file, index) = (&self.latest, vault.file()?, first_page(chunk));
        if (index + CHUNK_PAGES).position() > self.stat(vault).size {
            return Err(Error::NoSpace);
        }
        if self.chunk_of(vault, chunk)?.is_none() {
            let take = || match latest
                .allocator(Need::Growth)
                .chunk_pages(file.placement(index, false), CHUNK_PAGES)?
            {
                Some(run) if run.count == CHUNK_PAGES => Ok(run),
                part => latest.space.give_pages(part).and(Err(Error::NoSpace)),
            };
            let zero = |run: Run, _: &mut Edit<'_, P>| {
                FileData::of(latest).zero_new(run).map(|()| run.count)
            };
            allocating(self, || {
                let mut locked = Locked::new(file);
                let spot = file_map::find(latest.reader(), locked.inode.root, index, CHUNK_PAGES)?;
                // Another thread has been quicker.
                if spot.holds.page().is_some() || spot.count < CHUNK_PAGES {
                    return Ok(());
                }
                fill(
                    latest,
                    &mut locked,
                    Hole::new(index, spot, Form::PLAIN)?.whole(),
                    take,
                    zero,
                )
                .map(drop)
            })?;
        }
        self.fsync(vault, true)?;
        self.chunk_of(vault, chunk)?.ok_or(Error::Invalid)
    }

    /// Takes `chunk` from a vault. Nothing may be able to reach its memory.
    pub fn return_chunk(&self, vault: &Handle<P>, chunk: u64) -> Result {
        self.punch(
            vault,
            first_page(chunk).position(),
            bytes_in(CHUNK_PAGES),
            None,
        )
    }
}
