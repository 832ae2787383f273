// SPDX-License-Identifier: GPL-2.0

//! What the core needs of its surroundings: locks, fallible memory and two hash functions.

use core::ops::{Deref, DerefMut};

use crate::Result;

/// The core's mutexes, for a lock checker.
///
/// Lock order: `Rationing`, `Reaper`, `Commit`, then inodes (by rising number, at most
/// [`MAX_LOCK_DEPTH`]) or `Handover`, then either `Queue`, or `Table`, or `Cache` and `Stock`.
/// `Errors` is taken alone. An inode's lock is only ever tried under `Table`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockClass {
    /// Admits one thread to the last of the free space.
    Rationing,
    /// Admits one thread to the orphans.
    Reaper,
    /// Admits one thread to the consistent view.
    Commit,
    /// Keeps a count of the free space from meeting a batch that adds to it.
    Handover,
    /// The queue of records.
    Queue,
    /// A shard of the table of inodes in memory.
    Table,
    /// A CPU's, or a growing file's, free space.
    Cache,
    /// A region's free space that no cache holds. Only one is locked at a time.
    Stock,
    /// The superblock's error record.
    Errors,
}

/// The most inodes that one operation locks: a rename that leaves a whiteout.
pub const MAX_LOCK_DEPTH: usize = 5;

/// A lock that may sleep.
pub trait Mutex<T>: Send + Sync {
    /// Holds the lock.
    type Guard<'a>: DerefMut<Target = T>
    where
        Self: 'a;

    /// Waits for the lock.
    fn lock(&self) -> Self::Guard<'_>;

    /// Takes the lock if it is free. Neither this nor the release sleeps.
    fn try_lock(&self) -> Option<Self::Guard<'_>>;
}

/// An inode's lock, which may sleep.
pub trait RwLock<T>: Send + Sync {
    /// Holds the lock shared.
    type Read<'a>: Deref<Target = T>
    where
        Self: 'a;
    /// Holds the lock exclusively.
    type Write<'a>: DerefMut<Target = T>
    where
        Self: 'a;

    /// Waits for shared access.
    fn read(&self) -> Self::Read<'_>;

    /// Takes shared access if that needs no wait. Neither this nor the release sleeps.
    fn try_read(&self) -> Option<Self::Read<'_>>;

    /// Waits for exclusive access. The caller already holds `depth` other inodes' locks.
    fn write(&self, depth: usize) -> Self::Write<'_>;
}

/// The kernel, or an ordinary process.
///
/// No allocation may call back into the file system, and dropping a value must not sleep.
pub trait Platform: Send + Sync + Sized + 'static {
    /// A shared pointer.
    type Arc<T: Send + Sync + 'static>: Deref<Target = T> + Clone + Send + Sync;
    /// An array on the heap, from a few bytes to a few MiB.
    type Slice<T: Send + Sync + 'static>: DerefMut<Target = [T]> + Send + Sync;
    /// See [`Mutex`].
    type Mutex<T: Send + 'static>: Mutex<T>;
    /// See [`RwLock`].
    type RwLock<T: Send + Sync + 'static>: RwLock<T>;

    /// Moves `value` to the heap.
    fn arc<T: Send + Sync + 'static>(value: T) -> Result<Self::Arc<T>>;

    /// Like [`arc`](Self::arc). Allocating first lets a platform build a large value in place.
    #[inline]
    fn arc_with<T: Send + Sync + 'static>(make: impl FnOnce() -> T) -> Result<Self::Arc<T>> {
        Self::arc(make())
    }

    /// Makes an array of `len` results of `make`, aligned as `T` asks.
    fn slice<T: Send + Sync + 'static>(
        len: usize,
        make: impl FnMut() -> Result<T>,
    ) -> Result<Self::Slice<T>>;

    /// Puts `value` under a lock.
    fn mutex<T: Send + 'static>(class: LockClass, value: T) -> Result<Self::Mutex<T>>;

    /// Puts an inode's state under a lock.
    fn rw_lock<T: Send + Sync + 'static>(value: T) -> Self::RwLock<T>;

    /// Pauses before an allocation that must succeed is tried again.
    fn wait_for_memory();

    /// Lets others run during a long loop. False if the caller is being killed.
    fn may_continue() -> bool;

    /// Continues a CRC32C from `seed`. Neither the seed nor the result is inverted.
    fn crc32c(seed: u32, bytes: &[u8]) -> u32;

    /// SipHash-2-4.
    fn siphash(key: [u64; 2], bytes: &[u8]) -> u64;

    /// One more than the highest CPU number.
    fn cpus(&self) -> usize;

    /// The current CPU's number. It only spreads load, so it may be out of date.
    fn cpu(&self) -> usize;

    /// Whether the caller may use the space that is kept for root.
    fn privileged(&self) -> bool;

    /// Asks the background thread to call [`Volume::persist_sealed`] and [`Volume::reap`] soon.
    /// It is called with locks held.
    ///
    /// [`Volume::persist_sealed`]: crate::Volume::persist_sealed
    /// [`Volume::reap`]: crate::Volume::reap
    fn wake_persister(&self);
}
