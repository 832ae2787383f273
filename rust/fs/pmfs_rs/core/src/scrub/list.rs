// SPDX-License-Identifier: GPL-2.0

//! Checks a directory's list, and what its entries name.

use super::abi::Sighting;
use super::map::table_page;
use super::step::{count, has_begun, require, Halt, Outcome, Step, LOOK};
use crate::base::{Damage, Ino, Kind, Media, Offset, Platform, Result};
use crate::calls::VAULT_NAME;
use crate::device::{Decode as _, Reader, Stored};
use crate::format::entry::{self, Entry, KEYS_PER_HASH};
use crate::format::inode::Inode;
use crate::format::marks::Cell;
use crate::format::word::VALUE_BITS;
use crate::structures::name::Name;

/// Reads the member of `dir` that follows the one at `at` with `key`, and tells where it lies and its key.
/// Keys must rise, so every walk ends.
#[inline(never)]
pub(super) fn next_member<M: Media, P: Platform>(
    device: &Reader<M, P>,
    dir: Ino,
    (at, key): (Offset, u64),
    into: &mut Entry,
) -> Result<Option<(Offset, u64)>> {
    let next = device.consistent_next(at)?;
    if next.is_none() {
        return Ok(None);
    }
    device.entry(next, dir, into)?;
    let next_key = into.header.key.get();
    require(
        key < next_key && next_key < i64::MAX as u64,
        Damage::Entry.at(next),
    )?;
    Ok(Some((next, next_key)))
}

impl<M: Media, P: Platform> Step<'_, M, P> {
    /// Where the table of `dir` puts sentinel `number`. The head counts as number 0.
    fn sentinel(&self, (dir, inode): (Ino, &Inode), number: u32) -> Result<Offset> {
        if number == 0 {
            return Ok(dir.offset());
        }
        let (index, skip) = entry::sentinel_place(number);
        let page = table_page(self.device, inode.root, index)?;
        Ok(page.ok_or(Damage::Table.at(dir.offset()))?.start() + skip)
    }

    /// Goes on through the list of `dir`. The last member of the last step may be gone, so it starts
    /// from a sentinel.
    #[inline(never)]
    pub(super) fn list(&mut self, dir: Ino, inode: &Inode) -> Outcome {
        let (device, done, mut entry) = (self.device, self.cursor.walk.place, Entry::blank());
        let (number, key) = entry::sentinel_before(done, inode.sentinels);
        let mut member = (self.sentinel((dir, inode), number)?, key);
        loop {
            // Calls change the latest link at any time, so only its epoch and its range can be judged.
            let epoch = device.load(member.0 + entry::LATEST)? >> VALUE_BITS;
            require(has_begun(device, epoch), Damage::Entry.at(member.0))?;
            device.latest_next(member.0)?;
            let Some(next @ (at, key)) = next_member(device, dir, member, &mut entry)? else {
                return Ok(());
            };
            member = next;
            if key > done {
                self.cursor.walk.place = key;
                match entry.name().is_empty() {
                    true => self.check_sentinel((dir, inode), at, &entry)?,
                    false => self.check_name((dir, inode), at, &entry)?,
                }
                self.spend(LOOK)?;
            }
        }
    }

    fn check_sentinel(&mut self, dir: (Ino, &Inode), at: Offset, entry: &Entry) -> Result {
        let key = entry.header.key.get();
        let number = ((key >> 31) as u32).reverse_bits();
        let is_known = key == entry::sentinel_key(number)
            && number <= dir.1.sentinels
            && entry.header.kind == 0;
        require(
            is_known && self.sentinel(dir, number)? == at,
            Damage::Table.at(at),
        )?;
        count(&mut self.cursor.walk.sentinels);
        Ok(())
    }

    #[inline(never)]
    fn check_name(&mut self, (dir, inode): (Ino, &Inode), at: Offset, entry: &Entry) -> Outcome {
        let (superblock, damaged) = (self.device.superblock(), Damage::Entry.at(at));
        let name = Name::new::<P>(superblock, entry.name()).map_err(|_| damaged)?;
        let (key, (ino, kind)) = (entry.header.key.get(), entry.target().ok_or(damaged)?);
        require(
            key % 2 == 1 && key & !(KEYS_PER_HASH - 1) == name.hash,
            damaged,
        )?;
        self.claim_cell(Cell {
            class: name.class(),
            at,
        })?;
        count(&mut self.cursor.walk.names);
        if kind == Kind::Directory {
            count(&mut self.cursor.walk.subdirs);
        }
        self.cursor.balance.names = self
            .cursor
            .balance
            .names
            .wrapping_add(self.weight_of(ino.0));

        // The named inode is to blame from here on, since damage to its marks hides it from the pass.
        let blame = |error| Halt::Failed(error).blaming(Some(ino));
        let stored = self.device.inode(ino).map_err(blame)?;
        let Stored {
            links,
            inode: named,
            ..
        } = stored.ok_or(blame(Damage::Allocation.at(ino.offset())))?;
        require(links != 0, Damage::LinkCount.at(ino.offset())).map_err(blame)?;
        let is_placed = kind != Kind::Directory
            || named.parent == dir && ino != dir && ino != superblock.root();
        require(named.kind == kind && is_placed, damaged).map_err(blame)?;
        if superblock.is_nested() {
            return Ok(());
        }
        let is_vault = kind != Kind::Directory && named.features.is_coffer();
        let is_way_in = is_vault && kind == Kind::File && links == 1 && name.text == VAULT_NAME;
        match inode.features.is_coffer() {
            true if is_way_in => Err(Halt::Seen(Sighting::Coffer { dir, vault: ino })),
            true => Err(damaged.into()),
            false => require(!is_vault, damaged).map_err(blame),
        }
    }
}
