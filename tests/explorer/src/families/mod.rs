// SPDX-License-Identifier: GPL-2.0

//! The workloads that the explorer runs.

mod coffers;
mod concurrent;
mod hints;
mod sharing;
mod upkeep;

pub use self::coffers::{coffers, loans, long_loans, seeded_loans};
pub use self::concurrent::{threads, threads_in_loans};
pub use self::hints::hints;
use self::sharing::fold_and_clone;
pub use self::sharing::{clones, common_nodes, snapshots};
pub use self::upkeep::{growth, large_upgrades, quotas, scrubs, upgrades};
use crate::model::Model;
use crate::random::{self, Scale};
use crate::released;
use crate::script::{is_descriptor, Script};
use crate::tag::Tag;
use crate::workload::Workload;

/// Room for any of the small workloads.
pub const POOL: u64 = 96;

/// A small tree. The free space holds the remains of files, which look sound to every checksum.
pub const TREE: &str = "\
    mkdir p; mkdir q; mkdir p/s; mkdir q/e; create p/s/x 30; \
    create p/a; write p/a 0 5000; link p/a q/l; create p/b; write p/b 0 100; write p/b 12k 10; \
    create q/c; write q/c 0 100; create q/u; allocate q/u 0 12k; write q/u 4k 9; \
    create q/z; symlink q/old 20; create q/older 9; write q/older 0 9000; sync; \
    remove q/old; remove q/older";

/// Each kind of call, on [`TREE`]. Those on `q/n` and `#t` need an earlier one to make them.
pub const CALLS: &[&str] = &[
    "create q/n",
    "create q/n*200 600",
    "mkdir q/n",
    "symlink q/n 200",
    "mknod q/n",
    "create #t",
    "create q/e/n",
    "link p/b q/n",
    "link #t q/n",
    "remove p/a",
    "remove p/b",
    "remove q/e",
    "remove q/n",
    "remove p/s/x",
    "open p/b #t; remove p/b",
    "close #t",
    "rename p/b p/n",
    "rename p/b q/n",
    "rename p/b p/a",
    "rename q/n p/b",
    "rename p/s q/n",
    "rename p/s q/e",
    "rename p q/n/p",
    "exchange p/a q/z",
    "exchange p/s q/e",
    "exchange p/b q/e",
    "whiteout p/b q/n",
    "whiteout p/a q/z",
    "write p/a 4000 2000",
    "write p/a 10 70",
    "write p/b 5000 4000",
    "write p/b 2m 1",
    "write q/z 0 100",
    "write q/n 1 5000",
    "write #t 0 5000",
    "atomic p/a 0 8k",
    "atomic p/b 0 16k",
    "atomic q/u 8k 8k",
    "atomic q/c 4k 4k",
    "clone p/a 0 q/z 0 5000",
    "store p/b 8190 4",
    "fault p/b 4k 1",
    "truncate p/a 0",
    "truncate p/b 3",
    "truncate p/a 20k",
    "allocate p/b 0 20k",
    "allocate-keep p/a 12k 4k",
    "punch p/a 100 8092",
    "punch p/b 0 16k",
    "zero p/b 50 5000",
    "zero p/a 0 8k",
    "zero p/b 0 4k",
    "write-zeros q/u 100 4k",
    "write q/u 8000 300",
    "store q/u 10 4",
    "punch p/a 0 4k",
    "collapse p/b 0 4k",
    "insert p/a 4k 8k",
    "write q/c 50 60",
    "write q/c 120 900",
    "write q/c 3000 2000",
    "store q/c 7 4",
    "truncate q/c 9",
    "truncate q/c 5000",
    "remove q/c",
    "chmod p/a",
    "chmod q",
    "setxattr p/a user.a 5000",
    "setxattr p/s/x user.born 1",
    "rmxattr p/s/x user.born",
    "remount 2",
];

/// The model after `script`, unless one of its calls fails.
fn after(model: &Model, script: &str) -> Option<Model> {
    let (mut model, script) = (model.clone(), script.parse::<Script>().ok()?);
    for op in script.0 {
        model.apply(&op.action, Tag(1 + model.now as u32)).ok()?;
    }
    Some(model)
}

fn tree(setup: &str) -> Model {
    after(&Model::empty(Tag::default()), setup).expect("the set-up is sound")
}

/// What a program would sync after `call`: the last path in it that is left, or else the root.
fn subject<'a>(call: &'a str, model: &Model) -> &'a str {
    let paths = call.rsplit([' ', ';']).filter(|word| !is_descriptor(word));
    let mut paths = paths.flat_map(|path| [path, crate::script::split(path).0]);
    let found = paths.find(|path| *path != "." && model.resolve(path).is_ok());
    found.unwrap_or(".")
}

/// Each call alone, with each way to make it durable.
pub fn singles() -> Vec<Workload> {
    let (start, mut all) = (tree(TREE), Vec::new());
    let unpaired = [
        "punch p/b 0 4k; write-zeros p/b 0 7",
        "relabel",
        "complain",
        "freeze",
        "grow 2m",
        "format",
    ];
    for call in CALLS.iter().chain(&unpaired) {
        if let Some(model) = after(&start, call) {
            let path = subject(call, &model);
            let ends = ["seal; persist", "fsync @", "fdatasync @"];
            let scripts = ends.map(|end| format!("{call}; {}", end.replace('@', path)));
            let workloads = scripts.map(|script| Workload::new(POOL, TREE, script));
            all.extend(workloads.into_iter().flat_map(Workload::on_each_rig));
        }
    }
    all
}

/// What several fsyncs in one batch can meet, on each kind of hardware.
pub fn notes() -> Vec<Workload> {
    let append = "write q/c 100 9; fsync q/c";
    let scripts = [
        format!("{append}; write q/c 109 9; fsync q/c; write q/c 118 9; fdatasync q/c"),
        format!("{append}; write q/c 109 900; fsync q/c; write q/c 1009 4000; fsync q/c"),
        "write p/a 5000 9; write q/c 100 9; write p/a 5009 9; fsync p/a; write p/a 5018 5000; fsync p/a".into(),
        // Each way to change data that a receipt has vouched for.
        format!("{append}; write q/c 104 2"),
        format!("{append}; punch q/c 104 2"),
        format!("{append}; zero q/c 104 2"),
        format!("{append}; truncate q/c 102; write q/c 102 9"),
        format!("{append}; truncate q/c 0; write q/c 0 120; fsync q/c"),
        "write p/a 5000 9; fsync p/a; store p/a 5002 4".into(),
        "store p/a 10 4; write p/a 5000 9; fsync p/a; store p/a 5002 4".into(),
        format!("{append}; atomic q/c 0 4k; fsync q/c"),
        // A replaced page is replaced again, written in place, and freed.
        "atomic p/a 0 8k; fsync p/a; atomic p/a 4k 4k; write p/a 4100 9; fdatasync p/a; truncate p/a 0; fsync p/a".into(),
        "create q/n; write q/n 0 8k; fsync q/n; atomic q/n 0 8k; atomic q/n 3m 4k; fsync q/n; remove q/n".into(),
        // An earlier change in place must not lag behind a receipt.
        format!("write p/a 10 70; {append}"),
        format!("zero p/b 0 4k; {append}"),
        // The batch has more than its notes, or undoes them.
        "create q/n; write q/n 0 1; write q/n 20k 1; fsync q/n; write q/n 40k 1; write q/n 3m 1".into(),
        "create q/n; allocate q/n 0 4k; allocate q/n 20k 4k; fsync q/n; write q/n 0 9".into(),
        "create q/n 5000; fsync q/n; remove q/n".into(),
        "mkdir q/n; create q/n/f; fsync q/n/f; rename q/n/f p/b; fsync p/b; remove q/n; fsync q".into(),
        "create q/n; write q/n 8k 1; write q/n 20k 1; fsync q/n; remove q/n; fsync q; chmod q".into(),
        // They use what the last batch has freed.
        "remove p/b; remove q/u; sync; create q/n; write q/n 0 24k; fsync q/n".into(),
        "create q/n; write q/n 8k 1; remount 1; remove q/n; sync; write q/z 0 24k; fsync q/z".into(),
        // Other things move the commit mark, or end the era.
        format!("{append}; relabel; write q/c 109 9; fsync q/c"),
        format!("{append}; freeze; write q/c 109 9; fsync q/c"),
        format!("{append}; seal; write q/c 109 9; fsync q/c; chmod p/a; fsync p/a"),
        // Lanes meet in pages of cells and on the list of orphans.
        "create p/n; create q/n; create q/e/n; fsync p/n; remove p/b; remove q/z; remove p/s/x; fsync q".into(),
        "open p/b #b; open q/z #z; remove p/b; remove q/z; create #t; fsync q; close #b; fsync p".into(),
        format!("create q/{{0..20}}; {append}; remove q/{{0..20}}; fsync q"),
    ];
    let workloads = scripts.map(|script| Workload::new(POOL, TREE, script));
    workloads
        .into_iter()
        .flat_map(Workload::on_each_rig)
        .collect()
}

/// Every two calls that can follow each other: in one batch and in two, with and without syncs.
pub fn pairs() -> Vec<Workload> {
    let (start, mut all) = (tree(TREE), Vec::new());
    for (first, middle) in CALLS
        .iter()
        .filter_map(|call| Some((call, after(&start, call)?)))
    {
        for (second, end) in CALLS
            .iter()
            .filter_map(|call| Some((call, after(&middle, call)?)))
        {
            let (one, two) = (subject(first, &middle), subject(second, &end));
            let scripts = [
                format!("{first}; {second}; fsync {two}"),
                format!("{first}; seal; {second}; persist; fdatasync {two}"),
                format!("{first}; fsync {one}; {second}"),
            ];
            all.extend(scripts.map(|script| Workload::new(POOL, TREE, script)));
        }
    }
    all
}

/// Longer random scripts. Every fourth has so little space that it runs out.
pub fn seeded(seeds: std::ops::Range<u64>) -> Vec<Workload> {
    let start = tree(TREE);
    let workload = |seed| {
        let script = random::script(&start, Scale::Small, 6 + seed as usize % 25, seed);
        let pool = if seed % 4 == 0 { 20 } else { POOL };
        Workload {
            seed,
            ..Workload::new(pool, TREE, script)
        }
    };
    seeds.map(workload).collect()
}

/// What small trees do not reach: a table that grows and goes, a queue that fills, deletions and
/// shrinks that take several batches, 2 MiB runs, the tallest file map, a full device.
pub fn large() -> Vec<Workload> {
    let sparse = "create f; write f {0..30}0k 1; write f 20m 1";
    let unwritten = "create f; allocate f 2m 2m";
    let cases = [
        (POOL, "mkdir d; create f", "link f d/{0..90}"),
        (
            POOL,
            "mkdir d; create f; link f d/{0..90}",
            "remove d/{0..90}; remove d",
        ),
        (
            POOL,
            "mkdir d; create f; link f d/{0..90}",
            "rename d/{0..5} d/n{0..5}",
        ),
        (
            POOL,
            "create f",
            "write f 0 1; write f 9000000000000000000 1; sync; truncate f 1g",
        ),
        (
            POOL,
            "create f",
            "setxattr f user.a 64k; sync; setxattr f user.b 9; sync; remove f",
        ),
        (
            200,
            sparse,
            "remove f; create g; write g 0 9000; fsync g; persist",
        ),
        (
            200,
            sparse,
            "truncate f 0; write f 0 9000; fsync f; persist",
        ),
        (200, sparse, "truncate f 0; remove f"),
        (
            200,
            sparse,
            "open f #f; remove f; sync; truncate #f 0; close #f",
        ),
        (200, sparse, "truncate f 5; write f 20m 1; fsync f; persist"),
        (200, sparse, "punch f 1 1g; write f 20m 1"),
        (
            200,
            sparse,
            "open f #f; remove f; sync; write #f 1m 1; close #f; persist",
        ),
        (1100, "create f; truncate f 4m", "fault f 2m 2m; fsync f"),
        (
            1700,
            "create f; write f 2m 2m",
            "atomic f 2m 2m; fsync f; sync; atomic f 3m 16k",
        ),
        (
            1100,
            unwritten,
            "atomic f 3m 64k; fsync f; atomic f 0 4k; truncate f 0",
        ),
        (
            1100,
            "create f; write f {0..30}0k 1",
            "atomic f 0 1m; fsync f; remove f",
        ),
        (
            20,
            "create f; write f 0 16k; create g; write g 0 20k",
            "atomic f 0 16k; atomic f 0 16k; atomic f 16k 16k; atomic f 0 16k",
        ),
        (
            1100,
            unwritten,
            "write f 3m 9; fsync f; truncate f 0; fsync f",
        ),
        (
            1100,
            "create f; truncate f 2m",
            "allocate f 2m 2m; write f 3m 9; write f 2m 9",
        ),
        (
            1100,
            unwritten,
            "write f 2m 2m; sync; zero f 2m 2m; write f 4000k 9",
        ),
        (1100, unwritten, "punch f 2m 8k; sync; truncate f 0"),
        (1100, unwritten, "insert f 0 2m; collapse f 0 4k; remove f"),
        (
            1100,
            "create f; write f 2m 2m",
            "zero f 3m 8k; sync; truncate f 2100k",
        ),
        (
            200,
            sparse,
            "write f {1..12}000000 1; insert f 4k 2m; persist",
        ),
        (
            POOL,
            "create f; setxattr f user.{0..32} 9",
            "setxattr f user.a 9; sync; setxattr f user.7 500; rmxattr f user.8; sync; remove f",
        ),
        (
            POOL,
            "create f; setxattr f user.{0..33} 9; rmxattr f user.{2..33}",
            "rmxattr f user.{0..2}",
        ),
        (
            16,
            "create f; write f 0 12k; create g; write g 0 99k",
            "punch f 4k 4k; zero g 4k 4k",
        ),
        (
            16,
            "create f; create g",
            "write f 0 99k; remove f; write g 0 99k; mkdir d; truncate g 0",
        ),
    ];
    let workloads = cases.map(|(pool, setup, script)| Workload::new(pool, setup, script));
    workloads.into()
}

/// A few workloads that between them need every barrier of the core.
pub fn for_sabotage() -> Vec<Workload> {
    let scripts = [
        "create q/n 30; write q/n 0 5000; rename q/n p/a",
        "write p/b 5000 4000; sync; remove p/b; rename p/s q/e",
        "write p/a 10 70; fdatasync p/a; truncate p/a 20k; store p/b 8190 4",
        "fault p/b 4k 1; sync; fault p/a 4k 1; write p/a 5000 9",
        "create q/n; write q/n 0 1; write q/n 20k 1; write q/n 900k 1",
        "write q/z 0 9; sync; write q/c 900 9; sync; allocate-keep q/c 0 4k",
        "zero p/b 0 4k; fdatasync p/b",
        "write p/b 20k 9; fsync p/b; create q/n; fsync q/n",
        "chmod p/a; create q/n; chmod p/b; fsync p/b; chmod p/a; fsync p/a",
        "atomic p/a 0 8k",
        "clone p/a 0 q/z 0 5000; sync; fault q/z 10 1",
        "complain",
        "quotas; create q/n; sync",
        "grow 2m",
        "format",
        "lend; chmod p/a; chmod p/b; chmod q; sync",
        "lend; write p/b 2m 1; symlink q/n 200",
    ];
    let workloads = scripts.map(|script| Workload::new(POOL, TREE, script));
    workloads
        .into_iter()
        .chain([Workload::new(0, released::CUT, "upgrade")])
        .chain([fold_and_clone()])
        .flat_map(Workload::on_each_rig)
        .collect()
}

/// What the guest runs on the real module: each call with an `fsync`, then `scripts` random ones.
pub fn system_calls(scripts: u64) -> Vec<Workload> {
    let start = tree(TREE);
    // A mount is costly in the guest, so each takes as many of the calls as can follow each other.
    let (mut left, mut all) = (CALLS.to_vec(), Vec::new());
    loop {
        let (mut model, mut calls) = (start.clone(), Vec::new());
        left.retain(|call| {
            let Some(next) = after(&model, call) else {
                return true;
            };
            calls.push(format!("{call}; fsync {}", subject(call, &next)));
            model = next;
            false
        });
        if calls.is_empty() {
            break;
        }
        all.push(calls.join("; "));
    }
    all.extend((0..scripts).map(|seed| random::script(&start, Scale::Small, 30, seed)));
    let workloads = all.into_iter();
    workloads
        .map(|script| Workload::new(256, TREE, script))
        .collect()
}
