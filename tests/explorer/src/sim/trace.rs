// SPDX-License-Identifier: GPL-2.0

//! What a device records.

use std::panic::Location;

/// The call in the source that made an access.
pub type Site = &'static Location<'static>;

/// Something that bears on what a power cut leaves. See [`pmfs_core::Media`].
#[derive(Clone, Debug)]
pub enum Access {
    /// Bytes go to this offset through the cache.
    Store(u64, Vec<u8>),
    /// Bytes go to this offset past the cache.
    Stream(u64, Vec<u8>),
    /// The lines at this offset and of this length start to be written back.
    Flush(u64, u64),
    /// The CPU waits for its streamed stores.
    Drain,
    /// An ordering point.
    Fence,
}

/// One entry of a trace.
#[derive(Clone, Debug)]
pub struct Event {
    /// The CPU that made the access.
    pub cpu: u32,
    /// Where, unless the trace is the kernel's.
    pub site: Option<Site>,
    /// What it did.
    pub access: Access,
}

impl Access {
    /// Whether it is a flush, a drain or a fence.
    pub fn is_barrier(&self) -> bool {
        !matches!(self, Self::Store(..) | Self::Stream(..))
    }
}
