// SPDX-License-Identifier: GPL-2.0

//! The values that callers and the core exchange.

use crate::format::layout::INODE_SIZE;

/// The longest name, of a directory entry or of an extended attribute.
pub const MAX_NAME: usize = 255;
/// The longest target of a symlink.
pub const MAX_TARGET: usize = 4095;
/// The largest file.
pub const MAX_FILE_SIZE: u64 = i64::MAX as u64;
/// The most names of a file, and the highest `st_nlink` of a directory.
pub const MAX_LINKS: u32 = i32::MAX as u32;
/// The most names in a directory.
pub const MAX_ENTRIES: u64 = u32::MAX as u64;
/// The longest value of an extended attribute.
pub const MAX_XATTR_VALUE: usize = 64 << 10;
/// The most bytes that an inode's extended attributes take together: their names and values,
/// and four bytes each.
pub const MAX_XATTR_TOTAL: usize = 256 << 10;
/// The most bytes that the names of an inode's extended attributes take together, each with a
/// NUL: what one `listxattr` can return.
pub const MAX_XATTR_LIST: usize = 64 << 10;

/// An inode's number: its offset on the device, in units of its size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ino(pub u64);

impl Ino {
    /// The number of the inode at the device offset `at`.
    pub const fn from_offset(at: u64) -> Self {
        Self(at / INODE_SIZE)
    }

    /// The inode's offset on the device.
    #[inline]
    pub const fn offset(self) -> u64 {
        self.0.saturating_mul(INODE_SIZE)
    }
}

/// A time, counted from 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time {
    /// Whole seconds.
    pub secs: i64,
    /// Nanoseconds, below 10⁹.
    pub nanos: u32,
}

/// A file's type. The numbers are those of `d_type`, and of the top four bits of a mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Kind {
    /// A named pipe.
    Fifo = 1,
    /// A character device.
    CharDevice = 2,
    /// A directory.
    Directory = 4,
    /// A block device.
    BlockDevice = 6,
    /// A regular file.
    #[default]
    File = 8,
    /// A symbolic link.
    Symlink = 10,
    /// A socket.
    Socket = 12,
}

impl Kind {
    /// The type whose `d_type` is `code`.
    pub const fn from_code(code: u8) -> Option<Self> {
        Some(match code {
            1 => Self::Fifo,
            2 => Self::CharDevice,
            4 => Self::Directory,
            6 => Self::BlockDevice,
            8 => Self::File,
            10 => Self::Symlink,
            12 => Self::Socket,
            _ => return None,
        })
    }

    /// The type in `mode`.
    pub const fn from_mode(mode: u16) -> Option<Self> {
        Self::from_code((mode >> 12) as u8)
    }

    /// The type's bits of a mode.
    pub const fn mode_bits(self) -> u16 {
        (self as u16) << 12
    }
}

/// What callers may set on an inode. The core stores these and does not act on them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attrs {
    /// The low twelve bits of the mode.
    pub permissions: u16,
    /// The low byte of the flags of `chattr`: sync, immutable, append, nodump, noatime; and
    /// [`Attrs::DIRSYNC`].
    pub flags: u16,
    /// The owner.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// The project.
    pub project: u32,
    /// The last access.
    pub atime: Time,
    /// The last change of the contents.
    pub mtime: Time,
    /// The last change of the inode.
    pub ctime: Time,
}

impl Attrs {
    /// Stands in [`flags`](Self::flags) for `FS_DIRSYNC_FL`, which does not fit.
    pub const DIRSYNC: u16 = 1 << 8;

    /// The attributes of something that root makes at `now`.
    pub const fn new(permissions: u16, now: Time) -> Self {
        Self {
            permissions,
            flags: 0,
            uid: 0,
            gid: 0,
            project: 0,
            atime: now,
            mtime: now,
            ctime: now,
        }
    }

    /// Records a change of the contents.
    pub fn modified(&mut self, now: Time) {
        self.mtime = now;
        self.ctime = now;
    }

    /// Like [`modified`](Self::modified), if there is a time to record.
    #[inline]
    pub fn modified_if(&mut self, now: Option<Time>) {
        if let Some(now) = now {
            self.modified(now);
        }
    }
}

/// An inode in the latest view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    /// Its number.
    pub ino: Ino,
    /// Tells it from earlier inodes with the same number.
    pub generation: u32,
    /// Its type.
    pub kind: Kind,
    /// What callers set.
    pub attrs: Attrs,
    /// When it was made.
    pub btime: Time,
    /// `st_nlink`: for a directory, two more than its subdirectories.
    pub nlink: u32,
    /// The bytes of a file or of a symlink's target; the names in a directory.
    pub size: u64,
    /// The pages that it owns, those of its file map included.
    pub pages: u64,
    /// A device node's number, as it was given.
    pub rdev: u32,
    /// A directory's parent. The root is its own.
    pub parent: Ino,
    /// Whether it has any extended attribute.
    pub has_xattrs: bool,
    /// The bytes that those take.
    pub xattr_bytes: u32,
}

/// An inode to be made.
#[derive(Clone, Copy, Debug, Default)]
pub struct NewInode<'a> {
    /// Its type.
    pub kind: Kind,
    /// Its attributes. The `ctime` is also its birth time, and the directory's new times.
    pub attrs: Attrs,
    /// A device node's number.
    pub rdev: u32,
    /// A symlink's target.
    pub target: &'a [u8],
    /// The names and values of extended attributes that commit with it. No name is repeated.
    pub xattrs: &'a [(&'a [u8], &'a [u8])],
}

/// A name in a listing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DirEntry<'a> {
    /// The name.
    pub name: &'a [u8],
    /// What it names.
    pub ino: Ino,
    /// The type of what it names.
    pub kind: Kind,
    /// Its position: a listing from here starts with it, and one from the next number follows
    /// it. Positions lie strictly between 2 and `i64::MAX - 1`, and never change.
    pub cookie: u64,
}

/// A run of a file's pages that is a hole, or is contiguous on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The device offset of its first page, or `None` for a hole.
    pub at: Option<u64>,
    /// Its length in pages, at least one.
    pub pages: u64,
}

/// Sizes and use, for `statfs`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The pages of the pool, less the few that are kept for renames.
    pub pages: u64,
    /// Those that are free in the latest view. Pages that lose their last cell count once their
    /// batch has run, and all others at once.
    pub free_pages: u64,
    /// Those that only root may take.
    pub reserved_pages: u64,
    /// The inodes in the latest view.
    pub inodes: u64,
}
