// SPDX-License-Identifier: GPL-2.0

//! Makes inodes.

use core::sync::atomic::Ordering;

use super::xattr;
use crate::change::Attempt;
use crate::device::Stored;
use crate::dir::{List, Name, Search};
use crate::format::entry;
use crate::format::inode::{Identity, Inode};
use crate::format::marks::Class;
use crate::lease::{Blob, Cell, Lease};
use crate::node::{Node, NodeRef, State};
use crate::platform::RwLock;
use crate::queue::{Entry, Record};
use crate::space::Need;
use crate::{Error, Handle, Ino, Kind, Media, NewInode, Platform, Result, Volume, MAX_TARGET};

/// The number and the generation that a new inode will have. If it is dropped unused, the number is
/// free again.
pub struct Number<'a, M: Media, P: Platform> {
    cell: Lease<'a, M, P, Cell>,
    generation: u32,
}

impl<M: Media, P: Platform> Number<'_, M, P> {
    /// The number.
    #[inline]
    pub fn ino(&self) -> Ino {
        Ino::from_offset(self.cell.what.at)
    }

    /// The generation.
    #[inline]
    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// The inode has joined a batch.
    #[inline]
    pub(super) fn keep(self) {
        self.cell.keep();
    }
}

/// The blobs of an inode that nothing knows of yet.
pub(super) struct Unborn<'a, M: Media, P: Platform> {
    blobs: [Option<Lease<'a, M, P, Blob>>; 2],
}

impl<M: Media, P: Platform> Unborn<'_, M, P> {
    /// Brings the inode into the open batch. The caller then keeps its [`Number`].
    #[inline]
    pub(super) fn join(self, entry: &mut Entry<'_, P>, node: &NodeRef<P>, state: &mut State) {
        entry.join(node, state);
        entry.ledger().note_birth();
        state.pending.born = true;
        for blob in self.blobs.into_iter().flatten() {
            entry.push(Record::AddBlob(blob.keep()));
        }
    }
}

fn check(new: &NewInode<'_>) -> Result {
    match new.kind {
        Kind::Symlink if new.target.len() > MAX_TARGET => Err(Error::NameTooLong),
        Kind::Symlink if new.target.is_empty() || new.target.contains(&0) => Err(Error::Invalid),
        _ => xattr::check_all(new.xattrs),
    }
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// Sets a number aside, for a caller that must know it before the inode is made.
    #[inline]
    pub fn number(&self) -> Result<Number<'_, M, P>> {
        self.allocating(|| Ok(self.try_number()?))
    }

    #[inline(always)]
    pub(super) fn try_number(&self) -> Result<Number<'_, M, P>> {
        Ok(Number {
            cell: self.lease_cell(Class::INODE, Need::Growth)?,
            generation: self.allocator().generation()?,
        })
    }

    #[inline(always)]
    pub(super) fn conceive(
        &self,
        number: &Number<'_, M, P>,
        new: &NewInode<'_>,
    ) -> Result<(NodeRef<P>, Unborn<'_, M, P>)> {
        let (ino, mut xattr_bytes) = (number.ino(), 0);
        let mut unborn = Unborn {
            blobs: [None, None],
        };
        let mut inode = Inode {
            kind: new.kind,
            attrs: new.attrs,
            ..Inode::default()
        };
        let [target, xattrs] = &mut unborn.blobs;
        match new.kind {
            Kind::Symlink => {
                inode.size = new.target.len() as u64;
                inode.special = target
                    .insert(self.lease_blob(new.target, Need::Growth)?)
                    .what
                    .at;
            }
            Kind::CharDevice | Kind::BlockDevice => inode.special = new.rdev.into(),
            Kind::Directory => self
                .media()
                .store(ino.offset() + entry::LATEST, self.latest_link(0))?,
            Kind::File | Kind::Fifo | Kind::Socket => {}
        }
        if !new.xattrs.is_empty() {
            let blob = self.lease_xattrs(new.xattrs.iter().copied(), 0)?;
            (inode.xattrs, xattr_bytes) = (blob.what.at, blob.what.len);
            *xattrs = Some(blob);
        }
        let identity = Identity {
            born_secs: new.attrs.ctime.secs.into(),
            born_nanos: new.attrs.ctime.nanos.into(),
            generation: number.generation.into(),
        };
        let stored = Stored {
            identity,
            links: 0,
            inode,
        };
        Ok((Node::<P>::new(ino, &stored, xattr_bytes)?, unborn))
    }

    /// Lists a new inode, which the caller has locked, and takes a place in the queue.
    #[inline]
    pub(super) fn enter_with(&self, node: &NodeRef<P>) -> Attempt<Entry<'_, P>> {
        self.table.insert(node)?;
        self.enter(false).inspect_err(|_| {
            node.dead.store(true, Ordering::Release);
            self.table.unpin(node);
        })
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
        let (dir, name) = (dir.directory()?, self.new_name(name)?);
        check(new)?;
        let made = self.allocating(|| {
            let mut dir_state = dir.state.write(0);
            self.keep_table_up(dir, &mut dir_state)?;
            let list = self.list(dir.ino, &dir_state.inode);
            let search = self.vacancy(&dir_state, &list, name, new.kind)?;
            let (node, unborn) = self.conceive(&number, new)?;
            let target = (node.ino, new.kind);
            let new_entry = self.new_entry(&list, name, search, target, Need::Growth)?;

            // Nobody else can have this lock yet, so the order of numbers does not matter.
            let mut state = node.state.write(1);
            let mut entry = self.enter_with(&node)?;
            let owner = entry.join(dir, &mut dir_state);
            unborn.join(&mut entry, &node, &mut state);
            let splice = new_entry.keep();
            entry.push(Record::Splice(owner, splice));
            drop(entry);

            state.gain_name(dir.ino);
            drop(state);
            let _changing = dir.changing();
            self.splice(&splice);
            dir_state.gain_entry(new.kind);
            dir_state.inode.attrs.modified(new.attrs.ctime);
            self.grow_table(dir, &mut dir_state);
            Ok(Handle::new(node))
        })?;
        number.keep();
        Ok(made)
    }

    /// Where `name`, for something of `kind`, can go in a locked directory.
    #[inline]
    pub(super) fn vacancy(
        &self,
        dir: &State,
        list: &List<'_, M, P>,
        name: Name<'_>,
        kind: Kind,
    ) -> Result<Search> {
        if dir.links == 0 {
            return Err(Error::NotFound);
        }
        match list.search(name)? {
            Search::Found(_) => Err(Error::Exists),
            absent => dir.check_room(kind).map(|()| absent),
        }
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
        let made = self.allocating(|| {
            let (node, unborn) = self.conceive(&number, new)?;
            let mut state = node.state.write(0);
            unborn.join(&mut self.enter_with(&node)?, &node, &mut state);
            Ok(Handle::new(node.clone()))
        })?;
        number.keep();
        Ok(made)
    }
}
