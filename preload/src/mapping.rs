// SPDX-License-Identifier: GPL-2.0

//! A loan's file and its mapping.

use std::arch::asm;
use std::arch::x86_64::{__cpuid_count, _mm_sfence};
use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd as _, BorrowedFd, OwnedFd};
use std::ptr::{self, null_mut};
use std::sync::atomic::{AtomicU64, AtomicU8, Ordering::Relaxed};

use pmfs_borrower::{Lent, Progress, System};
use pmfs_core::coffer::loan::{self as abi, Adoption, Entrance, Reason, Terms, Walk};
use pmfs_core::coffer::CHUNK;
use pmfs_core::Time;
use rustix::io::{fcntl_dupfd_cloexec, Errno, Result};
use rustix::process::{getrlimit, Resource};

use crate::{arena, thread};

const LINE: usize = 64;
const VECTOR: usize = 16;
/// A loan's descriptor lies a little below this or the limit, out of the way of the program's.
const HIGH: u64 = 1024;
const SPARE: u64 = 16;

/// # Safety
///
/// `argument` is what `command` takes.
#[inline(always)]
unsafe fn ioctl(descriptor: i32, command: u32, argument: usize) -> Result<i32> {
    let result: isize;
    // SAFETY: By the contract.
    unsafe {
        asm!("syscall", inlateout("rax") libc::SYS_ioctl as isize => result, in("rdi") descriptor, in("rsi") command,
            in("rdx") argument, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    u32::try_from(result)
        .map(|result| result as i32)
        .map_err(|_| Errno::from_raw_os_error(-result as i32))
}

/// The best instruction that the CPU has for writing a line back.
#[derive(Clone, Copy)]
enum WriteBack {
    Clwb,
    Clflushopt,
    Clflush,
}

/// # Invariants
///
/// `len` bytes from `start` are the mapping, and lie within `reserved`. They stay readable and writable.
pub(crate) struct Mapping {
    start: *mut u8,
    len: usize,
    /// How many words of the vault that makes.
    words: usize,
    reserved: (*mut libc::c_void, usize),
    place: Option<usize>,
    /// The program may close it, and open something else in its place. So it comes with its inode's identity.
    file: ManuallyDrop<OwnedFd>,
    identity: (u64, u64),
    write_back: WriteBack,
}

// SAFETY: The memory belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: It is touched only by atomics and by instructions that the compiler does not see into.
unsafe impl Sync for Mapping {}

fn identity(file: &OwnedFd) -> Result<(u64, u64)> {
    rustix::fs::fstat(file).map(|stat| (stat.st_dev, stat.st_ino))
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: By the invariants, and nothing borrows the memory any more. The descriptor is still ours.
        unsafe {
            libc::munmap(self.reserved.0, self.reserved.1);
            if identity(&self.file) == Ok(self.identity) {
                Linux::discard(self.file.as_raw_fd());
            }
        }
        self.place.inspect(|&place| arena::unguard(place));
    }
}

impl Mapping {
    /// The address of a range of the vault.
    #[inline(always)]
    fn address(&self, at: usize, len: usize) -> Option<*mut u8> {
        let at = at.checked_add(abi::VAULT_AT as usize)?;
        (at.checked_add(len)? <= self.len).then(|| self.start.wrapping_add(at))
    }

    /// # Safety
    ///
    /// `argument` is what `command` takes.
    #[inline(always)]
    unsafe fn ask(&self, command: u32, argument: usize) -> Result<i32> {
        // SAFETY: By the contract. No other file knows these commands.
        match unsafe { ioctl(self.file.as_raw_fd(), command, argument) } {
            Err(Errno::BADF) if identity(&self.file) != Ok(self.identity) => Err(Errno::NOTTY),
            result => result,
        }
    }
}

/// # Safety
///
/// Both ranges are valid.
#[inline(always)]
unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: By the contract.
    unsafe {
        asm!("rep movsb", inout("rdi") to => _, inout("rsi") from => _, inout("rcx") len => _, options(nostack, preserves_flags))
    };
}

/// For the kernel to read.
#[inline(always)]
fn address_of(bytes: &[u8]) -> u64 {
    bytes.as_ptr().expose_provenance() as u64
}

impl Lent for Mapping {
    #[inline(always)]
    fn shared(&self) -> &[AtomicU64] {
        // SAFETY: By the invariants. The shared memory comes first.
        unsafe { std::slice::from_raw_parts(self.start.cast(), abi::SHARED_BYTES / 8) }
    }

    #[inline(always)]
    fn vault(&self) -> &[AtomicU64] {
        const AT: usize = abi::VAULT_AT as usize;
        // SAFETY: By the invariants. The vault is the rest.
        unsafe { std::slice::from_raw_parts(self.start.add(AT).cast(), self.words) }
    }

    #[inline(always)]
    fn copy_out(&self, at: usize, into: &mut [u8]) -> Option<()> {
        let from = self.address(at, into.len())?;
        // SAFETY: The range lies in the mapping.
        unsafe { copy(into.as_mut_ptr(), from, into.len()) };
        Some(())
    }

    #[inline]
    fn stream(&self, at: usize, from: &[u8]) -> Option<()> {
        let (start, head) = (
            self.address(at, from.len())?,
            (at.wrapping_neg() % VECTOR).min(from.len()),
        );
        let (vectors, tail) = ((from.len() - head) / VECTOR, (from.len() - head) % VECTOR);
        // SAFETY: The parts add up to the range, which lies in the mapping. The vectors there are aligned.
        unsafe {
            asm!(
                "jmp 3f",
                "2:",
                ".irp at, 0, 16, 32, 48, 64, 80, 96, 112",
                "movdqu {v}, [{from} + \\at]",
                "movntdq [{to} + \\at], {v}",
                ".endr",
                "add {from}, 128",
                "add {to}, 128",
                "3:",
                "sub {count}, 8",
                "jae 2b",
                "add {count}, 8",
                "jz 5f",
                "4:",
                "movdqu {v}, [{from}]",
                "movntdq [{to}], {v}",
                "add {from}, 16",
                "add {to}, 16",
                "dec {count}",
                "jnz 4b",
                "5:",
                to = inout(reg) start.add(head) => _,
                from = inout(reg) from.as_ptr().add(head) => _,
                count = inout(reg) vectors => _,
                v = out(xmm_reg) _,
                options(nostack),
            );
            // What is less than a vector goes through the cache.
            if head != 0 {
                copy(start, from.as_ptr(), head);
                self.flush(at, head)?;
            }
            if tail != 0 {
                let skip = from.len() - tail;
                copy(start.add(skip), from.as_ptr().add(skip), tail);
                self.flush(at + skip, tail)?;
            }
        }
        Some(())
    }

    #[inline]
    fn flush(&self, at: usize, len: usize) -> Option<()> {
        let start = self.address(at, len)?;
        let (mut line, end) = (start.addr() & !(LINE - 1), start.addr() + len);
        while line < end {
            // SAFETY: The line lies in the mapping, and the CPU has the instruction.
            unsafe {
                match self.write_back {
                    WriteBack::Clwb => {
                        asm!("clwb [{}]", in(reg) line, options(nostack, preserves_flags))
                    }
                    WriteBack::Clflushopt => {
                        asm!("clflushopt [{}]", in(reg) line, options(nostack, preserves_flags))
                    }
                    WriteBack::Clflush => {
                        asm!("clflush [{}]", in(reg) line, options(nostack, preserves_flags))
                    }
                }
            }
            line += LINE;
        }
        Some(())
    }

    #[inline(always)]
    fn fence(&self) {
        // SAFETY: Every CPU of x86-64 has it.
        unsafe { _mm_sfence() };
    }

    #[inline(always)]
    fn with_progress<R>(look: impl FnOnce(&Progress) -> R) -> R {
        thread::with(|thread| look(&thread.progress))
    }

    #[inline(always)]
    fn enter(&self, entrance: &mut Entrance, prefix: Option<&CStr>) -> Result<i32> {
        entrance.prefix = prefix.map_or(0, |prefix| address_of(prefix.to_bytes_with_nul()));
        // SAFETY: The kernel writes only to `entrance`.
        unsafe { self.ask(abi::ENTER, ptr::from_mut(entrance).expose_provenance()) }
    }

    #[inline(always)]
    fn walk(
        &self,
        walk: &mut Walk,
        prefix: Option<&CStr>,
        [steps, name]: [&[u8]; 2],
    ) -> Result<i32> {
        walk.entrance.prefix = prefix.map_or(0, |prefix| address_of(prefix.to_bytes_with_nul()));
        (walk.steps, walk.step_bytes) = (address_of(steps), steps.len() as u16);
        (walk.name, walk.last.name_len) = (address_of(name), name.len() as u16);
        // SAFETY: The kernel writes only to `walk`.
        unsafe { self.ask(abi::WALK, ptr::from_mut(walk).expose_provenance()) }
    }

    fn adopt(&self, adoption: &mut Adoption) -> Result<()> {
        // SAFETY: The kernel writes only to `adoption`.
        unsafe { self.ask(abi::ADOPT, ptr::from_mut(adoption).expose_provenance()) }.map(drop)
    }

    fn back(&self, at: u64) -> Result<()> {
        // SAFETY: It takes a number.
        unsafe { self.ask(abi::BACK, at as usize) }.map(drop)
    }

    fn give_back(&self, reason: Reason) {
        // SAFETY: It takes a number. If it fails, the next use of the coffer recalls it.
        _ = unsafe { self.ask(abi::RETURN, reason as usize) };
    }
}

pub(crate) struct Linux;

impl System for Linux {
    type Lent = Mapping;

    fn borrow(file: BorrowedFd<'_>) -> Result<(Mapping, Terms)> {
        let mut terms = Terms::default();
        // SAFETY: The kernel writes only to `terms`, and gives a new descriptor.
        let low = unsafe {
            ioctl(
                file.as_raw_fd(),
                abi::BORROW,
                ptr::from_mut(&mut terms).expose_provenance(),
            )
        }?;
        let limit = getrlimit(Resource::Nofile)
            .current
            .unwrap_or(HIGH)
            .min(HIGH);
        // SAFETY: It is open until it is discarded.
        let original = unsafe { BorrowedFd::borrow_raw(low) };
        let file = fcntl_dupfd_cloexec(original, limit.saturating_sub(SPARE).max(SPARE) as i32);
        Self::discard(low);
        let file = ManuallyDrop::new(file?);
        let discarding = |error| {
            Self::discard(file.as_raw_fd());
            error
        };
        let (len, identity) = (
            (abi::VAULT_AT + terms.size) as usize,
            identity(&file).map_err(discarding)?,
        );
        let room = len + CHUNK as usize;
        // SAFETY: Every CPU with protection keys has this leaf. The second mapping replaces part of the first.
        unsafe {
            let reserved = libc::mmap(
                null_mut(),
                room,
                libc::PROT_NONE,
                libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE,
                -1,
                0,
            );
            if reserved == libc::MAP_FAILED {
                return Err(discarding(Errno::NOMEM));
            }
            let write_back = match __cpuid_count(7, 0).ebx {
                features if features & (1 << 24) != 0 => WriteBack::Clwb,
                features if features & (1 << 23) != 0 => WriteBack::Clflushopt,
                _ => WriteBack::Clflush,
            };
            // On a boundary, so that each chunk takes one fault.
            let start = reserved
                .cast::<u8>()
                .map_addr(|address| address.next_multiple_of(CHUNK as usize));
            let mut mapping = Mapping {
                start,
                len,
                words: terms.size as usize / 8,
                reserved: (reserved, room),
                place: None,
                file,
                identity,
                write_back,
            };
            let mapped = libc::mmap(
                start.cast(),
                len,
                libc::PROT_NONE,
                libc::MAP_SHARED | libc::MAP_FIXED,
                mapping.file.as_raw_fd(),
                0,
            );
            mapping.place = (mapped != libc::MAP_FAILED)
                .then(|| arena::guard(start, len))
                .flatten();
            mapping.place.map(|_| (mapping, terms)).ok_or(Errno::NOMEM)
        }
    }

    #[inline(always)]
    fn coarse_time() -> Time {
        let mut now = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: It writes only to `now`.
        unsafe { libc::clock_gettime(libc::CLOCK_REALTIME_COARSE, &mut now) };
        Time {
            secs: now.tv_sec,
            nanos: now.tv_nsec as u32,
        }
    }

    #[inline(always)]
    fn seconds() -> i64 {
        // SAFETY: It writes nothing.
        unsafe { libc::time(null_mut()) }
    }

    #[inline(always)]
    fn last_slash(path: &[u8]) -> Option<usize> {
        // SAFETY: It reads only `path`.
        let slash = unsafe { libc::memrchr(path.as_ptr().cast(), b'/'.into(), path.len()) };
        slash.addr().checked_sub(path.as_ptr().addr())
    }

    #[inline(always)]
    fn crc32c(seed: u32, mut bytes: &[u8]) -> u32 {
        // The crate that the core has is made for long inputs, and these are under 100 bytes.
        let mut sum = u64::from(seed);
        // SAFETY: Every CPU with protection keys has SSE 4.2.
        unsafe {
            while let Some((word, rest)) = bytes.split_first_chunk() {
                asm!("crc32 {}, {}", inout(reg) sum, in(reg) u64::from_le_bytes(*word), options(pure, nomem, nostack));
                bytes = rest;
            }
            if let Some((half, rest)) = bytes.split_first_chunk() {
                asm!("crc32 {:e}, {:e}", inout(reg) sum, in(reg) u32::from_le_bytes(*half), options(pure, nomem, nostack));
                bytes = rest;
            }
            if let Some((pair, rest)) = bytes.split_first_chunk() {
                asm!("crc32 {:e}, {:x}", inout(reg) sum, in(reg) u16::from_le_bytes(*pair), options(pure, nomem, nostack));
                bytes = rest;
            }
            if let Some(&byte) = bytes.first() {
                asm!("crc32 {:e}, {}", inout(reg) sum, in(reg_byte) byte, options(pure, nomem, nostack));
            }
        }
        sum as u32
    }

    #[inline(always)]
    fn has_threads() -> bool {
        extern "C" {
            static __libc_single_threaded: AtomicU8;
        }
        // SAFETY: The C library defines it as a byte.
        unsafe { __libc_single_threaded.load(Relaxed) == 0 }
    }

    fn discard(descriptor: i32) {
        // SAFETY: Nothing else has it.
        unsafe { rustix::io::close(descriptor) };
    }

    fn truncate(descriptor: i32) -> Result<()> {
        // SAFETY: Nothing else has it, so it stays open.
        rustix::fs::ftruncate(unsafe { BorrowedFd::borrow_raw(descriptor) }, 0)
    }
}
