// SPDX-License-Identifier: GPL-2.0

//! What a check has found, for people and for programs.

use std::io::{self, Write as _};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;

use pmfs_core::format::layout::PAGE;
use pmfs_core::scrub::Progress;
use pmfs_core::{Damage, Error, Ino, Offset};
use serde_json::{json, Value};

use crate::output::{self, shown, Escaped};

pub enum Problem {
    /// It is damaged, or cannot be read.
    Metadata(Error),
    /// These bytes of a file cannot be read. The first lie `at` that offset.
    Poison {
        bytes: Range<u64>,
        at: Offset,
    },
    ClosedCoffer,
    EndlessCoffer,
}

impl Problem {
    /// Its stable name, and where it lies if that is known.
    fn code(&self) -> (&'static str, Option<Offset>) {
        match *self {
            Self::Metadata(Error::Corrupt { at, .. }) => {
                ("damaged", Some(at).filter(|_| !self.is_imbalance()))
            }
            Self::Metadata(error) => ("unreadable", error.as_recorded().map(|(_, at)| at)),
            Self::Poison { at, .. } => ("poison", Some(at)),
            Self::ClosedCoffer | Self::EndlessCoffer => ("coffer", None),
        }
    }

    /// Whether only the sums over the whole volume show it.
    fn is_imbalance(&self) -> bool {
        matches!(
            self,
            Self::Metadata(Error::Corrupt {
                what: Damage::Allocation | Damage::LinkCount,
                at: Offset::NONE
            })
        )
    }

    fn describe(&self) -> String {
        match self {
            Self::Metadata(Error::Corrupt {
                what: Damage::LinkCount,
                ..
            }) if self.is_imbalance() => {
                "some link count is not that of the names; fsck finds which".into()
            }
            _ if self.is_imbalance() => {
                "some space belongs to no file, or to two; fsck finds which".into()
            }
            Self::Metadata(Error::Corrupt { what, at }) => {
                format!("damaged {} at offset {at:#x}", what.name())
            }
            Self::Metadata(Error::Io { at }) => format!("unreadable metadata at offset {at:#x}"),
            Self::Metadata(error) => error.to_string(),
            Self::Poison { bytes, .. } => format!(
                "poison in the {} bytes from byte {}",
                bytes.end - bytes.start,
                bytes.start
            ),
            Self::ClosedCoffer => "the coffer is too damaged to be checked".into(),
            Self::EndlessCoffer => "the coffer's files have far more pages than it does".into(),
        }
    }
}

pub struct Finding {
    /// In a coffer, its number within that.
    pub ino: Option<Ino>,
    /// From the root of the file system.
    pub path: Option<Vec<u8>>,
    /// The directory of the coffer that it lies in, and the path of that.
    coffer: Option<(Ino, Option<Vec<u8>>)>,
    problem: Problem,
}

impl Finding {
    /// Adds one, or extends the last if that is poison just before it.
    pub fn add_to(findings: &mut Vec<Self>, ino: Option<Ino>, problem: Problem) {
        let last = findings.last_mut().filter(|last| last.ino == ino);
        match (last.map(|last| &mut last.problem), &problem) {
            (Some(Problem::Poison { bytes, .. }), Problem::Poison { bytes: more, .. })
                if bytes.end == more.start =>
            {
                bytes.end = more.end;
            }
            _ => findings.push(Self {
                ino,
                path: None,
                coffer: None,
                problem,
            }),
        }
    }

    /// It, as seen from outside the coffer `dir` that has this `path`.
    pub fn within(self, dir: Ino, path: Option<&Vec<u8>>) -> Self {
        let join = |(outer, inner): (&Vec<u8>, Vec<u8>)| match inner == b"/" {
            true => outer.clone(),
            false => [&outer[..], &inner].concat(),
        };
        Self {
            path: path.zip(self.path).map(join),
            coffer: Some((dir, path.cloned())),
            ..self
        }
    }

    fn subject(&self) -> String {
        let coffer = self.coffer.as_ref().map(|(dir, path)| match path {
            Some(path) => format!("the coffer {}", Escaped(path)),
            None => format!("the coffer at inode {}", dir.0),
        });
        match (&self.path, self.ino, coffer) {
            (Some(path), ..) => Escaped(path).to_string(),
            (None, Some(Ino(ino)), None) => format!("inode {ino}, whose name was not found"),
            (None, Some(Ino(ino)), Some(coffer)) => {
                format!("inode {ino} in {coffer}, whose name was not found")
            }
            (None, None, coffer) => coffer.unwrap_or("the device".into()),
        }
    }

    fn to_json(&self) -> Value {
        let (code, at) = self.problem.code();
        let mut object = json!({
            "problem": code,
            "message": self.problem.describe(),
            "offset": at.map(|at| at.0),
            "inode": self.ino.map(|ino| ino.0),
            "path": null,
            "coffer": null,
        });
        if let Problem::Poison { bytes, .. } = &self.problem {
            (object["position"], object["length"]) =
                (bytes.start.into(), (bytes.end - bytes.start).into());
        }
        let coffer = self.coffer.as_ref().and_then(|(_, path)| path.as_ref());
        for (key, path) in [("path", self.path.as_ref()), ("coffer", coffer)] {
            path.inspect(|path| output::put_name(&mut object, key, path));
        }
        object
    }
}

#[derive(Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    pub inodes: u64,
    pub busy_inodes: u64,
    pub coffers: u64,
    pub data_bytes: u64,
    /// The totals of every volume have been compared.
    pub is_cross_checked: bool,
    pub is_unrecorded: bool,
}

impl Report {
    pub fn new() -> Self {
        Self {
            is_cross_checked: true,
            ..Self::default()
        }
    }

    /// Takes in a pass through one volume.
    pub fn count(&mut self, progress: &Progress) {
        self.inodes += progress.inodes;
        self.busy_inodes += progress.busy_inodes;
        self.data_bytes += progress.data_pages * PAGE;
        self.is_cross_checked &= progress.has_balanced != 0;
    }

    fn has(&self, is_wanted: impl Fn(&Problem) -> bool) -> bool {
        self.findings.iter().any(|it| is_wanted(&it.problem))
    }

    fn needs_fsck(&self) -> bool {
        self.has(|it| !matches!(it, Problem::Poison { .. }))
    }

    /// Whether `fsck -p` will look for all of the damage by itself.
    fn is_recorded(&self) -> bool {
        self.needs_fsck()
            && !self.is_unrecorded
            && !self.has(|it| matches!(it, Problem::ClosedCoffer | Problem::EndlessCoffer))
    }

    pub fn to_json(&self, point: &Path) -> Value {
        let mut object = json!({
            "findings": Vec::from_iter(self.findings.iter().map(Finding::to_json)),
            "needs_fsck": self.needs_fsck(),
            "recorded": self.is_recorded(),
            "inodes": self.inodes,
            "busy_inodes": self.busy_inodes,
            "coffers": self.coffers,
            "data_bytes": self.data_bytes,
            "totals_compared": self.is_cross_checked,
        });
        output::put_name(&mut object, "mount_point", point.as_os_str().as_bytes());
        object
    }

    pub fn print(&self, point: &Path) -> io::Result<()> {
        let mut out = output::stdout();
        for finding in &self.findings {
            writeln!(out, "{}: {}", finding.subject(), finding.problem.describe())?;
        }
        let verdict = match self.findings.len() {
            0 => "no damage".into(),
            1 => "1 finding".into(),
            count => format!("{count} findings"),
        };
        let (inodes, data) = (self.inodes, output::size(self.data_bytes));
        writeln!(
            out,
            "{}: {verdict} in {inodes} inodes and {data} of data",
            shown(point)
        )?;
        if self.has(|it| matches!(it, Problem::Poison { .. })) {
            writeln!(
                out,
                "To be rid of poison, restore the file, delete it, or punch out that range."
            )?;
        }
        if self.is_recorded() {
            writeln!(
                out,
                "The damage is recorded. To repair it, unmount and run 'fsck.pmfs_rs -y'."
            )?;
        } else if self.needs_fsck() {
            writeln!(out, "Not all damage could be recorded, so a boot may not check. Unmount and run 'fsck.pmfs_rs -y'.")?;
        } else if !self.is_cross_checked {
            writeln!(out, "Files changed meanwhile, so link counts and the total of used space were not compared.")?;
        }
        out.flush()
    }
}
