// SPDX-License-Identifier: GPL-2.0

//! What the threads of a server share: the volume, its persister and its log.

use std::cell::Cell;
use std::fmt::Display;
use std::os::unix::net::UnixDatagram;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use fuser::{Errno, INodeNo, Notifier, Request};
use parking_lot::{Condvar, Mutex};
use pmfs_core::host::Process;
use pmfs_core::{Error, Handle, Ino, Response};
use pmfs_posix::{now, Files};
use rustc_hash::FxHashMap;

use super::known::Known;
use crate::disk::Served;
use crate::output;

/// A damaged device must not flood the log.
const MOST_LOGGED: u64 = 100;

thread_local!(static CALLER_IS_ROOT: Cell<bool> = const { Cell::new(true) });

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Bell {
    #[default]
    Silent,
    Work,
    Stop,
}

/// The core's platform.
#[derive(Default)]
pub struct Threads {
    bell: Mutex<Bell>,
    rung: Condvar,
}

impl Threads {
    fn ring(&self, why: Bell) {
        let mut bell = self.bell.lock();
        *bell = why.max(*bell);
        self.rung.notify_one();
    }
}

impl Process for Threads {
    type Watch = ();

    /// One program's requests go to each thread in turn, so more regions would scatter its files.
    fn cpu_count(&self) -> usize {
        1
    }

    fn is_root(&self) -> bool {
        CALLER_IS_ROOT.get()
    }

    fn wake(&self) {
        self.ring(Bell::Work);
    }
}

pub type Open<'a> = pmfs_posix::Open<'a, Served, Threads>;

/// Whether a request may use root's reserve.
#[derive(Clone, Copy)]
pub struct Who {
    pub is_root: bool,
}

impl From<&Request> for Who {
    fn from(request: &Request) -> Self {
        Self {
            is_root: request.uid() == 0,
        }
    }
}

pub struct Server {
    pub files: Files<Served, Threads>,
    pub known: Known<Handle<Threads>>,
    /// How often each file is open in a way that lets it be mapped for writing.
    pub mappable: Mutex<FxHashMap<Ino, u64>>,
    pub notifier: OnceLock<Notifier>,
    root: Ino,
    /// The device, for the log.
    name: String,
}

impl Server {
    pub fn new(files: Files<Served, Threads>, name: String) -> Self {
        let root = files.volume.superblock().root();
        Self {
            files,
            known: Known::new(),
            mappable: Mutex::default(),
            notifier: OnceLock::new(),
            root,
            name,
        }
    }

    /// FUSE fixes the root's number. No inode has that one, which would lie in the superblock.
    pub fn node(&self, ino: Ino) -> INodeNo {
        if ino == self.root {
            INodeNo::ROOT
        } else {
            INodeNo(ino.0)
        }
    }

    pub fn ino(&self, node: INodeNo) -> Ino {
        if node == INodeNo::ROOT {
            self.root
        } else {
            Ino(node.0)
        }
    }

    /// Runs a request about `node`.
    pub fn call<'a, T>(
        &'a self,
        caller: impl Into<Who>,
        node: INodeNo,
        work: impl FnOnce(Open<'a>) -> pmfs_posix::Result<T>,
    ) -> Result<T, Errno> {
        CALLER_IS_ROOT.set(caller.into().is_root);
        self.files
            .open(self.ino(node))
            .and_then(work)
            .map_err(|error| {
                if let pmfs_posix::Error::Core(error) = error {
                    self.report(error);
                }
                Errno::from_i32(error.errno())
            })
    }

    /// Keeps `file`, which has just lost a name, for as long as the kernel knows it.
    pub fn keep(&self, file: &Open<'_>) {
        if file.stat().nlink == 0 {
            let handle = self.files.volume.open(file.ino(), None);
            self.release(
                handle
                    .ok()
                    .and_then(|handle| self.known.hold(file.ino(), handle)),
            );
        }
    }

    pub fn release(&self, handles: impl IntoIterator<Item = Handle<Threads>>) {
        handles
            .into_iter()
            .for_each(|handle| self.files.volume.release(&handle));
    }

    /// Writes to standard error, which a server in the background has closed, and to syslog.
    pub fn log(&self, message: impl Display) {
        output::warn(format_args!("{}: {message}", self.name));
        // The priority is daemon.err.
        let line = format!("<27>pmfs[{}]: {}: {message}", std::process::id(), self.name);
        _ = UnixDatagram::unbound().and_then(|socket| {
            socket.set_nonblocking(true)?;
            socket.send_to(line.as_bytes(), "/dev/log")
        });
    }

    pub fn report(&self, error: Error) {
        let volume = &self.files.volume;
        let log = |cause| {
            if volume.counters().errors <= MOST_LOGGED {
                self.log(cause);
            }
        };
        match volume.report(error, now(), log) {
            Response::None => {}
            Response::ReadOnly => {
                self.log("read-only from now on; unmount it and run fsck.pmfs_rs")
            }
            Response::Halt => {
                self.log("errors=panic");
                std::process::exit(1);
            }
        }
    }

    /// The persister, which runs until it is [stopped](Self::stop_persisting).
    pub fn persist(&self, interval: Duration) {
        // The other half is for the syncs of the batch itself.
        let (period, threads) = (interval / 2, self.files.volume.platform());
        let mut due = Instant::now() + period;
        loop {
            let mut bell = threads.bell.lock();
            threads
                .rung
                .wait_while_until(&mut bell, |bell| *bell == Bell::Silent, due);
            if std::mem::take(&mut *bell) == Bell::Stop {
                return;
            }
            drop(bell);
            let is_due = Instant::now() >= due;
            if is_due {
                due = Instant::now() + period;
            }
            self.files.volume.work(is_due, |error| self.report(error));
        }
    }

    pub fn stop_persisting(&self) {
        self.files.volume.platform().ring(Bell::Stop);
    }

    /// Makes everything durable and marks the device clean. No request is under way.
    pub fn unmount(&self) -> pmfs_core::Result {
        self.release(self.known.drain());
        self.files
            .volume
            .set_read_only(true)
            .inspect_err(|&error| self.report(error))
    }
}
