// SPDX-License-Identifier: GPL-2.0

//! Records of errors. Damage in a coffer is recorded only there.

use pmfs_core::coffer::CHUNK;
use pmfs_core::format::layout::{self, state, PAGE};
use pmfs_core::format::marks::{Class, Mark};
use pmfs_core::format::superblock::{ErrorLog, Superblock, MAGIC};
use pmfs_core::{Fence, Flush, Ino, Media, Offset, Result};

use crate::find_superblock;
use crate::reader::Reader;

/// The search costs a read for each chunk of file data, which on a larger device would hold up the boot.
const MOST_SEARCHED: u64 = 128 << 30;

/// The place of the record of the volume whose first page is at `start`, unless it is empty.
pub(super) fn record(media: &dyn Media, start: Offset) -> Option<Offset> {
    Some(start + state::ERRORS.0).filter(|&at| media.load(at) != Ok(0))
}

/// Empties the records at these places.
pub fn forget_errors(media: &dyn Media, records: &[Offset]) -> Result {
    for &at in records {
        media.clear(at, size_of::<ErrorLog>() as u64)?;
        media.flush(Flush::Outside, at, size_of::<ErrorLog>() as u64)?;
    }
    media.fence(Fence::Outside)
}

/// Whether a coffer seems to have errors on record. It does not walk the tree, but looks at the start of
/// each chunk where a vault could begin. On a device of more than 128 GiB it says no.
pub fn has_errors_in_a_coffer(media: &dyn Media) -> bool {
    let Ok((superblock, _)) = find_superblock(&media) else {
        return false;
    };
    let reader = Reader::new(&media, superblock);
    let is_coffer = |ino: Ino| {
        let raw = reader.inode(ino);
        let raw = raw.filter(|_| reader.is_marked(Class::INODE, ino.offset()));
        let twin = raw.and_then(|raw| reader.choose_twin(&raw));
        twin.is_some_and(|twin| twin.inode.features.is_coffer())
    };
    let has_errors = |start: Offset| {
        let nested: Superblock = reader.get(start);
        nested.magic == MAGIC
            && record(media, start).is_some()
            && is_coffer(Ino(nested.coffer.get()))
    };
    reader.pages * PAGE <= MOST_SEARCHED
        && layout::pooled_chunks(reader.pages).any(|(_, pool)| {
            pool.count * PAGE == CHUNK
                && reader.mark(pool.page) == Some(Mark::Whole)
                && has_errors(pool.page.start())
        })
}
