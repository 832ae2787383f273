// SPDX-License-Identifier: GPL-2.0

//! Counts, from outside the guest, the instructions with which it makes stores durable, and its system calls.
//!
//! QEMU loads this as `-plugin libbench_tally.so,out=FILE`. Each time a program in the guest calls
//! [`mark`], the plugin appends the totals so far to that file, as a line of numbers in the order
//! of [`COUNTS`]. The guest waits for nothing, so its clock and its work stay as they were.

mod decode;
mod plugin;

/// Executions of `clwb`, `clflushopt` and `clflush`.
pub const FLUSHES: &str = "executed_flushes";
/// Executions of `sfence`.
pub const FENCES: &str = "executed_fences";
/// Bytes that `movnti` and `movntdq` stored past the cache.
pub const STREAMED: &str = "streamed_bytes";
/// Executions of `syscall`.
pub const SYSTEM_CALLS: &str = "system_calls";
/// The names of a line's numbers.
pub const COUNTS: [&str; 4] = [FLUSHES, FENCES, STREAMED, SYSTEM_CALLS];

/// The operand of the `nop` that is a mark. Compilers pad with an operand of zero.
const MARK: u32 = u32::from_le_bytes(*b"mark");

/// Has the plugin note its totals. Without the plugin, this does nothing.
#[inline]
pub fn mark() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: This `nop` does not access its operand.
    unsafe {
        std::arch::asm!("nop dword ptr [rax + {}]", const MARK, options(nostack, preserves_flags));
    }
}
