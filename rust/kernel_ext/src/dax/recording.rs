// SPDX-License-Identifier: GPL-2.0

//! For tests: a trace of every store, flush and fence, from which the crash explorer works out
//! what a power cut could have left. It exists only with `--cfg recording`.
//!
//! `/sys/kernel/debug/dax_recording/trace` is a sequence of events in words of the machine's byte
//! order, and `length` is its size in bytes. An event is its kind (0 store, 1 stream, 2 flush,
//! 3 fence), the task, the offset and the length; a store or a stream goes on with the aligned
//! words that it touched. Only one device can be recorded at a time.

use super::arch::WORD;
use crate::prelude::*;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use kernel::debugfs::{BinaryWriter, Scope};
use kernel::{fs::file::Offset, uaccess::UserSliceWriter};

const CAPACITY_WORDS: usize = 1 << 19;
const FENCE: u64 = 3;

struct Trace {
    words: KVVec<AtomicU64>,
    /// Goes past the end of `words` once they overflow.
    used: AtomicUsize,
}

impl BinaryWriter for Trace {
    fn write_to_slice(&self, writer: &mut UserSliceWriter, offset: &mut Offset) -> Result<usize> {
        let words = self.words.get(..self.used.load(Ordering::SeqCst));
        let start = usize::try_from(*offset).ok().filter(|at| at % WORD == 0);
        let words = words.ok_or(EOVERFLOW)?.iter();
        let mut written = 0;
        for word in words
            .skip(start.ok_or(EINVAL)? / WORD)
            .take(writer.len() / WORD)
        {
            writer.write(&word.load(Ordering::Relaxed))?;
            written = WORD.wrapping_add(written);
        }
        *offset = offset.saturating_add(written as Offset);
        Ok(written)
    }
}

/// A trace and its files.
pub(super) struct Recording(Pin<KBox<Scope<Trace>>>);

impl Recording {
    pub(super) fn new() -> Result<Self> {
        let mut words = KVVec::with_capacity(CAPACITY_WORDS, GFP_KERNEL)?;
        while words.push_within_capacity(AtomicU64::new(0)).is_ok() {}
        let used = AtomicUsize::new(0);
        let files = Scope::dir(Trace { words, used }, c"dax_recording", |trace, dir| {
            dir.read_binary_file(c"trace", trace);
            dir.read_callback_file(c"length", &trace.used, &|used, f| {
                writeln!(f, "{}", used.load(Ordering::SeqCst).saturating_mul(WORD))
            });
        });
        Ok(Self(KBox::pin_init(files, GFP_KERNEL)?))
    }

    /// The task stands for the CPU: a move to another CPU is as good as a fence on the old one.
    pub(super) fn append(
        &self,
        kind: u64,
        at: u64,
        len: usize,
        data: impl ExactSizeIterator<Item = u64>,
    ) {
        let header = [kind, current!().pid() as u64, at, len as u64];
        let start = self
            .0
            .used
            .fetch_add(header.len().saturating_add(data.len()), Ordering::SeqCst);
        let room = self.0.words.iter().skip(start);
        for (word, slot) in Iterator::chain(header.into_iter(), data).zip(room) {
            slot.store(word, Ordering::Relaxed);
        }
    }

    pub(super) fn fence(&self) {
        self.append(FENCE, 0, 0, core::iter::empty());
    }
}
