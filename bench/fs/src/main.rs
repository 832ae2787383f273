// SPDX-License-Identifier: GPL-2.0

//! Measures and profiles mounted file systems. docs/performance.md gives the method.

mod charts;
mod counters;
mod harness;
mod laps;
mod model;
mod profile;
mod record;
mod rows;
mod symbols;
mod table;

use anyhow::{Context, Result};
use clap::{value_parser, Args, Parser, Subcommand};
use counters::Counters;
use harness::Bench;
use profile::Profiler;
use record::{Clock, Record, Results};
use rows::Selection;
use std::path::PathBuf;

#[derive(Parser)]
#[command(about, version)]
enum Command {
    /// Lists the rows and their groups
    Rows,
    /// Measures the file system of each directory, and prints the results as JSON
    Run(Run),
    /// Shows which symbols the time of each row goes to
    Profile(Profile),
    /// Merges results. A later file's measurement of a row replaces an earlier one's
    Report {
        #[command(subcommand)]
        form: Form,
        /// What `run` printed
        #[arg(global = true)]
        results: Vec<PathBuf>,
        /// Earlier results, from which to fill in the other file systems of each row
        #[arg(long, global = true, value_name = "FILE")]
        peers: Option<PathBuf>,
    },
    /// The neighbour that the cgroup rows start
    #[command(hide = true)]
    Tenant { stem: String },
    /// The second process of the rows that take turns
    #[command(hide = true)]
    Partner { files: usize, turn: usize },
}

#[derive(Args)]
struct Work {
    /// Rows or groups, with commas between. The cold rows and the stopped neighbours need root
    #[arg(long, value_delimiter = ',', default_value = "all")]
    rows: Vec<String>,
    /// How many files a row works on. The other sizes follow from it
    #[arg(long, default_value_t = record::STANDARD_FILES, value_parser = value_parser!(u32).range(100..=10_000_000))]
    files: u32,
}

#[derive(Args)]
struct Run {
    #[command(flatten)]
    work: Work,
    /// What a nanosecond means on this machine
    #[arg(long, value_enum, default_value_t)]
    clock: Clock,
    /// How many times to measure each row
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    repeat: u32,
    #[command(flatten)]
    counters: Counters,
    /// A name for the results, and a directory to work in
    #[arg(required = true, value_name = "NAME=DIRECTORY")]
    systems: Vec<String>,
}

#[derive(Args)]
struct Profile {
    #[command(flatten)]
    work: Work,
    #[command(flatten)]
    profiler: Profiler,
    /// A directory to work in
    directory: PathBuf,
}

#[derive(Subcommand)]
enum Form {
    /// Prints the merged results as JSON
    Json,
    /// Prints Markdown tables
    Table,
    /// Prints an SVG chart of the gain in each row
    Chart,
    /// Prints an SVG chart of the latency under load
    LatencyChart,
}

fn run(run: Run) -> Result<()> {
    let selection = Selection::new(&run.work.rows)?;
    let mut results = Results::default();
    for argument in &run.systems {
        let (system, directory) = argument
            .split_once('=')
            .with_context(|| format!("{argument:?} is not of the form NAME=DIRECTORY"))?;
        for _ in 0..run.repeat {
            let bench = Bench::new(&selection, run.work.files, &run.counters, None)?;
            for (row, sample) in bench.run(directory.as_ref())? {
                results.add_sample(Record {
                    system: system.into(),
                    row: row.into(),
                    clock: run.clock,
                    files: run.work.files,
                    samples: vec![sample],
                });
            }
        }
    }
    results.print()
}

/// Sampling costs time, so a run without it gives the totals that the samples divide.
fn profile(profile: Profile) -> Result<()> {
    let Work { rows, files } = profile.work;
    let (selection, counters) = (Selection::new(&rows)?, Counters::default());
    let pass =
        |profiler| Bench::new(&selection, files, &counters, profiler)?.run(&profile.directory);
    let (plain, sampled) = (pass(None)?, pass(Some(&profile.profiler))?);
    let symbols = symbols::Symbols::of_running_kernel()?;
    for ((row, plain), (_, sampled)) in plain.iter().zip(&sampled) {
        profile.profiler.print(row, plain, &sampled.hits, &symbols);
    }
    Ok(())
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Rows => rows::print(),
        Command::Run(arguments) => run(arguments)?,
        Command::Profile(arguments) => profile(arguments)?,
        Command::Tenant { stem } => rows::work_as_tenant(&stem)?,
        Command::Partner { files, turn } => rows::work_as_partner(files, turn)?,
        Command::Report {
            form,
            results,
            peers,
        } => {
            let mut results = Results::read(&results)?;
            results.fill_in(Results::read(peers.as_slice())?);
            match form {
                Form::Json => results.print()?,
                Form::Table => table::print(&results),
                Form::Chart => charts::gains::print(&results)?,
                Form::LatencyChart => charts::latency::print(&results)?,
            }
        }
    }
    Ok(())
}
