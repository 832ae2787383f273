// SPDX-License-Identifier: GPL-2.0

//! File handles.

use kernel_ext::fs::{ExportOps, InodeRef, SuperBlock};
use kernel_ext::prelude::*;
use pmfs_core::Ino;

use crate::health::Checked;
use crate::mount::Pmfs;
use crate::{dir, Inode};

fn open(sb: &SuperBlock<Pmfs>, ino: Ino, generation: Option<u32>) -> Result<InodeRef<'_, Pmfs>> {
    let fs = sb.fs();
    dir::inode_for(sb, fs.volume.open(ino, generation).checked_for(fs)?)
}

impl ExportOps for Pmfs {
    fn find(sb: &SuperBlock<Self>, ino: u64, generation: u32) -> Result<InodeRef<'_, Self>> {
        open(sb, Ino(ino), Some(generation))
    }

    fn parent(dir: &Inode) -> Result<InodeRef<'_, Self>> {
        let parent = open(dir.sb(), dir.fs().volume.stat(dir.node()).parent, None)?;
        parent.is_directory().then_some(parent).ok_or(ESTALE)
    }
}
