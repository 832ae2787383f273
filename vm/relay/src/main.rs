// SPDX-License-Identifier: GPL-2.0

//! Runs a command with pipes for its output, and copies them to this program's own.
//!
//! A virtio port can be opened only once, so a command that wrote to one directly could not use
//! `/dev/stdout`. But with a plain `cat` behind a pipe, what the command wrote just before it cut
//! the power would be lost. So this program runs at real-time priority with a thread on every
//! CPU: a write wakes them all, and the one on the writer's CPU keeps the writer off it until the
//! bytes have left the guest.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command};
use std::sync::{Arc, Barrier, Mutex};
use std::{env, thread};

use rustix::event::{poll, PollFd, PollFlags};
use rustix::fs::{fchmod, fcntl_setfl, Mode, OFlags};
use rustix::io::Errno;
use rustix::pipe::{pipe_with, PipeFlags};
use rustix::thread::{sched_getaffinity, sched_setaffinity, CpuSet};

/// The most that a virtio port takes in one write.
const CHUNK: usize = 32 << 10;
/// A shell reports death by a signal as this plus the signal's number.
const SIGNAL_BASE: i32 = 128;
/// The exit status when the relay itself fails.
const EXIT_SETUP: i32 = 125;

/// A pipe, and the port that it empties into.
struct Stream {
    reader: File,
    /// Kept open so that the pipe never hangs up, which would make `poll` spin.
    writer: OwnedFd,
    port: Mutex<File>,
}

impl Stream {
    fn new(port: BorrowedFd<'_>) -> io::Result<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        fcntl_setfl(&reader, OFlags::NONBLOCK)?;
        // Any user may open it again through /dev/stdout.
        fchmod(&writer, Mode::from_raw_mode(0o666))?;
        Ok(Self {
            reader: reader.into(),
            writer,
            port: Mutex::new(port.try_clone_to_owned()?.into()),
        })
    }

    /// Returns once all that was in the pipe is with the host, whichever thread sent it.
    fn drain(&self, buffer: &mut [u8]) -> io::Result<()> {
        // To sleep here would hand the CPU back to the writer too soon.
        let mut port = loop {
            match self.port.try_lock() {
                Ok(port) => break port,
                Err(_) => thread::yield_now(),
            }
        };
        loop {
            match (&self.reader).read(buffer) {
                Ok(length) => port.write_all(&buffer[..length])?,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }
}

fn drain_all(streams: &[Stream; 2], buffer: &mut [u8]) -> io::Result<()> {
    streams.iter().try_for_each(|stream| stream.drain(buffer))
}

fn serve(cpu: usize, streams: &[Stream; 2], ready: &Barrier) -> io::Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only)?;
    let mut buffer = vec![0; CHUNK];
    let mut pipes = streams
        .each_ref()
        .map(|stream| PollFd::new(&stream.reader, PollFlags::IN));
    ready.wait();
    loop {
        match poll(&mut pipes, None) {
            Ok(_) | Err(Errno::INTR) => drain_all(streams, &mut buffer)?,
            Err(error) => return Err(error.into()),
        }
    }
}

fn run() -> io::Result<i32> {
    let mut arguments = env::args_os().skip(1);
    let program = arguments
        .next()
        .ok_or_else(|| io::Error::other("usage: guest-relay COMMAND..."))?;
    let streams = Arc::new([
        Stream::new(io::stdout().as_fd())?,
        Stream::new(io::stderr().as_fd())?,
    ]);
    let cpus = sched_getaffinity(None)?;
    let ready = Arc::new(Barrier::new(cpus.count() as usize + 1));
    for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| cpus.is_set(cpu)) {
        let (streams, ready) = (streams.clone(), ready.clone());
        thread::spawn(move || serve(cpu, &streams, &ready).unwrap_or_else(|error| fail(&error)));
    }
    ready.wait();
    let status = Command::new(program)
        .args(arguments)
        .stdout(streams[0].writer.try_clone()?)
        .stderr(streams[1].writer.try_clone()?)
        .status()?;
    drain_all(&streams, &mut vec![0; CHUNK])?;
    let signalled = status.signal().map(|signal| SIGNAL_BASE + signal);
    Ok(status.code().or(signalled).unwrap_or(EXIT_SETUP))
}

fn fail(error: &io::Error) -> ! {
    eprintln!("guest-relay: {error}");
    process::exit(EXIT_SETUP)
}

fn main() {
    process::exit(run().unwrap_or_else(|error| fail(&error)))
}
