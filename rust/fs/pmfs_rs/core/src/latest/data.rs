// SPDX-License-Identifier: GPL-2.0

//! The data of files. Both views share it, so an overwrite needs no transaction.

use core::sync::atomic::{AtomicBool, Ordering};

use super::edit::Edit;
use super::inode::Appended;
use super::view::Latest;
use crate::base::{bytes_in, Drain, Error, Media, Offset, Platform, Result, Run, Source};

/// Stores past the cache. The writer drains them before a batch can link their pages.
///
/// Where that does not make them durable, the next receipt must come after a flush of the device. Only
/// appends spare it that, since it can vouch for them with a checksum.
pub(crate) struct FileData<'a, M>(&'a M, &'a AtomicBool);

impl<'a, M: Media> FileData<'a, M> {
    #[inline(always)]
    pub(crate) fn of<P: Platform>(latest: &'a Latest<M, P>) -> Self {
        Self(latest.device.media(), &latest.has_loose_data)
    }

    /// Takes up to `len` bytes from `source`, and returns how many.
    #[inline(always)]
    pub(crate) fn copy_in(
        &self,
        at: Offset,
        len: usize,
        source: &mut impl Source<M>,
    ) -> Result<usize> {
        Ok(source.copy_to(self.0, at, len)?.min(len))
    }

    /// Copies `len` bytes from the start of a cell or a page.
    #[inline(never)]
    pub(super) fn copy_within(&self, from: Offset, to: Offset, len: u64) -> Result {
        const AT_ONCE: usize = 256;
        let mut buffer = [0; AT_ONCE];
        for done in (0..len).step_by(AT_ONCE) {
            let part = (len.wrapping_sub(done) as usize).min(AT_ONCE);
            let words = buffer
                .get_mut(..part.next_multiple_of(8))
                .unwrap_or_default();
            self.0.read(from + done, words).map_err(Error::in_data)?;
            let bytes = words.get(..part).unwrap_or_default();
            self.0.stream(to + done, bytes).map_err(Error::in_data)?;
        }
        Ok(())
    }

    pub(super) fn put_word(&self, at: Offset, word: u64) -> Result {
        self.0
            .stream(at, &word.to_le_bytes())
            .map_err(Error::in_data)
    }

    #[inline(always)]
    pub(crate) fn zero(&self, at: Offset, len: u64) -> Result {
        self.0.stream_zeros(at, len).map_err(Error::in_data)
    }

    #[inline(always)]
    pub(crate) fn drain(&self, name: Drain) {
        self.0.drain(name);
        if !self.0.is_quick() {
            self.1.store(true, Ordering::SeqCst);
        }
    }

    /// [`drain`](Self::drain), for `len` bytes at `at` that follow the last of the file and are all that
    /// was stored.
    #[inline(always)]
    pub(crate) fn drain_append<P: Platform>(
        &self,
        name: Drain,
        edit: &mut Edit<'_, P>,
        (at, len): (Offset, usize),
    ) {
        self.0.drain(name);
        if !self.0.is_quick() {
            let len = u32::try_from(len).unwrap_or(u32::MAX);
            edit.pending.appended.add(Appended { at, len });
        }
    }

    /// Zeroes and drains whole pages.
    pub(crate) fn zero_new(&self, run: Run) -> Result {
        self.zero(run.page.start(), bytes_in(run.count))?;
        self.drain(Drain::NewZeros);
        Ok(())
    }
}
