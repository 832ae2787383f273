// SPDX-License-Identifier: GPL-2.0

//! Collects a batch's intents.

use crate::base::collections::{Map, Stack};
use crate::base::{Damage, Media, Offset, Platform, Result, Run, CHUNK_PAGES};
use crate::device::{Decode as _, Reader};
use crate::format::intent::{Change, RawIntent, Step};
use crate::format::layout::{mark_offset, sum_offset};
use crate::format::marks::Mark;
use crate::format::sums::MarkSum;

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

/// Intents, with a bit for each step that has one.
pub(super) struct List<P: Platform> {
    all: Stack<P, RawIntent>,
    steps: u8,
}

impl<P: Platform> List<P> {
    fn new(most: usize) -> Result<Self> {
        Stack::new(most).map(|all| Self { all, steps: 0 })
    }

    fn clear(&mut self) {
        self.all.clear();
        self.steps = 0;
    }

    pub(super) fn all(&self) -> &[RawIntent] {
        &self.all
    }

    pub(super) fn has(&self, step: Step) -> bool {
        self.steps & step.bit() != 0
    }

    #[inline]
    fn push(&mut self, step: Step, change: Change) -> Result {
        self.steps |= step.bit();
        self.all.push(RawIntent::new(step, change))
    }
}

/// The intents so far, of one lane or of what the lanes have in common.
pub(super) struct Intents<P: Platform> {
    /// Those whose words no other thread stores to.
    pub(super) own: List<P>,
    /// Those for marks, of which a word has eight.
    marks: List<P>,
    /// How far they move the sum of each chunk.
    sums: Map<P, u64, MarkSum>,
    pub(super) pages: Total,
    pub(super) inodes: Total,
}

impl<P: Platform> Intents<P> {
    /// Room for a lane's part of the weight `most`, on a device of so many `chunks`.
    pub(super) fn of_a_lane(most: usize, chunks: u64) -> Result<Self> {
        Self::new(most, most, most.min(chunks as usize))
    }

    /// Room for what lanes of the weight `most` in all hand to [`gather`](Self::gather).
    pub(super) fn in_common(most: usize, chunks: u64) -> Result<Self> {
        let sums = most.min(chunks as usize);
        Self::new(most.saturating_add(sums), 0, sums)
    }

    fn new(own: usize, marks: usize, sums: usize) -> Result<Self> {
        Ok(Self {
            own: List::new(own)?,
            marks: List::new(marks)?,
            sums: Map::new(sums)?,
            pages: Total::default(),
            inodes: Total::default(),
        })
    }

    pub(super) fn clear(&mut self) {
        self.own.clear();
        self.marks.clear();
        self.sums.clear();
        (self.pages, self.inodes) = Default::default();
    }

    /// Takes over a lane's marks, and what they do to the sums and the totals.
    pub(super) fn gather(&mut self, lane: &Self) -> Result {
        for &raw in lane.marks.all() {
            self.own.all.push(raw)?;
        }
        self.own.steps |= lane.marks.steps;
        for &(chunk, moved) in lane.sums.entries() {
            let sum = self.sums.entry(chunk)?;
            sum.0 = sum.0.wrapping_add(moved.0);
        }
        self.pages.add(lane.pages.claimed, lane.pages.released);
        self.inodes.add(lane.inodes.claimed, lane.inodes.released);
        Ok(())
    }

    #[inline]
    pub(super) fn push(&mut self, step: Step, change: Change) -> Result {
        self.own.push(step, change)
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
    #[inline(always)]
    pub(super) fn marks<M: Media>(
        &mut self,
        device: &Reader<M, P>,
        step: Step,
        run: Run,
        old: Mark,
        new: Mark,
    ) -> Result {
        match (old, new) {
            _ if old == new => return Ok(()),
            (Mark::Free, _) => self.pages.add(run.count, 0),
            (_, Mark::Free) => self.pages.add(0, run.count),
            _ => {}
        }
        match run.count {
            ..CHUNK_PAGES => self.few_marks(device, step, run, [old, new]),
            _ => self.many_marks(device, step, run, [old, new]),
        }
    }

    /// A run this long is being claimed or released. Its whole chunks are checked by their sums, and
    /// those that become free need no intent each.
    #[inline(never)]
    fn many_marks<M: Media>(
        &mut self,
        device: &Reader<M, P>,
        step: Step,
        run: Run,
        [old, new]: [Mark; 2],
    ) -> Result {
        let (head, rest) = run.split_at(run.page.0.wrapping_neg() % CHUNK_PAGES);
        let (chunks, tail) = rest.split_at(rest.count & !(CHUNK_PAGES - 1));
        for chunk in chunks.by_chunk() {
            let (number, mut sum) = (chunk.page.chunk(), MarkSum::default());

            sum.change(device.salt(), chunk, old.encode(), 0);
            let moved = self.sums.get(number).map_or(0, |moved| moved.0);
            let stored = device.sum(number)?;
            if MarkSum(stored.wrapping_add(moved).wrapping_add(sum.0)).value() != 0 {
                return Err(Damage::Allocation.at(mark_offset(chunk.page)));
            }
        }
        if new != Mark::Free || chunks.count == 0 {
            return self.few_marks(device, step, run, [old, new]);
        }
        for end in [head, tail].into_iter().filter(|end| end.count != 0) {
            self.few_marks(device, step, end, [old, new])?;
        }
        let (page, count, old) = (chunks.page, chunks.count as u16, old.encode());
        self.marks.push(
            step,
            Change::Marks {
                page,
                count,
                old,
                new: new.encode(),
            },
        )?;
        let (at, count) = (
            sum_offset(page.chunk()),
            (chunks.count / CHUNK_PAGES) as u16,
        );
        self.push(step, Change::FreeSums { at, count })
    }

    #[inline(never)]
    fn few_marks<M: Media>(
        &mut self,
        device: &Reader<M, P>,
        step: Step,
        run: Run,
        [old, new]: [Mark; 2],
    ) -> Result {
        let (old, new) = (old.encode(), new.encode());
        for part in run.by_chunk() {
            self.sums
                .entry(part.page.chunk())?
                .change(device.salt(), part, old, new);
        }
        self.marks.push(
            step,
            Change::Marks {
                page: run.page,
                count: run.count as u16,
                old,
                new,
            },
        )
    }

    /// Like [`marks`](Self::marks), for a part of one chunk and after [`gather`](Self::gather).
    pub(super) fn recount<M: Media>(
        &mut self,
        device: &Reader<M, P>,
        step: Step,
        run: Run,
        [old, new]: [Mark; 2],
    ) -> Result {
        if old == new {
            return Ok(());
        } else if new == Mark::Free {
            self.pages.add(0, run.count);
        }
        let (page, count, old, new) = (run.page, run.count as u16, old.encode(), new.encode());
        self.sums
            .entry(page.chunk())?
            .change(device.salt(), run, old, new);
        self.push(
            step,
            Change::Marks {
                page,
                count,
                old,
                new,
            },
        )
    }

    /// Comes after the last of the marks. A sum that was wrong stays so.
    #[inline]
    pub(super) fn sums<M: Media>(&mut self, device: &Reader<M, P>) -> Result {
        for &(chunk, moved) in self.sums.entries() {
            let at = sum_offset(chunk);
            let old = device.sum(chunk)?;
            let [old, new] =
                [old, old.wrapping_add(moved.0)].map(|sum| device.salt().seal(at, sum));
            self.own.push(Step::Claim, Change::Word { at, old, new })?;
        }
        Ok(())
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
