// SPDX-License-Identifier: GPL-2.0

//! What a new file system takes over from another.

use std::path::Path;

use anyhow::{ensure, Result};
use pmfs_core::format::superblock::MAX_LABEL;
use pmfs_core::{Error, Refusal};
use uuid::Uuid;

use crate::disk::{mounts, signature, Access, Disk};
use crate::parse::Reserve;

#[derive(Default)]
pub struct Model {
    pub label: Vec<u8>,
    /// None if it has another form, as on FAT.
    pub uuid: Option<Uuid>,
    pub reserve: Option<Reserve>,
    pub has_quotas: bool,
}

impl Model {
    pub fn read(path: &Path) -> Result<Self> {
        Disk::with(&mounts::device_of(path)?, Access::Peek, |disk| {
            if signature::ensure_ours(disk).is_err() {
                return Self::of_another_kind(disk);
            }
            let superblock = match pmfs_check::find_superblock(disk) {
                Err(Error::Refused(Refusal::NotPmfs)) => return Self::of_another_kind(disk),
                found => found?.0,
            };
            let (reserved, pages) = (superblock.reserved_pages.get(), superblock.pages.get());
            Ok(Self {
                label: superblock.label().into(),
                uuid: Some(Uuid::from_bytes(superblock.uuid)),
                reserve: Some(Reserve::share(reserved, pages)),
                has_quotas: superblock.quota_table().is_some(),
            })
        })
    }

    fn of_another_kind(disk: &Disk) -> Result<Self> {
        let is_known = !signature::tag(disk, "TYPE")?.is_empty();
        ensure!(is_known, "it holds no file system to take after");
        let label = signature::tag(disk, "LABEL")?;
        ensure!(label.len() <= MAX_LABEL, "its label is too long");
        Ok(Self {
            label,
            uuid: Uuid::try_parse_ascii(&signature::tag(disk, "UUID")?).ok(),
            reserve: None,
            has_quotas: false,
        })
    }
}
