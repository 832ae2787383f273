// SPDX-License-Identifier: GPL-2.0

//! Lists a directory for a caller that looks for the paths of damaged files.

use super::abi::Listing;
use super::list::next_member;
use crate::base::{Ino, Kind, Media, Offset, Platform, Result};
use crate::format::entry::Entry;
use crate::volume::Volume;

impl<M: Media, P: Platform> Volume<M, P> {
    /// Goes on with `listing`. It reads no inode, so it gets past damaged ones.
    #[inline(never)]
    pub fn list_for_scrub(&self, listing: &mut Listing) -> Result {
        self.begin_read()?;
        let (device, mut entry) = (self.latest.reader(), Entry::blank());
        if listing.dir == 0 {
            listing.dir = device.superblock().root().0;
        }
        let dir = Ino(listing.dir);
        listing.count = 0;
        while let Some(room) = listing.names.get_mut(listing.count as usize) {
            let at = if listing.at == 0 {
                dir.offset()
            } else {
                Offset(listing.at)
            };
            let next = next_member(device, dir, (at, listing.key), &mut entry);
            listing.is_broken = next.is_err().into();
            let Ok(Some((at, key))) = next else {
                break;
            };
            (listing.at, listing.key) = (at.0, key);
            let name = entry.name();
            if let Some(((ino, kind), text)) = entry.target().zip(room.text.get_mut(..name.len())) {
                text.copy_from_slice(name);
                (room.ino, room.len) = (ino.0, name.len() as u32);
                room.is_directory = (kind == Kind::Directory).into();
                listing.count = listing.count.wrapping_add(1);
            }
        }
        Ok(())
    }
}
