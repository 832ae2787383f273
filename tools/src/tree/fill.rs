// SPDX-License-Identifier: GPL-2.0

//! Makes the inodes of a new file system. What it writes depends on what the files hold, not on
//! how their source stores them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use anyhow::{Context as _, Result};
use indicatif::ProgressBar;
use pmfs_core::format::layout::PAGE;
use pmfs_core::{Attrs, Kind, NewInode, Time, XattrMode};

use crate::offline::{self, Inode, BUFFER};
use crate::output::{self, Escaped};

const ZEROS: [u8; PAGE as usize] = [0; PAGE as usize];

/// How the names start of the attributes that a mount can give back.
const NAMESPACES: [&[u8]; 4] = [b"user.", b"trusted.", b"security.", b"system.posix_acl_"];

/// The time of a build.
#[derive(Clone, Copy)]
pub struct Clock {
    now: Time,
    is_fixed: bool,
}

impl Clock {
    /// The time in `SOURCE_DATE_EPOCH`, or else the present.
    pub fn read() -> Result<Self> {
        let fixed = std::env::var_os("SOURCE_DATE_EPOCH").filter(|text| !text.is_empty());
        let fixed = fixed.map(|text| {
            let secs = text.to_str().and_then(|text| text.parse().ok());
            let secs = secs.filter(|&secs| secs >= 0).with_context(|| {
                let text = Escaped(text.as_encoded_bytes());
                format!("SOURCE_DATE_EPOCH is '{text}', not a number of seconds since 1970")
            });
            secs.map(|secs| Time { secs, nanos: 0 })
        });
        Ok(Self {
            is_fixed: fixed.is_some(),
            now: fixed.transpose()?.unwrap_or_else(offline::now),
        })
    }

    pub fn now(self) -> Time {
        self.now
    }

    pub fn is_fixed(self) -> bool {
        self.is_fixed
    }

    fn stamp(self, mut attrs: Attrs) -> Attrs {
        attrs.ctime = self.now;
        if self.is_fixed {
            attrs.mtime = attrs.mtime.min(self.now);
            // A build reads the tree, and so may change its access times for the next.
            attrs.atime = attrs.mtime;
        }
        attrs
    }
}

/// All of a file but its data.
#[derive(Default)]
pub struct Template {
    pub kind: Kind,
    pub attrs: Attrs,
    pub rdev: u32,
    pub target: Vec<u8>,
    pub xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
}

pub struct Filler<'a> {
    clock: Clock,
    buffer: Vec<u8>,
    progress: &'a ProgressBar,
    /// The names of the attributes that have been reported as left out.
    left_out: RefCell<BTreeSet<Vec<u8>>>,
}

/// Runs `change` on the names in `dir`, which keeps the times that it was given.
fn quietly<T>(dir: &Inode, change: impl FnOnce() -> pmfs_core::Result<T>) -> Result<T> {
    let attrs = dir.stat().attrs;
    let changed = change()?;
    dir.volume.set_attrs(dir, |stored| *stored = attrs)?;
    Ok(changed)
}

impl<'a> Filler<'a> {
    pub fn new(clock: Clock, progress: &'a ProgressBar) -> Self {
        Self {
            clock,
            buffer: vec![0; BUFFER],
            progress,
            left_out: RefCell::default(),
        }
    }

    pub fn now(&self) -> Time {
        self.clock.now
    }

    /// The attributes of `like`, but for those that only another system understands.
    fn xattrs<'t>(&self, dir: &Inode, like: &'t Template) -> Vec<(&'t [u8], &'t [u8])> {
        let all = like
            .xattrs
            .iter()
            .map(|(key, value)| (&key[..], &value[..]));
        let (kept, foreign): (Vec<_>, Vec<_>) =
            all.partition(|(key, _)| NAMESPACES.iter().any(|start| key.starts_with(start)));
        for (key, _) in foreign {
            if !dir.volume.media().is_scratch() && self.left_out.borrow_mut().insert(key.into()) {
                let key = Escaped(key);
                output::warn(format_args!(
                    "the attribute {key} is left out: pmfs_rs has no such namespace"
                ));
            }
        }
        kept
    }

    pub fn create<'v>(&self, dir: &Inode<'v>, name: &[u8], like: &Template) -> Result<Inode<'v>> {
        let xattrs = self.xattrs(dir, like);
        let new = NewInode {
            kind: like.kind,
            attrs: self.clock.stamp(like.attrs),
            rdev: like.rdev,
            target: &like.target,
            xattrs: &xattrs,
        };
        quietly(dir, || Ok(dir.adopt(dir.volume.create(dir, name, &new)?)))
    }

    /// Gives a directory that exists the attributes of `like`, and no others.
    pub fn redo(&self, dir: &Inode, like: &Template) -> Result<()> {
        let old: Vec<_> = dir
            .volume
            .with_xattrs(dir, |old| old.map(|(key, _)| key.to_vec()).collect())?;
        let new = self.xattrs(dir, like).into_iter();
        let new = new.map(|(key, value)| (key, Some(value)));
        for (key, value) in old.iter().map(|key| (&key[..], None)).chain(new) {
            let set = dir
                .volume
                .set_xattr(dir, key, value, XattrMode::Any, |_| {});
            set.with_context(|| format!("the attribute {}", Escaped(key)))?;
        }
        let attrs = self.clock.stamp(like.attrs);
        Ok(dir.volume.set_attrs(dir, |stored| *stored = attrs)?)
    }

    pub fn link(&self, dir: &Inode, name: &[u8], inode: &Inode) -> Result<()> {
        quietly(dir, || dir.volume.link(dir, name, inode, self.now()))
    }

    pub fn unlink(&self, dir: &Inode, name: &[u8], inode: &Inode) -> Result<()> {
        quietly(dir, || dir.volume.unlink(dir, name, inode, self.now()))
    }

    /// Copies `len` bytes to `pos` in a new file. Pages of zeros stay holes.
    pub fn write(
        &mut self,
        file: &Inode,
        mut pos: u64,
        len: u64,
        mut from: impl Read,
    ) -> Result<()> {
        let end = pos.checked_add(len).ok_or(pmfs_core::Error::FileTooLarge)?;
        while pos < end {
            // The buffer stands for an aligned part of the file.
            let start = (pos % BUFFER as u64) as usize;
            let (base, len) = (pos - start as u64, (end - pos).min((BUFFER - start) as u64));
            let stop = start + len as usize;
            from.read_exact(&mut self.buffer[start..stop])?;
            let next_page = |at: usize| (at + 1).next_multiple_of(ZEROS.len()).min(stop);
            let is_hole = |at: usize| self.buffer[at..next_page(at)] == ZEROS[..next_page(at) - at];
            let mut at = start;
            while at < stop {
                let first = at;
                while at < stop && !is_hole(at) {
                    at = next_page(at);
                }
                write_all(file, base + first as u64, &self.buffer[first..at])?;
                at = next_page(at);
            }
            self.progress.inc(len);
            pos += len;
        }
        Ok(())
    }

    /// Ends a file whose data has been written.
    pub fn finish(&self, file: &Inode, size: u64) -> Result<()> {
        if file.stat().size != size {
            file.volume.set_size(file, size, |_| {})?;
        }
        Ok(())
    }
}

fn write_all(file: &Inode, pos: u64, bytes: &[u8]) -> Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        let mut rest = &bytes[done..];
        done += (file.volume).write(file, pos + done as u64, rest.len(), &mut rest, None)?;
    }
    Ok(())
}
