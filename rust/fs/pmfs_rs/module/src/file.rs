// SPDX-License-Identifier: GPL-2.0

//! The data of regular files.
//!
//! The core copies under the file's lock, which a page fault needs too. So a copy never faults:
//! it stops short, and the buffer is faulted in before the next step. If that does not help, as
//! when memory is short or a stack must grow, the rest goes by way of a stage, a page at a time.

use core::ops::Range;

use kernel::prelude::*;
use kernel_ext::dax::{Destination, Fault, Source, HUGE_PAGE};
use kernel_ext::fs::{Allocation, FileOps, Timestamp, Write};
use kernel_ext::task;
use pmfs_core::format::layout::PAGE;
use pmfs_core::{Offset, Shift};

use crate::attr::time;
use crate::device::Device;
use crate::health::Checked;
use crate::mount::Pmfs;
use crate::node::{member, reach, Access};
use crate::{Handle, Inode, Volume};

/// The most that one call of the core moves. This bounds how long others wait for the file.
const STEP: u64 = 4 * HUGE_PAGE;

/// From this size on, a write faults its buffer in first: a short copy would break up a 2 MiB run.
const LARGE_WRITE: usize = 128 << 10;

/// The bytes of the step at `position`. Steps end on multiples, so none splits a 2 MiB run.
#[inline]
pub(crate) fn step(position: u64, left: usize) -> usize {
    left.min(STEP.wrapping_sub(position % STEP) as usize)
}

/// Whether a write that ends at `end` is likely to need new pages.
fn may_allocate(inode: &Inode, file: &Handle, end: u64) -> bool {
    end > inode.size() || file.pages() < inode.size() / PAGE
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
    may_wait: bool,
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
    fn copy_from(
        &mut self,
        device: &Device,
        Offset(at): Offset,
        len: usize,
    ) -> pmfs_core::Result<usize> {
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
    fn copy_to(
        &mut self,
        device: &Device,
        Offset(at): Offset,
        len: usize,
    ) -> pmfs_core::Result<usize> {
        let outcome = device.copy_in(at, len, self.buffers);
        self.note(len, outcome)
    }

    #[inline]
    fn may_wait(&self) -> bool {
        self.may_wait
    }
}

/// How far a transfer got.
struct Moved {
    bytes: usize,
    /// The buffers could not be kept in memory for the rest.
    needs_stage: bool,
}

/// A failure after some progress gives a short count.
#[inline(always)]
fn partly(done: usize, outcome: Result) -> Result<usize> {
    match outcome {
        Err(error) if done == 0 => Err(error),
        _ => Ok(done),
    }
}

/// Moves up to `wanted` bytes in steps. `copy` does the step at a position, and `fault_in`
/// readies so many more bytes of the buffers.
#[inline(always)]
fn transfer<B>(
    inode: &Inode,
    (start, wanted): (u64, usize),
    (buffers, may_wait): (&mut B, bool),
    copy: impl Fn(u64, usize, &mut Transfer<'_, B>) -> pmfs_core::Result<usize>,
    fault_in: impl Fn(&mut B, usize) -> usize,
) -> Result<Moved> {
    let (mut done, mut faulted_in, mut needs_stage) = (0, 0, false);
    let mut run = || {
        while done < wanted && !needs_stage {
            let position = start.wrapping_add(done as u64);
            let (len, stop) = (step(position, wanted.wrapping_sub(done)), None);
            let mut transfer = Transfer {
                buffers,
                stop,
                may_wait,
            };
            let copied = copy(position, len, &mut transfer).checked(inode)?;
            done = done.wrapping_add(copied);
            match transfer.stop {
                _ if done == wanted => break,
                // The file has just been truncated.
                None if copied == 0 => break,
                None => {}
                Some(Stop::Buffer) if done < faulted_in => needs_stage = true,
                Some(Stop::Buffer) => {
                    faulted_in = done.wrapping_add(fault_in(buffers, len.saturating_sub(copied)));
                    needs_stage = faulted_in == done;
                }
                Some(Stop::Device(fault)) => {
                    let position = position.wrapping_add(copied as u64);
                    return Err(inode.fs().fail_data(inode, position, fault));
                }
            }
            task::may_continue().then_some(()).ok_or(EINTR)?;
        }
        Ok(())
    };
    let outcome = run();
    partly(done, outcome).map(|bytes| Moved { bytes, needs_stage })
}

/// Goes on with a transfer that has moved `done` bytes. `stage` moves so many at a position.
#[cold]
#[inline(never)]
fn by_stages(
    (start, wanted): (u64, usize),
    mut done: usize,
    mut stage: impl FnMut(u64, usize) -> Result<usize>,
) -> Result<usize> {
    let mut run = || {
        while done < wanted {
            task::may_continue().then_some(()).ok_or(EINTR)?;
            let position = start.wrapping_add(done as u64);
            let in_page = PAGE.wrapping_sub(position % PAGE) as usize;
            match stage(position, wanted.wrapping_sub(done).min(in_page))? {
                // A stage is always in memory, so this is the device's doing.
                0 => return Err(EIO),
                bytes => done = done.wrapping_add(bytes),
            }
        }
        Ok(())
    };
    let outcome = run();
    partly(done, outcome)
}

#[inline(always)]
fn read_directly(
    inode: &Inode,
    (volume, file): (&Volume, &Handle),
    range: (u64, usize),
    to: &mut Destination<'_>,
) -> Result<Moved> {
    transfer(
        inode,
        range,
        (to, true),
        |position, len, sink| volume.read(file, position, len, sink),
        Destination::fault_in,
    )
}

#[inline(always)]
fn write_directly(
    inode: &Inode,
    (volume, file): (&Volume, &Handle),
    position: u64,
    from: &mut Source<'_>,
    how: Write,
) -> Result<Moved> {
    let now = how.now.map(time);
    transfer(
        inode,
        (position, from.remaining()),
        (from, how.may_wait),
        |at, len, source| {
            if len >= LARGE_WRITE && may_allocate(inode, file, at.wrapping_add(len as u64)) {
                // A bad buffer makes the copy short, and is dealt with then.
                source.buffers.fault_in(len);
            }
            let now = now.filter(|_| at == position);
            let written = volume.write(file, at, len, source, now)?;
            if written < len {
                // The core may have copied more than it could keep.
                let before = at.wrapping_sub(position) as usize;
                source.buffers.rewind_to(before.wrapping_add(written));
            }
            Ok(written)
        },
        Source::fault_in,
    )
}

impl FileOps for Pmfs {
    #[inline]
    fn may_open(&self) -> Result {
        self.volume.check_readable().checked_for(self)
    }

    #[inline]
    fn read(inode: &Inode, position: u64, to: &mut Destination<'_>) -> Result<usize> {
        // A read at the end of the file never reaches the core.
        inode.fs().may_open()?;
        let mut visit = None;
        let file = reach(inode, Access::Read, &mut visit)?;
        let left = inode.size().saturating_sub(position) as usize;
        let range = (position, to.remaining().min(left));
        let moved = read_directly(inode, file, range, to)?;
        if !moved.needs_stage {
            return Ok(moved.bytes);
        }
        by_stages(range, moved.bytes, |at, len| {
            to.staged(len, |stage| {
                Ok(read_directly(inode, file, (at, len), stage)?.bytes)
            })
        })
    }

    #[inline]
    fn write(inode: &Inode, position: u64, from: &mut Source<'_>, how: Write) -> Result<usize> {
        let (range, mut visit) = ((position, from.remaining()), None);
        let file = reach(inode, Access::Change, &mut visit)?;
        let moved = write_directly(inode, file, position, from, how)?;
        if !moved.needs_stage {
            return Ok(moved.bytes);
        }
        by_stages(range, moved.bytes, |at, len| {
            let now = how.now.filter(|_| at == position);
            let how = Write { now, ..how };
            from.staged(len, |stage| {
                Ok(write_directly(inode, file, at, stage, how)?.bytes)
            })
        })
    }

    fn write_atomically(
        inode: &Inode,
        position: u64,
        from: &mut Source<'_>,
        now: Option<Timestamp>,
    ) -> Result {
        crate::atomic::write(inode, position, from, now.map(time))
    }

    #[inline]
    fn commit(inode: &Inode, data_only: bool) -> Result {
        let mut visit = None;
        let (volume, file) = reach(inode, Access::Read, &mut visit)?;
        volume.fsync(file, data_only).checked(inode)?;
        // The path to a coffer lies in the outer volume, and so do the attributes of its directory.
        let fs = inode.fs();
        match member(inode).filter(|it| it.is_root() || fs.volume.needs_sync(&it.coffer.dir)) {
            Some(member) => fs.volume.fsync(&member.coffer.dir, false).checked_for(fs),
            None => Ok(()),
        }
    }

    fn allocate(
        inode: &Inode,
        what: Allocation,
        range: Range<u64>,
        now: Option<Timestamp>,
    ) -> Result {
        let mut visit = None;
        let (volume, file) = reach(inode, Access::Change, &mut visit)?;
        let (start, now) = (range.start, now.map(time));
        let len = range.end.saturating_sub(start);
        match what {
            Allocation::Fill { keep_size } => volume.allocate(file, start, len, keep_size, now),
            Allocation::Zero { keep_size } => volume.zero_range(file, start, len, keep_size, now),
            Allocation::Punch => volume.punch(file, start, len, now),
            Allocation::WriteZeros => volume.write_zeros(file, start, len, now),
            Allocation::Collapse => volume.shift(file, Shift::Collapse, start, len, now),
            Allocation::Insert => volume.shift(file, Shift::Insert, start, len, now),
        }
        .checked(inode)
    }
}
