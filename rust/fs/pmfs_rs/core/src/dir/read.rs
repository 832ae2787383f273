// SPDX-License-Identifier: GPL-2.0

//! Lookups and listings.
//!
//! A peek and a listing hold no lock while they read the list. Reading a cell that has been
//! reused is harmless, and they trust what they read only if the directory's version still stands.

use core::sync::atomic::Ordering;

use super::{is_name, Found, Gap, List, Search, NO_KEY};
use crate::device::Stored;
use crate::format::entry::{sentinel_key, Entry, KEYS_PER_HASH};
use crate::node;
use crate::platform::RwLock;
use crate::{
    blob, Damage, DirEntry, Error, Handle, Ino, Kind, Media, Platform, Result, Stat, Volume,
};

/// What a look that may not wait found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peek {
    /// The name exists, and nobody has a handle to its inode.
    Found(Stat),
    /// The name exists, and whoever has a handle to its inode may know better.
    InUse(Stat),
    /// It does not.
    Absent,
    /// Only a lookup can tell.
    Unknown,
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// Finds `name` in `dir`.
    pub fn lookup(&self, dir: &Handle<P>, name: &[u8]) -> Result<Handle<P>> {
        let (dir, name) = (dir.directory()?, self.name(name)?);
        // The lock keeps the name, and so the inode, until the handle counts.
        let state = dir.state.read();
        let Search::Found(found) = self.list(dir.ino, &state.inode).search(name)? else {
            return Err(Error::NotFound);
        };
        let node = self.table.pin(found.ino, || {
            self.node_for(found.ino, &self.named_inode(dir.ino, &found)?)
        })?;
        if node.kind != found.kind || node.is_going() || self.is_ancestor(dir.ino, found.ino) {
            self.table.unpin(&node);
            return Err(Damage::Entry.at(found.gap.next));
        }
        Ok(Handle::new(node))
    }

    /// The inode that `name` in `dir` names, which is not read. For saying which one a lookup
    /// failed on.
    #[cold]
    pub fn number_of(&self, dir: &Handle<P>, name: &[u8]) -> Option<Ino> {
        self.glance(dir, name, |found| Some(found?.ino))
    }

    /// The ancestors of `dir` that are known without reading any.
    #[inline]
    fn is_ancestor(&self, dir: Ino, ino: Ino) -> bool {
        ino == dir || ino == self.device.superblock().root()
    }

    /// Reads the inode that an entry of `dir` names, which is not in memory.
    #[inline(always)]
    fn named_inode(&self, dir: Ino, found: &Found) -> Result<Stored> {
        let stored = self
            .device
            .inode(found.ino)?
            .filter(|Stored { links, inode, .. }| {
                let placed = inode.kind != Kind::Directory || inode.parent == dir;
                *links > 0 && inode.kind == found.kind && placed
            });
        stored.ok_or(Damage::Entry.at(found.gap.next))
    }

    /// Gives `answer` the entry for `name`, if any, without waiting for anything.
    #[inline(always)]
    fn glance<T>(
        &self,
        dir: &Handle<P>,
        name: &[u8],
        answer: impl FnOnce(Option<Found>) -> Option<T>,
    ) -> Option<T> {
        let (node, name) = (dir.directory().ok()?, self.name(name).ok()?);
        let version = node.version();
        let (table, sentinels) = node.table();
        let list = List {
            device: &self.device,
            dir: node.ino,
            table,
            sentinels,
        };
        let answer = answer(match list.search(name).ok()? {
            Search::Found(found) => Some(found),
            Search::Absent { .. } => None,
        });
        // Once the handle is released, another node may stand for the directory.
        answer.filter(|_| node.unchanged(version) && !dir.released.load(Ordering::Acquire))
    }

    /// Whether `dir` has `name`, or `None` if only a lookup can tell. It never sleeps.
    pub fn peek_exists(&self, dir: &Handle<P>, name: &[u8]) -> Option<bool> {
        self.glance(dir, name, |found| Some(found.is_some()))
    }

    /// What `name` in `dir` is. It never sleeps or allocates, and `dir` may have been released.
    pub fn peek(&self, dir: &Handle<P>, name: &[u8]) -> Peek {
        let answer = self.glance(dir, name, |found| {
            let Some(found) = found else {
                return Some(Peek::Absent);
            };
            let mut in_use = false;
            let stat = self.table.try_look(found.ino, |node| match node {
                Some(node) => {
                    let state = node.state.try_read()?;
                    in_use = node.users.load(Ordering::Relaxed) != 0;
                    Some(node.stat(&state))
                }
                None => {
                    let Stored {
                        identity,
                        links,
                        inode,
                    } = self.named_inode(dir.ino(), &found).ok()?;
                    let xattr_bytes = blob::len(&self.device, inode.xattrs);
                    Some(node::stat(found.ino, &identity, links, &inode, xattr_bytes))
                }
            })?;
            let sound = stat.kind == found.kind
                && stat.nlink > 0
                && !self.is_ancestor(dir.ino(), found.ino);
            sound.then_some(match in_use {
                true => Peek::InUse(stat),
                false => Peek::Found(stat),
            })
        });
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
        let dir = dir.directory()?;
        let mut entry = Entry::blank();
        while from < i64::MAX as u64 {
            let state = dir.state.read();
            let (list, version) = (self.list(dir.ino, &state.inode), dir.version());
            let mut gap = list.seek(from)?;
            // The first step keeps the lock, so that changes cannot hold a listing still.
            let mut locked = Some(state);
            loop {
                if gap.next_key == NO_KEY {
                    return Ok(());
                }
                let step = list.step(&gap, &mut entry);
                if locked.take().is_none() && !dir.unchanged(version) {
                    break;
                }
                let (target, next) = step?;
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
                (from, gap) = (gap.next_key + 1, next);
            }
        }
        Ok(())
    }
}

impl<M: Media, P: Platform> List<'_, M, P> {
    /// Reads the member after `gap`. Returns what it names, unless it is a sentinel, and the gap
    /// after it.
    #[inline(always)]
    fn step(&self, gap: &Gap, entry: &mut Entry) -> Result<(Option<(Ino, Kind)>, Gap)> {
        let mut target = None;
        if gap.next_key % 2 == 1 {
            self.device.entry(gap.next, self.dir, entry)?;
            let listable = gap.next_key > KEYS_PER_HASH && is_name(entry.name());
            target = Some(
                entry
                    .target()
                    .filter(|_| listable)
                    .ok_or(Damage::Entry.at(gap.next))?,
            );
        } else if gap.next_key % sentinel_key(1 << 31) != 0 {
            return Err(Damage::Entry.at(gap.next));
        }
        Ok((target, self.gap_after(gap.next, gap.next_key)?))
    }
}
