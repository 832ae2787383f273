// SPDX-License-Identifier: GPL-2.0

//! The first and the last steps of a pass: what lies outside the pool, and the totals.

use zerocopy::IntoBytes as _;

use super::abi::{stage, Balance};
use super::step::{require, Step};
use crate::base::{Damage, Ino, Media, Offset, Page, PageIndex, Platform, Result};
use crate::device::{Age, Decode as _};
use crate::format::inode::header::{FIRST_ORPHAN, ORPHAN_PREV};
use crate::format::layout::{self, state, LOG, REPLICA, SUPERBLOCK};
use crate::format::superblock::{Superblock, SIGNATURE, VERSION};
use crate::format::{intent, note};
use crate::structures::quota::QuotaTable;

impl<M: Media, P: Platform> Step<'_, M, P> {
    /// Both copies must be the `superblock` that the mount has.
    pub(super) fn header(&mut self, superblock: &Superblock) -> Result {
        let device = self.device;
        (self.cursor.stage, self.cursor.page) = (stage::LOG, LOG.start.page().0);
        require(
            self.has_copy(SUPERBLOCK, superblock)?,
            Damage::Superblock.at(SUPERBLOCK),
        )?;
        // An upgrade changes the replica's version first, and a power cut can leave it at that.
        let upgraded = Superblock {
            version: VERSION.into(),
            ..*superblock
        };
        let is_alike = self.has_copy(REPLICA, superblock)? || self.has_copy(REPLICA, &upgraded)?;
        require(is_alike, Damage::Superblock.at(REPLICA))?;
        for at in [state::INODES, state::MOUNTS, superblock.used_pages_at()] {
            device.sealed(at, Damage::State)?;
        }
        let in_use = device.sealed(state::IN_USE, Damage::State)?;
        require(in_use <= 1, Damage::State.at(state::IN_USE))?;
        if let first @ 1.. = device.sealed(state::ORPHANS, Damage::Orphans)? {
            let is_first = device.sealed(Ino(first).offset() + ORPHAN_PREV, Damage::Orphans)
                == Ok(FIRST_ORPHAN);
            let is_first = is_first && device.inode(Ino(first))?.is_some();
            require(is_first, Damage::Orphans.at(state::ORPHANS))?;
        }
        if superblock.quota_table().is_some() {
            let table = QuotaTable::open(device)?;
            table.page(PageIndex(0))?.ok_or(table.damaged())?;
        }
        self.cursor.balance.mark = self.mark()?;
        if device.age() == Age::Version1 {
            return Ok(());
        }
        device.sealed(state::UPGRADE, Damage::State)?;
        let is_signed = device.load(layout::SIGNATURE)? == SIGNATURE;
        require(is_signed, Damage::Superblock.at(layout::SIGNATURE))?;
        match in_use {
            0 => Ok(()),
            _ => self.receipts(),
        }
    }

    /// Whether `superblock` lies at `start`, in a page that can be read.
    fn has_copy(&mut self, start: Offset, superblock: &Superblock) -> Result<bool> {
        self.read_page(start.page())?;
        let mut words = start
            .words(u64::MAX)
            .zip(superblock.as_bytes().chunks_exact(8));
        words.try_fold(true, |is_alike, (at, bytes)| {
            Ok(is_alike && self.device.load(at)?.to_le_bytes() == bytes)
        })
    }

    /// What changes with each batch, and when a coffer is replaced by another.
    fn mark(&self) -> Result<u64> {
        Ok(self.device.load(intent::COMMIT)? ^ self.device.salt().0)
    }

    /// What a mount after a power cut would need before it could look for notes.
    fn receipts(&self) -> Result {
        let era = note::era_of(self.device.load(intent::ERA)?);
        if era.ok_or(Damage::Intents.at(intent::ERA))? == 0 {
            return Ok(());
        }
        let mut places = (0..note::RECEIPTS).map(note::receipt_offset);
        places.try_for_each(|at| require(self.device.load(at)? != 0, Damage::Intents.at(at)))
    }

    /// Reads the next page of the intents and the notes. What they hold changes all the time.
    pub(super) fn log(&mut self) -> Result {
        let page = Page(self.cursor.page);
        self.cursor.page = (page + 1).0;
        if page + 1 >= LOG.end.page() {
            self.cursor.stage = stage::MARKS;
        }
        self.read_page(page)
    }

    /// Finds what no one inode shows: space that none has or that two have, and wrong counts of links.
    pub(super) fn totals(&mut self, superblock: &Superblock) -> Result {
        let (
            device,
            Balance {
                mark,
                began_still,
                space,
                names,
                marked_pages,
                marked_inodes,
            },
        ) = (self.device, self.cursor.balance);
        self.cursor.stage = stage::END;
        // Damage that has been told of would upset them all.
        if began_still == 0 || self.cursor.progress.damaged != 0 || self.mark()? != mark {
            return Ok(());
        }
        self.cursor.progress.has_balanced = 1;
        require(space == 0, Damage::Allocation.at(Offset::NONE))?;
        require(names == 0, Damage::LinkCount.at(Offset::NONE))?;
        let totals = [
            (superblock.used_pages_at(), marked_pages),
            (state::INODES, marked_inodes),
        ];
        totals.into_iter().try_for_each(|(at, marked)| {
            require(
                device.sealed(at, Damage::State)? == marked,
                Damage::State.at(at),
            )
        })
    }
}
