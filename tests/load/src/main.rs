// SPDX-License-Identifier: GPL-2.0

//! A load for power cuts. Start several, each with a directory and a ledger of its own.
//!
//! `pmfs-load run DIRECTORY LEDGER SEED` works until a call fails, and notes in the ledger, which
//! must be on another device, what `fsync` has acknowledged. `pmfs-load verify DIRECTORY LEDGER`
//! checks the directory against it, and prints how many of its claims were checked.

#![forbid(unsafe_code)]

mod contents;
mod run;
mod verify;

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn dispatch(arguments: &[&str]) -> Result {
    match *arguments {
        ["run", directory, ledger, seed] => {
            run::run(Path::new(directory), Path::new(ledger), seed.parse()?)
        }
        ["verify", directory, ledger] => verify::verify(Path::new(directory), Path::new(ledger)),
        _ => Err("usage: run DIRECTORY LEDGER SEED, or verify DIRECTORY LEDGER".into()),
    }
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match dispatch(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("pmfs-load: {error}");
            ExitCode::FAILURE
        }
    }
}
