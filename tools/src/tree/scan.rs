// SPDX-License-Identifier: GPL-2.0

//! Walks a directory of this machine: depth first, in the order of the names.

use std::ffi::{CStr, CString};
use std::fs::{File, Metadata};

use anyhow::Result;
use rustix::fs::{Dir, OFlags};

use super::host::{open_at, HERE};
use crate::output::Escaped;

struct Level {
    dir: File,
    /// The names still to come, last first.
    names: Vec<CString>,
    /// The last name that was handed out.
    current: Option<CString>,
}

pub struct Scan {
    levels: Vec<Level>,
}

impl Scan {
    /// Its first step is `top` itself, under the name `.`.
    pub fn new(top: &File) -> Result<Self> {
        let levels = vec![Level {
            dir: top.try_clone()?,
            names: vec![HERE.into()],
            current: None,
        }];
        Ok(Self { levels })
    }

    /// Goes on to the next name. A directory is walked only if it is given to [`Scan::enter`].
    pub fn next(&mut self) -> Result<Option<Metadata>> {
        while let Some(level) = self.levels.last_mut() {
            level.current = level.names.pop();
            match &level.current {
                Some(name) => {
                    return Ok(Some(open_at(&level.dir, name, OFlags::PATH)?.metadata()?))
                }
                None => self.levels.pop(),
            };
        }
        Ok(None)
    }

    pub fn enter(&mut self, dir: File) -> Result<()> {
        let entries = Dir::read_from(&dir)?.map(|entry| Ok(entry?.file_name().to_owned()));
        let mut names = entries.collect::<Result<Vec<_>>>()?;
        names.retain(|name| !matches!(name.to_bytes(), b"." | b".."));
        names.sort_unstable_by(|a, b| b.cmp(a));
        let current = None;
        self.levels.push(Level {
            dir,
            names,
            current,
        });
        Ok(())
    }

    /// How many directories the last step lies in: none for the top.
    pub fn depth(&self) -> usize {
        self.levels.len() - 1
    }

    /// The directory and the name of the last step.
    pub fn place(&self) -> (&File, &CStr) {
        let level = &self.levels[self.depth()];
        (&level.dir, level.current.as_deref().unwrap_or(HERE))
    }

    /// Opens the last step for reading, without changing its access time where that is allowed.
    pub fn open(&self) -> std::io::Result<File> {
        let ((dir, name), flags) = (self.place(), OFlags::RDONLY | OFlags::NONBLOCK);
        open_at(dir, name, flags | OFlags::NOATIME).or_else(|_| open_at(dir, name, flags))
    }

    /// The path of the last step for a message, given that of the top.
    pub fn path(&self, top: &str) -> String {
        let names = self.levels.iter().skip(1).flat_map(|level| &level.current);
        names.fold(top.into(), |path, name| {
            format!("{path}/{}", Escaped(name.to_bytes()))
        })
    }
}
