// SPDX-License-Identifier: GPL-2.0

//! File maps, which hold both the data of files and the tables of directories.

use pmfs_core::format::inode::{Inode, Root};
use pmfs_core::format::marks::Mark;
use pmfs_core::format::slot::{Form, Pointer, Turn, FANOUT};
use pmfs_core::format::word::MAX_EPOCH;
use pmfs_core::{Kind, Media, Offset, Page, PageIndex, Run};
use zerocopy::byteorder::little_endian::U64;
use zerocopy::IntoBytes as _;

use super::{NodeId, Subject, Survey, Trust, VaultMap};
use crate::Problem;

/// An epoch that no word has.
pub(super) const CONSISTENT: u64 = u64::MAX;

/// What is left of a map once its damaged parts are cut off.
#[derive(Default)]
pub(super) struct Map {
    pub(super) root: Root,
    /// How many pages it has claimed.
    pub(super) pages: u64,
    pub(super) damaged: bool,
    /// It owns only its nodes.
    pub(super) borrows: bool,
    /// Other places may name its data too, by its flag or by the mark of any page.
    pub(super) shares: bool,
    may_share: bool,
    /// For a directory, those pages.
    pub(super) owned: Vec<Page>,
    /// For a directory, the index and number of each page of its table, in order.
    pub(super) leaves: Vec<(PageIndex, Page)>,
    /// For a vault, all of it.
    pub(super) vault: Option<VaultMap>,
}

impl<M: Media> Survey<'_, M> {
    pub(super) fn walk_map(&mut self, id: NodeId, inode: &Inode) -> Map {
        let (root, borrows) = (inode.root, inode.borrows);
        let is_table = self.reader.superblock.quota_table() == Some(self.nodes[id].ino);
        let may_share = self.nodes[id].kind == Kind::File
            && !inode.features.is_coffer()
            && !is_table
            && !self.is_in_a_coffer()
            && !self.reader.superblock.is_nested();
        let (mut map, at) = (
            Map {
                borrows,
                may_share,
                shares: may_share && inode.features.shares(),
                vault: self.coffers.vaults.get(&id).map(|_| VaultMap::default()),
                ..Map::default()
            },
            self.nodes[id].ino.offset(),
        );
        if root.more != 0 {
            map.root = root;
            if let Some(kept) =
                self.claim_run(id, (root.run(), root.form), PageIndex(0), at, &mut map)
            {
                let whole = kept.iter().take_while(|page| !page.is_none()).count() as u16;
                map.root = whole
                    .checked_sub(1)
                    .map_or(Root::default(), |more| Root { more, ..root });
                self.broken_runs.push((id, kept));
            }
        } else if !root.page.is_none() {
            match self.descend(id, root, PageIndex(0), &mut map) {
                Ok(()) => map.root = root,
                Err(problem) => self.map_damage(id, problem, at, &mut map),
            }
        }
        map
    }

    /// Claims pages of data that the one word at `at` names. If any cannot be had, it returns them all,
    /// with none in the place of those.
    pub(super) fn claim_run(
        &mut self,
        id: NodeId,
        (run, form): (Run, Form),
        first: PageIndex,
        at: Offset,
        map: &mut Map,
    ) -> Option<Vec<Page>> {
        let pages = run.page.up_to(run.page + run.count);
        let (mut kept, mut first_problem) = (None::<Vec<_>>, None);
        for page in pages.clone() {
            let top = Root {
                form,
                ..Root::new(page, 0)
            };
            if let Err(problem) = self.descend(id, top, first + page.since(run.page), map) {
                kept.get_or_insert_with(|| pages.clone().collect())
                    [page.since(run.page) as usize] = Page::NONE;
                first_problem.get_or_insert(problem);
            }
        }
        self.map_damage(id, first_problem?, at, map);
        kept
    }

    pub(super) fn map_damage(&mut self, id: NodeId, problem: Problem, at: Offset, map: &mut Map) {
        let problem = match self.nodes[id].kind {
            Kind::Directory => Problem::Index,
            _ => problem,
        };
        self.note_run(problem, at, 8, Subject::Inode(id));
        map.damaged = true;
    }

    /// Claims the subtree under `top`, whose first page has the index `first`. Fails if `top`
    /// itself cannot be had. The recursion ends at the format's greatest height.
    pub(super) fn descend(
        &mut self,
        id: NodeId,
        top: Root,
        first: PageIndex,
        map: &mut Map,
    ) -> Result<(), Problem> {
        let node = self.nodes[id];
        let believed = self.trust(id) == Trust::Believed
            || self.reader.in_pool(top.page.start())
                && self.reader.mark(top.page).is_some_and(Mark::is_mapped);
        if !believed {
            return Err(Problem::FileMap);
        }
        if self.reader.lacks(top.page) && self.reader.in_pool(top.page.start()) {
            return Err(Problem::Unbacked);
        }
        // The flag goes live in the same step as the pointers, and so may lag behind them.
        let is_marked_shared = || {
            self.reader.in_pool(top.page.start())
                && matches!(self.reader.mark(top.page), Some(Mark::Shared(_)))
        };
        let can_be_shared = top.height == 0 || top.form.is(Form::FOLDED) && !map.borrows;
        map.shares = map.shares || map.may_share && can_be_shared && is_marked_shared();
        if let Err(problem) = self.claim_for_map(id, top, map.shares) {
            return self.takes_over(id, top.page).then_some(()).ok_or(problem);
        }
        map.pages += 1;
        if node.kind == Kind::Directory {
            map.owned.push(top.page);
            map.leaves
                .extend((top.height == 0).then_some((first, top.page)));
        }
        match &mut map.vault {
            Some(vault) if top.height > 0 => vault.nodes.push(top.page),
            Some(vault) if top.form.is(Form::UNWRITTEN) => vault.unwritten.push(first, top.page),
            Some(vault) => vault.written.push(first, top.page),
            None => {}
        }
        let has_slots = !top.form.is(Form::FOLDED) && top.height > u8::from(map.borrows);
        if has_slots {
            self.walk_node(id, top.page.start(), top.height - 1, first, map);
        }
        Ok(())
    }

    pub(super) fn check_pending(&mut self, id: NodeId, at: Offset, pointer: Pointer) {
        if let Pointer::Pending { epoch, .. } = pointer {
            // No mount has the epoch 0, so it is none that has ended.
            let epoch = if epoch == 0 { MAX_EPOCH } else { epoch };
            let settled = self.reader.encode(pointer.settled(CONSISTENT), at);
            self.check_epoch(at, epoch, settled, Subject::Inode(id));
        }
    }

    /// Whether `id` is an orphan that a batch was handing a truncated file's `page` to.
    fn takes_over(&mut self, id: NodeId, page: Page) -> bool {
        let takes_over = !self.is_recovered()
            && self.nodes[id].names == 0
            && self.reader.in_pool(page.start())
            && self.space.mark(page).0.is_mapped();
        if takes_over {
            self.note(Problem::Handover, page.start(), Subject::Inode(id));
        }
        takes_over
    }

    /// Claims the subtrees, each of `height`, under the node at the offset `node`.
    fn walk_node(&mut self, id: NodeId, node: Offset, height: u8, first: PageIndex, map: &mut Map) {
        let mut slots = [U64::ZERO; FANOUT as usize];
        if !self.reader.read(node, slots.as_mut_bytes()) {
            self.map_damage(id, Problem::FileMap, node, map);
        }
        let is_file = self.nodes[id].kind == Kind::File;
        for (slot, word) in (0..).zip(slots) {
            let (at, first) = (node + slot * 8, first + slot * Root::span(height));
            let pointer = self.reader.decode(at, word.get()).ok_or(Problem::FileMap);
            let claimed = pointer.and_then(|pointer| match (pointer.target(CONSISTENT), pointer) {
                (Some((page, form)), _)
                    if !form.suits(height) || form != Form::PLAIN && !is_file =>
                {
                    self.holders.misfits.push((node.page(), page, form));
                    Err(Problem::FileMap)
                }
                (Some((page, form)), _) => {
                    let top = Root {
                        form,
                        ..Root::new(page, height)
                    };
                    match form.is(Form::FOLDED) {
                        true => self.claim_folded(id, top, first, at, map),
                        false => self.descend(id, top, first, map),
                    }
                    .map(|()| pointer)
                }
                (
                    None,
                    Pointer::Pending {
                        page,
                        turn: Turn::Tentative,
                        ..
                    },
                ) if !self.reader.in_pool(page.start()) => Err(Problem::FileMap),
                (None, _) => Ok(pointer),
            });
            match claimed {
                Ok(pointer) => self.check_pending(id, at, pointer),
                Err(problem) => {
                    self.map_damage(id, problem, at, map);
                    self.words.push((at, self.reader.encode(Pointer::Hole, at)));
                }
            }
        }
    }
}
