// SPDX-License-Identifier: GPL-2.0

//! The current task.

use kernel::prelude::*;

use crate::bindings;
use crate::percpu::current_task;

/// Runs `allocate` so that its allocations cannot call into a file system to reclaim memory.
#[inline]
pub fn without_fs_reclaim<R>(allocate: impl FnOnce() -> R) -> R {
    // SAFETY: This only sets a flag of the current task.
    let saved = unsafe { bindings::kext_memalloc_nofs_save() };
    let result = allocate();
    // SAFETY: `saved` comes from the matching call on this task.
    unsafe { bindings::kext_memalloc_nofs_restore(saved) };
    result
}

/// A number that nobody can guess.
pub fn random() -> u64 {
    // SAFETY: No preconditions.
    unsafe { bindings::get_random_u64() }
}

/// Repeats `attempt` for as long as it fails for lack of memory.
pub(crate) fn with_enough_memory<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match attempt() {
            Err(ENOMEM) => wait_for_memory(),
            outcome => return outcome,
        }
    }
}

/// Sleeps a little, before a failed allocation is tried again.
pub fn wait_for_memory() {
    // SAFETY: The helper has no preconditions.
    unsafe { bindings::kext_memalloc_retry_wait() }
}

/// Lets other tasks run. Returns false if this one is being killed.
#[inline]
pub fn may_continue() -> bool {
    // SAFETY: The helpers have no preconditions.
    unsafe {
        bindings::kext_cond_resched();
        !bindings::kext_fatal_signal_pending()
    }
}

/// Whether the task is a thread of the kernel.
#[inline(always)]
pub fn is_kernel_thread() -> bool {
    // SAFETY: The current task exists, and only it changes its flags while it runs.
    unsafe { (*current_task()).flags & bindings::PF_KTHREAD != 0 }
}

fn has_capability(capability: u32) -> bool {
    // SAFETY: `init_user_ns` is a static, and the callers name valid capabilities.
    unsafe { bindings::ns_capable_noaudit(&raw mut bindings::init_user_ns, capability as c_int) }
}

/// Whether the task has `CAP_SYS_ADMIN`. A refusal is not audited.
pub fn is_admin() -> bool {
    has_capability(bindings::CAP_SYS_ADMIN)
}

/// Fails with `EPERM` unless the task has `CAP_SYS_ADMIN`.
pub fn require_admin() -> Result {
    // SAFETY: The capability is valid.
    let capable = unsafe { bindings::capable(bindings::CAP_SYS_ADMIN as c_int) };
    capable.then_some(()).ok_or(EPERM)
}

/// Whether the task acts as root towards files, or has `CAP_SYS_RESOURCE`.
pub fn may_use_reserve() -> bool {
    // SAFETY: The helper has no preconditions.
    let uid = unsafe { bindings::kext_current_fsuid() };
    uid.val == 0 || has_capability(bindings::CAP_SYS_RESOURCE)
}

/// Whether the task has `CAP_SYS_RESOURCE`.
pub fn may_pass_limits() -> bool {
    has_capability(bindings::CAP_SYS_RESOURCE)
}

/// The seconds since 1970.
pub fn wall_clock() -> i64 {
    // SAFETY: No preconditions.
    unsafe { bindings::ktime_get_real_seconds() }
}

/// Stops the machine, for an administrator who asked for that.
// objtool knows that `panic` never returns, but not that this does not.
#[inline(always)]
pub fn halt_machine(reason: kernel::fmt::Arguments<'_>) -> ! {
    // SAFETY: `%pA` takes a pointer to `Arguments`.
    unsafe { bindings::panic(c"%pA".as_char_ptr(), &raw const reason) }
}
