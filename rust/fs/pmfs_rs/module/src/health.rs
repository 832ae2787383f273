// SPDX-License-Identifier: GPL-2.0

//! How errors reach users: the errno, the log and sysfs.

use core::sync::atomic::Ordering;

use kernel::fmt;
use kernel_ext::dax::Fault;
use kernel_ext::prelude::*;
use kernel_ext::{sysfs, task};
use pmfs_core::format::superblock::{ErrorEvent, ErrorLog};
use pmfs_core::{Condition, Damage, Error as CoreError, Offset, Response, Time};

use crate::mount::Mount;
use crate::node::member;
use crate::{device, Inode};

/// The errno for an error of the core.
pub(crate) fn errno(error: CoreError) -> Error {
    Error::from_errno(error.errno().wrapping_neg())
}

/// Deals with an error of the volume that has the contents of `inode`, and returns its errno.
#[cold]
pub(crate) fn fail(inode: &Inode, error: CoreError) -> Error {
    match member(inode) {
        Some(member) => member.coffer.fail(inode.fs(), error),
        None => inode.fs().fail(error, Some(inode.ino())),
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
        self.map_err(|error| fail(inode, error))
    }

    #[inline(always)]
    fn checked_for(self, mount: &Mount) -> Result<T> {
        self.map_err(|error| mount.fail(error, None))
    }
}

impl Mount {
    /// Waits for a suspended device to resume, before a change of names. To wait at the first store
    /// would hold up every `stat` of the directory, such as that of the shell that is to resume it.
    #[inline]
    pub(crate) fn wait_for_resume(&self) {
        if self.dax().is_stacked() && self.volume.check_changeable().is_ok() {
            self.dax().wait_for_resume();
        }
    }

    pub(crate) fn may_log(&self) -> bool {
        self.log_limit.allows(c"pmfs_rs")
    }

    /// Reports an error to the core, logs what follows from it, and returns its errno.
    #[cold]
    pub(crate) fn fail(&self, error: CoreError, ino: Option<u64>) -> Error {
        if self.volume.check_readable().is_err() || self.dax().is_gone() {
            return EIO;
        }
        if let CoreError::BadData { at } = error {
            return self.fail_poison(None, at.0);
        }
        let now = Time {
            secs: task::wall_clock(),
            nanos: 0,
        };
        let name = &*self.name;
        let log = |cause: CoreError| match (error, ino) {
            _ if !self.may_log() => {}
            (CoreError::Corrupt { .. } | CoreError::Io { .. }, Some(ino)) => {
                pr_err!("{name}: {}\n", format_args!("inode {ino}: {cause}"))
            }
            _ => pr_err!("{name}: {}\n", format_args!("{cause}")),
        };
        match self.volume.report(error, now, log) {
            Response::None => {}
            Response::ReadOnly => {
                pr_crit!("{name}: read-only from now on; unmount it and run fsck.pmfs_rs\n")
            }
            Response::Halt => task::halt_machine(fmt!("pmfs_rs: {name}: errors=panic")),
        }
        errno(error)
    }

    /// Deals with an error that no caller is to be given.
    pub(crate) fn note(&self, error: CoreError) {
        self.fail(error, None);
    }

    /// Deals with a failed access to the data of `inode` at `position`. Poison there harms
    /// nothing else, so the mount stays writable: that is how the range is punched out.
    #[cold]
    pub(crate) fn fail_data(&self, inode: &Inode, position: u64, fault: Fault) -> Error {
        let Fault::Poison(at) = fault else {
            return fail(inode, device::to_error(fault));
        };
        self.fail_poison(Some((inode.ino(), position)), at)
    }

    /// Counts and logs poisoned data, with its inode and position if those are known. Within a coffer `at` may be the offset in its vault.
    #[cold]
    fn fail_poison(&self, place: Option<(u64, u64)>, at: u64) -> Error {
        self.data_errors.fetch_add(1, Ordering::Relaxed);
        let name = &*self.name;
        match place {
            _ if !self.may_log() => {}
            Some((ino, position)) => pr_err!(
                "{name}: inode {ino}: poisoned data at byte {position} (device offset {at:#x}); \
                 punch it out or delete the file\n"
            ),
            None => pr_err!(
                "{name}: poisoned data (device offset {at:#x}) cannot be copied; \
                 pmfs scrub names its files\n"
            ),
        }
        EIO
    }

    /// Refuses everything from now on, and drops what is not yet durable.
    pub(crate) fn stop(&self) {
        let is_news = self.volume.shut_down();
        if self.dax().is_gone() {
            pr_err!(
                "{}: the device was removed, or moved without its last stores; unmount it\n",
                &*self.name
            );
        } else if is_news {
            pr_notice!("{}: shut down on request\n", &*self.name);
        }
    }

    /// The errors on record since the last repair.
    pub(crate) fn error_log(&self) -> ErrorLog {
        self.volume.errors().unwrap_or_default()
    }

    fn state(&self) -> &'static str {
        match self.volume.condition() {
            _ if self.dax().is_gone() => "removed",
            Condition::Stopped => "shutdown",
            Condition::Damaged | Condition::Failed => "emergency_ro",
            _ if self.volume.counters().errors != 0 || self.error_log().count.get() != 0 => {
                "errors"
            }
            Condition::Writable | Condition::Frozen | Condition::ReadOnly => "ok",
        }
    }
}

fn show_event(event: ErrorEvent, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let at = Offset(event.at.get());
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
        write!(f, "{}", mount.volume.counters().errors)
    }),
    (c"data_errors", |mount, f| {
        write!(f, "{:?}", mount.data_errors)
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
