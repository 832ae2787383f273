// SPDX-License-Identifier: GPL-2.0

//! ls, cat, extract and mkfs -d.

use std::fs;

use pmfs_core::device::read;
use pmfs_core::format::entry::{self, Entry, BODY};
use pmfs_core::host::Host;
use pmfs_core::{Ino, Kind, Media as _};
use pmfs_fuzz::case::Case;
use pmfs_fuzz::parts::Parts;
use pmfs_fuzz::sample;
use pmfs_fuzz::session::ROOT;

use crate::Shell;

#[test]
fn cat_follows_symlinks_within_the_image_only() {
    let shell = Shell::new();
    shell.ok("mkdir -p tree/etc; seq 400000 >tree/etc/passwd; cd tree
        ln -s /etc/passwd absolute; ln -s ../../../etc etc/up; ln -s loop loop
        pmfs mkfs -d . ../img 8M");
    shell.ok("pmfs cat img absolute /etc/up/../etc//passwd | cmp - <(seq 400000; seq 400000)");
    shell.refuses("pmfs cat img absolute >/dev/full", "the output: No space");
    shell.refuses("pmfs cat img loop", "too many levels");
    shell.refuses("pmfs cat img etc", "etc: is a directory");
    shell.refuses("pmfs cat img etc/passwd/", "not a directory");
    shell.refuses("pmfs ls img $'a\\nb'", r"a\nb: no such file");
    let ran = shell.run("pmfs cat img absolute | head -1");
    assert_eq!((ran.status, &ran.out[..], &ran.err[..]), (0, "1\n", ""));
}

#[test]
fn ls_escapes_names_on_a_terminal_only() {
    let shell = Shell::new();
    shell.ok(r"mkdir -p tree/d; touch -d @86400 tree/d/$'\e[2J\xff'; chmod 640 tree/d/*; pmfs mkfs -d tree img 4M");
    assert_eq!(shell.ok("pmfs ls -R img"), "d\nd/\x1b[2J\u{fffd}\n");
    let shown = shell.ok("script -qec 'pmfs ls -l img d' /dev/null");
    assert!(shown.starts_with("-rw-r-----   1"), "{shown}");
    assert!(
        shown.ends_with(" 0 1970-01-02T00:00:00Z \\x1b[2J\\xff\r\n"),
        "{shown}"
    );
    assert_eq!(
        shell.json(0, "pmfs ls --json img d")[0]["name_hex"],
        "1b5b324aff"
    );
}

#[test]
fn a_tree_deeper_than_any_path_makes_the_round_trip() {
    let shell = Shell::new();
    let list =
        "find . -printf '%d %y %n %m %T@ %s %f\\n' | sed '/^[0-9]* d/s/ [0-9]* [^ ]*$//' | sort";
    shell.ok("mkdir tree; echo x >tree/file
        (cd tree; exec 3<file; for _ in {1..30}; do n=$(printf %0200d); mkdir $n; cd $n; done; ln -L /dev/fd/3 again)
        pmfs mkfs -d tree img 4M; pmfs extract img out");
    assert_eq!(
        shell.ok(&format!("cd out; {list}")),
        shell.ok(&format!("cd tree; {list}"))
    );
}

#[test]
fn a_tree_that_does_not_fit_is_an_error_that_names_the_file() {
    let shell = Shell::new();
    shell.ok("mkdir -p tree/d; seq 1000000 >tree/d/big");
    shell.refuses("pmfs mkfs -d tree img 4M", "tree/d/big: no space left");
}

#[test]
fn extract_overwrites_nothing_and_can_take_a_part() {
    let shell = Shell::with_sample("tree");
    shell.refuses("pmfs extract img .", "not empty");
    assert_eq!(
        shell.ok("pmfs extract img one/two /sparse; head -c 7 one/two/sparse"),
        "/sparse"
    );
    assert_eq!(shell.ok("ls -A one/two"), "sparse\n");
}

#[test]
fn extract_goes_on_past_damage_and_salvage_finds_the_rest() {
    let shell = Shell::with_sample("indexed");
    shell.overwrite(sample::named("indexed").parts.entries[20].0, &[0; 64]);
    shell.refuses("pmfs extract img some", "--salvage");
    let damaged = shell.image();
    assert_eq!(
        shell.ok("pmfs extract --salvage img all; find all -type p | wc -l"),
        "44\n"
    );
    assert!(shell.image() == damaged);
}

/// Extracts `bytes` beside a directory that must stay as it is.
fn assert_extract_stays_inside(bytes: &[u8], what: &str) {
    let shell = Shell::new();
    fs::write(shell.path("img"), bytes).unwrap();
    let said = shell.ok("mkdir -p box/outside; cd box; before=$(stat outside)
        pmfs extract ../img target || test $? = 1
        test \"$(stat outside)\" = \"$before\"
        chattr -Rf -ia . || true; chmod -R u+rwx .; find . -path ./target -prune -o -print");
    assert_eq!(said, ".\n./outside\n", "{what}");
}

#[test]
fn no_name_leads_extract_out_of_its_target() {
    let sound = sample::unmounted(32, |fs| {
        fs.create(ROOT, b"link", Kind::Symlink, b"../outside")
            .unwrap();
        sample::make(fs, "/victim", Kind::Directory);
        sample::make(fs, "/victim/file", Kind::File);
    });
    let parts = Parts::of(&sound);
    let (salt, hash_key) = (
        parts.superblock.salt(),
        parts.superblock.hash_key.map(Into::into),
    );
    for &at in &parts.entries {
        for name in ["..", "../outside", "../outside/x", "link", "link/x", "."].map(str::as_bytes) {
            let old: Entry = read(&sound, at + BODY).unwrap();
            for key in [
                old.header.key.get(),
                entry::hash::<Host>(hash_key, name) + 3,
            ] {
                let (image, dir) = (sound.clone(), Ino(old.header.dir.get()));
                let forged = Entry::new::<Host>(salt, at, dir, key, name, old.target());
                image.write(at + BODY, forged.stored()).unwrap();
                assert_extract_stays_inside(&image.bytes(), &name.escape_ascii().to_string());
            }
        }
    }
}

#[test]
fn no_fuzzed_image_does_either() {
    for seed in 0..100 {
        assert_extract_stays_inside(&Case::new(seed).image.bytes(), &format!("seed {seed}"));
    }
}
