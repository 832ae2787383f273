// SPDX-License-Identifier: GPL-2.0

//! `pmfs snapshot`

use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{anyhow, ensure, Context as _, Result};
use pmfs_core::SNAPSHOT_NAME;
use rustix::fs::{self, Mode, OFlags, RenameFlags, CWD};
use rustix::io::Errno;

use crate::output::{self, shown};
use crate::sys;

/// Copy a tree as it is at one instant, while programs are using it
#[derive(clap::Args)]
#[command(after_help = "\
The copy shares its data with the tree until either is written. It keeps owners, modes, times,
hard links, attributes and projects, and it appears whole or not at all. All writers of the file
system wait while it is made, and readers go on. It needs root, and both paths on one mount.

Examples:
  pmfs snapshot /mnt/db /mnt/db.monday   Keep a database as a power cut would leave it now
  pmfs snapshot /mnt /mnt/snapshot       The whole file system, for a backup to read from")]
pub struct Snapshot {
    /// The top of the tree
    dir: PathBuf,
    /// The name of the copy, which must not exist
    copy: PathBuf,
    /// Describe the result in JSON
    #[arg(long)]
    json: bool,
}

const ELSEWHERE: &str = "the copy must lie on the same mount as the tree";

/// Why the kernel has refused.
fn explain(error: Errno) -> anyhow::Error {
    anyhow!(match error {
        Errno::PERM => "a snapshot needs CAP_SYS_ADMIN",
        Errno::XDEV => "the copy must lie on the same mount as the tree, and neither can be in a coffer or hold one",
        Errno::NOTTY | Errno::NOSYS => "it is not on a kernel mount of pmfs_rs, or the loaded module is too old",
        Errno::BUSY => "I/O holds pages of a mapped file in the tree; try again",
        Errno::OPNOTSUPP => "the upgrade of the file system is still under way; 'pmfs info' shows when it has ended",
        error => return std::io::Error::from(error).into(),
    })
}

fn open_dir(path: &Path) -> Result<File> {
    let opened = fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    Ok(opened
        .map_err(std::io::Error::from)
        .with_context(|| shown(path))?
        .into())
}

impl Snapshot {
    pub fn run(self) -> Result<()> {
        let (names, held) = self.make()?;
        if self.json {
            return Ok(output::print_json(
                &serde_json::json!({ "names": names, "held_seconds": held.as_secs_f64() }),
            )?);
        }
        let rows = [
            ("Names", names.to_string()),
            ("Writers waited", format!("{held:.1?}")),
        ];
        Ok(output::print_rows(&rows)?)
    }

    fn make(&self) -> Result<(u64, Duration)> {
        let (tree, about) = (open_dir(&self.dir)?, || shown(&self.copy));
        let name = self
            .copy
            .file_name()
            .filter(|_| self.copy.symlink_metadata().is_err());
        let name = name.with_context(|| format!("{}: it exists already", about()))?;
        let beside = Path::new(".").join(self.copy.parent().unwrap_or(Path::new("")));
        let parent = open_dir(&beside)?;
        ensure!(
            parent.metadata()?.dev() == tree.metadata()?.dev(),
            "{}: {ELSEWHERE}",
            about()
        );
        let mut builder = tempfile::Builder::new();
        builder
            .prefix(".pmfs-snapshot-")
            .permissions(Permissions::from_mode(0o700));
        let home = builder.tempdir_in(&beside).with_context(about)?;
        let made = sys::snapshot(&tree, &open_dir(home.path())?).map_err(explain);
        let made = made.with_context(|| shown(&self.dir))?;
        let moved = fs::renameat_with(
            CWD,
            home.path().join(SNAPSHOT_NAME),
            &parent,
            name,
            RenameFlags::NOREPLACE,
        );
        moved.map_err(std::io::Error::from).with_context(about)?;
        home.close().with_context(about)?;
        parent.sync_all().with_context(about)?;
        Ok(made)
    }
}
