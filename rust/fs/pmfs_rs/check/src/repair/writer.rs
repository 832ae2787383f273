// SPDX-License-Identifier: GPL-2.0

//! Stores that are flushed at once, and so are durable at the next fence.

use pmfs_core::format::entry::{CONSISTENT, LATEST};
use pmfs_core::format::layout::LINE;
use pmfs_core::format::word::Salt;
use pmfs_core::{Media, Result};

pub(super) struct Writer<'a, M> {
    media: &'a M,
    salt: Salt,
}

impl<M> Clone for Writer<'_, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M> Copy for Writer<'_, M> {}

impl<'a, M: Media> Writer<'a, M> {
    pub(super) fn new(media: &'a M, salt: Salt) -> Self {
        Self { media, salt }
    }

    pub(super) fn word(self, at: u64, word: u64) -> Result {
        if self.media.load(at) == Ok(word) {
            return Ok(());
        }
        self.media.store(at, word)?;
        self.media.flush(at, 8)
    }

    pub(super) fn seal(self, at: u64, value: u64) -> Result {
        self.word(at, self.salt.seal(at, value))
    }

    /// Makes `next`, or nothing if it is 0, follow the list member at `member`.
    pub(super) fn link(self, member: u64, next: u64) -> Result {
        self.word(member + LATEST, 0)?;
        self.seal(member + CONSISTENT, next / LINE)
    }

    pub(super) fn bytes(self, at: u64, bytes: &[u8]) -> Result {
        self.media.write(at, bytes)?;
        self.media.flush(at, bytes.len() as u64)
    }

    /// Zeroes whole sectors, whether or not they can be read.
    pub(super) fn wipe(self, at: u64, len: u64) -> Result {
        self.media.heal(at, len)?;
        self.media.clear(at, len)?;
        self.media.flush(at, len)
    }

    pub(super) fn fence(self) -> Result {
        self.media.fence()
    }
}
