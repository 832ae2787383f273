// SPDX-License-Identifier: GPL-2.0

//! Writes structures. Only the layers `latest`, `commit` and `volume` get to.

use core::ops::Deref;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicU8, Ordering};

use zerocopy::IntoBytes as _;

use super::decode::Decode as _;
use super::reader::{in_words, Age, Overlay, Reader};
use crate::base::{Damage, Flush, Ino, Kind, Media, Offset, Page, Platform, Result, LINE, PAGE};
use crate::format::entry::{self, EntryHeader};
use crate::format::inode::{header, twin_offset, Identity, Inode, Twin};
use crate::format::layout::{state, SUPERBLOCK};
use crate::format::marks::checked_cells_word;
use crate::format::slot::{Pointer, HOLE_SPAN};
use crate::format::superblock::Superblock;
use crate::format::word::{epoch_of, tag_of};

/// A [`Reader`] that can also write. [`recovery::open`](crate::recovery::open) makes one.
pub struct Device<M: Media, P: Platform>(Reader<M, P>);

impl<M: Media, P: Platform> Deref for Device<M, P> {
    type Target = Reader<M, P>;

    #[inline(always)]
    fn deref(&self) -> &Reader<M, P> {
        &self.0
    }
}

impl<M: Media, P: Platform> Device<M, P> {
    /// The device as it lies, with no recovery, seen in its consistent view.
    pub fn as_is(media: M, superblock: Superblock) -> Self {
        let age = if superblock.is_version_1() {
            Age::Version1
        } else {
            Age::Current
        };
        Self(Reader {
            media,
            superblock,
            pages: AtomicU64::new(superblock.pages.get()),
            mount: 0,
            epoch: 0,
            tag: 0,
            age: AtomicU8::new(age as u8),
            overlay: None,
            overlaid: AtomicBool::new(false),
            replacements: None,
        })
    }

    /// Goes over to the latest view of the next mount, as it will be once `overlay` is written, or
    /// if that `continues` the last mount, to the view of that one.
    pub(crate) fn recover_in_memory(
        &mut self,
        overlay: Option<Overlay<P>>,
        continues: bool,
    ) -> Result {
        self.0.overlaid = AtomicBool::new(overlay.is_some());
        self.0.overlay = overlay;
        self.0.replacements = Some(super::replacements::empty::<P>()?);
        let mut superblock = self.superblock;
        self.load_each(SUPERBLOCK, superblock.as_mut_bytes())?;
        superblock.check::<P>(SUPERBLOCK, self.media.size())?;
        self.0.superblock = superblock;
        self.set_pages(superblock.pages.get());
        let last = self.sealed(state::MOUNTS, Damage::State)?;
        self.0.mount = last.saturating_add((!continues).into()).max(1);
        self.0.epoch = epoch_of(self.mount);
        self.0.tag = tag_of(self.epoch);
        if !superblock.is_version_1() && self.sealed(state::UPGRADE, Damage::State)? != 0 {
            self.set_age(Age::Upgrading);
        }
        Ok(())
    }

    /// Takes note of the size that the superblock has now.
    pub(crate) fn set_pages(&self, pages: u64) {
        self.pages.store(pages, Ordering::Release);
    }

    pub(crate) fn set_age(&self, age: Age) {
        self.age.store(age as u8, Ordering::Release);
    }

    /// Has `recover` write what has so far been kept in memory, if there is any such thing.
    pub(crate) fn recover_for_good(&self, recover: impl FnOnce() -> Result) -> Result {
        if self.overlaid.load(Ordering::Relaxed) {
            recover()?;
            self.overlaid.store(false, Ordering::Release);
        }
        Ok(())
    }

    /// The device itself.
    #[inline(always)]
    pub fn media(&self) -> &M {
        &self.media
    }

    /// Stores a sealed word through the cache.
    #[inline]
    pub fn store_sealed(&self, at: Offset, value: u64) -> Result {
        self.media.store(at, self.salt().seal(at, value))
    }

    /// Stores the first word of a page of cells, and its check, through the cache.
    #[inline]
    pub fn store_cells_word(&self, page: Page, word: u64) -> Result {
        let words = checked_cells_word(self.salt(), page, word).map(u64::to_le_bytes);
        self.media.write(page.start(), words.as_flattened())
    }

    /// Fills a new node with holes, through the cache.
    #[inline(never)]
    pub(crate) fn write_holes(&self, node: Page) -> Result {
        for sector in 0..PAGE / HOLE_SPAN {
            let at = node.start() + sector.wrapping_mul(HOLE_SPAN);
            self.media
                .fill(at, HOLE_SPAN, Pointer::Hole.encode(self.salt(), at))?;
        }
        Ok(())
    }

    /// Stores `bytes` through the cache, padded with zeros to whole words.
    #[inline(always)]
    pub(crate) fn write_padded(&self, at: Offset, bytes: &[u8]) -> Result {
        let (words, tail) = in_words(bytes);
        if !words.is_empty() {
            self.media.write(at, words)?;
        }
        if let Some(tail) = tail {
            self.media.store(at + words.len() as u64, tail)?;
        }
        Ok(())
    }

    /// Stores a new entry at `at`, without its links. See [`EntryHeader::new`].
    #[inline]
    pub(crate) fn write_entry(
        &self,
        at: Offset,
        dir: Ino,
        key: u64,
        name: &[u8],
        target: Option<(Ino, Kind)>,
    ) -> Result {
        let header = EntryHeader::new::<P>(self.salt(), at, dir, key, name, target);
        self.media.write(at + entry::BODY, header.as_bytes())?;
        self.write_padded(at + entry::NAME, name)
    }

    /// Stores twin `number` of an inode, through the cache.
    #[inline(always)]
    pub(crate) fn write_twin(
        &self,
        ino: Ino,
        number: u64,
        identity: &Identity,
        inode: &Inode,
    ) -> Result {
        let mut twin = Twin::unsigned(inode);
        twin.sign::<P>(self.salt(), ino, identity);
        self.media.write(twin_offset(ino, number), twin.as_bytes())
    }

    /// Writes and flushes a new inode: all of it but a directory's latest link.
    #[inline(always)]
    pub fn write_inode(&self, ino: Ino, identity: &Identity, links: u32, inode: &Inode) -> Result {
        let at = ino.offset();
        self.store_sealed(at + entry::CONSISTENT, 0)?;
        let sealed = |field, value| self.salt().seal(at + field, value).to_le_bytes();
        let [born, generation]: [[u8; 8]; 2] = zerocopy::transmute!(*identity);
        let words = [
            sealed(header::LIVE, 0),
            sealed(header::LINKS, links.into()),
            sealed(header::ORPHAN_NEXT, 0),
            sealed(header::ORPHAN_PREV, 0),
            born,
            generation,
        ];
        self.media.write(at + header::LIVE, words.as_flattened())?;
        self.write_twin(ino, 0, identity, inode)?;
        self.media.flush(
            Flush::NewInode,
            at,
            const { LINE + size_of::<Twin>() as u64 },
        )
    }
}
