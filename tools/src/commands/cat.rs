// SPDX-License-Identifier: GPL-2.0

//! `pmfs cat`

use std::ffi::OsString;
use std::io::{self, Write as _};
use std::path::PathBuf;

use anyhow::{ensure, Context as _, Result};
use pmfs_core::Kind;

use crate::disk::{Access, Disk};
use crate::offline::{Found, Reading, Resolve as _, BUFFER};
use crate::output::{Escaped, CANNOT_PRINT};

/// Print files from an image or an unmounted device, with no kernel module
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pmfs cat /dev/pmem0 /etc/app.conf
  pmfs cat site.img logs/today | tail")]
pub struct Cat {
    /// The block device or image file
    device: PathBuf,
    /// The files, from the root of the file system
    #[arg(required = true)]
    paths: Vec<OsString>,
    #[command(flatten)]
    reading: Reading,
}

fn print(root: &Found, path: &[u8]) -> Result<()> {
    let (file, name) = (root.resolve(path, true)?, Escaped(path));
    ensure!(file.kind() != Kind::Directory, "{name}: is a directory");
    ensure!(file.kind() == Kind::File, "{name}: not a regular file");
    let (mut out, mut buffer, mut pos) = (io::stdout().lock(), vec![0; BUFFER], 0);
    loop {
        match file
            .read(pos, &mut buffer)
            .with_context(|| name.to_string())?
        {
            [] => return out.flush().context(CANNOT_PRINT),
            bytes => {
                out.write_all(bytes).context(CANNOT_PRINT)?;
                pos += bytes.len() as u64;
            }
        }
    }
}

impl Cat {
    pub fn run(self) -> Result<()> {
        Disk::with(&self.device, Access::Read, |disk| {
            self.reading.mount(disk, |root| {
                let mut paths = self.paths.iter();
                paths.try_for_each(|path| print(&root, path.as_encoded_bytes()))
            })
        })
    }
}
