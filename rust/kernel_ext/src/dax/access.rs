// SPDX-License-Identifier: GPL-2.0

//! Loads, stores, flushes and fences.
//!
//! Whatever changes the memory or writes it back passes through [`Dax::change`], and every fence
//! through [`Dax::fence`].

use super::arch::{self, PERHAPS_A_TRAP, WORD};
use super::device::{Dax, Fault, OnPoison, NEVER};
use crate::{bindings, percpu::briefly};
use core::sync::atomic::Ordering;
use kernel::{page::PAGE_SIZE, sync::rcu};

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

/// How many of a piece's `len` bytes come before a page that poison has unmapped. The kernel's own
/// copies and flushes would not survive one, and the driver may not know of it.
///
/// # Safety
///
/// The range is a piece of the device.
#[inline(always)]
pub(super) unsafe fn mapped_prefix(address: *const u8, len: usize) -> usize {
    let mut done = 0;
    while done < len {
        let byte = address.wrapping_add(done);
        // SAFETY: The word is aligned, and in the same page as a byte of the piece.
        if unsafe { arch::load(byte.wrapping_sub(byte.addr() % WORD)) }.is_none() {
            return done;
        }
        done = done.wrapping_add(PAGE_SIZE.wrapping_sub(byte.addr() % PAGE_SIZE));
    }
    len
}

/// Copies `from` to a piece past the cache, and returns how many bytes it took.
///
/// # Safety
///
/// `to` starts a piece of the device that is as long as `from`.
pub(super) unsafe fn stream_to(to: *mut u8, from: &[u8]) -> usize {
    // SAFETY: By the contract, and only what is mapped is written.
    unsafe {
        let len = mapped_prefix(to, from.len());
        if len != 0 {
            bindings::kext_memcpy_flushcache(to.cast(), from.as_ptr().cast(), len);
        }
        len
    }
}

/// Fills `into` from a piece, and returns how many bytes came before a trap.
///
/// # Safety
///
/// `from` starts a piece of the device that is as long as `into`.
pub(super) unsafe fn load_bytes(from: *const u8, into: &mut [u8]) -> usize {
    let mut copied = 0;
    while copied < into.len() {
        let from = from.wrapping_add(copied);
        let skipped = from.addr() % WORD;
        // SAFETY: The word is aligned, and in the same page as a byte of the piece.
        let Some(word) = (unsafe { arch::load(from.wrapping_sub(skipped)) }) else {
            break;
        };
        let bytes = word.to_ne_bytes().into_iter().skip(skipped);
        let room = into.iter_mut().skip(copied);
        copied = copied.wrapping_add(room.zip(bytes).map(|(to, byte)| *to = byte).count());
    }
    copied
}

impl Dax {
    /// Calls `piece(address, done, len)` for each contiguous piece of a range, in an RCU read
    /// section, to read it. `piece` returns how many bytes it dealt with, and too few end the walk.
    /// No piece is empty, and pieces meet on page boundaries. Returns the total.
    #[inline(always)]
    pub(super) fn access(
        &self,
        at: u64,
        len: usize,
        mut piece: impl FnMut(*mut u8, usize, usize) -> usize,
    ) -> Result<usize, Fault> {
        if (1..=BRIEF).contains(&len) {
            let whole = || Some(piece(self.addresses.of(at, len as u64)?, 0, len));
            if let Some(done) = briefly(whole) {
                return Ok(done);
            }
        }
        self.walk((at, len), OnPoison::Fail, &rcu::read_lock(), piece)
    }

    #[cold]
    #[inline(never)]
    fn walk(
        &self,
        (at, len): (u64, usize),
        on_poison: OnPoison,
        section: &rcu::Guard,
        mut piece: impl FnMut(*mut u8, usize, usize) -> usize,
    ) -> Result<usize, Fault> {
        if let Some(view) = &self.view {
            return view.access(at, len, &mut piece);
        }
        let mut done = 0;
        while done < len {
            let left = len.wrapping_sub(done);
            let rest = (at.saturating_add(done as u64), left as u64);
            let (address, contiguous) = self.locate_slowly(rest, on_poison, section)?;
            let wanted = left.min(contiguous as usize);
            let handled = piece(address, done, wanted);
            done = done.wrapping_add(handled);
            if handled < wanted {
                break;
            }
        }
        Ok(done)
    }

    /// [`Self::access`], for anything that bears on what a power cut leaves. On a stacked device this
    /// may sleep.
    #[inline(always)]
    pub(super) fn change(
        &self,
        change: Change,
        at: u64,
        len: usize,
        mut piece: impl FnMut(*mut u8, usize, usize) -> usize,
    ) -> Result<usize, Fault> {
        let whole = || {
            let address = self.addresses.of(at, len as u64)?;
            // SAFETY: There was an address, so by the invariants the clock is valid.
            let admitted = self.stores_until.load(Ordering::Acquire) == unsafe { self.clock() };
            admitted.then(|| piece(address, 0, len))
        };
        let done = match (1..=BRIEF).contains(&len).then(|| briefly(whole)) {
            Some(Some(done)) => done,
            _ => self.change_slowly(change, at, len, piece)?,
        };
        #[cfg(recording)]
        if self.view.is_none() {
            self.record(change, at, done);
        }
        Ok(done)
    }

    #[cold]
    #[inline(never)]
    fn change_slowly(
        &self,
        change: Change,
        at: u64,
        len: usize,
        mut piece: impl FnMut(*mut u8, usize, usize) -> usize,
    ) -> Result<usize, Fault> {
        if let Some(view) = &self.view {
            return view.change(change, at, len, &mut piece);
        }
        let mut has_asked = false;
        loop {
            let section = rcu::read_lock();
            if self.is_gone() {
                return Err(Fault::Gone(at));
            }
            let until = self.stores_until.load(Ordering::Acquire);
            // Having asked is enough, or a task that is slower than the clock would never store.
            // On a plain device the clock tells only of bad blocks, which do not stop a store.
            // SAFETY: The device is not gone, so by the invariants the clock is valid.
            if !self.stacked || until == unsafe { self.clock() } || has_asked && until != NEVER {
                return self.walk((at, len), OnPoison::Proceed, &section, piece);
            }
            drop(section);
            self.admit_stores(at);
            has_asked = true;
        }
    }

    /// [`Self::change`], where `piece` stops short only at a page that poison has unmapped.
    #[inline(always)]
    fn change_all(
        &self,
        change: Change,
        at: u64,
        len: usize,
        piece: impl FnMut(*mut u8, usize, usize) -> usize,
    ) -> Result<(), Fault> {
        match self.change(change, at, len, piece)? {
            done if done == len => Ok(()),
            done => Err(Fault::Poison(at.wrapping_add(done as u64))),
        }
    }

    /// Loads an aligned word, with acquire ordering.
    #[inline(always)]
    pub fn load(&self, at: u64) -> Result<u64, Fault> {
        require_words(at, WORD)?;
        if let Some(base) = self.addresses.base_of_word(at) {
            // SAFETY: The word is aligned, and is or was the device's.
            let word = unsafe { arch::load_or(base, at as usize, PERHAPS_A_TRAP) };
            if word != PERHAPS_A_TRAP {
                return Ok(word);
            }
        }
        self.load_slowly(at)
    }

    #[cold]
    fn load_slowly(&self, at: u64) -> Result<u64, Fault> {
        if let Some(word) = self.view.as_ref().and_then(|view| view.load(at)) {
            return Ok(word);
        }
        let mut word = [0; WORD];
        self.read_slowly(at, &mut word)?;
        Ok(u64::from_ne_bytes(word))
    }

    /// Copies out of the device. It is fast for whole aligned words.
    #[inline(always)]
    pub fn read(&self, at: u64, into: &mut [u8]) -> Result<(), Fault> {
        let len = into.len();
        let is_words = len != 0 && require_words(at, len).is_ok();
        if let Some(from) = is_words
            .then(|| self.addresses.of(at, len as u64))
            .flatten()
        {
            // SAFETY: These are whole words that are or were the device's, and `into` has room.
            if unsafe { arch::load_words(from, into.as_mut_ptr(), len) } == len {
                return Ok(());
            }
        }
        self.read_slowly(at, into)
    }

    #[cold]
    fn read_slowly(&self, at: u64, into: &mut [u8]) -> Result<(), Fault> {
        if self
            .view
            .as_ref()
            .and_then(|view| view.read(at, into))
            .is_some()
        {
            return Ok(());
        }
        let len = into.len();
        let read = self.access(at, len, |from, done, len| {
            let into = into
                .get_mut(done..done.wrapping_add(len))
                .unwrap_or_default();
            // SAFETY: That part of `into` is no longer than the piece.
            unsafe { load_bytes(from, into) }
        })?;
        match read == len {
            true => Ok(()),
            false => Err(Fault::Poison(at.saturating_add(read as u64))),
        }
    }

    /// Stores an aligned word through the cache, with release ordering.
    #[inline(always)]
    pub fn store(&self, at: u64, value: u64) -> Result<(), Fault> {
        require_words(at, WORD)?;
        self.change_all(Change::Store, at, WORD, move |to, _, _| {
            // SAFETY: The word is aligned, so it is the one piece.
            match unsafe { arch::store(to, value) } {
                true => WORD,
                false => 0,
            }
        })
    }

    /// Copies whole aligned words in through the cache.
    #[inline(always)]
    pub fn write(&self, at: u64, from: &[u8]) -> Result<(), Fault> {
        require_words(at, from.len())?;
        // SAFETY: The piece is whole aligned words, and `from` has as many after those that are done.
        self.change_all(Change::Store, at, from.len(), |to, done, len| unsafe {
            arch::store_words(to, from.as_ptr().add(done), WORD, len)
        })
    }

    /// Stores `word` into whole aligned words through the cache.
    #[inline]
    pub fn fill(&self, at: u64, len: usize, word: u64) -> Result<(), Fault> {
        require_words(at, len)?;
        // SAFETY: The piece is whole aligned words, and only `word` is read.
        self.change_all(Change::Store, at, len, |to, _, len| unsafe {
            arch::store_words(to, (&raw const word).cast(), 0, len)
        })
    }

    /// Copies in past the cache.
    pub fn stream(&self, at: u64, from: &[u8]) -> Result<(), Fault> {
        self.change_all(Change::Stream, at, from.len(), |to, done, len| {
            let from = from.get(done..done.wrapping_add(len)).unwrap_or_default();
            // SAFETY: That part of `from` is no longer than the piece.
            unsafe { stream_to(to, from) }
        })
    }

    /// Stores zeros past the cache.
    pub fn stream_zeros(&self, at: u64, len: usize) -> Result<(), Fault> {
        self.change_all(Change::Stream, at, len, |to, _, len| {
            let head = to.align_offset(WORD).min(len);
            let tail = len.wrapping_sub(len.wrapping_sub(head) % WORD);
            let zeros = |len| [0u8; WORD].get(..len).unwrap_or_default();
            // SAFETY: These are the piece's whole aligned words, and less than a word at each end.
            // A part starts only if the one before it is complete.
            unsafe {
                let mut done = stream_to(to, zeros(head));
                if done == head {
                    let zeroed = arch::stream_zeros(to.add(head), tail.wrapping_sub(head));
                    done = done.wrapping_add(zeroed);
                }
                if done == tail {
                    let zeroed = stream_to(to.add(tail), zeros(len.wrapping_sub(tail)));
                    done = done.wrapping_add(zeroed);
                }
                done
            }
        })
    }

    /// Starts writing back a range's cache lines, unless the platform makes caches durable.
    #[inline(always)]
    pub fn flush(&self, at: u64, len: usize) -> Result<(), Fault> {
        self.change_all(Change::Flush, at, len, |address, _, len| {
            // SAFETY: This is a piece, only what is mapped is flushed, and the driver's device is
            // valid.
            unsafe {
                let len = mapped_prefix(address, len);
                if len != 0 {
                    bindings::dax_flush(self.driver.raw(), address.cast(), len);
                }
                len
            }
        })
    }

    /// Waits for this CPU's write-backs and streamed stores.
    #[inline]
    pub fn fence(&self) {
        arch::fence();
        #[cfg(recording)]
        self.recording.fence();
    }

    /// Notes a change that has just been made. The bytes are read back, so they are the copy's own.
    #[cfg(recording)]
    fn record(&self, change: Change, at: u64, len: usize) {
        let (kind, stored) = match change {
            Change::Store => (0, true),
            Change::Stream => (1, true),
            Change::Flush => (2, false),
        };
        let first = at as usize / WORD;
        let end = match stored {
            true => len.saturating_add(at as usize).div_ceil(WORD),
            false => first,
        };
        let word = |index: usize| self.load(index.wrapping_mul(WORD) as u64);
        let data = (first..end).map(|index| word(index).unwrap_or_default());
        self.recording.append(kind, at, len, data);
    }
}
