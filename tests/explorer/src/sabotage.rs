// SPDX-License-Identifier: GPL-2.0

//! Tests the tester: faults that are put into a trace, as if the core had them.

use std::fmt;

use pmfs_core::{Drain, Fence, Flush};

use crate::sim::{Access, Barrier, Event};

/// The fences that end the steps of a batch.
const STEPS: [Fence; 5] = [
    Fence::Prepare,
    Fence::Claim,
    Fence::Link,
    Fence::Unlink,
    Fence::Release,
];

/// A fault.
#[derive(Clone, Debug)]
pub enum Sabotage {
    /// The call is never made.
    Drop(Barrier),
    /// The steps that these fences end are taken in the other order.
    Swap(Barrier, Barrier),
}

impl Barrier {
    fn made(self, event: &Event) -> bool {
        event.name == Some(self)
    }
}

impl Sabotage {
    /// Each barrier dropped, and each step of a batch swapped with the next.
    pub fn all() -> impl Iterator<Item = Self> {
        let flushes = Flush::ALL.iter().copied().map(Barrier::Flush);
        let drains = Drain::ALL.iter().copied().map(Barrier::Drain);
        let fences = Fence::ALL.iter().copied().map(Barrier::Fence);
        let swaps = STEPS
            .windows(2)
            .map(|pair| Self::Swap(Barrier::Fence(pair[0]), Barrier::Fence(pair[1])));
        flushes
            .chain(drains)
            .chain(fences)
            .map(Self::Drop)
            .chain(swaps)
    }

    fn barrier(&self) -> Barrier {
        let (Self::Drop(barrier) | Self::Swap(barrier, _)) = self;
        *barrier
    }

    /// Whether it would change `event`.
    pub fn touches(&self, event: &Event) -> bool {
        self.barrier().made(event)
    }

    /// Whether only a second cut can show it.
    pub fn is_in_recovery(&self) -> bool {
        matches!(
            self.barrier(),
            Barrier::Flush(Flush::Undo) | Barrier::Fence(Fence::Undo | Fence::Reclaim)
        )
    }

    /// Whether only a cut after the death of a borrower can.
    pub fn is_after_a_death(&self) -> bool {
        matches!(
            self.barrier(),
            Barrier::Flush(Flush::BorrowersMark) | Barrier::Fence(Fence::BorrowersMark)
        )
    }

    /// Changes `trace`, but not its length.
    pub fn commit(&self, trace: &mut [Event]) {
        match self {
            Self::Drop(barrier) => {
                let calls = trace.iter_mut().filter(|event| barrier.made(event));
                calls.for_each(|event| event.access = Access::Flush(0, 0));
            }
            Self::Swap(first, second) => {
                let is_fence = |event: &Event| matches!(event.access, Access::Fence);
                let fences: Vec<_> = (0..trace.len())
                    .filter(|&at| is_fence(&trace[at]))
                    .collect();
                for ends in fences.windows(3) {
                    let [before, middle, end] = [ends[0], ends[1], ends[2]];
                    if first.made(&trace[middle]) && second.made(&trace[end]) {
                        // What earlier calls stored is no part of the step.
                        let own = |&at: &usize| trace[at].cpu == trace[middle].cpu;
                        let start = (before + 1..=middle).rev().take_while(own).last();
                        trace[start.unwrap_or(middle)..=end].rotate_right(end - middle);
                    }
                }
            }
        }
    }
}

impl fmt::Display for Sabotage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drop(barrier) => write!(f, "drop {barrier}"),
            Self::Swap(first, second) => write!(f, "swap the steps of {first} and {second}"),
        }
    }
}
