// SPDX-License-Identifier: GPL-2.0

//! A new file system, which is none to anybody else until it is complete.

use std::ops::Deref;

use anyhow::Result;
use pmfs_core::format::layout::{PAGE, REPLICA, SIGNATURE, SUPERBLOCK};
use pmfs_core::format::superblock::MAGIC;
use pmfs_core::{Fence, Media as _, Offset};
use rustix::fs::{fallocate, FallocateFlags};

use super::media::Disk;
use super::page::PAGE_BYTES;
use super::signature;

/// The replica comes first: a mount needs the other copy, and fsck takes either.
const COPIES: [Offset; 2] = [REPLICA, SUPERBLOCK];

/// A disk on which both copies of the superblock stay in memory. Whatever stops the work, neither
/// a mount nor fsck finds a file system there, so nothing needs to be written in order.
pub struct Draft<'a>(&'a Disk);

impl Deref for Draft<'_> {
    type Target = Disk;

    fn deref(&self) -> &Disk {
        self.0
    }
}

impl<'a> Draft<'a> {
    /// Erases every signature on `disk`.
    pub fn begin(disk: &'a Disk) -> Result<Self> {
        // An earlier draft may have been given up.
        disk.cache().forget_all();
        disk.cache().withheld.clear();
        // Ours goes first and for good, or fsck would revive what is about to be overwritten.
        for at in COPIES {
            disk.clear(at, PAGE)?;
        }
        disk.fence(Fence::Outside)?;
        signature::wipe(disk)?;
        disk.cache().withheld = COPIES.map(|at| at.page().0).into();
        Ok(Self(disk))
    }

    /// Turns the first `len` bytes of an image into a hole, and returns whether that worked.
    pub fn discard(&self, len: u64) -> bool {
        self.cache().forget_all();
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        !self.is_device() && fallocate(&self.raw.file, punch, 0, len).is_ok()
    }

    /// Makes everything durable, and then the magic numbers.
    pub fn publish(self) -> Result<()> {
        let publish = || {
            let signature = self.load(SIGNATURE)?;
            for at in [REPLICA, SUPERBLOCK, SIGNATURE] {
                self.clear(at, MAGIC.len() as u64)?;
            }
            self.cache().withheld.clear();
            self.fence(Fence::Outside)?;
            COPIES.into_iter().try_for_each(|at| {
                self.write(at, &MAGIC)?;
                if at == SUPERBLOCK {
                    self.store(SIGNATURE, signature)?;
                }
                self.fence(Fence::Outside)
            })
        };
        // A write may have arrived although it, or the flush after it, was reported to have failed.
        Ok(publish().inspect_err(|_| {
            for at in COPIES {
                _ = self.raw.write(at.0, &[0; PAGE_BYTES]);
            }
            _ = self.raw.sync();
        })?)
    }
}
