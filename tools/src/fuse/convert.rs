// SPDX-License-Identifier: GPL-2.0

//! The core's types, and fuser's.

use std::time::{Duration, SystemTime};

use fuser::{FileAttr, FileType, INodeNo, TimeOrNow};
use pmfs_core::format::layout::PAGE;
use pmfs_core::{Kind, Stat, Time};

pub fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::Fifo => FileType::NamedPipe,
        Kind::CharDevice => FileType::CharDevice,
        Kind::Directory => FileType::Directory,
        Kind::BlockDevice => FileType::BlockDevice,
        Kind::File => FileType::RegularFile,
        Kind::Symlink => FileType::Symlink,
        Kind::Socket => FileType::Socket,
    }
}

fn system_time(Time { secs, nanos }: Time) -> SystemTime {
    let whole = Duration::from_secs(secs.unsigned_abs());
    let second = if secs < 0 {
        SystemTime::UNIX_EPOCH - whole
    } else {
        SystemTime::UNIX_EPOCH + whole
    };
    second + Duration::from_nanos(nanos.into())
}

pub fn time(time: TimeOrNow) -> Time {
    let TimeOrNow::SpecificTime(time) = time else {
        return pmfs_posix::now();
    };
    let (secs, distance) = match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => (after.as_secs(), after),
        // fuser 0.18.0 takes the kernel's nanoseconds away from a time before 1970, not adds them.
        Err(before) => (
            before.duration().as_secs().wrapping_neg(),
            before.duration(),
        ),
    };
    Time {
        secs: secs as i64,
        nanos: distance.subsec_nanos(),
    }
}

pub fn attributes(node: INodeNo, stat: &Stat) -> FileAttr {
    FileAttr {
        size: stat.shown_size(),
        blocks: stat.sectors(),
        atime: system_time(stat.attrs.atime),
        mtime: system_time(stat.attrs.mtime),
        ctime: system_time(stat.attrs.ctime),
        perm: stat.attrs.permissions,
        nlink: stat.nlink,
        uid: stat.attrs.uid,
        gid: stat.attrs.gid,
        rdev: stat.rdev,
        ..blank(node, stat.kind)
    }
}

/// Attributes that say only what a listing does.
pub fn blank(node: INodeNo, kind: Kind) -> FileAttr {
    let never = SystemTime::UNIX_EPOCH;
    FileAttr {
        ino: node,
        size: 0,
        blocks: 0,
        atime: never,
        mtime: never,
        ctime: never,
        crtime: never,
        kind: file_type(kind),
        perm: 0,
        nlink: 1,
        uid: 0,
        gid: 0,
        rdev: 0,
        blksize: PAGE as u32,
        flags: 0,
    }
}
