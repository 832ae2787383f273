// SPDX-License-Identifier: GPL-2.0

//! Gives a file copies of the pages that it shares, before any of them changes.
//!
//! The marks count the owners of a page. A raised count is committed before they are asked, and a lowered one shows only
//! once the other owner is gone for good. So a page that they give to one owner can change in place.

use core::ops::Range;
use core::sync::atomic::Ordering;

use super::context::Calls;
use super::ration::allocating_if;
use super::trim::pause;
use crate::base::{bytes_in, Error, Media, Page, PageIndex, Platform, Result, Run, CHUNK_PAGES};
use crate::format::inode::Root;
use crate::latest::{copy_into, require_own_node, Handle, InodeRef, Locked};
use crate::structures::file_map::{find, left_in_node};

/// The pages that hold any of `bytes`.
pub(super) fn pages_with(bytes: &Range<u64>) -> Range<PageIndex> {
    let first = PageIndex::holding(bytes.start);
    first..if bytes.is_empty() {
        first
    } else {
        PageIndex::not_before(bytes.end)
    }
}

impl<M: Media, P: Platform> Calls<M, P> {
    /// Whether other places may name pages of `file` too. It takes no lock.
    #[inline(always)]
    pub fn shares(&self, file: &Handle<P>) -> bool {
        self.latest.shares(&file.inode)
    }

    /// Whether the marks count every owner of every page.
    pub(super) fn has_counted_owners(&self) -> bool {
        self.last_sharing.load(Ordering::SeqCst) <= self.committer.committed()
    }

    /// Makes them count all that pages have gained so far.
    pub(super) fn count_owners(&self, may_wait: bool) -> Result {
        match may_wait {
            _ if self.has_counted_owners() => Ok(()),
            true => self
                .committer
                .commit_through(&self.latest, self.last_sharing.load(Ordering::SeqCst)),
            false => Err(Error::WouldBlock),
        }
    }

    /// Comes after a call has raised counts, and under the lock of the file that has gained, so that no fault finds
    /// the pages and takes the marks at their word.
    pub(super) fn note_sharing(&self) {
        self.last_sharing
            .fetch_max(self.latest.queue.last_batch(), Ordering::SeqCst);
    }

    /// Whether the first page of `run` is shared, and for how many pages of it that is so. The map `root` has them
    /// from `index` on.
    pub(super) fn sharing_of(
        &self,
        (root, index): (Root, PageIndex),
        run: Run,
    ) -> Result<(bool, u64)> {
        let piece_at = |skip| -> Result<(bool, u64)> {
            let rest = run.split_at(skip).1;
            let part = rest.split_at(left_in_node(index + skip, 1)).0;
            if self.latest.shares_node(root, index + skip)? {
                return Ok((true, part.count));
            }
            let (owners, count) = self.latest.owners(part)?;
            Ok((owners > 1, count))
        };
        let (is_shared, mut count) = piece_at(0)?;
        while count < run.count {
            match piece_at(count)? {
                (next, more) if next == is_shared => count = count.saturating_add(more),
                _ => break,
            }
        }
        Ok((is_shared, count))
    }

    /// The first of `pages` that are shared, as far as they form one run within a node.
    fn first_shared(
        &self,
        file: &InodeRef<P>,
        mut pages: Range<PageIndex>,
    ) -> Result<Range<PageIndex>> {
        while !pages.is_empty() {
            let (state, most) = (file.read(), pages.end.since(pages.start));
            let place = (state.inode.root, pages.start);
            let spot = find(self.latest.reader(), place.0, pages.start, most)?;
            let (is_shared, count) = match spot.holds.page() {
                Some(_) => {
                    self.sharing_of(place, spot.run().split_at(left_in_node(pages.start, 1)).0)?
                }
                None => (false, spot.count),
            };
            drop(state);
            if is_shared {
                return Ok(pages.start..pages.start + count);
            }
            pages.start += count;
            if !pages.is_empty() {
                pause::<P>()?;
            }
        }
        Ok(pages)
    }

    /// The first bytes of `file` that lie in shared pages with any of `bytes`, up to 2 MiB of them.
    pub fn next_shared(
        &self,
        file: &Handle<P>,
        bytes: Range<u64>,
        may_wait: bool,
    ) -> Result<Option<Range<u64>>> {
        self.begin_read()?;
        self.count_owners(may_wait)?;
        let pages = self.first_shared(file.file()?, pages_with(&bytes))?;
        Ok((!pages.is_empty()).then(|| pages.start.position()..pages.end.position()))
    }

    /// Gives `file` copies of the shared pages that hold any of `bytes`. What it has done before an error stays done.
    /// None of those pages may be mapped.
    pub fn unshare(&self, file: &Handle<P>, bytes: Range<u64>) -> Result {
        let file = file.file()?;
        let _one_writer = self.begin_writing(file, true)?;
        self.unshare_alone(file, &bytes)
    }

    /// [`unshare`](Self::unshare), for a caller that keeps other writers off.
    #[inline(always)]
    pub(super) fn unshare_alone(&self, file: &InodeRef<P>, bytes: &Range<u64>) -> Result {
        let mut left = bytes.clone();
        while self.latest.shares(file) && !left.is_empty() {
            left.start = self.unshare_start(file, &left, true)?;
        }
        Ok(())
    }

    /// Does that for the start of `bytes`, and returns where the part ends that may change in place.
    #[inline(never)]
    pub(super) fn unshare_start(
        &self,
        file: &InodeRef<P>,
        bytes: &Range<u64>,
        may_wait: bool,
    ) -> Result<u64> {
        self.count_owners(may_wait)?;
        let (latest, pages) = (&self.latest, pages_with(bytes));
        let shared = self.first_shared(file, pages.clone())?;
        if shared.start != pages.start {
            return Ok(shared.start.position().min(bytes.end));
        }
        let count = allocating_if(self, may_wait, || {
            let (mut locked, most) = (
                Locked::new(file),
                shared.end.since(shared.start).min(CHUNK_PAGES),
            );
            let spot = find(latest.reader(), locked.inode.root, shared.start, most)?;
            if spot.holds.page().is_none() {
                return Ok(spot.count);
            } else if spot.is_folded() {
                require_own_node(latest, &mut locked, &spot)?;
            }
            // The wait for space may have done away with the other owners.
            match self.sharing_of((locked.inode.root, shared.start), spot.run())? {
                (true, count) => {
                    latest.check_copying(&locked)?;
                    let copy = (
                        shared.start,
                        spot.holds.written().map(Page::start),
                        bytes_in(count),
                    );
                    copy_into(latest, &mut locked, copy, |_, _| ())
                }
                (false, count) => Ok(count),
            }
        })?;
        Ok((shared.start + count).position().min(bytes.end))
    }
}
