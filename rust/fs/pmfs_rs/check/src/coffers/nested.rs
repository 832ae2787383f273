// SPDX-License-Identifier: GPL-2.0

//! The check and the repair of the volume in one coffer.

use std::rc::Rc;

use pmfs_core::coffer::Boundary;
use pmfs_core::format::layout::SUPERBLOCK;
use pmfs_core::{Ino, Media, Offset, Result};

use super::vault::{Extents, Vault};
use super::{errors, Scope};
use crate::repair::{examine_within, unmark};
use crate::survey::Nest;
use crate::{Finding, Problem, Report, Survey};

/// What the outer walk knows of a coffer.
pub(crate) struct Coffer {
    /// Its directory, unless a repair has yet to make one.
    pub(crate) dir: Option<Ino>,
    pub(crate) vault: Ino,
    pub(crate) path: Vec<u8>,
    pub(crate) size: u64,
    /// The written pages of the vault.
    pub(crate) extents: Extents,
}

impl Coffer {
    fn vault<'a>(&'a self, device: &'a dyn Media) -> Vault<'a> {
        Vault {
            device,
            extents: &self.extents,
            size: self.size,
        }
    }

    fn survey<'a, 'v>(
        &self,
        vault: &'a Vault<'v>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Survey<'a, Vault<'v>>> {
        let nest = Nest::new(self.extents.needed(self.size));
        let mut survey = examine_within(vault, Some(Rc::new(nest)), progress)?;
        if let Some(dir) = self.dir {
            survey.check_owner(dir);
        }
        Ok(survey)
    }

    fn report(&self, survey: &Result<Survey<'_, Vault<'_>>>) -> Report {
        let Ok(survey) = survey else {
            return Report {
                findings: vec![Finding::new(Problem::CofferUnusable, SUPERBLOCK)],
                ..Report::default()
            };
        };
        let (mut report, root) = (survey.report(), survey.reader.superblock.root());
        let number = self.extents.at(0).map_or(0, |run| run.page.chunk());
        for finding in &mut report.findings {
            finding.ino = finding.ino.and_then(|ino| match ino == root {
                true => self.dir,
                false => Some(Boundary::shown_ino(number, ino)),
            });
        }
        report
    }

    /// Recovers and walks it. The paths start at its root.
    pub(super) fn examine(&self, device: &dyn Media, progress: &mut dyn FnMut(u64, u64)) -> Report {
        self.report(&self.survey(&self.vault(device), progress))
    }

    /// Adds what [`examine`](Self::examine) found to the report of the whole device.
    pub(super) fn add_to(&self, whole: &mut Report, nested: &Report) {
        whole.findings.extend(nested.findings.iter().map(|finding| {
            let path = match (finding.path.as_deref(), finding.ino) {
                (None, Some(_)) => None,
                (None | Some(b"/"), _) => Some(self.path.clone()),
                (Some(long @ [b'.', ..]), _) => Some([&self.path, long].join(&b'/')),
                (Some(path), _) => Some([&self.path, path].concat()),
            };
            Finding {
                path,
                coffer: Some(self.path.clone()),
                ..finding.clone()
            }
        }));
        // Users see neither the vault nor the nested root.
        let (sum, part) = (&mut whole.totals, nested.totals);
        if part.inodes > 0 {
            sum.inodes = sum.inodes + part.inodes - 2;
            sum.directories += part.directories - 1;
            sum.names = (sum.names + part.names).saturating_sub(self.dir.is_some().into());
            sum.orphans += part.orphans;
        }
    }

    /// Where on the device its record of errors lies, unless that is empty.
    pub(super) fn error_record(&self, device: &dyn Media) -> Option<Offset> {
        errors::record(device, self.extents.at(0)?.page.start())
    }

    /// The outer volume has been repaired.
    pub(super) fn repair(&self, device: &dyn Media, scope: Scope) -> Result {
        let mut needed = self.extents.needed(self.size).into_iter();
        // There was no room for the rest of that repair.
        if self.extents.at(0).is_some() && needed.any(|it| self.extents.whole(it).is_none()) {
            return Ok(());
        }
        let vault = self.vault(device);
        let survey = self.survey(&vault, &mut |_, _| {});
        let report = self.report(&survey);
        match (survey, self.dir) {
            _ if !report.is_clean() && !scope.takes_in(&report) => Ok(()),
            (Ok(survey), _) => survey.repair(),
            // A cut between the two leaves what the outer repair makes a coffer again.
            (Err(_), Some(dir)) => unmark(device, self.vault).and_then(|()| unmark(device, dir)),
            (Err(error), None) => Err(error),
        }
    }
}
