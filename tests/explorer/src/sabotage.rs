// SPDX-License-Identifier: GPL-2.0

//! Tests the tester: faults that are put into a trace, as if the core had them.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

use crate::sim::{Access, Event};

/// The core's sources, from the top of the checkout.
const CORE: &str = "rust/fs/pmfs_rs/core/src";
/// The files that implement a device, and do not use one.
const DEVICES: [&str; 2] = ["host.rs", "media.rs"];
/// The file with the steps of a batch, and the function that ends each with a fence.
const STEPS: (&str, [&str; 5]) = ("steps.rs", ["log", "claim", "link", "unlink", "release"]);

/// The functions that run only after a power cut.
const RECOVERY: [&str; 2] = ["perform", "replay"];

/// A flush, a drain or a fence in the core's source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Barrier {
    file: PathBuf,
    line: u32,
    /// The function that it is in.
    pub function: String,
    /// The method that it calls.
    pub method: &'static str,
}

/// A fault.
#[derive(Clone, Debug)]
pub enum Sabotage {
    /// The call is never made.
    Drop(Barrier),
    /// The steps that these fences end are taken in the other order.
    Swap(Barrier, Barrier),
}

fn scan(top: &Path, file: PathBuf, found: &mut Vec<Barrier>) -> Result<()> {
    let path = top.join(&file);
    if path.is_dir() {
        let names = fs::read_dir(&path)?.map(|entry| Ok(entry?.file_name()));
        let mut names = names.collect::<Result<Vec<_>>>()?;
        names.sort();
        let mut names = names
            .iter()
            .filter(|name| !DEVICES.iter().any(|device| name == device));
        return names.try_for_each(|name| scan(top, file.join(name), found));
    }
    let source = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
    let mut function = "";
    let lines = source.lines().take_while(|text| *text != "#[cfg(test)]");
    for (text, line) in lines.zip(1..) {
        let code = text.split("//").next().unwrap_or_default();
        if let Some((_, rest)) = code.split_once("fn ") {
            function = rest.split(['(', '<']).next().unwrap_or_default();
        }
        let calls = [
            ("flush", ".flush("),
            ("drain", ".drain()"),
            ("fence", ".fence()"),
        ];
        let calls = calls.iter().filter(|(_, call)| code.contains(call));
        found.extend(calls.map(|&(method, _)| Barrier {
            file: file.clone(),
            line,
            function: function.to_owned(),
            method,
        }));
    }
    Ok(())
}

impl Barrier {
    /// All that the core's source has.
    pub fn all() -> Result<Vec<Self>> {
        let mut found = Vec::new();
        let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        scan(&top, CORE.into(), &mut found)?;
        Ok(found)
    }

    /// Whether this made `event`.
    pub fn made(&self, event: &Event) -> bool {
        let method = match event.access {
            Access::Flush(..) => "flush",
            Access::Drain => "drain",
            Access::Fence => "fence",
            _ => return false,
        };
        let here = |site: crate::sim::Site| {
            site.line() == self.line && Path::new(site.file()).ends_with(&self.file)
        };
        method == self.method && event.site.is_some_and(here)
    }
}

impl Sabotage {
    /// Each barrier dropped, and each step of a batch swapped with the next.
    pub fn all() -> Result<Vec<Self>> {
        let barriers = Barrier::all()?;
        let (file, functions) = STEPS;
        let fences = functions.iter().map(|function| {
            let mut fences = barriers.iter().filter(|each| each.method == "fence");
            let fence = fences.find(|each| each.file.ends_with(file) && each.function == *function);
            fence.with_context(|| format!("no fence in {function} in {file}"))
        });
        let fences = fences.collect::<Result<Vec<_>>>()?;
        let swaps = fences.windows(2);
        let swaps = swaps.map(|pair| Self::Swap(pair[0].clone(), pair[1].clone()));
        let drops = barriers.iter().cloned().map(Self::Drop);
        Ok(drops.chain(swaps).collect())
    }

    fn barrier(&self) -> &Barrier {
        let (Self::Drop(barrier) | Self::Swap(barrier, _)) = self;
        barrier
    }

    /// Whether it would change `event`.
    pub fn touches(&self, event: &Event) -> bool {
        self.barrier().made(event)
    }

    /// Whether only a second cut can show it.
    pub fn is_in_recovery(&self) -> bool {
        RECOVERY.contains(&self.barrier().function.as_str())
    }

    /// Changes `trace`, but not its length.
    pub fn commit(&self, trace: &mut [Event]) {
        match self {
            Self::Drop(barrier) => {
                let calls = trace.iter_mut().filter(|event| barrier.made(event));
                calls.for_each(|event| event.access = Access::Flush(0, 0));
            }
            Self::Swap(first, second) => {
                let is_fence = |event: &Event| matches!(event.access, Access::Fence);
                let fences: Vec<_> = (0..trace.len())
                    .filter(|&at| is_fence(&trace[at]))
                    .collect();
                for ends in fences.windows(3) {
                    let [before, middle, end] = [ends[0], ends[1], ends[2]];
                    if first.made(&trace[middle]) && second.made(&trace[end]) {
                        // What earlier calls stored is no part of the step.
                        let own = |&at: &usize| trace[at].cpu == trace[middle].cpu;
                        let start = (before + 1..=middle).rev().take_while(own).last();
                        trace[start.unwrap_or(middle)..=end].rotate_right(end - middle);
                    }
                }
            }
        }
    }
}

impl fmt::Display for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.file.strip_prefix(CORE).unwrap_or(&self.file).display();
        write!(
            f,
            "the {} in {} ({file}:{})",
            self.method, self.function, self.line
        )
    }
}

impl fmt::Display for Sabotage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drop(barrier) => write!(f, "drop {barrier}"),
            Self::Swap(first, second) => {
                write!(
                    f,
                    "swap the steps {} and {}",
                    first.function, second.function
                )
            }
        }
    }
}
