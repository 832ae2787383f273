// SPDX-License-Identifier: GPL-2.0

//! The tree that the checks start from, and short ways to change it.

use crate::identity::{ALICE, STAFF};
use anyhow::Result;
use rustix::fs::{self, FileType, Mode, RenameFlags, XattrFlags, CWD};
use rustix::mount::{self, MountFlags};
use std::os::unix::fs::{chown, symlink};

/// The hot directories, top down.
pub const LEVELS: [&str; 4] = ["a", "a/ab", "a/ab/c", "a/ab/c/a-longer-name"];
pub const BOTTOM: &str = LEVELS[3];
/// Has a copy of the tree, made of other inodes.
pub const TWIN: &str = "twin";
pub const ACL: &str = "system.posix_acl_access";

/// Returns the path of `name` in the deepest hot directory.
pub fn leaf(name: &str) -> String {
    format!("{BOTTOM}/{name}")
}

/// Makes the hot directories and their files below `root`. The file `file` is `size` bytes long.
pub fn build(root: &str, size: usize) -> Result<()> {
    let path = |name| format!("{root}/{}", leaf(name));
    std::fs::create_dir_all(path("directory"))?;
    std::fs::write(path("file"), vec![b'x'; size])?;
    std::fs::write(path("private"), "x")?;
    own(&path("private"), ALICE, STAFF, 0o750)?;
    symlink("file", path("link"))?;
    Ok(fs::mknodat(
        CWD,
        path("fifo"),
        FileType::Fifo,
        0o644.into(),
        0,
    )?)
}

/// Returns the paths that every check asks about.
pub fn usual_paths() -> Vec<String> {
    let names = ["file", "private", "directory", "link", "fifo", "absent"];
    names.map(leaf).into_iter().chain([BOTTOM.into()]).collect()
}

pub fn own(path: &str, user: u32, group: u32, mode: u32) -> Result<()> {
    chown(path, Some(user), Some(group))?;
    Ok(fs::chmod(path, Mode::from(mode))?)
}

pub fn exchange(one: &str, other: &str) -> rustix::io::Result<()> {
    fs::renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)
}

pub fn mount_tmpfs(path: &str) -> Result<()> {
    Ok(mount::mount(
        "tmpfs",
        path,
        "tmpfs",
        MountFlags::NOATIME,
        c"mode=755",
    )?)
}

/// Gives `user` the permission `bits`, the owner all, and everybody else read and search.
pub fn set_acl(path: &str, user: u32, bits: u16) -> rustix::io::Result<()> {
    const VERSION: u32 = 2;
    // The tags of the owner, a user, the group, the mask and the others.
    let entries = [(1u16, 7), (2, bits), (4, 5), (0x10, 7), (0x20, 5)];
    let mut value = VERSION.to_le_bytes().to_vec();
    for (tag, bits) in entries {
        value.extend(tag.to_le_bytes().into_iter().chain(bits.to_le_bytes()));
        value.extend(user.to_le_bytes());
    }
    fs::setxattr(path, ACL, &value, XattrFlags::empty())
}
