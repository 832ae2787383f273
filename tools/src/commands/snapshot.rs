// SPDX-License-Identifier: GPL-2.0

//! `pmfs snapshot`

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{anyhow, ensure, Context as _, Result};
use pmfs_core::SNAPSHOT_NAME;
use rustix::fs::{self, AtFlags, Dir, IFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use rustix::process::{fchdir, geteuid};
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

/// The private directory in which a copy is made. Others may rename things in its parent, so no path leads through that.
struct Home {
    dir: File,
    name: OsString,
}

impl Home {
    fn new(parent: &File) -> Result<Self> {
        let make = |path: &Path| {
            let name = path.file_name().unwrap_or_default();
            fs::mkdirat(parent, name, Mode::RWXU)?;
            Ok(name.to_owned())
        };
        let mut builder = tempfile::Builder::new();
        let (name, _) = builder
            .prefix(".pmfs-snapshot-")
            .make_in("/", make)?
            .keep()?;
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let dir = fs::openat(parent, &name, flags, Mode::empty()).map(File::from);
        let is_as_made = |dir: &File| {
            let is_private =
                |it: Metadata| it.uid() == geteuid().as_raw() && it.mode() & 0o077 == 0;
            // It has `.` and `..`.
            dir.metadata().is_ok_and(is_private)
                && Dir::read_from(dir).is_ok_and(|names| names.count() == 2)
        };
        let dir = dir.ok().filter(is_as_made).with_context(|| {
            _ = fs::unlinkat(parent, &name, AtFlags::REMOVEDIR);
            "no private directory can be had beside it: that lies in a coffer, or somebody has replaced it"
        })?;
        Ok(Self { dir, name })
    }

    /// Removes it, with all that a failure has left there. This changes the working directory.
    fn discard(&self, parent: &File) -> std::io::Result<()> {
        fchdir(&self.dir)?;
        let copy = Path::new(SNAPSHOT_NAME);
        if copy.try_exists()? {
            let remove = || std::fs::remove_dir_all(copy);
            remove().or_else(|_| unprotect(copy).and_then(|()| remove()))?;
        }
        Ok(fs::unlinkat(parent, &self.name, AtFlags::REMOVEDIR)?)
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
        let home = Home::new(&parent).with_context(about)?;
        let made = self.make_in(&home.dir, &tree, (&parent, name));
        if let Err(error) = home.discard(&parent) {
            let path = beside.join(home.name);
            output::warn(format_args!("{}: it is left behind: {error}", shown(&path)));
        }
        made.and_then(|made| parent.sync_all().with_context(about).map(|()| made))
    }

    /// Has the kernel copy `tree` into `home`, and gives the copy its `name` in `parent`.
    fn make_in(
        &self,
        home: &File,
        tree: &File,
        (parent, name): (&File, &OsStr),
    ) -> Result<(u64, Duration)> {
        let made = sys::snapshot(tree, home).map_err(explain);
        let made = made.with_context(|| shown(&self.dir))?;
        fs::renameat_with(home, SNAPSHOT_NAME, parent, name, RenameFlags::NOREPLACE)
            .map_err(std::io::Error::from)
            .with_context(|| shown(&self.copy))?;
        Ok(made)
    }
}
