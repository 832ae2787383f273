// SPDX-License-Identifier: GPL-2.0

//! The check of a mounted volume, where a step is too short for an inode. The fuzzer holds it against fsck.

mod common;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use common::{create, device, mount, remove, rename, write, Fs, MIB, NOW};
use pmfs_core::coffer::NewCoffer;
use pmfs_core::device::Decode as _;
use pmfs_core::format::inode::{header, twin_offset, Inode, Twin};
use pmfs_core::format::layout::{state, PAGE};
use pmfs_core::host::{Host, Memory, Process, Watch};
use pmfs_core::platform::LockClass;
use pmfs_core::scrub::{Pace, Progress, Request, Sighting};
use pmfs_core::{
    recovery, Condition, Config, Damage, Error, Ino, Kind, Media as _, Offset, Shift, Volume,
    XattrMode,
};
use zerocopy::IntoBytes as _;

/// A pass that calls `meanwhile` after each of its short steps.
fn scrub(fs: &Fs, mut meanwhile: impl FnMut(&Progress)) -> (Vec<Sighting>, Progress) {
    let (mut request, mut met) = (Request::default(), Vec::new());
    while !request.cursor.has_ended() {
        fs.scrub(&mut request, Pace { step: 8, call: 8 }).unwrap();
        met.extend(request.sightings());
        meanwhile(&request.cursor.progress);
    }
    (met, request.cursor.progress)
}

/// A device with a directory of 300 names and a file of 3 MiB, and the numbers of those.
fn filled() -> (Memory, [Ino; 2]) {
    let media = device(16 * MIB);
    let (fs, root) = mount(&media, false);
    let (dir, file) = (
        create(&fs, &root, "dir", Kind::Directory),
        create(&fs, &root, "file", Kind::File),
    );
    for number in 0..300 {
        fs.link(&dir, number.to_string().as_bytes(), &file, NOW)
            .unwrap();
    }
    write(&fs, &file, 0, &vec![1; 3 * MIB as usize]);
    fs.set_read_only(true).unwrap();
    (media, [dir.ino(), file.ino()])
}

/// Changes the live twin of `ino`, with the right checksum.
fn forge(media: &Memory, ino: Ino, change: impl FnOnce(&mut Inode)) {
    let device = recovery::open::<_, Host>(media, true).unwrap();
    let mut stored = device.inode(ino).unwrap().unwrap();
    change(&mut stored.inode);
    let live = device
        .sealed(ino.offset() + header::LIVE, Damage::Inode)
        .unwrap();
    let twin = Twin::new::<Host>(device.salt(), ino, &stored.identity, &stored.inode);
    media
        .write(twin_offset(ino, live), twin.as_bytes())
        .unwrap();
}

fn damage(ino: Option<Ino>, what: Damage, at: Offset) -> Sighting {
    Sighting::Damage {
        ino,
        error: what.at(at),
    }
}

#[test]
fn a_still_volume_has_each_page_counted_once() {
    let (fs, _root) = mount(&filled().0, false);
    let (met, progress) = scrub(&fs, |_| ());
    let usage = fs.usage();
    assert_eq!(met, []);
    assert_eq!(progress.pages, usage.pages - usage.free_pages);
    assert_eq!((progress.inodes, progress.data_pages), (3, 3 * MIB / PAGE));
    assert_eq!((progress.busy_inodes, progress.has_balanced), (0, 1));
}

thread_local! {
    /// The classes of the locks that this thread has waited for, with none for an inode's.
    static TAKEN: RefCell<BTreeSet<Option<LockClass>>> = RefCell::default();
}

struct Noted(Option<LockClass>);

impl Watch for Noted {
    type Held = ();

    fn new(class: Option<LockClass>) -> Self {
        Self(class)
    }

    fn take<G>(&self, _: impl Fn() -> Option<G>, wait: impl FnOnce() -> G) -> (G, ()) {
        TAKEN.with_borrow_mut(|taken| taken.insert(self.0));
        (wait(), ())
    }
}

struct Watched;

impl Process for Watched {
    type Watch = Noted;

    fn cpu_count(&self) -> usize {
        1
    }
}

#[test]
fn a_sound_volume_is_checked_with_no_lock_that_a_call_or_a_batch_needs() {
    let fs = Volume::mount(filled().0, Watched, Config::default()).unwrap();
    let mut request = Request::default();
    TAKEN.take();
    while !request.cursor.has_ended() {
        fs.scrub(&mut request, Pace::default()).unwrap();
    }
    assert_eq!(TAKEN.take(), [Some(LockClass::Superblock)].into());
}

#[test]
fn wrong_counts_are_found_while_other_files_change() {
    let (media, [dir, file]) = filled();
    forge(&media, dir, |inode| inode.size -= 1);
    forge(&media, file, |inode| inode.pages += 1);
    let (fs, root) = mount(&media, false);
    let other = create(&fs, &root, "other", Kind::File);
    let (met, progress) = scrub(&fs, |_| {
        write(&fs, &other, 0, b"changed");
        fs.sync().unwrap();
    });
    let due = [
        damage(Some(dir), Damage::Entry, dir.offset()),
        damage(Some(file), Damage::FileMap, file.offset()),
    ];
    assert_eq!((&met[..], progress.has_balanced), (&due[..], 0));
}

#[test]
fn a_wrong_link_count_is_found_by_the_totals() {
    let (media, [_, file]) = filled();
    let (fs, _root) = mount(&media, true);
    let at = file.offset() + header::LINKS;
    media
        .store(at, fs.superblock().salt().seal(at, 300))
        .unwrap();
    assert_eq!(
        scrub(&fs, |_| ()).0,
        [damage(None, Damage::LinkCount, Offset::NONE)]
    );
}

#[test]
fn what_is_recorded_leaves_the_mount_writable() {
    let (media, error) = (filled().0, Damage::Inode.at(Offset(4 * MIB)));
    let (fs, _root) = mount(&media, true);
    assert_eq!(fs.record(error, NOW), Err(Error::ReadOnly));
    assert_eq!(media.load(state::ERRORS), Ok(0));
    fs.set_read_only(false).unwrap();
    assert_eq!(fs.record(error, NOW), Ok(()));
    assert_eq!(
        (media.load(state::ERRORS), fs.condition()),
        (Ok(1), Condition::Writable)
    );
}

#[test]
fn a_coffer_is_told_of_and_is_stale_rather_than_damaged_once_it_is_unmade() {
    let (fs, root) = mount(&device(16 * MIB), false);
    let dir = create(&fs, &root, "coffer", Kind::Directory);
    let new = NewCoffer {
        limit: 8 * MIB,
        ..NewCoffer::default()
    };
    fs.make_coffer(&dir, &new).unwrap();
    fs.sync().unwrap();
    let (vault, (met, progress)) = (fs.vault_of(&dir).unwrap(), scrub(&fs, |_| ()));
    assert_eq!(
        met,
        [Sighting::Coffer {
            dir: dir.ino(),
            vault: vault.ino()
        }]
    );
    assert_eq!((progress.data_pages, progress.has_balanced), (0, 1));
    fs.unmake_coffer(&dir, &vault, NOW).unwrap();
    assert_eq!(fs.vault_of(&dir).err(), Some(Error::Stale));
    fs.sync().unwrap();
    assert_eq!(scrub(&fs, |_| ()).0, []);
}

#[test]
fn any_cursor_is_safe_to_go_on_from() {
    let (fs, _root) = mount(&filled().0, false);
    let (mut request, mut random) = (Request::default(), 1u64);
    for _ in 0..3000 {
        for word in request.cursor.as_mut_bytes().chunks_exact_mut(8) {
            random = random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            let choices = [0, 1, 4, 513, random >> 61, random >> 54, random, u64::MAX];
            word.copy_from_slice(&choices[(random >> 33) as usize % choices.len()].to_le_bytes());
        }
        assert_eq!(fs.scrub(&mut request, Pace { step: 8, call: 32 }), Ok(()));
    }
    assert_eq!(scrub(&fs, |_| ()).0, []);
}

#[test]
fn threads_that_change_the_same_large_inodes_raise_no_alarm() {
    let (fs, root) = mount(&filled().0, false);
    let (dir, file) = (
        fs.lookup(&root, b"dir").unwrap(),
        fs.lookup(&root, b"file").unwrap(),
    );
    let has_ended = AtomicBool::new(false);
    let rounds = || (0u64..).take_while(|_| !has_ended.load(Ordering::Relaxed));
    let names = || {
        for round in rounds() {
            // The table grows and shrinks.
            let name = format!("n{}", round % 400);
            if round / 400 % 2 == 0 {
                let made = create(
                    &fs,
                    &root,
                    "new",
                    [Kind::File, Kind::Directory][round as usize % 2],
                );
                fs.set_xattr(&made, b"user.a", Some(&[7; 500]), XattrMode::Any, |_| ())
                    .unwrap();
                fs.release(&made);
                rename(&fs, &root, "new", &dir, &name);
            } else {
                remove(&fs, &dir, &name);
            }
            fs.work(round % 3 == 0, |error| panic!("{error}"));
        }
    };
    let pages = || {
        for round in rounds() {
            let pos = round * 37 % 700 * PAGE;
            match round % 8 {
                0 | 1 => fs.punch(&file, pos, 40 * PAGE, NOW).unwrap(),
                2 => fs.zero_range(&file, pos, 9 * PAGE, false, NOW).unwrap(),
                3 => fs.shift(&file, Shift::Collapse, 0, PAGE, NOW).unwrap(),
                4 => fs.set_size(&file, pos, |_| ()).unwrap(),
                5 => fs.allocate(&file, 0, 4 * MIB, false, NOW).unwrap(),
                _ => write(&fs, &file, pos, &[2; 20_000]),
            }
            fs.sync().unwrap();
        }
    };
    let met = thread::scope(|scope| {
        scope.spawn(names);
        scope.spawn(pages);
        let first = fs.counters().batches;
        let passes = (0..).take_while(|&pass| pass < 20 || fs.counters().batches < first + 3000);
        let met = Vec::from_iter(passes.take(5000).flat_map(|_| scrub(&fs, |_| ()).0));
        has_ended.store(true, Ordering::Relaxed);
        met
    });
    assert_eq!(met, []);
    fs.sync().unwrap();
    let (met, progress) = scrub(&fs, |_| ());
    assert_eq!((met, progress.has_balanced), (vec![], 1));
}
