// SPDX-License-Identifier: GPL-2.0

//! The instructions that touch persistent memory.
//!
//! A load from poisoned memory raises a machine check, and one from memory that has been removed
//! a page fault. The loads here have entries in the exception table, so both only make them fail.

use core::arch::asm;

use crate::bindings::KEXT_EX_TYPE_DEFAULT_MCE_SAFE;

#[cfg(not(target_arch = "x86_64"))]
compile_error!("persistent memory is supported on x86-64 only");

/// The bytes that are loaded and stored as one.
pub(super) const WORD: usize = size_of::<u64>();

/// Resumes at the label 3 if the instruction at the label 2 traps.
macro_rules! recoverable {
    () => {
        r#".pushsection __ex_table, "aM", @progbits, 12
        .balign 4
        .long 2b - ., 3b - ., {kind}
        .popsection"#
    };
}

/// Loads a word with acquire ordering.
///
/// # Safety
///
/// `from` is aligned, and is or was the address of persistent memory.
#[inline(always)]
pub(super) unsafe fn load(from: *const u8) -> Option<u64> {
    let (word, loaded): (u64, u32);
    // SAFETY: The load has no side effect, and a trap skips the store to `loaded`.
    unsafe {
        asm!(
            "2: movq ({from}), {word}",
            "movl $1, {loaded:e}",
            "3:",
            recoverable!(),
            from = in(reg) from,
            word = lateout(reg) word,
            loaded = inout(reg) 0u32 => loaded,
            kind = const KEXT_EX_TYPE_DEFAULT_MCE_SAFE,
            options(att_syntax, nostack, preserves_flags),
        );
    }
    (loaded != 0).then_some(word)
}

/// Loads `len` bytes by words, and returns how many came before the first trap.
///
/// For the sizes of metadata this beats `rep movsb`, which is slow to start.
///
/// # Safety
///
/// As for [`load`], for the whole range. `len` is a multiple of [`WORD`] and not zero, and `to`
/// is valid for writes of that many bytes.
#[inline(always)]
pub(super) unsafe fn load_words(from: *const u8, to: *mut u8, len: usize) -> usize {
    let minus_left: usize;
    // SAFETY: The index runs from `-len` up to zero, from the ends of both ranges.
    unsafe {
        asm!(
            "2: movq ({from}, {index}), {word}",
            "movq {word}, ({to}, {index})",
            "addq $8, {index}",
            "jnz 2b",
            "3:",
            recoverable!(),
            from = in(reg) from.wrapping_add(len),
            to = in(reg) to.wrapping_add(len),
            index = inout(reg) len.wrapping_neg() => minus_left,
            word = out(reg) _,
            kind = const KEXT_EX_TYPE_DEFAULT_MCE_SAFE,
            options(att_syntax, nostack),
        );
    }
    len.wrapping_add(minus_left)
}

/// Stores zeros past the cache.
///
/// # Safety
///
/// `to` is aligned and valid for writes of `len` bytes, a multiple of [`WORD`].
#[inline]
pub(super) unsafe fn stream_zeros(to: *mut u8, len: usize) {
    const LINE: usize = 8 * WORD;
    let lines = len - len % LINE;
    for offset in (0..lines).step_by(LINE) {
        // SAFETY: By the contract; the line lies inside the range.
        unsafe {
            asm!(
                ".irp offset, 0, 8, 16, 24, 32, 40, 48, 56",
                r"movnti {zero}, \offset({to})",
                ".endr",
                to = in(reg) to.add(offset),
                zero = in(reg) 0u64,
                options(att_syntax, nostack, preserves_flags),
            );
        }
    }
    for offset in (lines..len).step_by(WORD) {
        // SAFETY: By the contract; the word lies inside the range.
        unsafe {
            asm!(
                "movnti {zero}, ({to})",
                to = in(reg) to.add(offset),
                zero = in(reg) 0u64,
                options(att_syntax, nostack, preserves_flags),
            );
        }
    }
}

/// Waits for this CPU's write-backs and non-temporal stores.
#[inline(always)]
pub(super) fn fence() {
    // SAFETY: The instruction only orders stores.
    unsafe { asm!("sfence", options(nostack, preserves_flags)) };
}
