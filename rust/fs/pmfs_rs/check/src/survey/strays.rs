// SPDX-License-Identifier: GPL-2.0

//! Inodes that the tree does not reach: orphans, and those that have lost their names.

use pmfs_core::format::inode::{header, Inode};
use pmfs_core::format::layout::state;
use pmfs_core::format::marks::Class;
use pmfs_core::{Ino, Kind, Media};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{mismatch, NodeId, Place, Subject, Survey};
use crate::reader::Chosen;
use crate::Problem;

/// What an inode's links in the orphan list should hold.
#[derive(Clone, Copy, Default)]
pub(super) struct Neighbours {
    pub(super) previous: u64,
    pub(super) next: u64,
}

impl<M: Media> Survey<'_, M> {
    pub(super) fn follow_orphans(&mut self) {
        let mut seen = FxHashSet::default();
        let mut link = state::ORPHANS;
        // A damaged link is reported with the rest of the header that it is in.
        while let Some(ino) = self.reader.sealed(link).filter(|&n| n != 0).map(Ino) {
            if !seen.insert(ino) || !self.admit_orphan(ino) {
                self.note(Problem::OrphanList, link, Subject::Device);
                break;
            }
            link = ino.offset() + header::ORPHAN_NEXT;
        }
        // The table of quotas is an orphan for good, and must not be lost with the list.
        if let Some(ino) = self
            .reader
            .superblock
            .quota_table()
            .filter(|&ino| self.node_of(ino).is_none())
        {
            let twin = self
                .reader
                .inode(ino)
                .and_then(|raw| self.reader.choose_twin(&raw));
            if twin.is_some_and(|it| it.inode.can_hold_quotas()) {
                self.admit_orphan(ino);
            }
        }
        self.list_directories(&mut |_| {});
    }

    /// Takes in a member of the orphan list, and returns whether it is an inode at all.
    fn admit_orphan(&mut self, ino: Ino) -> bool {
        if let Some(id) = self.node_of(ino) {
            self.orphans.push(id);
            return true;
        }
        let Some(raw) = self.reader.inode(ino) else {
            return false;
        };
        let Some(chosen) = self.reader.choose_twin(&raw) else {
            return false;
        };
        let holds_names = chosen.inode.kind == Kind::Directory && chosen.inode.size > 0;
        let has_links = self
            .reader
            .header(&raw, header::LINKS)
            .is_some_and(|n| n > 0);
        if self.is_recovered() && (holds_names || has_links) {
            // Being freed as an orphan would destroy it. It will be found as lost.
            return true;
        }
        let id = self.admit(ino, Some(chosen), Place::Orphan);
        self.orphans.extend(id);
        id.is_some()
    }

    /// Whether `inode` knows of no name, and has what no file with one may have.
    pub(super) fn must_stay_nameless(&self, ino: Ino, inode: &Inode) -> bool {
        let links = || self.reader.header(&self.reader.inode(ino)?, header::LINKS);
        (inode.borrows || inode.features.is_uncharged())
            && self.is_recovered()
            && links().is_none_or(|it| it == 0)
    }

    /// The inode `ino`, if it is whole, has not been reached, and believes that it has a name.
    fn unreached(&self, ino: Ino) -> Option<Chosen> {
        if self.node_of(ino).is_some() {
            return None;
        }
        let raw = self.reader.inode(ino)?;
        let deleted = self.reader.header(&raw, header::LINKS) == Some(0);
        let chosen = self.reader.choose_twin(&raw);
        chosen.filter(|it| !deleted && !self.is_refused(ino, it.inode.kind))
    }

    /// Takes in the inodes that are marked used and that nothing has reached. The top of a lost
    /// tree comes first, so that all below it keep their names.
    pub(super) fn find_lost(&mut self) {
        self.first_lost = self.nodes.len();
        // When the total agrees, any further inode is a deleted one with a wrong mark.
        let none_missing = self.reader.sealed(state::INODES) == Some(self.nodes.len() as u64);
        if none_missing || !self.is_recovered() {
            return;
        }
        let (mut directories, mut files) = (FxHashMap::default(), Vec::new());
        let mut starts = Vec::new();
        let inodes = |class| class == Class::INODE;
        self.reader.each_marked_cell(inodes, |at| {
            let ino = Ino::from_offset(at);
            match self.unreached(ino) {
                Some(Chosen { inode, .. }) if inode.kind == Kind::Directory => {
                    directories.insert(ino, inode.parent);
                    starts.push(ino);
                }
                Some(_) => files.push(ino),
                None => {}
            }
        });
        for mut ino in starts {
            let mut ancestors = Vec::new();
            while let Some(parent) = directories.remove(&ino) {
                ancestors.push(ino);
                ino = parent;
            }
            for ino in ancestors.into_iter().rev() {
                self.admit_lost(ino);
            }
        }
        for ino in files {
            self.admit_lost(ino);
        }
    }

    fn admit_lost(&mut self, ino: Ino) {
        let chosen = self.unreached(ino);
        if let Some(id) = chosen.and_then(|twin| self.admit(ino, Some(twin), Place::Lost)) {
            self.note(Problem::Nameless, ino.offset(), Subject::Inode(id));
            self.list_directories(&mut |_| {});
        }
    }

    /// Works out the orphan list as it should be, and checks its head.
    pub(super) fn settle_orphans(&mut self) -> FxHashMap<NodeId, Neighbours> {
        let trimming: FxHashSet<NodeId> = self.trimming.iter().copied().collect();
        let mut seen = FxHashSet::default();
        let mut list = std::mem::take(&mut self.orphans);
        list.extend(&self.trimming);
        list.retain(|id| (self.nodes[*id].names == 0 || trimming.contains(id)) && seen.insert(*id));

        let number = |index: usize| list.get(index).map_or(0, |&id| self.nodes[id].ino.0);
        let neighbours = list.iter().enumerate().map(|(index, &id)| {
            let previous = index.checked_sub(1).map_or(header::FIRST_ORPHAN, number);
            let next = number(index + 1);
            (id, Neighbours { previous, next })
        });
        let (neighbours, first) = (neighbours.collect(), number(0));
        self.orphans = list;

        let stored = self.reader.sealed(state::ORPHANS);
        if stored != Some(first) {
            let problem = stored.map_or(Problem::State, |_| Problem::OrphanLinks);
            self.note(problem, state::ORPHANS, Subject::Device).mismatch =
                stored.map(|stored| mismatch("the first", stored, first));
            self.reseal(state::ORPHANS, first);
        }
        neighbours
    }
}
