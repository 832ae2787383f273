// SPDX-License-Identifier: GPL-2.0

//! Finds the cache lines that workers share, in valgrind's trace of every load and store.
//!
//! The traced process tells its reader where it is by storing to the bytes of [`MARKS`].

use anyhow::{ensure, Context, Result};
use pmfs_core::format::layout::LINE;
use std::alloc::{GlobalAlloc, Layout};
use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst};

#[derive(Clone, Copy)]
pub enum Mark {
    /// This thread does a worker's job.
    Working,
    /// It does so with the queue's lock.
    Queueing,
    Idle,
    EndOfTurn,
}

impl Mark {
    const ALL: [Self; 4] = [Self::Working, Self::Queueing, Self::Idle, Self::EndOfTurn];

    pub fn set(self) {
        if is_traced() {
            MARKS[self as usize].store(1, SeqCst);
        }
    }
}

static MARKS: [AtomicU8; Mark::ALL.len()] = [const { AtomicU8::new(0) }; Mark::ALL.len()];
static TRACED: AtomicBool = AtomicBool::new(false);
const ANNOUNCEMENT: &str = "marks at ";

/// If so, the benchmark keeps no counts of its own, whose lines would be shared.
pub fn is_traced() -> bool {
    TRACED.load(SeqCst)
}

pub fn announce() {
    TRACED.store(true, SeqCst);
    let text = format!("{ANNOUNCEMENT}{:x}\n", MARKS.as_ptr().addr());
    eprint!("{text}");
}

/// Marks a worker as [`Mark::Queueing`] until it is dropped.
pub struct InQueue;

impl InQueue {
    /// What `is_queue` reads is left out of the count.
    pub fn when(is_queue: impl FnOnce() -> bool) -> Option<Self> {
        if super::locks::WORKER.get() == 0 {
            return None;
        }
        Mark::Idle.set();
        if is_queue() {
            Mark::Queueing.set();
            return Some(Self);
        }
        Mark::Working.set();
        None
    }
}

impl Drop for InQueue {
    fn drop(&mut self) {
        Mark::Working.set();
    }
}

/// While traced, it aligns as `kmalloc` does, and frees nothing, so that no line is shared for the
/// sake of glibc's own books.
struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: `memalign` gives at least the size and the alignment asked for, and `free` takes its blocks.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let in_whole_lines = is_traced() && matches!(layout.size(), 33..=64 | 97..);
        let align = layout
            .align()
            .max(if in_whole_lines { LINE as usize } else { 1 });
        // SAFETY: The alignment is a power of two.
        unsafe { libc::memalign(align, layout.size().next_multiple_of(align)).cast() }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        if !is_traced() {
            // SAFETY: It came from `alloc`.
            unsafe { libc::free(block.cast()) };
        }
    }
}

/// What the workers did to one line in one turn.
#[derive(Default)]
struct Line {
    users: u32,
    written: bool,
    /// Outside the queue's lock, and under it.
    accesses: [u64; 2],
}

#[derive(Default)]
struct Reader {
    marks: Option<u64>,
    thread: u32,
    doing: HashMap<u32, Mark>,
    lines: HashMap<u64, Line>,
    /// As in [`Line`]: all, and those to a line that one worker wrote and another used.
    accesses: [[u64; 2]; 2],
}

impl Reader {
    fn read(&mut self, text: &str) -> Option<()> {
        if let Some(at) = text.strip_prefix(ANNOUNCEMENT) {
            self.marks = u64::from_str_radix(at.trim(), 16).ok();
        } else if text.starts_with("--") && text.contains("acquired lock") {
            self.thread = text.split(['[', ']']).nth(1)?.parse().ok()?;
        } else if let (" L " | " S " | " M ", rest) = text.split_at_checked(3)? {
            let (at, len) = rest.trim().split_once(',')?;
            let (at, len) = (u64::from_str_radix(at, 16).ok()?, len.parse().ok()?);
            self.access(at, len, !text.starts_with(" L"));
        }
        Some(())
    }

    fn access(&mut self, at: u64, len: u64, writes: bool) {
        let position = self.marks.and_then(|marks| at.checked_sub(marks));
        match position.and_then(|position| Mark::ALL.get(position as usize)) {
            Some(Mark::EndOfTurn) => self.end_turn(),
            Some(&mark) => _ = self.doing.insert(self.thread, mark),
            None => {
                let Some(&doing @ (Mark::Working | Mark::Queueing)) = self.doing.get(&self.thread)
                else {
                    return;
                };
                for number in at / LINE..(at + len).div_ceil(LINE) {
                    let line = self.lines.entry(number).or_default();
                    line.users |= 1 << self.thread;
                    line.written |= writes;
                    line.accesses[doing as usize] += 1;
                }
            }
        }
    }

    fn end_turn(&mut self) {
        for (_, line) in self.lines.drain() {
            let shared = line.written && line.users.count_ones() > 1;
            for (sum, count) in self.accesses.iter_mut().zip(line.accesses) {
                *sum = [sum[0] + count, sum[1] + if shared { count } else { 0 }];
            }
        }
    }
}

pub fn run(threads: u8) -> Result<()> {
    let mut traced = Command::new("valgrind")
        .args(["-q", "--tool=lackey", "--basic-counts=no"])
        .args(["--trace-mem=yes", "--trace-sched=yes"])
        .arg(std::env::current_exe()?)
        .args(["core-threads", "--traced", &threads.to_string()])
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run valgrind")?;
    let mut trace = BufReader::new(traced.stderr.take().context("no trace")?);
    let (mut reader, mut text) = (Reader::default(), String::new());
    while trace.read_line(&mut text)? != 0 {
        reader.read(&text);
        text.clear();
    }
    ensure!(traced.wait()?.success(), "the traced run failed");
    let [outside, inside] = reader.accesses;
    ensure!(
        threads == 1 || inside[1] > 0,
        "the trace does not show even the queue as shared"
    );
    println!("{threads} threads; loads and stores, and those in a cache line that they share:");
    for (what, [all, shared]) in [("in the queue", inside), ("elsewhere", outside)] {
        println!("{what:20} {all:10} {shared:10}");
    }
    Ok(())
}
