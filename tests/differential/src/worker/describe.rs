// SPDX-License-Identifier: GPL-2.0

//! The facts about one file.

use std::os::fd::BorrowedFd;

use rustix::fs::{self, AtFlags, FileType, StatxFlags, StatxTimestamp};
use rustix::io::Result;

use super::sys::{self, Extent};
use super::Worker;
use crate::call::Target;
use crate::report::{Ranges, Topic, Value, View};

type At<'a> = (BorrowedFd<'a>, &'a str, AtFlags);

pub const USUAL: StatxFlags = StatxFlags::BASIC_STATS.union(StatxFlags::BTIME);

const WRITE_ATOMIC: StatxFlags = StatxFlags::from_bits_retain(0x1_0000);
/// This is in the mask of attributes just when `WRITE_ATOMIC` is in that of fields.
const ATTR_WRITE_ATOMIC: u64 = 0x40_0000;

fn add_mode(mode: u32, view: &mut View) {
    view.add("type", mode >> 12);
    view.add("mode", format!("{:o}", mode & 0o7777));
}

pub fn stat((directory, path, flags): At<'_>, view: &mut View) -> Result<()> {
    let stat = fs::statat(directory, path, flags)?;
    add_mode(stat.st_mode, view);
    view.add("ino", stat.st_ino);
    view.add("nlink", stat.st_nlink);
    view.add("uid", stat.st_uid);
    view.add("gid", stat.st_gid);
    view.add("rdev", stat.st_rdev);
    view.add("size", stat.st_size);
    view.add("blksize", stat.st_blksize);
    view.add("blocks", stat.st_blocks);
    view.add(
        "atime",
        Value::Time(stat.st_atime, stat.st_atime_nsec as u32),
    );
    view.add(
        "mtime",
        Value::Time(stat.st_mtime, stat.st_mtime_nsec as u32),
    );
    view.add(
        "ctime",
        Value::Time(stat.st_ctime, stat.st_ctime_nsec as u32),
    );
    let root = fs::stat("/")?;
    view.add("on the root's device", stat.st_dev == root.st_dev);
    Ok(())
}

/// Fields that the answer's mask leaves out mean nothing, and are left out here.
pub fn statx((directory, path, flags): At<'_>, mask: StatxFlags, view: &mut View) -> Result<()> {
    let stat = fs::statx(directory, path, flags, mask)?;
    let has = |field: StatxFlags| stat.stx_mask & field.bits() != 0;
    let time = |time: StatxTimestamp| Value::Time(time.tv_sec, time.tv_nsec);
    add_mode(stat.stx_mode.into(), view);
    view.add("attributes", Value::Bits(stat.stx_attributes.bits()));
    view.add(
        "attributes_mask",
        Value::Bits(stat.stx_attributes_mask.bits() & !ATTR_WRITE_ATOMIC),
    );
    view.add(
        "rdev",
        fs::makedev(stat.stx_rdev_major, stat.stx_rdev_minor),
    );
    view.add("blksize", stat.stx_blksize);
    let fields = [
        (StatxFlags::INO, "ino", stat.stx_ino.into()),
        (StatxFlags::NLINK, "nlink", stat.stx_nlink.into()),
        (StatxFlags::UID, "uid", stat.stx_uid.into()),
        (StatxFlags::GID, "gid", stat.stx_gid.into()),
        (StatxFlags::SIZE, "size", stat.stx_size.into()),
        (StatxFlags::BLOCKS, "blocks", stat.stx_blocks.into()),
        (StatxFlags::ATIME, "atime", time(stat.stx_atime)),
        (StatxFlags::MTIME, "mtime", time(stat.stx_mtime)),
        (StatxFlags::CTIME, "ctime", time(stat.stx_ctime)),
        (StatxFlags::BTIME, "btime", time(stat.stx_btime)),
        (
            StatxFlags::DIOALIGN,
            "dio_mem_align",
            stat.stx_dio_mem_align.into(),
        ),
        (
            StatxFlags::DIOALIGN,
            "dio_offset_align",
            stat.stx_dio_offset_align.into(),
        ),
        (
            WRITE_ATOMIC,
            "atomic writes",
            stat.stx_atomic_write_unit_max.into(),
        ),
    ];
    let others = fields
        .iter()
        .fold(stat.stx_mask, |mask, (field, ..)| mask & !field.bits());
    view.add("rest of the mask", Value::Bits(others.into()));
    for (_, name, value) in fields.into_iter().filter(|&(field, ..)| has(field)) {
        view.add(name, value);
    }
    Ok(())
}

pub fn statfs(view: &mut View) -> Result<()> {
    let (stat, portable) = (fs::statfs("/")?, fs::statvfs("/")?);
    view.add("f_type", Value::Bits(stat.f_type as u64));
    view.add("f_bsize", stat.f_bsize);
    view.add("f_frsize", stat.f_frsize);
    view.add("f_namelen", stat.f_namelen);
    view.add("f_flags", Value::Bits(stat.f_flags as u64));
    view.add("has an f_fsid", portable.f_fsid != 0);
    view.add(
        "blocks are in order",
        stat.f_bavail <= stat.f_bfree && stat.f_bfree < stat.f_blocks,
    );
    view.add("files are in order", stat.f_ffree < stat.f_files);
    Ok(())
}

/// Where extents divide depends on the allocator, so neighbours are joined.
pub fn extents(
    fd: BorrowedFd<'_>,
    (at, len): (u64, u64),
    flags: u32,
    view: &mut View,
) -> Result<()> {
    let extents = sys::fiemap(fd, at, len, flags)?;
    let (mut allocated, mut unwritten, mut other_flags) = (Ranges::new(), Ranges::new(), 0);
    for extent in &extents {
        let range = (
            extent.logical.max(at),
            extent.end().min(at.saturating_add(len)),
        );
        sys::extend(&mut allocated, range);
        if extent.flags & Extent::UNWRITTEN != 0 {
            sys::extend(&mut unwritten, range);
        }
        other_flags |= extent.flags & !(Extent::LAST | Extent::UNWRITTEN);
    }
    view.add("allocated", Value::Ranges(allocated));
    view.add("unwritten", Value::Ranges(unwritten));
    view.add("extent flags", Value::Bits(other_flags.into()));
    if len == u64::MAX {
        let marked = extents
            .iter()
            .position(|extent| extent.flags & Extent::LAST != 0);
        view.add(
            "only the last extent is marked",
            marked == extents.len().checked_sub(1),
        );
    }
    Ok(())
}

pub fn layout(fd: BorrowedFd<'_>, view: &mut View) {
    let result = extents(fd, (0, u64::MAX), 0, view);
    view.add("fiemap", result);
}

impl Worker {
    pub(super) fn describe(&self, target: Target) -> View {
        let mut view = View::new(Topic::File(target.clone()));
        let result = self.at(&target).and_then(|at| {
            statx(at, USUAL, &mut view)?;
            if matches!(target, Target::Fd(_)) && view.kind() == Some(FileType::RegularFile) {
                view.add("position", fs::tell(at.0));
                layout(at.0, &mut view);
            }
            Ok(())
        });
        view.add("statx", result);
        view
    }
}
