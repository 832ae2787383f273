// SPDX-License-Identifier: GPL-2.0

//! Threads that each work in their own directory.

use super::device::{Device, ACCESSES, SHARED_ACCESSES};
use super::locks::{next_turn, Takings, TAKINGS, WORKER};
use super::{explain, format, Fs, Inode, Outcome, NOW};
use crate::names::name;
use anyhow::{anyhow, Result};
use pmfs_core::Kind;
use std::thread;

/// The threads' calls in one turn fit the queue, so that none of them runs a batch.
const FILES_PER_TURN: usize = 250;
const TURNS: usize = 20;

/// Half of the files stay, so that the threads keep needing space.
fn turn(fs: &Fs, dir: &Inode, turn: usize) -> Outcome {
    for number in (turn * FILES_PER_TURN..).take(FILES_PER_TURN) {
        let (old, new) = (name('a', number), name('b', number));
        fs.create(dir, &old)?;
        fs.with(dir, &old, |file| {
            fs.0.write(file, 0, 1024, &mut &[1; 1024][..], Some(NOW))
                .map(drop)
        })?;
        fs.rename(dir, &old, &new)?;
        if number % 2 == 0 {
            fs.unlink(dir, &new)?;
        }
    }
    Ok(())
}

pub fn run(threads: u8) -> Result<()> {
    let device = Device::new(256 << 20);
    format(&device)?;
    let fs = &Fs::mount(&device).map_err(explain)?;
    let root = fs.0.root().map_err(explain)?;
    let dirs = (0..threads).map(|number| fs.make(&root, &number.to_string(), Kind::Directory));
    let dirs = dirs.collect::<Outcome<Vec<_>>>().map_err(explain)?;

    let mut sums = Takings::new();
    for number in 0..TURNS {
        next_turn();
        thread::scope(|scope| {
            let workers = dirs.iter().enumerate().map(|(index, dir)| {
                scope.spawn(move || {
                    WORKER.set(1 << index);
                    turn(fs, dir, number).map_err(explain)?;
                    let mut takings = TAKINGS.take();
                    takings.insert(
                        "lines of the device".into(),
                        [ACCESSES.get(), SHARED_ACCESSES.get()],
                    );
                    anyhow::Ok(takings)
                })
            });
            for worker in workers.collect::<Vec<_>>() {
                for (what, [all, shared]) in
                    worker.join().map_err(|_| anyhow!("a thread panicked"))??
                {
                    let sum = sums.entry(what).or_default();
                    *sum = [sum[0] + all, sum[1] + shared];
                }
            }
            fs.0.sync().map_err(explain)
        })?;
    }
    let files = (dirs.len() * TURNS * FILES_PER_TURN) as f64;
    println!(
        "{threads} threads; for each file, the uses, and those of something another thread uses:"
    );
    for (what, counts) in sums {
        let [all, shared] = counts.map(|count| count as f64 / files);
        println!("{what:20} {all:8.3} {shared:8.3}");
    }
    dirs.iter().chain([&root]).for_each(|dir| fs.0.release(dir));
    Ok(())
}
