// SPDX-License-Identifier: GPL-2.0

//! One large directory: the working directory.

use crate::names::{name, probes, resident, PROBES};
use anyhow::{anyhow, ensure, Result};
use bench_meter::{drop_caches, last_tick, settle, sync, thread_time, Meter};
use rustix::fs::{self, Mode, OFlags};
use std::collections::HashSet;
use std::mem::replace;
use std::ops::Range;

fn open(name: &str, flags: OFlags) -> Result<()> {
    Ok(fs::open(name, flags, Mode::from(0o644)).map(drop)?)
}

fn create(name: &str) -> Result<()> {
    open(name, OFlags::CREATE | OFlags::EXCL)
}

pub fn add(numbers: Range<usize>) -> Result<()> {
    numbers.map(resident).try_for_each(|name| create(&name))?;
    sync()
}

pub fn visit(names: usize) -> Result<()> {
    let mut found = 0;
    for entry in std::fs::read_dir(".")? {
        let about = entry?.metadata()?;
        found += usize::from(about.is_file() && about.len() == 0);
    }
    ensure!(found == names, "found {found} of {names} files");
    Ok(())
}

pub fn fill(numbers: Range<usize>) -> Result<()> {
    // So that no create waits for room in the queue, which is not a cost of growth.
    const BETWEEN_SYNCS: usize = 1000;
    let (calls, mut costs) = (numbers.len(), Vec::with_capacity(numbers.len()));
    let (mut blocks, mut growths) = (fs::stat(".")?.st_blocks, Vec::new());
    for number in numbers {
        let (name, tick, start) = (resident(number), last_tick(), thread_time());
        create(&name)?;
        let cost = thread_time() - start;
        let grew = replace(&mut blocks, fs::stat(".")?.st_blocks) < blocks;
        // A tick, and the deferred work that follows it, is charged to the call that it interrupts.
        if last_tick() == tick {
            costs.push(cost);
            growths.extend(grew.then_some(cost));
        }
        if number % BETWEEN_SYNCS == 0 {
            sync()?;
        }
    }
    println!("of {calls} creates, those that met no timer tick:");
    summarise("all", costs);
    summarise("those that gave the table a page", growths);
    sync()
}

fn summarise(what: &str, mut costs: Vec<i64>) {
    costs.sort_unstable();
    if let Some(most) = costs.last() {
        let count = costs.len();
        let [median, high] = [500, 999].map(|rank| costs[count * rank / 1000]);
        println!("  {what}: {count}, median {median}, 99.9th percentile {high}, most {most}");
    }
}

pub fn empty(numbers: Range<usize>) -> Result<()> {
    numbers.map(resident).try_for_each(fs::unlink)?;
    sync()
}

pub fn probe() -> Result<()> {
    let (meter, old, new) = (Meter::open()?, probes('a'), probes('b'));
    let price = |call: &str, action: &dyn Fn(usize) -> Result<()>| -> Result<()> {
        settle()?;
        let cost = meter.measure(|| (0..PROBES).try_for_each(action).and_then(|()| sync()))?;
        println!("{call}: {}", cost / PROBES as i64);
        Ok(())
    };
    price("create", &|number| create(&old[number]))?;
    drop_caches()?;
    price("lookup, cold", &|number| open(&old[number], OFlags::PATH))?;
    price("rename", &|number| {
        Ok(fs::rename(&old[number], &new[number])?)
    })?;
    price("unlink", &|number| Ok(fs::unlink(&new[number])?))
}

/// Each resident name must be listed exactly once. The changes are made between the reads, so
/// that they meet the listing on one CPU too.
pub fn churn(residents: usize) -> Result<()> {
    const NAMES_PER_CHANGE: usize = 8;
    let mut unseen: HashSet<_> = (0..residents).map(resident).collect();
    let (mut made, mut removed) = (0, 0);
    for (count, entry) in std::fs::read_dir(".")?.enumerate() {
        let listed = entry?
            .file_name()
            .into_string()
            .map_err(|it| anyhow!("{it:?} is garbled"))?;
        ensure!(
            listed.starts_with('c') || unseen.remove(&listed),
            "{listed:?} is listed twice"
        );
        if count % NAMES_PER_CHANGE == 0 {
            create(&name('c', made))?;
            made += 1;
            // Half of them stay for now, so that the table grows.
            if made % 2 == 0 {
                fs::unlink(name('c', removed))?;
                removed += 1;
            }
        }
    }
    (removed..made).try_for_each(|number| fs::unlink(name('c', number)))?;
    ensure!(unseen.is_empty(), "{} names were not listed", unseen.len());
    println!("{residents} names listed once each, while {made} came and {removed} went");
    Ok(())
}
