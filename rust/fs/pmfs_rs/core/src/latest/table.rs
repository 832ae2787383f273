// SPDX-License-Identifier: GPL-2.0

//! Keeps a directory's sentinels in proportion to its names, a few at a time, so that no call
//! ever rebuilds the table.
//!
//! The table only speeds up searches. A step that finds no space or no room in the queue is left for a
//! later call. A table that is far behind catches up faster, and with no space for that the
//! directory takes no more names.

use super::attempt::{Attempt, Stall};
use super::fill::{fill, Hole};
use super::inode::Changing;
use super::locked::Locked;
use super::names::PlannedSplice;
use super::unmap::{drop_map, unmap_some};
use super::view::Latest;
use crate::base::{Damage, Error, Media, PageIndex, Platform, Result};
use crate::format::entry::{self, sentinel_place};
use crate::format::slot::Form;
use crate::space::Need;
use crate::structures::directory::{Member, Splice};
use crate::structures::file_map;

/// A directory with no more names than this gets no table.
const PLAIN_NAMES: u64 = 32;
/// A sentinel is added when each has more names than this.
const MOST_NAMES_EACH: u64 = 3;
/// A sentinel is removed when each has fewer names than this.
const FEWEST_NAMES_EACH: u64 = 2;
/// A directory with no more names than this loses its table. That leaves some calls to catch up
/// in before it is empty.
const FEW_NAMES: u64 = 8;
/// The most sentinels that one call removes.
const REMOVALS_AT_ONCE: usize = 4;
/// A table that lacks more sentinels than this is far behind.
const MOST_LACKING: u64 = 32;
/// The sentinels that one call then adds.
const ADDITIONS_AT_ONCE: usize = 16;

/// The sentinels of a directory that has grown to `names`. Any other count is valid too.
#[inline]
pub const fn sentinels_for(names: u64) -> u64 {
    names.saturating_sub(PLAIN_NAMES).div_ceil(MOST_NAMES_EACH)
}

/// Comes before the search for a place for a new name.
#[inline]
pub(crate) fn keep_up<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    dir: &mut Locked<'_, P>,
) -> Result {
    match sentinels_for(dir.inode.size).saturating_sub(dir.inode.sentinels.into()) > MOST_LACKING {
        true => catch_up(latest, dir),
        false => Ok(()),
    }
}

#[cold]
fn catch_up<M: Media, P: Platform>(latest: &Latest<M, P>, dir: &mut Locked<'_, P>) -> Result {
    let changing = dir.cached.changing();
    match (0..ADDITIONS_AT_ONCE).try_for_each(|_| add_sentinel(latest, dir, &changing)) {
        Err(Stall::Failed(error @ (Error::NoSpace | Error::OverQuota))) => Err(error),
        // The next batch ends any other stall, and a call must not wait for one.
        _ => Ok(()),
    }
}

/// Follows an added name.
#[inline]
pub(crate) fn grow<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    dir: &mut Locked<'_, P>,
    changing: &Changing<'_>,
) {
    if sentinels_for(dir.inode.size) > dir.inode.sentinels.into() {
        let _ = add_sentinel(latest, dir, changing);
    }
}

/// Follows a removed name.
#[inline]
pub(crate) fn shrink<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    dir: &mut Locked<'_, P>,
    changing: &Changing<'_>,
) {
    for _ in 0..REMOVALS_AT_ONCE {
        let sentinels = u64::from(dir.inode.sentinels);
        if sentinels == 0 {
            if !dir.inode.root.page.is_none() && dir.inode.size <= FEW_NAMES {
                let _ = free_unused_pages(latest, dir);
            }
            return;
        }
        let enough = dir.inode.size.saturating_sub(FEW_NAMES) / FEWEST_NAMES_EACH >= sentinels;
        if enough || remove_sentinel(latest, dir, changing).is_err() {
            return;
        }
    }
}

fn add_sentinel<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    dir: &mut Locked<'_, P>,
    changing: &Changing<'_>,
) -> Attempt {
    let number = dir.inode.sentinels.saturating_add(1);
    let (index, skip) = sentinel_place(number);
    if number == 1 || skip == 0 {
        let spot = file_map::find(latest.reader(), dir.inode.root, index, 1)?;
        if spot.holds.page().is_none() {
            let take = || latest.allocator(Need::Growth).pages(1);
            let hole = Hole::new(index, spot, Form::PLAIN)?;
            fill(latest, dir, hole, take, |run, _| Ok(run.count))?;
        }
    }
    let list = dir.list(latest.reader());
    let (at, key) = (list.sentinel(number)?, entry::sentinel_key(number));
    let gap = list.seek_to_insert(key)?;
    if gap.next_key == key {
        return Err(Damage::Table.at(gap.next).into());
    }
    // A sentinel that returns may still be in the consistent list, but gets the same bytes.
    latest.device.write_entry(at, list.dir, key, b"", None)?;
    let splice = Splice::insertion(gap, Some(Member { at, class: None }));
    splice_sentinel(latest, dir, changing, splice, number)
}

/// Removes the last sentinel.
pub(crate) fn remove_sentinel<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    dir: &mut Locked<'_, P>,
    changing: &Changing<'_>,
) -> Attempt {
    let (number, list) = (dir.inode.sentinels, dir.list(latest.reader()));
    let (at, key) = (list.sentinel(number)?, entry::sentinel_key(number));
    let gap = list.seek(key)?;
    if gap.next != at || gap.next_key != key {
        return Err(Damage::Table.at(at).into());
    }
    splice_sentinel(
        latest,
        dir,
        changing,
        list.removal(gap, None)?,
        number.saturating_sub(1),
    )?;
    if sentinel_place(number).1 == 0 {
        // If the page is too new to be freed, the next one's turn takes it along.
        let _ = free_unused_pages(latest, dir);
    }
    Ok(())
}

fn splice_sentinel<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    dir: &mut Locked<'_, P>,
    changing: &Changing<'_>,
    splice: Splice,
    sentinels: u32,
) -> Attempt {
    latest.change::<1, _>(dir, |transaction, edit| {
        PlannedSplice::plain(splice).make(latest, transaction, edit, changing);
        edit.state.inode.sentinels = sentinels;
        edit.mirror();
    })
}

fn free_unused_pages<M: Media, P: Platform>(
    latest: &Latest<M, P>,
    dir: &mut Locked<'_, P>,
) -> Attempt {
    let first = match dir.inode.sentinels {
        0 if latest.has_small_map(dir) => return drop_map(latest, dir, |_| ()),
        0 => PageIndex(0),
        last => sentinel_place(last).0 + 1,
    };
    unmap_some(latest, dir, &mut (first..file_map::END), &|_, _| ())
}
