// SPDX-License-Identifier: GPL-2.0

//! The contents of a file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use pmfs_core::format::layout::PAGE;
use pmfs_core::Shift;

use crate::sim::pieces;
use crate::tag::Tag;

/// A page of zeros.
pub static ZEROS: LazyLock<Arc<[u8]>> = LazyLock::new(|| vec![0; PAGE as usize].into());

/// A page that a file owns. What lies past the end of the file is zero.
#[derive(Clone)]
pub struct Page {
    /// The call that allocated it. While that stays the same, changes are made in place.
    pub since: Tag,
    /// Its contents.
    pub bytes: Arc<[u8]>,
}

/// A sparse file.
#[derive(Clone, Default)]
pub struct Data {
    /// Its length.
    pub size: u64,
    /// By index. Some may lie past the end.
    pub pages: BTreeMap<u64, Page>,
}

/// The pages that a range of bytes touches.
pub fn touched(bytes: &Range<u64>) -> Range<u64> {
    bytes.start / PAGE..bytes.end.div_ceil(PAGE)
}

impl Data {
    /// What the page `index` reads as.
    pub fn page(&self, index: u64) -> Arc<[u8]> {
        let page = self.pages.get(&index);
        page.map_or(&*ZEROS, |page| &page.bytes).clone()
    }

    /// Gives zeroed pages to the holes in `bytes`. Returns whether there were any.
    pub fn allocate(&mut self, bytes: &Range<u64>, tag: Tag) -> bool {
        let before = self.pages.len();
        for index in touched(bytes) {
            self.pages.entry(index).or_insert_with(|| Page {
                since: tag,
                bytes: ZEROS.clone(),
            });
        }
        self.pages.len() > before
    }

    /// Puts the bytes of `tag` into a range that is allocated.
    pub fn fill(&mut self, bytes: &Range<u64>, tag: Tag) {
        let from = tag.bytes(bytes.start, (bytes.end - bytes.start) as usize);
        for (index, part, place) in pieces(bytes.start, from.len(), PAGE) {
            let page = self.pages.get_mut(&index).expect("it is allocated");
            Arc::make_mut(&mut page.bytes)[part].copy_from_slice(&from[place]);
        }
    }

    /// Zeroes `bytes`, and keeps the pages.
    pub fn zero(&mut self, bytes: &Range<u64>) {
        for (index, page) in self.pages.range_mut(touched(bytes)) {
            let within = |pos: u64| pos.saturating_sub(index * PAGE).min(PAGE) as usize;
            Arc::make_mut(&mut page.bytes)[within(bytes.start)..within(bytes.end)].fill(0);
        }
    }

    /// Zeroes `bytes`, and drops the pages that lie wholly in them. Returns whether any do.
    pub fn punch(&mut self, bytes: &Range<u64>) -> bool {
        let before = self.pages.len();
        let whole = bytes.start.div_ceil(PAGE)..bytes.end / PAGE;
        self.pages.retain(|index, _| !whole.contains(index));
        self.zero(bytes);
        self.pages.len() < before
    }

    /// Removes `bytes`, which are whole pages, or makes them a new hole.
    pub fn shift(&mut self, how: Shift, bytes: &Range<u64>, tag: Tag) {
        let (pages, len) = (touched(bytes), bytes.end - bytes.start);
        let moved = self
            .pages
            .split_off(&pages.start)
            .into_iter()
            .filter_map(|(index, page)| {
                let index = match how {
                    Shift::Insert => index + len / PAGE,
                    Shift::Collapse => (index >= pages.end).then(|| index - len / PAGE)?,
                };
                Some((index, Page { since: tag, ..page }))
            });
        self.pages.extend(moved);
        self.resize(if how == Shift::Insert {
            self.size + len
        } else {
            self.size - len
        });
    }

    /// Sets the size. Unless the file grows, the pages past the new end go, as on ext4.
    pub fn resize(&mut self, size: u64) {
        if size <= self.size {
            self.punch(&(size..u64::MAX - PAGE));
        }
        self.size = size;
    }
}
