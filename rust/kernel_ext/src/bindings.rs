// SPDX-License-Identifier: GPL-2.0

//! The kernel's bindings, and on top of them those that `bindings/<feature>.allow` asks for.

#![allow(
    clippy::all,
    clippy::arithmetic_side_effects,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn,
    unused_imports
)]

pub use kernel::bindings::*;

#[cfg(feature = "fs")]
include!(concat!(env!("KERNEL_EXT_GENERATED"), "/fs_generated.rs"));

#[cfg(feature = "lookup_hook")]
include!(concat!(
    env!("KERNEL_EXT_GENERATED"),
    "/lookup_hook_generated.rs"
));
