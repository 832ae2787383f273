// SPDX-License-Identifier: GPL-2.0

//! What a device records.

use std::fmt;

use pmfs_core::{Drain, Fence, Flush};

use super::shared::Sharing;

/// A flush, a drain or a fence, by the name that the core gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Barrier {
    Flush(Flush),
    Drain(Drain),
    Fence(Fence),
}

impl fmt::Display for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flush(name) => write!(f, "Flush::{name:?}"),
            Self::Drain(name) => write!(f, "Drain::{name:?}"),
            Self::Fence(name) => write!(f, "Fence::{name:?}"),
        }
    }
}

/// Something that bears on what a power cut leaves. See [`pmfs_core::Media`].
#[derive(Clone, Debug)]
pub enum Access {
    /// Bytes go to this offset through the cache.
    Store(u64, Vec<u8>),
    /// Bytes go to this offset past the cache.
    Stream(u64, Vec<u8>),
    /// The lines at this offset and of this length start to be written back.
    Flush(u64, u64),
    /// The CPU waits for its streamed stores and its flushes, which the next fence of any CPU makes
    /// durable. On a quick device a drain is a fence.
    Drain,
    /// An ordering point.
    Fence,
    /// A store to the memory of a loan, which no power cut leaves.
    Share(Sharing),
}

/// One entry of a trace.
#[derive(Clone, Debug)]
pub struct Event {
    /// The CPU that made the access.
    pub cpu: u32,
    /// Which barrier it is, unless it is a store or the trace is the kernel's.
    pub name: Option<Barrier>,
    /// What it did.
    pub access: Access,
}

impl Access {
    /// Whether it is a flush, a drain or a fence.
    pub fn is_barrier(&self) -> bool {
        !matches!(self, Self::Store(..) | Self::Stream(..) | Self::Share(_))
    }
}
