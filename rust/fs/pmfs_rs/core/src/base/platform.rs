// SPDX-License-Identifier: GPL-2.0

//! What the core needs of its surroundings: locks, fallible memory and two hash functions.

use core::ops::{Deref, DerefMut};

use super::error::Result;

/// The core's locks, for a lock checker.
///
/// They are listed in the lock order, which `docs/architecture.md` gives in full. Inodes' locks come
/// after `Reaper`, and are only ever tried under `Inodes`. Those from `Turn` on are
/// [brief](Platform::Brief). `Commit` is only tried under `Turn`, and `Share` is only ever tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockClass {
    /// Keeps a freeze, a remount, a growth and the work of the reaper apart.
    Background,
    /// Admits one write or resize to a file. See [`Platform::CALLER_LOCKS`].
    Writer,
    /// Admits one move of a directory to another parent. See [`Platform::CALLER_LOCKS`].
    Rename,
    /// Admits one thread to the raising of pages' counts of owners.
    Sharing,
    /// Admits one thread to the records of the table of quotas.
    Enrolment,
    /// Admits one thread to the last of the free space.
    Rationing,
    /// Admits one thread to the orphans.
    Reaper,
    /// The use and the limits of quotas. It comes after inodes' locks.
    Accounts,
    /// Admits one thread to the consistent view.
    Commit,
    /// A lane's part of a batch.
    Share,
    /// Keeps a count of the free space from meeting any chores.
    Counting,
    /// Admits one thread to the chores of a lane.
    Handover,
    /// A shard of the inodes in memory.
    Inodes,
    /// A CPU's, or a growing file's, free space.
    Cache,
    /// A region's free space that no cache holds. Only one is locked at a time.
    Stock,
    /// The copy of the superblock, and the record of errors.
    Superblock,
    /// The stores of a recovery that is kept in memory.
    Rehearsal,
    /// Keeps a caller on its CPU while it runs a light batch.
    Turn,
    /// A lane's notes and receipts. Only one is locked at a time.
    Notebook,
    /// The end of a borrower's call log.
    CallLog,
    /// Keeps the open batch open, and guards what the lanes of the queue have in common.
    Gate,
    /// A lane of the queue. Only one is locked at a time.
    Lane,
    /// A list of what batches have left to do.
    Chores,
    /// The pages that have taken the place of others, until a batch has stored them in their slots.
    Replacements,
    /// The error that stopped the volume.
    Failure,
}

/// How much of the work of committing a thread may do, so that no sync waits for one that is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// Batches, and the chores that they leave. No thread is more likely to run than another.
    All,
    /// Batches. It is the persister or the reaper, which can be counted on to run.
    Batches,
    /// Only light batches, under a brief lock. It leaves the rest to the persister, and waits.
    LightBatches,
}

/// The most inodes that one operation locks: a rename that leaves a whiteout.
pub const MAX_LOCK_DEPTH: usize = 5;

/// A lock for one holder at a time.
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
/// A [brief](Platform::Brief) lock on the heap.
pub type BriefLock<P, T> = <P as Platform>::Pinned<<P as Platform>::Brief<T>>;
pub(crate) type BriefGuard<'a, P, T> = <<P as Platform>::Brief<T> as Mutex<T>>::Guard<'a>;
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
    /// A lock that may sleep. It shares no cache line with another.
    type Mutex<T: Send + 'static>: Mutex<T> + 'static;
    /// A lock whose holder is not descheduled. So the holder does little, and does not sleep or
    /// allocate. It shares no cache line with another.
    type Brief<T: Send + 'static>: Mutex<T> + 'static;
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

    /// Moves `value` to the heap. A volume is built on the stack, so its large parts go there.
    fn pinned<T: Send + Sync + 'static>(value: T) -> Result<Self::Pinned<T>>;

    /// Puts `value` under a lock.
    fn mutex<T: Send + 'static>(class: LockClass, value: T) -> Result<Lock<Self, T>>;

    /// Puts `value` under a brief lock.
    fn brief<T: Send + 'static>(class: LockClass, value: T) -> Result<BriefLock<Self, T>>;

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

    /// Pauses before an allocation that must succeed is tried again, or a wait for room.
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

    /// Whether the caller may pass the limits of quotas.
    fn may_pass_quotas(&self) -> bool;

    /// The seconds since 1970, for grace times.
    fn clock(&self) -> u64;

    /// That of the calling thread. If the persister ceases to serve, those who wait for it are woken.
    fn duty(&self) -> Duty;

    /// Asks for [`Volume::persist`](crate::Volume::persist) soon. This does not sleep.
    fn wake_persister(&self);

    /// Asks for [`Volume::tend`](crate::Volume::tend) soon. This does not sleep.
    fn wake_reaper(&self);

    /// Whether each lane but the first has a thread for [`Volume::assist`](crate::Volume::assist).
    fn has_assistants(&self) -> bool;

    /// Asks for that soon. This does not sleep.
    fn wake_assistant(&self, lane: u8);

    /// Keeps the CPU until `is_done`, for no longer than a sleep and a wake-up would take a few
    /// times over. Tells whether it is done.
    fn spin_until(is_done: impl Fn() -> bool) -> bool;

    /// Sleeps until `is_done`, which it asks at once and after each
    /// [`wake_waiters`](Self::wake_waiters).
    fn wait_until(&self, is_done: impl Fn() -> bool);

    /// Tells those who wait that a thread of the volume has got further.
    fn wake_waiters(&self);
}
