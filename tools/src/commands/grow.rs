// SPDX-License-Identifier: GPL-2.0

//! `pmfs grow`

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure, Context as _, Result};
use pmfs_core::format::layout::PAGE;
use pmfs_core::host::Host;
use pmfs_core::{recovery, Media as _};
use rustix::io::Errno;

use super::info::Description;
use super::mkfs::pages_in;
use crate::disk::mounts::{self, Mount};
use crate::disk::{Access, Disk};
use crate::output::shown;
use crate::{offline, output, parse, sys};

/// Grow a file system into the rest of its device, mounted or not
#[derive(clap::Args)]
#[command(after_help = "\
A power cut leaves the old size or the new one. The share kept for root stays the same.
Programs can go on using a mounted file system meanwhile. One that is mounted read-only or
through FUSE cannot grow.

Examples:
  pmfs grow /mnt         Take in a logical volume or a partition that has been enlarged
  pmfs grow /dev/pmem0   The same by its device, which need not be mounted
  pmfs grow site.img 8G  Lengthen an image, and the file system in it")]
pub struct Grow {
    /// The block device or image file, or the directory on which it is mounted
    device: PathBuf,
    /// The new size, such as 8G [default: all of the device]
    #[arg(value_parser = parse::size)]
    size: Option<u64>,
    /// Describe the result in JSON
    #[arg(long)]
    json: bool,
}

/// Says that there is nothing to do if a file system of `old` pages is to have `new`.
fn check_change(old: u64, new: u64) -> Result<()> {
    let now = output::size(old * PAGE);
    ensure!(new >= old, "the file system has {now}, and cannot shrink");
    if new == old {
        output::warn(format_args!(
            "nothing to do: the file system already has {now}"
        ));
    }
    Ok(())
}

/// Why the kernel has refused.
fn explain(error: Errno) -> anyhow::Error {
    anyhow!(match error {
        Errno::PERM => "growing a mounted file system needs CAP_SYS_ADMIN",
        Errno::ROFS => "it is mounted read-only; remount it read-write, or unmount it",
        Errno::UCLEAN => "it has recorded errors; unmount it and run 'fsck.pmfs_rs -y' first",
        Errno::INVAL => "the file system is larger than that, and cannot shrink",
        Errno::NOSPC => "the device is smaller than that; enlarge it first",
        Errno::AGAIN => "the device is being moved; try again",
        Errno::OPNOTSUPP =>
            "the new part of the device is another kind of memory; unmount it first",
        Errno::NOTTY => "the loaded module cannot grow a mounted file system; unmount it first",
        Errno::IO => "the device has failed; the kernel's log says where",
        error => return std::io::Error::from(error).into(),
    })
}

impl Grow {
    pub fn run(self) -> Result<()> {
        let device = mounts::device_of(&self.device)?;
        let description = match Mount::of(&device) {
            Some(mount) => self.grow_mounted(&device, &mount),
            None => Disk::with(&device, Access::Write, |disk| {
                self.grow_offline(disk)?;
                Description::read(disk)
            }),
        };
        description?.print(self.json)
    }

    fn grow_mounted(&self, device: &Path, mount: &Mount) -> Result<Description> {
        let grow = |dir: File| {
            // A file system cannot shrink to nothing, so this asks only whether it may change at all.
            match sys::grow(&dir, 0) {
                Ok(_) | Err(Errno::INVAL) => {}
                Err(error) => return Err(explain(error)),
            }
            let whole = || Disk::with(device, Access::Peek, |disk| Ok(disk.size()));
            let new = pages_in(self.size.map_or_else(whole, Ok)?)?;
            check_change(sys::grow(&dir, new * PAGE).map_err(explain)? / PAGE, new)
        };
        let grown = mount.open_at(&self.device).and_then(grow);
        grown.with_context(|| shown(&self.device))?;
        Disk::with(device, Access::Peek, |disk| Description::read(disk))
    }

    fn grow_offline(&self, disk: &mut Disk) -> Result<()> {
        let old = recovery::open::<_, Host>(&*disk, true)?.pages();
        let new = pages_in(self.size.unwrap_or(disk.size()))?;
        check_change(old, new)?;
        if new == old {
            return Ok(());
        }
        offline::ensure_changeable(disk)?;
        disk.extend_to(new * PAGE)?;
        offline::change(disk, |volume| Ok(volume.grow(new).map(drop)?))
    }
}
