// SPDX-License-Identifier: GPL-2.0

//! Ioctls.

use std::os::fd::BorrowedFd;

use rustix::fs::{self, IFlags};
use rustix::io::Result;

use super::describe;
use super::sys::{self, Argument};
use crate::call::Query;
use crate::report::{Value, View};

const EMPTY: Argument = [0; 64];

/// The flags that a script changes. As `chattr` does, it passes the others back as it got them.
const CHATTR_FLAGS: IFlags = IFlags::APPEND
    .union(IFlags::IMMUTABLE)
    .union(IFlags::NOATIME)
    .union(IFlags::NODUMP)
    .union(IFlags::SYNC)
    .union(IFlags::DIRSYNC);

pub fn query(fd: BorrowedFd<'_>, query: Query, view: &mut View) -> Result<()> {
    let stat = fs::fstat(fd)?;
    view.add("type", stat.st_mode >> 12);
    let ask = |request| sys::ioctl(fd, request, EMPTY);
    match query {
        Query::Fioqsize => {
            let [low, high, ..] = ask(sys::FIOQSIZE)?;
            let bytes = (i64::from(high) << 32) | i64::from(low);
            view.add("bytes beyond st_blocks", bytes - stat.st_blocks * 512);
        }
        Query::Fionread => view.add("unread", ask(sys::FIONREAD)?[0]),
        Query::Figetbsz => view.add("block size", ask(sys::FIGETBSZ)?[0]),
        Query::Version => view.add("generation", ask(sys::GETVERSION)?[0]),
        Query::Flags => view.add("flags", Value::Bits(fs::ioctl_getflags(fd)?.bits().into())),
        Query::Fsxattr => fsxattr(fd, view)?,
        Query::Uuid => view.add("uuid length", ask(sys::GETFSUUID)?[0] & 0xff),
        Query::Foreign => drop(ask(sys::TIOCGWINSZ)?),
        Query::Fiemap { at, len, flags } => describe::extents(fd, (at, len), flags, view)?,
    }
    Ok(())
}

pub fn fsxattr(fd: BorrowedFd<'_>, view: &mut View) -> Result<()> {
    let [flags, extent_size, extents, project, ..] = sys::ioctl(fd, sys::FSGETXATTR, EMPTY)?;
    view.add("xflags", Value::Bits(flags.into()));
    view.add("extsize", extent_size);
    view.add("nextents", extents);
    view.add("project", project);
    Ok(())
}

pub fn chattr(fd: BorrowedFd<'_>, flags: IFlags) -> Result<()> {
    fs::ioctl_setflags(fd, (fs::ioctl_getflags(fd)? - CHATTR_FLAGS) | flags)
}

pub fn set_fsxattr(fd: BorrowedFd<'_>, flags: u32, project: u32) -> Result<()> {
    let mut argument = sys::ioctl(fd, sys::FSGETXATTR, EMPTY)?;
    (argument[0], argument[3]) = (flags, project);
    sys::ioctl(fd, sys::FSSETXATTR, argument).map(drop)
}

pub fn relabel(fd: BorrowedFd<'_>, label: &str) -> Result<Value> {
    let old = sys::ioctl(fd, sys::GETFSLABEL, EMPTY)?;
    let mut new = EMPTY;
    for (index, byte) in label.bytes().enumerate() {
        new[index / 4] |= u32::from(byte) << (index % 4 * 8);
    }
    sys::ioctl(fd, sys::SETFSLABEL, new)?;
    let read = sys::ioctl(fd, sys::GETFSLABEL, EMPTY)?
        .map(u32::to_le_bytes)
        .concat();
    sys::ioctl(fd, sys::SETFSLABEL, old)?;
    Ok(String::from_utf8_lossy(&read)
        .trim_end_matches('\0')
        .to_owned()
        .into())
}
