// SPDX-License-Identifier: GPL-2.0

//! Calls on modes, owners, times and extended attributes.

use std::os::fd::BorrowedFd;

use rustix::fs::{self, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags, UTIME_NOW, UTIME_OMIT};
use rustix::io::{self, Result};

use super::{pattern, Worker};
use crate::call::{Target, When, Xattr};
use crate::clock::TOUCH;
use crate::report::Value;

/// Counts the changes that left the ctime which `stat` had just shown.
pub fn change_after_stat(fd: BorrowedFd<'_>) -> Result<usize> {
    let ctime = || fs::fstat(fd).map(|stat| (stat.st_ctime, stat.st_ctime_nsec));
    let mut unseen = 0;
    for round in 0..9 {
        let before = ctime()?;
        match round % 3 {
            0 => drop(io::pwrite(fd, b"x", 0)?),
            1 => fs::ftruncate(fd, fs::fstat(fd)?.st_size as u64 + 1)?,
            _ => fs::futimens(fd, &TOUCH)?,
        }
        unseen += usize::from(ctime()? == before);
    }
    Ok(unseen)
}

fn timespec(when: When) -> Timespec {
    let (tv_sec, tv_nsec) = match when {
        When::Now => (0, UTIME_NOW),
        When::Omit => (0, UTIME_OMIT),
        When::At(secs, nanos) => (secs, nanos.into()),
    };
    Timespec { tv_sec, tv_nsec }
}

fn encode(value: &Xattr, salt: u64) -> Vec<u8> {
    match value {
        Xattr::Bytes(len) => pattern(salt, *len),
        Xattr::Acl(entries) => {
            let words = entries
                .iter()
                .flat_map(|&(tag, bits, id)| [u32::from(tag) | (u32::from(bits) << 16), id]);
            [2].into_iter()
                .chain(words)
                .flat_map(u32::to_le_bytes)
                .collect()
        }
        // Revision 2, which permits CAP_NET_BIND_SERVICE.
        Xattr::Capability => [0x0200_0000, 1 << 10, 0, 0, 0]
            .map(u32::to_le_bytes)
            .concat(),
    }
}

/// Calls whichever of three functions suits the target.
macro_rules! by_target {
    ($worker:expr, $target:expr, [$path:ident, $name:ident, $fd:ident], $($argument:expr),*) => {
        match $target {
            Target::Path(path) => fs::$path(path, $($argument),*),
            Target::Name(path) => fs::$name(path, $($argument),*),
            Target::Fd(slot) => fs::$fd($worker.fd(*slot)?, $($argument),*),
        }
    };
}

impl Worker {
    pub(super) fn chmod(&self, target: &Target, mode: u32) -> Result<()> {
        by_target!(
            self,
            target,
            [chmod, chmod, fchmod],
            Mode::from_raw_mode(mode)
        )
    }

    pub(super) fn chown(&self, target: &Target, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
        let (directory, path, flags) = self.at(target)?;
        fs::chownat(
            directory,
            path,
            uid.map(Uid::from_raw),
            gid.map(Gid::from_raw),
            flags,
        )
    }

    pub(super) fn utimens(&self, target: &Target, atime: When, mtime: When) -> Result<()> {
        let (directory, path, flags) = self.at(target)?;
        let times = Timestamps {
            last_access: timespec(atime),
            last_modification: timespec(mtime),
        };
        fs::utimensat(directory, path, &times, flags)
    }

    pub(super) fn set_xattr(
        &self,
        target: &Target,
        name: &str,
        value: &Xattr,
        flags: XattrFlags,
    ) -> Result<()> {
        let value = encode(value, self.salt);
        by_target!(
            self,
            target,
            [setxattr, lsetxattr, fsetxattr],
            name,
            &value,
            flags
        )
    }

    pub(super) fn get_xattr(&self, target: &Target, name: &str, room: usize) -> Result<Value> {
        let mut value = vec![0; room];
        let len = by_target!(
            self,
            target,
            [getxattr, lgetxattr, fgetxattr],
            name,
            &mut value[..]
        )?;
        value.truncate(len);
        Ok(format!("{len} bytes, {}", Value::digest(&value)).into())
    }

    /// Gives the length of the list, and its names in order.
    pub(super) fn list_xattrs(&self, target: &Target, room: usize) -> Result<(usize, Vec<String>)> {
        let mut list = vec![0u8; room];
        let len = by_target!(
            self,
            target,
            [listxattr, llistxattr, flistxattr],
            &mut list[..]
        )?;
        list.truncate(len);
        let mut names: Vec<_> = String::from_utf8_lossy(&list)
            .split_terminator('\0')
            .map(String::from)
            .collect();
        names.sort();
        Ok((len, names))
    }

    pub(super) fn remove_xattr(&self, target: &Target, name: &str) -> Result<()> {
        by_target!(
            self,
            target,
            [removexattr, lremovexattr, fremovexattr],
            name
        )
    }
}
