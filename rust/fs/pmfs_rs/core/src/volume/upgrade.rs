// SPDX-License-Identifier: GPL-2.0

//! Upgrades version 1 in place. It needs no space, and no store of it changes what a file holds.
//!
//! The first writable mount adds what lies outside the pool, and changes the version. The reaper
//! then goes through the pool a chunk at a time, over as many mounts as that takes.

use zerocopy::IntoBytes as _;

use crate::base::{
    Damage, Error, Fence, Flush, Ino, Media, Offset, Page, PageIndex, Platform, Result,
};
use crate::base::{CHUNK_PAGES, PAGE};
use crate::calls::{pin, Calls};
use crate::commit::recovery;
use crate::device::{Age, Decode as _, Device};
use crate::format::layout::{self, state, FIRST_POOL_PAGE, REPLICA, SUPERBLOCK};
use crate::format::marks::{cells_word, Class, Mark};
use crate::format::sums::{alike, marks_of, MarkSum};
use crate::format::superblock::{Superblock, SIGNATURE, VERSION};
use crate::latest::{end_renewal, renew_at, Locked};

/// The pages and inodes that one round visits. A node counts as [`NODE`] of them.
const ROUND: u64 = 1 << 13;
const NODE: u64 = 16;

/// Writes the sums of the marks, and their total. It fails if the two disagree, since the sums would
/// hide that damage for good.
#[inline(never)]
fn write_sums<M: Media, P: Platform>(
    device: &Device<M, P>,
    flush: impl Fn(Offset) -> Result,
) -> Result {
    let (mut used, mut unknown, mut sector) = (0u64, 0u64, [0; CHUNK_PAGES as usize]);
    let mut healed = Page::NONE;
    for (chunk, pool) in layout::pooled_chunks(device.pages()) {
        let at = layout::sum_offset(chunk);
        if core::mem::replace(&mut healed, at.page()) != at.page() {
            device.media().heal(healed.start(), PAGE)?;
            P::may_continue();
        }
        if device.marks(chunk, &mut sector).is_ok() {
            let marks = marks_of(&sector, pool);
            let taken = alike(marks).filter(|&(mark, _)| mark != Mark::Free.encode());
            used = taken.fold(used, |used, (_, count)| used.saturating_add(count));
            device.store_sealed(at, MarkSum::of(device.salt(), pool.page, marks).value())?;
        } else {
            // That chunk stays out of use until fsck has run.
            unknown = unknown.saturating_add(pool.count);
            device.media().store(at, 0)?;
        }
        flush(at)?;
    }
    let total = device.sealed(state::OLD_USED_PAGES, Damage::State)?;
    if !(used..=used.saturating_add(unknown)).contains(&total) {
        return Err(Damage::Allocation.at(state::OLD_USED_PAGES));
    }
    device.store_sealed(state::USED_PAGES, total)
}

/// Takes a recovered device from version 1 to the present one, which `superblock` then has.
pub(super) fn begin<M: Media, P: Platform>(
    device: &Device<M, P>,
    superblock: &mut Superblock,
) -> Result {
    let media = device.media();
    let flush = |at| media.flush(Flush::Groundwork, at, 8);
    write_sums(device, flush)?;
    device.store_sealed(state::UPGRADE, FIRST_POOL_PAGE.chunk())?;
    media.store(layout::SIGNATURE, SIGNATURE)?;
    [state::USED_PAGES, state::UPGRADE, layout::SIGNATURE]
        .into_iter()
        .try_for_each(flush)?;
    // Its intents may write the superblock again. Its fence ends the groundwork.
    recovery::retire_log(media)?;
    superblock.version.set(VERSION);
    // The checksum does not cover the version, so one word changes. fsck trusts the first copy.
    let word = superblock.as_bytes().get(8..16).ok_or(Error::Invalid)?;
    for at in [REPLICA, SUPERBLOCK] {
        media.write(at + 8, word)?;
        media.flush(Flush::Version, at + 8, 8)?;
        media.fence(Fence::Version)?;
    }
    device.set_age(Age::Upgrading);
    media.store(state::OLD_USED_PAGES, 0)
}

/// How far the pool has been upgraded.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    page: Page,
    /// The cells of that page that are done.
    done: u64,
    /// The cell in whose map the last round ended. It may have been freed since.
    cell: u32,
    /// Where that map goes on.
    index: PageIndex,
}

impl Progress {
    pub(super) fn read<M: Media, P: Platform>(device: &Device<M, P>) -> Result<Option<Self>> {
        let page = Page::of_chunk(device.sealed(state::UPGRADE, Damage::State)?);
        Ok((!page.is_none()).then_some(Self {
            page,
            ..Self::default()
        }))
    }

    /// Does one round, and tells whether there is more to do.
    pub(super) fn advance<M: Media, P: Platform>(
        &mut self,
        calls: &Calls<M, P>,
        device: &Device<M, P>,
    ) -> Result<bool> {
        let (mut left, end) = (ROUND, Page(device.pages()));
        while left > 0 && self.page < end {
            if self.renew_page(calls, device, &mut left)? {
                *self = Self {
                    page: self.page + 1,
                    ..Self::default()
                };
            }
            left = left.saturating_sub(1);
        }
        // The consistent view may still have nodes that the latest no longer reaches.
        calls.committer.commit_all(&calls.latest)?;
        let _still = calls.committer.hold_still();
        calls.latest.state.check_committable()?;
        end_renewal(&calls.latest)?;
        // The next batch or the unmount flushes it. To lose it only repeats work.
        let is_left = self.page < end;
        device.store_sealed(state::UPGRADE, if is_left { self.page.chunk() } else { 0 })?;
        if !is_left {
            device.set_age(Age::Current);
        }
        Ok(is_left)
    }

    /// Tells whether it came to the end of the page.
    fn renew_page<M: Media, P: Platform>(
        &mut self,
        calls: &Calls<M, P>,
        device: &Device<M, P>,
        left: &mut u64,
    ) -> Result<bool> {
        let page = self.page;
        let class_of = || match device
            .in_pool(page.start())
            .then(|| device.mark(page))
            .transpose()?
        {
            Some(Mark::Cells { class, .. }) => Ok(Some(class)),
            _ => Result::<_>::Ok(None),
        };
        // Whatever becomes a page of cells from now on has its check, and inodes with new maps.
        if class_of()?.is_none() {
            return Ok(true);
        }
        let still = calls.committer.hold_still();
        let Some(class) = class_of()? else {
            return Ok(true);
        };
        let used = device.used_cells(class, page)?;
        device.store_cells_word(page, cells_word(used))?;
        device
            .media()
            .flush(Flush::RenewedCells, page.start(), 16)?;
        drop(still);
        while class == Class::INODE && used & !self.done != 0 {
            let next = (used & !self.done).trailing_zeros();
            if next != self.cell {
                (self.cell, self.index) = (next, PageIndex(0));
            }
            if !self.renew_inode(calls, Ino::from_offset(class.cell(page, next.into())), left)? {
                return Ok(false);
            }
            self.done |= 1 << next;
        }
        Ok(true)
    }

    /// Tells whether it came to the end of the map.
    fn renew_inode<M: Media, P: Platform>(
        &mut self,
        calls: &Calls<M, P>,
        ino: Ino,
        left: &mut u64,
    ) -> Result<bool> {
        let latest = &calls.latest;
        let inode = match pin(latest, ino) {
            Err(Error::Stale) => return Ok(true),
            inode => inode?,
        };
        let mut renew = || loop {
            let locked = Locked::new(&inode);
            let next = renew_at(latest, &locked, self.index)?;
            calls.committer.fold(latest, &locked, self.index)?;
            drop(locked);
            *left = left.saturating_sub(next.map_or(1, |_| NODE));
            P::may_continue();
            match next {
                Some(next) => self.index = next,
                None => return Ok(true),
            }
            if *left == 0 {
                return Ok(false);
            }
        };
        let is_done = renew();
        latest.inodes.unpin(&inode);
        is_done
    }
}
