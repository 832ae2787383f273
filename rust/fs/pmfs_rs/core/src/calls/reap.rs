// SPDX-License-Identifier: GPL-2.0

//! Frees, in the background, what was too large for one batch or was left by a power cut.

use core::sync::atomic::Ordering;

use super::context::Calls;
use super::handles::pin;
use super::orphans::{read_members, AT_ONCE};
use super::retry::retry;
use super::trim::{between_steps, finish_trim};
use crate::base::{Damage, Error, Ino, Media, Mutex, PageIndex, Platform, Result};
use crate::latest::{shed_node, table, take_over_orphan, unmap_some, Handle, InodeRef, Locked};
use crate::structures::file_map;

impl<M: Media, P: Platform> Calls<M, P> {
    /// Frees the orphans that nobody uses now, and finishes interrupted shrinks. Their space is free
    /// on return. With nothing to do, or where nothing may change, it returns at once. It also ends
    /// if its caller is being killed.
    pub fn reap(&self) -> Result {
        reap(self)
    }

    /// Leaves the orphans that there are now to the next writable mount.
    pub fn keep_orphans(&self) {
        give_up(self, &mut self.reaper.passed.lock());
    }

    /// Has the reaper look for what earlier mounts have left.
    pub(crate) fn seek_orphans(&self) {
        self.reaper.is_walking.store(true, Ordering::Release);
        self.latest.platform.wake_reaper();
    }

    /// Whether the reaper has dealt with what earlier mounts have left, and with so many of the inodes
    /// that this one has abandoned.
    pub(crate) fn has_reaped(&self, abandoned: u64) -> bool {
        !self.reaper.is_walking.load(Ordering::Acquire)
            && self.reaper.reaped.0.load(Ordering::Acquire) >= abandoned
    }
}

/// See [`Calls::reap`].
pub(super) fn reap<M: Media, P: Platform>(calls: &Calls<M, P>) -> Result {
    let (latest, goal) = (&calls.latest, calls.latest.queue.ever_abandoned());
    if calls.has_reaped(goal) || latest.state.check_changeable().is_err() {
        return Ok(());
    }
    // Other threads can make the walk start again.
    let inodes = latest.queue.ledger().all_inodes();
    let mut groups = 0..=inodes as usize / AT_ONCE;
    loop {
        let mut passed = calls.reaper.passed.lock();
        let outcome = if latest.state.check_changeable().is_err() {
            break;
        } else if calls.reaper.reaped.0.load(Ordering::Acquire) < goal {
            reap_abandoned(calls)
        } else if calls.reaper.is_walking.load(Ordering::Acquire) && groups.next().is_some() {
            reap_listed(calls, &mut passed)
        } else {
            break;
        };
        // Another round would only meet the same damage.
        if outcome.is_err_and(|error| error != Error::NoMemory) {
            give_up(calls, &mut passed);
        }
        outcome?;
        drop(passed);
        calls.committer.keep_up(latest)?;
        if !P::may_continue() {
            break;
        }
    }
    calls.committer.commit_all(latest)?;
    calls.committer.chores.tidy(latest)
}

/// Takes the first of the abandoned inodes off their list, with its pin, once `work` is done with it.
fn with_first<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    work: impl FnOnce(&InodeRef<P>) -> Result,
) -> Result {
    let latest = &calls.latest;
    let inode = pin(
        latest,
        latest.queue.first_abandoned().ok_or(Error::Invalid)?,
    )?;
    latest.queue.pop_abandoned(&inode);
    latest.inodes.unpin(&inode);
    let outcome = work(&inode);
    latest.inodes.unpin(&inode);
    calls.reaper.reaped.0.fetch_add(1, Ordering::Release);
    outcome
}

/// Frees the inode that has waited longest.
fn reap_abandoned<M: Media, P: Platform>(calls: &Calls<M, P>) -> Result {
    with_first(calls, |inode| {
        // It is on the device's list before it loses a page.
        calls.committer.commit_inode(&calls.latest, inode, false)?;
        free(calls, &open(inode))
    })
}

fn give_up<M: Media, P: Platform>(calls: &Calls<M, P>, passed: &mut Option<InodeRef<P>>) {
    end_walk(calls, passed);
    while with_first(calls, |_| Ok(())).is_ok() {}
    calls.latest.queue.write_off_abandoned();
}

fn end_walk<M: Media, P: Platform>(calls: &Calls<M, P>, passed: &mut Option<InodeRef<P>>) {
    passed.take().inspect(|it| calls.latest.inodes.unpin(it));
    calls.reaper.is_walking.store(false, Ordering::Release);
}

/// Deals with the next members of the device's list.
fn reap_listed<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    passed: &mut Option<InodeRef<P>>,
) -> Result {
    let (latest, mut members) = (&calls.latest, [Ino::default(); AT_ONCE]);
    // Only a batch takes those that have been dealt with off the list.
    calls.committer.commit_all(latest)?;
    let still = calls.committer.hold_still();
    let count = read_members(latest.reader(), passed.as_ref(), &mut members)?;
    drop(still);
    for &ino in members.iter().take(count) {
        let inode = match pin(latest, ino) {
            // Its last user has closed it meanwhile.
            Err(Error::Stale) => continue,
            inode => inode?,
        };
        let outcome = claim(calls, &inode).map(|orphan| free(calls, &orphan));
        let done_with = match outcome.is_none() && !inode.is_going() {
            true => passed.replace(inode),
            false => Some(inode),
        };
        done_with.inspect(|it| latest.inodes.unpin(it));
        outcome.transpose()?;
    }
    if count < AT_ONCE {
        end_walk(calls, passed);
    }
    Ok(())
}

fn open<P: Platform>(pinned: &InodeRef<P>) -> Handle<P> {
    pinned.pin_again();
    Handle::new(pinned.clone())
}

/// Opens a listed inode if there is anything to do to it that nobody else will.
fn claim<M: Media, P: Platform>(calls: &Calls<M, P>, inode: &InodeRef<P>) -> Option<Handle<P>> {
    let locked = Locked::new(inode);
    let is_table = calls.latest.reader().superblock().quota_table() == Some(inode.ino);
    let is_unused = locked.links == 0 && inode.users() == 0 && !is_table;
    if inode.is_going() || !(is_unused || locked.inode.trimming) {
        return None;
    }
    if is_unused {
        take_over_orphan(&calls.latest, &locked);
    }
    Some(open(inode))
}

fn free<M: Media, P: Platform>(calls: &Calls<M, P>, orphan: &Handle<P>) -> Result {
    let outcome = strip(calls, &orphan.inode);
    calls.let_go(orphan);
    outcome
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
                unmap_some(latest, &mut locked, &mut pages, &|_, _| ())?;
            }
            Ok(false)
        })?;
        if done {
            return Ok(());
        }
        between_steps(calls)?;
    }
}
