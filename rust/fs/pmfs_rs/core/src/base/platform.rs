// SPDX-License-Identifier: GPL-2.0

//! What the core needs of its surroundings: locks, fallible memory and two hash functions.

use core::ops::{Deref, DerefMut};

use super::error::Result;

/// The core's mutexes, for a lock checker.
///
/// They are listed in the lock order, which `docs/architecture.md` gives in full. Inodes' locks come
/// after `Commit`, and are only ever tried under `Inodes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockClass {
    /// Keeps a freeze or a remount from meeting the work of the background.
    Background,
    /// Admits one write or resize to a file. See [`Platform::CALLER_LOCKS`].
    Writer,
    /// Admits one move of a directory to another parent. See [`Platform::CALLER_LOCKS`].
    Rename,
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
    /// A shard of the inodes in memory.
    Inodes,
    /// A CPU's, or a growing file's, free space.
    Cache,
    /// A region's free space that no cache holds. Only one is locked at a time.
    Stock,
    /// The copy of the superblock, and the record of errors.
    Superblock,
    /// The error that stopped the volume.
    Failure,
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

/// A mutex on the heap.
pub type Lock<P, T> = <P as Platform>::Pinned<<P as Platform>::Mutex<T>>;
/// An array of mutexes on the heap.
pub type Locks<P, T> = <P as Platform>::Pinned<[<P as Platform>::Mutex<T>]>;
pub(crate) type Guard<'a, P, T> = <<P as Platform>::Mutex<T> as Mutex<T>>::Guard<'a>;

/// The kernel, or an ordinary process.
///
/// No allocation may call back into the file system, and dropping a value must not sleep.
pub trait Platform: Send + Sync + Sized + 'static {
    /// Whether callers keep writes and resizes of one file apart, and rule out moving a directory
    /// below itself, as the VFS does. If not, the core takes locks of its own for that.
    const CALLER_LOCKS: bool;

    /// An array on the heap, from a few bytes to a few MiB.
    type Slice<T: Send + Sync + 'static>: DerefMut<Target = [T]> + Send + Sync;
    /// Memory on the heap that never moves.
    type Pinned<T: ?Sized + Send + Sync + 'static>: Deref<Target = T> + Send + Sync;
    /// See [`Mutex`]. It shares no cache line with another.
    type Mutex<T: Send + 'static>: Mutex<T> + 'static;
    /// A counted pointer to an inode in memory: `H`, and `T` under a lock.
    type Shared<H: Send + Sync + 'static, T: Send + Sync + 'static>: Deref<Target = H>
        + RwLock<T>
        + Clone
        + 'static;

    /// Makes an array of `len` results of `make`, aligned as `T` asks.
    fn slice<T: Send + Sync + 'static>(
        len: usize,
        make: impl FnMut() -> Result<T>,
    ) -> Result<Self::Slice<T>>;

    /// Puts `value` under a lock.
    fn mutex<T: Send + 'static>(class: LockClass, value: T) -> Result<Lock<Self, T>>;

    /// Puts each of `len` results of `make` under a lock, in one allocation.
    fn mutexes<T: Send + 'static>(
        class: LockClass,
        len: usize,
        make: impl FnMut() -> Result<T>,
    ) -> Result<Locks<Self, T>>;

    /// Makes an inode in memory. It is large, so the parts are made once there is room for them.
    fn shared<H: Send + Sync + 'static, T: Send + Sync + 'static>(
        header: impl FnOnce() -> H,
        value: impl FnOnce() -> T,
    ) -> Result<Self::Shared<H, T>>;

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

    /// Asks the persister to call [`Volume::work`](crate::Volume::work) soon. It is called with
    /// locks held.
    fn wake_persister(&self);
}
