// SPDX-License-Identifier: GPL-2.0

//! Explores the real module. In the guest, [`record`] turns workloads into system calls and saves
//! the traces that a module built with `MODULE_CFGS=recording` keeps. On the host, [`load`] hands
//! them to the explorer.

mod syscalls;
mod tape;

use std::fs::{self, File};
use std::os::unix::fs::FileExt as _;
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{anyhow, ensure, Context as _, Result};
use rustix::mount::{mount, mount_remount, unmount, MountFlags, UnmountFlags};

use self::syscalls::Process;
use crate::explore::Recording;
use crate::history::{Call, History};
use crate::model::Detail;
use crate::script::Script;
use crate::sim::{Access, Image};
use crate::workload::{Start, Workload};

const RECORDER: &str = "/sys/kernel/debug/dax_recording";

/// The calls of `workload` that system calls can make, each with an empty span.
fn calls(workload: &Workload, start: &Start) -> Result<Vec<Call>> {
    let (mut model, mut tag) = (start.model.clone(), start.tag);
    let ops = workload.script.parse::<Script>()?.0.into_iter();
    let calls = ops.map(|op| Call {
        action: op.action,
        tag: tag.take(),
        span: 0..0,
    });
    let possible = |call: &Call| {
        Process::can_make(&call.action, &model) && model.apply(&call.action, call.tag).is_ok()
    };
    Ok(calls.filter(possible).collect())
}

/// The files of workload `number`: the trace, and its length before and after each call.
fn files(directory: &Path, number: usize) -> [PathBuf; 2] {
    ["trace", "spans"].map(|suffix| directory.join(format!("{number}.{suffix}")))
}

fn contents(image: &Image) -> Vec<u8> {
    let mut bytes = vec![0; image.size() as usize];
    image.read(0, &mut bytes);
    bytes
}

/// Runs `workload` on `device`, mounted at `mount_point`, and saves it in `directory` as `number`.
pub fn record(
    workload: &Workload,
    (device, mount_point): (&Path, &Path),
    (directory, number): (&Path, usize),
) -> Result<()> {
    let start = workload.start()?;
    let mut image = start.image.image.clone();
    let target = File::options().write(true).open(device)?;
    target.write_all_at(&contents(&image), 0)?;
    target.sync_all()?;
    drop(target);

    // In every other run the persister's timer cuts batches while the calls are made.
    let options = [c"persist_ms=60000", c"persist_ms=2"][number % 2];
    mount(device, mount_point, "pmfs_rs", MountFlags::NOATIME, options).context("mount")?;
    let length = || fs::read_to_string(Path::new(RECORDER).join("length"));
    let (mut process, mut spans) = (Process::new(mount_point)?, String::new());
    for call in calls(workload, &start)? {
        spans += &length().context("the module lacks MODULE_CFGS=recording")?;
        // A thread for each call, so that no call's fence counts for another's flush.
        let made = thread::scope(|scope| scope.spawn(|| process.make(&call)).join());
        let made = made.map_err(|_| anyhow!("a panic"))?;
        made.with_context(|| format!("{:?}", call.action))?;
        spans += &length()?;
    }
    drop(process);
    mount_remount(mount_point, MountFlags::RDONLY, "").context("remount")?;
    let trace = tape::read(&Path::new(RECORDER).join("trace"))?;
    unmount(mount_point, UnmountFlags::empty()).context("umount")?;

    for event in tape::parse(&trace)?.0 {
        if let Access::Store(at, bytes) | Access::Stream(at, bytes) = &event.access {
            image.write(*at, bytes);
        }
    }
    let mut found = vec![0; image.size() as usize];
    File::open(device)?.read_exact_at(&mut found, 0)?;
    ensure!(found == contents(&image), "the trace misses a store");
    let [trace_file, spans_file] = files(directory, number);
    fs::write(trace_file, trace)?;
    Ok(fs::write(spans_file, spans)?)
}

/// Reads what [`record`] saved.
pub fn load(workload: &Workload, (directory, number): (&Path, usize)) -> Result<Recording> {
    let [trace_file, spans_file] = files(directory, number);
    let (trace, offsets) = tape::parse(&fs::read(trace_file)?)?;
    let spans = fs::read_to_string(spans_file)?;
    let mut positions = spans.lines().map(|line| -> Result<usize> {
        let length: usize = line.parse()?;
        Ok(offsets.partition_point(|&offset| offset < length))
    });
    let mut position = || positions.next().context("too few spans")?;
    let start = workload.start()?;
    let mut history = History::new(start.model.clone(), Detail::SystemCalls);
    for mut call in calls(workload, &start)? {
        call.span = position()?..position()?;
        let pushed = history.push(&call);
        pushed.map_err(|refusal| anyhow!("the model refuses: {refusal:?}"))?;
    }
    history.promise_all(trace.len());
    Ok(Recording {
        in_coffer: false,
        start: start.image,
        trace,
        histories: vec![history],
    })
}
