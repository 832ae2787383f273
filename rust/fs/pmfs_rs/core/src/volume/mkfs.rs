// SPDX-License-Identifier: GPL-2.0

//! Formats a device. It writes a 4,000th of it: the page maps with their sums, and a few lines.

use core::ops::Range;

use zerocopy::{FromZeros, IntoBytes};

use crate::base::{
    bytes_in, Attrs, Error, Fence, Flush, Ino, Kind, Media, Page, Platform, Refusal, Result,
};
use crate::device::Device;
use crate::format::inode::{Identity, Inode};
use crate::format::layout::{
    self, state, CHUNK_PAGES, FIRST_POOL_PAGE, GROUP_PAGES, LINE, PAGE, REPLICA, SUPERBLOCK,
};
use crate::format::marks::{cells_check, cells_word, Class, Mark};
use crate::format::sums::MarkSum;
use crate::format::superblock::{Superblock, MAGIC, SIGNATURE, VERSION};
use crate::format::word::Salt;
use crate::format::{entry, intent};

/// What a new file system is like.
#[derive(Clone, Copy, Debug, Default)]
pub struct MkfsOptions<'a> {
    /// Its size in pages.
    pub pages: u64,
    /// The pages that only root may take.
    pub reserved_pages: u64,
    /// Its UUID.
    pub uuid: [u8; 16],
    /// Its label.
    pub label: &'a [u8],
    /// A random number.
    pub salt: u64,
    /// Two more.
    pub hash_key: [u64; 2],
    /// The root directory's attributes. The `ctime` is the time of formatting.
    pub root: Attrs,
}

/// Marks `pages` free, in a file system with `salt`. They must not yet belong to it. That is durable at the
/// caller's next fence.
pub(super) fn clear_maps(media: &impl Media, salt: Salt, pages: Range<Page>) -> Result {
    let added = (pages.start.chunk()..pages.end.0.div_ceil(CHUNK_PAGES)).filter(|&chunk| {
        let pool = layout::chunk_pool(chunk, pages.end.0);
        pool.count != 0 && pool.page >= pages.start
    });
    for at in added.map(layout::sum_offset) {
        media.store(at, salt.seal(at, MarkSum::default().value()))?;
        media.flush(Flush::FirstSums, at, 8)?;
    }
    let mut page = pages.start;
    while page < pages.end {
        let next = (page.minus(page.0 % GROUP_PAGES) + GROUP_PAGES).min(pages.end);
        // The marks of a group whose header is cut off by the end of the device are never read.
        if !layout::group_pool(layout::group_of(page), pages.end.0).is_empty() {
            // The allocator reads marks a whole chunk at a time.
            let len = Page(next.0.next_multiple_of(CHUNK_PAGES)).since(page);
            media.stream_zeros(layout::mark_offset(page), len)?;
        }
        page = next;
    }
    Ok(())
}

/// Writes an empty file system. The old magic number goes first and the new one comes last, so an
/// interrupted run leaves no file system, or a whole one.
pub fn mkfs<M: Media, P: Platform>(media: &M, options: &MkfsOptions<'_>) -> Result {
    format::<M, P>(media, options, Ino::default())
}

/// [`mkfs`]. Unless `coffer` is 0, `media` is the vault of that directory, and holds only zeros.
pub(crate) fn format<M: Media, P: Platform>(
    media: &M,
    options: &MkfsOptions<'_>,
    coffer: Ino,
) -> Result {
    let root_at = Class::INODE.cell(FIRST_POOL_PAGE, 0);
    let superblock = describe::<P>(options, [Ino::from_offset(root_at), coffer], media.size())?;

    // An earlier file system must be gone before any of it is overwritten.
    media.stream_zeros(SUPERBLOCK, 8)?;
    media.fence(Fence::Erased)?;

    media.stream_zeros(SUPERBLOCK, PAGE)?;
    media.stream_zeros(REPLICA, PAGE)?;
    media.stream_zeros(intent::HEADER, LINE)?;
    if !superblock.is_nested() {
        clear_maps(media, superblock.salt(), Page(0)..Page(options.pages))?;
    }

    let device = Device::<&M, P>::as_is(media, superblock);
    let (born, root) = (options.root.ctime, superblock.root());
    let identity = Identity {
        born_secs: born.secs.into(),
        born_nanos: born.nanos.into(),
        generation: 1.into(),
    };
    let inode = Inode {
        kind: Kind::Directory,
        attrs: options.root,
        parent: root,
        ..Inode::default()
    };
    media.store(root_at + entry::LATEST, 0)?;
    device.write_inode(root, &identity, 1, &inode)?;

    let mark = Mark::of_cells(Class::INODE, 1).encode();
    let sealed = |at, value| (at, device.salt().seal(at, value));
    for (at, word) in [
        (FIRST_POOL_PAGE.start(), cells_word(1)),
        (
            FIRST_POOL_PAGE.start() + 8,
            cells_check(device.salt(), FIRST_POOL_PAGE, cells_word(1)),
        ),
        sealed(
            layout::sum_offset(FIRST_POOL_PAGE.chunk()),
            MarkSum::of(device.salt(), FIRST_POOL_PAGE, &[mark]).value(),
        ),
        (layout::SIGNATURE, SIGNATURE),
        (layout::mark_offset(FIRST_POOL_PAGE), mark.into()),
        sealed(state::USED_PAGES, 1),
        sealed(state::INODES, 1),
        sealed(state::ORPHANS, 0),
        sealed(state::MOUNTS, 0),
        sealed(state::UPGRADE, 0),
        sealed(state::IN_USE, 0),
    ] {
        media.store(at, word)?;
        media.flush(Flush::FirstCounters, at, 8)?;
    }
    let unsigned = Superblock {
        magic: [0; 8],
        ..superblock
    };
    for (at, copy) in [(REPLICA, superblock), (SUPERBLOCK, unsigned)] {
        media.write(at, copy.as_bytes())?;
        media.flush(Flush::FirstSuperblocks, at, size_of::<Superblock>() as u64)?;
    }
    media.fence(Fence::Formatted)?;

    media.write(SUPERBLOCK, &MAGIC)?;
    media.flush(Flush::Magic, SUPERBLOCK, 8)?;
    media.fence(Fence::Magic)
}

fn describe<P: Platform>(
    options: &MkfsOptions<'_>,
    [root, coffer]: [Ino; 2],
    device_size: u64,
) -> Result<Superblock> {
    if options.pages < layout::MIN_PAGES {
        return Err(Error::Refused(Refusal::DeviceTooSmall {
            needed: bytes_in(layout::MIN_PAGES),
        }));
    }
    if options.pages > layout::MAX_PAGES {
        return Err(Error::Refused(Refusal::DeviceTooLarge));
    }
    if options.reserved_pages > layout::pool_pages(options.pages) {
        return Err(Error::Invalid);
    }
    let mut superblock = Superblock {
        magic: MAGIC,
        version: VERSION.into(),
        pages: options.pages.into(),
        reserved_pages: options.reserved_pages.into(),
        root: root.0.into(),
        salt: options.salt.into(),
        hash_key: options.hash_key.map(Into::into),
        created: options.root.ctime.secs.into(),
        uuid: options.uuid,
        coffer: coffer.0.into(),
        ..Superblock::new_zeroed()
    };
    superblock.set_label(options.label)?;
    superblock.checksum = superblock.sum::<P>().into();
    superblock.check::<P>(SUPERBLOCK, device_size)?;
    Ok(superblock)
}
