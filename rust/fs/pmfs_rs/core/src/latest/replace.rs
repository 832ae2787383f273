// SPDX-License-Identifier: GPL-2.0

//! Puts pages that are written already in the place of some of a file's, in one transaction.

use super::attempt::{Attempt, Stall};
use super::data::FileData;
use super::edit::Edit;
use super::fold::unfold;
use super::locked::Locked;
use super::nodes::{split_root, Path, PATH_RECORDS};
use super::record::{Gain, Record, Replacement};
use super::slots::check_settled;
use super::transaction::Transaction;
use super::view::Latest;
use crate::base::collections::Stack;
use crate::base::{
    bytes_in, Damage, Drain, Error, Media, Offset, Page, PageIndex, Platform, Result, Run, Source,
};
use crate::device::Reader;
use crate::format::slot::{Form, Pointer, Turn};
use crate::space::Need;
use crate::structures::file_map::{find, Holds, SlotRun};

/// New pages that no view reaches yet. They go back when this is dropped.
pub(crate) struct Staged<'a, M: Media, P: Platform> {
    latest: &'a Latest<M, P>,
    runs: Stack<P, Run>,
    pages: u64,
    /// They are another file's, and stay so.
    is_shared: bool,
}

impl<M: Media, P: Platform> Drop for Staged<'_, M, P> {
    fn drop(&mut self) {
        if !self.runs.is_empty() && !self.is_shared {
            let _ = self.latest.space.give_pages(self.runs.iter().copied());
        }
    }
}

impl<'a, M: Media, P: Platform> Staged<'a, M, P> {
    /// One with room for so many `pages`.
    pub(crate) fn new(latest: &'a Latest<M, P>, pages: u64) -> Result<Self> {
        let runs = Stack::new(Replacement::most_runs(pages as u16).into())?;
        Ok(Self {
            latest,
            runs,
            pages: 0,
            is_shared: false,
        })
    }

    /// One that has `run`, and no room for more.
    pub(super) fn of(latest: &'a Latest<M, P>, run: Run, is_shared: bool) -> Result<Self> {
        let mut runs = Stack::new(1)?;
        runs.push(run)?;
        Ok(Self {
            latest,
            runs,
            pages: run.count,
            is_shared,
        })
    }

    pub(crate) fn pages(&self) -> u64 {
        self.pages
    }

    /// Takes over `run`, which has just been allocated. A transaction can hold only so many.
    pub(crate) fn add(&mut self, run: Run) -> Result {
        match self.runs.last_mut().filter(|last| last.end() == run.page) {
            Some(last) => last.extend(run.count),
            None => self
                .runs
                .push(run)
                .or_else(|_| self.latest.space.give_pages([run]).and(Err(Error::NoSpace)))?,
        }
        self.pages = self.pages.saturating_add(run.count);
        Ok(())
    }

    /// Fills them all, or gives [`Error::Interrupted`] if `source` stops short.
    pub(crate) fn fill(&self, source: &mut impl Source<M>) -> Result {
        let data = FileData::of(self.latest);
        let filled = self.runs.iter().try_for_each(|run| {
            let len = bytes_in(run.count) as usize;
            let copied = data.copy_in(run.page.start(), len, source)?;
            (copied == len).then_some(()).ok_or(Error::Interrupted)
        });
        // After an error too, since no store may be on its way to a page that another file gets.
        data.drain(Drain::Staged);
        filled
    }

    /// Each page, with its slot if the first gets `slot`.
    fn each(&self, slot: Offset) -> impl Iterator<Item = (Offset, Page)> + Clone + '_ {
        let pages = self
            .runs
            .iter()
            .flat_map(|run| (0..run.count).map(|skip| run.page + skip));
        (0..self.pages)
            .map(move |skip| slot.plus_words(skip))
            .zip(pages)
    }
}

/// Gives `visit` the pages that `page_of` finds in so many slots from `first`, in runs.
fn each_run(
    (first, count): (Offset, u16),
    page_of: impl Fn(Offset) -> Result<Option<Page>>,
    mut visit: impl FnMut(SlotRun) -> Result,
) -> Result {
    let mut last = SlotRun::default();
    for slot in first.words(count.into()) {
        let Some(page) = page_of(slot)? else { continue };
        if last.run.count != 0
            && last.run.end() == page
            && last.slot.plus_words(last.run.count) == slot
        {
            last.run.extend(1);
            continue;
        }
        let earlier = core::mem::replace(
            &mut last,
            SlotRun {
                slot,
                run: Run::one(page),
            },
        );
        if earlier.run.count != 0 {
            visit(earlier)?;
        }
    }
    match last.run.count {
        0 => Ok(()),
        _ => visit(last),
    }
}

/// These tell the truth until its batch has settled the slots.
impl Replacement {
    #[inline(never)]
    pub(crate) fn each_gain<M: Media, P: Platform>(
        self,
        device: &Reader<M, P>,
        mut visit: impl FnMut(Gain) -> Result,
    ) -> Result {
        let page_of = |slot| Holds::read(device, slot).map(Holds::page);
        each_run((self.slot, self.count), page_of, |slots| {
            visit(Gain {
                slots,
                form: Form::PLAIN,
                is_new: true,
            })
        })
    }

    #[inline(never)]
    pub(crate) fn each_old<M: Media, P: Platform>(
        self,
        device: &Reader<M, P>,
        mut visit: impl FnMut(Run) -> Result,
    ) -> Result {
        let page_of = |slot| {
            Ok(match device.pointer(slot)? {
                Pointer::Pending {
                    page,
                    turn: Turn::Replacing,
                    ..
                } => Some(page),
                _ => None,
            })
        };
        each_run((self.slot, self.count), page_of, |slots| visit(slots.run))
    }
}

/// Makes `staged` the pages from `index` of a file that has no cell. They lie within one node. In the same
/// transaction `finish` changes the file.
pub(crate) fn replace<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    index: PageIndex,
    staged: &mut Staged<'_, M, P>,
    finish: impl FnOnce(&mut Edit<'_, P>),
) -> Attempt {
    // A batch that is undone makes holes of the slots of a file that it has made.
    if latest.is_newborn(locked) {
        return Err(Stall::Unsettled(locked.cached.ino.offset()));
    }
    let device = latest.reader();
    let mut spot = find(device, locked.inode.root, index, 1)?;
    if spot.holds.page().is_some() && (spot.is_folded() || spot.slot.is_none()) {
        match spot.is_folded() {
            true => unfold(latest, locked, &spot)?,
            false => split_root(latest, locked, &spot, Need::Growth)?,
        }
        spot = find(device, locked.inode.root, index, 1)?;
    }
    check_settled(&spot)?;
    if spot.slot.is_none() || spot.level != 0 {
        let mut path = Path::lease(latest, locked.inode.root, (index, &spot), Need::Growth)?;
        let gained = staged.pages.saturating_add(path.nodes());
        let _grant = latest.grant_bytes(locked, gained, u64::saturating_add)?;
        path.write(latest, None)?;
        return latest.change::<{ PATH_RECORDS + RECORDS }, _>(locked, |transaction, edit| {
            let slot = path.link(latest, transaction, edit);
            link(transaction, edit, (index, slot), staged, 0);
            finish(edit);
        });
    }

    let mut freed = 0u16;
    for slot in spot.slot.words(staged.pages) {
        let holds = Holds::read(device, slot)?;
        if !holds.is_settled {
            return Err(Stall::Unsettled(slot));
        }
        if !holds.form.suits(0) {
            return Err(Damage::FileMap.at(slot).into());
        }
        freed = freed.wrapping_add(holds.page().is_some().into());
    }
    let gained = staged.pages.saturating_sub(freed.into());
    let _grant = latest.grant_bytes(locked, gained, u64::saturating_add)?;
    if freed != 0 && !device.note_replacements(staged.each(spot.slot))? {
        return Err(Stall::QueueFull);
    }
    let changed = latest.change::<RECORDS, _>(locked, |transaction, edit| {
        link(transaction, edit, (index, spot.slot), staged, freed);
        finish(edit);
    });
    changed.inspect_err(|_| device.forget_replacements(staged.each(spot.slot)))
}

/// The most records that [`link`] adds.
const RECORDS: usize = 2;

/// Stores the pending slots, which were settled and of which `freed` had a page.
fn link<M: Media, P: Platform>(
    transaction: &mut Transaction<'_>,
    edit: &mut Edit<'_, P>,
    (index, slot): (PageIndex, Offset),
    staged: &mut Staged<'_, M, P>,
    freed: u16,
) {
    let (latest, device) = (staged.latest, staged.latest.reader());
    let (count, runs, epoch) = (
        staged.pages as u16,
        staged.runs.len() as u16,
        device.epoch(),
    );
    for (at, new) in staged.each(slot) {
        let old = match freed {
            0 => None,
            _ => Holds::read(device, at)
                .map_err(|error| latest.state.fail(error))
                .ok(),
        };
        let pointer = match old.and_then(|old| Some((old.page()?, old.form))) {
            Some((page, form)) => Pointer::Pending {
                page,
                form,
                turn: Turn::Replacing,
                epoch,
            },
            None => Pointer::Pending {
                page: new,
                form: Form::PLAIN,
                turn: Turn::Tentative,
                epoch,
            },
        };
        latest.publish(at, pointer.encode(device.salt(), at));
    }
    if staged.is_shared {
        edit.set_shares(true);
        edit.pending.gave_map_away = true;
    }
    transaction.push(
        edit,
        Record::Replace(Replacement {
            slot,
            count,
            freed,
            runs,
            gains_shared: staged.is_shared,
            loses_shared: latest.shares(edit.cached),
        }),
    );
    if runs == 1 && slot.plus_words(staged.pages).in_page() == 0 {
        transaction.push(edit, Record::Filled(index));
    }
    staged.runs.clear();
    edit.state.recent.forget();
    edit.gain_pages(count.wrapping_sub(freed).into());
    edit.mirror();
}
