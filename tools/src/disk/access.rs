// SPDX-License-Identifier: GPL-2.0

//! The ways to hold a device, and what is said when another has it.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use nix::fcntl::{fcntl, FcntlArg};
use rustix::io::Errno;

use super::mounts::Mount;
use crate::output::shown;

/// udev, or another reader, holds a device for a moment. A mount holds it for good.
const BUSY_TRIES: u32 = 10;
const BUSY_PAUSE: Duration = Duration::from_millis(20);
/// Past this, the server's mount must be one that this process cannot see.
const SERVER_PATIENCE: Duration = Duration::from_secs(60);

/// What a command does to a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Like `Read`, but the device may be mounted.
    Peek,
    /// What is written stays in memory.
    Read,
    /// Nobody else has the device.
    Write,
    /// A read-only mount has the device too.
    WriteMounted,
    /// Like `Read`, but writers are kept off until the end.
    Hold,
}

impl Access {
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::WriteMounted)
    }
}

pub fn patiently<T>(busy: Errno, attempt: impl Fn() -> Result<T, Errno>) -> Result<T, Errno> {
    for _ in 1..BUSY_TRIES {
        match attempt() {
            Err(error) if error == busy => std::thread::sleep(BUSY_PAUSE),
            result => return result,
        }
    }
    attempt()
}

/// Says where `path` is mounted, if it is.
pub fn mounted(path: &Path) -> Option<anyhow::Error> {
    let point = shown(&Mount::of(path)?.point);
    Some(anyhow!("it is mounted on {point}; unmount it first"))
}

fn server_mark(kind: libc::c_int) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 1,
        l_pid: 0,
    }
}

/// Shows, for as long as `file` is open, that a FUSE server has it.
pub fn mark_as_served(file: &File) {
    _ = fcntl(file, FcntlArg::F_OFD_SETLK(&server_mark(libc::F_RDLCK)));
}

/// An unmount does not wait for the server, which then makes its last changes durable.
pub fn wait_for_a_leaving_server(path: &Path) {
    let Ok(file) = File::open(path) else { return };
    let is_served = || {
        let mut mark = server_mark(libc::F_WRLCK);
        // A lock of another length is another program's.
        fcntl(&file, FcntlArg::F_OFD_GETLK(&mut mark)).is_ok()
            && libc::c_int::from(mark.l_type) != libc::F_UNLCK
            && mark.l_len == 1
    };
    let start = Instant::now();
    while is_served() && Mount::of(path).is_none() && start.elapsed() < SERVER_PATIENCE {
        std::thread::sleep(BUSY_PAUSE);
    }
}

/// Why the device `path` cannot be claimed.
pub fn busy(path: &Path) -> anyhow::Error {
    mounted(path).unwrap_or_else(|| {
        anyhow!("it is busy: it or a partition of it is mounted, or otherwise in use")
    })
}
