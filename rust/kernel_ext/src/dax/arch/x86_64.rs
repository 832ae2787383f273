// SPDX-License-Identifier: GPL-2.0

//! The instructions of x86-64, where every load acquires and every store releases.
//!
//! A load from poisoned memory raises a machine check, from which these recover. The kernel then
//! unmaps that page.

use core::arch::asm;

use crate::bindings::{self, KEXT_EX_TYPE_DEFAULT_MCE_SAFE};

/// The bytes that are zeroed with vectors at a time. Fewer would not pay for saving the task's registers, and
/// more would keep preemption off for too long.
const STRETCH: usize = 64 << 10;
const VECTOR: usize = 32;

/// Resumes at the next label 3 if the instruction at the last label 2 traps.
macro_rules! recoverable {
    () => {
        r#".pushsection __ex_table, "aM", @progbits, 12
        .balign 4
        .long 2b - ., 3f - ., {kind}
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
            "2: movq ({from}), {word}",
            recoverable!(),
            "movl $1, {loaded:e}",
            "3:",
            from = in(reg) from,
            word = lateout(reg) word,
            loaded = inout(reg) 0u32 => loaded,
            kind = const KEXT_EX_TYPE_DEFAULT_MCE_SAFE,
            options(att_syntax, nostack, preserves_flags),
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
    let word: u64;
    // SAFETY: The load has no side effect, and a trap leaves its register as it was.
    unsafe {
        asm!(
            "2: movq ({base}, {skip}), {word}",
            recoverable!(),
            "3:",
            base = in(reg) base,
            skip = in(reg) skip,
            word = inout(reg) fallback => word,
            kind = const KEXT_EX_TYPE_DEFAULT_MCE_SAFE,
            options(att_syntax, nostack, preserves_flags),
        );
    }
    word
}

/// Loads `len` bytes by words, and returns how many came before the first trap.
///
/// For the sizes of metadata this beats `rep movsb`, which is slow to start.
///
/// # Safety
///
/// As for [`load`], for the whole range. `len` is a multiple of [`WORD`](super::WORD) and not zero, and `to`
/// is valid for writes of that many bytes.
#[inline(always)]
pub(in crate::dax) unsafe fn load_words(from: *const u8, to: *mut u8, len: usize) -> usize {
    let minus_left: usize;
    // SAFETY: The index runs from `-len` up to zero, from the ends of both ranges.
    unsafe {
        asm!(
            "2: movq ({from}, {index}), {word}",
            recoverable!(),
            "movq {word}, ({to}, {index})",
            "addq $8, {index}",
            "jnz 2b",
            "3:",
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

/// [`load_words`] with no loop, for up to [`LARGEST_BLOCK`](super::LARGEST_BLOCK) bytes. Tells whether all came.
///
/// # Safety
///
/// As for [`load_words`].
#[inline(always)]
pub(in crate::dax) unsafe fn load_block<const BYTES: usize>(from: *const u8, to: *mut u8) -> bool {
    let loaded: u32;
    // SAFETY: Each offset that is assembled lies within both ranges. A trap skips the store to `loaded`.
    unsafe {
        asm!(
            ".irp offset, 0, 8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88",
            r".if \offset < {bytes}",
            r"2: movq \offset({from}), {word}",
            recoverable!(),
            r"movq {word}, \offset({to})",
            ".endif",
            ".endr",
            "movl $1, {loaded:e}",
            "3:",
            from = in(reg) from,
            to = in(reg) to,
            word = out(reg) _,
            loaded = inout(reg) 0u32 => loaded,
            bytes = const BYTES,
            kind = const KEXT_EX_TYPE_DEFAULT_MCE_SAFE,
            options(att_syntax, nostack, preserves_flags),
        );
    }
    loaded != 0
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
            "2: movq {word}, ({to})",
            recoverable!(),
            "movl $1, {stored:e}",
            "3:",
            to = in(reg) to,
            word = in(reg) word,
            stored = inout(reg) 0u32 => stored,
            kind = const KEXT_EX_TYPE_DEFAULT_MCE_SAFE,
            options(att_syntax, nostack, preserves_flags),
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
    let minus_left: usize;
    // SAFETY: The index runs from `-len` up to zero, from the end of the range.
    unsafe {
        asm!(
            "4: movq ({from}), {word}",
            "2: movq {word}, ({to}, {index})",
            recoverable!(),
            "addq {step}, {from}",
            "addq $8, {index}",
            "jnz 4b",
            "3:",
            to = in(reg) to.wrapping_add(len),
            from = inout(reg) from => _,
            step = in(reg) step,
            index = inout(reg) len.wrapping_neg() => minus_left,
            word = out(reg) _,
            kind = const KEXT_EX_TYPE_DEFAULT_MCE_SAFE,
            options(att_syntax, nostack),
        );
    }
    len.wrapping_add(minus_left)
}

/// Stores zeros past the cache, and returns how many bytes came before the first trap.
///
/// # Safety
///
/// As for [`store`], for the whole range. `len` is a multiple of [`WORD`](super::WORD).
#[inline]
pub(in crate::dax) unsafe fn stream_zeros(to: *mut u8, len: usize) -> usize {
    let mut done = 0;
    // SAFETY: By the contract, since each part lies within the range.
    unsafe {
        while len.wrapping_sub(done) >= STRETCH && zero_stretch(to.wrapping_add(done)) {
            done = done.wrapping_add(STRETCH);
        }
        done.wrapping_add(zero_words(to.wrapping_add(done), len.wrapping_sub(done)))
    }
}

/// Streams a [`STRETCH`] of zeros with AVX, and tells whether that was possible and met no trap.
///
/// # Safety
///
/// As for [`store`], for the whole range.
#[inline(never)]
unsafe fn zero_stretch(to: *mut u8) -> bool {
    // SAFETY: The helper has no preconditions.
    if to.addr() % VECTOR != 0 || !unsafe { bindings::kext_begin_vectors() } {
        return false;
    }
    let left: usize;
    // SAFETY: The stores are aligned and within the range. The task's vector registers have been saved, and the
    // compiler uses none in the kernel.
    unsafe {
        asm!(
            "vpxor %xmm0, %xmm0, %xmm0",
            "4:",
            ".irp vector, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            r"2: vmovntdq %ymm0, 32 * \vector({to})",
            recoverable!(),
            ".endr",
            "addq $512, {to}",
            "subq $512, {left}",
            "jnz 4b",
            "3:",
            to = inout(reg) to => _,
            left = inout(reg) STRETCH => left,
            kind = const KEXT_EX_TYPE_DEFAULT_MCE_SAFE,
            options(att_syntax, nostack),
        );
        bindings::kext_end_vectors();
    }
    left == 0
}

/// [`stream_zeros`], by words.
///
/// # Safety
///
/// The same.
#[inline(always)]
unsafe fn zero_words(to: *mut u8, len: usize) -> usize {
    let minus_left: usize;
    // SAFETY: The index runs from `-len` up to zero, from the end of the range: by words until
    // what is left is a multiple of 64 bytes, and then by 64 bytes.
    unsafe {
        asm!(
            "jmp 4f",
            "2: movnti {zero}, ({to}, {index})",
            recoverable!(),
            "addq $8, {index}",
            "4: testb $63, {index:l}",
            "jnz 2b",
            "testq {index}, {index}",
            "jz 3f",
            "5:",
            ".irp offset, 0, 8, 16, 24, 32, 40, 48, 56",
            r"2: movnti {zero}, \offset({to}, {index})",
            recoverable!(),
            ".endr",
            "addq $64, {index}",
            "jnz 5b",
            "3:",
            to = in(reg) to.wrapping_add(len),
            zero = in(reg) 0u64,
            index = inout(reg) len.wrapping_neg() => minus_left,
            kind = const KEXT_EX_TYPE_DEFAULT_MCE_SAFE,
            options(att_syntax, nostack),
        );
    }
    len.wrapping_add(minus_left)
}

/// Waits for this CPU's write-backs and non-temporal stores.
#[inline(always)]
pub(in crate::dax) fn fence() {
    // SAFETY: The instruction only orders stores.
    unsafe { asm!("sfence", options(nostack, preserves_flags)) };
}
