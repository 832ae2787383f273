// SPDX-License-Identifier: GPL-2.0

//! `pmfs extract`

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use crate::disk::{Access, Disk};
use crate::offline::{Reading, Resolve as _};
use crate::{output, tree};

/// Copy files out of an image or an unmounted device, with no kernel module
#[derive(clap::Args)]
#[command(after_help = "\
It keeps modes, times, links, holes, extended attributes and flags, and owners when root runs it.
It goes on past what it cannot read, names each such file, and then fails.

Examples:
  pmfs extract /dev/pmem0 rescued            Everything
  pmfs extract site.img logs /var/log        One directory
  pmfs extract --salvage /dev/pmem0 rescued  All that is left on a damaged device")]
pub struct Extract {
    /// The block device or image file
    device: PathBuf,
    /// Where to put the files: a new directory, or an empty one
    target: PathBuf,
    /// The directory or file to copy, from the root of the file system
    #[arg(default_value = "/")]
    path: OsString,
    #[command(flatten)]
    reading: Reading,
}

impl Extract {
    pub fn run(self) -> Result<()> {
        Disk::with(&self.device, Access::Read, |disk| {
            self.reading.mount(disk, |root| {
                let path = self.path.as_encoded_bytes();
                let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
                let progress = output::progress_bytes("Extracting", true);
                tree::export(root.resolve(path, false)?, name, &self.target, &progress)
            })
        })
    }
}
