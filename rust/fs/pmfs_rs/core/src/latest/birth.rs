// SPDX-License-Identifier: GPL-2.0

//! New inodes.

use core::sync::atomic::Ordering;

use super::attempt::{Attempt, Stall};
use super::edit::Edit;
use super::inode::InodeRef;
use super::lease::{lease_blob, lease_cell, Lease};
use super::locked::Locked;
use super::names::latest_link;
use super::record::Record;
use super::transaction::Transaction;
use super::view::Latest;
use super::xattrs::lease_xattrs;
use crate::base::{Error, Ino, Kind, Media, NewInode, Offset, Platform, Result};
use crate::device::{Age, Stored};
use crate::format::entry;
use crate::format::inode::{Identity, Inode};
use crate::format::marks::{Cell, Class};
use crate::format::xattrs::stored_len;
use crate::space::Need;
use crate::structures::blob::Blob;

/// The number and the generation that a new inode will have. If it is dropped unused, the number is
/// free again.
pub struct Number<'a, M: Media, P: Platform> {
    cell: Lease<'a, M, P, Cell>,
    generation: u32,
}

impl<'a, M: Media, P: Platform> Number<'a, M, P> {
    #[inline(always)]
    pub(crate) fn take(latest: &'a Latest<M, P>) -> Result<Self> {
        Ok(Self {
            cell: lease_cell(latest, Class::INODE, Need::Growth)?,
            generation: latest.allocator(Need::Growth).generation()?,
        })
    }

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

    /// Its inode has been born.
    #[inline]
    pub(crate) fn keep(self) {
        self.cell.keep();
    }
}

/// The blobs of an inode that nothing knows of yet.
pub(crate) struct Draft<'a, M: Media, P: Platform> {
    latest: &'a Latest<M, P>,
    blobs: [Option<Lease<'a, M, P, Blob>>; 2],
}

impl<'a, M: Media, P: Platform> Draft<'a, M, P> {
    /// Does all that can fail in making an inode.
    #[inline(always)]
    pub(crate) fn new(
        latest: &'a Latest<M, P>,
        number: &Number<'_, M, P>,
        new: &NewInode<'_>,
    ) -> Result<(InodeRef<P>, Self)> {
        let (ino, mut xattr_bytes) = (number.ino(), 0);
        let mut draft = Self {
            latest,
            blobs: [None, None],
        };
        let mut inode = Inode {
            kind: new.kind,
            attrs: new.attrs,
            ..Inode::default()
        };
        let [target, xattrs] = &mut draft.blobs;
        match new.kind {
            Kind::Symlink => {
                let blob = target.insert(lease_blob(latest, new.target, Need::Growth)?);
                (inode.size, inode.special) = (new.target.len() as u64, blob.what.at.0);
            }
            Kind::CharDevice | Kind::BlockDevice => inode.special = new.rdev.into(),
            Kind::Directory => {
                let empty = latest_link(latest, Offset::NONE);
                latest
                    .device
                    .media()
                    .store(ino.offset() + entry::LATEST, empty)?;
            }
            Kind::File | Kind::Fifo | Kind::Socket => {}
        }
        if !new.xattrs.is_empty() {
            let all = new.xattrs.iter().copied();
            xattr_bytes = stored_len(all.clone()) as u32;
            inode.xattrs = xattrs.insert(lease_xattrs(latest, all)?).what.at;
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
        Ok((InodeRef::new(ino, &stored, xattr_bytes)?, draft))
    }

    /// Locks the new inode. Nobody else can have that lock yet, so it may follow any one other.
    #[inline(always)]
    pub(crate) fn lock(inode: &InodeRef<P>) -> Locked<'_, P> {
        Locked::nested(inode, 1)
    }

    /// Begins the transaction in which the inode is born. The caller then keeps its [`Number`].
    #[inline(always)]
    pub(crate) fn begin<'l>(
        self,
        locked: &'l mut Locked<'_, P>,
    ) -> Attempt<(Transaction<'a, P>, Edit<'l, P>)> {
        let (latest, inode) = (self.latest, locked.cached);
        latest.inodes.insert(inode)?;
        let mut transaction = latest.begin().inspect_err(|_| {
            inode.dead.store(true, Ordering::Release);
            latest.inodes.unpin(inode);
        })?;
        let edit = transaction.join(locked);
        transaction.ledger().note_birth();
        edit.state.pending.born = true;
        for blob in self.blobs.into_iter().flatten().map(Lease::keep) {
            transaction.push(&edit, |_| Record::AddBlob(blob));
        }
        Ok((transaction, edit))
    }
}

/// Gives a file's whole map to a new orphan, for the reaper to free. Gives `None` if there is no
/// space or no memory for one.
pub(crate) fn move_map_to_orphan<'l, M: Media, P: Platform>(
    latest: &Latest<M, P>,
    file: &'l mut Locked<'_, P>,
) -> Attempt<Option<Edit<'l, P>>> {
    // An upgrade may have passed the orphan's place already.
    let may_hand_over = latest.device.age() == Age::Current;
    let Some(Ok(number)) = may_hand_over.then(|| Number::take(latest)) else {
        return Ok(None);
    };
    let Ok((orphan, draft)) = Draft::new(latest, &number, &NewInode::default()) else {
        return Ok(None);
    };
    let mut locked = Draft::<M, P>::lock(&orphan);
    let (mut transaction, taker) = match draft.begin(&mut locked) {
        Err(Stall::Failed(Error::NoMemory)) => return Ok(None),
        begun => begun?,
    };
    number.keep();
    let mut giver = transaction.join(file);
    transaction.ledger().note_abandoned(giver.inode.pages);
    drop(transaction);
    (taker.state.inode.root, taker.state.inode.pages) = giver.take_map();
    giver.state.pending.gave_map_away = true;
    taker.mirror();
    latest.inodes.unpin(&orphan);
    Ok(Some(giver))
}
