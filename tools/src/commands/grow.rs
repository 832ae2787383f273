// SPDX-License-Identifier: GPL-2.0

//! `pmfs grow`

use std::path::PathBuf;

use anyhow::{ensure, Result};
use pmfs_core::format::layout::{pool_pages, PAGE};
use pmfs_core::host::Host;
use pmfs_core::{clear_maps, recovery, Media as _, Page};

use super::info::Description;
use super::mkfs::pages_in;
use crate::disk::{Access, Disk};
use crate::{offline, output, parse};

/// Grow a file system that is not mounted into the rest of its device
#[derive(clap::Args)]
#[command(after_help = "\
A power cut leaves the old size or the new one. The share kept for root stays the same.

Examples:
  pmfs grow /dev/pmem0   Take in a namespace that has been enlarged
  pmfs grow site.img 8G  Lengthen an image, and the file system in it")]
pub struct Grow {
    /// The block device or image file
    device: PathBuf,
    /// The new size, such as 8G [default: all of the device]
    #[arg(value_parser = parse::size)]
    size: Option<u64>,
    /// Describe the result in JSON
    #[arg(long)]
    json: bool,
}

impl Grow {
    pub fn run(self) -> Result<()> {
        let description = Disk::with(&self.device, Access::Write, |disk| {
            self.grow(disk)?;
            Description::read(disk)
        });
        description?.print(self.json)
    }

    fn grow(&self, disk: &mut Disk) -> Result<()> {
        let old = recovery::open::<_, Host>(&*disk, true)?.pages();
        let new = pages_in(self.size.unwrap_or(disk.size()))?;
        let now = output::size(old * PAGE);
        ensure!(new >= old, "the file system has {now}, and cannot shrink");
        if new == old {
            output::warn(format_args!(
                "nothing to do: the file system already has {now}"
            ));
            return Ok(());
        }
        offline::ensure_changeable(disk)?;
        disk.extend_to(new * PAGE)?;
        offline::change(disk, |volume| {
            // The new marks mean nothing until the superblock counts their pages.
            clear_maps(
                volume.media(),
                volume.superblock().salt(),
                Page(old)..Page(new),
            )?;
            Ok(volume.update_superblock(|superblock| {
                let scaled =
                    u128::from(superblock.reserved_pages.get()) * u128::from(pool_pages(new));
                superblock.reserved_pages = ((scaled / u128::from(pool_pages(old))) as u64).into();
                superblock.pages = new.into();
                Ok(())
            })?)
        })
    }
}
