// SPDX-License-Identifier: GPL-2.0

//! The inodes of a coffer that the VFS has, and the visits to them.

use core::mem::{replace, MaybeUninit};
use core::sync::atomic::{AtomicUsize, Ordering};

use kernel::rbtree::RBTreeNodeReservation;
use kernel::sync::{Arc, LockedBy, UniqueArc};
use kernel_ext::prelude::*;
use kernel_ext::task;
use pmfs_core::coffer::Boundary;
use pmfs_core::{Condition, Error as CoreError, Ino, Kind, Stat};

use super::gate::{Coffer, Gate, Pass};
use super::tally::Count;
use crate::health::Checked;
use crate::mount::Mount;
use crate::node::Access;
use crate::{attr, Handle, Inode, Volume};

/// A nested inode, as anybody may claim it to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) ino: Ino,
    pub(super) generation: u32,
    pub(super) kind: Kind,
}

impl Identity {
    pub(crate) fn of(handle: &Handle) -> Self {
        Self {
            ino: handle.ino(),
            generation: handle.generation(),
            kind: handle.kind(),
        }
    }
}

/// A handle, and the volume that it lasts as long as.
pub(super) struct Bound {
    volume: Arc<Volume>,
    handle: Handle,
}

#[derive(Default)]
struct Binding {
    bound: Option<Arc<Bound>>,
    is_listed: bool,
    is_released: bool,
}

pub(crate) struct Member {
    pub(crate) coffer: Arc<Coffer>,
    /// None for the coffer's own directory.
    pub(crate) identity: Option<Identity>,
    binding: LockedBy<Binding, Gate>,
    /// The term in which the VFS's copy was last made.
    loaded: AtomicUsize,
}

/// The memory for giving a member a handle.
struct Tie(
    UniqueArc<MaybeUninit<Bound>>,
    RBTreeNodeReservation<usize, Arc<Member>>,
);

impl Tie {
    fn new() -> Result<Self> {
        Ok(Self(
            UniqueArc::new_uninit(GFP_KERNEL_ACCOUNT)?,
            RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?,
        ))
    }
}

/// The memory for a member that has a handle from the start.
pub(crate) struct Room(UniqueArc<MaybeUninit<Member>>, Tie);

impl Room {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(
            UniqueArc::new_uninit(GFP_KERNEL_ACCOUNT)?,
            Tie::new()?,
        ))
    }

    /// Makes the member for `handle`, which `visit` has come by.
    pub(crate) fn fill(self, visit: &Visit, handle: Handle) -> Result<Arc<Member>> {
        let (coffer, volume) = (
            &visit.coffer,
            &visit.bound.as_ref().map_err(|&error| error)?.volume,
        );
        let member: Arc<Member> = self
            .0
            .write(Member::new(
                coffer,
                Some(Identity::of(&handle)),
                coffer.term(),
            ))
            .into();
        member.tie(self.1, volume, handle);
        Ok(member)
    }
}

impl Member {
    /// The coffer has another member meanwhile, or is locked in its table.
    fn new(coffer: &Arc<Coffer>, identity: Option<Identity>, loaded: usize) -> Self {
        coffer.members.fetch_add(1, Ordering::Relaxed);
        let binding = LockedBy::new(&coffer.gate, Binding::default());
        Self {
            coffer: coffer.clone(),
            identity,
            binding,
            loaded: AtomicUsize::new(loaded),
        }
    }

    /// One that gets its handle at its first visit.
    pub(super) fn unbound(coffer: &Arc<Coffer>, identity: Option<Identity>) -> Result<Arc<Self>> {
        Ok(UniqueArc::new_uninit(GFP_KERNEL_ACCOUNT)?
            .write(Self::new(coffer, identity, 0))
            .into())
    }

    #[inline]
    pub(crate) fn is_root(&self) -> bool {
        self.identity.is_none()
    }

    #[inline]
    pub(crate) fn shares_coffer_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.coffer, &other.coffer)
    }

    /// Its number in the VFS.
    pub(super) fn shown_ino(&self) -> u64 {
        self.identity
            .map_or(self.coffer.dir.ino(), |it| {
                Boundary::shown_ino(self.coffer.number, it.ino)
            })
            .0
    }

    pub(super) fn address(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    fn bound(&self) -> Option<Arc<Bound>> {
        self.binding.access(&self.coffer.gate.lock()).bound.clone()
    }

    pub(super) fn is_bound(&self) -> bool {
        self.bound().is_some()
    }

    /// Drops its handle without a release, as the volume is about to go.
    pub(super) fn unbind(&self, gate: &mut Gate) {
        self.binding.access_mut(gate).bound = None;
    }

    fn tie(
        self: &Arc<Self>,
        Tie(room, node): Tie,
        volume: &Arc<Volume>,
        handle: Handle,
    ) -> Arc<Bound> {
        let bound: Arc<Bound> = room
            .write(Bound {
                volume: volume.clone(),
                handle,
            })
            .into();
        let mut gate = self.coffer.gate.lock();
        let binding = self.binding.access_mut(&mut gate);
        if binding.is_released {
            drop(gate);
            volume.release(&bound.handle);
            return bound;
        }
        binding.bound = Some(bound.clone());
        if !replace(&mut binding.is_listed, true) {
            gate.roster
                .insert(node.into_node(self.address(), self.clone()));
            gate.listed = gate.listed.wrapping_add(1);
        }
        bound
    }

    /// Gives it a handle in `volume`. One that `was_in_use` at the end of a loan needs no name for that.
    pub(super) fn bind(
        self: &Arc<Self>,
        volume: &Arc<Volume>,
        was_in_use: bool,
    ) -> pmfs_core::Result<Arc<Bound>> {
        let tie = Tie::new().map_err(|_| CoreError::NoMemory)?;
        let handle = match self.identity {
            None => volume.root(),
            Some(it) if was_in_use => volume.reopen(it.ino, it.generation),
            Some(it) => volume.open(it.ino, Some(it.generation)),
        }?;
        if self.identity.is_some_and(|it| it.kind != handle.kind()) {
            volume.release(&handle);
            return Err(CoreError::Stale);
        }
        Ok(self.tie(tie, volume, handle))
    }

    /// Comes when its inode leaves memory, so it must not wait for the coffer to come or go.
    pub(crate) fn release(&self) {
        let (coffer, mut gate) = (&self.coffer, self.coffer.gate.lock());
        let binding = replace(
            self.binding.access_mut(&mut gate),
            Binding {
                is_released: true,
                ..Binding::default()
            },
        );
        let node = gate.roster.remove_node(&self.address());
        gate.listed = gate.listed.wrapping_sub(node.is_some().into());
        let bound = binding.bound.map(|bound| (bound, coffer.pass(&gate)));
        drop(gate);
        if let Some((bound, _pass)) = bound {
            bound.volume.release(&bound.handle);
            coffer.has_changed.store(true, Ordering::Release);
        }
        if coffer.members.fetch_sub(1, Ordering::AcqRel) == 1 {
            coffer.lending.bells.reaper.ring();
        }
    }

    /// What users see of it, within a visit. A coffer that cannot be mounted shows its bare directory.
    pub(crate) fn stat(&self, mount: &Mount) -> Stat {
        let nested = self.bound().map(|bound| bound.volume.stat(&bound.handle));
        match nested.filter(|_| !self.is_root()) {
            Some(stat) => self.coffer.boundary().show(stat),
            None => {
                let dir = mount.volume.stat(&self.coffer.dir);
                nested.map_or(dir, |root| Boundary::show_root(dir, &root))
            }
        }
    }

    #[inline(never)]
    pub(crate) fn sectors(&self) -> u64 {
        self.bound().map_or(0, |bound| bound.handle.sectors())
    }

    /// Whether the VFS's copy, `inode`, can be trusted.
    #[inline]
    pub(crate) fn is_current(&self, inode: &Inode) -> bool {
        let owner = self.coffer.boundary().owner;
        self.loaded.load(Ordering::Acquire) == self.coffer.term()
            && (self.is_root() || inode.owner() == [owner.uid, owner.gid])
    }

    #[cold]
    fn load(self: &Arc<Self>, inode: &Inode, volume: &Arc<Volume>) -> Result<Arc<Bound>> {
        let (coffer, _loading) = (&self.coffer, self.coffer.loading.lock());
        let bound = self
            .bound()
            .map_or_else(|| task::without_fs_reclaim(|| self.bind(volume, false)), Ok)
            .checked(inode)?;
        if self.loaded.load(Ordering::Relaxed) != coffer.term() {
            inode.reload(&attr::status(&self.stat(inode.fs())));
            self.loaded.store(coffer.term(), Ordering::Release);
        } else if !self.is_root() {
            let owner = coffer.boundary().owner;
            inode.set_owner([owner.uid, owner.gid]);
        }
        Ok(bound)
    }
}

/// Keeps a coffer here, and one member of it up to date.
pub(crate) struct Visit {
    /// The error of a coffer that cannot be mounted. Its directory can still be looked at and discarded.
    bound: Result<Arc<Bound>>,
    pub(crate) coffer: Arc<Coffer>,
    _pass: Option<Pass>,
}

impl Visit {
    #[inline(never)]
    pub(crate) fn begin(inode: &Inode, member: &Arc<Member>) -> Result<Self> {
        let coffer = member.coffer.clone();
        loop {
            let mut gate = member.coffer.gate.lock();
            let Some(volume) = gate.volume.clone() else {
                drop(gate);
                match coffer.fetch(&inode.fs().mount) {
                    Err(error @ (EUCLEAN | EIO)) if member.is_root() => {
                        return Ok(Self {
                            bound: Err(error),
                            coffer,
                            _pass: None,
                        })
                    }
                    outcome => outcome?,
                }
                continue;
            };
            gate.visits = gate.visits.wrapping_add(1);
            let (bound, _pass) = (
                member.binding.access(&gate).bound.clone(),
                Some(coffer.pass(&gate)),
            );
            drop(gate);
            let bound = bound
                .filter(|_| member.is_current(inode))
                .map_or_else(|| member.load(inode, &volume), Ok);
            return Ok(Self {
                bound: Ok(bound?),
                coffer,
                _pass,
            });
        }
    }

    /// Its member's volume and handle.
    #[inline]
    pub(crate) fn parts(&self) -> Result<(&Volume, &Handle)> {
        let bound = self.bound.as_ref().map_err(|&error| error)?;
        Ok((&bound.volume, &bound.handle))
    }

    /// See [`reach`](crate::node::reach).
    #[inline(never)]
    pub(crate) fn reach<'a>(
        inode: &Inode,
        member: &Arc<Member>,
        access: Access,
        visit: &'a mut Option<Self>,
    ) -> Result<(&'a Volume, &'a Handle)> {
        let (fs, coffer) = (inode.fs(), &member.coffer);
        let (volume, handle) = visit.insert(Self::begin(inode, member)?).parts()?;
        coffer.lending.add(Count::KernelOperations, 1);
        if access == Access::Change {
            fs.volume.check_changeable().checked_for(fs)?;
            if volume.condition() == Condition::ReadOnly {
                volume.set_read_only(false).checked(inode)?;
            }
            coffer.has_changed.store(true, Ordering::Release);
        }
        Ok((volume, handle))
    }
}
