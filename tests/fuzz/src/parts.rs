// SPDX-License-Identifier: GPL-2.0

//! Where a sound image keeps its metadata, so that damage does not fall on empty space.

use std::ops::Range;

use pmfs_core::device::{self, Decode as _, Device};
use pmfs_core::format::entry::{Entry, BODY};
use pmfs_core::format::inode::header;
use pmfs_core::format::intent;
use pmfs_core::format::layout::{self, state, FIRST_POOL_PAGE, LINE, PAGE, REPLICA, SUPERBLOCK};
use pmfs_core::format::marks::{Class, Mark};
use pmfs_core::format::slot::{Pointer, FANOUT};
use pmfs_core::format::superblock::Superblock;
use pmfs_core::host::Host;
use pmfs_core::{Media as _, Offset, Page, QuotaTable};

use crate::image::Image;

/// The offsets of an image's structures.
pub struct Parts {
    /// Its superblock.
    pub superblock: Superblock,
    /// The inodes.
    pub inodes: Vec<Offset>,
    /// The names and sentinels.
    pub entries: Vec<Offset>,
    /// The cells of blobs.
    pub blobs: Vec<Offset>,
    /// The cells of small files.
    pub cells: Vec<Offset>,
    /// The slots of file maps that are not holes.
    pub slots: Vec<Offset>,
    /// The pages that are marked used.
    pub pages: Vec<Page>,
    /// The sealed words.
    pub sealed: Vec<Offset>,
    /// All the metadata.
    pub ranges: Vec<Range<Offset>>,
}

impl Parts {
    /// Finds them by the marks.
    pub fn of(image: &Image) -> Self {
        let superblock: Superblock = device::read(image, SUPERBLOCK).expect("a superblock");
        let device = Device::<_, Host>::as_is(image, superblock);
        let (size, sum) = (
            size_of::<Superblock>() as u64,
            layout::sum_offset(FIRST_POOL_PAGE.chunk()),
        );
        let mut parts = Self {
            superblock,
            inodes: Vec::new(),
            entries: Vec::new(),
            blobs: Vec::new(),
            slots: Vec::new(),
            pages: Vec::new(),
            cells: Vec::new(),
            sealed: state::START
                .up_to(state::USED_PAGES + 8)
                .step_by(8)
                .chain([sum])
                .collect(),
            ranges: vec![
                SUPERBLOCK..SUPERBLOCK + size,
                REPLICA..REPLICA + size,
                state::START..state::USED_PAGES + 8,
                sum..sum + 24,
                layout::SIGNATURE..layout::SIGNATURE + 8,
                intent::HEADER..intent::INTENTS + LINE,
            ],
        };
        for page in FIRST_POOL_PAGE.up_to(Page(device.pages())) {
            match device.mark(page).expect("a mark") {
                Mark::Free => continue,
                Mark::Whole | Mark::Shared(_) => parts.add_page(&device, page.start()),
                Mark::Cells { class, .. } => parts.add_cells(&device, class, page),
            }
            parts.pages.push(page);
        }
        if let Ok(table) = QuotaTable::open(&device) {
            // The first records stand for all.
            let add = |_, start: Offset| {
                parts
                    .ranges
                    .extend([start..start + 2 * LINE, start + 2 * LINE..start + 8 * LINE]);
                Ok(())
            };
            table.each_page(add).expect("a sound table");
        }
        let end = parts
            .pages
            .last()
            .map_or(0, |last| (last.0 + 1).next_multiple_of(8));
        parts
            .ranges
            .push(layout::mark_offset(FIRST_POOL_PAGE)..layout::mark_offset(Page(end)));
        parts
    }

    fn add_entry(&mut self, at: Offset, size: u64) {
        self.entries.push(at);
        self.sealed.push(at);
        self.ranges.push(at..at + size);
    }

    /// A whole page is known by what passes its checks.
    fn add_page(&mut self, device: &Device<&Image, Host>, start: Offset) {
        let (image, salt) = (device.media(), device.salt());
        let pointer = |at| match Pointer::decode(salt, at, image.load(at).ok()?)? {
            Pointer::Final(..) => Some(at),
            Pointer::Pending {
                page, epoch: 1..=3, ..
            } if device.in_pool(page.start()) => Some(at),
            _ => None,
        };
        let mut slots = Vec::from_iter(start.words(FANOUT).filter_map(pointer));
        // A few stand for a long run, and for the holes.
        slots.truncate(8);
        self.ranges.extend(slots.iter().map(|&at| at..at + 16));
        self.slots.extend(slots);
        for at in start.up_to(start + PAGE).step_by(LINE as usize) {
            let entry = device::read::<Entry>(image, at + BODY);
            if entry.is_ok_and(|it| it.header.checksum.get() == it.sum::<Host>(salt, at)) {
                self.add_entry(at, BODY + 24);
            }
        }
    }

    fn add_cells(&mut self, device: &Device<&Image, Host>, class: Class, page: Page) {
        self.ranges.push(page.start()..page.start() + 16);
        let cells = (0..class.cells()).map(|index| class.cell(page, index));
        for at in cells.filter(|&at| device.holds(class, at) == Ok(true)) {
            if class.holds_entries() {
                self.add_entry(at, class.size());
            } else if class.holds_data() {
                self.cells.push(at);
            } else if class.holds_blobs() {
                self.blobs.push(at);
                self.ranges.push(at..at + LINE);
            } else {
                self.inodes.push(at);
                let fields = [
                    0,
                    header::LIVE,
                    header::LINKS,
                    header::ORPHAN_NEXT,
                    header::ORPHAN_PREV,
                ];
                self.sealed.extend(fields.map(|field| at + field));
                self.ranges.push(at..at + class.size());
            }
        }
    }
}
