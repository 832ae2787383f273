// SPDX-License-Identifier: GPL-2.0

//! `pmfs tune`

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use uuid::Uuid;

use super::info::Description;
use crate::disk::mounts::{self, Mount};
use crate::disk::{Access, Disk};
use crate::output::shown;
use crate::parse::{self, Label, Reserve};
use crate::{offline, sys};

/// Change the label, UUID, reserve or quotas of a file system
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("change").required(true).multiple(true),
    after_help = "\
A power cut leaves all of the changes or none, but -O is a step of its own. Only the label can
change while it is mounted.

Examples:
  pmfs tune -L scratch /dev/pmem0   Change the label
  pmfs tune -L scratch /mnt         The same, for the file system mounted there
  pmfs tune -U random /dev/pmem1    Tell a clone from its original
  pmfs tune -m 0 /dev/pmem0         Keep nothing for root
  pmfs tune -O quota /dev/pmem0     Count what each user, group and project has"
)]
pub struct Tune {
    /// The block device or image file, or the directory on which it is mounted
    device: PathBuf,
    /// The label, of at most 64 bytes; '' removes it
    #[arg(short = 'L', long, group = "change", value_parser = parse::label())]
    #[arg(allow_hyphen_values = true)]
    label: Option<Label>,
    /// The UUID, or 'random' or 'clear'
    #[arg(short = 'U', long, group = "change", value_parser = parse::uuid)]
    uuid: Option<Uuid>,
    /// The space that only root may take: a percentage, or a size with its unit
    #[arg(short = 'm', long, group = "change", value_name = "SHARE")]
    #[arg(value_parser = parse::reserve)]
    reserve: Option<Reserve>,
    /// quota turns quotas on; ^quota turns them off, and forgets the limits
    #[arg(short = 'O', group = "change", value_name = "FEATURES", value_parser = parse::quota_feature)]
    quotas: Option<parse::QuotaFeature>,
    /// Describe the result in JSON
    #[arg(long)]
    json: bool,
}

impl Tune {
    pub fn run(self) -> Result<()> {
        let device = mounts::device_of(&self.device)?;
        let only_label = self.uuid.is_none() && self.reserve.is_none() && self.quotas.is_none();
        let description = match (Mount::of(&device).filter(|_| only_label), &self.label) {
            (Some(mount), Some(label)) => {
                let dir = mount
                    .open_at(&self.device)
                    .with_context(|| shown(&self.device))?;
                sys::set_label(&dir, &label.0)
                    .with_context(|| format!("{}: cannot set the label", shown(&self.device)))?;
                Disk::with(&device, Access::Peek, |disk| Description::read(disk))
            }
            _ => self.change_offline(&device),
        };
        description?.print(self.json)
    }

    fn change_offline(&self, device: &Path) -> Result<Description> {
        Disk::with(device, Access::Write, |disk| {
            offline::ensure_changeable(disk)?;
            let pages = pmfs_check::find_superblock(disk)?.0.pages.get();
            let reserved = self.reserve.map(|share| share.pages(pages)).transpose()?;
            offline::change(disk, |volume| {
                Ok(volume.update_superblock(|superblock| {
                    superblock.uuid = self.uuid.map_or(superblock.uuid, Uuid::into_bytes);
                    superblock.reserved_pages =
                        reserved.map_or(superblock.reserved_pages, Into::into);
                    let label = self.label.as_ref();
                    label.map_or(Ok(()), |label| superblock.set_label(&label.0))
                })?)
            })?;
            if let Some(on) = self.quotas.and_then(|it| it.0) {
                offline::set_quotas(disk, on)?;
            }
            Description::read(disk)
        })
    }
}
