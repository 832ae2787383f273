// SPDX-License-Identifier: GPL-2.0

//! `pmfs mkfs`

mod customary;
mod like;
mod limits;
mod plan;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure, Context as _, Result};
use pmfs_core::format::layout::PAGE;
use pmfs_core::Media as _;
use uuid::Uuid;

pub use self::limits::pages_in;
use super::info::Description;
use crate::disk::{signature, Access, Disk};
use crate::output::{self, shown};
use crate::parse::{self, Label, Reserve};
use crate::tree::{Clock, Source};
use customary::Customary;
use like::Model;
use plan::Plan;

const DEFAULT_RESERVE: Reserve = Reserve::Millionths(50_000);

/// Make a file system on a device or in an image file
#[derive(clap::Args)]
#[command(after_help = "\
With SOURCE_DATE_EPOCH and -U, one tree always gives the same image.

Examples:
  pmfs mkfs /dev/pmem0                   Format a namespace
  pmfs mkfs -f -L fast /dev/pmem0        Replace what it holds, and give a label
  pmfs mkfs -d site site.img 1G          Make an image that holds a copy of site/
  zcat root.tar.gz | pmfs mkfs -d - img  Make one just large enough for an archive")]
pub struct Mkfs {
    /// The block device or image file
    device: PathBuf,
    /// The size, such as 4G; an image is made or lengthened to fit [default: all of it, or for
    /// a new image what -d needs]
    #[arg(value_parser = size)]
    size: Option<Size>,
    /// The same as SIZE
    #[arg(short = 's', long = "size", value_name = "SIZE", value_parser = parse::size)]
    #[arg(conflicts_with = "size")]
    size_option: Option<u64>,
    /// Erase the file system, partition table or other signature that is there
    #[arg(short, short_alias = 'F', long)]
    force: bool,
    /// The label, of at most 64 bytes
    #[arg(short = 'L', long, value_parser = parse::label(), allow_hyphen_values = true)]
    label: Option<Label>,
    /// The UUID, or 'random' or 'clear' [default: random]
    #[arg(short = 'U', long, value_parser = uuid)]
    uuid: Option<Chosen>,
    /// The space that only root may take: a percentage, or a size with its unit [default: 5%]
    #[arg(short = 'm', long, value_name = "SHARE", value_parser = parse::reserve)]
    reserve: Option<Reserve>,
    /// Take the label, the UUID, root's share and -O quota from the file system on this device or image
    #[arg(long, value_name = "DEVICE")]
    like: Option<PathBuf>,
    /// Copy this directory or tar file into the new file system; - is a tar stream on standard input
    #[arg(short, long, value_name = "TREE")]
    directory: Option<PathBuf>,
    /// Say what would be made, or why it would fail, and write nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Print only errors
    #[arg(short, long)]
    quiet: bool,
    /// Describe the new file system in JSON
    #[arg(long, conflicts_with = "quiet")]
    json: bool,
    #[command(flatten)]
    customary: Customary,
}

#[derive(Clone, Copy)]
struct Size {
    number: u64,
    has_unit: bool,
}

fn size(text: &str) -> Result<Size, String> {
    let has_unit = text.contains(char::is_alphabetic);
    parse::size(text).map(|number| Size { number, has_unit })
}

#[derive(Clone, Copy)]
struct Chosen {
    uuid: Uuid,
    is_random: bool,
}

fn uuid(text: &str) -> Result<Chosen, String> {
    let is_random = parse::asks_for_random(text);
    parse::uuid(text).map(|uuid| Chosen { uuid, is_random })
}

impl Mkfs {
    pub fn run(self) -> Result<()> {
        // All that can be refused is refused before anything is made or erased.
        let (size, mut plan) = (self.size(), self.plan()?);
        if let Some(size) = size {
            plan.reserve.pages(pages_in(size)?)?;
        }
        let is_new = self.is_new_image(size.is_some() || self.directory.is_some())?;
        if is_new && !self.dry_run {
            File::create_new(&self.device).with_context(|| shown(&self.device))?;
        }
        let made = self.make(&mut plan, size, is_new);
        if made.is_err() && is_new && !self.dry_run {
            _ = fs::remove_file(&self.device);
        }
        let description = made?;
        if self.quiet {
            return Ok(());
        }
        if self.dry_run {
            output::warn("this is a dry run, so nothing was written");
        }
        description.print(self.json)
    }

    fn size(&self) -> Option<u64> {
        let in_bytes = |size: Size| match self.customary.block_size {
            Some(block) if !size.has_unit => size.number.saturating_mul(block),
            _ => size.number,
        };
        self.size.map(in_bytes).or(self.size_option)
    }

    fn plan(&self) -> Result<Plan> {
        let model = self.like.as_deref().map(Model::read).transpose()?;
        let chosen = match (self.uuid, &model) {
            (Some(chosen), _) => chosen,
            (None, Some(model)) => Chosen {
                uuid: model
                    .uuid
                    .context("--like: there is no UUID to take; give -U")?,
                is_random: false,
            },
            (None, None) => uuid("random").map_err(anyhow::Error::msg)?,
        };
        let (model, clock) = (model.unwrap_or_default(), Clock::read()?);
        let extras = self.customary.extras();
        let is_reproducible = clock.is_fixed() && !chosen.is_random;
        Ok(Plan {
            label: self.label.clone().map_or(model.label, |label| label.0),
            uuid: chosen.uuid,
            reserve: self.reserve.or(model.reserve).unwrap_or(DEFAULT_RESERVE),
            keys: plan::keys(extras.hash_seed.or(is_reproducible.then_some(chosen.uuid)))?,
            has_quotas: self
                .customary
                .quotas
                .and_then(|it| it.0)
                .unwrap_or(model.has_quotas),
            clock,
            extras,
            source: None,
            is_quiet: self.quiet,
        })
    }

    /// Whether there is nothing of the device's name, so that an image is to be made.
    fn is_new_image(&self, has_size: bool) -> Result<bool> {
        let name = shown(&self.device);
        if !fs::symlink_metadata(&self.device).is_err_and(|e| e.kind() == ErrorKind::NotFound) {
            return Ok(false);
        }
        let path = std::path::absolute(&self.device).context(name.clone())?;
        // A mistyped device must not become a file in memory.
        if path.starts_with("/dev") && !path.starts_with("/dev/shm") {
            bail!("{name}: no such device");
        }
        ensure!(
            has_size,
            "{name}: no such file; to make an image, give its size after its name"
        );
        Ok(true)
    }

    fn make(&self, plan: &mut Plan, size: Option<u64>, is_new: bool) -> Result<Description> {
        let open = |tree| Source::open(tree, &self.device);
        plan.source = self.directory.as_deref().map(open).transpose()?;
        if self.dry_run && is_new {
            return self.sized(plan, size, |plan, pages| plan.rehearse(pages));
        }
        let access = if self.dry_run {
            Access::Read
        } else {
            Access::Write
        };
        Disk::with(&self.device, access, |disk| {
            let whole = Some(disk.size()).filter(|&size| size > 0 || disk.is_device());
            if let Some(signature) = signature::in_use(disk)?.filter(|_| !self.force) {
                bail!("it holds {signature}; -f erases it, and all that it stands for");
            }
            let description = self.sized(plan, size.or(whole), |plan, pages| {
                let bytes = size.unwrap_or(pages * PAGE);
                if self.dry_run {
                    disk.ensure_room(bytes)?;
                    return plan.rehearse(pages);
                }
                disk.extend_to(bytes)?;
                plan.carry_out(disk, pages)
            })?;
            if disk.lacks_dax() && !self.quiet {
                output::warn("warning: the device has no DAX, so it cannot be mounted as it is; see 'pmfs doctor'");
            }
            Ok(description)
        })
    }

    /// Calls `make` with the pages of `size`, or with those that the tree needs.
    fn sized(
        &self,
        plan: &mut Plan,
        size: Option<u64>,
        mut make: impl FnMut(&Plan, u64) -> Result<Description>,
    ) -> Result<Description> {
        let Some(source) = plan.source.as_mut().filter(|_| size.is_none()) else {
            let pages = pages_in(size.unwrap_or(0))?;
            plan.reserve.pages(pages)?;
            return make(plan, pages);
        };
        // The image's own directory is the one that is meant to have room.
        let beside = self.device.parent().filter(|dir| *dir != Path::new(""));
        source.make_repeatable(beside.unwrap_or(Path::new(".")))?;
        plan.fit(|pages| make(plan, pages))
    }
}
