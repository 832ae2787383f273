// SPDX-License-Identifier: GPL-2.0

//! A coffer's part in the outer volume: a marked directory whose one entry is its marked vault.
//!
//! A batch that makes or removes one changes all three, so these rules hold only after recovery.

use std::collections::{BTreeMap, BTreeSet};

use pmfs_core::coffer::{CHUNK, LARGEST, SMALLEST, VAULT_NAME};
use pmfs_core::format::inode::{Inode, InodeFeatures};
use pmfs_core::format::layout::PAGE;
use pmfs_core::format::superblock::Superblock;
use pmfs_core::host::Host;
use pmfs_core::{Ino, Kind, Media, Offset, Page};

use super::list::Name;
use super::{mismatch, NodeId, Place, Subject, Survey, ROOT};
use crate::coffers::{Coffer, Extents};
use crate::Problem;

/// What the map of a vault has kept.
#[derive(Default)]
pub(crate) struct VaultMap {
    pub(crate) written: Extents,
    pub(crate) unwritten: Extents,
    pub(crate) nodes: Vec<Page>,
}

/// A vault, and what a repair must do about it.
#[derive(Default)]
pub(crate) struct Vault {
    /// Unless it is lost, and needs a new one.
    pub(crate) dir: Option<NodeId>,
    /// That directory has lost its entry.
    pub(crate) needs_entry: bool,
    /// Some chunk is not a whole one of the device.
    pub(crate) needs_packing: bool,
    pub(crate) map: VaultMap,
}

#[derive(Default)]
pub(crate) struct Coffers {
    /// The nodes that have the mark.
    marked: BTreeSet<NodeId>,
    pub(crate) vaults: BTreeMap<NodeId, Vault>,
}

fn is_a_limit(size: u64) -> bool {
    (SMALLEST..=LARGEST).contains(&size) && size % CHUNK == 0
}

/// Whether it is what a vault is made as, apart from the mark.
fn is_like_a_vault(inode: &Inode) -> bool {
    inode.kind == Kind::File && inode.attrs.permissions == 0 && is_a_limit(inode.size)
}

impl<M: Media> Survey<'_, M> {
    /// In a nested volume the mark means nothing.
    fn heeds_marks(&self) -> bool {
        self.is_recovered() && !self.reader.is_nested()
    }

    pub(super) fn is_marked_coffer(&self, id: NodeId) -> bool {
        self.coffers.marked.contains(&id)
    }

    /// Comes as each inode is taken in.
    pub(super) fn note_mark(&mut self, id: NodeId, inode: &Inode) {
        if inode.features.is_coffer() && self.heeds_marks() {
            self.coffers.marked.insert(id);
            if self.nodes[id].place == Place::Lost && is_like_a_vault(inode) {
                self.coffers.vaults.insert(id, Vault::default());
            }
        }
    }

    fn named_inode(&self, name: &Name) -> Option<Inode> {
        let raw = self.reader.inode(name.ino)?;
        self.reader.choose_twin(&raw).map(|chosen| chosen.inode)
    }

    /// The entry of its vault, if `dir` is a coffer. One of the two marks may have been lost.
    pub(super) fn find_vault(&self, dir: NodeId, names: &[Name]) -> Option<Offset> {
        let is_marked = self.is_marked_coffer(dir);
        if !(is_marked || names.len() == 1) || dir == ROOT || !self.heeds_marks() {
            return None;
        }
        let is_it = |name: &&Name| name.kind == Kind::File && self.name_is(name.at, VAULT_NAME);
        let name = names.iter().find(is_it)?;
        let inode = self.named_inode(name).filter(|it| it.kind == Kind::File)?;
        let signs = [
            is_marked,
            inode.features.is_coffer(),
            is_like_a_vault(&inode),
        ];
        let is_vault = signs.into_iter().filter(|&sign| sign).count() >= 2;
        (is_vault && self.node_of(name.ino).is_none()).then_some(name.at)
    }

    /// Comes once the entry that [`find_vault`](Self::find_vault) gave has been kept.
    pub(super) fn adopt_vault(&mut self, dir: NodeId, name: &Name) {
        let vault = Vault {
            dir: Some(dir),
            ..Vault::default()
        };
        if let Some(id) = self.node_of(name.ino) {
            self.coffers.vaults.insert(id, vault);
        }
    }

    /// Whether `inode` is a vault, to which `name` has no right.
    pub(super) fn is_stray_vault(&self, inode: &Inode, name: &Name) -> bool {
        let is_vault = inode.features.is_coffer() && is_like_a_vault(inode);
        is_vault && self.heeds_marks() && self.vault_entry != Some(name.at)
    }

    fn amend(&mut self, id: NodeId, change: impl FnOnce(&mut Inode)) {
        let mut inode = self.contents(id, &self.raw_inode(id));
        change(&mut inode);
        self.twins.insert(id, inode);
    }

    fn flip_mark(&mut self, id: NodeId, problem: Problem) {
        self.note(problem, self.nodes[id].ino.offset(), Subject::Inode(id));
        self.amend(id, |inode| inode.features.0 ^= InodeFeatures::COFFER);
    }

    /// What the vault `id` says of itself, which is for its owner to choose.
    fn nested_superblock(&self, id: NodeId) -> Option<Superblock> {
        let at = self.coffers.vaults[&id].map.written.at(0)?.page.start();
        let superblock: Superblock = self.reader.get(at);
        let checked = superblock.check::<Host>(at, LARGEST);
        checked.ok().map(|()| superblock)
    }

    /// Comes once all contents have been claimed.
    pub(super) fn check_coffers(&mut self) {
        let vaults = Vec::from_iter(self.coffers.vaults.keys().copied());
        let dirs = self.coffers.vaults.values().filter_map(|vault| vault.dir);
        let mut members = BTreeSet::from_iter(dirs.chain(vaults.iter().copied()));
        for id in vaults {
            if self.coffers.vaults[&id].dir.is_none() {
                self.reunite(id, &mut members);
            }
            self.check_size(id);
            self.check_chunks(id);
        }
        for id in Vec::from_iter(members.symmetric_difference(&self.coffers.marked).copied()) {
            match self.nodes[id] {
                _ if members.contains(&id) => self.flip_mark(id, Problem::CofferMark),
                // The vault of a coffer that has been removed.
                node if node.names == 0 => {}
                _ => self.flip_mark(id, Problem::StrayMark),
            }
        }
    }

    /// Gives a lost vault back to the directory that it names, if that is a coffer's and has nothing.
    fn reunite(&mut self, id: NodeId, members: &mut BTreeSet<NodeId>) {
        let named = self.nested_superblock(id).map(|it| Ino(it.coffer.get()));
        let is_bereft = |dir: &NodeId| {
            let is_empty = self
                .listings
                .get(dir)
                .is_some_and(|it| it.members.is_empty());
            is_empty && *dir != ROOT && self.is_marked_coffer(*dir) && self.nodes[*dir].names > 0
        };
        let dir = named.and_then(|ino| self.node_of(ino)).filter(is_bereft);
        let Some(dir) = dir.filter(|&dir| members.insert(dir)) else {
            return;
        };
        let entry = Offset::NONE;
        self.nodes[id].place = Place::Named { dir, entry };
        self.listings.entry(dir).or_default().relink = true;
        let vault = self.coffers.vaults.entry(id).or_default();
        (vault.dir, vault.needs_entry) = (Some(dir), true);
        // Nothing is lost after all.
        self.findings
            .retain(|(finding, subject)| match (finding.problem, *subject) {
                (Problem::Nameless, Subject::Inode(of)) => of != id,
                (
                    Problem::Entry | Problem::MissingNames,
                    Subject::Inode(of) | Subject::Name(of, _),
                ) => of != dir,
                _ => true,
            });
        self.note(
            Problem::VaultName,
            self.nodes[dir].ino.offset(),
            Subject::Inode(dir),
        );
    }

    fn check_size(&mut self, id: NodeId) {
        let stored = self.contents(id, &self.raw_inode(id)).size;
        if is_a_limit(stored) {
            return;
        }
        let last = self.coffers.vaults[&id].map.written.chunks().next_back();
        let nested = self.nested_superblock(id).map(|it| it.pages.get() * PAGE);
        let right = last
            .map(|chunk| (chunk + 1).saturating_mul(CHUNK))
            .max(nested);
        let right = right
            .unwrap_or(0)
            .clamp(SMALLEST, LARGEST)
            .next_multiple_of(CHUNK);
        let (at, numbers) = (self.nodes[id].ino.offset(), mismatch("it", stored, right));
        self.compare(Problem::VaultSize, at, Subject::Inode(id), numbers);
        self.amend(id, |inode| inode.size = right);
    }

    fn check_chunks(&mut self, id: NodeId) {
        let size = self.contents(id, &self.raw_inode(id)).size;
        let map = &self.coffers.vaults[&id].map;
        let mut needed = map.written.needed(size).into_iter();
        let is_broken = needed.any(|chunk| map.written.whole(chunk).is_none())
            || map.unwritten.chunks().any(|chunk| chunk < size / CHUNK);
        if is_broken {
            self.note(
                Problem::VaultChunks,
                self.nodes[id].ino.offset(),
                Subject::Inode(id),
            );
            self.coffers.vaults.entry(id).or_default().needs_packing = true;
        }
    }

    /// The node that users see in the place of `id`.
    pub(super) fn shown_node(&self, id: NodeId) -> NodeId {
        let vault = self.coffers.vaults.get(&id);
        vault.and_then(|vault| vault.dir).unwrap_or(id)
    }

    /// Whether users know the entry at `at` only as the directory `dir` itself.
    pub(super) fn is_hidden(&self, dir: NodeId, at: Offset) -> bool {
        let is_its_vault = || {
            self.reader
                .entry(at)
                .is_none_or(|it| it.name() == VAULT_NAME)
        };
        self.is_marked_coffer(dir) && is_its_vault()
    }

    pub(crate) fn coffers(&self) -> Vec<Coffer> {
        let describe = |(&id, vault): (&NodeId, &Vault)| Coffer {
            dir: vault.dir.map(|dir| self.nodes[dir].ino),
            vault: self.nodes[id].ino,
            path: self.path(id, None).unwrap_or_default(),
            size: self.contents(id, &self.raw_inode(id)).size,
            extents: vault.map.written.clone(),
        };
        self.coffers.vaults.iter().map(describe).collect()
    }
}
