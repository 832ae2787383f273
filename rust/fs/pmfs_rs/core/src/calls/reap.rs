// SPDX-License-Identifier: GPL-2.0

//! Frees, in the background, what was too large for one batch or was left by a power cut.

use core::sync::atomic::Ordering;

use super::context::Calls;
use super::handles::pin;
use super::retry::retry;
use super::trim::{between_steps, finish_trim};
use crate::base::{Damage, Error, Ino, Media, Mutex, PageIndex, Platform, Result};
use crate::format::inode::header::{FIRST_ORPHAN, ORPHAN_NEXT, ORPHAN_PREV};
use crate::format::layout::state;
use crate::latest::{shed_node, table, unmap_some, Handle, InodeRef, Latest, Locked};
use crate::structures::file_map;

/// How many orphans are taken from the list for each walk of it.
const ORPHANS_AT_ONCE: usize = 32;

impl<M: Media, P: Platform> Calls<M, P> {
    /// Frees the orphans that nobody uses, and finishes interrupted shrinks. Their space is free
    /// on return. With nothing to do, or where nothing may change, it returns at once. It also ends
    /// if its caller is being killed, and if others make orphans as fast as it frees them.
    pub fn reap(&self) -> Result {
        reap(self)
    }

    /// Leaves the orphans that there are now to the next writable mount.
    pub fn keep_orphans(&self) {
        self.reap_wanted.0.store(false, Ordering::Release);
        self.latest
            .queue
            .ledger(|ledger| ledger.note_reaped(u64::MAX, u64::MAX));
    }
}

/// See [`Calls::reap`].
pub(super) fn reap<M: Media, P: Platform>(calls: &Calls<M, P>) -> Result {
    if !reap_some(calls)? {
        return Ok(());
    }
    let inodes = calls.latest.reader().sealed(state::INODES, Damage::State)?;
    for _ in 0..=inodes as usize / ORPHANS_AT_ONCE {
        if !P::may_continue() || !reap_some(calls)? {
            break;
        }
    }
    calls.committer.commit_all(&calls.latest)
}

/// Frees some orphans, and tells whether there were any.
fn reap_some<M: Media, P: Platform>(calls: &Calls<M, P>) -> Result<bool> {
    let (latest, wanted) = (&calls.latest, &calls.reap_wanted.0);
    let _reaper = calls.reaper.lock();
    if latest.state.check_changeable().is_err() || !wanted.swap(false, Ordering::AcqRel) {
        return Ok(false);
    }
    // Only a batch puts an inode on the list, or takes it off.
    calls.committer.commit_all(latest)?;
    let mut orphans = [const { None }; ORPHANS_AT_ONCE];
    let still = calls.committer.hold_still();
    let mut result = find_orphans(latest, &mut orphans);
    drop(still);
    for orphan in orphans.iter().flatten() {
        result = result.and_then(|()| strip(calls, &orphan.inode));
        calls.let_go(orphan);
    }
    let found = orphans.iter().any(Option::is_some);
    match result {
        Ok(()) if !found => {}
        Ok(()) | Err(Error::NoMemory) => wanted.store(true, Ordering::Release),
        // Another round would only meet the same damage.
        Err(_) => calls.keep_orphans(),
    }
    result.map(|()| found)
}

fn find_orphans<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    found: &mut [Option<Handle<P>>],
) -> Result {
    let (device, mut places) = (latest.reader(), found.iter_mut().peekable());
    let (mut prev, mut link) = (FIRST_ORPHAN, state::ORPHANS);
    while places.peek().is_some() {
        let ino = Ino(device.sealed(link, Damage::Orphans)?);
        if ino.0 == 0 {
            break;
        }
        // Each member names the one before it, so the walk cannot go round.
        let (at, damaged) = (ino.offset(), Damage::Orphans.at(link));
        if !device.in_pool(at) || device.sealed(at + ORPHAN_PREV, Damage::Orphans)? != prev {
            return Err(damaged);
        }
        let claimed = match claim_orphan(latest, ino) {
            Err(Error::Stale) => return Err(damaged),
            claimed => claimed?,
        };
        if let Some((orphan, place)) = claimed.and_then(|orphan| Some((orphan, places.next()?))) {
            *place = Some(orphan);
        }
        (prev, link) = (ino.0, at + ORPHAN_NEXT);
        P::may_continue();
    }
    Ok(())
}

/// Opens a listed inode if there is anything to do to it.
fn claim_orphan<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    ino: Ino,
) -> Result<Option<Handle<P>>> {
    let inode = pin(latest, ino)?;
    {
        let locked = Locked::new(&inode);
        let abandoned = locked.links == 0 && inode.users() == 0;
        if !inode.is_dead() && (abandoned || locked.inode.trimming) {
            if abandoned {
                locked.reserve_for_the_reaper();
            }
            return Ok(Some(Handle::new(inode.clone())));
        }
    }
    latest.inodes.unpin(&inode);
    Ok(None)
}

/// Frees an orphan's pages until releasing it can do the rest.
fn strip<M: Media, P: Platform>(calls: &Calls<M, P>, orphan: &InodeRef<P>) -> Result {
    if !orphan.is_going() {
        return finish_trim(calls, orphan);
    }
    let (latest, mut pages) = (&calls.latest, PageIndex(0)..file_map::END);
    loop {
        let done = retry(calls, || {
            let mut locked = Locked::new(orphan);
            if latest.has_small_map(&locked) {
                return Ok(true);
            }
            if locked.inode.sentinels > 0 {
                table::remove_sentinel(latest, &mut locked, &orphan.changing())?;
            } else if locked.inode.borrows {
                shed_node(latest, &mut locked)?;
            } else if pages.is_empty() {
                return Err(Damage::FileMap.at(orphan.ino.offset()).into());
            } else {
                unmap_some(latest, &mut locked, &mut pages, None)?;
            }
            Ok(false)
        })?;
        if done {
            return Ok(());
        }
        between_steps(calls)?;
    }
}
