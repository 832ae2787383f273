// SPDX-License-Identifier: GPL-2.0

//! Has the kernel go through the mounted volume and then through each coffer's, and gathers what it meets.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;

use anyhow::{anyhow, Result};
use indicatif::ProgressBar;
use pmfs_core::format::layout::{CHUNK_PAGES, PAGE};
use pmfs_core::scrub::{Listing, Request, Sighting};
use pmfs_core::Ino;
use rustix::io::Errno;
use zerocopy::FromZeros as _;

use super::paths;
use super::report::{Finding, Problem, Report};
use crate::{output, sys};

/// A coffer's owner can forge maps that lead to the same pages without end. So its pass stops after this
/// many times the pages that it has, which leaves room for files that grow meanwhile.
const PATIENCE: u64 = 16;

fn explain(error: Errno) -> anyhow::Error {
    anyhow!(match error {
        Errno::PERM => "checking a mounted file system needs CAP_SYS_ADMIN",
        Errno::IO => "it has failed or been shut down; unmount it and run fsck.pmfs_rs",
        Errno::NOTTY => "the loaded module cannot check a mounted file system",
        error => return std::io::Error::from(error).into(),
    })
}

struct Pass<'a> {
    dir: &'a File,
    bar: ProgressBar,
    report: Report,
    /// The directory and the vault of each coffer that has been met.
    coffers: Vec<(Ino, Ino)>,
}

impl Pass<'_> {
    /// Checks the volume in `coffer`, or with none the mounted one. Its findings have no paths yet.
    fn volume(
        &mut self,
        coffer: Option<Ino>,
        findings: &mut Vec<Finding>,
    ) -> rustix::io::Result<()> {
        let mut request = Request::default();
        request.coffer = coffer.unwrap_or_default().0;
        let (start, mut known) = (self.bar.position(), HashSet::new());
        let mut most_pages = 0;
        while !request.cursor.has_ended() {
            sys::scrub(self.dir, &mut request)?;
            self.report.is_unrecorded |= request.is_unrecorded != 0;
            for sighting in request.sightings() {
                let (ino, problem) = match sighting {
                    Sighting::Coffer { dir, vault } => {
                        self.coffers.push((dir, vault));
                        continue;
                    }
                    // A damaged inode is met by each of its names too.
                    Sighting::Damage { ino, error }
                        if !known.insert((ino, error.as_recorded())) =>
                    {
                        continue
                    }
                    Sighting::Damage { ino, error } => (ino, Problem::Metadata(error)),
                    Sighting::Poison { ino, index, at } => {
                        let bytes = index.position()..index.position().saturating_add(PAGE);
                        (Some(ino), Problem::Poison { bytes, at })
                    }
                };
                Finding::add_to(findings, ino, problem);
            }
            let done = request.cursor.progress.pages;
            most_pages = request.pages.max(most_pages);
            if coffer.is_none() {
                self.bar.set_length(request.pages);
            } else if done > PATIENCE * (most_pages + CHUNK_PAGES) {
                Finding::add_to(findings, None, Problem::EndlessCoffer);
                break;
            }
            self.bar.set_position(start + done);
        }
        self.report.count(&request.cursor.progress);
        Ok(())
    }

    /// Returns the findings in the coffer `dir`, with their paths from there.
    fn coffer(&mut self, dir: Ino) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        match self.volume(Some(dir), &mut findings) {
            // It has been removed.
            Err(Errno::STALE) => return Ok(Vec::new()),
            // If it is the whole mount that has failed, this fails too.
            Err(Errno::UCLEAN | Errno::IO) => {
                sys::list_for_scrub(self.dir, &mut Listing::new_zeroed()).map_err(explain)?;
                Finding::add_to(&mut findings, None, Problem::ClosedCoffer);
                self.report.is_cross_checked = false;
            }
            outcome => outcome.map_err(explain)?,
        }
        self.report.coffers += 1;
        let paths = paths::find(
            self.dir,
            Some(dir),
            findings.iter().filter_map(|it| it.ino).collect(),
        );
        for finding in &mut findings {
            finding.path = finding.ino.and_then(|ino| paths.get(&ino)).cloned();
        }
        Ok(findings)
    }
}

/// Checks the mounted file system that holds `dir`.
pub fn run(dir: &File) -> Result<Report> {
    // What is checked is what batches have written. A mount that cannot sync fails below.
    _ = rustix::fs::syncfs(dir);
    let bar = output::progress_bar("Checking", true);
    let mut pass = Pass {
        dir,
        bar,
        report: Report::new(),
        coffers: Vec::new(),
    };
    let mut findings = Vec::new();
    pass.volume(None, &mut findings).map_err(explain)?;

    let (coffers, mut nested) = (std::mem::take(&mut pass.coffers), Vec::new());
    let mut wanted = BTreeSet::from_iter(findings.iter().filter_map(|it| it.ino));
    for (coffer, vault) in coffers {
        // To open it would be to use the damage, with all that follows from that for the mount.
        if wanted.contains(&coffer) || wanted.contains(&vault) {
            let of_vault = findings.iter_mut().filter(|it| it.ino == Some(vault));
            of_vault.for_each(|it| it.ino = Some(coffer));
            wanted.remove(&vault);
            wanted.insert(coffer);
            continue;
        }
        nested.extend(pass.coffer(coffer)?.into_iter().map(|it| (coffer, it)));
    }
    wanted.extend(nested.iter().map(|&(coffer, _)| coffer));
    let paths = paths::find(dir, None, wanted);
    for finding in &mut findings {
        finding.path = finding.ino.and_then(|ino| paths.get(&ino)).cloned();
    }
    let nested = nested
        .into_iter()
        .map(|(coffer, it)| it.within(coffer, paths.get(&coffer)));
    findings.extend(nested);
    Ok(Report {
        findings,
        ..pass.report
    })
}
