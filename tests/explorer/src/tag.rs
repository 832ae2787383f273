// SPDX-License-Identifier: GPL-2.0

//! The values that an operation writes. They differ from call to call, so that a tree shows which
//! calls it has seen.

use pmfs_core::{Attrs, Kind, Time};

use crate::sim::MARKER;

/// The number of a call, unique in the life of a file system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(pub u32);

impl Tag {
    /// The name of the extended attribute that an inode can be born with.
    pub const BIRTH_XATTR: &'static str = "user.born";

    /// Hands out this tag and moves on to the next.
    pub fn take(&mut self) -> Self {
        self.0 += 1;
        Self(self.0 - 1)
    }

    /// When the call is made: before 1970 for the first few, and soon after 2038.
    pub fn now(self) -> Time {
        Time {
            secs: (i64::from(self.0) - 3) << 28,
            nanos: self.0,
        }
    }

    /// What the call writes at `pos`. No byte is zero or the marker.
    pub fn bytes(self, pos: u64, len: usize) -> Vec<u8> {
        const VALUES: u32 = 157;
        const _: () = assert!(VALUES < MARKER as u32);
        let first = (pos % u64::from(VALUES)) as u32 + self.0 % VALUES * 31;
        let cycle = (first..first + VALUES).map(|each| (each % VALUES + 1) as u8);
        let mut bytes = cycle.collect::<Vec<_>>().repeat(len / VALUES as usize + 1);
        bytes.truncate(len);
        bytes
    }

    /// The attributes that the call gives to a new inode, or sets on an old one.
    pub fn attrs(self) -> Attrs {
        Attrs {
            flags: self.0 as u16 & 0xc0,
            uid: self.0,
            gid: self.0 + 1000,
            project: self.0 * 3,
            ..Attrs::new(self.0 as u16 & 0o777, self.now())
        }
    }

    /// The device number of a new inode of `kind`. A character device is a whiteout.
    pub fn rdev(self, kind: Kind) -> u32 {
        match kind {
            Kind::BlockDevice => self.0 & 0xff,
            _ => 0,
        }
    }

    /// The user whose limit a call sets.
    pub const LIMITED_USER: u32 = 2;

    /// The limit on inodes that the call sets.
    pub fn limit(self) -> u64 {
        1_000_000 + u64::from(self.0)
    }

    /// The label that the call sets. It fills the field, and with it more than one word.
    pub fn label(self) -> Vec<u8> {
        self.bytes(0, pmfs_core::format::superblock::MAX_LABEL)
    }
}
