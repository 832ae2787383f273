// SPDX-License-Identifier: GPL-2.0

//! A file system to be made, and the making of it at a given size or at the least that will do.

use anyhow::{Context as _, Result};
use pmfs_core::format::layout::{pool_pages, CHUNK_PAGES, MAX_PAGES, PAGE};
use pmfs_core::host::Host;
use pmfs_core::{Attrs, Error, MkfsOptions, Offset, Platform as _};
use uuid::Uuid;

use super::customary::Extras;
use super::limits::pages_in;
use crate::commands::info::Description;
use crate::disk::{Disk, Draft};
use crate::offline::{self, Inode};
use crate::output;
use crate::parse::{self, Reserve};
use crate::tree::{Clock, Source};

/// A tree is first tried in 64 GiB, since the memory of a mount grows with its size.
const FIRST_TRIAL_PAGES: u64 = (64 << 30) / PAGE;

pub struct Plan {
    pub label: Vec<u8>,
    pub uuid: Uuid,
    pub reserve: Reserve,
    /// The salt, and the key of the hash of names.
    pub keys: [u64; 3],
    pub has_quotas: bool,
    pub clock: Clock,
    pub extras: Extras,
    pub source: Option<Source>,
    pub is_quiet: bool,
}

/// Keys that follow from `seed`, or random ones.
pub fn keys(seed: Option<Uuid>) -> Result<[u64; 3]> {
    let seed = seed.map_or_else(parse::random, |seed| Ok(seed.into_bytes()))?;
    let (high, low) = Uuid::from_bytes(seed).as_u64_pair();
    Ok([0, 1, 2].map(|index| Host::siphash([high, low], &[index])))
}

fn is_out_of_space<T>(result: &Result<T>) -> bool {
    matches!(result, Err(error) if error.downcast_ref() == Some(&Error::NoSpace))
}

impl Plan {
    /// Makes it on `disk`, with `pages` pages.
    pub fn carry_out(&self, disk: &Disk, pages: u64) -> Result<Description> {
        let draft = Draft::begin(disk)?;
        if !self.extras.keeps_old_data && !draft.discard(pages * PAGE) {
            // An image that is to be the same each time must not show what the file held before.
            if self.clock.is_fixed() && !draft.is_device() {
                pmfs_core::Media::clear(&*draft, Offset(0), pages * PAGE)?;
            }
        }
        let description = self.write(&draft, pages, self.reserve.pages(pages)?)?;
        draft.publish().map(|()| description)
    }

    /// Makes it in memory, without the data of its files.
    pub fn rehearse(&self, pages: u64) -> Result<Description> {
        let reserved = self.reserve.pages(pages)?;
        self.write(&Disk::scratch(pages * PAGE)?, pages, reserved)
    }

    /// Calls `make` with the fewest pages that hold the tree, in whole 2 MiB as virtio-pmem and
    /// large mappings want.
    pub fn fit(&self, mut make: impl FnMut(u64) -> Result<Description>) -> Result<Description> {
        let needed = self.measure()?.max(self.reserve.least_pool());
        let mut pages = needed.next_multiple_of(CHUNK_PAGES);
        while pool_pages(pages) < needed {
            pages += CHUNK_PAGES;
        }
        // A tar stream that replaces a file needs more for a time than it does in the end.
        let mut more = CHUNK_PAGES;
        loop {
            let made = make(pages_in(pages * PAGE)?);
            if !is_out_of_space(&made) {
                return made;
            }
            (pages, more) = (pages + more, more * 2);
        }
    }

    /// The pages of the pool that the tree takes.
    fn measure(&self) -> Result<u64> {
        let mut pages = FIRST_TRIAL_PAGES;
        loop {
            let trial = self.write(&Disk::scratch(pages * PAGE)?, pages, 0);
            if !is_out_of_space(&trial) || pages == MAX_PAGES {
                return Ok(trial?.used_pages());
            }
            pages = MAX_PAGES.min(pages * 32);
        }
    }

    fn write(&self, disk: &Disk, pages: u64, reserved_pages: u64) -> Result<Description> {
        let [salt, hash_key @ ..] = self.keys;
        let mut options = MkfsOptions {
            pages,
            reserved_pages,
            uuid: self.uuid.into_bytes(),
            label: &self.label,
            salt,
            hash_key,
            root: Attrs::new(0o755, self.clock.now()),
        };
        self.override_root(&mut options.root);
        pmfs_core::mkfs::<_, Host>(disk, &options)?;
        if let Some(source) = &self.source {
            let doing = if disk.is_scratch() {
                "Measuring"
            } else {
                "Copying"
            };
            let progress = output::progress_bytes(doing, !self.is_quiet);
            let copied = offline::change(disk, |volume| {
                source.copy_into(volume, self.clock, &progress)?;
                Ok(volume.set_attrs(&*Inode::root(volume)?, |root| self.override_root(root))?)
            });
            copied.context("no file system was made")?;
        }
        if self.has_quotas {
            offline::set_quotas(disk, true)?;
        }
        Description::read(disk)
    }

    fn override_root(&self, root: &mut Attrs) {
        (root.uid, root.gid) = self.extras.root_owner.unwrap_or((root.uid, root.gid));
        root.permissions = self.extras.root_permissions.unwrap_or(root.permissions);
    }
}
