// SPDX-License-Identifier: GPL-2.0

//! Collects a batch's intents.

use crate::base::collections::Stack;
use crate::base::{Damage, Media, Offset, Platform, Result, Run};
use crate::device::Reader;
use crate::format::intent::{Change, RawIntent, Step};
use crate::format::marks::Mark;

/// How far a batch moves one of the superblock's totals.
#[derive(Clone, Copy, Default)]
pub(super) struct Total {
    claimed: u64,
    released: u64,
}

impl Total {
    #[inline]
    pub(super) fn add(&mut self, claimed: u64, released: u64) {
        self.claimed = self.claimed.saturating_add(claimed);
        self.released = self.released.saturating_add(released);
    }
}

/// The intents so far.
pub(super) struct Intents<P: Platform> {
    all: Stack<P, RawIntent>,
    pub(super) pages: Total,
    pub(super) inodes: Total,
}

impl<P: Platform> Intents<P> {
    pub(super) fn new(most: usize) -> Result<Self> {
        Ok(Self {
            all: Stack::new(most)?,
            pages: Total::default(),
            inodes: Total::default(),
        })
    }

    pub(super) fn clear(&mut self) {
        self.all.clear();
        (self.pages, self.inodes) = Default::default();
    }

    pub(super) fn all(&self) -> &[RawIntent] {
        &self.all
    }

    #[inline]
    pub(super) fn push(&mut self, step: Step, change: Change) -> Result {
        self.all.push(RawIntent::new(step, change))
    }

    /// Takes the sealed word at `at` from `old` to `new`, if they differ.
    #[inline]
    pub(super) fn sealed<M: Media>(
        &mut self,
        device: &Reader<M, P>,
        step: Step,
        at: Offset,
        [old, new]: [u64; 2],
    ) -> Result {
        if old == new {
            return Ok(());
        }
        let salt = device.salt();
        self.push(
            step,
            Change::Word {
                at,
                old: salt.seal(at, old),
                new: salt.seal(at, new),
            },
        )
    }

    /// Takes the marks of `run` from `old` to `new`, if they differ, and counts the pages.
    #[inline]
    pub(super) fn marks(&mut self, step: Step, run: Run, old: Mark, new: Mark) -> Result {
        match (old, new) {
            _ if old == new => return Ok(()),
            (Mark::Free, _) => self.pages.add(run.count, 0),
            (_, Mark::Free) => self.pages.add(0, run.count),
            _ => {}
        }
        let (old, new) = (old.encode(), new.encode());
        self.push(
            step,
            Change::Marks {
                page: run.page,
                count: run.count as u16,
                old,
                new,
            },
        )
    }

    pub(super) fn total<M: Media>(
        &mut self,
        device: &Reader<M, P>,
        at: Offset,
        total: Total,
    ) -> Result {
        if total.claimed | total.released == 0 {
            return Ok(());
        }
        let old = device.sealed(at, Damage::State)?;
        let raised = old.saturating_add(total.claimed);
        let lowered = raised
            .checked_sub(total.released)
            .ok_or(Damage::State.at(at))?;
        self.sealed(device, Step::Claim, at, [old, raised])?;
        self.sealed(device, Step::Release, at, [raised, lowered])
    }
}
