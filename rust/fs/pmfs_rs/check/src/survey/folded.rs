// SPDX-License-Identifier: GPL-2.0

//! Folded nodes, which can have several owners, and cannot stay folded once they lose a page.

use pmfs_core::format::inode::Root;
use pmfs_core::format::layout::run_in_pool;
use pmfs_core::format::slot::{Form, Pointer, FANOUT};
use pmfs_core::{Media, Offset, Page, PageIndex, Run};

use super::map::{Map, CONSISTENT};
use super::{NodeId, Survey};
use crate::Problem;

/// A folded node that has lost pages. Its first owner keeps it, unfolded, and the others get copies.
pub(crate) struct BrokenNode {
    /// The first owner's slot for it.
    pub(crate) at: Offset,
    /// Its pages, with none in the place of those that are lost.
    pub(crate) kept: Vec<Page>,
    pub(crate) others: Vec<OtherOwner>,
}

pub(crate) struct OtherOwner {
    pub(crate) id: NodeId,
    pub(crate) at: Offset,
    /// What its copy is to have. Unwritten space becomes a hole, and so has none.
    pub(crate) pages: Vec<Page>,
}

impl<M: Media> Survey<'_, M> {
    /// The first slot of the folded `node`, and the pages that it stands for.
    pub(super) fn read_folded(&self, node: Page) -> Option<(Pointer, Run)> {
        let start = Some(node.start()).filter(|&at| self.reader.in_pool(at))?;
        let first = self.reader.decode(start, self.reader.word(start))?;
        let run = Run {
            page: first.target(CONSISTENT)?.0,
            count: FANOUT,
        };
        run_in_pool(run, self.reader.pages).then_some((first, run))
    }

    /// Claims the folded node `top`, which the slot at `at` points to, and its pages.
    pub(super) fn claim_folded(
        &mut self,
        id: NodeId,
        top: Root,
        index: PageIndex,
        at: Offset,
        map: &mut Map,
    ) -> Result<(), Problem> {
        if map.borrows {
            return self.descend(id, top, PageIndex(0), map);
        }
        let (first, run) = self.read_folded(top.page).ok_or(Problem::FileMap)?;
        let (form, before) = (top.form.without(Form::FOLDED), map.pages);
        if let Err(problem) = self.descend(id, top, PageIndex(0), map) {
            // A mount has shown the file those pages, so it may have written to them. These claims only raise
            // disputes, since the walk will start again.
            if self.disputes.grown && !self.holders.all_folded.contains(&top.page) {
                self.claim_run(id, (run, form), index, at, map);
            }
            return Err(problem);
        }
        self.holders.all_folded.insert(top.page);
        if map.pages == before {
            return Ok(());
        }
        // Each owner is told of a bad first slot. In a broken node, what that is to hold is settled already.
        let settled = self.words.len();
        self.check_pending(id, top.page.start(), first);
        if let Some(node) = self.broken_nodes.get_mut(&top.page) {
            self.words.truncate(settled);
            let pages = Some(&node.kept).filter(|_| form == Form::PLAIN);
            let pages = pages.cloned().unwrap_or_default();
            node.others.push(OtherOwner { id, at, pages });
            map.pages = before;
            self.map_damage(id, Problem::FileMap, at, map);
            return Ok(());
        } else if map.shares && !self.holders.folded.insert(top.page) {
            map.pages += FANOUT;
            self.holders.further_owners.push(run);
            return Ok(());
        }
        if let Some(kept) = self.claim_run(id, (run, form), index, at, map) {
            // The first slot must name the run for as long as the node is folded.
            let pages = std::iter::once(run.page).chain(kept.iter().copied().skip(1));
            for (slot, page) in top.page.start().words(FANOUT).zip(pages) {
                let pointer = match page.is_none() {
                    true => Pointer::Hole,
                    false => Pointer::Final(page, form),
                };
                self.words.push((slot, self.reader.encode(pointer, slot)));
            }
            let others = Vec::new();
            self.broken_nodes
                .insert(top.page, BrokenNode { at, kept, others });
        }
        Ok(())
    }

    /// Has the other owners of each broken node claim its pages in its place. This comes last, since no mark
    /// counts those claims yet.
    pub(super) fn share_remains(&mut self) {
        for (&node, broken) in &mut self.broken_nodes {
            for other in &mut broken.others {
                self.space.release_page(node);
                for page in other.pages.iter_mut().filter(|page| !page.is_none()) {
                    if !self.space.share_page(*page, |_| true) {
                        *page = Page::NONE;
                    }
                }
            }
        }
    }
}
