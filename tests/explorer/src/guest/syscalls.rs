// SPDX-License-Identifier: GPL-2.0

//! Actions as system calls.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::IoSlice;
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::FileExt as _;
use std::path::{Path, PathBuf};

use anyhow::{bail, Result};
use pmfs_core::{Cloning, Kind, Shift};
use rustix::fs::{self as sys, AtFlags, FallocateFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::fs::{XattrFlags, CWD};
use rustix::io::{pwritev2, ReadWriteFlags};

use crate::history::Call;
use crate::model::Model;
use crate::script::{Action, Control, Edit, Move};

const WRITE_ZEROES: u32 = 0x80;

/// A program at work below a mount point.
pub(super) struct Process {
    root: PathBuf,
    open: BTreeMap<String, OwnedFd>,
}

impl Process {
    pub(super) fn new(root: &Path) -> Result<Self> {
        rustix::process::umask(Mode::empty());
        Ok(Self {
            root: root.to_owned(),
            open: BTreeMap::new(),
        })
    }

    /// Whether one system call does `action` to `model`, in a way that the kernel can record.
    pub(super) fn can_make(action: &Action, model: &Model) -> bool {
        let opens = |path| {
            let kind = model.resolve(path).map(|id| model.node(id).kind);
            matches!(kind, Ok(Kind::File | Kind::Directory))
        };
        match action {
            Action::Make { kind, len, .. } => *kind == Kind::Symlink || *len == 0,
            Action::Edit(edit, ..) => !matches!(edit, Edit::Store | Edit::Fault),
            Action::Snapshot(..) | Action::Hint(..) => false,
            Action::Control(control) => *control == Control::Sync,
            Action::Open(path, _)
            | Action::Chmod(path)
            | Action::Xattr(path, ..)
            | Action::Fsync(path, _) => opens(path),
            _ => true,
        }
    }

    fn path(&self, path: &str) -> PathBuf {
        let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        match self.open.get(first) {
            Some(file) => format!("/proc/self/fd/{}{rest}", file.as_raw_fd()).into(),
            None => self.root.join(path),
        }
    }

    fn writable(&self, path: &str) -> Result<File> {
        Ok(File::options().write(true).open(self.path(path))?)
    }

    pub(super) fn make(&mut self, Call { action, tag, .. }: &Call) -> Result<()> {
        let mode = Mode::from_raw_mode(tag.attrs().permissions.into());
        match action {
            Action::Make { path, kind, len } => match kind {
                Kind::File if crate::script::is_descriptor(path) => {
                    let file = sys::open(&self.root, OFlags::TMPFILE | OFlags::RDWR, mode)?;
                    self.open.insert(path.clone(), file);
                }
                Kind::Directory => sys::mkdir(self.path(path), mode)?,
                Kind::Symlink => {
                    sys::symlink(OsStr::from_bytes(&tag.bytes(0, *len)), self.path(path))?;
                }
                _ => {
                    let file_type = FileType::from_raw_mode(kind.mode_bits().into());
                    let device = tag.rdev(*kind).into();
                    sys::mknodat(CWD, self.path(path), file_type, mode, device)?;
                }
            },
            Action::Link(from, to) => {
                let mut flags = AtFlags::empty();
                flags.set(AtFlags::SYMLINK_FOLLOW, self.open.contains_key(from));
                sys::linkat(CWD, self.path(from), CWD, self.path(to), flags)?;
            }
            Action::Remove(path) => match fs::symlink_metadata(self.path(path))?.is_dir() {
                true => fs::remove_dir(self.path(path))?,
                false => fs::remove_file(self.path(path))?,
            },
            Action::Rename(how, from, to) => {
                let flags = match how {
                    Move::Plain => RenameFlags::empty(),
                    Move::Exchange => RenameFlags::EXCHANGE,
                    Move::Whiteout => RenameFlags::WHITEOUT,
                };
                sys::renameat_with(CWD, self.path(from), CWD, self.path(to), flags)?;
            }
            Action::Open(path, name) => {
                let file = File::open(self.path(path))?;
                self.open.insert(name.clone(), file.into());
            }
            Action::Close(name) => drop(self.open.remove(name)),
            Action::Edit(Edit::Write, path, pos, len) => {
                let bytes = tag.bytes(*pos, *len as usize);
                self.writable(path)?.write_all_at(&bytes, *pos)?;
            }
            Action::Edit(Edit::Atomic, path, pos, len) => {
                const ATOMIC: ReadWriteFlags = ReadWriteFlags::from_bits_retain(0x40);
                let file = sys::open(
                    self.path(path),
                    OFlags::WRONLY | OFlags::DIRECT,
                    Mode::empty(),
                )?;
                pwritev2(
                    file,
                    &[IoSlice::new(&tag.bytes(*pos, *len as usize))],
                    *pos,
                    ATOMIC,
                )?;
            }
            Action::Edit(edit, path, pos, len) => {
                let (mut flags, keep_size) = match *edit {
                    Edit::Allocate { keep_size } => (FallocateFlags::empty(), keep_size),
                    Edit::Zero { keep_size } => (FallocateFlags::ZERO_RANGE, keep_size),
                    Edit::WriteZeros => (FallocateFlags::from_bits_retain(WRITE_ZEROES), false),
                    _ => (FallocateFlags::PUNCH_HOLE, true),
                };
                flags.set(FallocateFlags::KEEP_SIZE, keep_size);
                sys::fallocate(self.writable(path)?, flags, *pos, *len)?;
            }
            Action::Shift(how, path, pos, len) => {
                let flags = match how {
                    Shift::Collapse => FallocateFlags::COLLAPSE_RANGE,
                    Shift::Insert => FallocateFlags::INSERT_RANGE,
                };
                sys::fallocate(self.writable(path)?, flags, *pos, *len)?;
            }
            Action::Clone(how, (from, start), (to, pos), len) => {
                let (from, to) = (File::open(self.path(from))?, self.writable(to)?);
                match how {
                    Cloning::InOrder => {
                        _ = sys::copy_file_range(
                            from,
                            Some(&mut { *start }),
                            to,
                            Some(&mut { *pos }),
                            *len as usize,
                        )?
                    }
                    Cloning::Whole if (*start, *pos, *len) == (0, 0, from.metadata()?.len()) => {
                        sys::ioctl_ficlone(to, from)?
                    }
                    _ => bail!("{how:?} of a range is not recorded"),
                }
            }
            Action::Truncate(path, size) => self.writable(path)?.set_len(*size)?,
            Action::Chmod(path) => sys::chmod(self.path(path), mode)?,
            Action::Xattr(path, name, Some(len)) => {
                let value = tag.bytes(0, *len);
                sys::setxattr(self.path(path), name.as_str(), &value, XattrFlags::empty())?;
            }
            Action::Xattr(path, name, None) => sys::removexattr(self.path(path), name.as_str())?,
            Action::Fsync(path, false) => File::open(self.path(path))?.sync_all()?,
            Action::Fsync(path, true) => File::open(self.path(path))?.sync_data()?,
            Action::Control(Control::Sync) => sys::syncfs(File::open(&self.root)?)?,
            Action::Snapshot(..) => bail!("a snapshot is no system call"),
            Action::Hint(..) => bail!("a hint is not recorded"),
            Action::Control(control) => bail!("{control:?} is no system call"),
        }
        Ok(())
    }
}
