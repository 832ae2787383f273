// SPDX-License-Identifier: GPL-2.0

//! Writes the table of quotas of a file system that is otherwise sound.

use pmfs_core::format::quota::{self, Place};
use pmfs_core::host::Host;
use pmfs_core::{replace_quotas, Config, Error, Media, Result, Volume};

use super::writer::Writer;
use crate::Survey;

/// Turns quotas off, and frees their table at once.
fn free_table<M: Media>(media: &M) -> Result {
    replace_quotas(media, Host::default(), &[])?;
    let volume = Volume::mount(media, Host::default(), Config::default())?;
    volume.reap().and(volume.set_read_only(true))
}

impl<M: Media> Survey<'_, M> {
    /// Gives the file system quotas, or corrects those that it has. Nothing else may be wrong with it.
    ///
    /// This takes space only if the table lacks a page. With no room for a new one beside the old, that goes first.
    pub fn write_quotas(self) -> Result {
        let (table, media, salt) = (self.right_quotas(), self.reader.media, self.reader.salt);
        if !table.fits_in_place() {
            let pages = Vec::from_iter(
                table
                    .pages
                    .iter()
                    .map(|(&index, records)| (index, &records[..])),
            );
            return match replace_quotas(media, Host::default(), &pages) {
                Err(Error::NoSpace) if self.reader.superblock.quota_table().is_some() => {
                    free_table(media)?;
                    replace_quotas(media, Host::default(), &pages)?;
                    // Other orphans may have gone with it.
                    Survey::thorough(media, None, &mut |_, _| {})?.write_quotas()
                }
                outcome => outcome,
            };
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
