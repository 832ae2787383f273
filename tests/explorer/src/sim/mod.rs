// SPDX-License-Identifier: GPL-2.0

//! Simulated hardware: a device that records what is done to it, the caches in front of it, and
//! the CPUs that the core runs on.

pub mod cache;
pub mod cpu;
mod device;
mod image;
pub mod platform;
pub mod shared;
mod trace;

pub use device::Device;
pub(crate) use image::pieces;
pub use image::{Image, MARKER};
pub use trace::{Access, Barrier, Event};
