// SPDX-License-Identifier: GPL-2.0

//! The system calls whose results are compared.

use crate::fixture::ACL;
use rustix::fs::{self, Access, AtFlags, Mode, OFlags, ResolveFlags, Statx, StatxFlags, CWD};
use rustix::io::{Errno, Result};

/// Fields of `struct statx` by name, or an error.
pub type Outcome = Result<Vec<(&'static str, u64)>>;

#[derive(Clone, Copy, Debug)]
pub enum Query {
    Stat(AtFlags, StatxFlags),
    Access(Access, AtFlags),
    /// The attribute with this name, or the list of them. The flag says whether to follow a symlink.
    Xattr(Option<&'static str>, bool),
    Open(OFlags, ResolveFlags),
}

/// Every field that `statx` can give, and the unique form of the mount's number.
const ALL_FIELDS: StatxFlags = StatxFlags::from_bits_retain(0x3ffff);

/// Those that the bypass may answer come first, as the others leave a dentry.
pub const USUAL: [Query; 13] = [
    Query::Stat(AtFlags::SYMLINK_NOFOLLOW, ALL_FIELDS),
    Query::Stat(AtFlags::empty(), StatxFlags::BASIC_STATS),
    Query::Access(Access::EXISTS, AtFlags::SYMLINK_NOFOLLOW),
    Query::Access(Access::READ_OK, AtFlags::empty()),
    Query::Access(Access::READ_OK, AtFlags::EACCESS),
    Query::Access(Access::EXEC_OK, AtFlags::empty()),
    Query::Xattr(None, false),
    Query::Xattr(Some("security.label"), false),
    Query::Xattr(Some(ACL), false),
    Query::Xattr(Some("user.note"), true),
    Query::Access(Access::WRITE_OK, AtFlags::EACCESS),
    Query::Open(OFlags::RDONLY, ResolveFlags::empty()),
    Query::Open(OFlags::PATH, ResolveFlags::empty()),
];

fn fields(stat: Statx) -> Vec<(&'static str, u64)> {
    macro_rules! list {
        ($($($part:ident).+ $(($($none:tt)*))?),+) => {
            vec![$((stringify!($($part).+), stat.$($part).+ $(($($none)*))? as u64)),+]
        };
    }
    list![
        stx_mode,
        stx_uid,
        stx_gid,
        stx_nlink,
        stx_size,
        stx_blocks,
        stx_blksize,
        stx_ino,
        stx_mask,
        stx_attributes.bits(),
        stx_attributes_mask.bits(),
        stx_mnt_id,
        stx_subvol,
        stx_atime.tv_sec,
        stx_atime.tv_nsec,
        stx_btime.tv_sec,
        stx_btime.tv_nsec,
        stx_ctime.tv_sec,
        stx_ctime.tv_nsec,
        stx_mtime.tv_sec,
        stx_mtime.tv_nsec,
        stx_dev_major,
        stx_dev_minor,
        stx_rdev_major,
        stx_rdev_minor,
        stx_dio_mem_align,
        stx_dio_offset_align,
        stx_dio_read_offset_align,
        stx_atomic_write_unit_min,
        stx_atomic_write_unit_max,
        stx_atomic_write_unit_max_opt,
        stx_atomic_write_segments_max
    ]
}

/// Opens `path` from a directory descriptor, and says which file that gave.
fn open(path: &str, mut flags: OFlags, resolve: ResolveFlags) -> Outcome {
    if !flags.contains(OFlags::PATH) {
        flags |= OFlags::NONBLOCK;
    }
    let creates = flags.contains(OFlags::CREATE);
    let mode = Mode::from(if creates { 0o644 } else { 0 });
    let file = if resolve.is_empty() {
        fs::open(path, flags, mode)
    } else {
        let directory = fs::open(".", OFlags::PATH, Mode::empty())?;
        match fs::openat2(&directory, path, flags, mode, resolve) {
            // The one permitted difference: the bypass leaves a name uncached. Do as callers do.
            Err(Errno::AGAIN) => return open(path, flags, resolve - ResolveFlags::CACHED),
            other => other,
        }
    }?;
    let stat = fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS)?;
    // No file in the fixture is empty.
    if creates && stat.stx_size == 0 && stat.stx_blocks == 0 && stat.stx_mode & 0o100000 != 0 {
        fs::unlink(path)?;
        return Ok(vec![("created", 1)]);
    }
    let identifying = ["stx_mode", "stx_ino", "stx_mnt_id"];
    let mut fields = fields(stat);
    fields.retain(|(name, _)| identifying.contains(name));
    Ok(fields)
}

impl Query {
    pub fn ask(self, path: &str) -> Outcome {
        match self {
            Self::Stat(flags, mask) => fs::statx(CWD, path, flags, mask).map(fields),
            Self::Access(mode, flags) => fs::accessat(CWD, path, mode, flags).map(|()| vec![]),
            Self::Xattr(name, follows) => {
                let room = &mut [0u8; 200];
                let len = match (name, follows) {
                    (None, false) => fs::llistxattr(path, room),
                    (None, true) => fs::listxattr(path, room),
                    (Some(name), false) => fs::lgetxattr(path, name, room),
                    (Some(name), true) => fs::getxattr(path, name, room),
                };
                len.map(|len| vec![("length", len as u64)])
            }
            Self::Open(flags, resolve) => open(path, flags, resolve),
        }
    }
}

/// Describes how the outcome with the hook differs from that without.
pub fn difference(on: &Outcome, off: &Outcome) -> String {
    let show = |this: &Outcome, other: &Outcome| match (this, other) {
        (Ok(this), Ok(other)) => {
            let differing = this.iter().filter(|field| !other.contains(field));
            format!("{:?}", differing.collect::<Vec<_>>())
        }
        (Ok(_), Err(_)) => "success".to_owned(),
        (Err(errno), _) => errno.to_string(),
    };
    format!(
        "with the hook {}, without it {}",
        show(on, off),
        show(off, on)
    )
}
