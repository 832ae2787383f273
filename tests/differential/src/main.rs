// SPDX-License-Identifier: GPL-2.0

//! Runs seeded scripts on two file systems, and compares all that a program can see.
//!
//! Each side has three processes, of root and two users (`worker`). A `script` sends the calls that
//! `generate` chooses to one process of each side, and a `pair` compares their reports. A difference
//! that `allowed` does not list is a failure.

mod allowed;
mod call;
mod clock;
mod compare;
mod generate;
mod one_owner;
mod pair;
mod report;
mod script;
mod side;
mod space;
mod tally;
mod wire;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Mutex;

use clap::builder::PossibleValuesParser;
use clap::{CommandFactory, Parser, ValueEnum};
use strum::VariantNames;

use side::Side;
use tally::Tally;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    /// Calls of every kind, with room for them
    Roomy,
    /// The same, while the devices fill up and empty again
    Full,
    /// The processes work on the same files at the same time
    Races,
}

/// Runs seeded scripts on two file systems, and compares all that a program can see. Needs root,
/// and that nothing else uses either file system.
#[derive(Parser)]
#[command(args_override_self = true)]
struct Options {
    /// A directory of the file system under test
    subject: PathBuf,
    /// A directory of ext4 with the features project and ea_inode, mounted with dax=always
    reference: PathBuf,
    #[arg(long, default_value = "roomy")]
    kind: Kind,
    /// The first script's seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many scripts to run
    #[arg(long, default_value_t = 1)]
    scripts: u64,
    /// The calls that each script chooses, or the rounds of each race
    #[arg(long, default_value_t = 1000)]
    steps: usize,
    /// How many scripts run at once. Free space is then not compared
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// A shell command that unmounts the directory $1 and mounts it again
    #[arg(long, conflicts_with = "jobs")]
    remount: Option<String>,
    /// Give each script a coffer of one user, who works under `pmfs run`. Build with the feature `libc`
    #[arg(long, conflicts_with_all = ["kind", "jobs"])]
    coffers: bool,
    /// Kinds of call to leave out
    #[arg(long, value_delimiter = ',', hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(call::Call::VARIANTS))]
    skip: Vec<String>,
    /// Facts not to compare, to see past a known difference
    #[arg(long, value_delimiter = ',')]
    ignore: Vec<String>,
    /// Go on to the next script after one has failed
    #[arg(long)]
    keep_going: bool,
    /// Print each step
    #[arg(long)]
    trace: bool,
}

/// This command, for one script alone.
fn replay(seed: u64) -> String {
    let words: Vec<_> = std::env::args().collect();
    let command = shlex::try_join(words.iter().map(String::as_str)).expect("arguments hold no NUL");
    format!("{command} --seed {seed} --scripts 1 --trace")
}

fn compare(options: &Options) -> anyhow::Result<ExitCode> {
    let seeds = Mutex::new(options.seed..options.seed.saturating_add(options.scripts));
    let next_seed = || seeds.lock().expect("no job panics").next();
    let job = || -> anyhow::Result<_> {
        let mut sides = [
            Side::start(&options.subject, options.coffers)?,
            Side::start(&options.reference, false)?,
        ];
        let (mut tally, mut failures) = (Tally::default(), 0);
        while let Some(seed) = next_seed().filter(|_| failures == 0 || options.keep_going) {
            match script::run(options, &mut sides, seed) {
                Ok(more) => tally.add(&more),
                Err(error) => {
                    eprintln!("seed {seed}: {error:#}\nreplay: {}\n", replay(seed));
                    failures += 1;
                }
            }
        }
        Ok((tally, failures))
    };
    let (mut tally, mut failures) = (Tally::default(), 0);
    std::thread::scope(|scope| {
        for job in (0..options.jobs)
            .map(|_| scope.spawn(job))
            .collect::<Vec<_>>()
        {
            let (more, failed) = job.join().expect("no job panics")?;
            tally.add(&more);
            failures += failed;
        }
        anyhow::Ok(())
    })?;
    if failures > 0 {
        eprintln!("{failures} of the scripts failed");
        return Ok(ExitCode::FAILURE);
    }
    println!("{tally}");
    Ok(ExitCode::SUCCESS)
}

fn main() -> anyhow::Result<ExitCode> {
    if std::env::args().nth(1).as_deref() == Some(side::SERVE) {
        return worker::serve().map(|()| ExitCode::SUCCESS);
    }
    let options = Options::parse();
    if options.kind == Kind::Full && options.jobs > 1 {
        let problem = "a script that fills the devices must run alone";
        Options::command()
            .error(clap::error::ErrorKind::ArgumentConflict, problem)
            .exit();
    }
    compare(&options)
}
