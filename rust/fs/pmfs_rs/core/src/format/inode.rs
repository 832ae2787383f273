// SPDX-License-Identifier: GPL-2.0

//! An inode: a header of one line, then two twins, of which one is live.

use core::mem::offset_of;

use zerocopy::byteorder::little_endian::{I64, U16, U32, U64};
use zerocopy::IntoBytes as _;
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::layout::{in_pool, run_in_pool, CHUNK_PAGES, INODE_SIZE, LINE};
use super::marks::{Cell, Class, Mark};
use super::slot::{Form, FANOUT_BITS};
use super::u40::U40;
use super::word::Salt;
use crate::base::{Attrs, Ino, Kind, Offset, Page, PageIndex, Platform, Run, Time};
use crate::base::{MAX_ENTRIES, MAX_FILE_SIZE, MAX_SUBDIRS, MAX_TARGET};

/// The offsets of the header's fields. The first two words are a directory's links to its first
/// entry, as in [`entry`](super::entry). The next four are sealed.
pub mod header {
    /// Which twin is live: 0 or 1.
    pub const LIVE: u64 = 16;
    /// The names that the inode has in the consistent view. The root counts as having one.
    pub const LINKS: u64 = 24;
    /// The next orphan's number, or 0.
    pub const ORPHAN_NEXT: u64 = 32;
    /// The previous orphan's number, [`FIRST_ORPHAN`], or 0 when off the list.
    pub const ORPHAN_PREV: u64 = 40;
    /// The [`Identity`](super::Identity).
    pub const IDENTITY: u64 = 48;
    /// Stands for the superblock in [`ORPHAN_PREV`].
    pub const FIRST_ORPHAN: u64 = 1;
}

/// The tallest file map.
pub const MAX_HEIGHT: u8 = 6;

/// The offset of twin 0 or 1 of `ino`.
#[inline]
pub const fn twin_offset(ino: Ino, twin: u64) -> Offset {
    const SECOND: u64 = LINE + size_of::<Twin>() as u64;
    ino.offset().plus(if twin & 1 == 0 { LINE } else { SECOND })
}

/// What never changes in an inode. The twins' checksums cover it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Identity {
    /// The birth time's seconds.
    pub born_secs: I64,
    /// The birth time's nanoseconds.
    pub born_nanos: U32,
    /// Differs from that of the cell's last inode.
    pub generation: U32,
}

impl Identity {
    /// The birth time.
    #[inline]
    pub fn born(&self) -> Time {
        Time {
            secs: self.born_secs.get(),
            nanos: self.born_nanos.get().min(NANOS - 1),
        }
    }

    #[inline]
    fn digest(&self) -> u64 {
        let small = (u64::from(self.generation.get()) << 32) | u64::from(self.born_nanos.get());
        (self.born_secs.get() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ small
    }
}

/// The top of a file map. Height 0 is a run of up to 512 pages; each further level is a page of 512
/// slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Root {
    /// Its page, unless the map is empty.
    pub page: Page,
    /// At height 0, the pages of the run after the first.
    pub more: u16,
    /// A run of one page may be unwritten. A longer one would need a node to be written in part.
    pub form: Form,
    /// The levels of nodes.
    pub height: u8,
}

impl Root {
    /// The node `page`, or at height 0 that one page.
    #[inline(always)]
    pub const fn new(page: Page, height: u8) -> Self {
        Self {
            page,
            more: 0,
            form: Form::PLAIN,
            height,
        }
    }

    /// The word: from its top, 8 bits of height, 2 of form, 14 of `more` and 40 of page.
    #[inline]
    pub const fn encode(self) -> u64 {
        ((self.height as u64) << 56)
            | (self.form.bits() << 54)
            | ((self.more as u64) << 40)
            | self.page.0
    }

    /// The root that `word` holds.
    #[inline(always)]
    pub const fn decode(word: u64) -> Self {
        Self {
            page: Page(word & ((1 << 40) - 1)),
            more: (word >> 40) as u16 & 0x3fff,
            form: Form::from_bits(word >> 54),
            height: (word >> 56) as u8,
        }
    }

    /// The pages that it names itself.
    #[inline(always)]
    pub const fn run(self) -> Run {
        Run::new(
            self.page,
            (self.more as u64).wrapping_add(!self.page.is_none() as u64),
        )
    }

    /// Makes a root of height 0 name `run`, which may be empty.
    #[inline]
    pub(crate) fn set_run(&mut self, run: Run) {
        match run.count.checked_sub(1) {
            Some(more) => (self.page, self.more) = (run.page, more as u16),
            None => *self = Self::default(),
        }
    }

    /// Whether an inode of `kind` can have it, in a file system of `pages` pages. It is not empty.
    #[inline(always)]
    fn is_possible(self, kind: Kind, pages: u64) -> bool {
        if self.more == 0 && self.form == Form::PLAIN {
            return self.height <= MAX_HEIGHT && in_pool(self.page, pages);
        }
        let is_a_run = match self.form {
            Form::PLAIN => u64::from(self.more) < CHUNK_PAGES,
            form => form == Form::UNWRITTEN && self.more == 0,
        };
        is_a_run && kind == Kind::File && self.height == 0 && run_in_pool(self.run(), pages)
    }

    /// How many pages a map of `height` spans.
    #[inline]
    pub const fn span(height: u8) -> u64 {
        1u64.wrapping_shl(FANOUT_BITS.wrapping_mul(height as u32))
    }

    /// Whether the map has a place for page `index`.
    #[inline]
    pub const fn spans(self, index: PageIndex) -> bool {
        index.0 < Self::span(self.height).wrapping_add(self.more as u64)
    }
}

/// The contents of a twin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inode {
    /// Its type.
    pub kind: Kind,
    /// What callers set.
    pub attrs: Attrs,
    /// A shrink has yet to free the pages past the end. The inode is on the orphan list.
    pub trimming: bool,
    /// It is an orphan that owns only the nodes of its map. The data is another file's.
    pub borrows: bool,
    /// The bytes of a file or of a symlink's target; the names in a directory.
    pub size: u64,
    /// The map of a file's data or of a directory's table.
    pub root: Root,
    /// The pages of that map, its nodes included.
    pub pages: u64,
    /// A symlink's [`target`](Self::target), a device node's number, or a file's [`cell`](Self::cell).
    pub special: u64,
    /// The blob of extended attributes, if it has any.
    pub xattrs: Offset,
    /// A directory's parent.
    pub parent: Ino,
    /// A directory's subdirectories.
    pub subdirs: u32,
    /// A directory's sentinels, which are numbered from 1.
    pub sentinels: u32,
    /// What later code has marked it with.
    pub features: InodeFeatures,
}

/// The bits of a twin's state that are kept for features. Each stays as it is when the inode changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InodeFeatures(pub u8);

impl InodeFeatures {
    /// That of a coffer's directory, and of its vault.
    pub const COFFER: u8 = 4;

    /// That of an orphan which is the file system's own, and counts for no quota.
    pub const UNCHARGED: u8 = 8;

    /// That of a file whose pages other places may name too.
    pub const SHARES: u8 = 16;

    /// Whether [`SHARES`](Self::SHARES) is set.
    #[inline(always)]
    pub const fn shares(self) -> bool {
        self.0 & Self::SHARES != 0
    }

    /// Whether [`UNCHARGED`](Self::UNCHARGED) is set.
    #[inline(always)]
    pub const fn is_uncharged(self) -> bool {
        self.0 & Self::UNCHARGED != 0
    }

    /// Whether [`COFFER`](Self::COFFER) is set.
    #[inline(always)]
    pub const fn is_coffer(self) -> bool {
        self.0 & Self::COFFER != 0
    }
}

/// An [`Inode`] as it lies on the device.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Twin {
    size: U64,
    /// A root, or [`Inode::special`]. That of a file is marked with [`IN_A_CELL`].
    body: U64,
    /// Of the access, modification and change times.
    secs: [I64; 3],
    nanos: [U32; 3],
    mode: U16,
    flags: U16,
    uid: U32,
    gid: U32,
    project: U32,
    subdirs: U32,
    sentinels: U32,
    pages: U40,
    /// In lines.
    xattrs: U40,
    parent: U40,
    /// [`TRIMMING`] and [`BORROWS`]. The other bits are [`InodeFeatures`].
    state: u8,
    checksum: U32,
}

const _: () = assert!(LINE + 2 * size_of::<Twin>() as u64 == INODE_SIZE);
const _: () = assert!(header::IDENTITY + size_of::<Identity>() as u64 == LINE);

const NANOS: u32 = 1_000_000_000;
const PERMISSIONS: u16 = 0o7777;
const TRIMMING: u8 = 1;
const BORROWS: u8 = 2;
const FEATURES: u8 = !(TRIMMING | BORROWS);
/// A height that no map has.
const IN_A_CELL: u64 = 0xff << 56;

impl Twin {
    #[inline(always)]
    fn sum<P: Platform>(&self, salt: Salt, ino: Ino, identity: &Identity) -> u32 {
        let covered = self.as_bytes().get(..offset_of!(Self, checksum));
        P::crc32c(
            salt.seed(ino.offset(), identity.digest()),
            covered.unwrap_or_default(),
        )
    }

    /// Encodes `inode` as a twin of `ino`.
    #[inline(always)]
    pub fn new<P: Platform>(salt: Salt, ino: Ino, identity: &Identity, inode: &Inode) -> Self {
        let mut twin = Self::unsigned(inode);
        twin.sign::<P>(salt, ino, identity);
        twin
    }

    /// The second half of [`new`](Self::new), for a caller that cannot spare a copy.
    #[inline(always)]
    pub(crate) fn sign<P: Platform>(&mut self, salt: Salt, ino: Ino, identity: &Identity) {
        self.checksum = self.sum::<P>(salt, ino, identity).into();
    }

    /// The first half.
    #[inline(always)]
    pub(crate) fn unsigned(inode: &Inode) -> Self {
        let attrs = &inode.attrs;
        let times = [attrs.atime, attrs.mtime, attrs.ctime];
        Self {
            size: inode.size.into(),
            body: match inode.kind {
                Kind::File if inode.special != 0 => inode.special | IN_A_CELL,
                Kind::File | Kind::Directory => inode.root.encode(),
                _ => inode.special,
            }
            .into(),
            secs: times.map(|time| time.secs.into()),
            nanos: times.map(|time| time.nanos.min(NANOS - 1).into()),
            mode: (inode.kind.mode_bits() | attrs.permissions & PERMISSIONS).into(),
            flags: attrs.flags.into(),
            uid: attrs.uid.into(),
            gid: attrs.gid.into(),
            project: attrs.project.into(),
            subdirs: inode.subdirs.into(),
            sentinels: inode.sentinels.into(),
            pages: U40::new(inode.pages),
            xattrs: U40::new(inode.xattrs.line()),
            parent: U40::new(inode.parent.0),
            state: inode.features.0 & FEATURES
                | u8::from(inode.trimming)
                | (u8::from(inode.borrows) << 1),
            checksum: 0.into(),
        }
    }

    /// The field of the checksum, in which a [note](super::note) has the count of names.
    #[inline(always)]
    pub(super) fn last_field(&mut self) -> &mut U32 {
        &mut self.checksum
    }

    /// Decodes a twin of `ino` in a file system of `pages` pages, unless it is damaged.
    #[inline(always)]
    pub fn decode<P: Platform>(
        &self,
        salt: Salt,
        pages: u64,
        ino: Ino,
        identity: &Identity,
    ) -> Option<Inode> {
        Some(self.unpack(self.check::<P>(salt, pages, ino, identity)?))
    }

    /// The first half of [`decode`](Self::decode), which finds its kind.
    #[inline(always)]
    pub(crate) fn check<P: Platform>(
        &self,
        salt: Salt,
        pages: u64,
        ino: Ino,
        identity: &Identity,
    ) -> Option<Kind> {
        if self.checksum.get() != self.sum::<P>(salt, ino, identity) {
            return None;
        }
        match self.mode.get() & !PERMISSIONS == Kind::File.mode_bits() {
            true => self.is_possible_file(pages).then_some(Kind::File),
            false => self.possible_kind(pages),
        }
    }

    /// The checks are out of line, or each field that they look at would stay in a register or be spilled.
    #[inline(never)]
    fn is_possible_file(&self, pages: u64) -> bool {
        self.is_possible(Kind::File, pages)
    }

    #[inline(never)]
    fn possible_kind(&self, pages: u64) -> Option<Kind> {
        Kind::from_mode(self.mode.get()).filter(|&kind| self.is_possible(kind, pages))
    }

    /// Whether every field is within its limits for `kind`, in a file system of `pages` pages.
    #[inline(always)]
    fn is_possible(&self, kind: Kind, pages: u64) -> bool {
        let (size, body) = (self.size.get(), self.body.get());
        let is_placed = |Cell { class, at }| in_pool(at.page(), pages) && class.bit(at).is_some();
        let is_mapped = || body == 0 || Root::decode(body).is_possible(kind, pages);
        let is_shaped = match (kind, body) {
            (Kind::File, _) if size > MAX_FILE_SIZE => false,
            (Kind::File, IN_A_CELL..) => self.unpack(kind).cell().is_some_and(is_placed),
            (Kind::File, _) => is_mapped(),
            (Kind::Directory, _) => {
                size <= MAX_ENTRIES && self.subdirs.get() <= MAX_SUBDIRS && is_mapped()
            }
            (Kind::Symlink, _) => (1..=MAX_TARGET as u64).contains(&size),
            _ => size == 0 && body <= u32::MAX.into(),
        };
        is_shaped
            && self.nanos.iter().all(|nanos| nanos.get() < NANOS)
            && (kind == Kind::File || self.state & (TRIMMING | BORROWS) == 0)
            && (self.pages.get() <= pages
                || self.pages.get() <= self.unpack(kind).most_pages(pages))
            && (self.xattrs.get() == 0 || in_pool(Offset::of_line(self.xattrs.get()).page(), pages))
    }

    /// The second half.
    #[inline(always)]
    pub(crate) fn unpack(&self, kind: Kind) -> Inode {
        let time = |secs: I64, nanos: U32| Time {
            secs: secs.get(),
            nanos: nanos.get(),
        };
        let ([atime, mtime, ctime], [a_nanos, m_nanos, c_nanos]) = (self.secs, self.nanos);
        let (root, special) = match (kind, self.body.get()) {
            (Kind::File, body @ IN_A_CELL..) => (Root::default(), body & !IN_A_CELL),
            (Kind::File | Kind::Directory, body) => (Root::decode(body), 0),
            (_, body) => (Root::default(), body),
        };
        Inode {
            kind,
            attrs: Attrs {
                permissions: self.mode.get() & PERMISSIONS,
                flags: self.flags.get(),
                uid: self.uid.get(),
                gid: self.gid.get(),
                project: self.project.get(),
                atime: time(atime, a_nanos),
                mtime: time(mtime, m_nanos),
                ctime: time(ctime, c_nanos),
            },
            trimming: self.state & TRIMMING != 0,
            borrows: self.state & BORROWS != 0,
            size: self.size.get(),
            root,
            pages: self.pages.get(),
            special,
            xattrs: Offset::of_line(self.xattrs.get()),
            parent: Ino(self.parent.get()),
            subdirs: self.subdirs.get(),
            sentinels: self.sentinels.get(),
            features: InodeFeatures(self.state & FEATURES),
        }
    }
}

impl Inode {
    /// The blob of a symlink's target. Other inodes have none.
    #[inline]
    pub fn target(&self) -> Offset {
        match self.kind {
            Kind::Symlink => Offset(self.special),
            _ => Offset::NONE,
        }
    }

    /// The cell that holds the start of a small file. Such a file has no map.
    #[inline(always)]
    pub fn cell(&self) -> Option<Cell> {
        if self.special == 0 || self.kind != Kind::File {
            return None;
        }
        let (class, at) = (self.special % LINE, Offset(self.special & !(LINE - 1)));
        Class::of_data(class).map(|class| Cell { class, at })
    }

    /// The size of that cell, or 0.
    #[inline(always)]
    pub fn cell_bytes(&self) -> u16 {
        self.cell().map_or(0, |cell| cell.class.size() as u16)
    }

    /// Whether it has the shape of a table of quotas, which must have no name either.
    pub fn can_hold_quotas(&self) -> bool {
        self.kind == Kind::File
            && self.features.is_uncharged()
            && !self.borrows
            && !self.trimming
            && !self.features.shares()
            && self.special == 0
    }

    /// Gives a file that cell, or none.
    #[inline]
    pub fn set_cell(&mut self, cell: Option<Cell>) {
        self.special = cell.map_or(0, |cell| cell.at.0 | cell.class.index() as u64);
    }

    /// The most pages that its map can name, in a file system of so many.
    #[inline(always)]
    pub fn most_pages(&self, pages: u64) -> u64 {
        match self.features.shares() {
            true => pages.saturating_mul(Mark::MOST_OWNERS.into()),
            false => pages,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Host;

    #[test]
    fn a_file_that_is_marked_as_small_must_name_a_cell() {
        let inode = Inode {
            kind: Kind::File,
            ..Inode::default()
        };
        let mut twin = Twin::new::<Host>(Salt::default(), Ino(9000), &Identity::default(), &inode);
        assert_eq!(twin.possible_kind(1 << 20), Some(Kind::File));
        twin.body = IN_A_CELL.into();
        assert_eq!(twin.possible_kind(1 << 20), None);
    }

    #[test]
    fn unknown_features_survive_a_rewrite() {
        let (salt, ino, identity) = (Salt::default(), Ino(9000), Identity::default());
        for trimming in [false, true] {
            let features = InodeFeatures(FEATURES);
            let inode = Inode {
                features,
                trimming,
                parent: ino,
                ..Inode::default()
            };
            let twin = Twin::new::<Host>(salt, ino, &identity, &inode);
            let read = twin.decode::<Host>(salt, 1 << 20, ino, &identity).unwrap();
            assert_eq!((read.features, read.trimming), (features, trimming));
            assert_eq!(
                Twin::new::<Host>(salt, ino, &identity, &read).state,
                twin.state
            );
        }
    }
}
