// SPDX-License-Identifier: GPL-2.0

//! The simplest device.

use core::sync::atomic::{AtomicU64, Ordering};
use std::boxed::Box;
use std::sync::{Arc, OnceLock};

use crate::base::{Damage, Drain, Error, Fence, Flush, Media, Offset, Page, Result};

/// A device in memory, where every store is durable at once. Clones share it.
#[derive(Clone)]
pub struct Memory {
    words: Arc<Box<[AtomicU64]>>,
    barriers: Arc<AtomicU64>,
    lost: Arc<OnceLock<Page>>,
}

impl Memory {
    /// A device of `size` bytes, each of which is `fill`.
    pub fn new(size: u64, fill: u8) -> Self {
        let words = (0..size / 8).map(|_| AtomicU64::new(u64::from_le_bytes([fill; 8])));
        Self {
            words: Arc::new(words.collect()),
            barriers: Arc::default(),
            lost: Arc::default(),
        }
    }

    /// A separate device with the same contents.
    pub fn snapshot(&self) -> Self {
        let words = self
            .words
            .iter()
            .map(|word| AtomicU64::new(word.load(Ordering::Relaxed)));
        Self {
            words: Arc::new(words.collect()),
            barriers: Arc::default(),
            lost: Arc::default(),
        }
    }

    /// How many flushes, drains and fences it has been asked for.
    pub fn barriers(&self) -> u64 {
        self.barriers.load(Ordering::Relaxed)
    }

    /// Makes each copy to or from one `page` fail, as it does after a machine check.
    pub fn lose(&self, page: Page) {
        _ = self.lost.set(page);
    }

    fn word(&self, at: Offset) -> Result<&AtomicU64> {
        let word = self
            .words
            .get((at.0 / 8) as usize)
            .filter(|_| at.in_word() == 0);
        word.ok_or(Damage::Address.at(at))
    }

    /// Calls `visit` with each word that a range touches, the bytes of it that lie in the range,
    /// and their position in the range.
    fn each_word(
        &self,
        at: Offset,
        len: usize,
        mut visit: impl FnMut(&AtomicU64, core::ops::Range<usize>, usize),
    ) -> Result {
        let mut done = 0;
        while done < len {
            let here = at + done as u64;
            if self.lost.get() == Some(&here.page()) {
                return Err(Error::Io { at: here });
            }
            let skip = here.in_word() as usize;
            let count = (8 - skip).min(len - done);
            visit(self.word(here.word())?, skip..skip + count, done);
            done += count;
        }
        Ok(())
    }

    fn put(&self, at: Offset, len: usize, mut fill: impl FnMut(&mut [u8], usize)) -> Result {
        self.each_word(at, len, |word, part, done| {
            let mut bytes = word.load(Ordering::Relaxed).to_le_bytes();
            fill(&mut bytes[part], done);
            word.store(u64::from_le_bytes(bytes), Ordering::Release);
        })
    }
}

impl Media for Memory {
    fn size(&self) -> u64 {
        self.words.len() as u64 * 8
    }

    fn load(&self, at: Offset) -> Result<u64> {
        Ok(self.word(at)?.load(Ordering::Acquire))
    }

    fn window(&self) -> Option<impl crate::base::Window> {
        Some(self)
    }

    fn store(&self, at: Offset, value: u64) -> Result {
        self.word(at)?.store(value, Ordering::Release);
        Ok(())
    }

    fn read(&self, at: Offset, into: &mut [u8]) -> Result {
        self.each_word(at, into.len(), |word, part, done| {
            let bytes = word.load(Ordering::Acquire).to_le_bytes();
            into[done..done + part.len()].copy_from_slice(&bytes[part]);
        })
    }

    fn write(&self, at: Offset, from: &[u8]) -> Result {
        if (at.0 | from.len() as u64) % 8 != 0 {
            return self.stream(at, from);
        }
        let words = self.words.get((at.0 / 8) as usize..).unwrap_or_default();
        for (word, bytes) in words.iter().zip(from.chunks_exact(8)) {
            word.store(
                u64::from_le_bytes(bytes.try_into().unwrap_or_default()),
                Ordering::Release,
            );
        }
        match from.len() / 8 <= words.len() {
            true => Ok(()),
            false => Err(Damage::Address.at(at.plus_words(words.len() as u64))),
        }
    }

    fn stream(&self, at: Offset, from: &[u8]) -> Result {
        self.put(at, from.len(), |part, done| {
            part.copy_from_slice(&from[done..done + part.len()])
        })
    }

    fn stream_zeros(&self, at: Offset, len: u64) -> Result {
        self.put(at, len as usize, |part, _| part.fill(0))
    }

    fn flush(&self, _name: Flush, _at: Offset, _len: u64) -> Result {
        self.drain(Drain::Outside);
        Ok(())
    }

    fn drain(&self, _name: Drain) {
        self.barriers.fetch_add(1, Ordering::Relaxed);
    }

    fn fence(&self, _name: Fence) -> Result {
        self.drain(Drain::Outside);
        Ok(())
    }

    fn is_quick(&self) -> bool {
        true
    }
}
