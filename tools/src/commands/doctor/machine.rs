// SPDX-License-Identifier: GPL-2.0

//! The machine under examination, and the findings.

use std::path::PathBuf;

use crate::output;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Ok,
    Warning,
    Problem,
}

impl Verdict {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Problem => "problem",
        }
    }
}

pub struct Diagnosis {
    pub verdict: Verdict,
    pub subject: String,
    pub message: String,
    /// A shell command.
    pub fix: Option<String>,
}

/// The machine under examination, and what has been found so far.
pub struct Machine {
    pub root: PathBuf,
    pub found: Vec<Diagnosis>,
}

impl Machine {
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    pub fn read(&self, path: &str) -> Option<String> {
        Some(std::fs::read_to_string(self.path(path)).ok()?.trim().into())
    }

    /// The names in a directory, sorted.
    pub fn list(&self, path: &str) -> Vec<String> {
        let entries = self.path(path).read_dir().into_iter().flatten().flatten();
        let mut names: Vec<_> = entries
            .map(|e| output::shown(e.file_name().as_ref()))
            .collect();
        names.sort_unstable();
        names
    }

    pub fn say(&mut self, verdict: Verdict, subject: &str, message: &str, fix: Option<&str>) {
        self.found.push(Diagnosis {
            verdict,
            subject: subject.into(),
            message: message.into(),
            fix: fix.map(Into::into),
        });
    }

    pub fn ok(&mut self, subject: &str, message: &str) {
        self.say(Verdict::Ok, subject, message, None);
    }
}
