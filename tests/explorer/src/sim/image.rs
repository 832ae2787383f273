// SPDX-License-Identifier: GPL-2.0

//! The contents of a device: sparse, and shared between copies until one of them writes.

use std::ops::Range;
use std::sync::Arc;

use pmfs_core::format::layout::PAGE;

/// Fills a new device. No workload writes it to a file, so a file that shows it has leaked.
pub const MARKER: u8 = 0xa5;

const PAGE_LEN: usize = PAGE as usize;
const SHELF_PAGES: usize = 32;
const SHELF: u64 = SHELF_PAGES as u64 * PAGE;
const BLANK: Page = [MARKER; PAGE_LEN];

type Page = [u8; PAGE_LEN];
type Shelf = [Option<Arc<Page>>; SHELF_PAGES];

/// The bytes of a device. A clone costs a pointer for each 128 KiB.
#[derive(Clone)]
pub struct Image {
    size: u64,
    shelves: Vec<Option<Arc<Shelf>>>,
}

/// Cuts `len` bytes from `at` at each multiple of `unit`. Yields the unit's number, the part of
/// it that is covered, and the same bytes' place among the `len`.
pub(crate) fn pieces(
    at: u64,
    len: usize,
    unit: u64,
) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let here = at + done as u64;
        let skip = (here % unit) as usize;
        let count = (unit as usize - skip).min(len - done);
        done += count;
        (count > 0).then_some((here / unit, skip..skip + count, done - count..done))
    })
}

impl Image {
    /// A device of `pages` pages that holds only [`MARKER`].
    pub fn blank(pages: u64) -> Self {
        Self {
            size: pages * PAGE,
            shelves: vec![None; (pages as usize).div_ceil(SHELF_PAGES)],
        }
    }

    /// One of `size` bytes of zeros.
    pub fn zeros(size: u64) -> Self {
        let page = Some(Arc::new([0; PAGE_LEN]));
        let shelf = Arc::new(std::array::from_fn(|_| page.clone()));
        let shelves = vec![Some(shelf); size.div_ceil(SHELF) as usize];
        Self { size, shelves }
    }

    /// Takes a `range` of `other` for its bytes from `at`. All three are multiples of 128 KiB.
    pub fn share(&mut self, at: u64, other: &Self, range: Range<u64>) {
        let [at, start, end] = [at, range.start, range.end].map(|it| (it / SHELF) as usize);
        self.shelves[at..][..end - start].clone_from_slice(&other.shelves[start..end]);
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Copies bytes out.
    #[inline]
    pub fn read(&self, at: u64, into: &mut [u8]) {
        for (number, part, place) in pieces(at, into.len(), PAGE) {
            into[place].copy_from_slice(&self.page(number)[part]);
        }
    }

    /// The aligned word at `at`.
    #[inline]
    pub fn word(&self, at: u64) -> u64 {
        let bytes = self.page(at / PAGE)[(at % PAGE) as usize..].first_chunk();
        u64::from_le_bytes(*bytes.expect("it is aligned"))
    }

    /// The page with `number`.
    #[inline]
    pub fn page(&self, number: u64) -> &[u8; PAGE_LEN] {
        let shelf = self.shelves[number as usize / SHELF_PAGES].as_ref();
        let page = shelf.and_then(|shelf| shelf[number as usize % SHELF_PAGES].as_deref());
        page.unwrap_or(&BLANK)
    }

    /// Copies bytes in.
    pub fn write(&mut self, at: u64, from: &[u8]) {
        for (number, part, place) in pieces(at, from.len(), PAGE) {
            let shelf = self.shelves[number as usize / SHELF_PAGES].get_or_insert_default();
            let page = Arc::make_mut(shelf)[number as usize % SHELF_PAGES]
                .get_or_insert_with(|| Arc::new(BLANK));
            Arc::make_mut(page)[part].copy_from_slice(&from[place]);
        }
    }

    /// The offset and the bytes of each page that was ever written.
    pub fn written_pages(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let shelves = self.shelves.iter().zip((0..).step_by(SHELF_PAGES));
        shelves
            .filter_map(|(shelf, first)| Some(shelf.as_ref()?.iter().zip(first..)))
            .flatten()
            .filter_map(|(page, number): (_, u64)| Some((number * PAGE, &page.as_ref()?[..])))
    }
}
