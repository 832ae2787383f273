// SPDX-License-Identifier: GPL-2.0

//! `pmfs undo`

use std::io::{self, Write as _};
use std::path::PathBuf;

use anyhow::Result;

use crate::disk::{undo, Access, Disk};
use crate::output::shown;

/// Put back what a repair overwrote
#[derive(clap::Args)]
#[command(after_help = "\
The file system must not have been mounted for writing since the repair.

Examples:
  pmfs check -y --undo-file pm.undo /dev/pmem0
  pmfs undo pm.undo /dev/pmem0")]
pub struct Undo {
    /// The file that 'pmfs check --undo-file' wrote
    file: PathBuf,
    /// The block device or image file
    device: PathBuf,
    /// Go ahead even if the device is not as the repair left it
    #[arg(short, long)]
    force: bool,
}

impl Undo {
    pub fn run(self) -> Result<()> {
        let apply = |disk: &mut Disk| undo::apply(disk, &self.file, self.force);
        let pages = Disk::with(&self.device, Access::Write, apply)?;
        Ok(writeln!(
            io::stdout(),
            "{}: pages put back: {pages}",
            shown(&self.device)
        )?)
    }
}
