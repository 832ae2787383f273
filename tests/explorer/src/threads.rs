// SPDX-License-Identifier: GPL-2.0

//! Several threads, the persister, an assistant and a lock-free reader, under shuttle's scheduler.
//!
//! The threads' calls must all succeed in any order. The orders in which they may have taken
//! effect are those that keep each call after all that returned before it began.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{anyhow, ensure, Context as _, Result};
use pmfs_core::{Kind, Peek};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{thread, Config, FailurePersistence, MaxSteps, Runner};

use crate::driver::Driver;
use crate::explore::Recording;
use crate::history::{Call, History};
use crate::model::{Detail, Model};
use crate::script::{split, Action, Control, Script};
use crate::sim::{cpu, Device};
use crate::survey::survey;
use crate::tag::Tag;
use crate::workload::Start;

/// What the persister does beside the threads.
const PERSISTER: &str = "sync; persist; seal; persist; sync";
/// The reader looks for every name that starts like this. No thread may move one.
const FIXED: &str = "keep";
const TAGS_PER_THREAD: u32 = 1001;
const STACK_BYTES: usize = 1 << 20;
/// A run that takes more steps has a deadlock.
const MAX_STEPS: usize = 5_000_000;

/// A call, with the readings of a clock that ticks as each call begins and returns.
#[derive(Clone)]
struct Timed {
    call: Call,
    ticks: Range<usize>,
}

fn run(
    mut driver: Driver,
    script: &Script,
    mut tag: Tag,
    clock: &AtomicUsize,
) -> Result<Vec<Timed>> {
    let device = driver.core.media().clone();
    let read_clocks = || (clock.fetch_add(1, Ordering::Relaxed), device.events());
    let calls = script.0.iter().map(|op| {
        let (action, tag) = (op.action.clone(), tag.take());
        cpu::move_to(tag.0);
        let began = read_clocks();
        let short = driver
            .perform(&action, tag)
            .with_context(|| op.to_string())?;
        ensure!(short.is_none(), "{op}: it fell short");
        let ended = read_clocks();
        let (ticks, span) = (began.0..ended.0, began.1..ended.1);
        let call = Call { action, tag, span };
        Ok(Timed { call, ticks })
    });
    calls.collect()
}

/// Whatever else changes in a directory, a name that stays is always found, and listed once.
fn read_fixed_names(driver: &Driver, model: &Model) -> Result<()> {
    for (path, _) in model.paths() {
        let (dir, name) = split(&path);
        if !name.starts_with(FIXED) {
            continue;
        }
        let (dir, core) = (driver.resolve(dir)?, &driver.core);
        let found = match core.peek(&dir, name.as_bytes()) {
            Peek::Found(stat) | Peek::InUse(stat) => stat.kind == Kind::File,
            Peek::Absent => false,
            Peek::Unknown => true,
        };
        ensure!(found, "peek misses {path}");
        let mut listed = 0;
        core.read_dir(&dir, 0, |entry| {
            listed += usize::from(entry.name == name.as_bytes());
            true
        })?;
        ensure!(listed == 1, "{path} is listed {listed} times");
    }
    Ok(())
}

/// One execution, inside shuttle. Returns the calls of each script, and the tree at the end.
fn execute(
    start: &Start,
    scripts: &[Script],
    is_quick: bool,
) -> Result<(Device, Vec<Vec<Timed>>, Model)> {
    let device = Device::recording(start.image.image.clone()).quick_if(is_quick);
    let mut driver = Driver::mount(&device, scripts.len(), false)?;
    // Threads share one borrower, which serves all their calls.
    let lend = Action::Control(Control::Lend);
    let mut scripts = scripts.to_vec();
    if scripts[0].0.first().is_some_and(|op| op.action == lend) {
        scripts[0].0.remove(0);
        driver.lends = true;
        driver.lend()?;
    }
    let clock = Arc::new(AtomicUsize::new(0));
    let scheduling = cpu::Scheduling::start();
    let all = scripts.iter().cloned().chain([PERSISTER.parse()?]);
    let spawn = |(script, number): (Script, u32)| {
        let tag = Tag(start.tag.0 + number * TAGS_PER_THREAD);
        let (driver, clock) = (driver.clone(), clock.clone());
        thread::spawn(move || run(driver, &script, tag, &clock))
    };
    let threads: Vec<_> = all.zip(0..).map(spawn).collect();
    let has_ended = Arc::new(AtomicBool::new(false));
    let (core, is_over) = (driver.core.clone(), has_ended.clone());
    let assistant = thread::spawn(move || {
        while !is_over.load(Ordering::Relaxed) {
            core.platform().answer_calls();
            cpu::give_way();
        }
    });
    let read = read_fixed_names(&driver, &start.model);
    let join = |each: thread::JoinHandle<_>| each.join().map_err(|_| anyhow!("a thread died"))?;
    let calls: Vec<Result<_>> = threads.into_iter().map(join).collect();
    has_ended.store(true, Ordering::Relaxed);
    let assisted = assistant.join();
    drop(scheduling);
    assisted.map_err(|_| anyhow!("the assistant died"))?;
    read?;
    let mut calls = calls.into_iter().collect::<Result<Vec<_>>>()?;
    calls.truncate(scripts.len());
    let tree = survey(&driver)?;
    driver.unmount()?;
    Ok((device, calls, tree))
}

/// Extends `history` in every possible order, and keeps in `found` those that end in `tree`.
///
/// `pending` has each thread's calls, and for the first of them the steps that are left.
fn orders(
    history: &History,
    pending: &[(VecDeque<Timed>, VecDeque<Call>)],
    tree: &Model,
    found: &mut Vec<History>,
) {
    let heads = || pending.iter().filter_map(|(calls, _)| calls.front());
    let Some(first_return) = heads().map(|head| head.ticks.end).min() else {
        // Each thread closes its files as it ends, so `tree` has none open.
        found.extend(history.last().equals(tree).is_ok().then(|| history.clone()));
        return;
    };
    for (thread, (calls, _)) in pending.iter().enumerate() {
        let Some(head) = calls.front().filter(|head| head.ticks.start < first_return) else {
            continue;
        };
        let (mut history, mut pending) = (history.clone(), pending.to_vec());
        let (calls, steps) = &mut pending[thread];
        if steps.is_empty() {
            steps.extend(head.call.steps(history.last()));
        }
        let step = steps.pop_front().expect("a call has a step");
        if steps.is_empty() {
            calls.pop_front();
        }
        if history.push_step(&step).is_ok() {
            orders(&history, &pending, tree, found);
        }
    }
}

/// Runs each script in a thread of its own, on the schedule that `seed` gives.
pub fn record(start: &Start, scripts: Vec<Script>, seed: u64, is_quick: bool) -> Result<Recording> {
    let mut config = Config::new();
    config.stack_size = STACK_BYTES;
    config.max_steps = MaxSteps::FailAfter(MAX_STEPS);
    config.failure_persistence = FailurePersistence::None;
    let outcome = Arc::new(Mutex::new(None));
    let (slot, from) = (outcome.clone(), start.clone());
    let body = move || {
        let result = execute(&from, &scripts, is_quick);
        let mut slot = slot.lock().expect("no holder panics");
        if !matches!(*slot, Some(Err(_))) {
            *slot = Some(result);
        }
    };
    // Uniform choices keep the threads abreast. PCT lets one run far ahead, at a few random points
    // whose range it learns from a first execution.
    match seed % 4 {
        0 => Runner::new(RandomScheduler::new_from_seed(seed, 1), config).run(body),
        rest => Runner::new(
            PctScheduler::new_from_seed(seed, 3 * rest as usize, 2),
            config,
        )
        .run(body),
    };
    let outcome = outcome.lock().expect("no holder panics").take();
    let (device, calls, tree) = outcome.context("shuttle ran nothing")??;

    let pending = calls
        .into_iter()
        .map(|calls| (calls.into(), VecDeque::new()));
    let mut histories = Vec::new();
    let empty = History::new(start.model.clone(), Detail::Full);
    orders(&empty, &pending.collect::<Vec<_>>(), &tree, &mut histories);
    ensure!(
        !histories.is_empty(),
        "no order of the calls gives the tree"
    );
    for history in &mut histories {
        history.promise_all(device.events());
    }
    Ok(Recording {
        start: start.image.clone(),
        in_coffer: false,
        trace: device.take_trace(),
        histories,
    })
}
