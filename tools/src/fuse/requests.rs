// SPDX-License-Identifier: GPL-2.0

//! Each request of the kernel, as a call of `pmfs_posix`.
//!
//! The kernel checks permissions. An inode's number is all that a read or a write takes, so open
//! files are only counted, for `moves`, and opening a directory needs no request.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fuser::*;
use pmfs_core::format::layout::PAGE;
use pmfs_core::{DirEntry, Error::NotFound, Kind, Stat, XattrMode, MAX_NAME};
use pmfs_posix::{Allocation, Caller, Change, Move, NewFile, Sought};

use super::convert::{attributes, blank, file_type, time};
use super::moves::Moving;
use super::server::{Open, Server, Who};
use crate::disk::{Incoming, Outgoing};

/// Every change comes through the kernel, so what it has cached never goes stale.
const TTL: &Duration = &Duration::from_secs(365 * 24 * 60 * 60);

const CACHED: FopenFlags = FopenFlags::FOPEN_KEEP_CACHE;

/// The write-back cache stays off: with it a rename could overtake the data that it should follow.
const NEEDED: InitFlags = InitFlags::FUSE_POSIX_ACL
    .union(InitFlags::FUSE_DONT_MASK)
    .union(InitFlags::FUSE_NO_OPENDIR_SUPPORT)
    .union(InitFlags::FUSE_DO_READDIRPLUS)
    .union(InitFlags::FUSE_READDIRPLUS_AUTO)
    .union(InitFlags::FUSE_PARALLEL_DIROPS)
    .union(InitFlags::FUSE_CACHE_SYMLINKS);

/// The kernel asks for attributes at the start of each listing, and later only if they were used.
/// They cost several times what a name does, so it gets only this many on that guess.
const FIRST_WITH_ATTRIBUTES: usize = 32;

/// Answers with an error, or as the last argument does.
macro_rules! answer {
    ($reply:ident, $outcome:expr) => {
        answer!($reply, $outcome, |()| $reply.ok())
    };
    ($reply:ident, $outcome:expr, |$value:pat_param| $answer:expr) => {
        match $outcome {
            Ok($value) => $answer,
            Err(errno) => $reply.error(errno),
        }
    };
}

pub struct Requests(pub Arc<Server>);

fn caller(request: &Request) -> Caller {
    Caller {
        uid: request.uid(),
        gid: request.gid(),
    }
}

fn generation(stat: &Stat) -> Generation {
    Generation(stat.generation.into())
}

/// A `size` of zero asks only for the length.
fn give_xattr(reply: ReplyXattr, size: u32, bytes: &[u8]) {
    match size as usize {
        0 => reply.size(bytes.len() as u32),
        size if size < bytes.len() => reply.error(Errno::ERANGE),
        _ => reply.data(bytes),
    }
}

/// Gives `add` the dots and the names from position `from`, each with the position after it, until
/// it says that it is full. An error comes only once nothing else is left to give.
fn list(
    dir: &Open<'_>,
    from: u64,
    mut add: impl FnMut(DirEntry<'_>, u64) -> bool,
) -> pmfs_posix::Result {
    let dots: [(&[u8], _); 2] = [(b".", dir.ino()), (b"..", dir.stat().parent)];
    let mut has_any = false;
    let mut emit = |entry: DirEntry<'_>| {
        has_any = true;
        !add(entry, entry.cookie + 1)
    };
    let mut dots = (0..).zip(dots).skip(from as usize);
    let has_room = dots.all(|(cookie, (name, ino))| {
        emit(DirEntry {
            name,
            ino,
            kind: Kind::Directory,
            cookie,
        })
    });
    let listed = if has_room {
        dir.list(from, &mut emit)
    } else {
        Ok(())
    };
    listed.or_else(|error| has_any.then_some(()).ok_or(error))
}

impl Requests {
    fn attributes(&self, stat: &Stat) -> FileAttr {
        attributes(self.0.node(stat.ino), stat)
    }

    /// Describes an inode that the kernel is about to be told of.
    fn introduce(&self, file: &Open<'_>) -> Stat {
        self.0.known.remember(file.ino());
        file.stat()
    }

    fn give_entry(&self, reply: ReplyEntry, outcome: Result<Stat, Errno>) {
        answer!(reply, outcome, |stat| reply.entry(
            TTL,
            &self.attributes(&stat),
            generation(&stat)
        ));
    }

    fn make(
        &self,
        request: &Request,
        dir: INodeNo,
        name: &OsStr,
        new: NewFile<'_>,
    ) -> Result<Stat, Errno> {
        let new = NewFile {
            caller: caller(request),
            ..new
        };
        self.0.call(request, dir, |dir| {
            Ok(self.introduce(&dir.make(name.as_bytes(), &new)?))
        })
    }

    fn remove(
        &self,
        request: &Request,
        dir: INodeNo,
        name: &OsStr,
        is_directory: bool,
    ) -> Result<(), Errno> {
        self.0.call(request, dir, |dir| {
            dir.remove(name.as_bytes(), is_directory, |file| self.0.keep(file))
        })
    }
}

impl Filesystem for Requests {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let lacking = |flags| io::Error::other(format!("this kernel's FUSE lacks {flags:?}"));
        config.add_capabilities(NEEDED).map_err(lacking)
    }

    fn lookup(&self, request: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = self
            .0
            .call(request, dir, |dir| match dir.child(name.as_bytes()) {
                Err(pmfs_posix::Error::Core(NotFound)) => Ok(None),
                found => Ok(Some(self.introduce(&found?))),
            });
        match found.transpose() {
            Some(found) => self.give_entry(reply, found),
            // The kernel caches this answer, as it would not `ENOENT`.
            None => reply.entry(TTL, &blank(INodeNo(0), Kind::File), Generation(0)),
        }
    }

    fn forget(&self, _: &Request, node: INodeNo, count: u64) {
        drop(self.0.known.forget(self.0.ino(node), count));
    }

    fn getattr(&self, request: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let stat = self.0.call(request, node, |file| Ok(file.stat()));
        answer!(reply, stat, |stat| reply.attr(TTL, &self.attributes(&stat)));
    }

    fn setattr(
        &self,
        request: &Request,
        node: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _ctime: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        reply: ReplyAttr,
    ) {
        let change = Change {
            permissions: mode.map(|mode| mode as u16 & 0o7777),
            uid,
            gid,
            size,
            atime: atime.map(time),
            mtime: mtime.map(time),
        };
        let stat = self.0.call(request, node, |file| {
            let changed = file.change(&change);
            if uid.or(gid).is_some() {
                self.0.refresh_coffer(&file);
            }
            changed.map(|()| file.stat())
        });
        answer!(reply, stat, |stat| reply.attr(TTL, &self.attributes(&stat)));
    }

    fn readlink(&self, request: &Request, node: INodeNo, reply: ReplyData) {
        let target = self.0.call(request, node, |link| link.target());
        answer!(reply, target, |target| reply.data(&target));
    }

    fn mknod(
        &self,
        request: &Request,
        dir: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        rdev: u32,
        reply: ReplyEntry,
    ) {
        let new = NewFile {
            mode: mode as u16,
            umask: umask as u16,
            rdev,
            ..NewFile::default()
        };
        self.give_entry(reply, self.make(request, dir, name, new));
    }

    fn mkdir(
        &self,
        request: &Request,
        dir: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        reply: ReplyEntry,
    ) {
        self.mknod(request, dir, name, mode | libc::S_IFDIR, umask, 0, reply);
    }

    fn symlink(
        &self,
        request: &Request,
        dir: INodeNo,
        name: &OsStr,
        target: &Path,
        reply: ReplyEntry,
    ) {
        let (mode, target) = (
            Kind::Symlink.mode_bits() | 0o777,
            target.as_os_str().as_bytes(),
        );
        let new = NewFile {
            mode,
            target,
            ..NewFile::default()
        };
        self.give_entry(reply, self.make(request, dir, name, new));
    }

    fn link(
        &self,
        request: &Request,
        node: INodeNo,
        dir: INodeNo,
        name: &OsStr,
        reply: ReplyEntry,
    ) {
        let linked = self.0.call(request, node, |file| {
            self.0
                .tree
                .open(self.0.ino(dir))?
                .link(name.as_bytes(), &file)?;
            Ok(self.introduce(&file))
        });
        self.give_entry(reply, linked);
    }

    fn unlink(&self, request: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        answer!(reply, self.remove(request, dir, name, false));
    }

    fn rmdir(&self, request: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        answer!(reply, self.remove(request, dir, name, true));
    }

    fn rename(
        &self,
        request: &Request,
        from_dir: INodeNo,
        from: &OsStr,
        to_dir: INodeNo,
        to: &OsStr,
        flags: RenameFlags,
        reply: ReplyEmpty,
    ) {
        let how = match flags.bits() {
            0 => Move::Replace,
            libc::RENAME_NOREPLACE => Move::NoReplace,
            libc::RENAME_EXCHANGE => Move::Exchange,
            _ => return reply.error(Errno::EINVAL),
        };
        let (from, to) = ((from_dir, from.into()), (to_dir, to.into()));
        Moving {
            who: request.into(),
            from,
            to,
            how,
        }
        .start(&self.0, |outcome| answer!(reply, outcome));
    }

    fn create(
        &self,
        request: &Request,
        dir: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        flags: i32,
        reply: ReplyCreate,
    ) {
        let new = NewFile {
            mode: mode as u16,
            umask: umask as u16,
            ..NewFile::default()
        };
        let made = self.make(request, dir, name, new);
        answer!(reply, made, |stat| {
            let handle = self.0.note_open(stat.ino, flags);
            reply.created(
                TTL,
                &self.attributes(&stat),
                generation(&stat),
                handle,
                CACHED,
            )
        });
    }

    fn open(
        &self,
        request: &Request,
        node: INodeNo,
        OpenFlags(flags): OpenFlags,
        reply: ReplyOpen,
    ) {
        let (writes, appends) = (
            flags & libc::O_ACCMODE != libc::O_RDONLY,
            flags & libc::O_APPEND != 0,
        );
        let may_map = self.0.call(request, node, |file| {
            if writes {
                file.admit_writer(appends)
            } else {
                Ok(true)
            }
        });
        // Without the page cache the kernel allows no shared mapping.
        answer!(reply, may_map, |may_map| reply.opened(
            self.0.note_open(self.0.ino(node), flags),
            if may_map {
                CACHED
            } else {
                CACHED | FopenFlags::FOPEN_DIRECT_IO
            }
        ));
    }

    fn release(
        &self,
        _: &Request,
        node: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.0.note_close(self.0.ino(node), handle);
        reply.ok();
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn read(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        pos: u64,
        len: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut sink = Outgoing {
            bytes: Vec::with_capacity(len as usize),
            has_failed: false,
        };
        // The kernel takes a short answer for the end of the file, so an error must not make one.
        let read = self.0.call(request, node, |file| loop {
            let done = sink.bytes.len();
            let left = len as usize - done;
            let count = file.read(pos + done as u64, left, &mut sink)?;
            if count == 0 || count == left || sink.has_failed {
                return Ok(());
            }
        });
        let read = if sink.has_failed {
            Err(Errno::EIO)
        } else {
            read
        };
        answer!(reply, read, |()| reply.data(&sink.bytes));
    }

    fn write(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        pos: u64,
        bytes: &[u8],
        flags: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let mut source = Incoming::new(bytes);
        // The write-back of a mapping comes as root, whoever stored to it.
        let is_write_back = flags.contains(WriteFlags::FUSE_WRITE_CACHE);
        let who = Who {
            is_root: request.uid() == 0 && !is_write_back,
        };
        // The kernel does not look at the count when it writes back a mapping, so that goes on to its error.
        let written = self.0.call(who, node, |file| {
            let mut count = file.write(pos, bytes.len(), &mut source)?;
            if is_write_back && count < bytes.len() && !source.has_failed {
                source = Incoming::new(&bytes[count..]);
                count += file.write(pos + count as u64, bytes.len() - count, &mut source)?;
            }
            Ok(count)
        });
        let is_enough = |count| count == bytes.len() || count > 0 && !is_write_back;
        let written = written.and_then(|count| match is_enough(count) {
            true => Ok(count),
            false if source.has_failed => Err(Errno::EIO),
            false => Err(Errno::ENOSPC),
        });
        answer!(reply, written, |count| reply.written(count as u32));
    }

    fn fallocate(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        pos: u64,
        len: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let keep_size = mode & libc::FALLOC_FL_KEEP_SIZE != 0;
        let what = match mode & !libc::FALLOC_FL_KEEP_SIZE {
            0 => Allocation::Fill { keep_size },
            libc::FALLOC_FL_ZERO_RANGE => Allocation::Zero { keep_size },
            libc::FALLOC_FL_PUNCH_HOLE => Allocation::Punch,
            _ => return reply.error(Errno::EOPNOTSUPP),
        };
        answer!(
            reply,
            self.0
                .call(request, node, |file| file.allocate(what, pos, len))
        );
    }

    fn lseek(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        pos: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        // The kernel deals with the other kinds itself.
        let sought = if whence == libc::SEEK_DATA {
            Sought::Data
        } else {
            Sought::Hole
        };
        let found = self
            .0
            .call(request, node, |file| file.seek(pos as u64, sought));
        answer!(reply, found, |pos| reply.offset(pos as i64));
    }

    fn fsync(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        data_only: bool,
        reply: ReplyEmpty,
    ) {
        let synced = self.0.call(request, node, |file| match node {
            // It stands in for `syncfs`, which the kernel does not pass on.
            INodeNo::ROOT => self.0.sync(),
            _ => file.fsync(data_only),
        });
        answer!(reply, synced);
    }

    fn fsyncdir(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        data_only: bool,
        reply: ReplyEmpty,
    ) {
        self.fsync(request, node, handle, data_only, reply);
    }

    fn readdir(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        from: u64,
        mut reply: ReplyDirectory,
    ) {
        let listed = self.0.call(request, node, |dir| {
            list(&dir, from, |entry, next| {
                reply.add(
                    self.0.node(entry.ino),
                    next,
                    file_type(entry.kind),
                    OsStr::from_bytes(entry.name),
                )
            })
        });
        answer!(reply, listed);
    }

    fn readdirplus(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        from: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let mut left = if from == 0 {
            FIRST_WITH_ATTRIBUTES
        } else {
            usize::MAX
        };
        let listed = self.0.call(request, node, |dir| {
            list(&dir, from, |entry, next| {
                let (node, name) = (self.0.node(entry.ino), OsStr::from_bytes(entry.name));
                let Some(less) = left.checked_sub(1) else {
                    return true;
                };
                left = less;
                let is_dot = matches!(entry.name, b"." | b"..");
                let file = (!is_dot).then(|| dir.child(entry.name).ok()).flatten();
                let is_full = match file.as_ref().map(Open::stat) {
                    Some(stat) => reply.add(
                        node,
                        next,
                        name,
                        TTL,
                        &self.attributes(&stat),
                        generation(&stat),
                    ),
                    // A damaged inode is listed too. The kernel caches no name that claims to be the root.
                    None => {
                        let node = if is_dot { node } else { INodeNo::ROOT };
                        reply.add(
                            node,
                            next,
                            name,
                            TTL,
                            &blank(node, entry.kind),
                            Generation(0),
                        )
                    }
                };
                if !is_full && file.is_some() {
                    self.0.known.remember(entry.ino);
                }
                is_full
            })
        });
        answer!(reply, listed);
    }

    fn statfs(&self, request: &Request, node: INodeNo, reply: ReplyStatfs) {
        let project = self.0.call(request, node, |file| Ok(file.shown_project()));
        let (usage, free_inodes) = self.0.volume().usage_within(project.ok().flatten());
        let page = PAGE as u32;
        reply.statfs(
            usage.pages,
            usage.free_pages,
            usage.available_pages(),
            usage.inodes + free_inodes,
            free_inodes,
            page,
            MAX_NAME as u32,
            page,
        );
    }

    fn getxattr(
        &self,
        request: &Request,
        node: INodeNo,
        name: &OsStr,
        size: u32,
        reply: ReplyXattr,
    ) {
        let value = self
            .0
            .call(request, node, |file| file.xattr(name.as_bytes()));
        answer!(reply, value, |value| give_xattr(reply, size, &value));
    }

    fn listxattr(&self, request: &Request, node: INodeNo, size: u32, reply: ReplyXattr) {
        let names = self
            .0
            .call(request, node, |file| file.xattr_names(caller(request)));
        answer!(reply, names, |names| give_xattr(reply, size, &names));
    }

    fn setxattr(
        &self,
        request: &Request,
        node: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        let mode = match flags {
            0 => XattrMode::Any,
            libc::XATTR_CREATE => XattrMode::Create,
            libc::XATTR_REPLACE => XattrMode::Replace,
            _ => return reply.error(Errno::EINVAL),
        };
        let set =
            |file: Open<'_>| file.set_xattr(caller(request), name.as_bytes(), Some(value), mode);
        answer!(reply, self.0.call(request, node, set));
    }

    fn removexattr(&self, request: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let remove = |file: Open<'_>| {
            file.set_xattr(caller(request), name.as_bytes(), None, XattrMode::Replace)
        };
        answer!(reply, self.0.call(request, node, remove));
    }
}
