// SPDX-License-Identifier: GPL-2.0

//! The pages of metadata that a server has in memory. They stand where the CPU's cache does in the
//! kernel: a changed page may be written back at any time, and must be after a flush and a fence.
//!
//! A page's lock is never held over I/O.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt as _;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use pmfs_core::format::layout::{CHUNK_PAGES, PAGE};
use rustc_hash::FxHashMap;

use super::page::PAGE_BYTES;

const SHARDS: usize = 256;
/// A shard keeps so many pages, and any that have yet to be written: 128 MiB in all.
const SHARD_PAGES: usize = 128;
/// Past this many changed pages, they are written back: 32 MiB.
const MOST_DIRTY: usize = 1 << 13;
const GATES: usize = 61;
/// The most pages in one write.
const LONGEST_RUN: usize = 64;

type Bytes = [u8; PAGE_BYTES];

struct Cached {
    bytes: Box<Bytes>,
    /// It has changed since it was last copied for a write.
    is_dirty: bool,
    /// The file may not have that copy yet.
    is_leaving: bool,
    /// It has been used since the last search for room.
    is_recent: bool,
}

type Shard = FxHashMap<u64, Cached>;

pub struct SharedCache {
    shards: [Mutex<Shard>; SHARDS],
    /// Held for a chunk: shared by writes that go around the cache, and alone to bring a page in.
    gates: [RwLock<()>; GATES],
    dirty: AtomicUsize,
}

/// The right to write pages back. With only one, an older copy cannot overtake a newer.
pub struct Writer(());

impl SharedCache {
    pub fn new() -> (Self, Writer) {
        let cache = Self {
            shards: std::array::from_fn(|_| Mutex::default()),
            gates: std::array::from_fn(|_| RwLock::default()),
            dirty: AtomicUsize::new(0),
        };
        (cache, Writer(()))
    }

    #[inline(always)]
    fn shard(&self, number: u64) -> &Mutex<Shard> {
        &self.shards[number as usize % SHARDS]
    }

    fn gate(&self, number: u64) -> &RwLock<()> {
        &self.gates[(number / CHUNK_PAGES) as usize % GATES]
    }

    /// Keeps pages of the chunk of page `number` from being brought in.
    pub fn bar(&self, number: u64) -> RwLockReadGuard<'_, ()> {
        self.gate(number).read()
    }

    /// Shows `look` page `number`, if it is here.
    #[inline(always)]
    pub fn read<T>(&self, number: u64, look: impl FnOnce(&Bytes) -> T) -> Option<T> {
        let mut shard = self.shard(number).lock();
        let page = shard.get_mut(&number)?;
        page.is_recent = true;
        Some(look(&page.bytes))
    }

    /// Lets `change` change page `number`, and tells whether it is here.
    pub fn change(&self, number: u64, change: impl FnOnce(&mut Bytes)) -> bool {
        let mut shard = self.shard(number).lock();
        let Some(page) = shard.get_mut(&number) else {
            return false;
        };
        change(&mut page.bytes);
        page.is_recent = true;
        if !std::mem::replace(&mut page.is_dirty, true) {
            self.dirty.fetch_add(1, Relaxed);
        }
        true
    }

    /// Brings page `number` in. It may be gone again by the time of its use.
    #[cold]
    pub fn fetch(&self, file: &File, number: u64) -> io::Result<()> {
        let _alone = self.gate(number).write();
        if self.read(number, |_| ()).is_some() {
            return Ok(());
        }
        let mut bytes = Box::new([0; PAGE_BYTES]);
        file.read_exact_at(&mut *bytes, number * PAGE)?;
        let mut shard = self.shard(number).lock();
        let mut excess = shard.len().saturating_sub(SHARD_PAGES * 7 / 8);
        while shard.len() >= SHARD_PAGES
            && shard
                .values()
                .any(|page| !page.is_dirty && !page.is_leaving)
        {
            shard.retain(|_, page| {
                let stays = std::mem::take(&mut page.is_recent)
                    || page.is_dirty
                    || page.is_leaving
                    || excess == 0;
                excess -= usize::from(!stays);
                stays
            });
        }
        shard.insert(
            number,
            Cached {
                bytes,
                is_dirty: false,
                is_leaving: false,
                is_recent: true,
            },
        );
        Ok(())
    }

    pub fn is_too_dirty(&self) -> bool {
        self.dirty.load(Relaxed) > MOST_DIRTY
    }

    pub fn dirty_pages(&self) -> BTreeSet<u64> {
        let of = |shard: &Mutex<Shard>| -> Vec<u64> {
            shard
                .lock()
                .iter()
                .filter(|(_, page)| page.is_dirty)
                .map(|(&number, _)| number)
                .collect()
        };
        self.shards.iter().flat_map(of).collect()
    }

    /// Writes those of `pages` that have changed, and tells whether there were any. After a failure
    /// those that were being written stay here for good.
    pub fn write_back(
        &self,
        _: &mut Writer,
        file: &File,
        pages: &BTreeSet<u64>,
    ) -> io::Result<bool> {
        let (mut first, mut run, mut wrote) = (0, Vec::new(), false);
        let mut send = |first: u64, run: &mut Vec<u8>| {
            file.write_all_at(run, first * PAGE)?;
            for number in (first..).take(run.len() / PAGE_BYTES) {
                self.shard(number)
                    .lock()
                    .entry(number)
                    .and_modify(|page| page.is_leaving = false);
                wrote = true;
            }
            run.clear();
            io::Result::Ok(())
        };
        for &number in pages {
            let len = run.len() / PAGE_BYTES;
            if number != first + len as u64 || len == LONGEST_RUN {
                send(first, &mut run)?;
                first = number;
            }
            if let Some(page) = self
                .shard(number)
                .lock()
                .get_mut(&number)
                .filter(|page| page.is_dirty)
            {
                run.extend_from_slice(&*page.bytes);
                (page.is_dirty, page.is_leaving) = (false, true);
                self.dirty.fetch_sub(1, Relaxed);
            }
        }
        send(first, &mut run).map(|()| wrote)
    }
}
