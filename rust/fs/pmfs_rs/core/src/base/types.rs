// SPDX-License-Identifier: GPL-2.0

//! The values that callers and the core exchange.

use super::numbers::{Ino, Offset, INODE_SIZE, LINE, PAGE};

/// The type that `statfs` gives for a mount.
pub const F_TYPE: u32 = u32::from_be_bytes(*b"PMRS");

/// The version of the format that is written. Version 1 is read, and upgraded.
pub const FORMAT_VERSION: u32 = 2;
/// The longest name, of a directory entry or of an extended attribute.
pub const MAX_NAME: usize = 255;
/// The longest target of a symlink.
pub const MAX_TARGET: usize = 4095;
/// The largest file.
pub const MAX_FILE_SIZE: u64 = i64::MAX as u64;
/// The most names of a file, and the highest `st_nlink` of a directory.
pub const MAX_LINKS: u32 = i32::MAX as u32;
/// The most directories in a directory.
pub const MAX_SUBDIRS: u32 = MAX_LINKS - 2;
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

/// A time, counted from 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time {
    /// Whole seconds.
    pub secs: i64,
    /// Nanoseconds, below 10⁹.
    pub nanos: u32,
}

impl Time {
    /// The nanoseconds of a second.
    pub const SECOND: i64 = 1_000_000_000;

    /// The nanoseconds since 1970, or the nearest number that fits.
    #[inline(always)]
    pub const fn as_nanos(self) -> i64 {
        self.secs
            .saturating_mul(Self::SECOND)
            .saturating_add(self.nanos as i64)
    }

    /// The time so many nanoseconds after 1970.
    #[inline(always)]
    pub const fn from_nanos(nanos: i64) -> Self {
        Self {
            secs: nanos.div_euclid(Self::SECOND),
            nanos: nanos.rem_euclid(Self::SECOND) as u32,
        }
    }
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

/// What callers may set on an inode. It is for the front end to check permissions against them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attrs {
    /// The low twelve bits of the mode.
    pub permissions: u16,
    /// The flags of `chattr`, from [`Attrs::SYNC`] to [`Attrs::PROJINHERIT`], and the [`Attrs::EXTENT_HINT`].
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
    /// Changes are durable on return. This and the next four have the bits of `FS_*_FL`.
    pub const SYNC: u16 = 0x08;
    /// Nothing may change.
    pub const IMMUTABLE: u16 = 0x10;
    /// Writes may only append.
    pub const APPEND: u16 = 0x20;
    /// `dump` skips it.
    pub const NODUMP: u16 = 0x40;
    /// Reads leave its atime alone.
    pub const NOATIME: u16 = 0x80;
    /// Changes to this directory's names are durable on return. `FS_DIRSYNC_FL` would not fit.
    pub const DIRSYNC: u16 = 1 << 8;
    /// What is made in this directory gets its project, and nothing of another can get a name here.
    pub const PROJINHERIT: u16 = 1 << 9;
    /// The bits that hold the binary logarithm of the [`extent_hint`](Self::extent_hint).
    pub const EXTENT_HINT: u16 = 0x1f << 10;

    /// The bytes in which a file gets its space, if that is to be more than it writes. A directory hands it down.
    pub fn extent_hint(&self) -> Option<u64> {
        let order = (self.flags & Self::EXTENT_HINT) >> Self::EXTENT_HINT.trailing_zeros();
        Some(1 << order).filter(|&bytes| bytes >= PAGE)
    }

    /// The project that this directory hands down, if it does.
    #[inline]
    pub fn inherited_project(&self) -> Option<u32> {
        (self.flags & Self::PROJINHERIT != 0).then_some(self.project)
    }

    /// What a new inode of `kind` takes over from the `flags` of its directory, as on ext4.
    #[inline]
    pub const fn inherited_flags(flags: u16, kind: Kind) -> u16 {
        const ALWAYS: u16 = Attrs::NODUMP | Attrs::NOATIME;
        const OF_FILES: u16 = ALWAYS | Attrs::SYNC | Attrs::EXTENT_HINT;
        flags
            & match kind {
                Kind::Directory => OF_FILES | Self::DIRSYNC | Self::PROJINHERIT,
                Kind::File => OF_FILES,
                _ => ALWAYS,
            }
    }

    /// Whether the two differ in nothing but their times.
    #[inline]
    pub(crate) fn differs_only_in_times(&self, other: &Self) -> bool {
        let rest = |it: &Self| (it.permissions, it.flags, it.uid, it.gid, it.project);
        rest(self) == rest(other)
    }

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
    /// The size of the cell that holds a small file's data.
    pub cell_bytes: u16,
    /// Whether it is a [coffer](crate::coffer)'s directory or vault.
    pub is_coffer: bool,
}

impl Stat {
    /// `st_size`. A directory's grows with its table, and is never 0, which programs take for a
    /// failure.
    #[inline(always)]
    pub fn shown_size(&self) -> u64 {
        match self.kind {
            Kind::Directory => self.pages.wrapping_add(1).wrapping_mul(PAGE),
            _ => self.size,
        }
    }

    /// `st_blocks`.
    #[inline(always)]
    pub fn sectors(&self) -> u64 {
        sectors(self.kind, self.pages, self.xattr_bytes, self.cell_bytes)
    }
}

/// `st_blocks`. Each directory counts one for its names, which lie among those of others.
#[inline]
pub(crate) fn sectors(kind: Kind, pages: u64, xattr_bytes: u32, cell_bytes: u16) -> u64 {
    const SECTOR: u64 = 512;
    pages
        .wrapping_mul(PAGE / SECTOR)
        .wrapping_add(
            u64::from(xattr_bytes)
                .wrapping_add(cell_bytes.into())
                .div_ceil(SECTOR),
        )
        .wrapping_add((kind == Kind::Directory).into())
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
    /// Where its first page starts, or `None` for a hole.
    pub at: Option<Offset>,
    /// Its length in pages, at least one.
    pub pages: u64,
    /// What lies there.
    pub kind: ExtentKind,
}

impl Extent {
    /// So many pages that have no place on the device.
    #[inline]
    pub const fn hole(pages: u64) -> Self {
        Self {
            at: None,
            pages,
            kind: ExtentKind::Zeros,
        }
    }
}

/// What an [`Extent`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExtentKind {
    /// The file's bytes.
    Written,
    /// The same, in pages that other places may name too.
    Shared,
    /// It reads as zeros: a hole, or unwritten pages, which hold anything.
    Zeros,
    /// The first bytes of the file, in a cell of this size. Zeros follow them.
    Cell(u16),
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

impl Usage {
    /// The free pages that anybody may take.
    pub fn available_pages(&self) -> u64 {
        self.free_pages.saturating_sub(self.reserved_pages)
    }

    /// How many more empty files fit. Each takes an inode, and a line for its name.
    pub fn free_inodes(&self) -> u64 {
        const PER_PAGE: u64 = PAGE / (INODE_SIZE + LINE);
        self.free_pages.saturating_mul(PER_PAGE)
    }
}
