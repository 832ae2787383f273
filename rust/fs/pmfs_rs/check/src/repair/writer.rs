// SPDX-License-Identifier: GPL-2.0

//! Stores that are flushed at once, and so are durable at the next fence.

use pmfs_core::format::entry::{CONSISTENT, LATEST};
use pmfs_core::format::word::Salt;
use pmfs_core::{Fence, Flush, Media, Offset, Result};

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

    pub(super) fn word(self, at: Offset, word: u64) -> Result {
        if self.media.load(at) == Ok(word) {
            return Ok(());
        }
        self.media.store(at, word)?;
        self.media.flush(Flush::Outside, at, 8)
    }

    pub(super) fn seal(self, at: Offset, value: u64) -> Result {
        self.word(at, self.salt.seal(at, value))
    }

    /// Makes `next`, which may be none, follow the list member at `member`.
    pub(super) fn link(self, member: Offset, next: Offset) -> Result {
        self.word(member + LATEST, 0)?;
        self.seal(member + CONSISTENT, next.line())
    }

    pub(super) fn bytes(self, at: Offset, bytes: &[u8]) -> Result {
        self.media.write(at, bytes)?;
        self.media.flush(Flush::Outside, at, bytes.len() as u64)
    }

    /// Zeroes whole sectors, whether or not they can be read.
    pub(super) fn wipe(self, at: Offset, len: u64) -> Result {
        self.media.heal(at, len)?;
        self.media.clear(at, len)?;
        self.media.flush(Flush::Outside, at, len)
    }

    pub(super) fn fence(self) -> Result {
        self.media.fence(Fence::Outside)
    }
}
