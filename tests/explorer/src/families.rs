// SPDX-License-Identifier: GPL-2.0

//! The workloads that the explorer runs.

use fastrand::Rng;
use pmfs_core::format::call_log::MOST_BATCHES;
use pmfs_core::format::layout::{CHUNK_PAGES, GROUP_PAGES};

use crate::model::Model;
use crate::random::{self, Scale};
use crate::released;
use crate::script::{is_descriptor, Script, STAGING};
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

fn with_quotas(workload: Workload) -> Workload {
    Workload {
        setup: workload.setup + "; quotas",
        ..workload
    }
}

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
    "write q/z 0 1; clone q/z 0 q/u 0 4k; store q/z 1 1; dedupe q/u 0 q/z 0 4k",
    "fault q/z 0 1; dedupe p/a 0 q/z 0 5000",
];

/// Room for [`NODES`], and for what follows it.
const NODES_POOL: u64 = 9 * CHUNK_PAGES;
/// `f` and `g` have two folded nodes in common, and a page.
const NODES: &str = "create f; write f 0 4100k; remount 1; create g; clone f 0 g 0 4100k; create h";

/// A node is shared that the reaper has only just folded.
fn fold_and_clone() -> Workload {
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
