// SPDX-License-Identifier: GPL-2.0

//! The calls that a script is made of.

use std::fmt;

use rustix::fs::{Access, FallocateFlags, IFlags, OFlags, RenameFlags, StatxFlags, XattrFlags};
use rustix::io::ReadWriteFlags;
use rustix::mm::MapFlags;
use serde::{Deserialize, Serialize};

pub const PAGE: u64 = 4096;
/// How many descriptors a process holds at most, and how many file handles.
pub const SLOTS: usize = 5;
/// The names that `Call::Crowd` makes begin with this.
pub const CROWD: &str = "crowd-";
/// A group that only Bob is in.
pub const STAFF: u32 = 2000;

/// The processes of a script. Each value is a user id and a group id.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum User {
    Root = 0,
    Alice = 1000,
    Bob = 1001,
}

impl User {
    pub const ALL: [User; 3] = [User::Root, User::Alice, User::Bob];

    pub fn index(self) -> usize {
        match self {
            User::Root => 0,
            User::Alice => 1,
            User::Bob => 2,
        }
    }
}

/// One of a process's descriptors, with the mapping that was last made from it.
pub type Slot = usize;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Octal(pub u32);

impl fmt::Debug for Octal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#o}", self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Target {
    /// A path whose last symlink is followed.
    Path(String),
    /// A path whose last symlink is not.
    Name(String),
    Fd(Slot),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Buffer {
    Whole,
    /// Three vectors, of which the second is empty.
    Scattered,
    /// Only so many bytes can be reached.
    BadAfter(usize),
    /// The mapping of a slot, which may be of the same file.
    Mapping(Slot),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transfer {
    pub fd: Slot,
    /// `None` is the descriptor's position.
    pub at: Option<i64>,
    pub len: usize,
    pub buffer: Buffer,
    #[serde(with = "bitflags::serde")]
    pub flags: ReadWriteFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Whence {
    Set = libc::SEEK_SET as isize,
    Current = libc::SEEK_CUR as isize,
    End = libc::SEEK_END as isize,
    Data = libc::SEEK_DATA as isize,
    Hole = libc::SEEK_HOLE as isize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Copier {
    CopyFileRange,
    Sendfile,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Flush {
    Fsync,
    Fdatasync,
    Syncfs,
    Range,
    Forget,
    Readahead,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum When {
    Now,
    Omit,
    At(i64, u32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Xattr {
    Bytes(usize),
    /// Entries of a tag, permissions and an id.
    Acl(Vec<(u16, u16, u32)>),
    Capability,
}

/// The ioctls that only ask.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Query {
    Fioqsize,
    Fionread,
    Figetbsz,
    Version,
    Flags,
    Fsxattr,
    Uuid,
    /// One that is meant for terminals.
    Foreign,
    Fiemap {
        at: u64,
        len: u64,
        flags: u32,
    },
}

/// A range to allocate and unshare, and then a size to cut the file to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Shape {
    pub at: u64,
    pub len: u64,
    pub size: u64,
}

/// What all the processes do at once, in a directory that they share.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Race {
    /// Append records to one file.
    Append,
    /// Overwrite and read one range.
    Overwrite { at: u64, len: usize },
    /// Write interleaved pieces of one sparse file.
    Interleave { len: usize },
    /// Make the same names, exclusively.
    Claim,
    /// Rename new versions over one name, and read it.
    Replace,
    /// Add and remove links to one file, and attributes of it.
    Share,
}

#[derive(Clone, Debug, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantNames)]
pub enum Call {
    Open {
        fd: Slot,
        path: String,
        #[serde(with = "bitflags::serde")]
        flags: OFlags,
        mode: Octal,
    },
    Close(Slot),
    SetStatus(Slot, #[serde(with = "bitflags::serde")] OFlags),
    Chdir(String),
    Umask(Octal),
    LimitFileSize(Option<u64>),

    Mkdir(String, Octal),
    Mknod(String, Octal, u64),
    Symlink {
        body: String,
        path: String,
    },
    Link(Target, String),
    Unlink(String),
    Rmdir(String),
    Rename(
        String,
        String,
        #[serde(with = "bitflags::serde")] RenameFlags,
    ),
    Readlink(String, usize),
    /// Lists a directory through a buffer of this size.
    List(String, usize),
    /// Leaves a directory with this many more names than the script's own.
    Crowd(String, usize),
    SaveHandle(Slot, String),
    OpenHandle {
        fd: Slot,
        handle: Slot,
        #[serde(with = "bitflags::serde")]
        flags: OFlags,
    },

    Read(Transfer),
    Write(Transfer),
    /// Replaces the first run of bytes that are not zero, which must have space already.
    Overwrite {
        fd: Slot,
        mapped: bool,
    },
    /// Alternates `stat` and a change, faster than the coarse clock ticks.
    ChangeAfterStat(Slot),
    Truncate(String, i64),
    Ftruncate(Slot, i64),
    Fallocate {
        fd: Slot,
        #[serde(with = "bitflags::serde")]
        mode: FallocateFlags,
        at: u64,
        len: u64,
    },
    Seek(Slot, Whence, i64),
    Copy {
        how: Copier,
        from: Slot,
        from_at: u64,
        fd: Slot,
        at: u64,
        len: usize,
    },
    Flush(Slot, Flush),
    Lock {
        fd: Slot,
        exclusive: bool,
    },
    Map {
        fd: Slot,
        at: u64,
        len: usize,
        writable: bool,
        #[serde(with = "bitflags::serde")]
        flags: MapFlags,
    },
    Load {
        fd: Slot,
        at: usize,
        len: usize,
    },
    /// Beforehand the mapping is synced, or else its pages are dropped, so that the store faults.
    Store {
        fd: Slot,
        at: usize,
        len: usize,
        synced: bool,
    },

    Stat(Target),
    Statx(Target, #[serde(with = "bitflags::serde")] StatxFlags),
    Statfs,
    Access(String, #[serde(with = "bitflags::serde")] Access),
    Chmod(Target, Octal),
    Chown(Target, Option<u32>, Option<u32>),
    Utimens(Target, When, When),
    SetXattr(
        Target,
        String,
        Xattr,
        #[serde(with = "bitflags::serde")] XattrFlags,
    ),
    GetXattr(Target, String, usize),
    ListXattrs(Target, usize),
    RemoveXattr(Target, String),

    Ioctl(Slot, Query),
    /// Leaves these of the flags that `chattr` can set.
    Chattr(Slot, #[serde(with = "bitflags::serde")] IFlags),
    SetFsxattr {
        fd: Slot,
        flags: u32,
        project: u32,
    },
    /// Sets the label, reads it, and puts the old one back.
    Relabel(Slot, String),

    /// Joins a script, with this directory as the root.
    Enter(User, String),
    /// Lets go of the file system, but keeps its file handles.
    Leave,
    /// Leaves, and forgets all that a script has set.
    Reset,
    /// Describes the whole tree.
    Survey,
    /// Removes the whole tree.
    Clear,
    /// Does nothing, in place of a call that the other side refused.
    Pass,
    /// Wipes out an allowed difference in a file: sets its times, takes its privileges, and
    /// perhaps reshapes it.
    Level(Slot, Option<Shape>),
    Race(Race, usize),
    /// Describes what a race has left.
    Judge(Race),
}

fn name_and_parent(path: &str) -> [Target; 2] {
    let parent = match path.trim_end_matches('/').rsplit_once('/') {
        Some(("", _)) => "/",
        Some((parent, _)) => parent,
        None => ".",
    };
    [Target::Name(path.into()), Target::Path(parent.into())]
}

impl Call {
    pub fn name(&self) -> &'static str {
        self.into()
    }

    /// The files that the call may have changed.
    pub fn touches(&self) -> Vec<Target> {
        use Call::*;
        match self {
            Open { fd, path, .. } => {
                let [_, parent] = name_and_parent(path);
                vec![Target::Fd(*fd), Target::Path(path.clone()), parent]
            }
            Mkdir(path, _)
            | Mknod(path, ..)
            | Symlink { path, .. }
            | Unlink(path)
            | Rmdir(path) => name_and_parent(path).into(),
            Link(from, to) => [&[from.clone()][..], &name_and_parent(to)].concat(),
            Rename(from, to, _) => [name_and_parent(from), name_and_parent(to)].concat(),
            Readlink(path, _) => vec![Target::Name(path.clone())],
            List(path, _) | Crowd(path, _) | Truncate(path, _) => vec![Target::Path(path.clone())],
            Copy { from, fd, .. } => vec![Target::Fd(*fd), Target::Fd(*from)],
            Chmod(target, _)
            | Chown(target, ..)
            | Utimens(target, ..)
            | SetXattr(target, ..)
            | GetXattr(target, ..)
            | RemoveXattr(target, _) => vec![target.clone()],
            OpenHandle { fd, .. }
            | Read(Transfer { fd, .. })
            | Write(Transfer { fd, .. })
            | Overwrite { fd, .. }
            | ChangeAfterStat(fd)
            | Ftruncate(fd, _)
            | Fallocate { fd, .. }
            | Seek(fd, ..)
            | Flush(fd, _)
            | Map { fd, .. }
            | Load { fd, .. }
            | Store { fd, .. }
            | Ioctl(fd, _)
            | Chattr(fd, _)
            | SetFsxattr { fd, .. }
            | Level(fd, _) => vec![Target::Fd(*fd)],
            _ => Vec::new(),
        }
    }

    /// How many bytes the call is to put into a file, if it may stop short.
    pub fn length_mut(&mut self) -> Option<&mut usize> {
        match self {
            Call::Write(Transfer { len, .. })
            | Call::Copy { len, .. }
            | Call::Store { len, .. } => Some(len),
            _ => None,
        }
    }

    /// Whether it is a copy that a file system with clones can make by sharing pages.
    pub fn can_share(&self) -> bool {
        matches!(*self, Call::Copy { how: Copier::CopyFileRange, from_at, at, .. } if (from_at | at) % PAGE == 0)
    }
}

/// What a process is told to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub call: Call,
    /// The files to describe afterwards.
    pub watch: Vec<Target>,
    /// Decides the bytes that are written.
    pub salt: u64,
}
