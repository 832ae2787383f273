// SPDX-License-Identifier: GPL-2.0

//! Repeats an attempt at a change, and between the attempts has the batches run that it waits for.

use super::context::Calls;
use crate::base::{Damage, Error, Media, Offset, Platform, Result};
use crate::latest::{Attempt, Stall};

/// How often a call waits for batches to settle one slot. Once is enough, unless other threads
/// keep changing it or damage has made a pointer that no record accounts for.
const SLOT_RETRIES: u32 = 16;

/// What one change has waited for so far.
#[derive(Default)]
pub(super) struct Waits {
    slot: Offset,
    for_slot: u32,
    /// It has been refused a chunk for a vault.
    pub(super) has_starved: bool,
    /// That was for a quota.
    pub(super) is_over_quota: bool,
    /// It has had the deleted files freed, which count for their quotas until then.
    has_reaped: bool,
}

impl Waits {
    /// Does away with `stall`, unless it is a failure.
    #[cold]
    pub(super) fn clear<M: Media, P: Platform>(
        &mut self,
        calls: &Calls<M, P>,
        stall: Stall,
    ) -> Result {
        match stall {
            Stall::Failed(Error::OverQuota) if !core::mem::replace(&mut self.has_reaped, true) => {
                calls.reap()
            }
            Stall::Failed(error) => Err(error),
            Stall::NoAccount(ids) => calls.enrol_ids(ids),
            Stall::QueueFull => calls.committer.make_room(&calls.latest),
            Stall::Unsettled(slot) => {
                self.for_slot = if self.slot == slot {
                    self.for_slot.saturating_add(1)
                } else {
                    0
                };
                self.slot = slot;
                match self.for_slot {
                    SLOT_RETRIES => Err(Damage::FileMap.at(slot)),
                    _ => calls.committer.commit_all(&calls.latest),
                }
            }
        }
    }
}

/// Runs a change that takes no space until it gets through.
#[inline]
pub(super) fn retry<M: Media, P: Platform, T>(
    calls: &Calls<M, P>,
    mut attempt: impl FnMut() -> Attempt<T>,
) -> Result<T> {
    let mut waits = Waits::default();
    loop {
        calls.latest.state.check_committable()?;
        match attempt() {
            Ok(done) => return Ok(done),
            Err(stall) => waits.clear(calls, stall)?,
        }
    }
}
