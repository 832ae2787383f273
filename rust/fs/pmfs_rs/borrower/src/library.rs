// SPDX-License-Identifier: GPL-2.0

//! The coffers that a process has borrowed, and when it tries for another.
//!
//! A loan and its recall cost as much as some hundred calls. So a process first makes about as many in the
//! kernel, and twice as many after each loan that did not pay.

use std::ffi::CString;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::Arc;

use pmfs_core::coffer::loan::{self as abi, Reason};
use rustix::fs::{fstatfs, OFlags};
use rustix::io::Errno;
use rustix::process::getpid;
use rustix::thread::{nanosleep, Timespec};
use rustix_futex_sync::{Mutex, RwLock};

use crate::descriptors::Table;
use crate::entrance::{Aim, ROOT};
use crate::loan::{Ending, Loan};
use crate::paths::Path;
use crate::system::{Lent as _, Own, System};

/// The calls that are left to the kernel before a loan, at least and at most.
const LEAST_PATIENCE: i64 = 128;
const MOST_PATIENCE: i64 = 16384;
/// Those after a look at something that lies in no coffer.
const AFTER_A_MISS: i64 = 64;
/// The calls for which a loan has paid.
const PAYING_CALLS: u64 = 512;

/// How long a try waits for more threads to leave the kernel, and how often.
const NAP: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 500_000,
};
const MOST_NAPS: u32 = 40;
const MOST_LOANS: usize = 8;
const MOST_ANCHORS: usize = 16;

/// How soon a process borrows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Once that is likely to pay.
    Thrifty,
    /// At each chance.
    Eager,
}

/// A start of paths that has led to a coffer's directory, which has this device and number.
pub(crate) struct Anchor {
    pub(crate) prefix: CString,
    coffer: ([u32; 2], u64),
}

impl Anchor {
    #[inline]
    pub(crate) fn leads_to<S: System>(&self, loan: &Loan<S>) -> bool {
        self.coffer == (loan.terms.device, loan.terms.dir)
    }
}

/// It is replaced whole, so that no call holds a lock over it.
pub(crate) struct Known<S: System> {
    pub(crate) loans: Vec<Arc<Loan<S>>>,
    pub(crate) anchors: Vec<Arc<Anchor>>,
}

/// The state of one process.
pub struct Library<S: System> {
    known: RwLock<Arc<Known<S>>>,
    pub(crate) table: Table<S>,
    /// How many loans there have been.
    pub(crate) serial: AtomicU64,
    pace: Pace,
    /// The calls to go before the next try, and before that after the next loan.
    countdown: AtomicI64,
    patience: AtomicI64,
    /// The threads that make a try or wait for one, and whether they may have spoilt the last.
    trying: AtomicUsize,
    needs_calm: AtomicBool,
    /// Held for a try. It has the last path that found no anchor during a loan, and so may have ended that.
    stray: Mutex<Vec<u8>>,
}

impl<S: System> Library<S> {
    /// One that has borrowed nothing.
    pub fn new(pace: Pace) -> Self {
        Self {
            known: RwLock::new(Arc::new(Known {
                loans: Vec::new(),
                anchors: Vec::new(),
            })),
            table: Table::default(),
            serial: AtomicU64::new(0),
            pace,
            countdown: AtomicI64::new(LEAST_PATIENCE),
            patience: AtomicI64::new(LEAST_PATIENCE),
            trying: AtomicUsize::new(0),
            needs_calm: AtomicBool::new(false),
            stray: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn known(&self) -> Arc<Known<S>> {
        self.known.read().clone()
    }

    fn revise(&self, change: impl FnOnce(&mut Known<S>)) {
        let mut known = self.known.write();
        let mut next = Known {
            loans: known.loans.clone(),
            anchors: known.anchors.clone(),
        };
        change(&mut next);
        *known = Arc::new(next);
    }

    fn wait_longer(&self) {
        let patience = (2 * self.patience.load(Relaxed)).min(MOST_PATIENCE);
        self.patience.store(patience, Relaxed);
        self.countdown.store(patience, Relaxed);
    }

    /// Forgets a loan that has ended, or is of no more use.
    #[cold]
    pub(crate) fn retire(&self, loan: &Loan<S>) {
        // The child of a `vfork` would close only its own copy of the descriptor.
        if getpid() != loan.process {
            return;
        }
        let mut was_known = false;
        self.revise(|known| {
            let before = known.loans.len();
            known.loans.retain(|other| !std::ptr::eq(&**other, loan));
            was_known = known.loans.len() != before;
        });
        if was_known {
            loan.lent().give_back(Reason::Permission);
            loan.slots.clear();
            self.needs_calm.store(true, Relaxed);
            if loan.word(abi::SERVED).load(Relaxed) >= PAYING_CALLS {
                self.patience.store(LEAST_PATIENCE / 2, Relaxed);
            }
            self.wait_longer();
        }
    }

    /// Ends every loan, before something that the calls could not notice.
    pub fn give_all_back(&self) {
        for loan in &self.known().loans {
            loan.lent().give_back(Reason::OtherCall);
            self.retire(loan);
        }
    }

    /// Comes before a sync of a whole file system.
    pub fn commit_all(&self) {
        for loan in &self.known().loans {
            if !matches!(loan.commit(), Ending::Whole(_)) {
                self.retire(loan);
            }
        }
    }

    /// Counts a call that no loan can serve, and makes an `attempt` at one if it is time. Tells whether there may
    /// be a new one.
    #[inline]
    pub(crate) fn try_for_loan(&self, attempt: impl FnOnce() -> bool) -> bool {
        let is_due = self.pace == Pace::Eager || self.countdown.fetch_sub(1, Relaxed) <= 0;
        if self.trying.load(Relaxed) != 0 {
            self.wait_for_try();
            return true;
        }
        is_due && {
            self.countdown.store(AFTER_A_MISS, Relaxed);
            attempt()
        }
    }

    #[cold]
    fn wait_for_try(&self) {
        self.trying.fetch_add(1, Relaxed);
        drop(self.stray.lock());
        self.trying.fetch_sub(1, Relaxed);
    }

    /// Makes an `attempt` at a loan, unless another thread is at one. Other threads wait meanwhile, since a call that
    /// they made in the kernel would end it. So it first fails with `ENOTDIR` if `file` lies on another file system,
    /// which may take for ever to say so.
    #[cold]
    pub(crate) fn in_turn(
        &self,
        file: BorrowedFd<'_>,
        attempt: impl FnOnce(&[u8]) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        if fstatfs(file)?.f_type != pmfs_core::F_TYPE.into() {
            return Err(Errno::NOTDIR);
        }
        let is_first = self.trying.fetch_add(1, Relaxed) == 0;
        let stray = self.stray.lock();
        if is_first && self.needs_calm.swap(false, Relaxed) && S::has_threads() {
            // Those that are in the kernel come here next.
            let (mut seen, mut naps) = (0, 0..MOST_NAPS);
            while std::mem::replace(&mut seen, self.trying.load(Relaxed)) != seen
                && naps.next().is_some()
            {
                _ = nanosleep(&NAP);
            }
        }
        let outcome = if is_first { attempt(&stray) } else { Ok(()) };
        self.trying.fetch_sub(1, Relaxed);
        outcome
    }

    pub(crate) fn note_stray(&self, path: &[u8]) {
        if let Some(mut stray) = self.stray.try_lock() {
            stray.clear();
            stray.extend(path);
        }
    }

    /// Borrows the coffer that `file` lies in, [in its turn](Self::in_turn). Fails with `ENOTDIR` if there is none.
    #[cold]
    pub(crate) fn borrow(&self, file: BorrowedFd<'_>, stray: &[u8]) -> Result<Arc<Loan<S>>, Errno> {
        self.known()
            .loans
            .iter()
            .filter(|loan| !loan.is_live())
            .for_each(|loan| self.retire(loan));
        let loan = match self.known().loans.len() < MOST_LOANS {
            true => Loan::begin(file),
            false => Err(Errno::MFILE),
        };
        let loan = Arc::new(loan.inspect_err(|&error| {
            self.needs_calm.store(error == Errno::AGAIN, Relaxed);
            if error != Errno::NOTDIR {
                self.wait_longer();
            }
        })?);
        self.revise(|known| known.loans.push(loan.clone()));
        self.serial.fetch_add(1, Relaxed);
        self.learn_anchor(
            &loan,
            Path {
                from: rustix::fs::CWD,
                bytes: stray,
            },
            Aim::Glance,
        );
        Ok(loan)
    }

    /// Tries for the coffer that the directory of `path` lies in, and tells whether it has got it.
    #[cold]
    pub(crate) fn borrow_for(&self, path: Path<'_>) -> bool {
        // A look into a coffer would recall it.
        if self
            .known()
            .loans
            .iter()
            .any(|loan| loan.is_live() && self.learn_anchor(loan, path, Aim::Look))
        {
            return true;
        }
        let trimmed = path.bytes.strip_suffix(b"/").unwrap_or(path.bytes);
        let dir = trimmed
            .iter()
            .rposition(|&byte| byte == b'/')
            .map_or(&b"."[..], |end| &trimmed[..=end]);
        let open = Own::<S>::open_directory;
        // Nothing on another file system is opened for real.
        let Ok(dir) = open(path.from, dir, OFlags::PATH) else {
            return false;
        };
        let attempt = |stray: &[u8]| {
            let loan = self.borrow(open(dir.as_fd(), b".", OFlags::RDONLY)?.as_fd(), stray)?;
            self.learn_anchor(&loan, path, Aim::Look);
            Ok(())
        };
        self.in_turn(dir.as_fd(), attempt).is_ok()
    }

    /// Looks for the shortest start of `path` that leads into the coffer, and tells whether that is news.
    fn learn_anchor(&self, loan: &Loan<S>, path: Path<'_>, aim: Aim) -> bool {
        let is_relative = !path.bytes.starts_with(b"/");
        if path.bytes.is_empty()
            || is_relative && loan.enters_at(path.from, None, b"", aim).is_some()
        {
            return false;
        }
        let is_end = |&end: &usize| {
            path.bytes.get(end).is_none_or(|&next| next == b'/') || end == 1 && !is_relative
        };
        let found = (1..=path.bytes.len()).filter(is_end).find_map(|end| {
            let prefix = CString::new(&path.bytes[..end]).ok()?;
            Some((
                loan.enters_at(path.from, Some(&prefix), &path.bytes[end..], aim)?,
                prefix,
            ))
        });
        let Some((ROOT, prefix)) = found else {
            return false;
        };
        let mut is_news = false;
        self.revise(|known| {
            is_news = !known
                .anchors
                .iter()
                .any(|anchor| anchor.prefix == prefix && anchor.leads_to(loan));
            if is_news {
                known.anchors.insert(
                    0,
                    Arc::new(Anchor {
                        prefix,
                        coffer: (loan.terms.device, loan.terms.dir),
                    }),
                );
                known.anchors.truncate(MOST_ANCHORS);
            }
        });
        is_news
    }
}
