// SPDX-License-Identifier: GPL-2.0

//! The `pmfs` command, which is also called as `mkfs.pmfs_rs` and `fsck.pmfs_rs`.

#![deny(unsafe_code)]

mod cli;
mod commands;
mod disk;
mod fuse;
mod offline;
mod output;
mod parse;
mod sys;
mod tree;

use std::io;
use std::process::ExitCode;

use commands::check::Status;

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    let is_fsck = cli::is_fsck(&arguments);
    let command = match cli::parse(&arguments) {
        Ok(command) => command,
        Err(error) => {
            _ = error.print();
            return match error.use_stderr() && is_fsck {
                true => Status::Usage.into(),
                false => ExitCode::from(error.exit_code() as u8),
            };
        }
    };
    match command.run() {
        Ok(code) => code,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::warn(format_args!("{error:#}"));
            match is_fsck {
                true => Status::Failed.into(),
                false => ExitCode::FAILURE,
            }
        }
    }
}
