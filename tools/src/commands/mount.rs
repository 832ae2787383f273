// SPDX-License-Identifier: GPL-2.0

//! `pmfs mount`

use std::path::PathBuf;

use anyhow::Result;

use crate::fuse::{self, Options};

/// Mount an image or a device through FUSE, with no kernel module
#[derive(clap::Args)]
#[command(after_help = "\
It returns once the mount is ready. 'umount' or 'fusermount3 -u' ends it.
'sync DIRECTORY' makes everything durable; a plain 'sync' never reaches a FUSE server.

Examples:
  pmfs mount site.img site               Mount an image
  pmfs mount -o ro /dev/sdb1 /mnt        Look at a copy on an ordinary disk
  /srv/site.img /srv/site fuse.pmfs nofail 0 0   The line for /etc/fstab")]
pub struct Mount {
    /// The image file or device
    device: PathBuf,
    /// Where to mount it
    directory: PathBuf,
    /// ro, norecovery, noatime, sync, dirsync, persist_ms=, errors=, allow_other, dev, suid, noexec
    #[arg(short, long, value_delimiter = ',', action = clap::ArgAction::Append)]
    options: Vec<String>,
    /// The same as -o ro
    #[arg(short, long)]
    read_only: bool,
    /// Serve in this process, and log to standard error as well as to syslog
    #[arg(short, long)]
    foreground: bool,
}

impl Mount {
    pub fn run(self) -> Result<()> {
        let words = self.options.iter().map(String::as_str);
        let options = Options::parse(words.chain(self.read_only.then_some("ro")))?;
        match options.is_remount {
            true => fuse::remount(&self.directory, &options),
            false => fuse::serve(&self.device, &self.directory, &options, self.foreground),
        }
    }
}
