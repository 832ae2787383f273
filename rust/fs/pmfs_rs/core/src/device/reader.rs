// SPDX-License-Identifier: GPL-2.0

//! Reads structures, and checks them.

use core::sync::atomic::{AtomicBool, AtomicU64, AtomicU8, Ordering};

use zerocopy::{FromBytes, IntoBytes};

use crate::base::collections::Map;
use crate::base::{BriefLock, Damage, Media, Offset, Page, Platform, Result, Sink, CHUNK_PAGES};
use crate::format::layout;
use crate::format::marks::{cells_check, Class};
use crate::format::slot::Pointer;
use crate::format::superblock::Superblock;
use crate::format::word::Salt;

/// Reads a structure from `at`.
#[inline(always)]
pub fn read<T: FromBytes + IntoBytes>(media: &impl Media, at: Offset) -> Result<T> {
    let mut value = T::new_zeroed();
    media.read(at, value.as_mut_bytes())?;
    Ok(value)
}

/// The whole words of `bytes`, and what is left as one more that is padded with zeros.
#[inline(always)]
pub(super) fn in_words(bytes: &[u8]) -> (&[u8], Option<u64>) {
    let (words, tail) = bytes.split_at(bytes.len() & !7);
    let padded = || match bytes.last_chunk() {
        Some(&last) => u64::from_le_bytes(last) >> ((tail.len().wrapping_neg() % 8) << 3),
        None => tail
            .iter()
            .rev()
            .fold(0, |word, &byte| (word << 8) | u64::from(byte)),
    };
    (words, (!tail.is_empty()).then(padded))
}

/// How much of version 1 a device has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Age {
    /// None.
    Current,
    /// Some holes may be zeros, and some pages of cells may lack their check.
    Upgrading,
    /// All of those do, and the marks have no sums.
    Version1,
}

impl Age {
    /// The word for `pointer` in the slot at `at`.
    #[inline(always)]
    pub fn encode(self, pointer: Pointer, salt: Salt, at: Offset) -> u64 {
        match (pointer, self) {
            (Pointer::Hole, Self::Version1) => 0,
            _ => pointer.encode(salt, at),
        }
    }
}

/// The words that recovery would change, were it allowed to write.
pub(crate) type Overlay<P> = Map<P, Offset, u64>;

/// A device whose superblock has been checked. Nothing can be written through it.
pub struct Reader<M: Media, P: Platform> {
    pub(super) media: M,
    pub(super) superblock: Superblock,
    /// It only rises, and does so before anything can point to the new pages.
    pub(super) pages: AtomicU64,
    pub(super) mount: u64,
    pub(super) epoch: u64,
    /// The latest link that holds zero.
    pub(super) tag: u64,
    pub(super) age: AtomicU8,
    pub(super) overlay: Option<Overlay<P>>,
    pub(super) overlaid: AtomicBool,
    /// Only a mounted device has any.
    pub(super) replacements: Option<BriefLock<P, Map<P, Offset, Page>>>,
}

impl<M: Media, P: Platform> Reader<M, P> {
    /// See [`Media::refresh`].
    #[inline(always)]
    pub(crate) fn refresh(&self) {
        self.media.refresh();
    }

    /// See [`Media::is_quick`].
    #[inline(always)]
    pub(crate) fn is_quick(&self) -> bool {
        self.media.is_quick()
    }

    /// See [`Media::back`].
    pub(crate) fn back(&self, at: Offset) -> Result {
        self.media.back(at)
    }

    /// Copies bytes that no recovery changes.
    #[inline(always)]
    pub(crate) fn read(&self, at: Offset, into: &mut [u8]) -> Result {
        self.media.read(at, into)
    }

    /// Gives `sink` up to `len` bytes of file data, and returns how many it took.
    #[inline(always)]
    pub(crate) fn copy_out(
        &self,
        at: Offset,
        len: usize,
        sink: &mut impl Sink<M>,
    ) -> Result<usize> {
        sink.copy_from(&self.media, at, len)
    }

    /// The superblock as it was when the device was opened. [`pages`](Self::pages) has the present size.
    #[inline]
    pub fn superblock(&self) -> &Superblock {
        &self.superblock
    }

    /// The number that this mount has if it writes.
    pub fn mount(&self) -> u64 {
        self.mount
    }

    /// The epoch of the latest view.
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// See [`Age`].
    #[inline]
    pub fn age(&self) -> Age {
        match self.age.load(Ordering::Acquire) {
            age if age == Age::Current as u8 => Age::Current,
            age if age == Age::Upgrading as u8 => Age::Upgrading,
            _ => Age::Version1,
        }
    }

    /// What every check is salted with.
    #[inline]
    pub fn salt(&self) -> Salt {
        self.superblock.salt()
    }

    /// The size of the file system in pages.
    #[inline]
    pub fn pages(&self) -> u64 {
        self.pages.load(Ordering::Relaxed)
    }

    /// Whether the offset `at` lies in the pool.
    #[inline]
    pub fn in_pool(&self, at: Offset) -> bool {
        layout::in_pool(at.page(), self.pages())
    }

    /// The word at `at`, as it is after recovery.
    #[inline(always)]
    pub fn load(&self, at: Offset) -> Result<u64> {
        if self.overlaid.load(Ordering::Acquire) {
            if let Some(word) = self.overlaid_word(at) {
                return Ok(word);
            }
        }
        self.media.load(at)
    }

    #[cold]
    fn overlaid_word(&self, at: Offset) -> Option<u64> {
        self.overlay.as_ref()?.get(at).copied()
    }

    /// Copies whole words, as they are after recovery.
    #[inline(always)]
    pub(super) fn read_recovered(&self, at: Offset, into: &mut [u8]) -> Result {
        match self.overlaid.load(Ordering::Acquire) {
            true => self.load_each(at, into),
            false => self.media.read(at, into),
        }
    }

    /// Like that, with a [`load`](Self::load) of each.
    #[inline(never)]
    pub(super) fn load_each(&self, at: Offset, into: &mut [u8]) -> Result {
        for (bytes, at) in into.chunks_exact_mut(8).zip(at.words(u64::MAX)) {
            bytes.copy_from_slice(&self.load(at)?.to_le_bytes());
        }
        Ok(())
    }

    /// How many words in a row from `at`, up to `most`, can be read and are what `expected` makes
    /// of their offset and their index. It may stop short.
    #[inline(always)]
    pub(crate) fn count_words(
        &self,
        at: Offset,
        most: u64,
        expected: impl Fn(Offset, u64) -> u64,
    ) -> u64 {
        if self.overlaid.load(Ordering::Acquire) {
            return 0;
        }
        let (mut at, mut count) = (at, 0u64);
        while count < most
            && self
                .media
                .load(at)
                .is_ok_and(|word| word == expected(at, count))
        {
            (at, count) = (Offset(at.0.wrapping_add(8)), count.wrapping_add(1));
        }
        count
    }

    /// The sum of the marks of `chunk`. In a vault, that of a chunk that was never used lies in a hole.
    #[inline(always)]
    pub fn sum(&self, chunk: u64) -> Result<u64> {
        let at = layout::sum_offset(chunk);
        let word = self.load(at)?;
        let unsealed = || (word == 0 && self.superblock.is_nested()).then_some(0);
        self.salt()
            .unseal(at, word)
            .or_else(unsealed)
            .ok_or(Damage::Allocation.at(at))
    }

    /// Whether the marks of `chunk` can be read, and are all those of free pages.
    #[inline(always)]
    pub(crate) fn has_no_marks(&self, chunk: u64) -> bool {
        const WORDS: u64 = CHUNK_PAGES / 8;
        self.count_words(layout::mark_offset(Page::of_chunk(chunk)), WORDS, |_, _| 0) == WORDS
    }

    /// The marks of `chunk`, unchecked.
    pub(crate) fn marks(&self, chunk: u64, into: &mut [u8; CHUNK_PAGES as usize]) -> Result {
        let words = layout::mark_offset(Page::of_chunk(chunk)).words(CHUNK_PAGES / 8);
        for (at, bytes) in words.zip(into.chunks_exact_mut(8)) {
            bytes.copy_from_slice(&self.load(at)?.to_le_bytes());
        }
        Ok(())
    }

    /// The used cells of `page`, whose mark says that it holds some of `class`.
    #[inline(always)]
    pub(crate) fn used_cells(&self, class: Class, page: Page) -> Result<u64> {
        // First, since an upgrade may write the check and end between the loads.
        let (age, at) = (self.age(), page.start());
        let word = self.load(at)?;
        let is_checked =
            age != Age::Current || self.load(at + 8)? == cells_check(self.salt(), page, word);
        class
            .used(word)
            .filter(|_| is_checked)
            .ok_or(Damage::Allocation.at(at))
    }

    /// The pointer in the slot at `at`.
    #[inline(always)]
    pub fn pointer(&self, at: Offset) -> Result<Pointer> {
        let pointer = Pointer::decode(self.salt(), at, self.load(at)?);
        match pointer {
            Some(sound @ Pointer::Hole) => Ok(sound),
            Some(sound @ Pointer::Final(page, _)) if layout::in_pool(page, self.pages()) => {
                Ok(sound)
            }
            // It has no seal, and a file's data must not pass for one.
            Some(sound @ Pointer::Pending { page, epoch, .. })
                if layout::in_pool(page, self.pages()) && epoch <= self.epoch =>
            {
                Ok(sound)
            }
            _ => self.old_hole(at),
        }
    }

    /// In version 1 a hole is zero. An upgrade may have replaced it, and ended, since it was seen.
    #[cold]
    fn old_hole(&self, at: Offset) -> Result<Pointer> {
        let (age, word) = (self.age(), self.load(at)?);
        match word == Pointer::Hole.encode(self.salt(), at) || word == 0 && age != Age::Current {
            true => Ok(Pointer::Hole),
            false => Err(Damage::FileMap.at(at)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_word_of_any_length_is_padded_with_zeros() {
        for len in 0..=25 {
            let mut bytes = Vec::from_iter(0x81..0x81 + len);
            let (words, tail) = in_words(&bytes);
            let joined = [words, tail.map(u64::to_le_bytes).as_slice().as_flattened()].concat();
            bytes.resize(bytes.len().next_multiple_of(8), 0);
            assert_eq!(joined, bytes);
        }
    }
}
