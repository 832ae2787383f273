// SPDX-License-Identifier: GPL-2.0

//! mkfs -d: every way that it can stop early, and images of the least size and the same bytes.

use crate::format::UUID;
use crate::Shell;

/// Neither a mount nor fsck may find a file system in `img`.
fn assert_holds_nothing(shell: &Shell) {
    for command in ["pmfs ls img", "pmfs check -y img", "pmfs info --udev img"] {
        shell.refuses(command, "no pmfs_rs file system");
    }
}

/// `img` holds `/old`, and `tree` is to replace it.
fn with_an_old_image() -> Shell {
    let shell = Shell::new();
    shell.ok(
        "mkdir -p first tree/d; seq 1000 >first/old; seq 300000 >tree/d/big; echo z >tree/z
        pmfs mkfs -q -d first img 6M",
    );
    shell
}

#[test]
fn a_copy_that_fails_leaves_no_file_system() {
    for (command, cause) in [
        (
            "seq 1000000 >tree/huge; pmfs mkfs -f -d tree img",
            "no space left",
        ),
        (
            "tar -c tree | head -c 1000000 | pmfs mkfs -f -d - img",
            "cut short",
        ),
    ] {
        let shell = with_an_old_image();
        let ran = shell.run(command);
        assert!(ran.status != 0 && ran.err.contains(cause), "{}", ran.err);
        assert_holds_nothing(&shell);
        shell.ok("pmfs mkfs img");
    }
}

#[test]
fn killed_at_any_write_it_leaves_nothing_or_a_whole_tree() {
    for keep in ["", "-K"] {
        let shell = with_an_old_image();
        let whole = ["first", "tree"].map(|dir| {
            shell.ok(&format!(
                "cd {dir}; find . -type f -exec cksum {{}} + | sort"
            ))
        });
        let cuts = shell.kill_at_each_write(&format!("pmfs mkfs -qf {keep} -d tree img"), || {
            if shell.run("pmfs check -y img").status != 8 {
                let files = "rm -rf out; pmfs extract img out; cd out; find . -type f -exec cksum {} + | sort";
                assert!(whole.contains(&shell.ok(files)));
            } else {
                assert_holds_nothing(&shell);
            }
        });
        assert!(cuts >= 6, "{cuts}");
    }
}

#[test]
fn a_write_or_a_flush_that_fails_leaves_no_new_file_system() {
    for call in ["pwrite64", "fdatasync"] {
        let fails = |when: &u32| {
            let shell = with_an_old_image();
            let inject = format!("-e trace={call} -e inject={call}:error=ENOSPC:when={when}");
            let ran = shell.run(&format!("strace -o log {inject} pmfs mkfs -qf -d tree img"));
            let listing = shell.run("pmfs check -y img >&2 || true; pmfs ls img").out;
            assert_eq!(listing == "d\nz\n", ran.status == 0, "{call} {when}");
            assert!(["", "old\n", "d\nz\n"].contains(&&listing[..]), "{listing}");
            ran.status != 0
        };
        assert!((1..).take_while(fails).count() >= 4);
    }
}

/// A power cut keeps any of the writes since the last flush, so their order must not matter.
#[test]
fn the_magic_numbers_have_flushes_to_themselves() {
    let shell = with_an_old_image();
    let log = shell.ok(
        "strace -o log -e trace=pwrite64,fdatasync,fallocate pmfs mkfs -qf -d tree img; cat log",
    );
    let letter = |line: &str| match line {
        _ if line.starts_with("fdatasync") => Some('|'),
        _ if line.contains("\"PMFS_RS") => Some('M'),
        _ => line.contains('(').then_some('w'),
    };
    let order: String = log.lines().filter_map(letter).collect();
    // The first flush is for what an earlier program left in the page cache.
    let middle = order
        .strip_prefix("|ww|")
        .and_then(|it| it.strip_suffix("|M|M|"));
    assert!(middle.is_some_and(|it| !it.contains('M')), "{order}");
}

#[test]
fn a_tree_that_changes_meanwhile_is_an_error() {
    for change in [
        "echo more >>tree/a/file",
        "chmod 600 tree/a/file",
        "mv tree/z/file tree/a/moved",
        "touch tree/new",
    ] {
        let shell = Shell::new();
        // It is stopped at the symlink, which comes after a and before z.
        let script = format!(
            "mkdir -p tree/{{a,z}}; echo x | tee tree/{{a,z}}/file; ln -s x tree/m
            stop='-e trace=readlinkat -e inject=readlinkat:signal=STOP:when=1'
            strace -D -o log $stop pmfs mkfs -d tree img 4M & trap 'kill -KILL $! || true' EXIT
            timeout 60 sh -c 'until grep -qs \"stopped by\" log; do sleep 0.02; done'
            {change}; kill -CONT $!; wait $!"
        );
        shell.refuses(&script, "changed during the copy");
    }
}

#[test]
fn with_no_size_the_image_is_the_least_that_will_do() {
    let shell = Shell::new();
    shell.ok(
        "mkdir -p tree/many empty; head -c 21M /dev/urandom >tree/big; truncate -s 1T tree/sparse
        for n in {1..600}; do echo $n >tree/many/$n; done",
    );
    for (build, name) in [
        ("pmfs mkfs -q -d tree one", "one"),
        (
            "touch two; tar -SC tree -c . | pmfs mkfs -q -d - two",
            "two",
        ),
    ] {
        let info = shell.json(
            0,
            &format!("{build}; pmfs check -n {name} >&2; pmfs info --json {name}"),
        );
        assert_eq!([&info["size_bytes"], &info["device_bytes"]], [24 << 20; 2]);
        shell.ok(&format!("pmfs cat {name} big | cmp - tree/big"));
    }
    shell.refuses("pmfs mkfs -d tree img 22M", "no space left");
    assert_eq!(
        shell.ok("pmfs mkfs -q -d empty small; stat -c %s small"),
        "4194304\n"
    );
    assert_eq!(shell.ok("ls -A"), "empty\none\nsmall\ntree\ntwo\n");
}

#[test]
fn two_builds_of_one_tree_are_the_same_bytes() {
    let shell = Shell::new();
    // The second tree is made later, in another order, and with zeros for its holes.
    shell.ok("mkdir -p one/d; cd one; for n in {1..99}; do echo $n >d/$n; done; ln d/1 link; ln -s d sym
        seq 400000 >big; truncate -s 9M big; echo end >>big; setfacl -m u:7:r big; touch -d @5 d/2
        mkdir -p ../two/d; cd ../two; for n in {99..1}; do echo $n >d/$n; done; ln d/1 link; ln -s d sym
        cp --sparse=never ../one/big .; setfacl -m u:7:r big; touch -d @5 d/2; touch -ad @1 d/2");
    let build = format!("SOURCE_DATE_EPOCH=1000 pmfs mkfs -qf -U {UUID}");
    shell.ok(&format!(
        "{build} -d one a; {build} -d two b; cmp a b
        head -c $(stat -c %s a) /dev/urandom >c; {build} -d one c; cmp a c
        for t in one two; do tar --sort=name --acls -C $t -c . | {build} -d - $t.img; done; cmp one.img two.img"
    ));
    let listing = shell.ok("pmfs ls -l a d/2; pmfs ls -l a d/3");
    assert!(
        listing.contains("T00:00:05Z") && listing.contains("T00:16:40Z"),
        "{listing}"
    );
    shell.exits(
        1,
        &format!("{build} -E hash_seed=random -d one b; cmp -s a b"),
    );
    shell.refuses(
        "SOURCE_DATE_EPOCH=today pmfs mkfs img 4M",
        "not a number of seconds",
    );
}

#[test]
fn under_fakeroot_it_keeps_what_fakeroot_shows() {
    let shell = Shell::new();
    shell.ok("mkdir tree; touch tree/ping; setfacl -m u:7:x tree/ping
        fakeroot sh -ec 'mknod tree/null c 1 3; echo x >tree/ping; chown 12:34 tree/ping
        chmod 4711 tree/ping; setfattr -n trusted.note -v faked tree/ping; pmfs mkfs -q -d tree img'
        test -f tree/null; grep -q trusted.notefaked img; grep -q system.posix_acl_access img");
    let listing = shell.ok("pmfs ls -l img");
    let words: Vec<Vec<_>> = listing
        .lines()
        .map(|it| it.split_whitespace().collect())
        .collect();
    assert!(
        words[0][0].starts_with('c') && words[0][4..6] == ["1,", "3"],
        "{listing}"
    );
    assert!(
        words[1][0].starts_with("-rws--x--x") && words[1][2..4] == ["12", "34"],
        "{listing}"
    );
}
