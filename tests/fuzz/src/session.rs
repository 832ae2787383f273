// SPDX-License-Identifier: GPL-2.0

//! A mount of an [`Image`], used as the VFS would use it.

use std::collections::BTreeMap;

use fastrand::Rng;
use pmfs_core::format::layout::PAGE;
use pmfs_core::host::Host;
use pmfs_core::{
    Attrs, CloneRange, Cloning, Config, Error, Handle, Kind, Media, NewInode, PageIndex,
    Platform as _, Rename, RenameMode, Result, Shift, Time, Volume, XattrMode, MAX_TARGET,
};

use crate::image::Image;

/// The time of everything, so that a seed always gives the same image.
pub const NOW: Time = Time { secs: 1, nanos: 2 };
/// The most extents of a file that a walk looks at. A damaged map can show any number.
pub(crate) const MOST_EXTENTS: usize = 24;

/// An open inode of a [`Session`].
pub type Fd = usize;
/// The root directory, which is always open.
pub const ROOT: Fd = 0;

/// A name that a walk met.
pub struct Name {
    pub(crate) dir: Fd,
    pub(crate) name: Vec<u8>,
    pub(crate) inode: Fd,
}

/// What a user can see of an inode, but for what its names decide.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contents {
    /// Its type.
    pub kind: Kind,
    /// Its attributes.
    pub attrs: Attrs,
    /// A checksum of its size, data or target, and extended attributes.
    pub digest: u32,
}

/// Every path, with what it names.
pub type Tree = BTreeMap<Vec<u8>, Contents>;

/// A mount that goes on past errors, and remembers the first that speaks of damage.
pub struct Session<'a, M: Media = Image> {
    /// The file system.
    pub fs: Volume<&'a M, Host>,
    /// The first error that a sound device would not have given.
    pub damage: Option<Error>,
    handles: Vec<Handle<Host>>,
}

impl<M: Media> Drop for Session<'_, M> {
    /// Like a power cut: nothing more is written.
    fn drop(&mut self) {
        self.fs.shut_down();
        self.close_all();
    }
}

impl<'a> Session<'a> {
    /// Mounts `image` with the shortest queue.
    pub fn mount(image: &'a Image, read_only: bool) -> Result<Self> {
        let config = Config {
            read_only,
            queue_len: Config::MIN_QUEUE_LEN,
            ..Config::default()
        };
        let platform = Host {
            cpus: 1,
            ..Host::default()
        };
        Self::of(Volume::mount(image, platform, config)?)
    }
}

impl<'a, M: Media> Session<'a, M> {
    /// Takes over a mount.
    pub fn of(fs: Volume<&'a M, Host>) -> Result<Self> {
        let (handles, damage) = (vec![fs.root()?], None);
        Ok(Self {
            fs,
            damage,
            handles,
        })
    }

    /// Runs the persister until it has finished the upgrade from version 1, or has met damage.
    pub fn upgrade(&mut self) {
        let mut outcome = Ok(());
        while self.fs.is_upgrading() && outcome.is_ok() && self.fs.check_changeable().is_ok() {
            self.fs.work(false, |error| outcome = Err(error));
        }
        self.note(outcome);
    }

    /// Makes the file system `pages` pages larger.
    pub fn grow(&mut self, pages: u64) {
        self.note(self.fs.grow(self.fs.superblock().pages.get() + pages));
    }

    /// Unmounts, and returns the first sign of damage.
    pub fn unmount(mut self) -> Result {
        self.close_all();
        self.note(self.fs.set_read_only(true));
        self.fs.failure().or(self.damage).map_or(Ok(()), Err)
    }

    fn close_all(&mut self) {
        self.handles.drain(..).for_each(|fd| self.fs.release(&fd));
    }

    /// The handle of `fd`.
    pub fn handle(&self, fd: Fd) -> &Handle<Host> {
        &self.handles[fd]
    }

    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        match result {
            Err(Error::NoMemory) => panic!("an allocation is out of all proportion"),
            Err(
                error @ (Error::Corrupt { .. }
                | Error::Io { .. }
                | Error::BadData { .. }
                | Error::ShutDown),
            ) => {
                self.damage.get_or_insert(error);
                None
            }
            result => result.ok(),
        }
    }

    fn keep(&mut self, handle: Result<Handle<Host>>) -> Option<Fd> {
        let handle = self.note(handle)?;
        self.handles.push(handle);
        Some(self.handles.len() - 1)
    }

    /// Opens `path`, whose parts are divided by single slashes.
    pub fn open(&mut self, path: &str) -> Option<Fd> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(ROOT, |dir, name| {
            self.keep(self.fs.lookup(&self.handles[dir], name.as_bytes()))
        })
    }

    /// Like [`open`](Self::open), with the reason for a failure.
    pub fn try_open(&mut self, path: &str) -> Result<Fd> {
        path.split('/')
            .filter(|name| !name.is_empty())
            .try_fold(ROOT, |dir, name| {
                let exists = self.fs.peek_exists(&self.handles[dir], name.as_bytes());
                let found = self.fs.lookup(&self.handles[dir], name.as_bytes());
                let is_absent = matches!(found, Err(Error::NotFound));
                assert!(exists != Some(false) || is_absent, "a peek misses {path}");
                self.handles.push(found?);
                Ok(self.handles.len() - 1)
            })
    }

    /// Makes `name` in `dir`. `target` is for a symlink.
    pub fn create(&mut self, dir: Fd, name: &[u8], kind: Kind, target: &[u8]) -> Option<Fd> {
        let new = NewInode {
            kind,
            attrs: Attrs::new(if kind == Kind::Symlink { 0o777 } else { 0o755 }, NOW),
            target,
            ..NewInode::default()
        };
        self.keep(self.fs.create(&self.handles[dir], name, &new))
    }

    /// Writes `bytes` at `pos`.
    pub fn write(&mut self, file: Fd, pos: u64, mut bytes: &[u8]) -> Option<usize> {
        self.note(
            self.fs
                .write(&self.handles[file], pos, bytes.len(), &mut bytes, Some(NOW)),
        )
    }

    /// Sets or removes an extended attribute.
    pub fn set_xattr(&mut self, inode: Fd, name: &[u8], value: Option<&[u8]>) -> Option<()> {
        self.note(
            self.fs
                .set_xattr(&self.handles[inode], name, value, XattrMode::Any, |_| {}),
        )
    }

    /// Changes the attributes of `inode`.
    pub fn set_attrs(&mut self, inode: Fd, edit: impl Fn(&mut Attrs)) -> Option<()> {
        self.note(self.fs.set_attrs(&self.handles[inode], edit))
    }

    /// Gives `inode` another name.
    pub fn link(&mut self, dir: Fd, name: &[u8], inode: Fd) -> Option<()> {
        self.note(
            self.fs
                .link(&self.handles[dir], name, &self.handles[inode], NOW),
        )
    }

    /// Removes `name`, which names `inode`.
    pub fn unlink(&mut self, dir: Fd, name: &[u8], inode: Fd) -> Option<()> {
        self.note(
            self.fs
                .unlink(&self.handles[dir], name, &self.handles[inode], NOW),
        )
    }

    /// Moves `inode` to a name that is free.
    pub fn rename(&mut self, from: (Fd, &[u8]), inode: Fd, to: (Fd, &[u8])) -> Option<()> {
        self.note(self.fs.rename(&Rename {
            from_dir: &self.handles[from.0],
            from_name: from.1,
            inode: &self.handles[inode],
            to_dir: &self.handles[to.0],
            to_name: to.1,
            replaced: None,
            mode: RenameMode::Plain,
            now: NOW,
        }))
    }

    /// Opens every name, parents first. Like the VFS, it enters a directory by one name only.
    pub fn walk(&mut self) -> Vec<Name> {
        let (mut found, mut to_list) = (Vec::new(), vec![ROOT]);
        let mut directories = vec![self.handles[ROOT].ino()];
        while let Some(dir) = to_list.pop() {
            let mut names = Vec::new();
            self.note(self.fs.read_dir(&self.handles[dir], 0, |entry| {
                names.push(entry.name.to_vec());
                true
            }));
            for name in names {
                let peeked = self.fs.peek(&self.handles[dir], &name);
                let looked_up = self.fs.lookup(&self.handles[dir], &name);
                if let pmfs_core::Peek::Found(stat) = peeked {
                    let right = looked_up.as_ref().map(|handle| self.fs.stat(handle));
                    assert_eq!(Ok(stat), right, "a peek and a lookup differ");
                }
                // A name that is listed must open.
                self.damage = self.damage.or(looked_up.as_ref().err().copied());
                let Some(inode) = self.keep(looked_up) else {
                    continue;
                };
                if self.handles[inode].kind() == Kind::Directory {
                    if directories.contains(&self.handles[inode].ino()) {
                        continue;
                    }
                    directories.push(self.handles[inode].ino());
                    to_list.push(inode);
                }
                found.push(Name { dir, name, inode });
            }
        }
        found
    }

    /// Reads `inode`: of each page of a file, the first `depth` bytes.
    pub(crate) fn contents(&mut self, inode: Fd, depth: usize) -> Contents {
        let stat = self.fs.stat(&self.handles[inode]);
        let (mut digest, mut buffer) = (0, [0; MAX_TARGET + 1]);
        let mut add = |bytes: &[u8]| digest = Host::crc32c(!digest, bytes);
        if stat.kind == Kind::Symlink {
            let len = self.note(self.fs.read_link(&self.handles[inode], &mut buffer));
            add(&buffer[..len.unwrap_or(0)]);
        } else if stat.kind == Kind::File {
            add(&stat.size.to_le_bytes());
            let (mut page, end) = (0, stat.size.div_ceil(PAGE));
            for _ in 0..MOST_EXTENTS {
                let extent = (page < end).then(|| {
                    self.fs
                        .extent(&self.handles[inode], PageIndex(page), end - page)
                });
                let Some(extent) = extent.and_then(|extent| self.note(extent)) else {
                    break;
                };
                for pos in (page..page + extent.pages).take_while(|_| extent.at.is_some()) {
                    let into = &mut &mut buffer[..depth];
                    let len =
                        self.note(self.fs.read(&self.handles[inode], pos * PAGE, depth, into));
                    add(&pos.to_le_bytes());
                    add(&buffer[..len.unwrap_or(0)]);
                }
                page += extent.pages;
            }
        }
        self.note(
            self.fs
                .with_xattrs(&self.handles[inode], |xattrs| add(xattrs.0)),
        );
        Contents {
            kind: stat.kind,
            attrs: stat.attrs,
            digest,
        }
    }

    /// Reads a little of everything that `names` name.
    pub fn skim(&mut self, names: &[Name]) {
        names
            .iter()
            .for_each(|name| _ = self.contents(name.inode, 8));
    }

    /// Reads everything.
    pub fn tree(&mut self) -> Tree {
        let mut paths = BTreeMap::from([(ROOT, Vec::new())]);
        let mut tree = Tree::new();
        for Name { dir, name, inode } in self.walk() {
            let path = [&paths[&dir][..], b"/", &name].concat();
            tree.insert(path.clone(), self.contents(inode, PAGE as usize));
            paths.insert(inode, path);
        }
        tree
    }

    /// Makes `len` bytes of one file those of another.
    pub fn clone_range(
        &mut self,
        from: (Fd, u64),
        to: (Fd, u64),
        len: u64,
        how: Cloning,
    ) -> Option<()> {
        let [from, to] = [from, to].map(|(file, pos)| (&self.handles[file], pos));
        let outcome = self
            .fs
            .clone_range(&CloneRange { from, to, len }, how, Some(NOW));
        self.note(outcome).map(drop)
    }

    /// Makes a few changes of every kind to what `names` name.
    pub fn exercise(&mut self, names: &mut [Name], rng: &mut Rng) {
        for round in 0..6 {
            let fresh = format!("new{round}-{}", rng.u16(..)).into_bytes();
            let Some(name) = rng.choice(names.iter_mut()) else {
                _ = self.create(ROOT, &fresh, Kind::File, b"");
                continue;
            };
            let (inode, handle) = (name.inode, &self.handles[name.inode]);
            let bits = *rng.choice(&[13, 15, 23, 42]).unwrap_or(&0);
            let (pos, len) = (rng.u64(..1 << bits), rng.u64(1..3 * PAGE));
            if len % 4 == 0 && !self.fs.superblock().is_nested() {
                let hint = (len as u16 / 4 % 32) << Attrs::EXTENT_HINT.trailing_zeros();
                _ = self.fs.set_attrs(handle, |attrs| attrs.flags |= hint);
            }
            match (handle.kind(), rng.u8(..15)) {
                (_, 0) => _ = self.set_xattr(inode, b"user.a", rng.bool().then_some(&fresh)),
                (_, 1) => {
                    if self
                        .rename((name.dir, &name.name), inode, (ROOT, &fresh))
                        .is_some()
                    {
                        (name.dir, name.name) = (ROOT, fresh);
                    }
                }
                (_, 2) => _ = self.note(self.fs.fsync(handle, false)),
                (Kind::Directory, choice) => {
                    let kind = [Kind::File, Kind::Directory][usize::from(choice % 2)];
                    let made = self.create(inode, &fresh, kind, b"");
                    made.filter(|_| kind == Kind::File)
                        .map(|file| self.write(file, pos, &fresh));
                }
                (Kind::File, 3 | 4) => _ = self.write(inode, pos, &fresh),
                (Kind::File, 5) => {
                    _ = self.note(self.fs.set_size(handle, pos & !(len % 2 * pos), |_| {}))
                }
                (Kind::File, 6) => _ = self.note(self.fs.punch(handle, pos / 4, pos + len, NOW)),
                (Kind::File, 7) => {
                    _ = self.note(self.fs.allocate(handle, pos, len, rng.bool(), NOW))
                }
                (Kind::File, 8) => _ = self.note(self.fs.map(handle, PageIndex(pos % 4), 1, true)),
                (Kind::File, 9) => {
                    _ = self.note(self.fs.zero_range(handle, pos, len, rng.bool(), NOW))
                }
                (Kind::File, 10) => {
                    let how = if rng.bool() {
                        Shift::Collapse
                    } else {
                        Shift::Insert
                    };
                    _ = self.note(self.fs.shift(handle, how, pos % 2 * PAGE, PAGE, NOW));
                }
                (Kind::File, 12) => {
                    let (len, bytes) = (PAGE << (len % 3), vec![7; 4 * PAGE as usize]);
                    let staged =
                        self.fs
                            .stage(handle, pos & !(len - 1), len, &mut bytes.as_slice());
                    let written =
                        staged.and_then(|write| self.fs.write_atomically(write, Some(NOW)));
                    self.note(written);
                }
                // A borrower makes no clone.
                (Kind::File, 13) if self.fs.media().call_log().is_none() => {
                    let how = [Cloning::Whole, Cloning::InOrder, Cloning::Equal][len as usize % 3];
                    let (size, copy) = (
                        self.fs.stat(handle).size,
                        self.create(ROOT, &fresh, Kind::File, b""),
                    );
                    let to = copy.filter(|_| rng.bool()).unwrap_or(inode);
                    self.clone_range(
                        (inode, 0),
                        (to, pos / PAGE * PAGE),
                        size.min(len.next_multiple_of(PAGE)),
                        how,
                    );
                }
                (Kind::File, 11) => _ = self.write(inode, pos % 300, &fresh),
                _ => _ = self.link(name.dir, &fresh, inode),
            }
        }
    }

    /// Removes `names`, children first, as far as that works.
    pub fn remove(&mut self, names: &[Name]) {
        for (index, name) in names.iter().enumerate().rev() {
            match index % 2 {
                0 => self.unlink(name.dir, &name.name, name.inode),
                _ => self.remove_unused(name),
            };
        }
    }

    /// Gives up its handle, and moves and removes it by name alone if no other handle is in the way.
    fn remove_unused(
        &mut self,
        Name {
            dir, name, inode, ..
        }: &Name,
    ) -> Option<()> {
        self.fs.release(&self.handles[*inode]);
        let (parent, other) = (&self.handles[*dir], &b"moved with no handle"[..]);
        let moved = self
            .fs
            .rename_unused((parent, name), (parent, other), NOW, &|_| true);
        let name = self.note(moved).map_or(&name[..], |()| other);
        match self
            .fs
            .unlink_unused(&self.handles[*dir], name, NOW, |_| true)
        {
            Err(Error::WouldBlock) => {
                let inode = self.keep(self.fs.lookup(&self.handles[*dir], name))?;
                self.unlink(*dir, name, inode)
            }
            outcome => self.note(outcome),
        }
    }
}
