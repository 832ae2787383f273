// SPDX-License-Identifier: GPL-2.0

//! Two processes that take turns in one directory, which is the worst case of a coffer.

use super::data::{FILL, KIB};
use super::names::{create, numbered};
use super::{Group, Row};
use crate::harness::Bench;
use anyhow::{ensure, Context, Result};
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};

pub const TURNS: Group = Group {
    name: "turns",
    rows: &[
        Row::new("turns-1", "two processes in turn, 1 file each"),
        Row::new("turns-100", "two processes in turn, 100 files each"),
        Row::new("turns-1000", "two processes in turn, 1,000 files each"),
    ],
    run: |bench| {
        TURNS
            .rows
            .iter()
            .zip([1, 100, 1000])
            .try_for_each(|(row, turn)| measure(bench, row.name, turn))
    },
};

/// An operation: a new file of 1 KiB.
fn work(names: &[CString]) -> Result<()> {
    names
        .iter()
        .try_for_each(|name| Ok(File::from(create(name)?).write_all(&[FILL; KIB])?))
}

/// The second process. It prints a byte when it is ready, and takes a turn after each that it reads.
pub fn work_as_partner(files: usize, turn: usize) -> Result<()> {
    let names = numbered("p", files)?;
    for names in names.chunks(turn) {
        writeln!(io::stdout())?;
        io::stdin().read_exact(&mut [0])?;
        work(names)?;
    }
    writeln!(io::stdout())?;
    // Its time counts only for as long as it lives.
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}

fn measure(bench: &mut Bench, row: &'static str, turn: usize) -> Result<()> {
    if !bench.wants(row) {
        return Ok(());
    }
    std::fs::create_dir(row)?;
    std::env::set_current_dir(row)?;
    let names = numbered("f", bench.files / 2)?;
    let mut partner = Command::new(std::env::current_exe()?)
        .args(["partner", &names.len().to_string(), &turn.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut to, mut from) = partner
        .stdin
        .take()
        .zip(partner.stdout.take())
        .context("no pipe")?;
    from.read_exact(&mut [0])?;
    bench.row(row, 2 * names.len(), |_| {
        names.chunks(turn).try_for_each(|names| {
            work(names)?;
            to.write_all(&[0])?;
            Ok(from.read_exact(&mut [0])?)
        })
    })?;
    drop(to);
    ensure!(partner.wait()?.success(), "the second process has failed");
    Ok(std::env::set_current_dir("..")?)
}
