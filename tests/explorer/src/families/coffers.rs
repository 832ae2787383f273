// SPDX-License-Identifier: GPL-2.0

//! Workloads in a coffer, and in its borrower.

use pmfs_core::format::call_log::MOST_BATCHES;

use super::{seeded, POOL, TREE};
use crate::workload::Workload;

/// What a coffer adds on the kernel's path: it is made and removed, and gains and loses chunks.
pub fn coffers() -> Vec<Workload> {
    let (small, spread) = (
        "create f; write f 0 5000",
        "create f; allocate f 2m 2m; write f 3m 9",
    );
    let cases = [
        (
            1536,
            TREE,
            "create q/n; write q/n 0 5000; fsync q/n; rename q/n p/a; remove p/b",
        ),
        (1536, small, "renew; create g; write g 0 9; fsync g"),
        (1536, small, "allocate f 2m 2m; write f 3m 9; fsync f"),
        (
            1536,
            spread,
            "truncate f 0; persist; shed; allocate f 2m 2m; write f 2m 9",
        ),
        // The intents of the last batch store to a node in the chunk that goes.
        (
            1536,
            "create f; truncate f 2m; allocate f 0 1900k; create e; create g; allocate e 0 200k; \
             write g 8k 1; write g 1m 1; remove e",
            "write g 1500k 1; remove g; shed",
        ),
        (
            1536,
            small,
            "lend; allocate f 2m 2m; write f 3m 9; recall; remove f; persist; shed",
        ),
    ];
    let workloads = cases.map(|(pool, setup, script)| Workload::new(pool, setup, script));
    // Of two CPUs, the second has its region past the first GiB.
    let far = Workload::new(
        1 << 19,
        small,
        "remount 2; create g; create h; write g 0 5000; write h 0 5000; fsync h",
    );
    let on_each_rig = workloads.into_iter().flat_map(Workload::on_each_rig);
    on_each_rig.chain([far]).map(Workload::in_coffer).collect()
}

/// What a borrower does, and is killed in.
pub fn loans() -> Vec<Workload> {
    let scripts = [
        "lend; create q/n; write q/n 0 5000; rename q/n p/a; mkdir q/d; symlink q/d/s 200; remove q/e",
        "lend; link p/b q/n; remove p/b; remove p/a; remove q/l; chmod q; sync",
        "lend; write p/b 5000 4000; write p/b 2m 1; write q/c 120 900; write q/c 3000 2000; sync",
        "lend; allocate p/b 0 20k; write q/u 8000 300; write p/b 4k 9; truncate p/b 3; truncate p/a 0",
        "lend; truncate q/z 1490; allocate-keep q/z 2875 63",
        // A replay that zeroed the tail again would erase the write.
        "lend; truncate p/a 8000; write p/a 6000 900; truncate q/c 5000; write q/c 200 9",
        "lend; write q/c 100 9; fsync q/c; create q/n; write q/n 8k 9; fsync q/n; remove q/n; write q/c 109 9",
        "lend; write p/a 10 70; fdatasync p/a; write p/a 5000 9; fsync p/a; sync; chmod p/a; fsync p/a",
        // Batches wait, and later ones use what earlier ones have freed.
        "lend; create q/n; seal; write q/n 0 9000; seal; rename q/n p/b; seal; remove p/b; persist; create q/m",
        "lend; remove p/b; remove q/u; sync; create q/n; write q/n 0 24k; symlink q/s 200",
        "lend; write p/b 20k 9; seal; write p/b 24k 9; fsync p/b; seal; truncate p/b 0; write p/b 8k 9",
        // Files with no name outlive both ends of a loan.
        "open p/b #b; remove p/b; create #t; lend; write #b 4k 9; write #t 0 9; recall; close #b; link #t q/n",
        "lend; open p/b #b; open q/e #e; remove p/b; remove q/e; write #b 4k 9; recall; write #b 0 9; close #b",
        // Loans follow each other in one epoch.
        "lend; create q/n; write p/b 4k 9; recall; remove q/n; create q/m; write p/b 8k 9; recall; truncate p/b 0",
        "lend; create q/n; fsync q/n; recall; chmod q/n; recall; remove q/n; setxattr q user.a 9; create q/n; fsync q",
    ];
    let workloads = scripts.map(|script| Workload::new(POOL, TREE, script));
    // A loan has one lane, whatever the CPUs.
    let rigs = workloads.into_iter().flat_map(Workload::on_each_rig);
    rigs.filter(|workload| workload.seed % 3 != 1).collect()
}

/// Loans in which the ring fills and wraps, batches pile up, a table grows, or the reaper has work.
pub fn long_loans() -> Vec<Workload> {
    let sparse = "create f; write f {0..70}0k 1; write f 20m 1";
    let piled = "chmod f; seal; ".repeat(MOST_BATCHES + 6);
    let reuse = "lend; write b 20k 9; remove b; sync; write z 0 99k";
    let cases = [
        (POOL, "create f", "lend; truncate f {1..2300}"),
        (POOL, "create f", &format!("lend; {piled}")),
        // The intents of a batch that has ended store to a node whose page now has data.
        (
            16,
            "create b; write b 0 100; write b 12k 10; create z",
            reuse,
        ),
        (
            POOL,
            "mkdir d; create f",
            "lend; link f d/{0..60}; recall; remove d/{0..60}; remove d",
        ),
        (
            200,
            sparse,
            "lend; open f #f; truncate f 0; write f 0 9000; remove f; close #f",
        ),
        (
            200,
            sparse,
            "open f #f; remove f; lend; truncate #f 5; close #f",
        ),
        (
            1100,
            "create f",
            "lend; allocate f 2m 2m; write f 3m 9; recall; write f 2m 9; remove f",
        ),
        (
            16,
            "create f; create g",
            "lend; write f 0 99k; remove f; write g 0 99k; truncate g 0",
        ),
    ];
    let workloads = cases.map(|(pool, setup, script)| Workload::new(pool, setup, script));
    workloads.into()
}

/// Random scripts for a borrower. The calls that it does not serve end its loans, so half of them have few.
pub fn seeded_loans(seeds: std::ops::Range<u64>) -> Vec<Workload> {
    const SERVED: &str = "create mkdir symlink link remove rename open close write truncate \
        allocate allocate-keep chmod fsync fdatasync seal persist";
    let lent = |workload: Workload| {
        let is_served = |op: &str| SERVED.split(' ').any(|it| op.split(' ').next() == Some(it));
        let is_kept = |op: &&str| workload.seed / 4 % 2 == 0 || is_served(op);
        let ops = Vec::from_iter(workload.script.split("; ").filter(is_kept));
        let script = format!("lend; {}", ops.join("; "));
        Workload { script, ..workload }
    };
    seeded(seeds).into_iter().map(lent).collect()
}
