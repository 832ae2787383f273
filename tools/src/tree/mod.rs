// SPDX-License-Identifier: GPL-2.0

//! Copies whole trees into and out of a file system. Nothing here recurses, or uses a path, so
//! depth is limited only by the number of open files.

mod archive;
mod export;
mod fill;
mod host;
mod import;
mod restore;
mod scan;
mod source;
mod walk;

pub use export::export;
pub use fill::Clock;
pub use host::device_number;
pub use source::Source;
pub use walk::{Failures, Step, Walk};
