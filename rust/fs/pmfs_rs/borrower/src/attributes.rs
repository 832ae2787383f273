// SPDX-License-Identifier: GPL-2.0

//! `stat`, `access`, `readlink`, and changes to the mode and the times.

use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;

use pmfs_core::coffer::loan::{Context, Reason};
use pmfs_core::coffer::Boundary;
use pmfs_core::{Attrs, Handle, Ino, Kind, Peek, Stat, Time, MAX_TARGET};
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::descriptors::Target;
use crate::entrance::Aim;
use crate::library::Library;
use crate::loan::Loan;
use crate::paths::{Path, SEARCH, WRITE};
use crate::system::{require, Answer, Served, Stop, System};
use crate::vault::Caller;

const DAY: i64 = 24 * 60 * 60;

/// What a call is about.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// An open file.
    Descriptor(BorrowedFd<'a>),
    /// What a path leads to.
    Followed(Path<'a>),
    /// The same, unless it ends at a symlink.
    Unfollowed(Path<'a>),
}

/// All that `statx` says.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// The inode.
    pub stat: Stat,
    /// Its device, as `st_dev` has that.
    pub device: u64,
    /// The id of its mount, and the unique one.
    pub mount_ids: [u64; 2],
    /// Whether it is the root of that.
    pub is_mount_root: bool,
    /// `stx_attributes_mask`, which depends on the kernel.
    pub known_attributes: u64,
}

/// A time that is to be set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// That of the change.
    Now,
    /// This one.
    At(Time),
}

/// A change to attributes. What is `None` stays.
#[derive(Clone, Copy, Debug, Default)]
pub struct Change {
    /// The low twelve bits of the mode.
    pub permissions: Option<u16>,
    /// The user and the group.
    pub owner: [Option<u32>; 2],
    /// The times of the last access and of the last change to the contents.
    pub times: [Option<Moment>; 2],
}

impl Change {
    fn apply(&self, attrs: &mut Attrs, now: Time) {
        let [atime, mtime] = self.times.map(|time| {
            time.map(|time| {
                if let Moment::At(time) = time {
                    time
                } else {
                    now
                }
            })
        });
        attrs.permissions = self.permissions.unwrap_or(attrs.permissions);
        (attrs.uid, attrs.gid) = (
            self.owner[0].unwrap_or(attrs.uid),
            self.owner[1].unwrap_or(attrs.gid),
        );
        (attrs.atime, attrs.mtime, attrs.ctime) = (
            atime.unwrap_or(attrs.atime),
            mtime.unwrap_or(attrs.mtime),
            now,
        );
    }
}

impl<S: System> Loan<S> {
    #[inline(always)]
    pub(crate) fn show_root(&self, root: &Stat) -> Stat {
        let terms = &self.terms;
        let [btime, ctime] = terms.times.map(|[secs, nanos]| Time {
            secs,
            nanos: nanos as u32,
        });
        let attrs = Attrs {
            permissions: terms.permissions as u16,
            flags: terms.flags,
            ctime,
            ..self.boundary.show(*root).attrs
        };
        Boundary::show_root(
            Stat {
                ino: Ino(terms.dir),
                attrs,
                btime,
                xattr_bytes: terms.xattr_bytes,
                ..*root
            },
            root,
        )
    }

    /// That of what is not the root, as it is `shown`.
    #[inline(always)]
    fn inner_status(&self, shown: Stat) -> Status {
        self.was_queried.store(true, Relaxed);
        Status {
            stat: shown,
            device: self.device,
            mount_ids: self.mount_ids,
            known_attributes: self.known_attributes,
            is_mount_root: false,
        }
    }

    #[inline(always)]
    fn status(&self, inode: &Handle<Caller<S>>) -> Status {
        Status {
            is_mount_root: self.terms.is_mount_root != 0 && inode.ino() == self.root.ino(),
            ..self.inner_status(self.show(self.volume.stat(inode)))
        }
    }

    /// Notes a read, through a mount with these flags. Tells whether the access time was due. It never fails for its sake.
    #[inline]
    pub(crate) fn accessed(&self, inode: &Handle<Caller<S>>, mount_flags: u16) -> bool {
        let spared = Context::READ_ONLY
            | Context::NO_ATIME
            | if inode.kind() == Kind::Directory {
                Context::NO_DIR_ATIME
            } else {
                0
            };
        if mount_flags & spared != 0 {
            return false;
        }
        let (atime, changed, flags) = self.volume.with_stat(inode, |stat| {
            let attrs = self.show(*stat).attrs;
            (attrs.atime, attrs.mtime.max(attrs.ctime), attrs.flags)
        });
        let is_old = mount_flags & Context::RELATIME == 0
            || atime <= changed
            || S::seconds().saturating_sub(atime.secs) >= DAY;
        if let Some(now) = (is_old && flags & Attrs::NOATIME == 0)
            .then(|| self.stamp())
            .filter(|&now| now != atime)
        {
            _ = self.volume.set_attrs(inode, |attrs| attrs.atime = now);
        }
        is_old
    }

    fn change(&self, inode: &Handle<Caller<S>>, mount_flags: u16, change: &Change) -> Served {
        require(mount_flags & Context::READ_ONLY == 0, Reason::Error)?;
        // Most of the root's attributes lie in the outer volume.
        require(
            inode.ino() != self.root.ino()
                && (inode.kind() != Kind::Symlink || change.permissions.is_none()),
            Reason::OtherCall,
        )?;
        let _no_walks = (inode.kind() == Kind::Directory && change.permissions.is_some())
            .then(|| self.forget_directory(inode.ino()));
        let now = self.stamp();
        self.boundary
            .check_change(|attrs| change.apply(attrs, now))?;
        self.volume
            .set_attrs(inode, |attrs| change.apply(attrs, now))?;
        self.after_change(inode, OFlags::empty())
    }
}

impl<S: System> Library<S> {
    /// Has `serve` make a call that can be repeated, on an inode and through a mount with some flags.
    #[inline(always)]
    fn with_subject<T>(
        &self,
        subject: Subject<'_>,
        mut serve: impl FnMut(&Loan<S>, &Handle<Caller<S>>, u16) -> Served<T>,
    ) -> Answer<T> {
        let (path, follows) = match subject {
            Subject::Followed(path) => (path, true),
            Subject::Unfollowed(path) => (path, false),
            Subject::Descriptor(from) => match self.target(from)? {
                Target::File(file) => {
                    return self.with_file(
                        &file,
                        || serve(&file.loan, &file.handle, file.mount_flags),
                        |_| None,
                    )
                }
                // The table may be out of date, and then the kernel knows what the descriptor is.
                Target::Directory => {
                    let on_itself = |loan: &Loan<S>, spot: &crate::paths::Spot<'_, S>| {
                        serve(loan, &spot.dir.handle, spot.context.flags)
                    };
                    return self
                        .with_spot((Path { from, bytes: b"." }, Aim::Change), on_itself)
                        .filter(Result::is_ok);
                }
            },
        };
        self.with_spot((path, Aim::Change), |loan, spot| {
            serve(loan, &*loan.target(spot, follows)?, spot.context.flags)
        })
    }

    /// `statx`. It tells `take`, perhaps several times, and the last counts if it succeeds.
    #[inline(always)]
    pub fn status(&self, subject: Subject<'_>, mut take: impl FnMut(&Status)) -> Answer<()> {
        let (Subject::Followed(path) | Subject::Unfollowed(path)) = subject else {
            return self.with_subject(subject, |loan, inode, _| {
                take(&loan.status(inode));
                Ok(())
            });
        };
        let follows = matches!(subject, Subject::Followed(_));
        self.with_spot(
            (path, Aim::Look),
            #[inline(always)]
            |loan, spot| {
                // A peek keeps nothing in memory, and never finds the root.
                let peek = match spot.route.name {
                    Some(name) => loan.volume.peek_as(
                        &spot.dir.handle,
                        name,
                        #[inline(always)]
                        |stat| {
                            take(&loan.inner_status(loan.boundary.show(*stat)));
                            (stat.ino, stat.kind)
                        },
                    ),
                    None => Peek::Unknown,
                };
                match peek {
                    Peek::Absent => return Err(Stop::Fails(Errno::NOENT)),
                    Peek::Found((ino, kind)) | Peek::InUse((ino, kind)) => {
                        Boundary::check_found(ino, kind)?;
                        spot.route.check_end(kind, follows)?;
                    }
                    Peek::Unknown => take(&loan.status(&*loan.target(spot, follows)?)),
                }
                Ok(())
            },
        )
    }

    /// `faccessat`. It is served only if the owner's bits allow all of `mode`.
    pub fn access(&self, subject: Subject<'_>, mode: u32) -> Answer<()> {
        self.with_subject(subject, |loan, inode, mount_flags| {
            let (needs, attrs) = (
                (mode as u16 & 7) << 6,
                loan.show(loan.volume.stat(inode)).attrs,
            );
            let barred = |flag, bit| mount_flags & flag != 0 && needs & bit != 0;
            let is_plain = mode <= 7
                && !barred(Context::READ_ONLY, WRITE)
                && !barred(Context::NO_EXEC, SEARCH);
            require(
                is_plain && loan.is_really_owner && attrs.permissions & needs == needs,
                Reason::Permission,
            )
        })
    }

    /// `readlinkat`. It gives the whole target.
    pub fn read_link(&self, path: Path<'_>, mut take: impl FnMut(&[u8]) -> usize) -> Answer<usize> {
        let answer = self.with_subject(Subject::Unfollowed(path), |loan, link, mount_flags| {
            if link.kind() != Kind::Symlink {
                return Err(Stop::Fails(Errno::INVAL));
            }
            let mut target = vec![0; MAX_TARGET.min(loan.volume.stat(link).size as usize)];
            loan.volume.read_link(link, &mut target)?;
            loan.accessed(link, mount_flags);
            Ok(target)
        });
        Some(answer?.map(|target| take(&target)))
    }

    /// `chmod`, `chown` and `utimensat`.
    pub fn change(&self, subject: Subject<'_>, change: &Change) -> Answer<()> {
        self.with_subject(subject, |loan, inode, mount_flags| {
            loan.change(inode, mount_flags, change)
        })
    }
}
