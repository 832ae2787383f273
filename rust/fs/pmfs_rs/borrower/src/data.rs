// SPDX-License-Identifier: GPL-2.0

//! The contents of open files. None of these makes a system call while the loan lasts.

use std::cell::Cell;
use std::io::{IoSlice, IoSliceMut};
use std::ops::Deref;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;

use pmfs_core::coffer::loan::{self as abi, Reason};
use pmfs_core::{Attrs, Handle, Media as _, Offset, Sink, Source};
use rustix::fs::{seek, tell, OFlags, SeekFrom};
use rustix::io::Errno;

use crate::descriptors::{File, Target};
use crate::entrance::Aim;
use crate::library::Library;
use crate::loan::Loan;
use crate::paths::Path;
use crate::system::{require, Answer, Lent, Served, Stop, System};
use crate::vault::{Caller, Vault};

/// The most bytes of one read or write, as in the kernel.
const LONGEST: usize = 0x7fff_f000;
/// Offsets from here on are left to the kernel, which has the limits.
const FARTHEST: u64 = 1 << 62;

/// What an offset counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    /// `SEEK_SET`
    Start,
    /// `SEEK_CUR`
    Here,
    /// `SEEK_END`
    End,
}

/// What is left of one buffer of a write, and the later ones.
struct Gathering<'a>(&'a [u8], &'a [IoSlice<'a>]);

impl<L: Lent> Source<Vault<L>> for Gathering<'_> {
    #[inline(always)]
    fn copy_to(&mut self, vault: &Vault<L>, at: Offset, len: usize) -> pmfs_core::Result<usize> {
        let mut left = len;
        loop {
            let part;
            (part, self.0) = self.0.split_at(left.min(self.0.len()));
            vault.stream(at + (len - left) as u64, part)?;
            left -= part.len();
            match self.1.split_first().filter(|_| left != 0) {
                Some((next, later)) => *self = Self(next, later),
                None => break,
            }
        }
        L::with_progress(|progress| progress.copied.set(progress.copied.get() + (len - left)));
        Ok(len - left)
    }
}

/// What is left of one buffer of a read.
struct Filling<'a>(&'a mut [u8]);

impl<'a> Filling<'a> {
    #[inline(always)]
    fn take(&mut self, len: usize) -> &'a mut [u8] {
        let len = len.min(self.0.len());
        let part;
        (part, self.0) = std::mem::take(&mut self.0).split_at_mut(len);
        part
    }
}

impl<L: Lent> Sink<Vault<L>> for Filling<'_> {
    #[inline]
    fn copy_from(&mut self, vault: &Vault<L>, at: Offset, len: usize) -> pmfs_core::Result<usize> {
        let part = self.take(len);
        vault.copy_out(at, part).map(|()| part.len())
    }

    fn zeros(&mut self, len: usize) -> pmfs_core::Result<usize> {
        let part = self.take(len);
        part.fill(0);
        Ok(part.len())
    }
}

#[inline(always)]
fn check_range(position: u64, len: u64) -> Served {
    require(position.saturating_add(len) < FARTHEST, Reason::Error)
}

impl<S: System> Loan<S> {
    /// Makes a change durable if the flags of its file or of its inode ask for that.
    #[inline]
    pub(crate) fn after_change(&self, file: &Handle<Caller<S>>, flags: OFlags) -> Served {
        self.sync_if_asked(
            file,
            flags,
            self.volume.with_stat(file, |stat| stat.attrs.flags),
        )
    }

    #[inline(always)]
    fn sync_if_asked(&self, file: &Handle<Caller<S>>, flags: OFlags, own: u16) -> Served {
        let is_sync = own & Attrs::SYNC != 0;
        if is_sync || flags.intersects(OFlags::SYNC) {
            self.volume
                .fsync(file, !is_sync && !flags.contains(OFlags::SYNC))?;
        }
        Ok(())
    }
}

impl<S: System> File<S> {
    /// An access time that could stay can do so until something is logged or a second has passed.
    #[inline(always)]
    fn accessed(&self) {
        let state = self.loan.word(abi::LOG_END).load(Relaxed) ^ ((S::seconds() as u64) << 40);
        if self.last_access.load(Relaxed) != state
            && !self.loan.accessed(&self.handle, self.mount_flags)
        {
            self.last_access.store(state, Relaxed);
        }
    }

    #[inline(always)]
    fn read(&self, buffers: &mut [IoSliceMut<'_>], start: u64) -> Served<usize> {
        let (loan, flags, len) = (&*self.loan, self.flags(), length(buffers)?);
        require(
            matches!(flags & OFlags::RWMODE, OFlags::RDONLY | OFlags::RDWR),
            Reason::Error,
        )?;
        check_range(start, len as u64)?;
        let (between_writes, mut done) = (loan.stripe(self.stripe).read(), 0);
        for buffer in buffers {
            let (at, wanted) = (start + done as u64, buffer.len());
            let count = loan
                .volume
                .read(&self.handle, at, wanted, &mut Filling(buffer))?;
            done += count;
            if count < wanted {
                break;
            }
        }
        drop(between_writes);
        if len != 0 && !flags.contains(OFlags::NOATIME) {
            self.accessed();
        }
        Ok(done)
    }

    /// Writes at the offset `old`, which it `moves` or not, or as its `flags` say at the end.
    #[inline(always)]
    fn write(
        &self,
        buffers: &[IoSlice<'_>],
        flags: OFlags,
        (old, moves): (u64, bool),
    ) -> Served<usize> {
        let (loan, appends, len) = (
            &*self.loan,
            flags.contains(OFlags::APPEND),
            length(buffers)?,
        );
        check_writable(flags)?;
        require(!appends || moves, Reason::OtherCall)?;
        check_range(old, len as u64)?;
        let Some((first, later)) = buffers.split_first().filter(|_| len != 0) else {
            return Ok(0);
        };
        let move_to = |offset| {
            if moves {
                self.offset().store(offset, Relaxed)
            }
        };
        let (alone, now) = (loan.stripe(self.stripe).write(), loan.stamp());
        let (size, own_flags, is_stamped) = loan.volume.with_stat(&self.handle, |stat| {
            let attrs = &stat.attrs;
            (
                stat.size,
                attrs.flags,
                attrs.mtime == now && attrs.ctime == now,
            )
        });
        let start = if appends { size } else { old };
        check_range(start, len as u64)?;
        // First, so that a write that recalls the loan, as from a signal handler, is not mixed with this one.
        match appends {
            true => self.begin_append(start),
            false => move_to(start + len as u64),
        }
        let (mut source, now) = (Gathering(first, later), (!is_stamped).then_some(now));
        let done = loan
            .volume
            .write(&self.handle, start, len, &mut source, now);
        // The kernel does the rest, if that has room. No other write may come before the recall.
        if done.is_ok_and(|done| done < len) {
            loan.volume.shut_down();
            return Err(Stop::Damage);
        }
        move_to(done.map_or(old, |done| start + done as u64));
        drop(alone);
        let done = done?;
        // It cannot simply be repeated from here on.
        loan.sync_if_asked(&self.handle, flags, own_flags)
            .map_err(|_| Stop::Damage)?;
        Ok(done)
    }
}

#[inline(always)]
fn check_writable(flags: OFlags) -> Served {
    let is_writable = matches!(flags & OFlags::RWMODE, OFlags::WRONLY | OFlags::RDWR);
    require(is_writable, Reason::Error)
}

/// The bytes of `buffers`, unless the kernel would take only some.
#[inline(always)]
fn length(buffers: &[impl Deref<Target = [u8]>]) -> Served<usize> {
    let each = buffers.iter().map(|buffer| buffer.len());
    let len = each.fold(0, usize::saturating_add);
    require(len <= LONGEST, Reason::Error).map(|()| len)
}

/// Writes what a recall has left of `buffers`, of which `done` bytes are at `position`.
#[cold]
fn finish_write(
    to: BorrowedFd<'_>,
    buffers: &[IoSlice<'_>],
    position: u64,
    done: usize,
) -> rustix::io::Result<usize> {
    let mut copy = buffers.to_vec();
    let mut left = &mut copy[..];
    IoSlice::advance_slices(&mut left, done);
    match rustix::io::pwritev(to, left, position + done as u64) {
        Err(_) if done != 0 => Ok(done),
        written => Ok(done + written?),
    }
}

impl<S: System> Library<S> {
    /// `readv`, or with a `position` `preadv`.
    #[inline(always)]
    pub fn read(
        &self,
        from: BorrowedFd<'_>,
        buffers: &mut [IoSliceMut<'_>],
        position: Option<u64>,
    ) -> Answer<usize> {
        let file = self.file(from)?;
        let _turn = position.is_none().then(|| file.turn.lock());
        let (start, moved) = (
            position.unwrap_or_else(|| file.offset().load(Relaxed)),
            Cell::new(0),
        );
        self.with_file(
            &file,
            #[inline(always)]
            || {
                let done = file.read(buffers, start)?;
                if position.is_none() {
                    file.offset().store(start + done as u64, Relaxed);
                    moved.set(done);
                }
                Ok(done)
            },
            // If the kernel has the new offset, the bytes were copied before the recall.
            |_| {
                (moved.get() != 0 && file.last_offset() == start + moved.get() as u64)
                    .then_some(Ok(moved.get()))
            },
        )
    }

    /// `writev`, or with a `position` `pwritev`.
    #[inline(always)]
    pub fn write(
        &self,
        to: BorrowedFd<'_>,
        buffers: &[IoSlice<'_>],
        position: Option<u64>,
    ) -> Answer<usize> {
        let file = self.file(to)?;
        let _turn = position.is_none().then(|| file.turn.lock());
        let old = position.unwrap_or_else(|| file.offset().load(Relaxed));
        let flags = file.flags();
        let appends = flags.contains(OFlags::APPEND);
        let finish = |kept: usize| {
            let last = file.last_offset();
            match position {
                _ if appends => (kept != 0 && last & abi::APPENDING == 0).then_some(Ok(kept)),
                Some(_) => Some(finish_write(to, buffers, old, kept)),
                None if last == old => None,
                None => {
                    let written = finish_write(to, buffers, old, kept);
                    let end = old + written.unwrap_or(0) as u64;
                    // Another thread may have written on from there.
                    let is_overtaken = end < last && tell(to) != Ok(last);
                    let back = if is_overtaken {
                        0
                    } else {
                        end.wrapping_sub(last) as i64
                    };
                    Some(seek(to, SeekFrom::Current(back)).and(written))
                }
            }
        };
        self.with_file(
            &file,
            #[inline(always)]
            || file.write(buffers, flags, (old, position.is_none())),
            finish,
        )
    }

    /// `lseek`.
    pub fn seek(&self, descriptor: BorrowedFd<'_>, offset: i64, whence: Whence) -> Answer<u64> {
        let file = self.file(descriptor)?;
        let _turn = file.turn.lock();
        let here = file.offset().load(Relaxed);
        let serve = || {
            let base = match whence {
                Whence::Start => 0,
                Whence::Here => here,
                Whence::End => file.loan.volume.stat(&file.handle).size,
            };
            let position = base
                .checked_add_signed(offset)
                .ok_or(Stop::Fails(Errno::INVAL))?;
            check_range(position, 0)?;
            file.offset().store(position, Relaxed);
            Ok(position)
        };
        self.with_file(&file, serve, |_| {
            Some(file.last_offset())
                .filter(|&last| last != here)
                .map(Ok)
        })
    }

    /// `fsync`, or with `data_only` `fdatasync`.
    #[inline]
    pub fn sync(&self, descriptor: BorrowedFd<'_>, data_only: bool) -> Answer<()> {
        match self.target(descriptor)? {
            Target::File(file) => self.with_file(
                &file,
                || Ok(file.loan.volume.fsync(&file.handle, data_only)?),
                |_| None,
            ),
            Target::Directory => self
                .with_spot(
                    (
                        Path {
                            from: descriptor,
                            bytes: b".",
                        },
                        Aim::Look,
                    ),
                    |loan, spot| Ok(loan.volume.fsync(&spot.dir.handle, data_only)?),
                )
                .filter(Result::is_ok),
        }
    }

    /// Has `change` alter the size or the space of a file, in a way that can be repeated.
    fn reshape(
        &self,
        descriptor: BorrowedFd<'_>,
        change: impl FnOnce(&Loan<S>, &Handle<Caller<S>>) -> Served<OFlags>,
    ) -> Answer<()> {
        let file = self.file(descriptor)?;
        let serve = || {
            let (loan, flags) = (&*file.loan, file.flags());
            check_writable(flags)?;
            let heeded = {
                let _alone = loan.stripe(file.stripe).write();
                change(loan, &file.handle)?
            };
            loan.after_change(&file.handle, flags & heeded)
        };
        self.with_file(&file, serve, |_| None)
    }

    /// `ftruncate`.
    pub fn truncate(&self, descriptor: BorrowedFd<'_>, size: u64) -> Answer<()> {
        self.reshape(descriptor, |loan, file| {
            let now = loan.stamp();
            check_range(size, 0)?;
            loan.volume
                .set_size(file, size, |attrs| attrs.modified(now))?;
            Ok(OFlags::empty())
        })
    }

    /// `fallocate`, with no flag or with `FALLOC_FL_KEEP_SIZE`.
    pub fn allocate(
        &self,
        descriptor: BorrowedFd<'_>,
        (position, len): (u64, u64),
        keep_size: bool,
    ) -> Answer<()> {
        self.reshape(descriptor, |loan, file| {
            check_range(position, len)?;
            loan.volume
                .allocate(file, position, len, keep_size, loan.stamp())?;
            Ok(OFlags::SYNC)
        })
    }
}
