// SPDX-License-Identifier: GPL-2.0

//! Decides which of a directory's names stand, and takes in the inodes that they name.

use pmfs_core::format::entry::KEYS_PER_HASH;
use pmfs_core::format::inode::{header, Inode, Root};
use pmfs_core::format::marks::Class;
use pmfs_core::{Kind, Media, Offset, Page};
use rustc_hash::{FxHashMap, FxHashSet};

use super::home::is_home_name;
use super::list::Name;
use super::{mismatch, Health, NodeId, Place, Subject, Survey, ROOT};
use crate::Problem;

/// A member of a directory's list.
#[derive(Clone, Copy)]
pub(crate) struct Member {
    pub(crate) key: u64,
    pub(crate) at: Offset,
    /// A repair made it, so nothing reaches it yet.
    pub(crate) fresh: bool,
}

/// The names that a directory keeps.
#[derive(Default)]
pub(crate) struct Listing {
    pub(crate) members: Vec<Member>,
    /// The pages of its index.
    pub(crate) table: Vec<Page>,
    /// Its list and index must be written again.
    pub(crate) relink: bool,
}

impl<M: Media> Survey<'_, M> {
    /// Reads every directory that has been reached and not read, breadth first.
    pub(super) fn list_directories(&mut self, progress: &mut dyn FnMut(u64)) {
        while let Some(node) = self.nodes.get(self.listed) {
            if node.kind == Kind::Directory {
                self.list_directory(self.listed, progress);
            }
            self.listed += 1;
        }
    }

    fn list_directory(&mut self, dir: NodeId, progress: &mut dyn FnMut(u64)) {
        let node = self.nodes[dir];
        let stored = self.contents(dir, &self.raw_inode(dir));
        let sound = node.health == Health::Sound;
        let root = if sound { stored.root } else { Root::default() };
        let table = self.walk_map(
            dir,
            &Inode {
                root,
                ..Inode::default()
            },
        );
        self.table_pages
            .extend(table.leaves.iter().map(|&(_, page)| page));
        let mut list = self.follow_list(dir, &table, stored.sentinels);
        let mut listing = Listing {
            members: Vec::with_capacity(list.names.len()),
            relink: list.broken || table.damaged || !sound,
            table: table.owned,
        };
        if self.is_recovered() && (listing.relink || list.names.len() as u64 != stored.size) {
            self.salvage(dir, &mut list.names);
        }

        self.vault_entry = self.find_vault(dir, &list.names);
        let mut subdirs = 0;
        for name in &list.names {
            let kept = self.keep_name(dir, name, &listing.members);
            if kept && self.vault_entry == Some(name.at) {
                self.adopt_vault(dir, name);
            }
            if kept {
                subdirs += u32::from(name.kind == Kind::Directory);
                listing.members.push(Member {
                    key: name.key,
                    at: name.at,
                    fresh: false,
                });
            }
            if kept && name.salvaged && !listing.relink {
                self.note(Problem::Chain, name.at, Subject::Inode(dir));
            }
            listing.relink |= kept == name.salvaged;
            progress(self.nodes.len() as u64);
        }
        self.names += listing.members.len() as u64;

        let right = Inode {
            size: listing.members.len() as u64,
            subdirs,
            pages: table.pages,
            parent: match node.place {
                Place::Root => node.ino,
                Place::Named { dir, .. } => self.nodes[dir].ino,
                Place::Orphan | Place::Lost => stored.parent,
            },
            ..stored
        };
        if sound {
            self.compare_summary(dir, &stored, &right, list.names.len() as u64);
        }
        if sound && right.size > stored.size {
            self.doubt_the_freed(&list.names);
        }
        // This name may be another's, in a more open directory than its own.
        if right.parent != stored.parent {
            self.doubtful.insert(dir);
        }
        if right != stored {
            self.twins.insert(dir, right);
        }
        let may_get_names =
            dir == ROOT || self.possible_homes.contains_key(&dir) || self.is_marked_coffer(dir);
        if self.is_recovered() && (listing.relink || may_get_names) {
            self.listings.insert(dir, listing);
        }
    }

    /// A list that is longer than its directory knows may have been led to a deleted file.
    fn doubt_the_freed(&mut self, names: &[Name]) {
        let is_freed = |name: &&Name| !self.reader.is_marked(Class::INODE, name.ino.offset());
        let freed = names.iter().filter(is_freed);
        let freed = Vec::from_iter(freed.filter_map(|name| self.node_of(name.ino)));
        self.doubtful.extend(freed);
    }

    /// `entries` counts the whole ones, even those that were not kept and have their own findings.
    fn compare_summary(&mut self, dir: NodeId, stored: &Inode, right: &Inode, entries: u64) {
        let at = self.nodes[dir].ino.offset();
        let problem = match self.is_recovered() && entries < stored.size {
            true => Problem::MissingNames,
            false => Problem::Summary,
        };
        self.compare(
            problem,
            at,
            Subject::Inode(dir),
            mismatch("its count", stored.size, right.size),
        );
        for numbers in [
            mismatch(
                "subdirectories",
                stored.subdirs.into(),
                right.subdirs.into(),
            ),
            mismatch("pages", stored.pages, right.pages),
            mismatch("parent", stored.parent.0, right.parent.0),
        ] {
            self.compare(Problem::Summary, at, Subject::Inode(dir), numbers);
        }
    }

    pub(super) fn name_is(&self, at: Offset, name: &[u8]) -> bool {
        self.reader.entry(at).is_some_and(|e| e.name() == name)
    }

    /// Whether one of the members `kept` so far has the key or the name of `name`.
    fn repeats(&self, name: &Name, kept: &[Member]) -> bool {
        let same_hash = |member: &&Member| member.key / KEYS_PER_HASH == name.key / KEYS_PER_HASH;
        kept.iter().rev().take_while(same_hash).any(|member| {
            let earlier = self.reader.entry(member.at);
            member.key == name.key || earlier.is_some_and(|e| self.name_is(name.at, e.name()))
        })
    }

    /// Notes `problem` with a name, and returns whether the walk goes through it all the same.
    fn tolerate(&mut self, problem: Problem, dir: NodeId, name: &Name) -> bool {
        self.note(problem, name.at, Subject::Name(dir, name.at))
            .benign
    }

    /// Claims `name` and what it names, if it can stay after the members `kept` so far.
    fn keep_name(&mut self, dir: NodeId, name: &Name, kept: &[Member]) -> bool {
        if name.salvaged && self.is_stale(dir, name) {
            return false;
        }
        if self.vault_entry.is_some_and(|at| at != name.at) {
            return self.tolerate(Problem::BesideVault, dir, name);
        }
        let removed = self.is_recovered() && self.nodes[dir].names == 0;
        if removed || !self.claim_cell(name.class, name.at) {
            return self.tolerate(Problem::Entry, dir, name);
        }
        let stays = (!self.repeats(name, kept) || self.tolerate(Problem::SameName, dir, name))
            && match self.node_of(name.ino) {
                Some(id) => self.add_name(id, dir, name),
                None => self.admit_named(dir, name),
            };
        if !stays {
            self.space.release_cell(name.class, name.at);
        } else if name.salvaged && name.kind != Kind::Directory {
            self.salvaged
                .extend(self.node_of(name.ino).map(|id| (dir, *name, id)));
        }
        stays
    }

    /// Whether a salvaged name is a deleted one, which a wrong mark has made look used.
    fn is_stale(&self, dir: NodeId, name: &Name) -> bool {
        let raw = self.reader.inode(name.ino);
        let chosen = raw.and_then(|raw| self.reader.choose_twin(&raw));
        let is_other = |inode: Inode| {
            inode.kind != name.kind
                || inode.kind == Kind::Directory && inode.parent != self.nodes[dir].ino
        };
        !self.reader.is_marked(Class::INODE, name.ino.offset())
            || chosen.is_some_and(|chosen| is_other(chosen.inode))
    }

    /// Drops the salvaged names that a file's link count has no room for: they too are deleted
    /// ones, whose inode has been used again.
    pub(super) fn drop_surplus_names(&mut self) {
        let (mut dropped, mut salvaged_names) = (FxHashSet::default(), FxHashMap::default());
        for &(_, _, id) in &self.salvaged {
            *salvaged_names.entry(id).or_insert(0u32) += 1;
        }
        for (dir, name, id) in std::mem::take(&mut self.salvaged) {
            let links = self.reader.header(&self.raw_inode(id), header::LINKS);
            if links.is_some_and(|links| links.max(1) < self.nodes[id].names.into()) {
                let mut contents = self.contents(dir, &self.raw_inode(dir));
                contents.size -= 1;
                self.twins.insert(dir, contents);
                self.nodes[id].names -= 1;
                self.names -= 1;
                // If no list leads to the other names either, this may have been the true one.
                if self.scattered.contains(&id) && salvaged_names[&id] > 1 {
                    self.doubtful.insert(id);
                }
                self.space.release_cell(name.class, name.at);
                dropped.insert(name.at);
            }
        }
        for listing in self.listings.values_mut().filter(|_| !dropped.is_empty()) {
            listing
                .members
                .retain(|member| !dropped.contains(&member.at));
        }
    }

    /// Counts a further name of a node.
    fn add_name(&mut self, id: NodeId, dir: NodeId, name: &Name) -> bool {
        let problem = match self.nodes[id].kind {
            kind if kind != name.kind => Some(Problem::Entry),
            _ if self.coffers.vaults.contains_key(&id) => Some(Problem::StrayVault),
            _ if self.nodes[id].place == Place::Orphan
                && self.must_stay_nameless(name.ino, &self.contents(id, &self.raw_inode(id))) =>
            {
                Some(Problem::Entry)
            }
            // Recovered, the name goes whichever it is, so the climb is saved.
            Kind::Directory if !self.is_recovered() && self.contains(id, dir) => {
                Some(Problem::Cycle)
            }
            Kind::Directory => Some(Problem::SecondName),
            _ => None,
        };
        let kept = problem.is_none_or(|problem| self.tolerate(problem, dir, name));
        self.nodes[id].names = self.nodes[id].names.saturating_add(kept.into());
        if kept && !matches!(self.nodes[id].place, Place::Named { dir: first, .. } if first == dir)
        {
            self.scattered.insert(id);
        }
        kept
    }

    fn contains(&self, ancestor: NodeId, id: NodeId) -> bool {
        let parent = |&id: &NodeId| match self.nodes[id].place {
            Place::Named { dir, .. } => Some(dir),
            _ => None,
        };
        std::iter::successors(Some(id), parent).any(|id| id == ancestor)
    }

    fn admit_named(&mut self, dir: NodeId, name: &Name) -> bool {
        let raw = self.reader.inode(name.ino);
        let chosen = raw.and_then(|raw| self.reader.choose_twin(&raw));
        let place = Place::Named {
            dir,
            entry: name.at,
        };
        let (id, otherwise) = match chosen {
            Some(chosen) if chosen.inode.kind != name.kind => (None, Problem::Entry),
            Some(chosen) if self.must_stay_nameless(name.ino, &chosen.inode) => {
                (None, Problem::Entry)
            }
            Some(_) if self.is_refused(name.ino, name.kind) => (None, Problem::DeviceNode),
            Some(chosen) if self.is_stray_vault(&chosen.inode, name) => (None, Problem::StrayVault),
            None if name.kind != Kind::Directory => (None, Problem::Inode),
            chosen => (self.admit(name.ino, chosen, place), Problem::Inode),
        };
        if let Some(id) = id.filter(|_| dir == ROOT && name.kind == Kind::Directory) {
            let entry = self.reader.entry(name.at);
            let entry = entry.filter(|entry| is_home_name(entry.name()));
            let entry = entry.filter(|_| !self.is_marked_coffer(id));
            self.possible_homes
                .extend(entry.map(|entry| (id, entry.name().to_vec())));
        }
        id.is_some() || self.tolerate(otherwise, dir, name)
    }
}
