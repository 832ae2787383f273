// SPDX-License-Identifier: GPL-2.0

//! The net effect of a batch on pages that may be shared. Any lane can change their owners, so one thread
//! adds that up.
//!
//! A count is raised in *claim* and lowered in *release*, so it is never less than the places that name its page.

use super::intents::Intents;
use crate::base::collections::{Map, Stack};
use crate::base::{Damage, Error, Media, Page, Platform, Result, Run, CHUNK_PAGES};
use crate::device::Reader;
use crate::format::intent::{Change, RawIntent, Step};
use crate::format::layout::mark_offset;
use crate::format::marks::Mark;
use crate::latest::notes::each_freed_run;
use crate::latest::{Owned, Owns, Record};

/// Pages of one chunk that gain an owner, or lose one.
#[derive(Clone, Copy, Default)]
struct Span {
    first: u16,
    /// Less than zero for a loss.
    count: i16,
    /// The number of the chunk's previous span, counted from 1.
    previous: u32,
}

pub(super) struct OwnerChanges<P: Platform> {
    spans: Stack<P, Span>,
    /// The number of each chunk's last span.
    last: Map<P, u64, u32>,
    /// The folded nodes that lose an owner, each with its first page.
    folded: Map<P, u64, Page>,
}

impl<P: Platform> OwnerChanges<P> {
    /// Room for records of the weight `most`, on a device of so many `chunks`.
    pub(super) fn new(most: usize, chunks: u64) -> Result<Self> {
        Ok(Self {
            spans: Stack::new(most)?,
            last: Map::new(most.min(chunks as usize))?,
            folded: Map::new(most.div_ceil(CHUNK_PAGES as usize))?,
        })
    }

    pub(super) fn clear(&mut self) {
        self.spans.clear();
        self.last.clear();
        self.folded.clear();
    }

    fn note(&mut self, run: Run, sign: i16) -> Result {
        run.by_chunk().try_for_each(|part| {
            let last = self.last.entry(part.page.chunk())?;
            let (first, count) = (
                part.page.in_chunk() as u16,
                (part.count as i16).wrapping_mul(sign),
            );
            self.spans.push(Span {
                first,
                count,
                previous: *last,
            })?;
            *last = self.spans.len() as u32;
            Ok(())
        })
    }

    /// Takes in one lane's records.
    #[inline(never)]
    pub(super) fn add<M: Media>(&mut self, device: &Reader<M, P>, records: &[Owned]) -> Result {
        records.iter().try_for_each(|owned| match owned.record {
            Record::Share(slots, _) => self.note(slots.run, 1),
            Record::LetGo(slots) => self.note(slots.run, -1),
            Record::LetGoFolded(pages, node) => {
                *self.folded.entry(node.0)? = pages.run.page;
                self.note(Run::one(node), -1)
            }
            Record::RemoveMap(root, pages, Owns::Shares) => {
                each_freed_run(device, (root, pages, Owns::Shares), |run| {
                    self.note(run, -1)
                })
            }
            Record::Replace(replacement) => {
                if replacement.gains_shared {
                    replacement.each_gain(device, |gain| self.note(gain.slots.run, 1))?;
                }
                match replacement.loses_shared {
                    true => replacement.each_old(device, |run| self.note(run, -1)),
                    false => Ok(()),
                }
            }
            _ => Ok(()),
        })
    }

    /// The owners that page `at` of a chunk gains and loses, and the next page at which that may change.
    fn change_at(&self, mut number: u32, at: u64) -> Result<([u64; 2], u64)> {
        let ([mut gained, mut lost], mut next) = ([0u64; 2], CHUNK_PAGES);
        while let Some(position) = number.checked_sub(1) {
            let span = self.spans.get(position as usize).ok_or(Error::Invalid)?;
            let first = u64::from(span.first);
            let end = first.saturating_add(span.count.unsigned_abs().into());
            if at < first {
                next = next.min(first);
            } else if at < end {
                let sum = if span.count > 0 {
                    &mut gained
                } else {
                    &mut lost
                };
                (*sum, next) = (sum.saturating_add(1), next.min(end));
            }
            number = span.previous;
        }
        Ok(([gained, lost], next))
    }

    /// Has each folded node that loses its last owner let go of its pages.
    fn follow_nodes<M: Media>(&mut self, device: &Reader<M, P>) -> Result {
        while let Some((node, first)) = self.folded.pop() {
            let (node, spans) = (Page(node), self.last.get(Page(node).chunk()));
            let (change, _) = self.change_at(spans.copied().unwrap_or(0), node.in_chunk())?;
            if let (_, [.., Mark::Free]) = marks_of(device, Run::one(node), change)? {
                self.note(Run::new(first, CHUNK_PAGES), -1)?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn plan<M: Media>(
        &mut self,
        device: &Reader<M, P>,
        intents: &mut Intents<P>,
    ) -> Result {
        self.follow_nodes(device)?;
        for &(chunk, last) in self.last.entries() {
            let mut at = 0;
            while at < CHUNK_PAGES {
                let (change, next) = self.change_at(last, at)?;
                if change != [0; 2] {
                    let run = Run::new(Page::of_chunk(chunk) + at, next.saturating_sub(at));
                    recount(device, intents, run, change)?;
                }
                at = next;
            }
        }
        Ok(())
    }
}

/// How many pages at the start of `run` have one mark, and that mark before, during and after a batch in which they
/// gain and lose so many owners.
fn marks_of<M: Media, P: Platform>(
    device: &Reader<M, P>,
    run: Run,
    [gained, lost]: [u64; 2],
) -> Result<(u64, [Mark; 3])> {
    let (owners, count) = device.owners(run)?;
    let damaged = Damage::Allocation.at(mark_offset(run.page));
    // Pages that have no mark yet get it in this batch, and none is shared before that.
    let before = u64::from(if gained == 0 { owners.max(1) } else { owners });
    let during = before.saturating_add(gained);
    let after = during
        .checked_sub(lost)
        .filter(|_| before != 0)
        .ok_or(damaged)?;
    match [before, during, after].map(Mark::of_owners) {
        [Some(before), Some(during), Some(after)] => Ok((count, [before, during, after])),
        _ => Err(damaged),
    }
}

fn recount<M: Media, P: Platform>(
    device: &Reader<M, P>,
    intents: &mut Intents<P>,
    mut rest: Run,
    change: [u64; 2],
) -> Result {
    while rest.count != 0 {
        let (count, [before, during, after]) = marks_of(device, rest, change)?;
        let run;
        (run, rest) = rest.split_at(count);
        intents.recount(device, Step::Claim, run, [before, during])?;
        intents.recount(device, Step::Release, run, [during, after])?;
    }
    Ok(())
}

/// The pages that lose their last owner by the `intents` of [`OwnerChanges::plan`].
pub(super) fn freed_by(intents: &[RawIntent]) -> impl Iterator<Item = Run> + '_ {
    intents.iter().filter_map(|raw| match raw.change() {
        Change::Marks {
            page, count, new, ..
        } if new == Mark::Free.encode() => Some(Run::new(page, count.into())),
        _ => None,
    })
}
