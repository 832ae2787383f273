// SPDX-License-Identifier: GPL-2.0

//! Calls on the contents of files.

use rustix::fs::{FallocateFlags, FileType};
use rustix::io::ReadWriteFlags;
use rustix::mm::MapFlags;

use super::{Chooser, Recipe};
use crate::call::{Buffer, Call, Copier, Flush, Slot, Transfer, Whence, PAGE};

const MIB: u64 = 1 << 20;

pub const RECIPES: &[Recipe] = &[
    (60, |c| c.readable().map(|fd| Call::Read(c.transfer(fd)))),
    (110, |c| c.writable().map(|fd| Call::Write(c.transfer(fd)))),
    (14, |c| {
        Some(Call::Overwrite {
            fd: c.writable()?,
            mapped: c.percent(40),
        })
    }),
    (3, |c| Some(Call::ChangeAfterStat(c.writable()?))),
    (24, |c| {
        Some(Call::Ftruncate(c.writable()?, c.signed_offset()))
    }),
    (12, |c| {
        let path = c.old_path(Some(FileType::RegularFile));
        Some(Call::Truncate(path, c.one_of(&[0, 0, 100, 4096, 30_000])))
    }),
    (55, |c| c.fallocate()),
    (30, |c| {
        let whence = c.one_of(&[
            Whence::Set,
            Whence::Current,
            Whence::End,
            Whence::Data,
            Whence::Hole,
        ]);
        let whence = c.one_of(&[whence, Whence::Data, Whence::Hole]);
        Some(Call::Seek(c.readable()?, whence, c.signed_offset()))
    }),
    (25, |c| {
        Some(Call::Copy {
            how: c.weighted(&[(8, Copier::CopyFileRange), (3, Copier::Sendfile)]),
            from: c.readable()?,
            from_at: c.offset() % (4 * PAGE),
            fd: c.writable()?,
            at: c.offset(),
            len: c.length(),
        })
    }),
    (14, |c| {
        use Flush::*;
        let how = c.one_of(&[Fsync, Fsync, Fdatasync, Syncfs, Range, Forget, Readahead]);
        Some(Call::Flush(c.open_slot()?, how))
    }),
    (3, |c| {
        Some(Call::Lock {
            fd: c.open_slot()?,
            exclusive: c.percent(50),
        })
    }),
    (2, |c| {
        Some(Call::LimitFileSize(c.one_of(&[
            None,
            None,
            None,
            Some(20_000),
        ])))
    }),
    (10, |c| c.map()),
    (25, |c| match c.mapped() {
        Some(fd) => Some(Call::Load {
            fd,
            at: c.place_in_mapping(),
            len: c.length(),
        }),
        None => c.map(),
    }),
    (30, |c| match c.mapped() {
        Some(fd) => Some(Call::Store {
            fd,
            at: c.place_in_mapping(),
            len: c.length(),
            synced: c.percent(50),
        }),
        None => c.map(),
    }),
];

impl Chooser<'_> {
    /// Mostly small, and else close to where a page, a large page or a level of a map ends.
    pub(super) fn offset(&mut self) -> u64 {
        let edge = match self.random.u32(..100) {
            0..=14 => return 0,
            15..=54 => return self.random.u64(..10 * PAGE),
            55..=89 => self.random.u64(1..10) * PAGE,
            _ => self.one_of(&[
                MIB / 4,
                2 * MIB,
                2 * MIB,
                8 * MIB,
                1 << 30,
                1 << 32,
                1 << 40,
            ]),
        };
        edge + self.one_of(&[0, 0, 0, 1]) - self.one_of(&[0, 0, 1, 3000])
    }

    fn signed_offset(&mut self) -> i64 {
        self.offset() as i64 * self.weighted(&[(30, 1), (1, -1)])
    }

    pub(super) fn length(&mut self) -> usize {
        let len = match self.random.u32(..200) {
            0..=3 => 0,
            4..=59 => self.random.u64(1..200),
            60..=109 => self.random.u64(1..5) * PAGE,
            110..=190 => self.random.u64(1..5 * PAGE),
            191..=198 => self.random.u64(..MIB / 4),
            _ => self.random.u64(2 * MIB..3 * MIB),
        };
        len as usize
    }

    fn mapped(&mut self) -> Option<Slot> {
        self.slot(|opened| opened.mapped)
    }

    fn place_in_mapping(&mut self) -> usize {
        (self.offset() % (6 * PAGE)) as usize
    }

    fn transfer(&mut self, fd: Slot) -> Transfer {
        let len = self.length();
        let buffer = match (self.random.u32(..100), self.mapped()) {
            (0..=14, _) => Buffer::Scattered,
            (15..=16, _) => Buffer::BadAfter(0),
            (17..=20, _) => Buffer::BadAfter(self.random.usize(..=len)),
            (21..=28, Some(slot)) => Buffer::Mapping(slot),
            _ => Buffer::Whole,
        };
        let unnamed = |bits: i32| ReadWriteFlags::from_bits_retain(bits as u32);
        let flags = self.flags(&[
            (10, ReadWriteFlags::NOWAIT),
            (6, ReadWriteFlags::APPEND),
            (4, ReadWriteFlags::DSYNC),
            (2, ReadWriteFlags::SYNC),
            (2, ReadWriteFlags::HIPRI),
            (3, unnamed(libc::RWF_NOAPPEND)),
            (1, unnamed(libc::RWF_ATOMIC)),
            (1, unnamed(libc::RWF_DONTCACHE)),
        ]);
        let at = self.percent(70).then(|| self.signed_offset());
        Transfer {
            fd,
            at,
            len,
            buffer,
            flags,
        }
    }

    fn fallocate(&mut self) -> Option<Call> {
        use FallocateFlags as F;
        let mode = self.weighted(&[
            (8, F::empty()),
            (8, F::KEEP_SIZE),
            (14, F::PUNCH_HOLE | F::KEEP_SIZE),
            (5, F::ZERO_RANGE),
            (5, F::ZERO_RANGE | F::KEEP_SIZE),
            (1, F::PUNCH_HOLE),
            (1, F::COLLAPSE_RANGE),
            (1, F::INSERT_RANGE),
            (1, F::UNSHARE_RANGE),
        ]);
        let to_the_end = mode.contains(F::PUNCH_HOLE) && self.percent(10);
        let len = if to_the_end {
            1 << 41
        } else {
            self.length() as u64
        };
        Some(Call::Fallocate {
            fd: self.writable()?,
            mode,
            at: self.offset(),
            len,
        })
    }

    fn map(&mut self) -> Option<Call> {
        let flags = self.weighted(&[
            (6, MapFlags::SHARED),
            (2, MapFlags::SHARED_VALIDATE | MapFlags::SYNC),
            (1, MapFlags::SHARED | MapFlags::POPULATE),
            (2, MapFlags::PRIVATE),
        ]);
        Some(Call::Map {
            fd: self.readable()?,
            at: self.weighted(&[(8, 0), (2, PAGE), (1, 2 * MIB - 2 * PAGE)]),
            len: self.weighted(&[(2, 3 * PAGE), (6, 16 * PAGE), (1, 4 * MIB)]) as usize,
            writable: self.percent(90),
            flags,
        })
    }
}
