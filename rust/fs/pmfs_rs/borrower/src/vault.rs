// SPDX-License-Identifier: GPL-2.0

//! A borrowed vault as the core's device, with the call log.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use pmfs_core::coffer::loan as abi;
use pmfs_core::host::Process;
use pmfs_core::{CallLog, Damage, Drain, Error, Fence, Flush, Media, Offset, Result, Window};
use rustix::io::Errno;

use crate::system::{Lent, System};

pub(crate) struct Vault<L> {
    pub(crate) lent: L,
    /// A bit for each chunk that it is known to have.
    backed: Box<[AtomicU64]>,
}

impl<L: Lent> Vault<L> {
    pub(crate) fn new(lent: L) -> Self {
        let chunks = size_of_val(lent.vault()) as u64 / pmfs_core::coffer::CHUNK;
        Self {
            lent,
            backed: (0..chunks.div_ceil(64))
                .map(|_| AtomicU64::new(0))
                .collect(),
        }
    }

    /// The shared word at the byte `at`.
    #[inline(always)]
    pub(crate) fn word(&self, at: usize) -> &AtomicU64 {
        &self.lent.shared()[at / 8]
    }

    #[inline(always)]
    fn words(&self, at: Offset, len: usize) -> Result<&[AtomicU64]> {
        let first = index_of(at);
        match self.lent.vault().get(first..first.wrapping_add(len / 8)) {
            Some(words) if len % 8 == 0 => Ok(words),
            _ => Err(Damage::Address.at(at)),
        }
    }

    #[inline(always)]
    fn word_at(&self, at: Offset) -> Result<&AtomicU64> {
        self.lent
            .vault()
            .get(index_of(at))
            .ok_or(Damage::Address.at(at))
    }

    fn backed_bit(&self, at: Offset) -> Result<(&AtomicU64, u64)> {
        let chunk = at.page().chunk();
        Ok((
            self.backed
                .get(chunk as usize / 64)
                .ok_or(Damage::Address.at(at))?,
            1 << (chunk % 64),
        ))
    }

    /// Copies file data out.
    #[inline(always)]
    pub(crate) fn copy_out(&self, at: Offset, into: &mut [u8]) -> Result {
        self.lent
            .copy_out(at.0 as usize, into)
            .ok_or(Damage::Address.at(at))
    }
}

/// The number of the word at `at`. For an offset that is not aligned it comes out too high.
#[inline(always)]
fn index_of(at: Offset) -> usize {
    at.0.rotate_right(3) as usize
}

#[inline(always)]
fn get_words(words: &[AtomicU64], into: &mut [u8]) {
    for (word, bytes) in words.iter().zip(into.chunks_exact_mut(8)) {
        bytes.copy_from_slice(&word.load(Acquire).to_le_bytes());
    }
}

#[inline(always)]
fn put_words(words: &[AtomicU64], mut bytes: &[u8]) {
    for word in words {
        let Some((first, rest)) = bytes.split_first_chunk() else {
            break;
        };
        word.store(u64::from_le_bytes(*first), Release);
        bytes = rest;
    }
}

struct Words<'a>(&'a [AtomicU64]);

impl Words<'_> {
    /// The compiler knows that the offsets of a lookup are aligned, and drops that check.
    #[inline(always)]
    fn at(&self, at: Offset, count: usize) -> Option<&[AtomicU64]> {
        let first = (at.in_word() == 0).then_some((at.0 / 8) as usize)?;
        self.0.get(first..first.wrapping_add(count))
    }
}

impl Window for Words<'_> {
    #[inline(always)]
    fn word(&self, at: Offset) -> Option<u64> {
        Some(self.at(at, 1)?.first()?.load(Acquire))
    }

    #[inline(always)]
    fn block<const BYTES: usize>(&self, at: Offset, into: &mut [u8; BYTES]) -> Option<()> {
        get_words(self.at(at, BYTES / 8)?, into);
        Some(())
    }
}

impl<L: Lent> Media for Vault<L> {
    #[inline(always)]
    fn window(&self) -> Option<impl Window> {
        Some(Words(self.lent.vault()))
    }

    fn size(&self) -> u64 {
        size_of_val(self.lent.vault()) as u64
    }

    #[inline(always)]
    fn load(&self, at: Offset) -> Result<u64> {
        Ok(self.word_at(at)?.load(Acquire))
    }

    #[inline(always)]
    fn store(&self, at: Offset, value: u64) -> Result {
        self.word_at(at).map(|word| word.store(value, Release))
    }

    #[inline(always)]
    fn read(&self, at: Offset, into: &mut [u8]) -> Result {
        let Ok(words) = self.words(at, into.len()) else {
            return self.copy_out(at, into);
        };
        get_words(words, into);
        Ok(())
    }

    #[inline(always)]
    fn write(&self, at: Offset, from: &[u8]) -> Result {
        self.words(at, from.len())
            .map(|words| put_words(words, from))
    }

    fn fill(&self, at: Offset, len: u64, value: u64) -> Result {
        self.words(at, len as usize)
            .map(|words| words.iter().for_each(|word| word.store(value, Relaxed)))
    }

    #[inline]
    fn stream(&self, at: Offset, from: &[u8]) -> Result {
        self.lent
            .stream(at.0 as usize, from)
            .ok_or(Damage::Address.at(at))
    }

    fn stream_zeros(&self, at: Offset, len: u64) -> Result {
        static ZEROS: [u8; 4096] = [0; 4096];
        let mut starts = (0..len).step_by(ZEROS.len());
        starts.try_for_each(|done| {
            self.stream(at + done, &ZEROS[..ZEROS.len().min((len - done) as usize)])
        })
    }

    #[inline]
    fn flush(&self, _: Flush, at: Offset, len: u64) -> Result {
        self.lent
            .flush(at.0 as usize, len as usize)
            .ok_or(Damage::Address.at(at))
    }

    #[inline]
    fn drain(&self, _: Drain) {
        self.lent.fence();
    }

    #[inline]
    fn fence(&self, _: Fence) -> Result {
        self.lent.fence();
        Ok(())
    }

    #[inline]
    fn is_quick(&self) -> bool {
        true
    }

    #[inline]
    fn heal(&self, at: Offset, _len: u64) -> Result {
        let (word, bit) = self.backed_bit(at)?;
        (word.load(Acquire) & bit != 0)
            .then_some(())
            .ok_or(Error::Unbacked { at })
    }

    fn back(&self, at: Offset) -> Result {
        let (word, bit) = self.backed_bit(at)?;
        self.lent.back(at.0).map_err(|error| match error {
            Errno::NOSPC => Error::NoSpace,
            Errno::DQUOT => Error::OverQuota,
            _ => Error::Interrupted,
        })?;
        word.fetch_or(bit, Release);
        Ok(())
    }

    #[inline(always)]
    fn call_log(&self) -> Option<&dyn CallLog> {
        Some(self)
    }
}

impl<L: Lent> CallLog for Vault<L> {
    #[inline(always)]
    fn put(&self, at: usize, bytes: &[u8]) {
        let ring = &self.lent.shared()[abi::LOG_AT / 8..];
        put_words(&ring[at / 8..][..bytes.len() / 8], bytes);
    }

    #[inline(always)]
    fn publish(&self, end: u64, inodes: usize, frees: bool) {
        if frees {
            self.word(abi::HAS_FREED).store(1, Relaxed);
        }
        self.word(abi::LOG_END).store(end, Release);
        // A recall unmaps these words, so it comes wholly before this load or after that store.
        if self.word(abi::STATE).load(SeqCst) != abi::TAKEN_BACK
            || end <= self.word(abi::TAKEN_END).load(SeqCst)
        {
            L::with_progress(|progress| {
                progress.kept.set(progress.copied.get());
                progress
                    .has_named
                    .set(progress.has_named.get() || inodes > 1);
            });
        }
    }

    fn retire(&self, mark: u64, start: u64) {
        self.word(abi::LOG_FINISHED).store(mark, Release);
        self.word(abi::LOG_START).store(start, Release);
    }
}

/// The core's platform. What it would wake a thread for is done at the end of a call.
pub(crate) struct Caller<S> {
    pub(crate) is_woken: AtomicBool,
    system: PhantomData<fn() -> S>,
}

impl<S> Caller<S> {
    pub(crate) fn new() -> Self {
        Self {
            is_woken: AtomicBool::new(false),
            system: PhantomData,
        }
    }
}

impl<S: System> Process for Caller<S> {
    const KEEPS_WRITERS_APART: bool = true;
    type Watch = ();

    #[inline(always)]
    fn checksum(seed: u32, bytes: &[u8]) -> u32 {
        S::crc32c(seed, bytes)
    }

    #[inline]
    fn cpu_count(&self) -> usize {
        1
    }

    #[inline]
    fn current_cpu(&self) -> usize {
        0
    }

    #[inline]
    fn wake(&self) {
        self.is_woken.store(true, Relaxed);
    }
}
