// SPDX-License-Identifier: GPL-2.0

//! Containers over [`Platform::Slice`](crate::Platform::Slice), since the kernel has no `alloc`.
//! None allocates unless asked to, so the persister can run without memory.

mod map;
mod ring;
mod stack;

pub(crate) use map::Map;
pub(crate) use ring::Ring;
pub(crate) use stack::Stack;

/// What the containers hold. Unused places hold the default.
pub(crate) trait Item: Default + Send + Sync + 'static {}

impl<T: Default + Send + Sync + 'static> Item for T {}

/// Keeps `T` off its neighbours' cache lines.
#[repr(align(64))]
pub(crate) struct Padded<T>(pub(crate) T);
