// SPDX-License-Identifier: GPL-2.0

//! Copies a tree into a new file system.

use std::ffi::{CStr, CString};
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt as _, MetadataExt as _};
use std::path::Path;

use anyhow::{Context as _, Result};
use indicatif::ProgressBar;
use pmfs_core::{Attrs, Error, Ino, Kind, NewInode, Time, XattrMode};
use rustc_hash::FxHashMap;
use rustix::fs::{self, IFlags, OFlags, SeekFrom};
use rustix::io::Errno;

use super::{allow_many_open_files, open_at, FLAGS, HERE};
use crate::offline::{self, Inode, Volume, BUFFER};
use crate::output::{self, shown, Escaped};

/// The kernel's limit on a value, and on a list of names.
const XATTR_MAX: usize = 64 << 10;

/// A directory to be copied.
pub struct Source {
    dir: File,
    name: String,
}

struct Level<'a> {
    from: File,
    to: Inode<'a>,
    /// What `to` is given once it is full, since each new name changes its times.
    attrs: Attrs,
    /// The names still to be copied, last first.
    names: Vec<CString>,
    name: CString,
}

struct Importer<'a> {
    levels: Vec<Level<'a>>,
    /// The copies of files that have several names, by device and inode number.
    linked: FxHashMap<(u64, u64), Ino>,
    /// The image itself, which may lie in the tree.
    image: (u64, u64),
    now: Time,
    buffer: Vec<u8>,
    progress: &'a ProgressBar,
}

fn identity(about: &Metadata) -> (u64, u64) {
    (about.dev(), about.ino())
}

/// Opens `name` for reading, without changing its access time where that is allowed.
fn open_quietly(dir: &File, name: &CStr) -> std::io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK;
    open_at(dir, name, flags | OFlags::NOATIME).or_else(|_| open_at(dir, name, flags))
}

fn names_in(dir: &File) -> Result<Vec<CString>> {
    let entries = fs::Dir::read_from(dir)?.map(|entry| Ok(entry?.file_name().to_owned()));
    let mut names = entries.collect::<Result<Vec<_>>>()?;
    names.retain(|name| !matches!(name.to_bytes(), b"." | b".."));
    names.sort_unstable_by(|a, b| b.cmp(a));
    Ok(names)
}

fn attrs_of(about: &Metadata, opened: Option<&File>, now: Time) -> Attrs {
    let flags = opened.and_then(|file| fs::ioctl_getflags(file).ok());
    let flags = flags.unwrap_or(IFlags::empty());
    let kept = FLAGS.into_iter().filter(|&(flag, _)| flags.contains(flag));
    let time = |secs, nanos: i64| Time {
        secs,
        nanos: nanos as u32,
    };
    Attrs {
        flags: kept.map(|(_, bit)| bit).sum(),
        uid: about.uid(),
        gid: about.gid(),
        atime: time(about.atime(), about.atime_nsec()),
        mtime: time(about.mtime(), about.mtime_nsec()),
        ..Attrs::new(about.mode() as u16 & 0o7777, now)
    }
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let name = shown(path);
        let dir = fs::open(
            path,
            OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
            fs::Mode::empty(),
        );
        let dir = dir.with_context(|| format!("cannot copy {name}"))?.into();
        Ok(Self { dir, name })
    }

    pub fn copy_into(self, volume: &Volume, progress: &ProgressBar) -> Result<()> {
        allow_many_open_files();
        // Reading attributes changes the directory, and the caller's paths depend on it.
        let started_in = open_at(fs::CWD, HERE, OFlags::PATH)?;
        let mut importer = Importer {
            levels: Vec::new(),
            linked: FxHashMap::default(),
            image: identity(&volume.media().metadata()?),
            now: offline::now(),
            buffer: vec![0; BUFFER],
            progress,
        };
        let result = importer.run(self.dir, Inode::root(volume)?);
        rustix::process::fchdir(started_in)?;
        result.with_context(|| {
            let current = importer.levels.last().and_then(|level| level.names.last());
            let names = importer.levels.iter().skip(1).map(|level| &level.name);
            let names = names.chain(current).map(|name| Escaped(name.to_bytes()));
            names.fold(self.name, |path, name| format!("{path}/{name}"))
        })
    }
}

impl<'a> Importer<'a> {
    fn run(&mut self, from: File, root: Inode<'a>) -> Result<()> {
        copy_xattrs(&from, HERE, &root, &mut self.buffer)?;
        self.levels.push(Level {
            attrs: attrs_of(&from.metadata()?, Some(&from), self.now),
            names: names_in(&from)?,
            name: HERE.into(),
            from,
            to: root,
        });
        while let Some(depth) = self.levels.len().checked_sub(1) {
            let Level {
                to, attrs, names, ..
            } = &self.levels[depth];
            if let Some(name) = names.last().cloned() {
                let below = self.copy(depth, name)?;
                self.levels[depth].names.pop();
                self.levels.extend(below);
            } else {
                to.volume.set_attrs(to, |stored| *stored = *attrs)?;
                self.levels.pop();
            }
        }
        Ok(())
    }

    /// Copies `name` in the directory at `depth`. If it is a directory, returns its level.
    fn copy(&mut self, depth: usize, name: CString) -> Result<Option<Level<'a>>> {
        let Level { from, to, .. } = &self.levels[depth];
        let (volume, about) = (to.volume, open_at(from, &*name, OFlags::PATH)?.metadata()?);
        let kind = Kind::from_mode(about.mode() as u16).ok_or(Error::Invalid)?;
        if kind == Kind::File && identity(&about) == self.image {
            output::warn(format_args!(
                "{}: left out, being the image itself",
                Escaped(name.to_bytes())
            ));
            return Ok(None);
        }
        if let Some(&ino) = self.linked.get(&identity(&about)) {
            let inode = to.adopt(volume.open(ino, None)?);
            volume.link(to, name.to_bytes(), &inode, self.now)?;
            return Ok(None);
        }

        let has_contents = matches!(kind, Kind::File | Kind::Directory);
        let opened = has_contents
            .then(|| open_quietly(from, &name))
            .transpose()?;
        let target = (kind == Kind::Symlink).then(|| fs::readlinkat(from, &*name, []));
        let target = target.transpose()?.unwrap_or_default();
        let attrs = attrs_of(&about, opened.as_ref(), self.now);
        let new = NewInode {
            kind,
            attrs,
            rdev: about.rdev() as u32,
            target: target.to_bytes(),
            xattrs: &[],
        };
        let inode = to.adopt(volume.create(to, name.to_bytes(), &new)?);
        copy_xattrs(from, &name, &inode, &mut self.buffer)?;
        if kind != Kind::Directory && about.nlink() > 1 {
            self.linked.insert(identity(&about), inode.ino());
        }
        match opened {
            Some(from) if kind == Kind::Directory => Ok(Some(Level {
                names: names_in(&from)?,
                from,
                to: inode,
                attrs,
                name,
            })),
            Some(file) => self.copy_data(&file, about.len(), &inode).map(|()| None),
            None => Ok(None),
        }
    }

    fn copy_data(&mut self, file: &File, size: u64, inode: &Inode) -> Result<()> {
        let mut pos = 0;
        while pos < size {
            pos = match fs::seek(file, SeekFrom::Data(pos)) {
                Err(Errno::NXIO) => break,
                found => found?,
            };
            let end = fs::seek(file, SeekFrom::Hole(pos))?.min(size);
            while pos < end {
                let chunk = &mut self.buffer[..BUFFER.min((end - pos) as usize)];
                file.read_exact_at(chunk, pos).context("cannot read it")?;
                let written = inode
                    .volume
                    .write(inode, pos, chunk.len(), &mut &*chunk, None)?;
                self.progress.inc(written as u64);
                pos += written as u64;
            }
        }
        if inode.stat().size != size {
            inode.volume.set_size(inode, size, |_| {})?;
        }
        Ok(())
    }
}

fn copy_xattrs(dir: &File, name: &CStr, inode: &Inode, buffer: &mut [u8]) -> Result<()> {
    // No call reads an attribute relative to a descriptor without opening the file.
    rustix::process::fchdir(dir)?;
    let (keys, value) = buffer[..2 * XATTR_MAX].split_at_mut(XATTR_MAX);
    let len = match fs::llistxattr(name, &mut *keys) {
        Err(Errno::NOTSUP) => 0,
        listed => listed?,
    };
    for key in keys[..len]
        .split(|&byte| byte == 0)
        .filter(|key| !key.is_empty())
    {
        let mut copy = || {
            let len = fs::lgetxattr(name, key, &mut *value)?;
            let value = Some(&value[..len]);
            anyhow::Ok(
                inode
                    .volume
                    .set_xattr(inode, key, value, XattrMode::Any, |_| {})?,
            )
        };
        copy().with_context(|| format!("the attribute {}", Escaped(key)))?;
    }
    Ok(())
}
