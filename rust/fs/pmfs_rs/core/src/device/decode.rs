// SPDX-License-Identifier: GPL-2.0

//! Reads and checks the structures that a lookup passes, through a [`Reader`] or a [glimpse](super::glimpse).

use zerocopy::{transmute_mut, transmute_ref, FromBytes as _, FromZeros as _, IntoBytes as _};

use super::reader::{in_words, Reader};
use crate::base::{
    Damage, Error, Ino, Kind, Media, Offset, Page, Platform, Result, Run, CHUNK_PAGES, LINE,
    MAX_LINKS,
};
use crate::format::entry::{self, word_in, Entry, EntryHeader};
use crate::format::inode::{header, twin_offset, Identity, Inode, Twin};
use crate::format::layout;
use crate::format::marks::{Class, Mark};
use crate::format::word;

/// An inode in the consistent view.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    /// What never changes.
    pub identity: Identity,
    /// Its names.
    pub links: u32,
    /// Its live twin.
    pub inode: Inode,
}

/// Room for a [`Stored`] as it lies on the device.
pub struct Packed {
    identity: Identity,
    twin: Twin,
    links: u32,
}

impl Packed {
    /// An empty one.
    #[inline(always)]
    pub fn blank() -> Self {
        Self {
            identity: Identity::default(),
            twin: Twin::new_zeroed(),
            links: 0,
        }
    }

    /// What [`Decode::packed_inode`] has read.
    #[inline(always)]
    pub fn unpack(&self, kind: Kind) -> Stored {
        Stored {
            identity: self.identity,
            links: self.links,
            inode: self.twin.unpack(kind),
        }
    }
}

/// A way to read a device.
pub trait Decode {
    /// The device.
    type Media: Media;
    /// Its surroundings.
    type Platform: Platform;

    /// The way that always works.
    fn reader(&self) -> &Reader<Self::Media, Self::Platform>;

    /// [`Reader::pages`], or what that was a while ago.
    fn known_pages(&self) -> u64;

    /// The latest link that holds zero.
    #[inline(always)]
    fn tag(&self) -> u64 {
        self.reader().tag
    }

    /// Whether it may still be used, after a wait of any length.
    #[inline(always)]
    fn is_current(&self) -> bool {
        true
    }

    /// Has the reader deal with a rare case.
    fn rarely<T>(
        &self,
        case: impl FnOnce(&Reader<Self::Media, Self::Platform>) -> Result<T>,
    ) -> Result<T>;

    /// A word that no recovery changes.
    fn word(&self, at: Offset) -> Result<u64>;

    /// Copies whole words that no recovery changes.
    fn block<const BYTES: usize>(&self, at: Offset, into: &mut [u8; BYTES]) -> Result;

    /// A word as it is after recovery.
    fn recovered_word(&self, at: Offset) -> Result<u64>;

    /// Copies whole words as they are after recovery.
    fn recovered_block<const BYTES: usize>(&self, at: Offset, into: &mut [u8; BYTES]) -> Result;

    /// The value of the sealed word at `at`, which is part of `what`.
    #[inline(always)]
    fn sealed(&self, at: Offset, what: Damage) -> Result<u64> {
        let word = self.recovered_word(at)?;
        self.reader().salt().unseal(at, word).ok_or(what.at(at))
    }

    /// The mark of `page`, which lies in the pool.
    #[inline(always)]
    fn mark(&self, page: Page) -> Result<Mark> {
        Mark::decode(mark_byte(self, page)?).ok_or(Damage::Allocation.at(layout::mark_offset(page)))
    }

    /// Whether a cell of `class` at `at` is used in the consistent view.
    #[inline(always)]
    fn holds(&self, class: Class, at: Offset) -> Result<bool> {
        let Some(bit) = class
            .bit(at)
            .filter(|_| layout::in_pool(at.page(), self.known_pages()))
        else {
            return Ok(false);
        };
        let byte = mark_byte(self, at.page())?;
        let is = |full| byte == Mark::Cells { class, full }.encode();
        match is(true) || is(false) {
            true => Ok(self.recovered_word(at.page().start())? & bit != 0),
            false => self.rarely(|reader| reader.mark(at.page()).map(|_| false)),
        }
    }

    /// Reads inode `ino`, or nothing if there is no such inode.
    #[inline(always)]
    fn inode(&self, ino: Ino) -> Result<Option<Stored>> {
        let mut packed = Packed::blank();
        let kind = self.packed_inode(ino, &mut packed)?;
        Ok(kind.map(
            #[inline(always)]
            |kind| packed.unpack(kind),
        ))
    }

    /// The same, for a caller that unpacks it later, with the kind that is returned.
    #[inline(always)]
    fn packed_inode(&self, ino: Ino, into: &mut Packed) -> Result<Option<Kind>> {
        if !self.holds(Class::INODE, ino.offset())? {
            return Ok(None);
        }
        match marked_inode(self, ino, into) {
            Ok(kind) => Ok(Some(kind)),
            // The number came from outside, and its page was freed and reused meanwhile.
            Err(error @ Error::Corrupt { .. }) => {
                match self.rarely(|reader| reader.holds(Class::INODE, ino.offset()))? {
                    true => Err(error),
                    false => Ok(None),
                }
            }
            Err(error) => Err(error),
        }
    }

    /// What follows the list member at `at` in the consistent view, if anything.
    #[inline(always)]
    fn consistent_next(&self, at: Offset) -> Result<Offset> {
        member(
            self,
            at,
            self.sealed(at + entry::CONSISTENT, Damage::Entry)?,
        )
    }

    /// What follows the list member at `at` in the latest view, if anything.
    #[inline(always)]
    fn latest_next(&self, at: Offset) -> Result<Offset> {
        let link = self.word(at.within_line(entry::LATEST))?;
        // In any other epoch this lies past the end of every device.
        let line = link ^ self.tag();
        if layout::line_in_pool(line, self.known_pages()) {
            return Ok(Offset(line.wrapping_mul(LINE)));
        }
        match line {
            0 => Ok(Offset::NONE),
            1..=word::VALUE_MASK => Err(Damage::Entry.at(at)),
            _ => self.consistent_next(at.within_line(0)),
        }
    }

    /// The key of the entry at `at`. Only [`entry`](Self::entry) checks it.
    #[inline(always)]
    fn key(&self, at: Offset) -> Result<u64> {
        self.word(at.within_line(entry::BODY))
    }

    /// What the entry at `at` in `dir` names, if its name is `name`.
    #[inline(always)]
    fn entry_named(&self, at: Offset, dir: Ino, name: &[u8]) -> Result<Option<(Ino, Kind)>> {
        let mut line = [0; Entry::FIRST_LINE];
        self.block(at.within_line(entry::BODY), &mut line)?;
        let FirstLine { header, start } = transmute_ref!(&line);
        let same = usize::from(header.name_len) == name.len() && header.dir() == dir;
        let salt = self.reader().salt();
        let sum = match start.get(..name.len()) {
            _ if !same => None,
            Some(whole) if are_same(whole, name) => {
                header.sum_in::<Self::Platform>(salt, at, &line)
            }
            None if has_long_name(self, at, name)? => {
                Some(header.sum::<Self::Platform>(salt, at, name))
            }
            _ => None,
        };
        match sum == Some(header.checksum.get()) {
            true => header.target().map(Some).ok_or(Damage::Entry.at(at)),
            false => self.rarely(|reader| reader.other_entry(at, dir, name)),
        }
    }

    /// Reads the entry at `at`, which should belong to `dir`.
    #[inline(always)]
    fn entry(&self, at: Offset, dir: Ino, into: &mut Entry) -> Result {
        let (damaged, body) = (Damage::Entry.at(at), at.within_line(entry::BODY));
        let line = into.as_mut_bytes().first_chunk_mut().ok_or(damaged)?;
        self.block::<{ Entry::FIRST_LINE }>(body, line)?;
        if usize::from(into.header.name_len) > SHORT_NAME {
            let len = into.stored_len();
            let rest = into.as_mut_bytes().get_mut(Entry::FIRST_LINE..len);
            let fits = len as u64 <= body.left_in_page();
            self.reader()
                .read(at + LINE, rest.filter(|_| fits).ok_or(damaged)?)?;
        }
        let header = &into.header;
        let sum = || into.sum::<Self::Platform>(self.reader().salt(), at);
        match header.dir() == dir && header.checksum.get() == sum() {
            true => Ok(()),
            false => Err(damaged),
        }
    }
}

/// The longest name that lies in its entry's first line.
const SHORT_NAME: usize = (LINE - entry::NAME) as usize;

#[derive(zerocopy_derive::FromBytes, zerocopy_derive::Immutable)]
#[repr(C)]
struct FirstLine {
    header: EntryHeader,
    start: [u8; SHORT_NAME],
}

/// Compares two names of one length, which is at most three words.
#[inline(always)]
fn are_same(one: &[u8], other: &[u8]) -> bool {
    let Some(last) = one.len().checked_sub(8) else {
        return one == other;
    };
    word_in(one, 0) == word_in(other, 0)
        && word_in(one, last) == word_in(other, last)
        && (last <= 8 || word_in(one, 8) == word_in(other, 8))
}

/// Compares `name` with that of the entry at `at`, in place.
#[inline(always)]
fn has_long_name(device: &(impl Decode + ?Sized), at: Offset, name: &[u8]) -> Result<bool> {
    if entry::NAME.saturating_add(name.len() as u64) > at.left_in_page() {
        return Ok(false);
    }
    let (mut word_at, (mut words, tail)) = (at.within_line(entry::NAME), in_words(name));
    while let Some((&word, rest)) = words.split_first_chunk() {
        if device.word(word_at)? != u64::from_le_bytes(word) {
            return Ok(false);
        }
        (word_at, words) = (Offset(word_at.0.wrapping_add(8)), rest);
    }
    tail.map_or(Ok(true), |tail| Ok(device.word(word_at)? == tail))
}

#[inline(always)]
fn mark_byte(device: &(impl Decode + ?Sized), page: Page) -> Result<u8> {
    let at = layout::mark_offset(page);
    Ok((device.recovered_word(at.word())? >> (at.in_word() << 3)) as u8)
}

#[inline(always)]
fn member(device: &(impl Decode + ?Sized), from: Offset, line: u64) -> Result<Offset> {
    let at = Offset::of_line(line);
    match at.is_none() || layout::in_pool(at.page(), device.known_pages()) {
        true => Ok(at),
        false => Err(Damage::Entry.at(from)),
    }
}

#[inline(always)]
fn marked_inode<D: Decode + ?Sized>(device: &D, ino: Ino, into: &mut Packed) -> Result<Kind> {
    let (at, identity, twin) = (ino.offset(), &mut into.identity, &mut into.twin);
    let live = device.sealed(at.within_line(header::LIVE), Damage::Inode)?;
    let links = device.sealed(at.within_line(header::LINKS), Damage::LinkCount)?;
    if live > 1 || links > MAX_LINKS.into() {
        return Err(Damage::Inode.at(at));
    }
    into.links = links as u32;
    device.recovered_block::<{ size_of::<Identity>() }>(
        at.within_line(header::IDENTITY),
        transmute_mut!(&mut *identity),
    )?;
    device.recovered_block::<{ size_of::<Twin>() }>(
        twin_offset(ino, live),
        transmute_mut!(&mut *twin),
    )?;
    let (salt, pages) = (device.reader().salt(), device.known_pages());
    match twin.check::<D::Platform>(salt, pages, ino, identity) {
        Some(kind) if !twin.unpack(kind).borrows || links == 0 => Ok(kind),
        _ => Err(Damage::Inode.at(at)),
    }
}

impl<M: Media, P: Platform> Decode for Reader<M, P> {
    type Media = M;
    type Platform = P;

    #[inline(always)]
    fn reader(&self) -> &Self {
        self
    }

    #[inline(always)]
    fn known_pages(&self) -> u64 {
        self.pages()
    }

    #[inline(always)]
    fn rarely<T>(&self, case: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        case(self)
    }

    #[inline(always)]
    fn word(&self, at: Offset) -> Result<u64> {
        self.media.load(at)
    }

    #[inline(always)]
    fn block<const BYTES: usize>(&self, at: Offset, into: &mut [u8; BYTES]) -> Result {
        self.media.read(at, into)
    }

    #[inline(always)]
    fn recovered_word(&self, at: Offset) -> Result<u64> {
        self.load(at)
    }

    #[inline(always)]
    fn recovered_block<const BYTES: usize>(&self, at: Offset, into: &mut [u8; BYTES]) -> Result {
        self.read_recovered(at, into)
    }
}

impl<M: Media, P: Platform> Reader<M, P> {
    /// How many places name the first page of `run`, by its mark, and how many pages of the run follow alike.
    pub(crate) fn owners(&self, run: Run) -> Result<(u8, u64)> {
        let (at, mark) = (layout::mark_offset(run.page), self.mark(run.page)?);
        let alike = u64::from_le_bytes([mark.encode(); 8]);
        let most = run.count.min(CHUNK_PAGES.wrapping_sub(run.page.in_chunk()));
        let mut count = match at.in_word() {
            0 => (self.count_words(at, most / 8, |_, _| alike) << 3).max(1),
            _ => 1,
        };
        while count < most {
            let next = at + count;
            let differences = (self.load(next.word())? ^ alike) >> (next.in_word() << 3);
            if differences != 0 {
                count = count.wrapping_add(u64::from(differences.trailing_zeros() / 8));
                break;
            }
            count = (next.word() + 8).since(at);
        }
        Ok((
            mark.owners().ok_or(Damage::Allocation.at(at))?,
            count.min(most),
        ))
    }

    /// Checks the entry at `at`, which should belong to `dir`. One of a single line needs little room.
    #[inline(never)]
    pub(crate) fn check_entry(&self, at: Offset, dir: Ino) -> Result {
        let mut line = [0; Entry::FIRST_LINE];
        self.media.read(at + entry::BODY, &mut line)?;
        let is_sound = EntryHeader::read_from_prefix(&line).is_ok_and(|(header, _)| {
            let sum = header.sum_in::<P>(self.salt(), at, &line);
            header.dir.get() == dir.0 && sum == Some(header.checksum.get())
        });
        match is_sound {
            true => Ok(()),
            false => self.check_long_entry(at, dir),
        }
    }

    #[inline(never)]
    fn check_long_entry(&self, at: Offset, dir: Ino) -> Result {
        self.entry(at, dir, &mut Entry::blank())
    }

    /// An entry with the hash of `name` that does not match it is far more often damaged than not.
    #[cold]
    fn other_entry(&self, at: Offset, dir: Ino, name: &[u8]) -> Result<Option<(Ino, Kind)>> {
        let mut entry = Entry::blank();
        self.entry(at, dir, &mut entry)?;
        let target = entry.target().ok_or(Damage::Entry.at(at))?;
        Ok((entry.name() == name).then_some(target))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_that_differ_in_any_byte_are_told_apart() {
        for len in 0..=SHORT_NAME {
            let name = Vec::from_iter(1..=len as u8);
            assert!(are_same(&name, &name));
            for at in 0..len {
                let mut other = name.clone();
                other[at] ^= 0x80;
                assert!(!are_same(&name, &other), "{other:?}");
            }
        }
    }
}
