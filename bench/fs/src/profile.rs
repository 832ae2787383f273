// SPDX-License-Identifier: GPL-2.0

//! Samples every task on a timer, and prints where the time went.
//!
//! The timer cannot fire while interrupts are off, so that time goes to the function that turns
//! them on again.

use crate::record::Sample;
use crate::symbols::Symbols;
use anyhow::{ensure, Context, Result};
use perf_event::{data::Record, events::Software, Builder, SampleFlag, Sampler};
use std::collections::{BTreeMap, BTreeSet};

const BUFFER_BYTES: usize = 16 << 20;
/// Each CPU has three timers, with these periods in percent of the mean one. A single timer falls
/// into step with a short loop; these disturb one another.
const TIMERS: [u64; 3] = [271, 307, 328];
/// A call chain's entries from here up say whose stack follows.
const CONTEXT_MARKS: u64 = -4095_i64 as u64;

#[derive(clap::Args)]
pub struct Profiler {
    /// Mean nanoseconds between samples
    #[arg(long, default_value_t = 20_011, value_parser = clap::value_parser!(u64).range(10_000..))]
    period: u64,
    /// Charges each function for what it calls, too
    #[arg(long)]
    inclusive: bool,
    /// How many symbols to show
    #[arg(long, default_value_t = 40)]
    top: usize,
}

/// One sample.
pub struct Hit {
    /// Where it was, and then, in an inclusive profile, the callers.
    addresses: Vec<u64>,
    /// False for kernel threads and for the final sync.
    in_caller: bool,
}

/// The samplers of all CPUs.
pub struct Recording {
    samplers: Vec<Sampler>,
    /// For each sampler, when the final sync began.
    calls_end: Vec<u64>,
}

/// The samples in the calling threads, and those elsewhere.
#[derive(Clone, Copy, Default)]
struct Tally([usize; 2]);

impl Profiler {
    pub fn prepare(&self) -> Result<Recording> {
        let mut builder = Builder::new(Software::CPU_CLOCK);
        builder.any_pid().include_kernel().exclude_idle(true);
        builder.exclude_callchain_user(true);
        builder.sample(SampleFlag::IP | SampleFlag::TID | SampleFlag::READ);
        if self.inclusive {
            builder.sample(SampleFlag::CALLCHAIN);
        }
        let cpus = 0..std::thread::available_parallelism()?.get();
        let timers = cpus
            .flat_map(|cpu| TIMERS.map(|percent| (cpu, self.period.saturating_mul(percent) / 100)));
        let samplers = timers.map(|(cpu, period)| {
            builder
                .one_cpu(cpu)
                .sample_period(period)
                .build()?
                .sampled(BUFFER_BYTES)
        });
        let samplers = samplers.collect::<Result<_, _>>();
        Ok(Recording {
            samplers: samplers.context("cannot sample the whole machine: run as root")?,
            calls_end: vec![],
        })
    }

    /// Prints `hits`, scaled to the cost of an operation in `plain`, a run with no sampling.
    pub fn print(&self, row: &str, plain: &Sample, hits: &[Hit], symbols: &Symbols) {
        let mut by_function = BTreeMap::<_, Tally>::new();
        let mut by_module = BTreeMap::<_, Tally>::new();
        let mut names = BTreeMap::new();
        for hit in hits {
            let column = usize::from(!hit.in_caller);
            let functions: Vec<_> = hit.addresses.iter().map(|&at| symbols.find(at)).collect();
            for &function in BTreeSet::from_iter(&functions) {
                names
                    .entry(function)
                    .or_insert_with(|| symbols.describe(function));
                by_function.entry(function).or_default().0[column] += 1;
            }
            by_module.entry(names[&functions[0]].0).or_default().0[column] += 1;
        }

        let line = |Tally([caller, other]): Tally, module: &str, name: &str| {
            let share = |count| count as f64 / hits.len() as f64;
            let percent = 100.0 * share(caller + other);
            let [caller, other] = [caller, other].map(|count| share(count) * plain.total as f64);
            let both = caller + other;
            println!("{percent:5.1}% {both:8.0} {caller:8.0} {other:8.0}  {module:10} {name}");
        };
        let (total, caller, samples) = (plain.total, plain.caller, hits.len());
        println!("\n{row}: {total} each, {caller} in the caller; {samples} samples");
        println!(" share     each   caller    other  module     symbol");
        for (module, tally) in by_module {
            line(tally, module, "(all)");
        }
        let mut functions = Vec::from_iter(by_function);
        functions.sort_by_key(|(_, Tally([caller, other]))| std::cmp::Reverse(caller + other));
        for (function, tally) in functions.into_iter().take(self.top) {
            let (module, name) = &names[&function];
            line(tally, module, name);
        }
    }
}

fn is_kernel_thread(pid: u32) -> bool {
    std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.is_empty())
}

impl Recording {
    pub fn start(&mut self) -> Result<()> {
        Ok(self.samplers.iter_mut().try_for_each(|it| it.enable())?)
    }

    /// Marks the start of the final sync.
    pub fn end_calls(&mut self) -> Result<()> {
        let counts = self.samplers.iter_mut().map(|it| it.read());
        self.calls_end = counts.collect::<Result<_, _>>()?;
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        Ok(self.samplers.iter_mut().try_for_each(|it| it.disable())?)
    }

    pub fn hits(mut self) -> Result<Vec<Hit>> {
        let (mut hits, mut kernel_threads) = (vec![], BTreeMap::new());
        for (sampler, calls_end) in self.samplers.iter_mut().zip(self.calls_end) {
            let mut bytes = 0;
            while let Some(record) = sampler.next_record() {
                bytes += record.len() + size_of::<u64>();
                let Record::Sample(sample) = record.parse_record()? else {
                    continue;
                };
                let pid = sample.pid().unwrap_or(0);
                let background = *kernel_threads
                    .entry(pid)
                    .or_insert_with(|| is_kernel_thread(pid));
                let time = sample.values().and_then(|group| group.entries().next());
                let chain = sample.callchain().unwrap_or_default().iter().copied();
                let addresses = sample.ip().into_iter().chain(chain);
                hits.push(Hit {
                    addresses: addresses.filter(|&at| at < CONTEXT_MARKS).collect(),
                    in_caller: !background && time.is_some_and(|time| time.value() <= calls_end),
                });
            }
            let room = BUFFER_BYTES - bytes;
            ensure!(
                room > 4096,
                "the samples overflowed: take a longer period or fewer files"
            );
        }
        Ok(hits)
    }
}
