// SPDX-License-Identifier: GPL-2.0

//! A formatted device. A [`Reader`] checks each structure once, and hands on values that the rest
//! of the core can trust. A [`Device`] can also write.

mod decode;
mod glimpse;
mod reader;
mod replacements;
mod writer;

pub use decode::{Decode, Packed, Stored};
pub(crate) use reader::Overlay;
pub use reader::{read, Age, Reader};
pub use writer::Device;
