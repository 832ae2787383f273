// SPDX-License-Identifier: GPL-2.0

//! Copies a tree out of a file system.
//!
//! Nothing that a device holds can lead outside the target: every name is a single step, every
//! file is made anew with a call that fails if its name is taken, and every directory is entered
//! by a descriptor that was opened without following a symlink.

use std::fs::{DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::Path;

use anyhow::{ensure, Context as _, Result};
use indicatif::ProgressBar;
use pmfs_core::{Attrs, Ino, Kind, Stat};
use rustc_hash::FxHashMap;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

use super::host::{allow_many_open_files, device_number, open_at, HERE};
use super::restore;
use super::walk::{Failures, Step, Walk};
use crate::offline::Found;
use crate::output::shown;

/// Opens `path`, which it makes if need be. The root of a new ext4 counts as empty.
fn open_target(path: &Path) -> Result<File> {
    match DirBuilder::new().create(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            DirBuilder::new().recursive(true).mode(0o777).create(path)?;
        }
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    for entry in path.read_dir()? {
        let is_empty = entry?.file_name() == "lost+found";
        ensure!(
            is_empty,
            "the directory is not empty, and nothing is ever overwritten"
        );
    }
    Ok(File::open(path)?)
}

/// Makes a directory that only this user can enter until it has been filled.
fn make_directory(dir: &File, name: &[u8]) -> Result<File> {
    match fs::mkdirat(dir, name, Mode::RWXU) {
        Err(rustix::io::Errno::EXIST) if name == b"lost+found" => {}
        result => result?,
    }
    Ok(open_at(dir, name, OFlags::RDONLY | OFlags::DIRECTORY)?)
}

/// A further name for each file that has more to come, from which those are linked. A path would
/// not do: it can be too long, or pass through a directory that is closed by then.
struct Links {
    name: String,
    dir: File,
    to_come: FxHashMap<Ino, u32>,
    /// Those of them that have flags or a project, with their first names.
    flagged: FxHashMap<Ino, (Attrs, Vec<u8>)>,
}

impl Links {
    fn new(target: &File) -> Result<Self> {
        let name = format!(
            ".pmfs-links-{:x}",
            u128::from_le_bytes(crate::parse::random()?)
        );
        Ok(Self {
            dir: make_directory(target, name.as_bytes())?,
            name,
            to_come: FxHashMap::default(),
            flagged: FxHashMap::default(),
        })
    }

    fn keep(&mut self, stat: &Stat, dir: &File, name: &[u8]) -> Result<()> {
        let ino = stat.ino;
        fs::linkat(dir, name, &self.dir, ino.0.to_string(), AtFlags::empty())?;
        self.to_come.insert(ino, stat.nlink - 1);
        if restore::has_flags(stat) {
            self.flagged.insert(ino, (stat.attrs, name.into()));
        }
        Ok(())
    }

    /// Gives `ino` another name, and returns whether that was its last.
    fn link(&mut self, ino: Ino, dir: &File, name: &[u8]) -> Result<bool> {
        let (kept, to_come) = (ino.0.to_string(), self.to_come.entry(ino).or_default());
        if *to_come > 1 {
            *to_come -= 1;
            fs::linkat(&self.dir, kept, dir, name, AtFlags::empty())?;
            return Ok(false);
        }
        fs::linkat(&self.dir, &kept, dir, name, AtFlags::empty())?;
        fs::unlinkat(&self.dir, kept, AtFlags::empty())?;
        self.flagged.remove(&ino);
        Ok(self.to_come.remove(&ino).is_some())
    }

    /// Also finishes the files that have a name outside the tree.
    fn remove(self, target: &File, failures: &mut Failures) -> Result<()> {
        for ino in self.to_come.keys() {
            let kept = ino.0.to_string();
            let open = |flagged| (open_at(&self.dir, kept.as_bytes(), OFlags::RDONLY), flagged);
            let flagged = self.flagged.get(ino).map(open);
            // First, since an immutable file loses no name.
            fs::unlinkat(&self.dir, &kept, AtFlags::empty())?;
            if let Some((file, (attrs, name))) = flagged {
                let set = file
                    .map_err(Into::into)
                    .and_then(|file| restore::set_flags(&file, attrs, name));
                failures.note(name, set);
            }
        }
        Ok(fs::unlinkat(target, self.name, AtFlags::REMOVEDIR)?)
    }
}

/// Makes `name` in `dir` a copy of `inode`, which is not a directory.
fn copy(inode: &Found, dir: &File, name: &[u8], progress: &ProgressBar) -> Result<()> {
    let mut copied = Ok(());
    match inode.kind() {
        Kind::File => {
            let file = open_at(dir, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
            copied = restore::data(inode, &file, progress);
        }
        Kind::Symlink => fs::symlinkat(inode.target()?, dir, name)?,
        kind => {
            let (kind, rdev) = (
                FileType::from_raw_mode(kind.mode_bits().into()),
                inode.stat().rdev,
            );
            fs::mknodat(
                dir,
                name,
                kind,
                Mode::RUSR | Mode::WUSR,
                device_number(rdev),
            )?;
        }
    }
    copied.and(restore::attributes(inode, dir, name))
}

fn copy_or_link(
    inode: &Found,
    (dir, name): (&File, &[u8]),
    links: &mut Links,
    progress: &ProgressBar,
) -> Result<()> {
    let (ino, names) = (inode.ino(), inode.stat().nlink);
    let is_complete = if links.to_come.contains_key(&ino) {
        links.link(ino, dir, name)?
    } else if names > 1 {
        copy(inode, dir, name, progress).and(links.keep(&inode.stat(), dir, name))?;
        false
    } else {
        copy(inode, dir, name, progress)?;
        true
    };
    match is_complete {
        true => restore::flags(inode, dir, name),
        false => Ok(()),
    }
}

fn finish(inode: &Found, dir: &File, name: &[u8]) -> Result<()> {
    restore::attributes(inode, dir, name).and(restore::flags(inode, dir, name))
}

/// Makes the directory `target` a copy of `top`, or puts `top` in it as `name` if that is a file.
pub fn export(top: Found, name: &[u8], target: &Path, progress: &ProgressBar) -> Result<()> {
    let target = open_target(target).with_context(|| shown(target))?;
    let mut failures = Failures::default();
    if top.kind() != Kind::Directory {
        let copied = copy(&top, &target, name, progress);
        failures.note(
            name,
            copied.and_then(|()| restore::flags(&top, &target, name)),
        );
        return failures.verdict("extracted");
    }

    allow_many_open_files();
    let (mut links, mut below) = (Links::new(&target)?, Vec::new());
    let mut walk = Walk::new(top, &mut failures);
    while let Some(step) = walk.next(&mut failures) {
        let (path, name) = (walk.path(), walk.name());
        match step {
            Step::Name(inode) if inode.kind() == Kind::Directory => {
                let made = make_directory(below.last().unwrap_or(&target), name);
                if let Some(made) = failures.note(path, made) {
                    below.push(made);
                    walk.enter(inode, &mut failures);
                }
            }
            Step::Name(inode) => {
                let place = (below.last().unwrap_or(&target), name);
                failures.note(path, copy_or_link(&inode, place, &mut links, progress));
            }
            Step::Leave(inode) if below.pop().is_some() => {
                failures.note(path, finish(&inode, below.last().unwrap_or(&target), name));
            }
            Step::Leave(top) => {
                let removed = links.remove(&target, &mut failures);
                failures.note(path, removed);
                failures.note(path, finish(&top, &target, HERE.to_bytes()));
                break;
            }
        }
    }
    failures.verdict("extracted")
}
