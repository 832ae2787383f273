// SPDX-License-Identifier: GPL-2.0

//! Calls that change names. A directory is never renamed here, so the kernel's names for it stay right.

use pmfs_core::coffer::loan::{self as abi, Reason};
use pmfs_core::{Error, Kind, Rename, RenameMode, Stat, MAX_TARGET};
use rustix::io::Errno;

use crate::entrance::{step_to, Aim};
use crate::library::Library;
use crate::loan::Loan;
use crate::paths::{Path, Route, Spot};
use crate::system::{require, Answer, Served, Stop, System};

/// Serves `expected` as `errno`, and leaves any other error to the kernel.
fn plain<T>(result: pmfs_core::Result<T>, expected: Error, errno: Errno) -> Served<T> {
    result.map_err(|error| {
        if error == expected {
            Stop::Fails(errno)
        } else {
            error.into()
        }
    })
}

impl<S: System> Library<S> {
    #[inline(always)]
    fn naming(
        &self,
        path: Path<'_>,
        serve: impl Fn(&Loan<S>, &Spot<'_, S>) -> Served,
    ) -> Answer<()> {
        self.with_route(
            path,
            |_, loan, route| serve(loan, &loan.find(route, Aim::Change)?),
            |has_named| has_named.then_some(()),
        )
    }

    /// The same with a second path, which must lead into the same coffer.
    #[inline(always)]
    fn naming_both(
        &self,
        [first, second]: [Path<'_>; 2],
        serve: impl Fn(&Loan<S>, [&Spot<'_, S>; 2]) -> Served,
    ) -> Answer<()> {
        self.with_route(
            first,
            |known, loan, route| {
                // An error in either path may come first in the kernel.
                let left = |stop| match stop {
                    Stop::Fails(_) => Stop::Left(Reason::Error),
                    stop => stop,
                };
                let from = loan.find(route, Aim::Change).map_err(left)?;
                let mut tried = 0;
                let to = std::iter::from_fn(|| Route::next((known, loan), second, &mut tried))
                    .map(|route| loan.find_beside(&from, route))
                    .find(|found| !matches!(found, Err(Stop::Elsewhere)))
                    .filter(|_| !second.bytes.is_empty());
                let to = to.ok_or(Stop::Left(Reason::Path))?.map_err(left)?;
                require(!from.route.has_slash && !to.route.has_slash, Reason::Path)?;
                serve(loan, [&from, &to])
            },
            |has_named| has_named.then_some(()),
        )
    }

    fn make(
        &self,
        path: Path<'_>,
        kind: Kind,
        permissions: impl Fn(u16) -> u16,
        target: &[u8],
    ) -> Answer<()> {
        self.naming(path, |loan, spot| {
            require(
                kind == Kind::Directory || !spot.route.has_slash,
                Reason::Path,
            )?;
            spot.route.name.ok_or(Stop::Fails(Errno::EXIST))?;
            let new = loan.new_inode(&spot.dir, kind, permissions(spot.context.umask), target)?;
            let made = loan
                .volume
                .create(&spot.dir.handle, spot.name_to_change()?, &new);
            plain(made, Error::Exists, Errno::EXIST).map(|made| loan.volume.release(&made))
        })
    }

    /// `mkdirat`.
    pub fn make_directory(&self, path: Path<'_>, mode: u32) -> Answer<()> {
        self.make(path, Kind::Directory, |umask| mode as u16 & !umask, &[])
    }

    /// `symlinkat`.
    pub fn make_symlink(&self, target: &[u8], path: Path<'_>) -> Answer<()> {
        (1..=MAX_TARGET)
            .contains(&target.len())
            .then(|| self.make(path, Kind::Symlink, |_| 0o777, target))?
    }

    /// `unlinkat`.
    pub fn remove(&self, path: Path<'_>, is_directory: bool) -> Answer<()> {
        self.naming(path, |loan, spot| {
            let (dir, name) = (&spot.dir, spot.name_to_change()?);
            if !is_directory && !spot.route.has_slash {
                let is_file = |stat: &Stat| stat.kind == Kind::File;
                match loan
                    .volume
                    .unlink_unused(&dir.handle, name, loan.stamp(), is_file)
                {
                    Err(Error::WouldBlock) => {}
                    outcome => return plain(outcome, Error::NotFound, Errno::NOENT),
                }
            }
            let file = loan.target(spot, false)?;
            require(
                (file.kind() == Kind::Directory) == is_directory,
                Reason::Error,
            )?;
            let _no_walks = is_directory.then(|| loan.forget_directory(file.ino()));
            if is_directory && loan.volume.stat(&file).size == 0 {
                let last = step_to(file.ino(), file.generation(), Kind::Directory);
                let asked = loan.walk(&spot.route, (dir, last), (abi::REMOVAL, 0))?;
                require(asked.1.is_some(), Reason::Path)?;
            } else if is_directory {
                return Err(Stop::Fails(Errno::NOTEMPTY));
            }
            plain(
                loan.volume.unlink(&dir.handle, name, &file, loan.stamp()),
                Error::NotEmpty,
                Errno::NOTEMPTY,
            )
        })
    }

    /// `linkat`, which does not follow a symlink.
    pub fn link(&self, old: Path<'_>, new: Path<'_>) -> Answer<()> {
        self.naming_both([old, new], |loan, [from, to]| {
            let file = loan.target(from, false)?;
            require(file.kind() != Kind::Directory, Reason::Error)?;
            let linked =
                loan.volume
                    .link(&to.dir.handle, to.name_to_change()?, &file, loan.stamp());
            plain(linked, Error::Exists, Errno::EXIST)
        })
    }

    /// `renameat2`, with no flag or with `RENAME_NOREPLACE`.
    pub fn rename(&self, old: Path<'_>, new: Path<'_>, may_replace: bool) -> Answer<()> {
        self.naming_both([old, new], |loan, [from, to]| {
            let (from_name, to_name) = (from.name_to_change()?, to.name_to_change()?);
            let (inode, replaced) = (
                loan.target(from, false)?,
                loan.child(&to.dir.handle, to_name)?,
            );
            if replaced.is_some() && !may_replace {
                return Err(Stop::Fails(Errno::EXIST));
            }
            require(inode.kind() != Kind::Directory, Reason::OtherCall)?;
            Ok(loan.volume.rename(&Rename {
                from_dir: &from.dir.handle,
                from_name,
                inode: &inode,
                to_dir: &to.dir.handle,
                to_name,
                replaced: replaced.as_deref(),
                mode: RenameMode::Plain,
                now: loan.stamp(),
            })?)
        })
    }
}
