// SPDX-License-Identifier: GPL-2.0

//! The data of regular files.
//!
//! The core copies under the file's lock, which a page fault needs too. So a copy never faults:
//! it stops short, and the buffer is faulted in before the next step.

use core::ops::Range;

use kernel::prelude::*;
use kernel_ext::dax::{Destination, Fault, Source, HUGE_PAGE};
use kernel_ext::fs::{Allocation, FileOps, Timestamp};
use kernel_ext::task;
use pmfs_core::format::layout::PAGE;

use crate::attr::time;
use crate::device::Device;
use crate::health::Checked;
use crate::mount::Pmfs;
use crate::Inode;

/// The most that one call of the core moves. This bounds how long others wait for the file.
const STEP: u64 = 4 * HUGE_PAGE;

/// From this size on, a write faults its buffer in first: a short copy would break up a 2 MiB run.
const LARGE_WRITE: usize = 128 << 10;

/// The bytes of the step at `position`. Steps end on multiples, so none splits a 2 MiB run.
#[inline]
pub(crate) fn step(position: u64, left: usize) -> usize {
    left.min((STEP - position % STEP) as usize)
}

/// Whether a write that ends at `end` is likely to need new pages.
fn may_allocate(inode: &Inode, end: u64) -> bool {
    end > inode.size() || inode.node().pages() < inode.size() / PAGE
}

/// Why a copy stopped short.
#[derive(Clone, Copy)]
enum Stop {
    /// The buffer has to be faulted in, or a bad page comes next.
    Buffer,
    Device(Fault),
}

/// The buffers of a read or a write. The core sees every failure of theirs as a short copy.
struct Transfer<'a, B> {
    buffers: &'a mut B,
    stop: Option<Stop>,
}

impl<B> Transfer<'_, B> {
    #[inline(always)]
    fn note(&mut self, wanted: usize, outcome: Result<usize, Fault>) -> pmfs_core::Result<usize> {
        if outcome != Ok(wanted) {
            self.stop = Some(outcome.map_or_else(Stop::Device, |_| Stop::Buffer));
        }
        Ok(outcome.unwrap_or(0))
    }
}

impl pmfs_core::Sink<Device> for Transfer<'_, Destination<'_>> {
    #[inline]
    fn copy_from(&mut self, device: &Device, at: u64, len: usize) -> pmfs_core::Result<usize> {
        let outcome = device.dax.copy_out(at, len, self.buffers);
        self.note(len, outcome)
    }

    fn zeros(&mut self, len: usize) -> pmfs_core::Result<usize> {
        let outcome = Ok(self.buffers.zeros(len));
        self.note(len, outcome)
    }
}

impl pmfs_core::Source<Device> for Transfer<'_, Source<'_>> {
    #[inline]
    fn copy_to(&mut self, device: &Device, at: u64, len: usize) -> pmfs_core::Result<usize> {
        let outcome = device.copy_in(at, len, self.buffers);
        self.note(len, outcome)
    }
}

/// Moves up to `wanted` bytes in steps. `copy` does the step at a position, and `fault_in`
/// readies so many more bytes of the buffers. A failure after some progress gives a short count.
#[inline(always)]
fn transfer<B>(
    inode: &Inode,
    (start, mut wanted): (u64, usize),
    buffers: &mut B,
    copy: impl Fn(u64, usize, &mut Transfer<'_, B>) -> pmfs_core::Result<usize>,
    fault_in: impl Fn(&mut B, usize) -> usize,
) -> Result<usize> {
    let mut done = 0;
    let mut run = || {
        while done < wanted {
            let position = start.wrapping_add(done as u64);
            let (len, stop) = (step(position, wanted - done), None);
            let mut transfer = Transfer { buffers, stop };
            let copied = copy(position, len, &mut transfer).checked(inode)?;
            done += copied;
            match transfer.stop {
                _ if done == wanted => break,
                // The file has just been truncated.
                None if copied == 0 => break,
                None => {}
                Some(Stop::Buffer) => match fault_in(buffers, len - copied) {
                    0 => return Err(EFAULT),
                    // A copy that runs into a bad address may not take the bytes just before it.
                    present if present < len - copied => wanted = done + present,
                    _ => {}
                },
                Some(Stop::Device(fault)) => {
                    return Err(inode.fs().fail_data(inode, position + copied as u64, fault));
                }
            }
            task::may_continue().then_some(()).ok_or(EINTR)?;
        }
        Ok(())
    };
    match run() {
        Err(error) if done == 0 => Err(error),
        _ => Ok(done),
    }
}

impl FileOps for Pmfs {
    #[inline]
    fn may_open(&self) -> Result {
        self.health.readable()
    }

    #[inline]
    fn read(inode: &Inode, position: u64, to: &mut Destination<'_>) -> Result<usize> {
        let fs = inode.fs();
        fs.health.readable()?;
        let wanted = to
            .remaining()
            .min(inode.size().saturating_sub(position) as usize);
        transfer(
            inode,
            (position, wanted),
            to,
            |position, len, sink| fs.volume.read(inode.node(), position, len, sink),
            Destination::fault_in,
        )
    }

    #[inline]
    fn write(
        inode: &Inode,
        position: u64,
        from: &mut Source<'_>,
        now: Option<Timestamp>,
    ) -> Result<usize> {
        let fs = inode.fs();
        fs.health.writable()?;
        transfer(
            inode,
            (position, from.remaining()),
            from,
            |at, len, source| {
                if len >= LARGE_WRITE && may_allocate(inode, at + len as u64) {
                    // A bad buffer makes the copy short, and is dealt with then.
                    source.buffers.fault_in(len);
                }
                let written = fs
                    .volume
                    .write(inode.node(), at, len, source, now.map(time))?;
                if written < len {
                    // The core may have copied more than it could keep.
                    source.buffers.rewind_to((at - position) as usize + written);
                }
                Ok(written)
            },
            Source::fault_in,
        )
    }

    #[inline]
    fn commit(inode: &Inode, data_only: bool) -> Result {
        let fs = inode.fs();
        fs.health.readable()?;
        match fs.volume.fsync(inode.node(), data_only).checked(inode)? {
            true => Ok(()),
            false => fs.volume.media().settle().checked(inode),
        }
    }

    fn allocate(inode: &Inode, what: Allocation, range: Range<u64>, now: Timestamp) -> Result {
        let (fs, file) = (inode.fs(), inode.node());
        fs.health.writable()?;
        let (start, len, now) = (range.start, range.end - range.start, time(now));
        match what {
            Allocation::Fill { keep_size } => fs.volume.allocate(file, start, len, keep_size, now),
            Allocation::Zero { keep_size } => {
                fs.volume.zero_range(file, start, len, keep_size, now)
            }
            Allocation::Punch => fs.volume.punch(file, start, len, now),
        }
        .checked(inode)
    }
}
