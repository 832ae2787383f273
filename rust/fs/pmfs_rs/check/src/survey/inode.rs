// SPDX-License-Identifier: GPL-2.0

//! Inodes: taking one into the walk, and checking its header and contents at the end.

use std::hash::BuildHasher as _;
use std::time::SystemTime;

use pmfs_core::format::entry::LATEST;
use pmfs_core::format::inode::{header, Inode, InodeFeatures};
use pmfs_core::format::marks::Class;
use pmfs_core::format::word::VALUE_BITS;
use pmfs_core::{Attrs, Ino, Kind, Media, Offset, Time};
use rustc_hash::FxBuildHasher;

use super::strays::Neighbours;
use super::{mismatch, Health, Node, NodeId, Place, Subject, Survey, Trust, ROOT};
use crate::reader::{Blob, Chosen, RawInode};
use crate::Problem;

/// A directory that only root may enter: whose the names in it were is not known.
pub(crate) fn private_directory() -> Inode {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let now = Time {
        secs: since_1970.as_secs() as i64,
        nanos: since_1970.subsec_nanos(),
    };
    Inode {
        kind: Kind::Directory,
        attrs: Attrs::new(0o700, now),
        ..Inode::default()
    }
}

impl<M: Media> Survey<'_, M> {
    pub(super) fn admit_root(&mut self) {
        let ino = self.reader.superblock.root();
        let raw = self.reader.inode(ino);
        let chosen = raw.and_then(|raw| self.reader.choose_twin(&raw));
        let chosen = chosen.filter(|chosen| chosen.inode.kind == Kind::Directory);
        self.admit(ino, chosen, Place::Root)
            .expect("the superblock puts the root in a cell, and nothing is claimed yet");
    }

    /// Claims `ino`, which has not been reached before. With no twin, it is a directory to be
    /// rebuilt. Returns `None` if nothing of it can be kept.
    pub(super) fn admit(&mut self, ino: Ino, twin: Option<Chosen>, place: Place) -> Option<NodeId> {
        if !self.claim_cell(Class::INODE, ino.offset()) {
            return None;
        }
        if let Some(Chosen { inode, .. }) = twin.as_ref().filter(|t| t.inode.kind == Kind::Symlink)
        {
            let fits = |it: &Blob| it.bytes.len() as u64 == inode.size && !it.bytes.contains(&0);
            let target = self.reader.blob(inode.target()).filter(fits);
            if !target.is_some_and(|target| self.claim_cells(&target.cells, false)) {
                self.space.release_cell(Class::INODE, ino.offset());
                return None;
            }
        }
        let health = match &twin {
            Some(chosen) if chosen.current => Health::Sound,
            Some(_) => Health::OlderTwin,
            None => Health::Rebuilt,
        };
        let id = self.nodes.len();
        self.nodes.push(Node {
            ino,
            place,
            kind: twin.as_ref().map_or(Kind::Directory, |t| t.inode.kind),
            health,
            twin: twin.as_ref().map_or(0, |chosen| chosen.twin as u8),
            names: (place != Place::Orphan).into(),
        });
        let hash_of = |&id: &u32| FxBuildHasher.hash_one(self.nodes[id as usize].ino);
        self.by_ino
            .insert_unique(hash_of(&(id as u32)), id as u32, hash_of);
        if twin.as_ref().is_some_and(|chosen| chosen.inode.trimming) {
            self.trimming.push(id);
        }
        if let Some(chosen) = &twin {
            self.note_mark(id, &chosen.inode);
        }
        let (problem, inode) = match twin {
            Some(chosen) if chosen.current => return Some(id),
            Some(chosen) => (Problem::OlderTwin, chosen.inode),
            None => (Problem::DirectoryInode, private_directory()),
        };
        self.note(problem, ino.offset(), Subject::Inode(id));
        self.twins.insert(id, inode);
        if health == Health::Rebuilt || !self.reader.twins_agree(&self.raw_inode(id)) {
            self.doubtful.insert(id);
        }
        Some(id)
    }

    /// The node of `ino`, if that has been reached.
    pub(super) fn node_of(&self, ino: Ino) -> Option<NodeId> {
        let is_it = |&id: &u32| self.nodes[id as usize].ino == ino;
        self.by_ino
            .find(FxBuildHasher.hash_one(ino), is_it)
            .map(|&id| id as usize)
    }

    pub(crate) fn raw_inode(&self, id: NodeId) -> RawInode {
        let raw = self.reader.inode(self.nodes[id].ino);
        raw.expect("a node has claimed its cell")
    }

    /// A node's contents, with the corrections made so far.
    pub(crate) fn contents(&self, id: NodeId, raw: &RawInode) -> Inode {
        let corrected = self.twins.get(&id).copied();
        // The twin can fail only if its sector has gone bad since it was admitted.
        corrected
            .or_else(|| self.reader.twin(raw, self.nodes[id].twin.into()))
            .unwrap_or_default()
    }

    /// The nodes that `wanted` picks, in the order of the device, so that each page of inodes is
    /// read once. Orphans come later, since one may be taking over a file's pages, and earlier
    /// states last.
    pub(super) fn in_order(&self, wanted: impl Fn(&NodeId) -> bool) -> Vec<NodeId> {
        let mut order: Vec<NodeId> = (0..self.nodes.len()).filter(wanted).collect();
        order.sort_unstable_by_key(|&id| {
            let node = &self.nodes[id];
            (node.health != Health::Sound, node.names == 0, node.ino)
        });
        order
    }

    pub(super) fn check_contents(&mut self, trust: Trust, progress: &mut dyn FnMut(u64)) {
        let order = self.in_order(|&id| self.trust(id) == trust);
        for (done, id) in (self.nodes.len() as u64..).zip(order) {
            self.claim_contents(id, &self.raw_inode(id));
            progress(done);
        }
    }

    pub(super) fn check_headers(&mut self) {
        let neighbours = self.settle_orphans();
        for id in self.in_order(|_| true) {
            let orphan = neighbours.get(&id).copied().unwrap_or_default();
            self.check_header(id, &self.raw_inode(id), orphan);
        }
    }

    /// Checks the latest link of the list member at `member`, which holds `word`.
    pub(super) fn check_latest_link(&mut self, id: NodeId, member: Offset, word: u64) {
        if word != 0 {
            self.check_epoch(member + LATEST, word >> VALUE_BITS, 0, Subject::Inode(id));
        }
    }

    fn check_header(&mut self, id: NodeId, raw: &RawInode, orphan: Neighbours) {
        let node = self.nodes[id];
        let fields = [
            (header::LIVE, "the live twin", node.twin.into()),
            (header::LINKS, "it", node.names.into()),
            (header::ORPHAN_PREV, "the previous", orphan.previous),
            (header::ORPHAN_NEXT, "the next", orphan.next),
        ];
        for (offset, field, right) in fields {
            let (at, stored) = (node.ino.offset() + offset, self.reader.header(raw, offset));
            let problem = match (offset, stored) {
                (_, Some(stored)) if stored == right => continue,
                // The new twin settles it. Until then the earlier one must not pass for live.
                (header::LIVE, _) if node.health != Health::Sound => continue,
                (header::LINKS, Some(stored)) if stored > right => Problem::LinksTooHigh,
                (header::LINKS, Some(_)) => Problem::LinksTooLow,
                (header::LIVE, _) | (_, None) => Problem::Header,
                _ => Problem::OrphanLinks,
            };
            if node.health != Health::Rebuilt {
                let numbers = stored.map(|stored| mismatch(field, stored, right));
                self.note(problem, at, Subject::Inode(id)).mismatch = numbers;
            }
            // A name that the inode does not know of may be another's, in a more open directory.
            let has_strange_name = problem == Problem::LinksTooLow
                && (stored == Some(0) && id != ROOT || self.scattered.contains(&id));
            if has_strange_name {
                self.doubtful.insert(id);
                self.last_words.push((at, self.reader.salt.seal(at, right)));
            } else {
                self.reseal(at, right);
            }
        }
    }

    fn claim_contents(&mut self, id: NodeId, raw: &RawInode) {
        let (at, subject) = (self.nodes[id].ino.offset(), Subject::Inode(id));
        let stored = self.contents(id, raw);
        let mut right = stored;
        if stored.kind != Kind::Directory {
            let numbers = mismatch("sentinels", stored.sentinels.into(), 0);
            self.compare(Problem::Summary, at, subject, numbers);
            right.sentinels = 0;
            right.borrows &= self.nodes[id].names == 0;
            let numbers = mismatch("borrowing", stored.borrows.into(), right.borrows.into());
            self.compare(Problem::Summary, at, subject, numbers);
            let first_finding = self.findings.len();
            let map = self.walk_map(id, &right);
            (right.root, right.pages) = (map.root, map.pages);
            self.compare(
                Problem::Summary,
                at,
                subject,
                mismatch(
                    "sharing",
                    stored.features.shares().into(),
                    map.shares.into(),
                ),
            );
            right.features.0 = right.features.0 & !InodeFeatures::SHARES
                | if map.shares { InodeFeatures::SHARES } else { 0 };
            if let Some((vault, kept)) = self.coffers.vaults.get_mut(&id).zip(map.vault) {
                vault.map = kept;
            }
            if !map.damaged {
                let numbers = mismatch("pages", stored.pages, right.pages);
                // In version 1 zeros read as holes, so only the count shows that pages are gone.
                let problem = match self.is_recovered() && right.pages < stored.pages {
                    true => Problem::FileMap,
                    false => Problem::Summary,
                };
                self.compare(problem, at, subject, numbers);
            } else if right.pages == stored.pages && self.trust(id) == Trust::Believed {
                let findings = self.findings[first_finding..]
                    .iter_mut()
                    .map(|(it, _)| &mut it.problem);
                findings
                    .filter(|it| **it == Problem::FileMap)
                    .for_each(|it| *it = Problem::Holes);
            }
        }
        if let Some(cell) = stored.cell().filter(|&cell| !self.claim_data(id, cell)) {
            let problem = match self.reader.lacks(cell.at.page()) {
                true => Problem::Unbacked,
                false => Problem::SharedPage,
            };
            self.note(problem, cell.at, subject);
            right.set_cell(None);
        }
        let is_older = self.nodes[id].health == Health::OlderTwin;
        let xattrs = self.reader.xattrs(stored.xattrs);
        if !stored.xattrs.is_none()
            && !xattrs.is_some_and(|it| self.claim_cells(&it.cells, is_older))
        {
            self.note(Problem::Attributes, stored.xattrs, subject);
            self.doubtful.insert(id);
            right.xattrs = Offset::NONE;
        }
        if stored.features.is_uncharged() && self.nodes[id].names != 0 {
            self.compare(
                Problem::Summary,
                at,
                subject,
                mismatch("being exempt from quotas", 1, 0),
            );
            right.features.0 &= !InodeFeatures::UNCHARGED;
        }
        self.drop_privileges(id, &mut right);
        if right != stored {
            self.twins.insert(id, right);
        }
    }
}
