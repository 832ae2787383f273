// SPDX-License-Identifier: GPL-2.0

//! Frees, in the background, what was too large for one batch or was left by a power cut.

use core::sync::atomic::Ordering;

use crate::file_map::unmap;
use crate::format::inode::header::{FIRST_ORPHAN, ORPHAN_NEXT, ORPHAN_PREV};
use crate::format::layout::state;
use crate::platform::{Mutex, RwLock};
use crate::{Damage, Error, Handle, Ino, Media, Platform, Result, Volume};

/// How many orphans are taken from the list for each walk of it.
const ORPHANS_AT_ONCE: usize = 32;

impl<M: Media, P: Platform> Volume<M, P> {
    pub(crate) fn want_reap(&self) {
        self.reap_wanted.0.store(true, Ordering::Release);
        self.platform.wake_persister();
    }

    /// Frees the orphans that nobody uses, and finishes interrupted shrinks. Their space is free
    /// on return. With nothing to do, or on a read-only volume, it returns at once. It also ends
    /// if its caller is being killed, and if others make orphans as fast as it frees them.
    pub fn reap(&self) -> Result {
        if !self.reap_some()? {
            return Ok(());
        }
        let inodes = self.device.sealed(state::INODES, Damage::State)?;
        for _ in 0..=inodes / ORPHANS_AT_ONCE as u64 {
            if !P::may_continue() || !self.reap_some()? {
                break;
            }
        }
        self.sync()
    }

    /// Leaves the orphans that there are now to the next writable mount.
    pub fn keep_orphans(&self) {
        self.reap_wanted.0.store(false, Ordering::Release);
        self.queue
            .ledger(|ledger| ledger.note_reaped(u64::MAX, u64::MAX));
    }

    /// Frees some orphans, and tells whether there were any.
    fn reap_some(&self) -> Result<bool> {
        let _reaper = self.reaper.lock();
        if self.check_writable().is_err() || !self.reap_wanted.0.swap(false, Ordering::AcqRel) {
            return Ok(false);
        }
        // Only a batch puts an inode on the list, or takes it off.
        self.sync()?;
        let mut orphans = [const { None }; ORPHANS_AT_ONCE];
        let mut result = self.find_orphans(&mut orphans);
        for orphan in orphans.iter().flatten() {
            result = result.and_then(|()| self.strip(orphan));
            self.release(orphan);
        }
        let found = orphans.iter().any(Option::is_some);
        match result {
            Ok(()) if !found => {}
            Ok(()) | Err(Error::NoMemory) => self.reap_wanted.0.store(true, Ordering::Release),
            // Another round would only meet the same damage.
            Err(_) => self.keep_orphans(),
        }
        result.map(|()| found)
    }

    fn find_orphans(&self, found: &mut [Option<Handle<P>>]) -> Result {
        let _persister = self.persister.0.lock();
        let mut places = found.iter_mut().peekable();
        let (mut prev, mut link) = (FIRST_ORPHAN, state::ORPHANS);
        while places.peek().is_some() {
            let ino = Ino(self.device.sealed(link, Damage::Orphans)?);
            if ino.0 == 0 {
                break;
            }
            // Each member names the one before it, so the walk cannot go round.
            let damaged = Damage::Orphans.at(link);
            if !self.device.in_pool(ino.offset())
                || self
                    .device
                    .sealed(ino.offset() + ORPHAN_PREV, Damage::Orphans)?
                    != prev
            {
                return Err(damaged);
            }
            let claimed = self.claim_orphan(ino).map_err(|error| {
                if error == Error::Stale {
                    damaged
                } else {
                    error
                }
            })?;
            if let Some((orphan, place)) = claimed.and_then(|orphan| Some((orphan, places.next()?)))
            {
                *place = Some(orphan);
            }
            (prev, link) = (ino.0, ino.offset() + ORPHAN_NEXT);
            P::may_continue();
        }
        Ok(())
    }

    /// Opens a listed inode if there is anything to do to it.
    fn claim_orphan(&self, ino: Ino) -> Result<Option<Handle<P>>> {
        let node = self.pin(ino)?;
        {
            let state = node.state.write(0);
            let abandoned = state.links == 0 && node.users.load(Ordering::Relaxed) == 0;
            if !node.is_dead() && (abandoned || state.inode.trimming) {
                node.reaping.store(abandoned, Ordering::Release);
                return Ok(Some(Handle::new(node.clone())));
            }
        }
        self.table.unpin(&node);
        Ok(None)
    }

    /// Frees an orphan's pages until releasing it can do the rest.
    fn strip(&self, orphan: &Handle<P>) -> Result {
        let node = &orphan.node;
        if !node.is_going() {
            return self.finish_trim(node);
        }
        let mut pages = 0..unmap::END;
        loop {
            let done = self.change(|| {
                let mut state = node.state.write(0);
                if self.has_small_map(&state) {
                    return Ok(true);
                }
                if state.inode.sentinels > 0 {
                    self.remove_sentinel(node, &mut state)?;
                } else if pages.is_empty() {
                    return Err(Damage::FileMap.at(node.ino.offset()).into());
                } else {
                    self.unmap_some(node, &mut state, &mut pages, None)?;
                }
                Ok(false)
            })?;
            if done {
                return Ok(());
            }
            self.between_steps()?;
        }
    }

    /// Lets others run during a long freeing. The persister's own thread may be the one that does
    /// it, so nobody else can be counted on to commit the calls that wait in the queue.
    pub(super) fn between_steps(&self) -> Result {
        P::may_continue();
        self.persist_sealed()
    }
}
