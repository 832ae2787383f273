// SPDX-License-Identifier: GPL-2.0

//! Which inodes may have an extent hint, and the feature that says that some do.

use super::mount::Volume;
use crate::base::{Attrs, Error, Features, Kind, Media, Platform, Result};
use crate::latest::Handle;

impl<M: Media, P: Platform> Volume<M, P> {
    /// Comes before `inode` is given `flags` that have another [extent hint](Attrs::extent_hint). As on XFS, a file that
    /// has any space keeps the hint by which it got that.
    pub fn admit_hint(&self, inode: &Handle<P>, flags: u16) -> Result {
        let (stat, superblock) = (self.stat(inode), self.superblock());
        let hint = Attrs {
            flags,
            ..stat.attrs
        }
        .extent_hint();
        if hint == stat.attrs.extent_hint() {
            return Ok(());
        }
        if superblock.is_nested() || inode.is_coffer() {
            return Err(Error::Unsupported);
        }
        match stat.kind {
            Kind::File if stat.pages == 0 && stat.cell_bytes == 0 => {}
            Kind::Directory => {}
            _ => return Err(Error::Invalid),
        }
        if superblock.compatible.bits() & Features::EXTENT_HINTS != 0 {
            return Ok(());
        }
        self.update_superblock(|superblock| {
            let features = superblock.compatible.bits() | Features::EXTENT_HINTS;
            superblock.compatible = Features::from_bits(features);
            Ok(())
        })
    }
}
