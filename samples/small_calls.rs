// SPDX-License-Identifier: GPL-2.0

//! Times small appends and reads of one file. It is an ordinary program, which knows nothing of coffers:
//!
//! ```text
//! pmfs coffer new /mnt/fast
//! small-calls /mnt/fast/log
//! pmfs run small-calls /mnt/fast/log
//! ```
//!
//! In the second run nearly all of them are served within the process, as `pmfs stats` shows.

use std::fs::{self, File};
use std::io::Write as _;
use std::os::unix::fs::FileExt as _;
use std::time::Instant;

use anyhow::{ensure, Context as _, Result};

const RECORDS: u64 = 20_000;

fn main() -> Result<()> {
    let path = std::env::args_os()
        .nth(1)
        .context("usage: small-calls NEW-FILE")?;
    let opened = File::options()
        .read(true)
        .append(true)
        .create_new(true)
        .open(&path);
    let mut file = opened.with_context(|| format!("cannot make {path:?}"))?;

    let (start, mut record) = (Instant::now(), [0; size_of::<u64>()]);
    for number in 0..RECORDS {
        file.write_all(&number.to_le_bytes())?;
        file.read_exact_at(&mut record, number * size_of::<u64>() as u64)?;
        ensure!(
            u64::from_le_bytes(record) == number,
            "record {number} is wrong"
        );
    }
    file.sync_all()?;
    let each = start.elapsed() / (2 * RECORDS) as u32;

    println!("{} calls, {each:?} each", 2 * RECORDS);
    Ok(fs::remove_file(path)?)
}
