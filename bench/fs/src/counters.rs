// SPDX-License-Identifier: GPL-2.0

//! Counts that the kernel keeps, read before and after each row.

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
}
