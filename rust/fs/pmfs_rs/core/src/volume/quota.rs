// SPDX-License-Identifier: GPL-2.0

//! Quotas and the volume as a whole: replacing or mending their table, and a project's view of the space.

use super::mount::{Config, Volume};
use crate::base::{Media, PageIndex, Platform, Quota, QuotaKind, Result, Usage};
use crate::format::quota::{self, Key};
use crate::latest::PAGE_UNITS;

/// One page of a table, and its records.
pub type QuotaPage<'a> = (PageIndex, &'a [(Key, Quota)]);

/// Makes `pages` the table of quotas, atomically and durably. With none, it has no quotas from then on. The
/// old table is not read, and is left to the next writable mount to free.
///
/// The caller has counted the use, and placed each record on the path of its key.
pub fn replace_quotas<M: Media, P: Platform>(
    media: M,
    platform: P,
    pages: &[QuotaPage<'_>],
) -> Result {
    let volume = Volume::mount_if(media, platform, Config::default(), false)?;
    // Freeing any would change the use.
    volume.keep_orphans();
    let replaced = write_table(&volume, pages).and_then(|ino| {
        volume.update_superblock(|superblock| {
            superblock.quotas = ino.into();
            Ok(())
        })
    });
    replaced.and(volume.set_read_only(true))
}

/// Gives the table of quotas these pages of free records, each durably. Nothing of the table is read.
pub fn add_quota_pages<M: Media, P: Platform>(
    media: M,
    platform: P,
    mut pages: impl Iterator<Item = PageIndex>,
) -> Result {
    let volume = Volume::mount_if(media, platform, Config::default(), false)?;
    volume.keep_orphans();
    let added = pages.try_for_each(|index| volume.add_quota_page(index));
    added.and(volume.set_read_only(true))
}

/// Returns the number of the new file, or 0.
fn write_table<M: Media, P: Platform>(
    volume: &Volume<M, P>,
    pages: &[QuotaPage<'_>],
) -> Result<u64> {
    if pages.is_empty() {
        return Ok(0);
    }
    // It stays an orphan, since its handle is not released.
    let file = volume.create_uncharged()?;
    let written = volume.set_size(&file, quota::SIZE, |_| ()).and_then(|()| {
        pages
            .iter()
            .try_for_each(|(index, records)| volume.write_quota_page(&file.inode, *index, records))
    });
    written.inspect_err(|_| volume.release(&file))?;
    Ok(file.ino().0)
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// [`usage`](Self::usage) within the limits of a `project`, and the inodes that are still free.
    pub fn usage_within(&self, project: Option<u32>) -> (Usage, u64) {
        let (kind, mut usage) = (QuotaKind::Project, self.usage());
        let mut free_inodes = usage.free_inodes();
        let quota = project
            .filter(|_| self.enforces(kind))
            .and_then(|id| self.quota(kind, id).ok());
        let [space, inodes] = quota.unwrap_or_default();
        if let Some(limit) = space.lowest_limit() {
            let left = limit.saturating_sub(space.used) / PAGE_UNITS;
            let available = usage.available_pages().min(left);
            usage.pages = usage.pages.min(limit.div_ceil(PAGE_UNITS));
            usage.free_pages = usage.free_pages.min(left);
            usage.reserved_pages = usage.free_pages.saturating_sub(available);
        }
        if let Some(limit) = inodes.lowest_limit() {
            usage.inodes = inodes.used.min(limit);
            free_inodes = free_inodes.min(limit.saturating_sub(inodes.used));
        }
        (usage, free_inodes)
    }
}
