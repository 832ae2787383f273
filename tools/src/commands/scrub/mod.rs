// SPDX-License-Identifier: GPL-2.0

//! `pmfs scrub`

mod pass;
mod paths;
mod report;

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

use super::check::Status;
use crate::disk::mounts::{self, Mount};
use crate::output::{self, shown};

/// Check a mounted file system, and read its data for poison
#[derive(clap::Args)]
#[command(after_help = "\
Programs can go on using the file system meanwhile. It names each damaged file, and records
damaged metadata so that the next fsck repairs it. It repairs nothing itself.

Exit status, as for fsck(8):
  0  no damage   4  damage or poison   8  cannot check   16 wrong usage

Examples:
  pmfs scrub /mnt
  pmfs scrub --json /dev/pmem0 | jq -r '.findings[].path'
  systemctl enable --now pmfs-scrub.timer   Run 'pmfs scrub --all' every week")]
pub struct Scrub {
    /// The directory on which it is mounted, or its device
    #[arg(required_unless_present = "all")]
    device: Option<PathBuf>,
    /// Check each pmfs_rs that is mounted
    #[arg(long, conflicts_with = "device")]
    all: bool,
    /// Print JSON, one line for each file system
    #[arg(long)]
    json: bool,
}

impl Scrub {
    pub fn run(self) -> Result<Status> {
        if let Some(path) = &self.device {
            let device = mounts::device_of(path)?;
            let scrub = || {
                std::fs::metadata(&device)?;
                let mount =
                    Mount::of(&device).context("it is not mounted; 'pmfs check' checks it")?;
                let point = if path.is_dir() { path } else { &mount.point };
                self.scrub(point, &mount.open_at(path)?)
            };
            return scrub().with_context(|| shown(path));
        }
        let mut statuses = Vec::new();
        for mount in Mount::each_file_system() {
            let status = mount.open().and_then(|dir| self.scrub(&mount.point, &dir));
            let failed = |error| output::warn(format_args!("{}: {error:#}", shown(&mount.point)));
            statuses.push(status.map_err(failed).unwrap_or(Status::Failed));
        }
        let mut gravest = [Status::Damaged, Status::Failed].into_iter();
        Ok(gravest
            .find(|it| statuses.contains(it))
            .unwrap_or(Status::Clean))
    }

    fn scrub(&self, point: &Path, dir: &File) -> Result<Status> {
        let report = pass::run(dir)?;
        let printed = match self.json {
            true => output::print_json(&report.to_json(point)),
            false => report.print(point),
        };
        match printed {
            // A reader that has had enough must not make damage pass for none.
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
                Err(error).context(output::CANNOT_PRINT)
            }
            _ if report.findings.is_empty() => Ok(Status::Clean),
            _ => Ok(Status::Damaged),
        }
    }
}
