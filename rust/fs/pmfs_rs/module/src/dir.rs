// SPDX-License-Identifier: GPL-2.0

//! Names in directories.

use kernel::prelude::*;
use kernel_ext::fs::{Created, DirOps, InodeRef, Listing, NewFile, Peeked, Rename, RenameKind};
use kernel_ext::fs::{Status, SuperBlock, Timestamp};
use pmfs_core::{Attrs, Kind, NewInode, Peek, RenameMode};

use crate::attr::{self, time};
use crate::health::Checked;
use crate::mount::Pmfs;
use crate::{Handle, Inode};

/// The VFS inode for a handle, which it keeps or releases.
#[inline]
pub(crate) fn inode_for(sb: &SuperBlock<Pmfs>, handle: Handle) -> Result<InodeRef<'_, Pmfs>> {
    let status = |handle: &Handle| attr::status(&sb.fs().volume.stat(handle));
    sb.inode(handle.ino().0, handle, status)
}

/// Has the core make an inode in `dir`.
#[inline]
fn make(dir: &Inode, name: Option<&[u8]>, new: &NewFile<'_>) -> Result<Created<Handle>> {
    let fs = dir.fs();
    fs.wait_for_resume();
    let number = fs.volume.number().checked(dir)?;
    let labels = new.label(number.ino().0, number.generation())?;
    let mut xattrs = KVec::new();
    for xattr in new.xattrs(&labels) {
        xattrs.push(xattr, GFP_KERNEL)?;
    }
    let kind = Kind::from_mode(new.kind).ok_or(EINVAL)?;
    let flags = Attrs::inherited_flags(attr::pack_flags(dir.flags()), kind);
    let new = NewInode {
        kind,
        attrs: Attrs {
            flags,
            ..attr::attrs(&new.attributes)
        },
        rdev: new.rdev,
        target: new.target,
        xattrs: &xattrs,
    };
    let node = match name {
        Some(name) => fs.volume.create_as(number, dir.node(), name, &new),
        None => fs.volume.create_unnamed_as(number, &new),
    }
    .checked(dir)?;
    Ok(Created {
        ino: node.ino().0,
        generation: node.generation(),
        flags: attr::unpack_flags(flags),
        node,
    })
}

#[inline]
fn move_name(rename: &Rename<'_, Pmfs>, mode: RenameMode<'_, crate::platform::Kernel>) -> Result {
    let outcome = rename.from_dir.fs().volume.rename(&pmfs_core::Rename {
        from_dir: rename.from_dir.node(),
        from_name: rename.from_name,
        inode: rename.inode.node(),
        to_dir: rename.to_dir.node(),
        to_name: rename.to_name,
        replaced: rename.replaced.map(Inode::node),
        mode,
        now: time(rename.now),
    });
    outcome.checked(rename.from_dir)
}

impl DirOps for Pmfs {
    #[inline]
    fn lookup<'a>(dir: &'a Inode, name: &[u8]) -> Result<Option<InodeRef<'a, Self>>> {
        let fs = dir.fs();
        let handle = match fs.volume.lookup(dir.node(), name) {
            Err(pmfs_core::Error::NotFound) => return Ok(None),
            Err(error) => {
                let ino = fs.volume.number_of(dir.node(), name);
                return Err(fs.fail(error, Some(ino.map_or(dir.ino(), |ino| ino.0))));
            }
            Ok(handle) => handle,
        };
        inode_for(dir.sb(), handle).map(Some)
    }

    #[inline]
    fn peek(&self, dir: &Handle, name: &[u8], report: Option<impl FnOnce(&Status)>) -> Peeked {
        if !self.dax().is_fresh() {
            return Peeked::Unknown;
        }
        let Some(report) = report else {
            return match self.volume.peek_exists(dir, name) {
                Some(true) => Peeked::Present,
                Some(false) => Peeked::Absent,
                None => Peeked::Unknown,
            };
        };
        match &self.volume.peek(dir, name) {
            Peek::Found(stat) => {
                report(&attr::status(stat));
                Peeked::Present
            }
            Peek::Absent => Peeked::Absent,
            Peek::InUse(_) | Peek::Unknown => Peeked::Unknown,
        }
    }

    fn list(dir: &Inode, listing: &mut Listing<'_>) -> Result {
        let fs = dir.fs();
        let outcome = fs.volume.read_dir(dir.node(), listing.start(), |entry| {
            listing.add(entry.name, entry.ino.0, entry.kind as u8, entry.cookie)
        });
        outcome.checked(dir)
    }

    fn place(dir: &Inode) -> u64 {
        dir.node().ino().offset().0
    }

    #[inline]
    fn create(dir: &Inode, name: Option<&[u8]>, new: &NewFile<'_>) -> Result<Created<Handle>> {
        make(dir, name, new)
    }

    fn link(dir: &Inode, name: &[u8], inode: &Inode, now: Timestamp) -> Result {
        let fs = dir.fs();
        fs.wait_for_resume();
        fs.volume
            .link(dir.node(), name, inode.node(), time(now))
            .checked(dir)
    }

    #[inline]
    fn unlink(dir: &Inode, name: &[u8], inode: &Inode, now: Timestamp) -> Result {
        let fs = dir.fs();
        fs.wait_for_resume();
        fs.volume
            .unlink(dir.node(), name, inode.node(), time(now))
            .checked(dir)
    }

    fn rename(rename: &Rename<'_, Self>) -> Result {
        let fs = rename.from_dir.fs();
        if let Some(replaced) = rename.replaced {
            // After a power cut the name must not hold less than was stored through a mapping.
            rename.inode.write_back_all()?;
            if matches!(rename.kind, RenameKind::Exchange) {
                replaced.write_back_all()?;
            }
        }
        fs.wait_for_resume();
        match rename.kind {
            RenameKind::Plain => move_name(rename, RenameMode::Plain),
            RenameKind::Exchange => move_name(rename, RenameMode::Exchange),
            RenameKind::Whiteout(new) => {
                let whiteout = make(rename.from_dir, None, new)?.node;
                let outcome = move_name(rename, RenameMode::Whiteout(&whiteout));
                fs.volume.release(&whiteout);
                outcome
            }
        }
    }
}
