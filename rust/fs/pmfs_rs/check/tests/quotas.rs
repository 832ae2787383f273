// SPDX-License-Identifier: GPL-2.0

//! Quotas in the core, with the checker's own count as the judge of the use.

#[path = "../../core/tests/common/mod.rs"]
mod common;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use common::{device, MIB, NOW};
use pmfs_check::{check, examine, repair, Mode, Problem};
use pmfs_core::coffer::NewCoffer;
use pmfs_core::device::{Decode as _, Device};
use pmfs_core::format::layout::PAGE;
use pmfs_core::format::quota::{Place, MAX_VALUE, USED};
use pmfs_core::format::slot::{Form, Pointer};
use pmfs_core::host::{Host, Memory, Process};
use pmfs_core::QuotaKind::{self, Group, Project, User};
use pmfs_core::{
    Attrs, Config, Damage, Error, Handle, Kind, Media as _, NewInode, NewLimits, Page, PageIndex,
    QuotaTable, Result, Shift, Volume, XattrMode,
};

/// A user who is not root, and whose clock a test sets.
#[derive(Default)]
struct Someone {
    seconds: AtomicU64,
    is_root: AtomicBool,
}

impl Process for Someone {
    type Watch = ();

    fn cpu_count(&self) -> usize {
        4
    }

    fn is_root(&self) -> bool {
        self.is_root.load(Relaxed)
    }

    fn seconds(&self) -> u64 {
        self.seconds.load(Relaxed)
    }
}

struct Fs {
    volume: Volume<Memory, Someone>,
    root: Handle<Someone>,
}

type File = Handle<Someone>;

impl std::ops::Deref for Fs {
    type Target = Volume<Memory, Someone>;

    fn deref(&self) -> &Self::Target {
        &self.volume
    }
}

fn limits(soft: u64, hard: u64) -> NewLimits {
    NewLimits {
        soft: Some(soft),
        hard: Some(hard),
        deadline: None,
    }
}

impl Fs {
    fn mount(media: Memory) -> Self {
        let volume = Volume::mount(media, Someone::default(), Config::default()).unwrap();
        Self {
            root: volume.root().unwrap(),
            volume,
        }
    }

    fn new(size: u64) -> Self {
        let media = device(size);
        examine(&media, &mut |_, _| {})
            .unwrap()
            .write_quotas()
            .unwrap();
        Self::mount(media)
    }

    /// What a power cut would leave if every store had arrived.
    fn cut(&self) -> Self {
        Self::mount(self.media().snapshot())
    }

    /// Unmounts, and holds the use in memory and on the device to the checker's count.
    fn finish(self) -> Memory {
        self.set_read_only(true).unwrap();
        let report = check(self.media(), Mode::Recovered);
        assert!(report.is_clean(), "{report}");
        assert_eq!(self.listing(), self.cut().listing());
        self.media().clone()
    }

    fn listing(&self) -> Vec<(u32, pmfs_core::Quota)> {
        let of_kind = |kind| {
            let next = move |from| self.next_quota(kind, from).unwrap();
            std::iter::successors(next(0), move |(id, _)| next(id.checked_add(1)?))
        };
        QuotaKind::ALL.into_iter().flat_map(of_kind).collect()
    }

    /// Makes something of the user, the group and the project `id`.
    fn make(&self, name: &str, kind: Kind, id: u32) -> Result<File> {
        let attrs = Attrs {
            uid: id,
            gid: id,
            project: id,
            ..Attrs::new(0o644, NOW)
        };
        self.create(
            &self.root,
            name.as_bytes(),
            &NewInode {
                kind,
                attrs,
                ..Default::default()
            },
        )
    }

    fn remove(&self, name: &str, file: File) {
        self.unlink(&self.root, name.as_bytes(), &file, NOW)
            .unwrap();
        self.release(&file);
    }

    fn put(&self, file: &File, pos: u64, len: u64) -> Result<u64> {
        let bytes = vec![1; len as usize];
        Ok(self.write(file, pos, bytes.len(), &mut &bytes[..], None)? as u64)
    }

    fn used(&self, kind: QuotaKind, id: u32) -> [u64; 2] {
        self.quota(kind, id).unwrap().map(|it| it.used)
    }

    fn limit(&self, kind: QuotaKind, id: u32, [pages, inodes]: [u64; 2]) {
        self.set_limits(kind, id, [limits(0, pages * 8), limits(0, inodes)])
            .unwrap();
    }
}

#[test]
fn the_use_is_what_stat_shows_less_some_nodes_after_every_kind_of_call() {
    let fs = Fs::new(64 * MIB);
    let file = fs.make("file", Kind::File, 5).unwrap();
    let xattr =
        |value: Option<&[u8]>| fs.set_xattr(&file, b"user.a", value, XattrMode::Any, |_| ());
    let calls: [&dyn Fn() -> Result; 11] = [
        &|| fs.put(&file, 0, 700).map(drop),
        &|| xattr(Some(&[1; 5000])),
        &|| fs.put(&file, 0, MIB).map(drop),
        &|| fs.punch(&file, PAGE, PAGE, NOW),
        &|| fs.allocate(&file, 1 << 30, 9 * MIB, false, NOW),
        &|| fs.map(&file, PageIndex(9000), 1, true).map(drop),
        &|| fs.shift(&file, Shift::Insert, 0, 3 * MIB, NOW),
        &|| fs.shift(&file, Shift::Collapse, 0, 4 * MIB, NOW),
        &|| xattr(None),
        &|| fs.set_size(&file, (1 << 30) + 5 * MIB, |_| ()),
        &|| fs.set_size(&file, 0, |_| ()),
    ];
    for call in calls {
        call().unwrap();
        // A node for each whole 2 MiB is free, and one above several of those.
        let free_nodes = file.pages() / 513 + u64::from(file.pages() > 1026);
        fs.fsync(&file, false).unwrap();
        let cut = fs.cut();
        for kind in QuotaKind::ALL {
            let [space, inodes] = fs.used(kind, 5);
            assert_eq!((space + free_nodes * 8, inodes), (file.sectors(), 1));
            assert_eq!(fs.used(kind, 0), [0, 1], "the root directory alone");
            assert_eq!(cut.used(kind, 5), fs.used(kind, 5));
        }
        cut.finish();
    }
    fs.remove("file", file);
    assert_eq!(fs.next_quota(User, 1), Ok(None));
    fs.finish();
}

#[test]
fn a_listing_has_scattered_ids_in_order_while_others_come_and_go() {
    let fs = Fs::new(16 * MIB);
    let users = || {
        Vec::from_iter(
            fs.listing()
                .chunk_by(|a, b| a.0 < b.0)
                .next()
                .unwrap()
                .iter()
                .map(|it| it.0),
        )
    };
    let mut wanted = std::collections::BTreeSet::from([0]);
    for id in (1..200u32).map(|n| n.wrapping_mul(0x9e37_79b9)) {
        fs.limit(User, id, [1, 1]);
        wanted.insert(id);
        if id % 3 == 0 {
            assert!(users().iter().eq(&wanted));
            fs.limit(User, id, [0, 0]);
            wanted.remove(&id);
        }
        assert!(users().iter().eq(&wanted));
    }
    fs.finish();
}

#[test]
fn a_call_past_a_limit_changes_nothing() {
    for kind in QuotaKind::ALL {
        let fs = Fs::new(16 * MIB);
        fs.limit(kind, 5, [10, 2]);
        let [file, empty] = ["file", "empty"].map(|name| fs.make(name, Kind::File, 5).unwrap());
        let other = fs.make("other", Kind::File, 6).unwrap();
        assert_eq!(
            fs.allocate(&file, 0, 11 * PAGE, false, NOW),
            Err(Error::OverQuota)
        );
        assert_eq!(fs.used(kind, 5), [0, 2]);
        assert_eq!(fs.put(&file, 0, MIB), Ok(10 * PAGE));
        fs.set_size(&empty, MIB, |_| ()).unwrap();
        let state = || {
            (
                fs.listing(),
                [&fs.root, &file, &empty, &other].map(|it| fs.stat(it)),
                fs.usage(),
            )
        };
        let (before, give) = (state(), |it: &mut Attrs| {
            (it.uid, it.gid, it.project) = (5, 5, 5)
        });
        let refused = [
            fs.put(&file, 10 * PAGE, 1).map(drop),
            fs.put(&empty, 0, 1).map(drop),
            fs.map(&empty, PageIndex(0), 1, true).map(drop),
            fs.zero_range(&file, 0, 11 * PAGE, false, NOW),
            fs.write_zeros(&file, 0, 11 * PAGE, NOW),
            fs.set_xattr(&file, b"user.a", Some(b"1"), XattrMode::Any, |_| ()),
            fs.make("third", Kind::Fifo, 5).map(drop),
            fs.set_attrs(&other, give),
            fs.set_size(&other, 9, give),
            fs.set_xattr(&other, b"user.a", None, XattrMode::Any, give),
        ];
        assert_eq!(refused, [Err(Error::OverQuota); 10]);
        assert_eq!(state(), before);
        assert_eq!(fs.put(&file, 0, PAGE), Ok(PAGE));
        fs.punch(&file, PAGE, 2 * PAGE, NOW).unwrap();
        fs.platform().is_root.store(true, Relaxed);
        assert_eq!(fs.put(&empty, 0, MIB), Ok(MIB));
        fs.finish();
    }
}

#[test]
fn a_soft_limit_holds_once_its_grace_is_over_also_after_a_power_cut() {
    let fs = Fs::new(16 * MIB);
    fs.set_grace(Group, [Some(100), None]).unwrap();
    fs.set_limits(Group, 5, [limits(8, 0), NewLimits::default()])
        .unwrap();
    fs.platform().seconds.store(1000, Relaxed);
    let file = fs.make("file", Kind::File, 5).unwrap();
    assert_eq!(fs.put(&file, 0, 2 * PAGE), Ok(2 * PAGE));
    fs.fsync(&file, false).unwrap();

    let fs = fs.cut();
    let file = fs.lookup(&fs.root, b"file").unwrap();
    let deadline = || fs.quota(Group, 5).unwrap()[0].deadline;
    assert_eq!((deadline(), fs.grace(Group)), (1100, Ok([100, 604_800])));
    fs.platform().seconds.store(1099, Relaxed);
    assert_eq!(fs.put(&file, 2 * PAGE, PAGE), Ok(PAGE));
    fs.platform().seconds.store(1100, Relaxed);
    assert_eq!(fs.put(&file, 3 * PAGE, PAGE), Err(Error::OverQuota));
    fs.set_size(&file, PAGE, |_| ()).unwrap();
    assert_eq!(deadline(), 0);
    assert_eq!(fs.put(&file, PAGE, PAGE), Ok(PAGE));
    assert_eq!(deadline(), 1200);
    assert_eq!(
        fs.set_limits(User, 1, [limits(0, MAX_VALUE + 1); 2]),
        Err(Error::Range)
    );
    fs.finish();
}

#[test]
fn threads_together_get_exactly_what_the_limit_allows() {
    let fs = Fs::new(64 * MIB);
    fs.limit(Project, 5, [1000, 300]);
    thread::scope(|scope| {
        for thread in 0..4 {
            let fs = &fs;
            scope.spawn(move || {
                let mut made =
                    (0..).map(|number| fs.make(&format!("{thread}.{number}"), Kind::File, 5));
                while let Ok(file) = made
                    .next()
                    .unwrap()
                    .inspect_err(|&it| assert_eq!(it, Error::OverQuota))
                {
                    assert!(matches!(
                        fs.put(&file, 0, 4 * PAGE),
                        Ok(_) | Err(Error::OverQuota)
                    ));
                    fs.release(&file);
                }
            });
        }
    });
    assert_eq!(fs.used(Project, 5), [8000, 300]);
    fs.finish();
}

#[test]
fn a_large_file_that_is_deleted_makes_room_at_once() {
    let fs = Fs::new(64 * MIB);
    fs.limit(User, 5, [2100, 0]);
    for _ in 0..3 {
        let file = fs.make("file", Kind::File, 5).unwrap();
        assert_eq!(fs.put(&file, 0, 8 * MIB), Ok(8 * MIB));
        fs.remove("file", file);
    }
    fs.finish();
}

#[test]
fn the_table_grows_with_the_ids_in_use_and_not_with_those_that_have_been() {
    let fs = Fs::new(32 * MIB);
    let files =
        Vec::from_iter((1..=700).map(|id| fs.make(&id.to_string(), Kind::File, id).unwrap()));
    // One batch, and its notes, in which each inode leaves three ids for three others.
    let mut ids = (1..=700).rev();
    fs.sync().unwrap();
    for (file, id) in files.iter().zip(&mut ids).take(350) {
        fs.put(file, 0, PAGE).unwrap();
        fs.set_attrs(file, |it| (it.uid, it.gid, it.project) = (id, id, id))
            .unwrap();
    }
    fs.fsync(&files[349], false).unwrap();
    assert_eq!(fs.cut().listing(), fs.listing());
    assert_eq!(fs.listing().len(), 3 * 351);
    let free = fs.usage().free_pages;
    for id in 1000..9000 {
        fs.set_attrs(&files[0], |it| it.project = id).unwrap();
    }
    assert!(fs.usage().free_pages + 4 >= free);
    fs.finish();
}

#[test]
fn a_full_device_refuses_only_ids_that_the_table_has_no_room_for() {
    let fs = Fs::new(4 * MIB);
    let files = Vec::from_iter((0..90).map(|it| fs.make(&it.to_string(), Kind::File, 5).unwrap()));
    let filler = fs.make("filler", Kind::File, 5).unwrap();
    fs.put(&filler, 0, 4 * MIB).unwrap();
    let give = |(file, id)| fs.set_attrs(file, |it| it.uid = id);
    assert_eq!(
        files.iter().zip(100..).try_for_each(give),
        Err(Error::NoSpace)
    );
    fs.limit(User, 5, [1, 1]);
    fs.remove("filler", filler);
    assert_eq!(files.iter().zip(100..).try_for_each(give), Ok(()));
    fs.finish();
}

#[test]
fn a_coffer_counts_as_its_vault_and_takes_that_to_a_new_owner() {
    let fs = Fs::new(64 * MIB);
    fs.limit(User, 5, [1800, 0]);
    fs.limit(User, 6, [1000, 0]);
    let dir = fs.make("coffer", Kind::Directory, 5).unwrap();
    fs.make_coffer(
        &dir,
        &NewCoffer {
            limit: 32 * MIB,
            now: NOW,
            random: [1, 2, 3],
        },
    )
    .unwrap();
    let vault = fs.vault_of(&dir).unwrap();
    fs.back_chunk(&vault, 2).unwrap();
    assert_eq!(fs.back_chunk(&vault, 3), Err(Error::OverQuota));
    assert_eq!(fs.chunk_of(&vault, 3), Ok(None));
    let used = [6 * MIB / 512, 2];
    assert_eq!(fs.used(User, 5), used);
    assert_eq!(fs.set_attrs(&dir, |it| it.uid = 6), Err(Error::OverQuota));
    fs.set_attrs(&dir, |it| it.uid = 7).unwrap();
    assert_eq!(
        [5, 6, 7].map(|id| fs.used(User, id)),
        [[0; 2], [0; 2], used]
    );
    fs.finish();
}

/// A device on which user 5 has a file and a limit, and the place of that user's record.
fn with_a_record() -> (Memory, Place) {
    let fs = Fs::new(16 * MIB);
    fs.limit(User, 5, [10, 0]);
    fs.put(&fs.make("file", Kind::File, 5).unwrap(), 0, PAGE)
        .unwrap();
    let device = Device::<_, Host>::as_is(fs.media().clone(), fs.superblock());
    let (media, mut place) = (fs.finish(), None);
    let note = |index, start| {
        // The root directory's three come first.
        place = Place::of_records(index, start).nth(3);
        Ok(())
    };
    QuotaTable::open(&device).unwrap().each_page(note).unwrap();
    (media, place.unwrap())
}

fn repaired(media: Memory) -> (Vec<Problem>, [u64; 2]) {
    let problems = repair(&media)
        .unwrap()
        .findings
        .into_iter()
        .map(|it| it.problem)
        .collect();
    let fs = Fs::mount(media);
    let [space, _] = fs.quota(User, 5).unwrap();
    fs.finish();
    (problems, [space.used, space.hard])
}

#[test]
fn fsck_corrects_a_wrong_use_and_keeps_the_limits() {
    let (media, record) = with_a_record();
    let (salt, place) = (
        pmfs_check::find_superblock(&media).unwrap().0.salt(),
        record.word(USED[0]),
    );
    media.store(place.at, place.seal(salt, 3)).unwrap();
    assert_eq!(repaired(media), (vec![Problem::QuotaUse], [8, 80]));
}

#[test]
fn a_damaged_record_is_never_believed() {
    for (word, problem, hard) in [
        (0, Problem::QuotaLimits, 0),
        (1, Problem::QuotaUse, 80),
        (3, Problem::QuotaLimits, 0),
    ] {
        let (media, record) = with_a_record();
        let at = record.word(word).at;
        media.store(at, media.load(at).unwrap() ^ 2).unwrap();
        let mount = |read_only| {
            Volume::mount(
                media.clone(),
                Host::default(),
                Config {
                    read_only,
                    ..Config::default()
                },
            )
        };
        assert_eq!(
            mount(true).unwrap().quota(User, 5),
            Err(Damage::Quota.at(at))
        );
        assert_eq!(mount(false).err(), Some(Damage::Quota.at(at)));
        assert_eq!(mount(true).unwrap().errors().unwrap().count.get(), 1);
        assert_eq!(repaired(media), (vec![problem], [8, hard]));
    }
}

#[test]
fn fsck_makes_a_lost_table_again() {
    let (media, _) = with_a_record();
    let table = pmfs_check::find_superblock(&media)
        .unwrap()
        .0
        .quota_table()
        .unwrap();
    media.write(table.offset(), &[0; 256]).unwrap();
    let (problems, space) = repaired(media);
    assert!(problems.contains(&Problem::QuotaLimits));
    assert_eq!(space, [8, 0]);
}

#[test]
fn an_atomic_write_needs_room_only_for_the_holes_that_it_fills() {
    let fs = Fs::new(16 * MIB);
    let file = fs.make("file", Kind::File, 7).unwrap();
    let atomic = |page: u64, pages: u64| {
        let bytes = vec![2; (pages * PAGE) as usize];
        let write = fs.stage(&file, page * PAGE, pages * PAGE, &mut &bytes[..])?;
        fs.write_atomically(write, None)
    };
    // Six pages and their node.
    fs.limit(User, 7, [7, 0]);
    assert_eq!(atomic(0, 8), Err(Error::OverQuota));
    atomic(0, 4).unwrap();
    assert_eq!(atomic(0, 8), Err(Error::OverQuota));
    atomic(4, 2).unwrap();
    assert_eq!(fs.used(User, 7), [7 * 8, 1]);
    atomic(0, 4).unwrap();
    assert_eq!(atomic(6, 1), Err(Error::OverQuota));
    drop(file);
    fs.finish();
}

#[test]
fn a_shared_page_is_copied_at_a_hard_limit_and_not_past_it() {
    let fs = Fs::new(16 * MIB);
    let [from, to] = ["from", "to"].map(|name| fs.make(name, Kind::File, 5).unwrap());
    fs.put(&from, 0, 4 * PAGE).unwrap();
    let range = pmfs_core::CloneRange {
        from: (&from, 0),
        to: (&to, 0),
        len: 4 * PAGE,
    };
    fs.clone_range(&range, pmfs_core::Cloning::Whole, None)
        .unwrap();
    assert_eq!(fs.put(&to, 0, 9), Ok(9));
    let pages = fs.used(User, 5)[0] / 8;
    fs.limit(User, 5, [pages, 0]);
    assert_eq!(fs.put(&to, PAGE, 9), Ok(9));
    fs.limit(User, 5, [pages - 1, 0]);
    assert_eq!(fs.put(&to, 2 * PAGE, 9), Err(Error::OverQuota));
    assert_eq!(fs.put(&to, PAGE, 9), Ok(9));
    fs.finish();
}

#[test]
fn a_table_with_a_node_outside_the_pool_is_repaired() {
    let fs = Fs::new(16 * MIB);
    (100..400).for_each(|id| fs.limit(User, id, [10, 0]));
    let superblock = fs.superblock();
    let media = fs.finish();
    let device = Device::<_, Host>::as_is(media.clone(), superblock);
    let table = device.inode(superblock.quota_table().unwrap()).unwrap();
    let root = table.unwrap().inode.root;
    assert_eq!(root.height, 1);
    let at = root.page.start();
    let forged = Pointer::Final(Page(1 << 30), Form::FOLDED);
    media
        .store(at, forged.encode(superblock.salt(), at))
        .unwrap();
    assert!(!repair(&media).unwrap().is_clean());
    assert!(check(&media, Mode::Recovered).is_clean());
}

#[test]
fn a_limit_holds_a_file_of_its_size_however_that_is_made() {
    for size in [2 * MIB, 4 * MIB, 10 * MIB] {
        let fs = Fs::new(64 * MIB);
        let [source, written, allocated, cloned] = [0, 5, 6, 7].map(|id| {
            let file = fs.make(&format!("of{id}"), Kind::File, id).unwrap();
            fs.limit(User, id, [if id == 0 { 0 } else { size / PAGE }, 0]);
            file
        });
        for file in [&source, &written] {
            for pos in (0..size).step_by(16 * PAGE as usize) {
                assert_eq!(fs.put(file, pos, 16 * PAGE), Ok(16 * PAGE));
            }
        }
        assert_eq!(
            fs.allocate(&allocated, 0, size + 1, false, NOW),
            Err(Error::OverQuota)
        );
        assert_eq!(fs.allocate(&allocated, 0, size, false, NOW), Ok(()));
        let range = pmfs_core::CloneRange {
            from: (&source, 0),
            to: (&cloned, 0),
            len: size,
        };
        assert_eq!(
            fs.clone_range(&range, pmfs_core::Cloning::Whole, None),
            Ok(size)
        );
        for (file, id) in [(&written, 5), (&allocated, 6), (&cloned, 7)] {
            assert_eq!(fs.put(file, size, 1), Err(Error::OverQuota));
            assert_eq!(fs.used(User, id)[0], size / 512);
        }
        fs.finish();
    }
}

#[test]
fn a_long_symlink_counts_as_space() {
    let fs = Fs::new(16 * MIB);
    let link = |name: &str, len| {
        let mut attrs = Attrs::new(0o777, NOW);
        attrs.uid = 5;
        let new = NewInode {
            kind: Kind::Symlink,
            attrs,
            target: &vec![b'x'; len],
            ..NewInode::default()
        };
        fs.create(&fs.root, name.as_bytes(), &new).map(drop)
    };
    fs.limit(User, 5, [1, 0]);
    assert_eq!(link("long", 4095), Ok(()));
    assert_eq!(link("longer than free", 60), Err(Error::OverQuota));
    assert_eq!(link("short", 59), Ok(()));
    assert_eq!(fs.used(User, 5), [8, 2]);
    fs.finish();
}

#[test]
fn a_damaged_table_is_repaired_on_a_full_device() {
    let fs = Fs::new(16 * MIB);
    (100..6000).for_each(|id| fs.limit(User, id, [10, 0]));
    fs.platform().is_root.store(true, Relaxed);
    let filler = fs.make("filler", Kind::File, 0).unwrap();
    let mut size = 0;
    while let Ok(written) = fs.put(&filler, size, 16 * PAGE) {
        size += written;
    }
    let superblock = fs.superblock();
    let media = fs.finish();
    let device = Device::<_, Host>::as_is(media.clone(), superblock);
    let table = device.inode(superblock.quota_table().unwrap()).unwrap();
    let at = table.unwrap().inode.root.page.start() + 8;
    media
        .store(at, media.load(at).unwrap() ^ (1 << 56))
        .unwrap();
    assert!(!repair(&media).unwrap().is_clean());
    let fs = Fs::mount(media);
    assert!(fs.listing().len() > 5000, "the limits are lost");
    // It has been mended in place, so no cut could have left the device without it.
    assert_eq!(fs.superblock().quota_table(), superblock.quota_table());
    fs.finish();
}
