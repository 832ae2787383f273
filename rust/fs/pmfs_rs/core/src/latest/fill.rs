// SPDX-License-Identifier: GPL-2.0

//! Puts pages into a hole of a map.

use super::attempt::Attempt;
use super::charging::{Granted, PAGE_UNITS};
use super::edit::Edit;
use super::lease::Lease;
use super::locked::Locked;
use super::nodes::{Path, PATH_RECORDS};
use super::record::{Gain, Record};
use super::slots::{check_settled, publish_turn};
use super::transaction::Transaction;
use super::view::Latest;
use crate::base::{Error, Kind, Media, Offset, PageIndex, Platform, Result, Run};
use crate::format::inode::Inode;
use crate::format::quota::Charge;
use crate::format::slot::{Form, Turn, FANOUT};
use crate::space::Need;
use crate::structures::file_map::{left_in_node, SlotRun, Spot};

/// A hole of a locked inode, within one node's share of the file.
#[derive(Clone, Copy)]
pub(crate) struct Hole {
    index: PageIndex,
    pub(crate) count: u64,
    spot: Spot,
    /// That of the pages that will fill it.
    form: Form,
    /// A quota must have room for all the pages that are taken for it, and all are written.
    is_whole: bool,
}

impl Hole {
    /// The start of what a search saw at page `index`, to be filled with pages of `form`.
    #[inline]
    pub(crate) fn new(index: PageIndex, spot: Spot, form: Form) -> Attempt<Self> {
        check_settled(&spot)?;
        Ok(Self {
            index,
            count: spot.count.min(left_in_node(index, 1)),
            spot,
            form,
            is_whole: false,
        })
    }

    /// It, where a part of the pages would be of no use.
    pub(crate) fn whole(self) -> Self {
        Self {
            is_whole: true,
            ..self
        }
    }

    #[inline]
    fn has_slots(&self) -> bool {
        self.spot.level == 0 && !self.spot.slot.is_none()
    }

    /// Whether the root could name its pages, if they follow those that it names already.
    #[inline]
    fn may_join_root(&self, inode: &Inode) -> bool {
        let root = inode.root;
        let may_be_long =
            self.form == Form::PLAIN && root.form == Form::PLAIN && inode.kind == Kind::File;
        root.height == 0
            && self.index.0 == root.run().count
            && self.index.0 < FANOUT
            && (may_be_long || self.index.0 == 0 && self.count == 1)
            && !inode.borrows
    }
}

/// Pages for a hole. They go back when this is dropped, unless the inode only borrows them.
struct Taken<'a, M: Media, P: Platform> {
    run: Run,
    lease: Lease<'a, M, P, Run>,
}

impl<'a, M: Media, P: Platform> Taken<'a, M, P> {
    #[inline(always)]
    fn new(latest: &'a Latest<M, P>, inode: &Inode, run: Run) -> Self {
        let owned = if inode.borrows { Run::default() } else { run };
        Self {
            run,
            lease: Lease::new(latest, owned),
        }
    }

    /// Gets a grant for them and so many `nodes`, and does without those for which the quotas of `file` have no
    /// room, if the `hole` allows that.
    #[inline(always)]
    fn fit_quotas(
        &mut self,
        latest: &'a Latest<M, P>,
        (file, hole): (&Locked<'_, P>, &Hole),
        nodes: impl Fn() -> u64,
    ) -> Granted<'a, P> {
        let (all, had) = (self.run.count, file.inode.pages);
        let grant = latest.grant_space(file, || {
            let least = if hole.is_whole { all } else { 1 };
            [least, all].map(|pages| {
                Charge::for_more_pages(had, pages.saturating_add(nodes()))
                    .saturating_mul(PAGE_UNITS)
            })
        })?;
        if let Some(grant) = &grant {
            let allowed = Charge::pages_for(had, grant.pages()).saturating_sub(nodes());
            self.run = self.run.split_at(allowed.min(all)).0;
        }
        Ok(grant)
    }

    /// Keeps the first `count`.
    #[inline(always)]
    fn keep(self, count: u64) -> Run {
        let Self { run, mut lease } = self;
        lease.what = lease.what.split_at(count).1;
        if lease.what.count == 0 {
            lease.keep();
        }
        run.split_at(count).0
    }
}

/// Fills the start of `hole` with the pages that `take` allocates, and returns those that stay.
/// `write` gets them before they are linked, and returns how many of them to keep. Pages that are
/// unwritten or borrowed are all kept.
///
/// Whatever can stall does so before `write` runs, which is in the same transaction.
#[inline]
pub(crate) fn fill<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    hole: Hole,
    take: impl Fn() -> Result<Run>,
    write: impl FnOnce(Run, &mut Edit<'_, P>) -> Result<u64>,
) -> Attempt<Run> {
    let inode = &locked.inode;
    let taken = match hole.has_slots() || hole.may_join_root(inode) {
        true => Some(Taken::new(latest, inode, take()?)),
        false => None,
    };
    let follows_root = |run: Run| inode.root.page.is_none() || run.page == inode.root.run().end();
    match taken {
        Some(mut taken) if hole.has_slots() || follows_root(taken.run) => {
            let _grant = taken.fit_quotas(latest, (locked, &hole), || 0)?;
            Ok(latest.change::<GAIN_RECORDS, _>(
                locked,
                #[inline(always)]
                |transaction, edit| {
                    let run = taken.run;
                    let run = taken.keep(write(run, edit)?);
                    link(
                        latest,
                        transaction,
                        edit,
                        &hole,
                        SlotRun {
                            slot: hole.spot.slot,
                            run,
                        },
                    );
                    Result::<_>::Ok(run)
                },
            )??)
        }
        taken => fill_with_path(latest, locked, &hole, taken, &take, write),
    }
}

/// The most records that [`note_gain`] adds.
pub(super) const GAIN_RECORDS: usize = 2;

/// Has a batch settle `gain`, from page `index` of the file. A node that it may complete is folded
/// after the batch: one whose end it reaches, or if it `closes_a_gap`.
#[inline(always)]
pub(super) fn note_gain<P: Platform>(
    transaction: &mut Transaction<'_>,
    edit: &Edit<'_, P>,
    (index, gain): (PageIndex, Gain),
    closes_a_gap: bool,
) {
    transaction.push(edit, Record::Gain(gain));
    if closes_a_gap || gain.ends_a_node() {
        transaction.push(edit, Record::Filled(index));
    }
}

/// Puts the pages of `slots`, if there are any, at the start of `hole`.
#[inline(always)]
fn link<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    transaction: &mut Transaction<'_>,
    edit: &mut Edit<'_, P>,
    hole: &Hole,
    slots: SlotRun,
) {
    let (run, form, is_new) = (slots.run, hole.form, !edit.inode.borrows);
    if run.count == 0 {
        return;
    }
    if slots.slot.is_none() {
        let root = &mut edit.state.inode.root;
        root.set_run(Run::new(
            run.page.minus(hole.index.0),
            hole.index.0.wrapping_add(run.count),
        ));
        root.form = form;
    } else {
        publish_turn(latest, slots, form, Turn::Tentative);
    }
    if form == Form::PLAIN {
        edit.state.recent.add(hole.index, run);
    }
    edit.gain_pages(if is_new { run.count } else { 0 });
    edit.mirror();
    note_gain(
        transaction,
        edit,
        (
            hole.index,
            Gain {
                slots,
                form,
                is_new,
            },
        ),
        false,
    );
}

/// [`fill`], where the path to the hole must be built first.
#[inline(never)]
fn fill_with_path<'a, M: Media, P: Platform>(
    latest: &'a Latest<M, P>,
    locked: &mut Locked<'_, P>,
    hole: &Hole,
    mut taken: Option<Taken<'a, M, P>>,
    take: &impl Fn() -> Result<Run>,
    write: impl FnOnce(Run, &mut Edit<'_, P>) -> Result<u64>,
) -> Attempt<Run> {
    let (inode, is_new) = (&locked.inode, !locked.inode.borrows);
    let lease = || Path::lease(latest, inode.root, (hole.index, &hole.spot), Need::Growth);
    let mut path = match lease() {
        // The data may have had the last pages.
        Err(Error::NoSpace) if taken.take().map(drop).is_some() => lease(),
        path => path,
    }?;
    let mut taken = match taken {
        Some(taken) => taken,
        None => Taken::new(latest, inode, take()?),
    };
    let _grant = taken.fit_quotas(latest, (locked, hole), || path.nodes())?;
    let (run, form) = (taken.run, hole.form);
    let is_to_write = form == Form::PLAIN && is_new;
    let folds = run.count == FANOUT && path.can_fold() && (hole.is_whole || !is_to_write);
    path.write(latest, folds.then_some((run.page, form)))?;
    Ok(
        latest.change::<{ PATH_RECORDS + GAIN_RECORDS }, _>(locked, |transaction, edit| {
            if folds {
                if is_to_write {
                    write(run, edit)?;
                }
                // The folded node links them.
                path.link(latest, transaction, edit);
                let slots = SlotRun {
                    slot: Offset::NONE,
                    run: taken.keep(FANOUT),
                };
                transaction.push(
                    edit,
                    Record::Gain(Gain {
                        slots,
                        form,
                        is_new,
                    }),
                );
                edit.gain_pages(if is_new { FANOUT } else { 0 });
                edit.mirror();
                return Ok(run);
            }
            let slot = path.link(latest, transaction, edit);
            let run = taken.keep(write(run, edit)?);
            link(latest, transaction, edit, hole, SlotRun { slot, run });
            Result::<_>::Ok(run)
        })??,
    )
}
