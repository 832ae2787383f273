// SPDX-License-Identifier: GPL-2.0

//! The crash explorer's command line. docs/promises.md describes its use.

use std::io::Write as _;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{ensure, Context as _, Result};
use clap::Parser;
use pmfs_core::format::layout::PAGE;
use pmfs_explorer::campaign::{self, Depth};
use pmfs_explorer::explore::{Effort, Explorer};
use pmfs_explorer::workload::Workload;
use pmfs_explorer::{families, guest};

/// Looks for a power cut that breaks a promise of pmfs_rs
#[derive(Parser)]
enum Command {
    /// Explore every family of workloads
    Run {
        /// Do only as much as `make test` does
        #[arg(long)]
        quick: bool,
        /// The first seed of the random workloads
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// Explore only this family
        #[arg(long)]
        family: Option<String>,
        /// How many threads to use [default: one for each CPU]
        #[arg(long)]
        jobs: Option<NonZero<usize>>,
    },
    /// Drop each flush and fence of the core, and swap its steps: each must be caught
    Sabotage,
    /// Explore one workload
    Replay {
        #[command(flatten)]
        workload: Workload,
        #[command(flatten)]
        effort: Effort,
        /// Only compare the core with the model
        #[arg(long)]
        no_cuts: bool,
    },
    /// Write to the standard output the device that one power cut leaves of a workload
    Cut {
        /// The barrier whose first use the cut comes before, such as Fence::Link
        #[arg(long)]
        before: String,
        #[command(flatten)]
        workload: Workload,
    },
    /// In the guest: overwrite DEVICE, make system calls on it, and save the module's traces
    Record {
        #[command(flatten)]
        traces: Traces,
        /// A persistent memory device, whose contents are lost
        device: PathBuf,
        /// Where to mount it
        mount_point: PathBuf,
    },
    /// Explore what `record` saved
    Recorded {
        #[command(flatten)]
        traces: Traces,
        #[command(flatten)]
        effort: Effort,
    },
}

#[derive(clap::Args)]
struct Traces {
    /// How many random scripts follow the fixed ones
    #[arg(long)]
    scripts: u64,
    /// Where the traces are kept
    directory: PathBuf,
}

impl Traces {
    fn each(&self, mut work: impl FnMut(&Workload, usize) -> Result<()>) -> Result<()> {
        let workloads = families::system_calls(self.scripts);
        workloads
            .iter()
            .zip(0..)
            .try_for_each(|(workload, number)| {
                work(workload, number)
                    .with_context(|| format!("trace {number}: {}", workload.script))
            })
    }
}

fn run(depth: Depth, seed: u64, only: Option<&str>, jobs: usize) -> Result<()> {
    let started = Instant::now();
    let tally = match only {
        None => campaign::run_to(depth, seed, jobs)?,
        Some(name) => {
            let mut plan = campaign::plan(depth, seed);
            plan.retain(|family| family.name == name);
            ensure!(!plan.is_empty(), "there is no family {name:?}");
            campaign::run_all(&plan, jobs)?
        }
    };
    println!("in all: {tally}, {} s", started.elapsed().as_secs());
    Ok(())
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Run {
            quick,
            seed,
            family,
            jobs,
        } => {
            let depth = if quick { Depth::Quick } else { Depth::Full };
            let jobs = jobs.map_or_else(std::thread::available_parallelism, Ok)?;
            run(depth, seed, family.as_deref(), jobs.get())
        }
        Command::Sabotage => campaign::test_the_tester(),
        Command::Replay {
            workload,
            effort,
            no_cuts,
        } => {
            workload.check((!no_cuts).then_some(effort))?;
            println!("every promise is kept");
            Ok(())
        }
        Command::Cut { before, workload } => {
            let (image, mut out) = (workload.cut_at(&before)?, std::io::stdout().lock());
            (0..image.size() / PAGE).try_for_each(|page| out.write_all(image.page(page)))?;
            Ok(out.flush()?)
        }
        Command::Record {
            traces,
            device,
            mount_point,
        } => traces.each(|workload, number| {
            guest::record(
                workload,
                (&device, &mount_point),
                (&traces.directory, number),
            )
        }),
        Command::Recorded { traces, effort } => {
            let mut explorer = Explorer::default();
            traces.each(|workload, number| {
                let recording = guest::load(workload, (&traces.directory, number))?;
                explorer.explore(recording, effort, workload.seed)
            })?;
            println!("{}", explorer.tally);
            Ok(())
        }
    }
}
