// SPDX-License-Identifier: GPL-2.0

//! What the scripts have covered.

use std::collections::BTreeMap;
use std::fmt;

use crate::allowed::ALLOWED;
use crate::call::Call;
use crate::report::Value;

#[derive(Default)]
pub struct Tally {
    /// For each kind of call, how many succeeded and how many failed.
    calls: BTreeMap<&'static str, [usize; 2]>,
    pub allowed: BTreeMap<&'static str, usize>,
    pub refusals: usize,
}

impl Tally {
    pub fn count(&mut self, call: &Call, result: &Value) {
        self.calls.entry(call.name()).or_default()[usize::from(result.failed())] += 1;
    }

    pub fn add(&mut self, other: &Tally) {
        for (name, [succeeded, failed]) in &other.calls {
            let counts = self.calls.entry(name).or_default();
            *counts = [counts[0] + succeeded, counts[1] + failed];
        }
        for (name, count) in &other.allowed {
            *self.allowed.entry(name).or_default() += count;
        }
        self.refusals += other.refusals;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, [succeeded, failed]) in &self.calls {
            writeln!(f, "call {name}: {succeeded} succeeded, {failed} failed")?;
        }
        for entry in ALLOWED {
            let count = self.allowed.get(entry.name).unwrap_or(&0);
            writeln!(f, "allowed {count} times: {}. {}", entry.name, entry.reason)?;
        }
        let steps: usize = self.calls.values().flatten().sum();
        write!(
            f,
            "{steps} steps, {} refused for lack of space",
            self.refusals
        )
    }
}
