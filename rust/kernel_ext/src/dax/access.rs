// SPDX-License-Identifier: GPL-2.0

//! Loads, stores, flushes and fences.
//!
//! Whatever changes the memory or writes it back passes through [`Dax::change`], and every fence
//! through [`Dax::fence`].

use core::sync::atomic::{AtomicU64, Ordering};

use kernel::page::PAGE_SIZE;
use kernel::sync::rcu;

use super::arch::{self, WORD};
use super::{Dax, Fault, OnPoison};
use crate::bindings;

/// The longest access that runs with preemption off. It takes a few microseconds.
const BRIEF: usize = 4 * PAGE_SIZE;

/// What [`Dax::change`] does to a range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    /// Stores through the cache.
    Store,
    /// Stores past the cache.
    Stream,
    /// Writes the cache back.
    Flush,
}

fn require_words(at: u64, len: usize) -> Result<(), Fault> {
    let aligned = (at as usize | len) % WORD == 0;
    aligned.then_some(()).ok_or(Fault::Range(at))
}

impl Dax {
    /// Calls `piece(address, done, len)` for each contiguous piece of a range, in an RCU read
    /// section. `piece` returns how many bytes it dealt with, and too few end the walk. No piece
    /// is empty, and pieces meet on page boundaries. Returns the total.
    #[inline(always)]
    pub(super) fn access(
        &self,
        at: u64,
        len: usize,
        on_poison: OnPoison,
        mut piece: impl FnMut(*mut u8, usize, usize) -> usize,
    ) -> Result<usize, Fault> {
        if (1..=BRIEF).contains(&len) {
            let whole = || piece(self.base.wrapping_add(at as usize), 0, len);
            if let Some(done) = self.if_clear(at.saturating_add(len as u64), whole) {
                return Ok(done);
            }
        }
        self.access_slowly(at, len, on_poison, piece)
    }

    #[cold]
    #[inline(never)]
    fn access_slowly(
        &self,
        at: u64,
        len: usize,
        on_poison: OnPoison,
        mut piece: impl FnMut(*mut u8, usize, usize) -> usize,
    ) -> Result<usize, Fault> {
        let section = &rcu::read_lock();
        let mut done = 0;
        while done < len {
            let left = len - done;
            let run = self.locate_slowly(at + done as u64, left as u64, on_poison, section)?;
            let wanted = left.min(run.len as usize);
            let handled = piece(run.address, done, wanted);
            done += handled;
            if handled < wanted {
                break;
            }
        }
        Ok(done)
    }

    /// [`Self::access`], for anything that bears on what a power cut leaves.
    #[inline(always)]
    pub(super) fn change(
        &self,
        _change: Change,
        at: u64,
        len: usize,
        piece: impl FnMut(*mut u8, usize, usize) -> usize,
    ) -> Result<usize, Fault> {
        let done = self.access(at, len, OnPoison::Proceed, piece)?;
        #[cfg(recording)]
        self.record(_change, at, done);
        Ok(done)
    }

    /// [`Self::change`], where `piece` always deals with all that it is given.
    #[inline(always)]
    fn change_all(
        &self,
        change: Change,
        at: u64,
        len: usize,
        mut piece: impl FnMut(*mut u8, usize, usize),
    ) -> Result<(), Fault> {
        let whole = move |address, done, len| {
            piece(address, done, len);
            len
        };
        self.change(change, at, len, whole).map(drop)
    }

    /// Loads an aligned word, with acquire ordering.
    #[inline(always)]
    pub fn load(&self, at: u64) -> Result<u64, Fault> {
        if at % WORD as u64 == 0 && at < self.window.load(Ordering::Relaxed) {
            // SAFETY: The word is aligned, and inside the window.
            if let Some(word) = unsafe { arch::load(self.base.wrapping_add(at as usize)) } {
                return Ok(word);
            }
        }
        self.load_slowly(at)
    }

    #[cold]
    fn load_slowly(&self, at: u64) -> Result<u64, Fault> {
        require_words(at, WORD)?;
        let mut word = [0; WORD];
        self.read_slowly(at, &mut word)?;
        Ok(u64::from_ne_bytes(word))
    }

    /// Copies out of the device. It is fast for whole aligned words.
    #[inline(always)]
    pub fn read(&self, at: u64, into: &mut [u8]) -> Result<(), Fault> {
        let len = into.len();
        if len != 0
            && require_words(at, len).is_ok()
            && at.saturating_add(len as u64) <= self.window.load(Ordering::Relaxed)
        {
            let from = self.base.wrapping_add(at as usize);
            // SAFETY: These are whole words inside the window, and `into` has room for them.
            if unsafe { arch::load_words(from, into.as_mut_ptr(), len) } == len {
                return Ok(());
            }
        }
        self.read_slowly(at, into)
    }

    #[cold]
    fn read_slowly(&self, at: u64, into: &mut [u8]) -> Result<(), Fault> {
        let len = into.len();
        let read = self.access(at, len, OnPoison::Fail, |from, done, len| {
            let mut copied = 0;
            while copied < len {
                let from = from.wrapping_add(copied);
                let skipped = from.addr() % WORD;
                // SAFETY: The word is aligned, and in the same page as a byte of the piece.
                let Some(word) = (unsafe { arch::load(from.wrapping_sub(skipped)) }) else {
                    break;
                };
                let bytes = word.to_ne_bytes().into_iter().skip(skipped);
                let room = into.iter_mut().skip(done + copied).take(len - copied);
                copied += room.zip(bytes).map(|(to, byte)| *to = byte).count();
            }
            copied
        })?;
        match read == len {
            true => Ok(()),
            false => Err(Fault::Poison(at + read as u64)),
        }
    }

    /// Stores `len` bytes of whole aligned words through the cache. `word` gives the one at each
    /// offset into the range.
    #[inline(always)]
    fn store_words(&self, at: u64, len: usize, word: impl Fn(usize) -> u64) -> Result<(), Fault> {
        require_words(at, len)?;
        self.change_all(Change::Store, at, len, move |to, done, len| {
            for index in 0..len / WORD {
                // SAFETY: The word is aligned and inside the piece.
                let to = unsafe { AtomicU64::from_ptr(to.cast::<u64>().add(index)) };
                to.store(word(done.wrapping_add(index * WORD)), Ordering::Release);
            }
        })
    }

    /// Stores an aligned word through the cache, with release ordering.
    #[inline]
    pub fn store(&self, at: u64, value: u64) -> Result<(), Fault> {
        self.store_words(at, WORD, move |_| value)
    }

    /// Copies whole aligned words in through the cache.
    #[inline]
    pub fn write(&self, at: u64, from: &[u8]) -> Result<(), Fault> {
        self.store_words(at, from.len(), move |offset| {
            // SAFETY: `store_words` asks only for whole words below `from.len()`.
            unsafe { from.as_ptr().add(offset).cast::<u64>().read_unaligned() }
        })
    }

    /// Zeroes whole aligned words through the cache.
    #[inline]
    pub fn clear(&self, at: u64, len: usize) -> Result<(), Fault> {
        self.store_words(at, len, |_| 0)
    }

    /// Copies in past the cache.
    pub fn stream(&self, at: u64, from: &[u8]) -> Result<(), Fault> {
        self.change_all(Change::Stream, at, from.len(), |to, done, len| {
            // SAFETY: The piece is writable, and `from` has `done + len` bytes.
            unsafe {
                bindings::kext_memcpy_flushcache(to.cast(), from.as_ptr().add(done).cast(), len)
            }
        })
    }

    /// Stores zeros past the cache.
    pub fn stream_zeros(&self, at: u64, len: usize) -> Result<(), Fault> {
        self.change_all(Change::Stream, at, len, |to, _, len| {
            let head = to.align_offset(WORD).min(len);
            let tail = (len - head) % WORD;
            let zeros = [0u8; WORD];
            for (offset, len) in [(0, head), (len - tail, tail)] {
                if len != 0 {
                    let to = to.wrapping_add(offset).cast();
                    // SAFETY: This is less than a word, at one end of the piece.
                    unsafe { bindings::kext_memcpy_flushcache(to, zeros.as_ptr().cast(), len) };
                }
            }
            // SAFETY: These are the whole aligned words of the piece.
            unsafe { arch::stream_zeros(to.add(head), len - head - tail) };
        })
    }

    /// Starts writing back a range's cache lines, unless the platform makes caches durable.
    #[inline]
    pub fn flush(&self, at: u64, len: usize) -> Result<(), Fault> {
        self.change_all(Change::Flush, at, len, |address, _, len| {
            // SAFETY: The piece is mapped, and the driver's device is valid.
            unsafe { bindings::dax_flush(self.driver.raw(), address.cast(), len) }
        })
    }

    /// Waits for this CPU's write-backs and streamed stores.
    #[inline]
    pub fn fence(&self) {
        arch::fence();
        #[cfg(recording)]
        self.recording.fence();
    }
}
