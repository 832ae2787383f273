// SPDX-License-Identifier: GPL-2.0

//! The thread that looks after a stacked device, which reports neither moves nor removals.

use crate::fs::callbacks::removal::{self, each_mapped_file};
use crate::fs::objects::file_system::{FileSystem, SuperBlock};
use crate::thread::{Thread, Work};
use crate::{bindings, dax::Dax, prelude::*};
use core::{marker::PhantomData, sync::atomic::Ordering};
use kernel::time::{Instant, Monotonic};

/// How often the device is asked about.
const WATCH_MILLIS: u32 = 1000;
/// A large striped device has millions of runs. After asking about each, the thread asks only about
/// the ends of the legs for this many times as long.
const REST_FACTOR: i64 = 200;
/// How soon work that could not be done yet is tried again.
const RETRY_MILLIS: u32 = 20;

/// # Invariants
///
/// `sb` is a [`SuperBlock<T>`], and `put_super` stops this thread first.
pub(super) struct Watcher<T> {
    sb: *mut bindings::super_block,
    last_look: Instant<Monotonic>,
    /// When the last look at every run began, and its nanoseconds.
    last_thorough_look: (Instant<Monotonic>, i64),
    is_being_removed: bool,
    has_shut_down: bool,
    /// The moves of the device that every file has followed.
    moves: u32,
    _type: PhantomData<fn(T)>,
}

// SAFETY: A superblock belongs to no task.
unsafe impl<T> Send for Watcher<T> {}

impl<T: FileSystem> Watcher<T> {
    /// Starts the thread, if the device needs one.
    ///
    /// # Safety
    ///
    /// The result is dropped while `sb` is still a [`SuperBlock<T>`].
    pub(super) unsafe fn start(sb: &SuperBlock<T>) -> Result<Option<Thread<Self>>> {
        let dax = &sb.info().dax;
        // INVARIANT: By the contract.
        let watcher = Self {
            sb: sb.raw(),
            last_look: Instant::now(),
            last_thorough_look: (Instant::now(), 0),
            is_being_removed: false,
            has_shut_down: false,
            moves: 0,
            _type: PhantomData,
        };
        let spawn = || Thread::spawn(fmt!("dax_watch"), None, dax.watcher.clone(), watcher);
        dax.is_stacked().then(spawn).transpose()
    }

    fn look(&mut self, dax: &Dax) {
        let (now, (then, took)) = (Instant::now(), self.last_thorough_look);
        self.last_look = now;
        if then.elapsed().as_nanos() >= took.saturating_mul(REST_FACTOR) {
            self.is_being_removed = dax.look_below();
            self.last_thorough_look = (now, now.elapsed().as_nanos());
        } else {
            dax.look_for_a_move(false);
            self.is_being_removed = dax.is_being_removed();
        }
    }

    /// Shuts down or unmaps files, if that is due and the mount is not busy with something else.
    fn act(&mut self, sb: &SuperBlock<T>) {
        let (raw, dax) = (sb.raw(), &sb.info().dax);
        // SAFETY: The superblock is valid, and all that needs `s_umount` runs under it. An unmount
        // holds that while it waits for this thread, so it is only tried.
        unsafe {
            if bindings::down_read_trylock(&raw mut (*raw).s_umount) == 0 {
                return;
            }
            let moves = dax.moves();
            if !sb.has_flag(bindings::KEXT_SB_BORN) || !sb.has_flag(bindings::KEXT_SB_ACTIVE) {
                // It is being mounted or unmounted.
            } else if self.is_being_removed || dax.is_gone() {
                // Memory that is being removed is still ours.
                if !dax.is_gone() {
                    bindings::sync_filesystem(raw);
                }
                removal::shutdown::<T>(raw);
                self.has_shut_down = true;
            } else if follow_move(sb) {
                dax.unpin_old_memory(moves);
                self.moves = moves;
            }
            bindings::up_read(&raw mut (*raw).s_umount);
        }
    }
}

impl<T: FileSystem> Work for Watcher<T> {
    fn run(&mut self) -> u32 {
        // SAFETY: By the invariants.
        let sb = unsafe { SuperBlock::<T>::from_raw(self.sb) };
        let dax = &sb.info().dax;
        if self.has_shut_down {
            return WATCH_MILLIS;
        }
        let waited = u32::try_from(self.last_look.elapsed().as_millis()).unwrap_or(u32::MAX);
        if waited >= WATCH_MILLIS && !dax.is_gone() {
            self.look(dax);
        }
        if self.is_being_removed || dax.is_gone() || self.moves != dax.moves() {
            self.act(sb);
            return RETRY_MILLIS;
        }
        if dax.is_taking_stores() {
            return RETRY_MILLIS;
        }
        dax.confirm_stores();
        WATCH_MILLIS.checked_sub(waited).unwrap_or(WATCH_MILLIS)
    }
}

/// Unmaps the memory that the device has left, and tells whether no file has an entry for it any more.
///
/// # Safety
///
/// The caller holds `s_umount`.
pub(super) unsafe fn follow_move<T: FileSystem>(sb: &SuperBlock<T>) -> bool {
    let removal = &sb.info().removal;
    let first_mappings = || removal.first_mappings.load(Ordering::SeqCst);
    let (before, mapped) = (first_mappings(), removal.all_mapped_inodes());
    let mut followed = 0usize;
    // SAFETY: By the contract.
    unsafe {
        each_mapped_file(sb, |inode| {
            followed = followed.wrapping_add(inode.follow_move().is_ok().into())
        })
    };
    // An inode that is being evicted is counted but not visited, and no newer one may stand in for it.
    followed >= mapped.saturating_add(first_mappings().wrapping_sub(before))
}
