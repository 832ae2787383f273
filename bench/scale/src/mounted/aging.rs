// SPDX-License-Identifier: GPL-2.0

//! Fills to 80% with small files, deletes a random half, fills again, and writes a large file.

use anyhow::Result;
use bench_meter::sync;
use std::fs::{self, File};
use std::hint::black_box;
use std::io::Write;
use std::ops::RangeInclusive;

const SMALL_FILE: RangeInclusive<usize> = 1..=64 << 10;
const HUGE_PAGE: usize = 2 << 20;

/// Returns the bytes of the file system, and those that are free.
fn space() -> Result<(u64, u64)> {
    let space = rustix::fs::statvfs(".")?;
    Ok((
        space.f_blocks * space.f_frsize,
        space.f_bfree * space.f_frsize,
    ))
}

fn fill(family: char, random: &mut fastrand::Rng, data: &[u8]) -> Result<Vec<String>> {
    let mut names = vec![];
    while space().map(|(all, free)| free > all / 5)? {
        let name = format!("{}{family}", names.len());
        fs::write(&name, &data[..random.usize(SMALL_FILE)])?;
        names.push(name);
    }
    Ok(names)
}

fn faults() -> i64 {
    let usage = super::usage(libc::RUSAGE_SELF);
    usage.ru_minflt + usage.ru_majflt
}

/// A 2 MiB mapping serves both ends of its range with one fault.
fn is_huge(range: &[u8]) -> bool {
    let before = faults();
    black_box([range.first().copied(), range.last().copied()]);
    faults() - before == 1
}

pub fn run() -> Result<()> {
    let (mut random, data) = (fastrand::Rng::with_seed(1), vec![1; HUGE_PAGE / 2]);
    let mut names = fill('a', &mut random, &data)?;
    sync()?;
    random.shuffle(&mut names);
    names[..names.len() / 2]
        .iter()
        .try_for_each(fs::remove_file)?;
    sync()?;
    fill('b', &mut random, &data)?;
    sync()?;

    let ranges = space()?.1 as usize / 2 / HUGE_PAGE;
    let mut file = File::create_new("large")?;
    (0..2 * ranges).try_for_each(|_| file.write_all(&data))?;
    // SAFETY: We made the file, and nothing changes it while it is mapped.
    let map = unsafe { memmap2::Mmap::map(&file) }?;
    let huge = map.chunks(HUGE_PAGE).filter(|range| is_huge(range)).count();
    println!(
        "{huge} of {ranges} ranges have a 2 MiB mapping, after {} files",
        names.len()
    );
    Ok(())
}
