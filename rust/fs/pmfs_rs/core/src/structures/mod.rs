// SPDX-License-Identifier: GPL-2.0

//! Reads directories, file maps and blobs in the latest view, and works out what a change would
//! take. Nothing here writes.

pub(crate) mod blob;
pub(crate) mod directory;
pub(crate) mod file_map;
pub(crate) mod name;
pub(crate) mod quota;
pub(crate) mod recent;
pub(crate) mod xattrs;
