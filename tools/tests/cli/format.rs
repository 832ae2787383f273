// SPDX-License-Identifier: GPL-2.0

//! mkfs, info, tune and grow.

use std::os::unix::fs::MetadataExt as _;

use crate::Shell;

const UUID: &str = "c1b9d5a2-f162-41cf-9ece-0020afc76f16";

#[test]
fn mkfs_takes_a_label_and_a_uuid_that_info_gives_back() {
    let shell = Shell::new();
    shell.ok(&format!(
        "truncate -s 64M img; mkfs.pmfs_rs -L $'my/é \\e' -U {UUID} -m 10 img"
    ));
    let info = shell.json(0, "pmfs info --json img");
    assert_eq!(
        [&info["label"], &info["uuid"], &info["state"]],
        ["my/é \x1b", UUID, "clean"]
    );
    assert_eq!([&info["size_bytes"], &info["used_bytes"]], [64 << 20, 4096]);
    assert_eq!(info["reserved_bytes"], (62 << 8) / 10 * 4096);
    assert!(shell.ok("pmfs info img").contains(r"my/é \x1b"));
    let udev = shell.ok("pmfs info --udev img");
    assert!(
        udev.contains("ID_FS_LABEL_ENC=my\\x2fé\\x20\\x1b\n"),
        "{udev}"
    );
    assert!(udev.contains(&format!("ID_FS_UUID_ENC={UUID}\n")), "{udev}");
    shell.overwrite(0, &[0; 8]);
    assert_eq!(shell.exits(1, "pmfs info --udev img"), "");
}

#[test]
fn mkfs_leaves_a_large_image_sparse() {
    let shell = Shell::new();
    shell.ok("pmfs mkfs img 64g; pmfs check -n img");
    let about = shell.path("img").metadata().unwrap();
    assert_eq!(about.len(), 64 << 30);
    assert!(about.blocks() * 512 < 1 << 20);
}

#[test]
fn mkfs_erases_no_signature_unless_forced_and_then_all() {
    for (make, kind) in [
        ("mkfs.ext4 -q img", "ext4"),
        ("mkswap -q img", "swap"),
        ("echo 'label: gpt' | sfdisk -q img", "gpt"),
        ("mkfs.pmfs_rs img", "pmfs_rs"),
    ] {
        let shell = Shell::new();
        shell.ok(&format!("truncate -s 4M img; {make}"));
        shell.refuses("yes | mkfs.pmfs_rs img", &format!("signature of {kind}"));
        assert_eq!(shell.ok("mkfs.pmfs_rs -qf img; wipefs img"), "");
        shell.ok("fsck.pmfs_rs -n img");
    }
}

#[test]
fn mkfs_refuses_bad_input_before_it_makes_or_erases_anything() {
    let shell = Shell::new();
    shell.refuses("pmfs mkfs img", "give its size");
    shell.refuses("pmfs mkfs img 1M", "the minimum size is 2080 KiB");
    shell.refuses("pmfs mkfs img 65T", "the maximum size is 64.00 TiB");
    shell.refuses("pmfs mkfs .", "neither a block device nor an image file");
    shell.ok("pmfs mkfs img 2080K");
    shell.refuses(
        &format!("pmfs mkfs -f -L {} img", "é".repeat(33)),
        "has 66 bytes",
    );
    shell.refuses("pmfs mkfs -f -U 1234 img", "32 hex digits");
    shell.refuses("pmfs mkfs -f -m 1G img", "at most half");
    shell.refuses("pmfs mkfs -f -d absent img", "cannot copy absent");
    shell.refuses("flock img pmfs mkfs -f img", "busy");
}

#[test]
fn tune_changes_what_it_is_told_to_and_nothing_else() {
    let shell = Shell::with_sample("committed");
    let files = shell.ok("pmfs ls -lR img");
    let first = shell.json(0, "pmfs tune --json -L new -m 8k img");
    let second = shell.json(0, "pmfs tune --json -U random img");
    assert_ne!(first["uuid"], second["uuid"]);
    assert_eq!(
        (&second["label"], &second["reserved_bytes"]),
        (&"new".into(), &8192.into())
    );
    assert_eq!(shell.ok("pmfs check -n img >&2; pmfs ls -lR img"), files);
    shell.refuses("pmfs tune img", "required");
}

#[test]
fn grow_gives_room_whatever_the_new_part_held() {
    let shell = Shell::with_sample("full");
    let files = shell.ok("pmfs ls -lR img");
    shell.refuses("pmfs grow img 2080K", "cannot shrink");
    shell.ok("truncate -s 1030M img");
    // Where the second page map will be.
    shell.overwrite(1 << 30, &[0xa5; 1 << 20]);
    let info = shell.json(0, "pmfs grow --json img");
    assert_eq!(info["size_bytes"], 1030 << 20);
    assert!(info["free_bytes"].as_u64() > Some(1027 << 20));
    assert_eq!(shell.ok("pmfs check -n img >&2; pmfs ls -lR img"), files);
}

#[test]
fn grow_cut_at_any_write_leaves_the_old_size_or_the_new() {
    let shell = Shell::with_sample("tree");
    let (files, old) = (shell.ok("pmfs ls -lR img"), shell.image().len() as u64);
    shell.ok("truncate -s 5M img");
    let cuts = shell.kill_at_each_write("pmfs grow img", || {
        let size = shell.json(0, "pmfs info --json img")["size_bytes"].as_u64();
        assert!(size == Some(old) || size == Some(5 << 20), "{size:?}");
        assert_eq!(shell.ok("pmfs check -n img >&2; pmfs ls -lR img"), files);
    });
    assert!(cuts >= 5, "{cuts}");
}
