// SPDX-License-Identifier: GPL-2.0

//! Whole programs, less their start-up. An operation is one transaction.

use super::{Group, Row};
use crate::harness::Bench;
use anyhow::{ensure, Context, Result};
use bench_meter::own_time;
use rustix::fs::{memfd_create, MemfdFlags};
use std::fs;
use std::io::{Seek, Write};
use std::process::Command;

pub const PROGRAMS: Group = Group {
    name: "programs",
    rows: &[
        Row::new("postmark", "postmark, one transaction"),
        Row::new("sqlite", "SQLite, one-row commit"),
        Row::new("rocksdb", "RocksDB fillsync, one put"),
    ],
    run: |bench| {
        measure(bench, "postmark", 2 * bench.files, postmark)?;
        measure(bench, "sqlite", bench.files / 5, sqlite)?;
        measure(bench, "rocksdb", bench.files, rocksdb)
    },
};

/// A command that is ready to run, and what it prints when it has done all its work.
struct Job(Command, String);

impl Job {
    fn run(mut self) -> Result<()> {
        let program = self.0.get_program().to_owned();
        let output = self
            .0
            .output()
            .with_context(|| format!("cannot run {program:?}"))?;
        let [said, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        let done = output.status.success() && said.contains(&self.1) && !errors.contains("Error");
        ensure!(
            done,
            "{program:?} failed ({}):\n{said}{errors}",
            output.status
        );
        Ok(())
    }
}

/// `prepare` gets an empty directory and a number of transactions.
fn measure(
    bench: &mut Bench,
    row: &'static str,
    count: usize,
    prepare: fn(&str, usize) -> Result<Job>,
) -> Result<()> {
    const REHEARSAL: usize = 10;
    if !bench.wants(row) {
        return Ok(());
    }
    let job = |purpose, count| {
        let directory = format!("{row}-{purpose}");
        fs::create_dir(&directory)?;
        prepare(&directory, count)
    };
    // The first run brings the program into the page cache, and the second prices its start-up.
    job("warm", REHEARSAL)?.run()?;
    let (short, start) = (job("short", REHEARSAL)?, own_time());
    short.run()?;
    let start_up = own_time() - start;
    let long = job("long", REHEARSAL + count)?;
    bench.row(row, count, |_| long.run())?;
    bench.discount(start_up as u64);
    Ok(())
}

fn postmark(directory: &str, count: usize) -> Result<Job> {
    let files = count / 2;
    let script = format!("set number {files}\nset transactions {count}\nrun\nquit\n");
    fs::write(format!("{directory}/script"), script)?;
    let mut command = Command::new("postmark");
    command.arg("script").current_dir(directory);
    Ok(Job(command, format!("Creation alone: {files} files")))
}

fn sqlite(directory: &str, count: usize) -> Result<Job> {
    let script = format!(
        "pragma journal_mode=delete; pragma synchronous=full;\n\
         create table t(k integer primary key, v text);\n\
         {}select 'rows', count(*) from t;\n",
        format!("insert into t(v) values('{}');\n", "v".repeat(100)).repeat(count)
    );
    let mut command = Command::new("sqlite3");
    // The statements come from outside the file system that is measured, as a program's would.
    let mut input = fs::File::from(memfd_create("script", MemfdFlags::CLOEXEC)?);
    input.write_all(script.as_bytes())?;
    input.rewind()?;
    command
        .args(["-bail", "db"])
        .stdin(input)
        .current_dir(directory);
    Ok(Job(command, format!("rows|{count}\n")))
}

fn rocksdb(directory: &str, count: usize) -> Result<Job> {
    let mut command = Command::new("db_bench");
    command.args([
        "--benchmarks=fillsync",
        "--db=db",
        "--seed=1",
        "--compression_type=none",
    ]);
    // fillsync writes one key in a thousand.
    command
        .arg(format!("--num={}", count * 1000))
        .arg(format!("--writes={count}"));
    command.current_dir(directory);
    Ok(Job(command, format!(" {count} operations")))
}
