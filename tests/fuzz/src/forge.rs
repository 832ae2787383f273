// SPDX-License-Identifier: GPL-2.0

//! Damage that passes every checksum, as a bug would leave it.

use fastrand::Rng;
use pmfs_core::device::read;
use pmfs_core::format::blob::Piece;
use pmfs_core::format::entry::{self, Entry, BODY, LATEST};
use pmfs_core::format::inode::{header, twin_offset, Identity, Twin};
use pmfs_core::format::intent::{self, Change, LogHeader, RawIntent, Step};
use pmfs_core::format::layout::{self, INODE_SIZE, LINE, PAGE, REPLICA, SUPERBLOCK};
use pmfs_core::format::marks::{Cell, Class, Mark};
use pmfs_core::format::slot::{Form, Pointer, Turn, FANOUT};
use pmfs_core::format::word::{self, Salt, MAX_EPOCH};
use pmfs_core::format::U40;
use pmfs_core::host::Host;
use pmfs_core::{Ino, Kind, Media as _, Offset, Page, Platform as _};
use zerocopy::IntoBytes as _;

use crate::image::Image;
use crate::parts::Parts;

pub(crate) struct Forger<'a> {
    pub(crate) image: &'a Image,
    pub(crate) parts: &'a Parts,
    pub(crate) rng: &'a mut Rng,
    /// How many things it has changed.
    pub(crate) changes: u32,
}

impl Forger<'_> {
    /// Forges one structure, and says which.
    pub(crate) fn forge(&mut self) -> Option<String> {
        let (what, at) = match self.rng.u8(..22) {
            0..=4 => ("sealed word", self.sealed_word()?),
            5..=9 => ("inode", self.inode()?),
            10..=12 => ("entry", self.entry()?),
            13 | 14 => ("slot", self.slot()?),
            15 => ("blob", self.blob()?),
            16 => ("latest link", self.latest_link()?),
            17 => ("mark", self.mark()?),
            18 => ("superblock", self.superblock()?),
            19 => ("log", self.log()?),
            _ => ("notes", self.notes()?),
        };
        Some(format!("forged the {what} at {at:#x}"))
    }

    pub(crate) fn salt(&self) -> Salt {
        self.parts.superblock.salt()
    }

    pub(crate) fn pick<T: Copy>(&mut self, from: &[T]) -> Option<T> {
        self.rng.choice(from).copied()
    }

    /// A number near `old`, near a power of two, or of any size.
    pub(crate) fn number(&mut self, old: u64) -> u64 {
        match self.rng.u8(..4) {
            0 => old.wrapping_add(self.rng.u64(..5)).wrapping_sub(2),
            1 => self.rng.u64(..3),
            2 => (1u64 << self.rng.u32(..64)).wrapping_sub(self.rng.u64(..3)),
            _ => self.rng.u64(..) >> self.rng.u32(..64),
        }
    }

    /// An offset in units of `unit`: mostly one of `likely`, else another structure's, or none's.
    pub(crate) fn address(&mut self, likely: &[Offset], unit: u64) -> u64 {
        let parts = self.parts;
        let found = match self.rng.u8(..8) {
            0..=3 => self.pick(likely),
            4 => self.rng.choice(&parts.ranges).map(|range| range.start),
            5 => Some(Offset(self.rng.u64(REPLICA.0..self.image.size() + PAGE))),
            6 => self.pick(&parts.pages).map(Page::start),
            _ => None,
        };
        found.map_or_else(|| self.number(0), |at| at.0 / unit)
    }

    pub(crate) fn page(&mut self) -> Page {
        let page = self.pick(&self.parts.pages).unwrap_or_default();
        Page(self.address(&[page.start()], PAGE) & ((1 << 34) - 1))
    }

    pub(crate) fn ino(&mut self) -> u64 {
        self.address(&self.parts.inodes, INODE_SIZE)
    }

    fn kind(&mut self) -> Kind {
        Kind::from_code(self.rng.u8(..=6) * 2).unwrap_or(Kind::Directory)
    }

    fn form(&mut self) -> Form {
        Form::from_bits(self.rng.u64(..8).saturating_sub(4))
    }

    fn epoch(&mut self) -> u64 {
        self.pick(&[0, 3, 5, 5, 6, MAX_EPOCH]).unwrap_or(0)
    }

    fn sealed_word(&mut self) -> Option<Offset> {
        let at = self.pick(&self.parts.sealed)?;
        let value = match (at.0 % LINE, self.rng.u8(..4)) {
            (_, 0) => self.number(self.image.load(at).ok()?),
            (0, _) if at.0 > PAGE => self.address(&self.parts.entries, LINE),
            (header::ORPHAN_NEXT | header::ORPHAN_PREV, _) => self.ino(),
            _ if at == layout::state::ORPHANS => self.ino(),
            _ => self.number(1),
        };
        self.image
            .store(at, self.salt().seal(at, value))
            .ok()
            .map(|()| at)
    }

    fn inode(&mut self) -> Option<Offset> {
        let at = self.pick(&self.parts.inodes)?;
        let (ino, salt) = (Ino::from_offset(at), self.salt());
        let place = twin_offset(ino, self.image.load(at + header::LIVE).ok()?);
        let identity: Identity = read(self.image, at + header::IDENTITY).ok()?;
        let twin: Twin = read(self.image, place).ok()?;
        let mut inode =
            twin.decode::<Host>(salt, self.parts.superblock.pages.get(), ino, &identity)?;
        for _ in 0..self.rng.u8(1..3) {
            match self.rng.u8(..17) {
                0 => inode.kind = self.kind(),
                1 | 2 => inode.size = self.number(inode.size),
                3 | 4 => inode.root.page = self.page(),
                5 => inode.root.height = self.rng.u8(..8),
                6 => inode.pages = self.number(inode.pages),
                7 => inode.special = self.address(&self.parts.blobs, 1),
                8 => inode.xattrs = Offset(self.address(&self.parts.blobs, 1)),
                9 => inode.parent = Ino(self.ino()),
                10 => inode.subdirs = self.number(inode.subdirs.into()) as u32,
                11 => inode.sentinels = self.number(inode.sentinels.into()) as u32,
                12 => inode.root.more = self.number(inode.root.more.into()) as u16 & 0x3fff,
                13 => inode.root.form = self.form(),
                14 => {
                    let class = self.rng.choice(
                        Class::all()
                            .filter(|it| it.holds_data())
                            .collect::<Vec<_>>(),
                    )?;
                    let at =
                        Offset::of_line(self.address(&self.parts.cells, LINE) & ((1 << 40) - 1));
                    inode.set_cell(Some(Cell { class, at }));
                }
                15 => inode.borrows = !inode.borrows,
                _ => inode.trimming = !inode.trimming,
            }
        }
        let twin = Twin::new::<Host>(salt, ino, &identity, &inode);
        self.image.write(place, twin.as_bytes()).ok().map(|()| at)
    }

    fn entry(&mut self) -> Option<Offset> {
        let at = self.pick(&self.parts.entries)?;
        let other = self.pick(&self.parts.entries)?;
        let mut entry: Entry = read(self.image, at + BODY).ok()?;
        let other: Entry = read(self.image, other + BODY).ok()?;
        match self.rng.u8(..8) {
            0 | 1 => entry.header.ino = U40::new(self.ino()),
            2 => (entry.header.ino, entry.header.kind) = (other.header.ino, other.header.kind),
            3 => entry.header.kind = self.rng.u8(..16),
            4 => entry.header.dir = U40::new(self.ino()),
            5 => entry.header.key = self.number(other.header.key.get()).into(),
            6 => entry.header.name_len = self.number(entry.header.name_len.into()) as u8,
            _ => {
                let names: [&[u8]; 7] = [
                    b".",
                    b"..",
                    b"../x",
                    b"/x",
                    b"a\0b",
                    b"lost+found",
                    other.name(),
                ];
                let name = *self.rng.choice(&names)?;
                let hash =
                    entry::hash::<Host>(self.parts.superblock.hash_key.map(Into::into), name);
                let key = if self.rng.bool() {
                    hash + 1
                } else {
                    entry.header.key.get()
                };
                let dir = Ino(entry.header.dir.get());
                entry = Entry::new::<Host>(self.salt(), at, dir, key, name, entry.target());
            }
        }
        entry.header.checksum = entry.sum::<Host>(self.salt(), at).into();
        self.image
            .write(at + BODY, entry.stored())
            .ok()
            .map(|()| at)
    }

    fn slot(&mut self) -> Option<Offset> {
        let slot = self.pick(&self.parts.slots)?;
        let (node, epoch) = (slot.page().start(), self.epoch());
        // A node that holds itself in every slot makes the largest tree there can be.
        let (mut slots, page) = match self.rng.u8(..8) {
            0 => (node.words(FANOUT), node.page()),
            1 => (node.words(FANOUT), self.page()),
            2 => ((slot + 8).words(1), self.page()),
            _ => (slot.words(1), self.page()),
        };
        let turns = [
            Turn::Tentative,
            Turn::Doomed,
            Turn::Ripening,
            Turn::Unfolding,
            Turn::Replacing,
        ];
        let form = self.form();
        let pointer = match turns.get(self.rng.usize(..2 * turns.len())) {
            Some(&turn) => Pointer::Pending {
                page,
                form,
                turn,
                epoch,
            },
            None => Pointer::Final(page, form),
        };
        let stored = slots.try_for_each(|at| self.image.store(at, pointer.encode(self.salt(), at)));
        stored.ok().map(|()| slot)
    }

    fn blob(&mut self) -> Option<Offset> {
        let at = self.pick(&self.parts.blobs)?;
        let (mut piece, start): (Piece, _) = (read(self.image, at).ok()?, at + Piece::SIZE as u64);
        match self.rng.u8(..3) {
            0 => piece.next = self.address(&self.parts.blobs, 1).into(),
            1 => piece.remaining = (self.number(piece.remaining.get().into()) as u32).into(),
            _ => {
                let bytes = [self.number(0) as u8];
                self.image.write(start + self.rng.u64(..6), &bytes).ok()?;
            }
        }
        let mut bytes = vec![0; Piece::shape(piece.remaining.get() as usize).1];
        self.image.read(start, &mut bytes).ok()?;
        piece.checksum = piece.sum::<Host>(self.salt(), at, &bytes).into();
        self.image.write(at, piece.as_bytes()).ok().map(|()| at)
    }

    fn latest_link(&mut self) -> Option<Offset> {
        let members = [&self.parts.entries, &self.parts.inodes][self.rng.usize(..2)];
        let at = self.pick(members)? + LATEST;
        let link = word::in_epoch(self.epoch(), self.address(&self.parts.entries, LINE));
        self.image.store(at, link).ok().map(|()| at)
    }

    fn mark_byte(&mut self) -> u8 {
        let class = Class::all().nth(self.rng.usize(..Class::COUNT + 6));
        let (full, whole) = (self.rng.bool(), self.rng.bool());
        let owners = self
            .rng
            .choice([1, 1, 2, 3, Mark::MOST_OWNERS])
            .filter(|_| whole);
        let plain = Mark::of_owners(owners.unwrap_or(0).into()).expect("a count that fits");
        class
            .map_or(plain, |class| Mark::Cells { class, full })
            .encode()
    }

    fn mark(&mut self) -> Option<Offset> {
        let at = layout::mark_offset(self.pick(&self.parts.pages)? + self.rng.u64(..2));
        self.image.write(at, &[self.mark_byte()]).ok().map(|()| at)
    }

    fn superblock(&mut self) -> Option<Offset> {
        let mut superblock = self.parts.superblock;
        match self.rng.u8(..8) {
            0..=2 => superblock.pages = (superblock.pages.get() + 4 - self.rng.u64(..100)).into(),
            3 | 4 => superblock.root = self.ino().into(),
            5 => superblock.reserved_pages = self.number(0).into(),
            _ => {
                let bytes = superblock.as_mut_bytes();
                bytes[self.rng.usize(..bytes.len())] ^= 1 << self.rng.u8(..8);
            }
        }
        superblock.checksum = superblock.sum::<Host>().into();
        let copies = [SUPERBLOCK, REPLICA]
            .into_iter()
            .take(self.rng.usize(1..=2));
        copies
            .map(|at| {
                self.image
                    .write(at, superblock.as_bytes())
                    .ok()
                    .map(|()| at)
            })
            .last()?
    }

    fn change(&mut self) -> Option<Change> {
        let count = (self.number(1) as u16) & 0x1fff;
        Some(match self.rng.u8(..4) {
            3 => Change::Cells {
                page: self.page(),
                old: self.number(1),
                new: self.number(1),
            },
            0 => {
                let at = Offset(self.address(&self.parts.sealed, 1) & ((1 << 46) - 1));
                let [old, new] = [self.number(1), self.ino()].map(|it| self.salt().seal(at, it));
                Change::Word { at, old, new }
            }
            1 if self.rng.u8(..4) == 0 => Change::FreeSums {
                at: layout::sum_offset(self.page().chunk()),
                count,
            },
            1 => {
                let (page, old, new) = (self.page(), self.mark_byte(), self.mark_byte());
                Change::Marks {
                    page,
                    count,
                    old,
                    new,
                }
            }
            _ => {
                let (at, page) = (self.pick(&self.parts.slots)?, self.page());
                Change::Slots {
                    at,
                    count,
                    page,
                    form: self.form(),
                    were_holes: self.rng.bool(),
                }
            }
        })
    }

    fn log(&mut self) -> Option<Offset> {
        let count = self.rng.u32(1..4);
        // The loss of a log that a power cut left is damage of its own.
        let replaced: LogHeader = read(self.image, intent::HEADER).ok()?;
        self.changes = count + u32::from(replaced.count.get() != 0);
        let intents =
            (0..count).map(|_| Some(RawIntent::new(self.rng.choice(Step::ALL)?, self.change()?)));
        let intents: Vec<RawIntent> = intents.collect::<Option<_>>()?;
        let mut header = LogHeader {
            sequence: self.number(1).into(),
            count: count.into(),
            checksum: 0.into(),
        };
        header.checksum = Host::crc32c(header.seed(self.salt()), intents.as_bytes()).into();
        self.image.write(intent::INTENTS, intents.as_bytes()).ok()?;
        self.image
            .store(
                intent::COMMIT,
                header
                    .sequence
                    .get()
                    .wrapping_sub(intent::STRIDE * self.rng.u64(..2)),
            )
            .ok()?;
        self.image
            .write(intent::HEADER, header.as_bytes())
            .ok()
            .map(|()| intent::HEADER)
    }
}
