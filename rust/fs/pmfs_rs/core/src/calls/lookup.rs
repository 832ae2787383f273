// SPDX-License-Identifier: GPL-2.0

//! Lookups and listings.
//!
//! A peek and a listing hold no lock while they read the list. Reading a cell that has been
//! reused is harmless, and they trust what they read only if the directory's version still stands.

use super::context::Calls;
use crate::base::{Damage, DirEntry, Error, Ino, Kind, Media, Platform, Result, Stat};
use crate::device::{Reader, Stored};
use crate::format::entry::Entry;
use crate::latest::{stat, Handle, InodeRef, InodeState, Latest};
use crate::structures::directory::{Found, Gap, List, Search};
use crate::structures::name::Name;
use crate::structures::xattrs;

/// What a look that may not wait found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peek<T = Stat> {
    /// The name exists, and nobody has a handle to its inode.
    Found(T),
    /// The name exists, and whoever has a handle to its inode may know better.
    InUse(T),
    /// It does not.
    Absent,
    /// Only a lookup can tell.
    Unknown,
}

/// Whether `ino` is one of the ancestors of `dir` that are known without reading any.
#[inline]
fn is_ancestor<M: Media, P: Platform>(device: &Reader<M, P>, dir: Ino, ino: Ino) -> bool {
    ino == dir || ino == device.superblock().root()
}

/// Reads the inode that an entry of `dir` names, which is not in memory.
#[inline(always)]
fn named_inode<M: Media, P: Platform>(
    device: &Reader<M, P>,
    dir: Ino,
    found: &Found,
) -> Result<Stored> {
    let stored = device
        .inode(found.ino)?
        .filter(|Stored { links, inode, .. }| {
            let placed = inode.kind != Kind::Directory || inode.parent == dir;
            *links > 0 && inode.kind == found.kind && placed
        });
    stored.ok_or(Damage::Entry.at(found.gap.next))
}

/// Gives `answer` the entry for `name`, if any, without waiting for anything.
#[inline(always)]
fn glance<M: Media, P: Platform, T>(
    latest: &Latest<M, P>,
    dir: &Handle<P>,
    name: &[u8],
    answer: impl FnOnce(Option<Found>) -> Option<T>,
) -> Option<T> {
    latest.state.check_readable().ok()?;
    let (inode, device) = (dir.directory().ok()?, latest.reader());
    let name = Name::sought::<P>(device.superblock(), name).ok()?;
    let version = inode.version();
    let answer = answer(match inode.unlocked_list(device).search(name).ok()? {
        Search::Found(found) => Some(found),
        Search::Absent { .. } => None,
    });
    // Once the handle is released, another inode in memory may stand for the directory.
    answer.filter(|_| inode.unchanged(version) && !dir.is_released())
}

/// Pins the inode that `name` names in `dir`, whose lock gives `state`.
#[inline(always)]
fn pin_named<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    (dir, state): (Ino, &InodeState),
    name: Name<'_>,
) -> Result<(InodeRef<P>, Found)> {
    let (device, inodes) = (latest.reader(), &latest.inodes);
    let Search::Found(found) = state.list(device, dir).search(name)? else {
        return Err(Error::NotFound);
    };
    let inode = inodes.pin(device, found.ino, || named_inode(device, dir, &found))?;
    let has_two_parents = inode.kind == Kind::Directory && inode.parent() != dir;
    if inode.kind != found.kind
        || has_two_parents
        || inode.is_going()
        || is_ancestor(device, dir, found.ino)
    {
        inodes.unpin(&inode);
        return Err(Damage::Entry.at(found.gap.next));
    }
    Ok((inode, found))
}

/// [`List::step`], kept out of a listing's loop.
#[inline(never)]
fn first_step<M: Media, P: Platform>(
    list: List<'_, M, P>,
    gap: Gap,
    entry: &mut Entry,
) -> Result<(Option<(Ino, Kind)>, Gap)> {
    list.step(&gap, entry)
}

/// Where a name lay, at one version of its directory.
pub(super) struct Sighting(Found, u64);

/// Pins the inode that `name` names in `dir`, for a change that makes no handle to it.
#[inline(always)]
pub(super) fn sight<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    dir: &InodeRef<P>,
    name: Name<'_>,
) -> Result<(InodeRef<P>, Sighting)> {
    let state = dir.read();
    pin_named(latest, (dir.ino, &state), name)
        .map(|(inode, found)| (inode, Sighting(found, dir.version())))
}

impl Sighting {
    /// Where the name lies now that `dir` and `inode` are locked, unless anybody has a handle to that.
    #[inline(always)]
    pub(super) fn confirm<M: Media, P: Platform>(
        &self,
        dir: &InodeRef<P>,
        list: &List<'_, M, P>,
        name: Name<'_>,
        inode: &InodeRef<P>,
    ) -> Result<Found> {
        match dir.version() == self.1 {
            // One that has gone meanwhile may have left its number to another.
            _ if inode.users() != 0 || inode.is_going() => Err(Error::WouldBlock),
            true => Ok(self.0),
            // The name may have gone to another inode, and so is no sign that it is missing.
            false => list.expect(name, inode.ino).map_err(|error| match error {
                Error::NotFound => Error::WouldBlock,
                error => error,
            }),
        }
    }
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Finds `name` in `dir`.
    pub fn lookup(&self, dir: &Handle<P>, name: &[u8]) -> Result<Handle<P>> {
        self.begin_read()?;
        let dir = dir.directory()?;
        let name = Name::sought::<P>(self.latest.reader().superblock(), name)?;
        // The lock keeps the name, and so the inode, until the handle counts.
        let state = dir.read();
        pin_named(&self.latest, (dir.ino, &state), name).map(|(inode, _)| Handle::new(inode))
    }

    /// The inode that `name` in `dir` names, which is not read. For saying which one a lookup
    /// failed on.
    #[cold]
    pub fn number_of(&self, dir: &Handle<P>, name: &[u8]) -> Option<Ino> {
        glance(&self.latest, dir, name, |found| Some(found?.ino))
    }

    /// Whether `dir` has `name`, or `None` if only a lookup can tell. It never sleeps.
    pub fn peek_exists(&self, dir: &Handle<P>, name: &[u8]) -> Option<bool> {
        glance(&self.latest, dir, name, |found| Some(found.is_some()))
    }

    /// What `name` in `dir` is. It never sleeps or allocates, and `dir` may have been released.
    #[inline(always)]
    pub fn peek(&self, dir: &Handle<P>, name: &[u8]) -> Peek {
        self.peek_as(
            dir,
            name,
            #[inline(always)]
            |stat| *stat,
        )
    }

    /// The same, with what `take` makes of the inode. That may be shown one which then proves out of date.
    #[inline(always)]
    pub fn peek_as<T>(
        &self,
        dir: &Handle<P>,
        name: &[u8],
        take: impl FnOnce(&Stat) -> T,
    ) -> Peek<T> {
        let device = self.latest.reader();
        let answer = glance(
            &self.latest,
            dir,
            name,
            #[inline(always)]
            |found| {
                let Some(found) = found else {
                    return Some(Peek::Absent);
                };
                self.latest.inodes.try_look(
                    found.ino,
                    #[inline(always)]
                    |cached| {
                        let (stat, in_use) = match cached {
                            Some(cached) => {
                                let state = cached.try_read()?;
                                (cached.stat(&state), cached.users() != 0)
                            }
                            None => {
                                let Stored {
                                    identity,
                                    links,
                                    inode,
                                } = named_inode(device, dir.ino(), &found).ok()?;
                                let xattr_bytes = xattrs::len(device, inode.xattrs);
                                (
                                    stat(found.ino, &identity, links, &inode, xattr_bytes),
                                    false,
                                )
                            }
                        };
                        let sound = stat.kind == found.kind
                            && stat.nlink > 0
                            && !is_ancestor(device, dir.ino(), found.ino);
                        let taken = take(sound.then_some(&stat)?);
                        Some(match in_use {
                            true => Peek::InUse(taken),
                            false => Peek::Found(taken),
                        })
                    },
                )
            },
        );
        answer.unwrap_or(Peek::Unknown)
    }

    /// Gives `emit` the names whose cookies are at least `from`, in order, while it returns true.
    /// No lock is held during `emit`. A name that is not touched meanwhile comes exactly once.
    pub fn read_dir(
        &self,
        dir: &Handle<P>,
        mut from: u64,
        mut emit: impl FnMut(DirEntry<'_>) -> bool,
    ) -> Result {
        self.begin_read()?;
        let dir = dir.directory()?;
        let mut entry = Entry::blank();
        while from < i64::MAX as u64 {
            let state = dir.read();
            let (list, version) = (state.list(self.latest.reader(), dir.ino), dir.version());
            let mut gap = list.resume(from)?;
            if gap.is_end() {
                return Ok(());
            }
            // The first step keeps the lock, so that changes cannot hold a listing still.
            let (mut target, mut next) = first_step(List { ..list }, gap, &mut entry)?;
            drop(state);
            loop {
                if let Some((ino, kind)) = target {
                    if !emit(DirEntry {
                        name: entry.name(),
                        ino,
                        kind,
                        cookie: gap.next_key,
                    }) {
                        return Ok(());
                    }
                }
                (from, gap) = (gap.next_key.wrapping_add(1), next);
                if gap.is_end() {
                    return Ok(());
                }
                // If an error is real, the first step of the next round meets it again.
                match list.step(&gap, &mut entry) {
                    Ok(step) if dir.unchanged(version) => (target, next) = step,
                    _ => break,
                }
            }
        }
        Ok(())
    }
}
