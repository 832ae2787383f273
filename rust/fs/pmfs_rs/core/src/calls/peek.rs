// SPDX-License-Identifier: GPL-2.0

//! Looks at a name with no wait and no handle.
//!
//! A peek holds no lock while it reads the list. Reading a cell that has been reused is harmless,
//! and it trusts what it read only if the directory's version still stands.

use super::context::{apart, Calls};
use super::lookup::{is_ancestor, read_named};
use crate::base::{Ino, Kind, Media, Platform, Stat};
use crate::device::{Decode, Packed, Stored};
use crate::latest::{stat, CachedInode, Handle, InodeRef, Latest};
use crate::structures::directory::{Found, Search};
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

/// Gives `answer` the entry for `name`, if any, without waiting for anything.
#[inline(always)]
fn glance<M: Media, P: Platform, T>(
    (latest, device): (&Latest<M, P>, &impl Decode),
    dir: &Handle<P>,
    name: &[u8],
    answer: impl FnOnce(Ino, Option<Found>) -> Option<T>,
) -> Option<T> {
    latest.state.check_readable().ok()?;
    let inode: &CachedInode = dir.directory().ok()?;
    let name = Name::sought::<P>(latest.reader().superblock(), name).ok()?;
    let version = inode.version();
    let list = inode.unlocked_list(device);
    let answer = answer(
        list.dir,
        match list.search(name).ok()? {
            Search::Found(found) => Some(found),
            Search::Absent { .. } => None,
        },
    );
    // Once the handle is released, another inode in memory may stand for the directory.
    answer.filter(|_| inode.unchanged(version) && !dir.is_released())
}

#[inline(always)]
fn stored_stat(ino: Ino, stored: &Stored, xattr_bytes: u32) -> Stat {
    stat(
        ino,
        &stored.identity,
        stored.links,
        &stored.inode,
        xattr_bytes,
    )
}

/// The end of a peek at an inode that is in memory, and that an entry in `dir` says has `kind`.
#[inline(always)]
fn show_cached<P: Platform, T>(
    cached: &InodeRef<P>,
    (dir, kind): (Ino, Kind),
    take: impl FnOnce(&Stat) -> T,
) -> Option<Peek<T>> {
    let state = cached.try_read()?;
    let (stat, is_in_use) = (cached.stat(&state), cached.users() != 0);
    drop(state);
    let is_placed = kind != Kind::Directory || stat.parent == dir;
    let taken = take((stat.kind == kind && stat.nlink > 0 && is_placed).then_some(&stat)?);
    Some(match is_in_use {
        true => Peek::InUse(taken),
        false => Peek::Found(taken),
    })
}

/// See [`Calls::peek_as`].
#[inline(always)]
fn peek<M: Media, P: Platform, T>(
    (latest, device): (&Latest<M, P>, &impl Decode),
    dir: &Handle<P>,
    name: &[u8],
    take: &mut impl FnMut(&Stat) -> T,
) -> Option<Peek<T>> {
    let reader = latest.reader();
    glance(
        (latest, device),
        dir,
        name,
        #[inline(always)]
        |dir, found| {
            let Some(found) = found else {
                return Some(Peek::Absent);
            };
            if is_ancestor(reader, dir, found.ino) {
                return None;
            }
            latest.inodes.try_look(
                found.ino,
                #[inline(always)]
                |cached| {
                    if let Some(cached) = cached {
                        let kind = found.kind;
                        return apart(move || show_cached(cached, (dir, kind), take));
                    }
                    let mut packed = Packed::blank();
                    read_named(device, dir, &found, &mut packed).ok()?;
                    let (ino, kind, packed) = (found.ino, found.kind, &packed);
                    // Most are plain files, for which little of the work is left.
                    let is_plain = kind == Kind::File && packed.unpack(kind).inode.xattrs.is_none();
                    Some(Peek::Found(match is_plain {
                        true => take(&stored_stat(ino, &packed.unpack(Kind::File), 0)),
                        false => apart(move || {
                            let stored = &packed.unpack(kind);
                            take(&stored_stat(
                                ino,
                                stored,
                                xattrs::len(reader, stored.inode.xattrs),
                            ))
                        }),
                    }))
                },
            )
        },
    )
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// The inode that `name` in `dir` names, which is not read. For saying which one a lookup
    /// failed on.
    #[cold]
    pub fn number_of(&self, dir: &Handle<P>, name: &[u8]) -> Option<Ino> {
        glance(
            (&self.latest, self.latest.reader()),
            dir,
            name,
            |_, found| Some(found?.ino),
        )
    }

    /// Whether `dir` has `name`, or `None` if only a lookup can tell. It never sleeps.
    pub fn peek_exists(&self, dir: &Handle<P>, name: &[u8]) -> Option<bool> {
        let (latest, exists) = (&self.latest, |_, found: Option<Found>| {
            Some(found.is_some())
        });
        let glimpse = latest.reader().glimpse();
        glimpse
            .and_then(|glimpse| glance((latest, &glimpse), dir, name, exists))
            .or_else(|| apart(|| glance((latest, latest.reader()), dir, name, exists)))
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
        mut take: impl FnMut(&Stat) -> T,
    ) -> Peek<T> {
        let latest = &self.latest;
        if let Some(glimpse) = &latest.reader().glimpse() {
            if let Some(answer) = peek((latest, glimpse), dir, name, &mut take) {
                return answer;
            }
        }
        apart(move || peek((latest, latest.reader()), dir, name, &mut take))
            .unwrap_or(Peek::Unknown)
    }
}
