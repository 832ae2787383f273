// SPDX-License-Identifier: GPL-2.0

//! Promise 9, with no clock: a caller is stopped at each point in turn, and the others must finish.
//!
//! All run on one thread. The others run inside the stopped call, and the persister inside their
//! waits, so whoever would have to wait for a lock fails the test at once. The same locks check their
//! order, and that nothing sleeps under a brief one.

mod common;

use std::cell::{Cell, RefCell};
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::rc::Rc;

use common::{device, mount, MIB, NOW};
use pmfs_core::format::layout::PAGE;
use pmfs_core::host::{Memory, Process, Watch};
use pmfs_core::platform::{Duty, LockClass};
use pmfs_core::{CallLog, Rename, RenameMode, Result, Shift, Volume, XattrMode};
use pmfs_core::{Config, Drain, Fence, Flush, Handle, Kind, Media, NewInode, Offset, PageIndex};

type Hook = Rc<dyn Fn()>;

thread_local! {
    static DUTY: Cell<Duty> = const { Cell::new(Duty::All) };
    static CPU: Cell<usize> = const { Cell::new(0) };
    /// The locks of whoever runs now. An inode's has no class.
    static HELD: RefCell<Vec<Option<LockClass>>> = const { RefCell::new(vec![]) };
    /// What happens after so many more points.
    static STOP: RefCell<Option<(usize, Hook)>> = const { RefCell::new(None) };
    /// What happens when a borrower next begins to log.
    static ON_LOGGING: RefCell<Option<Hook>> = const { RefCell::new(None) };
    static PERSISTER: RefCell<Option<Hook>> = const { RefCell::new(None) };
}

fn is_brief() -> bool {
    HELD.with_borrow(|held| held.iter().any(|&class| class >= Some(LockClass::Turn)))
}

/// Runs `work` as another thread would.
fn as_thread<T>(duty: Duty, cpu: usize, work: impl FnOnce() -> T) -> T {
    let saved = (
        DUTY.replace(duty),
        CPU.replace(cpu),
        HELD.take(),
        STOP.take(),
    );
    let outcome = work();
    DUTY.set(saved.0);
    CPU.set(saved.1);
    HELD.set(saved.2);
    STOP.set(saved.3);
    outcome
}

/// A place where the scheduler could take the CPU away.
fn point() {
    match STOP.take() {
        Some((0, others)) if !is_brief() => others(),
        Some((left, others)) => STOP.set(Some((left - usize::from(!is_brief()), others))),
        None => {}
    }
}

fn may_sleep() {
    assert!(!is_brief(), "it sleeps under {:?}", HELD.take());
    point();
}

struct Strict(Option<LockClass>);

#[derive(Default)]
struct Held(Option<Option<LockClass>>);

impl Drop for Held {
    fn drop(&mut self) {
        HELD.with_borrow_mut(|held| {
            let place = held.iter().rposition(|&class| Some(class) == self.0);
            place.map(|place| held.remove(place))
        });
    }
}

impl Watch for Strict {
    type Held = Held;

    fn new(class: Option<LockClass>) -> Self {
        Self(class)
    }

    fn take<G>(&self, attempt: impl Fn() -> Option<G>, _wait: impl FnOnce() -> G) -> (G, Held) {
        let rank = |class: Option<_>| class.map_or((LockClass::Reaper, 1), |class| (class, 0));
        let is_in_order =
            |&held: &Option<_>| rank(held) < rank(self.0) || held.or(self.0).is_none();
        let held = HELD.with_borrow(Vec::clone);
        assert!(held.iter().all(is_in_order), "{:?} under {held:?}", self.0);
        point();
        let guard = attempt().unwrap_or_else(|| panic!("{:?} waits for {:?}", DUTY.get(), self.0));
        HELD.with_borrow_mut(|held| held.push(self.0));
        point();
        (guard, Held(Some(self.0)))
    }
}

struct Cast;

impl Process for Cast {
    type Watch = Strict;

    fn before_allocation() -> Result {
        may_sleep();
        Ok(())
    }

    fn pause() {
        may_sleep();
        if let Some(persister) = PERSISTER.with_borrow(Clone::clone) {
            as_thread(Duty::Batches, 0, &*persister);
        }
    }

    fn cpu_count(&self) -> usize {
        2
    }

    fn current_cpu(&self) -> usize {
        CPU.get()
    }

    fn duty_of_thread(&self) -> Duty {
        DUTY.get()
    }
}

/// Memory with a point before each change.
struct Stage {
    memory: Memory,
    is_quick: bool,
    loads: std::sync::atomic::AtomicU64,
    /// The end of a borrower's call log, if it has one.
    log_end: Option<std::sync::atomic::AtomicU64>,
}

impl CallLog for Stage {
    fn put(&self, _at: usize, _bytes: &[u8]) {
        ON_LOGGING.take().inspect(|others| others());
    }

    fn publish(&self, end: u64, _inodes: usize, _frees: bool) {
        assert!(HELD.with_borrow(|held| held.contains(&Some(LockClass::CallLog))));
        let store = |it: &&std::sync::atomic::AtomicU64| {
            it.store(end, std::sync::atomic::Ordering::Relaxed)
        };
        self.log_end.as_ref().inspect(store);
    }

    fn retire(&self, _mark: u64, _start: u64) {}
}

impl Stage {
    fn changing(&self) -> &Memory {
        match self.is_quick {
            true => point(),
            false => may_sleep(),
        }
        &self.memory
    }

    fn loads(&self) -> u64 {
        self.loads.load(std::sync::atomic::Ordering::Relaxed)
    }
}

impl Media for Stage {
    fn size(&self) -> u64 {
        self.memory.size()
    }

    fn load(&self, at: Offset) -> Result<u64> {
        self.loads
            .fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        self.memory.load(at)
    }

    fn store(&self, at: Offset, value: u64) -> Result {
        self.changing().store(at, value)
    }

    fn read(&self, at: Offset, into: &mut [u8]) -> Result {
        self.memory.read(at, into)
    }

    fn write(&self, at: Offset, from: &[u8]) -> Result {
        self.changing().write(at, from)
    }

    fn stream(&self, at: Offset, from: &[u8]) -> Result {
        self.changing().stream(at, from)
    }

    fn stream_zeros(&self, at: Offset, len: u64) -> Result {
        self.changing().stream_zeros(at, len)
    }

    fn flush(&self, name: Flush, at: Offset, len: u64) -> Result {
        self.changing().flush(name, at, len)
    }

    fn drain(&self, name: Drain) {
        self.changing().drain(name);
    }

    fn fence(&self, name: Fence) -> Result {
        // The flushes of such a device take turns.
        assert!(self.is_quick || DUTY.get() != Duty::LightBatches);
        self.changing().fence(name)
    }

    fn is_quick(&self) -> bool {
        self.is_quick
    }

    fn call_log(&self) -> Option<&dyn CallLog> {
        self.log_end.is_some().then_some(self)
    }
}

type File = Handle<Cast>;

struct Fs {
    volume: Volume<Stage, Cast>,
    root: File,
}

impl std::ops::Deref for Fs {
    type Target = Volume<Stage, Cast>;

    fn deref(&self) -> &Self::Target {
        &self.volume
    }
}

fn fail(error: pmfs_core::Error) {
    panic!("{error}");
}

impl Fs {
    /// Mounts `memory`, and goes on as a caller beside the persister.
    fn mount(memory: Memory, is_quick: bool) -> Rc<Self> {
        let fs = Self::mount_alone(memory, is_quick, false);
        let same = fs.clone();
        PERSISTER.set(Some(Rc::new(move || same.persist(false, fail))));
        DUTY.set(Duty::LightBatches);
        fs
    }

    /// Mounts it for a thread that has every duty.
    fn mount_alone(memory: Memory, is_quick: bool, logs_calls: bool) -> Rc<Self> {
        DUTY.set(Duty::All);
        PERSISTER.set(None);
        let config = Config {
            queue_len: 2 * Config::MIN_QUEUE_LEN,
            ..Config::default()
        };
        let loads = 0.into();
        let volume = Volume::mount(
            Stage {
                memory,
                is_quick,
                loads,
                log_end: logs_calls.then(Default::default),
            },
            Cast,
            config,
        )
        .unwrap();
        let root = volume.root().unwrap();
        Rc::new(Self { volume, root })
    }

    fn make(&self, name: &str, kind: Kind) -> File {
        let new = NewInode {
            kind,
            target: b"target",
            xattrs: &[(b"user.a", b"1")],
            ..Default::default()
        };
        self.create(&self.root, name.as_bytes(), &new).unwrap()
    }

    fn find(&self, name: &str) -> File {
        self.lookup(&self.root, name.as_bytes()).unwrap()
    }

    fn put(&self, file: &File, pos: u64, len: u64) {
        let (bytes, len) = (vec![7; len as usize], len as usize);
        assert_eq!(
            self.write(file, pos, len, &mut &bytes[..], Some(NOW)),
            Ok(len)
        );
    }

    fn remove(&self, name: &str, file: &File) {
        self.unlink(&self.root, name.as_bytes(), file, NOW).unwrap();
        self.release(file);
    }

    fn move_into_dir(&self, name: &str) {
        let (inode, to_dir, name) = (&self.find(name), &self.find("dir"), name.as_bytes());
        let args = Rename {
            from_dir: &self.root,
            from_name: name,
            inode,
            to_dir,
            to_name: name,
            replaced: None,
            mode: RenameMode::Plain,
            now: NOW,
        };
        self.rename(&args).unwrap();
    }

    /// Leaves a file to the reaper.
    fn abandon(&self, name: &str) {
        let file = self.make(name, Kind::File);
        self.put(&file, 0, 20 * PAGE);
        self.put(&file, 600 * PAGE, 1);
        self.remove(name, &file);
    }

    fn run_reaper(&self) {
        as_thread(Duty::Batches, 0, || self.tend(fail));
    }

    /// The size of `name` after a power cut now.
    fn durable_size(&self, name: &str) -> u64 {
        let (fs, root) = mount(&self.media().memory.snapshot(), true);
        fs.stat(&fs.lookup(&root, name.as_bytes()).unwrap()).size
    }
}

/// A device from an earlier mount, whose allocator this one has yet to read.
fn furnished() -> Memory {
    let memory = device(3 * MIB);
    let fs = Fs::mount(memory.clone(), true);
    for (name, len) in [
        ("log", 2000),
        ("small", 100),
        ("one", PAGE),
        ("large", 20 * PAGE),
    ] {
        fs.put(&fs.make(name, Kind::File), 0, len);
    }
    fs.put(&fs.find("large"), 30 * PAGE, 1);
    _ = ["dir", "subdir"].map(|name| fs.make(name, Kind::Directory));
    fs.set_read_only(true).unwrap();
    memory
}

type Call = fn(&Fs);

const CALLS: &[(&str, Call)] = &[
    ("create", |fs| _ = fs.make("new", Kind::File)),
    ("mkdir", |fs| _ = fs.make("new", Kind::Directory)),
    ("symlink", |fs| _ = fs.make("new", Kind::Symlink)),
    ("link", |fs| {
        fs.link(&fs.root, b"new", &fs.find("one"), NOW).unwrap()
    }),
    ("unlink", |fs| fs.remove("one", &fs.find("one"))),
    ("unlink with no handle", |fs| {
        fs.unlink_unused(&fs.root, b"one", NOW, |_| true).unwrap()
    }),
    ("unlink a large file with no handle", |fs| {
        fs.unlink_unused(&fs.root, b"large", NOW, |_| true).unwrap()
    }),
    ("unlink a large file", |fs| {
        fs.remove("large", &fs.find("large"))
    }),
    ("rename", |fs| fs.move_into_dir("one")),
    ("move a directory", |fs| fs.move_into_dir("subdir")),
    ("overwrite", |fs| fs.put(&fs.find("large"), 0, 3 * PAGE)),
    ("outgrow a cell", |fs| {
        fs.put(&fs.find("small"), 100, 3 * PAGE)
    }),
    ("read", |fs| {
        _ = fs
            .read(&fs.find("one"), 0, 9, &mut &mut [0; 9][..])
            .unwrap()
    }),
    ("list", |fs| fs.read_dir(&fs.root, 0, |_| true).unwrap()),
    ("fault", |fs| {
        _ = fs.map(&fs.find("large"), PageIndex(25), 1, true).unwrap()
    }),
    ("empty", |fs| {
        fs.set_size(&fs.find("large"), 0, |_| ()).unwrap()
    }),
    ("shrink", |fs| {
        fs.set_size(&fs.find("large"), 5000, |_| ()).unwrap()
    }),
    ("punch", |fs| {
        fs.punch(&fs.find("large"), 100, 3 * PAGE, NOW).unwrap()
    }),
    ("allocate", |fs| {
        fs.allocate(&fs.find("one"), 0, 9 * PAGE, false, NOW)
            .unwrap()
    }),
    ("insert", |fs| {
        fs.shift(&fs.find("one"), Shift::Insert, 0, PAGE, NOW)
            .unwrap()
    }),
    ("setxattr", |fs| {
        fs.set_xattr(&fs.find("one"), b"user.a", None, XattrMode::Any, |_| ())
            .unwrap()
    }),
    ("fsync", |fs| {
        fs.fsync(&fs.make("new", Kind::File), false).unwrap()
    }),
    ("fill the queue", |fs| {
        (0..45).for_each(|it| fs.remove(&it.to_string(), &fs.make(&it.to_string(), Kind::File)))
    }),
    ("statfs", |fs| {
        fs.remove("one", &fs.find("one"));
        fs.sync().unwrap();
        fs.usage();
    }),
    ("reap for want of space", |fs| {
        fs.remove("large", &fs.find("large"));
        fs.reap().unwrap();
    }),
];

/// The ways to make the log's append durable.
const SYNCS: [fn(&Fs, &File); 3] = [
    |fs, log| fs.fsync(log, true).unwrap(),
    |fs, _| fs.sync_beside_reaper(|| false, |_| true).unwrap(),
    |fs, _| as_thread(Duty::Batches, 0, || fs.persist(true, fail)),
];

/// Tells whether `call` has that many points.
fn stop_at(memory: &Memory, is_quick: bool, call: Call, points: usize) -> bool {
    let fs = Fs::mount(memory.snapshot(), is_quick);
    let (same, log) = (fs.clone(), fs.find("log"));
    // The batch that the others wait for frees space, and has inodes that the call locks.
    fs.abandon("abandoned");
    fs.remove("brief", &fs.make("brief", Kind::File));
    for name in ["small", "one", "large", "dir"] {
        let file = fs.find(name);
        fs.set_attrs(&file, |attrs| attrs.uid = 1).unwrap();
        fs.release(&file);
    }
    let others = move || {
        for turn in 0..SYNCS.len() {
            let size = 2001 + turn as u64;
            as_thread(Duty::LightBatches, points % 2, || {
                same.put(&log, size - 1, 1);
                SYNCS[(points + turn) % SYNCS.len()](&same, &log);
            });
            assert!(!same.needs_sync(&log));
        }
        assert_eq!(same.durable_size("log"), 2003);
    };
    STOP.set(Some((points, Rc::new(others))));
    call(&fs);
    let was_stopped = STOP.take().is_none();
    fs.sync().unwrap();
    fs.run_reaper();
    was_stopped
}

fn check_each_point(is_quick: bool) {
    let memory = furnished();
    for &(name, call) in CALLS {
        println!("{name}");
        // A long call repeats itself, so fewer of its later points are tried.
        let points = std::iter::successors(Some(0), |points| Some(points + 1 + points / 150));
        let tried = points.take_while(|&points| stop_at(&memory, is_quick, call, points));
        assert!(tried.count() >= 2, "{name} was never stopped");
    }
}

#[test]
fn no_sync_waits_for_a_stopped_caller_on_memory() {
    check_each_point(true);
}

#[test]
fn no_sync_waits_for_a_stopped_caller_on_a_device_whose_flushes_sleep() {
    check_each_point(false);
}

#[test]
fn a_borrower_logs_its_calls_in_the_order_of_the_locks() {
    let (memory, mut logged) = (furnished(), 0);
    for &(name, call) in CALLS {
        println!("{name}");
        let fs = Fs::mount_alone(memory.snapshot(), true, true);
        call(&fs);
        fs.sync_and_reap(fail).unwrap();
        let end = fs.media().log_end.as_ref().unwrap();
        logged += usize::from(end.load(std::sync::atomic::Ordering::Relaxed) != 0);
    }
    assert!(logged > CALLS.len() / 2, "{logged} calls were logged");
}

#[test]
fn a_borrowers_batch_waits_for_a_call_that_has_joined_it_and_is_not_logged() {
    let fs = Fs::mount_alone(device(16 * MIB), true, true);
    let same = fs.clone();
    ON_LOGGING.set(Some(Rc::new(move || {
        let before = same.media().memory.barriers();
        let sync = || catch_unwind(AssertUnwindSafe(|| same.sync()));
        assert!(as_thread(Duty::All, 1, sync).is_err(), "it did not wait");
        assert_eq!(same.media().memory.barriers(), before);
    })));
    fs.set_attrs(&fs.root, |attrs| attrs.uid = 1).unwrap();
    assert!(ON_LOGGING.take().is_none());
}

#[test]
fn an_fsync_does_not_wait_for_the_stopped_writer_of_its_own_file() {
    for points in 0.. {
        let fs = Fs::mount(furnished(), true);
        let (same, log) = (fs.clone(), Rc::new(fs.find("log")));
        fs.put(&log, 2000, 10);
        let file = log.clone();
        let other = move || {
            as_thread(Duty::LightBatches, 1, || same.fsync(&file, false).unwrap());
            assert!(
                [2010, 9000].contains(&same.durable_size("log"))
                    || same.durable_size("log") == PAGE
            );
        };
        STOP.set(Some((points, Rc::new(other))));
        fs.put(&log, 2010, 6990);
        if STOP.take().is_some() {
            return assert!(points > 10);
        }
    }
}

#[test]
fn syncs_that_were_stopped_take_back_nothing_that_a_later_one_has_made_durable() {
    /// Appends a byte and syncs. At that point of the sync, so many `more` do the same inside it.
    fn append(fs: Rc<Fs>, log: Rc<File>, points: usize, more: u64) {
        fs.put(&log, fs.stat(&log).size, 1);
        if let Some(more) = more.checked_sub(1) {
            let (fs, log) = (fs.clone(), log.clone());
            let next = move || {
                as_thread(Duty::LightBatches, 0, || {
                    append(fs.clone(), log.clone(), points, more)
                })
            };
            STOP.set(Some((points, Rc::new(next))));
        }
        fs.fsync(&log, false).unwrap();
        STOP.take();
    }
    for points in 0.. {
        let fs = Fs::mount(furnished(), true);
        let log = Rc::new(fs.find("log"));
        append(fs.clone(), log.clone(), points, 2);
        let size = fs.stat(&log).size;
        assert_eq!(fs.durable_size("log"), size, "stopped after {points}");
        if size == 2001 {
            return assert!(points >= 2);
        }
    }
}

#[test]
fn syncs_go_on_however_much_is_freed_while_the_allocator_is_held() {
    let fs = Fs::mount(device(24 * MIB), false);
    let make = |number: usize| fs.make(&number.to_string(), Kind::File);
    let files: Vec<_> = (0..200).map(make).collect();
    // No two pages of a file lie in a row, so each is a chore.
    for page in 1..15 {
        files.iter().for_each(|file| fs.put(file, page * PAGE, 1));
    }
    fs.sync().unwrap();
    fs.run_reaper();
    let same = fs.clone();
    let others = move || {
        // The first call that would wait for the stopped one ends this.
        let empty_all = || {
            files
                .iter()
                .try_for_each(|file| same.set_size(file, 0, |_| ()))
        };
        let emptied = as_thread(Duty::LightBatches, 1, || {
            catch_unwind(AssertUnwindSafe(empty_all))
        });
        let waits = emptied.unwrap_err().downcast::<String>().unwrap();
        assert_eq!(*waits, "LightBatches waits for Some(Handover)");
        as_thread(Duty::LightBatches, 1, || same.sync().unwrap());
    };
    // It has just locked the chores.
    STOP.set(Some((3, Rc::new(others))));
    fs.usage();
    assert!(STOP.take().is_none());
}

#[test]
fn a_sync_gives_back_the_space_of_earlier_orphans_and_does_not_chase_later_ones() {
    let fs = Fs::mount(furnished(), true);
    fs.abandon("early");
    let naps = Cell::new(0);
    let nap = |_: &dyn Fn() -> bool| {
        fs.run_reaper();
        as_thread(Duty::LightBatches, 1, || fs.abandon("late"));
        naps.set(naps.get() + 1);
        naps.get() < 10
    };
    fs.sync_beside_reaper(|| true, nap).unwrap();
    assert!((1..=2).contains(&naps.get()), "{naps:?}");
}

#[test]
fn the_reaper_does_not_look_at_open_files_that_have_no_name() {
    let loads_beside = |open_files| {
        let fs = Fs::mount(furnished(), true);
        let unnamed = |_| fs.create_unnamed(&NewInode::default()).unwrap();
        let _open: Vec<_> = (0..open_files).map(unnamed).collect();
        fs.abandon("large file");
        fs.sync().unwrap();
        let before = fs.media().loads();
        fs.run_reaper();
        fs.media().loads() - before
    };
    let (alone, beside_many) = (loads_beside(1), loads_beside(1000));
    assert!(
        alone > 0 && beside_many < alone + 200,
        "{alone}, {beside_many}"
    );
}

#[test]
fn a_mount_frees_more_orphans_than_it_reads_at_a_time_beside_new_ones() {
    let memory = furnished();
    let fs = Fs::mount(memory.clone(), true);
    let unnamed = |fs: &Fs| [(); 100].map(|()| fs.create_unnamed(&NewInode::default()).unwrap());
    let before = fs.usage();
    unnamed(&fs).iter().for_each(|file| fs.put(file, 0, PAGE));
    fs.sync().unwrap();

    let fs = Fs::mount(memory.snapshot(), true);
    let open = unnamed(&fs);
    fs.run_reaper();
    assert_eq!(fs.usage().inodes, before.inodes + 100);
    open.iter().for_each(|file| fs.release(file));
    fs.sync().unwrap();
    assert_eq!(fs.usage(), before);
}

#[test]
fn syncs_share_the_flushes_of_a_batch_that_began_after_them() {
    let fs = Fs::mount(furnished(), false);
    let (log, one) = (fs.find("log"), Rc::new(fs.find("one")));
    let barriers_of = |with_another: bool| {
        fs.put(&log, 0, 1);
        let (same, one, before) = (fs.clone(), one.clone(), fs.media().memory.barriers());
        let other = move || as_thread(Duty::LightBatches, 1, || same.fsync(&one, false).unwrap());
        let persister = PERSISTER.take();
        if with_another {
            // The other is waiting for a flush when this one's batch begins.
            let same = fs.clone();
            PERSISTER.set(Some(Rc::new(move || {
                PERSISTER.set(persister.clone());
                as_thread(Duty::LightBatches, 0, || same.sync().unwrap());
            })));
            other();
        } else {
            PERSISTER.set(persister);
            fs.sync().unwrap();
        }
        fs.media().memory.barriers() - before
    };
    assert_eq!(barriers_of(true), barriers_of(false));
}

#[test]
fn an_unlink_by_name_does_not_miss_a_name_that_is_given_to_another_file() {
    let mut refusals = 0;
    for points in 0.. {
        let fs = Fs::mount_alone(furnished(), true, false);
        let file = fs.find("one");
        fs.link(&fs.root, b"second name", &file, NOW).unwrap();
        fs.release(&file);
        let same = fs.clone();
        let replace = move || {
            // Once the unlink has begun to change things, it is too late.
            let Ok(old) = same.lookup(&same.root, b"one") else {
                return;
            };
            let new = same.find("small");
            let args = Rename {
                from_dir: &same.root,
                from_name: b"small",
                inode: &new,
                to_dir: &same.root,
                to_name: b"one",
                replaced: Some(&old),
                mode: RenameMode::Plain,
                now: NOW,
            };
            same.rename(&args).unwrap();
            [old, new].iter().for_each(|file| same.release(file));
        };
        let other = move || {
            if HELD.with_borrow(Vec::is_empty) {
                as_thread(Duty::All, 1, &replace);
            }
        };
        STOP.set(Some((points, Rc::new(other))));
        let outcome = fs.unlink_unused(&fs.root, b"one", NOW, |_| true);
        if STOP.take().is_some() {
            break;
        } else if outcome.is_err() {
            assert_eq!(outcome, Err(pmfs_core::Error::WouldBlock));
            refusals += 1;
        }
    }
    assert!(refusals > 0);
}
