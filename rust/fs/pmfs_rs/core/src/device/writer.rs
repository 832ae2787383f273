// SPDX-License-Identifier: GPL-2.0

//! Writes structures. Only the layers `latest`, `commit` and `volume` get to.

use core::ops::Deref;
use core::sync::atomic::{AtomicBool, Ordering};

use zerocopy::IntoBytes as _;

use super::reader::{padded, Overlay, Reader, Stored};
use crate::base::{Damage, Flush, Ino, Kind, Media, Offset, Platform, Result, LINE};
use crate::format::entry::{self, EntryHeader};
use crate::format::inode::{header, twin_offset, Twin};
use crate::format::layout::{state, SUPERBLOCK};
use crate::format::superblock::Superblock;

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
        Self(Reader {
            media,
            superblock,
            epoch: 0,
            overlay: None,
            overlaid: AtomicBool::new(false),
        })
    }

    /// Goes over to the latest view of the next mount, as it will be once `overlay` is written.
    pub(crate) fn recover_in_memory(&mut self, overlay: Option<Overlay<P>>) -> Result {
        self.0.overlaid = AtomicBool::new(overlay.is_some());
        self.0.overlay = overlay;
        let mut superblock = self.superblock;
        for (word, at) in superblock
            .as_mut_bytes()
            .chunks_exact_mut(8)
            .zip(SUPERBLOCK.words(u64::MAX))
        {
            word.copy_from_slice(&self.load(at)?.to_le_bytes());
        }
        superblock.check::<P>(SUPERBLOCK, self.media.size())?;
        self.0.superblock = superblock;
        self.0.epoch = self.sealed(state::EPOCH, Damage::State)?.saturating_add(1);
        Ok(())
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

    /// Stores `bytes` through the cache, padded with zeros to whole words.
    #[inline]
    pub(crate) fn write_padded(&self, at: Offset, bytes: &[u8]) -> Result {
        let (words, tail) = bytes.split_at(bytes.len() & !7);
        if !words.is_empty() {
            self.media.write(at, words)?;
        }
        if !tail.is_empty() {
            self.media.store(at + words.len() as u64, padded(tail))?;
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
        self.media.flush(
            Flush::NewInode,
            at,
            const { LINE + size_of::<Twin>() as u64 },
        )
    }
}
