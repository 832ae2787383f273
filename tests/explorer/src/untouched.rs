// SPDX-License-Identifier: GPL-2.0

//! Which inodes have a name on a device that has not been recovered.
//!
//! To fsck, a file that has lost its old name and has yet to get its new one is only leaked space.
//! The history knows better.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result};
use pmfs_core::device::read;
use pmfs_core::format::entry::{EntryHeader, BODY, CONSISTENT};
use pmfs_core::format::inode::{header, Identity};
use pmfs_core::format::layout::SUPERBLOCK;
use pmfs_core::format::superblock::Superblock;
use pmfs_core::{Ino, Kind, Media as _, Offset, Time};

use crate::sim::Device;

/// Their birth times, by which the model knows them. fsck must have found that every list ends.
pub fn named_inodes(device: &Device) -> Result<BTreeSet<Time>> {
    // A new label may have torn its checksum, but not these two fields.
    let superblock: Superblock = read(device, SUPERBLOCK)?;
    let (salt, mut directories) = (superblock.salt(), vec![superblock.root()]);
    let next = |member: Offset| -> Result<Offset> {
        let link = salt.unseal(member + CONSISTENT, device.load(member + CONSISTENT)?);
        Ok(Offset::of_line(link.context("a damaged link")?))
    };
    // A real kernel can give two inodes the same birth time.
    let mut births = BTreeMap::new();
    while let Some(directory) = directories.pop() {
        let mut member = next(directory.offset())?;
        while !member.is_none() {
            let entry: EntryHeader = read(device, member + BODY)?;
            if let Some(kind) = Kind::from_code(entry.kind) {
                let ino = Ino(entry.ino.get());
                let identity: Identity = read(device, ino.offset() + header::IDENTITY)?;
                if births.insert(ino, identity.born()).is_none() && kind == Kind::Directory {
                    directories.push(ino);
                }
            }
            member = next(member)?;
        }
    }
    Ok(births.into_values().collect())
}
