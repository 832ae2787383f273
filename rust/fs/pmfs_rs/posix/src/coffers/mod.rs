// SPDX-License-Identifier: GPL-2.0

//! A volume and its [coffers](pmfs_core::coffer) as one tree, in which each is an ordinary directory.

mod mounted;
mod node;
mod through;
mod tree;
mod within;

pub use node::{Kept, Node};
pub use tree::Tree;
pub(crate) use within::Within;
