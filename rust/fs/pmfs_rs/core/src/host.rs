// SPDX-License-Identifier: GPL-2.0

//! A platform and a device for ordinary programs: the tools and the tests.

use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::boxed::Box;
#[cfg(not(feature = "loom"))]
use std::sync;
use std::sync::{Arc, PoisonError};
use std::vec::Vec;

#[cfg(feature = "loom")]
use loom::sync;

use crate::platform::{LockClass, Mutex, RwLock};
use crate::{Damage, Error, Media, Platform, Result};

/// The standard library. It has no background thread: batches run when a call asks for them.
#[derive(Debug)]
pub struct Host {
    /// How many CPUs the threads are spread over.
    pub cpus: usize,
    /// Whether calls may use the space that is kept for root.
    pub privileged: AtomicBool,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            cpus: 4,
            privileged: AtomicBool::new(true),
        }
    }
}

impl<T: Send> Mutex<T> for sync::Mutex<T> {
    type Guard<'a>
        = sync::MutexGuard<'a, T>
    where
        T: 'a;

    fn lock(&self) -> Self::Guard<'_> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn try_lock(&self) -> Option<Self::Guard<'_>> {
        self.try_lock().ok()
    }
}

impl<T: Send + Sync> RwLock<T> for sync::RwLock<T> {
    type Read<'a>
        = sync::RwLockReadGuard<'a, T>
    where
        T: 'a;
    type Write<'a>
        = sync::RwLockWriteGuard<'a, T>
    where
        T: 'a;

    fn read(&self) -> Self::Read<'_> {
        self.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn try_read(&self) -> Option<Self::Read<'_>> {
        self.try_read().ok()
    }

    fn write(&self, _depth: usize) -> Self::Write<'_> {
        self.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Platform for Host {
    type Arc<T: Send + Sync + 'static> = Arc<T>;
    type Slice<T: Send + Sync + 'static> = Vec<T>;
    type Mutex<T: Send + 'static> = sync::Mutex<T>;
    type RwLock<T: Send + Sync + 'static> = sync::RwLock<T>;

    fn arc<T: Send + Sync + 'static>(value: T) -> Result<Arc<T>> {
        Ok(Arc::new(value))
    }

    fn slice<T: Send + Sync + 'static>(
        len: usize,
        mut make: impl FnMut() -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        items.try_reserve_exact(len).map_err(|_| Error::NoMemory)?;
        for _ in 0..len {
            items.push(make()?);
        }
        Ok(items)
    }

    fn mutex<T: Send + 'static>(_class: LockClass, value: T) -> Result<sync::Mutex<T>> {
        Ok(sync::Mutex::new(value))
    }

    fn rw_lock<T: Send + Sync + 'static>(value: T) -> sync::RwLock<T> {
        sync::RwLock::new(value)
    }

    fn wait_for_memory() {
        std::thread::yield_now();
    }

    fn may_continue() -> bool {
        true
    }

    fn crc32c(seed: u32, bytes: &[u8]) -> u32 {
        !crc32c::crc32c_append(!seed, bytes)
    }

    fn siphash([k0, k1]: [u64; 2], bytes: &[u8]) -> u64 {
        siphasher::sip::SipHasher24::new_with_keys(k0, k1).hash(bytes)
    }

    fn cpus(&self) -> usize {
        self.cpus
    }

    fn cpu(&self) -> usize {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        std::thread_local!(static THREAD: usize = THREADS.fetch_add(1, Ordering::Relaxed));
        THREAD.with(|thread| *thread)
    }

    fn privileged(&self) -> bool {
        self.privileged.load(Ordering::Relaxed)
    }

    fn wake_persister(&self) {}
}

/// A device in memory, where every store is durable at once. Clones share it.
#[derive(Clone)]
pub struct Memory {
    words: Arc<Box<[AtomicU64]>>,
    barriers: Arc<AtomicU64>,
}

impl Memory {
    /// A device of `size` bytes, each of which is `fill`.
    pub fn new(size: u64, fill: u8) -> Self {
        let words = (0..size / 8).map(|_| AtomicU64::new(u64::from_le_bytes([fill; 8])));
        Self {
            words: Arc::new(words.collect()),
            barriers: Arc::default(),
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
        }
    }

    /// How many flushes, drains and fences it has been asked for.
    pub fn barriers(&self) -> u64 {
        self.barriers.load(Ordering::Relaxed)
    }

    fn word(&self, at: u64) -> Result<&AtomicU64> {
        let word = self.words.get((at / 8) as usize).filter(|_| at % 8 == 0);
        word.ok_or(Damage::Address.at(at))
    }

    /// Calls `visit` with each word that a range touches, the bytes of it that lie in the range,
    /// and their position in the range.
    fn each_word(
        &self,
        at: u64,
        len: usize,
        mut visit: impl FnMut(&AtomicU64, core::ops::Range<usize>, usize),
    ) -> Result {
        let mut done = 0;
        while done < len {
            let here = at.saturating_add(done as u64);
            let skip = (here % 8) as usize;
            let count = (8 - skip).min(len - done);
            visit(self.word(here - skip as u64)?, skip..skip + count, done);
            done += count;
        }
        Ok(())
    }

    fn put(&self, at: u64, len: usize, mut fill: impl FnMut(&mut [u8], usize)) -> Result {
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

    fn load(&self, at: u64) -> Result<u64> {
        Ok(self.word(at)?.load(Ordering::Acquire))
    }

    fn store(&self, at: u64, value: u64) -> Result {
        self.word(at)?.store(value, Ordering::Release);
        Ok(())
    }

    fn read(&self, at: u64, into: &mut [u8]) -> Result {
        self.each_word(at, into.len(), |word, part, done| {
            let bytes = word.load(Ordering::Acquire).to_le_bytes();
            into[done..done + part.len()].copy_from_slice(&bytes[part]);
        })
    }

    fn write(&self, at: u64, from: &[u8]) -> Result {
        self.put(at, from.len(), |part, done| {
            part.copy_from_slice(&from[done..done + part.len()])
        })
    }

    fn stream(&self, at: u64, from: &[u8]) -> Result {
        self.write(at, from)
    }

    fn stream_zeros(&self, at: u64, len: u64) -> Result {
        self.put(at, len as usize, |part, _| part.fill(0))
    }

    fn flush(&self, _at: u64, _len: u64) -> Result {
        self.drain();
        Ok(())
    }

    fn drain(&self) {
        self.barriers.fetch_add(1, Ordering::Relaxed);
    }

    fn fence(&self) -> Result {
        self.drain();
        Ok(())
    }
}
