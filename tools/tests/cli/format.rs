// SPDX-License-Identifier: GPL-2.0

//! mkfs, info, tune and grow.

use std::os::unix::fs::MetadataExt as _;

use crate::Shell;

pub const UUID: &str = "c1b9d5a2-f162-41cf-9ece-0020afc76f16";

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
        let left = shell.ok("mkfs.pmfs_rs -qf img; wipefs -i -O TYPE img");
        assert_eq!(left.trim(), "sysv");
        shell.ok("fsck.pmfs_rs -n img");
    }
}

#[test]
fn what_wipefs_erased_is_free_to_format_and_comes_back_only_on_request() {
    let shell = Shell::new();
    shell.ok("pmfs mkfs img 4M; wipefs -aq img");
    let wiped = shell.image();
    shell.exits(4, "fsck.pmfs_rs -pf img");
    assert!(shell.image() == wiped);
    shell.exits(1, "fsck.pmfs_rs -y img");
    shell.refuses("pmfs mkfs img", "signature of pmfs_rs");
    shell.ok("wipefs -aq img; pmfs mkfs img; fsck.pmfs_rs -n img");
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
fn mkfs_takes_what_scripts_pass_to_mke2fs() {
    let shell = Shell::new();
    let size = |options: &str| {
        shell.json(0, &format!("mkfs.pmfs_rs -FF --json {options}"))["size_bytes"].clone()
    };
    let usual = "-v -K -b 4096 -m0 -i 8192 -N 9 -I 256 -T small -D \
        -E nodiscard,lazy_itable_init=0,lazy_journal_init=0 -E stride=512,stripe_width=512";
    assert_eq!(size(&format!("{usual} img 4M")), 4 << 20);
    assert_eq!(size("-b 4k img 2048"), 8 << 20);
    assert_eq!(size("-b size=4096 img"), 8 << 20);
    for (option, cause) in [
        ("-b 1024", "always has 4096 bytes"),
        ("-I 128", "always has 256 bytes"),
        ("-O encrypt", "no features"),
        ("-c", "no list of bad blocks"),
        ("-E nodiscard,offset=512", "nothing like offset=512"),
        ("-E root_owner=me", "expected numbers"),
    ] {
        shell.refuses(&format!("mkfs.pmfs_rs -F {option} img"), cause);
    }
    let root = "mkdir tree; mkfs.pmfs_rs -qF -d tree -E root_owner=12:34,root_perms=1770 img";
    shell.ok(root);
    let image = pmfs_fuzz::image::Image::new(shell.image());
    let files = pmfs_fuzz::census::Census::of(&image).files;
    let attrs = files.values().map(|it| it.contents.attrs);
    assert!(attrs
        .map(|it| (it.uid, it.gid, it.permissions))
        .eq([(12, 34, 0o1770)]));
}

#[test]
fn mkfs_discards_what_an_image_held_unless_told_not_to() {
    let shell = Shell::new();
    for (option, left) in [
        ("", "0"),
        ("-E discard", "0"),
        ("-K", "1"),
        ("-E nodiscard", "1"),
    ] {
        let script = format!(
            "truncate -s 0 img; truncate -s 3M img; echo old data >>img; truncate -s 4M img
            pmfs mkfs -q {option} img; grep -c 'old data' img || true"
        );
        assert_eq!(shell.ok(&script).trim(), left, "{option}");
    }
}

#[test]
fn a_dry_run_writes_nothing_and_fails_where_mkfs_would() {
    let shell = Shell::with_sample("tree");
    let before = shell.image();
    shell.ok("mkdir tree; seq 1000000 >tree/big");
    assert_eq!(
        shell.json(0, "pmfs mkfs -nf --json -L new img 1G")["label"],
        "new"
    );
    assert_eq!(
        shell.json(0, "pmfs mkfs -n --json -d tree absent")["size_bytes"],
        10 << 20
    );
    shell.refuses("pmfs mkfs -n img", "signature of pmfs_rs");
    shell.refuses("pmfs mkfs -nf -d tree img", "no space left");
    assert!(shell.image() == before && !shell.path("absent").exists());
}

#[test]
fn mkfs_can_take_after_another_file_system() {
    let shell = Shell::new();
    shell.ok(&format!(
        "mkfs.ext4 -q -L ' a$é b' -U {UUID} ext4 4M; pmfs mkfs --like ext4 -m 2.5 small 4M"
    ));
    let info = shell.json(0, "pmfs mkfs --json --like small img 402M");
    assert_eq!([&info["label"], &info["uuid"]], [" a$é b", UUID]);
    assert_eq!(info["reserved_bytes"], 10 << 20);
    shell.refuses(
        "truncate -s 4M blank; pmfs mkfs -f --like blank img",
        "no file system",
    );
    shell.refuses("pmfs info .", "no pmfs_rs is mounted on this directory");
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
