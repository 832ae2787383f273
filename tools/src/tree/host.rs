// SPDX-License-Identifier: GPL-2.0

//! The files of the machine on which the command runs.

use std::ffi::CStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt as _;

use pmfs_core::Attrs;
use rustix::fs::{IFlags, Mode, OFlags};
use rustix::path::Arg;
use rustix::process::{getrlimit, setrlimit, Resource, Rlimit};

pub const HERE: &CStr = c".";

/// The flags of chattr(1) that an inode keeps, each with its bit in [`Attrs::flags`].
pub const FLAGS: [(IFlags, u16); 7] = [
    (IFlags::SYNC, Attrs::SYNC),
    (IFlags::IMMUTABLE, Attrs::IMMUTABLE),
    (IFlags::APPEND, Attrs::APPEND),
    (IFlags::NODUMP, Attrs::NODUMP),
    (IFlags::NOATIME, Attrs::NOATIME),
    (IFlags::DIRSYNC, Attrs::DIRSYNC),
    (IFlags::PROJECT_INHERIT, Attrs::PROJINHERIT),
];

/// The numbers of a file's device and inode.
pub type Identity = (u64, u64);

pub fn identity(about: &std::fs::Metadata) -> Identity {
    (about.dev(), about.ino())
}

/// A stored device number is the kernel's `new_encode_dev`, which is the low half of a `dev_t`.
pub fn device_number(stored: u32) -> rustix::fs::Dev {
    stored.into()
}

/// Opens what `name` in `dir` is, never what it points to.
pub fn open_at(dir: impl AsFd, name: impl Arg, flags: OFlags) -> io::Result<std::fs::File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(dir, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

/// Each level of a tree holds a descriptor.
pub fn allow_many_open_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}
