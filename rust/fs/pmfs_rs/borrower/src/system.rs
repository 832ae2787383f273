// SPDX-License-Identifier: GPL-2.0

//! What the calls need of the crate that has the `unsafe` code.

use std::cell::Cell;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd as _, AsRawFd as _, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;

use pmfs_core::coffer::loan::{Adoption, Entrance, Reason, Terms, Walk};
use pmfs_core::{Error, Time};
use rustix::fs::{openat, Mode, OFlags};
use rustix::io::{Errno, Result};

/// The result of a call, unless the kernel is to make it.
pub type Answer<T> = Option<Result<T>>;

/// The process.
pub trait System: 'static {
    /// See [`Lent`].
    type Lent: Lent;

    /// Borrows and maps the coffer that `file` lies in.
    fn borrow(file: BorrowedFd<'_>) -> Result<(Self::Lent, Terms)>;

    /// The time of day, as of the kernel's last tick.
    fn coarse_time() -> Time;

    /// Its seconds.
    fn seconds() -> i64;

    /// The position of the last slash in `path`.
    fn last_slash(path: &[u8]) -> Option<usize>;

    /// See [`Platform::crc32c`](pmfs_core::Platform::crc32c).
    fn crc32c(seed: u32, bytes: &[u8]) -> u32;

    /// Whether it may have several threads.
    fn has_threads() -> bool;

    /// Closes a descriptor of the library's own. Unlike the C library's `close`, this cannot cancel the thread.
    fn discard(descriptor: i32);

    /// Has the kernel empty the file of such a descriptor.
    fn truncate(descriptor: i32) -> Result<()>;
}

/// A descriptor of the library's own.
pub(crate) struct Own<S: System>(ManuallyDrop<OwnedFd>, PhantomData<S>);

impl<S: System> Own<S> {
    pub(crate) fn open_directory(from: BorrowedFd<'_>, path: &[u8], how: OFlags) -> Result<Self> {
        let opened = openat(
            from,
            path,
            how | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        Ok(Self(ManuallyDrop::new(opened), PhantomData))
    }

    pub(crate) fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<S: System> Drop for Own<S> {
    fn drop(&mut self) {
        S::discard(self.0.as_raw_fd());
    }
}

/// How much of a thread's call the kernel has taken, or is sure to. Zeros are a valid one.
#[derive(Clone, Default)]
pub struct Progress {
    /// The bytes that a write has copied, and those of them that are part of the file.
    pub(crate) copied: Cell<usize>,
    pub(crate) kept: Cell<usize>,
    /// A name has changed. Nothing else that a call does changes several inodes and cannot be repeated.
    pub(crate) has_named: Cell<bool>,
}

impl Progress {
    #[inline(always)]
    pub(crate) fn reset(&self) {
        self.copied.set(0);
        self.kept.set(0);
        self.has_named.set(false);
    }
}

/// A loan's file and its mapping, which is all that keeps it. See [`pmfs_core::coffer::loan`].
pub trait Lent: Send + Sync + 'static {
    /// The memory that it shares with the kernel.
    fn shared(&self) -> &[AtomicU64];

    /// The vault.
    fn vault(&self) -> &[AtomicU64];

    /// Copies from the vault. This and the next two give nothing for a range that leaves it.
    fn copy_out(&self, at: usize, into: &mut [u8]) -> Option<()>;

    /// Copies to the vault, past the cache.
    fn stream(&self, at: usize, from: &[u8]) -> Option<()>;

    /// Starts writing back a range of the vault.
    fn flush(&self, at: usize, len: usize) -> Option<()>;

    /// Waits for this thread's flushes and streamed stores.
    fn fence(&self);

    /// Shows `look` this thread's.
    fn with_progress<R>(look: impl FnOnce(&Progress) -> R) -> R;

    /// The ioctl of this name. It fills in the address.
    fn enter(&self, entrance: &mut Entrance, prefix: Option<&CStr>) -> Result<i32>;

    /// The ioctl of this name. It fills in the addresses and the lengths of the steps and the last name.
    fn walk(&self, walk: &mut Walk, prefix: Option<&CStr>, way: [&[u8]; 2]) -> Result<i32>;

    /// The ioctl of this name.
    fn adopt(&self, adoption: &mut Adoption) -> Result<()>;

    /// The ioctl of this name.
    fn back(&self, at: u64) -> Result<()>;

    /// Ends the loan.
    fn give_back(&self, reason: Reason);
}

/// Why a call has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// It fails.
    Fails(Errno),
    /// It is for the kernel.
    Left(Reason),
    /// It is not about this coffer.
    Elsewhere,
    /// The core has met damage, perhaps only because the loan has ended.
    Damage,
}

pub(crate) type Served<T = ()> = std::result::Result<T, Stop>;

pub(crate) const OTHER_CALL: Stop = Stop::Left(Reason::OtherCall);

impl Stop {
    /// What the `error` of an ioctl on a loan means.
    #[cold]
    pub(crate) fn of_request(error: Errno) -> Self {
        match error {
            Errno::XDEV => Self::Elsewhere,
            Errno::PERM | Errno::NOTTY => Self::Damage,
            _ => Self::Left(Reason::Error),
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Corrupt { .. } | Error::Io { .. } => Self::Damage,
            _ => Self::Left(Reason::Error),
        }
    }
}

/// Leaves a call to the kernel, for `reason`, unless it `is_served`.
#[inline(always)]
pub(crate) fn require(is_served: bool, reason: Reason) -> Served {
    is_served.then_some(()).ok_or(Stop::Left(reason))
}
