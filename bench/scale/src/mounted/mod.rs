// SPDX-License-Identifier: GPL-2.0

//! Measurements of a mounted file system. Under `ICOUNT=1`, a nanosecond is an instruction.

pub mod aging;
pub mod mirror;

use anyhow::{ensure, Context, Result};
use bench_meter::{drop_caches, settle, Meter};
use std::ffi::{CStr, OsStr, OsString};
use std::process::{Command, Stdio};
use std::{fs, io, ptr};

fn usage(whose: libc::c_int) -> libc::rusage {
    // SAFETY: All zeroes is a valid `rusage`, and the pointer is to that local.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(whose, &mut usage);
        usage
    }
}

/// Returns the KiB that the kernel holds in slabs and in vmalloc, once the caches are empty.
fn kernel_memory() -> Result<i64> {
    drop_caches()?;
    settle()?;
    let text = fs::read_to_string("/proc/meminfo")?;
    let field = |name| -> Result<i64> {
        let line = text.lines().find_map(|line| line.strip_prefix(name));
        Ok(line
            .context("/proc/meminfo lacks a field")?
            .trim_matches([' ', 'k', 'B'])
            .parse()?)
    };
    Ok(field("Slab:")? + field("VmallocUsed:")?)
}

pub fn mount(device: &CStr, directory: &CStr) -> Result<()> {
    let before = kernel_memory()?;
    let cost = Meter::open()?.measure(|| {
        let kind = c"pmfs_rs".as_ptr();
        // SAFETY: The three strings end in NUL, and the data may be null.
        let status =
            unsafe { libc::mount(device.as_ptr(), directory.as_ptr(), kind, 0, ptr::null()) };
        ensure!(
            status == 0,
            "cannot mount {device:?}: {}",
            io::Error::last_os_error()
        );
        Ok(())
    })?;
    println!(
        "{cost} instructions, {} KiB of DRAM",
        kernel_memory()? - before
    );
    Ok(())
}

pub fn command(program: &OsStr, arguments: &[OsString]) -> Result<()> {
    let cost = Meter::open()?.measure(|| {
        let status = Command::new(program)
            .args(arguments)
            .stdout(Stdio::null())
            .status()?;
        ensure!(status.success(), "{program:?} failed: {status}");
        Ok(())
    })?;
    println!(
        "{cost} instructions, {} KiB resident",
        usage(libc::RUSAGE_CHILDREN).ru_maxrss
    );
    Ok(())
}
