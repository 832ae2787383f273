// SPDX-License-Identifier: GPL-2.0

//! Counts that the kernel or the emulator keeps, taken before and after each row.

use crate::record::Sample;
use anyhow::{ensure, Context, Result};
use std::collections::BTreeMap;
use std::fs::read_to_string;
use std::path::PathBuf;

#[derive(clap::Args, Default)]
pub struct Counters {
    /// A file of "name value" lines, such as /sys/kernel/debug/pmfs_rs/pmem0/counters
    #[arg(long, value_name = "FILE")]
    counters: Option<PathBuf>,
    /// Counts the interrupts with this name. virtio-pmem raises one for each device flush
    #[arg(long, value_name = "NAME")]
    interrupts: Option<String>,
    /// The file to which the QEMU plugin of bench/fs/tally writes
    #[arg(long, value_name = "FILE")]
    tally: Option<PathBuf>,
}

/// The name under which interrupts are reported.
pub const INTERRUPTS: &str = "interrupts";

impl Counters {
    pub fn read(&self) -> Result<BTreeMap<String, u64>> {
        let mut counts = BTreeMap::new();
        if let Some(path) = &self.counters {
            let text = read_to_string(path).with_context(|| format!("cannot read {path:?}"))?;
            counts.extend(text.lines().filter_map(|line| {
                let (name, value) = line.split_once(' ')?;
                Some((name.into(), value.trim().parse().ok()?))
            }));
        }
        if let Some(name) = &self.interrupts {
            let text = read_to_string("/proc/interrupts")?;
            let lines: Vec<_> = text.lines().filter(|line| line.ends_with(name)).collect();
            ensure!(!lines.is_empty(), "no interrupt is called {name:?}");
            let words = lines.iter().flat_map(|line| line.split_whitespace());
            let per_cpu = words.filter_map(|word| word.parse::<u64>().ok());
            counts.insert(INTERRUPTS.into(), per_cpu.sum());
        }
        Ok(counts)
    }

    /// Adds what the plugin counted to the latest samples, each of which lay between two marks.
    /// The file is read only now, as the guest's clock leaps while it waits for the host.
    pub fn add_tallies(&self, samples: Vec<&mut Sample>) -> Result<()> {
        let Some(path) = &self.tally else {
            return Ok(());
        };
        let text = read_to_string(path).with_context(|| format!("cannot read {path:?}"))?;
        add_tallies(&text, samples).with_context(|| format!("{path:?} is not the plugin's file"))
    }
}

fn add_tallies(text: &str, samples: Vec<&mut Sample>) -> Result<()> {
    let mut lines = text.lines().rev();
    let mut previous_mark = || -> Result<Vec<u64>> {
        let words = lines.next().context("a mark is missing")?.split(' ');
        Ok(words.map(str::parse).collect::<Result<_, _>>()?)
    };
    for sample in samples.into_iter().rev() {
        let (end, start) = (previous_mark()?, previous_mark()?);
        for (name, (start, end)) in bench_tally::COUNTS.iter().zip(start.into_iter().zip(end)) {
            let rise = end.checked_sub(start).context("a count fell")?;
            sample.counts.insert(name.to_string(), rise);
        }
    }
    Ok(())
}

#[test]
fn the_last_marks_go_to_the_samples_in_pairs() {
    let text = "0 0 0 0\n1 1 1 1\n2 2 2 2\n5 2 10 3\n6 6 10 4\n6 7 74 9\n";
    let mut samples: [Sample; 4] = Default::default();
    add_tallies(text, samples.iter_mut().take(2).collect()).unwrap();
    let counts = |index: usize| bench_tally::COUNTS.map(|name| samples[index].counts[name]);
    assert_eq!([counts(0), counts(1)], [[3, 0, 8, 1], [0, 1, 64, 5]]);
    assert!(add_tallies(text, samples.iter_mut().collect()).is_err());
}
