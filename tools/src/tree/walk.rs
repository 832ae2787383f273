// SPDX-License-Identifier: GPL-2.0

//! Walks a tree in a file system that may be damaged: depth first, in the order of the names.

use anyhow::{anyhow, bail, Result};
use pmfs_core::{Damage, Error, Ino, Kind};
use rustc_hash::FxHashSet;

use crate::offline::Found;
use crate::output::{self, Escaped};

/// Reports each failure as it happens, so that the work can go on.
#[derive(Default)]
pub struct Failures {
    count: u64,
    met_damage: bool,
}

impl Failures {
    /// The value of `result`, or nothing once its error has been reported for `path`.
    pub fn note<T>(
        &mut self,
        path: &[u8],
        result: Result<T, impl Into<anyhow::Error>>,
    ) -> Option<T> {
        let report = |error: anyhow::Error| {
            let path = Escaped(if path.is_empty() { b"." } else { path });
            output::warn(format_args!("{path}: {error:#}"));
            self.met_damage |= error.is::<Error>();
            self.count += 1;
        };
        result.map_err(Into::into).map_err(report).ok()
    }

    /// Fails if anything did.
    pub fn verdict(&self, done: &str) -> Result<()> {
        let advice = match self.met_damage {
            true => "; --salvage reads more of a damaged file system",
            false => "",
        };
        match self.count {
            0 => Ok(()),
            count => bail!("not everything could be {done} (failures: {count}){advice}"),
        }
    }
}

pub enum Step<'a> {
    /// What [`Walk::path`] names. A directory is walked only if it is given to [`Walk::enter`].
    Name(Found<'a>),
    /// A directory that has no more names. The last is the top.
    Leave(Found<'a>),
}

struct Level<'a> {
    dir: Found<'a>,
    names: std::vec::IntoIter<Vec<u8>>,
    /// The length of the directory's path.
    path_len: usize,
}

pub struct Walk<'a> {
    levels: Vec<Level<'a>>,
    path: Vec<u8>,
    /// On a damaged device a directory can have several names, or contain itself.
    directories: FxHashSet<Ino>,
}

/// Whether `name` is one step down from its directory, wherever it is used.
fn is_plain(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.iter().any(|byte| b"/\0".contains(byte))
}

impl<'a> Walk<'a> {
    pub fn new(top: Found<'a>, failures: &mut Failures) -> Self {
        let mut walk = Self {
            levels: Vec::new(),
            path: Vec::new(),
            directories: FxHashSet::from_iter([top.ino()]),
        };
        walk.enter(top, failures);
        walk
    }

    /// The path of the last step, from the top.
    pub fn path(&self) -> &[u8] {
        &self.path
    }

    /// The last part of that path.
    pub fn name(&self) -> &[u8] {
        self.path.rsplit(|&byte| byte == b'/').next().unwrap_or(&[])
    }

    /// Goes into the directory of the last step.
    pub fn enter(&mut self, dir: Found<'a>, failures: &mut Failures) {
        let (names, result) = dir.names();
        failures.note(&self.path, result);
        self.levels.push(Level {
            dir,
            names: names.into_iter(),
            path_len: self.path.len(),
        });
    }

    pub fn next(&mut self, failures: &mut Failures) -> Option<Step<'a>> {
        loop {
            let level = self.levels.last_mut()?;
            self.path.truncate(level.path_len);
            let Some(name) = level.names.next() else {
                return self.levels.pop().map(|level| Step::Leave(level.dir));
            };
            self.path.extend((level.path_len > 0).then_some(b'/'));
            self.path.extend(&name);
            let child = match is_plain(&name) {
                true => level.dir.child(&name),
                false => Err(Damage::Entry.at(level.dir.ino().offset())),
            };
            match failures.note(&self.path, child) {
                Some(dir)
                    if dir.kind() == Kind::Directory && !self.directories.insert(dir.ino()) =>
                {
                    let again = anyhow!("this directory has been met under another name");
                    failures.note(&self.path, Err::<(), _>(again));
                }
                Some(inode) => return Some(Step::Name(inode)),
                None => {}
            }
        }
    }
}
