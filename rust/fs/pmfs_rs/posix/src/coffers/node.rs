// SPDX-License-Identifier: GPL-2.0

//! An inode anywhere in a [`Tree`]. Each call is that of [`Open`], in the volume that it concerns.

use std::sync::Arc;

use pmfs_core::coffer::{is_label, Boundary};
use pmfs_core::Error::{CrossesCoffer, NotEmpty};
use pmfs_core::{
    DirEntry, Extent, Handle, Ino, Kind, Media, PageIndex, Platform, Sink, Source, Stat, XattrMode,
};

use super::mounted::{Coffer, Inner, Use};
use super::through::Through;
use super::tree::Tree;
use crate::attrs::listing;
use crate::error::{Error, Result};
use crate::files::{Caller, Files, Open};
use crate::{acl, Allocation, Change, Move, NewFile, Sought};

enum Place<'a, M: Media, P: Platform> {
    /// A coffer's directory too.
    Outer(Open<'a, M, P>),
    Inner(Inner<M, P>),
}

/// Where an inode's contents are. Those of a coffer's directory are the nested root's.
enum Contents<'n, 'a, M: Media, P: Platform> {
    Outer(&'n Open<'a, M, P>),
    Inner(Arc<Coffer<M, P>>, Ino),
}

/// An open inode, which is released when it is dropped.
pub struct Node<'a, M: Media, P: Platform> {
    tree: &'a Tree<M, P>,
    place: Place<'a, M, P>,
}

enum Hold<M: Media, P: Platform> {
    Outer(Arc<Files<M, P>>, Handle<P>),
    Inner { _inode: Inner<M, P> },
}

/// Keeps an inode that has lost its last name.
pub struct Kept<M: Media, P: Platform> {
    /// Its number.
    pub ino: Ino,
    hold: Hold<M, P>,
}

impl<M: Media, P: Platform> Drop for Kept<M, P> {
    fn drop(&mut self) {
        if let Hold::Outer(files, handle) = &self.hold {
            files.volume.release(handle);
        }
    }
}

/// Gives `keep` the inode of `stat` if it has no name left.
fn offer<M: Media, P: Platform>(
    stat: Stat,
    hold: impl FnOnce() -> Result<Hold<M, P>>,
    keep: impl FnOnce(Kept<M, P>),
) {
    if let Some(Ok(hold)) = (stat.nlink == 0).then(hold) {
        let ino = stat.ino;
        keep(Kept { ino, hold });
    }
}

/// Runs one call on the contents, whichever volume has them.
macro_rules! on_contents {
    ($node:expr, $how:expr, |$file:ident| $call:expr) => {
        match $node.contents()? {
            Contents::Outer($file) => $call,
            Contents::Inner(coffer, ino) => coffer.with(ino, $how, |$file| $call),
        }
    };
}

impl<'a, M: Media, P: Platform> Node<'a, M, P> {
    pub(super) fn outer(tree: &'a Tree<M, P>, file: Open<'a, M, P>) -> Self {
        let place = Place::Outer(file);
        Self { tree, place }
    }

    pub(super) fn inner(tree: &'a Tree<M, P>, file: Inner<M, P>) -> Self {
        let place = Place::Inner(file);
        Self { tree, place }
    }

    /// The tree that it is in.
    pub fn tree(&self) -> &'a Tree<M, P> {
        self.tree
    }

    /// Whether it is a coffer's directory. The mark means nothing on anything else.
    #[inline]
    fn is_coffer(&self) -> bool {
        matches!(&self.place, Place::Outer(dir)
            if dir.is_coffer() && dir.kind() == Kind::Directory && dir.ino() != self.tree.root)
    }

    #[inline]
    fn contents(&self) -> Result<Contents<'_, 'a, M, P>> {
        Ok(match &self.place {
            Place::Outer(dir) if self.is_coffer() => {
                let coffer = self.tree.coffer(dir)?;
                let root = coffer.root;
                Contents::Inner(coffer, root)
            }
            Place::Outer(file) => Contents::Outer(file),
            Place::Inner(file) => Contents::Inner(file.coffer.clone(), file.handle.ino()),
        })
    }

    /// If it is a coffer's directory, the [`Boundary::number`] of what lies in it.
    pub fn coffer_number(&self) -> Option<u64> {
        match self.contents() {
            Ok(Contents::Inner(coffer, _)) if self.is_coffer() => Some(coffer.number),
            _ => None,
        }
    }

    fn offer_outer(&self, file: &Open<'_, M, P>, keep: impl FnOnce(Kept<M, P>)) {
        let outer = &self.tree.outer;
        let hold = || {
            Ok(Hold::Outer(
                outer.clone(),
                outer.volume.open(file.ino(), None)?,
            ))
        };
        offer(file.stat(), hold, keep);
    }

    /// Its number, as users see it.
    pub fn ino(&self) -> Ino {
        match &self.place {
            Place::Outer(file) => file.ino(),
            Place::Inner(file) => Boundary::shown_ino(file.coffer.number, file.handle.ino()),
        }
    }

    /// Its type.
    pub fn kind(&self) -> Kind {
        match &self.place {
            Place::Outer(file) => file.kind(),
            Place::Inner(file) => file.handle.kind(),
        }
    }

    /// The inode as users see it. A coffer that cannot be mounted shows its directory, and fails when it
    /// is entered.
    pub fn stat(&self) -> Stat {
        match &self.place {
            Place::Outer(dir) if self.is_coffer() => {
                let shown = || on_contents!(self, Use::Look, |root| Ok(root.stat()));
                shown().unwrap_or_else(|_: Error| dir.stat())
            }
            Place::Outer(file) => file.stat(),
            Place::Inner(file) => file.stat(),
        }
    }

    /// The project whose limits `df` shows here. Within a coffer it is that of its directory.
    pub fn shown_project(&self) -> Option<u32> {
        let stat = match &self.place {
            Place::Outer(file) => file.stat(),
            Place::Inner(file) => self.tree.outer.volume.stat(&file.coffer.dir),
        };
        stat.attrs.inherited_project()
    }

    /// See [`Open::child`].
    pub fn child(&self, name: &[u8]) -> Result<Self> {
        Ok(match self.contents()? {
            Contents::Outer(dir) => Self::outer(self.tree, dir.child(name)?),
            Contents::Inner(coffer, ino) => Self::inner(
                self.tree,
                coffer.with(ino, Use::Look, |dir| coffer.hold(&*dir.child(name)?))?,
            ),
        })
    }

    /// See [`Open::list`].
    pub fn list(&self, from: u64, emit: impl FnMut(DirEntry<'_>) -> bool) -> Result {
        on_contents!(self, Use::Read, |dir| dir.list(from, emit))
    }

    /// See [`Open::make`].
    pub fn make(&self, name: &[u8], new: &NewFile<'_>) -> Result<Self> {
        Ok(match self.contents()? {
            Contents::Outer(dir) => Self::outer(self.tree, dir.make(name, new)?),
            Contents::Inner(coffer, ino) => Self::inner(
                self.tree,
                coffer.with(ino, Use::Change, |dir| coffer.hold(&*dir.make(name, new)?))?,
            ),
        })
    }

    /// See [`Open::link`].
    pub fn link(&self, name: &[u8], file: &Self) -> Result {
        match (self.contents()?, &file.place) {
            (Contents::Outer(dir), Place::Outer(file)) => dir.link(name, file),
            (Contents::Inner(coffer, ino), Place::Inner(file))
                if Arc::ptr_eq(&coffer, &file.coffer) =>
            {
                coffer.with(ino, Use::Change, |dir| {
                    dir.link(name, &dir.neighbour(file.handle.ino())?)
                })
            }
            _ => Err(CrossesCoffer.into()),
        }
    }

    /// See [`Open::remove`]. The caller keeps others from adding names to a coffer that it removes.
    pub fn remove(&self, name: &[u8], is_directory: bool, keep: impl Fn(Kept<M, P>)) -> Result {
        match self.contents()? {
            Contents::Outer(dir) => {
                let remove = || dir.remove(name, is_directory, |it| self.offer_outer(it, &keep));
                match remove() {
                    // Its vault is in the way.
                    Err(Error::Core(NotEmpty)) if self.unmake(name)? => remove(),
                    outcome => outcome,
                }
            }
            Contents::Inner(coffer, ino) => coffer.with(ino, Use::Change, |dir| {
                dir.remove(name, is_directory, |file| {
                    let hold = || coffer.hold(file).map(|_inode| Hold::Inner { _inode });
                    offer(file.stat(), hold, keep);
                })
            }),
        }
    }

    /// Makes `name` an ordinary directory, if it is a coffer. Tells whether it was.
    fn unmake(&self, name: &[u8]) -> Result<bool> {
        match self.child(name)?.contents()? {
            Contents::Inner(coffer, _) => coffer.unmake()?,
            Contents::Outer(_) => return Ok(false),
        }
        self.tree.sweep();
        Ok(true)
    }

    /// See [`Open::rename`].
    pub fn rename(
        &self,
        from_name: &[u8],
        (to_dir, to_name): (&Self, &[u8]),
        how: Move,
        keep: impl FnOnce(Kept<M, P>),
    ) -> Result {
        match (self.contents()?, to_dir.contents()?) {
            (Contents::Outer(from), Contents::Outer(to)) => {
                from.rename(from_name, (to, to_name), how, |file| {
                    self.offer_outer(file, keep)
                })
            }
            (Contents::Inner(coffer, from), Contents::Inner(other, to))
                if Arc::ptr_eq(&coffer, &other) =>
            {
                coffer.with(from, Use::Change, |from| {
                    from.rename(from_name, (&from.neighbour(to)?, to_name), how, |file| {
                        let hold = || coffer.hold(file).map(|_inode| Hold::Inner { _inode });
                        offer(file.stat(), hold, keep);
                    })
                })
            }
            _ => Err(CrossesCoffer.into()),
        }
    }

    /// See [`Open::change`]. A new owner of a coffer's directory is that of all in it.
    pub fn change(&self, change: &Change) -> Result {
        let mut change = *change;
        if let (Place::Outer(dir), true) = (&self.place, self.is_coffer()) {
            let times = Change {
                atime: change.atime.take(),
                mtime: change.mtime.take(),
                ..Change::default()
            };
            dir.change(&change)?;
            if times.atime.or(times.mtime).is_none() {
                return Ok(());
            }
            change = times;
        }
        on_contents!(self, Use::Change, |file| file.change(&change))
    }

    /// See [`Open::xattr`].
    pub fn xattr(&self, name: &[u8]) -> Result<Vec<u8>> {
        match &self.place {
            Place::Outer(file) => file.xattr(name),
            Place::Inner(Inner { coffer, .. }) if is_label(name) => {
                coffer.outer().open(coffer.dir.ino())?.xattr(name)
            }
            Place::Inner(_) => on_contents!(self, Use::Look, |file| file.xattr(name)),
        }
    }

    /// The name and the value of each extended attribute.
    pub fn xattrs(&self) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        match &self.place {
            Place::Outer(file) => file.xattrs(),
            Place::Inner(Inner { coffer, handle }) => {
                let mut all = coffer.outer().open(coffer.dir.ino())?.xattrs()?;
                all.retain(|(name, _)| is_label(name));
                all.extend(coffer.with(handle.ino(), Use::Look, |file| file.xattrs())?);
                Ok(all)
            }
        }
    }

    /// See [`Open::xattr_names`].
    pub fn xattr_names(&self, caller: Caller) -> Result<Vec<u8>> {
        match &self.place {
            Place::Outer(file) => file.xattr_names(caller),
            Place::Inner(_) => Ok(listing(self.xattrs()?.iter().map(|(name, _)| &name[..]))),
        }
    }

    /// See [`Open::set_xattr`].
    pub fn set_xattr(
        &self,
        caller: Caller,
        name: &[u8],
        value: Option<&[u8]>,
        mode: XattrMode,
    ) -> Result {
        match &self.place {
            Place::Outer(_) if self.is_coffer() && name == acl::DEFAULT && value.is_some() => {
                Err(Error::Unsupported)
            }
            Place::Outer(file) => file.set_xattr(caller, name, value, mode),
            Place::Inner(Inner { coffer, handle }) => {
                coffer.with(handle.ino(), Use::Change, |file| {
                    file.set_xattr(caller, name, value, mode)
                })
            }
        }
    }

    /// See [`Open::read`].
    pub fn read(&self, pos: u64, len: usize, buffer: &mut impl Sink<M>) -> Result<usize> {
        let outer = &self.tree.outer.volume;
        match self.contents()? {
            Contents::Outer(file) => file.read(pos, len, buffer),
            Contents::Inner(coffer, ino) => coffer.with(ino, Use::Read, |file| {
                file.read(pos, len, &mut Through { outer, buffer })
            }),
        }
    }

    /// See [`Open::write`].
    pub fn write(&self, pos: u64, len: usize, buffer: &mut impl Source<M>) -> Result<usize> {
        let outer = &self.tree.outer.volume;
        match self.contents()? {
            Contents::Outer(file) => file.write(pos, len, buffer),
            Contents::Inner(coffer, ino) => coffer.with(ino, Use::Change, |file| {
                file.write(pos, len, &mut Through { outer, buffer })
            }),
        }
    }

    /// See [`Open::admit_writer`].
    pub fn admit_writer(&self, appends: bool) -> Result<bool> {
        on_contents!(self, Use::Look, |file| file.admit_writer(appends))
    }

    /// See [`Open::allocate`].
    pub fn allocate(&self, what: Allocation, pos: u64, len: u64) -> Result {
        on_contents!(self, Use::Change, |file| file.allocate(what, pos, len))
    }

    /// See [`Open::seek`].
    pub fn seek(&self, pos: u64, sought: Sought) -> Result<u64> {
        on_contents!(self, Use::Look, |file| file.seek(pos, sought))
    }

    /// See [`Calls::extent`](pmfs_core::Calls::extent). In a coffer, its place is one in the vault.
    pub fn extent(&self, index: PageIndex, most: u64) -> Result<Extent> {
        on_contents!(self, Use::Look, |file| {
            Ok(file.volume().extent(file, index, most)?)
        })
    }

    /// See [`Open::target`].
    pub fn target(&self) -> Result<Vec<u8>> {
        on_contents!(self, Use::Read, |link| link.target())
    }

    /// See [`Open::fsync`].
    pub fn fsync(&self, data_only: bool) -> Result {
        on_contents!(self, Use::Look, |file| file.fsync(data_only))
    }
}
