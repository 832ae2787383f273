// SPDX-License-Identifier: GPL-2.0

//! Takes the steps of a pass, and tells damage from a change that a step has run into.

use core::sync::atomic::{fence, Ordering};

use super::abi::{stage, Cursor, Request, Sighting, Walk};
use super::step::{count, Halt, Outcome, Step, LOOK};
use crate::base::{Damage, Error, Media, Platform, Result, MAX_XATTR_TOTAL};
use crate::calls::pin;
use crate::device::Decode as _;
use crate::volume::Volume;

/// How often a step is tried beside batches before it holds them off. So many fail only if it is damage.
const TRIES: u32 = 32;

/// How much is done at a time, in pages, names and inodes.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// In one step, which is repeated if it meets a batch.
    pub step: u64,
    /// In one call.
    pub call: u64,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            step: 64,
            call: 8192,
        }
    }
}

struct Pass<'a, M: Media, P: Platform> {
    volume: &'a Volume<M, P>,
    buffer: &'a mut [u8],
    /// The budget of each step, and what is left of the call's.
    each: u64,
    left: u64,
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// Goes on with the pass of `request`. It changes nothing, and an error leaves the cursor at some
    /// earlier place. The caller holds no lock.
    #[inline(never)]
    pub fn scrub(&self, request: &mut Request, pace: Pace) -> Result {
        let mut pass = Pass {
            volume: self,
            buffer: &mut P::slice(MAX_XATTR_TOTAL, || Ok(0))?,
            each: pace.step.saturating_mul(LOOK),
            left: pace.call.saturating_mul(LOOK),
        };
        let (device, cursor) = (self.latest.reader(), &mut request.cursor);
        request.count = 0;
        request.pages = device
            .sealed(self.superblock().used_pages_at(), Damage::State)
            .unwrap_or(0);
        while let Some(room) = request.observations.get_mut(request.count as usize) {
            if cursor.has_ended() || pass.left == 0 {
                break;
            }
            if let Some(sighting) = pass.advance(cursor)? {
                *room = sighting.into();
                count(&mut request.count);
                if matches!(sighting, Sighting::Damage { .. }) {
                    count(&mut cursor.progress.damaged);
                }
            }
        }
        Ok(())
    }
}

impl<M: Media, P: Platform> Pass<'_, M, P> {
    fn advance(&mut self, cursor: &mut Cursor) -> Result<Option<Sighting>> {
        let before = *cursor;
        match self.settle(cursor, true)? {
            Ok(()) | Err(Halt::Spent) => Ok(None),
            Err(Halt::Seen(sighting)) => Ok(Some(sighting)),
            Err(Halt::Failed(error)) => Err(error),
            Err(Halt::Miscounted(_)) => match self.recount(before) {
                Err(Error::WouldBlock) => {
                    count(&mut cursor.progress.busy_inodes);
                    Ok(None)
                }
                // It has been deleted.
                Ok(None) | Err(Error::Stale) => Ok(None),
                Ok(Some(error)) => Ok(Some(Sighting::Damage {
                    ino: Some(before.ino()),
                    error,
                })),
                Err(error) => Err(error),
            },
        }
    }

    /// Takes one step, as often as it needs to be sure of any damage or poison that it meets.
    #[inline(never)]
    fn settle(&mut self, cursor: &mut Cursor, reads_data: bool) -> Result<Outcome> {
        let (volume, from) = (self.volume, *cursor);
        let (latest, committer) = (&volume.latest, &volume.committer);
        for _ in 0..TRIES {
            P::may_continue().then_some(()).ok_or(Error::Interrupted)?;
            volume.begin_read()?;
            let next_batch = committer.committed().saturating_add(1);
            let outcome = self.attempt(from, cursor, reads_data)?;
            fence(Ordering::Acquire);
            // A batch is closed before it stores anything.
            let was_still = latest.queue.open_batch() == next_batch;
            // The superblock also changes outside the queue's batches.
            let is_header = from.stage == stage::HEADER;
            if is_header {
                cursor.balance.began_still = was_still.into();
            }
            let objects = matches!(
                outcome,
                Err(Halt::Seen(
                    Sighting::Damage { .. } | Sighting::Poison { .. }
                ))
            );
            if !objects || was_still && !is_header {
                return Ok(outcome);
            }
            committer.commit_closed(latest)?;
        }
        volume.at_rest(|| self.attempt(from, cursor, reads_data))
    }

    /// Takes the step `from` there, and leaves in `cursor` where the next one starts.
    #[inline(never)]
    fn attempt(&mut self, from: Cursor, cursor: &mut Cursor, reads_data: bool) -> Result<Outcome> {
        let volume = self.volume;
        let mut step = Step {
            device: volume.latest.reader(),
            cursor: from,
            budget: self.each,
            reads_data,
            buffer: self.buffer,
        };
        let of_no_inode = |error| Halt::Failed(error).blaming(None);
        let outcome = match from.stage {
            stage::HEADER => step.header(&volume.superblock()).map_err(of_no_inode),
            stage::LOG => step.log().map_err(of_no_inode),
            stage::MARKS => step.marks().map_err(of_no_inode),
            stage::CELLS => step.cells().map_err(of_no_inode),
            stage::INODES => step.inode(),
            _ => step.totals(&volume.superblock()).map_err(of_no_inode),
        };
        let cost = self.each.saturating_sub(step.budget).saturating_add(LOOK);
        (*cursor, self.left) = (step.cursor, self.left.saturating_sub(cost));
        // A batch that has failed may have left anything half done.
        match volume.latest.state.has_ended() {
            true => Err(Error::ShutDown),
            false => Ok(outcome),
        }
    }

    /// Counts the pages and names of the inode at `cursor` again, and tells what is wrong with its own
    /// counts. Gives [`Error::WouldBlock`] if a call changes it meanwhile.
    #[cold]
    #[inline(never)]
    fn recount(&mut self, mut cursor: Cursor) -> Result<Option<Error>> {
        let (volume, ino) = (self.volume, cursor.ino());
        let latest = &volume.latest;
        // It keeps the stamp of its last change only while it is in memory.
        let inode = match pin(latest, ino) {
            Err(error) if error.as_recorded().is_some() => return Ok(Some(error)),
            inode => inode?,
        };
        let (last_change, inodes) = (|| latest.queue.stamp_of(&inode, false), cursor.inodes);
        let stamp = last_change();
        cursor.walk = Walk::default();
        let mut walk = || {
            volume.committer.commit_inode(latest, &inode, false)?;
            loop {
                let outcome = self.settle(&mut cursor, false)?;
                match outcome {
                    _ if inode.is_dead() => return Err(Error::Stale),
                    _ if last_change() != stamp => return Err(Error::WouldBlock),
                    Err(Halt::Miscounted(error)) => return Ok(Some(error)),
                    Err(Halt::Failed(error)) => return Err(error),
                    _ if cursor.stage != stage::INODES || cursor.inodes != inodes => {
                        return Ok(None)
                    }
                    _ => {}
                }
            }
        };
        let verdict = walk();
        latest.inodes.unpin(&inode);
        verdict
    }
}
