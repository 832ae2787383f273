// SPDX-License-Identifier: GPL-2.0

//! Names in directories.

use kernel_ext::fs::{Attributes, SuperBlock, Timestamp};
use kernel_ext::fs::{Created, DirOps, InodeRef, Listing, NewFile, Rename, RenameKind};
use kernel_ext::prelude::*;
use pmfs_core::coffer::Boundary;
use pmfs_core::{Attrs, Ino, Kind, NewInode, RenameMode};

use crate::attr::{self, time};
use crate::coffer::{self, Member, Room, Visit};
use crate::health::{fail, Checked};
use crate::mount::Pmfs;
use crate::node::{are_together, member, outer, reach, within, Access, Node};
use crate::quota::{check_project, inherited_project};
use crate::{Handle, Inode, Volume};

/// The VFS inode for a handle of the outer volume, which it keeps or releases.
#[inline]
pub(crate) fn inode_for(sb: &SuperBlock<Pmfs>, handle: Handle) -> Result<InodeRef<'_, Pmfs>> {
    if handle.is_coffer() {
        return coffer::root_inode(sb, handle);
    }
    let status = |node: &Node| match node {
        Node::Outer(handle) => attr::status(&sb.fs().volume.stat(handle)),
        Node::Inner(member) => coffer::status(sb.fs(), member),
    };
    sb.inode(handle.ino().0, Node::Outer(handle), status)
}

/// The attributes of a new inode in `dir`.
#[inline(always)]
pub(crate) fn inherit(dir: &Inode, kind: Kind, own: &Attributes) -> Attrs {
    Attrs {
        flags: Attrs::inherited_flags(attr::pack_flags(dir.flags()), kind),
        project: inherited_project(dir).unwrap_or(0),
        ..attr::attrs(own)
    }
}

/// Has the core make an inode in `dir`, which it knows as `parent`.
#[inline]
fn make(
    dir: &Inode,
    (volume, parent): (&Volume, &Handle),
    name: Option<&[u8]>,
    new: &NewFile<'_>,
) -> Result<(Handle, u16)> {
    let number = volume.number().checked(dir)?;
    let boundary = member(dir).map(|member| member.coffer.boundary());
    let shown = boundary.map_or(number.ino(), |it| {
        Boundary::shown_ino(it.number, number.ino())
    });
    let labels = new.label(shown.0, number.generation())?;
    let mut xattrs = KVec::new();
    for xattr in new.xattrs(&labels) {
        xattrs.push(xattr, GFP_KERNEL)?;
    }
    let kind = Kind::from_mode(new.kind).ok_or(EINVAL)?;
    let attrs = inherit(dir, kind, &new.attributes);
    let mut new = NewInode {
        kind,
        attrs,
        rdev: new.rdev,
        target: new.target,
        xattrs: &xattrs,
    };
    if let Some(boundary) = boundary {
        new = boundary.admit(&new).checked(dir)?;
    }
    let made = match name {
        Some(name) => volume.create_as(number, parent, name, &new),
        None => volume.create_unnamed_as(number, &new),
    };
    made.map(|handle| (handle, new.attrs.flags)).checked(dir)
}

/// Makes the `coffer` that `inode` stands for an empty directory, if it holds nothing.
#[cold]
fn empty_coffer(inode: &Inode, root: &kernel::sync::Arc<Member>, now: Timestamp) -> Result {
    let visit = Visit::begin(inode, root)?;
    let (volume, handle) = visit.parts()?;
    match volume.stat(handle).size {
        0 => root.coffer.unmake(inode.fs(), time(now)),
        _ => Err(ENOTEMPTY),
    }
}

/// Comes before a rename of directories in the outer volume. The result keeps any coffers among them here, since
/// a borrower knows the change time.
#[inline(never)]
fn visit_coffers(rename: &Rename<'_, Pmfs>) -> Result<[Option<Visit>; 2]> {
    let visit = |inode: Option<&Inode>| {
        inode
            .and_then(|inode| Some(Visit::begin(inode, member(inode)?)))
            .transpose()
    };
    if rename.replaced.and_then(member).is_some() && !matches!(rename.kind, RenameKind::Exchange) {
        return Err(EBUSY);
    }
    Ok([visit(Some(rename.inode))?, visit(rename.replaced)?])
}

#[inline]
fn move_name(
    rename: &Rename<'_, Pmfs>,
    (volume, from_dir): (&Volume, &Handle),
    mode: RenameMode<'_, crate::platform::Kernel>,
) -> Result {
    let (dir, [mut to_dir, mut inode, mut replaced]) = (rename.from_dir, [None, None, None]);
    let outcome = volume.rename(&pmfs_core::Rename {
        from_dir,
        from_name: rename.from_name,
        inode: within(dir, rename.inode, &mut inode)?,
        to_dir: reach(rename.to_dir, Access::Change, &mut to_dir)?.1,
        to_name: rename.to_name,
        replaced: rename
            .replaced
            .map(|it| within(dir, it, &mut replaced))
            .transpose()?,
        mode,
        now: time(rename.now),
    });
    outcome.checked(dir)
}

/// Adds the names of `dir`, each with the number that is `shown` for its inode.
#[inline(never)]
fn list(
    (volume, dir): (&Volume, &Handle),
    listing: &mut Listing<'_>,
    shown: impl Fn(Ino) -> Ino,
) -> pmfs_core::Result {
    volume.read_dir(
        dir,
        listing.start(),
        #[inline(always)]
        move |entry| {
            listing.add(
                entry.name,
                shown(entry.ino).0,
                entry.kind as u8,
                entry.cookie,
            )
        },
    )
}

impl DirOps for Pmfs {
    #[inline]
    fn lookup<'a>(dir: &'a Inode, name: &[u8]) -> Result<Option<InodeRef<'a, Self>>> {
        let mut visit = None;
        let (volume, parent) = reach(dir, Access::Read, &mut visit)?;
        let handle = match volume.lookup(parent, name) {
            Err(pmfs_core::Error::NotFound) => return Ok(None),
            Err(error) if member(dir).is_some() => return Err(fail(dir, error)),
            Err(error) => {
                let ino = volume.number_of(parent, name);
                return Err(dir
                    .fs()
                    .fail(error, Some(ino.map_or(dir.ino(), |ino| ino.0))));
            }
            Ok(handle) => handle,
        };
        match &visit {
            None => inode_for(dir.sb(), handle),
            Some(visit) => coffer::inode_for(dir.sb(), visit, handle),
        }
        .map(Some)
    }

    fn list(dir: &Inode, listing: &mut Listing<'_>) -> Result {
        let mut visit = None;
        let open = reach(dir, Access::Read, &mut visit)?;
        match member(dir) {
            None => list(open, listing, |ino| ino),
            Some(member) => list(open, listing, |ino| {
                Boundary::shown_ino(member.coffer.number, ino)
            }),
        }
        .checked(dir)
    }

    fn place(dir: &Inode) -> u64 {
        let in_coffer = || member(dir).map(|member| &member.coffer.dir);
        outer(dir)
            .or_else(in_coffer)
            .map_or(0, |handle| handle.ino().offset().0)
    }

    #[inline(always)]
    fn create(dir: &Inode, name: Option<&[u8]>, new: &NewFile<'_>) -> Result<Created<Node>> {
        dir.fs().wait_for_resume();
        let (room, mut visit) = (member(dir).map(|_| Room::new()).transpose()?, None);
        let (handle, flags) = make(dir, reach(dir, Access::Change, &mut visit)?, name, new)?;
        let (mut ino, generation) = (handle.ino(), handle.generation());
        let node = match room.zip(visit.as_ref()) {
            None => Node::Outer(handle),
            Some((room, visit)) => {
                ino = Boundary::shown_ino(visit.coffer.number, ino);
                Node::Inner(room.fill(visit, handle)?)
            }
        };
        Ok(Created {
            ino: ino.0,
            generation,
            flags: attr::unpack_flags(flags),
            node,
        })
    }

    fn link(dir: &Inode, name: &[u8], inode: &Inode, now: Timestamp) -> Result {
        dir.fs().wait_for_resume();
        let (mut visit, mut other) = (None, None);
        check_project(dir, inode)?;
        let file = within(dir, inode, &mut other)?;
        let (volume, parent) = reach(dir, Access::Change, &mut visit)?;
        volume.link(parent, name, file, time(now)).checked(dir)
    }

    #[inline]
    fn unlink(dir: &Inode, name: &[u8], inode: &Inode, now: Timestamp) -> Result {
        dir.fs().wait_for_resume();
        if let Some(root) = member(inode).filter(|member| member.is_root()) {
            empty_coffer(inode, root, now)?;
        }
        let (mut visit, mut other) = (None, None);
        let (volume, parent) = reach(dir, Access::Change, &mut visit)?;
        volume
            .unlink(parent, name, within(dir, inode, &mut other)?, time(now))
            .checked(dir)
    }

    fn rename(rename: &Rename<'_, Self>) -> Result {
        let (fs, from_dir, mut visit) = (rename.from_dir.fs(), rename.from_dir, None);
        if !are_together(from_dir, rename.to_dir) {
            return Err(EXDEV);
        }
        check_project(rename.to_dir, rename.inode)?;
        if let Some(replaced) = rename.replaced {
            // After a power cut the name must not hold less than was stored through a mapping.
            rename.inode.write_back_all()?;
            if matches!(rename.kind, RenameKind::Exchange) {
                check_project(from_dir, replaced)?;
                replaced.write_back_all()?;
            }
        }
        fs.wait_for_resume();
        let may_move_coffers = (rename.inode.is_directory()
            || rename.replaced.is_some_and(Inode::is_directory))
            && member(from_dir).is_none();
        let _coffers = may_move_coffers
            .then(|| visit_coffers(rename))
            .transpose()?;
        let from = reach(from_dir, Access::Change, &mut visit)?;
        match rename.kind {
            RenameKind::Plain => move_name(rename, from, RenameMode::Plain),
            RenameKind::Exchange => move_name(rename, from, RenameMode::Exchange),
            RenameKind::Whiteout(new) => {
                let (whiteout, _) = make(from_dir, from, None, new)?;
                let outcome = move_name(rename, from, RenameMode::Whiteout(&whiteout));
                from.0.release(&whiteout);
                outcome
            }
        }?;
        // A borrower's fsync cannot reach the path to its coffer. Whoever syncs next meets any failure.
        if may_move_coffers && fs.lending.has_loans() {
            let _ = from.0.fsync(from.1, true).checked(from_dir);
        }
        Ok(())
    }
}
