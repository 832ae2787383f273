// SPDX-License-Identifier: GPL-2.0

//! Calls on the contents of files.

use std::io::IoSlice;
use std::os::fd::BorrowedFd;

use rustix::fs::{
    self, Advice, AtFlags, FallocateFlags, FileType, FlockOperation, IFlags, Mode, OFlags,
    SeekFrom, StatxFlags,
};
use rustix::io::{self, Errno, ReadWriteFlags, Result};
use rustix::mm::MapFlags;
use rustix::process::{getrlimit, Resource};

use super::memory::Mapping;
use super::{describe, pattern, sys, Worker};
use crate::call::{Buffer, Copier, Flush, Shape, Slot, Transfer, Whence};
use crate::clock::TOUCH;
use crate::report::{Topic, Value, View};

const WORD: i64 = 8;
const FIEMAP_EXTENT_DATA_INLINE: u64 = 0x200;
const FIEMAP_EXTENT_SHARED: u64 = 0x2000;

/// A regular file's size. It does not ask for the times, which would make the next ones fine.
pub fn size(fd: BorrowedFd<'_>) -> Result<i64> {
    let stat = fs::statx(
        fd,
        "",
        AtFlags::EMPTY_PATH,
        StatxFlags::TYPE | StatxFlags::SIZE,
    )?;
    match FileType::from_raw_mode(stat.stx_mode.into()) {
        FileType::RegularFile => Ok(stat.stx_size as i64),
        _ => Err(Errno::INVAL),
    }
}

/// It does not ask for the times either.
pub fn is_immutable(fd: BorrowedFd<'_>) -> Result<bool> {
    let stat = fs::statx(fd, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE)?;
    Ok(stat.stx_attributes.contains(fs::StatxAttributes::IMMUTABLE))
}

/// Where in a regular file a transfer will begin.
fn position(fd: BorrowedFd<'_>, call: &Transfer, write: bool) -> Result<i64> {
    let appends = call.flags.contains(ReadWriteFlags::APPEND)
        || fs::fcntl_getfl(fd)?.contains(OFlags::APPEND)
            && call.flags.bits() & libc::RWF_NOAPPEND as u32 == 0;
    match call.at {
        _ if write && appends => size(fd),
        None | Some(-1) => Ok(fs::tell(fd)? as i64),
        Some(at) => Ok(at),
    }
}

impl Worker {
    pub(super) fn same_file(&self, one: Slot, other: Slot) -> Result<bool> {
        Ok(fs::fstat(self.fd(one)?)?.st_ino == fs::fstat(self.fd(other)?)?.st_ino)
    }

    /// Whether a transfer would change its own source, or grow the file into its buffer. What
    /// comes of that depends on the order of the copy.
    fn feeds_back(&self, call: &Transfer, slot: Slot, position: i64) -> Result<bool> {
        let (at, reach) = (self.mapping(slot)?.at as i64, call.len as i64 + WORD);
        Ok(self.same_file(call.fd, slot)?
            && ((position - at).abs() < reach || at + reach > size(self.fd(call.fd)?)?))
    }

    pub(super) fn transfer(&self, call: &Transfer, write: bool, view: &mut View) -> Result<usize> {
        let (fd, len) = (self.fd(call.fd)?, call.len);
        let position = if size(fd).is_ok() {
            position(fd, call, write)?
        } else {
            0
        };
        view.add("start", position);
        view.add("old size", size(fd));
        let limit = getrlimit(Resource::Fsize).current;
        view.add("size limit", limit.map_or(i64::MAX, |it| it as i64));
        // A copy may give up at the word that faults, so a buffer goes bad where a word begins.
        let skew = position.rem_euclid(WORD) as usize;
        let good = match call.buffer {
            // arm64 counts its words from the start of the copy, which ext4 does not repeat.
            Buffer::BadAfter(_) if cfg!(target_arch = "aarch64") && skew != 0 => 0,
            Buffer::BadAfter(good) => (good - good % WORD as usize).saturating_sub(skew).min(len),
            _ => len,
        };
        let own;
        let (memory, start) = if let Buffer::Mapping(slot) = call.buffer {
            if self.feeds_back(call, slot, position)? {
                return Err(Errno::DEADLK);
            }
            if !write && is_immutable(self.fd(slot)?)? {
                return Err(Errno::PERM);
            }
            view.add("same file", self.same_file(call.fd, slot)?);
            // Whether a page is writable already decides whether its file's times move.
            self.mapping(slot)?.drop_pages()?;
            (self.mapping(slot)?, skew)
        } else {
            own = Mapping::guarded(good, len - good)?;
            if write {
                own.store(own.len() - good, &pattern(self.salt, good));
            }
            (&own, own.len() - good)
        };
        let cut = len / 3;
        let vectors = match call.buffer {
            Buffer::Scattered => &[(start, cut), (start, 0), (start + cut, len - cut)][..],
            _ => &[(start, len)],
        };
        let vectors: Vec<_> = vectors
            .iter()
            .map(|&(at, len)| memory.vector(at, len))
            .collect();
        // SAFETY: The vectors lie in a `Mapping`.
        let attempt =
            |flags| unsafe { sys::transfer(fd, write, &vectors, call.at.unwrap_or(-1), flags) };

        let mut result = attempt(call.flags);
        if call.flags.contains(ReadWriteFlags::NOWAIT) {
            // As io_uring would, so that both sides go on from the same state.
            let refusal = result
                .err()
                .filter(|e| [Errno::AGAIN, Errno::OPNOTSUPP, Errno::INVAL].contains(e));
            view.add("without waiting", refusal.map_or(Ok(()), Err));
            if refusal.is_some() {
                result = attempt(call.flags - ReadWriteFlags::NOWAIT);
            } else if let (Ok(done @ 1..), Buffer::Whole | Buffer::Scattered) =
                (result, call.buffer)
            {
                // A write stops short at a page that it would have to unshare, or that was just allocated.
                let at = call
                    .at
                    .filter(|&at| at >= 0)
                    .map_or(-1, |at| at + done as i64);
                let (rest, flags) = (
                    memory.vector(start + done, len - done),
                    call.flags - ReadWriteFlags::NOWAIT,
                );
                let may_wait = || has_extent(fd, FIEMAP_EXTENT_SHARED) || has_unwritten(fd);
                if write && done < len && may_wait() {
                    // SAFETY: The vector lies in a `Mapping`.
                    result =
                        Ok(done
                            + unsafe { sys::transfer(fd, write, &[rest], at, flags) }.unwrap_or(0));
                }
            }
        }
        if let (true, Buffer::Mapping(slot), Ok(done)) = (write, call.buffer, result) {
            // An append-only file refuses this.
            _ = self.erase_tail((fd, position), (slot, start), done);
        }
        if !write {
            view.add("bytes", Value::digest(&memory.load(start, result?)));
        }
        result
    }

    /// Loads from a mapping. Of what lies past the end of the file, it reports where that is not zero.
    pub(super) fn load(&self, slot: Slot, at: usize, len: usize, view: &mut View) -> Result<usize> {
        let mapping = self.mapping(slot)?;
        let (bytes, start) = (mapping.load(at, len), mapping.at + at as u64);
        let size = size(self.fd(slot)?).map_or(u64::MAX, |size| size as u64);
        let within = size.saturating_sub(start).min(bytes.len() as u64);
        let (contents, tail) = bytes.split_at(within as usize);
        let (mut stored, mut place) = (Vec::new(), start + within);
        for run in tail.chunk_by(|&a, &b| (a == 0) == (b == 0)) {
            stored.extend((run[0] != 0).then_some((place, place + run.len() as u64)));
            place += run.len() as u64;
        }
        view.add("bytes", Value::digest(contents));
        view.add("not zero past the end", Value::Ranges(stored));
        Ok(bytes.len())
    }

    pub(super) fn overwrite(&self, slot: Slot, mapped: bool) -> Result<usize> {
        let fd = self.fd(slot)?;
        if size(fd).is_err() || fs::fcntl_getfl(fd)?.contains(OFlags::APPEND) {
            return Err(Errno::INVAL);
        }
        let mut old = vec![0; 1 << 16];
        let len = io::pread(fd, &mut old[..], 0)?;
        let start = old[..len]
            .iter()
            .position(|&byte| byte != 0)
            .ok_or(Errno::NODATA)?;
        let len = old[start..].iter().take_while(|&&byte| byte != 0).count();
        let new = pattern(self.salt, len);
        let written = match mapped {
            // `Call::Store` covers that, where ext4 has to be spared it.
            true if is_immutable(fd)? => return Err(Errno::PERM),
            true => Ok(
                Mapping::of_file(fd, (0, old.len()), true, MapFlags::SHARED)?.store(start, &new),
            ),
            false => io::pwrite(fd, &new, start as u64),
        };
        // Only a shared page needs space for this, and a cell that is to be mapped.
        let needy = FIEMAP_EXTENT_SHARED | if mapped { FIEMAP_EXTENT_DATA_INLINE } else { 0 };
        match written {
            Ok(0) | Err(Errno::NOSPC) if has_extent(fd, needy) => Err(Errno::NOSPC),
            Err(Errno::NOSPC) => Ok(0),
            written => written,
        }
    }

    /// Follows a write to `position` whose `done` bytes came from `start` in the mapping of `slot`. What lay past the end of
    /// that file may differ, as [`load`](Self::load) allows.
    fn erase_tail(
        &self,
        (fd, position): (BorrowedFd<'_>, i64),
        (slot, start): (Slot, usize),
        done: usize,
    ) -> Result<()> {
        let first = self.mapping(slot)?.at + start as u64;
        let within = (size(self.fd(slot)?)? as u64).saturating_sub(first);
        let zeros = vec![0; done.saturating_sub(within as usize)];
        let anywhere = ReadWriteFlags::from_bits_retain(libc::RWF_NOAPPEND as u32);
        io::pwritev2(
            fd,
            &[IoSlice::new(&zeros)],
            position as u64 + within,
            anywhere,
        )
        .map(drop)
    }
}

pub fn seek(fd: BorrowedFd<'_>, whence: Whence, offset: i64, view: &mut View) -> Result<usize> {
    let (before, regular) = (fs::tell(fd)?, size(fd).is_ok());
    let stat = fs::fstat(fd)?;
    view.add("type", stat.st_mode >> 12);
    let result = sys::lseek(fd, offset, whence as i32);
    let searched = matches!(whence, Whence::Data | Whence::Hole);
    if regular && searched {
        view.add("size", stat.st_size);
        describe::layout(fd, view);
    }
    // These answers may differ, and the calls that follow must not.
    if result.is_ok() && (searched || !regular) {
        fs::seek(fd, SeekFrom::Start(before))?;
    }
    result
}

pub fn copy(
    how: Copier,
    (from, mut from_at): (BorrowedFd<'_>, u64),
    (to, at): (BorrowedFd<'_>, u64),
    len: usize,
) -> Result<usize> {
    match how {
        Copier::CopyFileRange => sys::copy_file_range((from, from_at), (to, at), len),
        Copier::Sendfile => fs::sendfile(to, from, Some(&mut from_at), len),
    }
}

pub fn flush(fd: BorrowedFd<'_>, how: Flush) -> Result<()> {
    match how {
        Flush::Fsync => fs::fsync(fd),
        Flush::Fdatasync => fs::fdatasync(fd),
        Flush::Syncfs => fs::syncfs(fd),
        Flush::Range => sys::sync_file_range(fd),
        Flush::Forget => fs::fadvise(fd, 0, None, Advice::DontNeed),
        Flush::Readahead => sys::readahead(fd),
    }
}

pub fn lock(fd: BorrowedFd<'_>, exclusive: bool) -> Result<()> {
    match exclusive {
        true => fs::flock(fd, FlockOperation::NonBlockingLockExclusive),
        false => fs::fcntl_lock(fd, FlockOperation::NonBlockingLockShared),
    }
}

pub fn level(fd: BorrowedFd<'_>, shape: Option<Shape>) -> Result<()> {
    if size(fd).is_err() {
        return Ok(());
    }
    let (stat, flags) = (fs::fstat(fd)?, fs::ioctl_getflags(fd)?);
    let guards = flags & (IFlags::APPEND | IFlags::IMMUTABLE);
    fs::ioctl_setflags(fd, flags - guards)?;
    let result = (|| {
        // This takes file capabilities away too.
        fs::fchown(fd, None, None)?;
        fs::fchmod(
            fd,
            Mode::from_raw_mode(stat.st_mode) - Mode::SUID - Mode::SGID,
        )?;
        fs::futimens(fd, &TOUCH)?;
        if let Some(Shape { at, len, size }) = shape {
            if len > 0 {
                let allocate = |mode| fs::fallocate(fd, mode | FallocateFlags::KEEP_SIZE, at, len);
                match allocate(FallocateFlags::UNSHARE_RANGE) {
                    Err(Errno::OPNOTSUPP) => allocate(FallocateFlags::empty())?,
                    other => other?,
                }
            }
            fs::ftruncate(fd, size)?;
        }
        Ok(())
    })();
    fs::ioctl_setflags(fd, flags).and(result)
}

fn layout_of(fd: BorrowedFd<'_>) -> View {
    let mut view = View::new(Topic::Call);
    describe::layout(fd, &mut view);
    view
}

fn has_unwritten(fd: BorrowedFd<'_>) -> bool {
    matches!(layout_of(fd).get("unwritten"), Value::Ranges(ranges) if !ranges.is_empty())
}

/// Whether any extent of the file has one of these `flags`.
fn has_extent(fd: BorrowedFd<'_>, flags: u64) -> bool {
    matches!(*layout_of(fd).get("extent flags"), Value::Bits(found) if found & flags != 0)
}
