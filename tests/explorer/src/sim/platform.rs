// SPDX-License-Identifier: GPL-2.0

//! The platform of the simulation: locks that the scheduler sees, and memory that can run out.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::OnceLock;

use pmfs_core::host::{Process, Watch};
use pmfs_core::platform::LockClass;
use pmfs_core::{Error, Result};

use super::cpu;

thread_local! {
    static ALLOCATIONS_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
    static LEAVES: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, and each batch that it waits for on another CPU. The persister may run one before the caller does, so
/// its fences must hide none that the caller has left out.
pub fn with_batches_elsewhere<T>(work: impl FnOnce() -> T) -> T {
    let before = LEAVES.replace(true);
    let result = work();
    LEAVES.set(before);
    result
}

/// Makes one allocation fail, after `allowed` more. `None` cancels that.
///
/// Returns whether an earlier request was still waiting for its allocation.
pub fn fail_allocation(allowed: Option<usize>) -> bool {
    ALLOCATIONS_LEFT.replace(allowed).is_some()
}

/// A thread waits for a lock by giving way to the others.
pub struct Yielding(Option<LockClass>);

/// The CPU to go back to after a batch.
#[derive(Default)]
pub struct Away(Option<u32>);

impl Drop for Away {
    fn drop(&mut self) {
        self.0.into_iter().for_each(cpu::move_to);
    }
}

impl Watch for Yielding {
    type Held = Away;

    fn new(class: Option<LockClass>) -> Self {
        Self(class)
    }

    fn after_attempt(&self) -> Away {
        let home = (self.0 == Some(LockClass::Commit) && LEAVES.get()).then(cpu::current);
        Away(home.inspect(|home| cpu::move_to(home ^ BATCHES)))
    }

    fn take<G>(&self, attempt: impl Fn() -> Option<G>, _wait: impl FnOnce() -> G) -> (G, Away) {
        loop {
            cpu::preempt();
            match attempt() {
                Some(guard) => return (guard, self.after_attempt()),
                None => assert!(cpu::give_way(), "a thread waits for its own lock"),
            }
        }
    }

    fn before_attempt(&self) {
        cpu::preempt();
    }
}

/// The CPU of the first lane's assistant, if it had one. No call runs there or just after.
const ASSISTANTS: u32 = 1 << 30;

/// The bit in which the CPU of a batch differs from that of its caller.
const BATCHES: u32 = 1 << 29;

type Assistant = Box<dyn Fn(u8) + Send + Sync>;

/// A machine on which everything is repeatable.
pub struct Machine {
    cpus: usize,
    woken: AtomicBool,
    assistant: OnceLock<Assistant>,
    /// A bit for each lane whose assistant has been called.
    called: AtomicU32,
}

impl Machine {
    /// One whose allocator has `cpus` caches.
    pub fn new(cpus: usize) -> Self {
        Self {
            cpus,
            woken: AtomicBool::new(false),
            assistant: OnceLock::new(),
            called: AtomicU32::new(0),
        }
    }

    /// Gives the lanes an assistant. It runs as soon as it is called, or while threads take turns, in
    /// [`answer_calls`](Self::answer_calls).
    pub fn hire(&self, assistant: Assistant) {
        self.assistant.get_or_init(|| assistant);
    }

    /// Runs each assistant that has been called, on a CPU of its own.
    pub fn answer_calls(&self) {
        let called = self.called.swap(0, Ordering::Relaxed);
        for lane in (0..u32::BITS).filter(|lane| (called >> lane) & 1 != 0) {
            let assist =
                |assistant: &&Assistant| cpu::on(ASSISTANTS + lane, || assistant(lane as u8));
            self.assistant.get().inspect(assist);
        }
    }

    /// Whether the core has asked for the persister since the last call.
    pub fn take_wakeup(&self) -> bool {
        self.woken.swap(false, Ordering::Relaxed)
    }
}

impl Process for Machine {
    type Watch = Yielding;

    fn before_allocation() -> Result {
        let left = ALLOCATIONS_LEFT.get();
        ALLOCATIONS_LEFT.set(left.and_then(|left| left.checked_sub(1)));
        match left {
            Some(0) => Err(Error::NoMemory),
            _ => Ok(()),
        }
    }

    fn pause() {
        cpu::give_way();
    }

    fn cpu_count(&self) -> usize {
        self.cpus
    }

    fn current_cpu(&self) -> usize {
        cpu::current() as usize % self.cpus
    }

    fn wake(&self) {
        self.woken.store(true, Ordering::Relaxed);
    }

    fn is_assisted(&self) -> bool {
        self.assistant.get().is_some()
    }

    fn call_assistant(&self, lane: u8) {
        self.called.fetch_or(1 << lane, Ordering::Relaxed);
        if !cpu::is_scheduled() {
            self.answer_calls();
        }
    }
}
