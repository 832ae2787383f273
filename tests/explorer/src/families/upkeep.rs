// SPDX-License-Identifier: GPL-2.0

//! Workloads with what an administrator does to a whole volume: growing, quotas, scrubs and the upgrade.

use pmfs_core::format::layout::{CHUNK_PAGES, GROUP_PAGES};

use super::{seeded, threads, POOL, TREE};
use crate::released;
use crate::workload::Workload;

/// A file system that grows while it is in use, and then uses what it has gained.
pub fn growth(seeds: std::ops::Range<u64>) -> Vec<Workload> {
    // The pool that ends so many pages past the first GiB, or with a negative number before it.
    let at_a_gib = |pages: i64| (GROUP_PAGES - CHUNK_PAGES).saturating_add_signed(pages);
    let full = "create f; create g; write f 0 99k";
    let cases = [
        // Within a word of marks, within a chunk, and into a new chunk.
        (17, full, "grow 12k; write g 0 8k; fsync g; grow 40k; write g 8k 99k"),
        (16, full, "write g 0 9k; grow 2m; write g 0 9k; fsync g; remove f"),
        (512, "create f; allocate f 0 1900k", "grow 2m; allocate f 2m 2m; write f 3m 9; fsync f"),
        // With notes, a closed batch and an orphan under way.
        (POOL, TREE, "write p/b 20k 9; fsync p/b; seal; create #t; remove p/a; grow 1m; write #t 0 5000; fsync p"),
        (POOL, TREE, "grow 4k; freeze; grow 4k; relabel; remount 2; grow 8k"),
        // Over the header of the next GiB, from before it, from within it and from its end.
        (at_a_gib(-3), "create f", "grow 2m; write f 0 9"),
        (at_a_gib(0), "create f", "grow 8k; grow 252k; grow 4k; grow 1m"),
    ];
    let fixed = cases.map(|(pool, setup, script)| Workload::new(pool, setup, script));
    let among_calls = seeded(seeds.clone()).into_iter().map(|workload| {
        let mut ops = Vec::from_iter(workload.script.split("; "));
        ops.insert(ops.len() / 2, "grow 20k");
        let script = ops.join("; ");
        Workload {
            pool: 20,
            script,
            ..workload
        }
    });
    let beside_threads = threads(seeds).into_iter().map(|workload| Workload {
        script: workload.script + " | grow 12k; grow 2000k",
        ..workload
    });
    let fixed = fixed.into_iter().flat_map(Workload::on_each_rig);
    fixed.chain(among_calls).chain(beside_threads).collect()
}

/// A file system with quotas. Each call that makes an inode or changes its attributes brings three new ids.
pub fn quotas(seeds: std::ops::Range<u64>) -> Vec<Workload> {
    let cases = [
        (POOL, "limit; write p/b 20k 9; fsync p/b; chmod p/b; fsync p/b; limit; scrub"),
        (POOL, "setxattr p/a user.a 5000; write q/c 0 3000; fsync q/c; chmod q; remove q/c; fsync q"),
        (POOL, "insert p/b 0 8k; collapse p/b 0 4k; create #t; write #t 0 9000; fsync #t"),
        // The table grows, and then the records of ids that have gone are used again.
        (POOL, "create q/n{0..14}; fsync q; remove q/n{0..14}; chmod p/a; create q/m{0..30}; fsync q"),
        (700, "allocate p/a 0 2200k; sync; truncate p/a 0; persist; allocate p/a 0 100k; remove p/a; remove q/l"),
    ];
    let fixed = cases.map(|(pool, script)| with_quotas(Workload::new(pool, TREE, script)));
    let turned_on = Workload::new(POOL, TREE, "quotas; write p/a 8k 9");
    let fixed = fixed
        .into_iter()
        .chain([turned_on])
        .flat_map(Workload::on_each_rig);
    // On a full device a change of owner can fail, which the model does not foresee.
    let random = seeded(seeds.clone()).into_iter().chain(threads(seeds));
    let random = random.map(|workload| {
        with_quotas(Workload {
            pool: workload.pool.max(4 * POOL),
            ..workload
        })
    });
    fixed.chain(random).collect()
}

pub(super) fn with_quotas(workload: Workload) -> Workload {
    Workload {
        setup: workload.setup + "; quotas",
        ..workload
    }
}

/// A check of the mounted volume after each call, and beside threads. It must never find anything.
pub fn scrubs(seeds: std::ops::Range<u64>) -> Vec<Workload> {
    let after_each = |workload: Workload| Workload {
        script: workload.script.replace("; ", "; scrub; ") + "; scrub; sync; scrub",
        ..workload
    };
    let alone = seeded(seeds.clone())
        .into_iter()
        .step_by(8)
        .chain(upgrades());
    let beside_threads = threads(seeds).into_iter().map(|workload| Workload {
        script: workload.script + " | scrub",
        ..workload
    });
    alone.map(after_each).chain(beside_threads).collect()
}

/// Devices of version 1, from their first writable mount to the end of their upgrade.
pub fn upgrades() -> Vec<Workload> {
    let scripts = [
        "upgrade",
        "write a/data 20k 9; create n; write n 0 9; sync; upgrade; punch a/data 0 8k",
        "truncate a/data 0; remove hard; upgrade",
        "insert a/data 0 4k; remount 1; upgrade",
        "create fill; write fill 0 9m; upgrade; remove fill",
    ];
    let workloads = scripts.map(|script| Workload::new(0, released::CUT, script));
    workloads.into()
}

/// The same, on the image that has every structure of version 1.
pub fn large_upgrades() -> Vec<Workload> {
    vec![Workload::new(
        0,
        released::CLEAN,
        "write height2 8k 9; upgrade",
    )]
}
