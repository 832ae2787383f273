// SPDX-License-Identifier: GPL-2.0

//! What every step of a pass works with.

use super::abi::{Cursor, Sighting};
use crate::base::{Damage, Error, Ino, Media, Page, Platform, Result, Run, PAGE};
use crate::device::{Age, Decode as _, Reader};
use crate::format::layout::{self, state};
use crate::format::marks::{Cell, Mark};
use crate::format::sums::MarkSum;
use crate::format::word::epoch_of;

/// What looking at a page, a name or an inode costs, where a slot costs 1.
pub(super) const LOOK: u64 = 8;

/// Any count of a node's owners divides it, so that each can claim an equal part of the node's pages.
const PARTS: u64 = 16 * 27 * 25 * 7 * 11 * 13 * 17 * 19 * 23 * 29;
const _: () = assert!(Mark::MOST_NODE_OWNERS < 31);

/// Why a step ends early.
pub(super) enum Halt {
    /// It has used up its budget.
    Spent,
    Seen(Sighting),
    /// An inode's counts are not what the walk has found, which may be because it has changed meanwhile.
    Miscounted(Error),
    Failed(Error),
}

impl Halt {
    /// Makes a failure that is damage a sighting.
    pub(super) fn blaming(self, ino: Option<Ino>) -> Self {
        match self {
            Self::Failed(error) if error.as_recorded().is_some() => {
                Self::Seen(Sighting::Damage { ino, error })
            }
            halt => halt,
        }
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) type Outcome<T = ()> = Result<T, Halt>;

/// One attempt at a step. Before anything that can fail, it moves `cursor` to where the pass then goes on.
pub(super) struct Step<'a, M: Media, P: Platform> {
    pub(super) device: &'a Reader<M, P>,
    pub(super) cursor: Cursor,
    pub(super) budget: u64,
    pub(super) reads_data: bool,
    /// Room for the longest blob.
    pub(super) buffer: &'a mut [u8],
}

/// Counts one more.
pub(super) fn count(counter: &mut u64) {
    *counter = counter.wrapping_add(1);
}

/// Fails with `damage` unless all `is_sound`.
pub(super) fn require(is_sound: bool, damage: Error) -> Result {
    is_sound.then_some(()).ok_or(damage)
}

/// Whether a mount has had `epoch`, or has it. A later one would take a word that has it for its own.
pub(super) fn has_begun<M: Media, P: Platform>(device: &Reader<M, P>, epoch: u64) -> bool {
    // A read-only mount has not counted itself. Damage to the count is the header's.
    let last = device
        .sealed(state::MOUNTS, Damage::State)
        .unwrap_or(device.mount());
    epoch
        <= if device.age() == Age::Version1 {
            last
        } else {
            epoch_of(last)
        }
}

impl<M: Media, P: Platform> Step<'_, M, P> {
    /// Comes only after the cursor has moved on.
    pub(super) fn spend(&mut self, cost: u64) -> Outcome {
        self.budget = self.budget.saturating_sub(cost);
        (self.budget != 0).then_some(()).ok_or(Halt::Spent)
    }

    /// What the numbers of `run` count for in a balance. It is the same whole or in parts.
    pub(super) fn weight(&self, run: Run) -> u64 {
        self.weight_for_one_of(run, 1)
    }

    fn weight_for_one_of(&self, run: Run, owners: u8) -> u64 {
        let mut sum = MarkSum::default();
        sum.change(self.device.salt(), run, 0, 1);
        sum.0
            .wrapping_mul(PARTS.checked_div(owners.into()).unwrap_or(0))
    }

    /// The same for the offset of a cell, or the number of an inode.
    pub(super) fn weight_of(&self, number: u64) -> u64 {
        self.weight(Run::one(Page(number))).rotate_left(23)
    }

    pub(super) fn read_page(&mut self, page: Page) -> Result {
        let room = self.buffer.get_mut(..PAGE as usize).ok_or(Error::Invalid)?;
        self.device.read(page.start(), room)
    }

    /// Takes note that the present inode has `page`, which must be marked so, and as its alone unless it `may_be_shared`.
    /// It lies in a node that has so many `owners`.
    pub(super) fn claim_page(&mut self, page: Page, may_be_shared: bool, owners: u8) -> Result {
        require(
            self.device.in_pool(page.start()),
            Damage::Address.at(page.start()),
        )?;
        let mark = self.device.mark(page)?;
        let is_marked = mark == Mark::Whole || may_be_shared && mark.is_mapped();
        require(is_marked, Damage::Allocation.at(layout::mark_offset(page)))?;
        self.cursor.balance.space = self
            .cursor
            .balance
            .space
            .wrapping_add(self.weight_for_one_of(Run::one(page), owners));
        count(&mut self.cursor.walk.pages);
        Ok(())
    }

    /// The same for a cell.
    pub(super) fn claim_cell(&mut self, Cell { class, at }: Cell) -> Result {
        require(self.device.holds(class, at)?, Damage::Allocation.at(at))?;
        self.cursor.balance.space = self.cursor.balance.space.wrapping_add(self.weight_of(at.0));
        Ok(())
    }
}
