// SPDX-License-Identifier: GPL-2.0

//! What is measured.

mod data;
mod mixes;
mod names;
mod neighbours;
mod programs;
pub mod threads;
mod turns;

pub use neighbours::work_as_tenant;
pub use turns::work_as_partner;

use crate::harness::Bench;
use anyhow::{ensure, Result};
use std::collections::BTreeSet;

pub struct Row {
    pub name: &'static str,
    pub title: &'static str,
}

impl Row {
    const fn new(name: &'static str, title: &'static str) -> Self {
        Self { name, title }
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
    turns::TURNS,
    threads::THREADS,
    neighbours::NEIGHBOURS,
];

/// Returns the rows that get a line each. Those of threads have a table of their own.
pub fn listed() -> impl Iterator<Item = &'static Row> {
    let groups = GROUPS.iter().filter(|it| it.name != threads::THREADS.name);
    groups.flat_map(|group| group.rows)
}

pub fn print() {
    for group in GROUPS {
        println!("{}", group.name);
        for row in group.rows {
            println!("  {:24} {}", row.name, row.title);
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
