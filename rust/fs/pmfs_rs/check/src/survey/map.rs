// SPDX-License-Identifier: GPL-2.0

//! File maps, which hold both the data of files and the tables of directories.

use pmfs_core::format::inode::Root;
use pmfs_core::format::layout::PAGE;
use pmfs_core::format::marks::Mark;
use pmfs_core::format::word::{Pointer, FANOUT};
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
        if root.page == 0 || self.descend(id, root, 0, &mut map) {
            map.root = root;
        } else {
            self.map_damage(id, self.nodes[id].ino.offset(), &mut map);
        }
        map
    }

    fn map_damage(&mut self, id: NodeId, at: u64, map: &mut Map) {
        let problem = match self.nodes[id].kind {
            Kind::Directory => Problem::Index,
            _ => Problem::FileMap,
        };
        self.note_run(problem, at, 8, Subject::Inode(id));
        map.damaged = true;
    }

    /// Claims the subtree under `top`, whose first page has the index `first`. Returns false if
    /// `top` itself cannot be had. The recursion ends at the format's greatest height.
    fn descend(&mut self, id: NodeId, top: Root, first: u64, map: &mut Map) -> bool {
        let node = self.nodes[id];
        let believed = self.trust(id) == Trust::Believed
            || self.reader.in_pool(top.page * PAGE)
                && self.reader.mark(top.page) == Some(Mark::Whole);
        if !believed {
            return false;
        }
        if !self.space.claim_page(top.page) {
            return self.is_heir(id, top.page);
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
        true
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
            self.map_damage(id, node, map);
        }
        for (slot, word) in (0..).zip(slots).filter(|(_, word)| word.get() != 0) {
            let (at, salt) = (node + slot * 8, self.reader.salt);
            let first = first + slot * Root::span(height);
            let whole = Pointer::decode(salt, at, word.get()).filter(|pointer| match *pointer {
                Pointer::Final(page) | Pointer::Doomed { page, .. } => {
                    pointer.page(0).is_some() && self.descend(id, Root { page, height }, first, map)
                }
                Pointer::Tentative { page, epoch } => {
                    epoch != 0 && self.reader.in_pool(page * PAGE)
                }
                Pointer::Hole => true,
            });
            match whole {
                Some(Pointer::Tentative { epoch, .. }) => {
                    self.check_epoch(at, epoch, 0, Subject::Inode(id));
                }
                Some(Pointer::Doomed { page, epoch }) => {
                    let settled = Pointer::Final(page).encode(salt, at);
                    self.check_epoch(at, epoch, settled, Subject::Inode(id));
                }
                Some(_) => {}
                None => {
                    self.map_damage(id, at, map);
                    self.words.push((at, 0));
                }
            }
        }
    }
}
