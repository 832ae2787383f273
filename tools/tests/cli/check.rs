// SPDX-License-Identifier: GPL-2.0

//! check and undo.

use pmfs_core::format::layout::{mark_offset, state};
use pmfs_core::Page;
use pmfs_fuzz::sample;

use crate::Shell;

/// The sample `tree`, with the inode of `/a/data` destroyed.
fn with_a_lost_file() -> Shell {
    let shell = Shell::with_sample("tree");
    let inode = shell.json(0, "pmfs ls --json img /a/data")[0]["inode"].as_u64();
    shell.overwrite(inode.unwrap() * 256, &[0; 256]);
    shell
}

#[test]
fn the_exit_status_is_fscks() {
    let shell = with_a_lost_file();
    let damaged = shell.image();
    for flags in ["-n", "-fn", "", "-pf"] {
        let said = shell.exits(4, &format!("fsck.pmfs_rs {flags} img"));
        assert!(said.contains("touched:\n  /a/data\n"), "{said}");
    }
    assert!(shell.image() == damaged);
    assert_eq!(
        shell.refuses("fsck.pmfs_rs -n -y img", "cannot be used with"),
        16
    );
    assert_eq!(shell.refuses("pmfs check --wrong img", "--wrong"), 16);
    assert_eq!(shell.refuses("pmfs check absent", "No such file"), 8);
    assert_eq!(
        shell.refuses(
            "truncate -s 4M blank; pmfs check -y blank",
            "blank or holds"
        ),
        8
    );

    let report = shell.json(1, "fsck.pmfs_rs -y --json img");
    assert_eq!(
        [&report["status"], &report["findings"][0]["path"]],
        ["repaired", "/a/data"]
    );
    let touched = report["touched"].as_array().unwrap().iter();
    assert!(touched.map(|it| &it["path"]).eq(["/a/data", "/a"]));
    assert_eq!(
        shell.json(0, "fsck.pmfs_rs -y --json img")["findings"],
        serde_json::json!([])
    );
}

#[test]
fn salvage_tells_what_it_cost() {
    let ran = with_a_lost_file().run("pmfs ls --salvage img /a");
    assert!(ran.err.contains("/a/data: the inode"), "{}", ran.err);
}

#[test]
fn a_power_cut_is_no_damage() {
    for name in ["unsettled", "claimed", "committed"] {
        let shell = Shell::with_sample(name);
        shell.ok("fsck.pmfs_rs -n img; fsck.pmfs_rs -a img");
        assert!(shell.image() == sample::named(name).image.bytes());
        assert_eq!(shell.json(0, "pmfs info --json img")["state"], "not clean");
        assert_eq!(
            shell.json(0, "fsck.pmfs_rs -y img >&2; pmfs info --json img")["state"],
            "clean"
        );
    }
}

#[test]
fn preening_looks_only_when_an_error_is_recorded() {
    let shell = Shell::with_sample("tree");
    shell.overwrite(mark_offset(Page(513)).0, &[0; 64]);
    assert_eq!(
        shell.json(0, "fsck.pmfs_rs -p --json img")["checked"],
        false
    );
    shell.overwrite(state::ERRORS.0, &[1]);
    shell.refuses("pmfs tune -L x img", "recorded errors");
    shell.exits(1, "fsck.pmfs_rs -p img");
    assert_eq!(shell.json(0, "pmfs info --json img")["errors"]["count"], 0);
}

#[test]
fn a_terminal_is_asked() {
    let shell = with_a_lost_file();
    let answer = |word| format!("echo {word} | script -qec 'pmfs check img' /dev/null");
    assert!(shell.exits(4, &answer("n")).contains("Repair all of this?"));
    shell.exits(1, &answer("yes"));
}

#[test]
fn a_closed_pipe_stops_no_repair() {
    let shell = with_a_lost_file();
    let closed = "mkfifo pipe; exec 3<>pipe 4>pipe 3<&-";
    shell.exits(1, &format!("{closed}; pmfs check -y img >&4 2>&4"));
    shell.ok("pmfs check -n img");
}

#[test]
fn the_replica_restores_the_superblock_but_not_over_another_file_system() {
    let shell = Shell::with_sample("tree");
    let files = shell.ok("pmfs ls -lR img");
    shell.overwrite(0, &[0; 4096]);
    shell.ok("cp img wiped; mkswap -q img");
    for flags in ["-y", "-p", "-n"] {
        assert_eq!(
            shell.refuses(&format!("pmfs check {flags} img"), "signature of swap"),
            8
        );
    }
    shell.exits(1, "pmfs check -p wiped");
    assert_eq!(shell.ok("pmfs ls -lR wiped"), files);
}

#[test]
fn a_signature_inside_a_file_is_only_data() {
    let shell = Shell::new();
    // A LUKS2 header's second copy is looked for at 4 MiB, among other places.
    let mut page = vec![0; 4096];
    page[..8].copy_from_slice(b"SKUL\xba\xbe\0\x02");
    page[256..264].copy_from_slice(&(4u64 << 20).to_be_bytes());
    shell.ok("mkdir tree");
    std::fs::write(shell.path("tree/file"), page.repeat(1400)).unwrap();
    assert!(shell
        .ok("pmfs mkfs -q -d tree img 8M; wipefs img")
        .contains("LUKS"));
    shell.ok("pmfs check -y img; pmfs tune -L x img");
}

#[test]
fn undo_puts_back_every_byte_unless_the_device_has_moved_on() {
    let shell = with_a_lost_file();
    let damaged = shell.image();
    shell.exits(1, "pmfs check -y --undo-file undo img");
    shell.refuses(
        "pmfs check -y --undo-file undo img",
        "cannot make the undo file",
    );
    shell.refuses("pmfs undo img img", "not an undo file");
    shell.refuses(
        "pmfs mkfs -q other 4M; pmfs undo undo other",
        "another file system",
    );
    shell.refuses(
        "cp img used; pmfs tune -L x used; pmfs undo undo used",
        "changed since",
    );
    let flip = "cp undo bad; printf x | dd of=bad bs=1 seek=5000 conv=notrunc";
    shell.refuses(&format!("{flip}; pmfs undo bad img"), "is damaged");
    shell.ok("pmfs undo undo img");
    assert!(shell.image() == damaged);
}

#[test]
fn a_repair_killed_at_any_write_can_be_undone_or_run_again() {
    let shell = with_a_lost_file();
    let damaged = shell.image();
    let files = shell.ok("cp img whole; pmfs check -y whole >&2 || true; pmfs ls -R whole");
    let cuts = shell.kill_at_each_write("pmfs check -y --undo-file undo img", || {
        let again = "cp img again; pmfs check -y again >&2 || test $? = 1; pmfs check -n again >&2";
        assert_eq!(shell.ok(&format!("{again}; pmfs ls -R again")), files);
        shell.ok("pmfs undo undo img");
        assert!(shell.image() == damaged);
    });
    assert!(cuts >= 5, "{cuts}");
}
