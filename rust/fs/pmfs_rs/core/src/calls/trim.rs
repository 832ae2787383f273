// SPDX-License-Identifier: GPL-2.0

//! What lies past the end of a file: freeing it after a shrink, and zeroing it before a growth.

use core::ops::Range;

use super::context::Calls;
use super::retry::retry;
use crate::base::{
    bytes_in, Drain, Error, Media, Page, PageIndex, Platform, Result, CHUNK_PAGES, PAGE,
};
use crate::latest::{unmap_some, Attempt, FileData, InodeRef, Latest, Locked, Stall};
use crate::structures::file_map;

/// Lets others run between the steps of a long call, and stops one whose caller is being killed.
pub(super) fn pause<P: Platform>() -> Result {
    P::may_continue().then_some(()).ok_or(Error::Interrupted)
}

/// Lets others run during a long freeing. Where one thread is both the persister and the reaper,
/// nobody else can be counted on to commit the calls that wait in the queue.
pub(super) fn between_steps<M: Media, P: Platform>(calls: &Calls<M, P>) -> Result {
    P::may_continue();
    calls.committer.commit_closed(&calls.latest)?;
    calls.committer.keep_up(&calls.latest)
}

/// Frees some pages past the end, and clears the mark of a shrink when none is left.
pub(super) fn trim_some<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    file: &mut Locked<'_, P>,
) -> Attempt {
    if !file.inode.trimming {
        return Ok(());
    }
    let mut left = PageIndex::not_before(file.inode.size).max(file.trimmed_to)..file_map::END;
    let mut freed = unmap_some(latest, file, &mut left, &|_, _| ());
    if matches!(freed, Err(Stall::Failed(Error::NoSpace))) && latest.shares(file.cached()) {
        // There is no page for a copy of the last node, so the file keeps all of that.
        (left.start, freed) = (left.start + file_map::left_in_node(left.start, 1), Ok(()));
    }
    file.note_trimmed_to(left.start);
    freed?;
    if left.is_empty() {
        latest.edit(file, |edit| edit.set_trimming(false))?;
    }
    Ok(())
}

/// Completes a shrink, perhaps one that a power cut interrupted.
pub(super) fn finish_trim<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    file: &InodeRef<P>,
) -> Result {
    while file.read().inode.trimming {
        retry(calls, || trim_some(&calls.latest, &mut Locked::new(file)))?;
        between_steps(calls)?;
    }
    Ok(())
}

/// Makes all from the end of the file up to `size` read as zeros once the size covers it.
pub(super) fn prepare_growth<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    file: &InodeRef<P>,
    size: u64,
) -> Result {
    finish_trim(calls, file)?;
    let old = file.read().inode.size;
    zero_mapped(calls, file, old..size)
}

/// Zeroes those of `bytes` that lie within the file, and in no page that they cover whole.
pub(super) fn zero_edges<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    file: &InodeRef<P>,
    bytes: &Range<u64>,
) -> Result {
    let end = bytes.end.min(file.read().inode.size);
    let first = PageIndex::not_before(bytes.start);
    let edges = [
        bytes.start..first.position().min(end),
        PageIndex::holding(bytes.end).max(first).position()..end,
    ];
    edges
        .iter()
        .try_for_each(|edge| calls.unshare_alone(file, edge))?;
    edges
        .into_iter()
        .try_for_each(|edge| zero_mapped(calls, file, edge))
}

/// Zeroes the parts of `bytes` that lie in written pages, or in a cell.
pub(super) fn zero_mapped<M: Media, P: Platform>(
    calls: &Calls<M, P>,
    file: &InodeRef<P>,
    mut bytes: Range<u64>,
) -> Result {
    let latest = &calls.latest;
    calls.unshare_alone(file, &bytes)?;
    while !bytes.is_empty() {
        latest.state.check_committable()?;
        let state = file.read();
        let (index, skip) = (PageIndex::holding(bytes.start), bytes.start % PAGE);
        let most = PageIndex::not_before(bytes.end).since(index);
        let (at, room) = match state
            .inode
            .cell()
            .filter(|cell| bytes.start < cell.class.size())
        {
            Some(cell) => (Some(cell.at), cell.class.size()),
            None => {
                let spot = file_map::find_far(latest.reader(), state.inode.root, index, most)?;
                let written = spot.holds.written();
                let pages = written.map_or(spot.count, |_| spot.count.min(CHUNK_PAGES));
                (written.map(Page::start), bytes_in(pages))
            }
        };
        let len = room
            .saturating_sub(skip)
            .min(bytes.end.saturating_sub(bytes.start));
        if let Some(at) = at {
            let data = FileData::of(latest);
            data.zero(at + skip, len)?;
            data.drain(Drain::ZeroedRange);
        }
        drop(state);
        bytes.start = bytes.start.saturating_add(len);
        if !bytes.is_empty() {
            pause::<P>()?;
        }
    }
    Ok(())
}
