// SPDX-License-Identifier: GPL-2.0

//! What the threads of a server share: the volume, its persister and its log.

use std::cell::Cell;
use std::fmt::Display;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use fuser::{Errno, INodeNo, Notifier, Request};
use parking_lot::{Condvar, Mutex};
use pmfs_core::coffer::Boundary;
use pmfs_core::host::Process;
use pmfs_core::{Ino, Response, Volume};
use pmfs_posix::{now, Error, Files, Kept, Tree};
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

/// The core's platform. The coffers have clones, and so share the persister.
#[derive(Clone, Default)]
pub struct Threads {
    bell: Arc<Mutex<Bell>>,
    rung: Arc<Condvar>,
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

pub type Open<'a> = pmfs_posix::Node<'a, Served, Threads>;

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
    pub tree: Tree<Served, Threads>,
    pub known: Known<Kept<Served, Threads>>,
    /// How often each file is open in a way that lets it be mapped for writing.
    pub mappable: Mutex<FxHashMap<Ino, u64>>,
    pub notifier: OnceLock<Notifier>,
    root: Ino,
    /// The device, for the log.
    name: String,
    /// The errors in coffers, which have an allowance in the log of their own.
    contained: AtomicU64,
}

impl Server {
    pub fn new(files: Files<Served, Threads>, name: String, secret: u64) -> Self {
        let root = files.volume.superblock().root();
        let threads = files.volume.platform().clone();
        Self {
            tree: Tree::new(files, move || threads.clone(), secret),
            contained: AtomicU64::new(0),
            known: Known::new(),
            mappable: Mutex::default(),
            notifier: OnceLock::new(),
            root,
            name,
        }
    }

    /// The outer volume.
    pub fn volume(&self) -> &Volume<Served, Threads> {
        &self.tree.outer().volume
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
        self.tree
            .open(self.ino(node))
            .and_then(work)
            .map_err(|error| {
                self.report(error);
                Errno::from_i32(error.errno())
            })
    }

    /// Keeps `file`, which has lost its last name, for as long as the kernel knows it.
    pub fn keep(&self, file: Kept<Served, Threads>) {
        drop(self.known.hold(file.ino, file));
    }

    /// Has the kernel ask again for the attributes of all in the coffer `dir`, which has a new owner.
    pub fn refresh_coffer(&self, dir: &Open<'_>) {
        let (Some(kernel), Some(number)) = (self.notifier.get(), dir.coffer_number()) else {
            return;
        };
        let is_inside = |ino| Boundary::split_ino(ino).is_some_and(|(of, _)| of == number);
        for ino in self.known.select(is_inside) {
            // With no range it takes no lock that the caller holds. It fails for one that is forgotten.
            _ = kernel.inval_inode(self.node(ino), -1, 0);
        }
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
        match error {
            Error::Core(error) => self.report_outer(error),
            Error::Contained { .. } => {
                if self.contained.fetch_add(1, Relaxed) < MOST_LOGGED {
                    self.log(error);
                }
            }
            _ => {}
        }
    }

    fn report_outer(&self, error: pmfs_core::Error) {
        let volume = self.volume();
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
        let (period, threads) = (interval / 2, self.volume().platform());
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
            self.tree.work(is_due, |error| self.report(error));
        }
    }

    /// Makes everything durable, in the coffers too.
    pub fn sync(&self) -> pmfs_posix::Result {
        self.tree.sync(|error| self.report(error))
    }

    pub fn stop_persisting(&self) {
        self.volume().platform().ring(Bell::Stop);
    }

    /// Makes everything durable and marks the device clean. No request is under way.
    pub fn unmount(&self) -> anyhow::Result<()> {
        self.known.drain().for_each(drop);
        let unmounted = self.tree.unmount(|error| self.report(error));
        Ok(unmounted.inspect_err(|&error| self.report(error))?)
    }
}
