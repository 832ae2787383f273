// SPDX-License-Identifier: GPL-2.0

//! mkfs -d with a tar stream.

use std::fs;

use tar::{Builder, EntryType, Header};

use crate::Shell;

/// Writes `in.tar` with no check on the names: a type, a name, and the data or the link's target.
fn archive(shell: &Shell, members: &[(EntryType, &str, &str)]) {
    let mut builder = Builder::new(Vec::new());
    for &(kind, name, text) in members {
        let mut header = Header::new_ustar();
        let has_data = kind.is_file() || kind.is_pax_local_extensions();
        let (data, target) = if has_data { (text, "") } else { ("", text) };
        let old = header.as_old_mut();
        old.name[..name.len()].copy_from_slice(name.as_bytes());
        old.linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_size(data.len() as u64);
        header.set_mode(0o750);
        header.set_uid(0);
        header.set_gid(0);
        header.set_cksum();
        builder.append(&header, data.as_bytes()).unwrap();
    }
    fs::write(shell.path("in.tar"), builder.into_inner().unwrap()).unwrap();
}

#[test]
fn every_dialect_of_gnu_tar_gives_the_tree_back() {
    let shell = Shell::new();
    shell.ok(r"mkdir tree; cd tree; long=$(printf %0150d); mkdir -p $long/$long; seq 9999 >$long/$long/$'a\n\xff'
        ln $long/$long/a* hard; ln -s $long/$long soft; mkfifo pipe; : >empty; chmod 2750 $long
        for n in {1..40}; do echo $n | dd of=holes bs=64k seek=$n status=none; done; truncate -s 9M holes
        touch -hd @-86400 soft; touch -d @5000000000 $long .");
    let list = "find . -printf '%p %y %n %m %Ts %l\\n' -type f -exec cksum {} + | sort";
    let before = shell.ok(&format!("cd tree; {list}"));
    let sparse = ["0.0", "0.1", "1.0"].map(|it| format!("-SH posix --sparse-version={it}"));
    for options in sparse
        .iter()
        .map(String::as_str)
        .chain(["-H posix", "-H gnu", "-SH gnu", "-V tape"])
    {
        let after = shell.ok(&format!(
            "rm -rf img out; tar {options} -C tree -c . | pmfs mkfs -q -d - img
            pmfs check -n img >&2; pmfs extract img out; cd out; {list}"
        ));
        assert_eq!(after, before, "{options}");
    }
}

#[test]
fn a_stream_that_is_cut_anywhere_is_an_error() {
    let shell = Shell::new();
    shell.ok("mkdir tree; seq 300 >tree/$(printf %0120d); echo b >tree/b; tar -H posix -b 1 -cf in.tar tree");
    let len = shell.path("in.tar").metadata().unwrap().len();
    for cut in (0..len).step_by(256) {
        shell.refuses(
            &format!("head -c {cut} in.tar | pmfs mkfs -d - img 4M"),
            "cut short",
        );
    }
    shell.refuses(
        "cat in.tar in.tar | pmfs mkfs -d - img",
        "more follows the end",
    );
    shell.ok("pmfs mkfs -d in.tar img");
}

#[test]
fn what_is_no_tar_stream_is_refused_before_anything_is_erased() {
    let shell = Shell::with_sample("tree");
    shell.refuses("tar -cz img | pmfs mkfs -f -d - img", "use 'zcat FILE |");
    shell.refuses(
        "seq 999 >text; pmfs mkfs -f -d text img",
        "neither a directory nor a tar",
    );
    shell.refuses("pmfs mkfs -f -d img img", "the image itself");
}

#[test]
fn no_name_reaches_outside_the_image() {
    use EntryType::{Link, Regular, Symlink};
    let shell = Shell::new();
    shell.ok("mkdir -p outside box; echo secret >outside/file");
    let outside = shell.path("outside").display().to_string();
    let (inside, secret) = (format!("{outside}/new"), format!("{outside}/file"));
    let build = "cd box; pmfs mkfs -q -d ../in.tar ../img";
    for (members, cause) in [
        (
            &[(Regular, "../outside/new", "x")][..],
            "must not hold '..'",
        ),
        (&[(Link, "a", "../outside/file")], "must not hold '..'"),
        (&[(Link, "a", &secret)], "no such file"),
        (
            &[(Symlink, "a", &outside), (Regular, "a/new", "x")],
            "no such file",
        ),
        (
            &[(Symlink, "a", "../outside"), (Link, "b", "a/file")],
            "no such file",
        ),
        (
            &[(Symlink, "a", "a"), (Regular, "a/new", "x")],
            "too many levels",
        ),
        (&[(Symlink, ".", "/")], "the root must be a directory"),
    ] {
        archive(&shell, members);
        shell.refuses(build, cause);
    }
    archive(
        &shell,
        &[
            (Regular, &inside, "1"),
            (Symlink, "a", "../../.."),
            (Regular, "a/b", "2"),
        ],
    );
    assert_eq!(
        shell.ok(&format!("{build}; pmfs cat ../img {inside} /b")),
        "12"
    );
    assert_eq!(
        shell.ok("find outside box; cat outside/file"),
        "outside\noutside/file\nbox\nsecret\n"
    );
}

#[test]
fn a_later_member_replaces_an_earlier_one() {
    use EntryType::{Directory, Link, Regular, Symlink};
    let shell = Shell::new();
    let large = "x".repeat(5 << 20);
    archive(
        &shell,
        &[
            (Regular, "d/kept", "kept"),
            (Link, "d/kept", "d/kept"),
            (Directory, "d/", ""),
            (Symlink, "s", "d/kept"),
            (Regular, "s", &large),
            (Regular, "s", " last"),
        ],
    );
    assert_eq!(
        shell.ok("pmfs mkfs -q -d in.tar img; pmfs cat img d/kept s"),
        "kept last"
    );
    assert!(shell
        .ok("pmfs check -n img >&2; pmfs ls -l img")
        .starts_with("drwxr-x---"));
}

#[test]
fn what_cannot_be_kept_is_an_error_that_names_the_member() {
    let shell = Shell::new();
    for (record, cause) in [
        ("18 uid=4294967296\n", "its uid, 4294967296, is too large"),
        ("20 SCHILY.acl.ace=x\n", "it has an NFSv4 ACL"),
        ("26 SCHILY.acl.access=u::r\n", "its ACL"),
        ("21 GNU.sparse.size=0\n", "its map of holes"),
    ] {
        archive(
            &shell,
            &[
                (EntryType::XHeader, "x", record),
                (EntryType::Regular, "a\x1b", "data"),
            ],
        );
        shell.refuses(
            "pmfs mkfs -d in.tar img",
            &format!(r"in.tar: a\x1b: {cause}"),
        );
    }
}

#[test]
fn an_attribute_of_another_system_is_left_out_with_one_warning() {
    let shell = Shell::new();
    let records = (
        EntryType::XHeader,
        "x",
        "30 SCHILY.xattr.com.apple.x=1\n25 SCHILY.xattr.user.x=2\n",
    );
    let file = |name| (EntryType::Regular, name, "");
    archive(&shell, &[records, file("a"), records, file("b")]);
    let ran = shell.run("pmfs mkfs -q -d in.tar img; pmfs extract img out; getfattr -dm - out/b");
    assert_eq!(ran.out, "# file: out/b\nuser.x=\"2\"\n\n");
    assert_eq!(ran.err.matches("com.apple.x is left out").count(), 1);
}
