// SPDX-License-Identifier: GPL-2.0

//! Gives names in lost+found to the inodes that have lost theirs.

use pmfs_core::coffer::VAULT_NAME;
use pmfs_core::format::entry::{self, Entry, BODY};
use pmfs_core::format::inode::{header, Identity, InodeFeatures};
use pmfs_core::format::layout::INODE_SIZE;
use pmfs_core::format::marks::Class;
use pmfs_core::host::Host;
use pmfs_core::{Ino, Kind, Media, Offset, Result};
use zerocopy::IntoBytes as _;

use super::Repair;
use crate::survey::{private_directory, Health, Listing, Member, Node, NodeId, Place, ROOT};

impl<M: Media> Repair<'_, M> {
    /// Returns false if there was no room for some of the names.
    pub(super) fn name_the_lost(&mut self) -> Result<bool> {
        let lost = std::mem::take(&mut self.survey.home);
        if lost.names.is_empty() {
            return Ok(true);
        }
        // Any index can make way for a name, and these two are likely to be rebuilt anyway.
        self.release_tables(|_| true);
        let home = match lost.dir {
            None => self.make_directory(ROOT, &lost.name)?,
            found => found,
        };
        let Some(home) = home else {
            return Ok(false);
        };
        let mut all_named = true;
        for (id, name) in lost.names {
            if self.survey.coffers.vaults.contains_key(&id) {
                let dir = self.make_directory(home, &name)?;
                all_named &= dir.map_or(Ok(false), |dir| self.install_vault(dir, id))?;
                continue;
            }
            let node = self.survey.nodes[id];
            match self.write_entry(home, &name, node.ino, node.kind)? {
                Some(_) if node.kind == Kind::Directory => {
                    self.contents_mut(id).parent = self.survey.nodes[home].ino;
                }
                Some(_) => {}
                None => all_named = false,
            }
        }
        Ok(all_named)
    }

    /// Gives their entries back to the coffers that have lost them. Returns false if there was no room.
    pub(super) fn name_vaults(&mut self) -> Result<bool> {
        let vaults = self.survey.coffers.vaults.iter();
        let nameless = vaults.filter(|(_, vault)| vault.needs_entry);
        let mut all_named = true;
        for (dir, id) in Vec::from_iter(nameless.filter_map(|(&id, it)| Some((it.dir?, id)))) {
            all_named &= self.install_vault(dir, id)?;
        }
        Ok(all_named)
    }

    /// Makes the empty `dir` the coffer of `vault`, if there is room.
    fn install_vault(&mut self, dir: NodeId, vault: NodeId) -> Result<bool> {
        let ino = self.survey.nodes[vault].ino;
        let is_named = self
            .write_entry(dir, VAULT_NAME, ino, Kind::File)?
            .is_some();
        if is_named {
            self.contents_mut(dir).features.0 |= InodeFeatures::COFFER;
        }
        Ok(is_named)
    }

    fn make_directory(&mut self, parent: NodeId, name: &[u8]) -> Result<Option<NodeId>> {
        let Some(at) = self.allocator.cell(&mut self.survey.space, Class::INODE) else {
            return Ok(None);
        };
        let ino = Ino::from_offset(at);
        let Some(entry) = self.write_entry(parent, name, ino, Kind::Directory)? else {
            self.survey.space.release_cell(Class::INODE, at);
            return Ok(None);
        };
        let mut contents = private_directory();
        contents.parent = self.survey.nodes[parent].ino;
        let last: Identity = self.survey.reader.get(at + header::IDENTITY);
        let identity = Identity {
            born_secs: contents.attrs.ctime.secs.into(),
            born_nanos: contents.attrs.ctime.nanos.into(),
            generation: last.generation.get().wrapping_add(1).into(),
        };
        self.out.bytes(at, &[0; INODE_SIZE as usize])?;
        self.out.bytes(at + header::IDENTITY, identity.as_bytes())?;
        self.out.link(at, Offset::NONE)?;
        self.out.seal(at + header::LINKS, 1)?;
        for field in [header::LIVE, header::ORPHAN_NEXT, header::ORPHAN_PREV] {
            self.out.seal(at + field, 0)?;
        }

        let id = self.survey.nodes.len();
        self.survey.nodes.push(Node {
            ino,
            place: Place::Named { dir: parent, entry },
            kind: Kind::Directory,
            health: Health::Rebuilt,
            twin: 0,
            names: 1,
        });
        self.survey.twins.insert(id, contents);
        self.survey.listings.insert(id, Listing::default());
        Ok(Some(id))
    }

    /// Writes an entry for `dir`, where no name has the hash of `name`. Returns its offset, or
    /// `None` if there is no room.
    fn write_entry(
        &mut self,
        dir: NodeId,
        name: &[u8],
        ino: Ino,
        kind: Kind,
    ) -> Result<Option<Offset>> {
        let class = entry::class_for(name.len());
        let Some(at) = self.allocator.cell(&mut self.survey.space, class) else {
            return Ok(None);
        };
        let (salt, key) = (self.survey.reader.salt, self.survey.hash(name) + 1);
        let parent = self.survey.nodes[dir].ino;
        let entry = Entry::new::<Host>(salt, at, parent, key, name, Some((ino, kind)));
        self.out.bytes(at + BODY, entry.stored())?;

        let contents = self.contents_mut(dir);
        contents.size += 1;
        contents.subdirs += u32::from(kind == Kind::Directory);
        let listing = self.survey.listings.entry(dir).or_default();
        let fresh = true;
        listing.members.push(Member { key, at, fresh });
        listing.relink = true;
        Ok(Some(at))
    }
}
