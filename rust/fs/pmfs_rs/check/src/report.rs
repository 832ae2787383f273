// SPDX-License-Identifier: GPL-2.0

//! What a check found.

use std::collections::BTreeSet;
use std::fmt;

use pmfs_core::{Attrs, Ino, Offset};

use crate::{Problem, Severity};

/// A number on the device that differs from the one that the walk worked out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mismatch {
    /// What the number is.
    pub field: &'static str,
    /// What the device says.
    pub stored: u64,
    /// What it should say.
    pub right: u64,
}

/// One thing that is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// What is wrong.
    pub problem: Problem,
    /// It is a leftover of a power cut, on a device that has not been recovered.
    pub benign: bool,
    /// Its offset on the device.
    pub at: Offset,
    /// How many pages or slots in a row have it.
    pub count: u64,
    /// The numbers that disagree.
    pub mismatch: Option<Mismatch>,
    /// What is last known of a file that the repair closes.
    pub was: Option<Attrs>,
    /// The inode that it touches.
    pub ino: Option<Ino>,
    /// A name of that inode. One longer than `PATH_MAX` starts with `...`.
    pub path: Option<Vec<u8>>,
    /// The path of the coffer that it lies in. The offset is then one in that coffer's vault.
    pub coffer: Option<Vec<u8>>,
}

impl Finding {
    /// Damage at the offset `at` that touches no file.
    pub fn new(problem: Problem, at: Offset) -> Self {
        Self {
            problem,
            benign: false,
            at,
            count: 1,
            mismatch: None,
            was: None,
            ino: None,
            path: None,
            coffer: None,
        }
    }

    /// Everything but the path.
    pub fn describe(&self) -> String {
        let mut details = Vec::new();
        if let Some(Mismatch {
            field,
            stored,
            right,
        }) = self.mismatch
        {
            details.push(format!("{field} is {stored}, should be {right}"));
        }
        if let Some(was) = self.was {
            let (mode, uid, gid) = (was.permissions, was.uid, was.gid);
            details.push(format!("last known: mode {mode:04o}, owner {uid}:{gid}"));
        }
        if self.count > 1 {
            details.push(format!("{} in a row", self.count));
        }
        details.extend(self.ino.map(|ino| format!("inode {}", ino.0)));
        let origin = self.coffer.as_ref().map_or("", |_| " in the coffer");
        details.push(format!("offset {:#x}{origin}", self.at));
        format!("{} ({})", self.problem.what(), details.join(", "))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.path {
            write!(f, "{}: ", path.escape_ascii())?;
        }
        f.write_str(&self.describe())
    }
}

/// What the walk reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Inodes of every type, orphans included.
    pub inodes: u64,
    /// Those that are directories, the root included.
    pub directories: u64,
    /// The names in those directories.
    pub names: u64,
    /// The inodes that wait to be freed or trimmed.
    pub orphans: u64,
    /// The pages of the pool that hold any of it.
    pub used_pages: u64,
    /// The pages of the pool.
    pub pool_pages: u64,
}

/// The result of a check.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// What is wrong, in the order in which it was met.
    pub findings: Vec<Finding>,
    /// What was reached.
    pub totals: Totals,
}

impl Report {
    /// Whether nothing at all was found.
    pub fn is_clean(&self) -> bool {
        self.findings.is_empty()
    }

    /// The findings that are not benign.
    pub fn damage(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| !finding.benign)
    }

    /// The findings that cost a user something.
    pub fn losses(&self) -> impl Iterator<Item = &Finding> {
        self.damage()
            .filter(|finding| finding.problem.severity() == Severity::Loss)
    }

    /// One finding for each file that a repair changes: first those that lose something, by path.
    pub fn touched(&self) -> Vec<&Finding> {
        let is_of_a_file = |it: &&Finding| it.path.is_some() || it.ino.is_some();
        let mut files: Vec<_> = self.damage().filter(is_of_a_file).collect();
        files.sort_by_key(|it| (it.problem.severity() != Severity::Loss, &it.path, it.ino));
        let mut seen = BTreeSet::new();
        files.retain(|it| seen.insert(it.path.as_ref().ok_or(it.ino)));
        files
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for finding in &self.findings {
            let class = if finding.benign { "benign" } else { "damage" };
            writeln!(f, "{class}: {finding}")?;
        }
        write!(f, "{:?}", self.totals)
    }
}
