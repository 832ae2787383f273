// SPDX-License-Identifier: GPL-2.0

//! Paths, and calls that take them.

use rustix::fs::{makedev, FileType, OFlags, RenameFlags};

use super::{Chooser, Recipe};
use crate::call::{Call, Octal, Target};

const DIRECTORY: Option<FileType> = Some(FileType::Directory);
const REGULAR: Option<FileType> = Some(FileType::RegularFile);

pub const RECIPES: &[Recipe] = &[
    (30, |c| Some(c.open_for_work())),
    (50, |c| Some(c.open())),
    (10, |c| Some(Call::Close(c.open_slot()?))),
    (6, |c| {
        let flags = c.flags(&[
            (30, OFlags::APPEND),
            (30, OFlags::DIRECT),
            (20, OFlags::NOATIME),
        ]);
        Some(Call::SetStatus(c.open_slot()?, flags))
    }),
    (8, |c| Some(Call::Chdir(c.old_path(DIRECTORY)))),
    (4, |c| {
        Some(Call::Umask(Octal(
            c.one_of(&[0, 0, 0, 0o002, 0o022, 0o077]),
        )))
    }),
    (22, |c| Some(Call::Mkdir(c.new_path(), c.mode()))),
    (8, |c| Some(c.mknod())),
    (12, |c| {
        Some(Call::Symlink {
            body: c.body(),
            path: c.new_path(),
        })
    }),
    (20, |c| Some(Call::Link(c.target(), c.new_path()))),
    (4, |c| {
        Some(Call::Link(Target::Fd(c.writable()?), c.new_path()))
    }),
    (35, |c| Some(Call::Unlink(c.old_path(None)))),
    (14, |c| Some(Call::Rmdir(c.old_path(DIRECTORY)))),
    (50, |c| {
        let flags = c.flags(&[
            (15, RenameFlags::NOREPLACE),
            (20, RenameFlags::EXCHANGE),
            (6, RenameFlags::WHITEOUT),
        ]);
        let to = if c.percent(50) {
            c.old_path(None)
        } else {
            c.new_path()
        };
        Some(Call::Rename(c.old_path(None), to, flags))
    }),
    (8, |c| {
        Some(Call::Readlink(
            c.old_path(Some(FileType::Symlink)),
            c.one_of(&[1, 70, 4096]),
        ))
    }),
    (14, |c| {
        Some(Call::List(
            c.old_path(DIRECTORY),
            c.one_of(&[16, 300, 4096, 32768]),
        ))
    }),
    (2, |c| {
        Some(Call::Crowd(
            c.old_path(DIRECTORY),
            c.one_of(&[0, 0, 5, 40, 200]),
        ))
    }),
    (8, |c| {
        Some(Call::SaveHandle(c.any_slot(), c.old_path(None)))
    }),
    (14, |c| {
        let flags = c.one_of(&[OFlags::RDONLY, OFlags::RDWR, OFlags::PATH]);
        Some(Call::OpenHandle {
            fd: c.any_slot(),
            handle: c.any_slot(),
            flags,
        })
    }),
];

impl Chooser<'_> {
    fn known(&mut self, kind: Option<FileType>) -> Option<String> {
        let suitable = self
            .world
            .files
            .iter()
            .filter(|file| kind.is_none_or(|kind| kind == *file.1));
        let paths: Vec<_> = suitable.map(|file| file.0).collect();
        self.random.choice(paths).cloned()
    }

    /// Relative where that is possible, and now and then roundabout or wrong.
    fn spell(&mut self, path: String) -> String {
        let relative = path
            .strip_prefix(&self.process.directory)
            .and_then(|p| p.strip_prefix('/'));
        let path = relative.filter(|_| self.percent(70)).unwrap_or(&path);
        match self.random.u32(..100) {
            0 => format!("{path}/"),
            1 => format!("{path}/."),
            2 => format!("{path}/.."),
            3 => format!("../{path}"),
            _ => path.into(),
        }
    }

    /// A path that probably exists, and probably is of this kind.
    pub(super) fn old_path(&mut self, kind: Option<FileType>) -> String {
        let kind = kind.filter(|_| self.percent(90));
        match self.known(kind).filter(|_| self.percent(94)) {
            Some(path) => self.spell(path),
            None if kind == DIRECTORY => "/".into(),
            None => self.new_path(),
        }
    }

    /// There are few names, so that they collide and the tree stays small.
    fn new_path(&mut self) -> String {
        let kind = self.weighted(&[(20, DIRECTORY), (1, Some(FileType::Symlink)), (1, None)]);
        let parent = self
            .known(kind)
            .filter(|path| path.matches('/').count() < 4 && self.percent(65));
        let name = match self.random.u32(..100) {
            0 => "n".repeat(256),
            1..=2 => "n".repeat(255),
            3..=10 => "a-name-that-is-longer-than-most-names-are".into(),
            11..=14 => "é ü".into(),
            _ => self
                .one_of(&["a", "b", "c", "d", "e", "f", "A", "file.txt"])
                .into(),
        };
        self.spell(format!("{}/{name}", parent.unwrap_or_default()))
    }

    fn body(&mut self) -> String {
        let path = self.old_path(None);
        // Slashes make a body longer and leave its meaning, across the sizes that an inode holds.
        let len = self.weighted(&[
            (12, 0),
            (1, 59),
            (1, 60),
            (2, 200),
            (1, 1000),
            (1, 4095),
            (1, 4096),
        ]);
        match len {
            0 => path,
            _ => format!("{path:/>len$}"),
        }
    }

    pub(super) fn mode(&mut self) -> Octal {
        let anything = self.random.u32(..0o1000);
        let permissions = self.weighted(&[
            (12, 0o777),
            (2, 0o775),
            (2, 0o755),
            (1, 0o766),
            (1, anything),
        ]);
        let special = self.weighted(&[(12, 0), (2, 0o1000), (3, 0o2000), (2, 0o4000), (2, 0o6000)]);
        Octal(permissions | special)
    }

    /// The only device that can be opened is the null device: no driver has the other numbers.
    fn mknod(&mut self) -> Call {
        let (kind, device) = self.one_of(&[
            (FileType::Fifo, 0),
            (FileType::Socket, 0),
            (FileType::RegularFile, 0),
            (FileType::CharacterDevice, makedev(1, 3)),
            (FileType::CharacterDevice, makedev(0, 0)),
            (FileType::BlockDevice, makedev(4095, 0xf_ffff)),
        ]);
        Call::Mknod(
            self.new_path(),
            Octal(kind.as_raw_mode() | self.mode().0),
            device,
        )
    }

    pub(super) fn open_for_work(&mut self) -> Call {
        let path = if self.percent(65) {
            self.old_path(REGULAR)
        } else {
            self.new_path()
        };
        Call::Open {
            fd: self.any_slot(),
            path,
            flags: OFlags::RDWR | OFlags::CREATE,
            mode: self.mode(),
        }
    }

    fn open(&mut self) -> Call {
        let access = self.one_of(&[OFlags::RDONLY, OFlags::WRONLY, OFlags::RDWR]);
        let (path, purpose) = match self.random.u32(..10) {
            0 => (self.old_path(DIRECTORY), OFlags::TMPFILE | access),
            1..=2 => (self.old_path(DIRECTORY), OFlags::RDONLY),
            3..=4 => (self.new_path(), OFlags::CREATE | access),
            _ => (self.old_path(None), access),
        };
        let options = self.flags(&[
            (10, OFlags::CREATE),
            (12, OFlags::EXCL),
            (15, OFlags::TRUNC),
            (15, OFlags::APPEND),
            (10, OFlags::DIRECT),
            (5, OFlags::SYNC),
            (5, OFlags::from_bits_retain(libc::O_DSYNC as u32)),
            (5, OFlags::NOATIME),
            (10, OFlags::NOFOLLOW),
            (3, OFlags::DIRECTORY),
            (4, OFlags::PATH),
        ]);
        Call::Open {
            fd: self.any_slot(),
            path,
            flags: purpose | options,
            mode: self.mode(),
        }
    }
}
