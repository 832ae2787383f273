// SPDX-License-Identifier: GPL-2.0

//! Stands in for the VFS: walks paths, holds inodes, and turns each action into calls on the core.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use pmfs_core::format::layout::PAGE;
use pmfs_core::scrub::{Pace, Progress, Request, Sighting};
use pmfs_core::{
    mkfs, Drain, Extent, Fence, MkfsOptions, Offset, OnError, PageIndex, SNAPSHOT_NAME,
};
use pmfs_core::{Attrs, Config, Damage, Error, Handle, Kind, Media, NewInode, Result};
use pmfs_core::{CloneRange, Cloning, Rename, RenameMode, Volume, XattrMode};
use pmfs_core::{NewLimits, Quota, QuotaKind};

use crate::model::touched;
use crate::script::{
    bytes_of, hint_flags, is_descriptor, split, Action, Control, Edit, Move, STAGING,
};
use crate::sim::cpu::elsewhere;
use crate::sim::platform::{with_batches_elsewhere, Machine};
use crate::sim::Device;
use crate::tag::Tag;

/// The real core, on simulated hardware.
pub type Core = Volume<Device, Machine>;

/// An inode that is released when this is dropped.
pub struct Held {
    core: Arc<Core>,
    handle: Handle<Machine>,
}

impl Deref for Held {
    type Target = Handle<Machine>;

    fn deref(&self) -> &Self::Target {
        &self.handle
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.core.release(&self.handle);
        }
    }
}

/// One process on a mounted volume. A clone is a child, which inherits the open files.
#[derive(Clone)]
pub struct Driver {
    /// The open files.
    pub open: BTreeMap<String, Arc<Held>>,
    /// Whether a borrower makes the calls that it can.
    pub lends: bool,
    /// The volume.
    pub core: Arc<Core>,
}

/// Makes a file system of `pages` pages. Its tree is [`Model::empty`](crate::model::Model::empty).
pub fn format(device: &Device, pages: u64, tag: Tag) -> Result {
    let options = MkfsOptions {
        pages,
        salt: 0x5a17_5a17_0123_4567 + u64::from(tag.0),
        hash_key: [1, 2],
        root: tag.attrs(),
        ..MkfsOptions::default()
    };
    mkfs::<_, Machine>(device, &options)
}

impl Driver {
    /// Mounts `device` with the shortest queue.
    pub fn mount(device: &Device, cpus: usize, read_only: bool) -> Result<Self> {
        let config = Config {
            read_only,
            queue_len: Config::MIN_QUEUE_LEN,
            ..Config::default()
        };
        let core = Arc::new(Volume::mount(device.clone(), Machine::new(cpus), config)?);
        let same = Arc::downgrade(&core);
        core.platform().hire(Box::new(move |lane| {
            // The batch fails too, and its caller hears of that.
            same.upgrade().inspect(|core| core.assist(lane, drop));
        }));
        Ok(Self {
            open: BTreeMap::new(),
            lends: false,
            core,
        })
    }

    /// Closes every file and marks the volume clean.
    pub fn unmount(&mut self) -> Result {
        self.recall()?;
        self.open.clear();
        self.core.set_read_only(true)
    }

    /// Checks the mounted volume in the shortest steps, and fails with the first damage that is told of.
    pub fn scrub(&self) -> Result<Progress> {
        let (mut request, pace) = (
            Request::default(),
            Pace {
                step: 2,
                ..Pace::default()
            },
        );
        while !request.cursor.has_ended() {
            self.core.scrub(&mut request, pace)?;
            request
                .sightings()
                .try_for_each(|sighting| match sighting {
                    Sighting::Damage { error, .. } => Err(error),
                    Sighting::Poison { at, .. } => Err(Error::Io { at }),
                    Sighting::Coffer { .. } => Ok(()),
                })?;
        }
        Ok(request.cursor.progress)
    }

    /// The use and the limits of each id that has any.
    pub fn quotas(&self) -> Result<Vec<(QuotaKind, u32, Quota)>> {
        let mut all = Vec::new();
        for kind in QuotaKind::ALL {
            let mut from = 0;
            while let Some((id, quota)) = self.core.next_quota(kind, from)? {
                all.push((kind, id, quota));
                from = id + 1;
            }
        }
        Ok(all)
    }

    /// Takes over a handle.
    pub fn hold(&self, handle: Result<Handle<Machine>>) -> Result<Arc<Held>> {
        Ok(Arc::new(Held {
            handle: handle?,
            core: self.core.clone(),
        }))
    }

    /// The inode at `path`.
    pub fn resolve(&self, path: &str) -> Result<Arc<Held>> {
        match split(path) {
            (_, ".") => self.hold(self.core.root()),
            _ if is_descriptor(path) => self.open.get(path).cloned().ok_or(Error::Invalid),
            (dir, name) => self.hold(self.core.lookup(&*self.resolve(dir)?, &bytes_of(name))),
        }
    }

    fn parent(&self, path: &str) -> Result<(Arc<Held>, Vec<u8>)> {
        let (dir, name) = split(path);
        Ok((self.resolve(dir)?, bytes_of(name)))
    }

    /// Makes a call that the VFS would pass on. Returns the length of an edit that fell short.
    pub fn perform(&mut self, action: &Action, tag: Tag) -> Result<Option<u64>> {
        if self.lends && self.serves(action) {
            return self.serve(action, tag);
        }
        self.recall()?;
        self.dispatch(action, tag)
    }

    /// [`perform`](Self::perform), on the present mount.
    pub(crate) fn dispatch(&mut self, action: &Action, tag: Tag) -> Result<Option<u64>> {
        let (core, now) = (&*self.core, tag.now());
        match action {
            Action::Make { path, kind, len } => self.make(path, *kind, *len, tag)?,
            Action::Link(from, to) => {
                let (inode, (dir, name)) = (self.resolve(from)?, self.parent(to)?);
                core.link(&dir, &name, &inode, now)?;
            }
            Action::Remove(path) => self.remove(path, tag)?,
            Action::Rename(how, from, to) => self.rename(*how, from, to, tag)?,
            Action::Open(path, name) => drop(self.open.insert(name.clone(), self.resolve(path)?)),
            Action::Close(name) => drop(self.open.remove(name)),
            Action::Edit(edit, path, pos, len) => {
                let done = self.edit(*edit, &*self.resolve(path)?, *pos, *len, tag)?;
                return Ok((done < *len).then_some(done));
            }
            Action::Shift(how, path, pos, len) => {
                core.shift(&*self.resolve(path)?, *how, *pos, *len, now)?
            }
            Action::Clone(how, (from, start), (to, pos), len) => {
                let (from, to) = (self.resolve(from)?, self.resolve(to)?);
                let range = CloneRange {
                    from: (&from, *start),
                    to: (&to, *pos),
                    len: *len,
                };
                let now = (*how != Cloning::Equal).then_some(now);
                if with_batches_elsewhere(|| core.clone_range(&range, *how, now))? < *len {
                    return Err(Error::NoSpace);
                }
            }
            Action::Snapshot(dir, copy) => {
                let (dir, home) = (self.resolve(dir)?, self.resolve(STAGING)?);
                core.snapshot(&dir, &home, now, &mut |_| Ok(()))?;
                self.rename(
                    Move::Plain,
                    &format!("{STAGING}/{SNAPSHOT_NAME}"),
                    copy,
                    tag,
                )?;
            }
            Action::Truncate(path, size) => {
                let stamp = |attrs: &mut Attrs| attrs.modified(now);
                core.set_size(&*self.resolve(path)?, *size, stamp)?;
            }
            Action::Chmod(path) => {
                core.set_attrs(&*self.resolve(path)?, |attrs| *attrs = tag.attrs())?;
            }
            Action::Hint(path, bytes) => {
                let (file, flags) = (self.resolve(path)?, hint_flags(*bytes));
                core.admit_hint(&file, flags)?;
                core.set_attrs(&file, |attrs| (attrs.flags, attrs.ctime) = (flags, now))?;
            }
            Action::Xattr(path, name, len) => {
                let (inode, value) = (self.resolve(path)?, len.map(|len| tag.bytes(0, len)));
                let mode = len.map_or(XattrMode::Replace, |_| XattrMode::Any);
                let stamp = |attrs: &mut Attrs| attrs.ctime = now;
                core.set_xattr(&inode, name.as_bytes(), value.as_deref(), mode, stamp)?;
            }
            Action::Fsync(path, data_only) => core.fsync(&*self.resolve(path)?, *data_only)?,
            Action::Control(control) => self.control(*control, tag)?,
        }
        Ok(None)
    }

    fn make(&mut self, path: &str, kind: Kind, len: usize, tag: Tag) -> Result {
        let bytes = tag.bytes(0, len);
        let xattrs = [(Tag::BIRTH_XATTR.as_bytes(), bytes.as_slice())];
        let mut new = new_inode(kind, tag);
        if kind == Kind::Symlink {
            new.target = &bytes;
        } else if len > 0 {
            new.xattrs = &xattrs;
        }
        if is_descriptor(path) {
            let file = self.hold(self.core.create_unnamed(&new))?;
            self.open.insert(path.to_owned(), file);
            return Ok(());
        }
        let (dir, name) = self.parent(path)?;
        self.hold(self.core.create(&dir, &name, &new)).map(drop)
    }

    /// Every other call begins as one does for a name with no dentry.
    fn remove(&self, path: &str, tag: Tag) -> Result {
        let (dir, name) = self.parent(path)?;
        match (tag.0 % 2 == 0).then(|| self.core.unlink_unused(&dir, &name, tag.now(), |_| true)) {
            None | Some(Err(Error::WouldBlock)) => {
                self.core
                    .unlink(&dir, &name, &*self.resolve(path)?, tag.now())
            }
            Some(outcome) => outcome,
        }
    }

    fn rename(&self, how: Move, from: &str, to: &str, tag: Tag) -> Result {
        let ((from_dir, from_name), (to_dir, to_name)) = (self.parent(from)?, self.parent(to)?);
        if matches!(how, Move::Plain) && tag.0 % 2 == 0 {
            match self.core.rename_unused(
                (&from_dir, &from_name),
                (&to_dir, &to_name),
                tag.now(),
                &|_| true,
            ) {
                Err(Error::WouldBlock | Error::Exists) => {}
                outcome => return outcome,
            }
        }
        let inode = self.resolve(from)?;
        let replaced = match self.resolve(to) {
            Err(Error::NotFound) => None,
            found => Some(found?),
        };
        let whiteout;
        let mode = match how {
            Move::Plain => RenameMode::Plain,
            Move::Exchange => RenameMode::Exchange,
            Move::Whiteout => {
                let new = new_inode(Kind::CharDevice, tag);
                whiteout = self.hold(self.core.create_unnamed(&new))?;
                RenameMode::Whiteout(&whiteout.handle)
            }
        };
        self.core.rename(&Rename {
            from_dir: &from_dir,
            from_name: &from_name,
            inode: &inode,
            to_dir: &to_dir,
            to_name: &to_name,
            replaced: replaced.as_ref().map(|held| &held.handle),
            mode,
            now: tag.now(),
        })
    }

    /// Returns how many bytes it covered.
    fn edit(&self, edit: Edit, file: &Held, pos: u64, len: u64, tag: Tag) -> Result<u64> {
        let (core, now) = (&*self.core, tag.now());
        match edit {
            Edit::Write => {
                let bytes = tag.bytes(pos, len as usize);
                let written = core.write(file, pos, bytes.len(), &mut bytes.as_slice(), Some(now));
                return Ok(written? as u64);
            }
            Edit::Atomic => {
                let bytes = tag.bytes(pos, len as usize);
                core.write_atomically(
                    core.stage(file, pos, len, &mut bytes.as_slice())?,
                    Some(now),
                )?
            }
            Edit::Fault => {
                let pages = touched(&(pos..pos + len));
                let extent = self.fault(file, pages.start, pages.end - pages.start)?;
                return Ok(((pages.start + extent.pages) * PAGE - pos).min(len));
            }
            Edit::Store => {
                let mut done = 0;
                while done < len {
                    match self.store(file, pos + done, len - done, tag) {
                        Ok(stored) => done += stored,
                        Err(_) if done > 0 => return Ok(done),
                        Err(error) => return Err(error),
                    }
                }
            }
            Edit::Allocate { keep_size } => core.allocate(file, pos, len, keep_size, now)?,
            Edit::Zero { keep_size } => core.zero_range(file, pos, len, keep_size, now)?,
            Edit::Punch => core.punch(file, pos, len, now)?,
            Edit::WriteZeros => core.write_zeros(file, pos, len, now)?,
        }
        Ok(len)
    }

    /// Stores up to `len` bytes into one page of a `MAP_SYNC` mapping, and returns how many.
    fn store(&self, file: &Held, pos: u64, len: u64, tag: Tag) -> Result<u64> {
        let extent = self.fault(file, pos / PAGE, 1)?;
        if self.core.needs_sync(file) {
            self.core.fsync(file, true)?;
        }
        let at = extent.at.ok_or(Damage::FileMap.at(Offset::NONE))? + pos % PAGE;
        let len = len.min(PAGE - pos % PAGE);
        let media = self.core.media();
        media.stream(at, &tag.bytes(pos, len as usize))?;
        media.drain(Drain::Outside);
        elsewhere(|| media.fence(Fence::Outside)).map(|()| len)
    }

    /// A fault that writes.
    fn fault(&self, file: &Held, first: u64, pages: u64) -> Result<Extent> {
        let size = self.core.stat(file).size;
        self.core
            .unshare(file, first * PAGE..size.min((first + pages) * PAGE))?;
        let mapping = self.core.map(file, PageIndex(first), pages, true)?;
        mapping.extent().ok_or(Error::ReadOnly)
    }

    fn remount(&mut self, cpus: usize, offline: impl FnOnce(&Device) -> Result) -> Result {
        let device = self.core.media().clone();
        self.unmount()?;
        offline(&device)?;
        self.core = elsewhere(|| Self::mount(&device, cpus, false))?.core;
        Ok(())
    }

    fn control(&mut self, control: Control, tag: Tag) -> Result {
        let core = self.core.clone();
        match control {
            Control::Sync => core.sync(),
            Control::Seal => {
                core.close_batch();
                Ok(())
            }
            Control::Persist => core.commit_closed().and_then(|()| core.reap()),
            Control::Upgrade => {
                let mut outcome = Ok(());
                while core.is_upgrading() && outcome.is_ok() {
                    core.work(false, |error| outcome = Err(error));
                }
                outcome
            }
            Control::Freeze => core
                .set_read_only(true)
                .and_then(|()| core.set_read_only(false)),
            Control::Remount(cpus) => self.remount(cpus, |_| Ok(())),
            Control::Format => {
                let pages = core.superblock().pages.get();
                self.remount(1, |device| format(device, pages, tag))
            }
            Control::Quotas => self.remount(1, |device| {
                elsewhere(|| pmfs_check::examine(device, &mut |_, _| {})?.write_quotas())
            }),
            // It is not ordered with the queue, so the queue goes first.
            Control::Limit => {
                core.sync()?;
                let inodes = NewLimits {
                    hard: Some(tag.limit()),
                    ..NewLimits::default()
                };
                core.set_limits(
                    QuotaKind::User,
                    Tag::LIMITED_USER,
                    [NewLimits::default(), inodes],
                )
            }
            Control::Renew => self.remount(1, |device| {
                device.coffer().ok_or(Error::Invalid)?.renew(tag)
            }),
            Control::Shed => core.media().coffer().ok_or(Error::Invalid)?.shed(&core),
            Control::Lend => {
                self.lends = true;
                Ok(())
            }
            // Like any call that a borrower does not serve.
            Control::Recall => Ok(()),
            Control::Grow(pages) => core.grow(core.superblock().pages.get() + pages).map(drop),
            Control::Scrub => self.scrub().map(drop),
            Control::Relabel => {
                core.update_superblock(|superblock| superblock.set_label(&tag.label()))
            }
            // It is not ordered with the queue, so the queue goes first.
            Control::Complain => {
                core.sync()?;
                core.set_on_error(OnError::Continue);
                core.report(Error::Io { at: Offset::NONE }, tag.now(), drop);
                Ok(())
            }
        }
    }
}

fn new_inode<'a>(kind: Kind, tag: Tag) -> NewInode<'a> {
    NewInode {
        kind,
        attrs: tag.attrs(),
        rdev: tag.rdev(kind),
        ..NewInode::default()
    }
}
