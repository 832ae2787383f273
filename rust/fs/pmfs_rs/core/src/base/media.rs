// SPDX-License-Identifier: GPL-2.0

//! The device as the core sees it: DAX memory, an image file or a simulator.

use core::convert::Infallible;

use super::barriers::{Drain, Fence, Flush};
use super::error::{Error, Result};
use super::numbers::Offset;

/// Byte-addressable storage behind a volatile cache.
///
/// Every method checks its bounds: an offset past the end gives [`Damage::Address`], and memory
/// that cannot be read gives [`Error::Io`]. A cached store may become durable at any time, but
/// is sure to be only after a [`flush`](Self::flush) and then a [`fence`](Self::fence).
///
/// [`Damage::Address`]: crate::Damage::Address
/// [`Error::Io`]: crate::Error::Io
pub trait Media: Send + Sync {
    /// The size of the device in bytes.
    fn size(&self) -> u64;

    /// Loads an aligned little-endian word, atomically and with acquire ordering.
    fn load(&self, at: Offset) -> Result<u64>;

    /// Stores an aligned little-endian word through the cache, atomically and with release
    /// ordering. A power cut leaves the old word or the new one.
    fn store(&self, at: Offset, value: u64) -> Result;

    /// Copies out of the device. For metadata, the offset and the length are multiples of 8.
    fn read(&self, at: Offset, into: &mut [u8]) -> Result;

    /// Copies metadata in through the cache. The offset and the length are multiples of 8.
    fn write(&self, at: Offset, from: &[u8]) -> Result;

    /// Stores `word` all over a range, through the cache. The offset and the length are multiples of 8.
    fn fill(&self, at: Offset, len: u64, word: u64) -> Result {
        let sector = [word.to_le_bytes(); 64];
        let mut starts = (at.0..(at + len).0)
            .step_by(size_of_val(&sector))
            .map(Offset);
        starts.try_for_each(|start| {
            let (bytes, left) = (sector.as_flattened(), (at + len).since(start) as usize);
            self.write(start, bytes.get(..left).unwrap_or(bytes))
        })
    }

    /// [`fill`](Self::fill) with zeros.
    fn clear(&self, at: Offset, len: u64) -> Result {
        self.fill(at, len, 0)
    }

    /// Copies file data in past the cache, at any alignment. It needs no flush, but a
    /// [`drain`](Self::drain) on the same CPU.
    fn stream(&self, at: Offset, from: &[u8]) -> Result;

    /// Like [`stream`](Self::stream), with zeros.
    fn stream_zeros(&self, at: Offset, len: u64) -> Result;

    /// Starts writing back the cache lines of a range, whichever CPU stored to them.
    fn flush(&self, name: Flush, at: Offset, len: u64) -> Result;

    /// Waits for this CPU's streamed stores and flushes. They are durable no later than the next
    /// [`fence`](Self::fence) on any CPU.
    fn drain(&self, name: Drain);

    /// An ordering point: all that this CPU has flushed or streamed is durable on return.
    fn fence(&self, name: Fence) -> Result;

    /// Makes durable all that any CPU has drained, and all that has been fenced.
    fn settle(&self) -> Result {
        self.fence(Fence::Settle)
    }

    /// Like [`settle`](Self::settle), for a timer: it may do nothing if nothing was drained.
    fn settle_if_written(&self) -> Result {
        self.settle()
    }

    /// Whether each [`fence`](Self::fence) does all that [`settle`](Self::settle) would.
    fn fence_settles(&self) -> bool {
        true
    }

    /// Whether no store, flush or fence ever sleeps, so that a small batch takes microseconds, and
    /// what a [`drain`](Self::drain) has waited for is durable at once.
    fn is_quick(&self) -> bool {
        false
    }

    /// Comes at the start of each call that may sleep, with no lock held. A device that can move
    /// or go bad looks for that here.
    #[inline(always)]
    fn refresh(&self) {}

    /// Clears known poison from pages that have just been allocated. Their contents may change.
    /// An [`Error::Io`](crate::Error::Io) names the first page that stays bad. A coffer's
    /// vault gives [`Error::Unbacked`] for pages that lie in a hole.
    fn heal(&self, _at: Offset, _len: u64) -> Result {
        Ok(())
    }

    /// Durably gives a vault the zeroed chunk at `at`. The caller holds no lock that guards free space
    /// or an inode.
    fn back(&self, _at: Offset) -> Result {
        Err(Error::NoSpace)
    }

    /// A cheaper way to read metadata for the length of one call, if there is one.
    #[inline(always)]
    fn window(&self) -> Option<impl Window>
    where
        Self: Sized,
    {
        None::<Infallible>
    }

    /// Where a borrower of a coffer logs its calls.
    #[inline(always)]
    fn call_log(&self) -> Option<&dyn CallLog> {
        None
    }
}

/// Reads what [`Media`] would, or gives up, for any reason. The caller then asks that.
pub trait Window {
    /// Whether the device would still give this one. Ask after any wait.
    #[inline(always)]
    fn is_current(&self) -> bool {
        true
    }

    /// See [`Media::load`].
    fn word(&self, at: Offset) -> Option<u64>;

    /// See [`Media::read`].
    fn block<const BYTES: usize>(&self, at: Offset, into: &mut [u8; BYTES]) -> Option<()>;
}

impl Window for Infallible {
    fn word(&self, _: Offset) -> Option<u64> {
        match *self {}
    }

    fn block<const BYTES: usize>(&self, _: Offset, _: &mut [u8; BYTES]) -> Option<()> {
        match *self {}
    }
}

/// For a device whose own methods are as cheap as any, and have no effect when they fail.
impl<M: Media> Window for &M {
    #[inline(always)]
    fn word(&self, at: Offset) -> Option<u64> {
        M::load(self, at).ok()
    }

    #[inline(always)]
    fn block<const BYTES: usize>(&self, at: Offset, into: &mut [u8; BYTES]) -> Option<()> {
        M::read(self, at, into).ok()
    }
}

/// A ring in memory that outlives the process which writes it. See [`call_log`](crate::format::call_log).
/// One thread at a time calls these.
pub trait CallLog {
    /// Stores whole words from the byte `at` of the ring, which they do not pass the end of.
    fn put(&self, at: usize, bytes: &[u8]);

    /// Stores the ring's end, after the notes of a transaction that has changed so many `inodes`, and that
    /// `frees` space or not.
    fn publish(&self, end: u64, inodes: usize, frees: bool);

    /// Stores the commit mark of a batch that has run to its end, and after that the ring's `start`.
    fn retire(&self, mark: u64, start: u64);
}

impl<M: Media + ?Sized> Media for &M {
    fn size(&self) -> u64 {
        (**self).size()
    }

    fn load(&self, at: Offset) -> Result<u64> {
        (**self).load(at)
    }

    fn store(&self, at: Offset, value: u64) -> Result {
        (**self).store(at, value)
    }

    fn read(&self, at: Offset, into: &mut [u8]) -> Result {
        (**self).read(at, into)
    }

    fn write(&self, at: Offset, from: &[u8]) -> Result {
        (**self).write(at, from)
    }

    fn fill(&self, at: Offset, len: u64, word: u64) -> Result {
        (**self).fill(at, len, word)
    }

    fn clear(&self, at: Offset, len: u64) -> Result {
        (**self).clear(at, len)
    }

    fn stream(&self, at: Offset, from: &[u8]) -> Result {
        (**self).stream(at, from)
    }

    fn stream_zeros(&self, at: Offset, len: u64) -> Result {
        (**self).stream_zeros(at, len)
    }

    fn flush(&self, name: Flush, at: Offset, len: u64) -> Result {
        (**self).flush(name, at, len)
    }

    fn drain(&self, name: Drain) {
        (**self).drain(name)
    }

    fn fence(&self, name: Fence) -> Result {
        (**self).fence(name)
    }

    fn settle(&self) -> Result {
        (**self).settle()
    }

    fn settle_if_written(&self) -> Result {
        (**self).settle_if_written()
    }

    fn fence_settles(&self) -> bool {
        (**self).fence_settles()
    }

    fn is_quick(&self) -> bool {
        (**self).is_quick()
    }

    fn refresh(&self) {
        (**self).refresh();
    }

    fn heal(&self, at: Offset, len: u64) -> Result {
        (**self).heal(at, len)
    }

    fn back(&self, at: Offset) -> Result {
        (**self).back(at)
    }

    fn call_log(&self) -> Option<&dyn CallLog> {
        (**self).call_log()
    }
}

/// Where a write takes its bytes from. It runs under the file's lock and must not fault.
pub trait Source<M> {
    /// Streams up to `len` further bytes to `at`, and returns how many.
    fn copy_to(&mut self, media: &M, at: Offset, len: usize) -> Result<usize>;

    /// Whether the write may wait for a batch. If not, it stops where it would have to.
    fn may_wait(&self) -> bool {
        true
    }
}

/// Where a read puts its bytes. It runs under the file's lock and must not fault.
pub trait Sink<M> {
    /// Takes up to `len` bytes from `at`, and returns how many.
    fn copy_from(&mut self, media: &M, at: Offset, len: usize) -> Result<usize>;

    /// Takes up to `len` zeros, and returns how many.
    fn zeros(&mut self, len: usize) -> Result<usize>;
}

impl<M: Media> Source<M> for &[u8] {
    fn copy_to(&mut self, media: &M, at: Offset, len: usize) -> Result<usize> {
        let (now, later) = self.split_at(len.min(self.len()));
        media.stream(at, now)?;
        *self = later;
        Ok(now.len())
    }
}

impl<M: Media> Sink<M> for &mut [u8] {
    fn copy_from(&mut self, media: &M, at: Offset, len: usize) -> Result<usize> {
        let len = len.min(self.len());
        let (now, later) = core::mem::take(self).split_at_mut(len);
        *self = later;
        media.read(at, now).map(|()| len).map_err(Error::in_data)
    }

    fn zeros(&mut self, len: usize) -> Result<usize> {
        let len = len.min(self.len());
        let (now, later) = core::mem::take(self).split_at_mut(len);
        *self = later;
        now.fill(0);
        Ok(len)
    }
}
