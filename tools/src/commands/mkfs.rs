// SPDX-License-Identifier: GPL-2.0

//! `pmfs mkfs`

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{bail, ensure, Context as _, Result};
use pmfs_core::format::layout::{MAX_PAGES, MIN_PAGES, PAGE};
use pmfs_core::host::Host;
use pmfs_core::{Attrs, Media as _, MkfsOptions};
use uuid::Uuid;

use super::info::Description;
use crate::disk::{signature, Access, Disk};
use crate::output::{self, shown};
use crate::parse::{self, Label, Reserve};
use crate::{offline, tree};

/// Make a file system on a device or in an image file
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pmfs mkfs /dev/pmem0             Format a namespace
  pmfs mkfs -f -L fast /dev/pmem0  Replace what it holds, and give a label
  pmfs mkfs -d site site.img 1G    Make an image that holds a copy of site/")]
pub struct Mkfs {
    /// The block device or image file
    device: PathBuf,
    /// The size, such as 4G; an image is made or lengthened to fit [default: all of it]
    #[arg(value_parser = parse::size)]
    size: Option<u64>,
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
    /// The UUID, or 'random' or 'clear'
    #[arg(short = 'U', long, value_parser = parse::uuid, default_value = "random")]
    uuid: Uuid,
    /// The space that only root may take: a percentage, or a size with its unit
    #[arg(short = 'm', long, value_name = "SHARE", value_parser = parse::reserve)]
    #[arg(default_value = "5%")]
    reserve: Reserve,
    /// Copy this directory into the new file system
    #[arg(short, long, value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Print only errors
    #[arg(short, long)]
    quiet: bool,
    /// Describe the new file system in JSON
    #[arg(long, conflicts_with = "quiet")]
    json: bool,
}

/// The pages of a file system of `size` bytes, if the format allows that many.
pub fn pages_in(size: u64) -> Result<u64> {
    let least = MIN_PAGES * PAGE;
    ensure!(
        size >= least,
        "{size} bytes is too small: the minimum size is {} KiB ({least} bytes)",
        least >> 10
    );
    ensure!(
        size / PAGE <= MAX_PAGES,
        "{} is too large: the maximum size is {}",
        output::size(size),
        output::size(MAX_PAGES * PAGE)
    );
    Ok(size / PAGE)
}

impl Mkfs {
    pub fn run(self) -> Result<()> {
        // All that can be refused is refused before anything is made or erased.
        let size = self.size.or(self.size_option);
        if let Some(size) = size {
            self.reserve.pages(pages_in(size)?)?;
        }
        let source = self.directory.as_deref().map(tree::Source::open);
        let source = source.transpose()?;
        let made_image = self.make_image(size.is_some())?;

        let result = Disk::with(&self.device, Access::Write, |disk| {
            self.format(disk, size)?;
            if let Some(source) = source {
                let progress = output::progress_bytes("Copying", !self.quiet);
                offline::change(disk, |volume| source.copy_into(volume, &progress))
                    .context("the copy is incomplete")?;
            }
            if disk.lacks_dax() && !self.quiet {
                output::warn("warning: the device has no DAX, so it cannot be mounted as it is; see 'pmfs doctor'");
            }
            Description::read(disk)
        });
        match result {
            Ok(_) if self.quiet => Ok(()),
            Ok(description) => description.print(self.json),
            Err(error) => {
                if made_image {
                    _ = fs::remove_file(&self.device);
                }
                Err(error)
            }
        }
    }

    /// Makes the image file if there is nothing of its name, and returns whether it did.
    fn make_image(&self, has_size: bool) -> Result<bool> {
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
        File::create_new(&path).context(name)?;
        Ok(true)
    }

    fn format(&self, disk: &mut Disk, size: Option<u64>) -> Result<()> {
        let pages = pages_in(size.unwrap_or(disk.size()))?;
        let random = || parse::random().map(u64::from_le_bytes);
        let options = MkfsOptions {
            pages,
            reserved_pages: self.reserve.pages(pages)?,
            uuid: self.uuid.into_bytes(),
            label: self.label.as_ref().map_or(&[], |label| &label.0),
            salt: random()?,
            hash_key: [random()?, random()?],
            root: Attrs::new(0o755, offline::now()),
        };
        if let Some(signature) = signature::all(disk)?.first().filter(|_| !self.force) {
            bail!("it holds {signature}; -f erases it, and all that it stands for");
        }
        disk.extend_to(size.unwrap_or(0))?;
        signature::wipe(disk)?;
        Ok(pmfs_core::mkfs::<_, Host>(disk, &options)?)
    }
}
