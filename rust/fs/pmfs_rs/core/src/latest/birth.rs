// SPDX-License-Identifier: GPL-2.0

//! New inodes.

use core::sync::atomic::Ordering;

use super::attempt::{Attempt, Stall};
use super::death::abandon;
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

/// A new inode can have a target and attributes.
const BLOBS: usize = 2;

/// The blobs of an inode that nothing knows of yet.
pub(crate) struct Draft<'a, M: Media, P: Platform> {
    latest: &'a Latest<M, P>,
    blobs: [Option<Lease<'a, M, P, Blob>>; BLOBS],
}

impl<'a, M: Media, P: Platform> Draft<'a, M, P> {
    /// It is large, so it stays where the caller puts it.
    #[inline(always)]
    pub(crate) fn new(latest: &'a Latest<M, P>) -> Self {
        Self {
            latest,
            blobs: [None, None],
        }
    }

    /// Does all that can fail in making an inode.
    #[inline(never)]
    pub(crate) fn prepare(
        &mut self,
        number: &Number<'_, M, P>,
        new: &NewInode<'_>,
    ) -> Result<InodeRef<P>> {
        let (latest, ino, mut xattr_bytes) = (self.latest, number.ino(), 0);
        let mut inode = Inode {
            kind: new.kind,
            attrs: new.attrs,
            ..Inode::default()
        };
        let [target, xattrs] = &mut self.blobs;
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
        InodeRef::new(ino, &stored, xattr_bytes)
    }

    /// Locks the new inode. Nobody else can have that lock yet, so it may follow any one other.
    #[inline(always)]
    pub(crate) fn lock(inode: &InodeRef<P>) -> Locked<'_, P> {
        Locked::nested(inode, 1)
    }

    /// Bears the inode, in a transaction of its own. The caller then keeps its [`Number`].
    pub(crate) fn bear(&mut self, new: &mut Locked<'_, P>, is_charged: bool) -> Attempt {
        let (latest, inode) = (self.latest, new.cached);
        cached_while(latest, inode, || {
            latest.change::<BLOBS, _>(new, |transaction, edit| {
                self.note_birth(transaction, edit);
                if !is_charged {
                    edit.set_uncharged();
                }
            })
        })
    }

    /// Like [`bear`](Self::bear), in one transaction with a `change` to it and to `other`, which may
    /// add one record.
    #[inline(always)]
    pub(crate) fn bear_with(
        &mut self,
        (new, other): (&mut Locked<'_, P>, &mut Locked<'_, P>),
        change: impl FnOnce(&mut Transaction<'_>, &mut Edit<'_, P>, &mut Edit<'_, P>),
    ) -> Attempt {
        let (latest, inode) = (self.latest, new.cached);
        cached_while(
            latest,
            inode,
            #[inline(always)]
            || {
                latest.change_both::<{ BLOBS + 1 }, _>(
                    (new, other),
                    #[inline(always)]
                    |transaction, new, other| {
                        self.note_birth(transaction, new);
                        change(transaction, new, other);
                    },
                )
            },
        )
    }

    #[inline(always)]
    fn note_birth(&mut self, transaction: &mut Transaction<'_>, edit: &mut Edit<'_, P>) {
        transaction.note_birth(edit);
        for blob in self
            .blobs
            .iter_mut()
            .filter(|it| it.is_some())
            .filter_map(Option::take)
        {
            transaction.push(edit, Record::AddBlob(blob.keep()));
        }
    }
}

/// Puts a new inode into the cache, and takes it out again unless it is then `born`.
#[inline(always)]
fn cached_while<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    inode: &InodeRef<P>,
    born: impl FnOnce() -> Attempt,
) -> Attempt {
    latest.inodes.insert(inode)?;
    born().inspect_err(|_| {
        inode.dead.store(true, Ordering::Release);
        latest.inodes.unpin(inode);
    })
}

/// Gives a file's whole map to a new orphan, for the reaper to free, and in the same transaction lets
/// `finish` change the file. Tells whether there was the space and the memory for that.
pub(crate) fn move_map_to_orphan<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    file: &mut Locked<'_, P>,
    finish: impl FnOnce(&mut Edit<'_, P>),
) -> Attempt<bool> {
    // An upgrade may have passed the orphan's place already.
    let may_hand_over = latest.device.age() == Age::Current;
    let Some(Ok(number)) = may_hand_over.then(|| Number::take(latest)) else {
        return Ok(false);
    };
    let mut draft = Draft::new(latest);
    let Ok(orphan) = draft.prepare(&number, &NewInode::default()) else {
        return Ok(false);
    };
    let mut locked = Draft::<M, P>::lock(&orphan);
    let born = draft.bear_with((&mut locked, file), |_, taker, giver| {
        (taker.state.inode.root, taker.state.inode.pages) = giver.take_map();
        taker.state.is_all_new = giver.is_all_new;
        taker.mirror();
        taker.set_shares(giver.inode.features.shares());
        giver.set_shares(false);
        if latest.accounts.is_some() {
            taker.set_uncharged();
        }
        giver.pending.gave_map_away = true;
        finish(giver);
    });
    match born {
        Err(Stall::Failed(Error::NoMemory)) => return Ok(false),
        born => born?,
    }
    number.keep();
    abandon(latest, &locked);
    latest.inodes.unpin(&orphan);
    Ok(true)
}
