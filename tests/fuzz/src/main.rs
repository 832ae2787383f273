// SPDX-License-Identifier: GPL-2.0

//! Runs the fuzzer's cases, or writes their images for a guest.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt as _;
use std::process::{self, ExitCode};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{io, panic, thread};

use pmfs_core::format::layout::PAGE;
use pmfs_fuzz::case::Case;
use pmfs_fuzz::coffer;
use rustix::process::{setrlimit, Resource, Rlimit};

const USAGE: &str = "usage: pmfs-fuzz FIRST_SEED COUNT [--coffers | DIRECTORY]
Runs COUNT cases, and one in 8 of them in a coffer too; or each only in a coffer;
or writes their images to DIRECTORY as SEED.img.";
/// A case takes less than a millisecond. This leaves room for a very busy machine.
const HANG: Duration = Duration::from_secs(120);
/// No image of a few MiB justifies more.
const MOST_MEMORY: u64 = 256 << 20;
const MOST_FAILURES: usize = 20;
const IN_A_COFFER_EVERY: u64 = 8;
const PROGRESS_EVERY: u64 = 50_000;

static CURRENT: AtomicU64 = AtomicU64::new(0);

fn describe(seed: u64) {
    let case = Case::new(seed);
    eprintln!(
        "seed {seed}, sample {}: {}",
        case.sample.name,
        Vec::from_iter(case.mutations.iter().map(|it| &it.what[..])).join("; ")
    );
    eprintln!("replay: make fuzz FUZZ_SEED={seed} FUZZ_CASES=1");
    eprintln!("in a coffer: vm/enter cargo run -p pmfs_fuzz -- {seed} 1 --coffers\n");
}

/// Catches a loop that never touches the device, which the image itself cannot.
fn watch() {
    loop {
        let seed = CURRENT.load(Ordering::Relaxed);
        thread::sleep(HANG);
        if CURRENT.load(Ordering::Relaxed) == seed {
            eprintln!("a case hangs");
            describe(seed);
            process::exit(1);
        }
    }
}

fn run(seeds: Range<u64>, only_coffers: bool) -> io::Result<bool> {
    let (current, maximum) = (Some(MOST_MEMORY), Some(MOST_MEMORY));
    setrlimit(Resource::Data, Rlimit { current, maximum })?;
    thread::spawn(watch);
    let (start, mut outcomes, mut failures) = (Instant::now(), BTreeMap::new(), 0);
    for (done, seed) in (1..).zip(seeds) {
        CURRENT.store(seed, Ordering::Relaxed);
        let case = || match only_coffers {
            true => format!("{:?}", coffer::run(seed)),
            false => {
                (seed % IN_A_COFFER_EVERY == 0).then(|| coffer::run(seed));
                format!("{:?}", Case::new(seed).run())
            }
        };
        match panic::catch_unwind(case) {
            Ok(outcome) => *outcomes.entry(outcome).or_insert(0u64) += 1,
            Err(_) => {
                describe(seed);
                failures += 1;
            }
        }
        if done % PROGRESS_EVERY == 0 {
            eprintln!("{done} cases in {:.0?}", start.elapsed());
        }
        if failures == MOST_FAILURES {
            break;
        }
    }
    let passed: u64 = outcomes.values().sum();
    println!(
        "{passed} passed, {failures} failed in {:.0?}: {outcomes:?}",
        start.elapsed()
    );
    Ok(failures == 0)
}

fn write(seeds: Range<u64>, directory: &str) -> io::Result<bool> {
    for seed in seeds {
        let bytes = Case::new(seed).image.bytes();
        let file = File::create(format!("{directory}/{seed}.img"))?;
        file.set_len(bytes.len() as u64)?;
        // Most pages still hold what the device did before mkfs, and can as well be holes.
        for (at, page) in (0..)
            .step_by(PAGE as usize)
            .zip(bytes.chunks(PAGE as usize))
        {
            if page.iter().any(|&byte| byte != pmfs_fuzz::sample::MARKER) {
                file.write_all_at(page, at)?;
            }
        }
    }
    Ok(true)
}

fn main() -> io::Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let number = |index: usize| arguments.get(index)?.parse::<u64>().ok();
    let seeds = number(0)
        .zip(number(1))
        .and_then(|(first, count)| Some(first..first.checked_add(count)?));
    let passed = match (seeds, arguments.get(2..)) {
        (Some(seeds), Some([])) => run(seeds, false)?,
        (Some(seeds), Some([flag])) if flag == "--coffers" => run(seeds, true)?,
        (Some(seeds), Some([directory])) => write(seeds, directory)?,
        _ => {
            eprintln!("{USAGE}");
            false
        }
    };
    Ok(ExitCode::from(u8::from(!passed)))
}
