// SPDX-License-Identifier: GPL-2.0

//! Decides which shortcuts in path lookup are worth taking.
//!
//! A sampled path warms a [`heat`] table. One that is hot enough joins the [`candidates`] and gets
//! a chain of directories, a *pivot*. The candidates' pivots are sorted into a [`pool`], which
//! every walk searches. [`peeks`] chooses the calls that do without a dentry, with [`backoff`] and
//! [`repeats`].
//!
//! The kernel checks whatever is chosen here, so a mistake costs time and cannot change a result.
//! Nothing here allocates or locks: the caller lends the storage.

#![cfg_attr(not(any(kernel, test)), no_std)]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), warn(clippy::arithmetic_side_effects))]

pub mod backoff;
pub mod candidates;
pub mod heat;
pub mod peeks;
pub mod pool;
pub mod repeats;

/// Identifies the directory at which a path starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Anchor(pub usize);

/// A run of directories that a walk can jump over.
pub trait Pivot {
    /// Returns where the run starts.
    fn anchor(&self) -> Anchor;

    /// Returns the directories' names, as in `a/b/c/`.
    fn text(&self) -> &[u8];

    /// Returns whether a jump may still reach the end of the run.
    fn usable(&self) -> bool;
}
