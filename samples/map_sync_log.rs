// SPDX-License-Identifier: GPL-2.0

//! A log whose lines survive a power cut with no `fsync` and no `msync`.
//!
//! Under `MAP_SYNC` the first store to a page returns only once the page, and the path to its
//! file, are durable. What is left to the program is to write its own cache lines back.
//!
//! The file starts with the count of the bytes of text that follow.

use std::arch::asm;
use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, ptr, slice};

use anyhow::{bail, ensure, Context, Result};

const CACHE_LINE: usize = 64;
/// The file is sparse, so this costs nothing until it is used.
const SIZE: usize = 1 << 30;

struct Log {
    len: &'static AtomicUsize,
    text: &'static mut [u8],
    /// Holds the lock that keeps other copies of this program out.
    _file: File,
}

/// Makes `value`, which lies in the mapping, durable.
fn persist<T: ?Sized>(value: &T) {
    let start = ptr::from_ref(value).cast::<u8>();
    let skew = start.addr() % CACHE_LINE;
    for offset in (0..skew + size_of_val(value)).step_by(CACHE_LINE) {
        let line = start.wrapping_sub(skew).wrapping_add(offset);
        // SAFETY: The line holds a byte of `value`, so it is mapped.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("clflush [{}]", in(reg) line);
            // Before Armv8.2 there is only the clean to the point of coherency.
            #[cfg(target_arch = "aarch64")]
            match std::arch::is_aarch64_feature_detected!("dpb") {
                true => asm!("sys #3, c7, c12, #1, {}", in(reg) line), // dc cvap
                false => asm!("dc cvac, {}", in(reg) line),
            }
        }
    }
    // SAFETY: The instruction only waits for the write-backs.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("sfence");
        #[cfg(target_arch = "aarch64")]
        asm!("dsb sy");
    }
}

impl Log {
    fn new(file: File) -> Result<Self> {
        let fd = file.as_raw_fd();
        // SAFETY: The call takes no pointer.
        let locked = unsafe { libc::flock(fd, libc::LOCK_EX | libc::LOCK_NB) };
        ensure!(locked == 0, "another process is using it");
        let size = file.metadata()?.len();
        ensure!(size == 0 || size == SIZE as u64, "it is not a log");

        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED_VALIDATE | libc::MAP_SYNC;
        // SAFETY: The kernel picks an address that is not in use.
        let base = unsafe { libc::mmap(ptr::null_mut(), SIZE, access, flags, fd, 0) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error()).context("MAP_SYNC needs a DAX file system");
        }
        if size == 0 {
            file.set_len(SIZE as u64)?;
        }
        // SAFETY: The mapping is aligned and is never removed, the two parts do not overlap, and
        // the lock keeps other writers out.
        let (len, text) = unsafe {
            let text = base.cast::<u8>().add(CACHE_LINE);
            let text = slice::from_raw_parts_mut(text, SIZE - CACHE_LINE);
            (AtomicUsize::from_ptr(base.cast()), text)
        };
        ensure!(len.load(Ordering::Relaxed) <= text.len(), "it is not a log");
        Ok(Self {
            len,
            text,
            _file: file,
        })
    }

    /// The text goes first and then the length, so a power cut never leaves part of a line.
    fn append(&mut self, line: &[u8]) -> Result<()> {
        let start = self.len.load(Ordering::Relaxed);
        let place = self.text.get_mut(start..start + line.len());
        let place = place.context("the log is full")?;
        place.copy_from_slice(line);
        persist(place);
        self.len.store(start + line.len(), Ordering::Release);
        persist(self.len);
        Ok(())
    }
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let (appends, path) = match &arguments[..] {
        [verb, path] if verb == "append" || verb == "print" => (verb == "append", path),
        _ => bail!("usage: map-sync-log append|print FILE"),
    };
    let mut options = File::options();
    let file = options.read(true).write(true).create(appends).open(path);
    let log = file.map_err(Into::into).and_then(Log::new);
    let mut log = log.with_context(|| format!("cannot use {path:?}"))?;
    let mut out = io::stdout().lock();
    if !appends {
        return Ok(out.write_all(&log.text[..log.len.load(Ordering::Relaxed)])?);
    }
    for line in io::stdin().lock().split(b'\n') {
        let line = [&line?[..], b"\n"].concat();
        log.append(&line)?;
        // A line that has been echoed is durable.
        out.write_all(&line)?;
    }
    Ok(())
}
