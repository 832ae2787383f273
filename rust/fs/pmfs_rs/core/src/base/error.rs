// SPDX-License-Identifier: GPL-2.0

//! Why an operation failed.

use core::fmt;

use super::numbers::{Features, Offset};
use super::types::FORMAT_VERSION;

/// The result of anything that can fail in the core.
pub type Result<T = (), E = Error> = core::result::Result<T, E>;

/// A failure, with the errno that stands for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// `ENOENT`
    NotFound,
    /// `EEXIST`
    Exists,
    /// `ENOTDIR`
    NotDirectory,
    /// `EISDIR`
    IsDirectory,
    /// `ENOTEMPTY`
    NotEmpty,
    /// `ENAMETOOLONG`
    NameTooLong,
    /// `EMLINK`
    TooManyLinks,
    /// `EFBIG`
    FileTooLarge,
    /// `ENOSPC`
    NoSpace,
    /// `EDQUOT`
    OverQuota,
    /// `ENOMEM`
    NoMemory,
    /// `EINVAL`
    Invalid,
    /// `ENODATA`: no such extended attribute.
    NoAttribute,
    /// `ERANGE`: the caller's buffer is too small, or an attribute's name or value too long.
    Range,
    /// `EPERM`: nothing in a coffer can have that.
    Forbidden,
    /// `EOPNOTSUPP`: a coffer keeps no such attribute, or these files cannot share pages.
    Unsupported,
    /// `EBADE`: two ranges that were to be deduplicated hold different bytes.
    Differs,
    /// `EXDEV`: a name cannot move into a coffer or out of one.
    CrossesCoffer,
    /// `EXDEV`: a directory that hands down its project takes no name for an inode of another.
    CrossesProject,
    /// `ENOSPC`: the chunk at this offset has yet to be [backed](crate::Media::back).
    Unbacked {
        /// Where.
        at: Offset,
    },
    /// `ESTALE`
    Stale,
    /// `EROFS`
    ReadOnly,
    /// `EINTR`: a long operation stopped because its caller is being killed.
    Interrupted,
    /// `EAGAIN`: the caller asked not to wait.
    WouldBlock,
    /// `EIO`: the volume was shut down, by request or because a batch failed.
    ShutDown,
    /// `EIO`: a transaction had no room for a record. That is a bug, and it stops the volume.
    Overrun,
    /// `EIO`: the device failed to make stores durable.
    NotDurable,
    /// `EIO`: the device could not read or write at this offset.
    Io {
        /// Where.
        at: Offset,
    },
    /// `EIO`: a file's data could not be read at this offset, in order to copy or to compare it. That harms nothing else.
    BadData {
        /// Where.
        at: Offset,
    },
    /// `EUCLEAN`
    Corrupt {
        /// What is damaged.
        what: Damage,
        /// Where.
        at: Offset,
    },
    /// `EINVAL`: the device cannot be mounted.
    Refused(Refusal),
}

/// A kind of damage. The numbers are stored in the superblock's error record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Damage {
    /// The superblock fails its checksum or describes an impossible device.
    Superblock = 1,
    /// One of the superblock's counters.
    State = 2,
    /// An offset lies outside the device or the pool.
    Address = 3,
    /// The page map or a cell page's header disagrees with what uses the space.
    Allocation = 4,
    /// An inode.
    Inode = 5,
    /// A pointer in a file map.
    FileMap = 6,
    /// A directory entry or a link between entries.
    Entry = 7,
    /// A directory's hash table.
    Table = 8,
    /// A symlink's target or a set of extended attributes.
    Blob = 9,
    /// The list of orphans.
    Orphans = 10,
    /// The intents of the last batch.
    Intents = 11,
    /// A link count.
    LinkCount = 12,
    /// The table of quotas.
    Quota = 13,
}

impl Damage {
    const NAMES: [(Self, &'static str); 13] = [
        (Self::Superblock, "superblock"),
        (Self::State, "superblock counter"),
        (Self::Address, "address"),
        (Self::Allocation, "allocation mark"),
        (Self::Inode, "inode"),
        (Self::FileMap, "file map"),
        (Self::Entry, "directory entry"),
        (Self::Table, "directory index"),
        (Self::Blob, "symlink target or extended attribute"),
        (Self::Orphans, "orphan list"),
        (Self::Intents, "intent log"),
        (Self::LinkCount, "link count"),
        (Self::Quota, "table of quotas"),
    ];

    /// The kind that is stored as `code`.
    pub fn from_code(code: u64) -> Option<Self> {
        let mut kinds = Self::NAMES.iter().map(|&(kind, _)| kind);
        kinds.find(|&kind| kind as u64 == code)
    }

    /// Names what is damaged.
    pub fn name(self) -> &'static str {
        let found = Self::NAMES.iter().find(|(kind, _)| *kind == self);
        found.map_or("", |(_, name)| name)
    }

    /// The error for this damage at `at`.
    pub const fn at(self, at: Offset) -> Error {
        Error::Corrupt { what: self, at }
    }
}

/// Why a device that may be sound cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The device is blank or holds something else.
    NotPmfs,
    /// The signature that other tools know it by has been erased.
    Wiped,
    /// The format has this version, which is not ours.
    Version(u32),
    /// These incompatible features are unknown.
    Incompatible(Features),
    /// These features are unknown, and allow only reading.
    ReadOnlyFeatures(Features),
    /// The file system needs more bytes than the device has.
    DeviceTooSmall {
        /// The bytes needed.
        needed: u64,
    },
    /// The device is beyond the format's limit.
    DeviceTooLarge,
    /// Every epoch has been used.
    EpochsSpent,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NotPmfs => f.write_str(
                "no pmfs_rs file system: the device is blank or holds something else; \
                 mkfs.pmfs_rs formats it",
            ),
            Self::Wiped => f.write_str(
                "the signature has been erased, as by wipefs; fsck.pmfs_rs -y writes it again",
            ),
            Self::Version(version) => write!(
                f,
                "format version {version} is not supported, only 1 to {FORMAT_VERSION}; \
                 use a newer pmfs_rs"
            ),
            Self::Incompatible(features) => {
                write!(
                    f,
                    "unknown incompatible features {:#x}; use a newer pmfs_rs",
                    features.bits()
                )
            }
            Self::ReadOnlyFeatures(features) => write!(
                f,
                "unknown read-only features {:#x}; mount with -o ro or use a newer pmfs_rs",
                features.bits()
            ),
            Self::DeviceTooSmall { needed } => {
                write!(
                    f,
                    "the file system needs {needed} bytes and the device is smaller"
                )
            }
            Self::DeviceTooLarge => f.write_str("the device is larger than the limit of 64 TiB"),
            Self::EpochsSpent => f.write_str(
                "the limit on writable mounts is reached; mount with -o ro and copy the files",
            ),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::NotFound => "no such file or directory",
            Self::Exists => "the name exists",
            Self::NotDirectory => "not a directory",
            Self::IsDirectory => "is a directory",
            Self::NotEmpty => "the directory is not empty",
            Self::NameTooLong => "the name is too long",
            Self::TooManyLinks => "too many links",
            Self::FileTooLarge => "the file is too large",
            Self::NoSpace | Self::Unbacked { .. } => "no space left on the device",
            Self::Forbidden => "a coffer has one owner, and grants no privilege",
            Self::Unsupported => "a coffer keeps only attributes that start with user.",
            Self::CrossesCoffer => "a name cannot move into a coffer or out of one",
            Self::OverQuota => "quota exceeded",
            Self::Differs => "the ranges hold different bytes",
            Self::CrossesProject => "a name cannot move into another project",
            Self::NoMemory => "out of memory",
            Self::Invalid => "invalid argument",
            Self::NoAttribute => "no such attribute",
            Self::Range => "too long for its buffer or its limit",
            Self::Stale => "stale file handle",
            Self::ReadOnly => "the file system is read-only",
            Self::Interrupted => "interrupted",
            Self::WouldBlock => "it would have to wait",
            Self::ShutDown => "the file system is shut down",
            Self::Overrun => "a call outran its room in the queue; please report this",
            Self::NotDurable => "the device failed to flush, so nothing later is durable",
            Self::Io { at } => return write!(f, "device error at offset {at:#x}"),
            Self::BadData { at } => return write!(f, "poisoned data at device offset {at:#x}"),
            Self::Corrupt { what, at } => {
                return write!(
                    f,
                    "damaged {} at offset {at:#x}; run fsck.pmfs_rs",
                    what.name()
                )
            }
            Self::Refused(why) => return why.fmt(f),
        })
    }
}

impl Error {
    /// What it means if it has come from an access to a file's data.
    #[cold]
    pub(crate) const fn in_data(self) -> Self {
        match self {
            Self::Io { at } => Self::BadData { at },
            other => other,
        }
    }

    /// The code and the offset that a record of errors has for it, unless it is the caller's own affair.
    pub const fn as_recorded(self) -> Option<(u64, Offset)> {
        match self {
            Self::Corrupt { what, at } => Some((what as u64, at)),
            Self::Io { at } => Some((0, at)),
            Self::NotDurable => Some((0, Offset::NONE)),
            _ => None,
        }
    }

    /// Linux's number for it, which is the same on x86-64 and arm64.
    pub const fn errno(self) -> i32 {
        match self {
            Self::Forbidden => 1,
            Self::NotFound => 2,
            Self::Interrupted => 4,
            Self::ShutDown
            | Self::Overrun
            | Self::NotDurable
            | Self::Io { .. }
            | Self::BadData { .. } => 5,
            Self::WouldBlock => 11,
            Self::NoMemory => 12,
            Self::Exists => 17,
            Self::CrossesCoffer | Self::CrossesProject => 18,
            Self::Differs => 52,
            Self::NotDirectory => 20,
            Self::IsDirectory => 21,
            Self::Invalid | Self::Refused(_) => 22,
            Self::FileTooLarge => 27,
            Self::NoSpace | Self::Unbacked { .. } => 28,
            Self::ReadOnly => 30,
            Self::TooManyLinks => 31,
            Self::Range => 34,
            Self::NameTooLong => 36,
            Self::NotEmpty => 39,
            Self::NoAttribute => 61,
            Self::Unsupported => 95,
            Self::Stale => 116,
            Self::Corrupt { .. } => 117,
            Self::OverQuota => 122,
        }
    }
}

impl core::error::Error for Error {}
