// SPDX-License-Identifier: GPL-2.0

//! The mount of a command that only reads.

use std::mem::ManuallyDrop;

use anyhow::Result;
use pmfs_check::{Checkup, Scope};
use pmfs_core::format::layout::SUPERBLOCK;
use pmfs_core::host::Host;
use pmfs_core::Error;
use pmfs_posix::{Atime, Files, Policy, Tree};

use super::{mount, Found};
use crate::disk::Disk;
use crate::output;

/// Repairs `disk` in memory. What that costs a file must not pass for its true state.
fn salvage(disk: &Disk) -> Result<()> {
    let checkup = Checkup::new(disk, &mut |_, _| {})?;
    for loss in checkup.report.losses() {
        let (file, remedy) = (output::file_of(loss), loss.problem.remedy());
        output::warn(format_args!(
            "{file}: {}; repair: {remedy}",
            loss.describe()
        ));
    }
    match checkup.repair(Scope::All) {
        Err(Error::NoSpace) => output::warn("some files that have lost their names are left out"),
        result => result?,
    }
    Ok(())
}

/// How a command that only reads treats damage.
#[derive(clap::Args)]
pub struct Reading {
    /// First repair the file system in memory; the device is not changed
    #[arg(long)]
    salvage: bool,
}

impl Reading {
    /// Mounts `disk`, which keeps all changes in memory, and runs `work` on its root.
    pub fn mount<T>(&self, disk: &Disk, work: impl FnOnce(Found) -> Result<T>) -> Result<T> {
        let run = || {
            if self.salvage {
                salvage(disk)?;
            }
            let volume = mount(disk, true).map_err(|error| match error {
                Error::Refused(_) if pmfs_check::find_superblock(disk).is_ok() => {
                    pmfs_core::Damage::Superblock.at(SUPERBLOCK)
                }
                error => error,
            })?;
            let policy = Policy {
                atime: Atime::Never,
                ..Policy::default()
            };
            // It has nothing to write, and with no drop a `Found` needs only one lifetime.
            let tree = ManuallyDrop::new(Tree::new(Files { volume, policy }, Host::default, 0));
            let root = Found::root(&tree)?;
            work(root)
        };
        run().map_err(|error| match error.downcast_ref() {
            Some(Error::Corrupt { .. }) if !self.salvage => {
                anyhow::anyhow!("{error:#}, or add --salvage to read what is left")
            }
            _ => error,
        })
    }
}
