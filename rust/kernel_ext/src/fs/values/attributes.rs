// SPDX-License-Identifier: GPL-2.0

//! What is known of an inode, as plain values.

use crate::bindings::{self, KEXT_ACL_TYPE_ACCESS, KEXT_ACL_TYPE_DEFAULT};
use crate::prelude::*;
use kernel::page::PAGE_SIZE;

/// A time, counted from 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timestamp {
    /// Whole seconds.
    pub secs: i64,
    /// Nanoseconds.
    pub nanos: u32,
}

impl From<bindings::timespec64> for Timestamp {
    #[inline]
    fn from(time: bindings::timespec64) -> Self {
        Self {
            secs: time.tv_sec,
            nanos: time.tv_nsec as u32,
        }
    }
}

impl From<Timestamp> for bindings::timespec64 {
    #[inline]
    fn from(time: Timestamp) -> Self {
        Self {
            tv_sec: time.secs,
            tv_nsec: time.nanos as c_long,
        }
    }
}

/// The bits of a mode that are not its type.
pub(crate) const PERMISSIONS: u16 = bindings::S_IALLUGO as u16;

/// What users can set on an inode. Ids are those of the initial user namespace.
#[derive(Clone, Copy)]
pub struct Attributes {
    /// The low twelve bits of the mode.
    pub permissions: u16,
    /// The [`flags`] of `chattr`.
    pub flags: u32,
    /// The owner.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// The last access.
    pub atime: Timestamp,
    /// The last change of the contents.
    pub mtime: Timestamp,
    /// The last change of the inode.
    pub ctime: Timestamp,
}

/// The alignment that direct I/O is said to need.
const SECTOR: u32 = 512;

/// The bytes that a write with `RWF_ATOMIC` may have, if they are a power of two.
pub const ATOMIC_LENGTHS: core::ops::RangeInclusive<usize> =
    PAGE_SIZE..=crate::dax::HUGE_PAGE as usize;

/// The flags of `chattr` that the VFS knows.
pub mod flags {
    use crate::bindings;

    /// Changes are durable on return.
    pub const SYNC: u32 = bindings::FS_SYNC_FL;
    /// Nothing may change.
    pub const IMMUTABLE: u32 = bindings::FS_IMMUTABLE_FL;
    /// Writes may only append.
    pub const APPEND: u32 = bindings::FS_APPEND_FL;
    /// `dump` skips it.
    pub const NODUMP: u32 = bindings::FS_NODUMP_FL;
    /// Reads leave its atime alone.
    pub const NOATIME: u32 = bindings::FS_NOATIME_FL;
    /// Changes to this directory's names are durable on return.
    pub const DIRSYNC: u32 = bindings::FS_DIRSYNC_FL;
    /// What is made in this directory gets its project.
    pub const PROJINHERIT: u32 = bindings::FS_PROJINHERIT_FL;
    /// Those that only a directory can have.
    pub const OF_DIRECTORIES: u32 = DIRSYNC | PROJINHERIT;
    /// All of them.
    pub const ALL: u32 = SYNC | IMMUTABLE | APPEND | NODUMP | NOATIME | OF_DIRECTORIES;
    /// These bits are not `chattr`'s. They hold the binary logarithm of the extent size hint of `FS_IOC_FSSETXATTR`, or 0.
    pub const EXTENT_HINT: u32 = 0x1f << 10;

    /// The bytes of the hint in `flags`, if there is one.
    pub(crate) fn extent_hint(flags: u32) -> Option<u32> {
        let bytes = 1 << ((flags & EXTENT_HINT) >> EXTENT_HINT.trailing_zeros());
        for_extent_hint(bytes).map(|_| bytes)
    }

    /// The flags for a hint of `bytes`, which must be a power of two and whole pages.
    pub(crate) fn for_extent_hint(bytes: u32) -> Option<u32> {
        (bytes.is_power_of_two() && bytes as usize >= kernel::page::PAGE_SIZE)
            .then(|| bytes.trailing_zeros() << EXTENT_HINT.trailing_zeros())
    }

    /// The matching bits of `i_flags`.
    pub(crate) fn for_vfs(flags: u32) -> u32 {
        let pairs = [
            (SYNC, bindings::S_SYNC),
            (IMMUTABLE, bindings::S_IMMUTABLE),
            (APPEND, bindings::S_APPEND),
            (NOATIME, bindings::S_NOATIME),
            (DIRSYNC, bindings::S_DIRSYNC),
        ];
        let set = pairs.into_iter().filter(|(flag, _)| flags & flag != 0);
        set.fold(0, |bits, (_, bit)| bits | bit)
    }
}

/// All that `stat` says of an inode.
#[derive(Clone, Copy)]
pub struct Status {
    /// Its number.
    pub ino: u64,
    /// Tells it from earlier inodes with that number.
    pub generation: u32,
    /// The type bits of its mode.
    pub kind: u16,
    /// What users can set.
    pub attributes: Attributes,
    /// When it was made.
    pub btime: Timestamp,
    /// Its link count.
    pub links: u32,
    /// Its size in bytes.
    pub size: u64,
    /// The space that it takes, in units of 512 bytes.
    pub sectors: u64,
    /// A device node's number, in the form that `mknod(2)` takes.
    pub rdev: u32,
    /// Whether it has any extended attribute.
    pub has_xattrs: bool,
}

impl Status {
    #[inline]
    pub(crate) fn mode(&self) -> u16 {
        self.kind & !PERMISSIONS | self.attributes.permissions & PERMISSIONS
    }

    /// Fills in a `kstat` that starts with no more than the VFS's defaults. Ids are not mapped.
    #[inline(always)]
    pub(crate) fn report(&self, device: bindings::dev_t, mask: u32, stat: &mut bindings::kstat) {
        // These flags have the same bits in `statx`.
        const ATTRIBUTES: u32 = flags::IMMUTABLE | flags::APPEND | flags::NODUMP;
        let attributes = &self.attributes;
        stat.dev = device;
        stat.ino = self.ino;
        stat.mode = self.mode();
        stat.nlink = self.links;
        stat.uid.val = attributes.uid;
        stat.gid.val = attributes.gid;
        stat.rdev = decode_device(self.rdev);
        stat.size = i64::try_from(self.size).unwrap_or(i64::MAX);
        stat.atime = attributes.atime.into();
        stat.mtime = attributes.mtime.into();
        stat.ctime = attributes.ctime.into();
        stat.btime = self.btime.into();
        stat.blksize = PAGE_SIZE as u32;
        stat.blocks = self.sectors;
        stat.result_mask |= bindings::STATX_BTIME;
        stat.attributes |= u64::from(attributes.flags & ATTRIBUTES);
        stat.attributes_mask |= u64::from(ATTRIBUTES);
        if u32::from(self.kind) == bindings::S_IFREG {
            stat.attributes |= u64::from(bindings::STATX_ATTR_DAX);
            if mask & (bindings::STATX_DIOALIGN | bindings::STATX_WRITE_ATOMIC) != 0 {
                report_limits(mask, stat);
            }
        }
    }
}

/// Those of a regular file's writes that `mask` asks for.
#[inline(always)]
fn report_limits(mask: u32, stat: &mut bindings::kstat) {
    if mask & bindings::STATX_WRITE_ATOMIC != 0 {
        stat.result_mask |= bindings::STATX_WRITE_ATOMIC;
        stat.attributes |= u64::from(bindings::STATX_ATTR_WRITE_ATOMIC);
        stat.attributes_mask |= u64::from(bindings::STATX_ATTR_WRITE_ATOMIC);
        stat.atomic_write_unit_min = *ATOMIC_LENGTHS.start() as u32;
        stat.atomic_write_unit_max = *ATOMIC_LENGTHS.end() as u32;
        stat.atomic_write_segments_max = 1;
    }
    if mask & bindings::STATX_DIOALIGN != 0 {
        stat.result_mask |= bindings::STATX_DIOALIGN;
        (stat.dio_mem_align, stat.dio_offset_align) = (SECTOR, SECTOR);
    }
}

/// `new_encode_dev`.
pub(crate) fn encode_device(device: bindings::dev_t) -> u32 {
    let (major, minor) = (device >> bindings::MINORBITS, device & bindings::MINORMASK);
    minor & 0xff | major << 8 | (minor & !0xff) << 12
}

/// `new_decode_dev`.
#[inline]
pub(crate) fn decode_device(device: u32) -> bindings::dev_t {
    let (major, minor) = (device >> 8 & 0xfff, device & 0xff | device >> 12 & 0xfff00);
    major << bindings::MINORBITS | minor
}

/// The name of the attribute that holds a type of ACL.
pub(crate) fn attribute_name(kind: c_int) -> &'static [u8] {
    match kind {
        KEXT_ACL_TYPE_DEFAULT => b"system.posix_acl_default",
        _ => b"system.posix_acl_access",
    }
}

/// The new value of the attribute that holds an inode's access ACL.
pub struct AccessAcl(pub(crate) KVec<u8>);

impl AccessAcl {
    /// The attribute's name.
    pub fn name(&self) -> &[u8] {
        attribute_name(KEXT_ACL_TYPE_ACCESS)
    }

    /// The attribute's value.
    pub fn value(&self) -> &[u8] {
        &self.0
    }
}
