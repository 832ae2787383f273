// SPDX-License-Identifier: GPL-2.0

//! Answers and changes for the lookup hook. Coffers are left out, and errors are left for the usual way to report.

use kernel_ext::fs::{Attributes, BypassOps, Peeked, Status, Timestamp};
use kernel_ext::prelude::*;
use pmfs_core::{Error as CoreError, Kind, NewInode, Peek};

use crate::attr::{self, time};
use crate::dir::inherit;
use crate::mount::Pmfs;
use crate::node::Node;
use crate::quota::inherited_project;
use crate::{Handle, Inode};

#[inline(always)]
fn plain(dir: &Inode) -> Result<&Handle> {
    match dir.node() {
        Node::Outer(handle) => Ok(handle),
        Node::Inner(_) => Err(ECHILD),
    }
}

#[inline(always)]
fn decline(error: CoreError) -> Error {
    match error {
        CoreError::NotFound => ENOENT,
        _ => ECHILD,
    }
}

impl Pmfs {
    /// The handle to `dir`, if that can be searched without sleeping.
    #[inline(always)]
    fn searchable<'a>(&self, dir: &'a Node) -> Option<&'a Handle> {
        match dir {
            Node::Outer(dir) if self.dax().is_fresh() => Some(dir),
            _ => None,
        }
    }
}

impl BypassOps for Pmfs {
    #[inline(always)]
    fn peek_name(&self, dir: &Node, name: &[u8]) -> Peeked<()> {
        match self
            .searchable(dir)
            .and_then(|dir| self.volume.peek_exists(dir, name))
        {
            Some(true) => Peeked::Present(()),
            Some(false) => Peeked::Absent,
            None => Peeked::Unknown,
        }
    }

    #[inline(always)]
    fn peek<R>(&self, dir: &Node, name: &[u8], mut report: impl FnMut(&Status) -> R) -> Peeked<R> {
        let Some(dir) = self.searchable(dir) else {
            return Peeked::Unknown;
        };
        match self.volume.peek_as(
            dir,
            name,
            #[inline(always)]
            move |stat| match stat.is_coffer {
                true => None,
                false => Some(report(&attr::status(stat))),
            },
        ) {
            Peek::Found(Some(reported)) => Peeked::Present(reported),
            Peek::Absent => Peeked::Absent,
            Peek::Found(None) | Peek::InUse(_) | Peek::Unknown => Peeked::Unknown,
        }
    }

    #[inline(always)]
    fn peek_inode(&self, node: &Node) -> Option<Status> {
        match node {
            Node::Outer(handle) => self.volume.try_stat(handle).as_ref().map(attr::status),
            Node::Inner(_) => None,
        }
    }

    #[inline(always)]
    fn unlink_unused(
        dir: &Inode,
        name: &[u8],
        now: Timestamp,
        mut allows: impl FnMut(&Status) -> bool,
    ) -> Result {
        dir.fs().wait_for_resume();
        dir.fs()
            .volume
            .unlink_unused(
                plain(dir)?,
                name,
                time(now),
                #[inline(always)]
                |stat| !stat.is_coffer && allows(&attr::status(stat)),
            )
            .map_err(decline)
    }

    #[inline(always)]
    fn rename_unused(
        (from, from_name): (&Inode, &[u8]),
        (to, to_name): (&Inode, &[u8]),
        now: Timestamp,
        allows: impl Fn(&Status) -> bool,
    ) -> Result {
        let names = ((plain(from)?, from_name), (plain(to)?, to_name));
        let project = inherited_project(to);
        from.fs().wait_for_resume();
        from.fs()
            .volume
            .rename_unused(names.0, names.1, time(now), &|stat| {
                project.is_none_or(|it| it == stat.attrs.project) && allows(&attr::status(stat))
            })
            .map_err(decline)
    }

    #[inline(always)]
    fn make_directory(dir: &Inode, name: &[u8], attributes: &Attributes) -> Result {
        let (volume, kind) = (&dir.fs().volume, Kind::Directory);
        dir.fs().wait_for_resume();
        let new = NewInode {
            kind,
            attrs: inherit(dir, kind, attributes),
            rdev: 0,
            target: &[],
            xattrs: &[],
        };
        volume.release(&volume.create(plain(dir)?, name, &new).map_err(decline)?);
        Ok(())
    }
}
