// SPDX-License-Identifier: GPL-2.0

//! `pmfs doctor`

mod characters;
mod contents;
mod kernel;
mod machine;
mod namespaces;
mod persistence;

use std::io::Write as _;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::{json, Value};

use crate::output;
use machine::{Diagnosis, Machine, Verdict};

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
