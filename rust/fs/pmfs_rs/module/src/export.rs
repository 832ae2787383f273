// SPDX-License-Identifier: GPL-2.0

//! File handles.

use kernel_ext::fs::{ExportOps, InodeRef, SuperBlock};
use kernel_ext::prelude::*;
use pmfs_core::coffer::Boundary;
use pmfs_core::{Ino, Kind};

use crate::coffer::{self, Visit};
use crate::health::Checked;
use crate::mount::Pmfs;
use crate::node::{member, outer};
use crate::{dir, Inode};

fn open(sb: &SuperBlock<Pmfs>, ino: Ino, generation: Option<u32>) -> Result<InodeRef<'_, Pmfs>> {
    let fs = sb.fs();
    if let Some((number, ino)) = Boundary::split_ino(ino) {
        let root = dir::inode_for(sb, fs.volume.coffer_with(number).checked_for(fs)?)?;
        return coffer::find(sb, &root, ino, generation);
    }
    let handle = fs.volume.open(ino, generation).checked_for(fs)?;
    if handle.is_coffer() && handle.kind() != Kind::Directory {
        fs.volume.release(&handle);
        return Err(ESTALE);
    }
    dir::inode_for(sb, handle)
}

fn parent_of(dir: &Inode) -> Result<InodeRef<'_, Pmfs>> {
    if let Some(handle) = outer(dir) {
        return open(dir.sb(), dir.fs().volume.stat(handle).parent, None);
    }
    let visit = Visit::begin(dir, member(dir).ok_or(ESTALE)?)?;
    let (volume, handle) = visit.parts()?;
    match volume.stat(handle).parent {
        root if root == volume.superblock().root() => open(dir.sb(), visit.coffer.dir.ino(), None),
        parent => coffer::find(dir.sb(), dir, parent, None),
    }
}

impl ExportOps for Pmfs {
    fn find(sb: &SuperBlock<Self>, ino: u64, generation: u32) -> Result<InodeRef<'_, Self>> {
        open(sb, Ino(ino), Some(generation))
    }

    fn parent(dir: &Inode) -> Result<InodeRef<'_, Self>> {
        let parent = parent_of(dir)?;
        parent.is_directory().then_some(parent).ok_or(ESTALE)
    }
}
