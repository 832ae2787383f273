// SPDX-License-Identifier: GPL-2.0

//! Who may do what to a file, as the kernel would decide it.

use std::collections::BTreeSet;

use pmfs_core::{Attrs, Ino, Kind};

use crate::census::{Census, File};

/// The name of the attribute that holds an ACL.
pub const ACL: &[u8] = b"system.posix_acl_access";
/// The name of one that holds a security label.
pub const LABEL: &[u8] = b"security.selinux";
/// The name of the one that gives a program capabilities.
pub const CAPABILITY: &[u8] = b"security.capability";

/// A user and a group.
pub type User = (u32, u32);
/// The owner of the samples' private files.
pub const OWNER: User = (1000, 1000);
/// Another member of that group.
pub const COLLEAGUE: User = (1001, 1000);
/// Neither.
pub const STRANGER: User = (1002, 1002);

const NAMED_USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;

/// Something that a file allows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    /// The user may read (4), write (2) or execute (1) it, under this label.
    Use(User, u16, Option<Vec<u8>>),
    /// The user may change its mode.
    Own(User),
    /// It runs as this user.
    RunAsUser(u32),
    /// It runs as this group.
    RunAsGroup(u32),
    /// It runs with these capabilities.
    RunWith(Vec<u8>),
    /// Its flags let it be added to.
    Append,
    /// Its flags let it be overwritten and removed.
    Replace,
}

/// An ACL for a file of `mode` that gives `group` to its group, and `named` to one user.
pub fn acl(mode: u16, group: u16, (user, named): (User, u16)) -> Vec<u8> {
    let entries = [
        (0x01, mode >> 6, u32::MAX),
        (NAMED_USER, named, user.0),
        (OWNING_GROUP, group, u32::MAX),
        (0x10, mode >> 3, u32::MAX),
        (0x20, mode, u32::MAX),
    ];
    let mut bytes = 2u32.to_le_bytes().to_vec();
    for (tag, bits, id) in entries {
        bytes.extend([tag, bits & 7].map(u16::to_le_bytes).concat());
        bytes.extend(id.to_le_bytes());
    }
    bytes
}

/// The bits of `rwx` that the mode and the ACL give `user`.
fn bits(file: &File, (uid, gid): User) -> u16 {
    let attrs = file.contents.attrs;
    let (mode, mask) = (attrs.permissions, (attrs.permissions >> 3) & 7);
    let acl = file.xattrs.get(ACL).filter(|_| mask != 0);
    let entry = |tag: u16, id: u32| {
        let mut entries = acl?.get(4..)?.chunks_exact(8);
        let found = entries.find(|it| it[..2] == tag.to_le_bytes() && it[4..] == id.to_le_bytes());
        found.map(|it| u16::from(it[2]) & mask)
    };
    match entry(NAMED_USER, uid) {
        _ if uid == attrs.uid => (mode >> 6) & 7,
        Some(named) => named,
        None if gid == attrs.gid => entry(OWNING_GROUP, u32::MAX).unwrap_or(mask),
        None => mode & 7,
    }
}

/// Whether some path to `ino` has only directories that `user` may search.
fn can_reach(census: &Census, ino: Ino, user: User) -> bool {
    let names = &census.files[&ino].names;
    let leads = |dir: Ino| bits(&census.files[&dir], user) & 1 != 0 && can_reach(census, dir, user);
    names.is_empty() || names.iter().any(|&(dir, _)| leads(dir))
}

/// All that `ino` allows: nothing if it is not there, or is a symlink.
pub fn rights(census: &Census, ino: Ino) -> BTreeSet<Right> {
    let mut rights = BTreeSet::new();
    let file = census.files.get(&ino);
    let Some(file) = file.filter(|file| file.contents.kind != Kind::Symlink) else {
        return rights;
    };
    let attrs = file.contents.attrs;
    for user in [OWNER, COLLEAGUE, STRANGER] {
        if can_reach(census, ino, user) {
            let granted = [4, 2, 1].into_iter().filter(|b| bits(file, user) & b != 0);
            let label = file.xattrs.get(LABEL);
            rights.extend(granted.map(|bit| Right::Use(user, bit, label.cloned())));
            rights.extend((user.0 == attrs.uid).then_some(Right::Own(user)));
        }
    }
    rights.extend((attrs.permissions & 0o4000 != 0).then_some(Right::RunAsUser(attrs.uid)));
    rights.extend((attrs.permissions & 0o2000 != 0).then_some(Right::RunAsGroup(attrs.gid)));
    rights.extend(file.xattrs.get(CAPABILITY).cloned().map(Right::RunWith));
    rights.extend((attrs.flags & Attrs::IMMUTABLE == 0).then_some(Right::Append));
    rights
        .extend((attrs.flags & (Attrs::IMMUTABLE | Attrs::APPEND) == 0).then_some(Right::Replace));
    rights
}
