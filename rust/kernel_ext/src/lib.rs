// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for the parts of the kernel that the `kernel` crate does not cover.
//!
//! All kernel-side `unsafe` code is here. Kbuild compiles this crate once for each module: with
//! the feature `fs` for `pmfs_rs.ko`, and with `lookup_hook` for `vfs_bypass.ko`.

mod bindings;
#[cfg(feature = "lookup_hook")]
pub mod lookup_hook;

/// Returns how many CPU numbers there can be.
#[cfg(feature = "fs")]
pub fn possible_cpus() -> u32 {
    // SAFETY: The helper has no preconditions.
    unsafe { bindings::kext_nr_cpu_ids() }
}
