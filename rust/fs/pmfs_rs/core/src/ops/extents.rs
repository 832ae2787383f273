// SPDX-License-Identifier: GPL-2.0

//! Tells where a file's pages are, and makes them fit to be mapped.

use super::data::PAGES_AT_ONCE;
use crate::file_map::fill::Hole;
use crate::file_map::{self, unmap};
use crate::format::layout::{CHUNK_PAGES, PAGE};
use crate::node::{NodeRef, State};
use crate::platform::RwLock;
use crate::{Damage, Error, Extent, Handle, Media, Platform, Result, Volume};

/// A sound map has no more pieces than this for each page of the device, even if it is changed
/// meanwhile. One whose nodes are reached by several paths can have 2⁴² in six pages.
const PIECES_PER_PAGE: u64 = 4;

impl<M: Media, P: Platform> Volume<M, P> {
    /// What holds page `index` of the file and at most `most - 1` after it. Pages past the end
    /// of the file may be mapped, and hold anything.
    pub fn extent(&self, file: &Handle<P>, index: u64, most: u64) -> Result<Extent> {
        let state = file.file()?.state.read();
        file_map::extent(&self.device, &state, index, most.clamp(1, unmap::END))
    }

    /// Like [`extent`](Self::extent), which may stop short, as at the end of a node of the map.
    /// This one does not, and gives [`Error::Interrupted`] if its caller is being killed.
    pub fn longest_extent(&self, file: &Handle<P>, index: u64, most: u64) -> Result<Extent> {
        let mut run = self.extent(file, index, most)?;
        for _ in 0..PIECES_PER_PAGE * self.device.pages() {
            if !P::may_continue() {
                return Err(Error::Interrupted);
            }
            if run.pages >= most {
                return Ok(run);
            }
            let next = self.extent(file, index.saturating_add(run.pages), most - run.pages)?;
            if next.at != run.at.map(|at| at + run.pages * PAGE) {
                return Ok(run);
            }
            run.pages += next.pages;
        }
        Err(Damage::FileMap.at(file.ino().offset()))
    }

    /// Like [`extent`](Self::extent), for pages that a process is about to see. With `fill` a
    /// hole gets zeroed pages: one, or a whole chunk if 2 MiB are asked for. Tells whether it did.
    /// All that lies past the end of the file is a hole.
    ///
    /// A read-only volume cannot zero the rest of a file's last page, and gives
    /// [`Error::ReadOnly`] for that page if it would have to. The caller then shows a copy.
    #[inline(always)]
    pub fn map(
        &self,
        file: &Handle<P>,
        index: u64,
        most: u64,
        fill: bool,
    ) -> Result<(Extent, bool)> {
        let (node, most) = (file.file()?, most.clamp(1, PAGES_AT_ONCE));
        {
            let state = node.state.read();
            let extent = self.mappable(&state, index, most, self.check_writable())?;
            if extent.at.is_some() || !fill {
                return Ok((extent, false));
            }
        }
        self.fill_to_map(node, index, most)
    }

    #[inline(never)]
    fn fill_to_map(&self, node: &NodeRef<P>, index: u64, most: u64) -> Result<(Extent, bool)> {
        self.allocating(|| {
            let mut state = node.state.write(0);
            let extent = self.mappable(&state, index, most, self.check_writable())?;
            if extent.at.is_some() || index >= state.inode.size.div_ceil(PAGE) {
                return Ok((extent, false));
            }
            let spot = file_map::find(&self.device, state.inode.root, index, extent.pages)?;
            let hole = Hole::new(index, spot)?;
            let take = || {
                let place = node.placement(index, false);
                let chunk = match hole.count {
                    CHUNK_PAGES => self.allocator().chunk_pages(place, CHUNK_PAGES)?,
                    _ => None,
                };
                chunk.map_or_else(|| self.allocator().pages(1), Ok)
            };
            let run = self.fill(node, &mut state, hole, take, |run| self.zero_pages(run))?;
            Ok((
                Extent {
                    at: Some(run.page * PAGE),
                    pages: run.count,
                },
                true,
            ))
        })
    }

    /// Like [`map`](Self::map) on a read-only volume: it stores nothing.
    pub fn map_as_is(&self, file: &Handle<P>, index: u64, most: u64) -> Result<Extent> {
        let (state, most) = (file.file()?.state.read(), most.clamp(1, PAGES_AT_ONCE));
        self.mappable(&state, index, most, Err(Error::ReadOnly))
    }

    #[inline(always)]
    fn mappable(&self, state: &State, index: u64, most: u64, writable: Result) -> Result<Extent> {
        let size = state.inode.size;
        let left = size.div_ceil(PAGE).saturating_sub(index);
        if left == 0 {
            return Ok(Extent {
                at: None,
                pages: most,
            });
        }
        let extent = file_map::extent(&self.device, state, index, most.min(left))?;
        match extent.at {
            Some(at) if extent.pages == left && size % PAGE != 0 => {
                self.hide_tail(extent, at + (left - 1) * PAGE + size % PAGE, writable)
            }
            _ => Ok(extent),
        }
    }

    /// Keeps the bytes from `tail`, where the file ends in the last page of `extent`, from being seen.
    fn hide_tail(&self, extent: Extent, tail: u64, writable: Result) -> Result<Extent> {
        match writable {
            Ok(()) => {
                self.media().stream_zeros(tail, PAGE - tail % PAGE)?;
                self.media().drain();
                Ok(extent)
            }
            Err(_) if self.is_clear_from(tail)? => Ok(extent),
            Err(_) if extent.pages > 1 => Ok(Extent {
                pages: extent.pages - 1,
                ..extent
            }),
            Err(error) => Err(error),
        }
    }

    /// Whether there are only zeros from `at` to the end of its page.
    fn is_clear_from(&self, at: u64) -> Result<bool> {
        let mut seen = self.media().load(at & !7)? >> (at % 8 * 8);
        for word in ((at & !7) + 8..(at + 1).next_multiple_of(PAGE)).step_by(8) {
            seen |= self.media().load(word)?;
        }
        Ok(seen == 0)
    }
}
