// SPDX-License-Identifier: GPL-2.0

//! Counts the guest instructions that lookups take. `bench/lookup/run` drives it.
//!
//! Each row is a name, then instructions, jumps and bypass answers for one operation.

mod calls;
mod container;
mod workloads;

use anyhow::Result;
use bench_meter::Meter;
use clap::{Parser, Subcommand};
use lookup_check::{Caches, Hook};
use std::path::PathBuf;
use std::{thread::sleep, time::Duration};

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// The root of a scratch file system
    directory: PathBuf,
    #[command(subcommand)]
    part: Part,
}

#[derive(Subcommand)]
enum Part {
    /// Single system calls on cached paths
    WarmCalls,
    /// Those, and calls on cold and missing names
    Calls,
    /// du, find, ls, git, cp and rm, over the files that LISTING names
    Commands { listing: PathBuf },
    /// The lookups in TRACE, from `strace -e trace=%file`
    Replay { trace: PathBuf },
    /// The start of an interpreter on overlayfs
    Container,
    /// What a stat of FILES files leaves in memory
    Memory { files: usize },
}

struct Cost {
    instructions: i64,
    jumps: u64,
    answers: u64,
}

impl Cost {
    fn print(&self, name: &str, operations: usize) {
        let totals = [
            self.instructions as f64,
            self.jumps as f64,
            self.answers as f64,
        ];
        let [instructions, jumps, answers] = totals.map(|total| total / operations as f64);
        println!("{name}\t{instructions:.0}\t{jumps:.2}\t{answers:.2}");
    }
}

struct Bench {
    meter: Meter,
    caches: Caches,
    /// None if the module is not loaded.
    hook: Option<Hook>,
}

impl Bench {
    /// Measures `action`, with a final `sync` so that deferred work counts, and no earlier work.
    fn cost(&self, action: impl FnOnce() -> Result<()>) -> Result<Cost> {
        let directory = std::fs::File::open(".")?;
        let sync = || Ok(rustix::fs::syncfs(&directory)?);
        sync()?;
        let measure = || self.meter.measure(|| action().and_then(|()| sync()));
        let (instructions, jumps, answers) = match &self.hook {
            Some(hook) => {
                let (instructions, counts) = hook.count(measure)?;
                (instructions, counts["jumps"], counts.answers())
            }
            None => (measure()?, 0, 0),
        };
        Ok(Cost {
            instructions,
            jumps,
            answers,
        })
    }

    fn row(
        &self,
        name: &str,
        operations: usize,
        action: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.cost(action)?.print(name, operations);
        Ok(())
    }

    /// Empties the dentry and inode caches, and lets RCU free them.
    fn cool(&self) -> Result<()> {
        rustix::fs::sync();
        self.caches.drop_unused()?;
        sleep(Duration::from_millis(500));
        Ok(())
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let bench = Bench {
        meter: Meter::open()?,
        caches: Caches::open()?,
        hook: Hook::open().ok(),
    };
    std::env::set_current_dir(arguments.directory)?;
    match arguments.part {
        Part::WarmCalls => bench.warm_calls(),
        Part::Calls => bench.warm_calls().and_then(|()| bench.in_one_directory()),
        Part::Commands { listing } => bench.commands(&listing),
        Part::Replay { trace } => bench.replay(&trace),
        Part::Container => bench.container(),
        Part::Memory { files } => bench.memory(files),
    }
}
