// SPDX-License-Identifier: GPL-2.0

//! Workloads of two threads.

use fastrand::Rng;

use super::{after, tree, POOL};
use crate::workload::Workload;

/// Two threads have names of their own, which end in `1` and `2`, in the same two directories.
const SHARED_TREE: &str = "\
    mkdir p; mkdir q; create p/keep; create q/keep; create both; write both 0 10; \
    truncate both 40k; create p/f{1..3}; write p/f{1..3} 0 5000; mkdir p/d{1..3}; create q/g{1..3}";

/// `@` is the thread's number. Calls on `both` keep to what the VFS lets run at once.
const THREAD_CALLS: &[&str] = &[
    "create p/n@",
    "mkdir q/n@",
    "create p/d@/n",
    "link p/f@ q/n@",
    "link both p/n@",
    "remove p/f@",
    "remove p/n@",
    "remove q/n@",
    "remove p/d@",
    "open p/f@ #@; remove p/f@",
    "close #@",
    "rename p/f@ q/g@",
    "rename p/n@ p/f@",
    "rename p/d@ q/d@",
    "exchange p/f@ q/g@",
    "write p/f@ 4000 5000",
    "write p/n@ 0 100",
    "write q/g@ 0 100",
    "truncate p/f@ 0",
    "truncate p/f@ 7",
    "punch p/f@ 0 4k",
    "setxattr both user.@ 200",
    "store both @0000 9",
    "chmod both",
    "fsync both",
    "fsync p",
    "fsync p/n@",
    "fdatasync p/f@",
    "fsync q/g@",
];

/// Two threads of three calls each, beside the persister.
pub fn threads(seeds: std::ops::Range<u64>) -> Vec<Workload> {
    threads_of(seeds, "", THREAD_CALLS)
}

/// The same, in one borrower.
pub fn threads_in_loans(seeds: std::ops::Range<u64>) -> Vec<Workload> {
    // The kernel would hold a file that is open, and each thread has its own list of those.
    let is_kernels = |call: &&str| {
        let starts = [
            "open",
            "close",
            "rename p/d",
            "exchange",
            "punch",
            "setxattr",
            "store",
        ];
        starts.iter().any(|start| call.starts_with(start))
    };
    let served = THREAD_CALLS
        .iter()
        .copied()
        .filter(|call| !is_kernels(call));
    threads_of(seeds, "lend; ", &Vec::from_iter(served))
}

fn threads_of(seeds: std::ops::Range<u64>, first: &str, choices: &[&str]) -> Vec<Workload> {
    let start = tree(SHARED_TREE);
    let workload = |seed| {
        let mut rng = Rng::with_seed(seed);
        let scripts = ["1", "2"].map(|number| {
            let (mut model, mut calls) = (start.clone(), Vec::new());
            while calls.len() < 3 {
                let call = choices[rng.usize(..choices.len())].replace('@', number);
                if let Some(next) = after(&model, &call) {
                    model = next;
                    calls.push(call);
                }
            }
            calls.join("; ")
        });
        Workload {
            seed,
            ..Workload::new(POOL, SHARED_TREE, first.to_owned() + &scripts.join(" | "))
        }
    };
    seeds.map(workload).collect()
}
