// SPDX-License-Identifier: GPL-2.0

//! Tells where a file's pages are, and makes them fit to be mapped.

use super::context::Calls;
use super::data::PAGES_AT_ONCE;
use super::ration::allocating;
use crate::base::{
    bytes_in, Damage, Drain, Error, Extent, ExtentKind, Media, Offset, PageIndex, Platform, Result,
    Run,
};
use crate::base::{Attrs, CHUNK_PAGES, PAGE};
use crate::device::Reader;
use crate::format::slot::Form;
use crate::latest::{fill, move_to_page, ripen};
use crate::latest::{Edit, FileData, Handle, Hole, InodeRef, InodeState, Latest, Locked};
use crate::space::Need;
use crate::structures::file_map;

/// A sound map has no more pieces than this for each page of the device, even if it is changed
/// meanwhile. One whose nodes are reached by several paths can have 2⁴² in six pages.
const PIECES_PER_PAGE: u64 = 4;

/// What a process may see of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mapping {
    /// Written pages that the file had, or a hole in the place of all that reads as zeros.
    Existing(Extent),
    /// Pages that have just become written.
    New(Extent),
    /// A copy of one page, to be read. The data lies in a cell, or the page has bytes past the end of
    /// the file that cannot be zeroed. For a write: the page must first be [unshared](Calls::unshare).
    Copy,
}

impl Mapping {
    /// The pages, unless it must be a copy.
    pub fn extent(self) -> Option<Extent> {
        match self {
            Self::Existing(extent) | Self::New(extent) => Some(extent),
            Self::Copy => None,
        }
    }
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// What holds page `index` of the file and at most `most - 1` after it. Pages past the end
    /// of the file may be mapped, and hold anything.
    pub fn extent(&self, file: &Handle<P>, index: PageIndex, most: u64) -> Result<Extent> {
        self.begin_read()?;
        let state = file.file()?.read();
        extent_at(
            self.latest.reader(),
            &state,
            index,
            most.clamp(1, file_map::END.0),
        )
    }

    /// Like [`extent`](Self::extent), which may stop short, as at the end of a node of the map.
    /// This one does not, and gives [`Error::Interrupted`] if its caller is being killed.
    pub fn longest_extent(&self, file: &Handle<P>, index: PageIndex, most: u64) -> Result<Extent> {
        let mut run = self.extent(file, index, most)?;
        for _ in 0..PIECES_PER_PAGE.saturating_mul(self.latest.reader().pages()) {
            if !P::may_continue() {
                return Err(Error::Interrupted);
            }
            if run.pages >= most {
                return Ok(run);
            }
            let next = self.extent(file, index + run.pages, most.saturating_sub(run.pages))?;
            if (next.at, next.kind) != (run.at.map(|at| at + bytes_in(run.pages)), run.kind) {
                return Ok(run);
            }
            run.pages = run.pages.saturating_add(next.pages);
        }
        Err(Damage::FileMap.at(file.ino().offset()))
    }

    /// Like [`extent`](Self::extent), for pages that a process is about to see. If it is to `write`
    /// to them, what reads as zeros becomes zeroed pages: one, or a whole chunk if 2 MiB are asked for. All
    /// that lies past the end of the file is a hole.
    #[inline(always)]
    pub fn map(
        &self,
        file: &Handle<P>,
        index: PageIndex,
        most: u64,
        write: bool,
    ) -> Result<Mapping> {
        self.begin_read()?;
        if write {
            self.latest.state.check_changeable()?;
        }
        let (file, most) = (file.file()?, most.clamp(1, PAGES_AT_ONCE));
        if write {
            self.expose(file, true)?;
        }
        // A shrink must be durable before the bytes that it cut off are zeroed.
        let _no_resize = self.exclude_writers(file, true)?;
        let state = file.read();
        if self.latest.shares(file) {
            drop(state);
            return self.map_shared(file, index, most, write);
        }
        let mapping = mappable(&self.latest, &state, index, most, write)?;
        let flags = state.inode.attrs.flags;
        drop(state);
        match mapping {
            Mapping::Existing(Extent { at: None, .. }) | Mapping::Copy if write => {
                fill_to_map(self, file, flags, index, most)
            }
            mapping => Ok(mapping),
        }
    }

    /// [`map`](Self::map), for a file that shares. A shared page comes alone, and only to be read.
    #[inline(never)]
    fn map_shared(
        &self,
        file: &InodeRef<P>,
        index: PageIndex,
        most: u64,
        write: bool,
    ) -> Result<Mapping> {
        let latest = &self.latest;
        if write {
            self.count_owners(true)?;
        }
        let state = file.read();
        let size = state.inode.size;
        let extent = extent_at(latest.reader(), &state, index, most)?;
        let mut pages = extent.pages;
        // A file can share what is unwritten with its own earlier map.
        let is_seen =
            extent.kind == ExtentKind::Written || write && extent.kind == ExtentKind::Zeros;
        if let Some(at) = extent.at.filter(|_| is_seen && index.position() < size) {
            // First, since a batch may raise the marks and end meanwhile.
            let is_doubtful = !write && !self.has_counted_owners();
            let is_shared;
            (is_shared, pages) =
                self.sharing_of((state.inode.root, index), Run::new(at.page(), pages))?;
            if is_shared || is_doubtful {
                let held = size.saturating_sub(index.position());
                let is_fit = !write && (held >= PAGE || is_clear_from(latest.reader(), at + held)?);
                let shared = Extent {
                    pages: 1,
                    kind: ExtentKind::Shared,
                    ..extent
                };
                return Ok(if is_fit {
                    Mapping::Existing(shared)
                } else {
                    Mapping::Copy
                });
            }
        }
        let mapping = mappable(latest, &state, index, pages, write)?;
        let flags = state.inode.attrs.flags;
        drop(state);
        match mapping {
            Mapping::Existing(Extent { at: None, .. }) | Mapping::Copy if write => {
                fill_to_map(self, file, flags, index, pages)
            }
            mapping => Ok(mapping),
        }
    }

    /// Like [`longest_extent`](Self::longest_extent), and tells shared pages from others.
    pub fn reported_extent(&self, file: &Handle<P>, index: PageIndex, most: u64) -> Result<Extent> {
        let extent = self.longest_extent(file, index, most)?;
        let Some(at) = extent
            .at
            .filter(|_| extent.kind == ExtentKind::Written && self.shares(file))
        else {
            return Ok(extent);
        };
        self.count_owners(true)?;
        let (state, run) = (file.inode.read(), Run::new(at.page(), extent.pages));
        let (is_shared, pages) = self.sharing_of((state.inode.root, index), run)?;
        let kind = if is_shared {
            ExtentKind::Shared
        } else {
            extent.kind
        };
        Ok(Extent {
            pages,
            kind,
            ..extent
        })
    }
}

#[inline(always)]
fn extent_at<M: Media, P: Platform>(
    device: &Reader<M, P>,
    state: &InodeState,
    index: PageIndex,
    most: u64,
) -> Result<Extent> {
    match state.inode.cell().filter(|_| index.0 == 0) {
        Some(cell) => Ok(Extent {
            at: Some(cell.at),
            pages: 1,
            kind: ExtentKind::Cell(cell.class.size() as u16),
        }),
        None => file_map::extent(device, state.map(), index, most),
    }
}

#[inline(never)]
fn fill_to_map<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    file: &InodeRef<P>,
    flags: u16,
    index: PageIndex,
    most: u64,
) -> Result<Mapping> {
    let latest = &calls.latest;
    if flags & Attrs::EXTENT_HINT != 0 {
        calls.hint_fault(file, index, most)?;
    }
    allocating(calls, || {
        let mut locked = Locked::new(file);
        let is_within = index < PageIndex::not_before(locked.inode.size);
        let has_moved = is_within && move_to_page(latest, &mut locked, 0)?;
        let pages = match mappable(latest, &locked, index, most, true)? {
            Mapping::Existing(Extent {
                at: None, pages, ..
            }) if is_within => pages,
            Mapping::Existing(extent) if has_moved => return Ok(Mapping::New(extent)),
            mapping => return Ok(mapping),
        };
        let mut spot = file_map::find(latest.reader(), locked.inode.root, index, pages)?;
        let zero =
            |run: Run, _: &mut Edit<'_, P>| FileData::of(latest).zero_new(run).map(|()| run.count);
        let run = if let Some(page) = spot.holds.page() {
            if spot.count < CHUNK_PAGES || page.in_chunk() != 0 {
                spot.count = 1;
            }
            ripen(latest, &mut locked, (index, spot), zero)?
        } else {
            let hole = Hole::new(index, spot, Form::PLAIN)?;
            let take = || {
                let allocator = latest.allocator(Need::Growth);
                let chunk = match hole.count {
                    CHUNK_PAGES => {
                        allocator.chunk_pages(file.placement(index, false), CHUNK_PAGES)?
                    }
                    _ => None,
                };
                chunk.map_or_else(|| allocator.pages(1), Ok)
            };
            fill(latest, &mut locked, hole, take, zero)?
        };
        Ok(Mapping::New(Extent {
            at: Some(run.page.start()),
            pages: run.count,
            kind: ExtentKind::Written,
        }))
    })
}

#[inline(always)]
fn mappable<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    state: &InodeState,
    index: PageIndex,
    most: u64,
    write: bool,
) -> Result<Mapping> {
    let size = state.inode.size;
    let left = PageIndex::not_before(size).since(index);
    if left == 0 {
        return Ok(Mapping::Existing(Extent::hole(most)));
    }
    let extent = extent_at(latest.reader(), state, index, most.min(left))?;
    match (extent.kind, extent.at) {
        (ExtentKind::Zeros, _) => Ok(Mapping::Existing(Extent::hole(extent.pages))),
        (ExtentKind::Cell(_), _) => Ok(Mapping::Copy),
        (_, Some(at)) if extent.pages == left && size % PAGE != 0 => hide_tail(
            latest,
            extent,
            at + size.saturating_sub(index.position()),
            write,
        ),
        _ => Ok(Mapping::Existing(extent)),
    }
}

/// Keeps the bytes from `tail`, where the file ends in the last page of `extent`, from being seen.
/// A fault that only reads is not held up by a freeze or by damage, so then it must store nothing.
fn hide_tail<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    mut extent: Extent,
    tail: Offset,
    write: bool,
) -> Result<Mapping> {
    match latest.state.check_changeable() {
        Ok(()) => {
            let data = FileData::of(latest);
            data.zero(tail, tail.left_in_page())?;
            data.drain(Drain::HiddenTail);
        }
        Err(error) if write => return Err(error),
        Err(_) if is_clear_from(latest.reader(), tail)? => {}
        Err(_) if extent.pages > 1 => extent.pages = extent.pages.saturating_sub(1),
        Err(_) => return Ok(Mapping::Copy),
    }
    Ok(Mapping::Existing(extent))
}

/// Whether there are only zeros from `at` to the end of its page.
fn is_clear_from<M: Media, P: Platform>(device: &Reader<M, P>, at: Offset) -> Result<bool> {
    let load = |word| device.load(word).map_err(Error::in_data);
    let mut seen = load(at.word())? >> (at.in_word() << 3);
    for word in at.word().words(at.word().left_in_page() / 8).skip(1) {
        seen |= load(word)?;
    }
    Ok(seen == 0)
}
