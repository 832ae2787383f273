// SPDX-License-Identifier: GPL-2.0

//! The latest view of the allocator: cells, pages and 2 MiB chunks.
//!
//! Each CPU allocates from a cache of its own, which it refills from the stocks a few pages of
//! cells or a chunk of pages at a time. Nothing here writes to the device: a batch marks what was
//! taken, and gives back what it has unmarked.

mod allocator;
mod bits;
mod free;
mod preallocation;
mod regions;
mod reserve;
mod stock;
mod stocks;

pub(crate) use allocator::Allocator;
pub(crate) use free::FreeSpace;
pub(crate) use preallocation::{Placement, PreallocationId};
pub(crate) use regions::Regions;
pub(crate) use reserve::Need;
pub(crate) use stock::FreeCells;
#[cfg(test)]
pub(crate) use stocks::ON_COUNT;
