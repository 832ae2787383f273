// SPDX-License-Identifier: GPL-2.0

//! Writes the table of quotas of a file system that is otherwise sound.

use pmfs_core::format::quota::{self, Place};
use pmfs_core::host::Host;
use pmfs_core::{add_quota_pages, replace_quotas, Media, Result};

use super::writer::Writer;
use crate::Survey;

impl<M: Media> Survey<'_, M> {
    /// Gives the file system quotas, or corrects those that it has. Nothing else may be wrong with it.
    ///
    /// This takes space only for the pages that the table lacks, unless nothing of it can be kept.
    pub fn write_quotas(self) -> Result {
        let (mut table, media, salt) = (self.right_quotas(), self.reader.media, self.reader.salt);
        if table.can_be_kept && !table.fits_in_place() {
            let lacking = table
                .pages
                .keys()
                .filter(|it| !table.starts.contains_key(it));
            add_quota_pages(media, Host::default(), lacking.copied())?;
            table = Survey::thorough(media, None, &mut |_, _| {})?.right_quotas();
        }
        if !table.fits_in_place() {
            let pages = table.pages.iter();
            let pages = Vec::from_iter(pages.map(|(&index, records)| (index, &records[..])));
            return replace_quotas(media, Host::default(), &pages);
        }
        let out = Writer::new(media, salt);
        for (&index, records) in &table.pages {
            for (place, (key, quota)) in Place::of_records(index, table.starts[&index]).zip(records)
            {
                for (word, value) in (0..).zip(quota::encode(*key, quota)) {
                    let place = place.word(word);
                    out.word(place.at, place.seal(salt, value))?;
                }
            }
        }
        out.fence()
    }
}
