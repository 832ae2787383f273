// SPDX-License-Identifier: GPL-2.0

//! The rules of trust. A borrower can store anything in its coffer, so nothing there may yield a privilege.

use crate::base::{Attrs, Damage, Error, Ino, Kind, NewInode, Result, Stat};

/// The bits of a shown number that are the nested inode's. No inode of an outer volume needs more.
const INO_BITS: u32 = 39;
const INO_MASK: u64 = (1 << INO_BITS) - 1;

const PERMISSIONS: u16 = 0o777;
/// The flags that anybody may set on their own files.
const FLAGS: u16 = Attrs::SYNC | Attrs::DIRSYNC | Attrs::NODUMP | Attrs::NOATIME;

/// Whether an inode in a coffer can have an extended attribute of this name. Any other is passed over.
pub fn is_kept_xattr(name: &[u8]) -> bool {
    name.starts_with(b"user.")
}

/// Whether the attribute is a security module's label, which all in a coffer share with its directory.
pub fn is_label(name: &[u8]) -> bool {
    matches!(name, b"security.selinux" | b"security.SMACK64")
}

/// Whose everything in a coffer is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    /// The user.
    pub uid: u32,
    /// The group.
    pub gid: u32,
    /// The project.
    pub project: u32,
}

impl Owner {
    /// That of the coffer whose directory has these attributes.
    #[inline]
    pub fn of(dir: &Attrs) -> Self {
        Self {
            uid: dir.uid,
            gid: dir.gid,
            project: dir.project,
        }
    }
}

/// What stands between a coffer's contents and its users.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Boundary {
    /// The coffer's number: that of the device's chunk at which its vault starts.
    pub number: u64,
    /// See [`Owner`].
    pub owner: Owner,
}

impl Boundary {
    /// The number that users see for a nested inode other than the root, which has that of the directory.
    #[inline]
    pub const fn shown_ino(number: u64, ino: Ino) -> Ino {
        Ino((number << INO_BITS) | ino.0 & INO_MASK)
    }

    /// The coffer's number and the nested inode's, if `shown` is that of something in a coffer.
    #[inline]
    pub fn split_ino(shown: Ino) -> Option<(u64, Ino)> {
        let number = shown.0 >> INO_BITS;
        (number != 0).then_some((number, Ino(shown.0 & INO_MASK)))
    }

    /// Fails for a nested inode that must not be shown at all.
    #[inline]
    pub fn check_found(ino: Ino, kind: Kind) -> Result {
        match kind {
            Kind::CharDevice | Kind::BlockDevice => Err(Damage::Inode.at(ino.offset())),
            _ => Ok(()),
        }
    }

    /// What users see of a nested inode other than the root. Its `parent` stays the nested number.
    #[inline]
    pub fn show(&self, stat: Stat) -> Stat {
        Stat {
            ino: Self::shown_ino(self.number, stat.ino),
            attrs: self.reduce(stat.attrs),
            rdev: 0,
            is_coffer: false,
            ..stat
        }
    }

    /// What they see of the coffer itself: its directory, with the contents and the times of the nested `root`.
    #[inline]
    pub fn show_root(dir: Stat, root: &Stat) -> Stat {
        let (atime, mtime, ctime) = (
            root.attrs.atime,
            root.attrs.mtime,
            root.attrs.ctime.max(dir.attrs.ctime),
        );
        Stat {
            attrs: Attrs {
                atime,
                mtime,
                ctime,
                ..dir.attrs
            },
            nlink: if dir.nlink == 0 { 0 } else { root.nlink },
            size: root.size,
            pages: root.pages,
            ..dir
        }
    }

    #[inline]
    fn reduce(&self, attrs: Attrs) -> Attrs {
        let Owner { uid, gid, project } = self.owner;
        Attrs {
            permissions: attrs.permissions & PERMISSIONS,
            flags: attrs.flags & FLAGS,
            uid,
            gid,
            project,
            ..attrs
        }
    }

    /// What is made in the coffer when `new` is asked for.
    #[inline]
    pub fn admit<'a>(&self, new: &NewInode<'a>) -> Result<NewInode<'a>> {
        Self::check_found(Ino::default(), new.kind).map_err(|_| Error::Forbidden)?;
        Ok(NewInode {
            attrs: self.reduce(new.attrs),
            xattrs: &[],
            ..*new
        })
    }

    /// Refuses a `change` that would give a nested inode other than the root what it cannot have.
    #[inline]
    pub fn check_change(&self, change: impl FnOnce(&mut Attrs)) -> Result {
        let mut attrs = self.reduce(Attrs::default());
        change(&mut attrs);
        (attrs == self.reduce(attrs))
            .then_some(())
            .ok_or(Error::Forbidden)
    }
}
