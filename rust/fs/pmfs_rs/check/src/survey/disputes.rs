// SPDX-License-Identifier: GPL-2.0

//! Space that is claimed twice.
//!
//! Nothing tells whose bytes it holds, so it goes to neither. The walk meets the second claim only
//! after it has granted the first, and therefore starts again with what it has learnt. A sound
//! file system is walked once.

use std::collections::{BTreeMap, BTreeSet};

use pmfs_core::format::inode::Root;
use pmfs_core::format::marks::{Cell, Class, Mark};
use pmfs_core::format::slot::Form;
use pmfs_core::{Media, Offset, Page, Run};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Health, NodeId, Subject, Survey, Trust};
use crate::Problem;

/// What a disputed page may no longer be.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ban {
    /// Data has no checksum. The slots of a node have, so one map may still keep it as that.
    Data,
    /// Any part of a map.
    Map,
}

/// What one walk hands to the next.
#[derive(Default)]
pub(crate) struct Disputes {
    pages: BTreeMap<Page, Ban>,
    cells: BTreeSet<(Class, Offset)>,
    /// This walk has found another, so its results do not stand.
    pub(super) grown: bool,
}

impl Disputes {
    pub(crate) fn pages(&self) -> impl Iterator<Item = Page> + '_ {
        self.pages.keys().copied()
    }

    pub(crate) fn cells(&self) -> impl Iterator<Item = (Class, Offset)> + '_ {
        self.cells.iter().copied()
    }

    fn ban(&mut self, page: Page, ban: Ban) {
        if self.pages.get(&page) < Some(&ban) {
            self.pages.insert(page, ban);
            self.grown = true;
        }
    }

    /// Bans the cells of `class` that `claimed` overlaps, and that one too if it has no checksum.
    fn ban_cells(&mut self, class: Class, claimed: Cell) {
        if claimed.class.holds_data() {
            self.grown |= self.cells.insert((claimed.class, claimed.at));
        }
        for at in (0..class.cells()).map(|index| class.cell(claimed.at.page(), index)) {
            if at < claimed.at + claimed.class.size() && claimed.at < at + class.size() {
                self.grown |= self.cells.insert((class, at));
            }
        }
    }
}

/// Who was given a page in this walk, for the few pages where a later claim must know.
#[derive(Default)]
pub(super) struct Holders {
    of_disputed: FxHashMap<Page, NodeId>,
    older_twins: FxHashSet<Page>,
    /// The folded nodes of files that share.
    pub(super) folded: FxHashSet<Page>,
    /// The pages of a whole one, once for each of its owners but the first.
    pub(super) further_owners: Vec<Run>,
    /// The folded nodes of any file.
    pub(super) all_folded: FxHashSet<Page>,
    /// The slots whose form does not suit their node: that node, and the page and the form that they name.
    pub(super) misfits: Vec<(Page, Page, Form)>,
}

impl<M: Media> Survey<'_, M> {
    /// Claims the page at the top of a subtree for the map of `id`, or says why it cannot be had.
    pub(super) fn claim_for_map(
        &mut self,
        id: NodeId,
        top: Root,
        shares: bool,
    ) -> Result<(), Problem> {
        let (page, is_older) = (top.page, self.nodes[id].health == Health::OlderTwin);
        let ban = self.disputes.pages.get(&page).copied();
        if ban.is_some_and(|ban| ban == Ban::Map || top.height == 0) {
            return Err(Problem::SharedPage);
        }
        // The mark says how many may share a page. Where it cannot, those that are believed may.
        let (reader, is_believed) = (
            &self.reader,
            self.trust(id) == Trust::Believed && self.is_recovered(),
        );
        let has_room = |owners| {
            reader.mark(page).and_then(Mark::owners) >= Some(owners)
                || is_believed && !reader.vouches_for(page)
        };
        // Data is shared only with data, and a folded node only with its like.
        let is_a_node = || self.holders.folded.contains(&page);
        let is_claimed = if shares && top.height == 0 && !is_a_node() {
            self.space.share_page(page, has_room)
        } else if shares && top.form.is(Form::FOLDED) && (is_a_node() || self.space.is_free(page)) {
            let has_room = |owners| owners <= Mark::MOST_NODE_OWNERS && has_room(owners);
            self.space.share_page(page, has_room)
        } else {
            self.space.claim_page(page)
        };
        if is_claimed {
            if is_older {
                self.holders.older_twins.insert(page);
            }
            if ban.is_some() {
                self.holders.of_disputed.insert(page, id);
                self.note(Problem::SharedNode, page.start(), Subject::Inode(id));
            }
            return Ok(());
        }
        // The pages of an earlier state may since have gone to others by right.
        let is_outdated = is_older && !self.holders.older_twins.contains(&page);
        if is_outdated || !self.is_recovered() || !self.reader.in_pool(page.start()) {
            return Err(Problem::FileMap);
        }
        let ban = match self.holders.of_disputed.get(&page) {
            Some(&holder) if holder != id => Ban::Map,
            _ => Ban::Data,
        };
        self.disputes.ban(page, ban);
        Err(Problem::SharedPage)
    }

    /// Disputes each page whose mark could not count its owners once all who share a node above it have copied that.
    pub(super) fn dispute_crowded_pages(&mut self) {
        let mut crowds = FxHashMap::<Page, u64>::default();
        let runs = std::mem::take(&mut self.holders.further_owners);
        for page in runs
            .iter()
            .flat_map(|run| run.page.up_to(run.page + run.count))
        {
            if let (Mark::Shared(owners), _) = self.space.mark(page) {
                let crowd = crowds.entry(page).or_insert(owners.into());
                *crowd += 1;
                if *crowd > Mark::MOST_OWNERS.into() && self.is_recovered() {
                    self.disputes.ban(page, Ban::Data);
                }
            }
        }
    }

    /// A mount may have reached a disputed node at another height, and followed the slots that make no sense where the
    /// walk met them. What is marked shared may be named by right there.
    pub(super) fn dispute_misfits(&mut self) {
        let is_unshared = |page: Page| {
            self.reader.in_pool(page.start())
                && !matches!(self.reader.mark(page), Some(Mark::Shared(_)))
        };
        let runs = self
            .holders
            .misfits
            .iter()
            .filter_map(|&(node, page, form)| {
                if !self.disputes.pages.contains_key(&node) || !is_unshared(page) {
                    return None;
                }
                match form.is(Form::FOLDED) {
                    true => self.read_folded(page).map(|(_, run)| run),
                    false => Some(Run { page, count: 1 }),
                }
            });
        let pages = runs.flat_map(|run| run.page.up_to(run.page + run.count));
        for page in BTreeSet::from_iter(pages.filter(|&page| is_unshared(page))) {
            self.disputes.ban(page, Ban::Data);
        }
    }

    /// Claims a cell. It has a checksum, so a map that has taken its page must give that up.
    pub(super) fn claim_cell(&mut self, class: Class, at: Offset) -> bool {
        let claimed = self.space.claim_cell(class, at);
        let is_in_a_map = || self.reader.in_pool(at) && self.space.mark(at.page()).0.is_mapped();
        if !claimed && self.is_recovered() && is_in_a_map() {
            self.disputes.ban(at.page(), Ban::Map);
        }
        claimed
    }

    /// Claims the cell with the data of `id`. That has no checksum, so where something else has the
    /// page too, only the mark can speak for it.
    pub(super) fn claim_data(&mut self, id: NodeId, Cell { class, at }: Cell) -> bool {
        if let Some(Mark::Cells { class: marked, .. }) = self.reader.mark(at.page()) {
            if marked != class && self.reader.vouches_for(at.page()) {
                if marked.holds_data() && self.is_recovered() && self.trust(id) == Trust::Believed {
                    self.disputes.ban_cells(marked, Cell { class, at });
                }
                return false;
            }
        }
        let is_contested =
            self.disputes.pages.contains_key(&at.page()) && !self.reader.is_marked(class, at);
        !is_contested && self.claim_cells(&[(class, at)], self.trust(id) == Trust::Doubted)
    }

    /// Claims all of `cells` if they are nobody else's, or none. A pointer that `may_be_outdated` is
    /// followed only to cells that are in use, and disputes none.
    pub(super) fn claim_cells(&mut self, cells: &[(Class, Offset)], may_be_outdated: bool) -> bool {
        let is_barred = |&(class, at): &(Class, Offset)| {
            self.disputes.cells.contains(&(class, at))
                || may_be_outdated && !self.reader.is_marked(class, at)
        };
        if cells.iter().any(is_barred) {
            return false;
        }
        let claim = |&(class, at): &(Class, Offset)| match may_be_outdated {
            true => self.space.claim_cell(class, at),
            false => self.claim_cell(class, at),
        };
        let claimed = cells.iter().copied().take_while(claim).count();
        let Some(&(refused_class, refused)) = cells.get(claimed) else {
            return true;
        };
        for &(class, at) in &cells[..claimed] {
            self.space.release_cell(class, at);
        }
        let (mark, _) = self.space.mark(refused.page());
        if let Mark::Cells { class, .. } = mark {
            if (class == refused_class || class.holds_data())
                && self.is_recovered()
                && !may_be_outdated
            {
                self.disputes.ban_cells(
                    class,
                    Cell {
                        class: refused_class,
                        at: refused,
                    },
                );
            }
        }
        false
    }
}
