// SPDX-License-Identifier: GPL-2.0

//! Why a call fails.

/// The result of a call.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// An error of the core, or a refusal that never reached it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The core's.
    Core(pmfs_core::Error),
    /// The inode is immutable or append-only.
    Forbidden,
    /// An attribute has no known namespace, or does not suit its inode.
    Unsupported,
    /// A search for data or a hole has reached the end of the file.
    PastEnd,
    /// A rename would replace a coffer.
    Busy,
    /// Damage or a failure in a coffer. It has been answered there, and is not the outer volume's.
    Contained {
        /// The coffer's directory.
        dir: pmfs_core::Ino,
        /// What the nested volume said.
        error: pmfs_core::Error,
    },
}

impl From<pmfs_core::Error> for Error {
    fn from(error: pmfs_core::Error) -> Self {
        Self::Core(error)
    }
}

impl Error {
    /// Linux's number for it.
    pub fn errno(self) -> i32 {
        match self {
            Self::Core(error) | Self::Contained { error, .. } => error.errno(),
            Self::Busy => libc::EBUSY,
            Self::Forbidden => libc::EPERM,
            Self::Unsupported => libc::EOPNOTSUPP,
            Self::PastEnd => libc::ENXIO,
        }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Core(error) => error.fmt(f),
            Self::Contained { dir, error } => {
                write!(f, "in the coffer with inode {}: {error}", dir.0)
            }
            other => std::io::Error::from_raw_os_error(other.errno()).fmt(f),
        }
    }
}

impl std::error::Error for Error {}
