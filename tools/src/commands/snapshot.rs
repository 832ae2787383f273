// SPDX-License-Identifier: GPL-2.0

//! `pmfs snapshot`

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{anyhow, ensure, Context as _, Result};
use pmfs_core::SNAPSHOT_NAME;
use rustix::fs::{self, IFlags, Mode, OFlags, RenameFlags, CWD};
use rustix::io::Errno;
use walkdir::WalkDir;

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
    /// Pass the owners' hard limits. They cannot overwrite their files until they are within them again
    #[arg(long)]
    force: bool,
    /// Describe the result in JSON
    #[arg(long)]
    json: bool,
}

const PROTECTED: IFlags = IFlags::IMMUTABLE.union(IFlags::APPEND);
const ELSEWHERE: &str = "the copy must lie on the same mount as the tree";

/// Why the kernel has refused.
fn explain(error: Errno) -> anyhow::Error {
    anyhow!(match error {
        Errno::PERM => "a snapshot needs CAP_SYS_ADMIN",
        Errno::XDEV => "the copy must lie on the same mount as the tree, and neither can be in a coffer or hold one",
        Errno::NOTTY | Errno::NOSYS => "it is not on a kernel mount of pmfs_rs, or the loaded module is too old",
        Errno::BUSY => "I/O holds pages of a mapped file in the tree; try again",
        Errno::DQUOT => "the copy counts in full for its owners' quotas, and would take one past a limit; raise that, or see --force",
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

/// Lets each file below `dir` be removed.
fn unprotect(dir: &Path) -> std::io::Result<()> {
    for entry in WalkDir::new(dir) {
        let entry = entry?;
        if entry.file_type().is_dir() || entry.file_type().is_file() {
            let file = File::open(entry.path())?;
            let flags = fs::ioctl_getflags(&file)?;
            if flags.intersects(PROTECTED) {
                fs::ioctl_setflags(&file, flags - PROTECTED)?;
            }
        }
    }
    Ok(())
}

/// Removes the directory in which a copy has been made, with all that a failure has left there.
fn discard(home: &Path) {
    let remove = || std::fs::remove_dir_all(home);
    if let Err(error) = remove().or_else(|_| unprotect(home).and_then(|()| remove())) {
        output::warn(format_args!("{}: it is left behind: {error}", shown(home)));
    }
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
        ensure!(
            !fs::ioctl_getflags(&parent).is_ok_and(|flags| flags.contains(IFlags::APPEND)),
            "{}: its directory is append-only, so the one in which it is made could not be removed from there",
            about()
        );
        if !self.force {
            sys::heed_quotas()?;
        }
        let mut builder = tempfile::Builder::new();
        builder
            .prefix(".pmfs-snapshot-")
            .permissions(Permissions::from_mode(0o700));
        let home = builder.tempdir_in(&beside).with_context(about)?.keep();
        let made = self.make_in(&home, &tree, (&parent, name));
        discard(&home);
        made.and_then(|made| parent.sync_all().with_context(about).map(|()| made))
    }

    /// Has the kernel copy `tree` into `home`, and gives the copy its `name` in `parent`.
    fn make_in(
        &self,
        home: &Path,
        tree: &File,
        (parent, name): (&File, &OsStr),
    ) -> Result<(u64, Duration)> {
        let made = sys::snapshot(tree, &open_dir(home)?).map_err(explain);
        let made = made.with_context(|| shown(&self.dir))?;
        fs::renameat_with(
            CWD,
            home.join(SNAPSHOT_NAME),
            parent,
            name,
            RenameFlags::NOREPLACE,
        )
        .map_err(std::io::Error::from)
        .with_context(|| shown(&self.copy))?;
        Ok(made)
    }
}
