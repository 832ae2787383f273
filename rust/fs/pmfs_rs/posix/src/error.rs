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
            Self::Core(error) => error.errno(),
            Self::Forbidden => libc::EPERM,
            Self::Unsupported => libc::EOPNOTSUPP,
            Self::PastEnd => libc::ENXIO,
        }
    }
}
