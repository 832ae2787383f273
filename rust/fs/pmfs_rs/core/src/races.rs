// SPDX-License-Identifier: GPL-2.0

//! Tests of two threads that take turns at chosen points, so that every run is the same.
//!
//! They are inside the crate because one such point is each access to the stocks' counts.

use core::cell::{Cell, RefCell};
use std::sync::mpsc;
use std::thread;

use crate::format::layout::{CHUNK_PAGES, PAGE};
use crate::host::{Host, Memory, Process, Watch};
use crate::platform::LockClass;
use crate::space::{Need, ON_COUNT};
use crate::{mkfs, Config, Handle, MkfsOptions, NewInode, Time, Volume};

/// Where the first thread lets the second run. Either does so whenever it waits for a lock.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Switch {
    Never,
    AtEachPause,
    /// Once, after so many accesses to a count.
    AtCount(usize),
}

thread_local! {
    static CPU: Cell<usize> = const { Cell::new(0) };
    static SWITCH: Cell<Switch> = const { Cell::new(Switch::Never) };
    static OTHER: RefCell<Option<(mpsc::Sender<()>, mpsc::Receiver<()>)>> =
        const { RefCell::new(None) };
}

/// Lets the other thread run until it gives way in turn. Tells whether it has yet to end.
fn give_way() -> bool {
    OTHER.with_borrow(|other| {
        let mut other = other.iter();
        other.any(|(wake, woken)| wake.send(()).is_ok() && woken.recv().is_ok())
    })
}

/// Runs `first` on CPU 0 and `second` on CPU 1. Tells whether `first` has used up its `switch`.
fn race(switch: Switch, first: impl FnOnce() + Send, second: impl FnOnce() + Send) -> bool {
    let ((wake_first, first_woken), (wake_second, second_woken)) =
        (mpsc::channel(), mpsc::channel());
    // A thread that ends, or panics, wakes the other as its channels are dropped.
    thread::scope(|scope| {
        scope.spawn(move || {
            let _ = second_woken.recv();
            CPU.set(1);
            OTHER.set(Some((wake_first, second_woken)));
            second();
        });
        let first = scope.spawn(move || {
            SWITCH.set(switch);
            ON_COUNT.set(at_a_count);
            OTHER.set(Some((wake_second, first_woken)));
            first();
            SWITCH.get() == Switch::Never
        });
        first.join().unwrap()
    })
}

fn at_a_count() {
    match SWITCH.get() {
        Switch::AtCount(0) => {
            SWITCH.set(Switch::Never);
            give_way();
        }
        Switch::AtCount(left) => SWITCH.set(Switch::AtCount(left - 1)),
        Switch::Never | Switch::AtEachPause => {}
    }
}

/// Waits for a lock by giving way.
struct Polite;

impl Watch for Polite {
    type Held = ();

    fn new(_class: Option<LockClass>) -> Self {
        Self
    }

    fn take<G>(&self, attempt: impl Fn() -> Option<G>, _wait: impl FnOnce() -> G) -> (G, ()) {
        let mut other_runs = true;
        loop {
            if let Some(guard) = attempt() {
                return (guard, ());
            }
            assert!(other_runs, "nobody is left to release the lock");
            other_runs = give_way();
        }
    }
}

/// Two CPUs, on which nobody is root.
struct Duet;

impl Process for Duet {
    type Watch = Polite;

    fn pause() {
        if SWITCH.get() == Switch::AtEachPause {
            give_way();
        }
    }

    fn cpu_count(&self) -> usize {
        2
    }

    fn current_cpu(&self) -> usize {
        CPU.get()
    }

    fn is_root(&self) -> bool {
        false
    }
}

const PAGES: u64 = 64 * CHUNK_PAGES;
const RESERVED: u64 = 16 * CHUNK_PAGES;

struct Fs(Volume<Memory, Duet>, Handle<Duet>);

impl Fs {
    fn on(media: &Memory, queue_len: usize) -> Self {
        let options = MkfsOptions {
            pages: PAGES,
            reserved_pages: RESERVED,
            ..Default::default()
        };
        mkfs::<_, Host>(media, &options).unwrap();
        let config = Config {
            queue_len,
            ..Config::default()
        };
        let volume = Volume::mount(media.clone(), Duet, config).unwrap();
        let root = volume.root().unwrap();
        Self(volume, root)
    }

    fn create(&self, name: &str) -> Handle<Duet> {
        let made = self
            .0
            .create(&self.1, name.as_bytes(), &NewInode::default());
        made.unwrap()
    }
}

/// While `free` gets rid of a file of many pieces, another thread makes a file at each pause and
/// closes the batch. Nobody but the thread that frees is there to commit it.
fn check_commits_during(free: impl FnOnce(&Fs, &Handle<Duet>) + Send) {
    let fs = Fs::on(&Memory::new(PAGES * PAGE, 0), Config::MAX_QUEUE_LEN);
    let large = fs.create("large");
    for page in (0..4000).step_by(2) {
        let mut byte = &[1][..];
        fs.0.write(&large, page * PAGE, 1, &mut byte, None).unwrap();
    }
    fs.0.sync().unwrap();

    let (mut files, mut most_waiting) = (vec![], 0);
    let call_at_each_pause = || loop {
        files.push(fs.create(&files.len().to_string()));
        fs.0.close_batch();
        if !give_way() {
            break;
        }
        let waiting = files.iter().filter(|file| fs.0.needs_sync(file)).count();
        most_waiting = most_waiting.max(waiting);
    };
    race(
        Switch::AtEachPause,
        || free(&fs, &large),
        call_at_each_pause,
    );
    assert!(files.len() > 50, "only {} pauses", files.len());
    // Some pauses are not between two steps, such as those in the walk of the orphans.
    assert!(most_waiting <= 2, "{most_waiting} batches waited");
}

#[test]
fn other_calls_become_durable_while_a_large_file_is_reaped() {
    check_commits_during(|fs, large| {
        let unlinked = fs.0.unlink(&fs.1, b"large", large, Time::default());
        unlinked.unwrap();
        fs.0.release(large);
        fs.0.reap().unwrap();
    });
}

#[test]
fn other_calls_become_durable_while_a_large_file_shrinks() {
    check_commits_during(|fs, large| fs.0.set_size(large, 1, |_| ()).unwrap());
}

/// The first CPU takes `firsts` chunks, and is interrupted while the second takes `seconds`. The
/// first then takes all that it can. Returns the pages that are left, unless `switch` never came.
fn left_after_a_race(media: &Memory, switch: Switch, firsts: u64, seconds: u64) -> Option<u64> {
    let fs = Fs::on(media, Config::MIN_QUEUE_LEN);
    // As a write does, and unlike fallocate, it does not count the free pages beforehand.
    let take = |chunks| {
        let (allocator, mut pages) = (fs.0.latest.allocator(Need::Growth), chunks * CHUNK_PAGES);
        while let Some(Ok(run)) = (pages > 0).then(|| allocator.pages(pages)) {
            pages -= run.count;
        }
    };
    let switched = race(switch, || take(firsts), || take(seconds));
    take(PAGES);
    switched.then(|| fs.0.usage().free_pages)
}

#[test]
fn the_reserve_is_kept_wherever_another_cpu_interrupts_a_recount() {
    let media = Memory::new(PAGES * PAGE, 0);
    // Of the 48 chunks above the reserve, each CPU may take 24 before it has them counted again.
    // So the first recounts once. The second stops short of that, or goes on as far as it can.
    for seconds in [20, PAGES] {
        let race = |count| left_after_a_race(&media, Switch::AtCount(count), 26, seconds);
        let lefts: Vec<_> = (0..).map_while(race).collect();
        assert!(lefts.len() > 26, "only {} points", lefts.len());
        for (count, left) in lefts.into_iter().enumerate() {
            assert_eq!(left, RESERVED, "{seconds} chunks, after access {count}");
        }
    }
}
