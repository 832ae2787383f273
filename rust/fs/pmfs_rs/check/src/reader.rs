// SPDX-License-Identifier: GPL-2.0

//! Reads single structures, stepping over sectors that give an error.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use pmfs_core::device::Age;
use pmfs_core::format::blob::{Piece, MAX_BLOB};
use pmfs_core::format::entry::{self, Entry};
use pmfs_core::format::inode::{header, Identity, Inode, Twin};
use pmfs_core::format::layout::{
    self, state, CHUNK_PAGES, GROUP_PAGES, INODE_SIZE, LINE, PAGE, REPLICA, SUPERBLOCK,
};
use pmfs_core::format::marks::{Class, Mark};
use pmfs_core::format::slot::Pointer;
use pmfs_core::format::sums::{marks_of, MarkSum};
use pmfs_core::format::superblock::Superblock;
use pmfs_core::format::word::Salt;
use pmfs_core::format::xattrs::{listed_len, Index, Xattrs, BUCKETS};
use pmfs_core::host::Host;
use pmfs_core::{Damage, Error, Ino, Kind, Media, Offset, Page, Refusal, Result};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::survey::Nest;

/// The unit in which a device fails to read, and in which a write cures that.
pub const SECTOR: u64 = 512;

/// A word that is within this many bits of a sealed one is taken for it.
const NEAR_MISS: u32 = 3;

fn superblock_at<M: Media>(media: &M, at: Offset) -> Result<Superblock> {
    let mut superblock = Superblock::new_zeroed();
    if Offset(media.size()) < at + PAGE {
        return Err(Error::Refused(Refusal::NotPmfs));
    }
    media.read(at, superblock.as_mut_bytes())?;
    superblock.check::<Host>(at, media.size())?;
    match Class::INODE.bit(superblock.root().offset()) {
        Some(_) => Ok(superblock),
        None => Err(Damage::Superblock.at(at)),
    }
}

/// The superblock and its offset: the replica's, if the first is damaged.
///
/// A superblock that is whole but from a newer format is never passed over for its replica.
pub fn find_superblock<M: Media>(media: &M) -> Result<(Superblock, Offset)> {
    let error = match superblock_at(media, SUPERBLOCK) {
        Ok(superblock) => return Ok((superblock, SUPERBLOCK)),
        Err(error) => error,
    };
    let mut first = Superblock::new_zeroed();
    let whole = media.read(SUPERBLOCK, first.as_mut_bytes()).is_ok()
        && first.checksum.get() == first.sum::<Host>();
    match (error, superblock_at(media, REPLICA)) {
        (Error::Refused(Refusal::Version(_) | Refusal::Incompatible(_)), _) if whole => Err(error),
        (_, Ok(replica)) => Ok((replica, REPLICA)),
        (Error::Refused(Refusal::NotPmfs), Err(second)) => Err(second),
        _ => Err(error),
    }
}

/// An inode as it lies on the device.
pub(crate) struct RawInode {
    ino: Ino,
    bytes: [u8; INODE_SIZE as usize],
}

impl RawInode {
    fn field<T: FromBytes>(&self, offset: u64) -> T {
        let (field, _) = T::read_from_prefix(&self.bytes[offset as usize..])
            .expect("the format places every field inside the inode");
        field
    }

    pub(crate) fn word(&self, offset: u64) -> u64 {
        u64::from_le_bytes(self.field(offset))
    }

    pub(crate) fn identity(&self) -> Identity {
        self.field(header::IDENTITY)
    }
}

/// The twin of an inode that the walk goes by.
pub(crate) struct Chosen {
    pub(crate) inode: Inode,
    pub(crate) twin: u64,
    /// False if it may be an earlier state, whose pages have since gone elsewhere.
    pub(crate) current: bool,
}

/// A blob's bytes, and the cells that hold them.
pub(crate) struct Blob {
    pub(crate) bytes: Vec<u8>,
    pub(crate) cells: Vec<(Class, Offset)>,
}

pub(crate) struct Reader<'a, M> {
    pub(crate) media: &'a M,
    pub(crate) superblock: Superblock,
    pub(crate) salt: Salt,
    pub(crate) pages: u64,
    pub(crate) age: Age,
    /// If it is checked as the contents of a coffer.
    pub(crate) nest: Option<Rc<Nest>>,
    /// The offsets of the sectors that have failed so far.
    pub(crate) unreadable: RefCell<BTreeSet<Offset>>,
}

impl<'a, M: Media> Reader<'a, M> {
    pub(crate) fn new(media: &'a M, superblock: Superblock) -> Self {
        let mut reader = Self {
            media,
            superblock,
            salt: superblock.salt(),
            pages: superblock.pages.get(),
            age: Age::Version1,
            nest: None,
            unreadable: RefCell::default(),
        };
        if !superblock.is_version_1() {
            let is_done = reader.sealed(state::UPGRADE) == Some(0);
            reader.age = if is_done {
                Age::Current
            } else {
                Age::Upgrading
            };
        }
        reader
    }

    /// Reads on as in a coffer, if there is a `nest`. Recovery may have changed the superblock, so this
    /// is the place to refuse one that no coffer can have.
    pub(crate) fn enter(&mut self, nest: Option<Rc<Nest>>) -> Result {
        self.nest = nest;
        let is_too_old = self.nest.is_some() && self.superblock.is_version_1();
        match is_too_old || self.lacks(self.superblock.root().offset().page()) {
            true => Err(Damage::Superblock.at(SUPERBLOCK)),
            false => Ok(()),
        }
    }

    pub(crate) fn is_nested(&self) -> bool {
        self.nest.is_some() || self.superblock.is_nested()
    }

    /// Whether `page` is known to lie in a hole of a vault.
    pub(crate) fn lacks(&self, page: Page) -> bool {
        self.nest.as_ref().is_some_and(|nest| !nest.has(page))
    }

    /// The groups that can have marks. Most of a vault is usually a hole.
    pub(crate) fn groups(&self) -> impl Iterator<Item = u64> + '_ {
        let all = 0..self.pages.div_ceil(GROUP_PAGES);
        all.filter(|group| !self.lacks(Page(group * GROUP_PAGES)))
    }

    /// The word for `pointer` in the slot at `at`.
    pub(crate) fn encode(&self, pointer: Pointer, at: Offset) -> u64 {
        self.age.encode(pointer, self.salt, at)
    }

    /// The pointer that `word` holds in the slot at `at`, unless it is damaged.
    pub(crate) fn decode(&self, at: Offset, word: u64) -> Option<Pointer> {
        match word {
            0 if self.age != Age::Current => Some(Pointer::Hole),
            _ => Pointer::decode(self.salt, at, word),
        }
    }

    /// The place of each chunk's sum that is wrong, and what it should be for the marks as they are.
    pub(crate) fn wrong_sums(&self) -> impl Iterator<Item = (Offset, u64)> + '_ {
        const CHUNKS: u64 = GROUP_PAGES / CHUNK_PAGES;
        let groups = self.groups().take_while(|_| self.age != Age::Version1);
        let chunks = groups.flat_map(|group| group * CHUNKS..(group + 1) * CHUNKS);
        let pooled = chunks.filter(|&chunk| layout::chunk_pool(chunk, self.pages).count != 0);
        pooled
            .map(|chunk| self.sum(chunk))
            .filter(|&sum| !self.has_sum(sum))
    }

    /// In a vault, that of a chunk that was never used has not been written.
    fn has_sum(&self, (at, sum): (Offset, u64)) -> bool {
        self.sealed(at) == Some(sum) || self.is_nested() && sum == 0 && self.word(at) == 0
    }

    fn sum(&self, chunk: u64) -> (Offset, u64) {
        let sector: [u8; CHUNK_PAGES as usize] =
            self.get(layout::mark_offset(Page::of_chunk(chunk)));
        let pool = layout::chunk_pool(chunk, self.pages);
        let sum = MarkSum::of(self.salt, pool.page, marks_of(&sector, pool));
        (layout::sum_offset(chunk), sum.value())
    }

    /// Whether the mark of `page` agrees with its sum.
    pub(crate) fn vouches_for(&self, page: Page) -> bool {
        self.has_sum(self.sum(page.chunk()))
    }

    /// Fills `into`, with zeros for what cannot be read. Returns whether all could be.
    pub(crate) fn read(&self, mut at: Offset, mut into: &mut [u8]) -> bool {
        if self.media.read(at, into).is_ok() {
            return true;
        }
        let mut whole = true;
        while !into.is_empty() {
            let len = into.len().min((SECTOR - at.0 % SECTOR) as usize);
            let (part, rest) = into.split_at_mut(len);
            if self.media.read(at, part).is_err() {
                part.fill(0);
                self.unreadable.borrow_mut().insert(at.minus(at.0 % SECTOR));
                whole = false;
            }
            (at, into) = (at + len as u64, rest);
        }
        whole
    }

    pub(crate) fn get<T: FromBytes + IntoBytes>(&self, at: Offset) -> T {
        let mut value = T::new_zeroed();
        self.read(at, value.as_mut_bytes());
        value
    }

    pub(crate) fn word(&self, at: Offset) -> u64 {
        u64::from_le_bytes(self.get(at))
    }

    pub(crate) fn sealed(&self, at: Offset) -> Option<u64> {
        self.salt.unseal(at, self.word(at))
    }

    pub(crate) fn in_pool(&self, at: Offset) -> bool {
        layout::in_pool(at.page(), self.pages)
    }

    fn is_cell(&self, class: Class, at: Offset) -> bool {
        self.in_pool(at) && class.bit(at).is_some()
    }

    pub(crate) fn mark(&self, page: Page) -> Option<Mark> {
        let at = layout::mark_offset(page);
        Mark::decode(self.get::<[u8; 8]>(at.word())[at.in_word() as usize])
    }

    /// Whether a cell of `class` at `at` is marked used.
    pub(crate) fn is_marked(&self, class: Class, at: Offset) -> bool {
        self.is_cell(class, at)
            && matches!(self.mark(at.page()), Some(Mark::Cells { class: c, .. }) if c == class)
            && class
                .bit(at)
                .is_some_and(|bit| self.word(at.page().start()) & bit != 0)
    }

    /// Calls `visit` with each page of the pool and its mark's byte.
    pub(crate) fn each_mark(&self, mut visit: impl FnMut(Page, u8)) {
        let mut buffer = [0; PAGE as usize];
        for group in self.groups() {
            let pool = layout::group_pool(group, self.pages);
            for first in Page(pool.start.0 & !7)
                .up_to(pool.end)
                .step_by(buffer.len())
            {
                let end = pool.end.min(first + PAGE);
                let marks = &mut buffer[..end.since(first).next_multiple_of(8) as usize];
                self.read(layout::mark_offset(first), marks);
                for page in first.max(pool.start).up_to(end) {
                    visit(page, marks[page.since(first) as usize]);
                }
            }
        }
    }

    /// Calls `visit` with each cell that is marked used, in the classes that `wanted` picks.
    pub(crate) fn each_marked_cell(
        &self,
        wanted: fn(Class) -> bool,
        mut visit: impl FnMut(Offset),
    ) {
        self.each_mark(|page, byte| match Mark::decode(byte) {
            Some(Mark::Cells { class, .. }) if wanted(class) => {
                let used = self.word(page.start());
                (0..class.cells())
                    .filter(|index| (used >> index) & 1 != 0)
                    .for_each(|index| visit(class.cell(page, index)));
            }
            _ => {}
        });
    }

    /// The inode `ino`, if one can lie there.
    pub(crate) fn inode(&self, ino: Ino) -> Option<RawInode> {
        self.is_cell(Class::INODE, ino.offset()).then(|| RawInode {
            ino,
            bytes: self.get(ino.offset()),
        })
    }

    /// A sealed field of an inode's header.
    pub(crate) fn header(&self, raw: &RawInode, field: u64) -> Option<u64> {
        self.salt.unseal(raw.ino.offset() + field, raw.word(field))
    }

    pub(crate) fn twin(&self, raw: &RawInode, twin: u64) -> Option<Inode> {
        raw.field::<Twin>(LINE + twin * size_of::<Twin>() as u64)
            .decode::<Host>(self.salt, self.pages, raw.ino, &raw.identity())
    }

    /// The live twin if it is whole, and otherwise the best that there is.
    pub(crate) fn choose_twin(&self, raw: &RawInode) -> Option<Chosen> {
        let chosen = |twin, current| {
            self.twin(raw, twin).map(|inode| Chosen {
                inode,
                twin,
                current,
            })
        };
        let word = raw.word(header::LIVE);
        let sealed = |twin| self.salt.seal(raw.ino.offset() + header::LIVE, twin);
        let live = (0..2).min_by_key(|&twin| (sealed(twin) ^ word).count_ones());
        match live.filter(|&twin| (sealed(twin) ^ word).count_ones() <= NEAR_MISS) {
            Some(live) => chosen(live, true).or_else(|| chosen(1 - live, false)),
            None => (0..2)
                .filter_map(|twin| chosen(twin, false))
                .max_by_key(|chosen| (chosen.inode.attrs.ctime, chosen.inode.size)),
        }
    }

    /// Whether both twins are whole, and it makes no difference to access which one is live.
    pub(crate) fn twins_agree(&self, raw: &RawInode) -> bool {
        let what_counts = |twin| {
            let inode = self.twin(raw, twin)?;
            let (attrs, data) = (inode.attrs, (inode.root, inode.size, inode.special));
            let rights = (attrs.permissions, attrs.uid, attrs.gid, attrs.flags);
            let data = (inode.kind != Kind::Directory).then_some(data);
            Some((inode.kind, rights, inode.xattrs, inode.parent, data))
        };
        what_counts(0).is_some_and(|first| Some(first) == what_counts(1))
    }

    /// The name or sentinel at `at`, if it is whole.
    pub(crate) fn entry(&self, at: Offset) -> Option<Entry> {
        if !self.in_pool(at) {
            return None;
        }
        let mut entry = Entry::blank();
        self.read(
            at + entry::BODY,
            &mut entry.as_mut_bytes()[..Entry::FIRST_LINE],
        );
        let (name_len, len) = (entry.name().len(), entry.stored_len());
        if name_len > 0 && !self.is_cell(entry::class_for(name_len), at) {
            return None;
        }
        if len > Entry::FIRST_LINE {
            self.read(at + LINE, &mut entry.as_mut_bytes()[Entry::FIRST_LINE..len]);
        }
        (entry.header.checksum.get() == entry.sum::<Host>(self.salt, at)).then_some(entry)
    }

    /// The extended attributes that start at `at`, end to end, if they are whole.
    pub(crate) fn xattrs(&self, at: Offset) -> Option<Blob> {
        let top = self.blob(at)?;
        let Some(index) = Index::within(&top.bytes) else {
            return Xattrs(&top.bytes).is_well_formed().then_some(top);
        };
        let mut all = Blob {
            bytes: Vec::new(),
            cells: top.cells.clone(),
        };
        for number in (0..BUCKETS).filter(|&number| index.bucket(number) != (Offset::NONE, 0)) {
            let (at, len) = index.bucket(number);
            let bucket = self.blob(at).filter(|it| it.bytes.len() == len as usize)?;
            let belongs = |(name, _)| Index::bucket_of::<Host>(&self.superblock, name) == number;
            (Xattrs(&bucket.bytes).is_well_formed() && Xattrs(&bucket.bytes).all(belongs))
                .then_some(())?;
            all.bytes.extend(bucket.bytes);
            all.cells.extend(bucket.cells);
        }
        let totals = [all.bytes.len(), listed_len(Xattrs(&all.bytes))];
        let is_whole = totals == [index.stored, index.listed].map(|it| it.get() as usize);
        (is_whole && (1..=MAX_BLOB).contains(&all.bytes.len())).then_some(all)
    }

    /// The blob that starts at `at`, if it is whole.
    pub(crate) fn blob(&self, mut at: Offset) -> Option<Blob> {
        let (mut bytes, mut cells) = (Vec::new(), Vec::new());
        let mut expected = 1..=MAX_BLOB;
        loop {
            let piece: Piece = (self.in_pool(at) && at.0 % LINE == 0).then(|| self.get(at))?;
            let remaining = piece.remaining.get() as usize;
            let (class, len) = Piece::shape(remaining);
            if !expected.contains(&remaining) || !self.is_cell(class, at) {
                return None;
            }
            let start = bytes.len();
            bytes.resize(start + len.next_multiple_of(8), 0);
            self.read(at + Piece::SIZE as u64, &mut bytes[start..]);
            bytes.truncate(start + len);
            if piece.checksum.get() != piece.sum::<Host>(self.salt, at, &bytes[start..]) {
                return None;
            }
            cells.push((class, at));
            at = piece.next();
            if len == remaining {
                return at.is_none().then_some(Blob { bytes, cells });
            }
            expected = remaining - len..=remaining - len;
        }
    }
}
