// SPDX-License-Identifier: GPL-2.0

//! Notes that pass every checksum, and that no mount would have written.

use pmfs_core::device::{Decode as _, Device};
use pmfs_core::format::intent;
use pmfs_core::format::layout::{state, LINE};
use pmfs_core::format::note::{self, kind, Excerpt, Head, InodeNote, Receipt, RecordNote};
use pmfs_core::format::slot::FANOUT;
use pmfs_core::host::Host;
use pmfs_core::{Ino, Media as _, Offset, Platform as _};
use zerocopy::IntoBytes as _;

use crate::forge::Forger;

const ERA: u64 = 1;

impl Forger<'_> {
    fn head(&mut self, kind: u8, owner: u16) -> Head {
        Head {
            kind,
            flags: self.rng.u8(..16).saturating_sub(8),
            owner: owner.into(),
            names_added: self.rng.u16(..2).into(),
            ..Head::default()
        }
    }

    fn inode_note(&mut self, owner: u16) -> Option<InodeNote> {
        let ino = Ino::from_offset(self.pick(&self.parts.inodes)?);
        let device = Device::<_, Host>::as_is(self.image, self.parts.superblock);
        let mut stored = device.inode(ino).ok()??;
        let mut number = ino;
        let edit = self.rng.u8(..6);
        match edit {
            0 => number = Ino(self.ino()),
            1 => stored.links = self.number(1) as u32,
            2 => stored.inode.size = self.number(stored.inode.size),
            _ => {}
        }
        let head = self.head(kind::INODE, owner);
        // False flags are a change of their own, which can hide the other from a mount.
        self.changes += u32::from(edit <= 2 && head.flags != 0);
        Some(InodeNote::new(
            head,
            number,
            stored.identity,
            &stored.inode,
            stored.links,
        ))
    }

    fn record_note(&mut self, owners: u16) -> RecordNote {
        let (kind, parts) = (self.rng.u8(kind::SPLICE..=kind::LET_GO_FOLDED), self.parts);
        let words = match kind {
            kind::SPLICE => [0, 1, 1, 0].map(|class| match self.rng.u8(..4) {
                0 => 0,
                _ => self.address(&parts.entries, 1) | class,
            }),
            kind::ADD_CELL | kind::REMOVE_CELL => [
                self.address(&parts.blobs, 1) | self.rng.u64(..LINE / 4),
                0,
                0,
                0,
            ],
            kind::LET_GO_FOLDED => [
                self.address(&parts.slots, 1),
                self.page().0,
                FANOUT,
                self.page().0,
            ],
            _ => [
                self.address(&parts.slots, 1),
                self.page().0,
                self.number(1),
                self.number(0),
            ],
        };
        let owner = self.rng.u16(..=owners).saturating_sub(self.rng.u16(..2));
        RecordNote {
            head: self.head(kind, owner),
            words: words.map(Into::into),
        }
    }

    /// Leaves the device as a power cut after an fsync would.
    pub(crate) fn notes(&mut self) -> Option<Offset> {
        let (image, lanes) = (self.image, self.rng.u8(1..4));
        let mut receipt = Receipt {
            lanes: u16::from(lanes).into(),
            mark: image.load(intent::COMMIT).ok()?.into(),
            ..Receipt::default()
        };
        self.changes = 0;
        for (lane, excerpt) in (0..lanes).zip(&mut receipt.excerpts) {
            let (owners, records, mut bytes) = (self.rng.u16(1..3), self.rng.u16(..3), Vec::new());
            for owner in 0..owners {
                bytes.extend(self.inode_note(owner)?.as_bytes());
            }
            for _ in 0..records {
                bytes.extend(self.record_note(owners).as_bytes());
            }
            self.changes += u32::from(owners + records);
            image
                .write(note::notebook(lane, lanes).start, &bytes)
                .ok()?;
            excerpt.len = (bytes.len() as u32).into();
            excerpt.checksum = Host::crc32c(Excerpt::SEED, &bytes).into();
        }
        receipt.checksum = receipt.sum::<Host>(Receipt::seed(self.salt(), ERA))?.into();
        for at in (0..note::RECEIPTS).map(note::receipt_offset) {
            image.store(at, note::BLANK).ok()?;
        }
        let at = note::receipt_offset(0);
        image.write(at, receipt.stored()?).ok()?;
        image.store(intent::ERA, note::era_word(ERA)).ok()?;
        image
            .store(state::IN_USE, self.salt().seal(state::IN_USE, 1))
            .ok()
            .map(|()| at)
    }
}
