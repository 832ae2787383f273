// SPDX-License-Identifier: GPL-2.0

//! `pmfs check`

use std::io::{self, IsTerminal as _, Write as _};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use pmfs_check::{Finding, Problem, Report, Severity, Survey};
use pmfs_core::format::layout::{state, PAGE};
use pmfs_core::format::superblock::ErrorLog;
use pmfs_core::{Error, Fence, Media as _};
use serde_json::{json, Value};

use super::info::Description;
use crate::disk::mounts::{self, Mount};
use crate::disk::{signature, undo, Access, Disk};
use crate::output::{self, shown, Escaped};

/// How often the bar is told of progress, in steps of the walk.
const PROGRESS_STEP: u64 = 1024;

/// Check and repair a file system
#[derive(clap::Args)]
#[command(after_help = "\
With none of -n, -y and -p it asks on a terminal, and otherwise acts as with -n.
A file system that is mounted read-only can be checked, and if it is the root, repaired.

Exit status, as for fsck(8):
  0  no damage     1  damage repaired   3  the root was repaired: reboot
  4  damage left   8  cannot check      16 wrong usage

Examples:
  pmfs check -n /dev/pmem0                       Look, and change nothing
  pmfs check -y --undo-file pm.undo /dev/pmem0   Repair, and keep a way back
  fsck.pmfs_rs -p /dev/pmem0                     What runs at boot")]
pub struct Check {
    /// The block device or image file, or the directory on which it is mounted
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
    /// The mounted root was repaired.
    Reboot = 3,
    Damaged = 4,
    /// The mounted root was repaired in part.
    DamagedAndReboot = 6,
    Failed = 8,
    Usage = 16,
}

impl Status {
    fn needs_reboot(self) -> bool {
        matches!(self, Self::Reboot | Self::DamagedAndReboot)
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

fn file_json(finding: &Finding) -> Value {
    let mut object = json!({
        "loss": finding.problem.severity() == Severity::Loss,
        "inode": finding.ino.map(|ino| ino.0),
        "path": null,
    });
    if let Some(path) = &finding.path {
        output::put_name(&mut object, "path", path);
    }
    object
}

fn finding_json(finding: &Finding) -> Value {
    let mut object = file_json(finding);
    object["problem"] = finding.problem.code().into();
    object["message"] = finding.describe().into();
    object["remedy"] = finding.problem.remedy().into();
    object["offset"] = finding.at.0.into();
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
    let touched = report.touched();
    if !touched.is_empty() {
        writeln!(out, "Files that the damage touched:")?;
    }
    for file in touched {
        writeln!(out, "  {}", output::file_of(file))?;
    }
    out.flush()
}

fn ask() -> bool {
    _ = write!(io::stderr(), "Repair all of this? [y/N] ");
    let mut answer = String::new();
    _ = io::stdin().read_line(&mut answer);
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}

fn verdict(report: &Report, if_clean: Status) -> Status {
    match report.is_clean() {
        true => if_clean,
        false => Status::Damaged,
    }
}

/// Puts right what `survey` has `found`, and checks the result.
fn repair(disk: &Disk, survey: Survey<'_, Disk>, found: &Report) -> Result<Status> {
    match survey.repair() {
        Err(Error::NoSpace) => output::warn(
            "there is no room for names in lost+found; delete or grow, then check again",
        ),
        result => result?,
    }
    if found.is_clean() {
        return Ok(Status::Clean);
    }
    let left = pmfs_check::examine(disk, &mut |_, _| {})?.report();
    if left.damage().any(|it| it.problem == Problem::Unreadable) {
        output::warn("a sector stays bad; copy the files with 'pmfs extract --salvage', and replace the device");
    }
    Ok(verdict(&left, Status::Repaired))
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
        let device = mounts::device_of(&self.device)?;
        let writes = self.yes || self.preen || self.asks();
        // As with e2fsck, only the root is repaired in use, since nothing else can do that.
        let mount = Mount::of(&device).filter(|it| it.is_at_rest() && (it.is_root() || !writes));
        let reading = mount.as_ref().map_or(Access::Read, |_| Access::Peek);
        if self.preen && !self.force {
            let first_page = Disk::with(&device, reading, |disk| Description::read(disk));
            if !first_page?.needs_check() {
                return Ok((Status::Clean, None));
            }
        }
        let (status, report) = match mount {
            Some(_) if writes => self.check_root(&device)?,
            None if writes => self.open(&device, Access::Write, |disk| {
                let (survey, report) = self.walk(disk)?;
                let status = match report.is_clean() || self.consents(&report) {
                    true => repair(disk, survey, &report)?,
                    false => Status::Damaged,
                };
                Ok((status, report))
            })?,
            _ => self.open(&device, reading, |disk| {
                let (_, report) = self.walk(disk)?;
                Ok((verdict(&report, Status::Clean), report))
            })?,
        };
        Ok((status, Some(report)))
    }

    /// The kernel goes on using what it has read, so the device is left alone if that can be, and
    /// otherwise must not be written through this mount again.
    fn check_root(&self, device: &Path) -> Result<(Status, Report)> {
        let (report, has_errors) = self.open(device, Access::Peek, |disk| {
            Ok((self.walk(disk)?.1, disk.load(state::ERRORS) != Ok(0)))
        })?;
        if report.is_clean() {
            if has_errors {
                self.open(device, Access::WriteMounted, |disk| {
                    disk.clear(state::ERRORS, size_of::<ErrorLog>() as u64)?;
                    Ok(disk.fence(Fence::Outside)?)
                })?;
            }
            return Ok((Status::Clean, report));
        }
        if !self.consents(&report) {
            return Ok((Status::Damaged, report));
        }
        let status = self.open(device, Access::WriteMounted, |disk| {
            let is_at_rest = Mount::of(device).is_some_and(|mount| mount.is_at_rest());
            anyhow::ensure!(is_at_rest, "it has been made writable meanwhile");
            let survey = pmfs_check::examine(disk, &mut |_, _| {});
            let repaired = survey
                .map_err(Into::into)
                .and_then(|it| repair(disk, it, &report));
            if let Err(error) = disk.make_read_only() {
                output::warn(format_args!("cannot make the device read-only: {error}"));
            }
            repaired.context("the repair is incomplete; reboot before anything is written")
        })?;
        match status {
            Status::Damaged => Ok((Status::DamagedAndReboot, report)),
            _ => Ok((Status::Reboot, report)),
        }
    }

    /// Runs `work` on the device, if it is ours, and keeps the undo file if it may be written.
    fn open<T>(
        &self,
        device: &Path,
        access: Access,
        work: impl FnOnce(&Disk) -> Result<T>,
    ) -> Result<T> {
        Disk::with(device, access, |disk| {
            signature::ensure_ours(disk)?;
            disk.step_over_dead_sectors();
            disk.be_frugal();
            if let Some(path) = self.undo_file.as_ref().filter(|_| access.writes()) {
                undo::record(disk, path)?;
            }
            let done = work(disk)?;
            undo::finish(disk).map(|()| done)
        })
    }

    /// Checks `disk`, and prints what it finds.
    fn walk<'a>(&self, disk: &'a Disk) -> Result<(Survey<'a, Disk>, Report)> {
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
        disk.fence(Fence::Outside)?;
        if !self.json {
            _ = list_findings(&report);
        }
        Ok((survey, report))
    }

    fn consents(&self, report: &Report) -> bool {
        // Somebody may have erased the signature on purpose, unless the state beside it went too.
        let has = |problem| report.findings.iter().any(|it| it.problem == problem);
        let is_wiped = has(Problem::Signature) && !has(Problem::State);
        let harmless = report.losses().next().is_none() && !is_wiped;
        self.yes || self.preen && harmless || self.asks() && ask()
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
            Status::Repaired | Status::Reboot => format!("{problems} repaired"),
            _ if self.yes || status.needs_reboot() => format!("{problems} found, NOT ALL REPAIRED"),
            _ => format!("{problems} found, NOT REPAIRED; 'fsck.pmfs_rs -y' repairs"),
        };
        let [used, pool] = [totals.used_pages, totals.pool_pages].map(|n| output::size(n * PAGE));
        let reboot = match status.needs_reboot() {
            true => "; REBOOT NOW: it stays read-only until then",
            false => "",
        };
        format!(
            "{verdict}; {} inodes, {used} of {pool} used{reboot}",
            totals.inodes
        )
    }

    fn to_json(&self, status: Status, report: Option<&Report>) -> Value {
        let findings = report.iter().flat_map(|report| &report.findings);
        let mut object = json!({
            "status": match status {
                Status::Clean => "clean",
                Status::Repaired | Status::Reboot => "repaired",
                Status::Damaged | Status::DamagedAndReboot => "damaged",
                Status::Failed | Status::Usage => "failed",
            },
            "exit_code": status as u8,
            "reboot": status.needs_reboot(),
            "checked": report.is_some(),
            "findings": Value::from_iter(findings.map(finding_json)),
            "touched": Value::from_iter(report.iter().flat_map(|it| it.touched()).map(file_json)),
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
