// SPDX-License-Identifier: GPL-2.0

//! The results, as they are kept in JSON.

use crate::profile::Hit;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// The system that the targets are set for.
pub const SUBJECT: &str = "pmfs_rs";
/// The same in a coffer, under `pmfs run`.
pub const COFFER: &str = "pmfs_rs-coffer";
/// The system that persists nothing, and so marks the limit.
pub const LIMIT: &str = "tmpfs";

/// The size that the targets are set for.
pub const STANDARD_FILES: u32 = 10_000;

/// What a nanosecond means.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    /// One guest instruction, under QEMU's icount
    Instructions,
    /// Time in an emulated machine
    Emulated,
    /// Time on real hardware
    #[default]
    Real,
}

/// The wall times that half of the operations, and 99% of them, do not exceed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Latency {
    pub median: u64,
    pub p99: u64,
}

/// One measurement of a row. Times are nanoseconds for one operation.
#[derive(Default, Serialize, Deserialize)]
pub struct Sample {
    pub operations: usize,
    /// CPU time of all tasks, with the final sync.
    pub total: u64,
    /// CPU time of the calling threads, without the final sync.
    pub caller: u64,
    /// Wall time, with the final sync.
    pub elapsed: u64,
    /// The wall time that 99.9% of the operations do not exceed.
    pub p999: Option<u64>,
    /// A row that runs beside other work has this in place of the other figures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency: Option<Latency>,
    /// How far each counter rose over the whole row.
    pub counts: BTreeMap<String, u64>,
    #[serde(skip)]
    pub hits: Vec<Hit>,
}

impl Sample {
    /// Returns how far a counter rose for one operation.
    pub fn each(&self, counter: &str) -> Option<f64> {
        Some(*self.counts.get(counter)? as f64 / self.operations as f64)
    }
}

/// All measurements of one row on one file system.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub system: String,
    pub row: String,
    pub clock: Clock,
    pub files: u32,
    pub samples: Vec<Sample>,
}

impl Record {
    fn key(&self) -> (Clock, u32, &str, &str) {
        (self.clock, self.files, &self.system, &self.row)
    }

    /// Returns the least, the median and the greatest of a figure.
    pub fn spread(&self, figure: impl Fn(&Sample) -> Option<f64>) -> Option<[f64; 3]> {
        let mut values: Vec<_> = self.samples.iter().filter_map(figure).collect();
        values.sort_by(f64::total_cmp);
        Some([*values.first()?, values[values.len() / 2], *values.last()?])
    }

    pub fn median(&self, figure: impl Fn(&Sample) -> Option<u64>) -> Option<f64> {
        Some(self.spread(|sample| Some(figure(sample)? as f64))?[1])
    }
}

#[derive(Default)]
pub struct Results(Vec<Record>);

impl Results {
    /// Reads JSON files, in which later records replace earlier ones.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut results = Self::default();
        for path in paths {
            let text = std::fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
            let records: Vec<Record> = serde_json::from_slice(&text)
                .with_context(|| format!("{path:?} does not hold results"))?;
            for record in records {
                results.0.retain(|old| old.key() != record.key());
                results.0.push(record);
            }
        }
        results.sort();
        Ok(results)
    }

    /// Puts the largest set of instruction counts first.
    fn sort(&mut self) {
        let set = |record: &Record| (record.clock, std::cmp::Reverse(record.files));
        self.0
            .sort_by(|a, b| (set(a), a.key()).cmp(&(set(b), b.key())));
    }

    /// Completes our rows from `earlier`. Its figures for the subject may be stale, so never those.
    pub fn fill_in(&mut self, earlier: Self) {
        for old in earlier.0 {
            let same_row =
                |new: &Record| (new.clock, new.files, &new.row) == (old.clock, old.files, &old.row);
            let missing =
                self.0.iter().any(same_row) && self.0.iter().all(|new| new.key() != old.key());
            if missing && !old.system.starts_with(SUBJECT) {
                self.0.push(old);
            }
        }
        self.sort();
    }

    pub fn add_sample(&mut self, record: Record) {
        match self.0.iter_mut().find(|old| old.key() == record.key()) {
            Some(old) => old.samples.extend(record.samples),
            None => self.0.push(record),
        }
    }

    /// Prints a record on each line, so that a change to the results makes a small diff.
    pub fn print(&self) -> Result<()> {
        let lines = self.0.iter().map(serde_json::to_string);
        println!(
            "[\n{}\n]",
            lines.collect::<Result<Vec<_>, _>>()?.join(",\n")
        );
        Ok(())
    }

    /// Splits the records into sets that may be compared.
    pub fn sets(&self) -> impl Iterator<Item = Set> {
        let alike = |a: &Record, b: &Record| (a.clock, a.files) == (b.clock, b.files);
        self.0.chunk_by(alike).map(|records| Set {
            clock: records[0].clock,
            files: records[0].files,
            records,
        })
    }
}

/// Records with the same clock and size.
pub struct Set<'a> {
    pub clock: Clock,
    pub files: u32,
    records: &'a [Record],
}

/// Is `system` a rival, rather than a variant of the subject or the limit?
fn is_peer(system: &str) -> bool {
    !system.starts_with(SUBJECT) && system != LIMIT
}

impl Set<'_> {
    /// Returns the subject and its variants, the peers, then the limit.
    pub fn systems(&self) -> Vec<&str> {
        let names: BTreeSet<_> = self.records.iter().map(|it| it.system.as_str()).collect();
        let mut names = Vec::from_iter(names);
        names.sort_by_key(|&name| (name == LIMIT, is_peer(name)));
        names
    }

    fn find(&self, system: &str, row: &str) -> Option<&Record> {
        let mut records = self.records.iter();
        records.find(|it| it.system == system && it.row == row)
    }

    /// Returns the record of a row that measures costs.
    pub fn get(&self, system: &str, row: &str) -> Option<&Record> {
        let has_costs = |record: &&Record| record.samples.iter().all(|it| it.latency.is_none());
        self.find(system, row).filter(has_costs)
    }

    pub fn latency(&self, system: &str, row: &str, figure: fn(Latency) -> u64) -> Option<f64> {
        self.find(system, row)?
            .median(|sample| sample.latency.map(figure))
    }

    pub fn total(&self, system: &str, row: &str) -> Option<f64> {
        self.get(system, row)?.median(|sample| Some(sample.total))
    }

    /// Returns how many times less CPU time `system` takes than the best peer.
    pub fn gain(&self, system: &str, row: &str) -> Option<f64> {
        self.gain_in(system, row, |sample| Some(sample.total as f64))
    }

    /// Returns how many times less of `cost` `system` has than the best peer.
    pub fn gain_in(
        &self,
        system: &str,
        row: &str,
        cost: impl Fn(&Sample) -> Option<f64>,
    ) -> Option<f64> {
        let median = |system| Some(self.get(system, row)?.spread(&cost)?[1]);
        let peers = self.systems().into_iter().filter(|name| is_peer(name));
        Some(peers.filter_map(median).min_by(f64::total_cmp)? / median(system)?)
    }
}

#[test]
fn the_gain_is_against_the_best_peer_and_old_figures_fill_only_the_peers() {
    let results = |figures: &[(&str, &str, u64)]| {
        let record = |&(system, row, total): &(&str, &str, u64)| {
            let sample = serde_json::json!({
                "operations": 1, "total": total, "caller": 0, "elapsed": 0, "counts": {}
            });
            Record {
                system: system.into(),
                row: row.into(),
                clock: Clock::Instructions,
                files: 100,
                samples: vec![serde_json::from_value(sample).unwrap()],
            }
        };
        Results(figures.iter().map(record).collect())
    };
    let mut new = results(&[("pmfs_rs", "create", 10), ("ext4", "create", 50)]);
    new.fill_in(results(&[
        ("ext4", "create", 20),
        ("xfs", "create", 40),
        ("tmpfs", "create", 5),
        ("pmfs_rs-alone", "create", 1),
        ("xfs", "mkdir", 1),
    ]));
    let set = new.sets().next().unwrap();
    assert_eq!(set.systems(), ["pmfs_rs", "ext4", "xfs", "tmpfs"]);
    assert_eq!(set.gain(SUBJECT, "create"), Some(4.0));
    assert_eq!(set.total("xfs", "mkdir"), None);
}
