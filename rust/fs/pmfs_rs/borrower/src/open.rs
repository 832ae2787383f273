// SPDX-License-Identifier: GPL-2.0

//! `open`, in one system call. The kernel makes the descriptor first, so that `EMFILE` leaves no new file.

use std::cell::Cell;
use std::sync::Arc;

use pmfs_core::coffer::loan::{Context, Reason};
use pmfs_core::{Attrs, Kind, NewInode};
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::descriptors::Entry;
use crate::directories::Directory;
use crate::entrance::{step_to, Aim, Start};
use crate::library::Library;
use crate::loan::{Loan, Stripe};
use crate::paths::{Path, Route, READ, WRITE};
use crate::system::{require, Answer, Served, Stop, System, OTHER_CALL};

/// The flags that only say how to open, and those that the file keeps.
const HOW: OFlags = OFlags::CREATE
    .union(OFlags::EXCL)
    .union(OFlags::TRUNC)
    .union(OFlags::NOCTTY);
const KEPT: OFlags = OFlags::RWMODE
    .union(OFlags::APPEND)
    .union(OFlags::NONBLOCK)
    .union(OFlags::SYNC)
    .union(OFlags::DIRECT)
    .union(OFlags::LARGEFILE)
    .union(OFlags::DIRECTORY)
    .union(OFlags::NOFOLLOW)
    .union(OFlags::NOATIME)
    .union(OFlags::CLOEXEC);

struct Request<'a> {
    flags: OFlags,
    permissions: u16,
    /// The descriptor that the kernel has made, and whether that is for a new file.
    made: &'a Cell<Option<(i32, bool)>>,
}

impl Request<'_> {
    /// The permissions that it needs of a file that exists.
    fn needs(&self) -> Served<u16> {
        match self.flags & OFlags::RWMODE {
            OFlags::RDONLY if !self.flags.contains(OFlags::TRUNC) => Ok(READ),
            OFlags::WRONLY => Ok(WRITE),
            OFlags::RDWR => Ok(READ | WRITE),
            _ => Err(OTHER_CALL),
        }
    }
}

impl<S: System> Loan<S> {
    /// What is made of `kind` in `dir`.
    #[inline]
    pub(crate) fn new_inode<'a>(
        &self,
        dir: &Directory<S>,
        kind: Kind,
        permissions: u16,
        target: &'a [u8],
    ) -> Served<NewInode<'a>> {
        let attrs = Attrs {
            flags: Attrs::inherited_flags(dir.flags, kind),
            ..Attrs::new(permissions, self.stamp())
        };
        Ok(self.boundary.admit(&NewInode {
            kind,
            attrs,
            target,
            ..NewInode::default()
        })?)
    }

    /// Opens by way of `route`, unless that proves not to begin at `start`, which is then corrected.
    #[inline]
    fn open_from(
        self: &Arc<Self>,
        route: &Route<'_>,
        start: &mut Start,
        request: &Request<'_>,
        is_asked: &mut bool,
    ) -> Served<Option<(i32, Entry<S>)>> {
        let (flags, needs, dir) = (
            request.flags,
            request.needs()?,
            self.directory(*start, route)?,
        );
        let creates = flags.contains(OFlags::CREATE);
        require(
            !creates
                || route.name.is_some() && !route.has_slash && !flags.contains(OFlags::DIRECTORY),
            Reason::Path,
        )?;
        let opening = match route.name {
            Some(name) if creates => self.volume.opening(&dir.handle, name),
            _ => None,
        };
        let found = match route.name {
            Some(_) if opening.is_some() => None,
            Some(name) => self.child(&dir.handle, name)?,
            None => Some(self.opened(self.volume.open(dir.handle.ino(), None)?)),
        };
        let (last, number) = match &found {
            Some(_) if creates && flags.contains(OFlags::EXCL) => {
                return Err(Stop::Fails(Errno::EXIST))
            }
            None if !creates => return Err(Stop::Fails(Errno::NOENT)),
            Some(found) => {
                route.check_end(found.kind(), true)?;
                match found.kind() {
                    Kind::File if flags.contains(OFlags::DIRECTORY) => {
                        return Err(Stop::Fails(Errno::NOTDIR))
                    }
                    Kind::File => {}
                    kind => require(
                        kind == Kind::Directory && needs == READ && !creates,
                        Reason::OtherCall,
                    )?,
                }
                require(
                    self.volume
                        .with_stat(found, |stat| self.show(*stat).attrs.permissions)
                        & needs
                        == needs,
                    Reason::Permission,
                )?;
                (step_to(found.ino(), found.generation(), found.kind()), None)
            }
            None => {
                dir.check_changeable()?;
                let number = self.volume.number()?;
                (
                    step_to(number.ino(), number.generation(), Kind::File),
                    Some(number),
                )
            }
        };
        let (vacancy, kept) = (self.vacancy()?, (flags & KEPT).bits());
        *is_asked = true;
        let (bearings, descriptor) = self.walk(route, (&dir, last), (vacancy.1 as u16, kept))?;
        *start = bearings.start();
        let (context, Some(descriptor)) = (bearings.context, descriptor) else {
            return Ok(None);
        };
        request.made.set(Some((descriptor, number.is_some())));
        let may_change = require(context.flags & Context::READ_ONLY == 0, Reason::Error);
        let file = match (found, number.zip(route.name)) {
            (Some(found), _) if found.kind() == Kind::Directory => {
                return Ok(Some((descriptor, Entry::Directory)))
            }
            (Some(found), _) if flags.contains(OFlags::TRUNC) => {
                may_change?;
                let (_alone, now) = (self.stripe(Stripe::of(found.ino())).write(), self.stamp());
                self.volume
                    .set_size(&found, 0, |attrs| attrs.modified(now))?;
                self.after_change(&found, OFlags::empty())?;
                found.keep()
            }
            (Some(found), _) => found.keep(),
            (None, new) => {
                may_change?;
                let (number, name) = new.ok_or(OTHER_CALL)?;
                let new =
                    self.new_inode(&dir, Kind::File, request.permissions & !context.umask, &[])?;
                match &opening {
                    Some(opening) => self.volume.create_in(number, opening, &new),
                    None => self.volume.create_as(number, &dir.handle, name, &new),
                }?
            }
        };
        Ok(Some((
            descriptor,
            Entry::File(Arc::downgrade(&vacancy.fill(file, kept, context.flags)), 0),
        )))
    }

    #[inline]
    fn open(self: &Arc<Self>, route: &Route<'_>, request: &Request<'_>) -> Served<(i32, Entry<S>)> {
        let mut start = self.guess(route);
        for _ in 0..2 {
            let mut is_asked = false;
            match self.open_from(route, &mut start, request, &mut is_asked) {
                Ok(Some(opened)) => return Ok(opened),
                Ok(None) => {}
                // It has all rested on a guess.
                Err(stop) if !is_asked && stop != Stop::Damage => {
                    let found = self.enter(route, Aim::Look)?.start();
                    if std::mem::replace(&mut start, found) == found {
                        return Err(stop);
                    }
                }
                Err(stop) => return Err(stop),
            }
        }
        Err(Stop::Left(Reason::Path))
    }
}

impl<S: System> Library<S> {
    /// `openat`.
    pub fn open(&self, path: Path<'_>, flags: u32, mode: u32) -> Answer<i32> {
        let (flags, made) = (OFlags::from_bits_retain(flags), Cell::new(None));
        if !(HOW | KEPT).contains(flags) {
            return None;
        }
        let request = Request {
            flags,
            permissions: mode as u16,
            made: &made,
        };
        let serve = |_: &_, loan: &Arc<Loan<S>>, route: Route<'_>| loan.open(&route, &request);
        // If the file has been made, its descriptor is as good as any.
        let named = |has_named| {
            made.get()
                .filter(|&(_, is_new)| is_new && has_named)
                .map(|(made, _)| (made, Entry::Unknown))
        };
        let answer = self.with_route(path, serve, named).or_else(|| {
            // So is that of a file which existed. To close it would release the process's locks on that.
            let (made, _) = made.get().filter(|&(_, is_new)| !is_new)?;
            (!flags.contains(OFlags::TRUNC) || S::truncate(made).is_ok())
                .then_some(Ok((made, Entry::Unknown)))
        });
        if let (None | Some(Err(_)), Some((unused, _))) = (&answer, made.get()) {
            S::discard(unused);
        }
        Some(answer?.map(|(descriptor, entry)| {
            if let Entry::File(file, _) | Entry::Closing(file) = self.table.set(descriptor, entry) {
                // It was closed unseen.
                file.upgrade().inspect(|file| file.loan.sweep(None));
            }
            descriptor
        }))
    }
}
