// SPDX-License-Identifier: GPL-2.0

//! Builds a directory's list and index anew from its entries, which stay where they are.

use pmfs_core::format::entry::{self, Entry, BODY, SENTINELS_PER_PAGE};
use pmfs_core::format::slot::FANOUT;
use pmfs_core::host::Host;
use pmfs_core::{sentinels_for, Media, Offset, Result};

use super::Repair;
use crate::survey::{Listing, Member, NodeId};

/// The pages of a table of `sentinels`, with the nodes of its map.
fn table_pages(sentinels: u64) -> u64 {
    let leaves = (sentinels > 0).then(|| sentinels / SENTINELS_PER_PAGE + 1);
    std::iter::successors(leaves, |&level| (level > 1).then(|| level.div_ceil(FANOUT))).sum()
}

impl<M: Media> Repair<'_, M> {
    /// Gives up the index of each directory that `wanted` picks, which must then be linked again.
    pub(super) fn release_tables(&mut self, wanted: fn(&Listing) -> bool) {
        for listing in self.survey.listings.values_mut().filter(|l| wanted(l)) {
            listing.relink |= !listing.table.is_empty();
            for page in listing.table.drain(..) {
                self.survey.space.release_page(page);
            }
        }
    }

    /// Writes all that the new lists need and that nothing reaches yet.
    pub(super) fn prepare_lists(&mut self) -> Result {
        let listings = std::mem::take(&mut self.survey.listings);
        for (dir, listing) in listings.into_iter().filter(|(_, listing)| listing.relink) {
            let mut members = listing.members;
            self.build_index(dir, &mut members)?;
            members.push(Member {
                key: 0,
                at: self.survey.nodes[dir].ino.offset(),
                fresh: false,
            });
            members.sort_unstable_by_key(|member| member.key);
            let mut next = Offset::NONE;
            for member in members.iter().rev() {
                if member.fresh {
                    self.out.link(member.at, next)?;
                } else {
                    self.links.push((member.at, next));
                }
                next = member.at;
            }
        }
        Ok(())
    }

    /// Adds sentinels to `members`: as many as suit them, or as there is room for.
    fn build_index(&mut self, dir: NodeId, members: &mut Vec<Member>) -> Result {
        let mut sentinels = sentinels_for(members.len() as u64);
        while table_pages(sentinels) > self.allocator.free_pages(&self.survey.space) {
            sentinels /= 2;
        }
        let (salt, ino) = (self.survey.reader.salt, self.survey.nodes[dir].ino);
        let mut leaves = Vec::new();
        for number in 1..=sentinels {
            let (index, skip) = entry::sentinel_place(number as u32);
            let index = index.0 as usize;
            if index == leaves.len() {
                leaves.push(self.blank_page()?);
            }
            let at = leaves[index].start() + skip;
            let (key, fresh) = (entry::sentinel_key(number as u32), true);
            let sentinel = Entry::new::<Host>(salt, at, ino, key, &[], None);
            self.out.bytes(at + BODY, sentinel.stored())?;
            members.push(Member { key, at, fresh });
        }
        let root = self.build_map(leaves)?;
        let contents = self.contents_mut(dir);
        (contents.root, contents.pages) = (root, table_pages(sentinels));
        contents.sentinels = sentinels as u32;
        Ok(())
    }
}
