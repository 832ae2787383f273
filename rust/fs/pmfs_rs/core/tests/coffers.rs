// SPDX-License-Identifier: GPL-2.0

//! A coffer's space, its number and its rules of trust. The crash explorer has its power cuts and loans.

mod common;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::Arc;

use common::{create, device, mount, remove, Fs, MARKER, MIB, NOW};
use pmfs_core::coffer::{self, Boundary, NewCoffer, Owner, Vault, CHUNK, LARGEST, SMALLEST};
use pmfs_core::format::layout::{GROUP_PAGES, PAGE, REPLICA};
use pmfs_core::host::{Host, Memory, Process};
use pmfs_core::{Attrs, Error, Handle, Ino, Kind, Media, NewInode, Offset, PageIndex, Result};
use pmfs_core::{Shift, Stat, Volume, XattrMode};

const GIB: u64 = GROUP_PAGES * PAGE;

/// Two CPUs, of which the test chooses one.
#[derive(Default)]
struct Cpus(AtomicUsize);

impl Process for Cpus {
    type Watch = ();

    fn cpu_count(&self) -> usize {
        2
    }

    fn current_cpu(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

type File = Handle<Cpus>;

struct Outer {
    fs: Arc<Fs>,
    root: Handle<Host>,
}

struct Coffer {
    outer: Arc<Fs>,
    dir: Handle<Host>,
    fs: Volume<Vault<Arc<Fs>, Memory, Host>, Cpus>,
    root: File,
}

fn limited_to(limit: u64) -> NewCoffer {
    NewCoffer {
        limit,
        random: [3, 4, 5],
        now: NOW,
    }
}

impl Outer {
    fn new(size: u64) -> Self {
        let (fs, root) = mount(&device(size), false);
        let fs = Arc::new(fs);
        Self { fs, root }
    }

    fn coffer(&self, name: &str, limit: u64) -> Coffer {
        let dir = create(&self.fs, &self.root, name, Kind::Directory);
        self.fs.make_coffer(&dir, &limited_to(limit)).unwrap();
        Coffer::mount(self.fs.clone(), dir)
    }

    /// Gives all its free space to the file `filler`.
    fn fill(&self) {
        let file = create(&self.fs, &self.root, "filler", Kind::File);
        for step in [CHUNK, PAGE] {
            let size = || self.fs.stat(&file).size;
            while self.fs.allocate(&file, size(), step, false, NOW).is_ok() {}
        }
        self.fs.release(&file);
    }

    fn free_pages(&self) -> u64 {
        self.fs.sync_and_reap(|error| panic!("{error}")).unwrap();
        self.fs.usage().free_pages
    }
}

impl Coffer {
    fn mount(outer: Arc<Fs>, dir: Handle<Host>) -> Self {
        let vault = Vault::open(outer.clone(), &dir).unwrap();
        let fs = coffer::mount(vault, Cpus::default(), coffer::config(1, false)).unwrap();
        fs.set_read_only(false).unwrap();
        let root = fs.root().unwrap();
        Self {
            outer,
            dir,
            fs,
            root,
        }
    }

    /// Gives back its directory.
    fn unmount(self) -> Handle<Host> {
        self.fs.set_read_only(true).unwrap();
        self.dir
    }

    fn remount(self) -> Self {
        Self::mount(self.outer.clone(), self.unmount())
    }

    fn move_to(&self, cpu: usize) {
        self.fs.platform().0.store(cpu, Ordering::Relaxed);
    }

    fn create(&self, name: &str) -> Result<File> {
        self.fs
            .create(&self.root, name.as_bytes(), &NewInode::default())
    }

    fn find(&self, name: &str) -> File {
        self.fs.lookup(&self.root, name.as_bytes()).unwrap()
    }

    fn remove(&self, name: &str, file: File) {
        let name = name.as_bytes();
        self.fs.unlink(&self.root, name, &file, NOW).unwrap();
        self.fs.release(&file);
    }

    fn write(&self, file: &File, pos: u64, len: u64) -> Result<u64> {
        let bytes = vec![7; len as usize];
        let written = self.fs.write(file, pos, bytes.len(), &mut &bytes[..], None);
        written.map(|len| len as u64)
    }

    /// Appends until there is no space, and returns how much.
    fn fill(&self, file: &File) -> u64 {
        let start = self.fs.stat(file).size;
        loop {
            let size = self.fs.stat(file).size;
            if let Err(error) = self.write(file, size, 16 * PAGE) {
                assert_eq!(error, Error::NoSpace);
                return size - start;
            }
        }
    }

    fn assert_holds(&self, file: &File, len: u64) {
        let mut bytes = vec![0; len as usize + 1];
        let read = self.fs.read(file, 0, bytes.len(), &mut &mut bytes[..]);
        assert_eq!(read, Ok(len as usize));
        assert!(bytes[..len as usize].iter().all(|&byte| byte == 7));
    }

    fn assert_commits(&self) {
        assert_eq!((self.fs.sync(), self.outer.sync()), (Ok(()), Ok(())));
        assert_eq!((self.fs.failure(), self.outer.failure()), (None, None));
    }

    fn vault(&self) -> &Handle<Host> {
        self.fs.media().file()
    }

    fn chunks(&self) -> Vec<u64> {
        let mut chunks = Vec::new();
        let listed = self.outer.each_chunk(self.vault(), |chunk, _| {
            chunks.push(chunk);
            Ok(())
        });
        listed.map(|()| chunks).unwrap()
    }

    fn shed(&self) {
        let give_up = |chunk| self.outer.return_chunk(self.vault(), chunk);
        self.fs.reap().unwrap();
        let chunks = self.chunks().into_iter();
        self.fs.shed_chunks(chunks, give_up).unwrap();
    }

    fn number(&self) -> u64 {
        self.outer.coffer_number(self.vault()).unwrap()
    }
}

#[test]
fn only_an_empty_directory_below_the_outer_root_becomes_a_coffer() {
    let Outer { fs, root } = &Outer::new(16 * MIB);
    let (dir, new) = (create(fs, root, "dir", Kind::Directory), limited_to(GIB));
    let file = create(fs, &dir, "file", Kind::File);
    assert_eq!(fs.make_coffer(root, &new), Err(Error::Invalid));
    assert_eq!(fs.make_coffer(&file, &new), Err(Error::NotDirectory));
    assert_eq!(fs.make_coffer(&dir, &new), Err(Error::NotEmpty));
    remove(fs, &dir, "file");
    for limit in [0, SMALLEST - 1, LARGEST + 1] {
        assert_eq!(
            fs.make_coffer(&dir, &limited_to(limit)),
            Err(Error::Invalid)
        );
    }
    assert_eq!(fs.make_coffer(&dir, &limited_to(LARGEST)), Ok(()));
    assert_eq!(fs.make_coffer(&dir, &new), Err(Error::NotEmpty));

    let coffer = Coffer::mount(fs.clone(), dir);
    let directory = NewInode {
        kind: Kind::Directory,
        ..NewInode::default()
    };
    let inner = coffer
        .fs
        .create(&coffer.root, b"inner", &directory)
        .unwrap();
    assert_eq!(coffer.fs.make_coffer(&inner, &new), Err(Error::Invalid));
}

#[test]
fn a_coffer_that_finds_no_room_or_is_removed_leaves_nothing() {
    let outer = Outer::new(8 * MIB);
    let (fs, dir) = (
        &outer.fs,
        create(&outer.fs, &outer.root, "b", Kind::Directory),
    );
    // The entry's page of cells stays.
    fs.release(&create(fs, &outer.root, "a file", Kind::File));
    let free = outer.free_pages();
    let first = outer.coffer("a", GIB);
    assert_eq!(fs.make_coffer(&dir, &limited_to(GIB)), Err(Error::NoSpace));
    assert!(!dir.is_coffer());

    fs.unmake_coffer(&first.dir, first.vault(), NOW).unwrap();
    assert!(!first.dir.is_coffer() && fs.stat(&first.dir).size == 0);
    // What is open in it lives on.
    assert_eq!(first.write(&first.create("f").unwrap(), 0, MIB), Ok(MIB));
    drop(first);
    assert_eq!(outer.free_pages(), free);
}

#[test]
fn a_coffer_takes_no_more_than_its_limit() {
    let outer = Outer::new(32 * MIB);
    let free = outer.free_pages();
    let coffer = outer.coffer("c", 5 * CHUNK - 1);
    assert_eq!(coffer.chunks(), [0, 1]);
    let file = coffer.create("f").unwrap();
    let len = coffer.fill(&file);
    assert!((5 * MIB..6 * MIB).contains(&len), "{len}");
    assert_eq!(coffer.chunks(), [0, 1, 2, 3]);
    assert_eq!(
        coffer.fs.media().back(Offset(4 * CHUNK)),
        Err(Error::NoSpace)
    );
    assert!(free - outer.free_pages() < (4 * CHUNK) / PAGE + 8);
    coffer.assert_commits();
    coffer.assert_holds(&file, len);
}

#[test]
fn a_full_outer_volume_fails_the_call_and_no_batch_until_it_has_room_again() {
    let outer = Outer::new(16 * MIB);
    let coffer = outer.coffer("c", GIB);
    outer.fill();
    let file = coffer.create("f").unwrap();
    let len = coffer.fill(&file);
    assert!((CHUNK - 8 * PAGE..CHUNK).contains(&len), "{len}");
    let made = (0..).map(|number| coffer.create(&number.to_string()).map(drop));
    assert_eq!(made.take(200).collect::<Result>(), Err(Error::NoSpace));
    assert_eq!(
        coffer.fs.allocate(&file, len, CHUNK, false, NOW),
        Err(Error::NoSpace)
    );
    coffer.assert_commits();

    remove(&outer.fs, &outer.root, "filler");
    assert_eq!(coffer.write(&file, len, 2 * CHUNK), Ok(2 * CHUNK));
    coffer.assert_commits();
    coffer.assert_holds(&file, len + 2 * CHUNK);
}

#[test]
fn on_a_full_outer_volume_any_cpu_can_use_all_that_is_freed_inside() {
    for (limit, remounts) in [(64 * MIB, false), (64 * MIB, true), (8 * GIB, true)] {
        let outer = Outer::new(24 * MIB);
        let mut coffer = outer.coffer("c", limit);
        for (cpu, name) in ["first", "second"].into_iter().enumerate() {
            coffer.move_to(cpu);
            let file = coffer.create(name).unwrap();
            assert_eq!(coffer.write(&file, 0, 3 * MIB), Ok(3 * MIB));
            coffer.remove(name, file);
        }
        outer.fill();
        for cpu in [0, 1, 0] {
            if remounts {
                coffer = coffer.remount();
            }
            coffer.move_to(cpu);
            let (file, room) = (
                coffer.create("f").unwrap(),
                coffer.chunks().len() as u64 - 1,
            );
            let len = coffer.fill(&file);
            // A second group has a header.
            assert!(
                len > room * CHUNK - 80 * PAGE,
                "{len} in {room} chunks of {limit}"
            );
            coffer.assert_holds(&file, len);
            coffer.remove("f", file);
            coffer.assert_commits();
        }
    }
}

type Call = fn(&Coffer, &File) -> Result;

/// Calls on a file of 8 pages in one run, each of which takes a page or a new page of cells.
const TAKERS: [(&str, Call); 8] = [
    ("write", |it, file| it.write(file, GIB, 1).map(drop)),
    ("allocate", |it, file| {
        it.fs.allocate(file, GIB, PAGE, false, NOW)
    }),
    ("fault", |it, file| {
        it.fs.set_size(file, GIB, |_| ())?;
        it.fs.map(file, PageIndex(999), 1, true).map(drop)
    }),
    ("punch", |it, file| it.fs.punch(file, PAGE, PAGE, NOW)),
    ("zero", |it, file| {
        it.fs.zero_range(file, PAGE, PAGE, false, NOW)
    }),
    ("insert", |it, file| {
        it.fs.shift(file, Shift::Insert, PAGE, PAGE, NOW)
    }),
    ("link", |it, file| {
        it.fs.link(&it.root, &[b'n'; 200], file, NOW)
    }),
    ("setxattr", |it, file| {
        let value = Some(&[1; 3000][..]);
        it.fs
            .set_xattr(file, b"user.a", value, XattrMode::Any, |_| ())
    }),
];

/// A coffer whose chunks have no free page, and the file for the [`TAKERS`].
fn used_up(outer: &Outer) -> (Coffer, File) {
    let coffer = outer.coffer("c", 8 * CHUNK);
    let [file, rest, last] = ["f", "rest", "last"].map(|name| coffer.create(name).unwrap());
    assert_eq!(coffer.write(&file, 0, 8 * PAGE), Ok(8 * PAGE));
    outer.fill();
    coffer.fill(&rest);
    // That may have left a page, for which it would have needed a node too.
    coffer.fill(&last);
    (coffer, file)
}

#[test]
fn each_call_that_needs_a_new_chunk_gets_one() {
    for (name, call) in TAKERS {
        let outer = Outer::new(12 * MIB);
        let coffer = used_up(&outer).0.remount();
        remove(&outer.fs, &outer.root, "filler");
        assert_eq!(call(&coffer, &coffer.find("f")), Ok(()), "{name}");
        // That one stores its zeros if it has no node.
        assert_eq!(coffer.chunks().contains(&2), name != "zero", "{name}");
        coffer.assert_commits();
    }
}

#[test]
fn a_starved_coffer_says_only_that_there_is_no_space_and_can_be_emptied() {
    let outer = Outer::new(12 * MIB);
    let (coffer, file) = used_up(&outer);
    for (name, call) in TAKERS {
        let expected = (name == "zero").then_some(()).ok_or(Error::NoSpace);
        assert_eq!(call(&coffer, &file), expected, "{name}");
        coffer.assert_commits();
    }
    assert_eq!(coffer.fs.set_size(&file, PAGE, |_| ()), Ok(()));
    assert_eq!(coffer.fs.set_size(&coffer.find("rest"), 0, |_| ()), Ok(()));
    assert_eq!(coffer.write(&file, PAGE, MIB), Ok(MIB));
}

#[test]
fn a_chunk_past_the_first_gib_comes_with_its_header_and_both_hold_zeros() {
    let outer = Outer::new(24 * MIB);
    let coffer = outer.coffer("c", 3 * GIB);
    coffer.move_to(1);
    let file = coffer.create("f").unwrap();
    assert_eq!(coffer.write(&file, 0, 3 * MIB), Ok(3 * MIB));
    let chunks = coffer.chunks();
    assert!(chunks.contains(&(GIB / CHUNK)), "{chunks:?}");
    assert!(chunks.contains(&(3 * GIB / 2 / CHUNK)), "{chunks:?}");
    let mut bytes = vec![0; CHUNK as usize];
    for chunk in chunks {
        let at = Offset(chunk * CHUNK);
        coffer.fs.media().read(at, &mut bytes).unwrap();
        assert!(!bytes.chunks(8).any(|word| word == [MARKER; 8]), "{chunk}");
    }

    let coffer = coffer.remount();
    let file = coffer.find("f");
    coffer.assert_holds(&file, 3 * MIB);
    coffer.remove("f", file);
    coffer.shed();
    assert_eq!(coffer.chunks(), [0, 1, GIB / CHUNK]);
}

#[test]
fn empty_chunks_go_back_and_come_again_as_zeros() {
    let outer = Outer::new(24 * MIB);
    let coffer = outer.coffer("c", 8 * CHUNK);
    let [gone, kept] = ["gone", "kept"].map(|name| coffer.create(name).unwrap());
    assert_eq!(coffer.write(&gone, 0, 2 * CHUNK), Ok(2 * CHUNK));
    assert_eq!(coffer.write(&kept, 0, CHUNK), Ok(CHUNK));
    // Its pages have no marks yet.
    coffer.shed();
    assert_eq!(coffer.chunks(), [0, 1, 2, 3, 4]);

    let free = outer.free_pages();
    coffer.remove("gone", gone);
    coffer.shed();
    assert_eq!(coffer.chunks(), [0, 1, 4]);
    assert!(outer.free_pages() >= free + 2 * CHUNK / PAGE);
    coffer.assert_holds(&kept, CHUNK);

    let (again, mut bytes) = (coffer.create("again").unwrap(), vec![1; CHUNK as usize]);
    coffer.fs.allocate(&again, 0, CHUNK, false, NOW).unwrap();
    assert_eq!(coffer.chunks(), [0, 1, 2, 4]);
    coffer
        .fs
        .media()
        .read(Offset(2 * CHUNK), &mut bytes)
        .unwrap();
    assert!(bytes.iter().all(|&byte| byte == 0));
    coffer.assert_commits();
}

#[test]
fn a_number_leads_only_to_its_own_coffer() {
    let outer = Outer::new(24 * MIB);
    let (fs, [one, other]) = (&outer.fs, ["a", "b"].map(|name| outer.coffer(name, GIB)));
    let find = |number| fs.coffer_with(number).map(|dir| dir.ino());
    assert_eq!(find(one.number()), Ok(one.dir.ino()));
    assert_eq!(find(other.number()), Ok(other.dir.ino()));
    let is_used = |number: &u64| [one.number(), other.number()].contains(number);
    for number in (0..14)
        .chain([1 << 25, 1 << 43, u64::MAX])
        .filter(|it| !is_used(it))
    {
        assert_eq!(find(number), Err(Error::Stale), "{number}");
    }

    // A borrower can make its superblock name anything.
    let at = Offset(std::mem::offset_of!(pmfs_core::format::superblock::Superblock, coffer) as u64);
    let claims = [
        other.dir.ino(),
        other.vault().ino(),
        outer.root.ino(),
        Ino(1),
        Ino(u64::MAX),
    ];
    for claim in claims {
        one.fs.media().store(at, claim.0).unwrap();
        assert_eq!(find(one.number()), Err(Error::Stale), "{claim:?}");
    }

    let number = other.number();
    fs.unmake_coffer(&other.dir, other.vault(), NOW).unwrap();
    assert_eq!(find(number), Err(Error::Stale));
}

const BOUNDARY: Boundary = Boundary {
    number: 9,
    owner: Owner {
        uid: 1000,
        gid: 100,
        project: 5,
    },
};

fn all_powerful() -> Attrs {
    Attrs {
        flags: u16::MAX,
        ..Attrs::new(0o7777, NOW)
    }
}

fn assert_is_humble(attrs: Attrs) {
    assert_eq!(
        (attrs.permissions, Owner::of(&attrs)),
        (0o777, BOUNDARY.owner)
    );
    let harmless = Attrs::SYNC | Attrs::DIRSYNC | Attrs::NODUMP | Attrs::NOATIME;
    assert_eq!(attrs.flags, harmless);
}

#[test]
fn nothing_that_is_found_in_a_coffer_has_a_privilege() {
    let outer = Outer::new(8 * MIB);
    let dir = outer.fs.stat(&outer.root);
    let found = Stat {
        attrs: all_powerful(),
        rdev: 0x101,
        is_coffer: true,
        ..dir
    };
    let shown = BOUNDARY.show(found);
    assert_is_humble(shown.attrs);
    assert_eq!((shown.rdev, shown.is_coffer), (0, false));
    assert_eq!(Boundary::split_ino(shown.ino), Some((9, found.ino)));
    assert_eq!(Boundary::split_ino(found.ino), None);

    let root = Boundary::show_root(dir, &found).attrs;
    assert_eq!(
        (root.permissions, root.flags, Owner::of(&root)),
        (
            dir.attrs.permissions,
            dir.attrs.flags,
            Owner::of(&dir.attrs)
        )
    );
    for kind in [Kind::CharDevice, Kind::BlockDevice] {
        let verdict = Boundary::check_found(found.ino, kind);
        assert!(matches!(verdict, Err(Error::Corrupt { .. })));
    }
    assert_eq!(Boundary::check_found(found.ino, Kind::Fifo), Ok(()));
    assert!(coffer::is_kept_xattr(b"user.a"));
    for name in [
        "security.capability",
        "trusted.a",
        "system.posix_acl_access",
        "user",
    ] {
        assert!(!coffer::is_kept_xattr(name.as_bytes()), "{name}");
    }
}

#[test]
fn nothing_in_a_coffer_can_be_given_a_privilege() {
    let asked = |kind| NewInode {
        kind,
        attrs: all_powerful(),
        xattrs: &[(b"security.capability", b"all")],
        ..NewInode::default()
    };
    let admitted = BOUNDARY.admit(&asked(Kind::File)).unwrap();
    assert_is_humble(admitted.attrs);
    assert!(admitted.xattrs.is_empty());
    for kind in [Kind::CharDevice, Kind::BlockDevice] {
        assert_eq!(BOUNDARY.admit(&asked(kind)).err(), Some(Error::Forbidden));
    }

    let forbidden: [fn(&mut Attrs); 7] = [
        |it| it.permissions = 0o4755,
        |it| it.permissions = 0o2755,
        |it| it.flags = Attrs::IMMUTABLE,
        |it| it.flags = Attrs::APPEND,
        |it| it.uid = 0,
        |it| it.gid = 0,
        |it| it.project = 0,
    ];
    for change in forbidden {
        assert_eq!(BOUNDARY.check_change(change), Err(Error::Forbidden));
    }
    let allowed = |it: &mut Attrs| (it.permissions, it.uid, it.mtime) = (0o751, 1000, NOW);
    assert_eq!(BOUNDARY.check_change(allowed), Ok(()));
}

#[test]
fn neither_superblock_of_a_vault_can_ask_for_version_1() {
    let outer = Outer::new(32 * MIB);
    let dir = outer.coffer("coffer", SMALLEST).unmount();
    let open = || Vault::open(outer.fs.clone(), &dir).unwrap();
    for at in [REPLICA + 8, Offset(8)] {
        // With its checksum broken, the first copy gives way to the replica.
        let first = open().load(Offset(8)).unwrap();
        open().store(Offset(8), first ^ (1 << 32)).unwrap();
        open().store(at, open().load(at).unwrap() & !3 | 1).unwrap();
        let mounted = coffer::mount(open(), Cpus::default(), coffer::config(1, false));
        assert!(matches!(mounted, Err(Error::Corrupt { .. })));
        let recalled = coffer::take_back::<Host>(&open(), Default::default());
        assert!(matches!(recalled, Err(Error::Corrupt { .. })));
    }
}
