// SPDX-License-Identifier: GPL-2.0

//! The core is safe for a caller that has no locks or checks of its own.

mod common;

use std::sync::Barrier;
use std::thread;

use common::*;
use pmfs_core::host::Host;
use pmfs_core::{
    Condition, Damage, Error, Handle, Kind, NewInode, Offset, OnError, Rename, RenameMode,
    Response, Result,
};

type Place<'a> = (&'a Handle<Host>, &'a str);

fn try_rename(fs: &Fs, from: Place<'_>, to: Place<'_>, mode: RenameMode<'_, Host>) -> Result {
    let inode = &fs.lookup(from.0, from.1.as_bytes())?;
    let replaced = fs.lookup(to.0, to.1.as_bytes()).ok();
    let outcome = fs.rename(&Rename {
        from_dir: from.0,
        from_name: from.1.as_bytes(),
        inode,
        to_dir: to.0,
        to_name: to.1.as_bytes(),
        replaced: replaced.as_ref(),
        mode,
        now: NOW,
    });
    replaced
        .iter()
        .chain([inode])
        .for_each(|handle| fs.release(handle));
    outcome
}

/// Runs both at once, as nearly as threads can.
fn together<T: Send>(first: impl FnOnce() -> T + Send, second: impl FnOnce() -> T) -> [T; 2] {
    let start = Barrier::new(2);
    thread::scope(|scope| {
        let first = scope.spawn(|| {
            start.wait();
            first()
        });
        start.wait();
        let second = second();
        [first.join().unwrap(), second]
    })
}

#[test]
fn a_directory_cannot_move_below_itself() {
    let (fs, root) = mount(&device(16 * MIB), false);
    let a = create(&fs, &root, "a", Kind::Directory);
    let b = create(&fs, &a, "b", Kind::Directory);
    let c = create(&fs, &b, "c", Kind::Directory);
    fs.release(&create(&fs, &c, "file", Kind::File));
    for below in [&a, &b, &c] {
        let moved = try_rename(&fs, (&root, "a"), (below, "new"), RenameMode::Plain);
        assert_eq!(moved, Err(Error::Invalid));
    }
    for (from, to) in [((&root, "a"), (&c, "file")), ((&c, "file"), (&root, "a"))] {
        assert_eq!(
            try_rename(&fs, from, to, RenameMode::Exchange),
            Err(Error::Invalid)
        );
    }
    assert_eq!(
        try_rename(&fs, (&b, "c"), (&root, "c"), RenameMode::Plain),
        Ok(())
    );
    assert_eq!(
        try_rename(&fs, (&root, "a"), (&c, "a"), RenameMode::Plain),
        Ok(())
    );
}

#[test]
fn of_two_moves_that_would_make_a_cycle_one_fails() {
    let (fs, root) = mount(&device(16 * MIB), false);
    let [a, b] = ["a", "b"].map(|name| create(&fs, &root, name, Kind::Directory));
    // The longer the way up, the longer the two checks overlap.
    let deep = |top: &Handle<Host>| {
        let first = create(&fs, top, "d", Kind::Directory);
        (0..200).fold(first, |dir, _| create(&fs, &dir, "d", Kind::Directory))
    };
    let (below_a, below_b) = (deep(&a), deep(&b));
    for _ in 0..2000 {
        let outcomes = together(
            || try_rename(&fs, (&root, "a"), (&below_b, "a"), RenameMode::Plain),
            || try_rename(&fs, (&root, "b"), (&below_a, "b"), RenameMode::Plain),
        );
        match outcomes {
            [Ok(()), Err(Error::Invalid)] => rename(&fs, &below_b, "a", &root, "a"),
            [Err(Error::Invalid), Ok(())] => rename(&fs, &below_a, "b", &root, "b"),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn of_two_creates_of_one_name_one_fails() {
    let (fs, root) = mount(&device(16 * MIB), false);
    for round in 0..1000 {
        let name = round.to_string();
        let make = || {
            fs.create(&root, name.as_bytes(), &NewInode::default())
                .map(|file| fs.release(&file))
        };
        let outcomes = together(make, make);
        assert!(outcomes.contains(&Ok(())) && outcomes.contains(&Err(Error::Exists)));
    }
    assert_eq!(count(&fs, &root), 1000);
}

#[test]
fn a_rename_between_two_names_of_one_file_needs_both() {
    let (fs, root) = mount(&device(16 * MIB), false);
    let file = create(&fs, &root, "a", Kind::File);
    fs.link(&root, b"b", &file, NOW).unwrap();
    let attempt = |from_name, to_name| {
        let (from_dir, to_dir, replaced, mode) = (&root, &root, Some(&file), RenameMode::Plain);
        fs.rename(&Rename {
            from_dir,
            from_name,
            inode: &file,
            to_dir,
            to_name,
            replaced,
            mode,
            now: NOW,
        })
    };
    assert_eq!((attempt(b"a", b"b"), count(&fs, &root)), (Ok(()), 2));
    assert_eq!(attempt(b"gone", b"b"), Err(Error::NotFound));
    assert_eq!(attempt(b"a", b"gone"), Err(Error::NotFound));
}

#[test]
fn a_write_and_a_truncate_take_turns() {
    const LEN: usize = 6 << 20;
    let (fs, root) = mount(&device(64 * MIB), false);
    let (file, bytes) = (create(&fs, &root, "file", Kind::File), vec![1; LEN]);
    let mut seen = vec![0; LEN];
    for _ in 0..50 {
        together(
            || write(&fs, &file, 0, &bytes),
            || fs.set_size(&file, 100, |_| ()).unwrap(),
        );
        let len = fs.read(&file, 0, LEN, &mut &mut seen[..]).unwrap();
        assert!(len == 100 || len == LEN, "{len} bytes");
        assert!(seen[..len] == bytes[..len]);
    }
}

#[test]
fn each_condition_refuses_what_it_should() {
    let (fs, root) = mount(&device(16 * MIB), true);
    let state = || {
        (
            fs.condition(),
            fs.set_attrs(&root, |_| ()).err(),
            fs.read_dir(&root, 0, |_| true).err(),
        )
    };
    assert_eq!(state(), (Condition::ReadOnly, Some(Error::ReadOnly), None));
    fs.set_read_only(false).unwrap();
    assert_eq!(state(), (Condition::Writable, None, None));
    fs.freeze(|error| panic!("{error}")).unwrap();
    assert_eq!(state(), (Condition::Frozen, Some(Error::WouldBlock), None));
    fs.thaw();

    let damage = Damage::Entry.at(Offset(4096));
    let respond = |error| fs.report(error, NOW, |cause| assert_eq!(cause, damage));
    assert_eq!(respond(Error::NoSpace), Response::None);
    fs.set_on_error(OnError::Continue);
    assert_eq!(respond(damage), Response::None);
    assert_eq!(state(), (Condition::Writable, None, None));
    fs.set_on_error(OnError::RemountReadOnly);
    assert_eq!(respond(damage), Response::ReadOnly);
    assert_eq!(state(), (Condition::Damaged, Some(Error::ReadOnly), None));
    assert_eq!(fs.errors().unwrap().count.get(), 2);

    assert!(fs.shut_down());
    assert_eq!(
        state(),
        (
            Condition::Stopped,
            Some(Error::ShutDown),
            Some(Error::ShutDown)
        )
    );
}
