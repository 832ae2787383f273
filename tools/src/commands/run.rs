// SPDX-License-Identifier: GPL-2.0

//! `pmfs run`

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{ensure, Context as _, Result};

use crate::output::{self, shown};
use crate::sys;

const LIBRARY: &str = "libpmfs_preload.so";
/// Where it lies from this program's directory: once installed, and where it was built.
const PLACES: [&str; 2] = ["../lib/pmfs_rs", "."];
/// As for a shell.
const NOT_FOUND: u8 = 127;
const NOT_RUN: u8 = 126;

/// Run a program, and serve its calls on coffers in its own process
#[derive(clap::Args)]
#[command(after_help = "\
The program and its children get the same results as without this. What the library does not serve goes
to the kernel, as do all calls of a static or setuid program. 'pmfs stats' shows how many were served.

Examples:
  pmfs run sqlite3 /mnt/db/shop.db
  pmfs run tar -xf linux.tar -C /mnt/ci")]
pub struct Run {
    /// Borrow a coffer at each chance, not only once that is likely to pay
    #[arg(long)]
    eager: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

fn library() -> Result<PathBuf> {
    let program = env::current_exe().context("cannot tell where pmfs is installed")?;
    let mut places = PLACES
        .iter()
        .map(|place| program.with_file_name(place).join(LIBRARY));
    let found = places.find_map(|path| path.canonicalize().ok());
    let library = found.with_context(|| {
        format!("{LIBRARY} is missing; 'make install' and the package put it in lib/pmfs_rs")
    })?;
    let has_separator = library
        .as_os_str()
        .as_bytes()
        .iter()
        .any(|byte| b" :".contains(byte));
    ensure!(
        !has_separator,
        "{} cannot be preloaded, as its path has a space or a colon",
        shown(&library)
    );
    Ok(library)
}

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        let (program, arguments) = self.command.split_first().context("no program is given")?;
        let mut command = Command::new(program);
        if sys::has_protection_keys() {
            // Last, so that other such libraries still see each call.
            let others = env::var_os("LD_PRELOAD").filter(|others| !others.is_empty());
            let all = Vec::from_iter(others.into_iter().chain([library()?.into()]));
            command.env("LD_PRELOAD", all.join(":".as_ref()));
            command.envs(self.eager.then_some(("PMFS_EAGER", "1")));
        } else {
            output::warn(
                "this machine has no protection keys, so every call goes through the kernel",
            );
        }
        let error = command.args(arguments).exec();
        output::warn(format_args!(
            "cannot run {}: {error}",
            shown(program.as_ref())
        ));
        Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound {
            NOT_FOUND
        } else {
            NOT_RUN
        }))
    }
}
