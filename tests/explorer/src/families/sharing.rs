// SPDX-License-Identifier: GPL-2.0

//! Workloads on files that share pages.

use fastrand::Rng;
use pmfs_core::format::layout::CHUNK_PAGES;

use super::upkeep::with_quotas;
use super::{after, subject, tree, POOL, TREE};
use crate::random::{self, Scale};
use crate::script::STAGING;
use crate::workload::Workload;

/// What can be done once `p/a`, `q/z` and the middle of `p/b` have pages in common.
const CLONE_CALLS: &[&str] = &[
    "write p/a 4000 200",
    "write q/z 5000 9",
    "write q/z 9000 9",
    "store q/z 10 4",
    "atomic q/z 0 4k",
    "truncate q/z 9",
    "truncate p/a 6000",
    "truncate p/a 0",
    "punch q/z 100 8092",
    "zero p/a 0 4k",
    "allocate q/z 0 12k",
    "collapse p/b 0 4k",
    "remove q/z",
    "remove p/b",
    "rename q/c q/z",
    "clone q/z 0 q/u 4k 4k",
    "clone p/b 0 q/u 0 8k",
    "clone q/u 0 p/a 0 12k",
    "clone p/b 0 p/b 16k 12298",
    "clone q/c 0 p/a 8k 100",
    "clone p/a 0 q/c 0 5000",
    "create q/n; clone q/c 0 q/n 0 100",
    "create q/n; clone p/a 0 q/n 0 5000; remove q/n",
    "create q/n; copy p/b 0 q/n 0 12298",
    "copy p/b 0 q/u 0 12k",
    "copy p/b 8k p/b 20k 4106",
    "write q/z 0 1; clone q/z 0 q/u 0 4k; store q/z 1 1; dedupe q/u 0 q/z 0 4k",
    "fault q/z 0 1; dedupe p/a 0 q/z 0 5000",
];

/// Room for [`NODES`], and for what follows it.
const NODES_POOL: u64 = 9 * CHUNK_PAGES;

/// `f` and `g` have two folded nodes in common, and a page.
const NODES: &str = "create f; write f 0 4100k; remount 1; create g; clone f 0 g 0 4100k; create h";

/// A node is shared that the reaper has only just folded.
pub(super) fn fold_and_clone() -> Workload {
    Workload::new(
        NODES_POOL,
        "create f; allocate f 0 4m; write f 0 2044k; create g",
        "write f 2044k 4k; sync; persist; clone f 0 g 0 4m; sync",
    )
}

/// What can be done after [`NODES`].
const NODE_CALLS: &[&str] = &[
    "write g 3m 9",
    "write f 2044k 8k; fsync f",
    "remove f; remove g",
    "store g 9 9",
    "atomic g 2m 8k",
    "truncate g 3m; truncate g 3100k",
    "truncate f 2m",
    "punch g 4k 8k",
    "punch f 0 4m",
    "zero g 8k 8k",
    "collapse g 4k 4k",
    "insert f 0 2m",
    "remove f",
    "truncate f 0; write g 0 9; fsync g",
    "clone g 0 h 0 4m",
    "clone f 2m h 1g 2m",
    "clone f 0 f 6m 2m",
    "clone f 4k h 0 8k",
    "clone f 0 g 2m 2m",
    "copy f 0 h 2m 2m",
];

/// Files that share folded nodes, with a script for each seed: first each call alone, and then pairs.
pub fn common_nodes(seeds: std::ops::Range<u64>) -> Vec<Workload> {
    let scripts = seeds.enumerate().map(|(number, seed)| {
        let mut rng = Rng::with_seed(seed);
        let [first, second] = [(); 2].map(|()| NODE_CALLS[rng.usize(..NODE_CALLS.len())]);
        NODE_CALLS
            .get(number)
            .map_or(format!("{first}; {second}"), |call| call.to_string())
    });
    let workloads = scripts.map(|script| Workload::new(NODES_POOL, NODES, script));
    workloads.chain(fold_and_clone().on_each_rig()).collect()
}

/// Snapshots, alone and amid random calls.
pub fn snapshots(seeds: std::ops::Range<u64>) -> Vec<Workload> {
    let setup = format!("{TREE}; mkdir {STAGING}");
    let scripts = [
        "snapshot p s; fsync .",
        "snapshot . q/s; write p/a 10 70; remove q/s/p/b; fsync q/s",
        "write p/b 5000 4000; create p/n; snapshot p s; truncate p/b 0; snapshot s t; sync",
    ];
    let fixed = scripts.map(|script| Workload::new(4 * POOL, &setup, script));
    let large = Workload::new(
        NODES_POOL,
        &format!("{NODES}; mkdir {STAGING}"),
        "snapshot . s; write f 3m 9",
    );
    // The random calls must leave the place for the copy alone.
    let start = tree(TREE);
    let random = seeds.map(|seed| {
        let calls = random::cloning_script(&start, Scale::Small, 4 + seed as usize % 8, seed);
        let script = format!("{calls}; snapshot . s; {calls}");
        let workload = Workload {
            seed,
            ..Workload::new(8 * POOL, &setup, script)
        };
        if seed % 3 == 0 {
            with_quotas(workload)
        } else {
            workload
        }
    });
    let fixed = fixed.into_iter().flat_map(Workload::on_each_rig);
    fixed.chain([large]).chain(random).collect()
}

/// Files that share pages: each call alone and after each other, large maps, a full device, the most owners, and
/// random scripts.
pub fn clones(seeds: std::ops::Range<u64>) -> Vec<Workload> {
    let setup = format!("{TREE}; clone p/a 0 q/z 0 5000; clone p/a 0 p/b 4k 4k");
    let (start, mut all) = (tree(&setup), Vec::new());
    let chosen = CLONE_CALLS
        .iter()
        .cycle()
        .skip(seeds.start as usize % CLONE_CALLS.len());
    for (first, others) in CLONE_CALLS.iter().map(|call| {
        (
            call,
            chosen
                .clone()
                .take(CLONE_CALLS.len().min(seeds.clone().count() / 16)),
        )
    }) {
        let Some(model) = after(&start, first) else {
            continue;
        };
        let alone = format!("{first}; fsync {}", subject(first, &model));
        all.extend(Workload::new(POOL, &setup, &alone).on_each_rig());
        for second in others.filter(|second| after(&model, second).is_some()) {
            all.extend(
                [first.to_string(), alone.clone()]
                    .map(|first| Workload::new(POOL, &setup, format!("{first}; {second}"))),
            );
        }
    }
    let large = "create f; write f 2m 2m; write f 0 9; create g";
    let crowded = "create f; write f 0 8k; create g; clone f 0 g {0..63}00k 4k";
    let full = "create f; write f 0 20k; create g; clone f 0 g 0 20k; create h; write h 0 99k";
    let fixed = [
        (
            700,
            large,
            "clone f 0 g 0 4m; fsync g; write g 3m 9; remove f; sync; truncate g 0",
        ),
        (
            700,
            large,
            "clone f 2m g 4k 2m; copy f 2m g 4092k 12k; truncate f 0; remove g",
        ),
        (
            700,
            large,
            "write g 8m 9; allocate g 4m 8k; clone f 2m g 2m 2m; write g 4m 9; write g 8m 9",
        ),
        (
            700,
            "create f; write f 0 2m; create g",
            "clone f 0 g 0 2m; fsync g; truncate f 0; remove g",
        ),
        (
            POOL,
            crowded,
            "clone f 0 g 8k 4k; clone f 0 g 16k 4k; clone f 0 g 24k 8k; write g 16k 9; remove f",
        ),
        (
            16,
            full,
            "write g 0 9; truncate g 30k; punch f 9 9; clone f 0 h 8k 8k; remove f; write g 0 20k",
        ),
    ];
    all.extend(fixed.map(|(pool, setup, script)| Workload::new(pool, setup, script)));
    all.extend(seeds.map(|seed| {
        let script = random::cloning_script(&start, Scale::Small, 6 + seed as usize % 12, seed);
        let workload = Workload {
            seed,
            ..Workload::new(4 * POOL, &setup, script)
        };
        if seed % 5 == 0 {
            with_quotas(workload)
        } else {
            workload
        }
    }));
    all
}
