// SPDX-License-Identifier: GPL-2.0

//! `pmfs check`

use std::io::{self, IsTerminal as _, Write as _};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use pmfs_check::{Checkup, Finding, Problem, Report, Scope, Severity};
use pmfs_core::format::layout::PAGE;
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
For one that is in use, see 'pmfs scrub'.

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
    object["coffer"] = Value::Null;
    if let Some(path) = &finding.coffer {
        output::put_name(&mut object, "coffer", path);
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

/// What a walk found, and how much of that is in coffers that a check at boot leaves alone.
struct Found {
    report: Report,
    spared: usize,
}

impl Found {
    fn of(checkup: &Checkup<'_, Disk>, scope: Scope) -> Self {
        let report = checkup.report.clone();
        let spared = report.findings.len() - checkup.within(scope).count();
        Self { report, spared }
    }

    fn needs_repair(&self) -> bool {
        self.report.findings.len() > self.spared
    }
}

/// Puts right what `checkup` has found within `scope`, and checks the result.
fn repair(disk: &Disk, checkup: Checkup<'_, Disk>, scope: Scope) -> Result<Status> {
    let is_needed = checkup.within(scope).next().is_some();
    match checkup.repair(scope) {
        Err(Error::NoSpace) => output::warn(
            "there is no room for names in lost+found, for a coffer's chunks, or for the table of quotas; \
             delete something, or turn quotas off with 'pmfs tune -O ^quota', then check again",
        ),
        result => result?,
    }
    // The failure of one coffer's repair is passed over, unless it is the machine's.
    disk.fence(Fence::Outside)?;
    if !is_needed {
        return Ok(Status::Clean);
    }
    let left = Checkup::new(disk, &mut |_, _| {})?;
    if left
        .report
        .damage()
        .any(|it| it.problem == Problem::Unreadable)
    {
        output::warn("a sector stays bad; copy the files with 'pmfs extract --salvage', and replace the device");
    }
    // Any user can damage a coffer, and must not be able to stop the boot by that.
    let counted = if scope == Scope::All {
        scope
    } else {
        Scope::Outer
    };
    let is_sound = left.within(counted).next().is_none();
    Ok(if is_sound {
        Status::Repaired
    } else {
        Status::Damaged
    })
}

impl Check {
    /// Nobody need be listening: failing to print changes neither the repair nor the status.
    pub fn run(self) -> Result<Status> {
        let result = self.check();
        match &result {
            Ok((status, found)) if self.json => {
                _ = output::print_json(&self.to_json(*status, found.as_ref()));
            }
            Ok((status, found)) => {
                let summary = self.summary(*status, found.as_ref());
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
    fn check(&self) -> Result<(Status, Option<Found>)> {
        let device = mounts::device_of(&self.device)?;
        let writes = self.yes || self.preen || self.asks();
        // As with e2fsck, only the root is repaired in use, since nothing else can do that.
        let mount = Mount::of(&device).filter(|it| it.is_at_rest() && (it.is_root() || !writes));
        let reading = mount.as_ref().map_or(Access::Read, |_| Access::Peek);
        if self.preen && !self.force {
            let has_errors = Disk::with(&device, reading, |disk| {
                disk.be_frugal();
                Ok(Description::read(disk)?.needs_check()
                    || pmfs_check::has_errors_in_a_coffer(disk))
            });
            if !has_errors? {
                return Ok((Status::Clean, None));
            }
        }
        let scope = if self.preen {
            Scope::Harmless
        } else {
            Scope::All
        };
        let (status, found) = match mount {
            Some(_) if writes => self.check_root(&device)?,
            None if writes => self.open(&device, Access::Write, |disk| {
                let (checkup, found) = self.walk(disk, scope)?;
                let status = match !found.needs_repair() || self.consents(&found.report) {
                    true => repair(disk, checkup, scope)?,
                    false => Status::Damaged,
                };
                Ok((status, found))
            })?,
            _ => self.open(&device, reading, |disk| {
                let (_, found) = self.walk(disk, scope)?;
                match found.needs_repair() {
                    true => Ok((Status::Damaged, found)),
                    false => Ok((Status::Clean, found)),
                }
            })?,
        };
        Ok((status, Some(found)))
    }

    /// The kernel goes on using what it has read, so the device is left alone if that can be, and
    /// otherwise must not be written through this mount again.
    fn check_root(&self, device: &Path) -> Result<(Status, Found)> {
        // No coffer is worth a reboot that nobody has asked for.
        let scope = if self.preen { Scope::Outer } else { Scope::All };
        let (found, records) = self.open(device, Access::Peek, |disk| {
            let (checkup, found) = self.walk(disk, scope)?;
            Ok((found, checkup.idle_records()))
        })?;
        if !found.needs_repair() {
            if !records.is_empty() {
                self.open(device, Access::WriteMounted, |disk| {
                    Ok(pmfs_check::forget_errors(disk, &records)?)
                })?;
            }
            return Ok((Status::Clean, found));
        }
        if !self.consents(&found.report) {
            return Ok((Status::Damaged, found));
        }
        let status = self.open(device, Access::WriteMounted, |disk| {
            let is_at_rest = Mount::of(device).is_some_and(|mount| mount.is_at_rest());
            anyhow::ensure!(is_at_rest, "it has been made writable meanwhile");
            let repaired = Checkup::new(disk, &mut |_, _| {})
                .map_err(Into::into)
                .and_then(|it| repair(disk, it, scope));
            if let Err(error) = disk.make_read_only() {
                output::warn(format_args!("cannot make the device read-only: {error}"));
            }
            repaired.context("the repair is incomplete; reboot before anything is written")
        })?;
        match status {
            Status::Damaged => Ok((Status::DamagedAndReboot, found)),
            _ => Ok((Status::Reboot, found)),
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
    fn walk<'a>(&self, disk: &'a Disk, scope: Scope) -> Result<(Checkup<'a, Disk>, Found)> {
        let bar = output::progress_bar("Checking", true);
        let checkup = Checkup::new(disk, &mut |done, steps| {
            if done % PROGRESS_STEP == 0 {
                bar.set_length(steps.max(done));
                bar.set_position(done);
            }
        })?;
        let found = Found::of(&checkup, scope);
        drop(bar);
        // After a failure of the machine's, the findings would be of our own making.
        disk.fence(Fence::Outside)?;
        if !self.json {
            _ = list_findings(&found.report);
        }
        Ok((checkup, found))
    }

    fn consents(&self, report: &Report) -> bool {
        // Somebody may have erased the signature on purpose, unless the state beside it went too.
        let outer = || report.findings.iter().filter(|it| it.coffer.is_none());
        let has = |problem| outer().any(|it| it.problem == problem);
        let is_wiped = has(Problem::Signature) && !has(Problem::State);
        let harmless = report.losses().all(|it| it.coffer.is_some()) && !is_wiped;
        self.yes || self.preen && harmless || self.asks() && ask()
    }

    fn summary(&self, status: Status, found: Option<&Found>) -> String {
        let Some(Found {
            report: Report { findings, totals },
            spared,
        }) = found
        else {
            return "clean, no error is recorded; -f checks it anyway".into();
        };
        let problems = match findings.len() {
            1 => "1 problem".into(),
            count => format!("{count} problems"),
        };
        let verdict = match status {
            Status::Clean | Status::Repaired | Status::Reboot if *spared > 0 => format!(
                "{problems} found, {spared} in coffers NOT REPAIRED; 'fsck.pmfs_rs -y' repairs"
            ),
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

    fn to_json(&self, status: Status, found: Option<&Found>) -> Value {
        let report = found.map(|found| &found.report);
        let findings = report.iter().flat_map(|report| &report.findings);
        let mut object = json!({
            "status": match status {
                _ if found.is_some_and(|found| found.spared > 0) => "damaged",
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
