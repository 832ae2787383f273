// SPDX-License-Identifier: GPL-2.0

//! How far the reaper has come, and its one walk along the device's list of orphans after a mount.
//!
//! What this mount abandons reaches the reaper through the queue, so nothing else reads that list.

use core::sync::atomic::{AtomicBool, AtomicU64};

use crate::base::collections::Padded;
use crate::base::{Damage, Ino, Lock, LockClass, Media, Platform, Result};
use crate::device::{Decode as _, Reader};
use crate::format::inode::header::{FIRST_ORPHAN, ORPHAN_NEXT, ORPHAN_PREV};
use crate::format::layout::state;
use crate::latest::InodeRef;

/// How many members are read from the list at a time.
pub(super) const AT_ONCE: usize = 32;

pub(super) struct Reaper<P: Platform> {
    /// The last member that the walk has left on the list, pinned.
    pub(super) passed: Lock<P, Option<InodeRef<P>>>,
    pub(super) is_walking: AtomicBool,
    /// How many of the inodes that this mount has abandoned have been dealt with.
    pub(super) reaped: Padded<AtomicU64>,
}

impl<P: Platform> Reaper<P> {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            passed: P::mutex(LockClass::Reaper, None)?,
            is_walking: AtomicBool::new(false),
            reaped: Padded(AtomicU64::new(0)),
        })
    }
}

/// Fills `members` with those that follow `passed`, or with the first if that has left the list, and
/// counts them. No batch may be under way.
pub(super) fn read_members<M: Media, P: Platform>(
    device: &Reader<M, P>,
    passed: Option<&InodeRef<P>>,
    members: &mut [Ino; AT_ONCE],
) -> Result<usize> {
    let (mut prev, mut link) = (FIRST_ORPHAN, state::ORPHANS);
    if let Some(ino) = passed.filter(|it| !it.is_dead()).map(|it| it.ino) {
        if device.sealed(ino.offset() + ORPHAN_PREV, Damage::Orphans)? != 0 {
            (prev, link) = (ino.0, ino.offset() + ORPHAN_NEXT);
        }
    }
    for (count, member) in members.iter_mut().enumerate() {
        let ino = Ino(device.sealed(link, Damage::Orphans)?);
        if ino.0 == 0 {
            return Ok(count);
        }
        // Each member names the one before it, so the walk cannot go round.
        let at = ino.offset();
        if !device.in_pool(at)
            || device.sealed(at + ORPHAN_PREV, Damage::Orphans)? != prev
            || device.inode(ino)?.is_none()
        {
            return Err(Damage::Orphans.at(link));
        }
        (*member, prev, link) = (ino, ino.0, at + ORPHAN_NEXT);
    }
    Ok(AT_ONCE)
}
