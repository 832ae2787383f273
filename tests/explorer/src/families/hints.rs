// SPDX-License-Identifier: GPL-2.0

//! Workloads on files that have extent hints.

use super::upkeep::with_quotas;
use super::{seeded, POOL, TREE};
use crate::workload::Workload;

/// Writes and faults that take more space than they fill. None of that may ever show what it held.
pub fn hints(seeds: std::ops::Range<u64>) -> Vec<Workload> {
    let cases = [
        (POOL, "hint q/z 16k; write q/z 0 9; fsync q/z; write q/z 9000 9; write q/z 30k 5000; fsync q/z"),
        (POOL, "hint q/z 32k; truncate q/z 50000; store q/z 40k 4; store q/z 8190 4; truncate q/z 9"),
        (POOL, "hint q/z 16k; write q/z 5000 9; clone q/z 0 q/c 0 5009; write q/z 9 9; write q/z 20k 9"),
        (POOL, "hint q/z 8k; write q/z 0 16k; punch q/z 0 16k; write-zeros q/z 9 4k; chmod q/z; write q/z 1m 9"),
        // There is room for the first unit alone, and then for none.
        (POOL, "hint q/z 256k; write q/z 9 9; write q/z 300k 9; fsync q/z; write q/z 600k 200k"),
        // The file gets a cell while there is no room, and leaves it by a write past its end.
        (POOL, "hint q/z 128k; write q/c 0 260k; write q/z 0 9; remove q/c; sync; write q/z 1700 9"),
        (1100, "hint q/z 2m; write q/z 3m 9; fsync q/z; write q/z 2m 9; remove q/z"),
    ];
    let fixed = cases.map(|(pool, script)| Workload::new(pool, TREE, script));
    let counted = with_quotas(fixed[0].clone());
    let random = seeded(seeds).into_iter().map(|workload| {
        let hinted = |op: &str| match *Vec::from_iter(op.split(' ')) {
            ["create", path, ..] | ["truncate", path, "0"] => format!("{op}; hint {path} 16k"),
            _ => op.to_owned(),
        };
        Workload {
            script: Vec::from_iter(workload.script.split("; ").map(hinted)).join("; "),
            ..workload
        }
    });
    let fixed = fixed.into_iter().chain([counted]);
    fixed
        .flat_map(Workload::on_each_rig)
        .chain(random)
        .collect()
}
