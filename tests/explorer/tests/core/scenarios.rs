// SPDX-License-Identifier: GPL-2.0

//! Faults that users have met in other persistent-memory file systems. Each script is cut at every
//! fence, and every image is held to the whole oracle: exact bytes, times and link counts, a clean
//! fsck, a change to every file, and all the space back.

use anyhow::Result;
use pmfs_explorer::campaign;
use pmfs_explorer::explore::Effort;
use pmfs_explorer::workload::Workload;

const EFFORT: Effort = Effort {
    per_cut: 10,
    recut_every: 200,
    deaths: 0,
};

/// Explores each of `scripts` after `setup`.
fn cut<S: Into<String>>(setup: &str, scripts: impl IntoIterator<Item = S>) -> Result<()> {
    let workloads = scripts.into_iter();
    let workloads = workloads.map(|script| Workload::new(256, setup, script));
    campaign::run(&workloads.collect::<Vec<_>>(), EFFORT, 1).map(drop)
}

/// `script` as one batch, and with a batch for each call.
fn both_ways(script: &str) -> [String; 2] {
    [script.to_owned(), script.replace(';', "; seal;")]
}

#[test]
fn a_synced_directory_survives_and_takes_new_files() -> Result<()> {
    cut("", ["mkdir d; fsync d; create d/x; create y"])
}

#[test]
fn unaligned_heads_and_tails_of_synced_writes_survive() -> Result<()> {
    let at = |pos| {
        let lengths = (1..=17).chain([63, 65]);
        let writes = lengths.map(|len| format!("write f{len} {pos} {len}; fsync f{len}"));
        writes.collect::<Vec<_>>().join("; ")
    };
    let workloads =
        (0..=8).map(|pos| Workload::new(64, "create f{1..18}; create f63; create f65", at(pos)));
    // The images with no line and with every line written back, and one more.
    let effort = Effort {
        per_cut: 3,
        ..EFFORT
    };
    campaign::run(&workloads.collect::<Vec<_>>(), effort, 1).map(drop)
}

#[test]
fn names_and_targets_of_any_length_are_absent_or_whole() -> Result<()> {
    let scripts = [
        "create n*{1..256}; sync",
        "symlink s{1..131} {1..131}; symlink long 4095; sync",
    ];
    let workloads = scripts.map(|script| Workload::new(128, "", script));
    campaign::run(
        &workloads,
        Effort {
            per_cut: 3,
            recut_every: u64::MAX,
            ..EFFORT
        },
        1,
    )
    .map(drop)
}

#[test]
fn a_punch_that_must_wait_for_a_batch_does_not_send_its_time_ahead() -> Result<()> {
    cut("create f", ["write f 0 8k; punch f 0 4k"])
}

#[test]
fn a_link_count_equals_the_names() -> Result<()> {
    let script = "create f; write f 0 9; rename f d/f; link d/f g; truncate g 0; remove g";
    cut("mkdir d", both_ways(script))
}

#[test]
fn removals_happen_in_order() -> Result<()> {
    let setup = "mkdir d; create d/a; create d/b; write d/b 0 9; mkdir d/s";
    cut(setup, both_ways("remove d/a; remove d/s"))
}

#[test]
fn fallocate_after_an_append_exposes_only_what_was_appended() -> Result<()> {
    cut(
        "create f",
        both_ways("write f 0 5; fsync f; write f 5 30; allocate f 0 1k"),
    )
}

#[test]
fn an_overwrite_touches_only_its_range_and_fsync_keeps_it() -> Result<()> {
    let scripts = ["fsync", "fdatasync"].map(|sync| format!("write f 1001 1000; {sync} f"));
    cut("create f; write f 0 4k", scripts)
}

#[test]
fn replace_by_rename_leaves_the_old_or_all_of_the_new() -> Result<()> {
    let script = "create tmp; write tmp 0 9000; rename tmp cfg";
    cut("create cfg; write cfg 0 3", both_ways(script))
}

#[test]
fn a_move_between_directories_leaves_exactly_one_name() -> Result<()> {
    let setup = "mkdir p; mkdir q; create p/e; create p/f; write p/f 0 9; mkdir p/d; create p/d/x";
    let moves = |from| ["n", "n*200"].map(|to| format!("rename p/{from} q/{to}"));
    cut(setup, ["e", "f", "d"].into_iter().flat_map(moves))
}

#[test]
fn two_moves_that_swap_parent_and_child_never_show_a_cycle() -> Result<()> {
    cut("mkdir a; mkdir a/b", ["rename a/b b; rename a b/a"])
}

#[test]
fn fsync_keeps_earlier_names_and_the_path() -> Result<()> {
    let scripts = ["create a; create b; fsync b", "rename d e; fsync e/f"];
    cut("mkdir d; create d/f", scripts)
}

#[test]
fn bytes_that_were_truncated_away_never_return() -> Result<()> {
    cut(
        "create f",
        ["write f 0 100; fsync f; truncate f 3; truncate f 100"],
    )
}

#[test]
fn what_a_shrink_dropped_reads_as_zeros_however_the_file_grows() -> Result<()> {
    let growths = ["truncate f 12k", "allocate f 0 12k", "write f 1m 1"];
    let after = |size| growths.map(|growth| format!("truncate f {size}; {growth}; store f 4200 1"));
    cut(
        "create f; write f 0 12k",
        [0, 7, 4097].into_iter().flat_map(after),
    )
}

#[test]
fn a_preallocated_page_reads_as_zeros_once_the_size_covers_it() -> Result<()> {
    cut(
        "create f",
        ["allocate-keep f 20k 4k; write f 0 2; fsync f; truncate f 24k"],
    )
}

#[test]
fn a_hole_is_neither_the_end_nor_stale() -> Result<()> {
    cut("create f", both_ways("truncate f 20k; write f 10k 1"))
}

#[test]
fn a_page_that_truncation_freed_gets_one_new_owner() -> Result<()> {
    let script = "write f 0 4k; fsync f; truncate f 0; sync; remove f; write g 0 99k; sync";
    Workload::new(12, "create f; create g", script).check(Some(EFFORT))
}

#[test]
fn recovery_leaves_the_times_of_the_calls() -> Result<()> {
    let setup = "create f; write f 0 9000; link f g";
    cut(setup, ["truncate f 5", "truncate f 0", "remove g"])
}

#[test]
fn a_file_whose_first_write_was_cut_can_be_used() -> Result<()> {
    cut("", both_ways("create f; write f 0 5000"))
}

#[test]
fn a_cut_in_the_first_mount_in_an_unmount_or_in_recovery_loses_nothing() -> Result<()> {
    let effort = Effort {
        recut_every: 8,
        ..EFFORT
    };
    Workload::new(32, "", "create f; write f 0 9; remount 3").check(Some(effort))
}

#[test]
fn a_store_through_a_synchronous_mapping_survives_with_no_msync() -> Result<()> {
    cut(
        "create f",
        ["truncate f 20k; store f 9000 100; store f 9050 10"],
    )
}

#[test]
fn an_old_deletion_never_touches_the_file_that_took_its_space() -> Result<()> {
    let beside = "remove big | create a; write a 0 8k; fsync a; create b; write b 0 8k; fsync b";
    // This `a` fits only in the pages of `big`, and in a thread no call may fall short.
    let within = "remove big; create a; write a 0 120k; fsync a | create b; fsync b";
    let runs = (0..12).map(|seed| (seed, beside));
    let runs = runs.chain((0..4).map(|seed| (seed, within)));
    let workloads = runs.map(|(seed, script)| Workload {
        seed,
        ..Workload::new(64, "create big; write big {1..40}0k 1", script)
    });
    campaign::run(
        &workloads.collect::<Vec<_>>(),
        Effort {
            per_cut: 3,
            ..EFFORT
        },
        1,
    )
    .map(drop)
}
