// SPDX-License-Identifier: GPL-2.0

//! Walks of the whole tree, by root.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{self, AtFlags, FileType, IFlags, Mode, OFlags, SeekFrom};
use rustix::io::{self, Errno, Result};

use super::{control, describe, names, Worker};
use crate::call::{Query, Target, CROWD, PAGE};
use crate::report::{Value, View};

const QUIETLY: OFlags = OFlags::NOATIME.union(OFlags::NOFOLLOW);

/// A digest of the pages that are not all zeros. It skips what `SEEK_DATA` calls a hole, so data
/// that a backup program would miss shows as a difference.
pub fn contents(fd: BorrowedFd<'_>) -> Result<Value> {
    const ZEROS: [u8; PAGE as usize] = [0; PAGE as usize];
    let (mut hasher, mut buffer, mut at) = (DefaultHasher::new(), vec![0; 1 << 15], 0);
    loop {
        at = match fs::seek(fd, SeekFrom::Data(at)) {
            Err(Errno::NXIO) => return Ok(Value::Bits(hasher.finish())),
            found => found? / PAGE * PAGE,
        };
        let len = io::pread(fd, &mut buffer[..], at)?;
        if len == 0 {
            return Err(Errno::NODATA);
        }
        for page in buffer[..len].chunks(ZEROS.len()) {
            if *page != ZEROS[..page.len()] {
                (at, page).hash(&mut hasher);
            }
            at += page.len() as u64;
        }
    }
}

impl Worker {
    pub(super) fn survey(&self, views: &mut Vec<View>) -> Result<()> {
        // The first path to each inode: hard links must join the same names on both sides.
        let mut first_paths = HashMap::new();
        let mut pending = vec![(String::from("/"), None, None)];
        while let Some((path, listed, parent)) = pending.pop() {
            // Before the file is opened, so that after a remount nothing is cached.
            let target = Target::Name(path.clone());
            let mut view = self.describe(target.clone());
            let ino = view.get("ino").number().map(|ino| ino as u64);
            view.add("d_ino is st_ino", listed.is_none() || listed == ino);
            view.add(
                "first path",
                first_paths.entry(ino).or_insert(path.clone()).clone(),
            );
            for name in self.list_xattrs(&target, 4096)?.1 {
                let value = self.get_xattr(&target, &name, 1 << 14);
                view.add(format!("xattr {name}"), value);
            }
            match view.kind() {
                Some(FileType::Symlink) => view.add("body", names::readlink(&path, 4096)),
                Some(kind @ (FileType::RegularFile | FileType::Directory)) => {
                    let file = fs::open(&path, QUIETLY, Mode::empty())?;
                    let fd = file.as_fd();
                    control::query(fd, Query::Flags, &mut view)?;
                    control::fsxattr(fd, &mut view)?;
                    if kind == FileType::RegularFile {
                        describe::layout(fd, &mut view);
                        view.add("contents", contents(fd));
                    } else {
                        let mut entries = names::entries(fd, 4096)?;
                        view.add("names", names::summary(&entries));
                        let listed = |name| entries.iter().find(|e| e.name == name).map(|e| e.ino);
                        let above = parent.is_none() || listed("..") == parent;
                        view.add("dots are right", listed(".") == ino && above);
                        entries.retain(|entry| !entry.is_dot() && !entry.name.starts_with(CROWD));
                        entries.sort_by(|a, b| b.name.cmp(&a.name));
                        let stem = path.trim_end_matches('/');
                        let below = entries
                            .iter()
                            .map(|e| (format!("{stem}/{}", e.name), Some(e.ino), ino));
                        pending.extend(below);
                    }
                }
                _ => {}
            }
            views.push(view);
        }
        Ok(())
    }
}

/// Empties a directory, whatever flags guard it and its files.
pub fn clear(directory: BorrowedFd<'_>) -> Result<()> {
    let unguard = |fd: BorrowedFd<'_>| match fs::ioctl_getflags(fd)? {
        flags if flags.intersects(IFlags::APPEND | IFlags::IMMUTABLE) => {
            fs::ioctl_setflags(fd, flags - IFlags::APPEND - IFlags::IMMUTABLE)
        }
        _ => Ok(()),
    };
    unguard(directory)?;
    for entry in names::entries(directory, 4096)?
        .iter()
        .filter(|entry| !entry.is_dot())
    {
        let open = || fs::openat(directory, &entry.name, QUIETLY, Mode::empty());
        let mut flags = AtFlags::empty();
        match entry.kind {
            FileType::Directory => {
                clear(open()?.as_fd())?;
                flags = AtFlags::REMOVEDIR;
            }
            FileType::RegularFile => unguard(open()?.as_fd())?,
            _ => {}
        }
        fs::unlinkat(directory, &entry.name, flags)?;
    }
    Ok(())
}
