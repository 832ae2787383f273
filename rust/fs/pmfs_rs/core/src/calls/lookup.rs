// SPDX-License-Identifier: GPL-2.0

//! Finds the inode that a name names, under its directory's lock.

use super::context::{apart, Calls};
use crate::base::{Damage, Error, Ino, Kind, Media, Platform, Result};
use crate::device::{Decode, Packed, Reader};
use crate::latest::{Handle, InodeRef, InodeState, Latest};
use crate::structures::directory::{Found, List, Search};
use crate::structures::name::Name;

/// Whether `ino` is one of the ancestors of `dir` that are known without reading any.
#[inline]
pub(super) fn is_ancestor<M: Media, P: Platform>(
    device: &Reader<M, P>,
    dir: Ino,
    ino: Ino,
) -> bool {
    ino == dir || ino == device.superblock().root()
}

/// Reads the inode that an entry of `dir` names, which is not in memory. It has the entry's kind.
#[inline(always)]
pub(super) fn read_named(
    device: &impl Decode,
    dir: Ino,
    found: &Found,
    into: &mut Packed,
) -> Result {
    let kind = device.packed_inode(found.ino, into)?;
    let is_placed = |kind| match kind {
        Kind::Directory => into.unpack(kind).inode.parent == dir,
        _ => true,
    };
    match kind == Some(found.kind) && into.unpack(found.kind).links > 0 && is_placed(found.kind) {
        true => Ok(()),
        false => Err(Damage::Entry.at(found.gap.next)),
    }
}

/// Pins the inode that `name` names in `dir`, whose lock gives `state`.
#[inline(always)]
fn pin_named<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    (dir, state): (Ino, &InodeState),
    name: Name<'_>,
) -> Result<(InodeRef<P>, Found)> {
    let (device, inodes) = (latest.reader(), &latest.inodes);
    let glimpse = device.glimpse();
    let search = match glimpse.as_ref().map(
        #[inline(always)]
        |it| state.list(it, dir).search(name),
    ) {
        Some(Ok(search)) => search,
        _ => apart(move || state.list(device, dir).search(name))?,
    };
    let Search::Found(found) = search else {
        return Err(Error::NotFound);
    };
    let inode = inodes.pin(device, found.ino, || {
        let mut packed = Packed::blank();
        if glimpse.is_none_or(
            #[inline(always)]
            |it| read_named(&it, dir, &found, &mut packed).is_err(),
        ) {
            let packed = &mut packed;
            apart(move || read_named(device, dir, &found, packed))?;
        }
        Ok(packed.unpack(found.kind))
    })?;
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
        list: &List<'_, Reader<M, P>>,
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
}
