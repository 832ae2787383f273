// SPDX-License-Identifier: GPL-2.0

//! Copies between the device and the buffers of a read or a write.
//!
//! They take no page fault, so they may run under any lock. A copy that meets an absent page is
//! short; the caller then drops its locks and has the page faulted in, or goes by way of a *stage*
//! in the kernel's memory, to and from which a copy may fault.

use super::access::{mapped_prefix, Change};
use super::device::{Dax, Fault};
use super::{arch::WORD, layout::PAGE};
use crate::{bindings, prelude::*};
use kernel::iov::{IovIterDest, IovIterSource};

const LINE: usize = 64;

/// Gives `work` an iterator over `stage`.
#[inline(always)]
fn iterate<R>(
    stage: &mut [u8],
    direction: u32,
    work: impl FnOnce(*mut bindings::iov_iter) -> R,
) -> R {
    let vector = bindings::kvec {
        iov_base: stage.as_mut_ptr().cast(),
        iov_len: stage.len(),
    };
    let mut iter = bindings::iov_iter::default();
    // SAFETY: The vector names `stage`, and both outlive the iterator.
    unsafe { bindings::iov_iter_kvec(&mut iter, direction, &vector, 1, stage.len()) };
    work(&mut iter)
}

/// The buffers of a write.
///
/// # Invariants
///
/// `iter` had `total` bytes when this value was made.
pub struct Source<'a> {
    iter: &'a mut IovIterSource<'a>,
    total: usize,
}

impl<'a> Source<'a> {
    pub(crate) fn new(iter: &'a mut IovIterSource<'a>) -> Self {
        let total = iter.len();
        Self { iter, total }
    }

    /// The bytes that are still to be copied.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.iter.len()
    }

    #[inline]
    fn taken(&self) -> usize {
        self.total.wrapping_sub(self.remaining())
    }

    /// Takes back what was copied beyond the first `kept` bytes.
    #[inline]
    pub fn rewind_to(&mut self, kept: usize) {
        let excess = self.taken().saturating_sub(kept);
        if excess != 0 {
            // SAFETY: By the invariant at least `excess` bytes have been consumed.
            unsafe { self.iter.revert(excess) };
        }
    }

    /// Faults in the next `len` bytes, and returns how many come before the first bad address.
    pub fn fault_in(&mut self, len: usize) -> usize {
        // SAFETY: The iterator is valid.
        let missing = unsafe { bindings::fault_in_iov_iter_readable(self.iter.as_raw(), len) };
        len.saturating_sub(missing)
    }

    /// Copies up to `len` bytes to a stage, has `write` take from that, and returns its count.
    pub fn staged(
        &mut self,
        len: usize,
        write: impl FnOnce(&mut Source<'_>) -> Result<usize>,
    ) -> Result<usize> {
        let (mut stage, before) = (KVec::from_elem(0, len, GFP_KERNEL)?, self.taken());
        let copied = self.iter.copy_from_iter(&mut stage);
        let stage = stage.get_mut(..copied).filter(|_| copied != 0);
        let written = iterate(stage.ok_or(EFAULT)?, bindings::ITER_SOURCE, |iter| {
            // SAFETY: The iterator is a source, and is ours alone during the call.
            write(&mut Source::new(unsafe { IovIterSource::from_raw(iter) }))
        });
        self.rewind_to(before.saturating_add(written.unwrap_or(0)));
        written
    }
}

/// The buffers of a read.
pub struct Destination<'a>(pub(crate) &'a mut IovIterDest<'a>);

impl Destination<'_> {
    /// The bytes that there is still room for.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.0.len()
    }

    /// Appends up to `len` zeros, and returns how many.
    pub fn zeros(&mut self, len: usize) -> usize {
        // SAFETY: The iterator is valid.
        unsafe { bindings::kext_iov_iter_zero(len, self.0.as_raw()) }
    }

    /// Faults in the next `len` bytes, and returns how many come before the first bad address.
    pub fn fault_in(&mut self, len: usize) -> usize {
        // SAFETY: The iterator is valid.
        let missing = unsafe { bindings::fault_in_iov_iter_writeable(self.0.as_raw(), len) };
        len.saturating_sub(missing)
    }

    /// Has `read` fill a stage of `len` bytes, appends what it gave, and returns how many that were.
    pub fn staged(
        &mut self,
        len: usize,
        read: impl FnOnce(&mut Destination<'_>) -> Result<usize>,
    ) -> Result<usize> {
        let mut stage = KVec::from_elem(0, len, GFP_KERNEL)?;
        let filled = iterate(&mut stage, bindings::ITER_DEST, |iter| {
            // SAFETY: The iterator is a destination, and is ours alone during the call.
            read(&mut Destination(unsafe { IovIterDest::from_raw(iter) }))
        })?;
        match self.0.copy_to_iter(stage.get(..filled).ok_or(EINVAL)?) {
            0 if filled != 0 => Err(EFAULT),
            copied => Ok(copied),
        }
    }
}

impl Dax {
    /// How many of `len` bytes from `at` come before a bad page. Fails if none does.
    #[inline(always)]
    fn sound_prefix(&self, at: u64, len: usize) -> Result<usize, Fault> {
        match self.first_bad_page(at, len as u64) {
            None => Ok(len),
            Some(bad) if bad > at => Ok(bad.wrapping_sub(at) as usize),
            Some(_) => Err(Fault::Poison(at)),
        }
    }

    /// Copies up to `len` bytes in past the cache, and returns how many. It stops before a bad
    /// page, and fails if it starts in one.
    #[inline(always)]
    pub fn copy_in(&self, at: u64, len: usize, from: &mut Source<'_>) -> Result<usize, Fault> {
        let len = self.sound_prefix(at, len)?;
        // SAFETY: The iterator is valid.
        let one_user_buffer = unsafe { bindings::kext_iter_is_ubuf(from.iter.as_raw()) };
        // Only then does the kernel's copy survive an unmapped page. Finding out costs a load from
        // the device, which a copy of whole words would not make.
        let survives = one_user_buffer && (at as usize | len | from.remaining()) % WORD == 0;
        let copied = self.change(Change::Stream, at, len, |to, _, len| {
            // SAFETY: This is a piece, and is mapped unless the copy survives that. The iterator
            // is valid.
            unsafe {
                let len = if survives {
                    len
                } else {
                    mapped_prefix(to, len)
                };
                bindings::kext_copy_from_iter_flushcache(to.cast(), len, from.iter.as_raw())
            }
        })?;
        match copied {
            _ if copied == len => {}
            // Either end can stop a copy. If this page can be read, it was the buffer.
            0 => _ = self.load(at & !(WORD - 1) as u64)?,
            _ => self.flush_edge(at.wrapping_add(copied as u64))?,
        }
        Ok(copied)
    }

    /// Copies up to `len` bytes out, and returns how many. It stops before poison, and fails if
    /// it starts at poison.
    #[inline(always)]
    pub fn copy_out(&self, at: u64, len: usize, to: &mut Destination<'_>) -> Result<usize, Fault> {
        let len = self.sound_prefix(at, len)?;
        let copied = self.access(at, len, |from, _, len| {
            // SAFETY: The piece is mapped, the copy survives poison, and the iterator is valid.
            unsafe { bindings::kext_copy_mc_to_iter(from.cast(), len, to.0.as_raw()) }
        })?;
        if copied == 0 && len != 0 {
            // Either end can stop a copy, and it may stop a little early. If the rest of this
            // page can be read, it was the buffer.
            self.read_rest_of_page(at)?;
        }
        Ok(copied)
    }

    /// The kernel writes back the edge of the copy that was asked for, not that of a short one.
    #[cold]
    fn flush_edge(&self, end: u64) -> Result<(), Fault> {
        self.flush(end.wrapping_sub(1), 1)
    }

    #[cold]
    fn read_rest_of_page(&self, at: u64) -> Result<(), Fault> {
        let mut lines = (at & !(LINE - 1) as u64..=at | (PAGE - 1)).step_by(LINE);
        lines.try_for_each(|line| self.load(line).map(drop))
    }
}
