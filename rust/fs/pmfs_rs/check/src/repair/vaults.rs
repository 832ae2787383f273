// SPDX-License-Identifier: GPL-2.0

//! Makes each chunk of a vault a whole one of the device again, and gives the vault a new map.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use pmfs_core::format::inode::{header, twin_offset, InodeFeatures, Root, Twin};
use pmfs_core::format::layout::{CHUNK_PAGES, PAGE};
use pmfs_core::format::slot::{Form, Pointer, FANOUT};
use pmfs_core::host::Host;
use pmfs_core::{Damage, Error, Ino, Media, Page, Result};
use zerocopy::IntoBytes as _;

use super::writer::Writer;
use super::Repair;
use crate::find_superblock;
use crate::reader::Reader;
use crate::survey::{NodeId, VaultMap};

/// Takes the mark of a coffer from the inode `ino` of a sound volume.
pub(crate) fn unmark(media: &dyn Media, ino: Ino) -> Result {
    let reader = Reader::new(&media, find_superblock(&media)?.0);
    let damaged = Damage::Inode.at(ino.offset());
    let raw = reader.inode(ino).ok_or(damaged)?;
    let mut chosen = reader.choose_twin(&raw).ok_or(damaged)?;
    chosen.inode.features.0 &= !InodeFeatures::COFFER;
    let (out, idle) = (Writer::new(&media, reader.salt), 1 - chosen.twin);
    let twin = Twin::new::<Host>(reader.salt, ino, &raw.identity(), &chosen.inode);
    out.bytes(twin_offset(ino, idle), twin.as_bytes())?;
    out.fence()?;
    out.seal(ino.offset() + header::LIVE, idle)?;
    out.fence()
}

impl<M: Media> Repair<'_, M> {
    /// Returns false if there was no room for some. The pages that they have left are added to `spent`,
    /// and must stay as they are until the new twins are live.
    pub(super) fn pack_vaults(&mut self, spent: &mut Vec<Page>) -> Result<bool> {
        let vaults = self.survey.coffers.vaults.iter_mut();
        let broken = vaults.filter(|(_, vault)| vault.needs_packing);
        let broken =
            Vec::from_iter(broken.map(|(&id, vault)| (id, std::mem::take(&mut vault.map))));
        let mut all_packed = true;
        for (id, map) in broken {
            let mut taken = Vec::new();
            match self.pack(id, &map, &mut taken) {
                Ok(left) => spent.extend(left),
                Err(Error::NoSpace) => {
                    all_packed = false;
                    taken
                        .into_iter()
                        .for_each(|page| self.survey.space.release_page(page));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(all_packed)
    }

    /// Returns the pages that the vault `id` no longer has. Those that it gains are added to `taken`.
    fn pack(&mut self, id: NodeId, map: &VaultMap, taken: &mut Vec<Page>) -> Result<Vec<Page>> {
        let size = self.survey.contents(id, &self.survey.raw_inode(id)).size;
        let needed = map.written.needed(size);
        let mut starts = BTreeMap::new();
        // First those that stay, so that nothing else takes the pages that they lack.
        for &chunk in &needed {
            let start = map
                .written
                .whole(chunk)
                .or_else(|| self.complete(map, chunk, taken));
            starts.extend(start.map(|start| (chunk, start)));
        }
        for &chunk in &needed {
            if let Entry::Vacant(place) = starts.entry(chunk) {
                let start = self
                    .allocator
                    .chunk(&mut self.survey.space)
                    .ok_or(Error::NoSpace)?;
                taken.extend(start.up_to(start + CHUNK_PAGES));
                place.insert(start);
            }
        }
        let data_pages = taken.len();
        let root = self.map_chunks(&starts, taken)?;
        for (&chunk, &start) in starts
            .iter()
            .filter(|(&it, _)| map.written.whole(it).is_none())
        {
            self.fill(map, chunk, start)?;
        }
        let contents = self.contents_mut(id);
        let nodes = (taken.len() - data_pages) as u64;
        (contents.root, contents.pages) = (root, starts.len() as u64 * CHUNK_PAGES + nodes);
        let cell = contents.cell();
        contents.set_cell(None);
        if let Some(cell) = cell {
            self.survey.space.release_cell(cell.class, cell.at);
        }
        self.survey.broken_runs.retain(|(of, _)| *of != id);

        let stays = |&(index, page): &(u64, Page)| {
            let start = starts.get(&(index / CHUNK_PAGES));
            start.is_some_and(|&start| start + index % CHUNK_PAGES == page)
        };
        let data = map.written.pages().chain(map.unwritten.pages());
        let left = data.filter(|it| !stays(it)).map(|(_, page)| page);
        Ok(left.chain(map.nodes.iter().copied()).collect())
    }

    /// Claims what `chunk` lacks of the place where it has been, if all of that is to be had.
    fn complete(&mut self, map: &VaultMap, chunk: u64, taken: &mut Vec<Page>) -> Option<Page> {
        let held = |index| {
            map.written
                .at(index)
                .or(map.unwritten.at(index))
                .map(|run| run.page)
        };
        let indices = chunk * CHUNK_PAGES..(chunk + 1) * CHUNK_PAGES;
        let start = Page::of_chunk(indices.clone().find_map(held)?.chunk());
        let places = indices.zip(start.up_to(start + CHUNK_PAGES));
        let lacking = places.filter(|&(index, page)| held(index) != Some(page));
        let lacking = Vec::from_iter(lacking.map(|(_, page)| page));
        // One that was in dispute has been erased since.
        let erased = BTreeSet::from_iter(self.survey.disputes.pages());
        let space = &mut self.survey.space;
        let is_usable = |page: &Page| erased.contains(page) || !self.allocator.shuns(*page);
        if !lacking
            .iter()
            .all(|page| space.is_free(*page) && is_usable(page))
        {
            return None;
        }
        taken.extend(lacking.into_iter().filter(|&page| space.claim_page(page)));
        Some(start)
    }

    /// Gives the pages from `start` on what `chunk` reads as. Those that it lacks may have been another's.
    fn fill(&self, map: &VaultMap, chunk: u64, start: Page) -> Result {
        let mut bytes = [0; PAGE as usize];
        for (index, page) in (chunk * CHUNK_PAGES..).zip(start.up_to(start + CHUNK_PAGES)) {
            match map.written.at(index) {
                Some(run) if run.page == page => {}
                Some(run) => {
                    self.survey.reader.read(run.page.start(), &mut bytes);
                    self.survey.reader.media.heal(page.start(), PAGE)?;
                    self.out.bytes(page.start(), &bytes)?;
                }
                None => self.out.wipe(page.start(), PAGE)?,
            }
        }
        Ok(())
    }

    /// A node with these pointers, and holes in its other slots.
    fn node(&mut self, slots: &BTreeMap<u64, Pointer>, taken: &mut Vec<Page>) -> Result<Page> {
        let node = self.blank_page()?;
        taken.push(node);
        for (at, slot) in node.start().words(FANOUT).zip(0..) {
            let pointer = slots.get(&slot).copied().unwrap_or(Pointer::Hole);
            self.out.word(at, self.survey.reader.encode(pointer, at))?;
        }
        Ok(node)
    }

    /// The map of whole chunks, each given by its number and its first page.
    fn map_chunks(&mut self, starts: &BTreeMap<u64, Page>, taken: &mut Vec<Page>) -> Result<Root> {
        let mut level = BTreeMap::new();
        for (&chunk, &start) in starts {
            let first = BTreeMap::from([(0, Pointer::Final(start, Form::PLAIN))]);
            level.insert(
                chunk,
                Pointer::Final(self.node(&first, taken)?, Form::FOLDED),
            );
        }
        let mut height = 1;
        loop {
            let mut groups = BTreeMap::<u64, BTreeMap<_, _>>::new();
            for (index, pointer) in std::mem::take(&mut level) {
                groups
                    .entry(index / FANOUT)
                    .or_default()
                    .insert(index % FANOUT, pointer);
            }
            height += 1;
            for (&index, slots) in &groups {
                let node = self.node(slots, taken)?;
                if groups.keys().eq([&0]) {
                    return Ok(Root::new(node, height));
                }
                level.insert(index, Pointer::Final(node, Form::PLAIN));
            }
        }
    }
}
