// SPDX-License-Identifier: GPL-2.0

//! Containers over [`Platform::Slice`](crate::Platform::Slice), since the kernel has no `alloc`.
//! None allocates unless asked to, so the persister can run without memory.

pub(crate) mod lanes;
mod map;
mod ring;
mod sort;
mod stack;

pub(crate) use map::{Key, Map};
pub(crate) use ring::Ring;
pub(crate) use sort::sort;
pub(crate) use stack::{Item, Stack};

/// Keeps `T` off its neighbours' cache lines.
#[repr(align(64))]
pub(crate) struct Padded<T>(pub(crate) T);
