// SPDX-License-Identifier: GPL-2.0

//! `pmfs doctor`

mod characters;
mod contents;
mod kernel;
mod namespaces;
mod persistence;

use std::io::Write as _;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::{json, Value};

use crate::output;

/// Check the kernel, the modules and the namespaces, and say how to fix each problem
#[derive(clap::Args)]
#[command(after_help = "\
It changes nothing. It fails if it finds a problem; a warning alone does not stop pmfs_rs working.

Examples:
  pmfs doctor
  pmfs doctor --json | jq -r '.checks[].fix // empty'")]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Where to find /boot, /dev, /lib, /proc and /sys
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Ok,
    Warning,
    Problem,
}

impl Verdict {
    const fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Problem => "problem",
        }
    }
}

struct Diagnosis {
    verdict: Verdict,
    subject: String,
    message: String,
    /// A shell command.
    fix: Option<String>,
}

/// The machine under examination, and what has been found so far.
struct Machine {
    root: PathBuf,
    found: Vec<Diagnosis>,
}

impl Machine {
    fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    fn read(&self, path: &str) -> Option<String> {
        Some(std::fs::read_to_string(self.path(path)).ok()?.trim().into())
    }

    /// The names in a directory, sorted.
    fn list(&self, path: &str) -> Vec<String> {
        let entries = self.path(path).read_dir().into_iter().flatten().flatten();
        let mut names: Vec<_> = entries
            .map(|e| output::shown(e.file_name().as_ref()))
            .collect();
        names.sort_unstable();
        names
    }

    fn say(&mut self, verdict: Verdict, subject: &str, message: &str, fix: Option<&str>) {
        self.found.push(Diagnosis {
            verdict,
            subject: subject.into(),
            message: message.into(),
            fix: fix.map(Into::into),
        });
    }

    fn ok(&mut self, subject: &str, message: &str) {
        self.say(Verdict::Ok, subject, message, None);
    }
}

fn print(found: &[Diagnosis]) -> std::io::Result<()> {
    let mut out = output::stdout();
    for it in found {
        writeln!(
            out,
            "{:8} {}: {}",
            it.verdict.name(),
            it.subject,
            it.message
        )?;
        if let Some(fix) = &it.fix {
            writeln!(out, "{:8}   run: {fix}", "")?;
        }
    }
    out.flush()
}

impl Doctor {
    pub fn run(self) -> Result<ExitCode> {
        let mut machine = Machine {
            root: self.root,
            found: Vec::new(),
        };
        machine.check_kernel();
        machine.check_namespaces();
        let is_ready = machine
            .found
            .iter()
            .all(|it| it.verdict != Verdict::Problem);
        if self.json {
            let checks = machine.found.iter().map(|it| {
                let status = it.verdict.name();
                json!({"status": status, "subject": it.subject, "message": it.message, "fix": it.fix})
            });
            output::print_json(&json!({"ok": is_ready, "checks": Value::from_iter(checks)}))?;
        } else {
            print(&machine.found)?;
        }
        Ok(ExitCode::from(u8::from(!is_ready)))
    }
}
