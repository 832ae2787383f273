// SPDX-License-Identifier: GPL-2.0

//! ls, cat and extract.

use std::os::unix::fs::MetadataExt as _;

use super::*;

fn xattr_names(path: std::path::PathBuf) -> String {
    let mut names = [0; 256];
    let len = rustix::fs::llistxattr(path, &mut names[..]).unwrap();
    String::from_utf8_lossy(&names[..len]).into()
}

#[test]
fn a_coffer_reads_as_an_ordinary_directory() {
    let shell = Shell::with(&sample());
    let before = shell.image();
    assert_eq!(shell.ok("pmfs ls -R img"), SAMPLE);
    let printed = shell.ok("pmfs cat img /box/link box/sub/../../a /other/file");
    assert_eq!(printed, "smallfirstother");
    shell.ok("pmfs cat img /box/big | cmp - big");
    shell.refuses("pmfs cat img /box/vault", "no such file");

    let all = shell.json(0, "pmfs ls -R --json img");
    let all = all.as_array().unwrap();
    assert!(all.iter().all(|it| it["uid"] == 700 && it["gid"] == 800));
    assert!(
        all[1]["mode"] == "0750" && all[1]["links"] == 3,
        "{}",
        all[1]
    );
    let numbers = std::collections::BTreeSet::from_iter(all.iter().map(|it| it["inode"].as_u64()));
    assert_eq!(
        numbers.len(),
        all.len() - 1,
        "only the hard link shares one"
    );

    shell.ok("pmfs extract img out; cmp big out/box/big; test out/box/twin -ef out/box/link");
    assert_eq!(
        shell.ok("find out -mindepth 1 -printf '%P\\n' | sort"),
        SAMPLE
    );
    assert_eq!(xattr_names(shell.path("out/box/twin")), "user.note\0");
    assert_eq!(
        shell.ok("pmfs extract img part /box; ls part"),
        "big\nlink\nsub\ntwin\n"
    );
    assert!(shell.image() == before);
}

#[test]
fn nothing_in_a_coffer_is_extracted_with_a_privilege() {
    let shell = Shell::with(&hostile());
    let evil = &shell.json(0, "pmfs ls --json img /box/evil")[0];
    assert!(evil["mode"] == "0755" && evil["uid"] == 700, "{evil}");
    shell.refuses("pmfs extract img out", "box/disk: damaged inode");
    shell.ok("test ! -e out/box/disk; cmp big out/box/big; test -s out/z; echo >>out/box/evil");
    let (evil, dir) = (shell.path("out/box/evil"), shell.path("out/box"));
    let [evil_is, dir_is] = [&evil, &dir].map(|it| it.metadata().unwrap());
    assert_eq!(
        (evil_is.mode() & 0o7777, evil_is.uid()),
        (0o755, dir_is.uid())
    );
    assert_eq!(xattr_names(evil), "user.fine\0");
}

#[test]
fn a_ruined_coffer_is_named_and_the_rest_is_extracted() {
    let memory = sample();
    in_the_vault(&memory, |vault| vault.clear(SUPERBLOCK, PAGE).unwrap());
    let shell = Shell::with(&memory);
    assert_eq!(shell.ok("pmfs ls img"), "a\nbox\nother\nz\n");
    shell.refuses("pmfs extract img out", "box: damaged superblock");
    assert_eq!(
        shell.ok("ls out/box; cat out/a out/other/file out/z"),
        "firstotherlast"
    );
    assert_eq!(shell.ok("pmfs ls -R --salvage img"), SAMPLE);
    shell.ok("pmfs extract --salvage img all; cmp big all/box/big");
}

#[test]
fn more_coffers_than_stay_mounted_are_all_served() {
    let memory = blank(300 * MIB);
    let tree = serve(&memory);
    let name = |index| format!("/{index}/file");
    let files = Vec::from_iter((0..70).map(|index| {
        new_coffer(&tree, &format!("/{index}"), 4 * MIB);
        put(&tree, &name(index), name(index).as_bytes()).ino()
    }));
    for (index, ino) in files.into_iter().enumerate() {
        assert_eq!(contents(&tree.open(ino).unwrap()), name(index).as_bytes());
    }
    end(tree);
    assert_sound(&memory);
}
