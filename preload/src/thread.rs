// SPDX-License-Identifier: GPL-2.0

//! What the library keeps for each thread.
//!
//! It lies at a fixed distance from the thread's pointer, which a library that is loaded with the program may
//! ask for. `thread_local!` would call the dynamic linker each time, which is slow and can allocate.

use std::arch::{asm, global_asm};
use std::cell::Cell;

use pmfs_borrower::Progress;

/// Zeros are a valid one.
pub(crate) struct Thread {
    /// A call from within a call, as by a signal handler, goes to the kernel.
    pub(crate) is_inside: Cell<bool>,
    pub(crate) progress: Progress,
}

global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".globl pmfs_thread",
    ".hidden pmfs_thread",
    ".type pmfs_thread, @tls_object",
    ".balign {align}",
    "pmfs_thread: .zero {size}",
    ".popsection",
    align = const align_of::<Thread>(),
    size = const size_of::<Thread>(),
);

/// Shows `look` that of the current thread.
#[inline(always)]
pub(crate) fn with<R>(look: impl FnOnce(&Thread) -> R) -> R {
    let thread: *const Thread;
    // SAFETY: This is the ABI's sequence for the address of such a variable. It starts as zeros, and lasts as long
    // as the thread, which the reference cannot leave.
    unsafe {
        asm!("mov {0}, fs:0", "add {0}, [rip + pmfs_thread@GOTTPOFF]", out(reg) thread, options(pure, nomem, nostack));
        look(&*thread)
    }
}
