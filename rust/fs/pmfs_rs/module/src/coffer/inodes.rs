// SPDX-License-Identifier: GPL-2.0

//! The VFS's inodes for coffers and for what is in them.

use core::sync::atomic::Ordering;

use kernel::sync::Arc;
use kernel_ext::fs::{InodeRef, LendOps, Status, SuperBlock, Timestamp};
use kernel_ext::prelude::*;
use pmfs_core::coffer::Boundary;
use pmfs_core::{Damage, Error as CoreError, Ino, Kind};

use super::loan::Loan;
use super::member::{Identity, Member, Room, Visit};
use crate::health::Checked;
use crate::mount::Pmfs;
use crate::node::{member, Node};
use crate::{attr, Handle, Inode};

/// No attribute within a coffer is an ACL or grants anything, which is all that the VFS asks.
#[inline(never)]
pub(crate) fn status(fs: &Pmfs, member: &Member) -> Status {
    let status = attr::status(&member.stat(fs));
    Status {
        has_xattrs: status.has_xattrs && member.is_root(),
        ..status
    }
}

/// That of the coffer whose directory has the handle `dir`, which it keeps or releases. This mounts nothing.
#[cold]
pub(crate) fn root_inode(sb: &SuperBlock<Pmfs>, dir: Handle) -> Result<InodeRef<'_, Pmfs>> {
    let (fs, ino, kind, mut dir) = (sb.fs(), dir.ino(), dir.kind(), Some(dir));
    let make = || {
        // Only a coffer's directory names a vault.
        (kind == Kind::Directory)
            .then_some(())
            .ok_or(Damage::Inode.at(ino.offset()))
            .checked_for(fs)?;
        let root = fs.coffers.root_member(dir.take().ok_or(EINVAL)?)?;
        let status = status(fs, &root);
        Ok((Node::Inner(root), status))
    };
    let inode = sb.lendable_inode(ino.0, |_| Ok(false), make);
    dir.inspect(|dir| fs.volume.release(dir));
    inode
}

fn is_other(inode: &Inode, identity: Identity) -> bool {
    member(inode).is_none_or(|it| it.identity != Some(identity))
}

/// That for `handle`, which `visit` has come by and which it keeps or releases.
#[inline(never)]
pub(crate) fn inode_for<'a>(
    sb: &'a SuperBlock<Pmfs>,
    visit: &Visit,
    handle: Handle,
) -> Result<InodeRef<'a, Pmfs>> {
    let ((volume, _), identity, mut handle) = (visit.parts()?, Identity::of(&handle), Some(handle));
    let make = || {
        Boundary::check_found(identity.ino, identity.kind)
            .map_err(|error| visit.coffer.fail(sb.fs(), error))?;
        let member = Room::new()?.fill(visit, handle.take().ok_or(EINVAL)?)?;
        let status = status(sb.fs(), &member);
        Ok((Node::Inner(member), status))
    };
    let ino = Boundary::shown_ino(visit.coffer.number, identity.ino);
    let inode = sb.lendable_inode(ino.0, |inode| Ok(is_other(inode, identity)), make);
    let Some(unused) = handle else { return inode };
    // One that was in memory may be from before a loan.
    let inode = inode.and_then(|inode| Pmfs::visit(&inode).map(|_| inode));
    volume.release(&unused);
    inode
}

/// That for what the borrower of `loan` has found or is about to make. Its first visit fills it in.
#[inline]
pub(super) fn vouched_inode<'a>(
    sb: &'a SuperBlock<Pmfs>,
    loan: &Loan,
    identity: Identity,
) -> Result<InodeRef<'a, Pmfs>> {
    let (boundary, never) = (loan.coffer.boundary(), Timestamp { secs: 0, nanos: 0 });
    let ino = Boundary::shown_ino(boundary.number, identity.ino);
    if Boundary::split_ino(ino) != Some((boundary.number, identity.ino)) {
        return Err(EINVAL);
    }
    let make = || {
        let (uid, gid) = (boundary.owner.uid, boundary.owner.gid);
        let status = Status {
            ino: ino.0,
            generation: identity.generation,
            kind: identity.kind.mode_bits(),
            attributes: kernel_ext::fs::Attributes {
                permissions: 0o600,
                flags: 0,
                uid,
                gid,
                atime: never,
                mtime: never,
                ctime: never,
            },
            btime: never,
            links: 1,
            size: 0,
            sectors: 0,
            rdev: 0,
            has_xattrs: false,
        };
        loan.check_live()?;
        Ok((
            Node::Inner(Member::unbound(&loan.coffer, Some(identity))?),
            status,
        ))
    };
    // While the loan lasts the kernel makes no inode, so one that differs is from before.
    sb.lendable_inode(
        ino.0,
        |inode| loan.check_live().map(|()| is_other(inode, identity)),
        make,
    )
}

/// The nested inode `ino` of the coffer that has `root`, for a file handle.
pub(crate) fn find<'a>(
    sb: &'a SuperBlock<Pmfs>,
    root: &Inode,
    ino: Ino,
    generation: Option<u32>,
) -> Result<InodeRef<'a, Pmfs>> {
    let visit = Visit::begin(root, member(root).ok_or(ESTALE)?)?;
    let (volume, _) = visit.parts()?;
    let opened = match ino == volume.superblock().root() {
        true => Err(CoreError::Stale),
        false => volume.open(ino, generation),
    };
    inode_for(sb, &visit, opened.checked(root)?)
}

fn lendable(inode: &Inode) -> Result<&Arc<Member>> {
    member(inode).ok_or(EINVAL)
}

impl LendOps for Pmfs {
    type Visit = Visit;

    #[inline]
    fn visit(inode: &Inode) -> Result<Visit> {
        Visit::begin(inode, lendable(inode)?)
    }

    #[inline]
    fn is_current(inode: &Inode) -> bool {
        member(inode).is_none_or(|member| member.is_current(inode))
    }

    #[inline]
    fn term(inode: &Inode) -> usize {
        member(inode).map_or(0, |member| member.coffer.term())
    }

    #[inline]
    fn is_cut_off(inode: &Inode) -> bool {
        member(inode).is_some_and(|member| member.coffer.is_removed.load(Ordering::Relaxed))
    }

    fn still_names(dir: &Inode, name: &[u8], inode: Option<&Inode>) -> Result<bool> {
        let visit = Self::visit(dir)?;
        let (volume, handle) = visit.parts()?;
        match volume.lookup(handle, name) {
            Err(CoreError::NotFound) => Ok(inode.is_none()),
            found => {
                let found = found.checked(dir)?;
                let is_same = inode.is_some_and(|inode| !is_other(inode, Identity::of(&found)));
                volume.release(&found);
                Ok(is_same)
            }
        }
    }
}
