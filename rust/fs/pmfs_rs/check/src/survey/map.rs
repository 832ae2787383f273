// SPDX-License-Identifier: GPL-2.0

//! File maps, which hold both the data of files and the tables of directories.

use pmfs_core::format::inode::Root;
use pmfs_core::format::layout::PAGE;
use pmfs_core::format::marks::Mark;
use pmfs_core::format::word::{Pointer, FANOUT, MAX_EPOCH};
use pmfs_core::{Kind, Media};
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
    pub(super) owned: Vec<u64>,
    /// For a directory, the index and number of each page of its table, in order.
    pub(super) leaves: Vec<(u64, u64)>,
}

impl<M: Media> Survey<'_, M> {
    pub(super) fn walk_map(&mut self, id: NodeId, root: Root) -> Map {
        let mut map = Map::default();
        let claimed = (root.page != 0).then(|| self.descend(id, root, 0, &mut map));
        match claimed {
            Some(Err(problem)) => {
                self.map_damage(id, problem, self.nodes[id].ino.offset(), &mut map);
            }
            _ => map.root = root,
        }
        map
    }

    fn map_damage(&mut self, id: NodeId, problem: Problem, at: u64, map: &mut Map) {
        let problem = match self.nodes[id].kind {
            Kind::Directory => Problem::Index,
            _ => problem,
        };
        self.note_run(problem, at, 8, Subject::Inode(id));
        map.damaged = true;
    }

    /// Claims the subtree under `top`, whose first page has the index `first`. Fails if `top`
    /// itself cannot be had. The recursion ends at the format's greatest height.
    fn descend(&mut self, id: NodeId, top: Root, first: u64, map: &mut Map) -> Result<(), Problem> {
        let node = self.nodes[id];
        let believed = self.trust(id) == Trust::Believed
            || self.reader.in_pool(top.page * PAGE)
                && self.reader.mark(top.page) == Some(Mark::Whole);
        if !believed {
            return Err(Problem::FileMap);
        }
        if let Err(problem) = self.claim_for_map(id, top) {
            return self.is_heir(id, top.page).then_some(()).ok_or(problem);
        }
        map.pages += 1;
        if node.kind == Kind::Directory {
            map.owned.push(top.page);
            map.leaves
                .extend((top.height == 0).then_some((first, top.page)));
        }
        if let Some(height) = top.height.checked_sub(1) {
            self.walk_node(id, top.page * PAGE, height, first, map);
        }
        Ok(())
    }

    /// Whether `id` is an orphan that a batch was handing a truncated file's `page` to.
    fn is_heir(&mut self, id: NodeId, page: u64) -> bool {
        let is_heir = !self.is_recovered()
            && self.nodes[id].names == 0
            && self.reader.in_pool(page * PAGE)
            && self.space.mark(page).0 == Mark::Whole;
        if is_heir {
            self.note(Problem::Handover, page * PAGE, Subject::Inode(id));
        }
        is_heir
    }

    /// Claims the subtrees, each of `height`, under the node at the offset `node`.
    fn walk_node(&mut self, id: NodeId, node: u64, height: u8, first: u64, map: &mut Map) {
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
                    if epoch != 0 && self.reader.in_pool(page * PAGE) =>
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
