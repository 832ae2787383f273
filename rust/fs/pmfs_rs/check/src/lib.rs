// SPDX-License-Identifier: GPL-2.0

//! Checks and repairs the consistent view of a pmfs_rs file system.
//!
//! Only the encodings come from [`pmfs_core::format`]. The walk is this crate's own, so that it
//! does not share the persister's mistakes. Time and memory are linear in the size of the file
//! system, and nothing recurses on the depth of the tree.
//!
//! [`check`], [`examine`] and [`repair`] take one volume, to which a coffer's vault is a file's data. A
//! [`Checkup`] also looks inside.

#![forbid(unsafe_code)]

mod coffers;
mod problem;
mod reader;
mod repair;
mod report;
mod space;
mod survey;

use pmfs_core::{Media, Offset};

pub use coffers::{forget_errors, has_errors_in_a_coffer, Checkup, Scope};
pub use problem::{Problem, Severity};
pub use reader::{find_superblock, SECTOR};
pub use repair::{examine, repair};
pub use report::{Finding, Mismatch, Report, Totals};
pub use survey::Survey;

/// What a device is held to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// As a power cut left it: the leftovers of a batch are benign.
    BeforeRecovery,
    /// Its last batch has been finished or undone: nothing may be amiss.
    Recovered,
}

/// Checks `media`, and writes nothing.
pub fn check<M: Media>(media: &M, mode: Mode) -> Report {
    match Survey::new(media, mode, &mut |_, _| {}) {
        Ok(survey) => survey.report(),
        Err(_) => Report {
            findings: vec![Finding::new(Problem::Unusable, Offset::NONE)],
            totals: Totals::default(),
        },
    }
}
