// SPDX-License-Identifier: GPL-2.0

//! From a path to a directory of a coffer and a name in it.

use std::ffi::CStr;
use std::os::fd::{AsRawFd as _, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::Arc;

use pmfs_core::coffer::loan::{self as abi, Context, Reason};
use pmfs_core::{Error, Handle, Kind, Stat};
use rustix::io::Errno;

use crate::directories::Directory;
use crate::entrance::Aim;
use crate::library::{Known, Library};
use crate::loan::{Ending, Loan, Open};
use crate::system::{require, Answer, Served, Stop, System};
use crate::vault::Caller;

const PATH_MAX: usize = 4096;

pub(crate) const READ: u16 = 0o400;
pub(crate) const WRITE: u16 = 0o200;
pub(crate) const SEARCH: u16 = 0o100;

/// A path as `openat` takes it.
#[derive(Clone, Copy)]
pub struct Path<'a> {
    /// Where it starts, unless it is absolute.
    pub from: BorrowedFd<'a>,
    /// It has no NUL.
    pub bytes: &'a [u8],
}

/// A path that may lead into a coffer.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    pub(crate) from: BorrowedFd<'a>,
    pub(crate) prefix: Option<&'a CStr>,
    /// Nothing follows that.
    pub(crate) is_whole: bool,
    /// The way from there to the directory, the name unless that is the end, and whether a slash follows.
    pub(crate) dirs: &'a [u8],
    pub(crate) name: Option<&'a [u8]>,
    pub(crate) has_slash: bool,
}

impl<'a> Route<'a> {
    #[inline(always)]
    pub(crate) fn new<S: System>(
        from: BorrowedFd<'a>,
        prefix: Option<&'a CStr>,
        rest: &'a [u8],
    ) -> Self {
        let mut trimmed = rest;
        while let [shorter @ .., b'/'] = trimmed {
            trimmed = shorter;
        }
        let (dirs, name) = trimmed.split_at(S::last_slash(trimmed).map_or(0, |slash| slash + 1));
        let (dirs, name) = match name {
            b"" | b"." | b".." => (trimmed, None),
            name => (dirs, Some(name)),
        };
        Self {
            from,
            prefix,
            is_whole: rest.is_empty(),
            dirs,
            name,
            has_slash: trimmed.len() != rest.len(),
        }
    }

    /// The next of the ways in which `path` may lead into the coffer of `loan`, the likeliest first. So many
    /// have been `tried`.
    #[inline(always)]
    pub(crate) fn next<S: System>(
        (known, loan): (&'a Known<S>, &Loan<S>),
        path: Path<'a>,
        tried: &mut usize,
    ) -> Option<Self> {
        let (prefix, rest) = loop {
            let number = std::mem::replace(tried, tried.wrapping_add(1));
            let Some(anchor) = known.anchors.get(number) else {
                let is_relative =
                    number == known.anchors.len() && path.bytes.first() != Some(&b'/');
                break is_relative.then_some((None, path.bytes))?;
            };
            let prefix = anchor.prefix.to_bytes();
            if prefix.first() != path.bytes.first() || !anchor.leads_to(loan) {
                continue;
            }
            match path.bytes.strip_prefix(prefix) {
                Some(rest) if matches!(rest, [] | [b'/', ..]) || prefix == b"/" => {
                    break (Some(&*anchor.prefix), rest)
                }
                _ => {}
            }
        };
        Some(Self::new::<S>(path.from, prefix, rest))
    }

    /// Leaves the call to the kernel unless the path simply ends at something of `kind`.
    #[inline]
    pub(crate) fn check_end(&self, kind: Kind, follows: bool) -> Served {
        require(
            kind == Kind::Directory || !(self.has_slash || follows && kind == Kind::Symlink),
            Reason::Path,
        )
    }
}

/// Where a path has led, as the kernel has confirmed it.
pub(crate) struct Spot<'a, S: System> {
    pub(crate) dir: Arc<Directory<S>>,
    pub(crate) route: Route<'a>,
    /// For [`Aim::Look`] it is only a guess.
    pub(crate) context: Context,
}

impl<'a, S: System> Spot<'a, S> {
    /// The name, in a directory whose names the caller may change without more ado.
    #[inline]
    pub(crate) fn name_to_change(&self) -> Served<&'a [u8]> {
        self.dir.check_changeable()?;
        require(self.context.flags & Context::READ_ONLY == 0, Reason::Error)?;
        self.route.name.ok_or(Stop::Left(Reason::Path))
    }
}

impl<S: System> Loan<S> {
    /// Follows `route` to its directory.
    #[inline(always)]
    pub(crate) fn find<'a>(&self, route: Route<'a>, aim: Aim) -> Served<Spot<'a, S>> {
        let found = self.enter(&route, aim)?;
        Ok(Spot {
            dir: self.directory(found.start(), &route)?,
            route,
            context: found.context,
        })
    }

    /// The same for a second path of the call that has found `first`.
    #[inline]
    pub(crate) fn find_beside<'a>(
        &self,
        first: &Spot<'_, S>,
        route: Route<'a>,
    ) -> Served<Spot<'a, S>> {
        let entrance = |route: &Route<'_>| (route.from.as_raw_fd(), route.is_whole);
        if entrance(&route) != entrance(&first.route) || route.prefix != first.route.prefix {
            return self.find(route, Aim::Change);
        }
        Ok(Spot {
            dir: self.directory(first.dir.start, &route)?,
            route,
            context: first.context,
        })
    }

    /// What `name` in `dir` names, if anything.
    #[inline]
    pub(crate) fn child(
        &self,
        dir: &Handle<Caller<S>>,
        name: &[u8],
    ) -> Served<Option<Open<'_, S>>> {
        match self.volume.lookup(dir, name) {
            Err(Error::NotFound) => Ok(None),
            found => {
                let found = self.opened(found?);
                pmfs_core::coffer::Boundary::check_found(found.ino(), found.kind())?;
                Ok(Some(found))
            }
        }
    }

    /// What the path of `spot` names. A symlink there is for the kernel, unless it is not to be followed.
    #[inline]
    pub(crate) fn target(&self, spot: &Spot<'_, S>, follows: bool) -> Served<Open<'_, S>> {
        let (dir, route) = (&spot.dir.handle, &spot.route);
        let found = match route.name {
            Some(name) => self.child(dir, name)?.ok_or(Stop::Fails(Errno::NOENT))?,
            None => self.opened(self.volume.open(dir.ino(), None)?),
        };
        route.check_end(found.kind(), follows).map(|()| found)
    }

    /// What the program sees of an inode.
    #[inline(always)]
    pub(crate) fn show(&self, stat: Stat) -> Stat {
        match stat.ino == self.root.ino() {
            true => self.show_root(&stat),
            false => self.boundary.show(stat),
        }
    }
}

impl<S: System> Library<S> {
    /// Has `serve` make a call with `path` in the coffer that it leads to. If the loan ends meanwhile and a name
    /// has changed all the same, the call has succeeded with what `named` gives. Otherwise that is told to undo.
    #[inline(always)]
    pub(crate) fn with_route<T>(
        &self,
        path: Path<'_>,
        mut serve: impl FnMut(&Known<S>, &Arc<Loan<S>>, Route<'_>) -> Served<T>,
        named: impl FnOnce(bool) -> Option<T>,
    ) -> Answer<T> {
        if !(1..PATH_MAX).contains(&path.bytes.len()) {
            return None;
        }
        for may_borrow in [true, false] {
            let known = self.known();
            'loans: for loan in &known.loans {
                let mut tried = 0;
                while let Some(route) = Route::next((&known, loan), path, &mut tried) {
                    let result = match loan.call(
                        #[inline(always)]
                        || serve(&known, loan, route),
                    ) {
                        Ending::Whole(Ok(result)) => Ok(result),
                        Ending::Whole(Err(Stop::Fails(error))) => Err(error),
                        Ending::Whole(Err(Stop::Elsewhere)) => continue,
                        Ending::Whole(Err(_)) => return None,
                        Ending::Cut(progress) => {
                            self.retire(loan);
                            return named(progress.has_named.get()).map(Ok);
                        }
                        Ending::Late => {
                            self.retire(loan);
                            continue 'loans;
                        }
                    };
                    loan.count_served();
                    return Some(result);
                }
            }
            if may_borrow && self.try_for_loan(|| self.borrow_for(path)) {
                continue;
            }
            if let Some(loan) = known.loans.first() {
                loan.word(abi::REASON).store(Reason::Path as u64, Relaxed);
                self.note_stray(path.bytes);
            }
            break;
        }
        None
    }

    /// [`with_route`](Self::with_route), for a call that can be repeated.
    #[inline(always)]
    pub(crate) fn with_spot<T>(
        &self,
        (path, aim): (Path<'_>, Aim),
        mut serve: impl FnMut(&Loan<S>, &Spot<'_, S>) -> Served<T>,
    ) -> Answer<T> {
        self.with_route(
            path,
            #[inline(always)]
            |_, loan, route| serve(loan, &loan.find(route, aim)?),
            |_| None,
        )
    }
}
