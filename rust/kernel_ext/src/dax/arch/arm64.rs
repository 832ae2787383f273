// SPDX-License-Identifier: GPL-2.0

//! The instructions of arm64. Each function has the contract of its namesake for x86-64.
//!
//! There is no store past the cache. As in the kernel's own copies, a store is followed by a clean
//! to the point of persistence, which the kernel picks for the CPU and waits for.

use core::arch::asm;

use crate::bindings::{self, KEXT_EX_TYPE_KACCESS_ERR_ZERO};

/// The two registers that the kernel sets after a trap. Both are `wzr`, which ignores that.
const NO_REGISTERS: u32 = 31 | 31 << 5;

/// Resumes at the next label 3 if the instruction at the last label 2 traps.
macro_rules! recoverable {
    () => {
        r#".pushsection __ex_table, "a"
        .balign 4
        .long 2b - ., 3f - .
        .short {kind}, {registers}
        .popsection"#
    };
}

/// Loads a word with acquire ordering.
///
/// # Safety
///
/// `from` is aligned, and is or was the address of persistent memory.
#[inline(always)]
pub(in crate::dax) unsafe fn load(from: *const u8) -> Option<u64> {
    let (word, loaded): (u64, u32);
    // SAFETY: The load has no side effect, and a trap skips the store to `loaded`.
    unsafe {
        asm!(
            "2: ldar {word}, [{from}]",
            recoverable!(),
            "mov {loaded:w}, #1",
            "3:",
            from = in(reg) from,
            word = lateout(reg) word,
            loaded = inout(reg) 0u32 => loaded,
            kind = const KEXT_EX_TYPE_KACCESS_ERR_ZERO,
            registers = const NO_REGISTERS,
            options(nostack, preserves_flags),
        );
    }
    (loaded != 0).then_some(word)
}

/// [`load`]s the word `skip` bytes from `base`, or gives `fallback` after a trap.
///
/// # Safety
///
/// As for [`load`].
#[inline(always)]
pub(in crate::dax) unsafe fn load_or(base: *const u8, skip: usize, fallback: u64) -> u64 {
    // SAFETY: By the contract.
    unsafe { load(base.wrapping_add(skip)) }.unwrap_or(fallback)
}

/// Loads `len` bytes by words, each with acquire ordering, and returns how many came before the
/// first trap.
///
/// # Safety
///
/// As for [`load`], for the whole range. `len` is a multiple of [`WORD`](super::WORD) and not
/// zero, and `to` is valid for writes of that many bytes.
#[inline(always)]
pub(in crate::dax) unsafe fn load_words(from: *const u8, to: *mut u8, len: usize) -> usize {
    let left: usize;
    // SAFETY: Both pointers advance by the word that `left` loses, until that is zero.
    unsafe {
        asm!(
            "2: ldar {word}, [{from}]",
            recoverable!(),
            "str {word}, [{to}], #8",
            "add {from}, {from}, #8",
            "subs {left}, {left}, #8",
            "b.ne 2b",
            "3:",
            from = inout(reg) from => _,
            to = inout(reg) to => _,
            left = inout(reg) len => left,
            word = out(reg) _,
            kind = const KEXT_EX_TYPE_KACCESS_ERR_ZERO,
            registers = const NO_REGISTERS,
            options(nostack),
        );
    }
    len.wrapping_sub(left)
}

/// [`load_words`], which tells whether all came.
///
/// # Safety
///
/// As for [`load_words`].
#[inline(always)]
pub(in crate::dax) unsafe fn load_block<const BYTES: usize>(from: *const u8, to: *mut u8) -> bool {
    // SAFETY: By the contract.
    unsafe { load_words(from, to, BYTES) == BYTES }
}

/// Stores a word through the cache with release ordering, and tells whether that worked.
///
/// # Safety
///
/// `to` is aligned, and is persistent memory of ours or is not mapped.
#[inline(always)]
pub(in crate::dax) unsafe fn store(to: *mut u8, word: u64) -> bool {
    let stored: u32;
    // SAFETY: By the contract. A trap skips the store to `stored`.
    unsafe {
        asm!(
            "2: stlr {word}, [{to}]",
            recoverable!(),
            "mov {stored:w}, #1",
            "3:",
            to = in(reg) to,
            word = in(reg) word,
            stored = inout(reg) 0u32 => stored,
            kind = const KEXT_EX_TYPE_KACCESS_ERR_ZERO,
            registers = const NO_REGISTERS,
            options(nostack, preserves_flags),
        );
    }
    stored != 0
}

/// Stores `len` bytes by words, each as [`store`] does, and returns how many came before the first
/// trap. The words come from `from`, `step` bytes apart.
///
/// # Safety
///
/// As for [`store`], for the whole range. `len` is a multiple of [`WORD`](super::WORD) and not zero,
/// and each of those words is valid for reads.
#[inline(always)]
pub(in crate::dax) unsafe fn store_words(
    to: *mut u8,
    from: *const u8,
    step: usize,
    len: usize,
) -> usize {
    let (mut from, mut done) = (from, 0);
    // SAFETY: By the contract.
    while done < len && unsafe { store(to.add(done), from.cast::<u64>().read_unaligned()) } {
        (from, done) = (from.wrapping_add(step), done.wrapping_add(super::WORD));
    }
    done
}

/// Stores zeros and writes them back, and returns how many bytes came before the first trap.
///
/// # Safety
///
/// As for [`store`], for the whole range. `len` is a multiple of [`WORD`](super::WORD).
#[inline]
pub(in crate::dax) unsafe fn stream_zeros(to: *mut u8, len: usize) -> usize {
    let minus_left: usize;
    // SAFETY: The index runs from `-len` up to zero, from the end of the range.
    unsafe {
        asm!(
            "cbz {index}, 3f",
            "2: str xzr, [{to}, {index}]",
            recoverable!(),
            "adds {index}, {index}, #8",
            "b.ne 2b",
            "3:",
            to = in(reg) to.wrapping_add(len),
            index = inout(reg) len.wrapping_neg() => minus_left,
            kind = const KEXT_EX_TYPE_KACCESS_ERR_ZERO,
            registers = const NO_REGISTERS,
            options(nostack),
        );
    }
    let done = len.wrapping_add(minus_left);
    if done != 0 {
        // SAFETY: These bytes took the stores, so they are mapped.
        unsafe { bindings::arch_wb_cache_pmem(to.cast(), done) };
    }
    done
}

/// Waits for this CPU's stores, as `pmem_wmb` does. Each write-back has waited for itself.
#[inline(always)]
pub(in crate::dax) fn fence() {
    // SAFETY: The instruction only orders stores.
    unsafe { asm!("dsb st", options(nostack, preserves_flags)) };
}
