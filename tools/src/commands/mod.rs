// SPDX-License-Identifier: GPL-2.0

//! One module for each command: its options, its help and its work.

pub mod cat;
pub mod check;
pub mod coffer;
pub mod defrag;
pub mod doctor;
pub mod extract;
pub mod generate;
pub mod grow;
pub mod info;
pub mod ls;
pub mod mkfs;
pub mod mount;
pub mod run;
pub mod scrub;
pub mod snapshot;
pub mod stats;
pub mod tune;
pub mod undo;
