// SPDX-License-Identifier: GPL-2.0

//! A process of a script. It makes the calls that it is sent, and says what it saw.
//!
//! Its root directory is the script's, so that no path or symlink leads out.

mod attributes;
mod control;
mod data;
mod describe;
mod memory;
mod names;
mod race;
mod sys;
mod tree;

use std::io::BufReader;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Uid, CWD};
use rustix::io::{Errno, Result};
use rustix::process::{self, Resource, Rlimit};
use rustix::thread;

use crate::call::{Call, Request, Slot, Target, User, SLOTS, STAFF};
use crate::clock::Clock;
use crate::report::{Report, Topic, Value, View};
use crate::wire;
use memory::Mapping;

struct Descriptor {
    fd: OwnedFd,
    mapping: Option<Mapping>,
}

struct Worker {
    user: User,
    outer_root: OwnedFd,
    descriptors: [Option<Descriptor>; SLOTS],
    handles: [Option<sys::Handle>; SLOTS],
    salt: u64,
}

/// Bytes that are not zero. A shorter pattern is the start of a longer one.
fn pattern(salt: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len.next_multiple_of(8)];
    let mut random = fastrand::Rng::with_seed(salt);
    for word in bytes.chunks_exact_mut(8) {
        word.copy_from_slice(&(random.u64(..) | 0x0101_0101_0101_0101).to_le_bytes());
    }
    bytes.truncate(len);
    bytes
}

fn done<T: Into<Value>>(result: Result<T>) -> Result<Value> {
    result.map(T::into)
}

fn open_directory(path: &str) -> Result<OwnedFd> {
    fs::open(path, OFlags::DIRECTORY, Mode::empty())
}

fn limit_file_size(current: Option<u64>) -> Result<()> {
    process::setrlimit(
        Resource::Fsize,
        Rlimit {
            current,
            maximum: None,
        },
    )
}

impl Worker {
    fn fd(&self, slot: Slot) -> Result<BorrowedFd<'_>> {
        let descriptor = self.descriptors[slot].as_ref();
        Ok(descriptor.ok_or(Errno::BADF)?.fd.as_fd())
    }

    fn mapping(&self, slot: Slot) -> Result<&Mapping> {
        let descriptor = self.descriptors[slot].as_ref().ok_or(Errno::BADF)?;
        descriptor.mapping.as_ref().ok_or(Errno::BADF)
    }

    /// The arguments with which an `*at` call reaches a target.
    fn at<'a>(&'a self, target: &'a Target) -> Result<(BorrowedFd<'a>, &'a str, AtFlags)> {
        Ok(match target {
            Target::Path(path) => (CWD, path, AtFlags::empty()),
            Target::Name(path) => (CWD, path, AtFlags::SYMLINK_NOFOLLOW),
            Target::Fd(slot) => (self.fd(*slot)?, "", AtFlags::EMPTY_PATH),
        })
    }

    fn keep(&mut self, slot: Slot, fd: OwnedFd, view: &mut View) -> Result<Value> {
        view.add("type", fs::fstat(&fd)?.st_mode >> 12);
        self.descriptors[slot] = Some(Descriptor { fd, mapping: None });
        Ok(().into())
    }

    /// The saved user stays root, for the way back.
    fn act_as(user: User) -> Result<()> {
        let uid = Uid::from_raw(user as u32);
        thread::set_thread_res_uid(uid, uid, Uid::ROOT)
    }

    fn enter(&mut self, user: User, root: &str) -> Result<()> {
        process::chroot(root)?;
        process::chdir("/")?;
        let gid = Gid::from_raw(user as u32);
        let staff = (user == User::Bob).then_some(Gid::from_raw(STAFF));
        thread::set_thread_groups(staff.as_slice())?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        self.user = user;
        Self::act_as(user)
    }

    fn leave(&mut self) -> Result<()> {
        self.descriptors = Default::default();
        Self::act_as(User::Root)?;
        process::fchdir(&self.outer_root)?;
        process::chroot(".")
    }

    fn reset(&mut self) -> Result<()> {
        self.handles = Default::default();
        process::umask(Mode::empty());
        limit_file_size(None)?;
        self.leave()
    }

    /// Makes a call. It may add facts to `view`, and views of files to `files`.
    fn perform(&mut self, call: &Call, view: &mut View, files: &mut Vec<View>) -> Result<Value> {
        use Call::*;
        match *call {
            Open {
                fd,
                ref path,
                flags,
                mode,
            } => {
                // A FIFO must not wait for its other end.
                let opened = fs::open(path, flags | OFlags::NONBLOCK, Mode::from_raw_mode(mode.0))?;
                self.keep(fd, opened, view)
            }
            Close(fd) => Ok(self.descriptors[fd].take().is_some().into()),
            SetStatus(fd, flags) => done(fs::fcntl_setfl(self.fd(fd)?, flags | OFlags::NONBLOCK)),
            Chdir(ref path) => done(process::chdir(path)),
            Umask(mask) => Ok(process::umask(Mode::from_raw_mode(mask.0)).bits().into()),
            LimitFileSize(current) => done(limit_file_size(current)),

            Mkdir(ref path, mode) => done(fs::mkdir(path, Mode::from_raw_mode(mode.0))),
            Mknod(ref path, mode, device) => done(names::mknod(path, mode.0, device)),
            Symlink { ref body, ref path } => done(fs::symlink(body, path)),
            Link(ref from, ref to) => done(self.link(from, to)),
            Unlink(ref path) => done(fs::unlink(path)),
            Rmdir(ref path) => done(fs::rmdir(path)),
            Rename(ref from, ref to, flags) => done(fs::renameat_with(CWD, from, CWD, to, flags)),
            Readlink(ref path, room) => names::readlink(path, room),
            List(ref path, room) => done(names::list(open_directory(path)?.as_fd(), room, view)),
            Crowd(ref path, count) => done(names::crowd(path, count)),
            SaveHandle(slot, ref path) => {
                self.handles[slot] = Some(sys::Handle::of(path)?);
                Ok(().into())
            }
            OpenHandle { fd, handle, flags } => {
                let handle = self.handles[handle].as_ref().ok_or(Errno::BADF)?;
                let opened = handle.open(open_directory("/")?.as_fd(), flags | OFlags::NONBLOCK)?;
                self.keep(fd, opened, view)
            }

            Read(ref transfer) => done(self.transfer(transfer, false, view)),
            Write(ref transfer) => done(self.transfer(transfer, true, view)),
            Overwrite { fd, mapped } => done(self.overwrite(fd, mapped)),
            ChangeAfterStat(fd) => done(attributes::change_after_stat(self.fd(fd)?)),
            Truncate(ref path, size) => done(sys::truncate(path, size)),
            Ftruncate(fd, size) => done(fs::ftruncate(self.fd(fd)?, size as u64)),
            Fallocate { fd, mode, at, len } => {
                view.add("old size", data::size(self.fd(fd)?));
                done(fs::fallocate(self.fd(fd)?, mode, at, len))
            }
            Seek(fd, whence, offset) => done(data::seek(self.fd(fd)?, whence, offset, view)),
            Copy {
                how,
                from,
                from_at,
                fd,
                at,
                len,
            } => {
                view.add("same file", self.same_file(from, fd)?);
                view.add("old size", data::size(self.fd(fd)?));
                done(data::copy(
                    how,
                    (self.fd(from)?, from_at),
                    (self.fd(fd)?, at),
                    len,
                ))
            }
            Flush(fd, how) => done(data::flush(self.fd(fd)?, how)),
            Lock { fd, exclusive } => done(data::lock(self.fd(fd)?, exclusive)),
            Map {
                fd,
                at,
                len,
                writable,
                flags,
            } => {
                let descriptor = self.descriptors[fd].as_mut().ok_or(Errno::BADF)?;
                let mapping = Mapping::of_file(descriptor.fd.as_fd(), (at, len), writable, flags)?;
                descriptor.mapping = Some(mapping);
                Ok(().into())
            }
            Load { fd, at, len } => self.load(fd, at, len, view).map(Value::from),
            Store {
                fd,
                at,
                len,
                synced,
            } => {
                let mapping = self.mapping(fd)?;
                view.add("immutable", data::is_immutable(self.fd(fd)?));
                if synced {
                    mapping.sync()
                } else {
                    mapping.drop_pages()
                }?;
                Ok(mapping.store(at, &pattern(self.salt, len)).into())
            }

            Stat(ref target) => done(describe::stat(self.at(target)?, view)),
            Statx(ref target, mask) => done(describe::statx(self.at(target)?, mask, view)),
            Statfs => done(describe::statfs(view)),
            Access(ref path, access) => done(fs::access(path, access)),
            Chmod(ref target, mode) => done(self.chmod(target, mode.0)),
            Chown(ref target, uid, gid) => done(self.chown(target, uid, gid)),
            Utimens(ref target, atime, mtime) => done(self.utimens(target, atime, mtime)),
            SetXattr(ref target, ref name, ref value, flags) => {
                done(self.set_xattr(target, name, value, flags))
            }
            GetXattr(ref target, ref name, room) => self.get_xattr(target, name, room),
            ListXattrs(ref target, room) => {
                let (len, names) = self.list_xattrs(target, room)?;
                view.add("names", names.join(" "));
                Ok(len.into())
            }
            RemoveXattr(ref target, ref name) => done(self.remove_xattr(target, name)),

            Ioctl(fd, query) => done(control::query(self.fd(fd)?, query, view)),
            Chattr(fd, flags) => done(control::chattr(self.fd(fd)?, flags)),
            SetFsxattr { fd, flags, project } => {
                done(control::set_fsxattr(self.fd(fd)?, flags, project))
            }
            Relabel(fd, ref label) => control::relabel(self.fd(fd)?, label),

            Enter(user, ref root) => done(self.enter(user, root)),
            Leave => done(self.leave()),
            Reset => done(self.reset()),
            Survey => done(self.survey(files)),
            Clear => done(tree::clear(open_directory("/")?.as_fd())),
            Pass => Ok(().into()),
            Level(fd, shape) => {
                Self::act_as(User::Root)?;
                let result = self.fd(fd).and_then(|fd| data::level(fd, shape));
                Self::act_as(self.user).and(done(result))
            }
            Race(race, rounds) => done(race::run(race, self.user, rounds, view)),
            Judge(race) => done(self.judge(race, view)),
        }
    }
}

/// Serves the socket that is its standard input.
pub fn serve() -> anyhow::Result<()> {
    memory::survive_signals();
    let mut channel = BufReader::new(UnixStream::from(
        std::io::stdin().as_fd().try_clone_to_owned()?,
    ));
    let clock = Clock::new()?;
    let mut worker = Worker {
        user: User::Root,
        outer_root: open_directory("/")?,
        descriptors: Default::default(),
        handles: Default::default(),
        salt: 0,
    };
    while let Some(Request { call, watch, salt }) = wire::receive(&mut channel)? {
        worker.salt = salt;
        let (mut view, mut views) = (View::new(Topic::Call), Vec::new());
        let result = worker.perform(&call, &mut view, &mut views);
        view.facts.insert(0, ("result".into(), result.into()));
        views.insert(0, view);
        // Looking may follow a symlink. Whether its atime then equals a ctime that the call set
        // would be left to chance, and `relatime` would later tell the two cases apart.
        if watch.iter().any(|target| !matches!(target, Target::Fd(_))) {
            clock.tick()?;
        }
        views.extend(watch.into_iter().map(|target| worker.describe(target)));
        wire::send(channel.get_mut(), &Report(views))?;
    }
    Ok(())
}
