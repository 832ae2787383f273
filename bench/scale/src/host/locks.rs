// SPDX-License-Identifier: GPL-2.0

//! The host's platform, with locks that know which workers take them.
//!
//! A lock that two workers take in one turn counts as shared whether or not one had to wait, so
//! the result does not depend on how the threads were scheduled.

use super::lines::{is_traced, InQueue};
use pmfs_core::host::Host;
use pmfs_core::platform::{LockClass, Mutex, RwLock};
use pmfs_core::{Platform, Result};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{self, Arc};

/// For each class of lock: how often one was taken, and how often that one was shared.
pub type Takings = BTreeMap<String, [u64; 2]>;

thread_local! {
    /// A bit that is this thread's own, or 0 if the thread is not watched.
    pub static WORKER: Cell<u8> = const { Cell::new(0) };
    pub static TAKINGS: RefCell<Takings> = const { RefCell::new(Takings::new()) };
}

static TURN: AtomicU16 = AtomicU16::new(0);

/// Empties every [`Users`]. Space that a batch has freed may go to another worker, with its locks
/// and its lines, and is not shared for that.
pub fn next_turn() {
    TURN.fetch_add(1 << u8::BITS, Relaxed);
}

/// A set of workers in the low byte, and the turn that it belongs to in the high one.
#[derive(Default)]
pub struct Users(AtomicU16);

impl Users {
    fn current(word: u16) -> u16 {
        let turn = TURN.load(Relaxed);
        if word & !0xff == turn {
            word
        } else {
            turn
        }
    }

    /// Does it hold a worker other than this thread?
    pub fn others(&self) -> bool {
        Self::current(self.0.load(Relaxed)) as u8 & !WORKER.get() != 0
    }

    /// Adds this thread, and returns [`others`](Self::others).
    pub fn join(&self) -> bool {
        let joined = |word| Some(Self::current(word) | u16::from(WORKER.get()));
        _ = self.0.fetch_update(Relaxed, Relaxed, joined);
        self.others()
    }
}

pub struct Watched<L> {
    /// None for an inode's lock.
    class: Option<LockClass>,
    users: Users,
    lock: L,
}

impl<L> Watched<L> {
    fn new(class: Option<LockClass>, lock: L) -> Self {
        let users = Users::default();
        Self { class, users, lock }
    }

    fn noted(&self) -> &L {
        if WORKER.get() != 0 && !is_traced() {
            let class = self
                .class
                .map_or("Inode".into(), |class| format!("{class:?}"));
            TAKINGS.with_borrow_mut(|takings| {
                let [all, shared] = takings.entry(class).or_default();
                *all += 1;
                *shared += u64::from(self.users.join());
            });
        }
        &self.lock
    }
}

/// A lock's guard, and for the queue's lock the mark that outlasts it.
pub struct Held<G>(G, #[expect(dead_code)] Option<InQueue>);

impl<G: Deref> Deref for Held<G> {
    type Target = G::Target;

    fn deref(&self) -> &G::Target {
        &self.0
    }
}

impl<G: DerefMut> DerefMut for Held<G> {
    fn deref_mut(&mut self) -> &mut G::Target {
        &mut self.0
    }
}

impl<T, L: Mutex<T>> Mutex<T> for Watched<L> {
    type Guard<'a>
        = Held<L::Guard<'a>>
    where
        Self: 'a;

    fn lock(&self) -> Self::Guard<'_> {
        let mark = InQueue::when(|| self.class == Some(LockClass::Queue));
        Held(self.noted().lock(), mark)
    }

    fn try_lock(&self) -> Option<Self::Guard<'_>> {
        Some(Held(self.noted().try_lock()?, None))
    }
}

impl<T, L: RwLock<T>> RwLock<T> for Watched<L> {
    type Read<'a>
        = L::Read<'a>
    where
        Self: 'a;
    type Write<'a>
        = L::Write<'a>
    where
        Self: 'a;

    fn read(&self) -> Self::Read<'_> {
        self.noted().read()
    }

    fn try_read(&self) -> Option<Self::Read<'_>> {
        self.noted().try_read()
    }

    fn write(&self, depth: usize) -> Self::Write<'_> {
        self.noted().write(depth)
    }
}

/// A machine with a CPU for each worker.
pub struct Watcher;

impl Platform for Watcher {
    type Arc<T: Send + Sync + 'static> = Arc<T>;
    type Slice<T: Send + Sync + 'static> = Vec<T>;
    type Mutex<T: Send + 'static> = Watched<sync::Mutex<T>>;
    type RwLock<T: Send + Sync + 'static> = Watched<sync::RwLock<T>>;

    fn arc<T: Send + Sync + 'static>(value: T) -> Result<Arc<T>> {
        Host::arc(value)
    }

    fn slice<T: Send + Sync + 'static>(
        len: usize,
        make: impl FnMut() -> Result<T>,
    ) -> Result<Vec<T>> {
        Host::slice(len, make)
    }

    fn mutex<T: Send + 'static>(class: LockClass, value: T) -> Result<Self::Mutex<T>> {
        Ok(Watched::new(Some(class), value.into()))
    }

    fn rw_lock<T: Send + Sync + 'static>(value: T) -> Self::RwLock<T> {
        Watched::new(None, value.into())
    }

    fn wait_for_memory() {
        Host::wait_for_memory();
    }

    fn may_continue() -> bool {
        true
    }

    fn crc32c(seed: u32, bytes: &[u8]) -> u32 {
        Host::crc32c(seed, bytes)
    }

    fn siphash(key: [u64; 2], bytes: &[u8]) -> u64 {
        Host::siphash(key, bytes)
    }

    fn cpus(&self) -> usize {
        u8::BITS as usize + 1
    }

    fn cpu(&self) -> usize {
        WORKER.get().trailing_zeros() as usize
    }

    fn privileged(&self) -> bool {
        true
    }

    fn wake_persister(&self) {}
}
