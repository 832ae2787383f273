// SPDX-License-Identifier: GPL-2.0

//! One borrowed coffer, and the start and the end of each call on it.

use std::ops::Deref;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use pmfs_core::coffer::loan::{self as abi, Reason, Terms};
use pmfs_core::coffer::{self, Boundary, Owner};
use pmfs_core::{Handle, Ino, Time};
use rustix::fs::{statx, AtFlags, StatxFlags};
use rustix::io::Errno;
use rustix::process::{getpid, getuid, Pid};
use rustix::rand::{getrandom, GetRandomFlags};
use rustix_futex_sync::RwLock;

use crate::descriptors::Slots;
use crate::directories::Directories;
use crate::entrance::Guesses;
use crate::system::{Lent, Progress, Served, Stop, System};
use crate::vault::{Caller, Vault};

pub(crate) type Volume<S> = pmfs_core::Volume<Vault<<S as System>::Lent>, Caller<S>>;

/// Files share so many locks for what `i_rwsem` does in the kernel.
const STRIPES: usize = abi::MOST_APPENDS;
/// `STATX_MNT_ID_UNIQUE`, which rustix lacks.
const MOUNT_ID_UNIQUE: StatxFlags = StatxFlags::from_bits_retain(0x4000);

pub(crate) struct Loan<S: System> {
    pub(crate) volume: Volume<S>,
    pub(crate) terms: Terms,
    pub(crate) boundary: Boundary,
    pub(crate) root: Handle<Caller<S>>,
    /// That of the terms, as `st_dev` has it.
    pub(crate) device: u64,
    /// The mount's id, and its unique one.
    pub(crate) mount_ids: [u64; 2],
    pub(crate) known_attributes: u64,
    pub(crate) process: Pid,
    /// Whether the real user is the owner too, as `access` needs.
    pub(crate) is_really_owner: bool,
    pub(crate) slots: Slots<S>,
    pub(crate) directories: Directories<S>,
    pub(crate) guesses: Guesses,
    stripes: [RwLock<()>; STRIPES],
    /// Whether a `stat` may have shown the [last time](abi::FLOOR).
    pub(crate) was_queried: AtomicBool,
}

/// Which of those locks a file has.
#[derive(Clone, Copy)]
pub(crate) struct Stripe(usize);

impl Stripe {
    #[inline(always)]
    pub(crate) fn of(ino: Ino) -> Self {
        Self(ino.0 as usize % STRIPES)
    }
}

/// A handle that is released when it is dropped, within its call.
pub(crate) struct Open<'a, S: System>(&'a Volume<S>, Option<Handle<Caller<S>>>);

impl<S: System> Open<'_, S> {
    pub(crate) fn keep(mut self) -> Handle<Caller<S>> {
        self.1.take().expect("only this takes it")
    }
}

impl<S: System> Deref for Open<'_, S> {
    type Target = Handle<Caller<S>>;

    #[inline]
    fn deref(&self) -> &Handle<Caller<S>> {
        self.1.as_ref().expect("it is kept only by value")
    }
}

impl<S: System> Drop for Open<'_, S> {
    #[inline]
    fn drop(&mut self) {
        self.1.as_ref().inspect(|handle| self.0.release(handle));
    }
}

/// How a call has ended.
pub(crate) enum Ending<T> {
    Whole(Served<T>),
    /// The loan has ended meanwhile, so the result means nothing. The kernel has that much of the call.
    Cut(Progress),
    /// It had ended before.
    Late,
}

impl<S: System> Loan<S> {
    /// Borrows the coffer that `file` lies in.
    pub(crate) fn begin(file: BorrowedFd<'_>) -> Result<Self, Errno> {
        let ask = |what| statx(file, c"", AtFlags::EMPTY_PATH, what);
        let (found, mut secret) = ([ask(StatxFlags::MNT_ID)?, ask(MOUNT_ID_UNIQUE)?], [0; 8]);
        getrandom(&mut secret, GetRandomFlags::INSECURE)?;
        let (lent, terms) = S::borrow(file)?;
        let vault = Vault::new(lent);
        // On failure it stays busy, and so the kernel trusts none of its latest view.
        vault.word(abi::BUSY).fetch_add(1, SeqCst);
        let word = |index: u64| vault.word(abi::LOG_AT + 8 * index as usize).load(Relaxed);
        let kernels: Vec<_> = (0..terms.held)
            .map(|at| (Ino(word(2 * at)), word(2 * at + 1) as u32))
            .collect();
        let config = coffer::config(u64::from_ne_bytes(secret), true);
        let volume = coffer::mount(vault, Caller::new(), config).map_err(|_| Errno::UCLEAN)?;
        // These handles are never released. The kernel will deal with the inodes once it has them back.
        for (ino, generation) in kernels {
            drop(volume.reopen(ino, generation));
        }
        let root = volume
            .set_read_only(false)
            .and_then(|()| volume.root())
            .map_err(|_| Errno::UCLEAN)?;
        volume.media().word(abi::BUSY).fetch_sub(1, SeqCst);
        let [uid, gid, project] = terms.owner;
        Ok(Self {
            volume,
            terms,
            boundary: Boundary {
                number: terms.number,
                owner: Owner { uid, gid, project },
            },
            root,
            device: rustix::fs::makedev(terms.device[0], terms.device[1]),
            mount_ids: found.map(|it| it.stx_mnt_id),
            known_attributes: found[0].stx_attributes_mask.bits(),
            process: getpid(),
            is_really_owner: getuid().as_raw() == uid,
            slots: Slots::default(),
            directories: Directories::default(),
            guesses: Guesses::default(),
            stripes: [const { RwLock::new(()) }; STRIPES],
            was_queried: AtomicBool::new(true),
        })
    }

    #[inline(always)]
    pub(crate) fn lent(&self) -> &S::Lent {
        &self.volume.media().lent
    }

    #[inline(always)]
    pub(crate) fn word(&self, at: usize) -> &AtomicU64 {
        self.volume.media().word(at)
    }

    #[inline(always)]
    pub(crate) fn opened(&self, handle: Handle<Caller<S>>) -> Open<'_, S> {
        Open(&self.volume, Some(handle))
    }

    #[inline(always)]
    pub(crate) fn stripe(&self, Stripe(number): Stripe) -> &RwLock<()> {
        &self.stripes[number]
    }

    #[inline(always)]
    pub(crate) fn is_live(&self) -> bool {
        self.word(abi::STATE).load(SeqCst) == abi::LENT
    }

    /// Runs `work` as one call, for which a recall waits a little. The core must not be used otherwise.
    #[inline(always)]
    pub(crate) fn call<T>(&self, work: impl FnOnce() -> Served<T>) -> Ending<T> {
        let busy = self.word(abi::BUSY);
        busy.fetch_add(1, SeqCst);
        if !self.is_live() {
            busy.fetch_sub(1, SeqCst);
            return Ending::Late;
        }
        S::Lent::with_progress(Progress::reset);
        let outcome = work();
        let is_sound =
            !matches!(outcome, Err(Stop::Damage)) && self.volume.check_changeable().is_ok();
        if !is_sound || self.word(abi::STATE).load(SeqCst) == abi::TAKEN_BACK {
            return Ending::Cut(self.abandon());
        }
        let reason = match outcome {
            Err(Stop::Left(reason)) => reason,
            _ => Reason::OtherCall,
        };
        self.word(abi::REASON).store(reason as u64, Relaxed);
        if self.volume.platform().is_woken.load(Relaxed)
            || self.word(abi::COMMIT_WANTED).load(Relaxed) != 0
        {
            self.catch_up();
        }
        busy.fetch_sub(1, SeqCst);
        Ending::Whole(outcome)
    }

    /// Counts a call of the program's.
    #[inline(always)]
    pub(crate) fn count_served(&self) {
        self.word(abi::SERVED).fetch_add(1, Relaxed);
    }

    /// Ends the loan from within a call. No call can be trusted from here on.
    #[cold]
    fn abandon(&self) -> Progress {
        self.word(abi::SPOILT).store(1, SeqCst);
        self.volume.shut_down();
        self.word(abi::BUSY).fetch_sub(1, SeqCst);
        self.lent().give_back(Reason::Error);
        S::Lent::with_progress(Progress::clone)
    }

    /// Does what a persister and a reaper would.
    #[inline(never)]
    fn catch_up(&self) {
        let is_due = self.word(abi::COMMIT_WANTED).swap(0, Relaxed) != 0;
        self.volume.platform().is_woken.store(false, Relaxed);
        // The next call finds that out, and the kernel runs what is in the log.
        self.volume.work(is_due, |_| _ = self.volume.shut_down());
        if self.volume.check_changeable().is_err() {
            self.word(abi::SPOILT).store(1, SeqCst);
        }
    }

    /// See [`Bearings::floor`](abi::Bearings::floor).
    #[inline(always)]
    pub(crate) fn floor(&self) -> i64 {
        self.word(abi::FLOOR).load(Relaxed) as i64
    }

    /// Keeps its times from lagging behind those that the kernel has given out.
    #[inline]
    pub(crate) fn raise_floor(&self, floor: i64) {
        self.word(abi::FLOOR).fetch_max(floor as u64, Relaxed);
    }

    /// Commits every call so far, so that a sync need not recall it.
    pub(crate) fn commit(&self) -> Ending<()> {
        self.call(|| Ok(self.volume.sync()?))
    }

    /// The time for a change. Like the kernel's it is coarse, but differs from any that a `stat` has shown.
    #[inline]
    pub(crate) fn stamp(&self) -> Time {
        let (coarse, floor) = (S::coarse_time(), self.floor());
        let now = coarse.as_nanos();
        // The clock has moved on, or has been set back.
        if !(0..Time::SECOND).contains(&floor.saturating_sub(now)) {
            self.word(abi::FLOOR).store(now as u64, Relaxed);
            return coarse;
        }
        let is_seen = self.was_queried.load(Relaxed) && self.was_queried.swap(false, Relaxed);
        let now = match is_seen {
            true => self.word(abi::FLOOR).fetch_add(1, Relaxed) as i64 + 1,
            false if floor == now => return coarse,
            false => floor,
        };
        Time::from_nanos(now)
    }
}
