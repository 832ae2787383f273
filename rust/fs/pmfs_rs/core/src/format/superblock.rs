// SPDX-License-Identifier: GPL-2.0

//! The superblock, and its record of errors.

use core::mem::offset_of;

use zerocopy::byteorder::little_endian::{I64, U32, U64};
use zerocopy::IntoBytes as _;
use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::layout::{self, MAX_PAGES, MIN_PAGES};
use super::word::Salt;
use crate::base::{
    bytes_in, Damage, Error, Features, Ino, Media, Offset, Platform, Refusal, Result,
};

/// The first bytes of the device.
pub const MAGIC: [u8; 8] = *b"PMFS_RS\0";
/// The version of the format.
pub const VERSION: u32 = crate::base::FORMAT_VERSION;
/// The magic number of System V's file system, for which Linux has no driver. Tools that do not know
/// ours would otherwise take the device for blank. A mount requires it, so that `wipefs` works.
pub const SIGNATURE: u64 = 0xfd18_7e20;
/// The longest label, in bytes.
pub const MAX_LABEL: usize = 64;

/// What describes a file system. A replica holds the same bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Superblock {
    /// [`MAGIC`].
    pub magic: [u8; 8],
    /// From 1 to [`VERSION`].
    pub version: U32,
    /// The CRC32C, from all ones, of everything after this field.
    pub checksum: U32,
    /// Features that older code may ignore: [`Features::EXTENT_HINTS`].
    pub compatible: Features,
    /// Features that older code may only read. None is defined.
    pub read_only: Features,
    /// Features that older code must refuse. None is defined.
    pub incompatible: Features,
    /// The size in pages.
    pub pages: U64,
    /// The pages that only root may take.
    pub reserved_pages: U64,
    /// The root directory's inode number.
    pub root: U64,
    /// See [`Salt`].
    pub salt: U64,
    /// The key of the hash of names.
    pub hash_key: [U64; 2],
    /// When mkfs ran, in seconds.
    pub created: I64,
    /// The UUID.
    pub uuid: [u8; 16],
    /// In a coffer's vault, the number of its directory in the outer volume. Otherwise 0.
    pub coffer: U64,
    /// The inode number of the [table of quotas](super::quota), or 0.
    pub quotas: U64,
    /// The label, padded with zeros.
    pub label: [u8; MAX_LABEL],
}

const _: () = assert!(size_of::<Superblock>() == 192 && offset_of!(Superblock, label) == 128);

impl Superblock {
    /// The checksum that it should hold.
    pub fn sum<P: Platform>(&self) -> u32 {
        let covered = self.as_bytes().get(offset_of!(Self, compatible)..);
        P::crc32c(u32::MAX, covered.unwrap_or_default())
    }

    /// Checks a superblock that was read from `at`, on a device of `device_size` bytes.
    pub fn check<P: Platform>(&self, at: Offset, device_size: u64) -> Result {
        let pages = self.pages.get();
        let refusal = if self.magic != MAGIC {
            Refusal::NotPmfs
        } else if !(1..=VERSION).contains(&self.version.get()) {
            Refusal::Version(self.version.get())
        } else if self.checksum.get() != self.sum::<P>() {
            return Err(Damage::Superblock.at(at));
        } else if let Some(features) = self.incompatible.beyond(0) {
            Refusal::Incompatible(features)
        } else if !(MIN_PAGES..=MAX_PAGES).contains(&pages)
            || self.reserved_pages.get() > layout::pool_pages(pages)
            || self.is_version_1() && self.quotas.get() != 0
            || !layout::in_pool(self.root().offset().page(), pages)
        {
            return Err(Damage::Superblock.at(at));
        } else if bytes_in(pages) > device_size {
            Refusal::DeviceTooSmall {
                needed: bytes_in(pages),
            }
        } else {
            return Ok(());
        };
        Err(Error::Refused(refusal))
    }

    /// Refuses a file system whose [`SIGNATURE`] is missing from `media`. Version 1 has none.
    pub fn check_signature(&self, media: &impl Media) -> Result {
        match self.is_version_1() || media.load(layout::SIGNATURE)? == SIGNATURE {
            true => Ok(()),
            false => Err(Error::Refused(Refusal::Wiped)),
        }
    }

    /// Whether no writable mount has upgraded it yet.
    pub fn is_version_1(&self) -> bool {
        self.version.get() == 1
    }

    /// Whether it lies in a coffer's vault, whose holes read as zeros.
    pub fn is_nested(&self) -> bool {
        self.coffer.get() != 0
    }

    /// The table of quotas, if it has one. What a coffer holds counts as its vault does.
    #[inline]
    pub fn quota_table(&self) -> Option<Ino> {
        (self.quotas.get() != 0 && !self.is_nested()).then(|| Ino(self.quotas.get()))
    }

    /// Where it counts its used pages.
    pub fn used_pages_at(&self) -> Offset {
        match self.is_version_1() {
            true => layout::state::OLD_USED_PAGES,
            false => layout::state::USED_PAGES,
        }
    }

    /// Refuses a file system that has features which this code may only read.
    pub fn check_writable(&self) -> Result {
        let unknown = self.read_only.beyond(0).map(Refusal::ReadOnlyFeatures);
        unknown.map_or(Ok(()), |why| Err(Error::Refused(why)))
    }

    /// The root directory.
    pub fn root(&self) -> Ino {
        Ino(self.root.get())
    }

    /// What every check is salted with.
    pub fn salt(&self) -> Salt {
        Salt(self.salt.get())
    }

    /// The label without its padding.
    pub fn label(&self) -> &[u8] {
        self.label
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default()
    }

    /// Sets the label. One that is too long, or holds a NUL, is invalid.
    pub fn set_label(&mut self, label: &[u8]) -> Result {
        let mut padded = [0; MAX_LABEL];
        let room = padded
            .get_mut(..label.len())
            .filter(|_| !label.contains(&0));
        room.ok_or(Error::Invalid)?.copy_from_slice(label);
        self.label = padded;
        Ok(())
    }
}

/// One error that a mount met.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ErrorEvent {
    /// When, in seconds.
    pub time: I64,
    /// The number of a [`Damage`], or 0 for memory that could not be read.
    pub code: U64,
    /// The offset on the device.
    pub at: U64,
}

/// The errors since the last repair. It is advice, so it has no checksum: any count but zero
/// makes fsck look.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ErrorLog {
    /// How many there were.
    pub count: U64,
    /// The first.
    pub first: ErrorEvent,
    /// The last.
    pub last: ErrorEvent,
}

const _: () = assert!(size_of::<ErrorLog>() == 56);
