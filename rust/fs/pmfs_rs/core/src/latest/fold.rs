// SPDX-License-Identifier: GPL-2.0

//! Folds a lowest node whose pages lie in a row, and unfolds it when some of them change. It keeps its
//! page meanwhile, so neither needs space unless it is shared.

use super::attempt::Attempt;
use super::common_nodes::require_own_node;
use super::locked::Locked;
use super::record::Record;
use super::slots::{publish_final, publish_turn};
use super::view::Latest;
use crate::base::{Kind, Media, PageIndex, Platform, Result, Run};
use crate::format::slot::{Form, Turn, FANOUT};
use crate::structures::file_map::{descend, folded_run, run_after, Holds, SlotRun, Spot};

/// Folds the node of page `index`, if all its slots are settled and form one run.
///
/// Both views mean the same afterwards, so it needs no batch and no flush. Whatever later relies on
/// it stores or flushes the slot again. No batch may be under way, or the slots that it has settled might not be
/// durable yet.
pub(crate) fn fold<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &Locked<'_, P>,
    index: PageIndex,
) -> Result {
    let (device, root) = (latest.reader(), locked.inode.root);
    if locked.inode.kind != Kind::File || root.height < 2 || !root.spans(index) {
        return Ok(());
    }
    let above = descend(device, root, index, 1)?;
    let is_open = above.holds.is_settled && !above.is_folded();
    let Some(node) = above.holds.page().filter(|_| is_open) else {
        return Ok(());
    };
    let first = Holds::read(device, node.start())?;
    if first.is_settled
        && first.page().is_some()
        && run_after(device, node.start(), first, FANOUT)? == FANOUT - 1
    {
        let slots = SlotRun {
            slot: above.slot,
            run: Run::one(node),
        };
        publish_final(latest, slots, first.form.with(Form::FOLDED));
    }
    Ok(())
}

/// Gives each page of the folded node at `spot` its own slot.
#[cold]
pub(super) fn unfold<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    locked: &mut Locked<'_, P>,
    spot: &Spot,
) -> Attempt {
    require_own_node(latest, locked, spot)?;
    let (run, form) = (folded_run(latest.reader(), spot.node)?, spot.holds.form);
    latest.change::<1, _>(locked, |transaction, edit| {
        transaction.push(edit, Record::Unfold(spot.slots()));
        let slot = spot.node.start();
        publish_final(latest, SlotRun { slot, run }, form.without(Form::FOLDED));
        publish_turn(latest, spot.slots(), form, Turn::Unfolding);
    })
}
