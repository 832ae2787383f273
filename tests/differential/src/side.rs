// SPDX-License-Identifier: GPL-2.0

//! One of the two file systems, with the processes that work in it.

use std::io::BufReader;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{ensure, Context, Result};

use crate::call::{Request, User};
use crate::report::Report;
use crate::wire;

/// The only argument of a process that is to serve calls.
pub const SERVE: &str = "--serve";

struct Process {
    child: Child,
    channel: BufReader<UnixStream>,
}

impl Process {
    fn start(borrows: bool) -> Result<Process> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(if borrows {
            "pmfs".into()
        } else {
            std::env::current_exe()?
        });
        if borrows {
            command
                .args(["run", "--eager"])
                .arg(std::env::current_exe()?);
        }
        let child = command.arg(SERVE).stdin(OwnedFd::from(theirs)).spawn()?;
        let channel = BufReader::new(ours);
        Ok(Process { child, channel })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Side {
    pub directory: PathBuf,
    pub has_coffers: bool,
    processes: [Process; 3],
}

impl Side {
    pub fn start(directory: &Path, has_coffers: bool) -> Result<Side> {
        Ok(Side {
            directory: directory.canonicalize()?,
            has_coffers,
            processes: [
                Process::start(false)?,
                Process::start(has_coffers)?,
                Process::start(false)?,
            ],
        })
    }

    pub fn send(&mut self, user: User, request: &Request) -> Result<()> {
        wire::send(self.processes[user.index()].channel.get_mut(), request)
    }

    pub fn receive(&mut self, user: User) -> Result<Report> {
        wire::receive(&mut self.processes[user.index()].channel)?
            .with_context(|| format!("{user:?}'s process in {:?} has died", self.directory))
    }

    pub fn ask(&mut self, user: User, request: &Request) -> Result<Report> {
        self.send(user, request)?;
        self.receive(user)
    }

    /// Runs a shell command, which finds the directory in `$1`.
    pub fn run(&self, command: &str) -> Result<()> {
        let mut shell = Command::new("sh");
        let status = shell
            .args(["-ec", command, "sh"])
            .arg(&self.directory)
            .status()?;
        ensure!(
            status.success(),
            "`{command}` failed for {:?}",
            self.directory
        );
        Ok(())
    }
}
