// SPDX-License-Identifier: GPL-2.0

//! One large directory. Costs are cache lines of the device accessed, and host CPU time.

use super::device::{Device, ACCESSES};
use super::{explain, format, Fs, Inode, Outcome};
use crate::names::{name, probes, resident, PROBES};
use anyhow::{ensure, Result};
use bench_meter::thread_time;
use pmfs_core::{format::layout::PAGE, Kind};
use std::ops::Range;

/// So that no call waits for room in the queue.
const BETWEEN_SYNCS: usize = 1000;

fn accesses<T>(action: impl FnOnce() -> Outcome<T>) -> Outcome<(T, u64)> {
    let before = ACCESSES.get();
    Ok((action()?, ACCESSES.get() - before))
}

impl Fs<'_> {
    fn used(&self) -> Outcome<u64> {
        self.0.sync()?;
        self.0.reap()?;
        let usage = self.0.usage();
        Ok((usage.pages - usage.free_pages) * PAGE)
    }

    /// Returns the most lines that one call accessed.
    fn each(&self, numbers: Range<usize>, call: impl Fn(usize) -> Outcome) -> Outcome<u64> {
        let mut most = 0;
        for number in numbers {
            most = most.max(accesses(|| call(number))?.1);
            if number % BETWEEN_SYNCS == 0 {
                self.0.sync()?;
            }
        }
        self.0.sync().map(|()| most)
    }

    fn probe(&self, dir: &Inode) -> Outcome {
        let (old, new) = (probes('a'), probes('b'));
        let price = |what: &str, call: &dyn Fn(usize) -> Outcome| {
            let start = thread_time();
            let (_, lines) = accesses(|| self.each(0..PROBES, call))?;
            let time = (thread_time() - start) / PROBES as i64;
            println!(
                "  {what}: {:.1} lines, {time} ns",
                lines as f64 / PROBES as f64
            );
            Ok(())
        };
        price("create", &|number| self.create(dir, &old[number]))?;
        price("lookup", &|number| self.with(dir, &old[number], |_| Ok(())))?;
        price("rename", &|number| {
            self.rename(dir, &old[number], &new[number])
        })?;
        price("unlink", &|number| self.unlink(dir, &new[number]))
    }
}

/// Mounts the device, does `work` in its root, and unmounts it, or else drops it as a power cut would.
fn mounted<T>(
    device: &Device,
    clean: bool,
    work: impl FnOnce(&Fs, &Inode) -> Outcome<T>,
) -> Result<(T, u64)> {
    let (fs, lines) = accesses(|| Fs::mount(device)).map_err(explain)?;
    let root = fs.0.root().map_err(explain)?;
    let outcome = work(&fs, &root);
    fs.0.release(&root);
    if clean {
        fs.0.set_read_only(true).map_err(explain)?;
    }
    Ok((outcome.map_err(explain)?, lines))
}

/// Prints the space that empty files and directories with 20-byte names take.
fn empty_inodes(fs: &Fs, root: &Inode) -> Outcome {
    const COUNT: usize = 100_000;
    // Every 81st name is of the least length.
    let short = |family, number| name(family, number * 81);
    for (family, kind) in [('f', Kind::File), ('d', Kind::Directory)] {
        let before = fs.used()?;
        let make = |number| fs.make(root, &short(family, number), kind);
        fs.each(0..COUNT, |number| {
            make(number).map(|inode| fs.0.release(&inode))
        })?;
        println!(
            "an empty {kind:?}: {} bytes",
            (fs.used()? - before) / COUNT as u64
        );
    }
    Ok(())
}

pub fn run(names: usize) -> Result<()> {
    ensure!(names > PROBES, "give more than {PROBES} names");
    let device = Device::new((names as u64 * 512).next_multiple_of(128 << 20) + (128 << 20));
    let before = ACCESSES.get();
    format(&device)?;
    println!("mkfs: {} lines", ACCESSES.get() - before);

    let mut held = 0;
    for size in [1000, PROBES, names] {
        println!("{size} names");
        mounted(&device, false, |fs, root| {
            let most = fs.each(held..size, |number| fs.create(root, &resident(number)))?;
            println!(
                "  the dearest create on the way: {most} lines; {} bytes used",
                fs.used()?
            );
            fs.probe(root)?;
            // The same last batch at every size, for the next mount to replay.
            fs.each(1..BETWEEN_SYNCS, |number| {
                fs.create(root, &name('c', number))
            })
        })?;
        let remove = |fs: &Fs, root: &Inode| {
            fs.each(1..BETWEEN_SYNCS, |number| {
                fs.unlink(root, &name('c', number))
            })
        };
        let (_, cut) = mounted(&device, true, remove)?;
        let (_, clean) = mounted(&device, true, |_, _| Ok(()))?;
        println!("  mount: {clean} lines when clean, {cut} after a cut");
        held = size;
    }
    mounted(&device, true, |fs, root| {
        let most = fs.each(0..names, |number| fs.unlink(root, &resident(number)))?;
        println!(
            "emptied: {} bytes used; the dearest unlink: {most} lines",
            fs.used()?
        );
        empty_inodes(fs, root)
    })
    .map(drop)
}
