// SPDX-License-Identifier: GPL-2.0

//! Copies a directory into a new file system.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs::{File, Metadata};
use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher};
use std::io::{ErrorKind, Seek as _};
use std::os::unix::fs::MetadataExt as _;

use anyhow::{ensure, Context as _, Result};
use pmfs_core::format::layout::PAGE;
use pmfs_core::{Attrs, Error, Ino, Kind, Time};
use rustc_hash::FxHashMap;
use rustix::fs::{self, IFlags, OFlags, SeekFrom};
use rustix::io::Errno;

use super::fill::{Filler, Template};
use super::host::{allow_many_open_files, identity, open_at, Identity, FLAGS, HERE};
use super::scan::Scan;
use crate::offline::Inode;
use crate::output::{self, Escaped};
use crate::sys::{self, Route};

/// The kernel's limit on a value, and on a list of names.
const XATTR_MAX: usize = 64 << 10;
const CHANGED: &str = "it changed during the copy";

struct Importer<'a> {
    filler: Filler<'a>,
    /// The copies of the directories that the scan is in.
    dirs: Vec<Inode<'a>>,
    /// The copies of files that have several names.
    linked: FxHashMap<Identity, Ino>,
    buffer: Vec<u8>,
}

/// Differs after any change to a file, or to the names in a directory.
fn stamp(about: &Metadata) -> u64 {
    let times = (
        about.mtime(),
        about.mtime_nsec(),
        about.ctime(),
        about.ctime_nsec(),
    );
    let state = (identity(about), about.mode(), about.len(), times);
    BuildHasherDefault::<DefaultHasher>::default().hash_one(state)
}

/// Calls `visit` for everything under `top` but the file `image`, and names the file in an error.
fn each(
    (top, name): (&File, &str),
    image: Option<Identity>,
    mut visit: impl FnMut(&mut Scan, &Metadata) -> Result<()>,
) -> Result<Option<String>> {
    let (mut scan, mut left_out) = (Scan::new(top)?, None);
    let mut run = || {
        while let Some(about) = scan.next()? {
            match about.is_file() && Some(identity(&about)) == image {
                true => left_out = Some(scan.path(name)),
                false => visit(&mut scan, &about)?,
            }
        }
        anyhow::Ok(())
    };
    run().with_context(|| scan.path(name))?;
    Ok(left_out)
}

/// Makes `root` a copy of the directory `top` as it was at one instant, or fails.
pub fn copy<'a>(
    top: (&File, &str),
    image: Option<Identity>,
    root: Inode<'a>,
    filler: Filler<'a>,
) -> Result<()> {
    allow_many_open_files();
    let is_rehearsal = root.volume.media().is_scratch();
    let mut importer = Importer {
        filler,
        dirs: vec![root],
        linked: FxHashMap::default(),
        buffer: vec![0; 2 * XATTR_MAX],
    };
    // Reading attributes changes the directory, and the caller's paths depend on it.
    let (started_in, mut stamps) = (open_at(fs::CWD, HERE, OFlags::PATH)?, Vec::new());
    let copied = each(top, image, |scan, about| {
        stamps.push(stamp(about));
        importer.copy(scan, about)
    });
    rustix::process::fchdir(started_in)?;
    if let Some(path) = copied?.filter(|_| !is_rehearsal) {
        output::warn(format_args!("{path}: left out, being the image itself"));
    }

    // Each file was as copied from before its turn until now, so all of them were so together.
    let mut stamps = stamps.into_iter();
    each(top, image, |scan, about| {
        ensure!(stamps.next() == Some(stamp(about)), CHANGED);
        match about.is_dir() {
            true => scan.enter(scan.open()?),
            false => Ok(()),
        }
    })?;
    ensure!(stamps.next().is_none(), "{}: {CHANGED}", top.1);
    Ok(())
}

fn attrs_of(about: &Metadata, opened: Option<&File>) -> Attrs {
    // Not every file system has flags and projects.
    let flags = opened.and_then(|file| fs::ioctl_getflags(file).ok());
    let flags = flags.unwrap_or(IFlags::empty());
    let kept = FLAGS.into_iter().filter(|&(flag, _)| flags.contains(flag));
    let time = |secs, nanos: i64| Time {
        secs,
        nanos: nanos as u32,
    };
    Attrs {
        permissions: about.mode() as u16 & 0o7777,
        flags: kept.map(|(_, bit)| bit).sum(),
        uid: about.uid(),
        gid: about.gid(),
        project: opened.and_then(|file| sys::project(file).ok()).unwrap_or(0),
        atime: time(about.atime(), about.atime_nsec()),
        mtime: time(about.mtime(), about.mtime_nsec()),
        ..Attrs::default()
    }
}

impl Importer<'_> {
    /// Copies the last step of `scan`.
    fn copy(&mut self, scan: &mut Scan, about: &Metadata) -> Result<()> {
        self.dirs.truncate(scan.depth().max(1));
        let ((from, name), to) = (scan.place(), &self.dirs[self.dirs.len() - 1]);
        if let Some(&ino) = self.linked.get(&identity(about)) {
            let inode = to.adopt(to.volume.open(ino, None)?);
            return self.filler.link(to, name.to_bytes(), &inode);
        }

        let kind = Kind::from_mode(about.mode() as u16).ok_or(Error::Invalid)?;
        let has_contents = matches!(kind, Kind::File | Kind::Directory);
        let opened = has_contents.then(|| scan.open()).transpose()?;
        let target = (kind == Kind::Symlink).then(|| fs::readlinkat(from, name, []));
        let mut attrs = attrs_of(about, opened.as_ref());
        if !has_contents {
            // The project of what cannot be opened cannot be read.
            attrs.project = to.stat().attrs.inherited_project().unwrap_or(0);
        }
        let template = Template {
            kind,
            attrs,
            rdev: about.rdev() as u32,
            target: target.transpose()?.unwrap_or_default().into_bytes(),
            xattrs: xattrs(from, name, &mut self.buffer)?,
        };
        if scan.depth() == 0 {
            self.filler.redo(to, &template)?;
            return scan.enter(scan.open()?);
        }
        let inode = self.filler.create(to, name.to_bytes(), &template)?;
        if kind != Kind::Directory && about.nlink() > 1 {
            self.linked.insert(identity(about), inode.ino());
        }
        match opened {
            Some(dir) if kind == Kind::Directory => {
                self.dirs.push(inode);
                scan.enter(dir)
            }
            Some(file) => self.copy_data(&file, about.len(), &inode),
            None => Ok(()),
        }
    }

    fn copy_data(&mut self, mut file: &File, size: u64, inode: &Inode) -> Result<()> {
        let mut pos = 0;
        while pos < size {
            let data = match fs::seek(file, SeekFrom::Data(pos)) {
                Err(Errno::NXIO) => break,
                found => found?,
            };
            let hole = fs::seek(file, SeekFrom::Hole(data))?.max(data + 1);
            let [start, end] =
                [data - data % PAGE, hole.next_multiple_of(PAGE)].map(|at| at.min(size));
            file.seek(std::io::SeekFrom::Start(start))?;
            let written = self.filler.write(inode, start, end - start, file);
            let cause = written.as_ref().err().and_then(|it| it.downcast_ref());
            let is_short = cause.map(std::io::Error::kind) == Some(ErrorKind::UnexpectedEof);
            ensure!(!is_short, CHANGED);
            written?;
            pos = end;
        }
        self.filler.finish(inode, size)
    }
}

/// fakeroot shows only the attributes that were set under it, and cannot set an ACL. So the real
/// ones are read too, and the faked ones override them.
fn xattrs(dir: &File, name: &CStr, buffer: &mut [u8]) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
    // No call reads an attribute relative to a descriptor without opening the file.
    rustix::process::fchdir(dir)?;
    let (keys, value) = buffer.split_at_mut(XATTR_MAX);
    let mut xattrs = BTreeMap::new();
    for route in [Route::Kernel, Route::Library] {
        let listed = match sys::xattr_names(route, name, keys) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOTSUP) => &[],
            listed => listed?,
        };
        for key in listed.split_inclusive(|&byte| byte == 0) {
            let key = CStr::from_bytes_with_nul(key)?;
            let read = sys::xattr(route, name, key, value);
            let read =
                read.with_context(|| format!("the attribute {}", Escaped(key.to_bytes())))?;
            xattrs.insert(key.to_bytes().into(), read.into());
        }
    }
    Ok(xattrs)
}
