// SPDX-License-Identifier: GPL-2.0

//! Makes a file system larger while it is in use.
//!
//! Marks past the end mean nothing, so the new ones are written at leisure. One batch then changes the size
//! in the superblock, and only after that can any call be given a new page.

use core::ops::Range;

use super::mkfs::clear_maps;
use super::mount::Volume;
use crate::base::ioctl::command;
use crate::base::{
    bytes_in, Error, Media, Mutex, Offset, Page, Platform, Result, CHUNK_PAGES, PAGE,
};
use crate::format::layout::{self, pool_pages, GROUP_PAGES, MAX_PAGES};

/// The ioctl for [`Volume::grow`], on any file. It takes the new size in bytes, and gives back the old one.
pub const GROW: u32 = command(true, 0xc0, size_of::<u64>());

/// The share of a pool of `new` pages that `part` is of one of `old`, rounded down.
fn in_proportion(part: u64, [old, new]: [u64; 2]) -> u64 {
    // Each has at most 34 bits, and the kernel cannot divide numbers of 128.
    let (high, low) = (new >> 17, new & ((1 << 17) - 1));
    let upper = part.saturating_mul(high);
    let rest = upper.checked_rem(old).unwrap_or(0) << 17;
    let lower = rest.saturating_add(part.saturating_mul(low));
    let [upper, lower] = [upper, lower].map(|it| it.checked_div(old).unwrap_or(0));
    (upper << 17).saturating_add(lower)
}

impl<M: Media, P: Platform> Volume<M, P> {
    /// Makes it `pages` pages large, atomically and durably, and returns how large it was. Root keeps its
    /// share. Other calls go on meanwhile.
    ///
    /// A smaller size is [invalid](Error::Invalid), one past the format's limit
    /// [too large](Error::FileTooLarge), and one past the device's end gives [`Error::NoSpace`].
    #[inline(never)]
    pub fn grow(&self, pages: u64) -> Result<u64> {
        let _background = self.background.lock();
        self.begin_change()?;
        let (latest, device) = (&self.latest, self.device());
        let old = device.pages();
        if pages < old || device.superblock().is_nested() {
            return Err(Error::Invalid);
        } else if pages > MAX_PAGES {
            return Err(Error::FileTooLarge);
        } else if bytes_in(pages) > self.media().size() {
            return Err(Error::NoSpace);
        } else if pages == old {
            return Ok(old);
        }

        // Batches store to the marks of the last chunk, so the rest of that one waits until none runs.
        let past_last_chunk = Page(old.next_multiple_of(CHUNK_PAGES).min(pages));
        self.heal_maps(Page(old)..Page(pages))?;
        each_group(past_last_chunk..Page(pages)).try_for_each(|part| {
            P::may_continue().then_some(()).ok_or(Error::Interrupted)?;
            clear_maps(self.media(), device.salt(), part)
        })?;
        latest.space.prepare_to_grow(device, pages)?;
        // A batch can now change more sums, so it needs more memory and must have fewer other intents.
        let (limits, chunks) = (&latest.queue.limits, pages.div_ceil(CHUNK_PAGES));
        self.committer.make_room_for(limits, chunks)?;
        limits.narrow(chunks);

        let for_root = self.committer.between_batches(latest, || {
            clear_maps(self.media(), device.salt(), Page(old)..past_last_chunk)?;
            let (mut superblock, pools) = (self.superblock(), [old, pages].map(pool_pages));
            let for_root = in_proportion(superblock.reserved_pages.get(), pools);
            (superblock.pages, superblock.reserved_pages) = (pages.into(), for_root.into());
            self.write_superblock(superblock)?;
            device.set_pages(pages);
            Ok(for_root)
        })?;
        let grown = latest.space.grow([old, pages], for_root);
        grown.map_err(|error| latest.state.fail(error))?;
        Ok(old)
    }

    /// Clears known poison from the pages that are about to get their first sums and marks, those of `added`.
    fn heal_maps(&self, added: Range<Page>) -> Result {
        each_group(added.clone()).try_for_each(|part| {
            let group = layout::group_of(part.start);
            if layout::group_pool(group, part.end.0).is_empty() {
                return Ok(());
            }
            let start = match layout::group_pool(group, added.start.0).is_empty() {
                true => layout::sum_offset(part.start.chunk()).page().start(),
                false => Offset(layout::mark_offset(part.start).0.next_multiple_of(PAGE)),
            };
            let end = layout::mark_offset(part.end.minus(1)).page() + 1;
            match end.start().since(start) {
                0 => Ok(()),
                len => self.media().heal(start, len),
            }
        })
    }
}

/// The parts of `pages`, each within one group.
fn each_group(mut pages: Range<Page>) -> impl Iterator<Item = Range<Page>> {
    core::iter::from_fn(move || {
        let start = pages.start;
        pages.start = (start.minus(start.0 % GROUP_PAGES) + GROUP_PAGES).min(pages.end);
        (start < pages.start).then_some(start..pages.start)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_share_is_scaled_exactly(old in 1..=MAX_PAGES, part: u64, new in 1..=MAX_PAGES) {
            let part = part % (old + 1);
            let exact = u128::from(part) * u128::from(new) / u128::from(old);
            assert_eq!(u128::from(in_proportion(part, [old, new])), exact);
        }
    }
}
