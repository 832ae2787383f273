// SPDX-License-Identifier: GPL-2.0

//! File maps, which hold both the data of files and the tables of directories.

use pmfs_core::format::inode::Root;
use pmfs_core::format::marks::Mark;
use pmfs_core::format::word::{Pointer, FANOUT, MAX_EPOCH};
use pmfs_core::{Kind, Media, Offset, Page, PageIndex};
use zerocopy::byteorder::little_endian::U64;
use zerocopy::IntoBytes as _;

use super::{NodeId, Subject, Survey, Trust};
use crate::Problem;

/// What is left of a map once its damaged parts are cut off.
#[derive(Default)]
pub(super) struct Map {
    pub(super) root: Root,
    /// How many pages it has claimed.
    pub(super) pages: u64,
    pub(super) damaged: bool,
    /// For a directory, those pages.
    pub(super) owned: Vec<Page>,
    /// For a directory, the index and number of each page of its table, in order.
    pub(super) leaves: Vec<(PageIndex, Page)>,
}

impl<M: Media> Survey<'_, M> {
    pub(super) fn walk_map(&mut self, id: NodeId, root: Root) -> Map {
        let mut map = Map::default();
        let claimed =
            (!root.page.is_none()).then(|| self.descend(id, root, PageIndex(0), &mut map));
        match claimed {
            Some(Err(problem)) => {
                self.map_damage(id, problem, self.nodes[id].ino.offset(), &mut map);
            }
            _ => map.root = root,
        }
        map
    }

    fn map_damage(&mut self, id: NodeId, problem: Problem, at: Offset, map: &mut Map) {
        let problem = match self.nodes[id].kind {
            Kind::Directory => Problem::Index,
            _ => problem,
        };
        self.note_run(problem, at, 8, Subject::Inode(id));
        map.damaged = true;
    }

    /// Claims the subtree under `top`, whose first page has the index `first`. Fails if `top`
    /// itself cannot be had. The recursion ends at the format's greatest height.
    fn descend(
        &mut self,
        id: NodeId,
        top: Root,
        first: PageIndex,
        map: &mut Map,
    ) -> Result<(), Problem> {
        let node = self.nodes[id];
        let believed = self.trust(id) == Trust::Believed
            || self.reader.in_pool(top.page.start())
                && self.reader.mark(top.page) == Some(Mark::Whole);
        if !believed {
            return Err(Problem::FileMap);
        }
        if let Err(problem) = self.claim_for_map(id, top) {
            return self.takes_over(id, top.page).then_some(()).ok_or(problem);
        }
        map.pages += 1;
        if node.kind == Kind::Directory {
            map.owned.push(top.page);
            map.leaves
                .extend((top.height == 0).then_some((first, top.page)));
        }
        if let Some(height) = top.height.checked_sub(1) {
            self.walk_node(id, top.page.start(), height, first, map);
        }
        Ok(())
    }

    /// Whether `id` is an orphan that a batch was handing a truncated file's `page` to.
    fn takes_over(&mut self, id: NodeId, page: Page) -> bool {
        let takes_over = !self.is_recovered()
            && self.nodes[id].names == 0
            && self.reader.in_pool(page.start())
            && self.space.mark(page).0 == Mark::Whole;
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
        for (slot, word) in (0..).zip(slots).filter(|(_, word)| word.get() != 0) {
            let (at, salt) = (node + slot * 8, self.reader.salt);
            let first = first + slot * Root::span(height);
            let pointer = Pointer::decode(salt, at, word.get()).ok_or(Problem::FileMap);
            let whole = pointer.and_then(|pointer| match pointer {
                Pointer::Final(page) | Pointer::Doomed { page, .. } => {
                    let claimed = self.descend(id, Root { page, height }, first, map);
                    claimed.map(|()| pointer)
                }
                Pointer::Tentative { page, epoch }
                    if epoch != 0 && self.reader.in_pool(page.start()) =>
                {
                    Ok(pointer)
                }
                Pointer::Hole => Ok(pointer),
                _ => Err(Problem::FileMap),
            });
            match whole {
                Ok(Pointer::Tentative { epoch, .. }) => {
                    self.check_epoch(at, epoch, 0, Subject::Inode(id));
                }
                Ok(Pointer::Doomed { page, epoch }) => {
                    let settled = Pointer::Final(page).encode(salt, at);
                    // No mount has the epoch 0, so every mount takes this for the page.
                    let epoch = if epoch == 0 { MAX_EPOCH } else { epoch };
                    self.check_epoch(at, epoch, settled, Subject::Inode(id));
                }
                Ok(_) => {}
                Err(problem) => {
                    self.map_damage(id, problem, at, map);
                    self.words.push((at, 0));
                }
            }
        }
    }
}
