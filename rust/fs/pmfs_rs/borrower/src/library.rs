// SPDX-License-Identifier: GPL-2.0

//! The coffers that a process has borrowed, and when it tries for another.
//!
//! A loan and its recall cost as much as some hundred calls. So a process first makes about as many in the
//! kernel, and twice as many after each loan that did not pay.

use std::ffi::CString;
use std::os::fd::{AsFd as _, BorrowedFd};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};

use pmfs_core::coffer::loan::{self as abi, Reason};
use rustix::fs::{fstatfs, openat, Mode, OFlags};
use rustix::io::Errno;

use crate::descriptors::Table;
use crate::loan::{held, lock, Loan};
use crate::paths::Path;
use crate::system::{Lent as _, System};

/// `f_type`.
const MAGIC: u32 = u32::from_be_bytes(*b"PMRS");

/// The calls that are left to the kernel before a loan, at least and at most.
const LEAST_PATIENCE: i64 = 128;
const MOST_PATIENCE: i64 = 16384;
/// Those after a look at something that lies in no coffer.
const AFTER_A_MISS: i64 = 64;
/// The calls for which a loan has paid.
const PAYING_CALLS: u64 = 512;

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
            stray: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn known(&self) -> Arc<Known<S>> {
        held(self.known.read()).clone()
    }

    fn revise(&self, change: impl FnOnce(&mut Known<S>)) {
        let mut known = held(self.known.write());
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
        let mut was_known = false;
        self.revise(|known| {
            let before = known.loans.len();
            known.loans.retain(|other| !std::ptr::eq(&**other, loan));
            was_known = known.loans.len() != before;
        });
        if was_known {
            loan.lent().give_back(Reason::Permission);
            loan.slots.clear();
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

    /// Counts a call that no loan can serve, and tells whether it is time to try for one.
    #[inline]
    pub(crate) fn is_time(&self) -> bool {
        self.pace == Pace::Eager || self.countdown.fetch_sub(1, Relaxed) <= 0
    }

    pub(crate) fn note_stray(&self, path: &[u8]) {
        if let Ok(mut stray) = self.stray.try_lock() {
            stray.clear();
            stray.extend(path);
        }
    }

    /// Borrows the coffer that `file` lies in. Fails with `ENOTDIR` if there is none.
    #[cold]
    pub(crate) fn borrow(&self, file: BorrowedFd<'_>) -> Result<Arc<Loan<S>>, Errno> {
        let stray = lock(&self.stray);
        self.countdown.store(AFTER_A_MISS, Relaxed);
        self.known()
            .loans
            .iter()
            .filter(|loan| !loan.is_live())
            .for_each(|loan| self.retire(loan));
        let loan = match fstatfs(file)?.f_type == MAGIC.into() {
            true if self.known().loans.len() < MOST_LOANS => Loan::begin(file),
            true => Err(Errno::MFILE),
            false => Err(Errno::NOTDIR),
        };
        let loan = Arc::new(loan.inspect_err(|&error| {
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
                bytes: &stray,
            },
        );
        Ok(loan)
    }

    /// Tries for the coffer that the directory of `path` lies in, and tells whether it has got it.
    #[cold]
    pub(crate) fn borrow_for(&self, path: Path<'_>) -> bool {
        self.countdown.store(AFTER_A_MISS, Relaxed);
        // A look into a coffer would recall it.
        if self
            .known()
            .loans
            .iter()
            .any(|loan| loan.is_live() && self.learn_anchor(loan, path))
        {
            return true;
        }
        let trimmed = path.bytes.strip_suffix(b"/").unwrap_or(path.bytes);
        let dir = trimmed
            .iter()
            .rposition(|&byte| byte == b'/')
            .map_or(&b"."[..], |end| &trimmed[..=end]);
        let open = |from, dir: &[u8], how| {
            openat(
                from,
                dir,
                how | OFlags::DIRECTORY | OFlags::CLOEXEC,
                Mode::empty(),
            )
        };
        // Nothing on another file system is opened for real.
        let Ok(dir) = open(path.from, dir, OFlags::PATH) else {
            return false;
        };
        if !fstatfs(&dir).is_ok_and(|found| found.f_type == MAGIC.into()) {
            return false;
        }
        let loan = open(dir.as_fd(), b".", OFlags::RDONLY).and_then(|dir| self.borrow(dir.as_fd()));
        loan.inspect(|loan| _ = self.learn_anchor(loan, path))
            .is_ok()
    }

    /// Looks for the shortest start of `path` that leads into the coffer, and tells whether that is news.
    fn learn_anchor(&self, loan: &Loan<S>, path: Path<'_>) -> bool {
        let is_relative = !path.bytes.starts_with(b"/");
        if path.bytes.is_empty() || is_relative && loan.enters_at(path.from, None).is_some() {
            return false;
        }
        let ends = (1..=path.bytes.len())
            .filter(|&end| path.bytes.get(end).is_none_or(|&next| next == b'/'));
        let mut prefixes = ends.filter_map(|end| CString::new(&path.bytes[..end]).ok());
        let found =
            prefixes.find_map(|prefix| Some((loan.enters_at(path.from, Some(&prefix))?, prefix)));
        let Some(([0, 0], prefix)) = found else {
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
