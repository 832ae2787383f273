// SPDX-License-Identifier: GPL-2.0

//! Keeps a directory's sentinels in proportion to its names, a few at a time, so that no call
//! ever rebuilds the table.
//!
//! The table is only an index. A step that finds no space or no room in the queue is left for a
//! later call. A table that is far behind catches up faster, and with no space for that the
//! directory takes no more names.

use crate::change::{Attempt, Stall};
use crate::file_map::fill::Hole;
use crate::file_map::{self, unmap};
use crate::format::entry::{self, SENTINELS_PER_PAGE};
use crate::node::{NodeRef, State};
use crate::queue::{Member, Record, Splice};
use crate::{Damage, Error, Media, Platform, Result, Volume};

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

impl<M: Media, P: Platform> Volume<M, P> {
    /// Comes before the search for a place for a new name. The directory is locked.
    #[inline]
    pub(crate) fn keep_table_up(&self, dir: &NodeRef<P>, state: &mut State) -> Result {
        match sentinels_for(state.inode.size) > u64::from(state.inode.sentinels) + MOST_LACKING {
            true => self.catch_table_up(dir, state),
            false => Ok(()),
        }
    }

    #[cold]
    fn catch_table_up(&self, dir: &NodeRef<P>, state: &mut State) -> Result {
        let _changing = dir.changing();
        match (0..ADDITIONS_AT_ONCE).try_for_each(|_| self.add_sentinel(dir, state)) {
            Err(Stall::Failed(Error::NoSpace)) => Err(Error::NoSpace),
            // The next batch ends any other stall, and a call must not wait for one.
            _ => Ok(()),
        }
    }

    /// Follows an added name. The directory is locked and changing.
    #[inline]
    pub(crate) fn grow_table(&self, dir: &NodeRef<P>, state: &mut State) {
        if sentinels_for(state.inode.size) > state.inode.sentinels.into() {
            let _ = self.add_sentinel(dir, state);
        }
    }

    /// Follows a removed name. The directory is locked and changing.
    #[inline]
    pub(crate) fn shrink_table(&self, dir: &NodeRef<P>, state: &mut State) {
        for _ in 0..REMOVALS_AT_ONCE {
            let sentinels = u64::from(state.inode.sentinels);
            if sentinels == 0 {
                if state.inode.root.page != 0 && state.inode.size <= FEW_NAMES {
                    let _ = self.free_unused_table(dir, state);
                }
                return;
            }
            let enough = state.inode.size >= FEW_NAMES + FEWEST_NAMES_EACH * sentinels;
            if enough || self.remove_sentinel(dir, state).is_err() {
                return;
            }
        }
    }

    fn add_sentinel(&self, dir: &NodeRef<P>, state: &mut State) -> Attempt {
        let number = state.inode.sentinels.saturating_add(1);
        let index = u64::from(number) / SENTINELS_PER_PAGE;
        if number == 1 || u64::from(number) % SENTINELS_PER_PAGE == 0 {
            let spot = file_map::find(&self.device, state.inode.root, index, 1)?;
            if spot.holds.page().is_none() {
                let take = || self.allocator().pages(1);
                self.fill(dir, state, Hole::new(index, spot)?, take, |run| {
                    Ok(run.count)
                })?;
            }
        }
        let list = self.list(dir.ino, &state.inode);
        let (at, key) = (list.sentinel(number)?, entry::sentinel_key(number));
        let gap = list.seek(key)?;
        if gap.next_key == key {
            return Err(Damage::Index.at(gap.next).into());
        }
        // A sentinel that returns may still be in the consistent list, but gets the same bytes.
        self.device.write_entry(at, dir.ino, key, b"", None)?;
        let new = Some(Member { at, class: None });
        self.splice_sentinel(
            dir,
            state,
            Splice {
                prev: gap.prev,
                old: None,
                new,
                next: gap.next,
            },
            number,
        )
    }

    pub(crate) fn remove_sentinel(&self, dir: &NodeRef<P>, state: &mut State) -> Attempt {
        let number = state.inode.sentinels;
        let list = self.list(dir.ino, &state.inode);
        let (at, key) = (list.sentinel(number)?, entry::sentinel_key(number));
        let gap = list.seek(key)?;
        if gap.next != at {
            return Err(Damage::Index.at(at).into());
        }
        let (old, next) = (
            Some(Member { at, class: None }),
            list.gap_after(at, key)?.next,
        );
        self.splice_sentinel(
            dir,
            state,
            Splice {
                prev: gap.prev,
                old,
                new: None,
                next,
            },
            number.saturating_sub(1),
        )?;
        if u64::from(number) % SENTINELS_PER_PAGE == 0 {
            // If the page is too new to be freed, the next one's turn takes it along.
            let _ = self.free_unused_table(dir, state);
        }
        Ok(())
    }

    fn splice_sentinel(
        &self,
        dir: &NodeRef<P>,
        state: &mut State,
        splice: Splice,
        sentinels: u32,
    ) -> Attempt {
        {
            let mut entry = self.enter(false)?;
            let owner = entry.join(dir, state);
            entry.push(Record::Splice(owner, splice));
        }
        self.splice(&splice);
        state.inode.sentinels = sentinels;
        dir.mirror(&state.inode);
        Ok(())
    }

    fn free_unused_table(&self, dir: &NodeRef<P>, state: &mut State) -> Attempt {
        let first = match u64::from(state.inode.sentinels) {
            0 if self.has_small_map(state) => {
                let mut entry = self.enter(false)?;
                let owner = entry.join(dir, state);
                self.drop_map(&mut entry, owner, dir, state);
                return Ok(());
            }
            0 => 0,
            last => last / SENTINELS_PER_PAGE + 1,
        };
        self.unmap_some(dir, state, &mut (first..unmap::END), None)
    }
}
