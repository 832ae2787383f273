// SPDX-License-Identifier: GPL-2.0

//! A formatted device: reads each structure, checks it once, and hands on values that the rest of
//! the core can trust.

use core::marker::PhantomData;
use core::sync::atomic::{AtomicBool, Ordering};

use zerocopy::{FromBytes, FromZeros as _, IntoBytes};

use crate::collections::Map;
use crate::format::entry::{self, Entry, EntryHeader};
use crate::format::inode::{header, twin_offset, Identity, Inode, Twin};
use crate::format::layout::{self, state, LINE, PAGE, REPLICA, SUPERBLOCK};
use crate::format::marks::{Class, Mark};
use crate::format::superblock::{Superblock, MAGIC};
use crate::format::word::{self, Pointer, Salt};
use crate::{recovery, Damage, Error, Ino, Kind, Media, Platform, Refusal, Result, MAX_LINKS};

/// Reads a structure from `at`.
#[inline(always)]
pub fn read<T: FromBytes + IntoBytes>(media: &impl Media, at: u64) -> Result<T> {
    let mut value = T::new_zeroed();
    media.read(at, value.as_mut_bytes())?;
    Ok(value)
}

/// Up to eight bytes as a word, padded with zeros.
#[inline]
fn padded(bytes: &[u8]) -> u64 {
    match bytes.try_into() {
        Ok(word) => u64::from_le_bytes(word),
        Err(_) => bytes
            .iter()
            .rev()
            .fold(0, |word, &byte| (word << 8) | u64::from(byte)),
    }
}

/// Stores `bytes` through the cache, padded with zeros to whole words.
#[inline]
pub(crate) fn write_padded(media: &impl Media, at: u64, bytes: &[u8]) -> Result {
    let (words, tail) = bytes.split_at(bytes.len() & !7);
    if !words.is_empty() {
        media.write(at, words)?;
    }
    if !tail.is_empty() {
        media.store(at + words.len() as u64, padded(tail))?;
    }
    Ok(())
}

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

/// A device whose superblock has been checked.
pub struct Device<M: Media, P: Platform> {
    media: M,
    superblock: Superblock,
    epoch: u64,
    /// The words that recovery would have changed, had it been allowed to write.
    overlay: Option<Map<P, u64>>,
    overlaid: AtomicBool,
    platform: PhantomData<P>,
}

impl<M: Media, P: Platform> Device<M, P> {
    /// The device as it lies, with no recovery, seen in its consistent view.
    pub fn as_is(media: M, superblock: Superblock) -> Self {
        Self {
            media,
            superblock,
            epoch: 0,
            overlay: None,
            overlaid: AtomicBool::new(false),
            platform: PhantomData,
        }
    }

    /// Checks the superblock and finishes or undoes the last batch. If `read_only`, the results
    /// stay in memory.
    pub fn open(media: M, read_only: bool) -> Result<Self> {
        let mut device = Self::rehearsed(media, read_only)?;
        if !read_only {
            device.allow_writes()?;
            device.overlay = None;
        }
        Ok(device)
    }

    /// Recovers in memory only. Unless it is `to_stay` so, file maps are left out, and
    /// [`allow_writes`](Self::allow_writes) must be called before any is read.
    pub(crate) fn rehearsed(media: M, to_stay: bool) -> Result<Self> {
        let size = media.size();
        if size < layout::FIRST_POOL_PAGE * PAGE {
            let ours = size >= PAGE && media.load(SUPERBLOCK)?.to_le_bytes() == MAGIC;
            let needed = layout::MIN_PAGES * PAGE;
            let why = if ours {
                Refusal::DeviceTooSmall { needed }
            } else {
                Refusal::NotPmfs
            };
            return Err(Error::Refused(why));
        }
        let primary: Superblock = read(&media, SUPERBLOCK)?;
        let mut device = match primary.check::<P>(SUPERBLOCK, size) {
            Ok(()) => Self::as_is(media, primary),
            // A power cut can tear the superblock only while the replica is whole, and then the
            // intents mend it.
            Err(damage @ Error::Corrupt { .. }) => {
                let replica: Superblock = read(&media, REPLICA)?;
                replica.check::<P>(REPLICA, size).map_err(|_| damage)?;
                Self::as_is(media, replica)
            }
            Err(error) => return Err(error),
        };

        // Nothing is written before the recovered device is known to be mountable.
        device.overlay = recovery::rehearse(&device, to_stay)?;
        device.overlaid = AtomicBool::new(device.overlay.is_some());
        device.superblock = device.current_superblock()?;
        device.superblock.check::<P>(SUPERBLOCK, size)?;
        device.epoch = device.sealed(state::EPOCH, Damage::State)? + 1;
        Ok(device)
    }

    /// Carries out the recovery that has so far been kept in memory.
    pub(crate) fn allow_writes(&self) -> Result {
        let features = self.superblock.read_only.get();
        if features != 0 {
            return Err(Error::Refused(Refusal::ReadOnlyFeatures(features)));
        }
        if self.epoch > word::MAX_EPOCH {
            return Err(Error::Refused(Refusal::EpochsSpent));
        }
        if self.overlaid.load(Ordering::Relaxed) {
            recovery::perform(self)?;
            self.overlaid.store(false, Ordering::Release);
        }
        Ok(())
    }

    fn current_superblock(&self) -> Result<Superblock> {
        let mut superblock = self.superblock;
        let words = superblock.as_mut_bytes().chunks_exact_mut(8);
        for (at, word) in (SUPERBLOCK..).step_by(8).zip(words) {
            word.copy_from_slice(&self.load(at)?.to_le_bytes());
        }
        Ok(superblock)
    }

    /// The device itself.
    #[inline]
    pub fn media(&self) -> &M {
        &self.media
    }

    /// The superblock as it was when the device was opened.
    #[inline]
    pub fn superblock(&self) -> &Superblock {
        &self.superblock
    }

    /// The epoch of the latest view: one more than that of the last writable mount.
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// What every check is salted with.
    #[inline]
    pub fn salt(&self) -> Salt {
        self.superblock.salt()
    }

    /// The size of the file system in pages.
    #[inline]
    pub fn pages(&self) -> u64 {
        self.superblock.pages.get()
    }

    /// Whether the offset `at` lies in the pool.
    #[inline]
    pub fn in_pool(&self, at: u64) -> bool {
        layout::in_pool(at / PAGE, self.pages())
    }

    /// The word at `at`, as it is after recovery.
    #[inline(always)]
    pub fn load(&self, at: u64) -> Result<u64> {
        if self.overlaid.load(Ordering::Acquire) {
            return self.load_overlaid(at);
        }
        self.media.load(at)
    }

    #[cold]
    fn load_overlaid(&self, at: u64) -> Result<u64> {
        match self.overlay.as_ref().and_then(|overlay| overlay.get(at)) {
            Some(&word) => Ok(word),
            None => self.media.load(at),
        }
    }

    /// How many words in a row from `at`, up to `most`, can be read and are what `expected` makes
    /// of their offset and their index. It may stop short.
    #[inline(always)]
    pub(crate) fn count_words(
        &self,
        at: u64,
        most: u64,
        expected: impl Fn(u64, u64) -> u64,
    ) -> u64 {
        if self.overlaid.load(Ordering::Acquire) {
            return 0;
        }
        let (mut at, mut count) = (at, 0);
        while count < most
            && self
                .media
                .load(at)
                .is_ok_and(|word| word == expected(at, count))
        {
            (at, count) = (at.wrapping_add(8), count + 1);
        }
        count
    }

    /// The value of the sealed word at `at`, which is part of `what`.
    #[inline(always)]
    pub fn sealed(&self, at: u64, what: Damage) -> Result<u64> {
        self.salt().unseal(at, self.load(at)?).ok_or(what.at(at))
    }

    /// Stores a sealed word through the cache.
    #[inline]
    pub fn store_sealed(&self, at: u64, value: u64) -> Result {
        self.media.store(at, self.salt().seal(at, value))
    }

    /// The mark of `page`, which lies in the pool.
    #[inline(always)]
    pub fn mark(&self, page: u64) -> Result<Mark> {
        let at = layout::mark_offset(page);
        let byte = self.load(at & !7)? >> (at % 8 * 8);
        Mark::decode(byte as u8).ok_or(Damage::Allocation.at(at))
    }

    /// Whether a cell of `class` at `at` is used in the consistent view.
    #[inline(always)]
    pub fn holds(&self, class: Class, at: u64) -> Result<bool> {
        let Some(bit) = class.bit(at).filter(|_| self.in_pool(at)) else {
            return Ok(false);
        };
        match self.mark(at / PAGE)? {
            Mark::Cells { class: marked, .. } if marked == class => {
                Ok(self.load(at - at % PAGE)? & bit != 0)
            }
            _ => Ok(false),
        }
    }

    /// Reads inode `ino`, or nothing if there is no such inode.
    #[inline(always)]
    pub fn inode(&self, ino: Ino) -> Result<Option<Stored>> {
        if !self.holds(Class::INODE, ino.offset())? {
            return Ok(None);
        }
        match self.marked_inode(ino) {
            // The number came from outside, and its page was freed and reused meanwhile.
            Err(Error::Corrupt { .. }) if !self.holds(Class::INODE, ino.offset())? => Ok(None),
            read => read.map(Some),
        }
    }

    #[inline(always)]
    fn marked_inode(&self, ino: Ino) -> Result<Stored> {
        let at = ino.offset();
        let live = self.sealed(at + header::LIVE, Damage::Inode)?;
        let links = self.sealed(at + header::LINKS, Damage::LinkCount)?;
        // In place: `read` would copy each out of its `Result`.
        let (mut identity, mut twin) = (Identity::new_zeroed(), Twin::new_zeroed());
        let media = &self.media;
        media.read(at + header::IDENTITY, identity.as_mut_bytes())?;
        media.read(twin_offset(ino, live), twin.as_mut_bytes())?;
        match twin.decode::<P>(self.salt(), self.pages(), ino, &identity) {
            Some(inode) if live <= 1 && links <= MAX_LINKS.into() => Ok(Stored {
                identity,
                links: links as u32,
                inode,
            }),
            _ => Err(Damage::Inode.at(at)),
        }
    }

    /// Writes and flushes a new inode: all of it but a directory's latest link.
    #[inline(always)]
    pub fn write_inode(&self, ino: Ino, stored: &Stored) -> Result {
        let at = ino.offset();
        self.store_sealed(at + entry::CONSISTENT, 0)?;
        let sealed = |field, value| self.salt().seal(at + field, value).to_le_bytes();
        let words = [
            sealed(header::LIVE, 0),
            sealed(header::LINKS, stored.links.into()),
            sealed(header::ORPHAN_NEXT, 0),
            sealed(header::ORPHAN_PREV, 0),
        ];
        self.media.write(at + header::LIVE, words.as_flattened())?;
        self.media
            .write(at + header::IDENTITY, stored.identity.as_bytes())?;
        let twin = Twin::new::<P>(self.salt(), ino, &stored.identity, &stored.inode);
        self.media.write(twin_offset(ino, 0), twin.as_bytes())?;
        self.media.flush(at, LINE + size_of::<Twin>() as u64)
    }

    /// The pointer in the slot at `at`.
    #[inline(always)]
    pub fn pointer(&self, at: u64) -> Result<Pointer> {
        let pointer = Pointer::decode(self.salt(), at, self.load(at)?);
        let sound = |pointer: &Pointer| {
            pointer
                .page(self.epoch)
                .is_none_or(|page| layout::in_pool(page, self.pages()))
        };
        pointer.filter(sound).ok_or(Damage::FileMap.at(at))
    }

    #[inline(always)]
    fn member(&self, from: u64, line: u64) -> Result<u64> {
        let at = line * LINE;
        if at == 0 || self.in_pool(at) {
            Ok(at)
        } else {
            Err(Damage::Entry.at(from))
        }
    }

    /// What follows the list member at `at` in the consistent view, or 0.
    #[inline(always)]
    pub fn consistent_next(&self, at: u64) -> Result<u64> {
        self.member(at, self.sealed(at + entry::CONSISTENT, Damage::Entry)?)
    }

    /// What follows the list member at `at` in the latest view, or 0.
    #[inline(always)]
    pub fn latest_next(&self, at: u64) -> Result<u64> {
        match word::of_epoch(self.epoch, self.media.load(at + entry::LATEST)?) {
            Some(line) => self.member(at, line),
            None => self.consistent_next(at),
        }
    }

    /// The key of the entry at `at`. Only [`entry`](Self::entry) checks it.
    #[inline(always)]
    pub fn key(&self, at: u64) -> Result<u64> {
        self.media.load(at + entry::BODY)
    }

    /// Stores a new entry at `at`, without its links. See [`EntryHeader::new`].
    #[inline]
    pub(crate) fn write_entry(
        &self,
        at: u64,
        dir: Ino,
        key: u64,
        name: &[u8],
        target: Option<(Ino, Kind)>,
    ) -> Result {
        let header = EntryHeader::new::<P>(self.salt(), at, dir, key, name, target);
        self.media.write(at + entry::BODY, header.as_bytes())?;
        write_padded(&self.media, at + entry::NAME, name)
    }

    /// What the entry at `at` in `dir` names, if its name is `name`. It compares in place.
    #[inline(always)]
    pub(crate) fn entry_named(
        &self,
        at: u64,
        dir: Ino,
        name: &[u8],
    ) -> Result<Option<(Ino, Kind)>> {
        let mut header = EntryHeader::new_zeroed();
        self.media.read(at + entry::BODY, header.as_mut_bytes())?;
        let mut same = usize::from(header.name_len) == name.len()
            && header.dir.get() == dir.0
            && at % PAGE + entry::NAME + name.len() as u64 <= PAGE;
        let mut word_at = at + entry::NAME;
        for word in name.chunks(8) {
            same = same && self.media.load(word_at)? == padded(word);
            word_at += 8;
        }
        if same && header.checksum.get() == header.sum::<P>(self.salt(), at, name) {
            return header.target().map(Some).ok_or(Damage::Entry.at(at));
        }
        self.other_entry(at, dir, name)
    }

    /// An entry with the hash of `name` that does not match it is far more often damaged than not.
    #[cold]
    fn other_entry(&self, at: u64, dir: Ino, name: &[u8]) -> Result<Option<(Ino, Kind)>> {
        let mut entry = Entry::blank();
        self.entry(at, dir, &mut entry)?;
        let target = entry.target().ok_or(Damage::Entry.at(at))?;
        Ok((entry.name() == name).then_some(target))
    }

    /// Reads the entry at `at`, which should belong to `dir`.
    #[inline(always)]
    pub fn entry(&self, at: u64, dir: Ino, into: &mut Entry) -> Result {
        let damaged = Damage::Entry.at(at);
        let body = at + entry::BODY;
        self.media.read(
            body,
            into.as_mut_bytes()
                .get_mut(..Entry::FIRST_LINE)
                .ok_or(damaged)?,
        )?;
        let len = into.stored_len();
        if len > Entry::FIRST_LINE {
            let rest = into.as_mut_bytes().get_mut(Entry::FIRST_LINE..len);
            let fits = body % PAGE + len as u64 <= PAGE;
            self.media
                .read(at + LINE, rest.filter(|_| fits).ok_or(damaged)?)?;
        }
        let header = &into.header;
        if header.dir.get() != dir.0 || header.checksum.get() != into.sum::<P>(self.salt(), at) {
            return Err(damaged);
        }
        Ok(())
    }
}
