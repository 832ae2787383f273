// SPDX-License-Identifier: GPL-2.0

//! The library that `pmfs run` preloads. It takes the place of the C library's file calls, and has
//! `pmfs_borrower` serve those that it can. All of the library's `unsafe` code is here.
//!
//! The exported functions have the contracts of their namesakes in the C library. Those with variable arguments
//! take them as fixed ones, which x86-64 passes alike. Other architectures have no protection keys that Linux
//! would let it use in the same way, and get an empty library.

#![cfg(target_arch = "x86_64")]
#![allow(clippy::missing_safety_doc)]
#![warn(clippy::undocumented_unsafe_blocks)]

#[macro_use]
mod wrap;

mod arena;
mod attributes;
mod data;
mod listing;
mod mapping;
mod names;
mod process;
mod thread;
