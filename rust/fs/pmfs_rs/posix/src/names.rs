// SPDX-License-Identifier: GPL-2.0

//! Calls on the names in a directory.

use pmfs_core::{
    Attrs, DirEntry, Error::*, Kind, Media, NewInode, Platform, Rename, RenameMode, Stat,
};

use crate::acl;
use crate::error::{Error, Result};
use crate::files::{now, Caller, Open, PROTECTED};

/// An inode to be made.
#[derive(Clone, Copy, Debug, Default)]
pub struct NewFile<'a> {
    /// Its owner, unless the directory hands down its group.
    pub caller: Caller,
    /// Its type and the permissions that are asked for.
    pub mode: u16,
    /// The caller's umask.
    pub umask: u16,
    /// A device node's number.
    pub rdev: u32,
    /// A symlink's target.
    pub target: &'a [u8],
}

/// The kinds of `renameat2`.
#[derive(Clone, Copy, Debug)]
pub enum Move {
    /// What has the new name loses it.
    Replace,
    /// The new name must be free.
    NoReplace,
    /// The two names swap their inodes.
    Exchange,
}

/// Refuses `file` a name in a directory that hands down another project.
fn check_project(dir: &Stat, file: &Stat) -> Result {
    match dir.attrs.inherited_project() {
        Some(project) if project != file.attrs.project => Err(CrossesProject.into()),
        _ => Ok(()),
    }
}

impl<M: Media, P: Platform> Open<'_, M, P> {
    /// Finds `name`.
    pub fn child(&self, name: &[u8]) -> Result<Self> {
        self.adopt(self.volume().lookup(self, name)?)
    }

    /// See [`read_dir`](pmfs_core::Calls::read_dir).
    pub fn list(&self, from: u64, mut emit: impl FnMut(DirEntry<'_>) -> bool) -> Result {
        self.volume().read_dir(self, from, |entry| {
            let ino = self.within.map_or(entry.ino, |it| it.shown_ino(entry.ino));
            emit(DirEntry { ino, ..entry })
        })?;
        self.accessed();
        Ok(())
    }

    /// Makes an inode of any kind.
    pub fn make(&self, name: &[u8], new: &NewFile<'_>) -> Result<Self> {
        let dir = self.unless(Attrs::IMMUTABLE)?;
        let kind = Kind::from_mode(new.mode).ok_or(Invalid)?;
        let default = self.stored_xattr(&dir, acl::DEFAULT)?.unwrap_or_default();
        let (mut access, mut xattrs) = (default.clone(), Vec::new());
        let mut attrs = Attrs {
            uid: new.caller.uid,
            gid: new.caller.gid,
            ..Attrs::new(new.mode & 0o7777, now())
        };
        if acl::inherit(&mut attrs, kind, &dir.attrs, &mut access, new.umask) {
            xattrs.push((acl::ACCESS, &access[..]));
        }
        if kind == Kind::Directory && !default.is_empty() {
            xattrs.push((acl::DEFAULT, &default[..]));
        }
        let is_device = matches!(kind, Kind::CharDevice | Kind::BlockDevice);
        let rdev = if is_device { new.rdev } else { 0 };
        let new = NewInode {
            kind,
            attrs,
            rdev,
            target: new.target,
            xattrs: &xattrs,
        };
        let new = self.within.map_or(Ok(new), |it| it.boundary.admit(&new))?;
        let made = self.adopt(self.volume().create(self, name, &new)?)?;
        self.changed_names(dir.attrs.flags).map(|()| made)
    }

    /// Gives `file` a further name.
    pub fn link(&self, name: &[u8], file: &Self) -> Result {
        let dir = self.unless(Attrs::IMMUTABLE)?;
        check_project(&dir, &file.unless(PROTECTED)?)?;
        self.volume().link(self, name, file, now())?;
        self.changed_names(dir.attrs.flags)
    }

    /// Removes `name`, which is a directory's or not as the caller says. `keep` then gets the
    /// inode, which lives on for as long as it is open.
    pub fn remove(&self, name: &[u8], is_directory: bool, keep: impl FnOnce(&Self)) -> Result {
        let (file, dir) = (self.child(name)?, self.unless(PROTECTED)?);
        match (
            file.unless(PROTECTED)?.kind == Kind::Directory,
            is_directory,
        ) {
            (true, false) => return Err(IsDirectory.into()),
            (false, true) => return Err(NotDirectory.into()),
            _ => self.volume().unlink(self, name, &file, now())?,
        }
        keep(&file);
        self.changed_names(dir.attrs.flags)
    }

    /// Moves `from_name` to `to_name` in `to_dir`. `keep` gets what had that name.
    pub fn rename(
        &self,
        from_name: &[u8],
        (to_dir, to_name): (&Self, &[u8]),
        how: Move,
        keep: impl FnOnce(&Self),
    ) -> Result {
        let inode = self.child(from_name)?;
        let replaced = match (to_dir.child(to_name), how) {
            (Err(Error::Core(NotFound)), Move::Replace | Move::NoReplace) => None,
            (Ok(_), Move::NoReplace) => return Err(Exists.into()),
            (Ok(found), Move::Replace)
                if found.is_coffer() && self.within.is_none() && found.ino() != inode.ino() =>
            {
                return Err(Error::Busy)
            }
            (found, _) => Some(found?),
        };
        let from = self.unless(PROTECTED)?;
        let to = to_dir.unless(if replaced.is_some() {
            PROTECTED
        } else {
            Attrs::IMMUTABLE
        })?;
        for file in replaced.iter().chain([&inode]) {
            file.unless(PROTECTED)?;
        }
        if replaced.as_ref().is_none_or(|it| it.ino() != inode.ino()) {
            check_project(&to, &inode.stat())?;
            if let (Some(replaced), Move::Exchange) = (&replaced, how) {
                check_project(&from, &replaced.stat())?;
            }
        }
        self.volume().rename(&Rename {
            from_dir: self,
            from_name,
            inode: &inode,
            to_dir,
            to_name,
            replaced: replaced.as_deref(),
            mode: match how {
                Move::Exchange => RenameMode::Exchange,
                Move::Replace | Move::NoReplace => RenameMode::Plain,
            },
            now: now(),
        })?;
        if let Some(replaced) = &replaced {
            keep(replaced);
        }
        self.changed_names(from.attrs.flags | to.attrs.flags)
    }
}
