// SPDX-License-Identifier: GPL-2.0

//! The addresses of those parts of a device that have no known bad block.
//!
//! The front of the device is the *window*, which costs one comparison. On a plain, sound device
//! that is all of it. The rest is cut into *granules* of one size, with an entry for each.

use super::layout::{Layout, Run, HUGE_PAGE, PAGE};
use crate::prelude::*;
use core::ptr;
use core::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use kernel::page::PAGE_SHIFT;

/// A run is cut into at most 2 to this power granules.
const FINEST_CUT: u32 = 4;

/// For each granule, its address less its offset, or null.
type Entry = AtomicPtr<u8>;

/// Each table of entries that a device has had, the longest last. A load of a word takes no lock, so
/// none is freed while the device is open.
#[derive(Default)]
pub(super) struct Tables(KVec<KVVec<Entry>>);

impl Tables {
    /// The longest, which has `count` entries unless there is no memory for that.
    fn longest(&mut self, count: usize) -> Option<&[Entry]> {
        if self.0.last().is_none_or(|table| table.len() < count) {
            let _ = self.add(count);
        }
        self.0.last().map(|table| table.as_slice())
    }

    fn add(&mut self, count: usize) -> Result {
        let mut table = KVVec::with_capacity(count, GFP_KERNEL)?;
        (0..count).try_for_each(|_| table.push(Entry::default(), GFP_KERNEL))?;
        Ok(self.0.push(table, GFP_KERNEL)?)
    }
}

/// # Invariants
///
/// - `window` is at most the length of a first run that started at `base` and `base_frame`.
/// - `entries` is null and `covered` is zero, or `entries` is the buffer of one of its [`Tables`], which has
///   an entry for each granule below `covered`. It is only ever replaced by a longer one.
pub(super) struct Addresses {
    window: AtomicU64,
    base: *mut u8,
    covered: AtomicU64,
    entries: AtomicPtr<Entry>,
    /// A granule has 2 to this power bytes.
    shift: u32,
    base_frame: usize,
}

impl Addresses {
    /// Knows nothing until [`Self::chart`].
    pub(super) fn new(layout: &Layout) -> Option<Self> {
        let runs = layout.runs();
        let (first, middle) = (runs.first()?, runs.get(runs.len() / 2)?);
        // A striped device gets granules that divide its chunks.
        let mean = u64::checked_div(layout.size(), runs.len() as u64)?.checked_ilog2()?;
        let shift = (middle.start | middle.len).trailing_zeros();
        let shift = shift.min(mean).max(mean.saturating_sub(FINEST_CUT));
        let shift = shift.min(HUGE_PAGE.ilog2()).max(PAGE_SHIFT as u32);
        Some(Self {
            window: AtomicU64::new(0),
            base: first.address,
            covered: AtomicU64::new(0),
            entries: AtomicPtr::default(),
            shift,
            base_frame: first.pfn,
        })
    }

    #[inline(always)]
    fn granule(&self, at: u64) -> u64 {
        at.wrapping_shr(self.shift)
    }

    /// The address of `at` less `at`, if that is in a sound granule.
    #[inline(always)]
    fn base_of_granule(&self, at: u64) -> Option<*mut u8> {
        if at >= self.covered.load(Ordering::Acquire) {
            return None;
        }
        let entries = self.entries.load(Ordering::Acquire);
        // SAFETY: By the invariants, as `at` is below `covered`.
        let entry = unsafe { &*entries.add(self.granule(at) as usize) }.load(Ordering::Relaxed);
        (!entry.is_null()).then_some(entry)
    }

    /// The address of `at`, if it is in a sound granule.
    #[inline(always)]
    fn in_granule(&self, at: u64) -> Option<*mut u8> {
        Some(self.base_of_granule(at)?.wrapping_add(at as usize))
    }

    /// The start of the window, and its length.
    #[inline(always)]
    pub(super) fn window(&self) -> (*mut u8, u64) {
        (self.base, self.window.load(Ordering::Relaxed))
    }

    /// The address of the aligned word at `at`, less `at`.
    #[inline(always)]
    pub(super) fn base_of_word(&self, at: u64) -> Option<*mut u8> {
        if at < self.window.load(Ordering::Relaxed) {
            return Some(self.base);
        }
        self.base_of_granule(at)
    }

    /// The address of the `len` bytes from `at`, of which there is at least one.
    #[inline(always)]
    pub(super) fn of(&self, at: u64, len: u64) -> Option<*mut u8> {
        let last = at.saturating_add(len.wrapping_sub(1));
        if last < self.window.load(Ordering::Relaxed) {
            return Some(self.base.wrapping_add(at as usize));
        }
        // No page is split between granules, and for an aligned word this test costs nothing.
        let in_one_page = len <= PAGE.wrapping_sub(at % PAGE);
        self.in_granule(at)
            .filter(|_| in_one_page || self.granule(at ^ last) == 0)
    }

    /// The address of `at`, and how many bytes from there are sure to be sound and contiguous.
    pub(super) fn stretch(&self, at: u64) -> Option<(*mut u8, u64)> {
        match self.window.load(Ordering::Relaxed).saturating_sub(at) {
            0 => {
                let end = self.granule(at).wrapping_add(1) << self.shift;
                Some((self.in_granule(at)?, end.wrapping_sub(at)))
            }
            len => Some((self.base.wrapping_add(at as usize), len)),
        }
    }

    /// The frame number of the page at `at`, if it and `len` bytes from there are in the window.
    #[inline]
    pub(super) fn frame_in_window(&self, at: u64, len: u64) -> Option<usize> {
        let inside = at.saturating_add(len.max(1)) <= self.window.load(Ordering::Relaxed);
        inside.then(|| self.base_frame.wrapping_add((at >> PAGE_SHIFT) as usize))
    }

    /// Gives no more answers until the next [`Self::chart`].
    pub(super) fn forget(&self) {
        self.window.store(0, Ordering::Relaxed);
        self.covered.store(0, Ordering::Relaxed);
    }

    /// Learns `layout`. `next_bad` gives the first bad page from an offset on. With no memory for
    /// the entries, some or all of what lies past the window stays unknown.
    ///
    /// # Safety
    ///
    /// `tables` is the same at each call, and lasts as long as `self` is used.
    pub(super) unsafe fn chart(
        &self,
        layout: &Layout,
        tables: &mut Tables,
        next_bad: impl Fn(u64) -> Option<u64>,
    ) {
        let mut bad = next_bad(0);
        let is_base = |run: &&Run| run.address == self.base && run.pfn == self.base_frame;
        let window = layout
            .runs()
            .first()
            .filter(is_base)
            .map_or(0, |run| run.len);
        let window = window.min(bad.unwrap_or(u64::MAX));
        self.window.store(window, Ordering::Relaxed);
        if window == layout.size() {
            return self.covered.store(0, Ordering::Relaxed);
        }
        let Some(entries) = tables.longest(self.granule(layout.size()) as usize) else {
            return;
        };
        let len = 1 << self.shift;
        for (at, entry) in (0..).step_by(len as usize).zip(entries) {
            if bad.is_some_and(|bad| bad < at) {
                bad = next_bad(at);
            }
            let is_sound = bad.is_none_or(|bad| bad >= u64::saturating_add(at, len));
            let run = layout.run_from(at).filter(|run| is_sound && run.len >= len);
            let address = run.map(|run| run.address.wrapping_sub(at as usize));
            entry.store(address.unwrap_or(ptr::null_mut()), Ordering::Relaxed);
        }
        // INVARIANT: By the contract. Whoever sees the new `covered` sees this table or a later one.
        self.entries
            .store(entries.as_ptr().cast_mut(), Ordering::Release);
        self.covered
            .store((entries.len() as u64) << self.shift, Ordering::Release);
    }
}
