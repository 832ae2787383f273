// SPDX-License-Identifier: GPL-2.0

//! Keeps what is known of a device true: its bad blocks, where it lies, its size, and whether it is there.
//!
//! Device-mapper moves a device by suspending it, while somebody copies it, and loading a new
//! table. It holds back requests meanwhile, but tells a mount nothing unless it freezes it. So on
//! a stacked device each tick's first access checks the layout, and each tick's first store sends
//! a read, which waits out a suspension. A store may still slip in behind the copy. Therefore a
//! move that finds stores that no flush has confirmed is followed only if the old memory and the
//! new are alike. If not, the device counts as gone, and holds what a power cut would have left.

use super::device::{Dax, Upkeep, NEVER};
use super::layout::{Run, PAGE};
use crate::{percpu::briefly, prelude::*, task, versions::synchronize_rcu};
use core::sync::atomic::Ordering;
use kernel::sync::rcu;

impl Dax {
    /// # Safety
    ///
    /// The clock is valid; see the invariants.
    #[inline(always)]
    pub(super) unsafe fn clock(&self) -> u64 {
        // SAFETY: By the contract.
        unsafe { &*self.clock }.load(Ordering::Relaxed).into()
    }

    /// The clock of a stacked device, or else [`NEVER`].
    fn tick(&self) -> u64 {
        match self.stacked {
            // SAFETY: Its clock is a static.
            true => unsafe { self.clock() },
            false => NEVER,
        }
    }

    /// Whether [`Self::refresh`] would have nothing to do. This does not sleep.
    #[inline(always)]
    pub fn is_fresh(&self) -> bool {
        let (until, now) = briefly(|| match self.loads_until.load(Ordering::Acquire) {
            NEVER => (NEVER, 0),
            // SAFETY: By the invariants.
            until => (until, unsafe { self.clock() }),
        });
        until == now
    }

    /// Has loads take note of new bad blocks, and of a move. Call it before each piece of work.
    #[inline(always)]
    pub fn refresh(&self) {
        if !self.is_fresh() {
            self.refresh_slowly();
        }
    }

    #[cold]
    fn refresh_slowly(&self) {
        if let Some(outer) = self.outer() {
            return outer.refresh();
        }
        let mut upkeep = self.upkeep.lock();
        if !self.is_fresh() {
            self.catch_up(&mut upkeep, false);
        }
    }

    /// Follows a stacked device that has moved since this tick's check. Only a `thorough` look
    /// finds a move of the middle of a leg alone.
    #[cold]
    pub(crate) fn look_for_a_move(&self, thorough: bool) {
        if self.stacked {
            self.catch_up(&mut self.upkeep.lock(), thorough);
        }
    }

    /// Whether the page at `at` of a stacked device is no longer `frame`. If so, it is followed.
    #[cold]
    pub(crate) fn has_left(&self, at: u64, frame: usize) -> bool {
        let page = Run {
            start: at,
            len: PAGE,
            address: core::ptr::null_mut(),
            pfn: frame,
        };
        let has_left = self.has_moved(&[page]);
        if has_left {
            self.look_for_a_move(true);
        }
        has_left
    }

    fn has_moved(&self, runs: &[Run]) -> bool {
        let mut answers = runs.iter().map(|run| self.driver.confirm(run));
        answers.any(|answer| answer == Err(ESTALE))
    }

    /// Checks a plain device for bad blocks, and a stacked one for a move.
    fn catch_up(&self, upkeep: &mut Upkeep, thorough: bool) {
        if self.is_gone() {
            return;
        }
        // SAFETY: By the invariants.
        let now = unsafe { self.clock() };
        let mut followed = Ok(());
        if !self.stacked {
            self.chart(upkeep);
            self.stores_until.store(now, Ordering::Release);
        } else if self.has_moved(upkeep.layout.landmarks()) {
            followed = self.follow_move(upkeep, upkeep.confirmed);
        } else if thorough && self.has_moved(upkeep.layout.runs()) {
            followed = self.follow_move(upkeep, upkeep.inspected);
        } else if thorough {
            upkeep.inspected = upkeep.confirmed;
        }
        if followed.is_err() {
            self.close(upkeep);
            return self.watcher.ring();
        }
        self.loads_until.store(now, Ordering::Release);
    }

    /// Learns the addresses of the sound parts.
    pub(super) fn chart(&self, upkeep: &mut Upkeep) {
        let next_bad = |at| self.driver.first_bad_page(at, self.size());
        upkeep.has_poison = self.driver.has_poison(0, self.size());
        let Upkeep { layout, tables, .. } = upkeep;
        // SAFETY: These are the device's own tables, and go when it does.
        task::without_fs_reclaim(|| unsafe { self.addresses.chart(layout, tables, next_bad) });
    }

    /// Takes in what a block device has gained since it was opened, up to `size` bytes in all.
    ///
    /// Fails with `ENOSPC` if it has fewer, with `EAGAIN` if it is moving just now, and with `EOPNOTSUPP` if
    /// its stores now need a flush that they did not.
    pub fn extend_to(&self, size: u64) -> Result {
        let (mut upkeep, size) = (self.upkeep.lock(), size & !(PAGE - 1));
        if size <= self.size() {
            return Ok(());
        }
        let block = self.block.filter(|it| size <= it.size()).ok_or(ENOSPC)?;
        if self.stacked {
            self.catch_up(&mut upkeep, true);
        }
        if self.is_gone() {
            return Err(EIO);
        } else if block.has_flush_hints() && !self.holds_stores_back() {
            return Err(EOPNOTSUPP);
        }
        let (published, layout, pins) = task::without_fs_reclaim(|| {
            let (layout, pins) = self.driver.survey(size)?;
            Ok::<_, Error>((KBox::new(layout.clone(), GFP_KERNEL)?, layout, pins))
        })?;
        if !layout.starts_with(&upkeep.layout) {
            return Err(EAGAIN);
        }
        // INVARIANT: The new pins hold all the memory that the old ones did.
        (upkeep.layout, upkeep.pins) = (layout, pins);
        self.layout.replace(published);
        self.size.store(size, Ordering::Release);
        self.chart(&mut upkeep);
        Ok(())
    }

    /// The stores of the first `copied` admissions are sure to have moved along.
    fn follow_move(&self, upkeep: &mut Upkeep, copied: u64) -> Result {
        self.loads_until.store(NEVER, Ordering::Relaxed);
        self.stores_until.store(NEVER, Ordering::Relaxed);
        let survey = || {
            let (layout, pins) = self.driver.survey(self.size())?;
            upkeep.old_pins.reserve(upkeep.pins.len(), GFP_KERNEL)?;
            Ok((KBox::new(layout.clone(), GFP_KERNEL)?, layout, pins))
        };
        let (published, layout, pins) =
            task::without_fs_reclaim(|| task::with_enough_memory(survey))?;
        if upkeep.admitted != copied {
            synchronize_rcu();
            // SAFETY: Both are pinned.
            if !unsafe { layout.holds_the_same_as(&upkeep.layout) } {
                return Err(EIO);
            }
        }
        for pin in core::mem::replace(&mut upkeep.pins, pins) {
            // There is room.
            let _ = upkeep.old_pins.push_within_capacity(pin);
        }
        self.addresses.forget();
        // This waits for all who use the old memory, but for loads of words and for mappings.
        self.layout.replace(published);
        upkeep.layout = layout;
        self.chart(upkeep);
        self.moves.fetch_add(1, Ordering::Release);
        self.watcher.ring();
        Ok(())
    }

    /// How often the device has moved. Mappings from before the last move show the old memory.
    #[inline]
    pub(crate) fn moves(&self) -> u32 {
        self.moves.load(Ordering::Acquire)
    }

    /// Lets go of the memory that the device had left after so many `moves`.
    ///
    /// # Safety
    ///
    /// No file has an entry from before that move.
    pub(crate) unsafe fn unpin_old_memory(&self, moves: u32) {
        let mut upkeep = self.upkeep.lock();
        if self.moves() == moves {
            upkeep.old_pins.clear();
        }
    }

    /// Waits as the next store to a suspended device would, for a caller that has no lock yet.
    #[inline]
    pub fn wait_for_resume(&self) {
        if self.stores_until.load(Ordering::Relaxed) != self.tick() && !self.is_gone() {
            self.block.inspect(|block| block.read_to_wait(0));
        }
    }

    /// Lets stores to a stacked device go ahead until the clock changes, unless it is gone. The first
    /// is to `at`.
    #[cold]
    pub(super) fn admit_stores(&self, at: u64) {
        let at = at.min(self.size().saturating_sub(1));
        self.block.inspect(|block| block.read_to_wait(at));
        self.refresh();
        let mut upkeep = self.upkeep.lock();
        if !self.is_gone() {
            if upkeep.admitted == upkeep.confirmed {
                self.watcher.ring();
            }
            upkeep.admitted = upkeep.admitted.wrapping_add(1);
            self.stores_until.store(self.tick(), Ordering::Release);
        }
    }

    /// Whether a stacked device has let stores in during this tick or the last.
    pub(crate) fn is_taking_stores(&self) -> bool {
        let until = self.stores_until.load(Ordering::Relaxed);
        until != NEVER && self.tick().wrapping_sub(until) <= 1
    }

    /// Makes sure that a stacked device takes the stores so far along when it moves, so that the
    /// old memory is of no interest then.
    pub(crate) fn confirm_stores(&self) {
        let admitted = {
            let upkeep = self.upkeep.lock();
            if upkeep.admitted == upkeep.confirmed || self.is_gone() {
                return;
            }
            self.stores_until.store(NEVER, Ordering::Relaxed);
            upkeep.admitted
        };
        synchronize_rcu();
        self.issue_flush();
        let mut upkeep = self.upkeep.lock();
        upkeep.confirmed = upkeep.confirmed.max(admitted);
        if upkeep.admitted != upkeep.confirmed {
            self.watcher.ring();
        }
    }

    /// Whether some memory below a stacked device is being removed.
    pub(crate) fn is_being_removed(&self) -> bool {
        let layout = self.layout.read((&rcu::read_lock()).into()).clone();
        let mut ends = layout.landmarks().iter();
        ends.any(|run| self.driver.confirm(run) == Err(ENXIO))
    }

    /// Asks the driver about every run, and tells whether any has a bad page. Fails with `ENXIO`
    /// if some memory is being removed, and with `ESTALE` if some has moved.
    fn inspect(&self) -> Result<bool> {
        let layout = self.layout.read((&rcu::read_lock()).into()).clone();
        layout.runs().iter().try_fold(false, |has_poison, run| {
            task::may_continue();
            Ok(has_poison | self.driver.confirm(run)?)
        })
    }

    /// Takes note of all that has happened below a stacked device, and tells whether some of its
    /// memory is being removed.
    pub(crate) fn look_below(&self) -> bool {
        let confirmed = self.upkeep.lock().confirmed;
        match self.inspect() {
            Err(ENXIO) => return true,
            Err(_) => self.look_for_a_move(true),
            Ok(has_poison) => {
                let mut upkeep = self.upkeep.lock();
                upkeep.inspected = upkeep.inspected.max(confirmed);
                if (has_poison || upkeep.has_poison) && !self.is_gone() {
                    self.chart(&mut upkeep);
                }
            }
        }
        false
    }

    /// Makes every later access fail.
    fn close(&self, _upkeep: &mut Upkeep) {
        self.gone.store(true, Ordering::SeqCst);
        self.loads_until.store(NEVER, Ordering::Relaxed);
        self.stores_until.store(NEVER, Ordering::Relaxed);
        self.addresses.forget();
    }

    /// Makes every later access fail, and waits for those in progress.
    pub(crate) fn revoke(&self) {
        self.close(&mut self.upkeep.lock());
        synchronize_rcu();
    }

    /// Lets the driver finish removing the memory.
    ///
    /// # Safety
    ///
    /// [`Self::revoke`] has returned, and no file has a page of the device mapped.
    pub(crate) unsafe fn unpin(&self) {
        let mut upkeep = self.upkeep.lock();
        upkeep.pins.clear();
        upkeep.old_pins.clear();
    }

    /// Asks the device to make all fenced stores durable. Once that has failed it always does,
    /// since the device may have dropped them.
    pub fn flush_device(&self) -> Result {
        if let Some(outer) = self.outer() {
            return outer.flush_device();
        }
        self.issue_flush();
        let failed = self.flush_failed.load(Ordering::Acquire) || self.is_gone();
        (!failed).then_some(()).ok_or(EIO)
    }

    /// A request waits for as long as a stacked device is suspended, so it may then have moved.
    fn issue_flush(&self) {
        if let Some(block) = self.block {
            let _alone = (!self.synchronous).then(|| self.flushing.lock());
            if block.flush().is_err() && !self.needs_no_flush_to_leave() {
                self.flush_failed.store(true, Ordering::Release);
            }
        }
        if self.stacked {
            self.refresh();
        }
    }

    /// Whether memory that a fence makes durable is being removed from under a stacked device. It
    /// takes no more requests, but is ours until it is unpinned.
    fn needs_no_flush_to_leave(&self) -> bool {
        self.stacked && !self.holds_stores_back() && self.is_being_removed()
    }
}
