// SPDX-License-Identifier: GPL-2.0

//! Calls on everything about a file but its names and contents.

use rustix::fs::{Access, IFlags, StatxFlags, XattrFlags};

use super::{Chooser, Recipe};
use crate::call::{Call, Query, User, When, Xattr, STAFF};

const ACCESS_ACL: &str = "system.posix_acl_access";
const DEFAULT_ACL: &str = "system.posix_acl_default";
const CAPABILITY: &str = "security.capability";
const IDS: [u32; 5] = [
    0,
    User::Alice as u32,
    User::Bob as u32,
    STAFF,
    4_000_000_000,
];

pub const RECIPES: &[Recipe] = &[
    (14, |c| Some(Call::Stat(c.target()))),
    (20, |c| Some(Call::Statx(c.target(), c.mask()))),
    (2, |_| Some(Call::Statfs)),
    (12, |c| {
        let access = c.flags(&[
            (40, Access::READ_OK),
            (40, Access::WRITE_OK),
            (40, Access::EXEC_OK),
        ]);
        Some(Call::Access(c.old_path(None), access))
    }),
    (35, |c| Some(Call::Chmod(c.target(), c.mode()))),
    (25, |c| Some(Call::Chown(c.target(), c.id(), c.id()))),
    (22, |c| Some(Call::Utimens(c.target(), c.when(), c.when()))),
    (50, |c| Some(c.set_xattr())),
    (14, |c| {
        Some(Call::GetXattr(
            c.target(),
            c.xattr_name(),
            c.one_of(&[0, 10, 1 << 14]),
        ))
    }),
    (10, |c| {
        Some(Call::ListXattrs(c.target(), c.one_of(&[0, 10, 4096])))
    }),
    (16, |c| Some(Call::RemoveXattr(c.target(), c.xattr_name()))),
    (40, |c| Some(Call::Ioctl(c.open_slot()?, c.query()))),
    (16, |c| {
        let flags = c.flags(&[
            (12, IFlags::APPEND),
            (10, IFlags::IMMUTABLE),
            (20, IFlags::NOATIME),
            (25, IFlags::NODUMP),
            (8, IFlags::SYNC),
            (8, IFlags::DIRSYNC),
        ]);
        Some(Call::Chattr(c.open_slot()?, flags))
    }),
    (6, |c| {
        // None, FS_XFLAG_IMMUTABLE, _APPEND, _SYNC, _NOATIME, _NODUMP, and _REALTIME, which is XFS's.
        let flags = c.one_of(&[0, 0, 0, 0, 0x8, 0x10, 0x20, 0x40, 0x80, 0x1]);
        Some(Call::SetFsxattr {
            fd: c.open_slot()?,
            flags,
            project: c.one_of(&[0, 0, 7]),
        })
    }),
    (2, |c| {
        Some(Call::Relabel(
            c.open_slot()?,
            c.one_of(&["", "data", "sixteen-letters."]).into(),
        ))
    }),
];

impl Chooser<'_> {
    fn mask(&mut self) -> StatxFlags {
        let anything = self.random.u32(..1 << 18);
        let bits = self.one_of(&[
            0,
            StatxFlags::SIZE.bits(),
            StatxFlags::BASIC_STATS.bits(),
            (1 << 18) - 1,
            anything,
            anything,
        ]);
        StatxFlags::from_bits_retain(bits)
    }

    fn id(&mut self) -> Option<u32> {
        self.percent(60).then(|| self.one_of(&IDS))
    }

    /// ext4 keeps times from 1901 to 2446.
    fn when(&mut self) -> When {
        let secs = self.one_of(&[
            -2_000_000_000,
            -1,
            0,
            1_000_000_000,
            1 << 32,
            14_000_000_000,
        ]);
        let at = When::At(secs, self.one_of(&[0, 1, 999_999_999]));
        self.one_of(&[When::Now, When::Now, When::Omit, at, at])
    }

    fn xattr_name(&mut self) -> String {
        match self.random.u32(..40) {
            0 => format!("user.{}", "x".repeat(250)),
            1 => self
                .one_of(&["user.", "other.a", "system.a", "trusted.", "security."])
                .into(),
            2..=4 => "trusted.a".into(),
            5..=6 => "security.a".into(),
            7..=9 => CAPABILITY.into(),
            10..=16 => ACCESS_ACL.into(),
            17..=22 => DEFAULT_ACL.into(),
            _ => self.one_of(&["user.a", "user.b", "user.ab"]).into(),
        }
    }

    /// With no entry but the three that a mode has, an ACL only sets the mode.
    fn acl(&mut self) -> Xattr {
        let (named_user, named_group) = (self.percent(60), self.percent(40));
        let mask = (named_user || named_group) != self.percent(10);
        let entries = [
            (1, true),
            (2, named_user),
            (4, true),
            (8, named_group),
            (16, mask),
            (32, true),
        ];
        let present = entries.into_iter().filter(|entry| entry.1);
        Xattr::Acl(
            present
                .map(|(tag, _)| (tag, self.one_of(&[7, 7, 7, 7, 6, 5, 0]), self.one_of(&IDS)))
                .collect(),
        )
    }

    fn set_xattr(&mut self) -> Call {
        let name = self.xattr_name();
        let value = match &*name {
            ACCESS_ACL | DEFAULT_ACL if self.percent(8) => {
                self.one_of(&[Xattr::Acl(Vec::new()), Xattr::Bytes(0)])
            }
            ACCESS_ACL | DEFAULT_ACL => self.acl(),
            CAPABILITY => Xattr::Capability,
            _ => Xattr::Bytes(self.one_of(&[0, 1, 10, 10, 100, 300, 9000, 65_537])),
        };
        let flags = self.flags(&[(12, XattrFlags::CREATE), (12, XattrFlags::REPLACE)]);
        Call::SetXattr(self.target(), name, value, flags)
    }

    fn query(&mut self) -> Query {
        use Query::*;
        // None, FIEMAP_FLAG_SYNC, and one that has no meaning.
        let flags = self.weighted(&[(6, 0), (3, 1), (1, 0x100)]);
        let part = Fiemap {
            at: self.offset(),
            len: self.length() as u64,
            flags,
        };
        let whole = Fiemap {
            at: 0,
            len: u64::MAX,
            flags,
        };
        self.one_of(&[
            Fioqsize, Fionread, Figetbsz, Version, Flags, Fsxattr, Uuid, Foreign, part, part, whole,
        ])
    }
}
