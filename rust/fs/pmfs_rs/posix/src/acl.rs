// SPDX-License-Identifier: GPL-2.0

//! What POSIX ACLs and the mode do to each other.
//!
//! An ACL is stored as `setxattr` takes it: a version in four bytes, then eight for each entry, of
//! which two are its tag, two its permissions and four its id.

use pmfs_core::{Attrs, Kind};

/// The attribute that says who may use an inode.
pub const ACCESS: &[u8] = b"system.posix_acl_access";
/// The attribute that a directory hands down.
pub const DEFAULT: &[u8] = b"system.posix_acl_default";

const HEADER: usize = 4;
const OWNER: u8 = 0x01;
const GROUP: u8 = 0x04;
const MASK: u8 = 0x10;
const OTHER: u8 = 0x20;
pub(crate) const SET_GID: u16 = 0o2000;

/// Calls `visit` with the permissions of the three entries that a mode stands for, each with its
/// shift in the mode. Tells whether the ACL says more than a mode can.
fn each_class(acl: &mut [u8], mut visit: impl FnMut(&mut u8, u32)) -> bool {
    let entries = acl.get_mut(HEADER..).unwrap_or_default();
    let has_mask = entries
        .chunks_exact(8)
        .any(|entry| entry.first() == Some(&MASK));
    for entry in entries.chunks_exact_mut(8) {
        match entry {
            [OWNER, _, permissions, ..] => visit(permissions, 6),
            [GROUP, _, permissions, ..] if !has_mask => visit(permissions, 3),
            [MASK, _, permissions, ..] => visit(permissions, 3),
            [OTHER, _, permissions, ..] => visit(permissions, 0),
            _ => {}
        }
    }
    has_mask
}

/// Sets the nine bits of `permissions` from an access ACL. Tells whether that must be kept too.
pub fn to_mode(acl: &mut [u8], permissions: &mut u16) -> bool {
    each_class(acl, |bits, shift| {
        *permissions = *permissions & !(7 << shift) | (u16::from(*bits & 7) << shift);
    })
}

/// Brings an access ACL into line with a new mode.
pub fn follow_mode(acl: &mut [u8], permissions: u16) {
    each_class(acl, |bits, shift| *bits = (permissions >> shift) as u8 & 7);
}

/// Gives a new inode of `kind` what it takes over from the directory that has `dir`: flags, and
/// perhaps the project and the group. `acl` comes as a copy of that one's default ACL, which takes the place of
/// `umask`, or empty. Tells whether what it has become must be kept as the access ACL.
pub fn inherit(new: &mut Attrs, kind: Kind, dir: &Attrs, acl: &mut [u8], umask: u16) -> bool {
    new.flags = Attrs::inherited_flags(dir.flags, kind);
    new.project = dir.inherited_project().unwrap_or(0);
    if dir.permissions & SET_GID != 0 {
        new.gid = dir.gid;
        new.permissions |= if kind == Kind::Directory { SET_GID } else { 0 };
    }
    if kind == Kind::Symlink {
        return false;
    }
    if acl.is_empty() {
        new.permissions &= !(umask & 0o777);
        return false;
    }
    each_class(acl, |bits, shift| *bits &= (new.permissions >> shift) as u8);
    to_mode(acl, &mut new.permissions)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn acl(entries: &[(u8, u8)]) -> Vec<u8> {
        let entries = entries
            .iter()
            .flat_map(|&(tag, bits)| [tag, 0, bits, 0, 9, 0, 0, 0]);
        [2, 0, 0, 0].into_iter().chain(entries).collect()
    }

    #[test]
    fn a_default_acl_takes_the_place_of_the_umask_and_the_mode_limits_it() {
        let (dir, mut new) = (
            Attrs {
                gid: 5,
                permissions: 0o2755,
                ..Attrs::default()
            },
            Attrs::default(),
        );
        let mut handed_down = acl(&[(OWNER, 7), (2, 7), (GROUP, 5), (MASK, 7), (OTHER, 0)]);
        new.permissions = 0o666;
        assert!(inherit(&mut new, Kind::File, &dir, &mut handed_down, 0o077));
        assert_eq!((new.permissions, new.gid), (0o660, 5));
        assert_eq!(
            handed_down,
            acl(&[(OWNER, 6), (2, 7), (GROUP, 5), (MASK, 6), (OTHER, 0)])
        );

        new.permissions = 0o777;
        assert!(!inherit(&mut new, Kind::Directory, &dir, &mut [], 0o027));
        assert_eq!(new.permissions, 0o2750);
    }

    #[test]
    fn the_mask_stands_for_the_group_where_there_is_one() {
        let (mut plain, mut permissions) = (acl(&[(OWNER, 6), (GROUP, 4), (OTHER, 0)]), 0o4777);
        assert!(!to_mode(&mut plain, &mut permissions));
        assert_eq!(permissions, 0o4640);
        let mut masked = acl(&[(OWNER, 6), (GROUP, 4), (8, 6), (MASK, 6), (OTHER, 0)]);
        follow_mode(&mut masked, 0o701);
        assert_eq!(
            masked,
            acl(&[(OWNER, 7), (GROUP, 4), (8, 6), (MASK, 0), (OTHER, 1)])
        );
    }
}
