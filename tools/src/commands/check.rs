// SPDX-License-Identifier: GPL-2.0

//! `pmfs check`

use std::io::{self, IsTerminal as _, Write as _};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use pmfs_check::{Finding, Mode, Report, Severity};
use pmfs_core::format::layout::PAGE;
use pmfs_core::Error;
use serde_json::{json, Value};

use super::info::Description;
use crate::disk::{signature, undo, Access, Disk};
use crate::output::{self, shown, Escaped};

/// How often the bar is told of progress, in steps of the walk.
const PROGRESS_STEP: u64 = 1024;

/// Check and repair a file system that is not mounted
#[derive(clap::Args)]
#[command(after_help = "\
With none of -n, -y and -p it asks on a terminal, and otherwise acts as with -n.

Exit status, as for fsck(8):
  0  no damage      1  damage repaired     4  damage left
  8  cannot check   16 wrong usage

Examples:
  pmfs check -n /dev/pmem0                       Look, and change nothing
  pmfs check -y --undo-file pm.undo /dev/pmem0   Repair, and keep a way back
  fsck.pmfs_rs -p /dev/pmem0                     What runs at boot")]
pub struct Check {
    /// The block device or image file
    device: PathBuf,
    /// Change nothing
    #[arg(short, long, group = "answer")]
    no: bool,
    /// Repair everything
    #[arg(short, long, group = "answer")]
    yes: bool,
    /// Return at once unless an error is recorded; repair only if that loses nothing
    #[arg(short, visible_short_alias = 'a', long, group = "answer")]
    preen: bool,
    /// With -p, check even if no error is recorded
    #[arg(short, long)]
    force: bool,
    /// Save what a repair overwrites in this new file, for 'pmfs undo'
    #[arg(short = 'z', long, value_name = "FILE", conflicts_with = "no")]
    undo_file: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Scripts pass this to any fsck. Every finding is listed anyway.
    #[arg(short, hide = true)]
    verbose: bool,
    /// Likewise. The bar shows on a terminal anyway.
    #[arg(short = 'C', hide = true)]
    completion: Option<i32>,
}

/// The exit statuses of fsck(8).
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Clean = 0,
    Repaired = 1,
    Damaged = 4,
    Failed = 8,
    Usage = 16,
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

fn finding_json(finding: &Finding) -> Value {
    let problem = finding.problem;
    let mut object = json!({
        "problem": problem.code(),
        "message": finding.describe(),
        "remedy": problem.remedy(),
        "loss": problem.severity() == Severity::Loss,
        "offset": finding.at,
        "inode": finding.ino.map(|ino| ino.0),
        "path": null,
    });
    if let Some(path) = &finding.path {
        output::put_name(&mut object, "path", path);
    }
    object
}

fn list_findings(report: &Report) -> io::Result<()> {
    let mut out = output::stdout();
    for finding in &report.findings {
        if let Some(path) = &finding.path {
            write!(out, "{}: ", Escaped(path))?;
        }
        writeln!(
            out,
            "{}; repair: {}",
            finding.describe(),
            finding.problem.remedy()
        )?;
    }
    let mut touched: Vec<_> = report.losses().filter_map(|f| f.path.as_ref()).collect();
    touched.sort_unstable();
    touched.dedup();
    if !touched.is_empty() {
        writeln!(out, "Files that the damage touched:")?;
    }
    for path in touched {
        writeln!(out, "  {}", Escaped(path))?;
    }
    out.flush()
}

fn ask() -> bool {
    _ = write!(io::stderr(), "Repair all of this? [y/N] ");
    let mut answer = String::new();
    _ = io::stdin().read_line(&mut answer);
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}

impl Check {
    /// Nobody need be listening: failing to print changes neither the repair nor the status.
    pub fn run(self) -> Result<Status> {
        let result = self.check();
        match &result {
            Ok((status, report)) if self.json => {
                _ = output::print_json(&self.to_json(*status, report.as_ref()));
            }
            Ok((status, report)) => {
                let summary = self.summary(*status, report.as_ref());
                _ = writeln!(io::stdout(), "{}: {summary}", shown(&self.device));
            }
            Err(error) if self.json => {
                let mut object = self.to_json(Status::Failed, None);
                object["error"] = format!("{error:#}").into();
                _ = output::print_json(&object);
            }
            Err(_) => {}
        }
        result.map(|(status, _)| status)
    }

    fn asks(&self) -> bool {
        let answered = self.no || self.yes || self.preen || self.json;
        !answered && io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// The status, and what the walk found if there was one.
    fn check(&self) -> Result<(Status, Option<Report>)> {
        if self.preen && !self.force {
            let first_page = Disk::with(&self.device, Access::Read, |disk| Description::read(disk));
            if !first_page?.needs_check() {
                return Ok((Status::Clean, None));
            }
        }
        let writes = self.yes || self.preen || self.asks();
        let access = if writes { Access::Write } else { Access::Read };
        Disk::with(&self.device, access, |disk| {
            signature::ensure_ours(disk)?;
            disk.step_over_dead_sectors();
            if let Some(path) = self.undo_file.as_ref().filter(|_| writes) {
                undo::record(disk, path)?;
            }
            let (status, report) = self.walk(disk, writes)?;
            undo::finish(disk)?;
            Ok((status, Some(report)))
        })
    }

    fn walk(&self, disk: &Disk, writes: bool) -> Result<(Status, Report)> {
        let bar = output::progress_bar("Checking", true);
        let survey = pmfs_check::examine(disk, &mut |done, steps| {
            if done % PROGRESS_STEP == 0 {
                bar.set_length(steps.max(done));
                bar.set_position(done);
            }
        })?;
        let report = survey.report();
        drop(bar);
        // After a failure of the machine's, the findings would be of our own making.
        pmfs_core::Media::fence(disk)?;
        if !self.json {
            _ = list_findings(&report);
        }

        if report.is_clean() {
            return Ok((
                writes
                    .then(|| survey.repair())
                    .transpose()
                    .map(|_| Status::Clean)?,
                report,
            ));
        }
        let harmless = report.losses().next().is_none();
        if !(self.yes || self.preen && harmless || self.asks() && ask()) {
            return Ok((Status::Damaged, report));
        }
        match survey.repair() {
            Err(Error::NoSpace) => output::warn(
                "there is no room for names in lost+found; delete or grow, then check again",
            ),
            result => result?,
        }
        let status = match pmfs_check::check(disk, Mode::Recovered).is_clean() {
            true => Status::Repaired,
            false => Status::Damaged,
        };
        Ok((status, report))
    }

    fn summary(&self, status: Status, report: Option<&Report>) -> String {
        let Some(Report { findings, totals }) = report else {
            return "clean, no error is recorded; -f checks it anyway".into();
        };
        let problems = match findings.len() {
            1 => "1 problem".into(),
            count => format!("{count} problems"),
        };
        let verdict = match status {
            Status::Clean => "clean".into(),
            Status::Repaired => format!("{problems} repaired"),
            _ if self.yes => format!("{problems} found, NOT ALL REPAIRED"),
            _ => format!("{problems} found, NOT REPAIRED; 'fsck.pmfs_rs -y' repairs"),
        };
        let [used, pool] = [totals.used_pages, totals.pool_pages].map(|n| output::size(n * PAGE));
        format!("{verdict}; {} inodes, {used} of {pool} used", totals.inodes)
    }

    fn to_json(&self, status: Status, report: Option<&Report>) -> Value {
        let findings = report.iter().flat_map(|report| &report.findings);
        let mut object = json!({
            "status": match status {
                Status::Clean => "clean",
                Status::Repaired => "repaired",
                Status::Damaged => "damaged",
                Status::Failed | Status::Usage => "failed",
            },
            "exit_code": status as u8,
            "checked": report.is_some(),
            "findings": Value::from_iter(findings.map(finding_json)),
            "totals": report.map(|Report { totals, .. }| json!({
                "inodes": totals.inodes,
                "directories": totals.directories,
                "names": totals.names,
                "orphans": totals.orphans,
                "used_bytes": totals.used_pages * PAGE,
                "pool_bytes": totals.pool_pages * PAGE,
            })),
        });
        output::put_name(
            &mut object,
            "device",
            self.device.as_os_str().as_encoded_bytes(),
        );
        object
    }
}
