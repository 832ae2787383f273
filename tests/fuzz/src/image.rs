// SPDX-License-Identifier: GPL-2.0

//! A device in memory that is cheap to copy, and can lose sectors and power.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use pmfs_check::{Mode, Report, SECTOR};
use pmfs_core::format::layout::PAGE;
use pmfs_core::{CallLog, Damage, Drain, Error, Fence, Flush, Media, Offset, Result};

use crate::ring::Ring;

/// What a device holds before it is formatted.
pub const MARKER: u8 = 0xa5;
const PAGE_BYTES: usize = PAGE as usize;
/// More accesses than this, on a device of a few hundred pages, is a walk that never ends.
const MOST_ACCESSES: u64 = 5_000_000;

type PageBytes = Box<[u8; PAGE_BYTES]>;
type Guard = Arc<dyn Fn(Range<Offset>, bool) -> bool + Send + Sync>;

#[derive(Clone, Default)]
struct State {
    /// The pages that differ from the base.
    changed: Vec<(u64, PageBytes)>,
    /// For each page, one more than its index in `changed`, or 0.
    index: Vec<u16>,
    poisoned: BTreeSet<Offset>,
    accesses: u64,
    writes: u64,
    /// The number of the first write that finds the power off.
    cut_at: Option<u64>,
    /// While a cut is due, the words that have been replaced since the last fence.
    unfenced: Vec<(Offset, [u8; 8])>,
    guard: Option<Guard>,
}

impl State {
    fn size(&self) -> u64 {
        self.index.len() as u64 * PAGE
    }
}

/// A copy-on-write device.
pub struct Image {
    base: Arc<[u8]>,
    state: Mutex<State>,
    /// A copy has none.
    ring: Option<Ring>,
}

impl Clone for Image {
    fn clone(&self) -> Self {
        let mut state = self.state().clone();
        (state.accesses, state.writes) = (0, 0);
        Self {
            base: self.base.clone(),
            ring: None,
            state: Mutex::new(state),
        }
    }
}

impl Image {
    /// A device that holds `bytes`, which are whole pages.
    pub fn new(bytes: Vec<u8>) -> Self {
        let state = State {
            index: vec![0; bytes.len() / PAGE_BYTES],
            ..State::default()
        };
        Self {
            base: bytes.into(),
            ring: None,
            state: Mutex::new(state),
        }
    }

    /// Adds `pages` to its end, which hold [`MARKER`].
    pub fn enlarge(&self, pages: u64) {
        let index = &mut self.state().index;
        index.resize(index.len() + pages as usize, 0);
    }

    /// It, as a borrower's, whose calls are logged.
    pub fn with_ring(self) -> Self {
        let ring = Some(Ring::default());
        Self { ring, ..self }
    }

    /// That log.
    pub fn ring(&self) -> &Ring {
        self.ring.as_ref().expect("a borrower's image")
    }

    /// Panics from now on at any access that `allows` refuses, given its range and whether it writes.
    pub fn guard(&self, allows: impl Fn(Range<Offset>, bool) -> bool + Send + Sync + 'static) {
        self.state().guard = Some(Arc::new(allows));
    }

    /// The sectors that cannot be read.
    pub fn poisoned(&self) -> BTreeSet<Offset> {
        self.state().poisoned.clone()
    }

    /// What it holds.
    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = self.base.to_vec();
        bytes.resize(self.size() as usize, MARKER);
        for (number, page) in &self.state().changed {
            bytes[(number * PAGE) as usize..][..PAGE_BYTES].copy_from_slice(&page[..]);
        }
        bytes
    }

    /// Makes the sector that holds `at` unreadable until it is written.
    pub fn poison(&self, at: Offset) {
        let sector = at.minus(at.0 % SECTOR);
        _ = self.clear(sector, SECTOR);
        self.state().poisoned.insert(sector);
    }

    /// How many writes it has taken since it was copied.
    pub fn writes(&self) -> u64 {
        self.state().writes
    }

    /// Makes every write after the next `writes` fail.
    pub fn cut_power_after(&self, writes: u64) {
        let mut state = self.state();
        state.cut_at = Some(state.writes + writes);
    }

    /// Brings the power back. Each word written since the last fence is lost if `is_lost` says so.
    pub fn restore_power(&self, mut is_lost: impl FnMut() -> bool) {
        let mut state = self.state();
        state.cut_at = None;
        let unfenced = std::mem::take(&mut state.unfenced);
        drop(state);
        for (at, old) in unfenced.into_iter().rev().filter(|_| is_lost()) {
            _ = self.write(at, &old);
        }
    }

    /// Checks it. This and [`repair`](Self::repair) spare each test compiling the checker again.
    pub fn check(&self, mode: Mode) -> Report {
        pmfs_check::check(self, mode)
    }

    /// Recovers it, and returns what a repair would find.
    pub fn examine(&self) -> Result<Report> {
        pmfs_check::examine(self, &mut |_, _| {}).map(|survey| survey.report())
    }

    /// Recovers and repairs it.
    pub fn repair(&self) -> Result<Report> {
        pmfs_check::repair(self)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|held| held.into_inner())
    }

    fn access(&self, at: Offset, len: usize, writes: bool) -> Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        state.accesses += 1;
        assert!(state.accesses != MOST_ACCESSES, "a walk does not end");
        let is_allowed = state
            .guard
            .as_ref()
            .is_none_or(|allows| allows(at..at + len as u64, writes));
        assert!(is_allowed, "{len} bytes at {at:#x} are out of bounds");
        match at.0.checked_add(len as u64) {
            Some(end) if end <= state.size() => Ok(state),
            _ => Err(Damage::Address.at(at)),
        }
    }

    fn page<'a>(&'a self, state: &'a State, number: u64) -> &'a [u8] {
        match state.index[number as usize].checked_sub(1) {
            Some(index) => &state.changed[usize::from(index)].1[..],
            None => {
                let start = (number * PAGE) as usize;
                self.base
                    .get(start..start + PAGE_BYTES)
                    .unwrap_or(&[MARKER; PAGE_BYTES])
            }
        }
    }

    fn page_mut<'a>(&self, state: &'a mut State, number: u64) -> &'a mut PageBytes {
        if state.index[number as usize] == 0 {
            let copy = Box::<[u8]>::from(self.page(state, number)).try_into();
            state.changed.push((number, copy.expect("a whole page")));
            state.index[number as usize] = state.changed.len() as u16;
        }
        &mut state.changed[usize::from(state.index[number as usize] - 1)].1
    }
}

impl Media for Image {
    fn window(&self) -> Option<impl pmfs_core::Window> {
        Some(self)
    }

    fn size(&self) -> u64 {
        self.state().size()
    }

    fn load(&self, at: Offset) -> Result<u64> {
        let mut bytes = [0; 8];
        match at.in_word() {
            0 => self
                .read(at, &mut bytes)
                .map(|()| u64::from_le_bytes(bytes)),
            _ => Err(Damage::Address.at(at)),
        }
    }

    fn store(&self, at: Offset, value: u64) -> Result {
        match at.in_word() {
            0 => self.write(at, &value.to_le_bytes()),
            _ => Err(Damage::Address.at(at)),
        }
    }

    fn read(&self, mut at: Offset, mut into: &mut [u8]) -> Result {
        let state = self.access(at, into.len(), false)?;
        if !state.poisoned.is_empty() {
            let mut bad = state
                .poisoned
                .range(at.minus(at.0 % SECTOR)..at + into.len() as u64);
            bad.next().map_or(Ok(()), |&at| Err(Error::Io { at }))?;
        }
        while !into.is_empty() {
            let rest = &self.page(&state, at.page().0)[at.in_page() as usize..];
            let (now, later) = into.split_at_mut(into.len().min(rest.len()));
            now.copy_from_slice(&rest[..now.len()]);
            (at, into) = (at + now.len() as u64, later);
        }
        Ok(())
    }

    fn write(&self, mut at: Offset, mut from: &[u8]) -> Result {
        let mut state = self.access(at, from.len(), true)?;
        let end = at + from.len() as u64;
        if let Some(cut_at) = state.cut_at {
            if state.writes >= cut_at {
                return Err(Error::Io { at });
            }
            for word in at.word().up_to(end).step_by(8) {
                let old = self.page(&state, word.page().0)[word.in_page() as usize..].first_chunk();
                let old = *old.expect("a word lies in one page");
                state.unfenced.push((word, old));
            }
        }
        state.writes += 1;
        if !state.poisoned.is_empty() {
            state
                .poisoned
                .retain(|&bad| bad + SECTOR <= at || bad >= end);
        }
        while !from.is_empty() {
            let rest = &mut self.page_mut(&mut state, at.page().0)[at.in_page() as usize..];
            let (now, later) = from.split_at(from.len().min(rest.len()));
            rest[..now.len()].copy_from_slice(now);
            (at, from) = (at + now.len() as u64, later);
        }
        Ok(())
    }

    fn stream(&self, at: Offset, from: &[u8]) -> Result {
        self.write(at, from)
    }

    fn stream_zeros(&self, at: Offset, len: u64) -> Result {
        self.clear(at, len)
    }

    fn flush(&self, _name: Flush, at: Offset, len: u64) -> Result {
        self.access(at, len as usize, false).map(drop)
    }

    fn heal(&self, at: Offset, len: u64) -> Result {
        let mut state = self.access(at, len as usize, true)?;
        state.poisoned.retain(|bad| !(at..at + len).contains(bad));
        Ok(())
    }

    fn call_log(&self) -> Option<&dyn CallLog> {
        self.ring.as_ref().map(|ring| ring as _)
    }

    fn drain(&self, _name: Drain) {}

    fn fence(&self, _name: Fence) -> Result {
        let mut state = self.state();
        if state.cut_at.is_some_and(|cut_at| state.writes >= cut_at) {
            return Err(Error::Io { at: Offset::NONE });
        }
        state.unfenced.clear();
        Ok(())
    }
}
