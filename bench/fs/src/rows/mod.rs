// SPDX-License-Identifier: GPL-2.0

//! What is measured, and the target of each row.

mod data;
mod mixes;
mod names;
mod programs;

use crate::harness::Bench;
use anyhow::{ensure, Result};
use std::collections::BTreeSet;

pub struct Row {
    pub name: &'static str,
    pub title: &'static str,
    /// How many times fewer instructions than the best peer it should take.
    pub wanted: Option<f64>,
    /// How many times tmpfs's instructions the calling thread may take.
    pub caller_limit: Option<f64>,
}

impl Row {
    const fn new(name: &'static str, title: &'static str) -> Self {
        Self {
            name,
            title,
            wanted: None,
            caller_limit: None,
        }
    }

    const fn wanted(mut self, gain: f64) -> Self {
        self.wanted = Some(gain);
        self
    }

    const fn near_tmpfs(mut self) -> Self {
        self.caller_limit = Some(1.3);
        self
    }
}

/// Rows that share their files.
pub struct Group {
    pub name: &'static str,
    rows: &'static [Row],
    /// Runs the rows in the working directory, which is empty.
    pub run: fn(&mut Bench) -> Result<()>,
}

const GROUPS: &[Group] = &[
    names::FILES,
    names::DIRECTORIES,
    data::PAGES,
    data::SYNCS,
    data::STREAMS,
    mixes::MIXES,
    programs::PROGRAMS,
];

pub fn all() -> impl Iterator<Item = &'static Row> {
    GROUPS.iter().flat_map(|group| group.rows)
}

pub fn print() {
    for group in GROUPS {
        println!("{}", group.name);
        for row in group.rows {
            println!("  {:14} {}", row.name, row.title);
        }
    }
}

/// The rows that the user chose.
pub struct Selection(BTreeSet<&'static str>);

impl Selection {
    pub fn new(words: &[String]) -> Result<Self> {
        let mut chosen = BTreeSet::new();
        for word in words {
            let rows = GROUPS.iter().flat_map(|group| {
                let named = |row: &&Row| ["all", group.name, row.name].contains(&word.as_str());
                group.rows.iter().filter(named)
            });
            let names: Vec<_> = rows.map(|row| row.name).collect();
            ensure!(
                !names.is_empty(),
                "there is no row or group {word:?}: see `fs-bench rows`"
            );
            chosen.extend(names);
        }
        Ok(Self(chosen))
    }

    pub fn has(&self, row: &str) -> bool {
        self.0.contains(row)
    }

    pub fn groups(&self) -> impl Iterator<Item = &'static Group> + '_ {
        let wanted = |group: &&Group| group.rows.iter().any(|row| self.has(row.name));
        GROUPS.iter().filter(wanted)
    }
}
