// SPDX-License-Identifier: GPL-2.0

//! Advances the consistent view, a batch at a time.
//!
//! A batch is reduced to its net effect by [`plan`], which also writes what nothing reaches yet.
//! [`steps`] then makes the changes in an order that keeps three rules:
//!
//! 1. Nothing becomes reachable from the root before it is initialised.
//! 2. Nothing is reused before every pointer to it is gone.
//! 3. The old pointer to a live thing goes only after the new one is set.
//!
//! Each lane's [`share`] of a batch can be worked on by another thread of the [`crew`]. An fsync runs no
//! batch: [`noting`] makes the open one durable as far as it has come, and [`replay`] finishes that after
//! a power cut.
//!
//! Whoever runs a batch waits for no lock that a caller can be stopped with. [`committer`] says who
//! that is, and [`chores`] keeps for later all that would need such a lock.

mod apply;
mod cells;
mod chores;
mod committer;
mod crew;
mod intents;
mod lists;
mod maps;
mod notes;
mod noting;
mod orphans;
mod owners;
mod pen;
mod plan;
mod quota;
mod recall;
pub mod recovery;
mod replay;
mod settling;
mod shadow;
mod share;
mod steps;
mod syncing;
mod workspace;

pub(crate) use committer::Committer;
pub(crate) use recall::nested_superblock;
pub use recall::take_back;
pub(crate) use steps::carry_out_listed;
