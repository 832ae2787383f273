// SPDX-License-Identifier: GPL-2.0

//! Chooses the directory and the names for the inodes that have lost theirs.
//!
//! They may have lain in a closed directory, so their home must be closed to all but root. A
//! `lost+found` that is not is left as it is, and `lost+found.1` is used.

use std::collections::BTreeMap;

use pmfs_core::format::entry::{self, KEYS_PER_HASH};
use pmfs_core::host::Host;
use pmfs_core::Media;
use rustc_hash::FxHashSet;

use super::{NodeId, Place, Survey, ROOT};

const LOST_AND_FOUND: &[u8] = b"lost+found";

/// Where the nameless go.
#[derive(Default)]
pub(crate) struct Home {
    /// The directory, unless it has yet to be made.
    pub(crate) dir: Option<NodeId>,
    /// Its name in the root.
    pub(crate) name: Vec<u8>,
    pub(crate) names: BTreeMap<NodeId, Vec<u8>>,
}

/// Whether a directory of this name in the root may be an earlier repair's.
pub(super) fn is_home_name(name: &[u8]) -> bool {
    match name.strip_prefix(LOST_AND_FOUND) {
        Some([]) => true,
        Some([b'.', number @ ..]) => !number.is_empty() && number.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

impl<M: Media> Survey<'_, M> {
    pub(super) fn choose_home(&mut self) {
        let lost = self.first_lost..self.nodes.len();
        let lost: Vec<_> = lost
            .filter(|&id| self.nodes[id].place == Place::Lost)
            .collect();
        if lost.is_empty() {
            return;
        }
        let private = self.possible_homes.iter().filter(|(&id, _)| {
            // With no bit for the group, an ACL grants nothing either.
            let attrs = self.contents(id, &self.raw_inode(id)).attrs;
            // A coffer has one owner, and a directory that is one has no room for names.
            let is_coffer = self.coffers.vaults.values().any(|it| it.dir == Some(id));
            (attrs.uid == 0 || self.is_in_a_coffer())
                && attrs.permissions & 0o077 == 0
                && !is_coffer
        });
        let (name, dir) = match private.min_by_key(|(_, name)| *name) {
            Some((&id, name)) => (name.clone(), Some(id)),
            None => (self.free_name(&mut self.hashes(ROOT), LOST_AND_FOUND), None),
        };
        let mut taken = dir.map(|dir| self.hashes(dir)).unwrap_or_default();
        let names = lost.into_iter().map(|id| {
            let stem = format!("#{}", self.nodes[id].ino.0);
            (id, self.free_name(&mut taken, stem.as_bytes()))
        });
        let names = names.collect();
        self.home = Home { dir, name, names };
    }

    pub(crate) fn hash(&self, name: &[u8]) -> u64 {
        entry::hash::<Host>(self.reader.superblock.hash_key.map(Into::into), name)
    }

    fn hashes(&self, dir: NodeId) -> FxHashSet<u64> {
        let members = self.listings[&dir].members.iter();
        members.map(|m| m.key - m.key % KEYS_PER_HASH).collect()
    }

    /// `stem`, with a number after it if need be, such that its hash is not yet `taken`.
    fn free_name(&self, taken: &mut FxHashSet<u64>, stem: &[u8]) -> Vec<u8> {
        let (mut name, mut number) = (stem.to_vec(), 0);
        while !taken.insert(self.hash(&name)) {
            number += 1;
            name = [stem, format!(".{number}").as_bytes()].concat();
        }
        name
    }
}
