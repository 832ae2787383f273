// SPDX-License-Identifier: GPL-2.0

//! The inodes that the kernel knows of. It may ask about each until it has forgotten it.
//!
//! Only a count is kept, and each request opens its inode by number. So the core's cache bounds the
//! inodes in memory, however many the kernel caches. One that has lost its last name is held open.

use std::collections::hash_map::Entry;

use parking_lot::Mutex;
use pmfs_core::Ino;
use rustc_hash::FxHashMap;

const SHARDS: usize = 61;

struct Shard<H> {
    lookups: FxHashMap<u64, u64>,
    nameless: FxHashMap<u64, H>,
}

pub struct Known<H>([Mutex<Shard<H>>; SHARDS]);

impl<H> Known<H> {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| {
            Mutex::new(Shard {
                lookups: FxHashMap::default(),
                nameless: FxHashMap::default(),
            })
        }))
    }

    fn shard(&self, ino: Ino) -> &Mutex<Shard<H>> {
        &self.0[ino.0 as usize % SHARDS]
    }

    /// Counts an answer that names `ino`. The caller has it open.
    pub fn remember(&self, ino: Ino) {
        *self.shard(ino).lock().lookups.entry(ino.0).or_default() += 1;
    }

    /// Keeps `handle` until `ino` is forgotten. Returns one that is not needed.
    pub fn hold(&self, ino: Ino, handle: H) -> Option<H> {
        let mut shard = self.shard(ino).lock();
        match shard.lookups.contains_key(&ino.0) {
            true => shard.nameless.insert(ino.0, handle),
            false => Some(handle),
        }
    }

    /// Takes back `count` answers. Returns a handle that is no longer needed.
    pub fn forget(&self, ino: Ino, count: u64) -> Option<H> {
        let mut shard = self.shard(ino).lock();
        let Entry::Occupied(mut lookups) = shard.lookups.entry(ino.0) else {
            return None;
        };
        if *lookups.get() > count {
            *lookups.get_mut() -= count;
            return None;
        }
        lookups.remove();
        shard.nameless.remove(&ino.0)
    }

    /// Those that `wanted` picks.
    pub fn select(&self, wanted: impl Fn(Ino) -> bool) -> Vec<Ino> {
        let mut selected = Vec::new();
        for shard in &self.0 {
            let lookups = &shard.lock().lookups;
            selected.extend(
                lookups
                    .keys()
                    .map(|&ino| Ino(ino))
                    .filter(|&ino| wanted(ino)),
            );
        }
        selected
    }

    /// Gives up every handle. An unmount forgets nothing.
    pub fn drain(&self) -> impl Iterator<Item = H> + '_ {
        self.0
            .iter()
            .flat_map(|shard| std::mem::take(&mut shard.lock().nameless).into_values())
    }
}
