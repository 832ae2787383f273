// SPDX-License-Identifier: GPL-2.0

//! The calls that `pmfs mount` makes. A copy of the memory is what a power cut would leave.

use libc::{EBUSY, ENODATA, ENOSPC, ENOTEMPTY, EOPNOTSUPP, EPERM, EROFS, EUCLEAN, EXDEV};
use pmfs_core::format::layout::state;
use pmfs_core::Time;
use pmfs_posix::{Error, Move, ACCESS_ACL, DEFAULT_ACL};

use super::*;

fn errno<T>(outcome: pmfs_posix::Result<T>) -> i32 {
    outcome.map_or_else(Error::errno, |_| 0)
}

fn after_a_cut(memory: &Memory, path: &str) -> Option<Vec<u8>> {
    assert_sound(memory);
    let copy = memory.snapshot();
    let tree = serve(&copy);
    let found = find(&tree, path).ok().map(|file| contents(&file));
    found
}

fn free_bytes(tree: &Tree) -> u64 {
    tree.outer().volume.usage().free_pages * PAGE
}

fn rename(tree: &Tree, from: &str, to: &str, how: Move) -> i32 {
    let [(from_dir, from), (to_dir, to)] = [from, to].map(|it| it.rsplit_once('/').unwrap());
    let to = (&at(tree, to_dir), to.as_bytes());
    errno(at(tree, from_dir).rename(from.as_bytes(), to, how, drop))
}

#[test]
fn a_coffer_grants_no_privilege() {
    let memory = hostile();
    let tree = serve(&memory);
    let (dir, evil) = (at(&tree, "/box"), at(&tree, "/box/evil"));
    let chmod = |permissions| Change {
        permissions: Some(permissions),
        ..Change::default()
    };
    let set = |file: &Node, name| errno(file.set_xattr(OWNER, name, Some(b"x"), XattrMode::Any));
    assert_eq!(errno(make(&tree, "/box/tty", libc::S_IFCHR | 0o600)), EPERM);
    for change in [chown(0), chmod(0o4755), chmod(0o2755), chmod(0o1755)] {
        assert_eq!(errno(evil.change(&change)), EPERM);
    }
    for name in [&b"security.capability"[..], b"trusted.x", ACCESS_ACL] {
        assert_eq!(
            [set(&evil, name), errno(evil.xattr(name))],
            [EOPNOTSUPP, ENODATA]
        );
    }
    assert_eq!(set(&dir, DEFAULT_ACL), EOPNOTSUPP);
    assert_eq!(errno(evil.xattr(b"security.selinux")), ENODATA);
    assert_eq!(set(&dir, b"security.selinux"), 0);
    assert_eq!(evil.xattr(b"security.selinux").unwrap(), b"x");
    assert_eq!(
        evil.xattr_names(Caller::default()).unwrap(),
        b"security.selinux\0user.fine\0"
    );

    append(&evil, b"not immutable").unwrap();
    evil.change(&chown(OWNER.uid)).unwrap();
    let made = make(&tree, "/box/new", libc::S_IFREG | 0o6711).unwrap();
    assert_eq!(made.stat().attrs.permissions, 0o711);
    dir.change(&chown(5)).unwrap();
    assert_eq!([&evil, &made].map(|it| it.stat().attrs.uid), [5, 5]);
}

#[test]
fn the_directory_keeps_its_rights_outside_and_its_times_inside() {
    let memory = sample();
    let tree = serve(&memory);
    let (dir, mtime) = (at(&tree, "/box"), Time { secs: 9, nanos: 0 });
    let change = Change {
        permissions: Some(0o3770),
        mtime: Some(mtime),
        ..Change::default()
    };
    dir.change(&change).unwrap();
    let stored = tree.outer().open(dir.ino()).unwrap().stat().attrs;
    assert!(stored.permissions == 0o3770 && stored.mtime != mtime);
    assert_eq!(dir.stat().attrs.mtime, mtime);
    let sub = make(&tree, "/box/new", libc::S_IFDIR | 0o755)
        .unwrap()
        .stat();
    assert_eq!((sub.attrs.permissions, sub.parent), (0o755, dir.ino()));
    assert!(dir.stat().attrs.mtime > mtime);
    let check = |entry: pmfs_core::DirEntry| {
        assert_eq!(dir.child(entry.name).unwrap().ino(), entry.ino);
        tree.open(entry.ino).unwrap().stat().ino == entry.ino
    };
    let mut count = 0;
    dir.list(0, |entry| check(entry).then(|| count += 1).is_some())
        .unwrap();
    assert_eq!(count, 5);
}

#[test]
fn no_name_crosses_the_boundary() {
    let memory = sample();
    let tree = serve(&memory);
    for (from, to) in [
        ("/a", "/box/a"),
        ("/box/big", "/big"),
        ("/box/big", "/other/big"),
    ] {
        assert_eq!(rename(&tree, from, to, Move::Replace), EXDEV);
        let dir = at(&tree, to.rsplit_once('/').unwrap().0);
        assert_eq!(errno(dir.link(b"new", &at(&tree, from))), EXDEV);
    }
    make(&tree, "/dir", libc::S_IFDIR | 0o755).unwrap();
    assert_eq!(rename(&tree, "/dir", "/box", Move::Replace), EBUSY);
    assert_eq!(rename(&tree, "/box/twin", "/box/sub/big", Move::Replace), 0);
    assert_eq!(rename(&tree, "/box/big", "/box/sub/big", Move::Replace), 0);
    assert_eq!(rename(&tree, "/box", "/dir/moved", Move::Replace), 0);
    assert!(contents(&at(&tree, "/dir/moved/sub/big")) == pattern(5 * MIB));
    end(tree);
    assert_sound(&memory);
}

#[test]
fn an_empty_coffer_is_removed_and_an_open_file_outlives_it() {
    let memory = sample();
    let tree = serve(&memory);
    let (free, kept) = (free_bytes(&tree), std::cell::Cell::new(None));
    let rmdir = || errno(at(&tree, "/").remove(b"other", true, drop));
    assert_eq!(rmdir(), ENOTEMPTY);
    at(&tree, "/other")
        .remove(b"file", false, |it| kept.set(Some(it)))
        .unwrap();
    assert_eq!(rmdir(), 0);
    let kept = kept.take().unwrap();
    append(&tree.open(kept.ino).unwrap(), &pattern(3 * MIB)).unwrap();
    tree.sync(unexpected).unwrap();
    assert!(contents(&tree.open(kept.ino).unwrap()).starts_with(b"other"));
    assert_eq!(after_a_cut(&memory, "/other"), None);
    drop(kept);
    tree.sync(unexpected).unwrap();
    assert!(free_bytes(&tree) >= free + 4 * MIB);
    end(tree);
    assert_sound(&memory);
}

#[test]
fn each_promise_of_durability_holds_in_a_coffer() {
    let memory = sample();
    let tree = serve(&memory);
    put(&tree, "/box/timer", b"1");
    assert_eq!(after_a_cut(&memory, "/box/timer"), None);
    tree.work(true, unexpected);
    assert_eq!(after_a_cut(&memory, "/box/timer").unwrap(), b"1");

    let file = put(&tree, "/box/synced", b"2");
    assert_eq!(rename(&tree, "/box", "/moved", Move::Replace), 0);
    file.fsync(true).unwrap();
    assert_eq!(after_a_cut(&memory, "/moved/synced").unwrap(), b"2");

    put(&tree, "/other/all", b"3");
    tree.sync(unexpected).unwrap();
    assert_eq!(after_a_cut(&memory, "/other/all").unwrap(), b"3");

    append(&file, b"4").unwrap();
    drop(file);
    end(tree);
    assert_eq!(after_a_cut(&memory, "/moved/synced").unwrap(), b"24");

    let policy = Policy {
        sync: true,
        ..Policy::default()
    };
    put(&serve_with(&memory, policy), "/moved/at-once", b"5");
    assert_eq!(after_a_cut(&memory, "/moved/at-once").unwrap(), b"5");
}

#[test]
fn looking_takes_no_epoch() {
    let memory = sample();
    let mounts = || in_the_vault(&memory, |vault| vault.load(state::MOUNTS).unwrap());
    let before = mounts();
    let policy = Policy {
        atime: pmfs_posix::Atime::Never,
        ..Policy::default()
    };
    let tree = serve_with(&memory, policy);
    assert_eq!(contents(&at(&tree, "/box/twin")), b"small");
    at(&tree, "/box/twin").fsync(false).unwrap();
    tree.work(true, unexpected);
    end(tree);
    assert_eq!(mounts(), before);

    let tree = serve(&memory);
    let file = at(&tree, "/box/twin");
    let atime = file.stat().attrs.atime;
    contents(&file);
    assert!(file.stat().attrs.atime > atime);
}

/// Fills `path` until that fails with `ENOSPC`, and returns what it holds.
fn fill(tree: &Tree, path: &str) -> Vec<u8> {
    let (file, all) = (put(tree, path, b""), pattern(32 * MIB));
    assert_eq!(errno(append(&file, &all)), ENOSPC);
    let held = contents(&file);
    assert!(all.starts_with(&held));
    held
}

#[test]
fn a_coffer_stops_at_its_limit_and_gives_back_what_it_frees() {
    let memory = sample();
    let tree = serve(&memory);
    let free = free_bytes(&tree);
    let held = fill(&tree, "/other/filler").len() as u64;
    assert!((5 * MIB..6 * MIB).contains(&held), "{held}");
    assert!(free - free_bytes(&tree) < 5 * MIB);
    put(&tree, "/outside", &pattern(MIB));
    at(&tree, "/other").remove(b"filler", false, drop).unwrap();
    (0..3).for_each(|_| tree.work(true, unexpected));
    assert!(free - free_bytes(&tree) < 2 * MIB);
    assert_sound(&memory);
    assert!(fill(&tree, "/other/again").len() as u64 > 5 * MIB);
    end(tree);
    assert_sound(&memory);
}

#[test]
fn a_full_device_is_an_error_in_a_coffer_and_nothing_is_lost() {
    let memory = sample();
    let tree = serve(&memory);
    fill(&tree, "/filler");
    let held = fill(&tree, "/box/filler");
    tree.sync(unexpected).unwrap();
    assert!(after_a_cut(&memory, "/box/filler").unwrap() == held);
    put(&tree, "/other/fits", &pattern(MIB));
    at(&tree, "/").remove(b"filler", false, drop).unwrap();
    append(&at(&tree, "/box/filler"), &pattern(4 * MIB)).unwrap();
    end(tree);
    assert_sound(&memory);
}

#[test]
fn threads_share_a_coffer_with_the_persister() {
    let memory = sample();
    let tree = serve(&memory);
    std::thread::scope(|scope| {
        let writers = [0, 1].map(|thread| {
            let (tree, bytes) = (&tree, pattern((2 + thread) * MIB));
            scope.spawn(move || {
                for _ in 0..20 {
                    let name = thread.to_string();
                    assert!(contents(&put(tree, &format!("/box/{name}"), &bytes)) == bytes);
                    at(tree, "/box")
                        .remove(name.as_bytes(), false, drop)
                        .unwrap();
                    tree.sync(unexpected).unwrap();
                }
            })
        });
        while !writers.iter().all(|it| it.is_finished()) {
            tree.work(true, unexpected);
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    });
    end(tree);
    assert_sound(&memory);
}

#[test]
fn damage_makes_only_its_coffer_read_only() {
    let memory = hostile();
    let tree = serve(&memory);
    let error = find(&tree, "/box/disk").err().unwrap();
    assert!(matches!(error, Error::Contained { .. }) && error.errno() == EUCLEAN);
    assert_eq!(errno(make(&tree, "/box/new", libc::S_IFREG)), EROFS);
    assert_eq!(contents(&at(&tree, "/box/twin")), b"small");
    put(&tree, "/other/new", b"x");
    put(&tree, "/new", b"x");
    tree.sync(unexpected).unwrap();
    end(tree);
    let shell = Shell::with(&memory);
    assert_eq!(shell.json(0, "pmfs info --json img")["state"], "clean");
    assert!(shell.ok("pmfs check -p img").contains("/box/disk: "));
}
