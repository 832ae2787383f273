// SPDX-License-Identifier: GPL-2.0

//! Mappings, and loads and stores that may end in `SIGBUS`.

use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::io::Result;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, MsyncFlags, ProtFlags};

use crate::call::PAGE;

static COPYING: AtomicBool = AtomicBool::new(false);

/// Ends the loop of `copy`: on x86-64 by clearing its count, on arm64 by going to the address in `x9`.
extern "C" fn end_copy(_: i32, _: *mut libc::siginfo_t, context: *mut c_void) {
    if !COPYING.load(Ordering::SeqCst) {
        std::process::abort();
    }
    // SAFETY: A handler with `SA_SIGINFO` is given the context that it interrupted.
    let registers = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext };
    #[cfg(target_arch = "x86_64")]
    {
        registers.gregs[libc::REG_RCX as usize] = 0;
    }
    #[cfg(target_arch = "aarch64")]
    {
        registers.pc = registers.regs[9];
    }
}

/// Makes the signals that a file system can cause into results.
pub fn survive_signals() {
    // SAFETY: Zeros are a valid `sigaction`, and the handler is safe to run at any point.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = end_copy as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, null_mut());
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}

/// Gives the number of bytes copied before any `SIGBUS`.
///
/// # Safety
///
/// Both ranges must be mapped with the access that is needed, and `to` must be free to change.
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) -> usize {
    let end: *mut u8;
    COPYING.store(true, Ordering::SeqCst);
    // SAFETY: The caller vouches for the ranges.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("rep movsb", inout("rsi") from => _, inout("rdi") to => end, inout("rcx") len => _);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "adr x9, 3f",
            "2: cbz {len}, 3f",
            "ldrb {byte:w}, [{from}], #1",
            "strb {byte:w}, [{to}], #1",
            "sub {len}, {len}, #1",
            "b 2b",
            "3:",
            from = inout(reg) from => _,
            to = inout(reg) to => end,
            len = inout(reg) len => _,
            byte = out(reg) _,
            out("x9") _,
        );
    }
    COPYING.store(false, Ordering::SeqCst);
    end as usize - to as usize
}

/// Memory that no reference ever covers, so that anybody may change it.
pub struct Mapping {
    start: *mut c_void,
    /// The bytes that may be accessed.
    len: usize,
    mapped: usize,
    writable: bool,
    /// Where in its file it starts.
    pub at: u64,
}

impl Mapping {
    pub fn of_file(
        fd: BorrowedFd<'_>,
        (at, len): (u64, usize),
        writable: bool,
        flags: MapFlags,
    ) -> Result<Mapping> {
        let mut access = ProtFlags::READ;
        access.set(ProtFlags::WRITE, writable);
        // SAFETY: The kernel chooses the address.
        let start = unsafe { mm::mmap(null_mut(), len, access, flags - MapFlags::FIXED, fd, at) }?;
        Ok(Mapping {
            start,
            len,
            mapped: len,
            writable,
            at,
        })
    }

    /// At least `good` untouched bytes, and after them at least `bad` that fault.
    pub fn guarded(good: usize, bad: usize) -> Result<Mapping> {
        let len = good.next_multiple_of(PAGE as usize);
        let mapped = len + bad + 1;
        // SAFETY: The kernel chooses the address, and only the new mapping's access is changed.
        unsafe {
            let start =
                mm::mmap_anonymous(null_mut(), mapped, ProtFlags::empty(), MapFlags::PRIVATE)?;
            mm::mprotect(start, len, MprotectFlags::READ | MprotectFlags::WRITE)?;
            Ok(Mapping {
                start,
                len,
                mapped,
                writable: true,
                at: 0,
            })
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn vector(&self, at: usize, len: usize) -> libc::iovec {
        let at = at.min(self.mapped);
        libc::iovec {
            iov_base: self.start.wrapping_byte_add(at),
            iov_len: len.min(self.mapped - at),
        }
    }

    /// Stops at the end of the mapping, or at a page that gives `SIGBUS`.
    pub fn load(&self, at: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len.min(self.len.saturating_sub(at))];
        // SAFETY: The range is empty or within the mapping, which can be read.
        let copied = unsafe {
            copy(
                self.start.wrapping_byte_add(at).cast(),
                bytes.as_mut_ptr(),
                bytes.len(),
            )
        };
        bytes.truncate(copied);
        bytes
    }

    /// Stops as `load` does, and stores nothing to a mapping that is not writable.
    pub fn store(&self, at: usize, bytes: &[u8]) -> usize {
        let room = if self.writable {
            self.len.saturating_sub(at)
        } else {
            0
        };
        // SAFETY: The range is empty or within a writable mapping.
        unsafe {
            copy(
                bytes.as_ptr(),
                self.start.wrapping_byte_add(at).cast(),
                bytes.len().min(room),
            )
        }
    }

    pub fn sync(&self) -> Result<()> {
        // SAFETY: The range is this mapping.
        unsafe { mm::msync(self.start, self.len, MsyncFlags::SYNC) }
    }

    pub fn drop_pages(&self) -> Result<()> {
        // SAFETY: The range is this mapping, whose bytes may change.
        unsafe { mm::madvise(self.start, self.len, Advice::LinuxDontNeed) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: The range is this mapping, which nothing refers to.
        unsafe { mm::munmap(self.start, self.mapped) }.expect("a mapping can be unmapped");
    }
}
