// SPDX-License-Identifier: GPL-2.0

//! What a mount does about errors: the errno, the log, the record on the device, and sysfs.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use kernel::fmt;
use kernel_ext::dax::Fault;
use kernel_ext::prelude::*;
use kernel_ext::{lock, sysfs, task};
use pmfs_core::format::superblock::{ErrorEvent, ErrorLog};
use pmfs_core::{Damage, Error as CoreError, Time};

use crate::mount::Mount;
use crate::options::OnError;
use crate::{device, Inode};

/// The errno for an error of the core.
pub(crate) fn errno(error: CoreError) -> Error {
    match error {
        CoreError::NotFound => ENOENT,
        CoreError::Exists => EEXIST,
        CoreError::NotDirectory => ENOTDIR,
        CoreError::IsDirectory => EISDIR,
        CoreError::NotEmpty => ENOTEMPTY,
        CoreError::NameTooLong => ENAMETOOLONG,
        CoreError::TooManyLinks => EMLINK,
        CoreError::FileTooLarge => EFBIG,
        CoreError::NoSpace => ENOSPC,
        CoreError::NoMemory => ENOMEM,
        CoreError::Invalid | CoreError::Refused(_) => EINVAL,
        CoreError::NoAttribute => ENODATA,
        CoreError::Range => ERANGE,
        CoreError::Stale => ESTALE,
        CoreError::ReadOnly => EROFS,
        CoreError::Interrupted => EINTR,
        CoreError::WouldBlock => EAGAIN,
        CoreError::ShutDown | CoreError::NotDurable | CoreError::Io { .. } => EIO,
        CoreError::Corrupt { .. } => EUCLEAN,
    }
}

/// Keeps a damaged device from flooding the log.
#[derive(Default)]
pub(crate) struct RateLimit {
    since: i64,
    lines: u32,
}

impl RateLimit {
    pub(crate) const SECONDS: u64 = 5;
    pub(crate) const LINES: u32 = 10;

    pub(crate) fn allows(&mut self, now: i64) -> bool {
        if now.abs_diff(self.since) >= Self::SECONDS {
            (self.since, self.lines) = (now, 0);
        }
        self.lines = self.lines.saturating_add(1);
        self.lines <= Self::LINES
    }
}

struct Policy {
    on_error: OnError,
    log: RateLimit,
}

pub(crate) struct Health {
    /// Changes are refused, because of damage or because the mount is stopped.
    refuses_changes: AtomicBool,
    /// Everything is refused: the mount was shut down, or its device removed.
    stopped: AtomicBool,
    /// Damage and unreadable metadata that this mount has met.
    errors: AtomicU64,
    /// Accesses to file data that poison has failed.
    data_errors: AtomicU64,
    policy: lock::Mutex<Policy>,
}

impl Health {
    pub(crate) fn new(on_error: OnError) -> Self {
        static POLICY: lock::Class = lock::Class::new(c"pmfs_rs_policy");
        let log = RateLimit::default();
        Self {
            refuses_changes: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            errors: AtomicU64::new(0),
            data_errors: AtomicU64::new(0),
            policy: lock::Mutex::new(&POLICY, Policy { on_error, log }),
        }
    }

    #[inline]
    pub(crate) fn readable(&self) -> Result {
        match self.stopped.load(Ordering::Relaxed) {
            true => Err(EIO),
            false => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn writable(&self) -> Result {
        match self.refuses_changes.load(Ordering::Acquire) {
            true => self.readable().and(Err(EROFS)),
            false => Ok(()),
        }
    }

    pub(crate) fn on_error(&self) -> OnError {
        self.policy.lock().on_error
    }

    pub(crate) fn set_on_error(&self, on_error: OnError) {
        self.policy.lock().on_error = on_error;
    }

    fn may_log(&self) -> bool {
        self.policy.lock().log.allows(task::wall_clock())
    }
}

/// Turns the core's result into the VFS's.
pub(crate) trait Checked<T> {
    /// Deals with a failure of an operation on `inode`.
    fn checked(self, inode: &Inode) -> Result<T>;

    /// Deals with a failure that concerns no one inode.
    fn checked_for(self, mount: &Mount) -> Result<T>;
}

impl<T> Checked<T> for pmfs_core::Result<T> {
    #[inline(always)]
    fn checked(self, inode: &Inode) -> Result<T> {
        self.map_err(|error| inode.fs().fail(error, Some(inode.ino())))
    }

    #[inline(always)]
    fn checked_for(self, mount: &Mount) -> Result<T> {
        self.map_err(|error| mount.fail(error, None))
    }
}

impl Mount {
    /// Begins a call that reads.
    #[inline]
    pub(crate) fn readable(&self) -> Result {
        self.dax().refresh();
        self.health.readable()
    }

    /// Begins a call that changes anything.
    #[inline]
    pub(crate) fn writable(&self) -> Result {
        self.dax().refresh();
        self.health.writable()
    }

    /// [`Self::writable`], once a suspended device has resumed. To wait at the first store instead
    /// would hold up every `stat` of the directory, such as that of the shell that is to resume it.
    #[inline]
    pub(crate) fn ready_for_names(&self) -> Result {
        if self.dax().is_stacked() && self.health.writable().is_ok() {
            self.dax().wait_for_resume();
        }
        self.writable()
    }

    #[cold]
    pub(crate) fn fail(&self, error: CoreError, ino: Option<u64>) -> Error {
        if self.health.readable().is_err() || self.dax().is_gone() {
            return EIO;
        }
        match error {
            CoreError::Corrupt { .. } | CoreError::Io { .. } => self.damaged(error, ino),
            CoreError::NotDurable => self.damaged(self.volume.fail(error), None),
            // A batch has failed on another thread, which may not have said so.
            CoreError::ShutDown if self.health.writable().is_ok() => {
                self.damaged(self.volume.failure().unwrap_or(error), None);
            }
            _ => {}
        }
        errno(error)
    }

    fn damaged(&self, error: CoreError, ino: Option<u64>) {
        let (name, health) = (&*self.name, &self.health);
        health.errors.fetch_add(1, Ordering::Relaxed);
        match ino {
            _ if !health.may_log() => {}
            Some(ino) => pr_err!("{name}: {}\n", format_args!("inode {ino}: {error}")),
            None => pr_err!("{name}: {}\n", format_args!("{error}")),
        }
        let secs = task::wall_clock();
        // If even this fails, the log has said all that can be said.
        let _ = self.volume.record_error(error, Time { secs, nanos: 0 });
        match health.on_error() {
            OnError::Panic => task::halt_machine(fmt!("pmfs_rs: {name}: errors=panic")),
            OnError::Continue if !self.volume.is_shut_down() => {}
            OnError::Continue | OnError::RemountReadOnly => {
                if !health.refuses_changes.swap(true, Ordering::Release) {
                    pr_crit!("{name}: read-only from now on; unmount it and run fsck.pmfs_rs\n");
                }
            }
        }
    }

    /// Deals with a failed access to the data of `inode` at `position`. Poison there harms
    /// nothing else, so the mount stays writable: that is how the range is punched out.
    #[cold]
    pub(crate) fn fail_data(&self, inode: &Inode, position: u64, fault: Fault) -> Error {
        let Fault::Poison(at) = fault else {
            return self.fail(device::to_error(fault), Some(inode.ino()));
        };
        self.health.data_errors.fetch_add(1, Ordering::Relaxed);
        if self.health.may_log() {
            pr_err!(
                "{}: inode {}: poisoned data at byte {position} (device offset {at:#x}); \
                 punch it out or delete the file\n",
                &*self.name,
                inode.ino()
            );
        }
        EIO
    }

    /// Refuses everything from now on, and drops what is not yet durable.
    pub(crate) fn stop(&self) {
        let was_stopped = self.health.stopped.swap(true, Ordering::Relaxed);
        self.health.refuses_changes.store(true, Ordering::Release);
        self.volume.shut_down();
        if self.dax().is_gone() {
            pr_err!(
                "{}: the device was removed, or moved without its last stores; unmount it\n",
                &*self.name
            );
        } else if !was_stopped {
            pr_notice!("{}: shut down on request\n", &*self.name);
        }
    }

    /// The errors on record since the last repair.
    pub(crate) fn error_log(&self) -> ErrorLog {
        self.volume.errors().unwrap_or_default()
    }

    fn state(&self) -> &'static str {
        let met_errors = self.health.errors.load(Ordering::Relaxed) != 0;
        match self.health.writable() {
            _ if self.dax().is_gone() => "removed",
            Err(EIO) => "shutdown",
            Err(_) => "emergency_ro",
            Ok(()) if met_errors || self.error_log().count.get() != 0 => "errors",
            Ok(()) => "ok",
        }
    }
}

fn show_event(event: ErrorEvent, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let at = event.at.get();
    match Damage::from_code(event.code.get()) {
        _ if event == ErrorEvent::default() => f.write_str("none"),
        Some(what) => write!(f, "{}", what.at(at)),
        None => write!(f, "{}", CoreError::Io { at }),
    }
}

/// The files of `/sys/fs/pmfs_rs/<device>`.
pub(crate) const FILES: &[(&CStr, sysfs::Show<Mount>)] = &[
    (c"state", |mount, f| f.write_str(mount.state())),
    (c"errors_count", |mount, f| {
        write!(f, "{}", mount.error_log().count)
    }),
    (c"errors_since_mount", |mount, f| {
        write!(f, "{:?}", mount.health.errors)
    }),
    (c"data_errors", |mount, f| {
        write!(f, "{:?}", mount.health.data_errors)
    }),
    (c"first_error", |mount, f| {
        show_event(mount.error_log().first, f)
    }),
    (c"first_error_time", |mount, f| {
        write!(f, "{}", mount.error_log().first.time)
    }),
    (c"last_error", |mount, f| {
        show_event(mount.error_log().last, f)
    }),
    (c"last_error_time", |mount, f| {
        write!(f, "{}", mount.error_log().last.time)
    }),
];
