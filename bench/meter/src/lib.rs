// SPDX-License-Identifier: GPL-2.0

//! Counts CPU time in nanoseconds, which under `ICOUNT=1` is one for each instruction.

use anyhow::{Context, Result};
use rustix::fs::Dir;
use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt as _;
use std::time::Duration;

/// Reads a clock, or returns 0 if its task has gone.
fn read(clock: libc::clockid_t) -> i64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: The pointer is to a local of the right type.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

fn process_time(pid: libc::pid_t) -> i64 {
    let mut clock = 0;
    // SAFETY: The pointer is to a local of the right type.
    match unsafe { libc::clock_getcpuclockid(pid, &mut clock) } {
        0 => read(clock),
        _ => 0,
    }
}

/// Returns the CPU time of this thread.
pub fn thread_time() -> i64 {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// Returns the time of the latest timer tick.
pub fn last_tick() -> i64 {
    read(libc::CLOCK_MONOTONIC_COARSE)
}

/// Returns the CPU time of this process and of the children that it has waited for.
pub fn own_time() -> i64 {
    // SAFETY: All zeroes is a valid `rusage`, and the pointer is to that local.
    let children = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        [usage.ru_utime, usage.ru_stime]
    };
    let micros = children.map(|time| time.tv_sec * 1_000_000 + time.tv_usec);
    read(libc::CLOCK_PROCESS_CPUTIME_ID) + (micros[0] + micros[1]) * 1000
}

/// Measures all tasks, so that work left to kernel threads counts and idling does not.
pub struct Meter(File);

impl Meter {
    /// Opens `/proc`, so that the meter goes on working after a `chroot`.
    pub fn open() -> Result<Self> {
        Ok(Self(File::open("/proc")?))
    }

    fn other_tasks(&self) -> Result<HashMap<libc::pid_t, i64>> {
        let names = Dir::read_from(&self.0)?.flatten();
        let pids = names.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok());
        let others = pids.filter(|&pid| pid as u32 != std::process::id());
        Ok(others.map(|pid| (pid, process_time(pid))).collect())
    }

    /// Returns the CPU time that the whole machine spends during `action`.
    pub fn measure(&self, action: impl FnOnce() -> Result<()>) -> Result<i64> {
        let before = self.other_tasks()?;
        let start = own_time();
        action()?;
        let own = own_time() - start;
        let after = self.other_tasks()?;
        let since = |(pid, time): (_, i64)| (time - before.get(&pid).unwrap_or(&0)).max(0);
        Ok(own + after.into_iter().map(since).sum::<i64>())
    }
}

/// Makes everything in the working directory's file system durable.
pub fn sync() -> Result<()> {
    const FUSE_SUPER_MAGIC: u64 = 0x6573_5546;
    let mut dir = File::open(".")?;
    rustix::fs::syncfs(&dir)?;
    if rustix::fs::fstatfs(&dir)?.f_type as u64 == FUSE_SUPER_MAGIC {
        // That never reached the server. An fsync of the root does.
        let (device, mut path) = (dir.metadata()?.dev(), std::env::current_dir()?);
        while path.pop() && path.metadata()?.dev() == device {
            dir = File::open(&path)?;
        }
        dir.sync_all()?;
    }
    Ok(())
}

/// Empties the dentry, inode and page caches.
pub fn drop_caches() -> Result<()> {
    sync()?;
    // The first pass only ages entries that were used lately.
    for _ in 0..2 {
        fs::write("/proc/sys/vm/drop_caches", "3")
            .context("cannot drop the caches: the cold rows need root")?;
    }
    Ok(())
}

/// Finishes earlier work, and gives RCU time to free what that let go of.
pub fn settle() -> Result<()> {
    sync()?;
    std::thread::sleep(Duration::from_millis(100));
    drain_new_pages();
    Ok(())
}

/// Has the kernel empty this CPU's batch of new pages. A DAX fault searches that batch, so earlier
/// work could otherwise add 3% to each one.
fn drain_new_pages() {
    #[repr(align(4096))]
    struct Page(#[expect(dead_code)] u8);
    let mut page = Page(0);
    // SAFETY: The advice changes no contents, and the page is ours.
    unsafe { libc::madvise((&raw mut page).cast(), size_of::<Page>(), libc::MADV_COLD) };
}
